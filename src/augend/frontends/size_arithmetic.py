"""Follows a model's arithmetic on shapes, where some sizes are known only at run time.

A short integer tensor that is computed from sizes and constants has an array of objects here, each
an int or a `Size`. A truth value is 0 or 1. A float is a `Ratio`, as in `int(length / 2)`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import lcm, prod
from typing import Any

import numpy as np

from augend.graph.folding import Folder
from augend.ir import Index, Op, Value
from augend.ir.expressions import tree
from augend.ir.requirements import at_most
from augend.ir.sizes import NeedsFixedSize, is_dynamic, larger, most, size_of, smaller
from augend.numerics.dtypes import Array, DType, boolean
from augend.numerics.floats import FORMATS

MOST_SIZES = 64
_LEAST_LIMIT = 1 << 16
"""A size is not limited to less than this for the sake of exact floats."""


@dataclass(frozen=True)
class Ratio:
    """A float, which is this quotient rounded once. The `top` may be a size."""

    top: int
    bottom: int = 1

    @staticmethod
    def of(number: Any) -> Ratio:
        if isinstance(number, float):
            return Ratio(*number.as_integer_ratio())
        return number if isinstance(number, Ratio) else Ratio(number)

    @property
    def is_exact(self) -> bool:
        return self.bottom.bit_count() == 1

    def __neg__(self) -> Ratio:
        return Ratio(-self.top, self.bottom)

    def __add__(self, other: Ratio) -> Ratio:
        bottom = lcm(self.bottom, other.bottom)
        return Ratio(sum(x.top * (bottom // x.bottom) for x in (self, other)), bottom)

    def __mul__(self, other: Ratio) -> Ratio:
        return Ratio(self.top * other.top, self.bottom * other.bottom)

    def __truediv__(self, other: Ratio) -> Ratio:
        top = self.top * other.bottom * (1 if other.top > 0 else -1)
        return Ratio(top, self.bottom * abs(int(other.top)))

    def floor(self) -> int:
        return self.top // self.bottom


def _less(a: int, b: int) -> int:
    return size_of(Index.of(a).less(b))


def _equal(a: int, b: int) -> int:
    return size_of(Index.of(a).equals(b))


_INTEGERS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": smaller,
    "max": larger,
    "lt": _less,
    "le": lambda a, b: _less(a, b + 1),
    "eq": _equal,
    "ne": lambda a, b: 1 - _equal(a, b),
    "where": lambda test, a, b: test * a + (1 - test) * b,
}
_TRUTHS = _INTEGERS | {
    "and": operator.mul,
    "or": lambda a, b: a + b - a * b,
    "xor": lambda a, b: a + b - 2 * a * b,
}


_FLOATS: dict[str, Callable[..., Ratio]] = {
    "add": operator.add,
    "sub": lambda a, b: a + -b,
    "mul": operator.mul,
    "div": operator.truediv,
}
"""These take exact operands."""


def _on_floats(fn: str, dtype: DType, *operands: Any) -> Any:
    """None unless the result is known. A rounded quotient has the floor and sign of the exact."""
    step: list[Any] = [fn, *operands]
    match step:
        case "neg", x:
            return -x
        case "floor", x:
            return Ratio(x.floor())
        case "lt", x, Ratio(0):
            return _less(x.top, 0)
        case "where", int(test), a, b:
            return a if test else b
    if fn in _FLOATS and all(x.is_exact for x in operands):
        return _held(_FLOATS[fn](*operands), dtype)
    return None


def _held(x: Ratio, dtype: DType) -> Ratio | None:
    """The ratio if its parts are values of a float type, for which the sizes are then limited."""
    limit = 2 << FORMATS[dtype].fraction_bits
    largest = max((abs(n) for _, n in Index.of(x.top).terms), default=0)
    is_roomy = 0 < x.bottom <= limit and largest * _LEAST_LIMIT <= limit
    return x if is_roomy and at_most(x.top, limit) and at_most(-limit, x.top) else None


class SizeFolder:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._found = folder, dict[Value, Array | None]()

    def sizes(self, value: Value) -> Array | None:
        """None unless the value follows from sizes and constants alone."""
        found = self.some_sizes(value)
        return None if found is None or any(n is None for n in found.flat) else found

    def some_sizes(self, value: Value) -> Array | None:
        """With None for each element that does not follow, such as one size from data."""

        def is_settled(op: Op) -> bool:
            return op.result in self._found or not _is_short(op.result)

        for op in tree(
            value, stop=lambda op: is_settled(op) or self._folder.is_constant(op.result)
        ):
            if not is_settled(op):
                self._found[op.result] = self._evaluated(op)
        return self._found.get(value)

    def _evaluated(self, op: Op) -> Array | None:
        if self._folder.is_constant(op.result):
            known = self._folder.values(op.result)
            if known is not None and op.result.dtype.is_float:
                floats = known.astype(np.float64)
                return _array(_each(Ratio.of, floats), op) if np.isfinite(floats).all() else None
            return None if known is None else known.astype(np.int64).astype(object)
        operands: list[Any] = [self._found.get(value) for value in op.operands]
        if op.name == "concat" and any(operand is not None for operand in operands):
            pairs = zip(operands, op.operands, strict=True)
            operands = [np.full(x.shape, None) if own is None else own for own, x in pairs]
        if any(operand is None for operand in operands):
            return None
        try:
            result = _array(_meaning(op, *operands), op)
        except NeedsFixedSize:
            return None
        return None if result.size and all(element is None for element in result.flat) else result


def _array(elements: Any, op: Op) -> Array:
    return np.broadcast_to(np.asarray(elements, object), op.result.shape)


def _is_short(value: Value) -> bool:
    size = prod(value.shape)
    return not is_dynamic(size) and size <= MOST_SIZES


def _meaning(op: Op, *operands: Array) -> Any:
    dtype, takes_floats = op.result.dtype, any(x.dtype.is_float for x in op.operands)
    match op.name:
        case "index":
            return size_of(op.index)
        case "view" if not op.is_dynamic:
            return operands[0].reshape(-1)[op.window.of(np.arange(operands[0].size), {})]
        case "concat":
            return np.concatenate(operands, op.attrs["axis"])
        case "gather" if all(type(n) is int for n in operands[1].flat):
            return operands[0].take(operands[1].astype(np.int64), mode="clip")
        case "require":
            low, high = op.attrs["low"], op.attrs["high"]
            # No size of an array is beyond i64, whatever the limits of its dimensions allow.
            is_within = all(
                n is None or (at_most(low, n) and (most(high) >> 62 or at_most(n, high)))
                for n in operands[0].flat
            )
            return operands[0] if is_within else None
        case "map" if takes_floats:
            return _each(partial(_on_floats, op.attrs["fn"], dtype), *operands)
        case "cast" if dtype.is_float:
            ratios = _each(Ratio.of, *operands)
            return _each(lambda x: _held(x, dtype) if x.is_exact else None, ratios)
        case "cast" if takes_floats:
            is_plain = dtype.bits >= 32 and not op.attrs.get("saturate")
            return _each(lambda x: x.top if is_plain and x.bottom == 1 else None, *operands)
        case "cast" if op.result.dtype is boolean:
            return _each(lambda n: 1 - _equal(n, 0), *operands)
        case "cast" if op.result.dtype.bits >= 32 and not op.attrs.get("saturate"):
            return operands[0]
        case "map":
            functions = _TRUTHS if op.result.dtype is boolean else _INTEGERS
            return _each(functions[fn], *operands) if (fn := op.attrs["fn"]) in functions else None
    return None


def _each(function: Callable[..., Any], *operands: Array) -> Any:
    def applied(*numbers: Any) -> Any:
        return None if any(n is None for n in numbers) else function(*numbers)

    return np.frompyfunc(applied, len(operands), 1)(*operands)
