"""Decides which operands to hold on the chip for a whole loop, from the record's costs alone.

A panel is the block of a tensor that a loop's products read on one side. Fetching it once before
the loop pays if their tiles repeat or overlap, or if each move takes long to start.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence, Set
from math import prod
from typing import NamedTuple

from augend.backends.npu.block_model import SIDES, fetch_cycles, first_stop
from augend.backends.npu.passes.moves import is_on_chip, memory_of
from augend.ir import Index, Op, Ranges, Shape, Type, Value, Window
from augend.ir.builder import block_ranges
from augend.ir.window import REPEAT
from augend.numerics.dtypes import DType
from augend.passes.split import product_of
from augend.targets.layout import size_in
from augend.targets.record import Memory, Target

_SHARE = 5 / 8
"""Of a memory. The rest is for the operands that stream past the panels."""
_WORTH_HOLDING = 0.97
"""A panel has to bring the loop's time below this share."""
_SHORTEST_CHUNK, _TYPICAL_REPEATS = 64, 5


class Read(NamedTuple):
    """A product's load of one operand, which `runs` so often within `ranges`."""

    store: Op
    mma: Op
    side: int
    load: Op
    ranges: Ranges
    runs: float

    @property
    def tile(self) -> Value:
        return self.mma.operands[1 + self.side]


class Panel(NamedTuple):
    """`window` of `source`, whose axes end with the operands' own. Each read has its corner in it.

    If the panel is partial, it lacks the first `skipped` terms, which are fetched every time, a
    `chunk` at once.
    """

    source: Value
    dtype: DType
    window: Window
    memory: Memory
    side: int
    corners: dict[Op, list[Index]]
    skipped: int = 0
    chunk: int = 0
    slots: int = 1
    """With two, the next panel arrives while this one is in use."""

    @property
    def size(self) -> int:
        return size_in(self.memory, Type("buffer", self.dtype, self.window.shape))


def room_for_panels(stage: Op, target: Target, usable: float) -> int:
    """`usable` scales the memory."""
    memory = first_stop(target, SIDES[0])
    room = int((target.capacity_of(memory) or 0) * _SHARE * usable)
    for op in stage.walk():
        if op.name == "alloc" and memory_of(target, op.result).physical == memory.physical:
            room -= op.attrs.get("resident", 1) * size_in(memory, op.result.type)
    return max(room, 0)


def fetched_by(operand: Value) -> Op | None:
    """The load from off the chip that an operand is, perhaps with a cast that its move makes."""
    cast = operand.made_by("cast")
    load = (cast.operands[0] if cast else operand).made_by("load")
    return load if load and not is_on_chip(load.operands[0]) else None


def _reads(loop: Op, outer: Ranges) -> Iterator[Read]:
    def count(ranges: Ranges) -> int:
        return prod(max(b + 1 - a, 0) for name, (a, b) in ranges.items() if name not in outer)

    def walk(op: Op, ranges: Ranges, share: float) -> Iterator[Read]:
        """It runs in that `share` of the iterations in `ranges`."""
        mma = product_of(op.operands[1]) if op.name == "store" else None
        if mma and all(first <= last for first, last in ranges.values()):
            for side, operand in enumerate(mma.operands[1:3]):
                if load := fetched_by(operand):
                    yield Read(op, mma, side, load, ranges, share * count(ranges))
        arms = block_ranges(op, ranges) if op.blocks else ()
        if op.name == "if":  # Ranges may not tell its arms apart, but only one of them runs.
            share *= min(count(ranges) / max(sum(map(count, arms)), 1), 1)
        for block, own in zip(op.blocks, arms, strict=True):
            for inner in block.ops:
                yield from walk(inner, own, share)

    return walk(loop, outer, 1)


def _outer_part(start: Index, outer: Set[str]) -> Index:
    """The terms of an index that no inner loop changes."""
    return Index(0, {a: n for a, n in start.terms if Index(0, {a: 1}).variables() <= outer})


def _alignments(memory: Memory, side: int, itemsize: int) -> Shape:
    """A tile of a panel has to start at multiples of these rows and columns."""
    if memory.partitions:
        return (memory.partitions, 1) if side else (1, memory.partitions)
    tiling = memory.tiling
    return (max(tiling.rows, tiling.columns // itemsize) if tiling else 1,) * 2


def _panel(reads: Sequence[Read], outer: Ranges, memory: Memory) -> Panel | None:
    """The smallest block around some reads that differ only in their offsets and extents."""
    side, load = reads[0].side, reads[0].load
    base, axes, source = load.window.base, load.window.axes, load.operands[0]
    own = [axis.source for axis in axes]
    if load.window.repeats or load.window.shares_axes or any(a.step not in (0, 1) for a in axes):
        return None
    starts, extents = [], []
    for place, start in enumerate(load.window.starts):
        fixed, ends = _outer_part(start, outer.keys()), list[int]()
        for read in reads:
            low, high = (read.load.window.starts[place] - fixed).bounds(read.ranges)
            ends += low, high + read.load.window.reach(place)[1]
        starts.append(fixed + min(ends))
        extents.append(max(ends) + 1 - min(ends))
    order = [place for place, n in enumerate(extents) if n > 1 and place not in own] + own
    moves = [REPEAT._replace(source=place, step=int(place >= 0)) for place in order]
    window = Window.make(base, starts, moves, tuple(extents[n] if n >= 0 else 1 for n in order))
    corners = {
        read.store: [read.load.window.starts[n] - starts[n] if n >= 0 else Index() for n in order]
        for read in reads
    }
    units = _alignments(memory, side, reads[0].tile.dtype.itemsize)
    is_aligned = all(all(map(Index.is_multiple_of, at[-2:], units)) for at in corners.values())
    if is_aligned and window.is_inside(outer):
        return Panel(source, reads[0].tile.dtype, window, memory, side, corners)
    return None


def _bytes_a_term(mma: Op) -> int:
    return sum(mma.result.shape) * mma.operands[1].dtype.itemsize


def _last_terms(panel: Panel, reads: Sequence[Read], room: int, longest: int) -> Panel | None:
    """As many of them as fit, if every read takes all the terms at once."""
    window, axis = panel.window, -1 - panel.side
    terms = window.shape[axis]
    if any(read.load.window.shape[axis] != terms for read in reads):
        return None
    streamed = max(_bytes_a_term(read.mma) for read in reads)
    chunk = 1 << max(int(room * (1 / _SHARE - 1)) // (2 * streamed), 1).bit_length() - 1
    skipped = terms - min(terms * room // panel.size, longest) // chunk * chunk
    if chunk < _SHORTEST_CHUNK or not 0 < skipped < terms:
        return None
    starts, shape = [0] * len(window.shape), list(window.shape)
    starts[axis], shape[axis] = skipped, terms - skipped
    part = window.select(Window.block(window.shape, starts, tuple(shape)))
    return part and panel._replace(window=part, skipped=skipped, chunk=chunk)


def _candidates(
    reads: Iterable[Read], outer: Ranges, target: Target
) -> Iterator[tuple[Panel, list[Read]]]:
    """A read that only some of the outer iterations make has no panel."""
    groups: dict[Hashable, list[Read]] = defaultdict(list)
    for read in reads:
        source, window = read.load.operands[0], read.load.window
        if all(read.ranges[name] == outer[name] for name in outer) and not window.is_dynamic:
            fixed = tuple(_outer_part(start, outer.keys()) for start in window.starts)
            key = source, read.tile.dtype, read.side, window.base, window.axes, fixed
            groups[key].append(read)
    for group in groups.values():
        if panel := _panel(group, outer, first_stop(target, SIDES[group[0].side])):
            yield panel, group


class Panels:
    """Those to fetch before `loop`, in `room` bytes, and the share of its time that they leave.

    `changing` buffers cannot be held. A core runs only `share` of the loop's iterations, and if it
    `is_repeated` it comes back for more. `held` has the stores and sides whose operands an outer
    loop holds already.
    """

    def __init__(
        self,
        loop: Op,
        outer: Ranges,
        target: Target,
        room: int,
        changing: Set[Value],
        is_repeated: bool,
        share: float = 1,
        held: Collection[tuple[Op, int]] = (),
    ) -> None:
        self.target, self.share, self.chosen = target, share, list[Panel]()
        self._repeats, self._is_inside = is_repeated, bool(held)
        reads = list(_reads(loop, outer))
        self.computing = share * sum({r.store: self._computing(r) for r in reads}.values())
        reads = [read for read in reads if (read.store, read.side) not in held]
        self.fetching = share * sum(read.runs * self._fetching(read) for read in reads)
        self.waiting = 0.0
        """The products cannot start until the panels have come."""
        before = self._cycles()
        # A core that runs only some values of an index would hold the others' tiles for nothing.
        spans = (span for op in loop.walk() for span in op.spans)
        uneven = {span.name for span in spans if span.start.terms or span.stop.terms}
        uneven.update(span.name for span in loop.spans if share < 1)
        steady = (read for read in reads if uneven.isdisjoint(read.load.window.variables()))
        unchanged = (read for read in steady if read.load.operands[0] not in changing)
        pending = list(_candidates(unchanged, outer, target))
        while panel := self._take_best(pending, room):
            room = 0 if panel.skipped else room - panel.slots * panel.size
        self.time_share = self._cycles() / before if before else 1

    def _computing(self, read: Read) -> float:
        mma = read.mma
        unit = self.target.instruction(mma.attrs["instruction"])
        (m, k), n = mma.operands[1].shape, mma.result.shape[1]
        return read.runs * unit.cycles_for(m, k, n)

    def _fetching(self, read: Read) -> float:
        return fetch_cycles(self.target, SIDES[read.side], read.tile.type)

    def _cycles(self, saved: float = 0, waiting: float = 0) -> float:
        return max(self.computing, self.fetching - saved) + self.waiting + waiting

    def _take_best(self, pending: list[tuple[Panel, list[Read]]], room: int) -> Panel | None:
        options = []
        for place, (whole, reads) in enumerate(pending):
            if panel := self._fitted(whole, reads, room):
                options.append((*self._effect(panel, whole, reads), place, panel))
        best = min(options, key=lambda option: self._cycles(*option[:2]), default=None)
        if best is None or self._cycles(*best[:2]) > _WORTH_HOLDING * self._cycles():
            return None
        saved, waiting, place, panel = best
        self.fetching, self.waiting = self.fetching - saved, self.waiting + waiting
        self.chosen.append(panel)
        del pending[place]
        return panel

    def _fitted(self, panel: Panel, reads: Sequence[Read], room: int) -> Panel | None:
        shape = panel.window.shape
        longest = max(shape) if panel.memory.partitions else self.target.fabric.largest_extent
        if panel.size > room or shape[-1 - panel.side] > longest:
            # A partial panel takes all the room, so it has to be the only one.
            is_first = not (self._is_inside or self.chosen)
            part = _last_terms(panel, reads, room, longest) if is_first else None
            fits = part and part.size <= room and max(part.window.shape) <= longest
            return part if fits else None
        is_doubled = self._repeats and panel.window.variables() and 4 * panel.size <= room
        return panel._replace(slots=2 if is_doubled else 1) if max(shape) <= longest else None

    def _effect(self, panel: Panel, whole: Panel, reads: Sequence[Read]) -> tuple[float, float]:
        """The cycles of fetching that it saves, and those that it takes itself."""
        held = panel.window.size / whole.window.size
        saved = self.share * sum(read.runs * self._fetching(read) for read in reads)
        if panel.skipped:
            # While a held chunk is multiplied, the moves can run only one chunk ahead.
            saved = held * min(saved, self.fetching - self.computing)
        tile = Type("tile", panel.dtype, panel.window.shape)
        own = fetch_cycles(self.target, SIDES[panel.side], tile)
        if panel.slots > 1:
            return saved - own, own / _TYPICAL_REPEATS
        return saved, own - min(own, held * self._fetching(reads[0])) / 2
