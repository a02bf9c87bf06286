"""The largest or least of integers that no fold holds, found digit by digit from the highest.

Each digit's fold needs the result of the one before, so this is not a rule within one expression.
"""

from __future__ import annotations

from collections.abc import Callable

from augend.backends.npu.legalize.terms import holds
from augend.ir import Builder, ScalarName, Value
from augend.numerics.dtypes import DType, i32
from augend.targets.record import Fabric

_DIGIT_BITS = 22
"""f32 holds such a digit."""


def needs_digits(fabric: Fabric, dtype: DType, low: int, high: int) -> bool:
    folds = (entry for entry in fabric.vector_ops if entry.name == "fold max")
    is_held = any(holds(own, low, high) for entry in folds for own in entry.types)
    return dtype.is_integer and not is_held and not fabric.timing.scalar_cycles


def by_digits(
    builder: Builder, fn: ScalarName, terms: Value, fold: Callable[[Value], Value]
) -> Value:
    """`fold` gives the extremes of a tile of i32, in a shape that broadcasts to it."""
    dtype, mask = terms.dtype, (1 << _DIGIT_BITS) - 1

    def apply(name: ScalarName, x: Value, *others: Value | int, wrap: bool = False) -> Value:
        like = others[0] if name == "where" else x
        assert isinstance(like, Value)
        given = (y if isinstance(y, Value) else builder.const(y, like.dtype) for y in others)
        return builder.emit("map", x, *given, fn=name, wrap=wrap)

    top, *lower = range(0, dtype.bits, _DIGIT_BITS)[::-1]
    best = builder.cast(fold(builder.cast(apply("shr", terms, top), i32)), dtype)
    for at in lower:
        is_tied = apply("eq", apply("shr", terms, at + _DIGIT_BITS), best)
        digit = builder.cast(apply("and", apply("shr", terms, at), mask), i32)
        found = fold(apply("where", is_tied, digit, 0 if fn == "max" else mask))
        best = apply("or", apply("shl", best, _DIGIT_BITS, wrap=True), builder.cast(found, dtype))
    return best
