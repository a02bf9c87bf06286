"""Operators whose results follow from the places of their elements."""

from __future__ import annotations

from math import prod
from typing import Any

from augend.frontends.data_movement import Sliding, around, clamped, looked_up, positions, taken
from augend.frontends.functions import truncated
from augend.frontends.importing import Operand, bound_size, filled
from augend.frontends.onnx.graph import Node, Operator, stated_type
from augend.frontends.onnx.operators.reductions import summed
from augend.frontends.onnx.operators.windows import per_axis
from augend.frontends.shapes import shown
from augend.ir.requirements import at_most
from augend.lang.arithmetic import cast, require, where
from augend.lang.values import Tile
from augend.numerics.dtypes import i32, i64
from augend.numerics.integers import ceil_div


@Operator("OneHot", "selects")
def one_hot(node: Node, indices: Operand, depth: Operand, values: Operand) -> Any:
    """An index that is out of range sets nothing, as the specification says."""
    given, axis = node.scalar(depth, "the depth").array, node.axis_of(indices.ndim + 1)
    given, index = (truncated(x) if x.dtype.is_float else x for x in (given, indices.array))
    count = bound_size(cast(given, i64), None, "the depth")
    shape = node.checked_shape((*indices.shape[:axis], count, *indices.shape[axis:]))
    node.need_shape(values, (2,), "the pair of values")
    index = index.reshape(*shape[:axis], 1, *shape[axis + 1 :])
    places = positions(len(shape), axis, count)
    return where((index == places) | (index == places - count), values.array[1], values.array[0])


@Operator("EyeLike", reads=0, result_type=stated_type("dtype", lambda types: types[0]))
def eye_like(node: Node, x: Operand) -> Any:
    node.need(x.ndim == 2, f"shape {shown(x.shape)} is no matrix")
    return positions(2, 1, x.shape[1]) - positions(2, 0, x.shape[0]) == node.attributes["k"]


@Operator("ReverseSequence", "selects")
def reverse_sequence(node: Node, x: Operand, lengths: Operand) -> Any:
    node.need_rank(x, 2)
    time, batch = node.choice("time_axis", 0, 1), node.choice("batch_axis", 1, 0)
    node.need(time != batch, "its batch and its time are the same axis")
    node.need_shape(lengths, (x.shape[batch],), "the list of lengths")
    rows = x.array.reshape(*x.shape[:2], prod(x.shape[2:]))
    places = [positions(3, axis, size) for axis, size in enumerate(rows.shape)]
    checked = require(lengths.array.read(), 0, x.shape[time], "a sequence's length")
    used = cast(Tile(checked), i32).reshape(places[batch].shape)
    places[time] = where(places[time] < used, used - 1 - places[time], places[time])
    return looked_up(rows, places).reshape(x.shape)


@Operator("Col2Im", static=(1, 2))
def columns_to_image(node: Node, x: Operand, image_shape: Operand, block_shape: Operand) -> Any:
    """Along one axis at a time, each pixel adds up the few blocks that cover it."""
    image = node.checked_shape(node.numbers(image_shape) or (), "its image")
    rank = len(image)
    node.need(x.ndim == 3 and rank, "it takes 3 dimensions, and an image with at least one")
    sizes = tuple(map(int, node.counted("block_shape", node.numbers(block_shape) or (), rank, 1)))
    pads = per_axis(node, "pads", 2 * rank, 0)
    steps = per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1)
    window = Sliding(sizes, *steps, tuple(zip(pads[:rank], pads[rank:], strict=True)))
    axes = list(zip(image, window.spans, *window, strict=True))
    counts = [(n + sum(ends) - span) // stride + 1 for n, span, _, stride, _, ends in axes]
    node.need(all(at_most(1, n) for n in counts), f"its block does not fit {shown(image)}")
    batch, channels = x.shape[0], x.shape[1] // prod(sizes)
    node.need_shape(x, (batch, channels * prod(sizes), prod(counts)), "the input")
    node.checked_shape((batch, channels, *image))
    paired = [axis for n in range(1, rank + 1) for axis in (n, n + rank)]
    y = x.array.reshape(batch * channels, *sizes, *counts).transpose((0, *paired))
    y = y.reshape(batch * channels, *(size * n for size, n in zip(sizes, counts, strict=True)))
    for axis, (n, span, size, stride, gap, (before, _)) in enumerate(axes, 1):
        count, at = counts[axis - 1], cast(positions(1, 0, n), i64) + before
        covering = ceil_div(span, stride)
        block = at // stride - positions(2, 0, covering)
        offset = at - block * stride
        is_hit = (block >= 0) & (block < count) & (offset % gap == 0) & (offset < span)
        node.checked_shape((covering, *y.shape[:axis], n, *y.shape[axis + 1 :]), "its terms")
        terms = taken(around(y, axis), clamped(offset // gap * count + block, size * count))
        total = summed(node, where(is_hit[:, None, :, None], terms, filled(0, y.dtype)), (0,))
        y = total.reshape(*y.shape[:axis], n, *y.shape[axis + 1 :])
    return y.reshape(batch, channels, *image)
