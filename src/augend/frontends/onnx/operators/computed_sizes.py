"""The rules for shapes, limits and widths that are computed as the model runs.

They take over where an operator's own rule needs a number that it cannot have. Special values, such
as -1, are resolved by ops of the graph, and only the sizes that result become dimensions.
"""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from augend.frontends.data_movement import along
from augend.frontends.importing import (
    Operand,
    bound_size,
    check_size,
    elements,
    filled,
    importing,
    of_sizes,
)
from augend.frontends.onnx.graph import OPERATORS, ForComputed, Node
from augend.frontends.sequences import Form, stepped
from augend.frontends.shapes import shown
from augend.frontends.size_arithmetic import MOST_SIZES
from augend.ir import Index, Window
from augend.ir.dim import UNBOUNDED
from augend.ir.requirements import broadcasts
from augend.ir.sizes import is_dynamic, least
from augend.lang import arranging
from augend.lang.arithmetic import cast, elementwise, maximum, minimum, require, where
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import f64, i64
from augend.runtime.dimensions import listed

Number = Any
"""A size, or one integer of the program."""


def _numbers(node: Node, x: Operand) -> list[Number]:
    is_list = x.ndim < 2 and int(x.size) <= MOST_SIZES
    node.need(is_list, f"an input of shape {shown(x.shape)} is no list of sizes")
    return elements(x)


def _is_computed(*numbers: Number) -> bool:
    return any(isinstance(n, Symbolic) for n in numbers)


def _clipped(x: Number, low: Number, high: Number) -> Any:
    return minimum(maximum(cast(x, i64), low), high)


def _within(x: Number, low: int, what: str) -> Any:
    return Tile(require(cast(x, i64).read(), low, UNBOUNDED, what))


def taken(node: Node, x: Operand, places: Operand, axis: int) -> Operand:
    gather = replace(node, attributes={"axis": axis})
    result = OPERATORS["Gather"].emit(gather, x, places)
    return result if isinstance(result, Operand) else Operand(result)


def _counted(count: int, first: Number, step: Number) -> Any:
    places = arranging.arange(count, None, 1, i64)
    places = places if not _is_computed(step) and step == 1 else places * step
    return places if not _is_computed(first) and first == 0 else places + first


def _steps(start: Number, stop: Number, step: Number) -> Any:
    """How many steps there are from `start`, before `stop`."""
    step = cast(step, i64)
    distance = where(step < 0, -1, 1) * (cast(stop, i64) - start)
    stride = Tile(require(abs(step).read(), 1, i64.max, "the size of its step"))
    return maximum(-(-distance // stride), 0)


@ForComputed("Range", 0, 1, 2)
def counted(node: Node, *given: Operand) -> Any:
    limits = [node.scalar(x, "a limit or step") for x in given]
    if not node.dtype.is_float:
        start, stop, step = (elements(x)[0] for x in limits)
        return _counted(bound_size(_steps(start, stop, step), None, "its length"), start, step)
    with current().at_full_width():
        start, stop, step = (cast(x.array, f64) for x in limits)
        steps = -elementwise("floor", (start - stop) / step)
        # A step of 0 and a NaN give a length that is refused.
        steps = where((step != 0) & (steps == steps), maximum(steps, 0.0), np.inf)
        count = bound_size(cast(steps, i64, saturate=True), None, "its length")
        return arranging.arange(count, None, 1, f64) * step + start


def _sizes(node: Node, x: Operand, what: str) -> tuple[int, ...]:
    numbers = enumerate(_numbers(node, x))
    return node.checked_shape([bound_size(n, None, f"its {what} {axis}") for axis, n in numbers])


@ForComputed("ConstantOfShape", 0)
def constant_of_shape(node: Node, shape: Operand) -> Any:
    value = OPERATORS[node.operator].emit(node, Operand(np.zeros(0, np.int64)))
    return value.broadcast(_sizes(node, shape, "size along axis"))


@ForComputed("Tile", 1)
def tile(node: Node, x: Operand, repeats: Operand) -> Operand:
    counts = node.counted("repeats", _sizes(node, repeats, "count along axis"), x.ndim, 0)
    shape = node.checked_shape([count * size for count, size in zip(counts, x.shape, strict=True)])
    return x.tiled(counts) if all(shape) else Operand(filled(0, x.dtype, shape))


@ForComputed("Expand", 1)
def expand(node: Node, x: Operand, shape: Operand) -> Any:
    given = _numbers(node, shape)
    given, sizes = [1] * (x.ndim - len(given)) + given, []
    for axis, (own, n) in enumerate(
        zip((1,) * (len(given) - x.ndim) + x.shape, given, strict=True)
    ):
        what = f"its size along axis {axis}"
        if own == 1:
            own = bound_size(n, None, what)
        elif _is_computed(n):
            check_size(where(n == 1, own, n), own, what)
        else:
            node.need(broadcasts(n, own), f"shape {shown(x.shape)} does not expand to {n}")
        sizes.append(own)
    return x.array.broadcast(node.checked_shape(sizes))


@ForComputed("Reshape", 1)
def reshape(node: Node, x: Operand, shape: Operand) -> Any:
    given = _numbers(node, shape)
    node.checked_shape([1] * len(given), "its new shape")
    for axis, n in enumerate(given):
        copies = axis < x.ndim and not node.attributes.get("allowzero")
        if _is_computed(n) or (is_dynamic(n) and least(n) < 0):
            n = _within(n, -1, "a size in its new shape")
            given[axis] = where(n == 0, x.shape[axis], n) if copies else n
        elif n == 0 and copies:
            given[axis] = x.shape[axis]
    is_open = [_is_computed(n) or n == -1 for n in given]
    factors = (abs(n) if _is_computed(n) or n == -1 else n for n in given)
    rest = cast(x.size, i64) // maximum(prod(factors, start=cast(1, i64)), 1)
    sizes = node.checked_shape(
        [
            bound_size(where(cast(n, i64) == -1, rest, n), None, f"its size along axis {axis}")
            if is_open[axis]
            else n
            for axis, n in enumerate(given)
        ]
    )
    if prod(sizes) == x.size:
        return x.reshaped(sizes)
    # The step gives a view, so it takes an array that nothing else has.
    own = importing().builder.emit("view", x.array.read(), window=Window.whole(x.shape))
    return stepped("reshape", [own], [Form(x.dtype, sizes)], shape=listed(map(Index.of, sizes)))[0]


@ForComputed("Split", 1)
def split(node: Node, x: Operand, given: Operand) -> tuple[Operand, ...]:
    axis, lengths = node.axis_of(x.ndim), _numbers(node, given)
    node.need(len(lengths) == len(node.outputs), "it needs one length for each output")
    parts, start = [], 0
    for place, n in enumerate(lengths):
        size, what = x.shape[axis] - start, f"the length of its part {place}"
        if place < len(lengths) - 1:
            size = bound_size(n, size, what)
        else:
            check_size(n, size, what)
        parts.append(x.sliced(along(axis, slice(start, start := start + size))))
    return tuple(parts)


@ForComputed("Slice", 1, 2, 4)
def slice_(node: Node, x: Operand, first: Operand, last: Operand, *more: Operand | None) -> Operand:
    """A start from data makes a gather, so that only the length is a dimension."""
    starts, ends, (axes, strides) = (
        _numbers(node, first),
        _numbers(node, last),
        (*more, None, None)[:2],
    )
    chosen = node.axes_of(x.ndim, node.numbers(axes) or range(len(starts)))
    steps = _numbers(node, strides) if strides else [1] * len(starts)
    node.need(len(starts) == len(ends) == len(chosen) == len(steps), "its lists differ in length")
    for axis, start, end, step in zip(chosen, starts, ends, steps, strict=True):
        size, limits = x.shape[axis], (start, end, axis, step)
        if not _is_computed(*limits) and not is_dynamic(step):
            x = OPERATORS["Slice"].emit(node, x, *(of_sizes([n], (1,), i64) for n in limits))
            continue
        stride = _clipped(step, -UNBOUNDED, UNBOUNDED)
        back = cast(stride < 0, i64)
        near, far = (_clipped(n, -size - 1, size) for n in (start, end))
        near, far = (where(n < 0, n + size, n) for n in (near, far))
        near, far = _clipped(near, 0, size - back), _clipped(far, -back, size - back)
        steps_taken, what = _steps(near, far, stride), f"its length along axis {axis}"
        if not _is_computed(start, step) and not is_dynamic(step) and step > 0:
            x = x.sliced(along(axis, slice(start, None, min(step, UNBOUNDED))))
            x = x.sliced(along(axis, slice(bound_size(steps_taken, x.shape[axis], what))))
        elif size != 0:
            places = _counted(bound_size(steps_taken, size, what), near, stride)
            x = taken(node, x, Operand(places), axis)
    return x


@ForComputed("Pad", 1)
def pad(
    node: Node, x: Operand, pads: Operand, value: Operand | None = None, axes: Operand | None = None
) -> Operand:
    """Each place of the result takes the element that it repeats. A negative width cuts."""
    given, chosen = _numbers(node, pads), node.numbers(axes)
    padded = node.axes_of(x.ndim, range(x.ndim) if chosen is None else chosen)
    node.need(len(given) == 2 * len(padded), f"pads has {len(given)} values for {len(padded)} axes")
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    zero = Operand(np.zeros((), x.dtype.numpy))
    filler = node.scalar(value, "constant_value") if value and value.size else zero
    for axis, *widths in zip(padded, given, given[len(padded) :], strict=False):
        if not _is_computed(*widths) and widths == [0, 0]:
            continue
        size, (before, after) = x.shape[axis], (_within(n, -UNBOUNDED, "a width") for n in widths)
        length = bound_size(before + after + size, None, f"its length along axis {axis}")
        cut = maximum(-before, 0)
        kept, places = minimum(after, 0) - cut + size, _counted(length, -maximum(before, 0), 1)
        if mode == "constant":
            ends = [(0, int(place == axis)) for place in range(x.ndim)]
            x = Operand(arranging.pad(x.array, ends, filler.array))
            places = where((places >= 0) & (places < kept), places + cut, size)
        else:
            kept = _within(kept, int(length != 0), "the length of an axis that it repeats")
            places = _repeated(places, kept, mode) + cut
        x = taken(node, x, Operand(places), axis)
    return x


def _repeated(places: Any, size: Any, mode: str) -> Any:
    if mode == "edge":
        return _clipped(places, 0, size - 1)
    period = maximum(size if mode == "wrap" else 2 * size - 2, 1)
    places %= period
    return places if mode == "wrap" else minimum(places, period - places)
