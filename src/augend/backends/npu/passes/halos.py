"""Stages an operand once for a whole loop of products, if each takes it a little further along.

A convolution's filter rows do that. They then cut their windows from one copy, which has a halo.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from augend.backends.npu.passes.moves import is_on_chip
from augend.ir import ZERO, Function, Index, Op, Ranges, Span, Type, Value, Values, Window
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


class _Read(NamedTuple):
    """A product's operand. Products in different branches may share one load."""

    product: Op
    load: Op
    ranges: Ranges


class _Cover(NamedTuple):
    """A `window` that has all that some products take on one `side`, and each one's part of it."""

    buffer: Value
    window: Window
    side: int
    parts: dict[Op, Window]


def _cover(span: Span, reads: Sequence[_Read], side: int, step: int) -> _Cover | None:
    """A left operand may move along its rows, and a right one along its columns."""
    like = reads[0].load
    buffer, stride = like.operands[0], like.window.strided()[1][side]
    layouts = {(x.load.operands[0], x.load.window.axes, x.load.window.shape) for x in reads}
    if len(layouts) > 1 or stride < 1:
        return None
    # A branch may have fixed an index, so any one load need not show how all of them move.
    for template in reads:
        first = template.load.window.map_starts(lambda at: at.substitute({span.name: span.start}))
        shifts, reach = dict[Op, Index](), 0
        for product, load, ranges in reads:
            apart = (load.window.strided()[0] - first.strided()[0]).simplify(ranges)
            is_own = variables(apart) <= {span.name} and apart.is_multiple_of(step * stride)
            if not is_own or apart.bounds(ranges)[0] < 0 or load.window.base != first.base:
                break
            shifts[product] = apart // stride
            reach = max(reach, shifts[product].bounds(ranges)[1])
        else:
            shape = tuple(n + reach * (axis == side) for axis, n in enumerate(first.shape))
            parts = {
                product: Window.block(shape, (ZERO, shift) if side else (shift, ZERO), first.shape)
                for product, shift in shifts.items()
            }
            saves = 0 < reach < first.shape[side] * (len(span.values({})) - 1)
            return _Cover(buffer, first._replace(shape=shape), side, parts) if saves else None
    return None


def _covers(loop: Op, ranges: Ranges, memory: Memory) -> Iterator[_Cover]:
    inside, span = list(walk_with_ranges([loop], ranges))[1:], loop.spans[0]
    is_innermost = all(op.name not in ("for", "alloc") for op, _ in inside)
    is_plain = not (loop.attrs.get("parallel") or variables(span.start, span.stop))
    products = [(op, own) for op, own in inside if op.name == "mma"]
    for side in (0, 1) if products and is_innermost and is_plain else ():
        found = ((op, op.operands[1 + side].made_by("load"), own) for op, own in products)
        reads = [_Read(op, x, own) for op, x, own in found if x and not is_on_chip(x.operands[0])]
        if len(reads) < len(products):
            continue
        dtype = reads[0].load.result.dtype
        cover = _cover(span, reads, side, cut_step(memory, dtype))
        if cover is None or cover.buffer in stored_buffers(loop):
            continue
        fits = fits_twice(memory, Type("tile", dtype, cover.window.shape))
        if fits and cover.window.is_inside(ranges):
            yield cover


class _Stage(Rewriter):
    def __init__(self, function: Function, memory: Memory, covers: dict[Op, _Cover]) -> None:
        super().__init__(function)
        self.memory, self.covers = memory, covers
        self.staged: dict[Op, tuple[_Cover, Value]] = {}

    def rewrite(self, op: Op) -> Values:
        builder = self.builder
        if cover := self.covers.get(op):
            tile = builder.load(self.new[cover.buffer], cover.window)
            copy = builder.emit(
                "alloc", dtype=tile.dtype, shape=tile.shape, memory=self.memory.name, resident=2
            )
            builder.store(copy, tile)
            self.staged |= dict.fromkeys(cover.parts, (cover, copy))
        if op not in self.staged:
            return self.copy(op)
        (cover, copy), operands = self.staged[op], self.mapped(op.operands)
        operands[1 + cover.side] = builder.load(copy, cover.parts[op])
        return [builder.emit("mma", *operands, **op.attrs)]


def stage_halos(function: Function, target: Target) -> Function:
    if (memory := halo_memory(target)) is None:
        return function
    loops = (pair for pair in walk_with_ranges(function.body.ops, {}) if pair[0].name == "for")
    found = ((op, next(_covers(op, ranges, memory), None)) for op, ranges in loops)
    covers = {op: cover for op, cover in found if cover}
    return _Stage(function, memory, covers).run() if covers else function
