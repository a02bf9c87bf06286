"""The circular functions and their inverses, from ops that every target has and rounds alike.

An angle is reduced as Payne and Hanek do. With `x = m * 2**e` for a whole `m`, the number of
quarter turns in `x` is, modulo 4, `m` times what is left of `2**e * 2 / pi` modulo 4.
"""

from __future__ import annotations

from fractions import Fraction
from functools import cache
from math import factorial, log, pi, sqrt
from typing import Any

import numpy as np

from augend.lang.arithmetic import (
    cast,
    elementwise,
    maximum,
    minimum,
    real,
    symbolic,
    where,
    widened,
)
from augend.lang.double_word import DoubleWord, precision, two_product, two_sum
from augend.lang.trace import current
from augend.lang.values import Tile
from augend.numerics.dtypes import Array, DType, i32
from augend.numerics.elementary import polynomial
from augend.numerics.floats import FORMATS

_WORDS = 4
"""An f32 comes within 2**-30 of a quarter turn, and an f64 within 2**-62. Those bits cancel, and
so do those of `m`, and a whole word must be left."""
_PI_BITS = 1400


@cache
def _quarter_turn() -> Fraction:
    """By the series of Bailey, Borwein and Plouffe."""
    one, parts = 1 << _PI_BITS, ((4, 1), (-2, 4), (-1, 5), (-1, 6))
    terms = (a * one // (8 * k + b) >> 4 * k for k in range(_PI_BITS // 4) for a, b in parts)
    return Fraction(sum(terms), 2 * one)


def _words(value: Fraction, dtype: DType, count: int) -> list[Any]:
    """Floats whose sum is nearest to `value`."""
    first = dtype.numpy.type(float(value))
    return [first, *(_words(value - Fraction(first.item()), dtype, count - 1) if count > 1 else ())]


@cache
def _tables(dtype: DType) -> list[Array]:
    """By `e`: first `2**-e`, and then each word of `2**e * 2 / pi` modulo 4."""
    form, per_radian = FORMATS[dtype], (1 << _PI_BITS) // _quarter_turn()
    rows = (
        [2.0**-e, *_words(Fraction(per_radian, 1 << _PI_BITS - e) % 4, dtype, _WORDS)]
        for e in range(form.bias - form.fraction_bits + 1)
    )
    return [np.array(column, dtype.numpy) for column in zip(*rows, strict=True)]


def _reduced(x: Any) -> tuple[Any, DoubleWord]:
    """A whole number of quarter turns, and the radians that are left: at most about pi / 4."""
    # A rough logarithm will do, as `m` has a bit to spare. A lookup takes the nearest entry.
    e = cast(elementwise("log", abs(x)) * (1 / log(2)) - precision(x), i32, saturate=True).read()
    emit = current().builder.emit
    scale, *words = (Tile(emit("gather", symbolic(t).read(), e)) for t in _tables(x.dtype))
    m = x * scale
    first, second, third = (two_product(m, word) for word in words[:-1])
    within_a_turn = first.high - elementwise("rint", first.high * 0.25) * 4.0
    turns = elementwise("rint", within_a_turn + first.low + second.high)
    # From the largest term down, so that whatever cancels does so exactly.
    high, low = two_sum(within_a_turn - turns, first.low)
    for term in (second.high, second.low, third.high, third.low + m * words[-1]):
        high, error = two_sum(high, term)
        low = low + error
    high, low = two_sum(high, low)
    unit, unit_low = map(symbolic, _words(_quarter_turn(), x.dtype, 2))
    radians = two_product(high, unit)
    return turns, DoubleWord(radians.high, radians.low + (low * unit + high * unit_low))


def _sine(turns: Any, angle: DoubleWord) -> Any:
    """Of so many quarter turns and a small angle, by Taylor's series."""
    r, low = angle
    square, orders = r * r, range(1, precision(r) // 6 + 2)
    odd, even = ([(-1) ** n / factorial(2 * n + k) for n in orders] for k in (1, 0))
    sine = r + (r * square * polynomial(square, odd) + low)
    cosine = 1.0 + (square * polynomial(square, even) - r * low)
    quadrant = turns - elementwise("floor", turns * 0.25) * 4.0
    size = where(abs(quadrant - 2.0) == 1.0, cosine, sine)
    return where(quadrant < 2.0, size, -size)


def sin(x: Any) -> Any:
    array = real(x)
    with current().at_full_width():
        x = widened(array)
        # A tiny argument is its own sine, and its products would underflow.
        is_tiny, sine = abs(x) < 2.0 ** -precision(x), _sine(*_reduced(x))
    return cast(where(is_tiny, x, sine), array.dtype)


def cos(x: Any) -> Any:
    array = real(x)
    with current().at_full_width():
        turns, angle = _reduced(widened(array))
        return cast(_sine(turns + 1.0, angle), array.dtype)


def tan(x: Any) -> Any:
    """Like the functions below, it takes and gives f32 or f64."""
    turns, angle = _reduced(x)
    return where(abs(x) < 2.0 ** -precision(x), x, _sine(turns, angle) / _sine(turns + 1.0, angle))


def sin_of_quarter_turns(x: Any) -> Any:
    """Much quicker than `sin`, as there is no pi to take away."""
    turns = elementwise("rint", x)
    return _sine(turns, DoubleWord((x - turns) * (pi / 2), 0.0))


def _angle(rise: Any, run: Any) -> Any:
    """Of a point in the first quadrant. Taylor's series gives its distance from a multiple of 45
    degrees."""
    short, long = minimum(rise, run), maximum(rise, run)
    is_diagonal = short > long * (sqrt(2) - 1)
    slope = where(is_diagonal, short - long, short) / where(is_diagonal, short + long, long)
    square, orders = slope * slope, range(1, precision(slope) * 2 // 5)
    small = slope + slope * square * polynomial(square, [(-1) ** n / (2 * n + 1) for n in orders])
    high, low = map(symbolic, _words(_quarter_turn() / 2, slope.dtype, 2))
    is_steep, eighths = rise > run, cast(is_diagonal, slope.dtype)
    eighths, small = where(is_steep, 2.0 - eighths, eighths), where(is_steep, -small, small)
    return eighths * high + (small + eighths * low)


def with_sign_of(x: Any, size: Any) -> Any:
    """Makes an odd function of what it gives for `abs(x)`."""
    return where(x > 0, size, where(x < 0, -size, x))


def _other_side(x: Any) -> Any:
    """Of a right triangle whose hypotenuse is 1."""
    return elementwise("sqrt", (1.0 - x) * (1.0 + x))


def atan(x: Any) -> Any:
    return with_sign_of(x, _angle(abs(x), 1.0))


def asin(x: Any) -> Any:
    return with_sign_of(x, _angle(abs(x), _other_side(x)))


def acos(x: Any) -> Any:
    angle = _angle(_other_side(x), abs(x))
    return where(x < 0, pi - angle, angle)
