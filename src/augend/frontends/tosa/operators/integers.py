"""Fixed-point operators: shifts, MUL, CLZ, TABLE and RESCALE."""

from __future__ import annotations

from typing import Any

import numpy as np

from augend.frontends.functions import low_bits
from augend.frontends.importing import Operand
from augend.frontends.tosa.graph import Node
from augend.frontends.tosa.operators.elementwise import checked_zero, zero_points
from augend.ir import ScalarName
from augend.ir.attributes import Rounding
from augend.ir.expressions import constant_of
from augend.lang import rescaling
from augend.lang.arithmetic import (
    cast,
    limited,
    limited_where_used,
    maximum,
    minimum,
    symbolic,
    where,
)
from augend.lang.arranging import gather
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import DType, i8, i16, i32, i64, u8, u16
from augend.numerics.exact import MIN_SHIFT

_HIGH_SHIFT, _LONGEST_PRODUCT_SHIFT = 31, 63
_TABLE_STEPS, _TABLE_FRACTION_BITS = 512, 7
_ROUNDING: dict[str, Rounding] = {"SINGLE_ROUND": "single", "DOUBLE_ROUND": "double"}
_UNSIGNED = {i8: u8, i16: u16}


def _wrapping(fn: ScalarName, a: Symbolic, b: Symbolic) -> Symbolic:
    """The low 32 bits, for the operators that TOSA defines so."""
    operands = (cast(x, i32).read() for x in (a, b))
    return Tile(current().builder.emit("map", *operands, fn=fn, wrap=True))


def _shifted(node: Node, x: Operand, shift: Operand) -> tuple[Any, Any]:
    array, _ = node.broadcast(x, shift)
    return array, limited_where_used(shift.parameter, 0, node.dtype.bits - 1, "the shift")


def _rounded_shift(x: Any, count: Any) -> Any:
    """`x >> count` to the nearest, with ties up. Half is not added first: it could overflow."""
    known = constant_of(count.read())
    if known is None:
        halves, rounds = x >> maximum(count - 1, 0), minimum(count, 1)
    elif known == 0:
        return x >> count
    else:
        halves, rounds = x >> (int(known) - 1), 1
    # The sum always fits, but its range does not show that.
    parts = (x >> count).read(), (halves & rounds).read()
    return Tile(current().builder.emit("map", *parts, fn="add", wrap=True))


def shift_left(node: Node, x: Operand, shift: Operand) -> Any:
    return low_bits(_wrapping("shl", *_shifted(node, x, shift)), node.dtype)


def shift_right(node: Node, x: Operand, shift: Operand) -> Any:
    array, count = _shifted(node, x, shift)
    shifted = _rounded_shift(array, count) if node.attributes["round"] else array >> count
    return low_bits(shifted, node.dtype)


def shift_right_unsigned(node: Node, x: Operand, shift: Operand) -> Any:
    array, count = _shifted(node, x, shift)
    kept = _wrapping("shl", node.dtype.max >> count, symbolic(1)) | 1
    return low_bits((array >> count) & kept, node.dtype)


def _shifted_product(a: Any, b: Any, count: int) -> Any:
    """Without i64, which NPUs' vector units lack. Only a result that does not fit overflows."""
    a = a.broadcast(np.broadcast_shapes(a.shape, b.shape))
    # A multiplier cannot be negative, so the sign bit of `b` is multiplied by itself.
    high = rescaling.rescale(a, b & i32.max, _HIGH_SHIFT, out_dtype=i32) - (a & (b >> _HIGH_SHIFT))
    if count == _HIGH_SHIFT:
        return high
    low, gap = _wrapping("mul", a, b) & i32.max, _HIGH_SHIFT - count
    rest = _rounded_shift(low, symbolic(count))
    # The carry from rounding the low part takes the place of the one that `high` has had.
    high += (rest >> gap) - (low >> (_HIGH_SHIFT - 1))
    return (high << gap) | (rest & ((1 << gap) - 1))


def multiply(node: Node, first: Operand, second: Operand, shift: Operand) -> Any:
    (a, b), shift = node.broadcast(first, second), node.scalar(shift, "the shift")
    if a.dtype is not i32:
        if shift.values is None:
            zero = checked_zero(shift.array != 0, f"the shift of a product of {a.dtype}")
            return a * b - cast(zero, node.dtype)
        node.need(
            shift.values == 0, f"the shift is {shift.values}, but that of {a.dtype} must be 0"
        )
        return a * b
    count = limited(shift.parameter, 0, _LONGEST_PRODUCT_SHIFT, "the shift")
    if shift.values == 0:
        return _wrapping("mul", a, b)
    if shift.values is not None and shift.values <= _HIGH_SHIFT:
        return _shifted_product(a, b, int(shift.values))
    scaled = _rounded_shift(cast(a, i64) * b, count)
    return where(count == 0, low_bits(scaled, i32), scaled) if shift.values is None else scaled


def leading_zeros(x: Any) -> Any:
    """Takes a binary search for the highest bit that is set."""
    highest: Any = 0
    for step in (16, 8, 4, 2, 1):
        higher = highest + step
        highest = where((x >> higher) > 0, higher, highest)
    return where(x > 0, 31 - highest, where(x == 0, 32, 0))


def table(node: Node, x: Operand, entries: Operand) -> Any:
    """An i8 picks an entry. The high bits of an i16 pick two, and its low bits interpolate."""
    if x.dtype is i8:
        node.need_shape(entries, (1 << i8.bits,), "the table")
        return gather(entries.array, x.array - i8.min)
    node.need_shape(entries, (_TABLE_STEPS + 1,), "the table")
    step = (x.array >> _TABLE_FRACTION_BITS) + _TABLE_STEPS // 2
    start, end = (gather(entries.array, place) for place in (step, step + 1))
    fraction = x.array & ((1 << _TABLE_FRACTION_BITS) - 1)
    return (start << _TABLE_FRACTION_BITS) + (end - start) * fraction


def rescale(
    node: Node, x: Operand, multiplier: Operand, shift: Operand, x_zero: Operand, y_zero: Operand
) -> Any:
    options, stored = node.attributes, node.dtype
    node.need(options["rounding_mode"] in _ROUNDING, "rounding_mode is unknown")
    rounding, scale32 = _ROUNDING[options["rounding_mode"]], options["scale32"]
    node.need(scale32 or rounding == "single", "DOUBLE_ROUND needs a 32-bit multiplier")
    given = multiplier.dtype
    node.need(scale32 == (given is i32), f"scale32 is {scale32}, but the multiplier is {given}")
    node.need(
        x.shape or not options["per_channel"], "per_channel is set, but the input has no axis"
    )
    channels = x.shape[-1:] if options["per_channel"] else (1,)
    node.need_shape(multiplier, channels, "the multiplier")
    node.need_shape(shift, channels, "the shift")
    if channels == (1,):
        multiplier, shift = multiplier.reshaped(()), shift.reshaped(())
    is_unsigned = options["input_unsigned"], options["output_unsigned"]
    node.need(not all(is_unsigned), "its input and output are both unsigned")
    if any(is_unsigned):
        node.need(
            i32 not in (x.dtype, stored), "an unsigned flag is set with an i32 input or output"
        )
    # These are the types that the stored bits stand for.
    source = _UNSIGNED[x.dtype] if options["input_unsigned"] else x.dtype
    result = _UNSIGNED[stored] if options["output_unsigned"] else stored
    array = low_bits(x.array, source)
    zeros = zero_points(node, x_zero, y_zero, source, result)
    scale = multiplier.parameter, shift.parameter
    scaled = _by_whole_factor(array, *scale, zeros, result)
    if scaled is None:
        scaled = rescaling.rescale(
            array, *scale, zero_points=zeros, rounding=rounding, out_dtype=result
        )
    return low_bits(scaled, stored)


def _by_whole_factor(
    x: Symbolic, multiplier: Any, shift: Any, zeros: tuple[Any, Any], result: DType
) -> Any:
    """The plain product, if nothing is rounded or clamped. Converters widen like that to add."""
    parameters = multiplier, shift, *zeros
    if any(isinstance(parameter, Symbolic) or parameter.ndim for parameter in parameters):
        return None
    multiplier, shift, zero_in, zero_out = map(int, parameters)
    if multiplier <= 0 or shift < MIN_SHIFT or multiplier % (1 << shift):
        return None
    factor = multiplier >> shift
    ends = ((end - zero_in) * factor + zero_out for end in (x.dtype.min, x.dtype.max))
    if not result.holds(*ends):
        return None
    scaled = x - zero_in if zero_in else x
    scaled = scaled * factor if factor > 1 else scaled
    return cast(scaled + zero_out if zero_out else scaled, result)
