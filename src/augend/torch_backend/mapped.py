"""Tells whether a private mapping of a file has been written, without reading it.

The first write to a page replaces the file's page with a copy, and Linux shows which each is.
"""

from __future__ import annotations

import mmap
import os
from contextlib import suppress
from typing import NamedTuple

_ENTRY_BYTES = 8
_OF_THE_FILE = bytes(range(0b1010_0000, 0b1100_0000))
"""The top bytes of the page map's entries that say: present, not swapped, and a file's."""


def _state(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_ctime_ns


class Mapped(NamedTuple):
    addresses: range
    path: str
    state: tuple[int, int, int]

    @staticmethod
    def at(start: int, size: int) -> Mapped | None:
        """The private mapping of a file that holds these bytes, if there is one."""
        with suppress(OSError, ValueError), open("/proc/self/maps", "rb") as lines:
            for line in lines:
                low, high = (int(end, 16) for end in line.partition(b" ")[0].split(b"-"))
                if low <= start and start + size <= high:
                    _, flags, _, _, inode, path = os.fsdecode(line[:-1]).split(maxsplit=5)
                    if flags.endswith("p") and (state := _state(path))[0] == int(inode):
                        return Mapped(range(low, high), path, state)
        return None

    def is_untouched(self, start: int, size: int) -> bool:
        """It may be False for bytes that are unchanged, such as those that are paged out."""
        if start in self.addresses and start + size - 1 in self.addresses:
            first, last = start // mmap.PAGESIZE, (start + size - 1) // mmap.PAGESIZE
            length = (last + 1 - first) * _ENTRY_BYTES
            with suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pages:
                entries = os.pread(pages.fileno(), length, first * _ENTRY_BYTES)
                others = entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES].translate(None, _OF_THE_FILE)
                return len(entries) == length and not others and _state(self.path) == self.state
        return False
