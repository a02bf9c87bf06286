"""TOSA's rescale. `numerics.exact.scale` is what each rule must equal.

Constant multipliers and shifts are prepared at compile time, for each channel.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from augend.backends.npu.legalize.emitter import Emitter, rule
from augend.backends.npu.legalize.folding import are_foldable
from augend.backends.npu.legalize.rules.floats import WHOLE
from augend.backends.npu.legalize.terms import Term, need
from augend.numerics.dtypes import DType, f32
from augend.numerics.exact import DOUBLE_ROUNDING_STEP

_MOST_ESTIMATED = 800_000
"""Five roundings in f32 move a number of this size by less than a quarter."""


def _nudge(e: Emitter, shift: Term, is_double: bool) -> Term:
    """How far double rounding moves the product away from zero."""
    return (shift > 31) * DOUBLE_ROUNDING_STEP if is_double else e.constant(0)


def _span(zero: Term, dtype: DType) -> int:
    """Any scaled value of this size saturates."""
    return max(dtype.max - zero.low, zero.high - dtype.min) + 2


@rule("rescale")
def _exactly(
    e: Emitter, x: Term, multiplier: Term, shift: Term, zero: Term, dtype: DType, is_double: bool
) -> Term:
    nudge = _nudge(e, shift, is_double)

    def scaled(x: Term, up: Term) -> Term:
        """All is first multiplied by `2**up`, which can give every channel the same shift."""
        total = x * (multiplier << up) + ((1 << shift - 1) + nudge << up)
        total += (x < 0) * (nudge * -2 << up)
        return e("saturate", (total >> shift + up) + zero, dtype=dtype)

    inputs, ups = [lambda: x], [e.constant(0)]
    if are_foldable([multiplier, shift]):
        ups += [shift.high - shift] * (shift.number is None)
        # Inputs that saturate anyway need not make the product long.
        sizes = (e.constant(_span(zero, dtype)) << shift) // e("max", multiplier, 1)
        size = (sizes * (multiplier > 0)).high + 1
        if size.bit_length() < x.bits:
            inputs.append(lambda: e("clamp", x, low=-size, high=size))
    ways = (partial(lambda y, up: scaled(y(), up), y, up) for y in inputs for up in ups)
    return e.cheapest(ways)


@rule("rescale")
def _by_estimate(
    e: Emitter, x: Term, multiplier: Term, shift: Term, zero: Term, dtype: DType, is_double: bool
) -> Term:
    """A wrapping multiplication gives the product's low word, and floats then its high word."""
    need(are_foldable([multiplier, shift]) and x.is_word and dtype.bits <= 16)
    # A channel that always gives 0 would only lengthen the others' steps.
    matters = (multiplier << x.bits + 2) >= 1 << shift
    multiplier, shift = multiplier * matters, e("where", matters, shift, 33)
    need(not is_double or e("eq", shift, 32).high == 0)
    room = (_MOST_ESTIMATED // _span(zero, dtype)).bit_length() - 1
    dropped = max(shift.high - 32 - room, 0)
    up = e("max", 33 + dropped - shift, 0)
    nudge = _nudge(e, shift, is_double) << up >> dropped
    need(dropped <= 30)
    multiplier, shift = multiplier << up, shift + up - dropped

    def add(a: Term, b: Term) -> Term:
        return e("wrapping", a, b, fn="add")

    def floats(numbers: Term, exponents: Term) -> Term:
        values = np.ldexp(np.asarray(numbers.values, float), np.asarray(exponents.values, int))
        return e.constant(values, f32, numbers.like or exponents.like)

    low = e("wrapping", x, multiplier >> dropped, fn="mul")
    low = add(low, x * (multiplier & (1 << dropped) - 1) >> dropped)
    low = add(add(low, nudge - (1 << 31)), (x < 0) * e("wrapping", nudge, -2, fn="mul"))
    product = e("cast", x, dtype=f32) * floats(multiplier, e.constant(-32 - dropped))
    # This is within a half of the high word plus a half.
    near = product - e("cast", low, dtype=f32) * 2.0**-32
    high = e.cheapest([lambda: e("floor", near), lambda: near - 0.5 + 1.5 * WHOLE - 1.5 * WHOLE])
    scaled = (high + 0.5) * floats(e.constant(1), 32 - shift)
    shifted = scaled if zero.number == 0 else scaled + e("cast", zero, dtype=f32)
    return e("saturate", shifted, dtype=dtype, is_number=True)
