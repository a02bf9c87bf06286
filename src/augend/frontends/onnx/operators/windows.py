"""Convolutions and pools, over any number of axes. The compiler has their channels last."""

from __future__ import annotations

from fractions import Fraction
from math import prod
from typing import Any

from augend.frontends.data_movement import (
    Sliding,
    channels_first,
    channels_last,
    positions,
    reversed_along,
    spread_shape,
)
from augend.frontends.importing import Operand, filled
from augend.frontends.onnx.graph import Node, Operator
from augend.frontends.onnx.operators.products import unrounded
from augend.frontends.onnx.operators.quantization import on_axis
from augend.frontends.onnx.operators.reductions import largest, mean, summed
from augend.frontends.powers import constant_power
from augend.frontends.shapes import shown
from augend.frontends.transposed_convolution import Spread
from augend.ir import ScalarName, Shape
from augend.ir.attributes import SumKind
from augend.ir.requirements import agree, at_most
from augend.ir.scalar import identity
from augend.ir.sizes import is_dynamic, larger, most, smaller
from augend.ir.window import padded_shape, row_major
from augend.lang.arithmetic import cast, where, widened
from augend.lang.arranging import pad, windows
from augend.lang.quantization import emit_dequantize, emit_quantize
from augend.lang.trace import current
from augend.lang.values import Symbolic
from augend.numerics.dtypes import f32
from augend.numerics.integers import ceil_div


def per_axis(node: Node, name: str, count: int, least: int) -> Shape:
    """An attribute's numbers, whose default is `least`."""
    return node.counted(name, node.attributes.get(name) or (least,) * count, count, least)


def _halved(node: Node, total: int) -> tuple[int, int]:
    """Padding before and after. Only SAME_UPPER puts an odd one after."""
    less, more = total // 2, total - total // 2
    return (less, more) if node.attributes["auto_pad"] == "SAME_UPPER" else (more, less)


def _is_same(node: Node) -> bool:
    """Whether the padding follows from the size of the image."""
    return node.attributes["auto_pad"] in ("SAME_UPPER", "SAME_LOWER")


def _stated_window(node: Node, sizes: Shape) -> Sliding:
    rank, stated = len(sizes), node.attributes.get("kernel_shape") or tuple(map(int, sizes))
    is_as_stated = len(stated) == rank and all(map(agree, stated, sizes))
    node.need(is_as_stated, f"its filter is {shown(sizes)}, which is not its kernel_shape")
    node.need(min(sizes) > 0, "its filter is empty")
    mode = node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = per_axis(node, "pads", 2 * rank, 0) if mode == "NOTSET" else (0,) * 2 * rank
    steps = per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1)
    return Sliding(sizes, *steps, tuple(zip(pads[:rank], pads[rank:], strict=True)))


def _window_over(node: Node, x: Operand, sizes: Shape) -> Sliding:
    """The window with its padding worked out."""
    window, image = _stated_window(node, sizes), x.shape[2:]
    padding = window.padding
    if _is_same(node):
        padding = tuple(
            _halved(node, larger(0, (ceil_div(n, stride) - 1) * stride + span - n))
            for n, stride, span in zip(image, window.strides, window.spans, strict=True)
        )
    padded = padded_shape(image, padding)
    node.checked_shape((*x.shape[:2], *padded), "its padded input")
    # A step that is never taken may be as large as a file likes.
    strides = tuple(map(min, window.strides, (most(n) + 1 for n in padded)))
    dilations = tuple(gap if n > 1 else 1 for gap, n in zip(window.dilations, sizes, strict=True))
    return Sliding(sizes, strides, dilations, padding)


def filter_window(node: Node, x: Operand, w: Operand, bias: Operand | None) -> Sliding:
    node.need_rank(x, 3)
    node.need(w.ndim == x.ndim, "its filter and its input differ in rank")
    if bias:
        node.need_shape(bias, w.shape[:1], "the bias")
    return _window_over(node, x, w.shape[2:])


def _sums(node: Node, window: Sliding, *arrays: Any, **more: Any) -> Any:
    sums = window.convolve(*arrays, groups=node.attributes["group"], name=node.layer, **more)
    return unrounded(sums) if node.is_promoted else sums


def _convolved(node: Node, window: Sliding, x: Any, w: Any, bias: Any, **more: Any) -> Any:
    return channels_first(_sums(node, window, channels_last(x), channels_last(w), bias, **more))


@Operator("Conv", "multiplies")
def conv(node: Node, x: Operand, w: Operand, bias: Operand | None = None) -> Any:
    window, arrays = filter_window(node, x, w, bias), (x.array, w.array, bias and bias.array)
    return _convolved(node, window, *arrays, out_dtype=node.rounded_to)


@Operator("ConvInteger")
def conv_integer(
    node: Node, x: Operand, w: Operand, x_zero: Operand | None = None, w_zero: Operand | None = None
) -> Any:
    window = filter_window(node, x, w, None)
    zeros = [zero.parameter if zero else 0 for zero in (x_zero, w_zero)]
    return _convolved(node, window, x.array, w.array, None, zero_points=zeros)


@Operator("QLinearConv")
def linear_conv(node: Node, *given: Any) -> Any:
    """The bias is in the units of the sums, so they are taken with scales of 1, and then scaled."""
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = given[:8]
    bias = given[8] if given[8:] else None
    window = filter_window(node, x, w, bias)
    x_scale, x_zero, y_scale, y_zero = (
        node.scalar(part, "a scale or zero point").array
        for part in (x_scale, x_zero, y_scale, y_zero)
    )
    terms = (x, x_zero), (w, on_axis(node, w_zero, w.shape, 0).array), (bias, None)
    sums = _convolved(
        node, window, *(codes and emit_dequantize(codes.array, 1.0, z, f32) for codes, z in terms)
    )
    with current().at_full_width():
        scale = x_scale * on_axis(node, w_scale, sums.shape, 1).array
    return emit_quantize(emit_dequantize(sums, scale, None, f32), y_scale, y_zero, node.dtype)


@Operator("ConvTranspose", "multiplies")
def conv_transpose(node: Node, x: Operand, w: Operand, bias: Operand | None = None) -> Any:
    """A convolution of the input, spread out by the strides, with the filter turned round."""
    node.need_rank(x, 3)
    groups, (channels, each, *sizes) = node.attributes["group"], (*w.shape, 0, 0)[: x.ndim]
    is_sound = w.ndim == x.ndim and agree(channels, x.shape[1]) and groups > 0
    is_sound = is_sound and int(channels) % groups == 0
    node.need(is_sound, f"its filter does not suit its input and {groups} groups")
    if bias:
        node.need_shape(bias, (groups * each,), "the bias")
    window, rank = _stated_window(node, tuple(sizes)), len(sizes)
    dense = window._replace(strides=(1,) * rank, padding=tuple(_around(node, x, window)))
    whole = spread_shape(x.shape[2:], window.strides, dense.padding)
    node.checked_shape((*x.shape[:2], *whole), "its spread input")
    if x.size and not is_dynamic(x.size):
        uncut = spread_shape(x.shape[2:], window.strides, [(0, 0)] * rank)
        node.checked_shape((*x.shape[:2], *uncut), "its spread input")
    grouped = w.array.reshape((groups, channels // groups, each, *sizes))
    swapped = grouped.transpose((0, 2, 1, *range(3, rank + 3)))
    filters = swapped.reshape((groups * each, channels // groups, *sizes))
    filters = channels_last(reversed_along(filters, range(2, x.ndim)))

    def convolve(part: Sliding, *arrays: Any, **more: Any) -> Any:
        return _sums(node, part, *arrays, out_dtype=node.rounded_to, **more)

    image = Spread(channels_last(x.array), filled(0, x.dtype), window.strides)
    return channels_first(image.convolved(convolve, dense, filters, bias and bias.array))


def _around(node: Node, x: Operand, window: Sliding) -> list[tuple[int, int]]:
    """The padding of a transposed convolution's spread input, which may be negative."""
    image, rank = x.shape[2:], x.ndim - 2
    extra, cut = per_axis(node, "output_padding", rank, 0), window.padding
    wanted = node.attributes.get("output_shape", ())[-rank:]
    if wanted or _is_same(node):
        wanted = wanted or [n * stride for n, stride in zip(image, window.strides, strict=True)]
        node.need(len(wanted) == rank, "its output_shape has too few values")
        axes = zip(image, window.strides, window.spans, extra, wanted, strict=True)
        totals = [(n - 1) * stride + span + more - size for n, stride, span, more, size in axes]
        halves = (_halved(node, larger(total, 0))[0] for total in totals)
        cut = tuple((before, total - before) for before, total in zip(halves, totals, strict=True))
    return [
        (span - 1 - before, span - 1 - after + more)
        for span, (before, after), more in zip(window.spans, cut, extra, strict=True)
    ]


class _Pool:
    def __init__(self, node: Node, x: Operand) -> None:
        node.need_rank(x, 3)
        self.node, self.image = node, x.shape[2:]
        node.need(node.attributes["kernel_shape"], "its kernel_shape is empty")
        sizes = per_axis(node, "kernel_shape", len(self.image), 1)
        self.window = window = _window_over(node, x, sizes)
        axes = list(zip(self.image, window.strides, window.spans, window.padding, strict=True))
        self.places = [self._count(*axis) for axis in axes]
        node.need(
            all(at_most(1, n) for n in self.places),
            f"its window does not fit an image of {shown(self.image)}",
        )
        # With ceil_mode, the last window may reach beyond the padding.
        padding = tuple(
            (before, larger(after, (count - 1) * stride + span - n - before))
            for count, (n, stride, span, (before, after)) in zip(self.places, axes, strict=True)
        )
        node.checked_shape((*x.shape[:2], *padded_shape(self.image, padding)), "its padded input")
        self.reach = window._replace(padding=padding)

    def _count(self, size: int, stride: int, span: int, padding: tuple[int, int]) -> int:
        room = size + sum(padding) - span
        if not self.node.attributes.get("ceil_mode"):
            return room // stride + 1
        # No window starts behind the image.
        return smaller(ceil_div(room, stride) + 1, ceil_div(size + padding[0], stride))

    def reduce(self, x: Symbolic, fn: ScalarName, what: SumKind = "sum") -> Any:
        node, x = self.node, channels_last(x)
        result = self.reach.pool(x, fn, name=node.layer, what=what, rounded_to=node.rounded_to)
        return channels_first(result[:, *map(slice, self.places)])

    def taps(self, x: Symbolic, fill: float) -> Any:
        """The axes of the result, and then those of a window."""
        sizes, strides, dilations = ((1, 1, *steps) for steps in self.window[:3])
        seen = windows(pad(x, (0, 0, *self.reach.padding), fill), sizes, strides, dilations)
        return seen[:, :, *map(slice, self.places), 0, 0]

    def counts(self, with_padding: bool) -> Any:
        """How many terms each window has. What ceil_mode adds to the padding is never counted."""
        if not with_padding:
            return self.window.counts(self.image, self.places)
        inside = self.window._replace(padding=((0, 0),) * len(self.image))
        return inside.counts(padded_shape(self.image, self.window.padding), self.places)


@Operator("MaxPool", "selects")
def max_pool(node: Node, x: Operand) -> Any:
    pool = _Pool(node, x)
    best = pool.reduce(x.array, "max")
    return (Operand(best), _places_of(pool, x.array, best)) if node.gives(1) else Operand(best)


def _places_of(pool: _Pool, x: Any, best: Any) -> Any:
    """Where each window first has its largest element, counted over the whole input."""
    image, pixels = pool.image, prod(pool.image)
    inside = tuple(range(x.ndim, x.ndim + len(image)))
    pool.node.checked_shape((*best.shape, *pool.window.sizes), "the table of its windows")
    x, best = (widened(a) for a in (x, best))
    values = pool.taps(x, identity("max", x.dtype))
    is_best = (values == best[..., *[None] * len(image)]) | (values != values)
    numbered = pool.taps(positions(1, 0, pixels).reshape(1, 1, *image), pixels)
    place = largest(where(is_best, numbered, pixels), "min", inside).reshape(best.shape)
    if pool.node.choice("storage_order", 0, 1):
        moves = zip(row_major(image), image, row_major(image[::-1])[::-1], strict=True)
        place = sum(place // pitch % n * turned for pitch, n, turned in moves)
    planes = positions(1, 0, prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(image))
    return planes * pixels + place


@Operator("AveragePool")
def average_pool(node: Node, x: Operand) -> Any:
    pool = _Pool(node, x)
    total = pool.reduce(x.array, "add", "avg_pool")
    counts = pool.counts(bool(node.attributes["count_include_pad"]))
    with current().at_full_width():
        if isinstance(counts, Symbolic):
            return total / cast(counts, total.dtype)
        return total / Operand(counts.astype(total.dtype.numpy)).array


def _norm(node: Node, x: Operand, add_up: Any) -> Any:
    order = node.attributes["p"]
    node.need(order > 0, f"p is {order}, but must be positive")
    with current().at_full_width():
        total = add_up(constant_power(abs(x.wide), Fraction(order)))
        return constant_power(total, Fraction(1, order))


@Operator("LpPool")
def lp_pool(node: Node, x: Operand) -> Any:
    return _norm(node, x, lambda terms: _Pool(node, x).reduce(terms, "add", "lp_pool"))


def _globally(node: Node, x: Operand, array: Symbolic, reduction: Any) -> Any:
    node.need_rank(x, 3)
    return channels_first(reduction(node, channels_last(array), tuple(range(1, x.ndim - 1))))


@Operator("GlobalAveragePool")
def global_average(node: Node, x: Operand) -> Any:
    return _globally(node, x, x.array, mean)


@Operator("GlobalMaxPool")
def global_max(node: Node, x: Operand) -> Any:
    return _globally(node, x, x.array, lambda _, array, axes: largest(array, "max", axes))


@Operator("GlobalLpPool")
def global_lp(node: Node, x: Operand) -> Any:
    return _norm(node, x, lambda terms: _globally(node, x, terms, summed))
