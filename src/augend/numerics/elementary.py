"""exp, log, tanh and erf from additions, multiplications and divisions alone.

Each is written once, and runs on NumPy arrays or on values that emit code, so all give one result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import factorial, inf, log, nan, pi, sqrt
from typing import Any, Protocol

import numpy as np

from augend.numerics.dtypes import Array, as_dtype
from augend.numerics.floats import FORMATS, Format

# By fraction bits: log 2 in two parts. The first has few bits, so its product with an exponent is
# exact.
_LOG_TWO = {
    23: (0.693359375, log(2) - 0.693359375),
    52: (0.6931471803691238, 1.9082149292705877e-10),
}
_EXP_TERMS, _LOG_TERMS = {23: 7, 52: 13}, {23: 4, 52: 10}
_ERF_IS_ONE, _ERF_TERMS = {23: 3.9375, 52: 6.0}, 100
# A minimax fit of erf(x) / x in x squared, to 2e-8.
_ERF_ABOVE = 1.1283791, 0.19106874, 0.05282181, 0.0037901974, 0.0002847582, 2.0359244e-06
_ERF_BELOW = 1.0, 0.50266296, 0.1143697, 0.015018808, 0.0011672478, 3.7939e-05


class Floats(Protocol):
    """What the routines need besides Python's operators. Any operand may be a number."""

    form: Format

    def where(self, condition: Any, a: Any, b: Any) -> Any: ...

    def copysign(self, size: Any, sign: Any) -> Any: ...

    def power_of_two(self, exponent: Any) -> Any:
        """2 ** exponent, for a whole exponent that gives a normal value."""

    def split(self, x: Any) -> tuple[Any, Any]:
        """A positive normal value's fraction, from 1 up to 2, and its exponent."""


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


def _nearest_whole(floats: Floats, x: Any) -> Any:
    shifter = 1.5 * 2.0**floats.form.fraction_bits
    return (x + shifter) - shifter


def _reduced(floats: Floats, x: Any) -> tuple[Any, Any]:
    """`k` and `rest` with `exp(x) = 2**k * (1 + rest)`."""
    bits = floats.form.fraction_bits
    k, (high, low) = _nearest_whole(floats, x * (1 / log(2))), _LOG_TWO[bits]
    r = (x - k * high) - k * low
    series = [1 / factorial(n) for n in range(2, _EXP_TERMS[bits] + 1)]
    return k, r + r * r * polynomial(r, series)


def _exp(floats: Floats, x: Any) -> Any:
    # Beyond this every result is zero or infinite. A NaN fails both tests, and stays.
    limit = float(floats.form.bias)
    x = floats.where(x > limit, limit, x)
    k, rest = _reduced(floats, floats.where(x < -limit, -limit, x))
    # Two steps reach the subnormals, and round only once.
    half = _nearest_whole(floats, k * 0.5)
    return (rest + 1.0) * floats.power_of_two(half) * floats.power_of_two(k - half)


def _tanh(floats: Floats, x: Any) -> Any:
    size = floats.copysign(x, 1.0)
    k, rest = _reduced(floats, floats.where(size > 20.0, 20.0, size) * 2.0)
    scale = floats.power_of_two(k)
    less_one = rest * scale + (scale - 1.0)
    return floats.copysign(less_one / (less_one + 2.0), x)


def _log(floats: Floats, x: Any) -> Any:
    bits = floats.form.fraction_bits
    is_subnormal = x < 2.0 ** (1 - floats.form.bias)
    # From here on, a unit that flushes subnormals sees a zero.
    x = floats.where(is_subnormal, x * 2.0**bits, x)
    fraction, k = floats.split(x)
    k = floats.where(is_subnormal, k - float(bits), k)
    is_large = fraction > sqrt(2)
    f = floats.where(is_large, fraction * 0.5, fraction) - 1.0
    k = floats.where(is_large, k + 1.0, k)
    # log(1 + f) = 2 atanh(s), arranged so that its leading term, f, is exact.
    s = f / (f + 2.0)
    series = s * s * polynomial(s * s, [2 / (2 * n + 3) for n in range(_LOG_TERMS[bits])])
    high, low = _LOG_TWO[bits]
    result = k * high + (f - (s * (f - series) - k * low))
    result = floats.where(x < inf, result, x)
    return floats.where(x > 0.0, result, floats.where(x >= 0.0, -inf, nan))


def _erf(floats: Floats, x: Any) -> Any:
    size, limit = floats.copysign(x, 1.0), _ERF_IS_ONE[floats.form.fraction_bits]
    size = floats.where(size > limit, limit, size)
    s = size * size
    if floats.form.fraction_bits == 23:
        result = size * polynomial(s, _ERF_ABOVE) / polynomial(s, _ERF_BELOW)
    else:
        # Every term of this series is positive, so nothing cancels.
        series: Any = 1.0
        for n in reversed(range(1, _ERF_TERMS)):
            series = s / (n + 0.5) * series + 1.0
        result = size * (2 / sqrt(pi)) * _exp(floats, s * -1.0) * series
        result = floats.where(size >= limit, 1.0, result)
    return floats.copysign(floats.where(result > 1.0, 1.0, result), x)


ROUTINES: dict[str, Callable[[Floats, Any], Any]] = {
    "exp": _exp, "log": _log, "tanh": _tanh, "erf": _erf,
}  # fmt: skip


class _Arrays:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype, self.form = dtype, FORMATS[as_dtype(dtype)]

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return np.where(condition, a, b).astype(self.dtype)

    def copysign(self, size: Any, sign: Any) -> Any:
        return np.copysign(size, sign)

    def power_of_two(self, exponent: Any) -> Any:
        return np.ldexp(np.ones((), self.dtype), np.nan_to_num(exponent).astype(np.int32))

    def split(self, x: Any) -> tuple[Any, Any]:
        fraction, exponent = np.frexp(x)
        return fraction * 2, (exponent - 1).astype(self.dtype)


def on_arrays(name: str) -> Callable[[Array], Array]:
    return lambda x: np.asarray(ROUTINES[name](_Arrays(x.dtype), x))
