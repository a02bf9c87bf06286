"""Leaves an ONNX file's large tensors in the file, by marking them as external data.

Parsing the whole file would hold each tensor three times: in its bytes, in the message, and in an
array. This knows just enough of protobuf's framing to step over them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from augend.errors import InputError
from augend.frontends.formats import recognise
from augend.frontends.limits import MAX_LIST_LENGTH, TOO_MANY_NODES

OWN_FILE = "\0"
"""The external location that stands for the model's own file. No real file has this name."""

ReadAt = Callable[[int, int], bytes]
"""Reads the file at an offset, for a length."""

_GRAPH, _INITIALIZER, _RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 7, 5, 9, 13, 14
_KEY, _VALUE, _EXTERNAL = 1, 2, 1
_NUMBER, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_LARGE_BYTES = 16 << 10
_MOST_TENSOR_FIELDS, _MOST_GRAPH_FIELDS = 1 << 17, 1 << 20
_LIMITED_LISTS = 1, 5, 11, 12, 15  # A graph's nodes, tensors, inputs, outputs and sparse tensors.
_LONGEST_NUMBER = 10


class _Unusual(Exception):
    """The real parser is left to read such a file, or to say what is wrong with it."""


class _Field(NamedTuple):
    number: int
    is_sized: bool
    start: int
    content: int
    end: int


def with_external_tensors(read: ReadAt, size: int, name: str) -> bytes | None:
    """The model's bytes without its large tensors, or None unless it is well-framed ONNX."""
    try:
        kind = recognise(read(0, min(size, _LARGE_BYTES)), name)
    except InputError:
        return None
    try:
        return _message(read, 0, size, (_GRAPH, _INITIALIZER), name) if kind == "ONNX" else None
    except _Unusual:
        return None


def _message(read: ReadAt, start: int, end: int, path: tuple[int, ...], name: str) -> bytes:
    """`path` has the numbers of the fields that lead to the tensors."""
    if not path:
        return _tensor(read, start, end)
    parts, done, counts = [], start, Counter[int]()
    for field in _fields(read, start, end, _MOST_GRAPH_FIELDS):
        counts[field.number] += 1
        if counts[field.number] > MAX_LIST_LENGTH and field.number in _LIMITED_LISTS:
            # The real parser would take a hundred bytes for each, however few the file has.
            raise InputError(f"{name}: {TOO_MANY_NODES}")
        if field.number == path[0] and field.is_sized and field.end - field.content > _LARGE_BYTES:
            inner = _message(read, field.content, field.end, path[1:], name)
            parts += [read(done, field.start - done), _sized(field.number, inner)]
            done = field.end
    return b"".join([*parts, read(done, end - done)])


def _tensor(read: ReadAt, start: int, end: int) -> bytes:
    fields = list(_fields(read, start, end, _MOST_TENSOR_FIELDS))
    raw = [field for field in fields if field.number == _RAW_DATA and field.is_sized]
    places = (field for field in fields if field.number == _DATA_LOCATION)
    is_inside = not any(any(read(f.content, f.end - f.content)) for f in places)
    if len(raw) != 1 or not is_inside or any(f.number == _EXTERNAL_DATA for f in fields):
        return read(start, end - start)
    (data,) = raw
    entries = {"location": OWN_FILE, "offset": data.content, "length": data.end - data.content}
    pairs = (_sized(_KEY, k.encode()) + _sized(_VALUE, str(v).encode()) for k, v in entries.items())
    return b"".join(
        [
            read(start, data.start - start),
            read(data.end, end - data.end),
            *(_sized(_EXTERNAL_DATA, pair) for pair in pairs),
            _encoded(_DATA_LOCATION << 3 | _NUMBER) + _encoded(_EXTERNAL),
        ]
    )


def _fields(read: ReadAt, start: int, end: int, most: int) -> Iterator[_Field]:
    for seen in count():
        if start == end:
            return
        head = read(start, min(2 * _LONGEST_NUMBER, end - start))
        tag, content = _decoded(head, 0)
        kind = tag & 7
        if kind == _SIZED:
            size, content = _decoded(head, content)
        elif kind == _NUMBER:
            size = _decoded(head, content)[1] - content
        else:
            size = _FIXED_BYTES.get(kind, end)
        field = _Field(tag >> 3, kind == _SIZED, start, start + content, start + content + size)
        if field.end > end or seen > most:
            raise _Unusual
        yield field
        start = field.end


def _decoded(data: bytes, start: int) -> tuple[int, int]:
    """A number, and where it ends."""
    number = 0
    for place, byte in enumerate(data[start : start + _LONGEST_NUMBER]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, start + place + 1
    raise _Unusual


def _encoded(number: int) -> bytes:
    rest = number >> 7
    return bytes([number & 0x7F | 0x80]) + _encoded(rest) if rest else bytes([number])


def _sized(number: int, content: bytes) -> bytes:
    return _encoded(number << 3 | _SIZED) + _encoded(len(content)) + content
