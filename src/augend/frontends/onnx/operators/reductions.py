"""Operators that reduce axes.

A result of integers is exact, is rounded toward zero, and raises only if it does not fit, although
its inner steps could leave i64 or lose bits in a float.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any

from augend.frontends import functions
from augend.frontends.data_movement import along, positions, reversed_along
from augend.frontends.importing import Operand, filled, of_sizes, sizes_in
from augend.frontends.onnx.graph import Node, Operator, Rule
from augend.ir import ScalarName
from augend.ir.attributes import SumKind
from augend.ir.requirements import at_most
from augend.ir.scalar import identity
from augend.ir.sizes import is_dynamic, larger, smaller
from augend.lang import reductions
from augend.lang.arithmetic import cast, elementwise, exp, maximum, minimum, symbolic, where
from augend.lang.arranging import concatenate, pad
from augend.lang.reductions import REDUCTIONS, new_name, reduced, summand
from augend.lang.routines import scan, scan_logarithms
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import f32, f64, i32, i64
from augend.numerics.floats import computed_in

Axes = tuple[int, ...]
_PLAIN_SUMS = ("GlobalAveragePool", "ReduceMean", "ReduceSum")
_OF_SIZES: dict[str, Callable[[int, int], int]] = {
    "ReduceMax": larger,
    "ReduceMin": smaller,
    "ReduceProd": operator.mul,
    "ReduceSum": operator.add,
}
_LOW_HALF = (1 << 32) - 1
_LIMB_BITS = 16
_LIMB_MASK = (1 << _LIMB_BITS) - 1


def _kept(node: Node, result: Symbolic, axes: Axes) -> Any:
    if node.choice("keepdims", 1, 0):
        return result
    return result.reshape(tuple(n for axis, n in enumerate(result.shape) if axis not in axes))


def _reduction(name: str) -> Callable[[Rule], Rule]:
    """Decorates a function of a node, an array and axes, which stay with one element."""

    def register(function: Rule) -> Rule:
        @Operator(name, static=(1,))
        def rule(node: Node, x: Operand, given: Operand | None = None) -> Any:
            axes = node.axes_of(x.ndim, node.numbers(given, "axes") or ())
            if not node.choice("noop_with_empty_axes", 0, 1) or axes:
                axes = tuple(sorted(axes or range(x.ndim)))
            if not axes:
                return function(node, x.array[..., None], (x.ndim,)).reshape(x.shape)
            if name in _OF_SIZES and len(axes) == x.ndim and (sizes := sizes_in(x)):
                whole = of_sizes([reduce(_OF_SIZES[name], sizes)], (1,) * x.ndim, x.dtype)
                return _kept(node, whole.array, axes)
            return _kept(node, function(node, x.array, axes), axes)

        return function

    return register


def _filled(x: Symbolic, axes: Axes, value: float) -> Tile:
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    return filled(value, x.dtype, shape)


def _widened(x: Symbolic) -> Any:
    return cast(x, computed_in(x.dtype) if x.dtype.is_float else i64)


@_reduction("ReduceSum")
def summed(node: Node, x: Symbolic, axes: Axes, what: SumKind = "sum") -> Any:
    if not x.dtype.is_float:
        return _sum(x, axes)
    name = new_name(node.layer)
    if node.operator in _PLAIN_SUMS and x.dtype is not node.dtype:
        # The report says what kept the terms in f32.
        marked = current().builder.emit("cast", x.read(), dtype=f32, summed=name, promoted=True)
        terms: Symbolic = Tile(marked)
    else:
        terms = summand(x, name)
    return reduced(terms, "add", tuple(sorted(axes)), name, what=what, result=node.rounded_to)


@_reduction("ReduceMean")
def mean(node: Node, x: Symbolic, axes: Axes) -> Any:
    if not x.dtype.is_float:
        return _integer_mean(x, axes)
    total, count = summed(node, x, axes, "mean"), prod(x.shape[axis] for axis in axes)
    with current().at_full_width():
        return total / count


def largest(x: Symbolic, fn: ScalarName, axes: Axes) -> Any:
    """The largest element along the axes, or the least if `fn` is "min"."""
    if not all(x.shape[axis] for axis in axes):
        return _filled(x, axes, identity(fn, x.dtype))
    return REDUCTIONS[fn](x, axes, keepdims=True, may_vary=True)


_reduction("ReduceMax")(lambda node, x, axes: largest(x, "max", axes))
_reduction("ReduceMin")(lambda node, x, axes: largest(x, "min", axes))


def in_pairs(x: Any, axes: Axes, multiply: Callable[[Any, Any], Any], one: int = 1) -> Any:
    """Neighbours first, so that factors which make up for each other meet early."""
    for axis in axes:
        spare = 2  # The first round also makes one factor of none.
        while is_dynamic(count := x.shape[axis]):
            x = pad(x, [(0, spare * (other == axis)) for other in range(x.ndim)], one)
            end, spare = (count + spare) // 2 * 2, 1
            x = multiply(*(x[along(axis, slice(n, end, 2))] for n in (0, 1)))
        while (count := x.shape[axis]) > 1:
            pairs = multiply(*(x[along(axis, slice(n, count - 1 + n, 2))] for n in (0, 1)))
            x = concatenate([pairs, x[along(axis, slice(-1, None))]][: 1 + count % 2], axis)
    return x


@_reduction("ReduceProd")
def product(node: Node, x: Any, axes: Axes) -> Any:
    if not all(x.shape[axis] for axis in axes):
        return _filled(x, axes, 1)
    if x.dtype.is_float:
        with current().at_full_width():
            return in_pairs(_widened(x), axes, operator.mul)
    # Magnitudes are held as negative numbers, of which there is one more.
    has_zero = largest(x == 0, "max", axes)
    is_negative = (_sum(x < 0, axes) & 1) != 0
    negated = where(has_zero, 0, minimum(x, 0) - maximum(cast(x, i64), 0))
    total = in_pairs(negated, axes, lambda a, b: minimum(a, b) * -maximum(a, b), -1)
    return total * where(is_negative, 1, -1)


@_reduction("ReduceL1")
def sum_of_magnitudes(node: Node, x: Symbolic, axes: Axes) -> Any:
    return summed(node, abs(_widened(x)), axes)


@_reduction("ReduceSumSquare")
def sum_of_squares(node: Node, x: Symbolic, axes: Axes) -> Any:
    return summed(node, _widened(x) ** 2, axes)


@_reduction("ReduceL2")
def length(node: Node, x: Symbolic, axes: Axes) -> Any:
    if not x.dtype.is_float:
        return _integer_length(x, axes)
    return elementwise("sqrt", sum_of_squares(node, x, axes))


@_reduction("ReduceLogSum")
def log_of_sum(node: Node, x: Symbolic, axes: Axes) -> Any:
    if not x.dtype.is_float:
        total = reductions.sum(x, axes, keepdims=True, out_dtype=f64)
        return elementwise("floor", elementwise("log", total))
    return elementwise("log", summed(node, x, axes))


@_reduction("ReduceLogSumExp")
def log_of_exponentials(node: Node, x: Symbolic, axes: Axes) -> Any:
    if not x.dtype.is_float:
        return _integer_log_of_exponentials(x, axes)
    with current().at_full_width():
        real = _widened(x)
        top = largest(real, "max", axes)
        origin = where(functions.is_finite(top), top, 0.0)
        name = new_name(node.layer)
        total = reduced(summand(exp(real - origin), name), "add", axes, name, what="sum")
        return elementwise("log", total) + origin


def place_of_extreme(x: Any, fn: ScalarName, axis: int, is_last: bool = False) -> Any:
    """NaN counts as the extreme."""
    best, count = largest(x, fn, (axis,)), x.shape[axis]
    is_best = (x == best) | (x != x) if x.dtype.is_float else x == best
    places = where(is_best, positions(x.ndim, axis, count), 0 if is_last else count - 1)
    return largest(places, "max" if is_last else "min", (axis,))


@Operator("ArgMax")
@Operator("ArgMin")
def arg_extreme(node: Node, x: Operand) -> Any:
    fn: ScalarName = "max" if node.operator == "ArgMax" else "min"
    axis = node.axis_of(x.ndim)
    node.need(at_most(1, x.shape[axis]), "its axis is empty")
    is_last = bool(node.attributes.get("select_last_index"))
    return _kept(node, place_of_extreme(x.array, fn, axis, is_last), (axis,))


@Operator("CumSum", static=(1,))
@Operator("CumProd", static=(1,))
def cumulative(node: Node, x: Operand, given: Operand) -> Any:
    axis = node.axis_of(x.ndim, int(node.known(node.scalar(given, "the axis"))))
    fn: ScalarName = "add" if node.operator == "CumSum" else "mul"
    if not x.size:
        return x
    flipped = [axis] if node.attributes["reverse"] else []
    terms = reversed_along(x.array, flipped)
    if node.attributes["exclusive"]:
        # The last term is in no result, so it must not make one overflow.
        widths = [(int(other == axis), 0) for other in range(x.ndim)]
        terms = pad(terms, widths, int(fn == "mul"))[along(axis, slice(x.shape[axis]))]
    return reversed_along(scan(terms, axis, fn, node.layer, node.rounded_to), flipped)


@Operator("LogCumSumExp")
def cumulative_log_of_exponentials(node: Node, x: Operand) -> Any:
    return scan_logarithms(x.array, node.axis_of(x.ndim))


def _sum(x: Any, axes: Axes) -> Any:
    return reductions.sum(x, axes, keepdims=True)


def halves(x: Any) -> tuple[Any, Any]:
    wide = cast(x, i64)
    return wide >> 32, wide & _LOW_HALF


def _integer_mean(x: Any, axes: Axes) -> Any:
    """The mean of no elements is 0, as in ONNX Runtime."""
    count = larger(prod(x.shape[axis] for axis in axes), 1)
    if x.dtype is not i64:
        return functions.divide(_sum(x, axes), symbolic(count))
    # The sum may exceed i64, so it is taken and divided in halves.
    high, low = (reduced(half, "add", axes, new_name("sum")) for half in halves(x))
    below, rest = divided_halves(high, low, count)
    return below + cast((below < 0) & (rest != 0), i32)


def divided_halves(high: Any, low: Any, count: Any) -> tuple[Any, Any]:
    """`divmod` of a total that is given as the sums of its terms' `halves`."""
    high, low = high + (low >> 32), low & _LOW_HALF
    rest = ((high % count) << 32) | low
    return ((high // count) << 32) | (rest // count), rest % count


def _integer_log_of_exponentials(x: Any, axes: Axes) -> Any:
    top = largest(x, "max", axes)
    high, low = (a - b for a, b in zip(halves(x), halves(top), strict=True))
    excess = elementwise("log", _sum(exp(cast(high, f64) * 2.0**32 + cast(low, f64)), axes))
    whole = elementwise("floor", excess)
    below = top + cast(whole, i64)
    return below + cast((below < 0) & (whole != excess), i32)


def _integer_length(x: Any, axes: Axes) -> Any:
    """A float's square root, and one step of Newton's from the exact sum of squares."""
    count = i64.bits // _LIMB_BITS if x.dtype is i64 else 1
    columns = [_sum(column, axes) for column in _squared(cast(x, i64), count)]

    def excess(root: Any) -> Any:
        return _value([a - b for a, b in zip(columns, _squared(root, count), strict=True)])

    guess = cast(elementwise("sqrt", _value(columns)), i64, saturate=True)
    near = guess + cast(excess(guess) / maximum(guess, 1) * 0.5, i64)
    return near - cast(excess(near) < 0, i32)


def _squared(x: Any, count: int) -> list[Any]:
    """The columns of a long multiplication of `count` limbs, the lowest first, without carries."""
    limbs = [x >> (_LIMB_BITS * n) for n in range(count)]
    limbs[:-1] = [limb & _LIMB_MASK for limb in limbs[:-1]]
    return [
        sum(limbs[n] * limbs[column - n] for n in range(count) if 0 <= column - n < count)
        for column in range(2 * count - 1)
    ]


def _value(columns: list[Any]) -> Any:
    """The columns' total as f64. Carries are taken first, so nothing cancels after rounding."""
    digits, top = [], columns[0]
    for column in columns[1:]:
        digits.append(top & _LIMB_MASK)
        top = column + (top >> _LIMB_BITS)
    return reduce(lambda high, low: high * 2.0**_LIMB_BITS + low, digits[::-1], cast(top, f64))
