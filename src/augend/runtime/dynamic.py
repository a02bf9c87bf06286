"""Calls a program whose sizes are known only at run time.

One image of code serves every size up to its capacities. Each set of shapes gets an `Executable`,
which is only a table of numbers, and the latest of those are kept.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from augend.numerics.dtypes import Array
from augend.numerics.integers import next_power_of_two, round_up
from augend.runtime import memory
from augend.runtime.dimensions import Shapes, Signature, Values, evaluate, listed
from augend.runtime.entry import Image, Scratch
from augend.runtime.executable import Executable, Result, Stats
from augend.runtime.plan import Plan

if TYPE_CHECKING:
    from concurrent.futures import Future

_MOST_SHAPES = 64
_PAGE = 4096


class Build(NamedTuple):
    """Code for dimensions up to `capacities`. The `plan` has the scratch space of fixed size."""

    image: Image
    plan: Plan
    capacities: Values
    symbols: Sequence[str]
    """The dimensions, in the order in which the code reads them."""
    arenas: Sequence[tuple[bool, Sequence[str]]]
    """For each, whether every thread has its own, and the sizes of its buffers."""
    is_new: bool
    """It was compiled, and not found in the cache."""


def arena_numbers(
    start: int, threads: int, arenas: Sequence[tuple[bool, int]]
) -> tuple[list[int], int]:
    """Lays arenas out from `start`. Returns the offset and the pitch of each, and their end."""
    numbers = []
    for is_private, size in arenas:
        # As in the rest of the scratch space, each thread's part starts a page.
        unit = _PAGE if is_private else memory.CACHE_LINE
        start, pitch = round_up(start, unit), round_up(size, unit)
        numbers += [start, pitch]
        start += pitch * (threads if is_private else 1)
    return numbers, start


class DynamicExecutable:
    """Has the methods of an `Executable`. `grow` gives the build for larger capacities."""

    def __init__(self, signature: Signature, build: Build, grow: Callable[[Values], Build]) -> None:
        self.signature, self._build, self._grow = signature, build, grow
        self._scratch = Scratch(0)
        self._by_shapes: dict[Shapes, Executable] = {}
        self._retired = Stats(0, 0, 0, 0, 0, 0, 0)
        """The counts of the executables that have been dropped."""
        self._locks: dict[tuple[int, bool], threading.Lock] = {}

    def entry(self, inputs: tuple[Any, ...], out: object) -> Result | None:
        try:
            executable = self._by_shapes[tuple([array.shape for array in inputs])]
        except (AttributeError, KeyError, TypeError):
            return None
        result: Result | None = executable.entry(inputs, out)
        return result

    def __call__(self, *inputs: object, out: object = None) -> Result:
        return self.call(inputs, out)

    def call(self, inputs: tuple[object, ...], out: object) -> Result:
        return self._executable(inputs, out).call(inputs, out)

    def submit(self, inputs: tuple[object, ...], out: object) -> Future[Result]:
        return self._executable(inputs, out).submit(inputs, out)

    def time_steps(self, arrays: Sequence[Array], ends: Sequence[int], runs: int) -> Array:
        return self._executable(arrays, None).time_steps(arrays, ends, runs)

    def stats(self) -> Stats:
        with self._lock():
            every = [self._retired, *(each.stats() for each in self._by_shapes.values())]
            return _total(every)._replace(
                retained_scratch_bytes=self._scratch.size,
                packed_bytes=self._build.plan.packed_bytes,
            )

    def _lock(self, for_growth: bool = False) -> threading.Lock:
        """A child process gets new locks, since a fork may have copied one that was held."""
        key = os.getpid(), for_growth
        return self._locks.get(key) or self._locks.setdefault(key, threading.Lock())

    def _executable(self, inputs: Sequence[object], out: object) -> Executable:
        shapes = self.signature.shapes_of(inputs, out)
        if (found := self._by_shapes.get(shapes)) is not None:
            return found
        values, slots = self.signature.solve(shapes)
        if _outgrown(self._build.capacities, values):
            memory.require(sum(slot.nbytes for slot in slots), "the arrays of this call")
            self._make_room(values)
        with self._lock():
            if shapes not in self._by_shapes:
                plan = self._plan(values)._replace(slots=slots)
                self._reserve(plan.scratch_bytes)
                self._retire(keep=_MOST_SHAPES - 1)
                self._by_shapes[shapes] = Executable(self._build.image, plan, self._scratch)
            return self._by_shapes[shapes]

    def _make_room(self, values: Values) -> None:
        """Meanwhile other threads go on with the sizes that fit. If it fails, nothing changes."""
        with self._lock(for_growth=True):
            if larger := _outgrown(self._build.capacities, values):
                build = self._grow({**self._build.capacities, **larger})
                with self._lock():
                    self._retire()
                    compiles = self._retired.compiles + build.is_new
                    self._build, self._retired = build, self._retired._replace(compiles=compiles)

    def _plan(self, values: Values) -> Plan:
        _, plan, _, symbols, arenas, _ = self._build
        sizes = evaluate(listed(listed(texts) for _, texts in arenas), values)
        pairs = [(arena[0], max(own)) for arena, own in zip(arenas, sizes, strict=True)]
        numbers, end = arena_numbers(plan.scratch_bytes, plan.threads, pairs)
        return plan._replace(
            scratch_bytes=end, numbers=(*map(values.__getitem__, symbols), *numbers)
        )

    def _reserve(self, size: int) -> None:
        """All shapes share one scratch space, which grows in steps so that it seldom moves."""
        if size > self._scratch.size:
            ample = max(size, self._scratch.size * 3 // 2)
            self._scratch = Scratch(size if memory.is_too_much(2 * ample) else ample)
            self._retire()

    def _retire(self, keep: int = 0) -> None:
        while len(self._by_shapes) > keep:
            oldest = self._by_shapes.pop(next(iter(self._by_shapes)))
            self._retired = _total([self._retired, oldest.stats()])


def _outgrown(capacities: Values, values: Values) -> Mapping[str, int]:
    """The next capacity for each dimension that has passed its own."""
    return {
        name: next_power_of_two(values[name]) for name, n in capacities.items() if values[name] > n
    }


def _total(every: Sequence[Stats]) -> Stats:
    sums = Stats(*map(sum, zip(*every, strict=True)))
    return sums._replace(workers=max(stats.workers for stats in every))
