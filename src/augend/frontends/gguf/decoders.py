"""The Llama, Qwen 2 and Qwen 3 architectures, as graphs of a GGUF file's tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any, TypeAlias

import numpy as np

from augend.errors import InputError, UnsupportedError
from augend.frontends.decoding import Step
from augend.frontends.gguf.config import Config, read_config
from augend.frontends.gguf.embeddings import Panels
from augend.frontends.gguf.reader import GGUF
from augend.frontends.gguf.rotary import Rotations
from augend.frontends.names import quoted
from augend.ir import Builder, Function, Location, Shape
from augend.lang.arithmetic import cast, require, sigmoid
from augend.lang.block_scaled import lookup
from augend.lang.decompositions import composite
from augend.lang.products import matmul
from augend.lang.reductions import new_names
from augend.lang.trace import Trace, current
from augend.lang.values import Tensor, Tile
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.dtypes import Array, f32

Attend: TypeAlias = Callable[[str, Any, Any, Any, float], Any]
"""Takes a name, q, k and v of (tokens, heads, depth), and the scale, as `Step.attend` does."""

_EMBEDDING, _DIVISORS = "token_embd", "rope_freqs.weight"


def _expected(config: Config, vocabulary: int) -> Iterator[tuple[str, Shape, bool]]:
    """Each tensor that may be there, its shape, and whether it must be."""
    width, hidden, heads, shared = config.width, config.hidden, config.heads, config.shared_heads
    projections = {
        "attn_q": (heads * config.key_depth, width),
        "attn_k": (shared * config.key_depth, width),
        "attn_v": (shared * config.value_depth, width),
        "attn_output": (width, heads * config.value_depth),
        "ffn_gate": (hidden, width),
        "ffn_up": (hidden, width),
        "ffn_down": (width, hidden),
    }
    norms = dict.fromkeys(("attn_norm", "ffn_norm"), width)
    if config.architecture == "qwen3":
        norms |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), config.key_depth)
    yield f"{_EMBEDDING}.weight", (vocabulary, width), True
    yield "output_norm.weight", (width,), True
    yield "output.weight", (vocabulary, width), False
    yield "output.bias", (vocabulary,), False
    yield _DIVISORS, (config.rotary.size // 2,), False
    for layer in range(config.layers):
        for name, size in norms.items():
            yield f"blk.{layer}.{name}.weight", (size,), True
        for name, shape in projections.items():
            yield f"blk.{layer}.{name}.weight", shape, True
            yield f"blk.{layer}.{name}.bias", shape[:1], False


def _check_tensors(file: GGUF, config: Config, vocabulary: int) -> None:
    unused = dict(file.tensors)
    for name, shape, is_needed in _expected(config, vocabulary):
        if (tensor := unused.pop(name, None)) is None and is_needed:
            raise InputError(f"it lacks the tensor {name}; convert the model again")
        if tensor is not None and (tensor.shape != shape or 0 in shape):
            raise InputError(
                f"its tensor {name} has shape {tensor.shape}, but the metadata asks for {shape}"
            )
    for name in unused:
        raise UnsupportedError(
            f"its tensor {quoted(name)} has no place in Augend's {config.architecture} decoder"
        )


class Transformer:
    """The parts of a decoder. Each reads its weights, and adds its ops to the active trace."""

    def __init__(self, file: GGUF, context: int | None = None) -> None:
        self._file, self.config = file, read_config(file.metadata, context)
        embedding = file.tensors.get(f"{_EMBEDDING}.weight")
        self.vocabulary: int = embedding.shape[0] if embedding and embedding.shape else 0
        _check_tensors(file, self.config, self.vocabulary)
        self._embedding: tuple[Trace, Any] | None = None

    def embed(self, ids: Any) -> Any:
        _locate(_EMBEDDING)
        file, name = self._file, f"{_EMBEDDING}.weight"
        ids = Tile(require(ids.read(), 0, self.vocabulary - 1, "a token id"))
        if file.has_floats(name):
            self._embedding = current(), (table := Panels(file.panels(name), self.vocabulary, name))
            return cast(table.rows(ids), f32)
        self._embedding = current(), (matrix := self._matrix([_EMBEDDING]))
        return lookup(matrix, ids)

    def rotations(self, positions: Any) -> Rotations:
        _locate("rotary")
        rotary, file = self.config.rotary, self._file
        divisors = file.array(_DIVISORS) if _DIVISORS in file.tensors else np.ones(rotary.size // 2)
        if not (divisors > 0).all():
            raise InputError(f"its tensor {_DIVISORS} has a factor that is not positive")
        return rotary.rotations(positions, divisors.tolist())

    def layer(self, number: int, x: Any, rotations: Rotations, attend: Attend) -> Any:
        config, block = self.config, f"blk.{number}"
        q, k, v = self._heads(block, self._norm(f"{block}.attn_norm", x))
        if config.architecture == "qwen3":
            q, k = self._norm(f"{block}.attn_q_norm", q), self._norm(f"{block}.attn_k_norm", k)
        _locate(name := f"{block}.attention")
        y = attend(name, rotations.applied(q), rotations.applied(k), v, config.scale)
        y = y.reshape(x.shape[0], config.heads * config.value_depth)
        x = x + self._project([f"{block}.attn_output"], y)
        normal = self._norm(f"{block}.ffn_norm", x)
        gate = self._project([f"{block}.ffn_gate"], normal)
        gate = gate * sigmoid(gate)
        hidden = gate * self._project([f"{block}.ffn_up"], normal)
        return x + self._project([f"{block}.ffn_down"], hidden)

    def head(self, x: Any) -> Any:
        x = self._norm("output_norm", x)
        if "output.weight" in self._file.tensors:
            return self._project(["output"], x)
        is_held = self._embedding is not None and self._embedding[0] is current()
        tied = self._embedding[1] if self._embedding and is_held else self._matrix([_EMBEDDING])
        return self._project(["output"], x, matrix=tied)

    def _heads(self, block: str, x: Any) -> list[Any]:
        """The queries, keys and values. Neighbours of one type are a single product."""
        config, tensors, found = self.config, self._file.tensors, []
        shapes = {
            f"{block}.attn_q": (config.heads, config.key_depth),
            f"{block}.attn_k": (config.shared_heads, config.key_depth),
            f"{block}.attn_v": (config.shared_heads, config.value_depth),
        }

        def order(name: str) -> Array:
            # Llama rotates neighbours. Scores do not mind the order, and halves make whole vectors.
            if config.architecture == "llama" and not name.endswith("_v"):
                return config.rotary.halves_first(*shapes[name])
            return np.arange(shapes[name][0] * shapes[name][1])

        for _, group in groupby(shapes, lambda name: tensors[f"{name}.weight"].type):
            orders = list(map(order, names := list(group)))
            edges = [0, *accumulate(map(len, orders))]
            rows = np.concatenate([own + at for own, at in zip(orders, edges, strict=False)])
            y = self._project(names, x, rows)
            for name, start in zip(names, edges, strict=False):
                found.append(_columns_as_heads(y, start, *shapes[name]))
        return found

    def _matrix(self, names: Sequence[str], rows: Array | None = None) -> Any:
        matrix = self._file.matrix([f"{name}.weight" for name in names], rows)
        if isinstance(matrix, BlockScaled):
            return matrix
        return _constant(f"{_joined(names)}.weight", matrix.T).T

    def _project(
        self, names: Sequence[str], x: Any, rows: Array | None = None, matrix: Any = None
    ) -> Any:
        """By some matrices side by side, with their biases. `rows` puts the outputs in order."""
        _locate(name := _joined(names))
        matrix = self._matrix(names, rows) if matrix is None else matrix
        y = matrix.product(x, name) if isinstance(matrix, Panels) else matmul(x, matrix, name=name)
        file, biases = self._file, [f"{each}.bias" for each in names]
        if file.tensors.keys().isdisjoint(biases):
            return y
        parts = [
            file.array(bias)
            if bias in file.tensors
            else np.zeros(file.tensors[f"{each}.weight"].shape[0], np.float32)
            for each, bias in zip(names, biases, strict=True)
        ]
        return y + _constant(f"{name}.bias", np.concatenate(parts)[... if rows is None else rows])

    def _norm(self, name: str, x: Any) -> Any:
        _locate(name)
        axes, names = (x.ndim - 1,), new_names(name, 1)
        y = composite("rms_norm", x, axes=axes, eps=self.config.eps, names=names, result=f32)
        return y * _constant(f"{name}.weight", self._file.array(f"{name}.weight"))


def _columns_as_heads(y: Any, start: int, heads: int, depth: int) -> Any:
    """A slice of a reshaped array is one window, where a reshaped slice would be copied."""
    tokens, columns = y.shape
    if start % depth or columns % depth:
        return y[:, start : start + heads * depth].reshape(tokens, heads, depth)
    return y.reshape(tokens, columns // depth, depth)[:, start // depth : start // depth + heads]


def _joined(names: Sequence[str]) -> str:
    """As in `blk.0.attn_qkv`."""
    return names[0] + "".join(name[-1] for name in names[1:])


def _locate(name: str) -> None:
    current().pinned = Location(node=name)


def _constant(name: str, values: Array) -> Tensor:
    return Tensor(current().builder.constant(name, values))


def import_gguf(file: GGUF, name: str, context: int | None) -> Function:
    """One step of the decoder."""
    model = Transformer(file, context)
    with Trace(builder := Builder(name, "graph")).active():
        step = Step(builder, model.config.context)
        x, rotations = model.embed(step.ids), model.rotations(step.positions())
        for number in range(model.config.layers):
            x = model.layer(number, x, rotations, step.attend)
        return step.finish(model.head(step.last_rows(x)))
