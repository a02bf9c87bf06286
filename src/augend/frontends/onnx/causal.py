"""Finds out which of a decoder's attentions are plainly causal, and gives those to the kernel.

Exporters spell masks, scales and shared heads in many ways, but compute all of them from sizes and
constants. So those steps are not matched. They are run, on numbers that show what they do.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from math import inf, prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from augend.errors import UnsupportedError
from augend.frontends.decoding import Step
from augend.interp import meaning
from augend.ir import Function, Index, Op, Shape, Value, Values
from augend.ir.expressions import constant_of, producer, tree
from augend.ir.meanings import OutOfRange
from augend.ir.rewrite import Rewriter, replace_ops
from augend.ir.sizes import evaluated, is_dynamic
from augend.lang.arithmetic import cast
from augend.lang.composites import trailing_attention
from augend.lang.trace import Trace
from augend.lang.values import Tensor, Tile
from augend.numerics.dtypes import Array, f32

Steps: TypeAlias = Callable[[Array], Array]

_HIDDEN = -1e4
"""The oldest exports add this to a score to hide it, and the others add less."""
SUMS = "contract", "attention", "softmax"


class Unknown(Exception):
    """A value depends on more than the sizes and the constants, or its steps do something else."""


class Probe:
    """Evaluates parts of a step's graph for a few new tokens, the last of `end` in all."""

    def __init__(
        self, step: Step, end: int, constants: Mapping[Value, Array], tokens: int = 3
    ) -> None:
        self.tokens, self.end, self._known = min(tokens, end), end, dict(constants)
        sizes = (step.tokens, self.tokens), (step.past, end - self.tokens)
        self.sizes: dict[Any, int] = {Index.of(x).name: n for x, n in sizes if is_dynamic(x)}
        self.numbers = cache(_numbers)

    def shape(self, value: Value) -> Any:
        return evaluated(value.shape, self.sizes)

    def result(self, value: Value, given: Mapping[Value, Array]) -> Array:
        own = {
            x: np.asarray(array, x.dtype.numpy).reshape(self.shape(x)) for x, array in given.items()
        }
        for op in tree(value, stop=lambda op: op.name in SUMS or op.result in self._known):
            if op.result in own or op.result in self._known:
                continue
            operands = {x: own.get(x, self._known.get(x)) for x in op.operands}
            known = {x: array for x, array in operands.items() if array is not None}
            if len(known) < len(operands):
                raise Unknown
            try:
                with np.errstate(all="ignore"):
                    result = np.asarray(meaning(op, self.sizes, known))
            except OutOfRange:
                raise Unknown from None
            kept = self._known if own.keys().isdisjoint(operands) else own
            kept[op.result] = np.broadcast_to(result, self.shape(op.result))
        return own[value] if value in own else self._known[value]

    def factor(self, steps: Steps, expected: Steps, shape: Shape) -> float:
        """The number by which what `steps` give differs from what is `expected` of them."""
        numbers = self.numbers(shape)
        got, wanted = steps(numbers).ravel(), expected(numbers).ravel()
        factor = float(steps(np.broadcast_to(np.float32(1), shape)).flat[0])
        if got.size != wanted.size or not np.allclose(got, factor * wanted, rtol=1e-6, atol=0):
            raise Unknown
        return factor


def constants_of(graph: Function) -> dict[Value, Array]:
    return {p.value: graph.constants[p.name] for p in graph.params if p.is_constant}


def _numbers(shape: Shape) -> Array:
    """Every float holds them exactly, and they are large enough for a soft cap to show."""
    return np.float32(64) * np.random.default_rng(0).integers(1, 128, shape).astype(np.float32)


def _only(value: Value, name: str) -> Op:
    """The op of this name from which a value is computed, with no other product or softmax."""
    found = [op for op in tree(value, stop=lambda op: op.name in SUMS) if op.name in SUMS]
    if [op.name for op in found] != [name]:
        raise Unknown
    return found[0]


def _factors(product: Op) -> tuple[Value, Value]:
    start, a, b, *others = product.operands
    if others or constant_of(producer(start)) != 0:
        raise Unknown
    return a, b


class _Attention(NamedTuple):
    """`k` is transposed. `logits` gives the operand of the softmax, from the scores."""

    q: Value
    k: Value
    v: Value
    name: str
    batch: Shape
    logits: Callable[[Probe, Array], Array]


def _composite(op: Op) -> _Attention:
    q, k, v, *masks = op.operands

    def logits(probe: Probe, scores: Array) -> Array:
        scores = scores * np.float32(op.attrs["scale"])
        for mask in (probe.result(mask, {}) for mask in masks):
            scores = np.where(mask, scores, -inf) if mask.dtype == bool else scores + mask
        return scores

    return _Attention(q, k, v, op.attrs["names"][0], op.result.shape[:-2], logits)


def _in_steps(op: Op, probe: Probe) -> _Attention:
    weights, v = _factors(op)
    softmax = _only(weights, "softmax")
    product = _only(operand := softmax.operands[0], "contract")
    q, k = _factors(product)
    passed = probe.factor(
        lambda x: probe.result(weights, {softmax.result: x}), np.ravel, probe.shape(operand)
    )
    is_by_rows = softmax.attrs["axes"] == (len(operand.shape) - 1,)
    if passed != 1 or not is_by_rows or operand.shape[-1] != product.result.shape[-1]:
        raise Unknown

    def logits(probe: Probe, scores: Array) -> Array:
        return probe.result(operand, {product.result: scores})

    return _Attention(q, k, v, product.attrs["name"], product.result.shape[:-2], logits)


class _Search:
    def __init__(self, graph: Function, step: Step, caches: Mapping[Value, Tensor]) -> None:
        constants = constants_of(graph)
        # A window or a chunk shows at the end of the context, if it does anywhere.
        self._probes = [Probe(step, n, constants) for n in (min(5, step.context), step.context)]
        self._caches, self._tokens = caches, step.tokens

    def _cache_in(self, value: Value) -> Tensor:
        ops = tree(value, stop=lambda op: op.name in SUMS)
        found = {x for op in ops for x in op.operands if x in self._caches}
        if len(found) != 1:
            raise Unknown
        return self._caches[found.pop()]

    def replacement(self, op: Op) -> Callable[[Rewriter], Value]:
        probe = self._probes[0]
        values = self._cache_in(op.operands[2])
        found = _composite(op) if op.name == "attention" else _in_steps(op, probe)
        keys, rows = self._cache_in(found.k), probe.shape(found.q)[-2]
        heads = prod(evaluated(found.batch, probe.sizes)) * rows // probe.tokens
        scales = {self._scale(op, found, each) for each in self._probes}
        scale = scales.pop() * self._by_heads(found.k, keys, heads, is_transposed=True)
        if scales or self._by_heads(found.v, values, heads, is_transposed=False) != 1:
            raise Unknown

        def emit(then: Rewriter) -> Value:
            with Trace(then.builder).active() as trace, trace.at_full_width():
                q = cast(Tile(then.new[found.q]), f32).broadcast(found.batch + found.q.shape[-2:])
                q = q.reshape(heads, self._tokens, q.shape[-1])
                y = trailing_attention(q, keys, values, scale, found.name)
                result: Value = cast(y.reshape(op.result.shape), op.result.dtype).read()
                return result

        return emit

    def _scale(self, op: Op, found: _Attention, probe: Probe) -> float:
        """That of the scores, if each token sees just itself and all before it."""
        shape = (*evaluated(found.batch, probe.sizes), probe.shape(found.q)[-2], probe.end)
        if shape[-2] % probe.tokens or probe.shape(found.k)[-1] != probe.end:
            raise Unknown
        causal = np.tri(probe.tokens, probe.end, probe.end - probe.tokens, bool)
        is_seen = (
            found.logits(probe, np.zeros(shape, np.float32)).reshape(-1, *causal.shape) > _HIDDEN
        )
        if (is_seen & ~causal).any():
            raise UnsupportedError(
                f"{op.location.node}: it lets a token attend to later ones, so the model takes "
                "one token at a time or is no decoder; export it for any number of tokens"
            )
        if (is_seen != causal).any():
            raise Unknown

        def seen(x: Array) -> Array:
            return x.reshape(is_seen.shape)[is_seen]

        return probe.factor(lambda x: seen(found.logits(probe, x)), seen, shape)

    def _by_heads(self, value: Value, rows: Tensor, heads: int, is_transposed: bool) -> float:
        """The value's multiple of a cache, of which each head must serve neighbouring ones."""
        probe = self._probes[0]

        def spread(x: Array) -> Array:
            matrices = x.reshape(-1, *x.shape[-2:])
            return np.repeat(matrices, heads // len(matrices), axis=0)

        def steps(buffer: Array) -> Array:
            x = probe.result(value, {rows.buffer: buffer})
            return spread(x.swapaxes(-1, -2) if is_transposed else x)

        stored = partial(evaluated(rows.window, probe.sizes).of, indices=probe.sizes)
        return probe.factor(steps, lambda buffer: spread(stored(buffer)), rows.buffer.shape)


def with_causal_kernels(graph: Function, step: Step, caches: Mapping[Value, Tensor]) -> Function:
    """`caches` has all the rows so far, by their buffer. Any other attention keeps its steps."""
    search, replacements = _Search(graph, step, caches), {}
    for op in (op for op in graph.body.ops if op.name in ("contract", "attention")):
        with suppress(Unknown):
            replacements[op] = search.replacement(op)

    def replaced(then: Rewriter, op: Op) -> Values:
        return [replacements[op](then)]

    return replace_ops(graph, replacements.__contains__, replaced)
