"""Turns accumulator chains into tiles, for a target whose accumulators are a few registers.

Each `mma` then stands between its own `acc` and `drain`. Those wrap: the proof is about the
whole sum, and wrapping additions give it exactly whatever the partial sums do.
"""

from __future__ import annotations

from augend.ir import Function, Op, Values
from augend.ir.attributes import without
from augend.ir.rewrite import Rewriter, replace_ops
from augend.passes.split import emit_product


def _as_tile(old: Rewriter, op: Op) -> Values:
    builder, (sofar, *operands) = old.builder, old.mapped(op.operands)
    if op.name == "acc":
        return [builder.spread(sofar, op.result.shape)]
    if op.name == "drain" or 0 in (*operands[0].shape, *op.result.shape):
        return [sofar]
    return [emit_product(builder, sofar, sofar.dtype, operands, **without(op.attrs, "phase"))]


def spill_accumulators(function: Function) -> Function:
    return replace_ops(function, lambda op: op.name in ("acc", "mma", "drain"), _as_tile)
