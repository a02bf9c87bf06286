"""Replaces each composite op with its decomposition."""

from __future__ import annotations

from collections.abc import Callable

from augend.ir import Function, Op, Shape, Values
from augend.ir.ops import is_composite
from augend.ir.rewrite import Rewriter, replace_ops
from augend.lang.decompositions import emit_steps


def decompose(
    graph: Function, block_of: Callable[[Op], Shape | None] = lambda op: None
) -> Function:
    """An op stays whole if it has a block, in which a kernel will compute it."""

    def replaced(old: Rewriter, op: Op) -> Values:
        if block := block_of(op):
            return old.copy(op, sizes=block)
        return [emit_steps(old.builder, op, old.mapped(op.operands))]

    return replace_ops(graph, is_composite, replaced)
