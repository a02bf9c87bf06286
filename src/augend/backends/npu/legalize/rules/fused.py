"""Correctly rounded quotients and square roots of f32, from fused multiply-adds.

They are for a unit that takes subnormals for zero, and they do so too.
"""

from __future__ import annotations

from math import inf, nan

from augend.backends.npu.legalize.emitter import Emitter, rule
from augend.backends.npu.legalize.terms import Term, need
from augend.numerics.dtypes import f32, i32

_FRACTION, _ONE, _INFINITY = 0x007F_FFFF, 0x3F80_0000, 0x7F80_0000
"""As bits. The last is also the mask of the exponent."""
_RECIPROCAL_STEPS, _ROOT_STEPS = 4, 3
"""The fewest that give the nearest f32 for every significand, by trying them all."""


def _applies(e: Emitter, x: Term) -> bool:
    return x.dtype is f32 and any(entry.flushes for entry in e.catalogue.entries("mul_add", f32))


def _fused(e: Emitter, a: Term, b: Term | float, c: Term | float) -> Term:
    return e.term(e.listed("mul_add", f32, a, b, c))


def _significand(e: Emitter, x: Term) -> Term:
    return e.from_bits(e.bits(x) & _FRACTION | _ONE, f32)


def _nearest_inverse(e: Emitter, x: Term) -> Term:
    """Of a number from 1 up to 2, by Newton's method from a line."""
    if x.is_constant:
        return 1.0 / x
    inverse = _fused(e, x, -8 / 17, 24 / 17)
    for _ in range(_RECIPROCAL_STEPS):
        inverse = _fused(e, _fused(e, -x, inverse, 1.0), inverse, inverse)
    # For the largest significand the steps stop at a half, which is one too low.
    return e.from_bits(e("max", e.bits(inverse), 0x3F00_0001), f32)


@rule("div", floats=True)
def _quotient(e: Emitter, a: Term, b: Term) -> Term:
    """Given the nearest inverse, one correction by the exact remainder rounds correctly
    (Markstein). What depends only on the divisor is kept apart, so that a loop can hoist it."""
    need(_applies(e, a))
    top, bottom = _significand(e, a), _significand(e, b)
    inverse = _nearest_inverse(e, bottom)
    first = top * inverse
    digits = e.bits(_fused(e, _fused(e, -bottom, first, top), inverse, first)).within(0, 2 * _ONE)
    above, below = e.bits(a) & _INFINITY, e.bits(b) & _INFINITY
    size = e("wrapping", e("min", digits - below, _INFINITY - above), above, fn="add")

    # With a zero, an infinity or NaN, a product with this has the quotient's value.
    flipped = e.from_bits(_INFINITY - below | e.bits(b) & i32.min, f32)
    special = a * e("where", e("eq", b, b), flipped, b)
    is_plain = (abs_a := e("abs", a)) * 0.5 < abs_a
    is_plain &= (below > 0) & (below < _INFINITY)
    signed = e("where", size > _FRACTION, size, 0) | e.bits(special) & i32.min
    return e("where", is_plain, e.from_bits(signed, f32), special)


@rule("sqrt", floats=True)
def _square_root(e: Emitter, x: Term) -> Term:
    """Goldschmidt's method, on the number from 1 up to 4 that differs by an even exponent."""
    need(_applies(e, x))
    unbiased = (e.bits(x) & i32.max) - _ONE
    bits = (unbiased & 2 * _FRACTION + 1) + _ONE
    square, seed = e.from_bits(bits, f32), e.from_bits(0x5F37_59DF - (bits >> 1), f32)
    root, slope = square * seed, seed * -0.5
    for _ in range(_ROOT_STEPS):
        error = _fused(e, root, slope, 0.5)
        root, slope = _fused(e, root, error, root), _fused(e, slope, error, slope)
    root = _fused(e, _fused(e, root, root, -square), slope, root)
    scaled = e.from_bits(e("wrapping", e.bits(root), unbiased >> 24 << 23, fn="add"), f32)
    special = e("where", x >= 0.0, x * 1.5, nan)
    return e("where", (x > 0.0) & (x < inf), scaled, special)
