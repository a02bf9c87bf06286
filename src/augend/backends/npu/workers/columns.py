"""Gives each result of a reduction along rows a cache line of its own, in a core's scratch buffers.

Sixteen of them would otherwise share one, and so leave most workers idle or pass the caches by.
"""

from __future__ import annotations

from augend.backends.npu.passes.moves import stores_in
from augend.ir import Function, Op, Value, Values
from augend.ir.expressions import tree
from augend.ir.rewrite import Rewriter
from augend.targets.record import Target

_MOST_ROWS = 2048
"""A longer column has a line for each thread as it is."""


def _columns(function: Function) -> set[Value]:
    """Those that a core allocates for itself, and that are only ever used in their own shape."""
    ops = [op for top in function.body.ops if "cores" in top.attrs for op in top.walk()]
    own = {op.result for op in ops if op.name == "alloc" and op.result.shape[1:] == (1,)}
    folding = (op for op in stores_in(function.body.ops) if op.operands[0] in own)
    found = {
        op.operands[0] for op in folding if any(x.name == "fold" for x in tree(op.operands[1]))
    }
    uses = (op for op in ops if op.name in ("load", "store"))
    reshaped = {op.operands[0] for op in uses if op.window.base != op.operands[0].shape}
    return {buffer for buffer in found - reshaped if 1 < buffer.shape[0] < _MOST_ROWS}


class _Widen(Rewriter):
    def __init__(self, function: Function, target: Target, columns: set[Value]) -> None:
        super().__init__(function)
        self.shapes = {x: (x.shape[0], target.fabric.per_line(x.dtype)) for x in columns}

    def rewrite(self, op: Op) -> Values:
        if op.name == "alloc" and op.result in self.shapes:
            return self.copy(op, shape=self.shapes[op.result])
        if op.name in ("load", "store") and op.operands[0] in self.shapes:
            return self.copy(op, window=op.window._replace(base=self.shapes[op.operands[0]]))
        return self.copy(op)


def widen_columns(function: Function, target: Target) -> Function:
    columns = _columns(function)
    return _Widen(function, target, columns).run() if columns else function
