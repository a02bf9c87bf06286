"""Elementwise functions that the formats have, and that take several of the graph's.

The inner steps on floats are in at least f32. An integer quotient is rounded toward zero.
"""

from __future__ import annotations

from math import inf
from typing import Any

from augend.lang.arithmetic import cast, elementwise, exp, maximum, where, widened
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import DType, f32, f64, i32, i64

_F32_BINADES, _DIGIT_BITS = 278, 26


def floor(x: Symbolic) -> Any:
    return elementwise("floor", x)


def ceil(x: Symbolic) -> Any:
    with current().at_full_width():
        below = floor(-x)
    return -below


def truncated(x: Symbolic) -> Symbolic:
    with current().at_full_width():
        x = widened(x)
        whole: Symbolic = where(x < 0, ceil(x), floor(x))
        return whole


def round_away_from_zero(x: Symbolic) -> Any:
    with current().at_full_width():
        x = widened(x)
        whole = truncated(x)
        is_far, next_out = abs(x - whole) >= 0.5, where(x < 0, whole - 1, whole + 1)
    return where(is_far, next_out, whole)


def is_finite(x: Symbolic) -> Any:
    with current().at_full_width():
        return abs(widened(x)) < inf


def log_plus_one(x: Symbolic) -> Any:
    with current().at_full_width():
        x = widened(x)
        moved = 1.0 + x
        # The quotient makes up for the bits of `x` that the sum has lost.
        corrected = elementwise("log", moved) * (x / (moved - 1.0))
    return where((moved == 1.0) | (x == inf), x, corrected)


def exponential_minus_one(x: Symbolic) -> Any:
    with current().at_full_width():
        x = widened(x)
        grown = exp(x)
        # Near zero the difference cancels, and the logarithm tells by how much it is then off.
        plain = grown - 1.0
        small = where(grown == 1.0, x, plain * (x / elementwise("log", grown)))
        is_small = abs(x) < 1.0
    return where(is_small, small, plain)


def sign(x: Symbolic) -> Any:
    with current().at_full_width():
        return where(x > 0, 1, where(x < 0, -1, x))


def _magnitude(divisor: Symbolic) -> Any:
    """The magnitude of the least i64 does not fit, so callers treat that divisor apart."""
    if divisor.dtype is i64:
        return abs(maximum(divisor, -i64.max))
    return abs(cast(divisor, i32 if divisor.dtype.bits < 32 else i64))


def divide(a: Symbolic, b: Symbolic) -> Any:
    if a.dtype.is_float:
        return a / b
    # The graph's own quotient is rounded down.
    size = _magnitude(b)
    quotient = (a // size + cast((a < 0) & (a % size != 0), i32)) * sign(b)
    return where(b == i64.min, cast(a == b, i64), quotient) if b.dtype is i64 else quotient


def remainder(a: Symbolic, b: Symbolic) -> Any:
    """The remainder has the sign of `a`."""
    size = _magnitude(b)
    rest = a % size
    rest = where((a < 0) & (rest != 0), rest - size, rest)
    return where(b == i64.min, where(a == b, 0, a), rest) if b.dtype is i64 else rest


def float_remainder(a: Symbolic, b: Symbolic, is_floored: bool) -> Any:
    """Of f32, with the sign of `a`, or of `b` if the quotient `is_floored`.

    It is a long division in f64, which holds the product of a divisor and a digit exactly.
    """
    with current().at_full_width():
        rest, size = cast(abs(a), f64), cast(abs(b), f64)
        for place in reversed(range(0, _F32_BINADES, _DIGIT_BITS)):
            step = size * 2.0**place
            rest = where(rest < step, rest, rest - floor(rest / step) * step)
        rest = cast(rest, f32)
        if not is_floored:
            return where(rest == 0, a * 0.0, where(a < 0, -rest, rest))
        rest = where(((a < 0) != (b < 0)) & (rest != 0), abs(b) - rest, rest)
        return where(b < 0, -rest, rest)


def low_bits(array: Symbolic, dtype: DType) -> Symbolic:
    if array.dtype is dtype:
        return array
    return Tile(current().builder.cast(array.read(), dtype, wrap=True))
