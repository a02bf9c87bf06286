"""Operators that define values or change shapes, and compute nothing."""

from __future__ import annotations

from itertools import accumulate, pairwise
from math import ceil, isfinite, prod
from typing import Any

import numpy as np

from augend.errors import InputError, UnsupportedError
from augend.frontends.data_movement import along
from augend.frontends.importing import Operand, check_size, filled, folder, of_sizes
from augend.frontends.onnx.broadcasting import stretched
from augend.frontends.onnx.graph import Node, Operator
from augend.frontends.onnx.tensors import Constant
from augend.frontends.shapes import shown
from augend.frontends.size_arithmetic import Ratio
from augend.ir.requirements import agree, at_most, is_later
from augend.ir.sizes import is_dynamic, larger, least, most
from augend.ir.type_rules import IllTyped, broadcast
from augend.lang.arithmetic import cast
from augend.lang.arranging import arange
from augend.lang.trace import current
from augend.numerics.dtypes import boolean, f64, i32, i64
from augend.numerics.integers import ceil_div

_NUMBER_TYPES = {"value_int": "int64", "value_float": "float", "value_string": "string"}


def _stored(node: Node) -> Constant:
    """The tensor in a Constant or a ConstantOfShape."""
    if node.operator == "ConstantOfShape" and not node.attributes:
        return Constant("float", np.zeros(1, np.float32))
    node.need(len(node.attributes) == 1, "it must have one value")
    ((name, value),) = node.attributes.items()
    if isinstance(value, Constant):
        return value
    kind = _NUMBER_TYPES[name.removesuffix("s")]
    dtype = np.int64 if kind == "int64" else np.float32
    return Constant(kind, None if kind == "string" else np.array(value, dtype))


@Operator("Constant", "selects", result_type=lambda node, _: _stored(node).type)
def constant(node: Node) -> Operand:
    return Operand(np.asarray(_stored(node).values), node.outputs[0])


@Operator("ConstantOfShape", static=(0,), result_type=lambda node, _: _stored(node).type)
def constant_of_shape(node: Node, shape: Operand) -> Any:
    value = node.known(node.scalar(constant(node), "its value")).item()
    sizes = node.checked_shape(node.numbers(shape) or ())
    return filled(value, node.dtype, sizes)


@Operator("Identity", "selects")
def identity(node: Node, x: Operand) -> Operand:
    return x


@Operator("Dropout", "selects", static=(1, 2))
def dropout(
    node: Node, x: Operand, ratio: Operand | None = None, training: Operand | None = None
) -> Any:
    is_training = training and node.known(training).any()
    if is_training and (ratio is None or node.known(ratio).any()):
        raise UnsupportedError(
            f"{node.label}: in training it drops values at random; export the model for inference"
        )
    return x, filled(True, boolean, x.shape)


@Operator("Shape", "selects", reads=0)
def shape_of(node: Node, x: Operand) -> Any:
    sizes = x.shape[node.attributes.get("start") : node.attributes.get("end")]
    return of_sizes(sizes, (len(sizes),), i64)


@Operator("Size", "selects", reads=0)
def size_of(node: Node, x: Operand) -> Any:
    return of_sizes([x.size], (), i64)


@Operator("Range", "converts", static=(0, 1, 2))
def counted(node: Node, *limits: Operand) -> Any:
    limits = tuple(node.scalar(x, "a limit or step") for x in limits)
    if not all(x.is_constant for x in limits):
        return _counted_at_run_time(node, *limits)
    start, stop, step = (node.known(x).item() for x in limits)
    node.need(step != 0 and all(map(isfinite, (start, stop, step))), "its range has no end")
    if node.dtype.is_float:
        count = ceil(min(max((stop - start) / step, 0), 2.0**63))
    else:
        count = max(-((start - stop) // step), 0)
    if not folder().affords(count):
        raise InputError(
            f"{node.label}: its length of {count:,} is over the limit of what is computed at load; "
            "store it in the model"
        )
    # An integer product may leave 64 bits on its way to a value that is within them.
    wide = np.float64 if node.dtype.is_float else np.int64
    return (np.arange(count, dtype=wide) * wide(step) + wide(start)).astype(node.dtype.numpy)


def _counted_at_run_time(node: Node, *limits: Operand) -> Any:
    start, stop, step = (x.ratio or Ratio.of(node.known(x).item()) for x in limits)
    node.need(step.top, "its range has no end")
    if not node.dtype.is_float:
        return arange(start.top, stop.top, int(step.top), node.dtype)
    steps = arange(larger(-((start + -stop) / step).floor(), 0), None, 1, f64)
    with current().at_full_width():
        return steps * cast(limits[2].array, f64) + cast(limits[0].array, f64)


@Operator("Reshape", "selects", static=(1,))
def reshape(node: Node, x: Operand, shape: Operand) -> Operand:
    given = node.numbers(shape) or []
    node.checked_shape([1] * len(given), "its new shape")
    wanted = [
        x.shape[axis] if n == 0 and axis < x.ndim and not node.attributes.get("allowzero") else n
        for axis, n in enumerate(given)
    ]
    y = x.array.reshape(wanted)
    node.checked_shape(y.shape)
    return Operand(y)


@Operator("Flatten", "selects")
def flatten(node: Node, x: Operand) -> Operand:
    axis = node.attributes["axis"]
    axis = axis if axis == x.ndim else node.axis_of(x.ndim)
    return x.reshaped((prod(x.shape[:axis]), prod(x.shape[axis:])))


def _stays(size: int) -> bool:
    """Requires that a size is not 1. One from data may be 0, as when nothing is found."""
    if is_later(size) and least(size) < 1:
        advice = "a result has one rank, so export the model with the axes to squeeze"
        check_size(cast(size, i64) == 1, 0, "the number of axes from data that it drops", advice)
        return True
    return at_most(2, size)


@Operator("Squeeze", "selects", static=(1,))
def squeeze(node: Node, x: Operand, given: Operand | None = None) -> Operand:
    chosen = node.numbers(given, "axes")
    ones = [axis for axis, n in enumerate(x.shape) if n == 1]
    axes = node.axes_of(x.ndim, chosen) if chosen else ones
    # Which axes go must not depend on a size that is known only at run time.
    is_sound = chosen or all(_stays(n) for n in x.shape if is_dynamic(n))
    node.need(
        is_sound and all(agree(x.shape[axis], 1) for axis in axes),
        f"it drops a long axis of shape {shown(x.shape)}",
    )
    return x.reshaped([n for axis, n in enumerate(x.shape) if axis not in axes])


@Operator("Unsqueeze", "selects", static=(1,))
def unsqueeze(node: Node, x: Operand, given: Operand | None = None) -> Operand:
    chosen, sizes = node.numbers(given, "axes") or [], iter(x.shape)
    rank = len(node.checked_shape([1] * (x.ndim + len(chosen))))
    axes = node.axes_of(rank, chosen)
    return x.reshaped([1 if axis in axes else next(sizes) for axis in range(rank)])


@Operator("Transpose", "selects")
def transpose(node: Node, x: Operand) -> Operand:
    return node.transposed(x, node.attributes.get("perm") or range(x.ndim)[::-1], "perm")


@Operator("Concat", "selects")
def concat(node: Node, *parts: Operand) -> Operand:
    return node.concatenated(parts, node.axis_of(parts[0].ndim))


@Operator("Split", "selects", static=(1,))
def split(node: Node, x: Operand, given: Operand | None = None) -> tuple[Operand, ...]:
    axis, count = node.axis_of(x.ndim), len(node.outputs)
    size, each = x.shape[axis], ceil_div(x.shape[axis], count)
    node.need(node.attributes.get("num_outputs", count) == count, "num_outputs is wrong")
    sizes = node.numbers(given, "split")
    if not sizes and is_dynamic(size):  # The slices are cut to the axis.
        return tuple(x.sliced(along(axis, slice(n * each, (n + 1) * each))) for n in range(count))
    sizes = sizes or [*[each] * (count - 1), size - each * (count - 1)]
    node.need(
        len(sizes) == count and all(at_most(0, n) for n in sizes) and agree(sum(sizes), size),
        f"its {count} parts do not make up an axis of {size}",
    )
    ends = pairwise(accumulate(sizes, initial=0))
    return tuple(x.sliced(along(axis, slice(start, stop))) for start, stop in ends)


@Operator("Slice", "selects", static=(1, 2, 3, 4))
def slice_(node: Node, x: Operand, *given: Operand | None) -> Operand:
    starts, ends, axes, steps = (node.numbers(part) for part in (*given, None, None)[:4])
    starts, ends = starts or [], ends or []
    chosen = node.axes_of(x.ndim, range(len(starts)) if axes is None else axes)
    steps = [1] * len(starts) if steps is None else steps
    node.need(len(starts) == len(ends) == len(chosen) == len(steps), "its lists differ in length")
    node.need(all(steps), "a step is 0")
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(chosen, starts, ends, steps, strict=True):
        size = x.shape[axis]
        # Python would give nothing for a backward slice that starts before the front.
        if step < 0 and most(start) < 0:
            start = larger(start + size, 0)
        # So a file says "to the end", which a product of unbounded dimensions might seem to pass.
        is_open = not is_dynamic(end) and (end if step > 0 else -end) >= i32.max
        step = max(-most(size) - 1, min(int(step), most(size) + 1))
        key[axis] = slice(start, None if is_open and is_dynamic(size) else end, step)
    return x.sliced(tuple(key))


@Operator("Expand", "selects", static=(1,))
def expand(node: Node, x: Operand, shape: Operand) -> Operand:
    given = node.checked_shape(node.numbers(shape) or (), "its new shape")
    x = stretched(x, [given])
    try:
        whole = node.checked_shape(broadcast(x.shape, given))
    except IllTyped as problem:
        raise node.error(str(problem)) from None
    return x if whole == x.shape else Operand(x.array.broadcast(whole))


@Operator("Tile", "selects", static=(1,))
def tile(node: Node, x: Operand, repeats: Operand) -> Operand:
    counts = node.counted("repeats", node.numbers(repeats) or [], x.ndim, 0)
    shape = node.checked_shape([count * size for count, size in zip(counts, x.shape, strict=True)])
    return x.tiled(counts) if all(shape) else Operand(filled(0, x.dtype, shape))


def _blocks(node: Node, x: Operand) -> tuple[int, bool]:
    """The size of a block, and whether a block's elements are next to each other in depth."""
    size = node.attributes["blocksize"]
    node.need(x.ndim == 4 and size > 0, "it takes 4 dimensions and a positive blocksize")
    return size, node.choice("mode", "DCR", "CRD") == "CRD"


@Operator("DepthToSpace", "selects")
def depth_to_space(node: Node, x: Operand) -> Operand:
    size, is_inner = _blocks(node, x)
    batch, channels, height, width = x.shape
    node.need_multiple(channels, size**2, f"{channels} channels make no blocks of {size} by {size}")
    depth = channels // size**2
    parts = (depth, size, size) if is_inner else (size, size, depth)
    order = (0, 1, 4, 2, 5, 3) if is_inner else (0, 3, 4, 1, 5, 2)
    blocks = x.reshaped(node.checked_shape((batch, *parts, height, width)))
    return blocks.transposed(order).reshaped((batch, depth, height * size, width * size))


@Operator("SpaceToDepth", "selects")
def space_to_depth(node: Node, x: Operand) -> Operand:
    size, is_inner = _blocks(node, x)
    batch, channels, height, width = x.shape
    for side in height, width:
        node.need_multiple(side, size, f"its image is not made of blocks of {size}")
    rows, columns = height // size, width // size
    order = (0, 1, 3, 5, 2, 4) if is_inner else (0, 3, 5, 1, 2, 4)
    blocks = x.reshaped(node.checked_shape((batch, channels, rows, size, columns, size)))
    return blocks.transposed(order).reshaped((batch, channels * size**2, rows, columns))
