"""TOSA's rescale, from the high word of a product. `numerics.exact.scale` is what it must equal."""

from __future__ import annotations

from augend.backends.npu.legalize.emitter import Emitter, rule
from augend.backends.npu.legalize.folding import are_foldable
from augend.backends.npu.legalize.terms import Term, need
from augend.numerics.dtypes import DType, i32


@rule("rescale")
def _from_high_word(
    e: Emitter, x: Term, multiplier: Term, shift: Term, zero: Term, dtype: DType, is_double: bool
) -> Term:
    """With a shift of 33 or more, the half that rounds lies in the high word. A shorter shift is
    made that long by moving the input up."""
    need(x.is_word and e.catalogue.entries("mul_high", i32))
    up = e("max", 33 - shift, 0)
    if not (x << up).is_word and are_foldable([multiplier, shift]):
        # Inputs that saturate anyway are clamped, to leave room.
        span = max(dtype.max - zero.low, zero.high - dtype.min) + 2
        sizes = (e.constant(span) << shift) // e("max", multiplier, 1) * (multiplier > 0) + 1
        sizes = e("min", sizes, 1 << 31)
        need((e("min", sizes, i32.max) << up).is_word)
        x = e("min", e("max", x, -sizes), e("min", sizes, i32.max))
        moved = e("wrapping", x, up, fn="shl")
    else:
        moved = x << up
        need(moved.is_word)
    high = e.term(e.listed("mul_high", i32, moved, multiplier), -(1 << 30), 1 << 30)
    if is_double and shift.high > 31:
        # The second rounding moves the product by `step` quarters of 2**32, away from zero.
        step = (shift > 31) << e("min", up, 1)
        low = e("wrapping", moved, multiplier, fn="mul")
        quarters = e.term(e.listed("lshr", i32, low, 30), 0, 3)
        high += quarters + (x >> 31 | 1) * step >> 2
    rest = e("max", shift - 32, 1)
    return e("saturate", (high + (1 << rest - 1) >> rest) + zero, dtype=dtype)
