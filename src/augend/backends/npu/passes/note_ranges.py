"""Writes the proved limits of integers into the IR, so that they last until it is legalised."""

from __future__ import annotations

from augend.analysis.ranges import find_ranges
from augend.backends.npu.legalize.extremes import by_digits, needs_digits
from augend.ir import Function, Op, Value, Values
from augend.ir.ops import OPS, is_elementwise
from augend.ir.rewrite import Rewriter
from augend.targets.record import Target


def _is_noted(op: Op) -> bool:
    takes_ranges = is_elementwise(op) and "ranges" in OPS[op.name].attributes
    return (takes_ranges or op.name == "reduce") and op.operands[-1].dtype.is_integer


class _Note(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.fabric, self.hulls = target.fabric, find_ranges(function, limits={}).wide

    def rewrite(self, op: Op) -> Values:
        if not _is_noted(op):
            return self.copy(op)
        hulls = [self.hulls.get(x, (x.dtype.min, x.dtype.max)) for x in op.operands]
        if op.name != "reduce":
            return self.copy(op, ranges=tuple(limit for hull in hulls for limit in hull))
        builder, (terms,), ((low, high),) = self.builder, self.mapped(op.operands), hulls

        def reduced(tile: Value) -> Value:
            return builder.emit("reduce", tile, **op.attrs)

        is_extreme = op.attrs["fn"] != "add" and len(terms.shape) == 2 and 0 not in terms.shape
        if is_extreme and needs_digits(self.fabric, terms.dtype, low, high):
            return [by_digits(builder, op.attrs["fn"], terms, reduced)]
        if terms.dtype.bits >= 32 and terms.made_by("load", "view"):
            # With no check, this only states the limits.
            terms = builder.emit("require", terms, low=low, high=high, what="a term")
        return [reduced(terms)]


def note_ranges(function: Function, target: Target) -> Function:
    return _Note(function, target).run() if any(map(_is_noted, function.body.walk())) else function
