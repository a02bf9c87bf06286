"""What rules compute with: terms, and the nodes that hold them in some type."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from augend.ir import Location, Op
from augend.numerics.dtypes import BY_NAME, Array, DType, bf16, f16, f32, f64, i32
from augend.numerics.floats import FORMATS


class Unreachable(Exception):
    """The listed instructions cannot compute this, or not by this rule."""


def need(condition: object) -> None:
    if not condition:
        raise Unreachable


@dataclass(eq=False, slots=True)
class Node:
    """An op that is still to be emitted, or a leaf. Those that no result uses never are.

    A "table" is a new constant of these `values`, read through the window of the load `source`.
    """

    dtype: DType
    name: str
    operands: tuple[Node, ...]
    attrs: dict[str, Any]
    cost: float
    serial: int
    location: Location
    source: Op | None = None
    values: Array | None = None


def in_order(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """The nodes that these are made from, operands first, but for those older than `since`."""
    found, pending = set[Node](), list(roots)
    while pending:
        if (node := pending.pop()) not in found and node.serial >= since:
            found.add(node)
            pending += node.operands
    return sorted(found, key=lambda node: node.serial)


def holds(dtype: DType, low: int, high: int) -> bool:
    """Whether a type has every integer from `low` to `high`."""
    if dtype in (f16, bf16, f32, f64):
        return max(-low, high) <= 2 << FORMATS[dtype].fraction_bits
    return dtype.holds(low, high)


@lru_cache(maxsize=4096)
def types_holding(low: int, high: int) -> tuple[DType, ...]:
    return tuple(dtype for dtype in BY_NAME.values() if holds(dtype, low, high))


def _operator(name: str, is_reversed: bool = False) -> Callable[[Term, Any], Term]:
    return lambda a, b: a.apply(name, b, a) if is_reversed else a.apply(name, a, b)


@dataclass(eq=False, slots=True)
class Term:
    """A float of a `dtype`, or else an exact integer from `low` to `high`. A truth value is 0 or 1.

    An integer has no type of its own. `nodes` has it in each type to which it has been converted,
    and one that no type holds is a sum of `pieces`, each shifted left. A constant has `values`: one
    number, or a table that is read as the load `like` reads its own.
    """

    apply: Callable[..., Term]
    dtype: DType | None
    low: int = 0
    high: int = 0
    nodes: dict[DType, Node] = field(default_factory=dict)
    pieces: tuple[tuple[Term, int], ...] = ()
    low_word: Term | None = None
    values: Array | None = None
    like: Op | None = None

    @property
    def is_constant(self) -> bool:
        return self.values is not None

    @property
    def number(self) -> Any:
        """The value of all its elements, or None."""
        return None if self.values is None or self.like else self.values.item()

    @property
    def bits(self) -> int:
        """Without the sign."""
        return max(self.high, ~self.low).bit_length()

    @property
    def is_word(self) -> bool:
        return i32.holds(self.low, self.high)

    @property
    def types(self) -> tuple[DType, ...]:
        return types_holding(self.low, self.high)

    def fits(self, dtype: DType) -> bool:
        return holds(dtype, self.low, self.high)

    def within(self, low: int, high: int) -> Term:
        """The same integer, with limits that the caller knows to hold for every element."""
        if self.is_constant or (low <= self.low and self.high <= high):
            return self
        low = min(max(low, self.low), self.high)
        return replace(self, low=low, high=max(min(high, self.high), low))

    def roots(self) -> list[Node]:
        """Nodes that are enough to compute it."""
        if self.nodes:
            return [next(iter(self.nodes.values()))]
        return [node for piece, _ in self.pieces for node in piece.roots()]

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__ = _operator("floordiv")
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__ = _operator("shr")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)

    def __neg__(self) -> Term:
        return self.apply("neg", self)

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value until the program runs")
