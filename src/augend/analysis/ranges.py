"""Range analysis: an interval for each integer value, to prove that no sum or result overflows.

A sum's range is that of its terms times the trip count. Constants, such as weights, keep an
interval for each element. A hull is one interval that covers all the elements of a value.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from math import prod
from operator import or_
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from augend.analysis import columns, outliers, transfer
from augend.analysis.dependences import filled_before_use
from augend.analysis.paths import Body, Walk
from augend.errors import CapacityError
from augend.ir import Block, Function, Index, Op, Span, Value
from augend.ir.expressions import tree
from augend.ir.inequalities import highest, lowest
from augend.ir.ops import is_elementwise, is_product, is_routine, may_fail, terms_of
from augend.ir.rewrite import stored_buffers
from augend.ir.scalar import identity
from augend.ir.sizes import is_dynamic, least, most
from augend.ir.verifier import verify
from augend.numerics.dtypes import Array, i32, i64
from augend.numerics.intervals import Interval, product_sum

Hull: TypeAlias = tuple[int, int]
Limits: TypeAlias = Mapping[Value, Hull]
Key = TypeVar("Key")

_EXACT_ITERATIONS = 256
"""A loop-carried tile that still grows after this many iterations is widened to its type."""

_MOST_ITERATIONS = 1 << 14
"""How far a sum that is only sometimes drained is followed, in a loop of unknown length."""

_PATIENCE = 2_000
"""After this many iterations of one top-level op, a coarser analysis is tried first."""


class Sum(NamedTuple):
    """An accumulator so far. `chain` is the same object from `acc` to `drain`."""

    chain: Chain
    products: Interval
    terms: int


class Chain:
    """Where paths have met, it may have been opened by one of the `others`, and not by `acc`."""

    def __init__(self, acc: Op, init: Interval | None, *others: Op) -> None:
        self.acc, self.init = acc, init
        self.accs = dict.fromkeys((acc, *others))


class Total(NamedTuple):
    """All the sums that one `drain` can give. Floats have no hulls."""

    acc: Op
    terms: int
    hull: Hull | None
    products: Hull | None
    reach: int = 0
    """The largest magnitude of the initial value."""


@dataclass
class Facts:
    unproved: dict[Op, None] = field(default_factory=dict)
    """The ops, drains aside, whose results may be outside their limits."""
    totals: dict[tuple[Op, Op], Total] = field(default_factory=dict)
    """By `acc` and `drain`."""
    operands: dict[Op, tuple[Hull, ...]] = field(default_factory=dict)
    """For each integer `mma`, the hulls of a, b and their zero points."""
    samples: dict[Op, list[Array]] = field(default_factory=dict)
    """For each `mma` whose b is constant bytes, a sample of each block that it takes."""
    multiplies: int = 0
    weights: dict[Op, float] = field(default_factory=dict)
    """With `weighs`, for each `acc`: a bound on the mean magnitude of its terms."""
    sums: dict[Op, Hull] = field(default_factory=dict)
    """The hull of each integer `reduce` that adds."""
    wide: dict[Value, Hull] = field(default_factory=dict)
    """The hull of each i64 tile or, if the walk has `limits`, of each integer tile."""
    held: dict[Value, Hull | None] = field(default_factory=dict)
    """The hull of all that is stored in each allocated buffer of integers."""


State: TypeAlias = Interval | Sum | None
States: TypeAlias = Sequence[State]


def join(a: Hull | None, b: Hull | None) -> Hull | None:
    return (min(a[0], b[0]), max(a[1], b[1])) if a and b else a or b


class RangeWalk(Walk[State]):
    """`limits` are ranges that another analysis has found."""

    def __init__(
        self, function: Function, weighs: bool = False, limits: Limits | None = None
    ) -> None:
        super().__init__()
        self.function, self.weighs, self.limits = function, weighs, limits
        self.constants = function.constant_values()
        self.facts = Facts()
        self._stored: dict[Value, Hull | None] = {}
        self._changing: set[Value] = set()
        for buffer in columns.needing_only_a_hull(function) & self.constants.keys():
            values = self.constants.pop(buffer)
            self._stored[buffer] = (int(values.min()), int(values.max())) if values.size else None
        self._by_element = self._known_by_element()
        self._abreast: list[dict[str, int]] = [{}]
        """The loop indices of the iterations whose tiles now lie side by side."""

    def _known_by_element(self) -> set[Value]:
        """The values whose bounds may differ from one element to the next."""
        known = {value for value in self.constants if not value.dtype.is_float}
        for op in self.function.body.walk():
            if op.blocks or not known.isdisjoint(op.operands):
                known.update(op.results, *(block.params for block in op.blocks))
        return known

    def run(self) -> Facts:
        for op in self.function.body.ops:
            self._changing = stored_buffers(op) - filled_before_use(op)
            self.states.update(zip(op.results, self.step(op), strict=True))
        self.facts.held = {buffer: hull for buffer, hull in self._stored.items() if buffer.op}
        return self.facts

    def steers(self, op: Op) -> Iterator[Index]:
        if op.blocks or (op.name in ("load", "view") and op.operands[0] in self._by_element):
            yield from op.own_indices()

    def join(self, a: State, b: State) -> State:
        if not (isinstance(a, Sum) and isinstance(b, Sum)):
            return a | b if isinstance(a, Interval) and isinstance(b, Interval) else None
        chain, first, second = b.chain, a.chain.init, b.chain.init
        if a.chain is not chain:
            init = first and second and first | second
            chain = Chain(chain.acc, init, *chain.accs, *a.chain.accs)
        return Sum(chain, a.products | b.products, max(a.terms, b.terms))

    def tile(self, value: Value) -> Interval | None:
        state = self.states[value]
        assert not isinstance(state, Sum)
        if state and self.limits and (limits := self.limits.get(value)):
            return state if join(limits, state.hull()) == limits else state.clamp(*limits)
        return state

    def visit(self, op: Op) -> States:
        if op.name == "store":
            self._store(op)
        if op.name == "guard":
            self.facts.unproved[op] = None
        if op.name == "block_matmul":
            self.facts.multiplies += op.attrs["shape"][0] * prod(map(self.most, op.result.shape))
        if not op.results:
            return ()
        if op.name == "acc":
            return [Sum(Chain(op, self.tile(op.operands[0])), Interval.point(0), 0)]
        if op.name == "reduce":
            return [self._reduce(op)]
        if op.name in ("mma", "fold", "drain"):
            total = self.states[op.operands[0]]
            assert isinstance(total, Sum)
            return [self.drain(op, total) if op.name == "drain" else self.add(op, total)]
        return [None if op.result.dtype.is_float else self._integers(op)]

    def step(self, op: Op) -> States:
        states = super().step(op)
        for value, state in zip(op.results, states, strict=True):
            if isinstance(state, Interval) and (value.dtype is i64 or self.limits is not None):
                self._note(self.facts.wide, value, state)
        return states

    def _reduce(self, op: Op) -> Interval | None:
        source = self.tile(op.operands[0])
        shape, axes, fn = op.operands[0].shape, op.attrs["axes"], op.attrs["fn"]
        if source and fn != "add" and any(least(shape[axis]) < 1 for axis in axes):
            source |= Interval.point(identity(fn, op.result.dtype))
        if source is None or fn != "add":
            return source and Interval(*source.hull())
        sums = transfer.summed(source, tuple(map(most, shape)), axes)
        if is_dynamic(*(shape[axis] for axis in axes)):
            sums |= Interval.point(0)
        self._note(self.facts.sums, op, sums)
        return self._limit(op, sums)

    @staticmethod
    def _note(hulls: dict[Key, Hull], key: Key, values: Interval) -> None:
        hulls[key] = join(hulls.get(key), values.hull()) or values.hull()

    def _integers(self, op: Op) -> Interval | None:
        match op.name:
            case "const":
                return Interval.point(op.attrs["value"])
            case "index":
                if op.index.is_dynamic:
                    return Interval(lowest(op.index, self.ranges), highest(op.index, self.ranges))
                return Interval(*op.index.bounds(self.ranges))
            case "cast" if limits := op.attrs.get("limits"):
                return Interval(*limits)
            case "arange":
                return Interval(0, max(most(op.result.shape[0]) - 1, 0))
            case "alloc":
                self._stored.setdefault(op.result, None)
                return None
            case "load":
                return self._load(op)
            case "copy":
                return self.tile(op.operands[0])
            case "gather" | "lookup" | "dynamic_slice":
                table = self.tile(op.operands[0])
                return table and Interval(*table.hull())
            case "dynamic_update":
                old, _, new = map(self.tile, op.operands)
                return old and new and _overall(old) | _overall(new)
            case "view":
                source = self.tile(op.operands[0])
                assert source is not None
                return transfer.through_window(
                    source, op.operands[0].shape, op.window, self.indices
                )
        assert is_elementwise(op)
        if op.name == "primitive" and op.attrs["kind"] == "copy":
            return self._limit(op, self.tile(op.operands[0]))
        if op.name in ("primitive", "guard"):
            return self._limit(op, None)
        operands = [self.tile(value) for value in op.operands]
        if op.name == "map" and op.attrs.get("wrap") and self.function.level == "tile":
            operands = [bounds and _coarse_if_large(bounds) for bounds in operands]
        return self._limit(op, transfer.elementwise(op, *operands))

    def _load(self, op: Op) -> Interval:
        buffer = op.operands[0]
        if buffer in self.constants:
            values, at = Interval.point(self.constants[buffer]), self.indices
            block = partial(transfer.through_window, values, buffer.shape, op.window)
            return columns.side_by_side([block(at | n) for n in self._abreast], op.result.shape)
        hull = None if buffer in self._changing else self._stored.get(buffer)
        return Interval(*hull) if hull else Interval.of(buffer.dtype)

    def _store(self, op: Op) -> None:
        buffer, value = op.operands[0], self.tile(op.operands[1])
        if may_fail(op):
            self.facts.unproved[op] = None
        if buffer in self._stored and value is not None:
            stored = Interval.of(buffer.dtype) if op.attrs.get("atomic") else value
            self._stored[buffer] = join(self._stored[buffer], stored.hull())

    def _limit(self, op: Op, exact: Interval | None) -> Interval:
        """The result's interval, and a note in `unproved` if it may be outside the op's limits."""
        dtype = op.result.dtype
        low, high = op.attrs.get("low", dtype.min), op.attrs.get("high", dtype.max)
        if exact is not None and most(low) <= exact.hull()[0] and exact.hull()[1] <= least(high):
            return exact
        low = max(least(low), dtype.min)
        high = max(low, min(most(high), dtype.max))
        if may_fail(op) and 0 not in op.result.shape:
            self.facts.unproved[op] = None
        return (
            Interval(low, high) if exact is None or op.attrs.get("wrap") else exact.clamp(low, high)
        )

    def factors(self, op: Op) -> list[Interval]:
        """The intervals of an integer `mma`'s a, b and zero points. A `fold` multiplies by one."""
        found = [interval for value in op.operands[1:] if (interval := self.tile(value))]
        if op.name == "fold":
            found = [Interval(*found[0].hull())]
        elif len(op.operands[1].shape) > 2:
            found[:2] = transfer.side_by_side(
                found[0], found[1], tuple(map(most, op.operands[1].shape))
            )
        return found + [Interval.point(n) for n in (0, 1, 0, 0)[len(found) :]]

    def add(self, op: Op, total: Sum) -> Sum:
        terms = self.most(terms_of(op))
        if op.name == "mma":
            self.facts.multiplies += terms * prod(map(self.most, op.result.shape))
        if op.result.dtype.is_float:
            return total._replace(terms=total.terms + terms)
        a, b, zero_a, zero_b = factors = self.factors(op)
        hulls = [factor.hull() for factor in factors]
        before = self.facts.operands.get(op, hulls)
        self.facts.operands[op] = tuple(join(x, y) or x for x, y in zip(hulls, before, strict=True))
        if samples := outliers.samples(b, zero_b, len(self._abreast)):
            self.facts.samples.setdefault(op, []).extend(samples)
        a, b, count = a - zero_a, b - zero_b, 0 if 0 in op.result.shape else terms
        if self.weighs and count:
            left, right = a.magnitudes(), b.magnitudes()
            acc, weight = total.chain.acc, product_sum(left, right, terms).magnitude() / terms
            self.facts.weights[acc] = max(self.facts.weights.get(acc, 0), weight)
        added = product_sum(a, b, count)
        added = added | Interval.point(0) if is_dynamic(terms_of(op)) else added
        return Sum(total.chain, total.products + added, total.terms + terms)

    def drain(self, op: Op, total: Sum) -> Interval | None:
        init = total.chain.init
        exact = init + total.products if init else None
        for acc in total.chain.accs:
            old = self.facts.totals.get((acc, op), Total(acc, 0, None, None))
            self.facts.totals[acc, op] = Total(
                acc,
                max(old.terms, total.terms),
                join(old.hull, exact.hull() if exact else None),
                join(old.products, total.products.hull() if exact else None),
                max(old.reach, init.magnitude() if init else 0),
            )
        return exact and self._limit(op, exact)

    def repeat(self, loop: Op, count: int, carried: States, body: Body[State]) -> States:
        for done in range(1, count + 1):
            multiplies, after = self.facts.multiplies, body(carried)
            if all(map(_settled, carried, after)):
                self.facts.multiplies += (self.facts.multiplies - multiplies) * (count - done)
                return [_extended(a, b, count - done) for a, b in zip(carried, after, strict=True)]
            if done >= _MOST_ITERATIONS and loop.is_dynamic:
                problem = f"this loop may run {count:,} times, too many to follow its accumulators"
                advice = "drain each one in every iteration or in none, or give a lower limit"
                raise CapacityError(loop.location.explain(f"{problem}; {advice}"))
            if done >= _EXACT_ITERATIONS:
                after = list(map(partial(_widened, loop), loop.results, carried, after))
            carried = after
        return carried


def _widened(loop: Op, value: Value, before: State, after: State) -> State:
    if isinstance(before, Sum) and isinstance(after, Sum) and loop.is_dynamic:
        chain = after.chain
        if chain.init and not _settled(before.chain.init, chain.init):
            init = chain.init | Interval.of(value.dtype)
            return after._replace(chain=Chain(chain.acc, init, *chain.accs))
    return Interval.of(value.dtype) if isinstance(after, Interval) else after


def _coarse_if_large(bounds: Interval) -> Interval:
    """Each element's bounds would take much memory, for a result that may wrap anyway."""
    return Interval(*bounds.hull()) if bounds.low.size > columns.FEW_ELEMENTS else bounds


def _settled(before: State, after: State) -> bool:
    """Whether a carried state has reached a fixed point, or is a sum that grows linearly."""
    if isinstance(before, Sum) and isinstance(after, Sum):
        if before.chain is after.chain:
            return True
        same = before.chain.accs == after.chain.accs and before.terms == after.terms
        starts = _settled(before.chain.init, after.chain.init)
        return same and starts and before.products.contains(after.products)
    return not isinstance(before, Interval) or (
        isinstance(after, Interval) and before.contains(after)
    )


def _extended(before: State, after: State, more: int) -> State:
    if not (isinstance(before, Sum) and isinstance(after, Sum) and before.chain is after.chain):
        return after
    if not more:
        return after
    ends = [(after.products.low, before.products.low), (after.products.high, before.products.high)]
    low, high = ((Interval.point(new) - Interval.point(old)).low for new, old in ends)
    products = after.products + Interval(low, high) * Interval.point(more)
    return Sum(after.chain, products, after.terms + (after.terms - before.terms) * more)


class _TooSlow(Exception):
    """Small blocks of large constants make too many iterations that all differ."""


class _Bounded(RangeWalk):
    _iterations = 0

    def step(self, op: Op) -> States:
        if not self.ranges:
            self._iterations = 0
        return super().step(op)

    def runs(self, op: Op, span: Span) -> Iterator[range]:
        outer, steps, count = self._abreast, span.values(self.indices), 0
        if self.function.level == "tile" and len(steps) > 1:
            count = columns.most_abreast(op, span.name, self.constants, self._by_element)
        if (count := count // len(outer)) < 2:
            yield from super().runs(op, span)
            return
        for run in (steps[n : n + count] for n in range(0, len(steps), count)):
            self._abreast = [at | {span.name: n} for at in outer for n in run]
            yield run
        self._abreast = outer

    def repeat(self, loop: Op, count: int, carried: States, body: Body[State]) -> States:
        self._iterations += 1
        if self._iterations > _PATIENCE:
            raise _TooSlow
        return super().repeat(loop, count, carried, body)


class _Coarse(RangeWalk):
    """Keeps one interval for each whole constant, so that all iterations are alike."""

    def __init__(self, function: Function, weighs: bool, limits: Limits | None) -> None:
        super().__init__(function, weighs, limits)
        integers = (pair for pair in self.constants.items() if not pair[0].dtype.is_float)
        self._stored |= {buffer: Interval.point(values).hull() for buffer, values in integers}
        self.constants, self._by_element = {}, set()


def find_ranges(function: Function, weighs: bool = False, limits: Limits | None = None) -> Facts:
    try:
        return _Bounded(function, weighs, limits).run()
    except _TooSlow:
        facts = _Coarse(function, weighs, limits).run()
    # The quick answer stands only if the exact one could not prove more.
    narrow = all(t.hull is None or i32.holds(*t.hull) for t in facts.totals.values())
    return facts if narrow and not facts.unproved else RangeWalk(function, weighs, limits).run()


class _GraphWalk(RangeWalk):
    """Adds the ops that only a graph has. All the elements of their results share one range."""

    def visit(self, op: Op) -> States:
        if op.result.dtype.is_float:
            return [None]
        if op.name == "quantize" or is_routine(op):
            return [Interval.of(op.result.dtype)]
        if not is_product(op) and op.name not in ("pad", "concat", "pool"):
            return super().visit(op)
        operands = [bounds for value in op.operands if (bounds := self.tile(value))]
        bounds = _sums(op, *operands) if is_product(op) else reduce(or_, map(_overall, operands))
        bounds = _pooled(op, bounds) if op.name == "pool" else bounds
        return [_overall(bounds).clamp(op.result.dtype.min, op.result.dtype.max)]


def _overall(bounds: Interval) -> Interval:
    return Interval(*bounds.hull())


def _pooled(op: Op, terms: Interval) -> Interval:
    if any(map(any, op.attrs["padding"])):
        terms |= Interval.point(identity(op.attrs["fn"], op.result.dtype))
    count = prod(op.attrs["sizes"]) if op.attrs["fn"] == "add" else 1
    return product_sum(terms, Interval.point(1), count)


def _sums(op: Op, init: Interval, a: Interval, b: Interval, *zeros: Interval) -> Interval:
    zero_a, zero_b = map(_overall, zeros or [Interval.point(0)] * 2)
    shape, terms = op.operands[2].shape, most(terms_of(op))
    if b.low.size > 1 and not is_dynamic(*shape) and (op.name == "conv" or len(shape) == 2):
        b = b.each(lambda bounds: np.broadcast_to(bounds, shape).reshape(shape[0], -1))
        b = b.each(np.transpose) if op.name == "conv" else b
    else:
        b = _overall(b)
    # Padding adds nothing, whatever the range of the pixels is.
    left = (_overall(a) - zero_a) | Interval.point(0)
    return _overall(init) + product_sum(left, b - zero_b, terms)


def _walked_to(graph: Function, *values: Value) -> RangeWalk:
    ops = tree(*values, stop=lambda op: op.result.dtype.is_float)
    (walk := _GraphWalk(replace(graph, body=Block((), tuple(ops), ())))).run()
    return walk


def hull_in(graph: Function, value: Value) -> Hull:
    return (_walked_to(graph, value).tile(value) or Interval.of(value.dtype)).hull()


def unproved_among(function: Function, steps: Sequence[Op]) -> list[Op]:
    if function.level == "graph":
        facts = _walked_to(function, *(op.result for op in steps)).facts
    else:
        verify(function)
        facts = find_ranges(function)
    return [op for op in steps if op in facts.unproved]
