"""Runs a program's table of steps, reading the clock between them."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from augend.numerics.dtypes import Array
from augend.runtime import memory, native
from augend.runtime.entry import Entry
from augend.runtime.plan import Plan


def time_steps(
    entry: Entry, plan: Plan, inputs: Sequence[Array], ends: Sequence[int], runs: int
) -> Array:
    """Returns seconds by run and by group of steps. `ends` has the end of each group."""
    arrays = [memory.empty(slot) for slot in plan.slots]
    for array, given in zip(arrays, inputs, strict=False):
        np.copyto(array, given, casting="unsafe")
    scratch = memory.arena(plan.scratch_bytes, "the program's scratch space")
    words = [0, entry.parallel_for, memory.address(scratch), entry.addresses]
    frame = np.array([*words, *map(memory.address, arrays)], np.uint64)
    timed = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(
        native.library("stopwatch").address("timed")
    )
    steps, stops = entry.image.library.address("augend_run_steps"), np.array([0, *ends], np.int64)
    clocks = np.zeros((runs + 1, len(stops), 2), np.int64)
    for run in clocks:
        timed(memory.address(frame), steps, memory.address(stops), len(stops), memory.address(run))
    # The first run is dropped, since it pays for page faults.
    return np.diff(clocks[1:] @ [10**9, 1], axis=1) / 1e9
