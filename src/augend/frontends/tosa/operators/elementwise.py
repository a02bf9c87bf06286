"""Operators that work on each element by itself, and TOSA's limits on zero points.

A zero point is checked at load if it is known, or else as the program runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from augend.frontends.functions import low_bits
from augend.frontends.importing import Operand
from augend.frontends.tosa.graph import Node
from augend.frontends.tosa.operators.data import decode
from augend.ir import Elementwise
from augend.lang.arithmetic import cast, elementwise, maximum, minimum, require, where
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import Array, DType, i32, u16

_U16_MIDDLE = 1 << 15


def checked_zero(wrong: Symbolic, what: str) -> Symbolic:
    """An i32 zero, or an error as the program runs. The check stays only if the zero is used."""
    return Tile(require(cast(wrong, i32).read(), 0, 0, what))


def _zero_point(node: Node, operand: Operand, dtype: DType, what: str) -> Symbolic | Array:
    """Any value for 8 bits; 0 or the middle for u16; else 0."""
    point = node.scalar(operand, what)
    if point.values is not None:
        value = point.values.view(dtype.numpy)
        allowed = (0, _U16_MIDDLE) if dtype is u16 else (0,)
        node.need(
            dtype.bits == 8 or value in allowed,
            f"{what} is {value}, but that of {dtype} must be {' or '.join(map(str, allowed))}",
        )
        return value
    array = low_bits(point.array, dtype)
    if dtype is u16:
        array += checked_zero((array & (_U16_MIDDLE - 1)) != 0, f"{what} modulo {_U16_MIDDLE}")
    elif dtype.bits > 8:
        array = checked_zero(array != 0, what)
    return array


def zero_points(
    node: Node, x_zero: Operand, y_zero: Operand, source: DType, result: DType
) -> tuple[Any, Any]:
    zero_in = _zero_point(node, x_zero, source, "the input zero point")
    return zero_in, _zero_point(node, y_zero, result, "the output zero point")


def without_zero_points(node: Node, result: Symbolic, *zeros: Operand) -> Symbolic:
    """The result of an operator on floats, whose zero points must be zero."""
    for point in (node.scalar(zero, "a zero point") for zero in zeros):
        if point.values is None:
            # Subtracting zero changes no bit, not even the sign of a zero.
            result -= cast(checked_zero(point.array != 0, "a zero point of floats"), result.dtype)
        else:
            problem = f"a zero point of {point.array.dtype} is {point.values}, not 0"
            node.need(point.values == 0, problem)
    return result


def plain(function: Callable[..., Any] | Elementwise) -> Callable[..., Any]:
    """The rule of an operator that is this function, or the graph's of this name."""

    def emit(node: Node, *operands: Operand) -> Any:
        arrays = node.broadcast(*operands)
        return elementwise(function, *arrays) if isinstance(function, str) else function(*arrays)

    return emit


def clamp(node: Node, x: Operand) -> Any:
    array, dtype = x.array, x.dtype
    low, high = (
        decode(node, node.attributes[name], dtype, 1, name).item()
        for name in ("min_val", "max_val")
    )
    node.need(low <= high, f"its limits, {low} to {high}, are not a range")
    if dtype.is_integer:
        array = maximum(array, low) if low > dtype.min else array
        return minimum(array, high) if high < dtype.max else array
    # Not maximum and minimum: TOSA has its own rules for NaN, and for a tie between zeros.
    if node.ignores_nan(array):
        array = where(array >= low, array, low)
    else:
        array = where(array < low, low, array)
    return where(array >= high, high, array)


def extreme(fn: Elementwise, node: Node, first: Operand, second: Operand) -> Any:
    a, b = node.broadcast(first, second)
    if node.ignores_nan(a):
        with current().at_full_width():
            a, b = where(a == a, a, b), where(b == b, b, a)
    return elementwise(fn, a, b)


def negate(node: Node, x: Operand, x_zero: Operand, y_zero: Operand) -> Any:
    dtype = node.dtype
    if dtype.is_float:
        return without_zero_points(node, -x.array, x_zero, y_zero)
    zero_in, zero_out = zero_points(node, x_zero, y_zero, dtype, dtype)
    return cast(elementwise("add", zero_in, zero_out) - x.array, dtype, saturate=True)


def convert(node: Node, x: Operand) -> Any:
    """TOSA narrows an integer to its low bits, and a float to the nearest integer that fits."""
    if node.dtype.is_integer and x.dtype.is_integer:
        return low_bits(x.array, node.dtype)
    return cast(x.array, node.dtype, saturate=node.dtype.is_integer)
