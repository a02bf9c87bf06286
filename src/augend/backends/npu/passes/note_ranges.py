"""Writes the proved limits of integers into the IR, so that they last until it is legalised."""

from __future__ import annotations

from augend.analysis.ranges import find_ranges
from augend.ir import Function, Op, Values
from augend.ir.ops import OPS, is_elementwise
from augend.ir.rewrite import Rewriter


def _is_noted(op: Op) -> bool:
    takes_ranges = is_elementwise(op) and "ranges" in OPS[op.name].attributes
    return (takes_ranges or op.name == "reduce") and op.operands[-1].dtype.is_integer


class _Note(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.hulls = find_ranges(function, limits={}).wide

    def rewrite(self, op: Op) -> Values:
        if not _is_noted(op):
            return self.copy(op)
        hulls = [self.hulls.get(x, (x.dtype.min, x.dtype.max)) for x in op.operands]
        if op.name != "reduce":
            return self.copy(op, ranges=tuple(limit for hull in hulls for limit in hull))
        builder, (terms,), ((low, high),) = self.builder, self.mapped(op.operands), hulls
        if terms.dtype.bits >= 32 and terms.made_by("load", "view"):
            # With no check, this only states the limits.
            terms = builder.emit("require", terms, low=low, high=high, what="a term")
        return [builder.emit("reduce", terms, **op.attrs)]


def note_ranges(function: Function) -> Function:
    return _Note(function).run() if any(map(_is_noted, function.body.walk())) else function
