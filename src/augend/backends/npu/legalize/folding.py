"""What is known of a step before it runs: its value on constants, and its limits."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from augend.backends.npu.legalize.terms import Term
from augend.ir.scalar import SCALARS
from augend.numerics.dtypes import Array, f32

Limits = tuple[int, int]
COMPARISONS = ("lt", "le", "eq", "ne")


def are_foldable(terms: Sequence[Term]) -> bool:
    """Whether all are constants, and their tables are read alike."""
    if not all(term.is_constant for term in terms):
        return False
    return len({term.like.window for term in terms if term.like}) < 2


def folded(name: Any, terms: Sequence[Term]) -> Array | None:
    """Integers are Python's, and so exact. Floats of types other than f32 are not folded."""
    if name not in SCALARS or terms[-1].dtype not in (None, f32) or not are_foldable(terms):
        return None
    operands = [np.asarray(x.values, np.float32 if x.dtype else object) for x in terms]
    with np.errstate(all="ignore"):
        return np.asarray(SCALARS[name].meaning(*operands))


def _corners(function: Callable[[int, int], int], least: int | None = None) -> Any:
    def limits(a: Term, b: Term) -> Limits:
        ends = [n if least is None else max(n, least) for n in (b.low, b.high)]
        values = [function(x, y) for x in (a.low, a.high) for y in ends]
        return min(values), max(values)

    return limits


def _bitwise(a: Term, b: Term) -> Limits:
    size = 1 << max(a.bits, b.bits)
    return 0 if min(a.low, b.low) >= 0 else -size, size - 1


def _and(a: Term, b: Term) -> Limits:
    masks = [x.high for x in (a, b) if x.low >= 0]
    return (0, min(masks)) if masks else _bitwise(a, b)


def _equal(a: Term, b: Term) -> Limits:
    return 0, int(a.low <= b.high and b.low <= a.high)


LIMITS: dict[str, Callable[..., Limits]] = {
    "add": lambda a, b: (a.low + b.low, a.high + b.high),
    "sub": lambda a, b: (a.low - b.high, a.high - b.low),
    "mul": _corners(operator.mul),
    "neg": lambda a: (-a.high, -a.low),
    "abs": lambda a: (max(a.low, -a.high, 0), max(a.high, -a.low)),
    "floordiv": _corners(operator.floordiv, 1),
    "mod": lambda a, b: (0, max(b.high, 1) - 1),
    "shl": _corners(operator.lshift, 0),
    "shr": _corners(operator.rshift, 0),
    "and": _and,
    "or": _bitwise,
    "xor": _bitwise,
    "max": _corners(max),
    "min": _corners(min),
    "lt": lambda a, b: (int(a.high < b.low), int(a.low < b.high)),
    "le": lambda a, b: (int(a.high <= b.low), int(a.low <= b.high)),
    "eq": _equal,
    "ne": lambda a, b: (1 - _equal(a, b)[1], 1),
    "where": lambda _, a, b: (min(a.low, b.low), max(a.high, b.high)),
}

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "shl": 0, "shr": 0, "or": 0, "xor": 0, "floordiv": 1}


def unchanged(name: str, terms: Sequence[Term]) -> Term | None:
    """The operand that a step on integers is known to give."""
    if name == "abs" and terms[0].low >= 0:
        return terms[0]
    if name not in LIMITS or len(terms) != 2:
        return None
    a, b = terms
    for x, y in [(a, b)] if name in ("sub", "shl", "shr", "floordiv") else [(a, b), (b, a)]:
        if name in _NEUTRAL and y.number == _NEUTRAL[name]:
            return x
        if (name == "max" and x.low >= y.high) or (name == "min" and x.high <= y.low):
            return x
        if name == "and" and y.number is not None:
            used = (1 << x.bits) - 1 if x.low >= 0 else -1
            if y.number & used == used:
                return x
    return None
