"""Lays a fused store out as loops over vectors. Short last vectors get code of their own."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise, permutations, product
from math import prod
from typing import Any, NamedTuple

from augend.check.npu.instructions import Vector
from augend.check.npu.vector_loops.accesses import (
    Access,
    Coordinate,
    Point,
    access_at,
    active_lanes,
)
from augend.check.npu.vector_loops.steps import Kind, Loop, Nest, Step, placed
from augend.ir import ZERO, Index, Op, Shape, Value
from augend.ir.expressions import tree
from augend.ir.scalar import identity
from augend.numerics.dtypes import DType
from augend.numerics.orders import PARTIALS
from augend.targets.layout import block_of


class LoopShape(NamedTuple):
    """How vectors of `width` lanes cover the `extents` of a store.

    `lanes` has pairs of an axis and a count, the outermost first, whose counts multiply to `width`.
    With none, results are computed one by one, and only the terms of a fold lie along the lanes.
    One iteration takes as many vectors along an axis as `copies` says, and one of a fold's loop
    takes `terms` vectors for each of those. If it is `masked`, an axis with no copies has no code
    for its short last vector, so loads may read past their operands.
    """

    width: int
    lanes: tuple[tuple[int, int], ...]
    copies: tuple[tuple[int, int], ...] = ()
    terms: int = 1
    masked: bool = False
    innermost: int | None = None
    """The axis of the innermost loop, if not the one along which the target is dense."""


def extents(work: Vector) -> Shape:
    """The store's shape. Where axes follow each other in every operand, the inner takes both."""
    shape = list(work.target.window.shape)
    is_tiled = any(block_of(x.buffer.memory, x.buffer.type) for x in work.operands)
    if is_tiled or _folds(work):
        return tuple(shape)
    tables = {op.operands[0] for op in work.functions if op.name == "gather"}
    operands = [work.target, *(x for value, x in work.loads.items() if value not in tables)]
    strides = [operand.strides(tuple(shape)) for operand in operands]
    long = sorted((a for a, n in enumerate(shape) if n > 1), key=lambda a: abs(strides[0][a]))
    heads = dict(zip(long, long, strict=True))
    for before, outer in pairwise(long):
        inner = heads[before]
        if all(each[outer] == each[inner] * shape[inner] for each in strides):
            shape[inner], shape[outer], heads[outer] = shape[inner] * shape[outer], 1, inner
    return tuple(shape)


def shapes(work: Vector, width: int, columns: int = 0) -> Iterator[LoopShape]:
    """Each way to lay lanes along one axis and, with `columns`, in rows of so many along two."""
    sizes, row_folds = extents(work), [op for op in _folds(work) if not op.attrs.get("columns")]
    long = [axis for axis, n in enumerate(sizes) if n > 1]
    # With a row in each lane, a long float sum would need a register for each of its partial sums.
    if any(_is_ordered(op) and op.operands[1].shape[-1] > PARTIALS for op in row_folds):
        long = [axis for axis in long if axis != len(sizes) - 2]
    yield from (LoopShape(width, ((axis, width),)) for axis in reversed(long))
    for down, across in permutations(long, 2) if 0 < columns < width else ():
        yield LoopShape(width, ((down, width // columns), (across, columns)))
    if row_folds or not long:
        yield LoopShape(width, ())


def build(work: Vector, shape: LoopShape, hoists: int) -> Nest[Step]:
    """`hoists` is the most invariants that may stay in registers through a loop."""
    builder, sizes = _Builder(work, shape), extents(work)
    strides = work.target.window.strided()[1]
    # The checker has shown that the elements can be computed in any order. This one writes the
    # target's cache lines one after another.
    order = sorted(
        range(len(sizes)), key=lambda axis: (axis == shape.innermost, -abs(strides[axis]))
    )
    builder.cover([(axis, sizes[axis]) for axis in order], {})
    return placed(builder.effects, hoists)


def _folds(work: Vector) -> list[Op]:
    return [op for op in work.functions if op.name == "fold"]


def _is_ordered(fold: Op) -> bool:
    """Whether its bits depend on the order, which `numerics.orders` fixes."""
    return fold.result.dtype.is_float and fold.attrs.get("fn", "add") == "add"


def _within(point: Point, shape: Shape) -> Point:
    """Where a matrix that is broadcast is read."""
    pairs = zip((Coordinate(), Coordinate(), *point)[-2:], shape, strict=True)
    return tuple(coordinate if n > 1 else Coordinate() for coordinate, n in pairs)


class _Builder:
    """Collects the `effects`. Equal steps are one object, so they are computed once."""

    def __init__(self, work: Vector, shape: LoopShape) -> None:
        self.work, self.shape, self.width = work, shape, shape.width
        self.effects: list[Step | Loop[Step]] = []
        self._numbers = {value: n for n, value in enumerate(work.loads, 1)}
        self._ranges: dict[str, tuple[int, int]] = {}
        self._steps: dict[Hashable, Step] = {}
        self.fold_loops = 0

    def cover(self, axes: Sequence[tuple[int, int]], block: dict[int, list[Coordinate]]) -> None:
        """Loops over `axes`, each with its extent. `block` has the vectors along the others."""
        if not axes:
            self._store(list(product(*(block[axis] for axis in sorted(block)))))
            return
        (axis, extent), counts = axes[0], dict(self.shape.lanes)
        count, copies = counts.get(axis, 1), dict(self.shape.copies).get(axis, 1)
        repeat = prod(list(counts.values())[list(counts).index(axis) + 1 :]) if count > 1 else 1
        lanes = [n // repeat % count for n in range(self.width)] if count > 1 else []

        def part(first: Index, length: int) -> None:
            own = [_vector(first + done, lanes, length - done) for done in range(0, length, count)]
            self.cover(axes[1:], block | {axis: own})

        size = count * copies
        trips = extent // size
        if self.shape.masked and copies == 1 and trips and extent % size:

            def masked(index: Index) -> None:
                own = Coordinate(index * size, tuple(lanes), index * -size + extent)
                self.cover(axes[1:], block | {axis: [own]})

            self.loop(f"n{axis}", trips + 1, masked)
            return
        if trips > 1:
            self.loop(f"n{axis}", trips, lambda index: part(index * size, size))
        elif trips:
            part(ZERO, size)
        if extent % size:
            part(Index(trips * size), extent % size)

    def loop(self, name: str, trips: int, body: Callable[[Index], None]) -> None:
        outer, self.effects = self.effects, []
        self._ranges[name] = 0, trips - 1
        body(Index.of(name))
        del self._ranges[name]
        self.effects = [*outer, Loop(name, trips, self.effects)]

    def step(self, kind: Kind, dtype: DType, *operands: Step, **fields: Any) -> Step:
        key = kind, dtype, operands, *fields.values(), repr(fields.get("number"))
        if key not in self._steps:
            own = [each.first.variables() for each in fields.get("limits", ())]
            own += [fields["access"].offset.variables()] if "access" in fields else []
            names = frozenset[str]().union(*own, *(operand.variables for operand in operands))
            self._steps[key] = Step(kind, dtype, operands, variables=names, **fields)
        return self._steps[key]

    def effect(self, kind: Kind, dtype: DType, *operands: Step, **fields: Any) -> Step:
        names = frozenset(self._ranges).union(fields.pop("variables", ()))
        self.effects.append(step := Step(kind, dtype, operands, variables=names, **fields))
        return step

    def _access(self, number: int, point: Point) -> Access:
        return access_at(number, self.work.operands[number], point, self.width, self._ranges)

    def _store(self, points: Sequence[Point]) -> None:
        for point, value in zip(points, self.values(self.work.op.operands[1], points), strict=True):
            access = self._access(0, point)
            if not self.shape.lanes:
                access = access._replace(lanes=(0, *[None] * (self.width - 1)))
            self.effect("store", value.dtype, value, access=access, limits=_limits(point))

    def values(self, root: Value, points: Sequence[Point]) -> list[Step]:
        """A tile's vector at each of the points."""
        done: dict[Value, list[Step]] = {}
        for op in tree(root, stop=lambda op: op.name == "drain"):
            if op.name == "drain":
                places = [_within(point, op.result.shape) for point in points]
                distinct = list(dict.fromkeys(places))
                totals = dict(zip(distinct, self._totals(op.operands[0], distinct), strict=True))
                done[op.result] = [totals[place] for place in places]
                continue
            operands = [done[value] for value in op.operands if op.name != "load"]
            done[op.result] = [self._at(op, *each) for each in zip(points, *operands, strict=True)]
        return done[root]

    def _at(self, op: Op, point: Point, *operands: Step) -> Step:
        step = partial(self.step, dtype=op.result.dtype)
        if op.name == "const":
            return step("const", number=op.number)
        if op.name == "index":
            return step("index", op=op)
        if op.name == "load":
            return step("load", access=self._access(self._numbers[op.result], point))
        if op.name == "gather":
            table = self._access(self._numbers[op.operands[0]], ())
            return self.step("lookup", op.result.dtype, operands[1], op=op, access=table)
        if not op.attrs.get("check"):
            return self.step("apply", op.result.dtype, *operands, op=op)
        lanes = {"active": active_lanes(point, self.width), "limits": _limits(point)}
        return self.step("apply", op.result.dtype, *operands, op=op, **lanes)

    def _totals(self, total: Value, points: Sequence[Point]) -> list[Step]:
        op = total.op
        assert op is not None
        if op.name == "acc":
            return self.values(op.operands[0], points)
        return _Fold(self, op, points).onto(self._totals(op.operands[0], points))


def _limits(point: Point) -> Point:
    return tuple(coordinate for coordinate in point if coordinate.left is not None)


def _vector(first: Index, lanes: Sequence[int], length: int) -> Coordinate:
    return Coordinate(first, tuple(n if n < length else None for n in lanes))


class _Fold:
    """Folds at several points in one loop, in the order of `numerics.orders`."""

    def __init__(self, builder: _Builder, op: Op, points: Sequence[Point]) -> None:
        self.builder, self.op, self.points, self.dtype = builder, op, points, op.result.dtype
        self.axis = 0 if op.attrs.get("columns") else 1
        self.count = op.operands[1].shape[self.axis]
        self.width = builder.width if self.axis and not points[0][0].lanes else 1
        """How many terms a vector holds."""
        self.partials = PARTIALS // self.width if self.axis and _is_ordered(op) else 1
        """How many vectors of partial results there are for each point."""
        neutral = -0.0 if _is_ordered(op) else identity(op.attrs.get("fn", "add"), self.dtype)
        self.neutral = builder.step("const", self.dtype, number=neutral)

    def onto(self, starts: list[Step]) -> list[Step]:
        builder, is_chain = self.builder, self.width == self.partials == 1
        totals = [[start] if is_chain else [] for start in starts]
        at_once = self.partials if self.partials > 1 else builder.shape.terms
        size = self.width * at_once
        trips = self.count // size if self.count >= 2 * size else 0
        if trips:
            name, builder.fold_loops = f"k{builder.fold_loops}", builder.fold_loops + 1
            carry = partial(builder.effect, "carry", self.dtype, variables=[name])
            totals = [list(map(carry, own or [self.neutral] * self.partials)) for own in totals]

            def body(index: Index) -> None:
                for carries, own in zip(
                    totals, self._added(totals, index * size, size), strict=True
                ):
                    for pair in zip(carries, own, strict=True):
                        builder.effect("update", self.dtype, *pair)

            builder.loop(name, trips, body)
        totals = self._added(totals, Index(trips * size), self.count - trips * size)
        if is_chain:
            return [total for (total,) in totals]
        pairs = zip(starts, totals, strict=True)
        return [self._combine(start, self._joined(own)) if own else start for start, own in pairs]

    def _combine(self, a: Step, b: Step) -> Step:
        return self.builder.step("combine", self.dtype, a, b, op=self.op)

    def _added(self, totals: list[list[Step]], first: Index, length: int) -> list[list[Step]]:
        """The partial results after `length` more terms."""
        builder, lanes = self.builder, range(self.width) if self.width > 1 else ()
        along = [_vector(first + n, lanes, length - n) for n in range(0, length, self.width)]
        places = [(k, p[1]) if self.axis == 0 else (p[0], k) for p in self.points for k in along]
        terms = iter(builder.values(self.op.operands[1], places) if places else ())
        totals = [list(own) for own in totals]
        for own in totals:
            vectors = [self._padded(next(terms), coordinate) for coordinate in along]
            # Where the order changes nothing, the steps need not wait for each other.
            while len(vectors) > 1 and not _is_ordered(self.op):
                pairs = (vectors[n : n + 2] for n in range(0, len(vectors), 2))
                vectors = [reduce(self._combine, pair) for pair in pairs]
            for number, term in enumerate(vectors):
                slot = number % self.partials
                own[slot : slot + 1] = [reduce(self._combine, [*own[slot : slot + 1], term])]
        return totals

    def _padded(self, term: Step, coordinate: Coordinate) -> Step:
        if None not in coordinate.lanes:
            return term
        active = active_lanes([coordinate], self.width)
        return self.builder.step("pad", self.dtype, term, self.neutral, active=active)

    def _joined(self, partials: list[Step]) -> Step:
        """Adds by halves, first between vectors and then within one. Every lane gets the result."""
        half = self.partials
        while half := half // 2:
            partials = [
                reduce(self._combine, partials[n::half]) for n in range(len(partials[:half]))
            ]
        total, distance = partials[0], self.width
        while distance := distance // 2:
            total = self._combine(
                total, self.builder.step("swap", self.dtype, total, number=distance)
            )
        return total
