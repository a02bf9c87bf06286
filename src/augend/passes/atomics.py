"""Atomic adds for a target that has none: their loop runs in order, on one thread.

That also gives float sums one order, so their bits do not depend on the thread count.
"""

from __future__ import annotations

from augend.ir import Function, Op, Values
from augend.ir.rewrite import Rewriter, replace_ops


def _is_affected(op: Op) -> bool:
    ops = op.walk() if op.attrs.get("parallel") else [op]
    return any(each.attrs.get("atomic") for each in ops)


def _serialized(old: Rewriter, op: Op) -> Values:
    if op.blocks:
        return old.in_order(op, op.spans)
    builder, (buffer, value) = old.builder, old.mapped(op.operands)
    before = builder.load(buffer, op.window)
    total = builder.emit("map", before, value, fn="add", check="check" in op.attrs)
    builder.store(buffer, total, op.window)
    return ()


def serialize_atomics(function: Function) -> Function:
    return replace_ops(function, _is_affected, _serialized)
