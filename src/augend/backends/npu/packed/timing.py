"""What one call of a routine executes, and how many lines it has to fetch."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from augend.backends.npu.packed.code import LANES, Instruction
from augend.backends.npu.packed.registers import Block, straight_blocks
from augend.check.npu.vector_loops.steps import Nest, executions, total_trips

LINE, SETS, WAYS = 64, 2, 4
"""A hart's share of the L1 cache."""
MISS_CYCLES = 22.4
"""For a line from L2, when a gather waits for each (et-soc1-prototyping, 27.4 G a second)."""
TRIP_CYCLES = 1 / 0.058 + 2 / 0.374
"""A taken branch and two additions, as the same source measured them."""
_TRIPS_TRIED = 4


class Call(NamedTuple):
    """`cycles` leave out the `misses`. Those, and the bytes `moved` in lanes, are by operand."""

    cycles: float
    counts: Counter[str]
    busy: Mapping[str, float]
    """The cycles of each mnemonic's executions."""
    misses: Counter[int]
    moved: Counter[int]


def call_of(nest: Nest[Instruction], costs: Mapping[str, float]) -> Call:
    counts, moved, misses, scalars = Counter[str](), Counter[int](), Counter[int](), 0
    busy = defaultdict[str, float](float)
    for each, times in executions(nest):
        counts[each.mnemonic] += times
        # Past the caches, a gather or a scatter makes a request for each lane that it uses.
        is_by_lane = each.mnemonic.startswith(("fg", "fsc")) and each.mnemonic.endswith("g.ps")
        share = each.mask.bit_count() / LANES if is_by_lane else 1
        busy[each.mnemonic] += times * share * costs[each.mnemonic]
        # The C compiler adds about one instruction for an address or a constant.
        scalars += times * (bool(each.offsets) or each.mnemonic == "fbcx.ps")
        if address := each.address:
            moved[address.operand] += times * each.size * each.mask.bit_count()
    for block in straight_blocks(nest):
        misses += _misses(block)
    cycles = sum(busy.values()) + scalars * costs["nop"]
    return Call(cycles + total_trips(nest) * TRIP_CYCLES, counts, busy, misses, moved)


def _misses(block: Block) -> Counter[int]:
    """Runs the first trips of the block's loop on an empty cache, and scales that to all trips.
    Each operand is taken to start a line."""
    code, loops = block
    name, trips = (loops[-1].name, min(loops[-1].trips, _TRIPS_TRIED)) if loops else ("", 1)
    accesses = [(at, dict(at.offset.terms).get(name, 0), x) for x in code if (at := x.address)]
    sets, misses = [dict[tuple[int, int], None]() for _ in range(SETS)], Counter[int]()
    for trip in range(trips):
        for (operand, offset), step, each in accesses:
            first = offset.constant + trip * step
            for line in dict.fromkeys((first + n) // LINE for n in each.offsets if n is not None):
                held = sets[line % SETS]
                misses[operand] += held.pop((operand, line), True) or 0
                held[operand, line] = None
                if len(held) > WAYS:
                    del held[next(iter(held))]
    times = prod(loop.trips for loop in loops)
    return Counter({operand: count * times // trips for operand, count in misses.items()})
