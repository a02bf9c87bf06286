"""The terms, range and rounding error of sums that are made in several pieces, as in split-K.

A piece is the result of one accumulator, product or reduction. Pieces are joined into one sum by
atomic stores, initial values, plain additions, or a reduction of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import count
from math import ceil, log1p, prod
from typing import NamedTuple

from augend.analysis import transfer
from augend.analysis.accumulation import ERROR_UNIT, AccumulationWalk, Contents, Partial, States
from augend.analysis.chains import families
from augend.analysis.ranges import Hull
from augend.ir import Block, Location, Op, Value
from augend.ir.expressions import constant_of
from augend.ir.ops import terms_of
from augend.ir.partial_sums import Flow, destination, is_addition
from augend.ir.sizes import most
from augend.numerics.floats import FORMATS, contains
from augend.numerics.intervals import Interval


class Growth(NamedTuple):
    """A float piece's error, as the sum of log(1 + u): a fixed part, and a part for each term."""

    start: float = 0
    per_term: float = 0


class Whole(NamedTuple):
    """A split sum. `steps` are the ops that a term can go through, and `totals` those that give the
    running total, with its range. One that is only a repeated addition has no name, but a
    `place`."""

    terms: int
    growth: float
    steps: frozenset[Op]
    totals: dict[Op, Hull]
    place: Location | None


def _units(growth: float) -> int:
    return ceil(growth / ERROR_UNIT)


def _rounding(op: Op) -> int:
    """What an elementwise op or an atomic store adds to the error."""
    dtype = destination(op).dtype
    if not dtype.is_float or op.attrs.get("fn") in ("neg", "where", "abs", "max", "min"):
        return 0
    source = op.operands[0].dtype
    if op.name == "cast" and source.is_float and contains(dtype, source):
        return 0
    return _units(log1p(FORMATS[dtype].unit * (1 + bool(op.attrs.get("truncate")))))


def _own_error(value: Value) -> int:
    """The error of a single term: that of the op that computes it, and of the casts after that."""
    op = value.made_by("view", "cast", "map")
    if op is None or not value.dtype.is_float:
        return 0
    earlier = 0 if op.name == "map" else _own_error(op.operands[0])
    return earlier + (0 if op.name == "view" else _rounding(op))


def within(hull: Hull, limits: Hull) -> Hull:
    low, high = (min(max(end, limits[0]), limits[1]) for end in hull)
    return low, high


def _negated(state: Partial) -> Partial:
    return state._replace(low=-state.high, high=-state.low)


def _joins(op: Op, a: Partial, b: Partial) -> bool:
    """Whether an addition continues a sum. Adding a bias does not."""
    return (a.has_piece and b.has_piece) or op in a.steps or op in b.steps


class SplitWalk(AccumulationWalk):
    """Follows the float sums if given their pieces' `growths`, and else the integer ones.

    From range analysis, `hull_of` bounds any integer value, and `products_of` what a piece adds.
    """

    def __init__(
        self,
        flow: Flow,
        growths: Mapping[str, Growth] | None = None,
        hull_of: Callable[[Value], Hull] = lambda value: (0, 0),
        products_of: Callable[[Op], Hull] = lambda op: (0, 0),
    ) -> None:
        function, ops = flow.function, list(flow.function.body.walk())
        self._is_float = growths is not None
        self.values = {v for v in flow.with_sources() if v.dtype.is_float == self._is_float}
        read = {op.operands[0] for op in ops if op.name == "load" or op.attrs.get("atomic")}
        stored = {op.operands[0] for op in ops if op.name == "store"}
        super().__init__(function, read & stored & self.values)
        self.flow, self.growths = flow, growths or {}
        self.hull_of, self.products_of = hull_of, products_of
        family_of, accs = families(function), (op for op in ops if op.name == "acc")
        self._chain_names = {v: flow.names[op] for op in accs for v in family_of.get(op.result, ())}
        self.hulls: dict[Value, Hull] = {}
        self.totals: dict[Op, Partial] = {}
        self._terms: dict[Value, Partial] = {}
        for param in function.params:
            self._allocate(param.value)
        self.block(function.body, ())

    def _allocate(self, buffer: Value) -> None:
        if buffer in self.followed:
            self.memory[buffer] = Contents(buffer.shape, self._term(buffer), self.doubts)

    def _term(self, value: Value) -> Partial:
        if value not in self._terms:
            low, high = self.hull_of(value) if value.dtype.is_integer else (0, 0)
            self._terms[value] = Partial(error=_own_error(value), low=low, high=high)
        return self._terms[value]

    def block(self, block: Block, arguments: States) -> States:
        self._widen_hulls(block.params, arguments)
        return super().block(block, arguments)

    def step(self, op: Op) -> States:
        used = (value for part in op.walk() for value in (*part.results, *part.operands))
        if op.blocks and self.values.isdisjoint(used):
            return [self._term(result) for result in op.results]
        states = super().step(op)
        self._widen_hulls(op.results, states)
        return states

    def _widen_hulls(self, values: Sequence[Value], states: States) -> None:
        for value, state in zip(values, states, strict=True):
            if value.type.kind == "tile" and value.dtype.is_integer:
                low, high = self.hulls.get(value, (state.low, state.high))
                self.hulls[value] = min(low, state.low), max(high, state.high)

    def visit(self, op: Op) -> States:
        if op.name == "alloc":
            self._allocate(op.result)
        elif op.name == "store":
            if op.operands[0] in self.followed and op.window.size:
                self._store(op)
        elif op.results and op.result in self.values and 0 not in op.result.shape:
            return [self._noted(op, self._limited(op, self._result(op)))]
        return [self._term(result) for result in op.results]

    def _operand(self, op: Op, value: Value) -> Partial:
        return self.states[value] if value in self.flow.addends[op] else self._term(value)

    def _result(self, op: Op) -> Partial:
        addends = self.flow.addends[op]
        if op in self.flow.sums:
            return self._whole_piece(op)
        if not addends or (op.name == "load" and addends[0] not in self.followed):
            return self._term(op.result)
        if op.name == "load":
            return self.read(op)
        if op.name in ("acc", "mma", "fold", "drain"):
            return self._chain(op)
        if is_addition(op):
            a, b = (self._addend(op, value) for value in op.operands)
            return self._added(op, a, _negated(b) if op.attrs["fn"] == "sub" else b)
        if op.name in ("pad", "concat") or op.attrs.get("fn") == "where":
            addends = op.operands[op.name == "map" :]
        state = reduce(Partial.join, (self._operand(op, value) for value in addends))
        if op.name in ("map", "cast"):
            state = self._after(op, state)
        if op.result.dtype.is_integer and op.attrs.get("fn") in ("neg", "mul", "shl"):
            factors = (self._operand(op, value) for value in op.operands)
            scaled = transfer.elementwise(op, *(Interval(x.low, x.high) for x in factors))
            assert scaled is not None
            low, high = scaled.hull()
            return state._replace(low=low, high=high)
        return state

    def _after(self, op: Op, state: Partial) -> Partial:
        is_step = state.steps or op in self.flow.recurrent
        steps = state.steps | {op} if is_step else state.steps
        is_bare = state.is_bare and op.name == "cast"
        return state._replace(error=state.error + _rounding(op), steps=steps, is_bare=is_bare)

    def _added(self, op: Op, a: Partial, b: Partial) -> Partial:
        joined = self._after(op, a.join(b))
        return joined._replace(
            terms=a.terms + b.terms,
            low=a.low + b.low,
            high=a.high + b.high,
            is_split=joined.is_split or _joins(op, a, b),
        )

    def _addend(self, op: Op, value: Value) -> Partial:
        """What is added in every iteration counts as a term. A bias or initial value does not."""
        state = self._operand(op, value)
        is_term = op in self.flow.recurrent and value not in self.flow.partial
        return state._replace(terms=1) if is_term and constant_of(value) != 0 else state

    def _store(self, op: Op) -> None:
        if not op.attrs.get("atomic"):
            self.write(op, lambda _: self._operand(op, op.operands[1]))
            return
        new = self._addend(op, op.operands[1])
        # In another order, any of the others may land before this one.
        new = new._replace(low=min(new.low, 0), high=max(new.high, 0))

        def added(old: Partial) -> Partial:
            error, unordered = max(old.error, new.error), old.unordered + _rounding(op)
            total = self._added(op, old, new)
            total = total._replace(error=error, unordered=unordered, is_split=True)
            self._note(op, total)
            return total

        self.write(op, added)

    def _chain(self, op: Op) -> Partial:
        state = self._operand(op, op.operands[0])
        if op.name == "acc":
            return state._replace(steps=state.steps | {op}, is_split=state.has_piece)
        if op.name == "drain":
            low, high = self.products_of(op)
            is_named = not op.attrs.get("wrap")
            state = state._replace(low=state.low + low, high=state.high + high)
            return state._replace(steps=state.steps | {op}, has_piece=is_named, is_bare=True)
        terms, growth = (
            self.most(terms_of(op)),
            self.growths.get(self._chain_names[op.result], Growth()),
        )
        if op.name == "fold" and (pieces := self._operand(op, op.operands[1])).has_piece:
            joined = state.join(pieces)._replace(low=state.low, high=state.high, is_split=True)
            state = joined._replace(terms=state.terms + terms * (pieces.terms - 1))
        error = max(state.error, _units(growth.start)) + terms * _units(growth.per_term)
        return state._replace(terms=state.terms + terms, error=error)

    def _whole_piece(self, op: Op) -> Partial:
        """The state of a piece that is a single op: a reduction, or a graph's product."""
        own, addends = self.flow.sums[op], self.flow.addends[op]
        shape = own.operands[0].shape
        terms = prod(shape[n] for n in own.attrs["axes"]) if own.name == "reduce" else terms_of(own)
        terms, (low, high) = most(terms), self.products_of(op)
        growth = self.growths.get(self.flow.names[op], Growth())
        error = _units(growth.start + terms * growth.per_term)
        piece = Partial(terms, error, 0, low, high, frozenset({op}), True, is_bare=True)
        if op is not own or not addends or not (first := self.states[addends[0]]).has_piece:
            return piece
        return piece._replace(
            terms=first.terms * terms if op.name == "reduce" else first.terms + terms,
            error=first.error + error,
            steps=first.steps | {op},
            is_split=True,
        )

    def _limited(self, op: Op, state: Partial) -> Partial:
        """A sum that may still be growing keeps its exact range, whatever its type holds."""
        dtype = op.result.dtype
        if dtype.is_float or op.result.type.kind != "tile":
            return state
        if op.attrs.get("wrap"):
            fits = dtype.holds(state.low, state.high)
            return state if fits else state._replace(low=dtype.min, high=dtype.max)
        if state.is_split or not state.steps.isdisjoint(self.flow.recurrent):
            return state
        low, high = within((state.low, state.high), self.hull_of(op.result))
        return state._replace(low=low, high=high)

    def _noted(self, op: Op, state: Partial) -> Partial:
        """Records a running total. For floats that includes the ops after the sum."""
        is_rounded = state.is_bare and op in self.flow.late_roundings
        is_exact_tile = op.result.type.kind == "tile" and not op.attrs.get("wrap")
        if not (is_exact_tile and (state.is_split or is_rounded)):
            return state
        if op.result.dtype.is_float:
            is_total = op.name in ("map", "cast", "drain") or op in self.flow.names
        elif op.name == "map":
            is_total = is_addition(op) and _joins(op, *(self._operand(op, v) for v in op.operands))
        else:
            is_total = op.name == "drain" or op in self.flow.names
        if is_total:
            self._note(op, state)
        return state

    def _note(self, op: Op, state: Partial) -> None:
        self.totals[op] = self.totals.get(op, state).join(state)

    def _labels(self, state: Partial) -> set[str | Location]:
        """The names and locations that identify a sum, even if its loops have been split apart."""
        names = self.flow.names if state.has_piece else {}
        places = (op.location for op in state.steps & self.flow.recurrent)
        return {*places, *(names[op] for op in state.steps if op in names)}

    def wholes(self) -> dict[str, Whole]:
        """The split sums, by each piece's name. Sums that share a piece are merged."""
        groups: list[tuple[set[str | Location], list[Op]]] = []
        for op, state in self.totals.items():
            labels = self._labels(state)
            met = [group for group in groups if not labels.isdisjoint(group[0])]
            groups = [group for group in groups if labels.isdisjoint(group[0])]
            totals = [*(total for _, own in met for total in own), op]
            groups.append((labels.union(*(own for own, _ in met)), totals))
        found, taken = dict[str, Whole](), set(self.flow.names.values())
        stem = "sum" if self._is_float else "integer_sum"
        unused = (name for n in count(1) if (name := f"{stem}_{n}".removesuffix("_1")) not in taken)
        for labels, totals in groups:
            state = reduce(Partial.join, (self.totals[op] for op in totals))
            hulls = {op: (self.totals[op].low, self.totals[op].high) for op in totals}
            names = [label for label in labels if isinstance(label, str)]
            place = None if names else totals[0].location
            whole = Whole(state.terms, state.error * ERROR_UNIT, state.steps, hulls, place)
            found |= dict.fromkeys(names or [next(unused)], whole)
        return found


def running_totals(flow: Flow) -> dict[Op, list[str]]:
    """The ops that give a split sum's running total, with the sum's names in the report."""
    found: dict[Op, list[str]] = {}
    for floats in filter(flow.is_split, (False, True)):
        for name, whole in SplitWalk(flow, {} if floats else None).wholes().items():
            for op in whole.totals:
                found.setdefault(op, []).append(name)
    return found
