"""Replaces each composite op with its decomposition."""

from __future__ import annotations

from augend.ir import Function
from augend.ir.ops import is_composite
from augend.ir.rewrite import replace_ops
from augend.lang.decompositions import emit_steps


def decompose(graph: Function) -> Function:
    return replace_ops(
        graph, is_composite, lambda old, op: [emit_steps(old.builder, op, old.mapped(op.operands))]
    )
