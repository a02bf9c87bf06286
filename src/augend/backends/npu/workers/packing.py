"""Plans a core's scratchpad: the buffers promoted to it, and the operands that are packed into it.

An operand that the matrix unit cannot load as it lies is packed, in whole lines. Where the memory
is too small, K is split into chunks, which stream through two slots: one is filled while the other
is read. Buffers that are not promoted stay in shared memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from augend.analysis.dependences import Timeline
from augend.analysis.stages import stages
from augend.backends.npu.passes.edits import Edits
from augend.backends.npu.passes.moves import is_on_chip, memory_of, slice_of, stores_in
from augend.backends.npu.workers.row_blocks import ROWS_FOR_WORDS, SLOTS, block_budget
from augend.backends.npu.workers.words import (
    Parts,
    as_operand,
    gains_by_words,
    has_whole_words,
    word_order,
    words_of,
)
from augend.ir import ONE, ZERO, Function, Index, Op, Shape, Value, Values, Window
from augend.ir.expressions import Restrictor, constant_of, initial_value, sources
from augend.ir.grid import wave_of
from augend.ir.rewrite import Rewriter
from augend.numerics.integers import ceil_div, round_up
from augend.passes.memory import buffers_of, last_uses, queues_using
from augend.passes.split import emit_product, in_2d_blocks, in_blocks, product_of
from augend.targets.layout import size_in
from augend.targets.record import Instruction, Target


def _is_loadable(operand: Value, side: int, instruction: Instruction, target: Target) -> bool:
    """Whether a tensor load could read the operand as it is laid out, from the scratchpad."""
    load, per_line = operand.made_by("load"), target.fabric.per_line(operand.dtype)
    if load is None or operand.shape[-1 - side] % instruction.depth:
        return False
    (offset, (*stack, down, across)), (rows, columns) = load.window.strided(), operand.shape[-2:]
    unit = target.limits(instruction)[2] if side else per_line
    has_rows = (across == 1 or columns == 1) and (rows == 1 or (down > 0 and down % per_line == 0))
    return has_rows and offset.is_multiple_of(unit) and all(step % unit == 0 for step in stack)


def _local(function: Function, timeline: Timeline) -> dict[Op, list[Value]]:
    """By the first op of a stage, the buffers that only one core uses, and only in that stage."""
    users: dict[Value, set[Op]] = defaultdict(set)
    for stage in stages(function.body):
        for store in stores_in(stage):
            for buffer in buffers_of(store):
                users[buffer].add(stage[0])
    local: dict[Op, list[Value]] = defaultdict(list)
    for alloc in (op for op in timeline.start if op.name == "alloc"):
        (first, *others) = users[alloc.result]
        if not others and ("cores" not in first.attrs or first in timeline.around[alloc]):
            local[first].append(alloc.result)
    return local


def _trips(loop: Op) -> int:
    """Of one core. A span of unknown length counts as two."""
    trips = prod(max((span.stop - span.start).constant, 2) for span in loop.spans)
    return ceil_div(trips, loop.attrs.get("cores", 1))


def _products_in(ops: Sequence[Op]) -> int:
    """How many one core runs."""
    inner = ((op, max((_products_in(arm.ops) for arm in op.blocks), default=0)) for op in ops)
    return sum(count * _trips(op) + (op.name == "mma") for op, count in inner)


class _Room(NamedTuple):
    """The bytes that are left for packing a product's operands, and the slots that those need."""

    size: int
    slots: int


def _share_scratchpad(
    function: Function, target: Target, usable: float
) -> tuple[set[Value], set[Value], dict[Op, _Room]]:
    """The promoted buffers, those that did not fit, and the room for each product.

    Promotes greedily: first the operands that then need no packing, then the smallest.
    """
    timeline, memory = Timeline(function), target.memory_for("vectors")
    local, last = _local(function, timeline), last_uses(timeline)
    capacity, held, budgets = int((memory.capacity or 0) * usable), set(), dict[Op, _Room]()
    for stage in stages(function.body):
        products = {op: mma for op in stores_in(stage) if (mma := product_of(op.operands[1]))}
        own, ready, twice, must_pack = set(local[stage[0]]), set[Value](), set(), False
        for store, mma in products.items():
            instruction = target.instruction(mma.attrs["instruction"])
            for side, operand in enumerate(mma.operands[1:]):
                if _is_loadable(operand, side, instruction, target) and sources(operand) <= own:
                    ready |= sources(operand)
                else:
                    must_pack = True
            if not instruction.resumes and constant_of(initial_value(mma)) != 0:
                # The new terms need a buffer of their own.
                twice.add(store.operands[0])
        # Packing goes on while the operands before are multiplied, so they have two slots.
        slots = SLOTS if _products_in(stage) > 1 else 1
        twice |= ready if slots > 1 else set()
        sizes = {b: size_in(memory, b.type) * (1 + (b in twice)) for b in local[stage[0]]}
        used = np.zeros(len(timeline.start), int)
        most = block_budget(capacity) if must_pack else capacity
        for buffer in sorted(sizes, key=lambda buffer: (buffer not in ready, sizes[buffer])):
            assert buffer.op is not None
            life = used[timeline.start[buffer.op] : last[buffer] + 1]
            if life.max() + sizes[buffer] <= most:
                life += sizes[buffer]
                held.add(buffer)
        left = capacity - min(int(used.max()), block_budget(capacity))
        budgets.update(dict.fromkeys(products, _Room(left, slots)))
    return held, {buffer for own in local.values() for buffer in own} - held, budgets


class _Pack(Rewriter):
    def __init__(self, function: Function, target: Target, usable: float) -> None:
        super().__init__(function)
        self.target, self.memory = target, target.memory_for("vectors").name
        self.held, self.spilled, self.budgets = _share_scratchpad(function, target, usable)

    def rewrite(self, op: Op) -> Values:
        if op.name == "alloc" and op.result in self.held:
            return self.copy(op, memory=self.memory)
        if op.name == "alloc" and op.result in self.spilled:
            return self.copy(op, spilled=f"there is no room for it in {self.memory}")
        if op in self.budgets:
            _Product(self, op).emit()
            return ()
        return self.copy(op)


class _Product:
    def __init__(self, owner: _Pack, store: Op) -> None:
        self.builder, self.target, self.memory = owner.builder, owner.target, owner.memory
        (self.sums, self.value), self.window = owner.mapped(store.operands), store.window
        mma = product_of(self.value)
        assert mma is not None
        self.attrs, self.instruction = mma.attrs, self.target.instruction(mma.attrs["instruction"])
        self.per_line = self.target.fabric.per_line(self.instruction.a)
        self.packs = [
            not (_is_loadable(x, side, self.instruction, self.target) and is_on_chip(*sources(x)))
            for side, x in enumerate(mma.operands[1:])
        ]
        (size, slots), needed = (
            owner.budgets[store],
            self._bytes([x.shape for x in mma.operands[1:]]),
        )
        if needed * slots > size:
            # Chunks take turns in two slots, and integer sums then need a second buffer.
            is_aside = not self.instruction.resumes and constant_of(initial_value(mma)) == 0
            aside = self.sums.type.nbytes * (is_aside and is_on_chip(self.sums))
            size, slots = max(size - aside, size // 4), SLOTS
        self.budget = size // slots

    def emit(self) -> None:
        """Splits the result into blocks for which a chunk of at least two cache lines fits."""
        (rows, columns), most = self.window.shape, max(self.window.shape)
        while most > self.per_line and not self._fits(min(rows, most), min(columns, most)):
            most = round_up(most // 2, self.per_line)

        def block(top: Index, height: int, left: Index, width: int) -> None:
            part = Window.block((rows, columns), (top, left), (height, width))
            mma = product_of(Parts(self.builder).part(self.value, part))
            assert mma is not None
            where = Restrictor.select(self.value, self.window, part)
            self._stream(mma.operands[1:], initial_value(mma), where, ONE, 0)

        in_2d_blocks(self.builder, (rows, columns), (most, most), block)

    def _packed_shape(self, side: int, shape: Shape) -> Shape:
        *stack, rows, columns = shape
        rows = round_up(rows, self.instruction.depth) if side else rows
        return (*stack, rows, round_up(columns, self.per_line))

    def _bytes(self, shapes: Sequence[Shape]) -> int:
        packed = (self._packed_shape(side, shapes[side]) for side in (0, 1) if self.packs[side])
        return sum(map(prod, packed)) * self.instruction.a.itemsize

    def _fits(self, rows: int, columns: int) -> bool:
        terms = 2 * self.per_line
        return self._bytes([(rows, terms), (terms, columns)]) <= self.budget

    def _stream(
        self, operands: Values, init: Value, where: Window, is_first: Index, axis: int
    ) -> None:
        """Cuts the axes of a stack from `axis` on, and then the terms, until a chunk fits."""
        shapes = [operand.shape for operand in operands]
        stacked, size = len(shapes[0]) - 2, self._bytes(shapes)
        if size <= self.budget or axis > stacked:
            packed = self._packed(operands)
            self.builder.branch(
                is_first,
                lambda: self._multiply(init, packed, where),
                lambda: self._multiply(self.builder.load(self.sums, where), packed, where),
            )
            return
        axes, unit = ((axis, axis), 1) if axis < stacked else ((-1, -2), 2 * self.per_line)
        extent = shapes[0][axes[0]]
        most = max(extent * self.budget // size // unit, 1) * unit

        def chunk(first: Index, count: int) -> None:
            cuts = (slice_of(s, a, first, count) for s, a in zip(shapes, axes, strict=True))
            parts = list(map(Parts(self.builder).part, operands, cuts))
            self._stream(parts, init, where, is_first * first.less(1), axis + 1)

        even = round_up(ceil_div(extent, ceil_div(extent, most)), unit)
        in_blocks(self.builder, "chunk", extent, even, chunk)

    def _packed(self, operands: Values) -> Values:
        builder, words = self.builder, self._in_words(*operands)
        tiles = operands[0], operands[1] if words is None else words
        packed, copies = dict[int, tuple[Value, Window]](), []
        for side, tile in enumerate(tiles):
            if not self.packs[side]:
                continue
            shape, axis, padded = self._packed_shape(side, tile.shape), -1 - side, tile.shape
            if tile is words:
                *outer, columns, depth = tile.shape
                shape = *outer, round_up(columns, self.per_line // depth), depth
            buffer = builder.emit("alloc", dtype=tile.dtype, shape=shape, memory=self.memory)
            if tile is not words and tile.shape[axis] % self.instruction.depth:
                # An instruction takes whole words of terms, so pad with zeros, from a line's start.
                terms = round_up(tile.shape[axis], self.instruction.depth)
                first = tile.shape[axis] // (unit := 1 if side else self.per_line) * unit
                edge = slice_of(shape, axis, Index(first), terms - first)
                builder.store(buffer, builder.const(0, tile.dtype), edge)
                padded = slice_of(tile.shape, axis, ZERO, terms).shape
            copies.append((buffer, tile, Window.block(shape, [0] * len(shape), tile.shape)))
            packed[side] = (buffer, Window.block(shape, [0] * len(shape), padded))
        for copy in copies:
            builder.store(*copy)
        a, b = (builder.load(*packed[s]) if s in packed else x for s, x in enumerate(operands))
        return a, b if words is None else as_operand(builder, b)

    def _in_words(self, a: Value, b: Value) -> Value | None:
        """The right operand in word order, if it is to be packed so. Where its rows are dense that
        takes longer than a plain copy, so many rows have to read it."""
        unit, load = self.instruction, b.made_by("load")
        if (words := words_of(self.builder, b)) is not None or not (self.packs[1] and load):
            return words
        pays = load.window.strided()[1][-1] != 1 or a.shape[-2] >= ROWS_FOR_WORDS
        if pays and has_whole_words(b.shape, unit.depth) and gains_by_words(self.target, unit):
            return Restrictor(self.builder).part(b, word_order(b.shape, unit.depth))
        return None

    def _multiply(self, init: Value, operands: Values, where: Window) -> None:
        drained = emit_product(self.builder, init, self.sums.dtype, operands, **self.attrs)
        self.builder.store(self.sums, drained, where)


def pack_operands(function: Function, target: Target, usable: float) -> Function:
    return _Pack(function, target, usable).run()


def _number(ops: Sequence[Op], buffers: set[Value], before: Index, found: dict[Op, Index]) -> int:
    """Numbers a core's allocations of `buffers` in `found`, and returns how many `ops` make.

    If the arms of a branch differ in that, a slot may be used twice running, which costs a barrier.
    """
    count = 0
    for op in ops:
        if op.name == "alloc" and op.result in buffers:
            found[op], count = before + count, count + 1
        elif op.name == "if":
            count += max(_number(arm.ops, buffers, before + count, found) for arm in op.blocks)
        elif op.name == "for" and (each := _number(op.blocks[0].ops, buffers, ZERO, {})):
            _number(op.blocks[0].ops, buffers, before + count + wave_of(op) * each, found)
            count += each * _trips(op)
    return count


def _starts(function: Function, target: Target) -> set[Value]:
    """The rows and columns that are broadcast into accumulators as their initial values."""
    sums, stores = target.memory_for("accumulators"), stores_in(function.body.ops)
    into_sums = (op for op in stores if memory_of(target, op.operands[0]) == sums)
    loads = (store.operands[1].made_by("load") for store in into_sums)
    return {load.operands[0] for load in loads if load and load.window.repeats}


def double_buffer(function: Function, target: Target) -> Function:
    edits, queues, memory = Edits(function), queues_using(function), target.memory_for("vectors")
    held = [buffer for buffer in queues if memory_of(target, buffer) == memory]
    loads = [r.lane for r in target.fabric.routes if r.source == memory.name and r.by_lines]
    groups = [{b for b in held if queue in queues[b]} for queue in loads]
    groups.append(_starts(function, target).intersection(held).difference(*groups))
    ops = function.body.ops
    for stage in stages(function.body):
        used = {v for top in stage for op in top.walk() for v in op.operands}
        own = [op for op in ops if op in stage or (op.name == "alloc" and op.result in used)]
        for buffers in groups:
            found: dict[Op, Index] = {}
            if _number(own, buffers, ZERO, found) > 1:
                edits.attrs |= {alloc: {"slot": number % 2} for alloc, number in found.items()}
    return edits.run()
