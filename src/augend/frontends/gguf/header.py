"""A GGUF file's metadata and its list of tensors, parsed by the `gguf` package and checked."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFReader, GGUFValueType, ReaderField

from augend.errors import InputError, UnsupportedError
from augend.frontends import limits
from augend.frontends.formats import kind_of
from augend.frontends.names import quoted
from augend.numerics.dtypes import Array

Read: TypeAlias = Callable[[int, int], bytes]
"""Gives the bytes of a file from a start, and of a length."""

_MAX_HEADER_BYTES = 1 << 27
_MAX_ENTRIES = 1 << 15
_MAX_LIST_LENGTH = 1 << 22
_MAX_RANK = 4
_READ_AHEAD = 1 << 20
_LENGTH = struct.Struct("<Q")
_AGAIN = "download or write it again"


class Tensor(NamedTuple):
    name: str
    type: str
    shape: tuple[int, ...]
    """In NumPy's order, so blocks run along the last axis."""
    offset: int
    nbytes: int


class Metadata(Mapping[str, Any]):
    """Plain Python values. Each is decoded when it is asked for, as a vocabulary is large."""

    def __init__(self, fields: Mapping[str, ReaderField]) -> None:
        self._fields = {key: each for key, each in fields.items() if not key.startswith("GGUF.")}

    def __getitem__(self, key: str) -> Any:
        field = self._fields[key]
        try:
            if field.types == [GGUFValueType.ARRAY, GGUFValueType.STRING]:
                return list(_strings(field.parts[-1].tobytes()))
            return field.contents()
        except UnicodeDecodeError:
            raise _damaged(f"the text of {quoted(key)} is not UTF-8") from None

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)


def read_header(read: Read, size: int) -> tuple[Metadata, dict[str, Tensor]]:
    _check_start(read(0, min(size, 512)))
    try:
        reader = _Reader(read, size)
    except InputError:
        raise
    except UnicodeDecodeError:
        raise _damaged("a name in it is not UTF-8") from None
    except KeyError:
        raise _damaged("a key of its metadata comes twice") from None
    except ValueError as error:
        raise _damaged(str(error)) from None
    metadata = Metadata(reader.fields)
    if metadata.get("split.count", 1) not in (0, 1):
        raise UnsupportedError(
            "it is one part of a split model; join the parts with `llama-gguf-split --merge`"
        )
    tensors = [_tensor(field, int(reader.data_offset)) for field in reader.tensor_fields]
    _check_places(tensors, size)
    if len(by_name := {tensor.name: tensor for tensor in tensors}) < len(tensors):
        raise _damaged("two of its tensors have the same name")
    return metadata, by_name


def _check_start(head: bytes) -> None:
    if not head.startswith(b"GGUF"):
        raise InputError(f"it {kind_of(head) or 'is in an unknown format'}; give a GGUF file")
    if len(head) < 24:
        raise _cut_off(len(head), "its header")
    version, tensors, keys = struct.unpack_from("<IQQ", head, 4)
    if version in (2 << 24, 3 << 24):
        raise UnsupportedError("it is big-endian; convert it with `gguf-convert-endian`")
    if version not in (2, 3):
        raise UnsupportedError(f"it has version {version} of GGUF; give a file of version 2 or 3")
    if max(tensors, keys) > _MAX_ENTRIES:
        raise _damaged(f"it claims {tensors:,} tensors and {keys:,} keys")


class _Reader(GGUFReader):
    """The package's parser, made to stay inside the file and to step over lists.

    On its own it trusts every count, and makes arrays for each word of a vocabulary.
    """

    def __init__(self, read: Read, size: int) -> None:
        self._read, self._size, self._head = read, size, bytearray()
        # It maps a file, which only `_get` would look at. A model may be bytes, so it gets a blank.
        with open(os.memfd_create("blank"), "r+b") as blank:
            blank.truncate(1)
            super().__init__(blank)  # type: ignore[arg-type]

    def _reach(self, end: int) -> None:
        if end > self._size:
            raise _cut_off(self._size, "its header")
        if end > _MAX_HEADER_BYTES:
            raise _damaged(f"its header is over the limit of {_MAX_HEADER_BYTES:,} bytes")
        if end > (held := len(self._head)):
            self._head += self._read(held, min(end + _READ_AHEAD, self._size) - held)

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        end = offset + np.dtype(dtype).itemsize * int(count)
        self._reach(end)
        return np.frombuffer(self._head[offset:end], dtype)

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[Array], list[int], list[GGUFValueType]]:
        """A list has one part: its numbers, or the bytes of its strings with their lengths."""
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, int(raw_type))
        kind, count = struct.unpack("<IQ", self._get(orig_offs, np.uint8, 12).data)
        kind, start = GGUFValueType(kind), orig_offs + 12
        if kind == GGUFValueType.ARRAY:
            raise UnsupportedError("its metadata has a list of lists; write it without that")
        if count > _MAX_LIST_LENGTH:
            raise _damaged(f"it claims a list of {count:,} items")
        if kind == GGUFValueType.STRING:
            items = self._get(start, np.uint8, self._after_strings(start, count) - start)
        else:
            items = self._get(start, self.gguf_scalar_to_np[kind], count)
        return 12 + items.nbytes, [items], [0], [GGUFValueType.ARRAY, kind]

    def _after_strings(self, at: int, count: int) -> int:
        for _ in range(count):
            if at + 8 > len(self._head):
                self._reach(at + 8)
            at += 8 + _LENGTH.unpack_from(self._head, at)[0]
        return at

    def _build_tensors(self, start_offs: int, fields: list[ReaderField]) -> None:
        self.tensor_fields = fields


def _strings(data: bytes) -> Iterator[str]:
    end = 0
    while end < len(data):
        start = end + 8
        end = start + _LENGTH.unpack_from(data, end)[0]
        yield data[start:end].decode()


def _tensor(field: ReaderField, data_offset: int) -> Tensor:
    *_, sizes, number, offset = field.parts
    shown, shape = f"the tensor {quoted(field.name)}", tuple(sizes[::-1].tolist())
    if problem := limits.shape_problem(shape, _MAX_RANK):
        raise _damaged(f"{shown} {problem}")
    try:
        kind = GGMLQuantizationType(int(number[0]))
    except ValueError:
        raise UnsupportedError(
            f"{shown} has type number {number[0]}, which the gguf package does not know; the "
            "file is damaged, or newer than the package"
        ) from None
    weights, nbytes = GGML_QUANT_SIZES[kind]
    if (width := prod(shape[-1:])) % weights:
        raise _damaged(f"{shown} has rows of {width}, but {kind.name} has blocks of {weights}")
    start = data_offset + int(offset[0])
    return Tensor(field.name, kind.name, shape, start, prod(shape) // weights * nbytes)


def _check_places(tensors: list[Tensor], size: int) -> None:
    ordered = sorted(tensors, key=lambda tensor: tensor.offset)
    for tensor in ordered:
        if tensor.offset + tensor.nbytes > size:
            raise _cut_off(size, f"the tensor {quoted(tensor.name)}")
    for first, second in pairwise(ordered):
        if first.offset + first.nbytes > second.offset:
            raise _damaged(f"the tensors {quoted(first.name)} and {quoted(second.name)} overlap")


def _cut_off(size: int, what: str) -> InputError:
    return InputError(f"it is cut off: {what} goes on past its {size:,} bytes; {_AGAIN}")


def _damaged(cause: str) -> InputError:
    return InputError(f"it is damaged: {cause}; {_AGAIN}")
