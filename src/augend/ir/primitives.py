"""What a chip's vector instructions compute, where no op of the language says it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from augend.ir.scalar import SCALARS
from augend.numerics import exact
from augend.numerics.dtypes import Array, DType
from augend.numerics.floats import computed_in


class Primitive(NamedTuple):
    """`meaning` takes the result's type and the operands, and gives the result before it is
    rounded or wrapped to that type."""

    arity: int
    meaning: Callable[..., Array]


def _unbounded(x: Array) -> Array:
    """Integers in a type that holds a product of two, with room to spare."""
    return exact.widen(x, 2 * exact.magnitude(x) ** 2)


def _logical_shift(dtype: DType, x: Array, count: Array) -> Array:
    unsigned = f"u{dtype.itemsize}"
    return np.asarray(x.astype(unsigned) >> count.astype(unsigned)).astype(dtype.numpy)


def _multiply_add(dtype: DType, a: Array, b: Array, c: Array) -> Array:
    if dtype.is_float:
        return exact.fused_multiply_add(*(x.astype(computed_in(dtype).numpy) for x in (a, b, c)))
    return np.asarray(_unbounded(a) * _unbounded(b) + _unbounded(c))


def _multiply(dtype: DType, a: Array, b: Array) -> Array:
    if dtype.is_float:
        return np.asarray(a.astype(np.float64) * b.astype(np.float64))
    return np.asarray(_unbounded(a) * _unbounded(b))


def _multiply_round(dtype: DType, a: Array, b: Array, count: Array) -> Array:
    return np.asarray(a.astype(np.int64) * b + (np.int64(1) << count >> 1) >> count)


def _of_numbers(larger: bool) -> Primitive:
    def pick(dtype: DType, a: Array, b: Array) -> Array:
        tie = np.where(np.signbit(a) == larger, b, a)
        return np.where(a == b, tie, np.fmax(a, b) if larger else np.fmin(a, b))

    return Primitive(2, pick)


PRIMITIVES: dict[str, Primitive] = {
    # Also a fill, a broadcast or a transpose, by the form of its operand.
    "copy": Primitive(1, lambda dtype, x: x),
    # A copy that the matrix unit makes, into the accumulators.
    "transpose": Primitive(1, lambda dtype, x: x),
    "bitcast": Primitive(1, lambda dtype, x: x.view(dtype.numpy)),
    "lshr": Primitive(2, _logical_shift),
    # These two may give a wider type than they take. The second rounds floats once.
    "mul": Primitive(2, _multiply),
    "mul_add": Primitive(3, _multiply_add),
    # Unlike mul_add, it rounds the product too.
    "scale_add": Primitive(3, lambda dtype, x, scale, other: x * scale + other),
    "mul_high": Primitive(2, lambda dtype, a, b: _multiply(dtype, a, b) >> dtype.bits),
    # The exact product is shifted right by the third operand. The second adds a half first.
    "mul_shift": Primitive(3, lambda dtype, a, b, n: a.astype(np.int64) * b >> n),
    "mul_round": Primitive(3, _multiply_round),
    "low_word": Primitive(1, lambda dtype, x: x.astype(np.int32)),
    "high_word": Primitive(1, lambda dtype, x: x >> 32),
    "join_words": Primitive(
        2, lambda dtype, low, high: high.astype(np.int64) << 32 | low.astype(np.uint32)
    ),
    # These two take the other operand where one is NaN.
    "max_number": _of_numbers(True),
    "min_number": _of_numbers(False),
    # The sum is rounded first.
    "exp_of_sum": Primitive(2, lambda dtype, x, bias: SCALARS["exp"].meaning(x + bias)),
    "reciprocal": Primitive(1, lambda dtype, x: 1 / x.astype(np.float64)),
}
