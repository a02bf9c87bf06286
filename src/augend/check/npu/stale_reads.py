"""Refuses a read of what an earlier iteration left in a buffer.

`protocol` shows that every schedule behaves as program order does, and that a buffer's bytes were
written to that buffer in this launch. This shows that they were written since its `alloc` last ran,
and that no move which should have replaced them was skipped.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from augend.analysis.points import alike, visits
from augend.check.definite_assignment import Initialization
from augend.check.errors import violation
from augend.check.index_keys import index_names, invariant_part
from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import Move, Operand, Work
from augend.check.npu.overruns import neighbour_fetches
from augend.check.npu.program import Program
from augend.check.npu.unroll import Indices
from augend.check.written_elements import Lifetime
from augend.ir import ZERO, Index, Op, Shape, Window
from augend.ir.expressions import tree
from augend.ir.grid import placements
from augend.ir.index import variables


def check_stale_reads(program: Program) -> list[Buffer]:
    """Returns the resident buffers, which keep their values when their `alloc` runs again. That is
    allowed for as long as their only store would write the same values again."""
    _check_skipped_moves(program)
    unused = neighbour_fetches(program)
    initialization, resident = Initialization(program.function, unused), []
    # `protocol` lets a fetch of neighbours read unwritten bytes, even if they are then used.
    fetched = {
        work.source.buffer.value
        for op, work in program.work.items()
        if isinstance(work, Move) and op.attrs.get("neighbours") and op not in unused
    }
    for value, lifetime in initialization.unproved.items():
        buffer, loop = program.buffers[value], lifetime.loop
        # `protocol` already empties a buffer at each launch, and a worker's in each iteration.
        is_known = loop is None or (buffer.memory.per_worker and "workers" in loop.attrs)
        if value in fetched:
            initialization.check(value, lifetime)
        elif not is_known and initialization.unwritten(value, lifetime):
            if (longer := _while_unchanged(program, buffer, lifetime)).loop:
                initialization.check(value, longer)
            resident.append(buffer)
    return resident


def _while_unchanged(program: Program, buffer: Buffer, lifetime: Lifetime) -> Lifetime:
    """The buffer's lifetime, extended to the innermost loop that changes what is stored to it."""
    around, stores = program.timeline.around, defaultdict[Buffer, list[Work]](list)
    for work in program.work.values():
        stores[work.target.buffer].append(work)
    attrs = buffer.alloc.attrs
    if len(stores[buffer]) != 1 or attrs.get("pitch", buffer.size) < buffer.size:
        return lifetime
    (store,) = stores[buffer]

    changing, pending, seen = set[Op](), [buffer], {buffer}
    while pending:
        own = stores[pending.pop()]
        for work in own:
            is_pure = len(own) == 1 and not (work.is_atomic or work.target.buffer.param)
            ops = work.op, *tree(work.op.operands[1])
            names = variables(*(index for op in ops for index in op.own_indices()))
            changing.update(op for op in around[work.op] if not is_pure or names & index_names(op))
            sources = {operand.buffer for operand in work.loads.values()} - seen
            pending += sources
            seen |= sources

    # A loop that stores one value after another to one place leaves only the last.
    outside, placed = around[buffer.alloc], store.target.window.variables()
    if not index_names(*changing.intersection(around[store.op][len(outside) :])) <= placed:
        return lifetime
    loop = next((op for op in reversed(outside) if op in changing and op.name == "for"), None)
    low, high = (slot := attrs.get("slot", ZERO)).bounds(buffer.ranges)
    return Lifetime(loop, slot - low, high - low + 1)


def _check_skipped_moves(program: Program) -> None:
    """Refuses a tile that is used twice because a branch skipped the move that should replace it.

    A prefetch buffer outlives the loop's iterations, so definite assignment cannot see this stale
    read. The loops are simulated instead.
    """
    around = program.timeline.around
    users: dict[Buffer, dict[Op, Work]] = defaultdict(dict)
    for op, buffer in program.uses():
        if not (buffer.memory.is_global or buffer.memory.holds == "accumulators"):
            users[buffer][op] = program.work[op]
    for buffer, works in users.items():
        depth = len(around[buffer.alloc])
        paths = {op: around[op][depth:] for op in works}
        if any(_may_be_skipped(works[op], buffer, path) for op, path in paths.items()):
            _Stream(buffer, works, paths).check(program)


def _may_be_skipped(work: Work, buffer: Buffer, path: Sequence[Op]) -> bool:
    """Whether `work` fills `buffer` under a branch, from a source that an outer loop advances."""
    if not (isinstance(work, Move) and work.target.buffer is buffer):
        return False
    last = max((place for place, op in enumerate(path) if op.name == "if"), default=0)
    return not work.source.window.variables().isdisjoint(index_names(*path[:last]))


@lru_cache(maxsize=256)
def _pattern(shape: Shape, strides: Shape, before: int, after: int) -> int:
    marks = np.zeros(after - before + 1, bool)
    np.ndarray(shape, bool, marks, -before, strides)[...] = True
    return int.from_bytes(np.packbits(marks, bitorder="little").tobytes(), "little")


class _Place:
    """A window's elements as the bits of an integer, which are `bits` shifted by `lowest`."""

    def __init__(self, window: Window) -> None:
        (offset, strides), (before, after) = window.strided(), window.flat_reach()
        self.lowest = offset + before
        self.bits = _pattern(window.shape, strides, before, after)


class _Source(NamedTuple):
    """A move reads at offset `outer + inner`. Only loops around the `alloc` affect `outer`."""

    buffer: Buffer
    outer: Index
    inner: Index


_Route = tuple[Buffer, Index, int]
"""A source's buffer and outer part, and the lowest element of the target."""


@dataclass(slots=True)
class _Tile:
    """What one move delivered. Of the elements that it still `holds`, those that have been `used`
    become `stale` when a move of other data to the same place is `skipped`."""

    route: _Route
    source: int
    holds: int
    used: int = 0
    stale: int = 0
    skipped: Op | None = None


class _Stream:
    """Simulates a buffer from its `alloc`. `paths` has the loops and branches around each use."""

    def __init__(
        self, buffer: Buffer, works: Mapping[Op, Work], paths: Mapping[Op, Sequence[Op]]
    ) -> None:
        self._buffer = buffer
        self._tops = list(dict.fromkeys((*path, op)[0] for op, path in paths.items()))
        regions = dict.fromkeys(op for path in paths.values() for op in path)
        self._inner = index_names(*regions)
        self._blocks = {
            region: [[op for op in b.ops if op in works or op in regions] for b in region.blocks]
            for region in regions
        }
        self._reads = {op: self._places(work.loads.values()) for op, work in works.items()}
        self._writes = {op: self._places([work.target]) for op, work in works.items()}
        self._sources: dict[Op, _Source] = {}
        self._skippable: dict[Op, Window] = {}
        for op, work in works.items():
            if isinstance(work, Move) and self._writes[op]:
                outer = invariant_part(offset := work.source.window.strided()[0], self._inner)
                self._sources[op] = _Source(work.source.buffer, outer, offset - outer)
                if _may_be_skipped(work, buffer, paths[op]):
                    self._skippable[op] = work.source.window
        self._cores: dict[int, list[_Tile]] = defaultdict(list)

    def _places(self, operands: Iterable[Operand]) -> list[_Place]:
        return [_Place(w) for buffer, w in operands if buffer is self._buffer and w.size]

    def check(self, program: Program) -> None:
        for at in self._starts(program):
            self._cores.clear()
            self._run(self._tops, at, 0)

    def _starts(self, program: Program) -> Iterator[Indices]:
        """The values of the indices around the `alloc`, once for each distinct behaviour."""
        places = (p for table in (self._reads, self._writes) for own in table.values() for p in own)
        indices = [*(s.inner for s in self._sources.values()), *(p.lowest for p in places)]
        indices += [index for region in self._blocks for index in region.own_indices()]
        if not (names := variables(*indices) - self._inner):
            yield {}
            return
        once, seen = {"": np.zeros(1, np.int64)}, set()
        for _, batch in visits(program.function.body, once, lambda op: op is self._buffer.alloc):
            for first in alike(map(Index.of, names), batch, batch[""].shape)[0]:
                at = {name: int(batch[name][first]) for name in names}
                if (key := tuple(at.values())) not in seen:
                    seen.add(key)
                    yield at

    def _run(self, ops: Sequence[Op], at: Indices, core: int, is_skipped: bool = False) -> None:
        for op in ops:
            if op.name == "if":
                holds = bool(op.attrs["condition"].evaluate(at))
                self._run(self._blocks[op][holds], at, core, True)
                self._run(self._blocks[op][not holds], at, core, is_skipped)
            elif "cores" in op.attrs:
                for placed in placements(op):
                    self._run(self._blocks[op][0], placed.indices, placed.core)
            elif op.blocks:
                for inner in op.iterations(at):
                    self._run(self._blocks[op][0], inner, core, is_skipped)
            elif not is_skipped:
                self._take(op, at, self._cores[core])
            elif op in self._skippable:
                self._skip(op, at, self._cores[core])

    def _route(self, op: Op, at: Indices) -> _Route:
        source, (target,) = self._sources[op], self._writes[op]
        return source.buffer, source.outer, target.lowest.evaluate(at)

    def _take(self, op: Op, at: Indices, tiles: list[_Tile]) -> None:
        for place in self._reads[op]:
            bits = place.bits << place.lowest.evaluate(at)
            for tile in tiles:
                if tile.skipped and bits & tile.holds & tile.stale:
                    raise violation(
                        op,
                        f"stale read: this uses a tile of {self._buffer} again, because a branch "
                        f"has skipped the move of the next one at {tile.skipped.location}; make "
                        "that move, or to keep the tile, give the move a source that stays the "
                        "same for as long",
                    )
                tile.used |= bits
        for place in self._writes[op]:
            bits = place.bits << place.lowest.evaluate(at)
            for tile in tiles:
                tile.holds &= ~bits
            tiles[:] = [tile for tile in tiles if tile.holds]
        if op in self._sources:
            source, bits = self._sources[op].inner.evaluate(at), self._writes[op][0].bits
            route = self._route(op, at)
            tiles.append(_Tile(route, source, bits << route[-1]))

    def _skip(self, op: Op, at: Indices, tiles: list[_Tile]) -> None:
        route, source = self._route(op, at), self._sources[op].inner.evaluate(at)
        for tile in tiles:
            if tile.route == route and tile.source != source and tile.used:
                # Past the end of its source there is no next tile.
                here = {name: (value, value) for name, value in at.items()}
                if self._skippable[op].is_inside({**self._buffer.ranges, **here}):
                    tile.stale |= tile.used & (self._writes[op][0].bits << route[-1])
                    tile.skipped = op
