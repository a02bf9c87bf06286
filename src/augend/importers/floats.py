"""Float functions that take several of the graph's. Their inner steps are in at least f32."""

from __future__ import annotations

from math import inf, nan
from typing import Any

from augend.ir.expressions import constant_of
from augend.lang.arithmetic import cast, elementwise, exp, where
from augend.lang.trace import current
from augend.lang.values import Symbolic
from augend.numerics.floats import computed_in

_MOST_FACTORS = 16


def _wide(x: Symbolic) -> Any:
    return cast(x, computed_in(x.dtype))


def _floor(x: Symbolic) -> Any:
    return elementwise("floor", x)


def ceil(x: Symbolic) -> Any:
    with current().at_full_width():
        below = _floor(-x)
    return -below


def truncated(x: Symbolic) -> Symbolic:
    with current().at_full_width():
        x = _wide(x)
        whole: Symbolic = where(x < 0, ceil(x), _floor(x))
        return whole


def round_away_from_zero(x: Symbolic) -> Any:
    with current().at_full_width():
        x = _wide(x)
        whole = truncated(x)
        is_far, next_out = abs(x - whole) >= 0.5, where(x < 0, whole - 1, whole + 1)
    return where(is_far, next_out, whole)


def is_finite(x: Symbolic) -> Any:
    with current().at_full_width():
        return abs(_wide(x)) < inf


def rsqrt(x: Symbolic) -> Any:
    with current().at_full_width():
        root = elementwise("sqrt", _wide(x))
    return 1.0 / root


def logistic(x: Symbolic) -> Any:
    with current().at_full_width():
        denominator = 1.0 + exp(-_wide(x))
    return 1.0 / denominator


def log_plus_one(x: Symbolic) -> Any:
    with current().at_full_width():
        x = _wide(x)
        moved = 1.0 + x
        # The quotient makes up for the bits of `x` that the sum has lost.
        corrected = elementwise("log", moved) * (x / (moved - 1.0))
    return where((moved == 1.0) | (x == inf), x, corrected)


def exponential_minus_one(x: Symbolic) -> Any:
    with current().at_full_width():
        x = _wide(x)
        grown = exp(x)
        # Near zero the difference cancels, and the logarithm tells by how much it is then off.
        plain = grown - 1.0
        small = where(grown == 1.0, x, plain * (x / elementwise("log", grown)))
        is_small = abs(x) < 1.0
    return where(is_small, small, plain)


def power(base: Symbolic, exponent: Symbolic) -> Any:
    known = constant_of(exponent.read())
    with current().at_full_width():
        x = _wide(base)
        if known is not None and abs(known) <= _MOST_FACTORS and known == int(known):
            return _whole_power(1.0 / x if known < 0 else x, abs(int(known)))
        return _any_power(x, _wide(exponent))


def _whole_power(x: Any, count: int) -> Any:
    if count < 2:
        return x**count
    half = _whole_power(x, count // 2)
    return half * half * x if count % 2 else half * half


def _any_power(x: Any, y: Any) -> Any:
    """With the special cases of C's pow."""
    size = where((y == 0) | (abs(x) == 1), 1.0, exp(y * elementwise("log", abs(x))))
    is_whole = _floor(y) == y
    is_odd = is_whole & (_floor(y * 0.5) != y * 0.5)
    is_negative = (x < 0) | (1.0 / x < 0)
    signed = where(is_negative & is_odd, -size, size)
    return where((x < 0) & (x > -inf) & ~is_whole, nan, signed)
