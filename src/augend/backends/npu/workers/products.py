"""Splits a product into tiles for the workers, each of whose registers hold the sums of one.

A worker loads a cache line of each left row at a time, and the right operand in halves of that.
Both are double-buffered, so the next of each arrives during a multiply. Where it can, a tensor
store writes the finished sums straight from the accumulators to shared memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import NamedTuple

from augend.analysis.stages import stages
from augend.backends.npu.passes.moves import Mover, is_on_chip, slice_of, stores_in
from augend.backends.npu.workers.cache_lines import in_parts, starts_lines
from augend.backends.npu.workers.row_blocks import most_left_lines, tile_shape
from augend.backends.npu.workers.words import Parts, block_of_words, word_order, words_of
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

    def _shift(self, rows: int) -> int:
        """How many rows each matrix of the innermost stack starts below the one before, if a worker
        should hold them all at once. Floats gain nothing by that, and keep their order."""
        load = self.operands[0].made_by("load")
        if load is None or len(load.window.shape) < 3 or self.instruction.acc.is_float:
            return 0
        (taps, *_), (by_tap, by_row, _) = load.window.shape[-3:], load.window.axes[-3:]
        if by_tap.source != by_row.source or min(by_tap.step, by_row.step) < 1:
            return 0
        shift, rest = divmod(by_tap.step, by_row.step)
        fits = shift < rows and rows + (taps - 1) * shift <= most_left_lines(self.target)
        return shift if fits and not rest else 0

    def _summed(self, part: Window, place: Window) -> Value:
        """The buffer with one tile's sums."""
        builder, (a, b), (rows, columns) = self.builder, self.operands, place.shape
        top, left, shift = part.starts[0], ZERO, self._shift(rows)
        for start, step in zip(part.starts[1:], row_major(part.base[1:]), strict=True):
            left += start * step
        total = self._own("accumulators", self.sums, place.shape)
        taps = a.shape[-3:-2] if shift else ()
        heights = [rows + (taps[0] - 1) * shift] if shift else [rows, rows]
        lefts = [self._own("left", a, (height, self.line)) for height in heights]
        rights = [self._own("right", b, (self.line // 2, columns)) for _ in range(2)]

        def fill() -> None:
            if not self.overwrites and self.sums in sources(self.init):
                self.mover.move(total, builder.load(self.sums, place))
            elif not self.overwrites:
                block = Window.block(self.window.shape, (top, left), place.shape)
                self.mover.move(
                    total, Restrictor(builder).spread_part(self.init, self.value, block)
                )

        def layers(at: list[Index]) -> None:
            if len(at) < len(a.shape) - 2 - len(taps):
                extent = a.shape[len(at)]
                in_blocks(builder, "tap", extent, 1, lambda tap, _: layers([*at, tap]))
                return
            parts, corner = Parts(builder), (*at, *[ZERO] * len(taps))
            operands = (
                parts.part(a, Window.block(a.shape, (*corner, top, 0), (*taps, rows, self.terms))),
                parts.part(
                    b, Window.block(b.shape, (*corner, 0, left), (*taps, self.terms, columns))
                ),
            )
            is_first = prod((tap.less(1) for tap in at), start=ONE)
            chain = _Chain(self, operands, total, lefts, rights, is_first * int(self.overwrites))
            if shift:
                chain.by_taps(shift)
            else:
                chain.by_lines(partial(builder.branch, is_first, fill, lambda: None))

        layers([])
        return total


class _Chain:
    """The loads and multiplies that add a product to one tile of sums."""

    def __init__(
        self,
        product: WorkerProduct,
        operands: Values,
        total: Value,
        lefts: Values,
        rights: Values,
        overwrites: Index,
    ) -> None:
        self.builder, self.mover, self.target = product.builder, product.mover, product.target
        self.instruction, self.line, self.terms = product.instruction, product.line, product.terms
        (self.a, self.b), self.total, self.overwrites = operands, total, overwrites
        self.lefts, self.rights = lefts, rights

    def by_lines(self, start: Callable[[], object]) -> None:
        """`start` gives the sums their first values, while the first left line arrives."""
        builder, line, terms = self.builder, self.line, self.terms

        def fetch_left(buffer: Value, first: Index) -> None:
            at_most, rest = partial(self._fetch_left, buffer, self.a, first), terms % line
            is_short = first.less(terms) if rest else ZERO
            short = partial(builder.branch, is_short, partial(at_most, rest), lambda: None)
            builder.branch(first.less(terms - rest), partial(at_most, line), short)

        def two_lines(first: Index, count: int) -> None:
            for step, done in enumerate(range(0, count, line // 2)):
                size, (slot, half) = min(line // 2, count - done), divmod(step, 2)
                self._fetch_right(half, (), first + done, size)
                if half:
                    fetch_left(self.lefts[1 - slot], first + (slot + 1) * line)
                self._step(self.lefts[slot], ZERO, half, size, (first + done).less(1))

        fetch_left(self.lefts[0], ZERO)
        start()
        in_blocks(builder, "k", terms, 2 * line, two_lines)

    def by_taps(self, shift: int) -> None:
        """The left matrices of a stack overlap, so their lines are loaded once for all of them."""
        builder, line, (left,), load = self.builder, self.line, self.lefts, self.a.op
        assert load is not None
        window = load.window._replace(axes=load.window.axes[1:], shape=(left.shape[0], self.terms))
        rows = builder.load(load.operands[0], window)

        def one_tap(first: Index, count: int, tap: Index, _: int) -> None:
            for half, done in enumerate(range(0, count, line // 2)):
                size = min(line // 2, count - done)
                self._fetch_right(half, (tap,), first + done, size)
                if not half:
                    fetch = partial(self._fetch_left, left, rows, first, count)
                    builder.branch(tap.less(1), fetch, lambda: None)
                self._step(left, tap * shift, half, size, (first + done + tap).less(1))

        def one_line(first: Index, count: int) -> None:
            in_blocks(builder, "tap", self.a.shape[0], 1, partial(one_tap, first, count))

        in_blocks(builder, "k", self.terms, line, one_line)

    def _fetch_left(self, buffer: Value, rows: Value, first: Index, count: int) -> None:
        most = self.target.limits(self.instruction)[0]
        for top in range(0, height := rows.shape[0], most):
            block = Window.block(rows.shape, (top, first), (min(most, height - top), count))
            held = Window.block(buffer.shape, (top, 0), block.shape)
            self.mover.move(buffer, Restrictor(self.builder).part(rows, block), window=held)

    def _fetch_right(self, half: int, at: Sequence[Index], first: Index, count: int) -> None:
        buffer, source = self.rights[half], self.b
        block = Window.block(source.shape, (*at, first, 0), (count, source.shape[-1]))
        held = Window.block(buffer.shape, (0, 0), block.shape)
        if (words := words_of(self.builder, source)) is not None:
            source, block = words, block_of_words(words, block)
            held = Restrictor.select(buffer, held, word_order(held.shape, words.shape[-1]))
        self.mover.move(buffer, Restrictor(self.builder).part(source, block), window=held)

    def _step(self, left: Value, top: Index, half: int, size: int, is_first: Index) -> None:
        """Multiplies `size` terms from one half of a line."""
        builder, right = self.builder, self.rights[half]
        block = Window.block(left.shape, (top, half * self.line // 2), (self.total.shape[0], size))
        loaded = (
            builder.load(left, block),
            builder.load(right, slice_of(right.shape, 0, ZERO, size)),
        )
        # This waits for the previous multiply. Any later, it would wait for this one too.
        builder.append("fence", lane=self.target.fabric.matrix_lane)
        builder.branch(
            self.overwrites * is_first,
            partial(self._multiply, loaded, True),
            partial(self._multiply, loaded, False),
        )

    def _multiply(self, operands: Values, overwrites: bool) -> None:
        builder, total, dtype = self.builder, self.total, self.total.dtype
        init = builder.const(0, dtype) if overwrites else builder.load(total)
        drained = emit_product(builder, init, dtype, operands, instruction=self.instruction.name)
        builder.store(total, drained, lane=self.target.fabric.matrix_lane)
