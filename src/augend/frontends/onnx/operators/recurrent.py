"""Recurrent layers: one product for the inputs of all the steps, and then a `recurrence`."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf
from typing import Any, get_args

from augend.frontends.data_movement import positions
from augend.frontends.importing import Operand, filled
from augend.frontends.names import quoted
from augend.frontends.onnx.graph import Node, Operator
from augend.frontends.shapes import shown
from augend.ir import Attrs
from augend.ir.attributes import Activation, ActivationName, Cell
from augend.ir.requirements import at_most
from augend.ir.type_rules import CELLS
from augend.lang.arithmetic import cast, require, where
from augend.lang.arranging import concatenate
from augend.lang.cells import quantized_by_range
from augend.lang.products import matmul
from augend.lang.reductions import new_name
from augend.lang.trace import current
from augend.lang.values import Tile
from augend.numerics.dtypes import f32

_USUAL = {"rnn": ["tanh"], "gru": ["sigmoid", "tanh"], "lstm": ["sigmoid", "tanh", "tanh"]}
_PARAMETERS: dict[str, tuple[float, ...]] = {
    "affine": (1.0, 0.0),
    "elu": (1.0,),
    "hardsigmoid": (0.2, 0.5),
    "leakyrelu": (0.01,),
    "scaledtanh": (1.0, 1.0),
    "thresholdedrelu": (1.0,),
}
"""The default alpha, and beta, of each activation that takes them."""
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _activations(node: Node, names: list[str]) -> Iterator[Activation]:
    """Only those that take an alpha or a beta use one up."""
    given = [iter(node.attributes.get(f"activation_{key}", ())) for key in ("alpha", "beta")]
    for spelt in names:
        name: Any = spelt.lower()
        node.need(name in get_args(ActivationName), f"there is no activation {quoted(name)}")
        own = (float(next(*pair)) for pair in zip(given, _PARAMETERS.get(name, ()), strict=False))
        yield name, next(own, 0.0), next(own, 0.0)


class _Layer:
    """The checked sizes and attributes of a node. Its arrays have time first, then the batch."""

    def __init__(self, node: Node, cell: Cell, x: Operand, r: Operand, axis: int = 2) -> None:
        """The hidden size is along that `axis` of `r`."""
        for given, what in ((x, "X"), (r, "R")):
            node.need(given.ndim == 3, f"{what} has shape {shown(given.shape)}, not 3 dimensions")
        self.node, self.cell, self.kind = node, cell, cell.partition("_")[0]
        self.is_batch_first = bool(node.choice("layout", 0, 1))
        self.backwards = _BACKWARDS[node.choice("direction", *_BACKWARDS)]
        self.steps, self.batch = x.shape[self.is_batch_first], x.shape[not self.is_batch_first]
        self.ways = len(self.backwards)
        self.size: int = ({"hidden_size": r.shape[axis]} | node.attributes)["hidden_size"]
        node.need(at_most(1, self.size), "its hidden size is not positive")
        self.width = CELLS[self.kind][0] * self.size
        self.dtype = x.wide.dtype

    def shaped(self, x: Operand | None, what: str, *shape: int) -> Any:
        """An input that is left out is zeros."""
        if x is None:
            return filled(0, self.dtype, shape)
        self.node.need_shape(x, shape, what)
        return x.wide

    def state(self, x: Operand | None, what: str) -> Any:
        if self.is_batch_first:
            return self.shaped(x, what, self.batch, self.ways, self.size).transpose(1, 0, 2)
        return self.shaped(x, what, self.ways, self.batch, self.size)

    def biases(self, b: Operand | None) -> tuple[Any, Any]:
        both = self.shaped(b, "B", self.ways, 2 * self.width)
        return both[:, : self.width], both[:, self.width :]

    def products(self, x: Operand, w: Operand, r: Operand) -> tuple[Any, Any]:
        """The inputs times their weights, and the state's weights with a column for each gate."""
        weights = self.shaped(w, "W", self.ways, self.width, x.shape[2])
        sums = matmul(
            x.wide, weights.reshape(self.ways * self.width, x.shape[2]).T, name=self.node.layer
        )
        return sums, self.shaped(r, "R", self.ways, self.width, self.size).transpose(0, 2, 1)

    def _attrs(self) -> Attrs:
        node, usual = self.node, _USUAL[self.kind]
        is_given, count = "activations" in node.attribute_kinds, len(usual) * self.ways
        names = list(node.attributes["activations"] or ()) if is_given else usual * self.ways
        # An RNN may repeat its schema's default, which is for two directions.
        is_enough = len(names) == count or (self.kind == "rnn" and len(names) == 2)
        node.need(is_enough, f"it has {len(names)} activations, not {count}")
        each, clip = tuple(_activations(node, names)), float(node.attributes.get("clip", inf))
        node.need(clip > 0, "its clip is not positive")
        attrs: Attrs = {
            "cell": self.cell,
            "backwards": self.backwards,
            "activations": tuple(each[n : n + len(usual)] for n in range(0, count, len(usual))),
            "name": new_name(f"{node.layer}.recurrent"),
            "wide": current().is_wide,
        }
        return attrs | {"clip": clip} if clip < inf else attrs

    def run(
        self,
        sums: Any,
        start: Any,
        r: Any,
        lengths: Operand | None,
        h: Operand | None,
        **extras: Any,
    ) -> tuple[Any, ...]:
        """Gives the operator's outputs. `start` is the bias of the `sums` of its inputs."""
        inputs = (sums + start.reshape(sums.shape[2])).reshape(
            *sums.shape[:2], self.ways, self.width
        )
        inputs = inputs.transpose((1, 2, 0, 3) if self.is_batch_first else (0, 2, 1, 3))
        if lengths is not None:
            self.node.need_shape(lengths, (self.batch,), "sequence_lens")
            ends = Tile(require(lengths.array.read(), 0, self.steps, "a sequence's length"))[
                :, None
            ]
            extras["mask"] = positions(3, 0, self.steps) < ends
        operands = (x.read() for x in (inputs, self.state(h, "initial_h"), r, *extras.values()))
        attrs = self._attrs() | {"extras": tuple(extras)}
        y = Tile(current().builder.emit("recurrence", *operands, **attrs))
        outputs, last = (
            y[: self.steps],
            [y[self.steps + n] for n in range(1 + (self.kind == "lstm"))],
        )
        if lengths is not None:
            last = [where(ends > 0, state, 0) for state in last]  # As in ONNX Runtime.
        if self.is_batch_first:
            return outputs.transpose(2, 0, 1, 3), *(state.transpose(1, 0, 2) for state in last)
        return outputs, *last


def _inputs(given: tuple[Operand | None, ...], count: int) -> tuple[Any, ...]:
    return (*given, *[None] * count)[:count]


@Operator("RNN")
def simple_rnn(node: Node, x: Operand, w: Operand, r: Operand, *more: Operand | None) -> Any:
    layer, (b, lengths, h) = _Layer(node, "rnn", x, r), _inputs(more, 3)
    (sums, weights), (own, recurrent) = layer.products(x, w, r), layer.biases(b)
    return layer.run(sums, own + recurrent, weights, lengths, h)


@Operator("GRU")
def gru(node: Node, x: Operand, w: Operand, r: Operand, *more: Operand | None) -> Any:
    is_after = bool(node.attributes.get("linear_before_reset"))
    layer = _Layer(node, "gru_reset_after" if is_after else "gru", x, r)
    b, lengths, h = _inputs(more, 3)
    (sums, weights), (own, recurrent) = layer.products(x, w, r), layer.biases(b)
    if not is_after:
        return layer.run(sums, own + recurrent, weights, lengths, h)
    cut = 2 * layer.size
    bias = concatenate([(own + recurrent)[:, :cut], own[:, cut:]], 1)
    return layer.run(sums, bias, weights, lengths, h, bias=recurrent[:, None, cut:])


def _lstm_cell(node: Node) -> Cell:
    return "lstm_coupled" if node.choice("input_forget", 0, 1) else "lstm"


def _run_lstm(layer: _Layer, sums: Any, weights: Any, more: tuple[Any, ...], **extras: Any) -> Any:
    b, lengths, h, c, p = _inputs(more, 5)
    (own, recurrent), extras["memory"] = layer.biases(b), layer.state(c, "initial_c")
    if p is not None:
        peepholes = layer.shaped(p, "P", layer.ways, 3 * layer.size)
        extras["peepholes"] = peepholes.reshape(layer.ways, 3, layer.size)
    return layer.run(sums, own + recurrent, weights, lengths, h, **extras)


@Operator("LSTM")
def lstm(node: Node, x: Operand, w: Operand, r: Operand, *more: Operand | None) -> Any:
    layer = _Layer(node, _lstm_cell(node), x, r)
    return _run_lstm(layer, *layer.products(x, w, r), more)


def quantized_lstm(node: Node, x: Operand, w: Operand, r: Operand, *more: Operand | None) -> Any:
    """ONNX Runtime's DynamicQuantizeLSTM, which quantises the input once and the state each step.

    Its weights are transposed, and its last inputs are the scales and zero points of W and R.
    """
    layer = _Layer(node, _lstm_cell(node), x, r, axis=1)
    *_, w_scale, w_zero, r_scale, r_zero = _inputs(more, 9)
    ways, width = layer.ways, layer.width
    node.need_shape(w, (ways, x.shape[2], width), "W")
    node.need_shape(r, (ways, layer.size, width), "R")

    def by_column(given: Operand | None) -> Any:
        if given is None or given.shape not in ((ways,), (ways, width)):
            raise node.error(f"a scale or zero point needs shape {(ways,)} or {(ways, width)}")
        return given.array.reshape(ways, 1, given.size // ways).broadcast((ways, 1, width))

    codes, scale, zero = quantized_by_range(x.array)
    weights = w.array.transpose(1, 0, 2).reshape(x.shape[2], ways * width)
    zeros = zero, by_column(w_zero).reshape(ways * width)
    sums = cast(matmul(codes, weights, zero_points=zeros, name=node.layer), f32)
    sums = sums * (scale * by_column(w_scale).reshape(ways * width))
    return _run_lstm(layer, sums, r.array, more, scale=by_column(r_scale), zero=by_column(r_zero))
