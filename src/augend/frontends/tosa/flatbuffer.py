"""FlatBuffers tables from a file that may be damaged: the runtime itself checks no bounds."""

from __future__ import annotations

import struct
from typing import Any

from flatbuffers import number_types, table

from augend.errors import InputError
from augend.frontends.limits import MAX_LIST_LENGTH, MAX_NAME_BYTES
from augend.wording import printable

_OFFSET_BYTES = 4
_FIRST_SLOT, _SLOT_BYTES = 4, 2
_MOST_REUSE = 4


def damaged(problem: str) -> InputError:
    return InputError(f"the file is cut off or corrupt ({problem}); download or export it again")


class Flatbuffer:
    def __init__(self, data: bytes) -> None:
        self.data = memoryview(data)
        # Many offsets may point at one vector, so a small file could otherwise take any time.
        self._allowance = _MOST_REUSE * len(data) + (1 << 20)
        self._strings: dict[int, str] = {}

    def span(self, start: int, size: int) -> memoryview:
        if start + size > len(self.data):
            raise damaged("it refers to data beyond its end")
        self._allowance -= size
        if self._allowance < 0:
            raise damaged("it refers to the same data over and over")
        return self.data[start : start + size]

    def _word(self, position: int) -> int:
        return int.from_bytes(self.span(position, _OFFSET_BYTES), "little")

    def follow(self, position: int) -> int:
        """Where the offset stored at `position` points."""
        return position + self._word(position)

    def vector(self, position: int, itemsize: int) -> memoryview:
        return self.span(position + _OFFSET_BYTES, self._word(position) * itemsize)

    def string(self, position: int) -> str:
        """A string, made safe to print."""
        if position not in self._strings:
            raw = self.vector(position, 1)
            if len(raw) > MAX_NAME_BYTES:
                raise InputError(f"a name is over the limit of {MAX_NAME_BYTES:,} bytes")
            self._strings[position] = printable(str(raw, "utf-8", "backslashreplace"))
        return self._strings[position]


class Table:
    """Fields go by their number in the schema. An absent string or vector is empty."""

    def __init__(self, file: Flatbuffer, position: int) -> None:
        self._file = file
        file.span(position, _OFFSET_BYTES)
        self._table = table.Table(file.data, position)

    def _position(self, field: int) -> int | None:
        try:
            offset = self._table.Offset(_FIRST_SLOT + _SLOT_BYTES * field)
        except (struct.error, TypeError):
            raise damaged("a table's layout lies outside it") from None
        return int(self._table.Pos + offset) if offset else None

    def _target(self, field: int) -> int | None:
        position = self._position(field)
        return None if position is None else self._file.follow(position)

    def _scalar(self, field: int, kind: Any, default: int) -> int:
        position = self._position(field)
        if position is None:
            return default
        self._file.span(position, kind.bytewidth)
        return int(self._table.Get(kind, position))

    def uint8(self, field: int) -> int:
        return self._scalar(field, number_types.Uint8Flags, 0)

    def int32(self, field: int, default: int = 0) -> int:
        return self._scalar(field, number_types.Int32Flags, default)

    def uint64(self, field: int) -> int:
        return self._scalar(field, number_types.Uint64Flags, 0)

    def flag(self, field: int) -> bool:
        return bool(self.uint8(field))

    def string(self, field: int) -> str:
        position = self._target(field)
        return "" if position is None else self._file.string(position)

    def table(self, field: int) -> Table | None:
        position = self._target(field)
        return None if position is None else Table(self._file, position)

    def raw(self, field: int) -> memoryview:
        position = self._target(field)
        return memoryview(b"") if position is None else self._file.vector(position, 1)

    def _words(self, field: int, code: str) -> tuple[int, tuple[int, ...]]:
        """Where a vector's four-byte items start, and their values."""
        position = self._target(field)
        if position is None:
            return 0, ()
        raw = self._file.vector(position, _OFFSET_BYTES)
        count = len(raw) // _OFFSET_BYTES
        if count > MAX_LIST_LENGTH:
            raise InputError(
                f"a list of {count:,} operators, tensors or numbers is over the limit of "
                f"{MAX_LIST_LENGTH:,}; split the model"
            )
        return position + _OFFSET_BYTES, struct.unpack(f"<{count}{code}", raw)

    def _targets(self, field: int) -> list[int]:
        start, offsets = self._words(field, "I")
        return [start + _OFFSET_BYTES * n + offset for n, offset in enumerate(offsets)]

    def int32s(self, field: int) -> tuple[int, ...]:
        return self._words(field, "i")[1]

    def strings(self, field: int) -> tuple[str, ...]:
        return tuple(map(self._file.string, self._targets(field)))

    def tables(self, field: int) -> list[Table]:
        return [Table(self._file, position) for position in self._targets(field)]
