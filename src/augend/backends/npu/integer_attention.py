"""Attention on cores that multiply f32 in software, where `exp` would outweigh both products."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import e, log2, prod
from typing import Any

from augend.analysis.strides import is_scattered
from augend.backends.npu.attention import NpuAttention
from augend.ir import Function, Op
from augend.kernels.attention import Epilogue, Inputs
from augend.kernels.interface import Call, Result
from augend.kernels.online_softmax import OnlineSoftmax, State, kept
from augend.lang import kernels as ag
from augend.lang.sums import unfilled
from augend.lang.values import Symbolic, Tensor
from augend.numerics.dtypes import f32, i32
from augend.numerics.integers import ceil_div, next_power_of_two, round_up
from augend.targets.record import Target

_POINT, _BIAS = 23, 127
"""The bits of an f32's fraction, and the bias of its exponent."""
_FINE = 30
"""The series is summed with so many bits after the point."""
_FEWEST_QUERIES, _KEYS, _LANES = 8, 128, 32
"""With fewer queries in a block, fetching the keys takes longer than the separate steps do."""
_SERIES = 0.69315131, 0.24016445, 0.05579991, 0.00901703, 0.00186713
"""A minimax fit of (2**f - 1) / f, for f from 0 to 1."""


def power_of_two(fixed: Any) -> Any:
    """`2 ** (fixed / 2**23)` within 2e-7, for floats up to 0. NaN counts as 0."""
    power = ag.minimum(ag.maximum(ag.cast(fixed, i32, saturate=True), -_BIAS << _POINT), 0)
    fraction = power & (1 << _POINT) - 1

    def times(x: Any, shift: int) -> Any:
        return ag.rescale(fraction, x, shift, out_dtype=i32)

    *others, total = (round(term * 2**_FINE) for term in _SERIES)
    for term in reversed(others):
        total = times(total, _POINT) + term
    whole = power & -1 << _POINT
    return ag.bitcast(whole + (_BIAS << _POINT) + times(total, _FINE), f32)


class _InIntegers(OnlineSoftmax):
    """A weight takes one float multiply, which also applies the scale if no mask comes between."""

    def __init__(self, op: Op, target: Target) -> None:
        super().__init__(op, target)
        self.factor = log2(e) * 2.0**_POINT
        is_added = any(x.dtype.is_float for x in op.operands[3:]) or "fill" in op.attrs
        if 0 < self.scale <= 1 and not is_added:
            self.factor, self.scale = self.factor * self.scale, 1

    def grown(self, scores: Any, top: Any) -> Any:
        return power_of_two((scores - top) * self.factor)

    def unless_nan(self, x: Any) -> Any:
        return x

    def finish(self, state: State) -> Any:
        """No weight is NaN, so the highest score has to say which rows would have had one."""
        top, total, sums = state
        return super().finish((top, total + (top - top), sums))


@ag.kernel
def _copy(x: ag.Tensor, y: ag.Out, side: int) -> None:
    """`y` may have more columns, which become zeros."""
    *batch, m, n = x.shape
    for *at, i, j in ag.parallel(*map(range, batch), ag.tiles(m, _KEYS), ag.tiles(n, side)):
        part = x[*at, i, j]
        missing = side - part.shape[1]
        y[*at, i, j.start : j.start + side] = ag.pad(part, (0, (0, missing))) if missing else part


def _in_whole_blocks(call: Call, side: int, x: Any, axis: int = -1) -> Any:
    """A row-major copy, padded along one of its last two axes. What is broadcast stays so."""
    padded = list(x.shape)
    own = list(x.window.distinct_shape if isinstance(x, Tensor) else x.shape)
    own[axis] = padded[axis] = round_up(x.shape[axis], side)
    distinct = x[tuple(map(slice, own))]
    if axis == -1:
        call(_copy, distinct, y := unfilled(tuple(own), x.dtype), side)
    else:
        y = ag.pad(distinct, [(0, b - a) for a, b in zip(distinct.shape, own, strict=True)])
    return y.broadcast(tuple(padded))


@ag.kernel
def _attend(given: Inputs, y: ag.Out, softmax: OnlineSoftmax, epilogue: Epilogue) -> None:
    """Program memory holds only one copy of a block's code, so all blocks are alike. The keys are
    padded, the last queries overlap those before them, and any causal mask is always applied."""
    q, k, v, mask, positions = given
    *batch, m, width = y.shape
    (bm, bn), is_causal = softmax.attrs["sizes"], "causal" in softmax.attrs
    # The blocks of a band take the same keys, which can be multicast to their cores.
    blocks, bm = k.shape[-1] // bn, min(bm, m)
    size = min(m, bn) if blocks > 1 and (is_causal or prod(batch) == 1) else m
    for *at, band, part in ag.parallel(
        *map(range, batch), range(ceil_div(m, size)), range(ceil_div(size, bm))
    ):
        own = band * size + part * bm
        i = slice(min(own, m - bm), min(own, m - bm) + bm)
        # Whatever is fetched for one core would interrupt the stream of keys.
        queries, state, last = kept(q[*at, i]), softmax.start(bm, width), softmax.keys - 1
        columns = None if positions is None else kept(positions[:bn])
        if is_causal:
            last = kept(ag.minimum(positions[i, None], last))
        for number in range(min(band + 1, blocks) if is_causal else blocks):
            j = slice(number * bn, number * bn + bn)
            seen = None if columns is None else columns <= last - j.start
            hiding = None if mask is None else mask[*at, i, j]
            state = softmax.step(state, queries, k[*at, :, j], v[*at, j], hiding, seen)
        result, rest = epilogue(softmax.finish(state), (*at, i)), m % bm
        if own + bm <= m:
            y[*at, i] = result
        elif own < m:
            y[*at, m - rest :] = result[bm - rest :]


class IntegerAttention(NpuAttention):
    name, softmax = "integer_attention", _InIntegers

    def applies(self, graph: Function) -> bool:
        suits = self.target.fabric.has_one_processor and super().applies(graph)
        return suits and self.block()[0] >= _FEWEST_QUERIES

    def block(self) -> tuple[int, int]:
        """A core holds a few f32 tiles of a block's queries, each in an eighth of its room."""
        room = (self.target.capacity_of(self.target.memory_for("vectors")) or 0) // 8
        widest = next_power_of_two(max(self.depth, self.width, _KEYS))
        rows, blocks = next_power_of_two(room // f32.itemsize) // widest, ceil_div(self.keys, _KEYS)
        return rows, self.keys if blocks == 1 else round_up(ceil_div(self.keys, blocks), _LANES)

    def needs_positions(self) -> bool:
        return super().needs_positions() or self.keys % self.op.attrs["sizes"][1] > 0

    def lower(self, call: Call, arrays: Sequence[Symbolic], result: Result) -> None:
        (q, k, v, mask, positions), (rows, side) = self.inputs(arrays), self.op.attrs["sizes"]
        copied = partial(_in_whole_blocks, call, side)
        if self.keys % side:
            k, v, mask = copied(k), copied(v, axis=-2), None if mask is None else copied(mask)
        elif is_scattered(k.read()) and self.queries > rows:
            k = copied(k)  # They are transposed once, and not by each core that takes them.
        softmax = self.softmax(self.op, self.target)
        call(_attend, Inputs(q, k, v, mask, positions), result.y, softmax, result.epilogue)
