"""Follows a model's arithmetic on shapes, where some sizes are known only at run time.

A short integer tensor that is computed from sizes and constants has an array of objects here, each
an int or a `Size`. A truth value is 0 or 1.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from augend.graph.folding import Folder
from augend.ir import Index, Op, Value
from augend.ir.expressions import tree
from augend.ir.requirements import at_most
from augend.ir.sizes import NeedsFixedSize, is_dynamic, larger, most, size_of, smaller
from augend.numerics.dtypes import Array, boolean

MOST_SIZES = 64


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


class SizeFolder:
    def __init__(self, folder: Folder) -> None:
        self._folder, self._found = folder, dict[Value, Array | None]()

    def sizes(self, value: Value) -> Array | None:
        """None unless the value follows from sizes and constants alone."""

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
            return None if known is None else known.astype(np.int64).astype(object)
        operands: list[Any] = [self._found.get(value) for value in op.operands]
        if any(operand is None for operand in operands):
            return None
        try:
            result = _meaning(op, *operands)
        except NeedsFixedSize:
            return None
        return (
            None if result is None else np.broadcast_to(np.asarray(result, object), op.result.shape)
        )


def _is_short(value: Value) -> bool:
    size = prod(value.shape)
    return not (value.dtype.is_float or is_dynamic(size)) and size <= MOST_SIZES


def _meaning(op: Op, *operands: Array) -> Any:
    match op.name:
        case "index":
            return size_of(op.index)
        case "view" if not op.is_dynamic:
            return operands[0].reshape(-1)[op.window.of(np.arange(operands[0].size), {})]
        case "concat":
            return np.concatenate(operands, op.attrs["axis"])
        case "gather" if not is_dynamic(*operands[1].flat):
            return operands[0].take(operands[1].astype(np.int64), mode="clip")
        case "require":
            low, high = op.attrs["low"], op.attrs["high"]
            # No size of an array is beyond i64, whatever the limits of its dimensions allow.
            is_within = all(
                at_most(low, n) and (most(high) >> 62 or at_most(n, high)) for n in operands[0].flat
            )
            return operands[0] if is_within else None
        case "cast" if op.result.dtype is boolean:
            return _each(lambda n: 1 - _equal(n, 0), *operands)
        case "cast" if op.result.dtype.bits >= 32 and not op.attrs.get("saturate"):
            return operands[0]
        case "map":
            functions = _TRUTHS if op.result.dtype is boolean else _INTEGERS
            return _each(functions[fn], *operands) if (fn := op.attrs["fn"]) in functions else None
    return None


def _each(function: Callable[..., int], *operands: Array) -> Any:
    return np.frompyfunc(function, len(operands), 1)(*operands)
