"""Decodes stored tensors, from the model's file or from its external data, and attributes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from augend.errors import InputError
from augend.frontends import limits
from augend.frontends.files import ReadBeside
from augend.frontends.onnx.package import protos
from augend.frontends.onnx.types import PACKED_BITS, STORAGE, held, numpy_type, type_name
from augend.numerics.dtypes import Array
from augend.numerics.integers import ceil_div

_PLAIN_FIELDS = {"float": "float_data", "double": "double_data", "int64": "int64_data"}
_PLAIN_FIELDS |= dict.fromkeys(("int32", "int16", "uint16", "int8", "uint8"), "int32_data")
"""Where a tensor without raw data has its values, for the types that need no unpacking."""


class Constant(NamedTuple):
    """A stored tensor, which has no values if Augend lacks its type."""

    type: str
    values: Array | None


def text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def shape_problem(shape: Sequence[int]) -> str | None:
    """As `limits.shape_problem`, but ONNX has empty tensors."""
    return limits.shape_problem(shape, least=0)


def held_bytes(shape: Sequence[int], type_code: int) -> int:
    """Nothing for a tensor that will be refused."""
    storage = STORAGE.get(type_name(type_code))
    return prod(shape) * storage.dtype.itemsize if storage and not shape_problem(shape) else 0


def _damaged(what: str, problem: str) -> InputError:
    return InputError(f"{what} {problem}; the file is corrupt, so download or export it again")


def decode(tensor: protos.TensorProto, what: str, read_beside: ReadBeside) -> Constant:
    kind, shape = type_name(tensor.data_type), tuple(tensor.dims)
    if problem := shape_problem(shape):
        raise InputError(f"{what} {problem}")
    if kind not in STORAGE:
        return Constant(kind, None)
    stored = numpy_type(kind)
    size = ceil_div(prod(shape) * PACKED_BITS.get(kind, 8 * stored.itemsize), 8)
    if tensor.data_location == protos.TensorProto.EXTERNAL:
        raw = _external(tensor, what, size, read_beside)
    elif not (raw := tensor.raw_data) and size:
        return Constant(kind, held(_unpacked(tensor, what), kind, what))
    if len(raw) != size:
        raise _damaged(what, f"has {len(raw):,} bytes, but its shape and type take {size:,}")
    if kind in PACKED_BITS:
        values = _unpacked(
            protos.TensorProto(data_type=tensor.data_type, dims=shape, raw_data=raw), what
        )
    else:
        # Any byte but zero is true.
        values = np.frombuffer(raw, np.uint8 if kind == "bool" else stored).reshape(shape)
    return Constant(kind, held(values, kind, what))


def _unpacked(tensor: protos.TensorProto, what: str) -> Array:
    kind = type_name(tensor.data_type)
    try:
        if field := _PLAIN_FIELDS.get(kind):
            return np.array(getattr(tensor, field)).astype(numpy_type(kind)).reshape(tensor.dims)
        from onnx import numpy_helper

        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError):
        raise _damaged(what, "does not have the values that its shape and type take") from None


def _external(tensor: protos.TensorProto, what: str, size: int, read_beside: ReadBeside) -> bytes:
    entries = {text(entry.key): text(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
    except ValueError:
        raise _damaged(what, "has an offset or a length that is no number") from None
    if offset < 0 or length != size:
        raise _damaged(what, f"is given as {length:,} bytes at {offset:,}, but takes {size:,}")
    return read_beside(location, offset, size)


def decode_sparse(sparse: protos.SparseTensorProto, what: str, read_beside: ReadBeside) -> Constant:
    shape = tuple(sparse.dims)
    if problem := shape_problem(shape):
        raise InputError(f"{what} {problem}")
    kind, values = decode(sparse.values, what, read_beside)
    places = decode(sparse.indices, what, read_beside).values
    if values is None:
        return Constant(kind, None)
    if places is None or places.dtype != np.int64 or values.shape != places.shape[:1]:
        raise _damaged(what, "does not have an int64 index for each value")
    if prod(shape) > limits.MAX_POSITIONS:
        raise InputError(f"{what} is sparse, and over the limit of {limits.MAX_POSITIONS:,}")
    dense = np.zeros(shape, values.dtype)
    try:
        flat = np.ravel_multi_index(tuple(places.T), shape) if places.ndim == 2 else places
        dense.reshape(-1)[flat] = values
    except (ValueError, IndexError):
        raise _damaged(what, "has an index outside its shape") from None
    return Constant(kind, dense)


def attribute_value(attribute: protos.AttributeProto, what: str, read_beside: ReadBeside) -> Any:
    """An attribute as a Python value, or None for the kinds that no supported operator has."""
    match attribute.type:
        case protos.AttributeProto.INT:
            return attribute.i
        case protos.AttributeProto.FLOAT:
            return attribute.f
        case protos.AttributeProto.STRING:
            return text(attribute.s)
        case protos.AttributeProto.INTS:
            return tuple(attribute.ints)
        case protos.AttributeProto.FLOATS:
            return tuple(attribute.floats)
        case protos.AttributeProto.STRINGS:
            return tuple(map(text, attribute.strings))
        case protos.AttributeProto.TENSOR:
            return decode(attribute.t, what, read_beside)
        case protos.AttributeProto.SPARSE_TENSOR:
            return decode_sparse(attribute.sparse_tensor, what, read_beside)
        case protos.AttributeProto.TYPE_PROTO:
            return _spelled(attribute.tp)
    return None


def _spelled(kind: protos.TypeProto) -> str:
    if kind.HasField("sequence_type"):
        return f"seq({_spelled(kind.sequence_type.elem_type)})"
    return type_name(kind.tensor_type.elem_type)
