"""Stages an operand once for a whole loop of products, if each takes it a little further along.

A convolution's filter rows do that. They then cut their windows from one copy, which has a halo.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from augend.backends.npu.passes.moves import is_on_chip
from augend.ir import ZERO, Function, Index, Op, Ranges, Type, Value, Values, Window
from augend.ir.builder import walk_with_ranges
from augend.ir.index import variables
from augend.ir.rewrite import Rewriter, stored_buffers
from augend.numerics.dtypes import DType
from augend.targets.layout import block_of, size_in
from augend.targets.record import Memory, Target

_SHARE = 1 / 4
"""Of the staging memory, for each of a copy's two slots."""


def halo_memory(target: Target) -> Memory | None:
    """The core's own staging memory, if it has one."""
    staging = (m for m in target.memories if m.holds == "staging" and m.shared_by == "core")
    return next((memory for memory in staging if not memory.per_column), None)


def cut_step(memory: Memory, dtype: DType) -> int:
    """A tile can be cut from a staged matrix at multiples of this."""
    return max(block_of(memory, Type("tile", dtype, (1, 1))) or (1,))


def fits_twice(memory: Memory, type: Type) -> bool:
    return size_in(memory, type) <= (memory.capacity or 0) * _SHARE


class _Cover(NamedTuple):
    """A `window` that has all that some loads take, and where each of those lies in it."""

    buffer: Value
    window: Window
    parts: dict[Op, Window]


def _cover(loop: Op, loads: Sequence[tuple[Op, Ranges]], axis: int, step: int) -> _Cover | None:
    """`axis` is the one along which the loads may differ."""
    (span,), like = loop.spans, loads[0][0]
    buffer, stride = like.operands[0], like.window.strided()[1][axis]
    alike = (op.operands[0] is buffer and op.window[2:] == like.window[2:] for op, _ in loads)
    if not all(alike) or stride < 1:
        return None
    # A branch may have fixed an index, so any one load need not show how all of them move.
    for template, _ in loads:
        first = template.window.map_starts(lambda at: at.substitute({span.name: span.start}))
        shifts, reach = dict[Op, Index](), 0
        for op, ranges in loads:
            apart = (op.window.strided()[0] - first.strided()[0]).simplify(ranges)
            is_own = variables(apart) <= {span.name} and apart.is_multiple_of(step * stride)
            if not is_own or apart.bounds(ranges)[0] < 0:
                break
            shifts[op] = apart // stride
            reach = max(reach, shifts[op].bounds(ranges)[1])
        else:
            shape = tuple(n + reach * (place == axis) for place, n in enumerate(first.shape))
            corners = ((shift, ZERO)[:: 1 - 2 * axis] for shift in shifts.values())
            parts = (Window.block(shape, corner, first.shape) for corner in corners)
            cover = _Cover(
                buffer, first._replace(shape=shape), dict(zip(shifts, parts, strict=True))
            )
            saves = 0 < reach < first.shape[axis] * (len(span.values({})) - 1)
            return cover if saves else None
    return None


def _covers(loop: Op, ranges: Ranges, memory: Memory) -> Iterator[_Cover]:
    inside = list(walk_with_ranges([loop], ranges))[1:]
    if any(op.name in ("for", "alloc") for op, _ in inside) or len(loop.spans) > 1:
        return
    if variables(loop.spans[0].start, loop.spans[0].stop):
        return
    products = [(op, own) for op, own in inside if op.name == "mma"]
    for side in (0, 1) if products else ():
        found = [(op.operands[1 + side].made_by("load"), own) for op, own in products]
        loads = [(load, own) for load, own in found if load and not is_on_chip(load.operands[0])]
        if len(loads) < len(found):
            continue
        dtype = loads[0][0].result.dtype
        cover = _cover(loop, loads, side, cut_step(memory, dtype))
        if cover and cover.buffer not in stored_buffers(loop) and cover.window.is_inside(ranges):
            yield from [cover] * fits_twice(memory, Type("tile", dtype, cover.window.shape))


class _Stage(Rewriter):
    def __init__(self, function: Function, memory: Memory, covers: dict[Op, _Cover]) -> None:
        super().__init__(function)
        self.memory, self.covers = memory, covers
        self.staged: dict[Op, tuple[Value, Window]] = {}

    def rewrite(self, op: Op) -> Values:
        builder = self.builder
        if cover := self.covers.get(op):
            tile = builder.load(self.new[cover.buffer], cover.window)
            copy = builder.emit(
                "alloc", dtype=tile.dtype, shape=tile.shape, memory=self.memory.name, resident=2
            )
            builder.store(copy, tile)
            self.staged |= {load: (copy, part) for load, part in cover.parts.items()}
        if op.name != "mma":
            return self.copy(op)
        places = ((x, x.op and self.staged.get(x.op)) for x in op.operands)
        operands = (builder.load(*place) if place else self.new[x] for x, place in places)
        return [builder.emit("mma", *operands, **op.attrs)]


def stage_halos(function: Function, target: Target) -> Function:
    if (memory := halo_memory(target)) is None:
        return function
    loops = (pair for pair in walk_with_ranges(function.body.ops, {}) if pair[0].name == "for")
    found = ((op, next(_covers(op, ranges, memory), None)) for op, ranges in loops)
    covers = {op: cover for op, cover in found if cover and not op.attrs.get("parallel")}
    return _Stage(function, memory, covers).run() if covers else function
