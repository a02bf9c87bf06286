"""Replaces each composite op with its decomposition."""

from __future__ import annotations

from collections.abc import Callable

from augend.ir import Attrs, Function, Op, Values
from augend.ir.ops import is_composite
from augend.ir.rewrite import Rewriter, replace_ops
from augend.lang.decompositions import emit_steps


def decompose(graph: Function, plan_of: Callable[[Op], Attrs] = lambda op: {}) -> Function:
    """An op stays whole if it has a plan: attributes that say how a kernel will compute it."""

    def replaced(old: Rewriter, op: Op) -> Values:
        if plan := plan_of(op):
            return old.copy(op, **plan)
        return [emit_steps(old.builder, op, old.mapped(op.operands))]

    return replace_ops(graph, is_composite, replaced)
