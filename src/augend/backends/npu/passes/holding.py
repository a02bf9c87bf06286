"""Fetches once what a grid of cores would otherwise fetch again and again.

The taps of a filter read overlapping windows, so the *patch* that covers them all goes to the
column's memory. A *panel*, all the terms of one operand, stays there while each core *sweeps*
through its share of the blocks that need it. Biases and other *vectors* that go with the panel are
multicast once, and stay in the cores. They then interrupt no chain of descriptors.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, product
from math import prod
from operator import sub
from typing import Any, NamedTuple

from augend.backends.npu.array_model import WITH_PATCHES, room_to_hold, waves_sharing
from augend.backends.npu.block_model import SIDES, Arrangement, scopes_in
from augend.backends.npu.passes.distribute import invariants_of
from augend.backends.npu.passes.moves import Mover, end_of, is_on_chip, memory_of
from augend.ir import ZERO, Function, Grid, Index, Op, Ranges, Shape, Span, Value, Values, Window
from augend.ir.builder import block_ranges, walk_with_ranges
from augend.ir.expressions import Restrictor, tree
from augend.ir.grid import trip_counts
from augend.ir.index import combine
from augend.ir.rewrite import Rewriter, stored_buffers
from augend.numerics.dtypes import DType
from augend.numerics.integers import round_up
from augend.targets.descriptors import overruns
from augend.targets.layout import size_in
from augend.targets.paths import off_chip_bus, path
from augend.targets.record import Memory, Target

_WORTH_A_PATCH = 1.25
"""How many times its elements must be read, on average."""
_VECTOR_SHARE = 1 / 16


class _Read(NamedTuple):
    """A load from off the chip, for a product's `side` or else for a vector op."""

    load: Op
    side: str | None
    loops: tuple[Op, ...]
    """The sequential ones around it."""
    ranges: Ranges

    def runs_in(self, arm: Ranges) -> bool:
        return all(
            self.ranges[name][0] <= at <= self.ranges[name][1] for name, (at, _) in arm.items()
        )


class _Box(NamedTuple):
    """A block of a buffer that covers these `reads`, and the memories on its `way`."""

    reads: Sequence[_Read]
    window: Window
    way: Sequence[Memory]

    @property
    def side(self) -> str | None:
        return self.reads[0].side

    @property
    def buffer(self) -> Value:
        return self.reads[0].load.operands[0]

    @property
    def runs(self) -> int:
        shape = self.window.shape
        return 1 if shape[-1:] == self.window.base[-1:] else prod(shape[:-1])

    @property
    def nbytes(self) -> int:
        return self.window.size * self.buffer.dtype.itemsize


def _reads(ops: Sequence[Op], loops: tuple[Op, ...], ranges: Ranges) -> Iterator[_Read]:
    for op in ops:
        inside = (*loops, op) if op.name == "for" and "grid" not in op.attrs else loops
        for block, inner in zip(op.blocks, block_ranges(op, ranges), strict=True):
            yield from _reads(block.ops, inside, inner)
        parts = tree(op.operands[1]) if op.name == "store" else []
        sides = {
            part: side
            for mma in parts
            if mma.name == "mma"
            for side, operand in zip(SIDES, mma.operands[1:], strict=False)
            for part in tree(operand)
        }
        loads = (x for x in parts if x.name == "load" and not is_on_chip(x.operands[0]))
        yield from (_Read(x, sides.get(x), loops, ranges) for x in loads if x.window.size)


def _names(loops: Iterable[Op]) -> set[str]:
    return {span.name for loop in loops for span in loop.spans}


def _covering(reads: Sequence[_Read], inner: set[str], outside: Ranges) -> Window | None:
    """The block that these reads touch as the `inner` indices run. None unless that is one block,
    which can be read wherever the other indices lie within the ranges `outside`."""
    places, limits = set(), []
    for load, _, _, ranges in reads:
        window, zeros = load.window, dict.fromkeys(inner, ZERO)
        outer = [at - at.constant for at in (x.substitute(zeros) for x in window.starts)]
        rests = list(map(sub, window.starts, outer))
        if not all(rest.variables() <= inner for rest in rests):
            return None
        places.add((load.operands[0], window.base, *outer))
        pairs = ((rest.bounds(ranges), window.reach(n)) for n, rest in enumerate(rests))
        limits.append([(low + before, high + after + 1) for (low, high), (before, after) in pairs])
    if len(places) != 1:
        return None
    ends = [
        (min(x for x, _ in axis), max(x for _, x in axis)) for axis in zip(*limits, strict=True)
    ]
    starts = [at + low for at, (low, _) in zip(outer, ends, strict=True)]
    block = Window.block(window.base, starts, tuple(high - low for low, high in ends))
    return block if block.variables() <= outside.keys() and block.is_inside(outside) else None


def _elements_read(reads: Sequence[_Read], inner: set[str]) -> int:
    """By the one that reads most, since the others are mostly other arms of its branch."""
    return max(
        prod(read.load.window.distinct_shape)
        * prod(high - low + 1 for name, (low, high) in read.ranges.items() if name in inner)
        for read in reads
    )


class _Sweep(NamedTuple):
    """Each core runs the `swept` indices in order. Branches cut the other indices into `arms`, each
    of which has their ranges and what is fetched before the sweep."""

    swept: Sequence[Span]
    arms: Sequence[tuple[Ranges, Sequence[_Box]]]

    @property
    def boxes(self) -> list[_Box]:
        return [box for _, boxes in self.arms for box in boxes]

    @property
    def panel_bytes(self) -> int:
        return max((box.nbytes for box in self.boxes if box.side), default=0)


class Holding:
    """What a loop over a grid holds, if it may take a `usable` share of each memory. Its `patches`
    each come with the loop over taps, before which they are fetched."""

    def __init__(self, loop: Op, target: Target, usable: float) -> None:
        self.loop, self._target, self._usable = loop, target, usable
        self._arrangement = Arrangement(loop.attrs["cores"], grid := loop.attrs["grid"])
        self._invariants, written = invariants_of(loop), stored_buffers(loop)
        self._scopes = scopes_in(target, grid, self._invariants)
        self._room, self._inner = room_to_hold(target) * usable, _names(loop.blocks[0].walk())
        self._reads = [x for x in _reads([loop], (), {}) if x.load.operands[0] not in written]
        self.patches = list(self._patches())
        sweeps = ((side, self._sweep(side)) for side in self._scopes)
        side, self.sweep = max(sweeps, key=self._gain, default=("", _Sweep((), ())))
        room = self._room * WITH_PATCHES - self.sweep.panel_bytes
        wanted, self.patches = self.patches, []
        for taps, box in wanted:
            others = (x.nbytes for _, x in self.patches if x.side != box.side)
            fits = 2 * (box.nbytes + max(others, default=0)) <= room
            if fits and not (box.side == side and self.sweep.panel_bytes):
                self.patches.append((taps, box))

    def _staging(self, side: str) -> Memory:
        return path(self._target, self._target.memory_for("shared"), side, self._scopes[side])[0]

    def _patches(self) -> Iterator[tuple[Op, _Box]]:
        ranges = dict(walk_with_ranges([self.loop], {}))
        for side in sorted(self._scopes):
            own = [read for read in self._reads if read.side == side]
            for taps in dict.fromkeys(loop for read in own for loop in read.loops[:1]):
                reads, inner = [x for x in own if taps in x.loops], _names(taps.walk())
                window = _covering(reads, inner, ranges[taps])
                if window and window.size * _WORTH_A_PATCH < _elements_read(reads, inner):
                    yield taps, _Box(reads, window, [self._staging(side)])

    def _sweep(self, side: str) -> _Sweep:
        """Along the indices that this side does not depend on."""
        swept = [x for at, x in enumerate(self.loop.spans) if (side, at) in self._invariants]
        cuts = {}
        for name, start, stop in (span for span in self.loop.spans if span not in swept):
            ends = (read.ranges[name] for read in self._reads)
            edges = {start.constant, stop.constant, *(x for a, b in ends for x in (a, b + 1))}
            cuts[name] = [(first, after - 1) for first, after in pairwise(sorted(edges))]
        arms = []
        for arm in (dict(zip(cuts, each, strict=True)) for each in product(*cuts.values())):
            reads = [read for read in self._reads if read.runs_in(arm)]
            vectors = self._vectors(side, reads, arm, swept)
            arms.append((arm, [*vectors, *self._panel(side, reads, arm)]))
        return _Sweep(swept, arms)

    def _panel(self, side: str, reads: Sequence[_Read], arm: Ranges) -> Iterator[_Box]:
        own = [read for read in reads if read.side == side]
        waves = waves_sharing(side, trip_counts(self.loop), self._invariants, self._arrangement)
        # A kernel that cuts K by a loop of its own has chosen how its operands are staged.
        sliding = {taps for taps, _ in self.patches}
        is_cut = any(loop not in sliding for read in own for loop in read.loops[:1])
        if waves > 1 and not is_cut and (window := _covering(own, self._inner, arm)):
            box = _Box(own, window, [self._staging(side)])
            yield from [box] * (box.nbytes <= self._room)

    def _vectors(
        self, side: str, reads: Sequence[_Read], arm: Ranges, swept: Sequence[Span]
    ) -> Iterator[_Box]:
        way = self._staging(side), (core := self._target.memory_for("vectors"))
        room, alike = (core.capacity or 0) * _VECTOR_SHARE * self._usable, defaultdict(list)
        for read in reads if self._target.fabric.route(*way) else ():
            window = read.load.window
            is_line = sum(n > 1 for n in window.distinct_shape) < 2
            if read.side is None and is_line and window.variables() <= arm.keys():
                alike[read.load.operands[0]].append(read)
        for own in alike.values():
            # What only the short last block reads has lost its index, but still depends on it.
            is_common = all(
                any(x.runs_in({s.name: (s.start.constant,) * 2}) for x in own) for s in swept
            )
            block = _covering(own, set(), arm) if is_common else None
            if block and (box := _Box(own, block, way)).nbytes <= room:
                room -= box.nbytes
                yield box

    def _gain(self, choice: tuple[str, _Sweep]) -> tuple[bool, float]:
        """A vector that interrupts the moves of every wave costs more than any panel saves."""
        (side, sweep), columns = choice, self.loop.attrs["grid"].columns
        copies = self._arrangement.cores // columns if self._scopes[side] == "row" else columns
        bus, panels = off_chip_bus(self._target), (box for box in sweep.boxes if box.side)
        saved = max((bus.cycles(box.runs, box.nbytes) for box in panels), default=0)
        return any(box.side is None for box in sweep.boxes), saved * copies

    def memories_spared(self, mma: Op) -> set[Memory]:
        """Those in which this product needs no chunks, since its operand is there already."""
        boxes, parts = (
            (*self.sweep.boxes, *(box for _, box in self.patches)),
            set(tree(*mma.operands[1:3])),
        )
        return {x.way[0] for x in boxes if x.side and any(read.load in parts for read in x.reads)}

    def needs(self) -> Counter[tuple[Memory, int]]:
        """The bytes of each memory, by the number of slots."""
        needs = Counter[tuple[Memory, int]]()
        for _, box in self.patches:
            needs |= Counter({(box.way[0], 2): self._bytes(box, box.way[0])})
        for _, boxes in self.sweep.arms:
            own = Counter[tuple[Memory, int]]()
            for box in boxes:
                own.update({(memory, 1): self._bytes(box, memory) for memory in box.way})
            needs |= own
        return needs

    def _bytes(self, box: _Box, memory: Memory) -> int:
        """A row that starts or ends inside a word takes the rest of that word with it."""
        fabric, end = self._target.fabric, end_of(self._target, box.buffer, box.window)
        spare = 2 * fabric.word_bytes * prod(box.window.shape[:-1]) * overruns(fabric, end)
        return round_up(box.nbytes + spare, memory.alignment)


def has_room_for_results(loop: Op, target: Target) -> bool:
    """Whether a routed loop holds operands, and surely has room for two slots of its results. What
    it holds arrives in bursts, during which the results leave slowly."""
    if (grid := loop.attrs.get("grid")) is None:
        return False
    rows, used, holds = loop.attrs["cores"] // grid.columns, 0, False
    for alloc in (op for op in loop.walk() if op.name == "alloc"):
        memory, slots = memory_of(target, alloc.result), alloc.attrs.get("resident", 2)
        if (whole := target.memory(memory.physical)).per_column:
            used += slots * size_in(memory, alloc.result.type) * (rows if memory == whole else 1)
            holds, room = holds or slots == 1, whole.capacity or 0
    return holds and used <= room


class _Keeper(Mover):
    """Its buffers are filled once for many waves, so they get only one slot."""

    def alloc(self, dtype: DType, shape: Shape, memory: Memory, unit: int | None = None) -> Value:
        return self.builder.emit("alloc", dtype=dtype, shape=shape, memory=memory.name, resident=1)


class Holder(Rewriter):
    """Copies a function with the sweeps and fetches of its `holdings`, which are by loop."""

    def __init__(self, function: Function, target: Target, usable: float) -> None:
        super().__init__(function, "engine")
        self.target, grids = target, (op for op in function.body.ops if "grid" in op.attrs)
        self.holdings = {loop: Holding(loop, target, usable) for loop in grids}
        self._patches: dict[Op, list[_Box]] = defaultdict(list)
        for taps, box in (pair for each in self.holdings.values() for pair in each.patches):
            self._patches[taps].append(box)
        self._held: dict[Op, tuple[Value, Window]] = {}

    def copy(self, op: Op, **changes: Any) -> Values:
        if op in self.holdings and (sweep := self.holdings[op].sweep).boxes:
            return self._swept(op, sweep)
        if op in self._patches:
            self._fetch(self._patches[op], Mover)
        if op not in self._held:
            return super().copy(op, **changes)
        tile, box = self._held[op]
        starts = map(self.builder.simplify, map(sub, op.window.starts, box.starts))
        window = Window.make(box.shape, list(starts), op.window.axes, op.window.shape)
        return [Restrictor(self.builder).part(tile, window)]

    def _swept(self, loop: Op, sweep: _Sweep) -> Values:
        """The grid's own index gives way to one over shares of it. They are equal, since the cores
        of a wave must take the same multicasts, and what is left over makes one more wave."""
        builder, cores, grid = self.builder, loop.attrs["cores"], loop.attrs["grid"]
        spans, inner, axes = [], [], (loop.spans[grid.across], loop.spans[grid.down])
        for span, width in zip(loop.spans, grid.widths(len(loop.spans), cores), strict=True):
            count = len(span.values({}))
            # A loop drops an index that has one value, but the grid needs both of its own.
            each, rest = divmod(count, width) if width > 1 else (count - 1, 1)
            if span in sweep.swept and span not in axes:
                inner.append(span)
            elif span not in sweep.swept or each < 2:
                spans.append(span)
            else:
                spans.append(share := Span.of(builder.index_name("share"), 0, width + rest))
                places = Index.of(share.name), Index.of(share.name) + 1
                ends = (
                    span.start + at + combine("min", at, Index(width)) * (each - 1) for at in places
                )
                inner.append(Span(span.name, *ends))
        kept = [span for span in loop.spans if span in spans or span in axes]
        across, down = map(kept.index, axes)
        grid = Grid(across, down, grid.columns)

        def body(arms: Sequence[tuple[Ranges, Sequence[_Box]]]) -> None:
            name = next((x for x, ends in arms[0][0].items() if ends != arms[-1][0][x]), None)
            if name is None:
                before = dict(self._held)
                self._fetch(arms[0][1], _Keeper)
                self.in_order(loop, inner)
                self._held = before
                return
            count = sum(arm[name] == arms[0][0][name] for arm, _ in arms)
            is_first = Index.of(name).less(arms[0][0][name][1] + 1)
            builder.branch(is_first, lambda: body(arms[:count]), lambda: body(arms[count:]))

        return builder.loop(
            spans, (), lambda _: body(sweep.arms), parallel=True, cores=cores, grid=grid
        )

    def _fetch(self, boxes: Sequence[_Box], kind: type[Mover]) -> None:
        """All take each hop together, which is one turn at its buffers."""
        mover, builder = kind(self.builder, self.target, True), self.builder
        tiles = [builder.load(self.new[x.buffer], x.window) for x in boxes]
        for hop in range(max((len(box.way) for box in boxes), default=0)):
            for n, box in enumerate(boxes):
                tiles[n] = mover.fetched(tiles[n], box.way[hop]) if box.way[hop:] else tiles[n]
        for tile, box in zip(tiles, boxes, strict=True):
            self._held.update((read.load, (tile, box.window)) for read in box.reads)
