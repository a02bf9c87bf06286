"""An analytic cost model of a blocked matrix product, from the record's costs alone.

It is quick enough to try every block shape and every arrangement of the cores. The few best shapes
are then compiled, and timed by the cycle model.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from math import prod, sqrt
from typing import NamedTuple, TypeAlias

from augend.ir import Grid, Shape, Type
from augend.ir.grid import wave_count
from augend.numerics.integers import ceil_div, round_up
from augend.targets.layout import size_in
from augend.targets.paths import can_leave, can_multicast, move_cost, path
from augend.targets.record import Instruction, Lane, Memory, Scope, Target
from augend.targets.timing import Cost

SIDES = ("left", "right")

_WRITES_A_CORE = 40
"""The register writes that a core's first DMA tasks take."""
_WORTH_HALVING = 3
_TRANSPOSED_ROWS = 16
_STALLING = 1 / 16
"""With two slots, even a queue that is not the slowest holds up the others for this share."""

Invariants: TypeAlias = frozenset[tuple[str, int]]
"""Pairs of an operand's side and the position of a loop index that it does not depend on."""


def vector_reserve(capacity: int, has_epilogue: bool) -> int:
    """The bytes that operands must leave for vector ops, in a memory that both use."""
    return capacity // (12 if has_epilogue else 32)


class Arrangement(NamedTuple):
    cores: int
    grid: Grid | None


def shares_memories(target: Target, arrangement: Arrangement, terms: int) -> bool:
    """Whether moves go through the memories that cores share. If descriptors have to be set up,
    cores that each have a column to themselves are fed directly, which takes half as many. But a
    product of many `terms` is staged, so that it reads long runs from off the chip."""
    (cores, grid), fabric = arrangement, target.fabric
    is_direct = setup_cycles(target, 1) and not grid and terms <= fabric.largest_extent
    return cores > (fabric.columns if is_direct else 1)


def scopes_in(target: Target, grid: Grid, invariants: Invariants) -> dict[str, Scope]:
    """For each side that can be multicast, whether that is to a row or a column of cores."""
    ways: dict[Scope, int] = {"column": grid.down, "row": grid.across}
    return {
        side: scope
        for side in SIDES
        for scope, place in ways.items()
        if (side, place) in invariants and can_multicast(target, side, scope)
    }


def overfull(target: Target, unit: Instruction, rows: int, columns: int) -> dict[str, int]:
    """By role, the bytes that a block needs of each memory that is too small for it."""
    tiles = {
        "accumulators": (1, Type("tile", unit.acc, (rows, columns))),
        "left": (2, Type("tile", unit.a, (rows, unit.depth))),
        "right": (2, Type("tile", unit.b, (unit.depth, columns))),
    }
    needs = {role: n * size_in(target.memory_for(role), tile) for role, (n, tile) in tiles.items()}
    return {role: n for role, n in needs.items() if n > (target.memory_for(role).capacity or n)}


def fitting_block(target: Target, unit: Instruction, rows: int, columns: int) -> tuple[int, int]:
    """The shape itself if the matrix unit can sum it at once, or else a smaller one that it can."""
    shape, steps = [rows, columns], (unit.rows, unit.columns)
    most_rows, _, most_columns = target.limits(unit)
    while True:
        short = overfull(target, unit, *shape)
        too_tall = "left" in short or shape[0] > most_rows
        too_wide = "right" in short or shape[1] > most_columns
        axis = int(too_wide if too_tall != too_wide else shape[1] >= shape[0])
        if not (short or too_tall or too_wide) or shape[axis] <= steps[axis]:
            return shape[0], shape[1]
        shape[axis] = round_up(ceil_div(shape[axis], 2), steps[axis])


def first_stop(target: Target, side: str) -> Memory:
    """The memory to which a core's own operands are fetched from off the chip."""
    return path(target, target.memory_for("shared"), side)[0]


def fetch_cycles(target: Target, side: str, tile: Type) -> float:
    """About how long that takes for a matrix, or a stack of them."""
    memory, (*stack, rows, columns) = first_stop(target, side), tile.shape
    cost = move_cost(target, target.memory_for("shared"), memory)
    if side == "left" and memory.partitions:
        rows, columns = 1, round_up(rows, _TRANSPOSED_ROWS) * columns
    return prod(stack) * cost.cycles(rows, columns * tile.dtype.itemsize)


class BlockModel:
    """Times a loop over a product's blocks. If `is_packed`, right-hand blocks are contiguous.
    A block's terms come in so many `products`, and it also keeps its core busy for `other_cycles`,
    with `other_fetches`.
    """

    edge_cycles = 0
    """What a short last block along one axis costs besides."""

    def __init__(self, target: Target, instruction: Instruction, is_packed: bool = True) -> None:
        self.target, self.instruction, self.is_packed = target, instruction, is_packed
        self.products, self.other_cycles, self.other_fetches = 1, 0.0, 0
        self._hops, self._scopes = cache(self._find_hops), cache(partial(scopes_in, target))
        self._memories = [target.memory_for(role) for role in (*SIDES, "accumulators")]

    def _find_hops(self, role: str, scope: Scope | None) -> list[tuple[Lane, Cost]]:
        target = self.target
        start = target.memory_for("accumulators" if role == "shared" else "shared")
        start = start if can_leave(target, start) else target.memory_for("vectors")
        hops = itertools.pairwise([start, *path(target, start, role, scope)])
        routes = ((target.fabric.route(*hop), move_cost(target, *hop)) for hop in hops)
        return [(target.fabric.queue(route.lane), cost) for route, cost in routes if route]

    def _arrangements(
        self, counts: Sequence[int], invariants: Invariants, most: int
    ) -> Iterator[Arrangement]:
        fabric = self.target.fabric
        yield Arrangement(min(most, prod(counts)), None)
        places = [place for place, count in enumerate(counts) if count > 1]
        for across, down in itertools.permutations(places, 2):
            columns = min(counts[across], fabric.columns, most)
            grid = Grid(across, down, columns)
            if most > 1 and self._scopes(grid, invariants):
                rows = min(counts[down], fabric.cores // fabric.columns, most // columns)
                yield Arrangement(columns * rows, grid)

    def quickest(
        self, tile: Shape, counts: Sequence[int], invariants: Invariants
    ) -> tuple[float, Arrangement]:
        """The least cycles, and their arrangement, for M x K x N blocks in loops of `counts`."""
        most, timed = self.target.fabric.cores, list[tuple[float, Arrangement]]()
        while True:
            choices = self._arrangements(counts, invariants, most)
            timed += ((self._cycles(tile, counts, invariants, each), each) for each in choices)
            cycles, best = min(timed, key=lambda pair: pair[0])
            # Half the cores take twice as long over the work, and half as long to set up. And a
            # single row of them may need far fewer commands.
            most, setup = min(most, prod(counts)), setup_cycles(self.target, best.cores)
            columns = self.target.fabric.columns
            if setup and most > columns:
                most = max(most // 2, columns)
            elif most > 1 and _WORTH_HALVING * setup > cycles:
                most //= 2
            else:
                return cycles, best

    def _depth(self, m: int, k: int, n: int) -> int:
        unit, (left, right, sums) = self.instruction, self._memories
        needs = [2 * m * unit.a.itemsize, 2 * n * unit.b.itemsize]
        capacities = [self.target.capacity_of(memory) or k * sum(needs) for memory in (left, right)]
        if left.physical == sums.physical:
            free = capacities[0] - vector_reserve(capacities[0], has_epilogue=False)
            capacities, needs = [free - m * n * unit.acc.itemsize], [sum(needs)]
        depth = min(capacity // need for capacity, need in zip(capacities, needs, strict=True))
        return min(k, max(depth // unit.depth, 1) * unit.depth)

    def _on_bus(self, runs: int, size: int, uses: int, tiles: int) -> float:
        """The bus cycles of one of `tiles` moves, of which `uses` move the same bytes."""
        timing = self.target.fabric.timing
        cycles = timing.bus.cycles(runs, size) if timing.bus else 0
        if timing.last_level is None:
            return cycles
        fits = size * tiles <= timing.last_level.capacity * uses
        return timing.last_level.cycles(size, cycles / uses if fits else cycles)

    def _cycles(
        self, tile: Shape, counts: Sequence[int], invariants: Invariants, arrangement: Arrangement
    ) -> float:
        (m, k, n), unit, fabric = tile, self.instruction, self.target.fabric
        (cores, grid), timing, depth = arrangement, fabric.timing, self._depth(m, k, n)
        scopes = self._scopes(grid, invariants) if grid else {}
        columns = grid.columns if grid else min(cores, fabric.columns)
        sharers = {"core": 1, "row": columns, "column": ceil_div(cores, columns)}
        steps = ceil_div(k, depth)
        is_spread = shares_memories(self.target, arrangement, k // self.products)
        product = steps * (timing.product_start + unit.cycles_for(m, 0, n))
        product += unit.cycles_for(m, k, n) - unit.cycles_for(m, 0, n) + self.other_cycles

        streams: dict[str, float] = defaultdict(float)
        bus = filling = 0.0
        left_runs = m * ceil_div(k, max(depth, fabric.largest_extent // 2))
        operands = {
            "left": (m * k * unit.a.itemsize, left_runs),
            "right": (k * n * unit.b.itemsize, steps if self.is_packed else k),
        }
        for side, (size, runs) in operands.items():
            scope = scopes.get(side, "core")
            uses = prod(count for place, count in enumerate(counts) if (side, place) in invariants)
            bus += self._on_bus(runs, size, max(uses, 1), prod(counts)) / sharers[scope]
            for queue, cost in self._hops(side, scope if is_spread else None):
                turns = sharers[queue.shared_by] if scope == "core" else 1
                # A partitioned memory is filled a row at a time, and short rows cost more.
                rows = depth if side == "right" and self._memories[1].partitions else 1
                cycles = steps * cost.cycles(rows, size // (steps * rows))
                streams[queue.stream or queue.name] += turns * cycles
                filling = max(filling, cycles / steps)
        row_bytes = n * unit.acc.itemsize
        bus += self._on_bus(m, m * row_bytes, 1, prod(counts))
        drain, *onward = (
            sharers[queue.shared_by] * cost.cycles(m, row_bytes)
            for queue, cost in self._hops("shared", "core" if is_spread else None)
        )
        stalls = _STALLING * sum(streams.values())
        wave = max(max(product, *streams.values()) + stalls + drain, *onward, 0)
        sweep = max(wave_count(counts, cores, grid) * wave, prod(counts) * bus)
        return filling + sweep + sum(onward) + spreading_cycles(self.target, cores)


def setup_cycles(target: Target, cores: int) -> float:
    """About how long a command processor takes to give so many cores their first DMA tasks."""
    return cores * _WRITES_A_CORE * target.fabric.timing.command_cycles


def cores_worth_using(target: Target, cycles: float) -> int:
    """For work that takes one core so long. They share the work, but are set up one by one."""
    setup = setup_cycles(target, 1)
    return max(round(sqrt(cycles / setup)), 1) if setup else target.fabric.cores


def spreading_cycles(target: Target, cores: int) -> float:
    """Within a network, a product on several cores needs a barrier before and after."""
    return 2 * target.fabric.timing.barrier_cycles if cores > 1 else 0


def even_sizes(extent: int, step: int, most: int) -> list[int]:
    """The least multiple of `step` that cuts an extent into each number of parts, up to `most`."""
    counts = {ceil_div(extent, size) for size in range(step, max(most, step) + 1, step)}
    return sorted({min(extent, round_up(ceil_div(extent, count), step)) for count in counts})


def ranked_blocks(
    model: BlockModel, batch: int, m: int, k: int, n: int
) -> list[tuple[float, tuple[int, int]]]:
    """Every block that fits and cuts the result evenly, with its rough cycles, quickest first."""
    target, unit = model.target, model.instruction
    down, across = (round_up(target.fabric.word_bytes, x) for x in (unit.rows, unit.columns))
    # If only its memory limits a block, that may as well be tall as wide.
    most = unit.block if unit.limit or target.fabric.dmas else (max(unit.block),) * 2
    blocks = itertools.product(even_sizes(m, down, most[0]), even_sizes(n, across, most[1]))
    invariants = frozenset({("left", 1), ("right", 2)})
    ranked = []
    for bm, bn in (block for block in blocks if fitting_block(target, unit, *block) == block):
        counts = batch, ceil_div(n, bn), ceil_div(m, bm)
        cycles = model.quickest((bm, k, bn), counts, invariants)[0]
        ranked.append((cycles + model.edge_cycles * (bool(m % bm) + bool(n % bn)), (bm, bn)))
    return sorted(ranked, key=lambda pair: (pair[0], -prod(pair[1])))
