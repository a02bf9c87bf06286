"""Operators that read an image at places that come from data. Its channels are last meanwhile."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import inf, prod
from typing import Any, NamedTuple

from augend.frontends.data_movement import (
    channels_first,
    channels_last,
    clamped,
    looked_up,
    positions,
)
from augend.frontends.functions import ceil, floor, round_away_from_zero, truncated
from augend.frontends.importing import Operand, bound_size, check_size, elements, filled
from augend.frontends.onnx.graph import Node, Operator
from augend.frontends.onnx.operators.reductions import largest, summed
from augend.frontends.onnx.operators.resize import cubic_weight
from augend.frontends.onnx.operators.windows import per_axis
from augend.frontends.shapes import shown
from augend.ir.requirements import agree, at_most
from augend.lang.arithmetic import cast, elementwise, maximum, minimum, require, where
from augend.lang.products import matmul
from augend.lang.trace import current
from augend.lang.values import Tile
from augend.numerics.dtypes import f32, f64, i32, i64

_MOST_TAPS = 256


class _Tap(NamedTuple):
    """Along one axis. A whole `place` that is outside the image stands for a 0."""

    place: Any
    weight: Any = None


def _linear_taps(at: Any) -> list[_Tap]:
    below = floor(at)
    return [_Tap(below, 1.0 - (at - below)), _Tap(below + 1.0, at - below)]


def _terms(image: Any, batch: Any, taps: Sequence[Sequence[_Tap]]) -> list[Any]:
    """A weighted pixel for each choice of a tap on every axis, with an axis for the channels."""
    terms, channels = [], positions(1, 0, image.shape[-1])
    for chosen in product(*taps):
        pairs = [(tap.place, size) for tap, size in zip(chosen, image.shape[1:-1], strict=True)]
        places = [batch, *(clamped(*pair) for pair in pairs)]
        pixel = looked_up(image, [*(place[..., None] for place in places), channels])
        if weights := [tap.weight for tap in chosen if tap.weight is not None]:
            pixel = pixel * cast(reduce(lambda a, b: a * b, weights), pixel.dtype)[..., None]
        is_outside = reduce(lambda a, b: a | b, ((at < 0) | (at >= size) for at, size in pairs))
        terms.append(where(is_outside[..., None], filled(0, image.dtype), pixel))
    return terms


def _total(terms: Sequence[Any]) -> Any:
    return sum(terms[1:], terms[0])


def _reflected(at: Any, low: float, high: Any) -> Any:
    """As if between two mirrors."""
    period = (high - low) * 2.0
    away = abs(at - low)
    rest = where(period > 0, away - floor(away / period) * period, 0.0)
    return where((at >= low) & (at <= high), at, low + minimum(rest, period - rest))


def _grid_taps(node: Node, mode: str, given: Any, length: int) -> list[_Tap]:
    size, is_aligned = cast(length, given.dtype), node.choice("align_corners", 0, 1)
    at = (given + 1.0) / 2.0 * (size - 1.0) if is_aligned else ((given + 1.0) * size - 1.0) / 2.0
    margin, padding = 0.0 if is_aligned else 0.5, node.attributes["padding_mode"]

    def inside(place: Any) -> Any:
        if padding == "reflection":
            place = _reflected(place, -margin, size - 1.0 + margin)
        return place if padding == "zeros" else minimum(maximum(place, 0.0), size - 1.0)

    if mode == "nearest":
        return [_Tap(elementwise("rint", inside(at)))]
    if mode == "linear":
        return _linear_taps(inside(at))
    places = [floor(at) + offset for offset in (-1.0, 0.0, 1.0, 2.0)]
    return [_Tap(inside(place), cubic_weight(abs(place - at), -0.75)) for place in places]


def _need_pixels(node: Node, x: Operand) -> None:
    node.need(all(at_most(1, n) for n in x.shape[2:]), "it samples an empty image")


@Operator("GridSample")
def grid_sample(node: Node, x: Operand, grid: Operand) -> Any:
    node.need_rank(x, 3)
    batch, rank, prefix = x.shape[0], x.ndim - 2, "bi" * (node.version < 20)
    node.need(grid.ndim == x.ndim, "its grid and its input differ in rank")
    node.need_shape(grid, (batch, *grid.shape[1:-1], rank), "the grid")
    node.checked_shape((*x.shape[:2], *grid.shape[1:-1]))
    _need_pixels(node, x)
    node.choice("padding_mode", "zeros", "border", "reflection")
    mode = node.choice("mode", f"{prefix}linear", "nearest", f"{prefix}cubic").removeprefix("bi")
    image = x.array
    if mode != "nearest":
        image = x.wide if x.dtype.is_float else cast(image, f32 if x.dtype.bits <= 16 else f64)
    with current().at_full_width():
        axes = enumerate(x.shape[2:], 1)
        taps = [_grid_taps(node, mode, grid.wide[..., rank - n], size) for n, size in axes]
        node.need(prod(map(len, taps)) <= _MOST_TAPS, f"{rank} axes are too many to interpolate")
        y = _total(_terms(channels_last(image), positions(rank + 1, 0, batch), taps))
        if y.dtype.is_float and x.dtype.is_integer:
            y = cast(truncated(y), x.dtype, saturate=True)
    return channels_first(y)


@Operator("AffineGrid")
def affine_grid(node: Node, theta: Operand, size: Operand) -> Any:
    """Its function body branches on the rank, which is known here from the shapes alone."""
    node.need(size.shape in ((4,), (5,)), "its size must have 4 or 5 values")
    batch, _, *given = elements(size)
    rank, is_aligned = len(given), node.choice("align_corners", 0, 1)
    node.need_shape(theta, (*theta.shape[:1], rank, rank + 1), "theta")
    check_size(batch, theta.shape[0], "the batch in its size")
    image = [bound_size(n, None, "a side of its grid") for n in given]
    node.checked_shape((theta.shape[0], *image, rank))
    matrix = theta.wide[:, *[None] * rank]
    grid = matrix[..., rank]
    with current().at_full_width():
        for axis, count in enumerate(image, 1):
            at, length = (cast(n, grid.dtype) for n in (positions(rank + 2, axis, count), count))
            share = at / maximum(length - 1.0, 1.0) if is_aligned else (at + 0.5) / length
            grid = grid + matrix[..., rank - axis] * (share * 2.0 - 1.0)
    return grid


@Operator("DeformConv", "multiplies")
def deformable_conv(
    node: Node,
    x: Operand,
    w: Operand,
    offsets: Operand,
    bias: Operand | None = None,
    mask: Operand | None = None,
) -> Any:
    """Samples the image for each tap, and multiplies those columns by the filters."""
    node.need_rank(x, 3)
    node.need(w.ndim == x.ndim, "its filter and its input differ in rank")
    (batch, channels, *image), (outputs, depth, *sizes) = x.shape, map(int, w.shape)
    groups, parts, rank = node.attributes["group"], node.attributes["offset_group"], len(image)
    node.need_multiple(outputs, groups, f"{outputs} filters make no {groups} groups")
    node.need(agree(channels, depth * groups), "its filter does not suit its input")
    node.need_multiple(channels, parts, f"{channels} channels make no {parts} offset groups")
    node.need(list(node.attributes.get("kernel_shape", sizes)) == sizes, "kernel_shape is wrong")
    node.need(2**rank <= _MOST_TAPS, f"{rank} axes are too many to interpolate")
    strides, gaps = per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1)
    pads, count = per_axis(node, "pads", 2 * rank, 0), prod(sizes)
    places = [
        (image[n] + pads[n] + pads[n + rank] - (sizes[n] - 1) * gaps[n] - 1) // strides[n] + 1
        for n in range(rank)
    ]
    node.need_shape(offsets, (batch, parts * count * rank, *places), "the tensor of offsets")
    node.checked_shape((batch, *places, count, channels), "the table of its samples")
    _need_pixels(node, x)

    def by_pixel(given: Operand, each: int) -> Any:
        """The axes: batch, those of the result, those of the filter, offset group and `each`."""
        split = channels_last(given.wide).reshape(batch, *places, parts, *sizes, each)
        filter_axes = range(rank + 2, 2 * rank + 2)
        return split.transpose((*range(rank + 1), *filter_axes, rank + 1, 2 * rank + 2))

    moves, whole, taps = by_pixel(offsets, rank), 2 * rank + 2, []
    # Each offset group is an image of its own.
    planes = x.wide.reshape(batch * parts, channels // parts, *image)
    plane = positions(whole, 0, batch) * parts + positions(1, 0, parts)
    with current().at_full_width():
        for n in range(rank):
            start = cast(positions(whole, 1 + n, places[n]), i64) * strides[n] - pads[n]
            usual = start + cast(positions(whole, 1 + rank + n, sizes[n]), i64) * gaps[n]
            taps.append(_linear_taps(cast(usual, moves.dtype) + moves[..., n]))
        columns = _total(_terms(channels_last(planes), plane, taps))
        if mask:
            node.need_shape(mask, (batch, parts * count, *places), "the mask")
            columns = columns * by_pixel(mask, 1)
    rows = batch * prod(places)
    columns = columns.reshape(rows, count, groups, depth).transpose(2, 0, 1, 3)
    filters = channels_last(w.array).reshape(groups, outputs // groups, count * depth)
    columns, filters = columns.reshape(groups, rows, count * depth), filters.transpose(0, 2, 1)
    y = (
        matmul(columns, filters, name=node.layer)
        .transpose(1, 0, 2)
        .reshape(batch, *places, outputs)
    )
    if bias:
        node.need_shape(bias, (outputs,), "the bias")
    return channels_first(y + bias.wide if bias else y)


def _need_regions(node: Node, x: Operand, regions: Operand, width: int) -> None:
    node.need(x.ndim == 4, f"shape {shown(x.shape)} is no batch of images")
    node.need_rank(regions, 2, "the list of regions")
    node.need_shape(regions, (regions.shape[0], width), "the list of regions")
    _need_pixels(node, x)


def _image_of(index: Any, x: Operand) -> Any:
    checked = require(index.read(), 0, x.shape[0] - 1, "the index of a region's image")
    return cast(Tile(checked), i32)[:, None, None]


def _most(counts: Any, high: int | None, what: str) -> int:
    """The largest of some whole floats, as a size."""
    top = largest(counts, "max", tuple(range(counts.ndim))).reshape(())
    return bound_size(cast(maximum(top, 1.0), i64), high, what)


# Both operators have these axes: samples down and across a bin, region, bins down and across.
_REGION_RANK = 5


@Operator("RoiAlign")
def roi_align(node: Node, x: Operand, regions: Operand, indices: Operand) -> Any:
    """Every bin has room for as many samples as the largest region needs."""
    _need_regions(node, x, regions, 4)
    node.need_shape(indices, regions.shape[:1], "the list of batch indices")
    bins = [node.attributes[f"output_{side}"] for side in ("height", "width")]
    ratio, is_mean = node.attributes["sampling_ratio"], node.choice("mode", "avg", "max") == "avg"
    node.need(min(bins) > 0 and ratio >= 0, "its output's size or its sampling_ratio is too low")
    kind = node.choice("coordinate_transformation_mode", "output_half_pixel", "half_pixel")
    shift, taps, counts, is_used = 0.5 * (kind == "half_pixel"), [], [], []
    with current().at_full_width():
        corners = regions.wide[:, None, None] * node.attributes["spatial_scale"] - shift
        for axis, size in enumerate(x.shape[2:]):
            start, length = corners[..., 1 - axis], corners[..., 3 - axis] - corners[..., 1 - axis]
            step = (length if shift else maximum(length, 1.0)) / float(bins[axis])
            count = filled(ratio, step.dtype) if ratio else maximum(ceil(step), 0.0)
            most = ratio or _most(count, None, "the number of samples in a bin")
            sample = cast(positions(_REGION_RANK, axis, most), step.dtype)
            first = start + cast(positions(2, axis, bins[axis]), step.dtype) * step
            at = first + (sample + 0.5) * step / count
            is_near = (at >= -1.0) & (at <= size)
            at = where(is_near, minimum(maximum(at, 0.0), size - 1), -2.0)
            taps.append(_linear_taps(at))
            counts.append(count)
            is_used.append(sample < count)
        terms = _terms(channels_last(x.wide), _image_of(indices.array, x), taps)
        node.checked_shape(terms[0].shape, "the table of its samples")
        is_sample, count = (is_used[0] & is_used[1])[..., None], (counts[0] * counts[1])[..., None]
        if is_mean:
            y = summed(node, where(is_sample, _total(terms), 0.0), (0, 1)) / maximum(count, 1.0)
        else:  # Of the weighted corners, as in ONNX's reference and ONNX Runtime.
            y = largest(where(is_sample, reduce(maximum, terms), -inf), "max", (0, 1))
            y = where(count > 0, y, 0.0)
    return channels_first(y[0, 0])


@Operator("MaxRoiPool")
def max_roi_pool(node: Node, x: Operand, regions: Operand) -> Any:
    _need_regions(node, x, regions, 5)
    bins, taps, is_empty = per_axis(node, "pooled_shape", 2, 1), [], []
    with current().at_full_width():
        given = regions.wide[:, None, None]
        corners = round_away_from_zero(given * node.attributes["spatial_scale"])
        for axis, size in enumerate(x.shape[2:]):
            start, end = corners[..., 2 - axis], corners[..., 4 - axis]
            step = maximum(end - start + 1.0, 1.0) / float(bins[axis])
            place = cast(positions(2, axis, bins[axis]), step.dtype)
            edges = floor(place * step), ceil((place + 1.0) * step)
            first, stop = (minimum(maximum(start + edge, 0.0), size) for edge in edges)
            most = _most(stop - first, size, "the size of a bin")
            # A smaller bin repeats its last pixel.
            sample = cast(positions(_REGION_RANK, axis, most), step.dtype)
            taps.append([_Tap(minimum(first + sample, stop - 1.0))])
            is_empty.append(stop <= first)
        image = _image_of(cast(truncated(regions.wide[:, 0]), i64), x)
        (pixels,) = _terms(channels_last(x.wide), image, taps)
        node.checked_shape(pixels.shape, "the table of its samples")
        best = largest(pixels, "max", (0, 1))[0, 0]
        return channels_first(where((is_empty[0] | is_empty[1])[..., None], 0.0, best))
