"""Elementwise operations: NumPy's promotion, except that integer arithmetic never wraps."""

from __future__ import annotations

import sys
from math import inf, isfinite
from typing import Any

import numpy as np

from augend.errors import InputError, KernelError
from augend.ir import Elementwise, Value
from augend.ir.expressions import constant_of
from augend.ir.inequalities import highest, lowest
from augend.ir.scalar import SCALARS
from augend.ir.sizes import Size, is_dynamic
from augend.lang.loop_indices import LoopIndex, as_index
from augend.lang.trace import current, refusal
from augend.lang.values import Accumulator, Const, Operations, Symbolic, Tensor, Tile, is_number
from augend.numerics import dtypes
from augend.numerics.arguments import as_flag
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.dtypes import DType, DTypeLike, boolean, f32, f64, i32, i64, narrowest_integer
from augend.numerics.floats import FORMATS, computed_in, rounded
from augend.runtime.binding import as_array

_WIDENING = {"add", "sub", "mul", "neg", "abs", "floordiv", "mod", "shl", "shr", "pow"}
_LARGEST_POWER = 64


def as_dtype(spec: DTypeLike) -> DType:
    try:
        return dtypes.as_dtype(spec)
    except InputError as error:
        raise refusal(str(error)) from None


def flag(given: Any, what: str) -> bool:
    """Checks a True or False argument. In a kernel it may be a comparison of loop indices."""
    if isinstance(given, LoopIndex) and boolean.holds(*_integer_limits(given)):
        return bool(given)
    return as_flag(given, what, refusal)


def as_real(given: Any, what: str, least: float = -inf) -> float:
    """A finite number that is known when the program is compiled."""
    is_scalar = hasattr(given, "__float__") and not getattr(given, "ndim", 0)
    is_real = is_scalar and np.asarray(given).dtype.kind not in "bcSU"
    if not (is_real and least <= given and abs(given) < inf):
        wanted = "a number that is not negative" if least == 0 else "a finite number"
        raise refusal(f"{what} must be {wanted}, not {given!r}")
    return float(given)


def known_values(operand: Any) -> dtypes.Array | None:
    """An operand's values, if it is a number, a list or an array that the program closes over."""
    if isinstance(operand, Const):
        return operand.array
    if isinstance(operand, Symbolic | LoopIndex | Size | Accumulator | BlockScaled):
        return None
    try:
        return as_array(operand, "an operand")
    except InputError as error:
        raise refusal(str(error)) from None


def symbolic(operand: Any) -> Symbolic:
    """Any operand as an array of the program. Python's numbers become i32, i64 or f64."""
    if isinstance(operand, Symbolic):
        return operand
    if isinstance(operand, Accumulator):
        operand.misuse()
    if isinstance(operand, LoopIndex | Size) or is_number(operand):
        return Tile(converted(operand, common_type([operand])))
    if isinstance(operand, BlockScaled):
        return Operations.unpacked(operand)
    trace, values = current(), known_values(operand)
    assert values is not None
    dtype = as_dtype(values.dtype)
    if values.ndim == 0:
        return Tile(trace.builder.const(values.item(), dtype))
    return Tensor(trace.capture(values))


def floats(operand: Any, what: str) -> Symbolic:
    array = symbolic(operand)
    if not array.dtype.is_float:
        raise refusal(f"{what} takes floats, not {array.dtype}; convert with ag.cast")
    return array


def real(operand: Any) -> Any:
    """The argument of a function such as `exp`: integers become floats that hold them."""
    array = symbolic(operand)
    return cast(array, _float_for(array.dtype))


def _float_for(dtype: DType) -> DType:
    return dtype if dtype.is_float else f32 if dtype.bits <= 16 else f64


def widened(x: Symbolic) -> Any:
    """A narrow float as f32, in which it is computed with."""
    return cast(x, computed_in(x.dtype))


def _integer_limits(number: Any) -> tuple[int, int]:
    if not isinstance(number, LoopIndex | Size):
        return int(number), int(number)
    index, ranges = as_index(number), current().builder.ranges
    if not index.is_dynamic:
        return index.bounds(ranges)
    # A product of unbounded dimensions is verified once they have their capacities.
    return max(lowest(index, ranges), i64.min), min(highest(index, ranges), i64.max)


def common_type(operands: list[Any]) -> DType:
    types = [operand.dtype for operand in operands if isinstance(operand, Symbolic)]
    numbers = [operand for operand in operands if not isinstance(operand, Symbolic)]
    if any(dtype.is_float for dtype in types):
        return common_float(types)
    if any(isinstance(number, float) for number in numbers):
        return f64
    integers = [dtype for dtype in types if dtype.is_integer]
    if not integers and all(isinstance(number, bool) for number in numbers):
        return boolean
    limits = [(dtype.min, dtype.max) for dtype in integers] + list(map(_integer_limits, numbers))
    low, high = min(low for low, _ in limits), max(high for _, high in limits)
    dtype = narrowest_integer(low, high, dtypes.i8 if integers else i32)
    if dtype is None:
        raise refusal(f"{low if low < i64.min else high} does not fit i64")
    return dtype


def common_float(types: list[DType]) -> DType:
    """The float type that holds all of `types`; f64 where none does."""
    formats = {dtype for dtype in types if dtype.is_float}
    widest_integer = max((dtype.bits for dtype in types if dtype.is_integer), default=0)
    if f64 in formats or widest_integer > 16:
        return f64
    only = formats.pop()
    return only if not formats and widest_integer <= FORMATS[only].fraction_bits + 1 else f32


def converted(operand: Any, dtype: DType) -> Value:
    builder = current().builder
    if isinstance(operand, LoopIndex | Size):
        wide = i32 if i32.holds(*_integer_limits(operand)) else i64
        return builder.cast(
            builder.emit("index", value=as_index(operand), dtype=wide, shape=()), dtype
        )
    if is_number(operand):
        if isinstance(operand, int) and abs(operand) > sys.float_info.max:
            raise refusal("this integer does not fit any float type; scale it down")
        return builder.const(
            rounded(np.array(float(operand)), dtype).item() if dtype.is_float else operand, dtype
        )
    return builder.cast(operand.read(), dtype)


def _operands(given: tuple[Any, ...]) -> tuple[list[Any], bool]:
    """Arrays and numbers that broadcast together, and whether their result is elastic."""
    operands = [
        x if isinstance(x, LoopIndex | Size) or is_number(x) else symbolic(x) for x in given
    ]
    elastic = False
    for place, operand in enumerate(operands):
        if isinstance(operand, Tile) and operand.elastic:
            for other in operands:
                operand = operand.shrunk_to(getattr(other, "shape", ()))
            operands[place], elastic = operand, True
    return operands, elastic


def require(value: Value, low: int, high: int, what: str) -> Value:
    """`value`, which must lie within the limits wherever it is used."""
    builder, dtype = current().builder, value.dtype
    if not dtype.is_integer:
        raise refusal(f"{what} must be an integer, not {dtype}")
    if is_dynamic(low, high):
        return builder.emit("require", builder.cast(value, i64), low=low, high=high, what=what)
    number = constant_of(value)
    least, most = (dtype.min, dtype.max) if number is None else (number, number)
    if low <= least and most <= high:
        return value
    checked = builder.emit(
        "require", value, low=max(low, dtype.min), high=min(high, dtype.max), what=what
    )
    if number is not None:
        current().faults[checked] = refusal(f"{what} is {number}, outside {low} to {high}")
    return checked


def limited(operand: Any, low: int, high: int, what: str) -> Tile:
    """An integer argument, checked against the limits, in the narrowest type that holds them."""
    builder, values = current().builder, known_values(operand)
    dtype = narrowest_integer(low, high) or i64
    if values is None:
        array = symbolic(operand)
        return Tile(builder.cast(require(array.read(), low, high, what), dtype))
    if values.size and values.dtype.kind not in "iu":
        raise refusal(f"{what} must be an integer from {low} to {high}, not {operand!r}")
    if values.size and not (low <= int(values.min()) and int(values.max()) <= high):
        outside = values.min() if int(values.min()) < low else values.max()
        raise refusal(f"{what} is {outside}, outside {low} to {high}")
    if values.size and values.min() == values.max():
        return Tile(builder.const(values.flat[0], dtype, values.shape))
    return Tile(symbolic(values.astype(dtype.numpy, copy=False)).read())


def limited_where_used(operand: Any, low: int, high: int, what: str) -> Tile:
    """Like `limited`, but a constant may be outside the limits where it is discarded."""
    try:
        return limited(operand, low, high, what)
    except (InputError, KernelError) as error:
        values = known_values(operand)
        if values is None or values.dtype.kind not in "iu":
            raise
        checked = limited(symbolic(values), low, high, what)
        current().faults[checked.value] = error
        return checked


def elementwise(name: Elementwise, *given: Any) -> Tile:
    builder = current().builder
    operands, elastic = _operands(given)
    dtype = common_type(operands)
    is_negative = isinstance(given[-1], int | np.integer) and given[-1] < 0
    if name in ("floordiv", "mod") and is_negative and dtype.is_integer:
        result: Tile = _by_negative(name, cast(given[0], i64), int(given[1]))
        return result
    if name == "div" and not dtype.is_float:
        dtype = f64
    elif name in SCALARS and SCALARS[name].takes == "f":
        dtype = _float_for(dtype)
    elif name in _WIDENING and not dtype.is_float and dtype is not i64:
        dtype = i32
    elif name in ("lt", "le") and dtype is boolean:
        dtype = dtypes.u8
    values = [converted(operand, dtype) for operand in operands]
    if name == "pow":
        return Tile(_power(values[0], given[1]), elastic)
    if name == "invert":
        ones = -1 if dtype.min else dtype.max
        name, values = "xor", [values[0], builder.const(ones, dtype)]
    elif name in ("floordiv", "mod") and dtype.is_integer:
        values[1] = require(values[1], 1, dtype.max, "the divisor")
    elif name in ("shl", "shr") and dtype.is_integer:
        values[1] = require(values[1], 0, dtype.bits - 1, "the shift")
    return Tile(builder.emit("map", *values, fn=name, wide=current().is_wide), elastic)


def _by_negative(name: str, x: Any, divisor: int) -> Any:
    """Divides by a negative constant. The IR cannot, and negating an operand could overflow."""
    if divisor == i64.min:
        if name == "mod":
            return where((x > 0) | (x == divisor), x ^ divisor, x)
        return cast(x == divisor, i64) - cast(x > 0, i64)
    rest = x % -divisor
    if name == "mod":
        return where(rest != 0, rest + divisor, 0)
    return -(x // -divisor) - minimum(rest, 1)


def _power(base: Value, exponent: Any) -> Value:
    builder = current().builder
    is_scalar = isinstance(exponent, int | float | np.number)
    if not is_scalar or exponent not in range(_LARGEST_POWER + 1):
        raise refusal(
            f"an exponent must be a whole number from 0 to {_LARGEST_POWER}; "
            "for others, use ag.sqrt, ag.rsqrt, or ag.exp and ag.log"
        )
    result = builder.const(1, base.dtype, base.shape) if exponent == 0 else base
    for _ in range(int(exponent) - 1):
        result = builder.emit("map", result, base, fn="mul")
    return result


def maximum(a: Any, b: Any) -> Any:
    """The larger of each pair of elements, as in NumPy."""
    return elementwise("max", a, b)


def minimum(a: Any, b: Any) -> Any:
    """The smaller of each pair of elements, as in NumPy."""
    return elementwise("min", a, b)


def exp(x: Any) -> Any:
    """e to the power of each element."""
    return elementwise("exp", x)


def inverse_root(x: Symbolic) -> Any:
    """In at least f32."""
    with current().at_full_width():
        root = elementwise("sqrt", widened(x))
    return 1.0 / root


def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)` of each element."""
    array = real(x)
    return cast(inverse_root(array), array.dtype)


def sigmoid(x: Any) -> Any:
    """In at least f32."""
    with current().at_full_width():
        denominator = 1.0 + exp(-widened(x))
    return 1.0 / denominator


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where `condition` holds and `b` elsewhere, as in NumPy."""
    (test, *arms), elastic = _operands((symbolic(condition), a, b))
    truth = test if test.dtype is boolean else test != 0
    dtype = common_type(arms)
    values = truth.read(), *(converted(arm, dtype) for arm in arms)
    return Tile(current().builder.emit("map", *values, fn="where", wide=current().is_wide), elastic)


def _chosen_numbers(value: Value, dtype: DType, saturate: bool) -> Value | None:
    """An f64 number, or a choice among such, converted now. A target then need not have f64."""
    builder, op = current().builder, value.op
    if op and op.name == "const":
        if dtype.is_float:
            number = rounded(np.array(op.number), dtype, saturate).item()
            return builder.const(number, dtype, value.shape)
        fits = isfinite(op.number) and dtype.holds(whole := round(op.number), whole)
        return builder.const(whole, dtype, value.shape) if fits else None
    if op and op.attrs.get("fn") == "where":
        first = _chosen_numbers(op.operands[1], dtype, saturate)
        if first and (second := _chosen_numbers(op.operands[2], dtype, saturate)):
            return builder.emit("map", op.operands[0], first, second, fn="where", wide=True)
    return None


def cast(x: Any, dtype: DTypeLike, *, saturate: bool = False) -> Any:
    array, wanted = symbolic(x), as_dtype(dtype)
    if wanted is boolean:
        return array if array.dtype is boolean else array != 0
    elastic = isinstance(array, Tile) and array.elastic
    narrows = isinstance(array, Tile) and array.dtype is f64 is not wanted
    if narrows and (numbers := _chosen_numbers(array.read(), wanted, bool(saturate))):
        return Tile(numbers, elastic)
    return Tile(current().builder.cast(array.read(), wanted, saturate=bool(saturate)), elastic)


def bitcast(x: Any, dtype: DTypeLike) -> Any:
    """The bits of each element as another type of the same size, like NumPy's `view`."""
    array, wanted = symbolic(x), as_dtype(dtype)
    value = array.read()
    if wanted is not array.dtype:
        value = current().builder.emit("bitcast", value, dtype=wanted)
    return Tile(value, isinstance(array, Tile) and array.elastic)
