"""Wraps a program as a Python builtin function, so that a call runs no Python code.

The generic function in entry.ll checks the arguments against a descriptor that is built here.
"""

from __future__ import annotations

import ctypes
import importlib
import struct
import sys
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np

from augend.errors import UnsupportedError
from augend.host.threads import in_parallel
from augend.ir.failures import Failure
from augend.ir.window import Shape
from augend.numerics.dtypes import Array
from augend.runtime import llvm, memory, native
from augend.runtime.plan import Plan

_SCRATCH = "the program's scratch space"
_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400  # NumPy's array flags
_FLAGS_AND_ROLE = {
    "in": (_CONTIGUOUS | _ALIGNED, 0),
    "out": (_CONTIGUOUS | _ALIGNED | _WRITEABLE, 1),
    "result": (_CONTIGUOUS | _ALIGNED | _WRITEABLE, 2),
}
_SLOT_WORDS = 7  # In entry.ll's %Slot
_NEW_FROM_DESCR = 94  # PyArray_NewFromDescr's place in NumPy's C API table
# Aligning a result costs a call into Python, which only a large one earns back.
_ALIGNED_RESULT_BYTES = 128 << 10
_WORTH_THREADS_BYTES = 4 << 20

_Step = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Descriptor(Array):
    """The words of entry.ll's %Program. As the builtin's `self`, it owns all they point to."""

    owned: list[object]


def set_up(
    code: bytes,
    plan: Plan,
    constants: list[Array],
    spent: Sequence[Sequence[int]],
    chains: Sequence[Sequence[int]],
) -> None:
    """Runs the steps in the code's `augend_setup_steps`, which fill the packed constants.

    `spent[n]` lists the constants that are dead after n steps. Each is freed at that point.
    Each chain lists some steps in order. No two have a buffer in common, so threads can share them.
    """
    library, dropped = llvm.Library(code), 0
    addresses = np.array([memory.address(each) for each in constants], np.uint64)

    def free(places: Sequence[int]) -> None:
        nonlocal dropped
        for place in places:
            dropped += constants[place].nbytes
            constants[place] = np.empty(0, np.uint8)
        if dropped > memory.WORTH_RETURNING_BYTES:
            dropped = 0
            memory.return_freed()

    def run(chain: Sequence[int]) -> int:
        scratch = memory.arena(plan.scratch_bytes, _SCRATCH)
        frame = (ctypes.c_uint64 * 4)(0, 0, memory.address(scratch), memory.address(addresses))
        for step in chain:
            row = library.address("augend_setup_steps") + 16 * step
            function, numbers = (ctypes.c_uint64 * 2).from_address(row)
            _Step(function)(frame, numbers)
            free(spent[step + 1])
        return int(frame[0])

    free(spent[0])
    is_shared = plan.threads > 1 and plan.packed_bytes > _WORTH_THREADS_BYTES
    if status := max(in_parallel(run, chains) if is_shared else map(run, chains), default=0):
        _fail(plan.failures, status)


class Image:
    """Loaded code, and the constants that its setup has packed."""

    def __init__(self, code: bytes, constants: Sequence[Array]) -> None:
        self.library, self.constants = llvm.Library(code), constants
        self.run = self.library.address("augend_run")
        self.addresses = array("Q", map(memory.address, constants))


class Scratch:
    """A call takes the arena from the `cell`, or makes one if another call has it."""

    def __init__(self, size: int) -> None:
        self.size, self.new = size, partial(memory.arena, size, _SCRATCH)
        self.cell = np.empty(1, object)  # One reference that native code can take and put back.
        self.cell[0], self.address = self.new(), memory.address(self.cell)


class Counts:
    """What calls have cost. Native code adds to `calls`."""

    def __init__(self) -> None:
        self.calls = ctypes.c_uint64()
        self.copied_bindings = self.bytes_copied = self.compiles = 0


class Entry:
    """Offers `function(inputs, out)` to run an image on arrays of the plan's shapes.

    The code's `augend_run`, like each of its steps, takes a frame of 8-byte words: status,
    parallel_for, scratch, a table, then each slot's data. The table has the constants' addresses,
    and then the plan's numbers. The word before it is the most threads to use.

    A program with dimensions makes an entry for each new set of shapes, so this must be quick.
    """

    __slots__ = ("addresses", "function", "image", "parallel_for", "tables")

    def __init__(self, image: Image, plan: Plan, scratch: Scratch, counts: Counts) -> None:
        fail = partial(_fail, plan.failures)
        owned: list[object] = [image, plan, scratch, counts, fail]

        def table(words: array[int]) -> int:
            owned.append(words)
            return words.buffer_info()[0]

        shape_at = table(shapes := array("Q", [n for slot in plan.slots for n in slot.shape]))
        slots: list[int] = []
        for slot in plan.slots:
            _, dtype, shape, role = slot
            size, allocator = prod(shape) * dtype.itemsize, 0
            if role == "result" and size >= _ALIGNED_RESULT_BYTES:
                owned.append(partial(memory.empty, slot))
                allocator = id(owned[-1])
            size = min(size, sys.maxsize)
            slots += (id(dtype), len(shape), shape_at, size, *_FLAGS_AND_ROLE[role], allocator)
            shape_at += 8 * len(shape)

        numbers = array("Q", [plan.threads]) + image.addresses
        numbers.extend(plan.numbers)
        self.image, self.addresses = image, table(numbers) + 8
        has_loops = plan.threads > 1 or plan.is_limited
        self.parallel_for = native.parallel_for(plan.is_limited) if has_loops else 0
        roles = [slot.role for slot in plan.slots]
        program = [
            ctypes.addressof(counts.calls),
            len(roles),
            len(roles) - roles.count("result"),
            roles.count("in"),
            table(rows := array("Q", slots)),
            table(array("Q", [index for index, role in enumerate(roles) if role != "in"])),
            image.run,
            plan.release_gil,
            self.parallel_for,
            self.addresses,
            scratch.address,
            id(scratch.new),
            id(fail),
            id(np.ndarray),
            _array_constructor(),
        ]
        descriptor = np.array(program, np.uint64).view(_Descriptor)
        descriptor.owned = owned
        self.function: Callable[..., Any] = _new_builtin(native.entry_method(), descriptor, None)
        self.tables = shapes, rows, numbers

    def resize(self, slots: Iterable[tuple[int, Shape, int]], numbers: Sequence[int]) -> None:
        """Gives arguments, by their places, other shapes and sizes in bytes. No call may be on."""
        shapes, rows, own = self.tables
        for place, shape, size in slots:
            row = place * _SLOT_WORDS
            start = (rows[row + 2] - rows[2]) // 8
            shapes[start : start + len(shape)], rows[row + 3] = array("Q", shape), size
        own[len(own) - len(numbers) :] = array("Q", numbers)


def _fail(failures: tuple[Failure, ...], status: int) -> None:
    raise failures[status - 1].error()


@cache
def _array_constructor() -> int:
    """The address of PyArray_NewFromDescr, after checking the array layout that entry.ll reads."""
    probe = np.empty((2, 3), np.int16)
    layout = struct.Struct("@8xPPiP16xPi")
    kind, data, rank, shape, dtype, flags = layout.unpack(ctypes.string_at(id(probe), layout.size))
    expected = id(np.ndarray), memory.address(probe), 2, id(probe.dtype), probe.flags.num
    if (
        (kind, data, rank, dtype, flags) != expected
        or struct.unpack("2q", ctypes.string_at(shape, 16)) != probe.shape
        or ~flags & (_CONTIGUOUS | _ALIGNED | _WRITEABLE)
    ):
        raise UnsupportedError(
            f"Augend does not know how NumPy {np.__version__} lays out arrays in this Python; "
            "use NumPy 2 and a standard (not free-threaded) build of CPython"
        )
    api = capsule_pointer(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    return ctypes.c_uint64.from_address(api + 8 * _NEW_FROM_DESCR).value
