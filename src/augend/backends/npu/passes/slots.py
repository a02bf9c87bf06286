"""Picks the slots of double buffers so that the same queues never use one slot twice running.

That keeps them overlapped where a loop ends and the next begins, and it lets their descriptors
repeat. A slot is the parity of the turns that those queues have had before. The buffers that one
block allocates together make one turn. A loop's turns are counted as if only its last iteration
could differ from a typical one: where that is wrong, a slot is repeated and some overlap is lost.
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
    points = {
        op: {name: _typical(*limits) for name, limits in ranges.items()}
        for op, ranges in walk_with_ranges(function.body.ops, {})
        if op.blocks
    }
    for key in dict.fromkeys(users.values()):
        allocs = {op for op in users if users[op] == key}
        slots |= _Turns(function, allocs, points).slots
    return slots


class _Turns:
    """`points` has, for each loop and branch, typical values of the indices around it."""

    def __init__(
        self, function: Function, allocs: set[Op], points: Mapping[Op, dict[str, int]]
    ) -> None:
        self._allocs, self._points, self.slots = allocs, points, dict[Op, Index]()
        self._holders = {op for op in points if not allocs.isdisjoint(op.walk())}
        self._assign(function.body.ops, ZERO)

    def _assign(self, ops: Sequence[Op], before: Index) -> None:
        is_open = False
        for op in ops:
            if op in self._allocs:
                self.slots[op], is_open = before % 2, True
            elif op in self._holders:
                at, before, is_open = self._points[op], before + int(is_open), False
                if "cores" in op.attrs:
                    before = ZERO
                turns = self._count([op], at)
                for block in op.blocks:
                    own = self._count(block.ops, _point(op, at))
                    # An arm with extra turns, such as the first, ends in step with the other.
                    ahead = wave_of(op) * (own % 2) if op.spans else Index(min(turns - own, 0) % 2)
                    self._assign(block.ops, before + ahead)
                before += turns % 2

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
        typical, last, body = _point(op, at), _point(op, at, is_last=True), op.blocks[0].ops
        trips = prod(len(span.values(typical)) for span in op.spans)
        return trips and (trips - 1) * self._count(body, typical) + self._count(body, last)


def _point(loop: Op, at: Mapping[str, int], is_last: bool = False) -> dict[str, int]:
    point = dict(at)
    for name, start, stop in loop.spans:
        low, high = start.evaluate(point), stop.evaluate(point) - 1
        point[name] = high if is_last else _typical(low, high)
    return point


def _typical(low: int, high: int) -> int:
    """Neither the first nor the last, if there is such a value."""
    return low + (high - low > 1)
