"""Writes one LLVM function as text: names, blocks, counted loops and index arithmetic."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import takewhile
from operator import mul
from typing import Any, NamedTuple

from augend.ir import Index
from augend.ir.index import Atom, is_dimension

_INDEX_OPS = {"*": "mul", "<": "icmp slt", "==": "icmp eq"}


class Reg(NamedTuple):
    """An LLVM value and its type."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def word(number: int) -> Reg:
    return Reg("i64", str(number))


class _Loop(NamedTuple):
    """A loop that is being written. Lines added to `before` go into its preheader."""

    before: list[str]
    known: ChainMap[Hashable, Any]
    trips: Index

    def is_invariant(self, index: Index) -> bool:
        return all(is_dimension(name) or name in self.known for name in index.variables())


class Code:
    def __init__(self, declarations: dict[str, str]) -> None:
        self.declarations = declarations
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.label = "entry"
        self.known: ChainMap[Hashable, Any] = ChainMap()
        """Values computed in dominating blocks, for `once` to reuse, and loop counters by name."""
        self.dimension: Callable[[str], Reg]
        """Gives a dimension's value. The function's `Frame` sets it."""
        self._count = 0
        self._numbers: dict[Hashable, int] = {}
        """They stand for the keys of `once`, which are too slow to hash again for each scope."""
        self._loops: list[_Loop] = []
        self._depths: dict[str, int] = {}
        """How many loops are around each value's definition."""

    def fresh(self, stem: str = "%v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, type: str, instruction: str) -> Reg:
        name = self.fresh()
        self.lines.append(f"  {name} = {instruction}")
        self._depths[name] = len(self._loops)
        return Reg(type, name)

    def let_at_entry(self, type: str, instruction: str) -> Reg:
        name = self.fresh()
        self.prologue.append(f"  {name} = {instruction}")
        return Reg(type, name)

    def binary(self, opcode: str, a: Reg, b: Reg) -> Reg:
        return self.let(a.type, f"{opcode} {a}, {b.name}")

    def convert(self, opcode: str, value: Reg, type: str) -> Reg:
        return value if value.type == type else self.let(type, f"{opcode} {value} to {type}")

    def select(self, condition: Reg, a: Reg, b: Reg) -> Reg:
        return self.let(a.type, f"select {condition}, {a}, {b}")

    def call(self, type: str, function: str, *arguments: Reg) -> Reg:
        types = ", ".join(argument.type for argument in arguments)
        self.declarations.setdefault(function, f"declare {type} @{function}({types})")
        text = f"call {type} @{function}({', '.join(map(str, arguments))})"
        if type == "void":
            self.do(text)
            return Reg(type, "")
        return self.let(type, text)

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        number = self._numbers.setdefault(key, len(self._numbers))
        for scope in self.known.maps:
            if number in scope:
                return scope[number]
        made = self.known[number] = make()
        return made

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def loop(
        self,
        start: Index | int,
        stop: Index | int,
        body: Callable[[Index, Sequence[Reg]], Sequence[Reg] | None],
        carried: Sequence[Reg] = (),
        name: str = "",
        unroll: int = 1,
    ) -> Sequence[Reg]:
        """Emits `body(index, carried)` in a loop, and returns what the last iteration gives.

        A loop of at most `unroll` iterations is unrolled.
        """
        start, stop = Index.of(start), Index.of(stop)
        trips = stop - start
        if trips.is_constant and trips.constant <= 0:
            return carried
        if trips.is_constant and trips.constant <= unroll and not name:
            for step in range(trips.constant):
                carried = body(start + step, carried) or ()
            return carried
        name = name or self.fresh("#")
        first, end = self.index(start), self.index(stop)
        before, head, after = self.label, self.fresh("loop"), self.fresh("done")
        hoisted_at, loop = len(self.lines), _Loop([], self.known, trips)
        if trips.is_constant:
            self.do(f"br label %{head}")
        else:
            runs = self.let("i1", f"icmp slt {first}, {end.name}")
            self.do(f"br {runs}, label %{head}, label %{after}")
        self.start(head)
        phis_at = len(self.lines)
        counter, *inside = (Reg(value.type, self.fresh()) for value in (first, *carried))
        self._loops.append(loop)
        self._depths |= {phi.name: len(self._loops) for phi in inside}
        with self.scope():
            self.known[name] = counter
            results = body(Index.of(name), inside) or ()
        self._loops.pop()
        following = self.binary("add nsw", counter, word(1))
        again = self.let("i1", f"icmp ne {following}, {end.name}")
        self.do(f"br {again}, label %{head}, label %{after}")
        self.lines[phis_at:phis_at] = [
            f"  {phi.name} = phi {phi.type} [{old.name}, %{before}], [{new.name}, %{self.label}]"
            for phi, old, new in zip(
                (counter, *inside), (first, *carried), (following, *results), strict=True
            )
        ]
        self.lines[hoisted_at:hoisted_at] = loop.before
        last = self.label
        self.start(after)
        if trips.is_constant:
            return results
        return [
            self.let(old.type, f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{last}]")
            for old, new in zip(carried, results, strict=True)
        ]

    def repeats(self, index: Index) -> Index:
        """How many times running the enclosing loops come here with the same value of `index`."""
        inner = takewhile(lambda loop: loop.is_invariant(index), reversed(self._loops))
        return reduce(mul, (loop.trips for loop in inner), Index(1))

    def when(
        self, condition: Index, then: Callable[[], None], other: Callable[[], None] | None = None
    ) -> None:
        """A `branch` on whether an index is not 0."""
        self.branch(self.let("i1", f"icmp ne {self.index(condition)}, 0"), then, other)

    def branch(
        self,
        condition: Reg,
        then: Callable[[], None],
        other: Callable[[], None] | None = None,
        rare: bool = False,
    ) -> None:
        yes, no, after = self.fresh("then"), self.fresh("else"), self.fresh("joined")
        weights = ', !prof !{!"branch_weights", i32 1, i32 100000}' if rare else ""
        self.do(f"br {condition}, label %{yes}, label %{no if other else after}{weights}")
        for label, body in ((yes, then), (no, other)):
            if body:
                self.start(label)
                with self.scope():
                    body()
                self.do(f"br label %{after}")
        self.start(after)

    def choose(
        self, condition: Reg, *arms: Callable[[], Sequence[Reg]], rare: bool = False
    ) -> list[Reg]:
        """A `branch` whose two arms give values."""
        ends: list[list[tuple[Reg, str]]] = []

        def run(arm: Callable[[], Sequence[Reg]]) -> None:
            ends.append([(value, self.label) for value in arm()])

        self.branch(condition, lambda: run(arms[0]), lambda: run(arms[1]), rare)
        return [
            self.let(a.type, f"phi {a.type} [{a.name}, %{yes}], [{b.name}, %{no}]")
            for (a, yes), (b, no) in zip(*ends, strict=True)
        ]

    def index(self, index: Index) -> Reg:
        if index.is_constant:
            return word(index.constant)
        total: Reg = self.once(index - index.constant, lambda: self._sum(index))
        return self.binary("add", total, word(index.constant)) if index.constant else total

    def _sum(self, index: Index) -> Reg:
        parts = [
            self._atom(atom) if factor == 1 else self.binary("mul", self._atom(atom), word(factor))
            for atom, factor in index.terms
        ]
        total = parts[0]
        for part in parts[1:]:
            total = self.binary("add", total, part)
        return total

    def _atom(self, atom: Atom) -> Reg:
        if isinstance(atom, str):
            counter: Reg = self.dimension(atom) if is_dimension(atom) else self.known[atom]
            return counter
        left, right = self.index(atom.left), self.index(atom.right)
        if atom.kind in ("min", "max"):
            return self.call("i64", f"llvm.s{atom.kind}.i64", left, right)
        if atom.kind in ("//", "%"):
            # LLVM rounds toward zero; the divisor is positive, so only negative values differ.
            rest = self.binary("srem", left, right)
            correction = self.binary("and", self.binary("ashr", rest, word(63)), right)
            rest = self.binary("add", rest, correction)
            if atom.kind == "%":
                return rest
            return self.binary("sdiv exact", self.binary("sub", left, rest), right)
        type = "i64" if atom.kind == "*" else "i1"
        result = self.let(type, f"{_INDEX_OPS[atom.kind]} {left}, {right.name}")
        return self.convert("zext", result, "i64")

    def offset(self, pointer: Reg, index: Index) -> Reg:
        """`pointer` plus bytes. The constant comes last, so that it becomes a displacement."""
        moving = index - index.constant
        if not moving.is_constant:
            pointer = self.once((pointer, moving), lambda: self._add_hoisted(pointer, moving))
        if not index.constant:
            return pointer
        return self.let("ptr", f"getelementptr i8, {pointer}, i64 {index.constant}")

    def _add_hoisted(self, pointer: Reg, index: Index) -> Reg:
        """Adds `index` to a pointer, hoisting and freezing the terms that are loop-invariant.

        Without `freeze`, LLVM's strength reduction tries every way to regroup them, which takes
        nearly as long as all the rest of its work on a model.
        """
        if self._depths.get(pointer.name, 0) < len(self._loops):
            loop = self._loops.pop()
            terms = (Index(0, {atom: factor}) for atom, factor in index.terms)
            fixed = sum(filter(loop.is_invariant, terms), Index())
            if not fixed.is_constant:
                inside, self.lines, self.known = (self.lines, self.known), loop.before, loop.known
                start = self.offset(pointer, fixed)
                pointer = self.once(start, lambda: self.let("ptr", f"freeze {start}"))
                self.lines, self.known = inside
            self._loops.append(loop)
            index -= fixed
        if index.is_constant:
            return pointer
        return self.let("ptr", f"getelementptr i8, {pointer}, {self.index(index)}")

    def function(self, head: str) -> str:
        body = [*self.prologue, *self.lines, "  ret void"]
        return "\n".join([f"define {head} #0 {{", "entry:", *body, "}"])
