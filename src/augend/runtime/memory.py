"""Aligned memory for arenas and results."""

from __future__ import annotations

import ctypes
import gc
import mmap
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import accumulate

import numpy as np

from augend.errors import CapacityError
from augend.host import cgroups
from augend.numerics.dtypes import Array
from augend.numerics.integers import round_up
from augend.runtime.plan import Slot

CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
WORTH_RETURNING_BYTES = 2 << 20
_SURELY_THERE_BYTES = 64 << 20
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def address(array: Array) -> int:
    """Where the array's first element is."""
    return array.ctypes.data


@cache
def machine_bytes() -> int:
    """All the memory that this process could get: the machine's with its swap, or a container's."""
    limits = [sys.maxsize, *cgroups.memory_limits()]
    with suppress(OSError, ValueError), open("/proc/meminfo") as file:
        rows = (line.split() for line in file if line.startswith(("MemTotal:", "SwapTotal:")))
        limits.append(sum(int(row[1]) << 10 for row in rows))
    return min(filter(None, limits))


def is_too_much(size: int) -> bool:
    """Whether `size` exceeds all memory. Linux may overcommit it, and later kill the process."""
    return size > _SURELY_THERE_BYTES and size > machine_bytes()


def require(size: int, what: str) -> None:
    if is_too_much(size):
        raise _exhausted(size, what)


def arena(size: int, what: str) -> Array:
    """`size` uninitialised bytes that start on a cache line, in huge pages if they fill one."""
    require(size, what)
    # To the nearest huge page, so that less than half of one is wasted.
    huge = (size + _HUGE_PAGE // 2) // _HUGE_PAGE * _HUGE_PAGE
    if not huge:
        return _aligned_bytes(size, what)
    try:
        pages = mmap.mmap(-1, max(size, huge) + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise _exhausted(size, what) from None
    block = np.frombuffer(pages, np.uint8)
    start = -address(block) % _HUGE_PAGE
    with suppress(OSError):  # The kernel may have been built without huge pages.
        pages.madvise(mmap.MADV_HUGEPAGE, start, huge)
    return block[start : start + size]


def zeroed_arena(size: int, what: str) -> Array:
    """For bytes that will be stored. A small arena is from the heap, and has its old contents."""
    block = arena(size, what)
    if size < _HUGE_PAGE:
        block[:] = 0
    return block


def on_demand(slots: Sequence[Slot], what: str) -> list[Array]:
    """Arrays that take memory only as their pages are written, which are therefore small ones."""
    *starts, size = accumulate((round_up(slot.nbytes, CACHE_LINE) for slot in slots), initial=0)
    require(size, what)
    try:
        pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise _exhausted(size, what) from None
    with suppress(OSError):
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return [np.ndarray(s.shape, s.dtype, pages, at) for s, at in zip(slots, starts, strict=True)]


def empty(slot: Slot) -> Array:
    """An uninitialised array for `slot` that starts on a cache line."""
    return np.ndarray(slot.shape, slot.dtype, _aligned_bytes(slot.nbytes, repr(slot.name)))


def tidy_beside(constants: Iterable[Array]) -> None:
    """Collects the compiler's dead IR now if the constants are large, to lower peak memory."""
    if sum(array.nbytes for array in constants) > WORTH_RETURNING_BYTES:
        # A full collection visits the whole process. Just after one, the young objects will do.
        gc.collect(2 if any(gc.get_count()[1:]) else 0)
        return_freed()


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """At its usual rate, Python's cycle collector takes a quarter of a compile's time."""
    usual = gc.get_threshold()
    is_frequent = 0 < usual[0] < _OBJECTS_BETWEEN_COLLECTIONS
    try:
        if is_frequent:
            # The older generations wait their usual number of turns from now.
            older = map(sum, zip(usual[1:], gc.get_count()[1:], strict=True))
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
        yield
    finally:
        if is_frequent:
            gc.set_threshold(*usual)


def return_freed() -> None:
    """Returns free heap pages to the system. glibc would keep them, and arenas cannot use them."""
    with suppress(AttributeError):
        ctypes.pythonapi.malloc_trim(ctypes.c_size_t(0))


def _aligned_bytes(size: int, what: str) -> Array:
    require(size, what)
    try:
        block = np.empty(size + CACHE_LINE, np.uint8)
    except (MemoryError, ValueError):
        raise _exhausted(size, what) from None
    # Slicing to nothing in one step would not move the pointer.
    return block[-address(block) % CACHE_LINE :][:size]


def _exhausted(size: int, what: str) -> CapacityError:
    return CapacityError(
        f"cannot allocate {size:,} bytes for {what}; free some memory or use smaller shapes"
    )
