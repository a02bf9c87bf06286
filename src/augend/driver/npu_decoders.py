"""Plans a GGUF decoder for an NPU, whose programs have fixed sizes: one for each kind of layer."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from augend.driver.options import Options
from augend.driver.program import CompiledProgram
from augend.driver.sources import Source
from augend.errors import InputError
from augend.frontends import limits, naming
from augend.frontends.gguf.decoders import Transformer
from augend.frontends.gguf.reader import GGUF
from augend.frontends.gguf.rotary import Rotations
from augend.ir import Builder, Function, Window
from augend.lang.capture import finish_graph
from augend.lang.composites import attention
from augend.lang.trace import Trace, current
from augend.lang.values import Tensor
from augend.numerics.dtypes import Array, f16, f32
from augend.report.decoders import Part, Sizes, decoder_report
from augend.report.facts import Facts

_PROMPT, _PAST = 128, 512


class Planned(NamedTuple):
    """`first` is the program of the first layer, for one token."""

    report: Facts
    first: CompiledProgram


class _WithoutHalves(GGUF):
    """For a chip that lacks f16. Auto-cast narrows these matrices again at compile time."""

    def matrix(self, names: str | Sequence[str], rows: Array | None = None) -> Any:
        matrix = super().matrix(names, rows)
        is_half = isinstance(matrix, np.ndarray) and matrix.dtype == np.float16
        return np.asarray(matrix, np.float32) if is_half else matrix


def _sizes(model: Transformer, given: Mapping[str, int]) -> Sizes:
    context = model.config.context
    usual = Sizes(context, min(_PROMPT, context), min(_PAST, context - 1))
    sizes = usual._replace(**given)
    if not 1 <= sizes.prompt <= context or not 0 <= sizes.past < context:
        raise InputError(
            f"a context of {context:,} tokens takes a prompt of 1 to {context:,}, and a past of 0 "
            f"to {context - 1:,}; give --context for a longer one"
        )
    return sizes


def _given(name: str, *shape: int) -> Tensor:
    return Tensor(current().builder.param(name, "in", f32, shape))


def _attend(past: int, name: str, q: Any, k: Any, v: Any, scale: float) -> Any:
    """Appends to the cache in place. Either there is one token, or there are no earlier ones."""
    builder, cached = current().builder, []
    for kind, new in (("keys", k), ("values", v)):
        tokens, heads, depth = new.shape
        cache = builder.param(kind, "out", f32, shape := (heads, past + tokens, depth))
        rows = new.transpose(1, 0, 2).read()
        builder.store(cache, rows, Window.block(shape, (0, past, 0), rows.shape))
        cached.append(Tensor(cache))
    if q.shape[0] > 1:
        return attention(q.transpose(1, 0, 2), *cached, causal=True, scale=scale).transpose(1, 0, 2)
    # As rows of one product, the queries that share a head read its cache once.
    return attention(q.reshape(k.shape[1], -1, q.shape[2]), *cached, scale=scale)


def _layer(model: Transformer, number: int, tokens: int, past: int) -> Any:
    x, pairs = _given("x", tokens, model.config.width), model.config.rotary.size // 2
    rotations = Rotations(*(_given(f, tokens, 1, n, pairs) for f, n in (("cos", 1), ("sin", 2))))
    return model.layer(number, x, rotations, partial(_attend, past))


def _graph(name: str, make: Callable[[], Any]) -> Function:
    with (trace := Trace(Builder(name, "graph"))).active():
        return finish_graph(trace, {"y": make()})


def _equal_layers(file: GGUF, count: int) -> list[list[int]]:
    """Plans and proofs depend on the types and shapes of the weights, and not on their values."""
    tensors = defaultdict[str, set[object]](set)
    for name, tensor in file.tensors.items():
        if name.startswith("blk."):
            _, number, own = name.split(".", 2)
            tensors[number].add((own, tensor.type, tensor.shape))
    groups = defaultdict[object, list[int]](list)
    for layer in range(count):
        groups[frozenset(tensors[str(layer)])].append(layer)
    return list(groups.values())


def plan_decoder(
    path: str, options: Options, context: int | None, given: Mapping[str, int], may_cast: bool
) -> Planned:
    """With `may_cast`, a chip that cannot multiply in f32 gets auto-cast, as the report says."""
    if unknown := given.keys() - {"prompt", "past"}:
        raise InputError(f"on an NPU a decoder has no size {min(unknown)!r}; give prompt or past")
    if context is not None and not 1 <= context <= limits.MAX_CONTEXT:
        raise InputError(f"context must be from 1 to {limits.MAX_CONTEXT:,}, not {context}")
    lacks_f32 = all(unit.a is not f32 for unit in options.target.instructions)
    if is_cast := may_cast and lacks_f32 and options.precision.auto_cast == "none":
        options = options._replace(precision=replace(options.precision, auto_cast="matmul"))
    source = Source(path, sys.maxsize)
    with naming(source.name):
        file = (GGUF if f16 in options.target.types else _WithoutHalves)(source.read, source.size)
        model = Transformer(file, context)
    sizes, config, parts, first = _sizes(model, given), model.config, [], None

    def compiled(name: str, make: Callable[[], Any]) -> CompiledProgram:
        with naming(source.name):
            graph = _graph(name, make)
        return CompiledProgram(graph, options)

    for phase, tokens, past in (("decoding", 1, sizes.past), ("prompt", sizes.prompt, 0)):
        for layers in _equal_layers(file, config.layers):
            program = compiled("layer", partial(_layer, model, layers[0], tokens, past))
            parts.append(Part(phase, layers, program.facts["report"]))
            first = first or program
    head = compiled("head", lambda: model.head(_given("x", 1, config.width)))
    parts.append(Part(None, [], head.facts["report"]))
    per_token = config.shared_heads * (config.key_depth + config.value_depth) * f32.itemsize
    cache_bytes = config.layers * sizes.context * per_token
    cast_to = options.precision.auto_cast_type if is_cast else None
    report = decoder_report(source.name, options.target, sizes, parts, cache_bytes, cast_to)
    return Planned(report, first or head)
