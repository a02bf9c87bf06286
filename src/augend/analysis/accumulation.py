"""Abstract interpretation of partial sums, through SSA values and through memory.

It tracks each sum's number of terms, range and rounding error. A loop that adds to a sum is
accelerated: once its state grows linearly, that is extrapolated to the last iteration.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from augend.analysis.paths import Body, Walk
from augend.analysis.stripes import keeps_to_stripes
from augend.ir import Function, Op, Ranges, Shape, Span, Value, Window
from augend.ir.builder import walk_with_ranges
from augend.ir.rewrite import stored_buffers
from augend.numerics.dtypes import Array

T = TypeVar("T")


class Footprint(NamedTuple):
    """A strided set of elements of a flattened buffer."""

    first: int
    shape: Shape
    strides: Shape

    @staticmethod
    def of(window: Window, ranges: Ranges) -> Footprint:
        """The window's elements over `ranges`. It must be affine in each index that varies."""
        offset, strides = window.strided()
        moves = list(zip(window.distinct_shape, strides, strict=True))
        moves += (
            (ranges[name][1] - ranges[name][0] + 1, pitch)
            for name, pitch in offset.terms
            if isinstance(name, str)
        )
        first = offset.evaluate({name: low for name, (low, _) in ranges.items()})
        return Footprint(first, tuple(n for n, _ in moves), tuple(step for _, step in moves))


class Contents(Generic[T]):
    """Partition refinement: elements share a cell until a store covers only some of them.

    `doubts` is the walk's count of that name where the buffer was allocated.
    """

    def __init__(self, shape: Shape, state: T, doubts: int) -> None:
        self.cells, self._sizes = [state], [prod(shape)]
        self._size, self.doubts = prod(shape), doubts
        self._cell_of: Array | None = None

    def read(self, footprint: Footprint) -> list[T]:
        if len(self.cells) == 1:
            return self.cells
        return [self.cells[cell] for cell in self._counts(self._under(footprint))]

    def cells_of(self, footprint: Footprint) -> Sequence[int]:
        """The cells that make up exactly these elements, after splitting any that straddle."""
        if prod(footprint.shape) == self._size:
            return range(len(self.cells))
        under, found = self._under(footprint), []
        for cell, count in self._counts(under).items():
            if count == self._sizes[cell]:
                found.append(cell)
                continue
            found.append(len(self.cells))
            under[under == cell] = len(self.cells)
            self._sizes[cell] -= count
            self._sizes.append(count)
            self.cells.append(self.cells[cell])
        return found

    def _under(self, footprint: Footprint) -> Array:
        if self._cell_of is None:
            self._cell_of = np.zeros(self._size, np.int32)
        strides = [stride * self._cell_of.itemsize for stride in footprint.strides]
        return as_strided(self._cell_of[footprint.first :], footprint.shape, strides)

    @staticmethod
    def _counts(under: Array) -> dict[int, int]:
        if (lowest := int(under.min())) == under.max():
            return {lowest: under.size}
        cells, counts = np.unique(under, return_counts=True)
        return dict(zip(cells.tolist(), counts.tolist(), strict=True))


ERROR_UNIT = 2.0**-90
"""Errors are kept as whole numbers of this unit, so that equal growth compares equal."""

_PATIENCE = 16
"""A loop whose sums do not grow linearly within this many iterations has its state widened."""


class Partial(NamedTuple):
    """The abstract value of a tile, or of a cell of a buffer. It holds for every element.

    `error` is the sum of log(1 + u) over the roundings of the term that has had the most. Atomic
    adds land in any order, so their roundings, in `unordered`, count for every term. `steps` are
    the ops that the terms have been through. The sum `has_piece` if it includes the result of a
    product or reduction, `is_split` if it has several parts, and `is_bare` until anything but a
    cast follows.
    """

    terms: int = 0
    error: int = 0
    unordered: int = 0
    low: int = 0
    high: int = 0
    steps: frozenset[Op] = frozenset()
    has_piece: bool = False
    is_split: bool = False
    is_bare: bool = False

    def join(self, other: Partial) -> Partial:
        return Partial(
            max(self.terms, other.terms),
            max(self.error + self.unordered, other.error + other.unordered),
            0,
            min(self.low, other.low),
            max(self.high, other.high),
            self.steps | other.steps,
            self.has_piece or other.has_piece,
            self.is_split or other.is_split,
            self.is_bare or other.is_bare,
        )

    def after(self, before: Partial, more: int) -> Partial:
        """The state `more` iterations later, if each adds as much as the one since `before`."""
        if self is before:
            return self
        numbers = ("terms", "error", "unordered", "low", "high")
        pairs = ((name, getattr(self, name), getattr(before, name)) for name in numbers)
        return self._replace(**{name: new + (new - old) * more for name, new, old in pairs})


States: TypeAlias = Sequence[Partial]
_Order: TypeAlias = Literal["independent", "alike", "different"]


def _ahead(before: States, after: States, more: int) -> list[Partial]:
    return [new.after(old, more) for old, new in zip(before, after, strict=True)]


class AccumulationWalk(Walk[Partial]):
    """A subclass's transfer functions must be convex, as sums and maxima are. Growth that is the
    same in a loop's first and last iterations is then no greater in those between."""

    def __init__(self, function: Function, followed: set[Value]) -> None:
        super().__init__()
        self.followed, self.memory = followed, dict[Value, Contents[Partial]]()
        self.doubts = 0
        """How many of the branches and loops around the op may or may not run it."""
        self._touched: dict[tuple[Contents[Partial], int], None] = {}
        loops = (pair for pair in walk_with_ranges(function.body.ops, {}) if pair[0].spans)
        self._orders = {
            (loop, span.name): self._order(loop, span, ranges)
            for loop, ranges in loops
            for span in loop.spans
        }

    def join(self, a: Partial, b: Partial) -> Partial:
        return a.join(b)

    def either(self, *paths: Callable[[], States]) -> States:
        self.doubts += 1
        states = super().either(*paths)
        self.doubts -= 1
        return states

    def read(self, op: Op) -> Partial:
        contents, is_known = self.memory[op.operands[0]], not op.window.is_dynamic
        found = contents.read(Footprint.of(op.window, self.ranges)) if is_known else contents.cells
        return reduce(Partial.join, found, found[0])

    def write(self, op: Op, change: Callable[[Partial], Partial]) -> None:
        """A store that may not run, or may miss an element, leaves the old state possible too."""
        contents, window = self.memory[op.operands[0]], op.window
        cells: Sequence[int] = range(len(contents.cells))
        is_sure = self.doubts == contents.doubts
        if window.is_dynamic:
            is_sure &= window.size == prod(window.base)
        else:
            cells = contents.cells_of(Footprint.of(window, self.ranges))
        for cell in cells:
            old = contents.cells[cell]
            contents.cells[cell] = change(old) if is_sure else change(old).join(old)
            self._touched[contents, cell] = None

    def _written(self, loop: Op) -> set[Value]:
        """The followed buffers that the loop writes and that outlast an iteration."""
        own = {op.result for op in loop.walk() if op.name == "alloc"}
        return (stored_buffers(loop) & self.followed) - own

    def _order(self, loop: Op, span: Span, ranges: Ranges) -> _Order:
        """Whether iterations along one index write disjoint elements, the same, or neither."""
        accesses = [
            (op, inner)
            for op, inner in walk_with_ranges([loop], ranges)
            if op.name in ("load", "store") and op.operands[0] in self.followed and op.window.size
        ]
        moving = [op for op, _ in accesses if span.name in op.window.variables()]
        atoms = (atom for op in moving for start in op.window.starts for atom, _ in start.terms)
        sides = (side for atom in atoms if not isinstance(atom, str) for side in atom[1:])
        if any(span.name in side.variables() for side in sides):
            return "different"
        changing = {op.operands[0] for op in moving} & stored_buffers(loop)
        written = self._written(loop)
        if not changing:
            return "alike"
        if loop.results or not changing <= written:
            return "different"
        alone = replace(loop, attrs={"spans": (span,)})
        by_buffer = ([pair for pair in accesses if pair[0].operands[0] is b] for b in written)
        is_striped = all(keeps_to_stripes(alone, ranges, own) for own in by_buffer)
        return "independent" if is_striped else "different"

    def unrolls(self, loop: Op, span: Span) -> bool:
        return self._orders[loop, span.name] == "different"

    def repeat(self, loop: Op, count: int, carried: States, body: Body[Partial]) -> States:
        if count == 1 or self._orders[loop, next(reversed(self.ranges))] == "independent":
            return body(carried)
        # The iterations write the same elements, so after the first no more cells are split.
        lasting, outer, self._touched = set(self.memory.values()), self._touched, {}
        carried = body(carried)
        touched = [(contents, cell) for contents, cell in self._touched if contents in lasting]
        self._touched = outer
        outer |= dict.fromkeys(touched)

        def with_memory(tiles: States) -> list[Partial]:
            return [*tiles, *(contents.cells[cell] for contents, cell in touched)]

        def iterate(states: States) -> list[Partial]:
            for (contents, cell), state in zip(touched, states[len(carried) :], strict=True):
                contents.cells[cell] = state
            return with_memory(body(states[: len(carried)]))

        return _accelerated(iterate, with_memory(carried), count - 1)[: len(carried)]


def _accelerated(iterate: Body[Partial], states: States, count: int) -> States:
    """The states after `count` iterations. The last iteration is always walked, and walked last."""
    expected: States = ()
    for done in range(1, count + 1):
        before, states, left = states, iterate(states), count - done
        if states == before:
            break
        if left > 1 and (states == expected or done == _PATIENCE):
            last, line = _ahead(before, states, left - 1), _ahead(before, states, left)
            if (end := iterate(last)) == line:
                return end
            if done == _PATIENCE:
                return iterate(_widened(last, line, end))
        expected = _ahead(before, states, 1)
    return states


def _widened(last: States, line: States, end: States) -> States:
    """`last`, widened in each figure for which `end` is off the extrapolated `line`."""
    pairs = list(zip(line, end, strict=True))
    if any((a.error, a.unordered) != (b.error, b.unordered) for a, b in pairs):
        last = [state._replace(error=int(1000 / ERROR_UNIT)) for state in last]
    if any((a.low, a.high) != (b.low, b.high) for a, b in pairs):
        last = [state._replace(low=-(1 << 64), high=1 << 64) for state in last]
    return last
