"""The hyperbolic functions and their inverses, of f32 or f64, without cancellation or overflow."""

from __future__ import annotations

from math import factorial, log, nan
from typing import Any

from augend.frontends.functions import log_plus_one
from augend.lang.arithmetic import elementwise, exp, where
from augend.lang.double_word import precision
from augend.lang.trigonometry import with_sign_of
from augend.numerics.elementary import polynomial

_FAR = 80.0
"""Beyond this `exp(-x)` is lost in a sum, and `exp(x)` may overflow although its half does not."""
_HUGE = 2.0**30
"""Beyond this a 1 is lost beside the square."""


def _half_sum(size: Any, sign: float) -> Any:
    """`(exp(size) + sign * exp(-size)) / 2`."""
    is_far = size > _FAR
    grown = exp(where(is_far, size * 0.5, size))
    return where(is_far, grown * 0.5 * grown, grown * 0.5 + (sign / 2) / grown)


def cosh(x: Any) -> Any:
    return _half_sum(abs(x), 1.0)


def sinh(x: Any) -> Any:
    square, orders = x * x, range(1, precision(x) // 6 + 2)
    series = polynomial(square, [1 / factorial(2 * n + 1) for n in orders])
    small, large = x + x * square * series, _half_sum(abs(x), -1.0)
    return where(abs(x) < 1.0, small, where(x < 0, -large, large))


def _logarithm(x: Any, less_one: Any) -> Any:
    """Of `1 + less_one`, which is `2 * x` where that is huge."""
    is_huge = x > _HUGE
    near = log_plus_one(where(is_huge, x - 1.0, less_one))
    return where(is_huge, near + log(2), near)


def asinh(x: Any) -> Any:
    size, square = abs(x), x * x
    less_one = size + square / (1.0 + elementwise("sqrt", 1.0 + square))
    return with_sign_of(x, _logarithm(size, less_one))


def acosh(x: Any) -> Any:
    above = x - 1.0
    return where(x < 1.0, nan, _logarithm(x, above + elementwise("sqrt", above * (x + 1.0))))


def atanh(x: Any) -> Any:
    size = abs(x)
    return with_sign_of(x, log_plus_one(size * 2.0 / (1.0 - size)) * 0.5)
