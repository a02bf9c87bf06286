"""Powers of floats, which are exact wherever the result is a value of the type.

`exp(y * log(x))` multiplies the logarithm's rounding error by `y`, and NPUs have no f64 to hide
that in. So the logarithm and the product are taken in double-word arithmetic, and only the
result is rounded.
"""

from __future__ import annotations

from decimal import Context
from fractions import Fraction
from math import factorial, inf, isnan, log, nan
from typing import Any

from augend.frontends.functions import floor
from augend.ir.expressions import constant_of
from augend.ir.type_rules import broadcast
from augend.lang.arithmetic import cast, elementwise, exp, symbolic, where
from augend.lang.double_word import DoubleWord, leading, precision, two_product, two_sum
from augend.lang.trace import current
from augend.lang.values import Symbolic
from augend.numerics.dtypes import f64
from augend.numerics.elementary import polynomial
from augend.numerics.floats import FORMATS, computed_in

_MOST_FACTORS = 16
_HUGE_EXPONENT = 1 << 64
"""This exponent is even, and from here on every power is 0, 1 or infinite."""
_LOG_TWO = Fraction(Context(prec=40).ln(2))


def power(base: Symbolic, exponent: Symbolic) -> Any:
    """`base ** exponent`, with the special cases of C's pow, for an exponent of any type."""
    known = constant_of(exponent.read())
    if known is not None and not isnan(known):
        limited = Fraction(min(max(known, -_HUGE_EXPONENT), _HUGE_EXPONENT))
        shape = broadcast(base.shape, exponent.shape)
        return constant_power(base, limited).broadcast(shape)
    with current().at_full_width():
        dtype = f64 if exponent.dtype is f64 else computed_in(base.dtype)
        y = cast(exponent, dtype)
        is_fraction = floor(y) != y
        # An integer is asked itself, since a float may not hold its last bit.
        last = y - floor(y * 0.5) * 2.0 if exponent.dtype.is_float else exponent & 1
        is_odd = last == 1
        return _any_power(cast(base, dtype), DoubleWord(y, 0.0), is_fraction, is_odd)


def constant_power(base: Symbolic, exponent: Fraction) -> Any:
    """The exponent is not rounded, so a third gives a cube root."""
    with current().at_full_width():
        if exponent == 2:
            return base * base  # One step in the base's type, which a sum can promote.
        x = cast(base, computed_in(base.dtype))
        if exponent.denominator == 1 and abs(exponent) <= _MOST_FACTORS:
            return _whole_power(1.0 / x if exponent < 0 else x, abs(int(exponent)))
        if abs(exponent) == Fraction(1, 2):
            root = where(x == -inf, inf, abs(elementwise("sqrt", x)))
            return 1.0 / root if exponent < 0 else root
        high = x.dtype.numpy.type(float(exponent))
        y = DoubleWord(symbolic(high), float(exponent - Fraction(high.item())))
        return _any_power(x, y, exponent.denominator > 1, exponent % 2 == 1)


def _whole_power(x: Any, count: int) -> Any:
    if count < 2:
        return x**count
    half = _whole_power(x, count // 2)
    return half * half * x if count % 2 else half * half


def _any_power(x: Any, y: DoubleWord, is_fraction: Any, is_odd: Any) -> Any:
    size, form = abs(x), FORMATS[x.dtype]
    rough_log = elementwise("log", size)
    rough, logarithm = y.high * rough_log, _log(size, rough_log)
    high, low = two_product(y.high, logarithm.high)
    result = _exp(DoubleWord(high, low + (y.high * logarithm.low + logarithm.high * y.low)))
    # Beyond this the result is zero or infinite. A NaN is neither, and stays.
    is_within = abs(rough) < (form.bias + form.fraction_bits + 2) * log(2)
    result = where(is_within, result, where(rough < 0, 0.0, rough * inf))
    result = where((y.high == 0) | (size == 1), 1.0, result)
    is_negative = (x < 0) | (1.0 / x < 0)
    signed = where(is_negative & is_odd, -result, result)
    return where((x < 0) & (x > -inf) & is_fraction, nan, signed)


def _log(x: Any, rough: Any) -> DoubleWord:
    """With `x = 2**k * m` and `s = (m - 1) / (m + 1)`, it is `k log(2) + 2 atanh(s)`."""
    k = elementwise("rint", rough * (1 / log(2)))
    m = _scaled(x, -k)
    above, below = m - 1.0, two_sum(m, 1.0)
    s = above / below.high
    back = two_product(s, below.high)
    s_low = (above - back.high - back.low - s * below.low) / below.high

    # The series is 2 s + s**3 / 1.5 + ..., and its later terms are small enough for one word.
    square = two_product(s, s)
    cube = two_product(square.high, s)
    second = cube.high / 1.5
    second_low = (cube.high - second - second * 0.5 + (cube.low + square.low * s)) / 1.5
    series = [2 / (2 * n + 5) for n in range(precision(x) // 5 + 1)]
    later = cube.high * square.high * polynomial(square.high, series)
    small = second_low + s_low * 2.0 / (1.0 - square.high) + later

    whole, part = _times_log_two(k), two_sum(s * 2.0, second)
    total = two_sum(whole.high, part.high)
    return two_sum(total.high, total.low + part.low + whole.low + small)


def _exp(x: DoubleWord) -> Any:
    k = elementwise("rint", x.high * (1 / log(2)))
    whole = _times_log_two(k)
    r, r_low = two_sum(x.high - whole.high, x.low - whole.low)
    series = [1 / factorial(n) for n in range(2, precision(r) // 5 + 5)]
    start = two_sum(r, 1.0)
    rest = start.low + r_low * start.high + r * r * polynomial(r, series)
    return _scaled(start.high + rest, k)


def _times_log_two(k: Any) -> DoubleWord:
    """The first word leaves room for the bits of any exponent, so its product is exact."""
    unit = 1 << (precision(k) - FORMATS[k.dtype].exponent_bits)
    high = Fraction(round(_LOG_TWO * unit), unit)
    return DoubleWord(k * float(high), k * float(_LOG_TWO - high))


def _scaled(x: Any, k: Any) -> Any:
    """`x * 2**k`, in two steps that reach the subnormals. The first bits of `exp` are exact."""
    half = floor(k * 0.5)
    factor = leading(exp(half * log(2)), 8)
    return x * factor * (factor * (k - half * 2.0 + 1.0))
