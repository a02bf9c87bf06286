"""Splits a product into tiles for the workers, each of whose registers hold the sums of one.

A worker loads a cache line of each left row at a time, and the right operand in halves of that.
Both are double-buffered, so the next of each arrives during a multiply. Where it can, a tensor
store writes the finished sums straight from the accumulators to shared memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import NamedTuple

from augend.analysis.stages import stages
from augend.backends.npu.passes.moves import Mover, is_on_chip, slice_of, stores_in
from augend.backends.npu.workers.cache_lines import in_parts, starts_lines
from augend.backends.npu.workers.row_blocks import tile_shape
from augend.ir import (
    ONE,
    ZERO,
    Block,
    Builder,
    Function,
    Index,
    Op,
    Shape,
    Value,
    Values,
    Window,
)
from augend.ir.expressions import Restrictor, all_blocks, constant_of, initial_value, sources
from augend.ir.rewrite import stored_buffers
from augend.ir.window import Axis, row_major
from augend.passes.split import emit_product, in_blocks, product_of
from augend.targets.record import Target


class DirectStore(NamedTuple):
    """A product that `is_last` of its sum does the work of `store`. The first axis of `window` has
    the sum's rows, and the others have its columns."""

    store: Op
    window: Window
    is_last: Index


class _Irregular(Exception):
    """It is not known statically which product ends the sum."""


def _holds_the_total(store: Op, target: Target) -> bool:
    """Whether the accumulators then hold the whole sum, and not just this store's terms."""
    mma = product_of(store.operands[1])
    if mma is None or store.window != Window.whole(store.operands[0].shape):
        return False
    is_first = constant_of(initial_value(mma)) == 0
    return is_first or target.instruction(mma.attrs["instruction"]).resumes


def _last_stores(ops: Sequence[Op], sums: Value, when: Index) -> Iterator[tuple[Op, Index]]:
    op = next((op for op in reversed(ops) if sums in stored_buffers(op)), None)
    if op is None:
        raise _Irregular
    if op.name == "store":
        yield op, when
    for span in op.spans:
        if not (span.stop - span.start).is_constant:
            raise _Irregular
        when *= ONE - Index.of(span.name).less(span.stop - 1)
    for block in op.blocks:
        yield from _last_stores(block.ops, sums, when)


def _as_matrix(store: Op, per_line: int) -> Window | None:
    """Where a store puts a whole buffer of sums, if each row of a tile then fills a line."""
    load, shape = store.operands[1].made_by("load"), store.window.shape
    if load is None or len(load.operands[0].shape) != 2 or load.window.shape != shape:
        return None
    rows, columns = load.operands[0].shape
    dense = tuple(step * (n > 1) for step, n in zip(row_major(shape), shape, strict=True))
    axis = next((a for a in reversed(range(len(shape))) if prod(shape[a:]) == columns), None)
    if axis is None or prod(shape) != rows * columns or load.window.strided() != (ZERO, dense):
        return None
    window = store.window.reshape((rows, *shape[axis:]))
    if window is None or shape[-1] % per_line:
        return None
    *outer, inner = window.strided()[1]
    return window if inner == 1 and all(n >= 0 and n % per_line == 0 for n in outer) else None


def _stores_once(block: Block, buffer: Value) -> bool:
    """Whether no element is written twice, as buffered stores require within a stage."""
    ops = [op for op in block.ops if buffer in stored_buffers(op)]
    return len(ops) < 2 and all(
        (op.name != "for" or op.attrs.get("parallel")) and _stores_once(inner, buffer)
        for op in ops
        for inner in op.blocks
    )


def direct_stores(function: Function, target: Target) -> dict[Op, DirectStore]:
    """The direct stores, by the store of each product that can end a sum."""
    readers: dict[Value, list[Op]] = defaultdict(list)
    for op in stores_in(function.body.ops):
        for buffer in sources(op.operands[1]):
            if not (buffer is op.operands[0] and product_of(op.operands[1])):
                readers[buffer].append(op)
    directs: dict[Op, DirectStore] = {}
    for stage in (Block((), tuple(ops), ()) for ops in stages(function.body)):
        stores = set(stores_in(stage.ops))
        for block in all_blocks(stage):
            for place, op in enumerate(block.ops):
                if op not in stores or is_on_chip(buffer := op.operands[0]):
                    continue
                per_line = target.fabric.per_line(buffer.dtype)
                if (window := _as_matrix(op, per_line)) is None:
                    continue
                (sums,) = sources(op.operands[1])
                others = (s for s in stores if s.operands[0] is buffer)
                if (
                    sums.op is not None
                    and readers[sums] == [op]
                    and stores.isdisjoint(readers[buffer])
                    and all(starts_lines(other.window, per_line) for other in others)
                    and _stores_once(stage, buffer)
                ):
                    with suppress(_Irregular):
                        last = dict(_last_stores(block.ops[:place], sums, ONE))
                        if all(_holds_the_total(product, target) for product in last):
                            directs |= {p: DirectStore(op, window, last[p]) for p in last}
    return directs


def _matrix(part: Window) -> Window:
    """A block that is one element thick along all but its first and last axes."""
    axes = Axis(0, 1), Axis(len(part.base) - 1, 1)
    return Window.make(part.base, part.starts, axes, (part.shape[0], part.shape[-1]))


class WorkerProduct:
    def __init__(
        self, builder: Builder, target: Target, sums: Value, value: Value, window: Window
    ) -> None:
        self.builder, self.target, self.sums, self.window = builder, target, sums, window
        self.mover, mma = Mover(builder, target, is_spread=False), product_of(value)
        assert mma is not None
        self.value, self.init, self.operands = value, initial_value(mma), mma.operands[1:]
        self.instruction = target.instruction(mma.attrs["instruction"])
        self.is_empty = constant_of(self.init) == 0
        self.overwrites = self.is_empty or not self.instruction.resumes
        self.terms = self.operands[0].shape[-1]
        self.line = target.limits(self.instruction)[1]

    def emit(self, direct: DirectStore | None, destination: Value | None) -> None:
        """`destination` is the buffer that the `direct` store writes, if there is one."""
        builder, sums = self.builder, self.sums
        shape = direct.window.shape if direct else self.window.shape
        # If the unit cannot add to existing sums, its own go to a buffer, for a worker to add.
        aside = sums
        if self.overwrites and not self.is_empty:
            assert sums.op is not None
            aside = builder.emit("alloc", **sums.op.attrs)

        def tile(part: Window) -> None:
            place = Restrictor.select(sums, self.window, _matrix(part))
            total = self._summed(part, place)

            def spill() -> None:
                queue = self.target.memory_for("accumulators").registers_of
                builder.store(aside, builder.load(total), place, lane=queue)
                if aside is not sums:
                    pair = builder.load(sums, place), builder.load(aside, place)
                    added = builder.emit("map", *pair, fn="add", wrap=True)
                    builder.store(sums, added, place, lane=queue)

            def leave() -> None:
                assert direct is not None
                assert destination is not None
                where = Restrictor.select(sums, direct.window, _matrix(part))
                self.mover.move(destination, builder.load(total), window=where)

            builder.branch(direct.is_last if direct else ZERO, leave, spill)

        height, width = tile_shape(self.target, self.instruction, *self.window.shape)
        sizes = (height, *[1] * (len(shape) - 2), width)
        in_parts(builder, shape, sizes, tile, workers=self.target.fabric.workers)

    def _own(self, role: str, like: Value, shape: Shape) -> Value:
        return self.mover.alloc(like.dtype, shape, self.target.memory_for(role))

    def _summed(self, part: Window, place: Window) -> Value:
        """The buffer with one tile's sums."""
        builder, (a, b), (rows, columns) = self.builder, self.operands, place.shape
        top, left = part.starts[0], ZERO
        for start, step in zip(part.starts[1:], row_major(part.base[1:]), strict=True):
            left += start * step
        total = self._own("accumulators", self.sums, place.shape)
        lefts = [self._own("left", a, (rows, self.line)) for _ in range(2)]
        rights = [self._own("right", b, (self.line // 2, columns)) for _ in range(2)]
        if not self.overwrites and self.sums in sources(self.init):
            self.mover.move(total, builder.load(self.sums, place))
        elif not self.overwrites:
            block = Window.block(self.window.shape, (top, left), place.shape)
            self.mover.move(total, Restrictor(builder).spread_part(self.init, self.value, block))

        def layers(at: list[Index]) -> None:
            if len(at) < len(a.shape) - 2:
                extent = a.shape[len(at)]
                in_blocks(builder, "tap", extent, 1, lambda tap, _: layers([*at, tap]))
                return
            parts = Restrictor(builder)
            operands = (
                parts.part(a, Window.block(a.shape, (*at, top, 0), (rows, self.terms))),
                parts.part(b, Window.block(b.shape, (*at, 0, left), (self.terms, columns))),
            )
            is_first = prod((tap.less(1) for tap in at), start=Index(int(self.overwrites)))
            self._chain(operands, total, lefts, rights, is_first)

        layers([])
        return total

    def _chain(
        self, operands: Values, total: Value, lefts: Values, rights: Values, overwrites: Index
    ) -> None:
        builder, line, terms, rows = self.builder, self.line, self.terms, total.shape[0]

        def fetch(side: int, buffer: Value, first: Index, count: int) -> None:
            block = slice_of(operands[side].shape, 1 - side, first, count)
            held = Window.block(buffer.shape, (0, 0), block.shape)
            self.mover.move(buffer, Restrictor(builder).part(operands[side], block), window=held)

        def fetch_left(buffer: Value, first: Index) -> None:
            at_most, rest = partial(fetch, 0, buffer, first), terms % line
            is_short = first.less(terms) if rest else ZERO
            short = partial(builder.branch, is_short, partial(at_most, rest), lambda: None)
            builder.branch(first.less(terms - rest), partial(at_most, line), short)

        def two_lines(first: Index, count: int) -> None:
            for step, done in enumerate(range(0, count, line // 2)):
                size, (slot, half) = min(line // 2, count - done), divmod(step, 2)
                fetch(1, rights[half], first + done, size)
                if half:
                    fetch_left(lefts[1 - slot], first + (slot + 1) * line)
                left = Window.block((rows, line), (0, done % line), (rows, size))
                right = slice_of(rights[half].shape, 0, ZERO, size)
                loaded = builder.load(lefts[slot], left), builder.load(rights[half], right)
                # This waits for the previous multiply. Any later, it would wait for this one too.
                builder.append("fence", lane=self.target.fabric.matrix_lane)
                builder.branch(
                    overwrites * (first + done).less(1),
                    partial(self._multiply, total, loaded, True),
                    partial(self._multiply, total, loaded, False),
                )

        fetch_left(lefts[0], ZERO)
        in_blocks(builder, "k", terms, 2 * line, two_lines)

    def _multiply(self, total: Value, operands: Values, overwrites: bool) -> None:
        builder, dtype = self.builder, total.dtype
        init = builder.const(0, dtype) if overwrites else builder.load(total)
        drained = emit_product(builder, init, dtype, operands, instruction=self.instruction.name)
        builder.store(total, drained, lane=self.target.fabric.matrix_lane)
