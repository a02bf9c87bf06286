"""Finds the stores that one thread of a worker can make while its other thread multiplies."""

from __future__ import annotations

from collections.abc import Sequence, Set
from math import prod

from augend.ir import Function, Op, Ranges, Value
from augend.ir.builder import loop_ranges
from augend.ir.grid import trip_counts
from augend.ir.ops import has_mma
from augend.passes.memory import buffers_of
from augend.passes.split import product_of


def _rounds(loop: Op, outer: Ranges) -> list[Ranges]:
    """The indices of a core's first iteration, and of its later ones if it has any."""
    ranges = loop_ranges(loop.spans, outer)
    if "cores" in loop.attrs:
        return [ranges] * (1 + (prod(trip_counts(loop)) > loop.attrs["cores"]))
    name = loop.spans[0].name
    first, last = ranges[name]
    if len(loop.spans) > 1 or first == last:
        return [ranges] * len(loop.spans[:2])
    return [{**ranges, name: (first, first)}, {**ranges, name: (first + 1, last)}]


def beside_products(function: Function, ignored: Set[Op]) -> set[Op]:
    """Those that follow a product, with nothing between that has to wait for its sums."""
    found: set[Op] = set()

    def after(ops: Sequence[Op], ranges: Ranges, sums: set[Value]) -> set[Value]:
        """`sums` are those that may still be growing."""
        for op in ops:
            if op.name == "if":
                low, high = op.attrs["condition"].bounds(ranges)
                arms = op.blocks[not high : 1 + (not low)]
                sums = set().union(*(after(arm.ops, ranges, sums) for arm in arms))
            elif "cores" in op.attrs:
                sums = set()  # A barrier comes before and after.
                through(op, ranges, sums)
            elif op.blocks:
                sums = through(op, ranges, sums)
            elif op.name != "store" or op in ignored:
                continue
            elif product_of(op.operands[1]):
                sums = sums | {op.operands[0]}
            elif not sums.isdisjoint(buffers_of(op)):
                sums = set()
            elif sums:
                found.add(op)
        return sums

    def through(loop: Op, ranges: Ranges, sums: set[Value]) -> set[Value]:
        for inner in _rounds(loop, ranges) if has_mma(loop) else [loop_ranges(loop.spans, ranges)]:
            sums = after(loop.blocks[0].ops, inner, sums)
        return sums

    after(function.body.ops, {}, set())
    return found
