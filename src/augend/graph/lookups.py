"""Turns a `gather` into a `lookup`, for a chip whose DMA can fetch a table's rows by number.

Importers express an embedding lookup as a gather of single elements, at `row * width + column`.
This finds the rows again. Any other gather from a large table is a lookup in rows of one element.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod

import numpy as np

from augend.analysis.ranges import hull_in
from augend.check.refusals import CUT_SHORT, ONLY_AT_THE_EDGES, is_in_a_model, said_once
from augend.graph.folding import ConstantRewriter
from augend.ir import Function, Op, Value, Values
from augend.ir.expressions import constant_of, operands_of, producer
from augend.lang.trace import Trace
from augend.lang.values import Tile
from augend.numerics.dtypes import i32
from augend.targets.layout import size_in
from augend.targets.record import Target

_USUAL_SHARE, _LARGEST_SHARE = 1 / 16, 1 / 4
"""Of the vector memory, for a table that a vector op needs whole. Other operands need room too."""
_BYTES_WORTH_A_MOVE = 32


def needs_lookup(op: Op, target: Target, share: float = _USUAL_SHARE) -> bool:
    """Whether it is a gather from a table that the vector unit can neither hold nor reach."""
    if op.name != "gather" or target.fabric.reaches(target.memory_for("shared")):
        return False
    memory, table = target.memory_for("vectors"), op.operands[0].type
    if not target.fabric.is_programmable:
        table = table._replace(dtype=i32)  # An instruction may pick only whole words.
    return size_in(memory, table) > share * (target.capacity_of(memory) or 0)


def can_look_up(target: Target) -> bool:
    route = target.fabric.route(target.memory_for("shared"), target.memory_for("vectors"))
    return route is not None and route.lookup is not None


def _addends(value: Value) -> Iterator[Value]:
    if (parts := operands_of(value, "add")) and value.op and "wrap" not in value.op.attrs:
        for part in parts:
            yield from _addends(part)
    else:
        yield value


def _multiple(term: Value, width: int) -> tuple[Value, int] | None:
    """`x` and `n`, if the term is the same all along a row, and is a view of `x * n * width`."""
    product = producer(term)
    if term.shape[-1:] not in ((), (1,)) or (product.op and "wrap" in product.op.attrs):
        return None
    match operands_of(product, "mul"):
        case x, factor if x.shape == product.shape and (number := constant_of(factor)):
            return None if number % width else (x, int(number) // width)
    return None


class _Lookups(ConstantRewriter):
    def __init__(self, graph: Function, target: Target) -> None:
        super().__init__(graph)
        self.target = target

    def rewrite(self, op: Op) -> Values:
        if op.name != "gather" or 0 in op.result.shape:
            return self.copy(op)
        table, places = op.operands
        width, is_large = (1, *places.shape)[-1], needs_lookup(op, self.target)
        is_worthwhile = is_large or width * table.dtype.itemsize >= _BYTES_WORTH_A_MOVE
        rows = None
        if is_worthwhile and table.shape[0] % width == 0:
            rows = self._row_numbers(places, width, table.shape[0] // width)
        if rows is None and not is_large:
            return self.copy(op)
        if rows is None:
            rows, width = self.new[places], 1
        builder, count = self.builder, table.shape[0] // width
        # A launch goes on after a failed check, and a DMA would follow any number.
        rows = builder.emit("map", rows, builder.const(0, i32), fn="max")
        rows = builder.emit("map", rows, builder.const(count - 1, i32), fn="min")
        with Trace(builder).active():
            matrix = Tile(self.new[table]).reshape(count, width).read()
            found = builder.emit("lookup", matrix, Tile(rows).reshape(prod(rows.shape), 1).read())
            return [Tile(found).reshape(places.shape).read()]

    def _row_numbers(self, places: Value, width: int, count: int) -> Value | None:
        """One for each run of `width` places, if each run is a whole row of the table."""
        builder, shape = self.builder, (*places.shape[:-1], 1)
        if cast := places.made_by("cast"):
            places = cast.operands[0]
        if check := places.made_by("require"):
            if (check.attrs["low"], check.attrs["high"]) != (0, count * width - 1):
                return None
            places = check.operands[0]
        elif cast or not self._is_within(places, count * width):
            return None  # Outside its table a gather takes the nearest element, not row.
        fixed, multiples = -np.arange(width), []
        for term in _addends(places):
            if (known := self.folder.values(self.new[term])) is not None:
                fixed = fixed + known
            elif multiple := _multiple(term, width):
                multiples.append((term, *multiple))
            else:
                return None
        firsts = fixed[..., :1]
        if (fixed != firsts).any() or (firsts % width).any():
            return None
        terms = [self._times(*multiple) for multiple in multiples]
        if firsts.any() or not terms:
            numbers = (firsts // width).astype(places.dtype.numpy)
            terms.append(builder.load(builder.constant("rows", numbers)))
        rows = reduce(lambda a, b: builder.emit("map", a, b, fn="add"), terms)
        if check:
            rows = builder.emit("require", rows, **(check.attrs | {"high": count - 1}))
        return builder.spread(builder.cast(rows, i32), shape)

    def _is_within(self, places: Value, size: int) -> bool:
        low, high = hull_in(self.function, places)
        return low >= 0 and high < size

    def _times(self, term: Value, x: Value, factor: int) -> Value:
        """The term's views, taken of `x * factor`."""
        builder = self.builder
        if view := term.made_by("view"):
            return builder.view(self._times(view.operands[0], x, factor), view.window)
        if factor == 1:
            return self.new[x]
        return builder.emit("map", self.new[x], builder.const(factor, x.dtype), fn="mul")


def _check_tables_fit(gathers: Sequence[Op], target: Target) -> None:
    memory = target.memory_for("vectors")
    problem = f"{target.name} cannot look up a table that is too large for {memory.physical}"
    problems = []
    for op in (op for op in gathers if needs_lookup(op, target, _LARGEST_SHARE)):
        advice = CUT_SHORT if is_in_a_model(op.location) else "run this part on the CPU"
        problems.append((op.location, f"{problem}, {ONLY_AT_THE_EDGES}; {advice}"))
    if problems:
        raise said_once(problems)


def recognize_lookups(graph: Function, target: Target) -> Function:
    if not (gathers := [op for op in graph.body.ops if op.name == "gather"]):
        return graph
    if not can_look_up(target):
        _check_tables_fit(gathers, target)
        return graph
    return _Lookups(graph, target).run()
