"""Picks the slots of double buffers so that the same queues never use one slot twice running.

That keeps them overlapped where a loop ends and the next begins, and it lets their descriptors
repeat. A slot is the parity of the turns that those queues have had before. The buffers that one
block allocates together make one turn. A loop's turns are counted as if only its last iteration
could differ from the first: where that is wrong, a slot is repeated and some overlap is lost.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from math import prod

from augend.ir import ZERO, Function, Index, Op
from augend.ir.builder import walk_with_ranges
from augend.ir.grid import wave_of


def alternating_slots(function: Function, users: Mapping[Op, Hashable]) -> dict[Op, Index]:
    """`users` has, for each double buffer's alloc, a key for the queues that use it."""
    slots: dict[Op, Index] = {}
    firsts = {
        op: {name: low for name, (low, _) in ranges.items()}
        for op, ranges in walk_with_ranges(function.body.ops, {})
        if op.blocks
    }
    for key in dict.fromkeys(users.values()):
        allocs = {op for op in users if users[op] == key}
        slots |= _Turns(function, allocs, firsts).slots
    return slots


class _Turns:
    """`firsts` has, for each loop and branch, the first values of the indices around it."""

    def __init__(
        self, function: Function, allocs: set[Op], firsts: Mapping[Op, dict[str, int]]
    ) -> None:
        self._allocs, self._firsts, self.slots = allocs, firsts, dict[Op, Index]()
        self._holders = {op for op in firsts if not allocs.isdisjoint(op.walk())}
        self._assign(function.body.ops, ZERO)

    def _assign(self, ops: Sequence[Op], before: Index) -> None:
        is_open = False
        for op in ops:
            if op in self._allocs:
                self.slots[op], is_open = before % 2, True
            elif op in self._holders:
                at, before, is_open = self._firsts[op], before + int(is_open), False
                if "cores" in op.attrs:
                    before = ZERO
                inner = before
                if op.spans:
                    inner += wave_of(op) * (self._count(op.blocks[0].ops, _point(op, at)) % 2)
                for block in op.blocks:
                    self._assign(block.ops, inner)
                before += self._count([op], at) % 2

    def _count(self, ops: Sequence[Op], at: dict[str, int]) -> int:
        turns, is_open = 0, False
        for op in ops:
            if op in self._allocs:
                turns, is_open = turns + (not is_open), True
            elif op in self._holders:
                turns, is_open = turns + self._inside(op, at), False
        return turns

    def _inside(self, op: Op, at: dict[str, int]) -> int:
        if op.name == "if":
            return self._count(op.blocks[not op.attrs["condition"].evaluate(at)].ops, at)
        first, last = _point(op, at), _point(op, at, is_last=True)
        trips = prod(max(last[span.name] - first[span.name] + 1, 0) for span in op.spans)
        body = op.blocks[0].ops
        return trips and (trips - 1) * self._count(body, first) + self._count(body, last)


def _point(loop: Op, at: Mapping[str, int], is_last: bool = False) -> dict[str, int]:
    point = dict(at)
    for name, start, stop in loop.spans:
        point[name] = (stop - 1 if is_last else start).evaluate(point)
    return point
