"""Compiled code that can be called on arrays."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from augend.host.float_modes import in_default_modes
from augend.numerics.dtypes import Array
from augend.runtime import binding, memory, native
from augend.runtime.entry import Counts, Entry, Image, Scratch
from augend.runtime.plan import Plan, Slot

if TYPE_CHECKING:
    from concurrent.futures import Future

Result = Array | tuple[Array, ...]

_convert = in_default_modes(np.copyto)


class Stats(NamedTuple):
    """What a program's calls have cost so far, and what it holds on to."""

    calls: int
    direct_bindings: int
    copied_bindings: int
    bytes_copied: int
    workers: int
    retained_scratch_bytes: int
    packed_bytes: int
    compiles: int = 0

    @staticmethod
    def of(plan: Plan, counts: Counts) -> "Stats":
        calls, copied = counts.calls.value, counts.copied_bindings
        return Stats(
            calls=calls,
            direct_bindings=calls * len(plan.slots) - copied,
            copied_bindings=copied,
            bytes_copied=counts.bytes_copied,
            workers=min(native.pool_workers(), plan.threads - 1) if plan.threads > 1 else 0,
            retained_scratch_bytes=plan.scratch_bytes,
            packed_bytes=plan.packed_bytes,
            compiles=counts.compiles,
        )


class Executable:
    """Loaded code with its constants packed. Any number of threads may call it at once.

    `entry(inputs, out)` is the fast path, a native function. It returns None, having run nothing,
    unless every array can be used where it is; `call` takes whatever the calling rules allow.
    """

    def __init__(
        self, image: Image, plan: Plan, scratch: Scratch | None = None, counts: Counts | None = None
    ) -> None:
        self._plan, self._slots, self._counts = plan, plan.slots, counts or Counts()
        self._positional = len([slot for slot in self._slots if slot.role != "result"])
        self._native = Entry(image, plan, scratch or Scratch(plan.scratch_bytes), self._counts)
        self.entry: Callable[..., Any] = self._native.function

    def __call__(self, *inputs: object, out: object = None) -> Result:
        result: Result | None = self.entry(inputs, out)
        return self.call(inputs, out) if result is None else result

    def call(self, inputs: tuple[object, ...], out: object) -> Result:
        """Checks the arguments, copies those that the code cannot use in place, and runs it."""
        return self.call_arranged(binding.arrange(self._slots, inputs, out))

    def call_arranged(self, objects: tuple[object, ...]) -> Result:
        result = self._enter(objects)
        if result is not None:
            return result
        return self._run(objects, binding.check(self._slots, objects))

    def submit(self, inputs: tuple[object, ...], out: object) -> "Future[Result]":
        """Checks the arguments now, and leaves copying and running to another thread."""
        if self.entry(inputs, out, "check only"):
            return _submitter()(partial(self, *inputs, out=out))
        objects = binding.arrange(self._slots, inputs, out)
        return _submitter()(self._run, objects, binding.check(self._slots, objects))

    @in_default_modes
    def time_steps(self, arrays: Sequence[Array], ends: Sequence[int], runs: int) -> Array:
        """Returns seconds by run and by group of steps. `ends` has the end of each group."""
        from augend.runtime.stopwatch import time_steps

        return time_steps(self._native, self._plan, arrays, ends, runs)

    def stats(self) -> Stats:
        return Stats.of(self._plan, self._counts)

    def _enter(self, objects: tuple[object, ...]) -> Result | None:
        split = self._positional
        result: Result | None = self.entry(objects[:split], objects[split:] or None)
        return result

    def _run(self, objects: tuple[object, ...], arrays: list[Array]) -> Result:
        """Runs on the checked `arrays`, which are views of the caller's `objects`.

        One that is strided, misaligned, of another type or aliased with an output is copied.
        """
        slots = self._slots
        outputs = [i for i in range(len(arrays)) if slots[i].role != "in"]
        staged = {i for i, array in enumerate(arrays) if not _is_usable(array, slots[i])}
        in_place = [arrays[i] for i in outputs if i not in staged]
        staged.update(
            i
            for i, array in enumerate(arrays)
            if slots[i].role == "in" and any(np.may_share_memory(array, o) for o in in_place)
        )
        bound, size = arrays.copy(), 0
        for i in staged:
            bound[i] = memory.empty(slots[i])
            if slots[i].role != "result":
                copy = np.copyto if arrays[i].dtype == slots[i].dtype else _convert
                copy(bound[i], arrays[i], casting="unsafe")
                size += bound[i].nbytes
        try:
            result = self._enter(tuple(bound))
            if result is None:
                # Another thread, or the caller of `submit`, changed an array since it was checked.
                staged, size = set(), 0
                return self._run(objects, binding.check(slots, objects))
            results = list(result) if isinstance(result, tuple) else [result]
            for position, i in enumerate(outputs):
                if i in staged:
                    np.copyto(arrays[i], bound[i])
                    size += bound[i].nbytes
                passed = objects[i]
                results[position] = passed if isinstance(passed, np.ndarray) else arrays[i]
        finally:
            # CPython switches threads at calls and loops, so these sums need no lock.
            count = len(staged)
            self._counts.copied_bindings += count
            self._counts.bytes_copied += size
        return results[0] if len(results) == 1 else tuple(results)


def _is_usable(array: Array, slot: Slot) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype == slot.dtype


@cache
def _submitter() -> "Callable[..., Future[Any]]":
    # concurrent.futures takes longer to import than all of this package.
    from augend.runtime.background import submit

    return submit
