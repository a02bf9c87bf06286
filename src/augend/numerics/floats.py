"""Float formats, and rounding to them exactly once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from augend.numerics import dtypes
from augend.numerics.dtypes import Array, DType


class Format(NamedTuple):
    """In a format without infinities, NaN is the largest bit pattern, and an overflow gives NaN."""

    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def largest(self) -> float:
        step = 2.0**-self.fraction_bits
        return 2.0**self.bias * (2 - step if self.has_infinity else 4 - 4 * step)

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def unit(self) -> float:
        """The unit roundoff: the largest relative error of rounding to nearest."""
        return 2.0 ** -(self.fraction_bits + 1)


FORMATS = {
    dtypes.f64: Format(11, 52),
    dtypes.f32: Format(8, 23),
    dtypes.tf32: Format(8, 10),
    dtypes.bf16: Format(8, 7),
    dtypes.f16: Format(5, 10),
    dtypes.fp8_e5m2: Format(5, 2),
    dtypes.fp8_e4m3: Format(4, 3),
    dtypes.fp8_e4m3fn: Format(4, 3, has_infinity=False),
}
FP8 = (dtypes.fp8_e4m3, dtypes.fp8_e4m3fn, dtypes.fp8_e5m2)


def is_narrow(dtype: DType) -> bool:
    return dtype.is_float and dtype not in (dtypes.f32, dtypes.f64)


def computed_in(dtype: DType) -> DType:
    """Arithmetic on a narrow float is done in f32, and its result is rounded."""
    return dtypes.f32 if is_narrow(dtype) else dtype


def contains(wide: DType, narrow: DType) -> bool:
    """Whether every value of one float type is a value of another."""
    a, b = FORMATS[wide], FORMATS[narrow]
    fits = a.exponent_bits >= b.exponent_bits and a.fraction_bits >= b.fraction_bits
    return fits and a.largest >= b.largest and a.has_infinity >= b.has_infinity


def _to_odd(integers: Array) -> Array:
    """Rounds i64 to f64, setting the last bit if any are dropped, so that it can round again."""
    low = integers & 0xFFF
    large = (integers >= 1 << 53) | (integers < -(1 << 53))
    return np.where(large & (low != 0), integers - low + 0x800, integers).astype(np.float64)


def _shortened(values: Array, fraction_bits: int) -> Array:
    """Finite f32s, rounded on their bits, which is several times as quick for a model's weights.
    A carry out of the fraction raises the exponent, as it should."""
    bits, dropped = values.view(np.uint32), FORMATS[dtypes.f32].fraction_bits - fraction_bits
    kept = (bits + ((bits >> dropped & 1) + ((1 << dropped - 1) - 1))) >> dropped
    return np.asarray(kept << dropped).view(np.float32)


def rounded(values: Array, dtype: DType, saturate: bool = False, truncate: bool = False) -> Array:
    """To nearest even or, with `truncate`, toward zero."""
    values, form = np.asarray(values), FORMATS[dtype]
    if values.dtype.kind in "iu" and values.size > 256**values.itemsize:
        # There are fewer different integers than elements. A negative one counts from the end.
        every = np.arange(256**values.itemsize).astype(values.dtype)
        return np.asarray(rounded(every, dtype, saturate, truncate)[values])
    only_shortens = values.dtype == np.float32 and dtype in (dtypes.bf16, dtypes.tf32)
    if only_shortens and values.ndim and not (saturate or truncate) and np.isfinite(values).all():
        return _shortened(values, form.fraction_bits).astype(dtype.numpy, copy=False)
    with np.errstate(all="ignore"):
        is_long = values.dtype == np.int64 and dtype is not dtypes.f64
        wide = _to_odd(values) if is_long else values.astype(np.float64)
        if saturate:
            wide = np.clip(wide, -form.largest, form.largest)
        if is_narrow(dtype):
            last = np.maximum(np.frexp(wide)[1] - 1, 1 - form.bias) - form.fraction_bits
            wide = np.ldexp((np.trunc if truncate else np.rint)(np.ldexp(wide, -last)), last)
            beyond = np.copysign(np.inf if form.has_infinity else np.nan, wide)
            wide = np.where(abs(wide) > form.largest, beyond, wide).astype(np.float32)
        return np.asarray(wide).astype(dtype.numpy)
