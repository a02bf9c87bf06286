"""Matrix products and convolutions. Those of 8-bit quantised tensors are exact integer sums."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, TypeGuard

import numpy as np

from augend.importers import floats
from augend.importers.onnx.dequantized import Dequantized, ScaledSums, combined, quantized
from augend.importers.onnx.graph import Node
from augend.importers.onnx.operands import Operand, folded
from augend.importers.onnx.operators.arguments import (
    checked_shape,
    need_broadcast,
    need_rank,
    need_shape,
    scalar,
    wide,
)
from augend.importers.onnx.operators.quantization import compact, on_axis, unless_zero
from augend.importers.onnx.operators.windows import (
    Sliding,
    channels_first,
    channels_last,
    halved,
    per_axis,
)
from augend.importers.placing import spread, spread_shape
from augend.lang import reductions
from augend.lang.arithmetic import cast, maximum, minimum
from augend.lang.convolution import convolve
from augend.lang.products import matmul
from augend.lang.trace import current
from augend.lang.values import Tile
from augend.numerics.dtypes import f32, f64, i32, i64

_LARGEST_TERM = 255 * 255
Product = Callable[..., Any]
"""Takes two arrays and a bias, and the keywords `zero_points` and `out_dtype`."""


def _has_bytes(x: Operand, *summed_axes: int) -> TypeGuard[Dequantized]:
    """Whether it is 8-bit integers whose scale can be taken out of a sum along these axes."""
    if not isinstance(x, Dequantized) or not x.integers.dtype.is_integer:
        return False
    return x.integers.dtype.bits == 8 and not any(map(x.varies_along, summed_axes))


def _zero_points(*zeros: Operand | None) -> tuple[Any, ...]:
    return tuple(zero.content if zero else 0 for zero in zeros)


def _in_units(bias: Operand | None, scale: Operand) -> Operand | None:
    """The bias's integers, if they are known to be in the units of the sums."""
    if not (isinstance(bias, Dequantized) and bias.zero is None and bias.integers.dtype is i32):
        return None
    own, wanted = bias.scale.values, scale.values
    if own is None or wanted is None:
        return None
    is_by_column = all(x.size in (1, *x.shape[-1:]) for x in (own, wanted))
    return bias.integers if is_by_column and np.all(own.ravel() == wanted.ravel()) else None


def _scaled_sums(
    product: Product,
    factors: tuple[Dequantized, Dequantized],
    zeros: tuple[Operand | None, Operand | None],
    scale: Operand,
    bias: Operand | None,
    terms: int,
    trailing: int = 0,
) -> ScaledSums:
    """The bias is followed by `trailing` axes of the result."""
    (a, b), room, excess = factors, i32.max - terms * _LARGEST_TERM, None
    if bias and room >= 0:
        # Quantisers give a dead channel a bias near i32's limit. What has no room is added later.
        start = folded(lambda x: minimum(maximum(x, -room), room), bias)
        excess, bias = unless_zero(folded(lambda x, y: cast(x - y, f32), bias, start)), start
    arrays = a.integers.array, b.integers.array, bias and bias.array
    sums = product(*arrays, zero_points=_zero_points(*zeros), out_dtype=i32 if room >= 0 else i64)
    if excess:
        with current().at_full_width():
            sums = cast(sums, f32) + excess.array[..., *[None] * trailing]
    if scale.shape:
        scale = scale.reshaped((1,) * (sums.ndim - scale.ndim) + scale.shape)
    return ScaledSums(Operand(sums), scale, None, a.dtype)


def _matmul(node: Node) -> Product:
    return lambda a, b, bias, **more: matmul(a, b, bias=bias, name=node.layer, **more)


def _of_wide_integers(node: Node, a: Any, b: Any, bias: Any) -> Any:
    """No accumulator is proved to hold these, so each product and each total is checked."""
    left, right = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    node.need(left.shape[-1] == right.shape[-2], f"shapes {a.shape} and {b.shape} do not multiply")
    terms = cast(left, i64)[..., None] * right[..., None, :, :]
    checked_shape(node, terms.shape, "the table of its terms")
    sums = reductions.sum(terms, -2)
    sums = sums[..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None)]
    return sums if bias is None else sums + bias


def _multiplied(node: Node, a: Operand, b: Operand, bias: Operand | None = None) -> Any:
    need_rank(node, a, 1, "the first operand")
    need_rank(node, b, 1, "the second operand")
    if a.dtype.is_integer:
        return _of_wide_integers(node, a.array, b.array, bias and bias.array)
    if not (
        _has_bytes(a, -1)
        and _has_bytes(b, -min(b.ndim, 2))
        and (min(a.ndim, b.ndim) > 1 or (a.is_per_tensor and b.is_per_tensor))
    ):
        return _matmul(node)(a.array, b.array, bias and bias.array, out_dtype=a.dtype)
    scale = combined("mul", a.scale, b.scale)
    start = _in_units(bias, scale)
    sums = _scaled_sums(_matmul(node), (a, b), (a.zero, b.zero), scale, start, a.shape[-1])
    return sums if start or not bias else wide(sums) + wide(bias)


def mat_mul(node: Node, a: Operand, b: Operand) -> Any:
    return _multiplied(node, a, b)


def gemm(node: Node, a: Operand, b: Operand, bias: Operand | None = None) -> Any:
    is_sound = b.ndim == 2 and (a.ndim == 2 or (a.ndim > 0 and node.version >= 29))
    node.need(is_sound, "its operands are not matrices")
    if node.attributes["transA"] and a.ndim > 1:
        a = a.transposed((*range(a.ndim - 2), a.ndim - 1, a.ndim - 2))
    b = b.transposed((1, 0)) if node.attributes["transB"] else b
    alpha, beta = node.attributes["alpha"], node.attributes["beta"]
    if bias:
        need_broadcast(node, bias, (*a.shape[:-1], b.shape[1]), "C")
    bias = bias if beta else None
    if alpha == 1 and (beta == 1 or not bias):
        return _multiplied(node, a, b, bias)
    real = f64 if node.dtype is f64 or node.dtype.is_integer else f32
    product = _multiplied(node, a, b)
    result = cast(product.array if isinstance(product, Operand) else product, real) * alpha
    result = result + cast(bias.array, real) * beta if bias else result
    return result if node.dtype.is_float else floats.truncated(result)


def _per_line(node: Node, parameter: Operand, matrix: Operand, axis: int) -> Operand:
    """One value, or one for each row (-2) or column (-1) of a matrix or of each in a stack."""
    if parameter.ndim < 2 or parameter.size == 1:
        return on_axis(node, parameter, matrix.shape, axis)
    lines = tuple(1 if a == -3 - axis else n for a, n in enumerate(matrix.shape, -matrix.ndim))
    need_broadcast(node, parameter, lines, "a scale or zero point")
    return compact(parameter.reshaped((1,) * (matrix.ndim - parameter.ndim) + parameter.shape))


def mat_mul_integer(
    node: Node, a: Operand, b: Operand, a_zero: Operand | None = None, b_zero: Operand | None = None
) -> Any:
    zeros = a_zero and _per_line(node, a_zero, a, -2), b_zero and _per_line(node, b_zero, b, -1)
    return _matmul(node)(a.array, b.array, None, zero_points=_zero_points(*zeros))


def _requantized(node: Node, sums: Any, scale: Operand, zero: Operand) -> Operand:
    real = sums if isinstance(sums, Operand) else Operand(sums)
    scale, zero = (_per_line(node, part, real, -2) for part in (scale, zero))
    return quantized(real, scale, unless_zero(zero), node.storage)


def linear_mat_mul(node: Node, *given: Operand) -> Any:
    a, b = (
        Dequantized(
            x, _per_line(node, scale, x, axis), unless_zero(_per_line(node, zero, x, axis)), f32
        )
        for (x, scale, zero), axis in ((given[:3], -2), (given[3:6], -1))
    )
    return _requantized(node, _multiplied(node, a, b), *given[6:])


def _convolution(node: Node, x: Operand, w: Operand, bias: Operand | None) -> Product:
    need_rank(node, x, 3)
    node.need(w.ndim == x.ndim, "its filter and its input differ in rank")
    if bias:
        need_shape(node, bias, w.shape[:1], "the bias")
    return _sliding_product(node, Sliding.of(node, w.shape[2:]).over(node, x.shape))


def _sliding_product(node: Node, window: Sliding) -> Product:
    def product(x: Any, w: Any, bias: Any, **more: Any) -> Any:
        sums = convolve(
            channels_last(x),
            channels_last(w),
            bias,
            strides=window.strides,
            padding=window.padding,
            dilations=window.dilations,
            groups=node.attributes["group"],
            name=node.layer,
            **more,
        )
        return channels_first(sums)

    return product


def _by_filter(parameter: Operand, trailing: int = 0) -> Operand:
    return parameter.reshaped((parameter.size, *[1] * trailing)) if parameter.shape else parameter


def _convolved(
    product: Product, x: Dequantized, w: Dequantized, bias: Operand | None
) -> ScaledSums:
    scale = combined("mul", x.scale, _by_filter(w.scale, x.ndim - 2))
    zeros = x.zero, w.zero and _by_filter(w.zero)
    return _scaled_sums(product, (x, w), zeros, scale, bias, prod(w.shape[1:]), x.ndim - 2)


def conv(node: Node, x: Operand, w: Operand, bias: Operand | None = None) -> Any:
    product = _convolution(node, x, w, bias)
    if not (_has_bytes(x, *range(x.ndim)) and _has_bytes(w, *range(1, w.ndim))):
        return product(x.array, w.array, bias and bias.array, out_dtype=x.dtype)
    start = _in_units(bias, combined("mul", x.scale, _by_filter(w.scale)))
    sums = _convolved(product, x, w, start)
    return sums if start or not bias else wide(sums) + wide(_by_filter(bias, x.ndim - 2))


def conv_integer(
    node: Node, x: Operand, w: Operand, x_zero: Operand | None = None, w_zero: Operand | None = None
) -> Any:
    product = _convolution(node, x, w, None)
    x_zero = x_zero and scalar(node, x_zero, "the input's zero point")
    w_zero = w_zero and _by_filter(on_axis(node, w_zero, w.shape, 0))
    return product(x.array, w.array, None, zero_points=_zero_points(x_zero, w_zero))


def linear_conv(node: Node, *given: Any) -> Any:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = given[:8]
    bias = given[8] if given[8:] else None
    product = _convolution(node, x, w, bias)
    x_scale, x_zero, y_scale, y_zero = (
        scalar(node, part, "a scale or zero point") for part in (x_scale, x_zero, y_scale, y_zero)
    )
    w_scale, w_zero = (on_axis(node, part, w.shape, 0) for part in (w_scale, w_zero))
    factors = Dequantized(x, x_scale, x_zero, f32), Dequantized(w, w_scale, w_zero, f32)
    return _requantized(node, _convolved(product, *factors, bias), y_scale, y_zero)


def conv_transpose(node: Node, x: Operand, w: Operand, bias: Operand | None = None) -> Any:
    """A convolution of the input, spread out by the strides, with the filter turned round."""
    need_rank(node, x, 3)
    groups, (channels, each, *sizes) = node.attributes["group"], (*w.shape, 0, 0)[: x.ndim]
    is_sound = w.ndim == x.ndim and channels == x.shape[1] and groups > 0 and channels % groups == 0
    node.need(is_sound and x.size, f"its filter does not suit its input and {groups} groups")
    if bias:
        need_shape(node, bias, (groups * each,), "the bias")
    window, rank = Sliding.of(node, tuple(sizes)), len(sizes)
    pitches, padding = (1, 1, *window.strides), [(0, 0), (0, 0), *_around(node, x, window)]
    checked_shape(node, spread_shape(x.shape, pitches, padding), "its spread input")
    checked_shape(node, spread_shape(x.shape, pitches, [(0, 0)] * x.ndim), "its spread input")

    def turned(filters: Any) -> Any:
        grouped = filters.reshape((groups, channels // groups, each, *sizes))
        swapped = grouped.transpose((0, 2, 1, *range(3, rank + 3)))
        joined = swapped.reshape((groups * each, channels // groups, *sizes))
        return joined[:, :, *[slice(None, None, -1)] * rank]

    def spaced(image: Any) -> Any:
        return spread(image, Tile(current().builder.const(0, image.dtype)), pitches, padding)

    dense = window._replace(strides=(1,) * rank, padding=((0, 0),) * rank)
    product = _sliding_product(node, dense)
    arrays = folded(spaced, x).array, w.viewed(turned).array, bias and bias.array
    return product(*arrays, out_dtype=x.dtype)


def _around(node: Node, x: Operand, window: Sliding) -> list[tuple[int, int]]:
    """The padding of a transposed convolution's spread input, which may be negative."""
    image, rank = x.shape[2:], x.ndim - 2
    extra, cut = per_axis(node, "output_padding", rank, 0), window.padding
    wanted = node.attributes.get("output_shape", ())[-rank:]
    if wanted or window.is_same:
        wanted = wanted or [n * stride for n, stride in zip(image, window.strides, strict=True)]
        node.need(len(wanted) == rank, "its output_shape has too few values")
        axes = zip(image, window.strides, window.spans, extra, wanted, strict=True)
        totals = [(n - 1) * stride + span + more - size for n, stride, span, more, size in axes]
        cut = tuple(halved(node, total) if total > 0 else (0, total) for total in totals)
    return [
        (span - 1 - before, span - 1 - after + more)
        for span, (before, after), more in zip(window.spans, cut, extra, strict=True)
    ]
