"""Finds the loop-carried variables of a sequential loop.

Tiles and accumulators become parameters of the loop. An integer must be an induction variable,
which advances by a constant step. Any other change has the first iteration peeled off.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from augend.ir import ZERO, Block, Index, Span, Type, Value
from augend.ir.builder import loop_ranges
from augend.ir.index import Symbol, combine
from augend.ir.sizes import symbols_of
from augend.ir.window import broadcasts_to
from augend.lang.arithmetic import common_type, converted, symbolic
from augend.lang.loop_indices import LoopIndex, as_kernel_value
from augend.lang.scopes import (
    Leaf,
    LoopCarried,
    Scope,
    Unavailable,
    join_chains,
    leaves,
    peeked,
    read_variable,
    same_structure,
    with_leaves,
    with_value,
)
from augend.lang.source import assigned_names
from augend.lang.trace import Split, Trace, current, refusal
from augend.lang.values import Out, Symbolic, Tile, is_number
from augend.numerics.dtypes import i64

Finisher = Callable[[Iterator[Value]], Any]
"""Gives a variable's value after its loop, taking what it needs from the loop's results."""

LiveOut = set[tuple[ast.For, str, Index]]
"""(Loop, variable, end of a part) for each variable that an earlier attempt found live-out."""


class Leave(Exception):
    """`break`, `continue` or `return`."""

    def __init__(self, keyword: str, value: Any = None) -> None:
        self.keyword, self.value = keyword, value


class Restart(Exception):
    """Asks for the whole capture again, as a variable of a finished loop is live-out after all."""


class RetryWithGuesses(Exception):
    """Asks for a loop to be captured again, now that more of its variables have been guessed."""


@dataclass
class Guesses:
    """What earlier attempts at a loop have found out about its variables."""

    steps: dict[str, list[int]] = field(default_factory=dict)
    """How far each of a variable's integers advances in an iteration."""
    types: dict[str, Type] = field(default_factory=dict)
    """The tile that a variable is carried as, in a loop from which no iteration can be peeled."""


class LoopPart:
    """Several iterations of a sequential loop, captured as one `for`."""

    def __init__(
        self,
        trace: Trace,
        live_out: LiveOut,
        node: ast.For,
        scope: Scope,
        span: Span,
        guesses: Guesses,
    ) -> None:
        self.trace, self.builder, self.live_out = trace, trace.builder, live_out
        self.node, self.scope, self.span = node, scope, span
        self.steps, self.types = guesses.steps, guesses.types
        self.make_tiles()
        self.outer_ranges = self.builder.ranges
        self.before = dict(scope.variables)
        self.inits: list[Value] = []
        self.params: list[Value] = []
        self.yields: list[Value] = []

    def make_tiles(self) -> None:
        """Converts each variable that has a guessed type, if that loses nothing."""
        for name, wanted in self.types.items():
            if _fits(peeked(variable := self.scope.variables[name]), wanted):
                self.scope.variables[name] = as_tile(read_variable(variable), wanted)

    def capture(self, body: Callable[[Index], None]) -> None:
        def iteration() -> None:
            body(Index.of(self.span.name))
            self.make_tiles()

        names = assigned_names(self.node)
        done = Index.of(self.span.name) - self.span.start
        with self.builder.within(loop_ranges([self.span], self.builder.ranges)):
            entering = {name: self.entering(name, done) for name in names if name in self.before}
            self.scope.variables.update(entering)
            try:
                self.ops = self.builder.block((), iteration).ops
            except Leave:
                raise self.peel(self.span.start + 1) from None
            ends, finishers = self.scope.variables, {}
            for name in names:
                old = entering.get(name)
                if old is not None and (old.was_read or self.is_live_out(name, old, ends[name])):
                    finishers[name] = self.carry(name, old.value, peeked(ends[name]), done)
                elif name in ends and ends[name] is not old:
                    finishers[name] = self.leftover(name, ends[name])
        block = Block(tuple(self.params), self.ops, tuple(self.yields))
        results = iter(self.builder.close_loop([self.span], self.inits, block))
        self.scope.variables = self.before | {n: finish(results) for n, finish in finishers.items()}

    def peel(self, at: Index, name: str = "") -> Exception:
        """The request to capture the iterations before `at` apart from the rest."""
        if isinstance(self.span.name, Symbol):
            problem = (
                f"{name} must have one type and shape before the loop and after each iteration"
                if name
                else "no iteration can leave it"
            )
            return refusal(f"the length of this loop is known only at run time, so {problem}")
        with self.builder.within(self.outer_ranges):
            return Split(self.span.name, self.trace.decide(at))

    def advanced(self, name: str, count: Index) -> list[Leaf]:
        """A variable's leaves from before the loop, its integers advanced by `count` iterations."""
        old = leaves(peeked(self.before[name]))
        steps = self.steps.get(name, [0] * len(old))
        return [
            self.builder.simplify(leaf + count * step) if isinstance(leaf, Index) else leaf
            for leaf, step in zip(old, steps, strict=True)
        ]

    def entering(self, name: str, done: Index) -> LoopCarried:
        """A variable's value at the top of the body, after `done` iterations."""
        new = (
            leaf if isinstance(leaf, Index) else with_value(leaf, Value(leaf.value.type))
            for leaf in self.advanced(name, done)
        )
        return LoopCarried(with_leaves(peeked(self.before[name]), new))

    def key(self, name: str) -> tuple[ast.For, str, Index]:
        """Symbols get new names in each attempt, and a loop that has one has only one part."""
        return self.node, name, ZERO if isinstance(self.span.name, Symbol) else self.span.stop

    def is_live_out(self, name: str, old: LoopCarried, end: Any) -> bool:
        """Whether a variable that the body only writes is carried for the code after the loop."""
        tiles_only = not any(isinstance(leaf, Index) for leaf in leaves(old.value))
        wanted = self.key(name) in self.live_out
        return wanted and tiles_only and same_structure(old.value, peeked(end))

    def carry(self, name: str, entered: Any, left: Any, done: Index) -> Finisher:
        """Makes a variable loop-carried, from its values on entering and leaving the body."""
        if not same_structure(entered, left):
            raise self.guess_type(name, left)
        read_variable(self.before[name])
        expected = self.advanced(name, done + 1)
        for due, param, leaf in zip(expected, leaves(entered), leaves(left), strict=True):
            if isinstance(due, Index) or isinstance(param, Index) or isinstance(leaf, Index):
                if isinstance(leaf, Index) and due != self.builder.simplify(leaf):
                    raise self.guess_steps(name, left)
                continue
            join_chains(param, leaf)
            self.inits.append(due.value)
            self.params.append(param.value)
            self.yields.append(leaf.value)

        def finish(results: Iterator[Value]) -> Any:
            final = self.advanced(name, combine("max", self.span.stop - self.span.start, ZERO))
            new = (x if isinstance(x, Index) else with_value(x, next(results)) for x in final)
            return with_leaves(entered, new)

        return finish

    def guess_type(self, name: str, left: Any) -> Exception:
        """A start such as `total = 0` takes the type that the first iteration gives it."""
        if isinstance(self.span.name, Symbol):
            for value in (before := peeked(self.before.get(name)), left):
                if isinstance(value, Unavailable):
                    value.explain(name)
            wanted = tile_type(before, left)
            is_new = wanted is not None and wanted != self.types.get(name)
            if wanted and is_new and self.is_outside(map(Index.of, wanted.shape), self.span.name):
                self.types[name] = wanted
                self.steps.pop(name, None)
                return RetryWithGuesses()
        return self.peel(self.span.start + 1, name)

    def is_outside(self, indices: Iterable[Index], *hidden: str) -> bool:
        """Whether they mention none of the integers that the body reads, nor a `hidden` name."""
        own = {*hidden, *(op.attrs.get("binds") for op in self.ops)}
        return own.isdisjoint(symbols_of(indices))

    def guess_steps(self, name: str, left: Any) -> Exception:
        """Takes the first iteration's change as the step. If that was tried, it is no induction."""
        first = {self.span.name: self.span.start}
        steps = [
            new.substitute(first) - old
            if isinstance(old, Index) and isinstance(new, Index)
            else ZERO
            for old, new in zip(leaves(peeked(self.before[name])), leaves(left), strict=True)
        ]
        if name in self.steps or not all(step.is_constant for step in steps):
            return self.guess_type(name, left)
        self.steps[name] = [step.constant for step in steps]
        return RetryWithGuesses()

    def leftover(self, name: str, end: Any) -> Finisher:
        """What the last iteration leaves in a variable that is not carried."""
        last, parts = self.span.stop - 1, leaves(end)
        indices = [leaf for leaf in parts if isinstance(leaf, Index)]
        runs = (self.span.stop - self.span.start).bounds(self.outer_ranges)[0] > 0
        is_known = len(indices) == len(parts) and self.is_outside(indices)
        if runs and is_known and not isinstance(end, Unavailable):
            final = (index.substitute({self.span.name: last}) for index in indices)
            return lambda _: with_leaves(end, final)
        if self.key(name) in self.live_out:
            is_open = isinstance(self.span.name, Symbol)
            raise self.guess_type(name, peeked(end)) if is_open else self.peel(last, name)

        def restart(name: str) -> NoReturn:
            self.live_out.add(self.key(name))
            raise Restart

        return lambda _: Unavailable(restart)


def tile_type(start: Any, later: Any) -> Type | None:
    """The type in which a variable can hold both values, where only a call decides which it has."""
    if isinstance(later, Symbolic):
        # Integers are exact, so a wider type changes no result.
        are_integers = all(isinstance(x, Symbolic) and x.dtype.is_integer for x in (start, later))
        dtype = common_type([start, later]) if are_integers else later.dtype
        wanted = Type("tile", dtype, later.shape)
    else:
        wanted = Type("tile", i64, ())
    return wanted if _fits(start, wanted) and _fits(later, wanted) else None


def as_tile(value: Any, wanted: Type) -> Tile:
    given = value if is_number(value) else symbolic(value)
    return Tile(current().builder.spread(converted(given, wanted.dtype), wanted.shape))


def _fits(value: Any, wanted: Type) -> bool:
    """Whether a number or an array, which is only read, can be held as a tile of that type."""
    value = symbolic(value) if isinstance(value, np.generic) else as_kernel_value(value)
    if isinstance(value, Out) or not (isinstance(value, Symbolic | LoopIndex) or is_number(value)):
        return False
    is_kept = common_type([value, Tile(Value(wanted))]) is wanted.dtype
    return is_kept and broadcasts_to(getattr(value, "shape", ()), wanted.shape)
