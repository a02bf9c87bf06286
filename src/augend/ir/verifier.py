"""Checks that a function is well formed at its level."""

from __future__ import annotations

from collections.abc import Set

from augend.errors import KernelError
from augend.ir.builder import block_ranges
from augend.ir.core import Block, Level, Op, Value
from augend.ir.dim import UNBOUNDED
from augend.ir.function import Function
from augend.ir.index import Index, Ranges, Term, is_dimension, variables
from augend.ir.inequalities import highest, lowest
from augend.ir.ops import OPS, infer
from augend.ir.sizes import symbols_of
from augend.ir.type_rules import IllTyped, need


def verify(function: Function, dimensions: Set[str] = frozenset()) -> None:
    """Raises `KernelError` at the first op that is ill-typed, misplaced or out of bounds.

    A part of a function is given the `dimensions` of the whole.
    """
    read_only = {param.value for param in function.params if not param.is_written}
    visible = {param.value for param in function.params}

    dimensions = dimensions or set(function.dimensions)

    def check_block(block: Block, ranges: Ranges) -> None:
        visible.update(block.params)
        ranges = dict(ranges)
        for op in block.ops:
            try:
                levels = OPS[op.name].levels
                need(function.level in levels, "{} is not a {}-level op", op.name, function.level)
                need(visible.issuperset(op.operands), "an operand is not defined here")
                indices = list(op.own_indices())
                need(variables(*indices) - ranges.keys() <= dimensions, "an index is not in scope")
                for index in indices:
                    need(_is_exact(index, ranges), "a part of an index can be beyond 2^62")
                if symbol := op.attrs.get("binds"):
                    need(block is not function.body, "a symbol is bound inside op.scope()")
                    need(str(symbol) not in map(str, ranges), "a symbol is bound twice")
                    cell = op.operands[0]
                    need(cell.made_by("alloc") and not cell.shape, "a symbol needs its own alloc")
                    ranges[symbol] = symbol.limits
                need(op.name != "setup" or block is function.body, "setup cannot be nested")
                need(op.name != "setup" or not _needs_a_call(op), "setup runs before any call")
                if op.blocks:
                    _check_control(op, ranges)
                    for inner, inner_ranges in zip(
                        op.blocks, block_ranges(op, ranges), strict=True
                    ):
                        check_block(inner, inner_ranges)
                else:
                    _check_plain(op, ranges, read_only, function.level)
            except IllTyped as problem:
                raise KernelError(op.location.explain(str(problem))) from None
            visible.update(op.results)
        need(visible.issuperset(block.yields), "a carried value is not defined here")
        visible.difference_update(block.params, *(op.results for op in block.ops))

    check_block(function.body, {})


def _check_plain(op: Op, ranges: Ranges, read_only: set[Value], level: Level) -> None:
    expected = infer(op.name, op.attrs, *(operand.type for operand in op.operands))
    need([v.type for v in op.results] == [expected] * len(op.results), "the result's type is wrong")
    if "window" in op.attrs and not op.window.is_inside(ranges):
        raise IllTyped(f"the access is outside {op.operands[0].type}")
    if op.name == "reduce" and level == "tile":
        need(op.attrs.get("at_once"), "a tile is reduced with at_once=True")
    if op.name == "index":
        fits = op.result.dtype.holds(*op.index.bounds(ranges)) or (
            op.index.is_dynamic
            and op.result.dtype.holds(lowest(op.index, ranges), highest(op.index, ranges))
        )
        need(fits or _is_unbounded(op.index), "the index is too large")
    if op.name == "store":
        need(op.operands[0] not in read_only, "an input is written; annotate it as ag.Out")
        need(level != "graph" or not op.attrs.get("atomic"), "a graph stores whole arrays")


def _check_control(op: Op, ranges: Ranges) -> None:
    types = [result.type for result in op.results]
    need(all([v.type for v in b.yields] == types for b in op.blocks), "a block yields wrong types")
    if op.name == "for":
        carried = [[v.type for v in values] for values in (op.operands, op.blocks[0].params)]
        need(carried == [types, types], "a loop changes the type of a value that it carries")
        names = {span.name for span in op.spans}
        need(len(names) == len(op.spans) and names.isdisjoint(ranges), "a loop index is reused")
        ends = (
            end for span in op.spans for end in (span.start, span.stop) if not _is_unbounded(end)
        )
        largest = max((abs(n) for end in ends for n in end.bounds(ranges)), default=0)
        need(largest < 1 << 62, "a loop's limits must be below 2^62")
        if op.attrs.get("parallel"):
            need(not types, "a parallel loop cannot carry a value; use range or ag.tiles")
            grid = op.attrs.get("grid")
            need(
                grid is None or grid.suits(len(op.spans), op.attrs.get("cores", 1)),
                "a grid names two indices of several values, and its columns divide the cores",
            )
        else:
            need(len(names) == 1, "only a parallel loop has several indices")


def _needs_a_call(op: Op) -> bool:
    """Whether it has a dimension, a buffer of such a size, or an integer from an array."""
    ops = op.walk()
    sizes = (Index.of(n) for part in ops for value in part.operands for n in value.shape)
    symbols = symbols_of([*sizes, *(index for part in ops for index in part.own_indices())])
    return any(map(is_dimension, symbols)) or any("binds" in part.attrs for part in ops)


def _is_exact(index: Index, ranges: Ranges) -> bool:
    """Code computes indices in 64 bits. A sum or product may wrap on its way, but not what is
    divided or compared."""
    for atom, _ in index.terms:
        for side in (atom.left, atom.right) if isinstance(atom, Term) else ():
            fits = atom[0] == "*" or max(map(abs, side.bounds(ranges))) <= 1 << 62
            if not (fits or _is_unbounded(side)) or not _is_exact(side, ranges):
                return False
    return True


def _is_unbounded(index: Index) -> bool:
    """Such an index is checked once its dimensions have been given capacities."""
    return any(is_dimension(n) and n.limits[1] == UNBOUNDED for n in symbols_of([index]))
