"""Learns what a program requires of its dimensions, while it is captured.

An operation that needs two sizes to be equal, or one to be large enough, narrows the dimensions
until that follows from their limits, and the capture starts again. The inputs' shapes then say all
that was learnt, so a call is checked against those alone.

A dimension that gets its value as the program runs is checked then. What is learnt of it may
mention only dimensions that have their values before it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import count, product
from math import gcd
from typing import NoReturn, TypeVar

from augend.errors import AugendError
from augend.ir.dim import UNBOUNDED, Dim
from augend.ir.index import Index, Symbol, Term, apply, is_dimension
from augend.ir.inequalities import atoms_of, coefficient, highest, inside, lowest
from augend.ir.sizes import (
    DIMENSION,
    Size,
    dimensions_of,
    is_dynamic,
    larger,
    most,
    size_of,
    smaller,
    typical,
)

T = TypeVar("T")
_MOST_RESTARTS, _MOST_MINIMA, _VALUES_TRIED = 100, 4, 4096
_MOST_RETRIES, _PATIENCE = 32, 100
_ROUND = 720720 << 10
"""A size that every usual stride and block divides."""


@dataclass
class _Learning:
    given: tuple[str, ...]
    """The names of the inputs' dimensions, in the order in which they were declared."""
    may_narrow: bool
    later: dict[Hashable, tuple[str, int]]
    """The name and the size of each later dimension, which outlast a restart."""
    met: dict[str, int] = field(default_factory=dict)
    """Those that this capture has met so far, numbered from 1."""


_NOTHING = _Learning((), False, {})
_learning = ContextVar("learning", default=_NOTHING)


class _Narrowed(BaseException):
    """Not an `Exception`, which the code being captured might catch."""

    def __init__(self, dimension: Symbol, value: Index) -> None:
        self.substitutions = [Substitution({dimension: value})]

    def size(self, size: int) -> int:
        return reduce(lambda n, each: each.size(n), self.substitutions, size)


def _narrow(dimension: Symbol, value: Index) -> NoReturn:
    found, later = _Narrowed(dimension, value), _learning.get().later
    later.update({key: (name, found.size(size)) for key, (name, size) in later.items()})
    raise found


class Substitution:
    """Replaces symbols in indices, and in the limits of other symbols."""

    def __init__(self, values: Mapping[Symbol, Index]) -> None:
        self._values: dict[str, Index] = dict(values.items())

    def symbol(self, old: Symbol) -> Index:
        if old not in self._values:
            low, high = (Index.of(size_of(self.index(end))) for end in (old.low, old.high))
            self._values[old] = Index.of(Symbol(old, low, high, old.dim))
        return self._values[old]

    def index(self, index: Index) -> Index:
        symbols = (name for name in index.variables() if isinstance(name, Symbol))
        return index.substitute({name: self.symbol(name) for name in symbols})

    def size(self, size: int) -> int:
        return size_of(self.index(Index.of(size))) if is_dynamic(size) else size


def learning(sizes: Mapping[str, int], capture: Callable[[Mapping[str, int]], T]) -> T:
    """Calls `capture` with the size of each dimension, until it requires no more of them."""
    names = tuple(str(symbol) for size in sizes.values() for symbol in dimensions_of([size]))
    later: dict[Hashable, tuple[str, int]] = {}
    for restarts in range(_MOST_RESTARTS + 1):
        token = _learning.set(_Learning(names, restarts < _MOST_RESTARTS, later))
        try:
            return capture(sizes)
        except _Narrowed as found:
            sizes = {name: found.size(size) for name, size in sizes.items()}
        finally:
            _learning.reset(token)
    raise AssertionError("the last capture learns nothing")


def later_size(key: Hashable, stem: str, high: int | None) -> tuple[str, int]:
    """A dimension that gets its value as the program runs: its symbol's name, and the size that it
    must then be. `key` tells it from the others when the capture starts again."""
    state = _learning.get()
    name, size = state.later.get(key, ("", 0))
    known = {name, *state.given, *state.met}
    if not name or not known.issuperset(map(str, dimensions_of([size]))):
        taken = {*state.given, *(other for other, _ in state.later.values()), *state.met}
        label = next(x for n in count(1) if DIMENSION + (x := f"{stem}_{n}") not in taken)
        high = UNBOUNDED if high is None else high
        dim = Dim(label, most(high) if most(high) < UNBOUNDED else None)
        name = DIMENSION + label
        size = high and size_of(Index.of(Symbol(name, Index(0), Index.of(high), dim)))
        state.later[key] = name, size
    state.met.setdefault(name, len(state.met) + 1)
    return name, size


def is_later(size: int) -> bool:
    """Whether it mentions a dimension that `later_size` gave."""
    met = _learning.get().met
    return is_dynamic(size) and any(str(name) in met for name in Index.of(size).variables())


Update = Callable[[int], int]
"""Gives a size in terms of the narrowed dimensions."""


def learn_from_all(steps: Iterable[T], take: Callable[[T, Update | None], None]) -> None:
    """Takes the steps of a capture, which then starts again once and not for each thing learnt.

    After the first narrowing the capture is only a draft, and `take` is given an update that it
    must apply to its operands.
    """
    found: _Narrowed | None = None
    update: Update | None = None
    last = 0
    try:
        for number, step in enumerate(steps):
            if found and number > last + max(last, _PATIENCE):  # Most is learnt near the inputs.
                break
            for _ in range(_MOST_RETRIES):
                try:
                    take(step, update)
                    break
                except _Narrowed as more:
                    more.substitutions[:0] = found.substitutions if found else ()
                    found, update, last = more, cache(more.size), number
            else:
                break
    except AugendError:
        if found is None:
            raise
    if found:
        raise found


def _can_learn(gap: Index) -> bool:
    state = _learning.get()
    is_open = state.may_narrow and bool(state.given or state.met)
    return is_open and all(map(is_dimension, gap.variables()))


def _is_latest(dimension: Symbol, gap: Index) -> bool:
    """Whether the others in `gap` have their values by the time that this one is checked."""
    met = _learning.get().met
    return all(met.get(str(name), 0) <= met.get(str(dimension), 0) for name in gap.variables())


def _limited(dimension: Symbol, low: int, high: int) -> Index:
    """The dimension between further limits, or its one value."""
    low, high = larger(size_of(dimension.low), low), smaller(size_of(dimension.high), high)
    if low == high and not is_dynamic(low):
        return Index(low)
    return Index.of(Symbol(dimension, Index.of(low), Index.of(high), dimension.dim))


def _solvable(gap: Index) -> list[tuple[Symbol, int, int]]:
    """Each dimension that `gap` has just once, its sign there, and its value where `gap` is 0."""
    found = []
    for atom in atoms_of(gap):
        scale, others = coefficient(gap, atom), (a for a in atoms_of(gap) if a != atom)
        is_alone = isinstance(atom, Symbol) and not any(atom in inside(a) for a in others)
        is_alone &= scale in (Index(1), Index(-1))
        if is_alone and isinstance(atom, Symbol) and _is_latest(atom, gap):
            found.append((atom, scale.constant, size_of(Index.of(atom) - gap * scale)))
    return found


def at_most(size: int, limit: int) -> bool:
    """Whether `size <= limit`, after narrowing the dimensions so that it is, if they can be."""
    if not is_dynamic(size, limit):
        return size <= limit
    gap = Index.of(limit - size)
    if lowest(gap) >= 0 or highest(gap) < 0 or not _can_learn(gap):
        return lowest(gap) >= 0
    for dimension, sign, edge in _solvable(gap):
        if sign < 0 and at_most(size_of(dimension.low), edge):
            _narrow(dimension, _limited(dimension, 0, edge))
        if sign > 0 and _within_limit(edge, dimension):
            _narrow(dimension, _limited(dimension, edge, UNBOUNDED))
    for only in _sole_dimension(gap):
        values = range(only.limits[0], only.limits[1] + 1)
        starts, ends = (gap.evaluate({only: n}) >= 0 for n in only.limits)
        if starts != ends:
            turn = bisect_left(values, True, key=lambda n: (gap.evaluate({only: n}) >= 0) == ends)
            kept = values[turn:] if ends else values[:turn]
            _narrow(only, _limited(only, kept[0], kept[-1]))
    match gap.monomials():
        case [([_, _, *_] as factors, scale), (_, constant)] if 0 < -constant <= scale:
            # A product is not 0 if no factor is.
            return all(at_most(1, size_of(Index(0, {factor: 1}))) for factor in factors)
    for term in _minima(gap):
        sides = sorted((size_of(term.left), size_of(term.right)), key=typical)
        if (scale := dict(gap.terms).get(term, 0)) > 0 and not coefficient(gap, term).terms:
            rest = size_of(gap - Index(0, {term: scale}))
            return all(at_most(0, rest + side * scale) for side in sides)
        if size == 0 and coefficient(gap, term).terms:
            at_most(*sides)  # A product of cut slices is simpler if they are cut as usual.
    return False


def _within_limit(size: int, dimension: Symbol) -> bool:
    return dimension.high == Index(UNBOUNDED) or at_most(size, size_of(dimension.high))


def _sole_dimension(gap: Index) -> list[Symbol]:
    names = [name for name in gap.variables() if isinstance(name, Symbol)]
    return names if len(names) == 1 else []


def agree(a: int, b: int) -> bool:
    """Whether two sizes are equal, after narrowing the dimensions so that they are, if they can."""
    if a == b or not is_dynamic(a, b):
        return a == b
    gap = Index.of(a - b)
    if lowest(gap) > 0 or highest(gap) < 0 or not _can_learn(gap):
        return False
    gap = _without_common_factors(gap)
    _resolve_minima(gap)
    for dimension, _, value in sorted(_solvable(gap), key=_preference):
        if at_most(size_of(dimension.low), value) and _within_limit(value, dimension):
            _narrow(dimension, Index.of(value))
    dimensions = sorted(name for name in gap.variables() if isinstance(name, Symbol))
    for dimension in (each for each in dimensions if _is_latest(each, gap)):
        _keep_progression(gap, dimension)
    if len(dimensions) > 1:
        Size(gap).refuse_for(f"{a} to equal {b}, which a call cannot be checked for")
    return False


def _preference(solution: tuple[Symbol, int, int]) -> tuple[bool, bool, int]:
    """A dimension is best replaced by a sum of others, and not by a difference. The names that
    stay are those with a stated maximum, and then the first."""
    dimension, _, value = solution
    is_stated = dimension.dim is not None and dimension.dim.max is not None
    is_difference = any(n < 0 for _, n in Index.of(value).terms)
    names = _learning.get().given
    return is_difference, is_stated, -names.index(str(dimension)) if str(dimension) in names else 0


def broadcasts(size: int, whole: int) -> bool:
    """Whether an axis has one element, or as many as `whole`."""
    if size == 1 or size == whole:
        return True
    # Such is the size of `x[:1]`, which is meant to have one element.
    return at_most(1, size) if is_dynamic(size) and most(size) == 1 else agree(size, whole)


def _without_common_factors(gap: Index) -> Index:
    for atom in atoms_of(gap):
        rest = coefficient(gap, atom)
        gap = rest if not rest.is_constant and rest * Index(0, {atom: 1}) == gap else gap
    return gap // gcd(*(number for _, number in gap.monomials()))


def _minima(index: Index) -> list[Term]:
    """The innermost first."""
    atoms = {each for atom in atoms_of(index) for each in (atom, *inside(atom))}
    minima = (atom for atom in atoms if isinstance(atom, Term) and atom.kind == "min")
    return sorted(minima, key=lambda term: (len(inside(term)), str(term)))


def _resolve_minima(gap: Index) -> None:
    """A slice of a table that must be as long as it was asked to be limits the dimensions."""
    minima = _minima(gap)[:_MOST_MINIMA]

    def chosen(index: Index, sides: Mapping[Term, int]) -> Index:
        total = Index(index.constant)
        for atom, factor in index.terms:
            if isinstance(atom, str):
                total += Index.of(atom) * factor
            else:
                both = chosen(atom.left, sides), chosen(atom.right, sides)
                total += (both[sides[atom]] if atom in sides else apply(atom.kind, *both)) * factor
        return total

    for picks in product((0, 1), repeat=len(minima)):
        if size_of(chosen(gap, dict(zip(minima, picks, strict=True)))) == 0:
            for term, side in zip(minima, picks, strict=True):
                sizes = size_of(term.left), size_of(term.right)
                at_most(sizes[side], sizes[1 - side])


def _keep_progression(gap: Index, dimension: Symbol) -> None:
    """Narrows a dimension to evenly spaced values for which `gap` is 0, such as multiples of 8."""
    (low, high), others = dimension.limits, dict.fromkeys(gap.variables(), _ROUND)
    tried = range(low, min(high + 1, low + _VALUES_TRIED))
    found = [n for n in tried if gap.evaluate(others | {dimension: n}) == 0]
    # Beside other dimensions, a single value is an accident of those that they were given.
    if len(found) < min(len(others), 2) or len(found) == len(tried):
        return
    roundest, members = max(found, key=lambda n: n & -n), set(found)

    def spaced(step: int) -> range:
        return range(found[0] + (roundest - found[0]) % step, found[-1] + 1, step)

    steps = sorted({abs(n - roundest) for n in found} - {0})
    kept = next(filter(members.issuperset, map(spaced, steps)), range(roundest, roundest + 1))
    first, last, step = kept[0], kept[-1], kept.step
    limited = _limited(dimension, first, last if last + step < tried.stop else high)
    _narrow(dimension, (limited - first % step) // step * step + first % step)
