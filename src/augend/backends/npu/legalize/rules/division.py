"""Quotients of floats and of integers, from estimates that exact remainders correct."""

from __future__ import annotations

from contextlib import suppress
from math import frexp, inf

from augend.backends.npu.legalize.emitter import Emitter, rule
from augend.backends.npu.legalize.rules.wide import compact
from augend.backends.npu.legalize.terms import Term, Unreachable, need
from augend.numerics.dtypes import f32, i32
from augend.numerics.floats import FORMATS

_FRACTION_BITS, _BIAS = FORMATS[f32].fraction_bits, FORMATS[f32].bias
ONE = 1 << _FRACTION_BITS
"""The leading bit of an f32's digits."""
_GOOD_BITS = 18
"""How many bits of a quotient in floats are relied on."""


@rule("reciprocal", floats=True)
def _reciprocal(e: Emitter, x: Term) -> Term:
    """Within a few units in the last place, for an f32 from 1 to 2**64."""
    with suppress(Unreachable):
        return 1.0 / x if x.is_constant else e.term(e.listed("reciprocal", f32, x))
    with suppress(Unreachable):
        return e.directly("div", 1.0, x)
    inverse = e.from_bits(e("wrapping", 0x7EF311C7, e.bits(x), fn="sub"), f32)
    for _ in range(3):
        inverse = inverse * (2.0 - x * inverse)
    return inverse


def normalized(e: Emitter, x: Term) -> tuple[Term, Term]:
    """An f32's 24 digits, and the exponent of the first, which is 1 even if it is subnormal."""
    size = e.bits(x) & i32.max
    lifted = e.bits(e("cast", size & ONE - 1, dtype=f32)).within(0, i32.max)
    size = e("where", size < ONE, lifted - (_BIAS + _FRACTION_BITS - 1) * ONE, size)
    return (size & ONE - 1 | ONE).within(ONE, 2 * ONE - 1), (size >> _FRACTION_BITS) - _BIAS


def power_of_two(e: Emitter, exponent: Term) -> Term:
    return e.from_bits(e("wrapping", exponent + _BIAS, _FRACTION_BITS, fn="shl"), f32)


def sign_of(e: Emitter, x: Term) -> Term:
    return e("clamp", x, low=-1, high=1)


@rule("div", floats=True)
def _by_power_of_two(e: Emitter, a: Term, b: Term) -> Term:
    need(a.dtype is f32 and b.number is not None)
    fraction, exponent = frexp(b.number)
    need(abs(fraction) == 0.5 and abs(exponent) < _BIAS - 1)
    return e("mul", a, 1 / b.number)


@rule("div", floats=True)
def _of_one(e: Emitter, a: Term, b: Term) -> Term:
    need(a.dtype is f32 and a.number == 1)
    return e.term(e.listed("reciprocal", f32, b))


@rule("div", floats=True)
def _quotient(e: Emitter, a: Term, b: Term) -> Term:
    """Correctly rounded, except that a subnormal quotient is rounded twice.

    What depends only on the divisor is kept apart, since that is often a row's or a constant.
    """
    need(a.dtype is f32)
    (top, high), (bottom, low) = normalized(e, a), normalized(e, b)
    inverse = e("reciprocal", e("cast", bottom, dtype=f32))
    estimate = e("cast", top, dtype=f32) * (inverse * 2.0**25)
    first = e("nearest", estimate, low=1 << 23, high=1 << 27)
    taken = e("wrapping", first, bottom, fn="mul")
    rest = e("wrapping", e("wrapping", top, 25, fn="shl"), taken, fn="sub")
    step = e("nearest", e("cast", rest, dtype=f32) * inverse, low=-128, high=128)
    rest = e("wrapping", rest, e("wrapping", step, bottom, fn="mul"), fn="sub")
    # The last bit says whether the quotient is inexact, so that it is rounded only once.
    digits = e("cast", (first + step) * 2 + sign_of(e, rest), dtype=f32)
    exponent = e("clamp", high - (low + 26), low=-200, high=200)
    size = digits * power_of_two(e, exponent >> 1) * power_of_two(e, exponent - (exponent >> 1))

    def is_plain(x: Term) -> Term:
        bits = e.bits(x) & i32.max
        return (bits > 0) & (bits < 0xFF * ONE)

    # With a zero, an infinity or NaN, the size of a plain operand makes no difference.
    sign = e.from_bits(e.bits(b) & i32.min | _BIAS * ONE, f32)
    other = e("where", e("eq", b, b), e("where", e("eq", b, 0.0), inf, 0.0), b)
    factor = e("where", is_plain(b), 1.0, other) * sign
    signed = e.from_bits(e.bits(size) | e.bits(a) & i32.min, f32)
    both = is_plain(a) & is_plain(b)
    return e("where", both, signed, a) * factor


@rule("floordiv")
def _by_constant(e: Emitter, a: Term, b: Term) -> Term:
    """Multiplies by a rounded-up reciprocal, after making the dividend positive."""
    need(b.is_constant)
    b = e("max", b, 1)
    if b.number is not None and b.number & b.number - 1 == 0:
        return a >> b.bits - 1
    skipped = e.constant(min(a.low, 0)) // b
    positive = (a - skipped * b).within(0, a.high - min(a.low, 0) + b.high)
    shift = positive.bits + b.bits
    return (positive * (((1 << shift) + b - 1) // b) >> shift) + skipped


@rule("floordiv")
def _by_estimates(e: Emitter, a: Term, b: Term) -> Term:
    b = e("max", b, 1)
    inverse, quotient = e("reciprocal", e("cast", b, dtype=f32)), e.constant(0)
    size = 1 << a.bits
    times = size // b.low + 1
    while True:
        most = times + (times >> _GOOD_BITS) + 1
        step = e("nearest", e("cast", a, dtype=f32) * inverse, low=-most, high=most)
        size = (size >> _GOOD_BITS) + b.high // 2 + 1
        quotient, a = quotient + step, _remainder(e, a, step, b, -size, size)
        if times <= 1 << _GOOD_BITS:
            return quotient - (a < 0)
        times = (times >> _GOOD_BITS) + 1


def _remainder(e: Emitter, a: Term, quotient: Term, b: Term, low: int, high: int) -> Term:
    """`a - quotient * b`, which is known to be within these limits."""
    if i32.holds(low, high):
        return e("wrapping", a, e("wrapping", quotient, b, fn="mul"), fn="sub").within(low, high)
    rest = a - quotient * b
    return (rest if rest.nodes else compact(e, rest)).within(low, high)


@rule("mod")
def _modulo(e: Emitter, a: Term, b: Term) -> Term:
    if b.number is not None and b.number & b.number - 1 == 0:
        return a & b.low - 1
    return _remainder(e, a, a // b, b, 0, b.high)
