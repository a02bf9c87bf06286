"""Gets tiles into a partitioned memory the right way round, without a DMA for each element.

Constants are transposed at compile time. Other tiles are transposed by the DMA if it can, and
otherwise move as they lie and are transposed by the matrix unit or the vector unit.
"""

from __future__ import annotations

from dataclasses import replace
from math import prod

import numpy as np

from augend.analysis.dependences import Timeline
from augend.backends.npu.passes.edits import Edits
from augend.backends.npu.passes.moves import Mover, end_of, is_on_chip
from augend.ir import Attrs, Function, Index, Op, Value, Values, Window
from augend.ir.expressions import Restrictor, producer, sources, tree, users_of
from augend.ir.rewrite import Rewriter, replace_ops
from augend.ir.window import Axis
from augend.numerics.dtypes import DType, f32, u8, u16
from augend.passes.memory import last_uses
from augend.passes.split import in_2d_blocks, product_of
from augend.targets.layout import size_in
from augend.targets.partitions import (
    QUADRANT,
    Pieces,
    as_matrix,
    is_aligned,
    is_flipped,
    lie_of,
    transfers,
)
from augend.targets.record import Target, VectorOp
from augend.targets.vector_ops import listing, matched_forms

_FEWEST_QUADRANTS = 4
"""Up to so many transposes on the vector unit are quicker than a trip through the accumulators."""


def _swapped(window: Window) -> Window:
    *outer, rows, columns = range(len(window.shape))
    return window.transpose([*outer, columns, rows])


def _has_partitions(target: Target) -> bool:
    return target.memory_for("vectors").partitions > 0


class _Pack(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.constants = function.constant_values().keys()

    def rewrite(self, op: Op) -> Values:
        if op.name != "mma":
            return self.copy(op)
        total, left, right = self.mapped(op.operands)
        if self._is_constant(op.operands[1]):
            left = self._transposed(self.builder.emit("copy", self._transposed(_uncopied(left))))
        if self._is_constant(op.operands[2]) and not producer(right).made_by("copy"):
            load = Restrictor(self.builder).part(right, Window.whole(right.shape)).made_by("load")
            if load and load.window.strided()[1][-1] not in (0, 1):
                right = self.builder.emit("copy", right)
        return [self.builder.emit("mma", total, left, right, **op.attrs)]

    def _is_constant(self, value: Value) -> bool:
        return self.constants >= sources(value)

    def _transposed(self, value: Value) -> Value:
        return self.builder.view(value, _swapped(Window.whole(value.shape)))


def _uncopied(value: Value) -> Value:
    return copy.operands[0] if (copy := value.made_by("copy")) else value


def transpose_constants(function: Function, target: Target) -> Function:
    """Stores each constant operand of a product with a partition's elements adjacent."""
    return _Pack(function).run() if _has_partitions(target) else function


def _side_by_side(load: Op) -> Window | None:
    """Its window in one matrix of a stack, once the stack's matrices are one wide matrix."""
    window, shape = load.window, load.operands[0].shape
    outer = len(shape) - 2
    if outer < 1 or window.base != shape or any(0 <= axis.source < outer for axis in window.axes):
        return None
    *place, top, left = window.starts
    before = Window.block(shape[:outer], place, ()).strided()[0] * shape[-1]
    axes = [Axis(axis.source - outer, axis.step) for axis in window.axes]
    base = shape[-2], prod(shape[:outer]) * shape[-1]
    return Window.make(base, (top, before + left), axes, window.shape)


def _as_load(old: Rewriter, view: Op) -> Values:
    return [Restrictor(old.builder).part(old.new[view.operands[0]], view.window)]


def join_constants(function: Function, target: Target) -> Function:
    """Lays a packed constant's matrices side by side, so that one DMA can fetch many of them."""
    if not _has_partitions(target):
        return function
    function = replace_ops(
        function, lambda op: op.name == "view" and op.operands[0].made_by("load"), _as_load
    )
    users, edits, values = users_of(function), Edits(function), dict(function.constants)
    params = list(function.params)
    for place, param in enumerate(function.params):
        loads = users[param.value] if param.role == "captured" else []
        is_multiplied = all(
            use.name == "mma" for op in loads for x in op.results for use in users[x]
        )
        windows = [_side_by_side(op) if op.name == "load" else None for op in loads]
        if windows and is_multiplied and all(windows):
            stack = values[param.name].reshape(-1, *param.value.shape[-2:])
            values[param.name] = joined = np.concatenate(stack, axis=1)
            wide = edits.new[param.value] = Value(param.value.type._replace(shape=joined.shape))
            params[place] = param._replace(value=wide)
            edits.attrs.update(
                (op, {"window": window}) for op, window in zip(loads, windows, strict=True)
            )
    edits.function = replace(function, params=tuple(params), constants=values)
    return edits.run() if edits.attrs else function


class _Spill(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.target, self.mover = target, Mover(self.builder, target, is_spread=False)

    def rewrite(self, op: Op) -> Values:
        if op.name != "store" or product_of(op.operands[1]):
            return self.copy(op)
        buffer, value = self.mapped(op.operands)
        if any(map(is_on_chip, sources(value))):
            whole = Restrictor(self.builder).part(value, Window.whole(value.shape))
            if any(self._is_scattered(load) for load in tree(whole) if load.name == "load"):
                value = self.mover.with_loads(whole, self._spilled)
        self.builder.store(buffer, value, **op.attrs)
        return ()

    def _is_scattered(self, load: Op) -> bool:
        end = end_of(self.target, load.operands[0], load.window)
        lies = (lie_of(end, load.window.shape, flip) for flip in (False, True))
        return is_on_chip(load.operands[0]) and set(lies) == {"scattered"}

    def _spilled(self, load: Op) -> Value:
        if not self._is_scattered(load):
            return load.result
        builder, sums = self.builder, load.operands[0]
        copy = builder.emit("alloc", dtype=sums.dtype, shape=sums.shape)
        builder.store(copy, builder.load(sums))
        return builder.load(copy, load.window)


def spill_scattered(function: Function, target: Target) -> Function:
    """Sums that are reshaped across partitions go through off-chip memory, where that is free."""
    return _Spill(function, target).run() if _has_partitions(target) else function


def _has_a_spare_bank(function: Function, target: Target) -> bool:
    timeline, memory = Timeline(function), target.memory_for("accumulators")
    lives = [
        (timeline.start[buffer.op], until, size_in(memory, buffer.type))
        for buffer, until in last_uses(timeline).items()
        if buffer.op and buffer.op.attrs.get("memory") == memory.name
    ]
    held = (sum(size for first, last, size in lives if first <= now <= last) for now, _, _ in lives)
    return max(held, default=0) < (memory.capacity or 0)


class _Orient(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.target, self.mover = target, Mover(self.builder, target, is_spread=False)
        self.memory, self.queue = target.memory_for("vectors"), target.fabric.vector_lane
        self.listed = listing(target.fabric)
        units = self.listed.get(("transpose", f32), ()) * _has_a_spare_bank(function, target)
        self.unit = next(iter(units), None)

    def rewrite(self, op: Op) -> Values:
        load = op.operands[1].made_by("load") if op.name == "store" else None
        if load is None or not self._is_crosswise(op, load):
            return self.copy(op)
        builder, mover = self.builder, self.mover
        buffer, source = self.mapped([op.operands[0], load.operands[0]])
        shape, is_inward = op.window.shape, is_on_chip(buffer)
        # The tile between has its rows the way that they lie off the chip.
        layout = Window.whole(shape)
        if (load.window if is_inward else op.window).strided()[1][-1] != 1:
            layout = _swapped(Window.whole(_swapped(layout).shape))
        between = mover.alloc(buffer.dtype, layout.base, self.memory)
        if is_inward:
            mover.move(between, builder.load(source, load.window), window=layout)
            self._transpose(buffer, op.window, builder.load(between, layout))
        else:
            self._transpose(between, layout, builder.load(source, load.window))
            mover.move(buffer, builder.load(between, layout), window=op.window)
        return ()

    def _transpose(self, buffer: Value, window: Window, tile: Value) -> None:
        end, unit = end_of(self.target, buffer, window), self.unit
        is_large = Pieces.of(end, QUADRANT, QUADRANT).instructions > _FEWEST_QUADRANTS
        # A unit that takes only finite floats gets a narrow element's bits as a whole number.
        is_exact = unit and tile.dtype.itemsize in ((1, 2) if unit.domain else (1, 2, 4))
        if not (unit and is_large and is_exact and len(tile.shape) == 2 and is_aligned(end)):
            self.builder.store(buffer, tile, window, lane=self.queue)
        elif is_flipped(end):
            self._on_matrix_unit(unit, buffer, window, tile)
        else:
            turned = Restrictor(self.builder).part(tile, _swapped(Window.whole(tile.shape)))
            self._on_matrix_unit(unit, buffer, _swapped(window), turned)

    def _on_matrix_unit(self, unit: VectorOp, buffer: Value, window: Window, tile: Value) -> None:
        """The rows of `tile` lie along the partitions, and so do the columns of `window`."""
        builder, mover, side = self.builder, self.mover, self.memory.partitions
        bits = {1: u8, 2: u16, 4: f32}[tile.dtype.itemsize]

        def block(top: Index, rows: int, left: Index, columns: int) -> None:
            part = Window.block(tile.shape, (top, left), (rows, columns))
            floats = self._viewed(Restrictor(builder).part(tile, part), bits)
            if bits is not f32:
                wide = mover.alloc(f32, part.shape, self.memory)
                builder.store(wide, self._converted(floats, f32), lane=self.queue)
                floats = builder.load(wide)
            bank = mover.alloc(f32, (columns, rows), self.target.memory_for("accumulators"))
            layout = _swapped(Window.whole(bank.shape))
            named: Attrs = {"kind": "transpose", "dtype": f32, "instruction": unit.mnemonic}
            builder.store(bank, builder.emit("primitive", floats, **named), layout, lane=unit.lane)
            turned = self._viewed(self._converted(builder.load(bank, layout), bits), buffer.dtype)
            builder.store(buffer, turned, Restrictor.select(tile, window, part), lane=self.queue)

        in_2d_blocks(builder, tile.shape, (side, side), block)

    def _viewed(self, tile: Value, dtype: DType) -> Value:
        if tile.dtype is dtype:
            return tile
        return self.builder.emit("primitive", tile, kind="bitcast", dtype=dtype)

    def _converted(self, tile: Value, dtype: DType) -> Value:
        name = "copy" if tile.dtype is dtype else f"cast to {dtype}"
        entry = next(e for e in self.listed[name, tile.dtype] if all(matched_forms(e, "t")))
        named: Attrs = {"dtype": dtype, "instruction": entry.mnemonic}
        if tile.dtype is dtype:
            return self.builder.emit("primitive", tile, **named | {"kind": "copy"})
        return self.builder.emit("cast", tile, **named)

    def _is_crosswise(self, store: Op, load: Op) -> bool:
        """Whether a move takes single elements, though they are adjacent in the other direction."""
        source, target = (end_of(self.target, op.operands[0], op.window) for op in (load, store))
        far = source if source.memory.is_global else target
        if not far.memory.is_global or min(as_matrix(load.window.distinct_shape)[-2:]) < 2:
            return False
        copies = self.listed.get(("copy", load.result.dtype), ())
        if not any("T" in entry.forms for entry in copies):
            return False
        made = transfers(source, target, self.target.fabric.route(source.memory, target.memory))
        return not (made.is_dense or made.transposes) and 1 in far.window.strided()[1][-2:]


def orient_moves(function: Function, target: Target) -> Function:
    return _Orient(function, target).run() if _has_partitions(target) else function
