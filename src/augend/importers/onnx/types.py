"""ONNX's element types, and the types that hold them."""

from __future__ import annotations

from typing import NamedTuple

from onnx import TensorProto

from augend.numerics import dtypes
from augend.numerics.dtypes import DType, i8, i64, u8


class Storage(NamedTuple):
    """An integer type that Augend lacks is held in a wider one, within `low` and `high`."""

    dtype: DType
    low: int
    high: int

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
    "float": dtypes.f32,
    "double": dtypes.f64,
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
PACKED_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4}

_NAMES: dict[int, str] = {code: name.lower() for name, code in TensorProto.DataType.items()}


def type_name(code: int) -> str:
    """As the operators' schemas have it."""
    return _NAMES.get(code, f"number {code}")
