"""Traces the body of a branch or a loop as a model of its own.

What the body requires of a dimension holds only if it runs. So it narrows copies of the dimensions,
and checks them when it is entered.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from augend.frontends.importing import Operand, guessing, importing, of_sizes, sizes_in
from augend.frontends.regions import constants_of, copy_ops
from augend.frontends.sequences import Form, Held, form_of, opened, passed, received
from augend.ir import Index, Type, Value
from augend.ir.expressions import tree
from augend.ir.index import Symbol
from augend.ir.requirements import Substitution, Update, learning
from augend.ir.sizes import dimensions_of, is_dynamic, larger, size_of
from augend.lang.values import Tile
from augend.runtime.script import Script

_FEW_VALUES = 1024

Emit = Callable[[list[Held]], Sequence[Held | None]]
"""Builds a body from its arguments, and then the values that it shares with the graph around it."""


class Body(NamedTuple):
    script: Script
    forms: list[Form | None]
    """Of its results, in its own dimensions."""
    outer: Mapping[str, Symbol]
    """The dimensions that it inherits, by name."""
    inward: Update

    def reads(self, place: int) -> bool:
        steps, slot = self.script["steps"], 1 + place
        return slot in self.script["outputs"] or any(slot in step["reads"] for step in steps)

    def outward(self, size: int | None) -> int | None:
        """One of its sizes for the graph around it. None if only the body knows it."""
        if size is None or not is_dynamic(size):
            return size
        own = [name for name in Index.of(size).variables() if isinstance(name, Symbol)]
        if not all(str(symbol) in self.outer for symbol in own):
            return None
        outer = {symbol: Index.of(self.outer[str(symbol)]) for symbol in own}
        return larger(Substitution(outer).size(size), 0)


def common(*options: tuple[Form, Body | None]) -> Form | None:
    """The form that covers all these, each a body's result or not. None if their ranks differ."""
    shapes = [(form.shape, body) for form, body in options if form.shape is not None]
    if len({len(shape) for shape, _ in shapes}) > 1:
        return None

    def size(axis: int) -> int | None:
        sizes = [(shape[axis], body) for shape, body in shapes]
        for wanted in (body.outward(n) if body else n for n, body in sizes):
            if wanted is not None and all(
                n == (body.inward(wanted) if body else wanted) for n, body in sizes
            ):
                return wanted
        return None

    shape = tuple(map(size, range(len(shapes[0][0])))) if shapes else None
    return options[0][0]._replace(shape=shape)


class Shared:
    """A value of the enclosing graph. What is known of it at load stays known in a body."""

    def __init__(self, x: Held) -> None:
        self._x, self.form, self._outer = x, form_of(x), importing()
        self._is_constant = isinstance(x, Operand) and not is_dynamic(*x.shape) and x.is_constant
        self._sizes = sizes_in(x) if isinstance(x, Operand) else None
        self._value = None
        if isinstance(x, Operand) and self._is_constant and x.stored is None:
            self._value = x.array.read()

    @property
    def sizes(self) -> list[int]:
        return [n for n in (*(self.form.shape or ()), *(self._sizes or ())) if n is not None]

    def passed(self, place: int, bodies: Sequence[Body]) -> Value | None:
        return passed(self._x) if any(body.reads(place) for body in bodies) else None

    def inside(self, inward: Update) -> tuple[Value, Held]:
        """The body's input for it, and the value there."""
        x, unused = self._x, Value(Type("buffer", self.form.dtype, ()))
        if isinstance(x, Operand) and x.stored is not None:
            return unused, Operand(x.stored, x.name)
        if isinstance(x, Operand) and self._sizes is not None:
            return unused, of_sizes(list(map(inward, self._sizes)), x.shape, x.dtype)
        if self._value:  # Its ops are repeated, so that a quantised weight stays one.
            builder, new = importing().builder, dict[Value, Value]()
            copy_ops(tree(self._value), constants_of(self._outer.builder), builder, new)
            return unused, Operand(Tile(new[self._value]))
        return opened(self.form.updated(inward))


def _narrowed(substitution: Substitution, size: int) -> int:
    """A size such as `n - (n + 1) // 2` may have one value for the few `n` that are left, which no
    bound on it shows."""
    index = Index.of(size := substitution.size(size))
    match list(index.variables()):
        case [Symbol(limits=(low, high)) as only] if high - low < _FEW_VALUES:
            values = {index.evaluate({only: n}) for n in range(low, high + 1)}
            return values.pop() if len(values) == 1 else size
    return size


def traced(emit: Emit, arguments: Sequence[Form], shared: Sequence[Shared]) -> Body:
    outer = importing()
    sizes = [n for form in arguments for n in form.shape or () if n is not None]
    sizes += (n for each in shared for n in each.sizes)
    inherited = {str(symbol): symbol for symbol in dimensions_of(sizes)}
    first = {name: size_of(Index.of(symbol)) for name, symbol in inherited.items()}

    def attempt(guesses: dict[object, int], narrowed: Mapping[str, int]) -> Body:
        values = {inherited[name]: Index.of(n) for name, n in narrowed.items()}
        inward = partial(_narrowed, Substitution(values))
        with (trace := outer.nested(guesses, bool(inherited))).active():
            trace.at(outer.where)
            for name in (name for name in narrowed if narrowed[name] != first[name]):
                what = f"where this part runs, dimension {str(inherited[name].dim)!r}"
                trace.bind(None, None, name, narrowed[name], what)
            inputs = [received(form.updated(inward), n) for n, form in enumerate(arguments)]
            inputs += (each.inside(inward) for each in shared)
            results = emit([x for _, x in inputs])
            trace.at(outer.where)
            script = trace.script([buffer for buffer, _ in inputs], list(map(passed, results)))
            forms = [None if x is None else form_of(x) for x in results]
            return Body(script, forms, inherited, inward)

    return guessing(lambda guesses: learning(first, partial(attempt, guesses)))
