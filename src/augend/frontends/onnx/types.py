"""ONNX's element types, the types that hold them, and rounding to the floats that Augend lacks."""

from __future__ import annotations

from math import nan
from typing import Any, NamedTuple

import numpy as np

from augend.errors import UnsupportedError
from augend.frontends.onnx.package import protos
from augend.lang.arithmetic import cast, elementwise, maximum, minimum, where
from augend.lang.trace import current
from augend.lang.values import Symbolic
from augend.numerics import dtypes
from augend.numerics.dtypes import Array, DType, f32, f64, i8, i64, u8
from augend.numerics.floats import computed_in


class Minifloat(NamedTuple):
    """A format without infinities. If it has a NaN, that takes the place of -0."""

    fraction_bits: int
    least_exponent: int
    largest: float
    has_nan: bool


_MINIFLOATS = {
    "float4e2m1": Minifloat(1, 0, 6.0, False),
    "float6e2m3": Minifloat(3, 0, 7.5, False),
    "float6e3m2": Minifloat(2, -2, 28.0, False),
    "float8e4m3fnuz": Minifloat(3, -7, 240.0, True),
    "float8e5m2fnuz": Minifloat(2, -15, 57344.0, True),
    "float8e8m0": Minifloat(0, -127, 2.0**127, True),
}


class Storage(NamedTuple):
    """A type that Augend lacks is held in a wider one, from `low` to `high` or rounded."""

    dtype: DType
    low: int
    high: int
    minifloat: Minifloat | None = None

    @property
    def is_partial(self) -> bool:
        return (self.low, self.high) != (self.dtype.min, self.dtype.max)


_OWN = {
    "bool": dtypes.boolean,
    "int8": i8,
    "uint8": u8,
    "int16": dtypes.i16,
    "uint16": dtypes.u16,
    "int32": dtypes.i32,
    "int64": i64,
    "float16": dtypes.f16,
    "bfloat16": dtypes.bf16,
    "float": f32,
    "double": f64,
    "float8e4m3fn": dtypes.fp8_e4m3fn,
    "float8e5m2": dtypes.fp8_e5m2,
}
STORAGE = {name: Storage(dtype, dtype.min, dtype.max) for name, dtype in _OWN.items()} | {
    "int2": Storage(i8, -2, 1),
    "uint2": Storage(u8, 0, 3),
    "int4": Storage(i8, -8, 7),
    "uint4": Storage(u8, 0, 15),
    "uint32": Storage(i64, 0, (1 << 32) - 1),
    "uint64": Storage(i64, 0, i64.max),
}
STORAGE |= {name: STORAGE["float"]._replace(minifloat=form) for name, form in _MINIFLOATS.items()}
PACKED_BITS = {
    "int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4e2m1": 4, "float6e2m3": 6, "float6e3m2": 6,
}  # fmt: skip

_NAMES: dict[int, str] = {code: name.lower() for name, code in protos.TensorProto.DataType.items()}


def type_name(code: int) -> str:
    """The name that the operators' schemas use for an element type."""
    return _NAMES.get(code, f"number {code}")


def element_type(kind: str) -> str:
    """That of a tensor, of a sequence, as in `seq(float)`, or of an optional one of those."""
    return kind.removeprefix("optional(").removeprefix("seq(").rstrip(")")


def numpy_type(kind: str) -> np.dtype[Any]:
    """The NumPy type that the onnx package uses for an element type."""
    if kind in _OWN:
        return _OWN[kind].numpy
    from onnx import helper

    return np.dtype(
        helper.tensor_dtype_to_np_dtype(protos.TensorProto.DataType.Value(kind.upper()))
    )


def held(values: Array, kind: str, what: str) -> Array:
    """The values, converted to the type in which Augend holds their ONNX type."""
    converted = values.astype(STORAGE[kind].dtype.numpy, copy=False)
    if values.dtype == np.uint64 and converted.min(initial=0) < 0:
        raise UnsupportedError(f"{what} has a uint64 of 2^63 or more, and Augend holds them in i64")
    return converted


def _power_below(size: Any, least_exponent: int, doublings: int) -> Any:
    """The largest power of two within `size`, among 2**doublings of them, by bisection."""
    power = where(size < 0, size, 2.0**least_exponent)
    for step in reversed(range(doublings)):
        higher = power * 2.0 ** (1 << step)
        power = where(higher <= size, higher, power)
    return power


def rounded_to(x: Symbolic, form: Minifloat, saturate: bool, mode: str = "up") -> Any:
    """Rounds to nearest even. For bare powers of two, `mode` is "up", "down" or "nearest"."""
    with current().at_full_width():
        if not form.fraction_bits:
            return cast(_power_of_two(abs(cast(x, f64)), form, saturate, mode), f32)
        real = cast(x, computed_in(x.dtype) if x.dtype.is_float else f32)
        step = _power_below(abs(real), form.least_exponent, 5) * 2.0**-form.fraction_bits
        near = elementwise("rint", real / step) * step
        if saturate or not form.has_nan:
            near = minimum(maximum(near, -form.largest), form.largest)
        if not form.has_nan:
            return cast(where(near == near, near, -0.0), f32)
        return cast(where(abs(near) <= form.largest, near + 0.0, nan), f32)


def _power_of_two(size: Any, form: Minifloat, saturate: bool, mode: str) -> Any:
    least, below = 2.0**form.least_exponent, _power_below(size, form.least_exponent, 8)
    rises = {"up": size > below, "nearest": size >= below * 1.5, "down": False}[mode]
    power = where(rises, below * 2.0, below)
    if saturate:
        return where(size == size, minimum(power, form.largest), nan)
    return where((size >= least) & (power <= form.largest), power, nan)
