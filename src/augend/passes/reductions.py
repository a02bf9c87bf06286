"""Lowers `reduce` to `acc`, `fold` and `drain`, once products have been given accumulators."""

from __future__ import annotations

from functools import partial, reduce
from itertools import product
from math import prod

from augend.ir import Attrs, Builder, Function, Index, Op, Shape, Value, Values
from augend.ir.rewrite import Rewriter, replace_ops
from augend.ir.scalar import identity
from augend.ir.sizes import is_dynamic
from augend.numerics.orders import MOST_WRITTEN_OUT
from augend.passes.stacks import layer, over_stack


def _expanded(old: Rewriter, op: Op, in_trees: bool) -> Values:
    builder, (source,) = old.builder, old.mapped(op.operands)
    fn, dtype = op.attrs["fn"], op.result.dtype
    if 0 in source.shape:
        return [builder.const(identity(fn, dtype), dtype, op.result.shape)]
    start = builder.const(identity(fn, dtype), dtype)
    if len(source.shape) > 2:
        return [_along_stack(builder, op, start, source, in_trees)]
    total = builder.emit("acc", start, dtype=dtype, shape=op.result.shape)
    attrs: Attrs = {} if fn == "add" else {"fn": fn}
    attrs["columns"] = op.attrs["axes"] == (0,)
    total = builder.emit("fold", total, source, **attrs)
    # An integer sum has been proved, and the engine level cannot prove it again.
    return [builder.emit("drain", total, wrap=dtype.is_integer)]


def _is_written_out(stack: Shape) -> bool:
    return not is_dynamic(*stack) and prod(stack) <= MOST_WRITTEN_OUT


def _along_stack(builder: Builder, op: Op, start: Value, source: Value, in_trees: bool) -> Value:
    """Reduces leading axes by elementwise ops, which can fuse into the result's users."""
    fn, rank = op.attrs["fn"], len(op.attrs["axes"])
    stack, shape = source.shape[:rank], source.shape[rank:]
    looped = next(n for n in range(rank + 1) if _is_written_out(stack[n:]))

    def combine(a: Value, b: Value) -> Value:
        return builder.emit("map", a, b, fn=fn, wrap=fn == "add" and source.dtype.is_integer)

    def as_tree(terms: list[Value]) -> Value:
        half = len(terms) // 2
        return combine(as_tree(terms[:half]), as_tree(terms[half:])) if half else terms[0]

    def add(total: Value, outer: list[Index]) -> Value:
        places = product(*map(range, stack[looped:]))
        terms = [layer(builder, source, (*outer, *inner)) for inner in places]
        if fn == "add" and source.dtype.is_float:
            return reduce(combine, terms, total)
        terms = terms if total is start else [total, *terms]
        return as_tree(terms) if in_trees else reduce(combine, terms)

    first = builder.spread(start, shape) if looped else start
    return builder.spread(over_stack(builder, stack[:looped], first, add), op.result.shape)


def expand_reductions(function: Function, in_trees: bool = True) -> Function:
    """Where the order changes nothing, steps `in_trees` need not wait for each other. A unit that
    runs one at a time gains nothing by that, and would hold more tiles."""
    expanded = partial(_expanded, in_trees=in_trees)
    return replace_ops(function, lambda op: op.name == "reduce", expanded)
