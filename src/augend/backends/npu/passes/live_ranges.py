"""The live range of each family of accumulators: where it needs the matrix unit's memory."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from augend.analysis.chains import Chain, Step, chains_of, families
from augend.analysis.dependences import Timeline
from augend.ir import Function, Op, Value
from augend.ir.expressions import all_blocks


class LiveRange(NamedTuple):
    """A family's ops and chains. It is live from the op `first`, at position `start`, to `end`."""

    ops: list[Op]
    chains: list[Chain]
    first: Op
    start: int
    end: int
    unused: list[Step]
    """Products on paths where nothing uses the sum."""
    copy_for: dict[Step, int]
    """Which copy of the buffer each chain uses, by its drain. Overlapping chains differ."""

    @property
    def acc(self) -> Op:
        return self.ops[0]

    @property
    def products(self) -> list[Op]:
        return [op for op in self.ops if op.name == "mma"]

    @property
    def copies(self) -> int:
        return 1 + max(self.copy_for.values(), default=0)

    @property
    def has_phases(self) -> bool:
        return any(op.attrs.get("phase") for op in self.ops)


def _share_copies(chains: list[Chain]) -> dict[Step, int]:
    """Linear scan: each chain takes the copy that has been free longest, so the copies rotate."""
    free_at: list[int] = []
    copy_for = {}
    for chain in sorted((c for c in chains if c.products), key=lambda c: c.products[0].time):
        if all(time >= chain.products[0].time for time in free_at):
            free_at.append(0)
        copy = copy_for[chain.drain] = free_at.index(min(free_at))
        free_at[copy] = chain.drain.time
    return copy_for


def live_ranges_of(function: Function) -> dict[Value, LiveRange]:
    """The live range for each accumulator value whose family has a product."""
    family_of, timeline = families(function), Timeline(function)
    block_of = {op: block for block in all_blocks(function.body) for op in block.ops}
    members: dict[frozenset[Value], list[Op]] = defaultdict(list)
    for op in function.body.walk():
        if op.name in ("acc", "mma", "fold", "drain"):
            members[family_of[op.result if op.name == "acc" else op.operands[0]]].append(op)
    chains: dict[frozenset[Value], list[Chain]] = defaultdict(list)
    unused: dict[frozenset[Value], list[Step]] = defaultdict(list)
    drained, undrained = chains_of(function)
    for chain in drained:
        chains[family_of[chain.acc.result]].append(chain)
    for step in undrained:
        unused[family_of[step.op.result]].append(step)

    lives = {}
    for family, ops in members.items():
        if any(op.name == "mma" for op in ops):
            # The range lies in the innermost block that holds all of the family.
            levels = zip(*((*timeline.around[op], op) for op in (ops[0], ops[-1])), strict=False)
            *_, (first, last) = ((a, b) for a, b in levels if block_of[a] is block_of[b])
            span = timeline.start[first], timeline.end[last]
            copy_for = _share_copies(chains[family])
            live = LiveRange(ops, chains[family], first, *span, unused[family], copy_for)
            lives.update(dict.fromkeys(family, live))
    return lives


def distinct(lives: dict[Value, LiveRange]) -> list[LiveRange]:
    return sorted({live.acc: live for live in lives.values()}.values(), key=lambda live: live.start)
