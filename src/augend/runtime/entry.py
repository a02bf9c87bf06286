"""Wraps a program as a Python builtin function, so that a call runs no Python code.

The generic function in entry.ll checks the arguments against a descriptor that is built here.
"""

from __future__ import annotations

import ctypes
import importlib
import struct
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from augend.errors import UnsupportedError
from augend.ir.failures import Failure
from augend.numerics.dtypes import Array
from augend.runtime import llvm, memory, native
from augend.runtime.plan import Plan, Slot

_SCRATCH = "the program's scratch space"
_ROLES = ("in", "out", "result")
_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400  # NumPy's array flags
_NEW_FROM_DESCR = 94  # PyArray_NewFromDescr's place in NumPy's C API table
# Aligning a result costs a call into Python, which only a large one earns back.
_ALIGNED_RESULT_BYTES = 128 << 10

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


def set_up(code: bytes, plan: Plan, constants: list[Array], spent: Sequence[Sequence[int]]) -> None:
    """Runs the steps in the code's `augend_setup_steps`, which fill the packed constants.

    `spent[n]` lists the constants that are dead after n steps. Each is freed at that point.
    """
    library, scratch = llvm.Library(code), memory.arena(plan.scratch_bytes, _SCRATCH)
    addresses = np.array([memory.address(array) for array in constants], np.uint64)
    frame = (ctypes.c_uint64 * 4)(0, 0, memory.address(scratch), memory.address(addresses))
    dropped = 0
    for done, places in enumerate(spent):
        if done:
            row = library.address("augend_setup_steps") + 16 * (done - 1)
            function, numbers = (ctypes.c_uint64 * 2).from_address(row)
            _Step(function)(frame, numbers)
        for place in places:
            dropped += constants[place].nbytes
            constants[place] = np.empty(0, np.uint8)
        if dropped > memory.WORTH_RETURNING_BYTES:
            dropped = 0
            memory.return_freed()
    if frame[0]:
        _fail(plan.failures, frame[0])


class Image:
    """Loaded code, and the constants that its setup has packed."""

    def __init__(self, code: bytes, constants: Sequence[Array]) -> None:
        self.library, self.constants = llvm.Library(code), constants
        self.run = self.library.address("augend_run")
        self.addresses = np.array([memory.address(array) for array in constants], np.uint64)


class Scratch:
    """A call takes the arena from the `cell`, or makes one if another call has it."""

    def __init__(self, size: int) -> None:
        self.size, self.new = size, partial(memory.arena, size, _SCRATCH)
        self.cell = np.empty(1, object)  # One reference that native code can take and put back.
        self.cell[0] = self.new()


class Entry:
    """Offers `function(inputs, out)` to run an image on arrays of the plan's shapes.

    The code's `augend_run`, like each of its steps, takes a frame of 8-byte words: status,
    parallel_for, scratch, a table, then each slot's data. The table has the constants' addresses,
    and then the plan's numbers.
    """

    __slots__ = ("_descriptor", "addresses", "function", "image")

    def __init__(self, image: Image, plan: Plan, scratch: Scratch) -> None:
        new_array = _array_constructor()
        owned: list[object] = [image]

        def reference(value: object) -> int:
            owned.append(value)
            return id(value)

        def data(array: Array) -> int:
            owned.append(array)
            return memory.address(array)

        def table(words: Sequence[int]) -> int:
            return data(np.array(words, np.uint64))

        # One array holds all the shapes, since a program with dimensions makes many entries.
        ranks = accumulate((len(slot.shape) for slot in plan.slots), initial=0)
        shapes = table([size for slot in plan.slots for size in slot.shape])

        def describe(slot: Slot) -> tuple[int, ...]:
            size = slot.nbytes
            large = slot.role == "result" and size >= _ALIGNED_RESULT_BYTES
            return (
                reference(slot.dtype),
                len(slot.shape),
                shapes + 8 * next(ranks),
                min(size, sys.maxsize),
                _CONTIGUOUS | _ALIGNED | (0 if slot.role == "in" else _WRITEABLE),
                _ROLES.index(slot.role),
                reference(partial(memory.empty, slot)) if large else 0,
            )

        fail = partial(_fail, plan.failures)
        addresses = data(np.concatenate([image.addresses, np.array(plan.numbers, np.uint64)]))
        roles = [slot.role for slot in plan.slots]
        program = [
            0,
            len(roles),
            len(roles) - roles.count("result"),
            roles.count("in"),
            table([word for slot in plan.slots for word in describe(slot)]),
            table([index for index, role in enumerate(roles) if role != "in"]),
            image.run,
            plan.release_gil,
            native.parallel_for() if plan.threads > 1 else 0,
            addresses,
            data(scratch.cell),
            reference(scratch.new),
            reference(fail),
            id(np.ndarray),
            new_array,
        ]
        self.image, self.addresses = image, addresses
        self._descriptor = np.array(program, np.uint64).view(_Descriptor)
        self._descriptor.owned = owned
        method = native.library("entry").address("method")
        self.function: Callable[..., Any] = _new_builtin(method, self._descriptor, None)

    @property
    def calls(self) -> int:
        """How many calls `function` has accepted."""
        return int(self._descriptor[0])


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
