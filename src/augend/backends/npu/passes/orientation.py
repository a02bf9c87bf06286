"""Gets tiles into a partitioned memory the right way round, without a DMA for each element.

Constants are transposed at compile time. Other tiles are transposed by the DMA if it can, and
otherwise move as they lie and are transposed by a vector instruction.
"""

from __future__ import annotations

from augend.backends.npu.passes.moves import Mover, end_of, is_on_chip
from augend.ir import Function, Op, Value, Values, Window
from augend.ir.expressions import Restrictor, producer, sources
from augend.ir.rewrite import Rewriter
from augend.targets.partitions import as_matrix, transfers
from augend.targets.record import Target


def _swapped(window: Window) -> Window:
    *outer, rows, columns = range(len(window.shape))
    return window.transpose([*outer, columns, rows])


def _has_partitions(target: Target) -> bool:
    return target.fabric.is_legalized and target.memory_for("vectors").partitions > 0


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


class _Orient(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.target, self.mover = target, Mover(self.builder, target, is_spread=False)
        self.memory = target.memory_for("vectors")

    def rewrite(self, op: Op) -> Values:
        load = op.operands[1].made_by("load") if op.name == "store" else None
        if load is None or not self._is_crosswise(op, load):
            return self.copy(op)
        builder, mover, queue = self.builder, self.mover, self.target.fabric.vector_lane
        buffer, source = self.mapped([op.operands[0], load.operands[0]])
        shape, is_inward = op.window.shape, is_on_chip(buffer)
        # The tile between has its rows the way that they lie off the chip.
        far = load.window if is_inward else op.window
        is_swapped = far.strided()[1][-1] != 1
        held = (*shape[:-2], *shape[-2:][::-1]) if is_swapped else shape
        between = mover.alloc(buffer.dtype, held, self.memory)
        layout = _swapped(Window.whole(held)) if is_swapped else Window.whole(held)
        tile = builder.load(source, load.window)
        if is_inward:
            mover.move(between, tile, window=layout)
            builder.store(buffer, builder.load(between, layout), op.window, lane=queue)
        else:
            builder.store(between, tile, layout, lane=queue)
            mover.move(buffer, builder.load(between, layout), window=op.window)
        return ()

    def _is_crosswise(self, store: Op, load: Op) -> bool:
        """Whether a move takes single elements, though they are adjacent in the other direction."""
        source, target = (end_of(self.target, op.operands[0], op.window) for op in (load, store))
        far = source if source.memory.is_global else target
        if not far.memory.is_global or min(as_matrix(load.window.distinct_shape)[-2:]) < 2:
            return False
        made = transfers(source, target, self.target.fabric.route(source.memory, target.memory))
        return not (made.is_dense or made.transposes) and 1 in far.window.strided()[1][-2:]


def orient_moves(function: Function, target: Target) -> Function:
    return _Orient(function, target).run() if _has_partitions(target) else function
