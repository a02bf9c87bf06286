"""Bounds on an index that has symbols, found by eliminating one part of it at a time.

Intervals cannot show that `i < n` for an `i` in `range(n)`, since they forget how the two are
related. Here each part is replaced by its own limit, so that what is related cancels. A bound
always holds, but may not be the tightest.
"""

from __future__ import annotations

from functools import lru_cache
from math import gcd

from augend.ir.index import ZERO, Atom, Index, Ranges, Symbol, Term, monomial
from augend.numerics.integers import ceil_div

_NO_LOOPS: Ranges = {}


def lowest(index: Index, ranges: Ranges = _NO_LOOPS) -> int:
    """`ranges` has the limits of any loop indices that are not symbols."""
    if not ranges:
        return _lowest(index)
    plain = ((n, *ranges[n]) for n in index.variables() if not isinstance(n, Symbol))
    symbols = {name: Index.of(Symbol(name, Index(low), Index(high))) for name, low, high in plain}
    return _lowest(index.substitute(symbols) if symbols else index)


def highest(index: Index, ranges: Ranges = _NO_LOOPS) -> int:
    return -lowest(index * -1, ranges) if ranges else _highest(index)


@lru_cache(maxsize=4096)
def _highest(index: Index) -> int:
    return -_lowest(index * -1)


def atoms_of(index: Index) -> list[Atom]:
    """The distinct factors of its terms."""
    return list({factor: None for factors, _ in index.monomials() for factor in factors})


@lru_cache(maxsize=4096)
def inside(atom: Atom) -> frozenset[Atom]:
    """All that a term is made from, or that a symbol's limits are."""
    sides = (atom.low, atom.high) if isinstance(atom, Symbol) else atom[1:]
    atoms = [each for side in sides if isinstance(side, Index) for each in atoms_of(side)]
    return frozenset(atoms).union(*map(inside, atoms))


def coefficient(index: Index, atom: Atom) -> Index:
    """What multiplies an atom in the terms that have it as a factor."""
    total = ZERO
    for factors, number in index.monomials():
        if atom in factors:
            place = factors.index(atom)
            total += monomial(factors[:place] + factors[place + 1 :]) * number
    return total


def _is_case_split(atom: Atom, index: Index) -> bool:
    """Whether the index is just the smaller of what it would be with each side of the atom."""
    if not isinstance(atom, Term) or atom.kind not in ("min", "max"):
        return False
    return (dict(index.terms).get(atom, 0) > 0) == (atom.kind == "min")


@lru_cache(maxsize=1 << 14)
def _lowest(index: Index) -> int:
    if index.is_constant:
        return index.constant
    if (common := gcd(*(number for _, number in index.terms))) > 1:  # The rest is an integer too.
        return index.constant + common * _lowest(Index(0, {a: n // common for a, n in index.terms}))
    bound = _by_elimination(index)
    for atom in atoms_of(index) if bound < 0 else ():
        # Multiplying sizes out hides that neither is negative, if they have a part in common.
        if any(len(factors) > 1 and atom in factors for factors, _ in index.monomials()):
            quotient, rest = _divided(index, atom, _lowest(Index(0, {atom: 1})))
            if rest.is_constant and rest.constant > bound and _lowest(quotient) >= 0:
                return rest.constant
    return bound


def _divided(index: Index, atom: Atom, low: int) -> tuple[Index, Index]:
    """The quotient and the remainder of a division by `atom - low`."""
    quotient = ZERO
    while (step := coefficient(index, atom)) != ZERO:
        quotient, index = quotient + step, index - step * (Index(0, {atom: 1}) - low)
    return quotient, index


def _by_elimination(index: Index) -> int:
    atoms = atoms_of(index)
    nested = frozenset[Atom]().union(*map(inside, atoms))
    outermost = (atom for atom in atoms if atom not in nested)
    atom = max(outermost, key=lambda atom: (_is_case_split(atom, index), len(inside(atom))))
    scale, alone = coefficient(index, atom), Index(0, {atom: 1})
    rest, rises = index - scale * alone, _lowest(scale) >= 0
    if not rises and _lowest(scale * -1) < 0:
        return index.bounds({})[0]
    if isinstance(atom, Symbol):
        return _lowest(rest + scale * (atom.low if rises else atom.high))
    assert isinstance(atom, Term)
    kind, left, right = atom
    if kind in ("min", "max"):
        sides = [_lowest(rest + scale * side) for side in (left, right)]
        return min(sides) if rises == (kind == "min") else max(sides)
    if kind == "%":
        return _lowest(rest + scale * (left - left // right.constant * right))
    if kind != "//":
        return _lowest(rest + scale * alone.bounds({})[not rises])
    # The quotient is between (left - divisor + 1) / divisor and left / divisor.
    divisor, end = right.constant, _lowest(left) if rises else -_lowest(left * -1)
    scaled = rest * divisor + scale * (left - (divisor - 1) * rises)
    return max(ceil_div(_lowest(scaled), divisor), _lowest(rest + scale * (end // divisor)))
