"""Program order, and the dependences that force a tile into a buffer of its own.

The code for a store computes its whole expression on the spot, element by element. That is right
only if no buffer that it reads has been written since the load, and if each sum is computed once.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from math import prod

from augend.ir import Block, Function, Op, Value
from augend.ir.expressions import tree
from augend.ir.ops import is_elementwise
from augend.ir.rewrite import stored_buffers
from augend.ir.sizes import typical
from augend.numerics.elementary import ROUTINES

DEEPEST = 96
"""Deeper expressions are cut, which bounds both the code for one store and our recursion."""
_CHAINED = (("mma", 0), ("fold", 0), ("gather", 1), ("dynamic_update", 0))
"""By op and place, the operands of which each element feeds only the same one of the result."""


class Timeline:
    """Numbers the ops in program order. An op and its blocks take the numbers from `start` to
    `end`, and `around` has the loops and branches that enclose it, outermost first."""

    def __init__(self, function: Function) -> None:
        self.start: dict[Op, int] = {}
        self.end: dict[Op, int] = {}
        self.around: dict[Op, tuple[Op, ...]] = {}
        self._number(function.body, ())

    def _number(self, block: Block, around: tuple[Op, ...]) -> None:
        for op in block.ops:
            self.start[op], self.around[op] = len(self.start), around
            for inner in op.blocks:
                self._number(inner, (*around, op))
            self.end[op] = len(self.start) - 1

    def repeated_until(self, source: Op, user: Op) -> int | None:
        """The end of the outermost loop that runs `user` again without running `source`."""
        loops = (op for op in self.around[user] if op.name == "for")
        return next((self.end[op] for op in loops if op not in self.around[source]), None)


def needing_memory(function: Function, deepest: int = DEEPEST) -> set[Value]:
    """The tiles that must be written to a buffer of their own where they are made."""
    timeline, ops = Timeline(function), list(function.body.walk())
    stores: dict[Value, list[int]] = defaultdict(list)
    held: set[Value] = set()
    depths: Counter[Value] = Counter()
    for op in ops:
        if op.name == "store":
            stores[op.operands[0]].append(timeline.start[op])
        elif op.name in ("mma", "fold"):
            held.update(v for v in op.operands[1:] if any("check" in o.attrs for o in tree(v)))
        elif op.name == "gather" and not op.operands[0].made_by("load"):
            held.add(op.operands[0])
        if op.results and not op.blocks:
            # One op can become many instructions, which no pass walks by recursion.
            is_step = op.name != "primitive" and (op.name == "mma" or "instruction" not in op.attrs)
            depths[op.result] = is_step + max((depths[v] for v in op.operands), default=0)
            if op.name == "copy" or (depths[op.result] > deepest and op.result.type.kind == "tile"):
                held.add(op.result)
                depths[op.result] = 0

    def parts(root: Op) -> list[Op]:
        """The ops that are computed with `root`, down to the tiles that are already held."""
        found = tree(*_computed(root), stop=lambda op: op.result in held)
        return [op for op in found if op.result not in held]

    owner: dict[Op, Op] = {}
    roots = [op for op in ops if op.name == "store" or (op.results and op.result in held)]
    while roots:
        root = roots.pop()
        while extra := _conflicts(root, parts(root), timeline, stores, owner):
            held.add(extra.result)
            roots.append(extra)
    return {value for value in held if not value.made_by("copy")}


def _computed(root: Op) -> tuple[Value, ...]:
    return (
        () if root.name == "load" else root.operands[1:] if root.name == "store" else root.operands
    )


def _conflicts(
    root: Op,
    parts: list[Op],
    timeline: Timeline,
    stores: dict[Value, list[int]],
    owner: dict[Op, Op],
) -> Op | None:
    """An op in the expression of `root` that cannot be computed at the same place as `root`."""
    aligned = _aligned(root, parts)
    summed = root.name == "drain"
    for op in reversed(parts):
        if op.name == "drain":
            elsewhere = (
                timeline.around[op] != timeline.around[root] or owner.get(op, root) is not root
            )
            if summed or elsewhere or op not in aligned:
                return op
            owner[op], summed = root, True
        elif op.name == "load":
            times, here = stores[op.operands[0]], timeline.start[root]
            in_place = root.name == "store" and op in aligned and op.window == root.window
            until = timeline.repeated_until(op, root) or here - in_place
            if bisect_right(times, timeline.start[op]) < bisect_right(times, until):
                return op
    return None


def _aligned(root: Op, parts: list[Op]) -> set[Op]:
    """The ops of which each element feeds only the same element of `root`."""
    shape = root.window.shape if root.name == "store" else root.result.shape
    moved: set[Op] = set()
    for op in (root, *reversed(parts)):
        if op is not root and op.result.shape != shape:
            moved.add(op)
        keeps = op.name in ("store", "copy", "acc", "drain") or is_elementwise(op)
        for place, operand in enumerate(op.operands):
            chained = (op.name, place) in _CHAINED
            if operand.op is not None and (op in moved or not (keeps or chained)):
                moved.add(operand.op)
    return set(parts) - moved


_CHEAP_STEPS = 3


def is_cheap(value: Value) -> bool:
    """Whether computing a tile again costs no more than keeping it would."""
    ops = [op for op in tree(value) if op.name not in ("const", "index", "view")]
    steps = [op for op in ops if op.name != "load"]
    is_simple = all(is_elementwise(op) and not is_slow(op) for op in steps)
    large = [
        op
        for op in ops
        if op.name == "load" and typical(prod(op.window.distinct_shape) - prod(value.shape)) >= 0
    ]
    return is_simple and len(steps) <= _CHEAP_STEPS and len(large) <= 1


def is_slow(op: Op) -> bool:
    return op.name == "rescale" or op.attrs.get("fn") in ("div", "sqrt", *ROUTINES)


def filled_before_use(top: Op) -> set[Value]:
    """The buffers that are allocated within an op, and never written once they have been read."""
    found = set[Value]()
    for block in (block for op in top.walk() for block in op.blocks):
        own, read = {op.result for op in block.ops if op.name == "alloc"}, set[Value]()
        for op in block.ops if own else ():
            read.update(inner.operands[0] for inner in op.walk() if inner.name == "load")
            own -= read & stored_buffers(op)
        found |= own
    return found
