"""Bufferization: gives a buffer to each tile that cannot be computed in the store that uses it."""

from __future__ import annotations

from augend.analysis.dependences import DEEPEST, needing_memory
from augend.ir import Block, Builder, Function, Op, Value, Values, Window
from augend.ir.expressions import NeedsCopy, Restrictor
from augend.ir.rewrite import Rewriter, replace_ops


def _through_buffers(old: Rewriter, op: Op) -> Values:
    builder = old.builder
    buffers = [builder.emit("alloc", dtype=v.dtype, shape=v.shape) for v in op.results]

    def save(values: Values) -> None:
        for buffer, value in zip(buffers, values, strict=False):
            builder.store(buffer, value)

    def run(block: Block) -> None:
        carried = [builder.load(buffer) for buffer in buffers[: len(block.params)]]
        save(old.block(block, carried))

    save(old.mapped(op.operands))
    if op.name == "for":
        builder.loop(op.spans, (), lambda _: run(op.blocks[0]))
    else:
        then, other = op.blocks
        builder.branch(op.attrs["condition"], lambda: run(then), lambda: run(other))
    return [builder.load(buffer) for buffer in buffers]


def carry_in_memory(function: Function) -> Function:
    """Replaces the results of loops and branches with buffers that their blocks write."""
    return replace_ops(function, lambda op: op.blocks and op.results, _through_buffers)


class _Parts(Restrictor):
    def compute(self, value: Value, window: Window) -> Value:
        """A `copy` that is broadcast is read where it will be staged."""
        if value.made_by("copy") and window.repeats:
            return self.builder.view(value, window)
        return super().compute(value, window)


def _viewed(builder: Builder, source: Value, window: Window) -> Value:
    """A view of a tile becomes the same computation on views of its buffers."""
    if source.made_by("copy"):
        return builder.view(source, window)  # Staging gives the copy its buffer.
    try:
        parts = Restrictor(builder) if source.made_by("copy") else _Parts(builder)
        return parts.part(source, window)
    except NeedsCopy:
        return Restrictor(builder).part(builder.spill(source), window)


def materialize(function: Function) -> Function:
    spilled = needing_memory(function, DEEPEST // 2)  # Later passes add a few ops.

    def placed(old: Rewriter, op: Op) -> Values:
        if op.name == "view":
            tile = _viewed(old.builder, old.new[op.operands[0]], op.window)
        else:
            (tile,) = old.copy(op)
        return [old.builder.spill(tile) if op.result in spilled else tile]

    return replace_ops(function, lambda op: op.name == "view" or spilled & {*op.results}, placed)
