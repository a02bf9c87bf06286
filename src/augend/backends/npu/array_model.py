"""The block model for an array whose DMA tasks a command processor sets up.

Commands are slow, so it matters how well a plan's moves repeat. And a small product spends much of
its time before the first core starts and after the last one ends.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from math import prod
from typing import NamedTuple

from augend.backends.npu.block_model import (
    SIDES,
    Arrangement,
    BlockModel,
    Invariants,
    shares_memories,
    spreading_cycles,
    vector_reserve,
)
from augend.check.npu.core_code.products import covered_by
from augend.ir import Shape
from augend.numerics.integers import ceil_div, round_up
from augend.targets.paths import off_chip_bus
from augend.targets.record import Instruction, Scope, Target

_TASK, _UNEVEN = 5, 14
"""The register writes that set up a task of one descriptor, and those that a core needs for
each sum whose chunks are not equal."""
_STEP = 100
"""Cycles added to each chunk. Of two equally quick plans, the one with fewer compiles sooner."""
_REALIGNING = 0.22
"""The cycles for each element of a left operand whose rows start inside a word."""
_HELD_SHARE = 9 / 16
"""Of a column's memory, for an operand that stays there. The other one and the results pass by."""
WITH_PATCHES = 11 / 9
"""If the other comes as patches, their two slots and the held one may take so much more."""


def regular_depth(terms: Sequence[int], longest: int, unit: int) -> int:
    """A chunk of K for sums of so many `terms`, whose moves repeat well.

    With equal chunks, one descriptor serves the whole loop. Failing that, an even number of them
    lets every sum start in the same slot, so that its descriptors need only be started again.
    """
    if longest >= max(terms):
        return longest
    near = range(longest, max(longest // 2 - 1, 0), -unit)
    equal = (depth for depth in near if not any(n % depth for n in terms))
    even = (depth for depth in near if not any(ceil_div(n, depth) % 2 for n in terms))
    return next(equal, 0) or next(even, longest)


def room_to_hold(target: Target) -> int:
    """The bytes of the largest operand that may stay in a column's memory for many waves."""
    capacities = (memory.capacity or 0 for memory in target.memories if memory.per_column)
    return int(max(capacities, default=0) * _HELD_SHARE)


def waves_sharing(
    side: str, counts: Sequence[int], invariants: Invariants, arrangement: Arrangement
) -> int:
    """The number of full waves in which a core takes the same operand on this side."""
    cores, grid = arrangement
    widths = grid.widths(len(counts), cores) if grid else ()
    return prod(counts[at] // n for at, n in enumerate(widths) if (side, at) in invariants)


class _Operand(NamedTuple):
    """For one block: its cycles on a core's stream and on the bus, and how it is multicast."""

    streaming: float
    on_bus: float
    scope: Scope | None

    def copies(self, columns: int, rows: int) -> int:
        """How many distinct ones the cores of a wave take."""
        return {"row": rows, "column": columns}.get(self.scope or "", columns * rows)


def _waves(counts: Sequence[int], arrangement: Arrangement, most: int) -> Iterator[Shape]:
    """Each kind of wave: how many there are, and their columns and rows of cores."""
    cores, grid = arrangement
    if grid is None:
        for number, n in _cut(prod(counts), cores):
            yield number, min(n, most), ceil_div(n, most)
        return
    across, down = counts[grid.across], counts[grid.down]
    kinds = product(_cut(across, grid.columns), _cut(down, cores // grid.columns))
    for (wide, columns), (tall, rows) in kinds:
        yield prod(counts) // (across * down) * wide * tall, columns, rows


def _cut(count: int, width: int) -> list[tuple[int, int]]:
    return [pair for pair in ((count // width, width), (1, count % width)) if all(pair)]


class Stores(NamedTuple):
    """A block's results leave in so many `moves`, and so many `runs` of `nbytes` in all."""

    moves: int
    runs: int
    nbytes: int


class ArrayModel(BlockModel):
    """Only a `left_share` of the left operand's bytes is fetched, if its windows overlap. Unless
    `stores` says otherwise, a block's sums leave as they are, in one move."""

    edge_cycles = 15_000
    """A short block needs descriptors and code of its own."""
    left_share = 1.0
    stores: Stores | None = None

    def __init__(self, target: Target, instruction: Instruction, is_packed: bool = True) -> None:
        super().__init__(target, instruction, is_packed)
        self._chunks, self._room = cache(self._find_chunks), room_to_hold(target)

    def _find_chunks(self, m: int, terms: int, n: int) -> tuple[int, int]:
        """The chunks of K in a core, and in a column's memory."""
        unit, limit = self.instruction, self.target.fabric.largest_extent
        capacity = self.target.capacity_of(self.target.memory_for("accumulators")) or 0
        free = capacity - vector_reserve(capacity, has_epilogue=True)
        m, n = round_up(m, unit.columns), round_up(n, unit.columns)
        fitting = (free - m * n * unit.acc.itemsize) // (2 * (m + n) * unit.a.itemsize)
        longest = max(min(fitting, limit) // unit.depth, 1) * unit.depth
        inner = regular_depth([terms], min(longest, terms), unit.depth)
        longest = terms if terms <= limit else max(limit // inner, 1) * inner
        return inner, regular_depth([terms], longest, inner)

    def _operands(
        self, tile: Shape, steps: int, fetches: int, scopes: Mapping[str, Scope]
    ) -> dict[str, _Operand]:
        (m, k, n), unit, bus = tile, self.instruction, off_chip_bus(self.target)
        sizes = m * k * unit.a.itemsize, k * n * unit.b.itemsize
        runs = m * fetches if fetches > 1 else 1, fetches if self.is_packed else k
        found = {}
        for side, size, count, share in zip(SIDES, sizes, runs, (self.left_share, 1), strict=True):
            cost = self._hops(side, None)[0][1]
            on_bus = bus.cycles(count if share == 1 else self.products, size * share)
            found[side] = _Operand(steps * cost.cycles(1, size // steps), on_bus, scopes.get(side))
        return found

    def _held(
        self,
        tile: Shape,
        operands: Mapping[str, _Operand],
        counts: Sequence[int],
        invariants: Invariants,
        arrangement: Arrangement,
    ) -> tuple[str, int]:
        """The side whose operand stays in the columns' memories, and for how many waves."""
        (m, k, n), unit, choices = tile, self.instruction, [(0.0, "", 1)]
        for side, size in zip(SIDES, (m * unit.a.itemsize, n * unit.b.itemsize), strict=True):
            waves = waves_sharing(side, counts, invariants, arrangement)
            if operands[side].scope and waves > 1 and k * size <= self._room:
                choices.append((operands[side].on_bus * (waves - 1) / waves, side, waves))
        return max(choices)[1:]

    def _cycles(
        self, tile: Shape, counts: Sequence[int], invariants: Invariants, arrangement: Arrangement
    ) -> float:
        (m, k, n), (cores, grid), unit = tile, arrangement, self.instruction
        fabric, terms = self.target.fabric, max(k // self.products, 1)
        is_staged = shares_memories(self.target, arrangement, terms)
        inner, outer = self._chunks(m, terms, n)
        steps, fetches = (
            self.products * ceil_div(terms, x) for x in (inner, outer if is_staged else inner)
        )
        operands = self._operands(
            tile, steps, fetches, self._scopes(grid, invariants) if grid else {}
        )
        held, sweep = self._held(tile, operands, counts, invariants, arrangement)

        tall, _, wide = covered_by(unit, m, inner, n)
        reload, result = unit.cycles_for(tall, 0, wide), m * n * unit.acc.itemsize
        drain = self._hops("shared", None)[0][1].cycles(1, result)
        busy = steps * (fabric.timing.product_start + reload + _STEP) + self.other_cycles
        busy += unit.cycles_for(tall, k, wide) - reload
        if self.left_share == 1 and terms * unit.a.itemsize % fabric.word_bytes:
            busy += m * k * _REALIGNING
        stores = self.stores or Stores(1, m, result)
        written = off_chip_bus(self.target).cycles(stores.runs, stores.nbytes)
        is_regular = terms % inner == 0 and (not is_staged or terms % outer == 0)

        working = moving = writes = first = last = 0.0
        for number, columns, rows in _waves(counts, arrangement, fabric.columns):
            copies = {side: each.copies(columns, rows) for side, each in operands.items()}
            fetched = {side: copies[side] * each.on_bus for side, each in operands.items()}
            # What is not multicast takes turns on the column's stream.
            turns = [x.streaming * (1 if x.scope else rows) for x in operands.values()]
            is_apart = not is_staged or any(x.scope == "row" for x in operands.values())
            wave = max(max(busy, max(turns) if is_apart else sum(turns)) + drain, rows * drain)
            refill = max(fetched[held], operands[held].streaming) / sweep if held else 0
            passing = sum(cycles for side, cycles in fetched.items() if side != held)
            working += number * (wave + refill)
            moving += number * (max(wave, passing + columns * rows * written) + refill)
            # Such an operand's moves repeat only for one core, and if staged only for one product.
            repeats = rows == 1 and not (is_staged and self.products > 1)
            lone = 0 if repeats else sum(x.scope is None for x in operands.values())
            each = lone * 2 * _TASK * fetches + (not is_regular) * _UNEVEN * self.products
            each += (rows > 1) * 4 * _TASK * self.other_fetches
            each += (stores.moves > 1) * _TASK * stores.moves
            writes += number * columns * rows * each
            first = first or max(passing / fetches, max(turns) / fetches) + max(turns) / steps
            last = max(columns * rows * written, rows * drain) * is_staged

        _, columns, rows = next(_waves(counts, arrangement, fabric.columns))
        streams = sum(each.copies(columns, rows) for each in operands.values())
        lead = cores * (1 + 2 * _TASK) + streams * _TASK * (3 if is_staged else 1)
        leaving = cores * _TASK * (4 if is_staged else 2) + columns * 3 * _TASK
        command = fabric.timing.command_cycles
        running = max(first + working + last, moving, (leaving + writes) * command)
        return lead * command + running + spreading_cycles(self.target, cores)


def model_for(target: Target, instruction: Instruction, is_packed: bool = True) -> BlockModel:
    return (ArrayModel if target.fabric.dmas else BlockModel)(target, instruction, is_packed)
