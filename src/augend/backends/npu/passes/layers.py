"""Joins the loops of successive layers, where each iteration needs only what its own has made.

A layer's output then shrinks to one iteration's block, which can stay on the chip.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from augend.ir import ZERO, Block, Function, Index, Op, Ranges, Shape, Value, Values, Window
from augend.ir.builder import walk_with_ranges
from augend.ir.rewrite import Rewriter, stored_buffers
from augend.passes.memory import used_buffers
from augend.targets.layout import size_in
from augend.targets.record import Target

_SHARE = 1 / 8
"""Of the vector memory, for the constants and for the blocks between the layers."""


class _Block(NamedTuple):
    """The part of a buffer that one iteration uses."""

    corner: tuple[Index, ...]
    shape: Shape


_Group: TypeAlias = tuple[list[Op], dict[Value, _Block]]
"""Loops to join, and the buffers that pass between them."""


def _windows(loops: Sequence[Op], buffer: Value) -> Iterator[tuple[Window, Ranges]]:
    for op, ranges in walk_with_ranges(loops, {}):
        if op.name in ("load", "store") and op.operands[0] is buffer:
            yield op.window, ranges


def _own_block(loops: Sequence[Op], buffer: Value) -> _Block | None:
    """None unless each index steps along an axis of its own, and all uses stay within a step."""
    windows = list(_windows(loops, buffer))
    corner, shape = [ZERO] * len(buffer.shape), list(buffer.shape)
    if any(window.base != buffer.shape for window, _ in windows):
        return None
    for name, start, _ in loops[0].spans:
        steps = [dict(at.terms).get(name, 0) for at in windows[0][0].starts]
        axis = steps.index(step := max(steps, default=0)) if steps else 0
        if step <= 0 or corner[axis] != ZERO:
            return None
        corner[axis], shape[axis] = (Index.of(name) - start) * step, step
    for window, ranges in windows:
        for axis, (first, extent) in enumerate(zip(corner, shape, strict=True)):
            low, high = (window.starts[axis] - first).bounds(ranges)
            if low + window.reach(axis)[0] < 0 or high + window.reach(axis)[1] >= extent:
                return None
    return _Block(tuple(corner), tuple(shape))


def _passed(loops: Sequence[Op], users: Counter[Value], target: Target) -> dict[Value, _Block]:
    """The buffers that shrink if the loops are joined. None do if that is wrong or too large."""
    if any(loop.attrs != loops[0].attrs for loop in loops) or "grid" in loops[0].attrs:
        return {}
    counts = Counter(buffer for loop in loops for buffer in used_buffers(loop))
    written, blocks = set[Value]().union(*map(stored_buffers, loops)), dict[Value, _Block]()
    for buffer in (buffer for buffer in written if counts[buffer] > 1):
        block = _own_block(loops, buffer)
        if block is None or buffer.op is None or users[buffer] > counts[buffer]:
            return {}
        blocks[buffer] = block
    memory, names = target.memory_for("vectors"), {span.name for span in loops[0].spans}
    between = sum(size_in(memory, x.type._replace(shape=blocks[x].shape)) for x in blocks)
    # What several iterations read has to stay on the chip too, or else joining would not pay.
    common = sum(
        size_in(memory, buffer.type)
        for buffer in counts.keys() - written
        if not names <= next(_windows(loops, buffer))[0].variables()
    )
    is_joined = not used_buffers(loops[-1]).isdisjoint(blocks)
    return blocks if is_joined and max(between, common) <= (memory.capacity or 0) * _SHARE else {}


class _Join(Rewriter):
    def __init__(self, function: Function, groups: Sequence[_Group]) -> None:
        super().__init__(function)
        self.groups = {loop: (loops, blocks) for loops, blocks in groups for loop in loops}
        self.blocks = {buffer: block for _, blocks in groups for buffer, block in blocks.items()}

    def rewrite(self, op: Op) -> Values:
        if op in self.groups:
            loops, blocks = self.groups[op]
            if op is loops[-1]:
                bodies = [loop.blocks[0] for loop in loops]
                attrs = {"parallel": True, "cores": op.attrs["cores"]}
                self.builder.loop(op.spans, (), lambda _: self._bodies(bodies, blocks), **attrs)
            return ()
        if op.name in ("load", "store") and (block := self.blocks.get(op.operands[0])):
            starts = tuple(a - b for a, b in zip(op.window.starts, block.corner, strict=True))
            return self.copy(op, window=op.window._replace(base=block.shape, starts=starts))
        return self.copy(op)

    def _bodies(self, bodies: Sequence[Block], blocks: Mapping[Value, _Block]) -> None:
        """If all tell short tiles from whole ones in the same way, that is asked once."""
        builder, firsts = self.builder, [body.ops[0] for body in bodies if len(body.ops) == 1]
        is_alike = len(firsts) == len(bodies) and all(op.attrs == firsts[0].attrs for op in firsts)
        if is_alike and firsts[0].name == "if":
            then, other = ([op.blocks[arm] for op in firsts] for arm in (0, 1))
            builder.branch(
                firsts[0].attrs["condition"],
                lambda: self._bodies(then, blocks),
                lambda: self._bodies(other, blocks),
            )
            return
        for buffer in sorted(blocks, key=list(self.new).index):
            assert buffer.op is not None
            builder.location = buffer.op.location
            (self.new[buffer],) = self.copy(buffer.op, shape=blocks[buffer].shape)
        for body in bodies:
            self.block(body, ())


def join_layers(function: Function, target: Target) -> Function:
    """For a chip on which a computed tile can become either operand of a product."""
    if target.fabric.route(target.memory_for("vectors"), target.memory_for("left")) is None:
        return function
    tops = [op for op in function.body.ops if op.blocks or op.name == "store"]
    users = Counter(buffer for top in tops for buffer in used_buffers(top))
    groups: list[_Group] = []
    for top in tops:
        loops = [*groups[-1][0], top] if groups and "cores" in top.attrs else []
        if loops and (blocks := _passed(loops, users, target)):
            groups[-1] = loops, blocks
        else:
            groups.append(([top], {}))
    joined = [group for group in groups if group[1]]
    return _Join(function, joined).run() if joined else function
