"""Integer expressions over loop indices and symbols. A condition has the value 0 or 1."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from math import gcd
from typing import NamedTuple, TypeAlias

from augend.ir.dim import Dim
from augend.numerics.integers import ceil_div

Ranges: TypeAlias = Mapping[str, tuple[int, int]]
"""The first and last value of each loop index in scope."""

_MEANING: dict[str, Callable[[int, int], int]] = {
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "<": operator.lt,
    "==": operator.eq,
}


_OPPOSITES = {"<": ">=", "==": "!="}


class Symbol(str):
    """The name of an integer that is known only at run time, and lies from `low` to `high`.

    It is a dimension, which has the user's `dim`, or the index of a loop with such limits, or an
    integer read from memory. Its limits mention only other symbols, so it needs no `Ranges`.
    """

    low: Index
    high: Index
    dim: Dim | None
    limits: tuple[int, int]
    fields: tuple[object, ...]

    def __new__(cls, name: str, low: Index, high: Index, dim: Dim | None = None) -> Symbol:
        symbol = super().__new__(cls, name)
        symbol.low, symbol.high, symbol.dim = low, high, dim
        symbol.limits = low.bounds({})[0], high.bounds({})[1]
        symbol.fields = hash((low, high)), str(name), low, high, dim
        return symbol

    def __eq__(self, other: object) -> bool:
        return type(other) is Symbol and self.fields == other.fields

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def is_dimension(name: str) -> bool:
    return isinstance(name, Symbol) and name.dim is not None


class Term(NamedTuple):
    """A part of an index that is not linear. Divisors are positive constants."""

    kind: str
    left: Index
    right: Index

    def __str__(self) -> str:
        return self.text() if self.kind in ("min", "max") else f"({self.text()})"

    def text(self, negated: bool = False) -> str:
        """Without the brackets that it needs inside a sum."""
        if self.kind in ("min", "max"):
            return f"{self.kind}({self.left}, {self.right})"
        if self.kind in _OPPOSITES:
            kind = _OPPOSITES[self.kind] if negated else self.kind
            return f"{self.left.bracketed(False)} {kind} {self.right}"
        return f"{self.left.bracketed(True)} {self.kind} {self.right.bracketed(True)}"


Atom: TypeAlias = str | Term
Terms: TypeAlias = tuple[tuple[Atom, int], ...]


class Index:
    """A constant plus multiples of loop indices and terms, in one normal form."""

    __slots__ = ("_hash", "_text", "_variables", "constant", "terms")
    _text: str

    def __init__(self, constant: int = 0, terms: Mapping[Atom, int] | None = None) -> None:
        self.constant = constant
        self.terms: Terms = ()
        self._hash: int | None = None
        self._variables: frozenset[str] | None = None
        if terms:
            nonzero = [pair for pair in terms.items() if pair[1]]
            if len(nonzero) > 1:
                nonzero.sort(key=lambda pair: str(pair[0]))
            self.terms = tuple(nonzero)

    def __reduce__(self) -> tuple[type[Index], tuple[int, dict[Atom, int]]]:
        """Leaves out the cached hash, since strings hash differently in another process."""
        return Index, (self.constant, dict(self.terms))

    def _with(self, constant: int, terms: Terms) -> Index:
        """Another index, from terms that are in normal form already."""
        index = object.__new__(Index)
        index.constant, index.terms = constant, terms
        index._hash = index._variables = None
        return index

    @staticmethod
    def of(value: Index | int | str) -> Index:
        """A constant, a `Size`, or the loop index or symbol of that name."""
        if isinstance(value, Index):
            return value
        if isinstance(value, str):
            return Index(0, {value: 1})
        return getattr(value, "expression", None) or Index(int(value))

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @property
    def is_dynamic(self) -> bool:
        """Whether it mentions a symbol."""
        return bool(self.terms) and Symbol in map(type, self.variables())

    @property
    def name(self) -> str | None:
        """The loop index's name, if this is one and nothing more."""
        match self.constant, self.terms:
            case 0, ((str(name), 1),):
                return name
        return None

    def variables(self) -> frozenset[str]:
        if self._variables is None:
            names: list[str] = []
            for atom, _ in self.terms:
                names += (atom,) if isinstance(atom, str) else variables(atom.left, atom.right)
            self._variables = frozenset(names)
        return self._variables

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Index):
            return NotImplemented
        return self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            # A symbol hashes as its name, which it keeps while its limits are narrowed.
            limits = [atom.fields[0] for atom, _ in self.terms if type(atom) is Symbol]
            self._hash = hash((self.constant, self.terms, *limits))
        return self._hash

    def _moved(self, step: int) -> Index:
        return self._with(self.constant + step, self.terms) if step else self

    def _scaled(self, scale: int) -> Index:
        if scale in (0, 1):
            return self if scale else ZERO
        terms = self.terms and tuple([(atom, factor * scale) for atom, factor in self.terms])
        return self._with(self.constant * scale, terms)

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return self._moved(other) if type(other) is int else self + Index.of(other)
        if not (self.terms and other.terms):
            return self._moved(other.constant) if self.terms else other._moved(self.constant)
        return self._with(self.constant + other.constant, _sum(self.terms, other.terms))

    def __sub__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return self + -other
        return self + other._scaled(-1) if other.terms else self._moved(-other.constant)

    def __mul__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return self._scaled(other) if type(other) is int else self * Index.of(other)
        if not (self.terms and other.terms):
            return self._scaled(other.constant) if self.terms else other._scaled(self.constant)
        if not (self.is_dynamic or other.is_dynamic):
            return combine("*", self, other)
        return _multiplied_out(self, other)

    def monomials(self) -> list[tuple[tuple[Atom, ...], int]]:
        """The factors and the coefficient of each term, the constant included."""
        return [*((_factors(atom), n) for atom, n in self.terms), ((), self.constant)]

    def __floordiv__(self, divisor: int) -> Index:
        whole, rest = self._split(divisor)
        match rest.terms if rest.is_dynamic else ():
            case ((_, int(first)), *_) if first < 0:  # So a quotient rounded up has one form.
                return whole - (rest * -1 + (divisor - 1)) // divisor
            case ((Term("//", inner, by), 1),):
                return whole + (inner + by * rest.constant) // (by.constant * divisor)
            case terms if terms and (common := gcd(divisor, *(n for _, n in terms))) > 1:
                return whole + rest._split(common)[0] // (divisor // common)
        return whole + combine("//", rest, Index(divisor))

    def __mod__(self, divisor: int) -> Index:
        return combine("%", self._split(divisor)[1], Index(divisor))

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """`(whole, rest)` with `self == whole * divisor + rest`."""
        multiples = tuple([(atom, n // divisor) for atom, n in self.terms if n % divisor == 0])
        others = tuple([term for term in self.terms if term[1] % divisor])
        quotient, remainder = divmod(self.constant, divisor)
        return self._with(quotient, multiples), self._with(remainder, others)

    def is_multiple_of(self, divisor: int) -> bool:
        return not (self.constant % divisor or any(n % divisor for _, n in self.terms))

    def less(self, other: Index | int) -> Index:
        gap = self - other
        if gap.terms and gap.terms[0][1] < 0:
            return ONE - (gap * -1).less(1)
        return combine("<", gap - gap.constant, Index(-gap.constant))

    def equals(self, other: Index | int) -> Index:
        gap = self - other
        if gap.terms and gap.terms[0][1] < 0:
            gap *= -1
        return combine("==", gap - gap.constant, Index(-gap.constant))

    def evaluate(self, values: Mapping[str, int]) -> int:
        total = self.constant
        for atom, factor in self.terms:
            if isinstance(atom, str):
                total += factor * values[atom]
            else:
                sides = atom.left.evaluate(values), atom.right.evaluate(values)
                total += factor * _MEANING[atom.kind](*sides)
        return total

    def bounds(self, ranges: Ranges) -> tuple[int, int]:
        """Limits on the value; exact for a linear index."""
        low = high = self.constant
        for atom, factor in self.terms:
            if isinstance(atom, str):
                first, last = atom.limits if isinstance(atom, Symbol) else ranges[atom]
            else:
                first, last = _term_bounds(atom, ranges)
            low += factor * (first if factor > 0 else last)
            high += factor * (last if factor > 0 else first)
        return low, high

    def simplify(self, ranges: Ranges) -> Index:
        """The same value, with each part that is constant over `ranges` folded.

        Symbols stay, since the proof that an access is inside its buffer may rest on their limits.
        """
        for atom, _ in self.terms:
            if isinstance(atom, Term) or (type(atom) is str and ranges[atom][0] >= ranges[atom][1]):
                break
        else:
            return self
        own = [(name, ranges[name]) for name in self.variables() if type(name) is str]
        return _simpler(self, *own) or self

    def substitute(self, values: Mapping[str, Index]) -> Index:
        total = Index(self.constant)
        for atom, factor in self.terms:
            if isinstance(atom, str):
                total += values.get(atom, Index.of(atom)) * factor
            else:
                sides = atom.left.substitute(values), atom.right.substitute(values)
                total += apply(atom.kind, *sides) * factor
        return total

    def bracketed(self, sums_too: bool) -> str:
        """The text as an operand of another operator."""
        match self.constant, self.terms:
            case (0, ((Term(), 1),)) | (1, ((Term("<" | "=="), -1),)):
                return f"({self})"
        return str(self) if self.is_constant or self.name or not sums_too else f"({self})"

    def __repr__(self) -> str:
        if not hasattr(self, "_text"):
            self._text = self._spelt()
        return self._text

    def _spelt(self) -> str:
        match self.constant, self.terms:
            case 0, ((Term() as term, 1),):
                return term.text()
            case 1, ((Term("<" | "==") as term, -1),):
                return term.text(negated=True)
        text = ""
        for atom, factor in self.terms:
            part = str(atom) if abs(factor) == 1 else f"{abs(factor)} * {atom}"
            sign = (" - " if text else "-") if factor < 0 else (" + " if text else "")
            text += sign + part
        if not text or not self.constant:
            return text or str(self.constant)
        return f"{text} {'-' if self.constant < 0 else '+'} {abs(self.constant)}"


ZERO, ONE = Index(0), Index(1)


@lru_cache(maxsize=1024)
def _sum(left: Terms, right: Terms) -> Terms:
    """Remembered, since sorting spells out each term, and neighbouring accesses repeat them."""
    terms = dict(left)
    for atom, factor in right:
        terms[atom] = terms.get(atom, 0) + factor
    return Index(0, terms).terms


@lru_cache(maxsize=4096)
def _multiplied_out(left: Index, right: Index) -> Index:
    """So that equal products of sizes have equal forms."""
    pairs = ((a + b, m * n) for a, m in left.monomials() for b, n in right.monomials() if m and n)
    return sum((monomial(factors) * n for factors, n in pairs), ZERO)


def _factors(atom: Atom) -> tuple[Atom, ...]:
    match atom:
        case Term("*", Index(constant=0, terms=((a, 1),)), Index(constant=0, terms=((b, 1),))):
            return *_factors(a), *_factors(b)
    return (atom,)


def monomial(factors: Iterable[Atom]) -> Index:
    """Their product, in normal form."""
    product = ONE
    for factor in sorted(factors, key=str):
        alone = Index(0, {factor: 1})
        product = alone if product is ONE else combine("*", product, alone)
    return product


def variables(*indices: Index) -> set[str]:
    return {name for index in indices if index.terms for name in index.variables()}


def combine(kind: str, left: Index, right: Index) -> Index:
    if left.is_constant and right.is_constant:
        return Index(int(_MEANING[kind](left.constant, right.constant)))
    return Index(0, {Term(kind, left, right): 1})


def apply(kind: str, left: Index, right: Index) -> Index:
    """`left <kind> right`, in normal form."""
    match kind:
        case "*":
            return left * right
        case "//":
            return left // right.constant
        case "%":
            return left % right.constant
        case "<":
            return left.less(right)
        case "==":
            return left.equals(right)
    return combine(kind, left, right)


def _term_bounds(term: Term, ranges: Ranges) -> tuple[int, int]:
    (a, b), (c, d) = term.left.bounds(ranges), term.right.bounds(ranges)
    match term.kind:
        case "%":
            return (a % c, b % c) if a // c == b // c else (0, c - 1)
        case "==":
            return int(a == b == c), int(a <= c <= b)
    meaning = _MEANING[term.kind]
    corners = meaning(a, c), meaning(a, d), meaning(b, c), meaning(b, d)
    return int(min(corners)), int(max(corners))


@lru_cache(maxsize=4096)
def _simpler(index: Index, *own: tuple[str, tuple[int, int]]) -> Index | None:
    """None if nothing folds. Remembered, since every pass meets the same indices again."""
    total, ranges = Index(index.constant), dict(own)
    for atom, factor in index.terms:
        part = Index(0, {atom: 1})
        if isinstance(atom, Term) and any(type(name) is str for name in part.variables()):
            part = _simplify_term(atom, ranges)
        low, high = part.bounds(ranges)
        total += low * factor if low == high and not part.is_dynamic else part * factor
    return None if total == index else total


def _simplify_term(term: Term, ranges: Ranges) -> Index:
    left, right = term.left.simplify(ranges), term.right.simplify(ranges)
    if term.kind in ("min", "max"):
        low, high = (left - right).bounds(ranges)
        if high <= 0 or low >= 0:
            return left if (high <= 0) == (term.kind == "min") else right
    return apply(term.kind, left, right)


def assume(ranges: Ranges, condition: Index, holds: bool) -> dict[str, tuple[int, int]]:
    """`ranges`, narrowed to where `condition` is true, or false, as far as ranges can say so."""
    narrowed = dict(ranges)
    match condition.constant, condition.terms:
        case 1, ((Term("<" | "==") as term, -1),):
            return assume(ranges, Index(0, {term: 1}), not holds)
        case 0, ((Term("<" | "==" as kind, left, right), 1),) if len(left.terms) == 1:
            name, factor = left.terms[0]
            if type(name) is str:
                narrowed[name] = _narrow(ranges[name], kind, factor, right.constant, holds)
    return narrowed


def _narrow(
    span: tuple[int, int], kind: str, factor: int, limit: int, holds: bool
) -> tuple[int, int]:
    first, last = span
    edge = ceil_div(limit, factor)
    if kind == "<":
        return (first, min(last, edge - 1)) if holds else (max(first, edge), last)
    if limit % factor or not first <= edge <= last:
        return span
    return (edge, edge) if holds else (first + (first == edge), last - (last == edge))
