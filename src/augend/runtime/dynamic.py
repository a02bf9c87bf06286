"""Calls a program whose sizes are known only at run time.

One image of code serves every size up to its capacities. Each set of shapes gets an `Executable`,
which is only a table of numbers, and the latest of those are kept.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from augend.numerics.dtypes import Array
from augend.numerics.integers import next_power_of_two, round_up
from augend.runtime import binding, memory
from augend.runtime.dimensions import Shapes, Signature, Values, evaluate, listed
from augend.runtime.entry import Counts, Entry, Image, Scratch
from augend.runtime.executable import Executable, Result, Stats
from augend.runtime.plan import Plan, Slot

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
    facts: dict[str, Any]
    """All that the compiler says of this code."""
    is_new: bool
    """It was compiled, and not found in the cache."""


def arena_unit(is_private: bool) -> int:
    """As in the rest of the scratch space, each thread's part starts a page."""
    return _PAGE if is_private else memory.CACHE_LINE


def arena_numbers(
    start: int, threads: int, arenas: Sequence[tuple[bool, int]]
) -> tuple[list[int], int]:
    """Lays arenas out from `start`. Returns the offset and the pitch of each, and their end."""
    numbers = []
    for is_private, size in arenas:
        unit = arena_unit(is_private)
        start, pitch = round_up(start, unit), round_up(size, unit)
        numbers += [start, pitch]
        start += pitch * (threads if is_private else 1)
    return numbers, start


class DynamicExecutable:
    """Has the methods of an `Executable`. `grow` gives the build for larger capacities."""

    def __init__(self, signature: Signature, build: Build, grow: Callable[[Values], Build]) -> None:
        self.signature, self._grow = signature, grow
        self._positional = sum(slot.role != "result" for slot in signature.slots)
        self._scratch, self._counts = Scratch(0), Counts()
        self._by_shapes: dict[Shapes, Executable] = {}
        """By the shapes of the arguments that are not results."""
        self._locks: dict[tuple[int, bool], threading.Lock] = {}
        self.check_room: Callable[[int], None] | None = None
        """May refuse the bytes that a call needs in all, before any is allocated."""
        self._adopt(build)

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
        objects = binding.arrange(self.signature.slots, inputs, out)
        return self._executable(objects).call_arranged(objects)

    def submit(self, inputs: tuple[object, ...], out: object) -> Future[Result]:
        objects = binding.arrange(self.signature.slots, inputs, out)
        return self._executable(objects).submit(inputs, out)

    def time_steps(self, arrays: Sequence[Array], ends: Sequence[int], runs: int) -> Array:
        return self._executable(arrays).time_steps(arrays, ends, runs)

    def stats(self) -> Stats:
        return Stats.of(self.build.plan._replace(scratch_bytes=self._scratch.size), self._counts)

    def _lock(self, for_growth: bool = False) -> threading.Lock:
        """A child process gets new locks, since a fork may have copied one that was held."""
        key = os.getpid(), for_growth
        return self._locks.get(key) or self._locks.setdefault(key, threading.Lock())

    def _executable(self, objects: Sequence[object]) -> Executable:
        shapes = self.signature.shapes_of(objects)
        if (found := self._by_shapes.get(shapes)) is not None:
            return found
        values, slots = self.signature.solve(shapes)
        if self.check_room:
            with self._lock():
                plan = self._plan(values, slots)
            self.check_room(plan.scratch_bytes + sum(slot.nbytes for slot in slots))
        if _outgrown(self.build.capacities, values):
            memory.require(sum(slot.nbytes for slot in slots), "the arrays of this call")
            self.make_room(values)
        with self._lock():
            if (found := self._by_shapes.get(key := shapes[: self._positional])) is None:
                plan = self._plan(values, slots)
                self._reserve(plan.scratch_bytes)
                if len(self._by_shapes) >= _MOST_SHAPES:
                    del self._by_shapes[next(iter(self._by_shapes))]
                found = Executable(self.build.image, plan, self._scratch, self._counts)
                self._by_shapes[key] = found
            return found

    def make_room(self, values: Values) -> None:
        """Meanwhile other threads go on with the sizes that fit. If it fails, nothing changes."""
        with self._lock(for_growth=True):
            if larger := _outgrown(self.build.capacities, values):
                build = self._grow({**self.build.capacities, **larger})
                with self._lock():
                    self._adopt(build)
                    self._counts.compiles += build.is_new

    def _adopt(self, build: Build) -> None:
        sizes = listed(f"max({listed(texts)})" for _, texts in build.arenas)
        self.build, self._arena_sizes, self._by_shapes = build, sizes, {}

    def _numbers(self, values: Values) -> tuple[tuple[int, ...], int]:
        """Those of a plan, and its bytes of scratch space."""
        build, sizes = self.build, evaluate(self._arena_sizes, values)
        pairs = [(arena[0], size) for arena, size in zip(build.arenas, sizes, strict=True)]
        numbers, end = arena_numbers(build.plan.scratch_bytes, build.plan.threads, pairs)
        return (*[values[symbol] for symbol in build.symbols], *numbers), end

    def _plan(self, values: Values, slots: tuple[Slot, ...]) -> Plan:
        numbers, end = self._numbers(values)
        return self.build.plan._replace(slots=slots, scratch_bytes=end, numbers=numbers)

    def _reserve(self, size: int) -> None:
        """All shapes share one scratch space, which grows in steps so that it seldom moves."""
        if size > self._scratch.size:
            ample = max(size, self._scratch.size * 3 // 2)
            self._scratch = Scratch(size if memory.is_too_much(2 * ample) else ample)
            self._by_shapes = {}


class Caller:
    """Makes calls in turn whose sizes never repeat, as a decoder's are. It keeps one entry, and
    changes that one's sizes. The program has no results, and a maximum for each dimension."""

    def __init__(self, program: DynamicExecutable) -> None:
        slots = program.signature.slots
        assert not program.build.capacities
        assert all(slot.role != "result" for slot in slots)
        self._varying = [
            (n, s.dtype.itemsize) for n, s in enumerate(slots) if str in map(type, s.shape)
        ]
        self._shapes = listed(listed(slots[place].shape) for place, _ in self._varying)
        self._program = program
        self._entry: tuple[Scratch, Entry] | None = None

    def __call__(self, arrays: tuple[Array, ...]) -> None:
        program, signature = self._program, self._program.signature
        values = {each.symbol: arrays[each.place].shape[each.axis] for each in signature.dimensions}
        if signature.allows(values) and self._sized(values, arrays)(arrays, None) is not None:
            return
        program.call(arrays, None)  # It copies an array, or says what is wrong.

    def _sized(self, values: Values, arrays: Sequence[Array]) -> Callable[..., Any]:
        program, known = self._program, self._entry
        numbers, size = program._numbers(values)
        if known is None or known[0] is not program._scratch or size > known[0].size:
            _, slots = program.signature.solve(program.signature.shapes_of(arrays))
            with program._lock():
                program._reserve(size)
                plan, scratch = program._plan(values, slots), program._scratch
            known = scratch, Entry(program.build.image, plan, scratch, program._counts)
            self._entry = known
        pairs = zip(self._varying, evaluate(self._shapes, values), strict=True)
        known[1].resize([(n, shape, prod(shape) * item) for (n, item), shape in pairs], numbers)
        return known[1].function


def _outgrown(capacities: Values, values: Values) -> Mapping[str, int]:
    """The next capacity for each dimension that has passed its own."""
    return {
        name: next_power_of_two(values[name]) for name, n in capacities.items() if values[name] > n
    }
