"""Attention on cores that multiply f32 in software, where `exp` would outweigh both products."""

from __future__ import annotations

from math import e, log2
from typing import Any

from augend.backends.npu.attention import NpuAttention
from augend.ir import Attrs, Builder, Function, Op, Values
from augend.kernels.online_softmax import OnlineSoftmax, State
from augend.lang import kernels as ag
from augend.numerics.dtypes import f32, i32, i64
from augend.targets.record import Target

_POINT, _BIAS = 23, 127
"""The bits of an f32's fraction, and the bias of its exponent."""
_FINE = 30
_SERIES = 0.69315131, 0.24016445, 0.05579991, 0.00901703, 0.00186713
"""A minimax fit of (2**f - 1) / f, for f from 0 to 1."""


def power_of_two(fixed: Any) -> Any:
    """`2 ** (fixed / 2**23)` within 2e-7, for floats up to 0. NaN counts as 0."""
    power = ag.minimum(ag.maximum(ag.cast(fixed, i32, saturate=True), -_BIAS << _POINT), 0)
    fraction = power & (1 << _POINT) - 1

    def times(x: Any, shift: int) -> Any:
        return ag.cast(ag.cast(fraction, i64) * x >> shift, i32)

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

    def finish(self, state: State, keys: int) -> Any:
        """No weight is NaN, so the highest score has to say which rows would have had one."""
        top, total, sums = state
        return super().finish((top, total + (top - top), sums), keys)


class IntegerAttention(NpuAttention):
    name, softmax = "integer_attention", _InIntegers

    def applies(self, graph: Function) -> bool:
        return self.target.fabric.has_one_processor and super().applies(graph)

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        """The keys are transposed once, and not by each core that takes them."""
        q, k, *others = operands
        widths = ((0, 0),) * len(k.shape)
        k = builder.emit("pad", k, builder.const(0, k.dtype), widths=widths, dense=True)
        return super().prepare(builder, [q, k, *others])

    def block(self) -> tuple[int, int]:
        return 16, 128
