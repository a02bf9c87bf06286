"""The transfer functions of range analysis: the interval of an op's result from its operands'."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from augend.ir import Op, Shape, Window
from augend.ir.scalar import SCALARS
from augend.ir.sizes import is_dynamic
from augend.numerics import exact
from augend.numerics.dtypes import Array
from augend.numerics.intervals import Interval, greater, lesser


def absolute(x: Interval) -> Interval:
    flipped = -x
    return Interval(
        greater(greater(x.low, flipped.low), np.array(0)), greater(x.high, flipped.high)
    )


def _bitwise(name: str) -> Callable[[Interval, Interval], Interval]:
    def bounds(a: Interval, b: Interval) -> Interval:
        hulls = a.hull(), b.hull()
        masks = [high for low, high in hulls if low >= 0]
        if name == "and" and masks:
            return Interval(0, min(masks))
        limit = 1 << max(max(-low - 1, high) for low, high in hulls).bit_length()
        return Interval(0 if len(masks) == 2 else -limit, limit - 1)

    return bounds


def _shift_left(x: Interval, count: Interval) -> Interval:
    count = count.clamp(0, 63)
    return x.corners(count, operator.lshift, max(x.magnitude(), 1) << count.hull()[1])


def _at_least(x: Interval, low: int) -> Interval:
    return x.clamp(low, max(low, x.hull()[1]))


_MAPS: dict[str, Callable[..., Interval]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": absolute,
    "floordiv": lambda a, b: a.corners(_at_least(b, 1), operator.floordiv, (a | b).magnitude()),
    "mod": lambda a, b: Interval(0, _at_least(b, 1).hull()[1] - 1),
    "shl": _shift_left,
    "shr": lambda a, b: a.corners(b.clamp(0, 63), operator.rshift, a.magnitude()),
    "and": _bitwise("and"),
    "or": _bitwise("or"),
    "xor": _bitwise("xor"),
    "max": lambda a, b: Interval(greater(a.low, b.low), greater(a.high, b.high)),
    "min": lambda a, b: Interval(lesser(a.low, b.low), lesser(a.high, b.high)),
    "where": lambda condition, a, b: a | b,
}


def _rescale(
    op: Op, x: Interval, multiplier: Interval, shift: Interval, zero: Interval
) -> Interval:
    # The result never falls as `x` grows. It is monotonic in the multiplier too, and in the
    # shift but for the one unit by which the roundings differ.
    results = [
        Interval.point(exact.scale(end, m, s, op.attrs["rounding"]))
        for end in (x.low, x.high)
        for m in multiplier.ends()
        for s in shift.clamp(exact.MIN_SHIFT, exact.MAX_SHIFT).ends()
    ]
    slack = int(not np.all(shift.low == shift.high))
    scaled = reduce(operator.or_, results)
    return (scaled + zero + Interval(-slack, slack)).clamp(op.result.dtype.min, op.result.dtype.max)


def elementwise(op: Op, *operands: Any) -> Interval | None:
    """None stands for a float, or for an integer of which nothing is known."""
    dtype = op.result.dtype
    if dtype.is_float or op.name == "bitcast":
        return None
    if op.name == "map":
        name = op.attrs["fn"]
        return Interval(0, 1) if SCALARS[name].compares else _MAPS[name](*operands)
    if op.name == "rescale":
        return _rescale(op, *operands)
    source: Interval | None = operands[0]
    if op.attrs.get("saturate"):
        return Interval.of(dtype) if source is None else source.clamp(dtype.min, dtype.max)
    return source


def through_window(
    x: Interval, shape: Shape, window: Window, indices: Mapping[str, int]
) -> Interval:
    """The bounds of a window of an array of `shape`. Along a broadcast axis they are kept once."""
    if window.is_dynamic and x.low.size > 1:
        window = window._replace(shape=window.distinct_shape)
        if window.is_dynamic or is_dynamic(*shape):
            return Interval(*x.hull())

    def part(bounds: Array) -> Array:
        if bounds.size == 1 or window.size == 0:
            return np.asarray(bounds.flat[0] if bounds.size else 0, bounds.dtype)
        if bounds.dtype == object:
            places = np.arange(bounds.size).reshape(bounds.shape)
            return np.asarray(bounds.ravel()[part(places)], object)
        whole = bounds if bounds.shape == shape else np.broadcast_to(bounds, shape)
        seen = window.of(whole, indices)
        return np.asarray(seen[tuple(slice(None) if step else slice(1) for step in seen.strides)])

    return x.each(part)


def _with_rank(x: Interval, rank: int) -> Interval:
    return x.each(lambda bounds: bounds.reshape((1,) * (rank - bounds.ndim) + bounds.shape))


def summed(x: Interval, shape: Shape, axes: tuple[int, ...]) -> Interval:
    """The bounds of the sums along `axes` of an array of `shape`."""
    x = _with_rank(x, len(shape))
    repeats = prod(shape[axis] for axis in axes if x.low.shape[axis] == 1)
    bound = x.magnitude() * prod(shape[axis] for axis in axes)
    sums = x.each(lambda bounds: exact.widen(bounds, bound).sum(axes, keepdims=True))
    return sums * Interval.point(repeats)


def side_by_side(a: Interval, b: Interval, shape: Shape) -> list[Interval]:
    """Joins two stacks of matrices along K, which keeps their product. The first has `shape`."""
    terms = (*shape[:-2], shape[-1])

    def columns(bounds: Array) -> Array:
        if prod(bounds.shape[:-1]) == 1:
            return bounds.reshape(1, -1)
        width = bounds.shape[-1]
        return np.broadcast_to(bounds, (*terms, width)).reshape(prod(terms), width)

    left = _with_rank(a, len(shape)).each(lambda bounds: columns(bounds.swapaxes(-1, -2)).T)
    return [left, _with_rank(b, len(shape)).each(columns)]
