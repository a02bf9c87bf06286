"""Products, and the operators that reduce an axis or each place of a sliding window."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import nan
from typing import Any

import numpy as np

from augend.frontends.data_movement import (
    Sliding,
    positions,
    reversed_along,
    spread_shape,
)
from augend.frontends.importing import Operand
from augend.frontends.tosa.graph import Node
from augend.frontends.tosa.operators.elementwise import without_zero_points, zero_points
from augend.frontends.transposed_convolution import Spread
from augend.ir import ScalarName
from augend.ir.scalar import identity
from augend.lang import products
from augend.lang.arithmetic import cast, elementwise, where
from augend.lang.reductions import REDUCTIONS, new_name, reduced, summand
from augend.lang.rescaling import rescale
from augend.lang.trace import current
from augend.lang.values import Symbolic
from augend.numerics.dtypes import i32, i64

_RECIPROCAL_BITS = 30


def _summed(node: Node, product: Callable[..., Any], zeros: tuple[Operand, ...]) -> Any:
    if node.dtype.is_float:
        return without_zero_points(node, product(out_dtype=node.dtype, name=node.layer), *zeros)
    points = [node.scalar(zero, "a zero point").parameter for zero in zeros]
    return product(zero_points=points, name=node.layer)


def matmul(node: Node, a: Operand, b: Operand, *zeros: Operand) -> Any:
    node.need_rank(a, 3, "the first operand")
    node.need_rank(b, 3, "the second operand")
    batch, rows, depth = a.shape
    node.need_shape(b, (batch, depth, b.shape[2]), "the second operand")
    # Without a batch it is the plain product that users' own graphs have.
    left, right = (x.array[0] if batch == 1 else x.array for x in (a, b))
    total = _summed(node, partial(products.matmul, left, right), zeros)
    return total.reshape(batch, rows, b.shape[2])


def _need_filters(node: Node, x: Operand, weight: Operand, rank: int, channel_axis: int) -> None:
    node.need_accumulator(x)
    node.need_rank(x, rank, "the input")
    node.need_rank(weight, rank, "the weight")
    shape = tuple(x.shape[-1] if n == channel_axis else size for n, size in enumerate(weight.shape))
    node.need_shape(weight, shape, "the weight")


def _convolved(
    node: Node,
    convolve: Callable[..., Any],
    x: Symbolic,
    w: Symbolic,
    bias: Operand,
    *zeros: Operand,
) -> Any:
    if bias.shape != (1,):
        node.need_shape(bias, w.shape[:1], "the bias")
    offsets, groups = bias.array.broadcast(w.shape[:1]), x.shape[-1] // w.shape[-1]
    return _summed(node, partial(convolve, x, w, offsets, groups=groups), zeros)


def convolution(node: Node, x: Operand, weight: Operand, bias: Operand, *zeros: Operand) -> Any:
    rank = 5 if node.operator == "CONV3D" else 4
    _need_filters(node, x, weight, rank, rank - 1)
    window = node.sliding(x.shape, weight.shape[1:-1])
    return _convolved(node, window.convolve, x.array, weight.array, bias, *zeros)


def depthwise(node: Node, x: Operand, weight: Operand, bias: Operand, *zeros: Operand) -> Any:
    _need_filters(node, x, weight, 4, 2)
    kernel = weight.shape[:2]
    filters = weight.array.reshape(*kernel, -1, 1).transpose(2, 0, 1, 3)
    return _convolved(node, node.sliding(x.shape, kernel).convolve, x.array, filters, bias, *zeros)


def transposed(node: Node, x: Operand, weight: Operand, bias: Operand, *zeros: Operand) -> Any:
    """A convolution by the reversed filters, of the input with its zero point between pixels."""
    _need_filters(node, x, weight, 4, 3)
    widths, kernel = node.numbers("out_pad", 4, None), weight.shape[1:3]
    ends = zip(kernel, widths[::2], widths[1::2], strict=True)
    padding = tuple((taps - 1 + before, taps - 1 + after) for taps, before, after in ends)
    pitches = (1, *node.numbers("stride", 2, 1), 1)
    shape = spread_shape(x.shape, pitches, ((0, 0), *padding, (0, 0)))
    node.need(
        min(map(min, padding)) >= 0 and shape[1] >= kernel[0] and shape[2] >= kernel[1],
        f"out_pad {list(widths)} cuts off too much for a {kernel[0]}x{kernel[1]} kernel",
    )
    if bias.shape != (1,):
        node.need_shape(bias, weight.shape[:1], "the bias")

    def convolve(window: Sliding, *arrays: Any, **more: Any) -> Any:
        return _summed(node, partial(window.convolve, *arrays, **more), zeros)

    image = Spread(x.array, node.scalar(zeros[0], "a zero point").array, pitches[1:-1])
    filters, offsets = reversed_along(weight.array, (1, 2)), bias.array.broadcast(weight.shape[:1])
    return image.convolved(convolve, Sliding(kernel, (1, 1), (1, 1), padding), filters, offsets)


def total(node: Node, x: Operand) -> Any:
    axes, name = (node.axis_of(x),), new_name(node.layer)
    if node.dtype.is_float:
        return reduced(summand(x.array, name), "add", axes, name, what="sum", result=node.dtype)
    return reduced(cast(x.array, i64), "add", axes, name, what="sum")


def _picked(
    node: Node, x: Any, fn: ScalarName, reduce: Callable[[Symbolic, ScalarName], Any]
) -> Any:
    """The largest or least, by `reduce`. If NaN is ignored, only nothing but NaN gives NaN."""
    if not node.ignores_nan(x):
        return reduce(x, fn)
    with current().at_full_width():
        is_number = x == x
        best = reduce(where(is_number, x, identity(fn, x.dtype)), fn)
        return where(reduce(cast(is_number, x.dtype), "max"), best, nan)


def _along(axis: int, x: Symbolic, fn: ScalarName) -> Any:
    return REDUCTIONS[fn](x, axis, keepdims=True)


def extreme(fn: ScalarName, node: Node, x: Operand) -> Any:
    return _picked(node, x.array, fn, partial(_along, node.axis_of(x)))


def argmax(node: Node, x: Operand) -> Any:
    """The first place of the largest. Where that is NaN, the first NaN's."""
    axis, array, largest = node.axis_of(x), x.array, extreme("max", node, x)
    is_largest = array == largest
    if array.dtype.is_float:
        is_largest |= (array != array) & (largest != largest)
    count = x.shape[axis]
    return REDUCTIONS["min"](where(is_largest, positions(array.ndim, axis, count), count - 1), axis)


def _window(node: Node, x: Operand) -> Sliding:
    node.need_rank(x, 4, "the input")
    window = node.sliding(x.shape, node.numbers("kernel", 2, 1))
    node.need(
        all(max(ends) < taps for ends, taps in zip(window.padding, window.sizes, strict=True)),
        f"pad is {list(node.attributes['pad'])}, but must be less than the kernel",
    )
    return window


def max_pool(node: Node, x: Operand) -> Any:
    return _picked(node, x.array, "max", partial(_window(node, x).pool, name=node.layer))


def average_pool(node: Node, x: Operand, x_zero: Operand, y_zero: Operand) -> Any:
    node.need_accumulator(x)
    window, dtype = _window(node, x), node.dtype
    total = window.pool(x.array, "add", name=node.layer, what="avg_pool2d", rounded_to=dtype)
    counts = window.counts(x.shape[1:3], total.shape[1:3])
    counts = counts[..., None] if counts.size > 1 else counts.reshape(())
    if dtype.is_float:
        with current().at_full_width():
            mean = total / counts.astype(np.float32)
        return without_zero_points(node, cast(mean, dtype), x_zero, y_zero)
    zero_in, zero_out = zero_points(node, x_zero, y_zero, dtype, dtype)
    total = cast(total, i32)
    if isinstance(zero_in, Symbolic):
        total -= elementwise("mul", zero_in, counts.astype(np.int32))
    elif zero_in:
        total -= cast(np.asarray(counts * int(zero_in)), i32)
    # TOSA divides by a rescale, with the count's reciprocal rounded up a little.
    bits = np.frexp(counts - 1)[1].astype(np.int64)
    multiplier = (((1 << _RECIPROCAL_BITS) + 1) << bits) // counts
    shift = _RECIPROCAL_BITS + bits
    return rescale(total, multiplier, shift, zero_points=(0, zero_out), out_dtype=dtype)
