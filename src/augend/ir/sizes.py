"""Sizes that are known only at run time.

A `Size` stands wherever an int does in a shape, and is typed as one. Arithmetic on it gives an int
if the result is constant. An order comparison is answered from the limits of its symbols, and
raises if they leave it open, as does anything that needs the number itself. So code that has not
been written for such sizes fails, and does not go wrong.

`==` asks whether two sizes are always equal, and a size is always true. The compiler's code for
the general case must therefore be right for 0 and 1 too. `typical` is for choices of speed only.
"""

from __future__ import annotations

import operator
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from math import gcd
from typing import Any, NoReturn, cast

import numpy as np

from augend.errors import UnsupportedError
from augend.ir.index import ONE, ZERO, Atom, Index, Symbol, apply, combine, is_dimension, monomial
from augend.ir.inequalities import highest, inside, lowest

DIMENSION, INTEGER = "dim_", "int_"
"""The prefixes that tell dimensions, and integers read from memory, from other names in IR text."""
_TYPICAL = 256


class NeedsFixedSize(UnsupportedError):
    """What is being compiled needs the value of a size that is known only at run time."""


def _operator(function: Callable[[Index, Index], Any], flip: bool = False) -> Any:
    @lru_cache(maxsize=1024)
    def applied(own: Index, other: Index | int) -> Any:
        sides = own, Index.of(other)
        result = function(*(sides[::-1] if flip else sides))
        return _wrapped(result) if isinstance(result, Index) else result

    def method(self: Size, other: Any) -> Any:
        if type(other) is Size:
            return applied(self.expression, other.expression)
        if isinstance(other, int | np.integer):
            return applied(self.expression, int(other))
        return self.refuse() if isinstance(other, float | np.floating) else NotImplemented

    return method


def _at_least(left: Index, right: Index) -> bool:
    if lowest(left - right) < 0 <= highest(left - right):
        Size(right if left.is_constant else left).refuse()
    return lowest(left - right) >= 0


def _quotient(left: Index, right: Index) -> Index:
    """Rounded down. A divisor that is not constant must cancel, but for a constant factor."""
    if right.is_constant:
        sign = 1 if right.constant >= 0 else -1
        return _folded(left * sign // (right.constant * sign))
    common, quotient = gcd(*(number for _, number in right.monomials())), ZERO
    left, (factors, number) = left * common, _leading(right)
    while left != ZERO:
        own, times = _leading(left)
        if times % number or any(own.count(each) < factors.count(each) for each in factors):
            Size(right).refuse()
        for factor in factors:
            own.remove(factor)
        step = monomial(own) * (times // number)
        left, quotient = left - step * right, quotient + step
    return _folded(quotient // common)


def _leading(index: Index) -> tuple[list[Atom], int]:
    """The first term in the order of long division."""
    terms = ((sorted(factors, key=str), n) for factors, n in index.monomials() if n)
    return max(terms, key=lambda term: (len(term[0]), list(map(str, reversed(term[0])))))


def _remainder(left: Index, right: Index) -> Index:
    return left - _quotient(left, right) * right


class Size:
    __slots__ = ("_hash", "expression")
    __array_ufunc__ = None

    def __init__(self, expression: Index) -> None:
        self.expression, self._hash = expression, 0

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, flip=True)
    __floordiv__, __rfloordiv__ = _operator(_quotient), _operator(_quotient, flip=True)
    __mod__, __rmod__ = _operator(_remainder), _operator(_remainder, flip=True)
    __ge__, __le__ = _operator(_at_least), _operator(_at_least, flip=True)
    __gt__ = _operator(lambda a, b: _at_least(a, b + 1))
    __lt__ = _operator(lambda a, b: _at_least(b, a + 1))

    def __neg__(self) -> int:
        return _wrapped(self.expression * -1)

    def __abs__(self) -> int:
        return larger(cast(int, self), -self)

    def _equals(self, other: Any) -> bool:
        if other is self:
            return True
        if not isinstance(other, Size | int | float | np.number):
            return False
        if isinstance(other, Size) and self.expression == other.expression:
            return True
        # A user's `if n == 1` asks about the value, and must not be told that it never is.
        if not sys._getframe(2).f_globals.get("__name__", "").startswith("augend."):
            gap: Any = self - other
            return not (least(gap) > 0 or most(gap) < 0) and bool(0 <= gap <= 0)
        if not isinstance(other, Size) or hash(self) != hash(other):
            return False
        if self.expression.variables() != other.expression.variables():
            return False  # Or a cache would hand out a size with the symbols of another program.
        return lowest(gap := self.expression - other.expression) == 0 == highest(gap)

    def __eq__(self, other: object) -> bool:
        return self._equals(other)

    def __ne__(self, other: object) -> bool:
        return not self._equals(other)

    def __bool__(self) -> bool:
        return not self._equals(0)

    def __hash__(self) -> int:
        self._hash = self._hash or hash((_typical(self.expression), self.expression.variables()))
        return self._hash

    def __repr__(self) -> str:
        return re.sub(rf"\b{DIMENSION}", "", str(self.expression))

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        self.refuse_for(f"the value of {self}, which is known only at run time")

    def refuse_for(self, need: str) -> NoReturn:
        names = " and ".join(repr(str(symbol.dim)) for symbol in dimensions_of([cast(int, self)]))
        advice = f"; give {names} a fixed size" if names else ""
        raise NeedsFixedSize(f"this needs {need}{advice}")

    def _as_real(self, other: Any) -> Any:
        """An array of the program can take a size as an operand. A Python number cannot."""
        return (
            self.refuse() if isinstance(other, Size | int | float | np.number) else NotImplemented
        )

    __index__ = __float__ = refuse
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _as_real


def _wrapped(index: Index) -> int:
    return index.constant if index.is_constant else cast(int, Size(index))


def size_of(index: Index) -> int:
    """An index whose only variables are symbols, as a size."""
    return _wrapped(_normal(index))


def normal_form(index: Index) -> Index:
    """An index in the form that it would have as a size, so that it cancels against those."""
    is_size = index.terms and all(isinstance(name, Symbol) for name in index.variables())
    return _normal(index) if is_size else index


def _folded(index: Index) -> Index:
    low, high = lowest(index), highest(index)
    return Index(low) if low == high else index


def _minimum(a: Index, b: Index) -> Index:
    """What both sides have in common stays outside, which gives equal minima one form."""
    gap = a - b
    if lowest(gap) >= 0 or highest(gap) <= 0:
        return b if lowest(gap) >= 0 else a
    above = Index(max(gap.constant, 0), {atom: n for atom, n in gap.terms if n > 0})
    sides = sorted((above, above - gap), key=lambda side: (side.is_constant, str(side)))
    return a - above + combine("min", *sides)


@lru_cache(maxsize=4096)
def _normal(index: Index) -> Index:
    total = Index(index.constant)
    for atom, factor in index.terms:
        if isinstance(atom, str):
            total += Index.of(atom) * factor
            continue
        kind, a, b = atom.kind, _normal(atom.left), _normal(atom.right)
        if kind in ("min", "max"):
            part = _minimum(a, b) if kind == "min" else a + b - _minimum(a, b)
        elif kind in ("<", "=="):
            low, high = lowest(a - b), highest(a - b)
            holds = high < 0 if kind == "<" else low == high == 0
            fails = low >= 0 if kind == "<" else low > 0 or high < 0
            part = ONE if holds else ZERO if fails else apply(kind, a, b)
        else:
            part = a * b if kind == "*" else _quotient(a, b) if kind == "//" else _remainder(a, b)
        total += part * factor
    return total


def is_dynamic(*sizes: object) -> bool:
    return Size in map(type, sizes)


def smaller(a: int, b: int) -> int:
    return _wrapped(_minimum(Index.of(a), Index.of(b))) if is_dynamic(a, b) else min(a, b)


def larger(a: int, b: int) -> int:
    return a + b - smaller(a, b)


def least(size: int) -> int:
    return lowest(Index.of(size)) if isinstance(size, Size) else size


def most(size: int) -> int:
    return highest(Index.of(size)) if isinstance(size, Size) else size


def typical(size: int) -> int:
    """Its value where dimensions are middling, and loops are in their first iteration."""
    return _typical(Index.of(size)) if is_dynamic(size) else size


@lru_cache(maxsize=4096)
def _typical(index: Index) -> int:
    def value(symbol: Any) -> int:
        low, is_loop = _typical(symbol.low), not symbol.startswith((DIMENSION, INTEGER))
        return low if is_loop else max(low, min(_TYPICAL, _typical(symbol.high)))

    return index.evaluate({name: value(name) for name in index.variables()})


def symbols_of(indices: Iterable[Index]) -> list[Symbol]:
    """Those that the indices or their symbols' limits mention. Limits mention only earlier ones."""
    own = {name for index in indices for name in index.variables() if isinstance(name, Symbol)}
    atoms = frozenset[Atom](own).union(*map(inside, own))
    symbols = (atom for atom in atoms if isinstance(atom, Symbol))
    return sorted(symbols, key=lambda symbol: (len(inside(symbol)), str(symbol)))


def dimensions_of(sizes: Iterable[int]) -> list[Symbol]:
    return list(filter(is_dimension, symbols_of(Index.of(n) for n in sizes if is_dynamic(n))))


def without_symbols(size: int, is_hidden: Callable[[str], bool]) -> int:
    """The size itself or, if it mentions a symbol that `is_hidden`, the most that it can be."""
    return most(size) if any(map(is_hidden, Index.of(size).variables())) else size


def evaluated(thing: Any, values: Mapping[str, int]) -> Any:
    """An attribute or a type, with a number for each size in it."""
    if isinstance(thing, Size):
        return thing.expression.evaluate(values)
    if not isinstance(thing, tuple):
        return thing
    parts = [evaluated(part, values) for part in thing]
    return tuple(parts) if type(thing) is tuple else type(thing)(*parts)
