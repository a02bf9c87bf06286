"""A model of the last-level cache: which bytes of the shared memory have to cross the bus.

Inputs and constants start off the chip, and outputs end there. The cache saves all other traffic
for as long as the working set fits in it. That set is found from the instructions' windows alone.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from math import gcd, prod
from typing import NamedTuple, TypeAlias

from augend.backends.npu.estimate.charges import OpTime
from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import Work
from augend.check.npu.program import Program
from augend.ir import Param, Ranges, Shape, Window
from augend.ir.builder import walk_with_ranges
from augend.numerics.integers import ceil_div
from augend.targets.timing import LastLevelCache


class StridedInterval(NamedTuple):
    """Every `step`th integer from `low` to `high`. A single one has a step of 0."""

    low: int
    high: int
    step: int

    @property
    def size(self) -> int:
        return (self.high - self.low) // (self.step or 1) + 1

    def join(self, other: StridedInterval) -> StridedInterval:
        step = gcd(self.step, other.step, self.low - other.low)
        return StridedInterval(min(self.low, other.low), max(self.high, other.high), step)


Box: TypeAlias = tuple[StridedInterval, ...]
"""It has an interval for each axis of a window's base."""


class Footprint(NamedTuple):
    """At most `most` elements, all within `box`."""

    base: Shape
    box: Box
    most: int

    def in_lines(self, per_line: int) -> Footprint:
        """The footprint with its gaps filled, if they are shorter than a cache line."""
        if not self.box or not 1 < (step := self.box[-1].step) < per_line:
            return self
        box = (*self.box[:-1], self.box[-1]._replace(step=1))
        return Footprint(self.base, box, self.most * step)


def footprint(window: Window, ranges: Ranges, runs: int) -> Footprint:
    """The footprint of a window that is used `runs` times, as the indices go through `ranges`."""
    box = []
    for source, (extent, start) in enumerate(zip(window.base, window.starts, strict=True)):
        start = start.simplify(ranges)
        (low, high), (before, after) = start.bounds(ranges), window.reach(source)
        steps = (axis.step for axis in window.axes if axis.source == source)
        step = gcd(*steps, *(factor for _, factor in start.terms))
        low, high = low + before, min(high + after, extent - 1)
        # Bounds can be loose, in a branch that the ranges do not describe.
        box.append(StridedInterval(max(low, low % (step or 1)), high, step))
    return Footprint(window.base, tuple(box), min(_size(box), runs * prod(window.distinct_shape)))


def _size(box: Iterable[StridedInterval]) -> int:
    return prod(interval.size for interval in box)


def elements(footprints: Sequence[Footprint]) -> int:
    """An upper bound on their union's size. It is exact for strided slices and single reads."""
    by_base: dict[Shape, list[Footprint]] = defaultdict(list)
    for each in footprints:
        by_base[each.base].append(each)
    total = 0
    for group in by_base.values():
        axes = zip(*(each.box for each in group), strict=True)
        joined = _size(reduce(StridedInterval.join, axis) for axis in axes)
        total += min(joined, sum(each.most for each in group))
    return min(total, max(map(prod, by_base), default=0))


class _Use(NamedTuple):
    """The reads of a tensor, or the writes."""

    buffer: Buffer
    is_write: bool


class _Access(NamedTuple):
    """One instruction's part in a use. It `runs` so often, in the nested loops of `ranges`."""

    work: Work
    window: Window
    ranges: Ranges
    runs: int
    size: int
    """The elements of one run. Of a table, that is only those that are picked."""

    def footprint(self, fixed: int = 0) -> Footprint:
        """The footprint in one iteration of the `fixed` outermost loops."""
        firsts = {name: (low, low) for name, (low, _) in list(self.ranges.items())[:fixed]}
        whole = footprint(self.window, {**self.ranges, **firsts}, self.runs)
        return whole._replace(most=min(whole.most, self.runs * self.size))

    def trips(self, loops: int) -> int:
        return prod(high - low + 1 for low, high in list(self.ranges.values())[:loops])


_Uses = Mapping[_Use, Sequence[_Access]]


class Traffic(NamedTuple):
    """One stage's bytes. `miss_ratios` has the bytes on the bus for each byte that an instruction
    moves. With no cache there are no ratios, and `off_chip` counts each byte once."""

    moved: int
    off_chip: int
    miss_ratios: Mapping[Work, float]
    cache: LastLevelCache | None

    def bus_cycles(self, work: Work, time: OpTime) -> float:
        """How long one instruction would take with the cache and the bus to itself."""
        if self.cache is None:
            return time.bus_cycles
        on_bus = time.bus_cycles * self.miss_ratios.get(work, 0)
        return self.cache.cycles(time.off_chip_bytes, on_bus)


def _moved(use: _Use, accesses: Sequence[_Access]) -> int:
    return use.buffer.type.dtype.itemsize * sum(access.runs * access.size for access in accesses)


def _miss_ratios(
    uses: _Uses, misses: Mapping[_Use, int], moved: Mapping[_Use, int]
) -> dict[Work, float]:
    """The reads of a tensor share its misses. Write-backs go on in the background, so all the
    moves of the stage share those."""
    written = sum(misses[use] for use in uses if use.is_write) / max(sum(moved.values()), 1)
    ratios: dict[Work, float] = defaultdict(float)
    for use, accesses in uses.items():
        own = 0 if use.is_write else misses[use] / moved[use]
        for work, *_ in accesses:
            ratios[work] = max(ratios[work], own + written)
    return ratios


class MemoryModel:
    """Follows a launch from stage to stage. `compulsory` has the compulsory misses so far: the
    bytes of each parameter that have been touched."""

    def __init__(self, program: Program) -> None:
        self._fabric, timing = program.target.fabric, program.target.fabric.timing
        self._cores, self._cache = program.cores, timing.last_level
        self.is_contended = timing.bus is not None and timing.last_level is None
        """Whether cores compete for the bus move by move. A cache would even out their demands."""
        self.bus = program.target.memory_for("shared").name, None
        """The key of the bus among a stage's shared resources."""
        self._ranges = dict(walk_with_ranges(program.function.body.ops, {}))
        self._footprints: dict[_Use, list[Footprint]] = defaultdict(list)
        self._touched = Counter[_Use]()
        self._resident: dict[Buffer, int] = {}
        """The bytes of each tensor in the cache, the least recently used first."""

    @property
    def compulsory(self) -> Counter[Param]:
        most = Counter[Param]()
        for (buffer, _), size in self._touched.items():
            assert buffer.param is not None
            most[buffer.param] = max(most[buffer.param], size)
        return most

    def stage(self, runs: Counter[Work]) -> Traffic:
        uses = self._uses(runs)
        moved = {use: _moved(use, accesses) for use, accesses in uses.items()}
        distinct, cold, tensors = dict[_Use, int](), dict[_Use, int](), Counter[Buffer]()
        for use, accesses in uses.items():
            footprints = [access.footprint() for access in accesses]
            touched = min(self._bytes(use, footprints), moved[use])
            cold[use] = self._first_touches(use, footprints, touched)
            per_line = self._fabric.per_line(use.buffer.type.dtype)
            lines = [each.in_lines(per_line) for each in footprints]
            distinct[use] = touched * elements(lines) // elements(footprints)
            tensors[use.buffer] = max(tensors[use.buffer], distinct[use])
        if self._cache is None:
            return Traffic(sum(moved.values()), tensors.total(), {}, None)

        if tensors.total() <= self._cache.capacity:
            misses = {
                use: distinct[use] if self._is_evicted(use, uses) else cold[use] for use in uses
            }
        else:
            again = self._capacity_misses(uses, self._cache.capacity)
            misses = {use: max(distinct[use], min(again[use], moved[use])) for use in uses}
        self._keep(tensors, self._cache.capacity)
        ratios = _miss_ratios(uses, misses, moved)
        return Traffic(sum(moved.values()), sum(misses.values()), ratios, self._cache)

    def _uses(self, runs: Counter[Work]) -> _Uses:
        uses: dict[_Use, list[_Access]] = defaultdict(list)
        for work, count in runs.items():
            operands = work.operands if work.op.name == "store" else ()
            for place, operand in enumerate(operands):
                buffer, window = operand
                if buffer.memory.is_global and window.size and count:
                    size = work.picks(operand) or prod(window.distinct_shape)
                    access = _Access(work, window, self._ranges[work.op], count, size)
                    uses[_Use(buffer, is_write=place == 0)].append(access)
        return uses

    def _bytes(self, use: _Use, footprints: Sequence[Footprint]) -> int:
        """The footprints' size in all slots of a buffer, and on all cores if it is private."""
        buffer = use.buffer
        slots = ceil_div(buffer.end - buffer.extent[0], buffer.size)
        copies = slots * (1 if buffer.is_shared else self._cores)
        return copies * elements(footprints) * buffer.type.dtype.itemsize

    def _first_touches(self, use: _Use, footprints: Sequence[Footprint], most: int) -> int:
        param = use.buffer.param
        if param is None or (param.role == "result" and not use.is_write):
            return 0
        self._footprints[use] += footprints
        fresh = min(most, self._bytes(use, self._footprints[use]) - self._touched[use])
        self._touched[use] += fresh
        return fresh

    def _is_evicted(self, use: _Use, uses: _Uses) -> bool:
        """Whether a use reads a tensor that is not in the cache."""
        is_made_here = use.buffer.param is None and _Use(use.buffer, True) in uses
        return not (use.is_write or is_made_here or use.buffer in self._resident)

    def _capacity_misses(self, uses: _Uses, capacity: int) -> dict[_Use, int]:
        """The working-set model: if one iteration of a loop fits, the whole loop moves each byte
        once. Each iteration of the loops around it then starts anew."""

        def size(use: _Use, access: _Access, fixed: int) -> int:
            return self._bytes(use, [access.footprint(fixed)])

        depth = max(len(access.ranges) for accesses in uses.values() for access in accesses)
        for outer in range(depth):
            working = sum(max(size(use, a, outer + 1) for a in uses[use]) for use in uses)
            if working <= capacity:
                return {u: max(a.trips(outer) * size(u, a, outer) for a in uses[u]) for u in uses}
        return {use: _moved(use, accesses) for use, accesses in uses.items()}

    def _keep(self, tensors: Counter[Buffer], capacity: int) -> None:
        older = {buffer: size for buffer, size in self._resident.items() if buffer not in tensors}
        self._resident = older | (tensors if tensors.total() <= capacity else {})
        excess = sum(older.values()) + tensors.total() - capacity
        for buffer in older:
            if excess > 0:
                excess -= self._resident.pop(buffer)
