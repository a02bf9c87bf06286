"""Resize, one axis at a time, with the channels last as convolutions have them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from math import inf
from typing import Any

from augend.frontends.data_movement import (
    along,
    around,
    channels_first,
    channels_last,
    clamped,
    positions,
    taken,
)
from augend.frontends.functions import ceil, floor
from augend.frontends.importing import Operand, bound_size, elements, filled
from augend.frontends.onnx.graph import Node, Operator
from augend.ir.requirements import at_most
from augend.ir.sizes import is_dynamic, larger, typical
from augend.lang import reductions
from augend.lang.arithmetic import cast, elementwise, maximum, minimum, where
from augend.lang.arranging import pad
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import DType, f32, f64, i32, i64
from augend.numerics.integers import ceil_div

_CENTRED = "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"
_CROP = "tf_crop_and_resize"
_TRANSFORMATIONS = *_CENTRED, "asymmetric", "align_corners", "tf_half_pixel_for_nn", _CROP
_ROUNDINGS = {
    "round_prefer_floor": lambda at: ceil(at - 0.5),
    "round_prefer_ceil": lambda at: floor(at + 0.5),
    "floor": floor,
    "ceil": ceil,
}
_PLAIN_SCALE = 64
"""A scale's numerator and denominator up to which its product with a size is taken as exact."""


@dataclass
class _Axis:
    """Its `size` elements become `count`, by a scale of `top / bottom`."""

    size: int
    count: int
    top: Any
    bottom: Any = 1
    factor: int | None = None
    """The scale, if that is known to be a whole number."""
    crop: Sequence[Any] = (0.0, 1.0)


def _listed(x: Operand) -> list[Operand]:
    """Its elements, of which some may be known even if not all are."""
    if x.values is None and x.ndim == 1 and (joined := x.array.read().made_by("concat")):
        return [each for part in joined.operands for each in _listed(Operand(Tile(part)))]
    return [x.reshaped((x.size,)).sliced(place) for place in range(x.size)]


def _rounded_down(real: Any, what: str) -> int:
    return bound_size(cast(floor(real), i64), None, what)


def _by_scale(node: Node, size: int, scale: Operand) -> _Axis:
    if scale.values is not None:
        node.need(0 < scale.values < inf, f"a scale is {scale.values}, but must be positive")
        top, bottom = Fraction(scale.values.item()).as_integer_ratio()
        if bottom == 1 or max(top, bottom) <= _PLAIN_SCALE:
            factor = top if bottom == 1 else None
            return _Axis(size, size * top // bottom, scale.array, factor=factor)
    # The product is rounded to f32, as in ONNX Runtime, so that 0.7 of 10 is 7.
    return _Axis(size, _rounded_down(scale.array * cast(size, f32), "a scaled size"), scale.array)


def _by_sizes(node: Node, sizes: Sequence[int], counts: Sequence[int]) -> list[_Axis]:
    pairs, axes = list(zip(sizes, counts, strict=True)), []
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    for size, count in pairs:
        factor = typical(count) // max(typical(size), 1) or 1
        is_whole = policy == "stretch" and count == factor * size
        node.need(is_whole or not count or at_most(1, size), "it enlarges an empty axis")
        axes.append(_Axis(size, count, count, size, factor if is_whole else None))
    if policy == "stretch":
        return axes
    scales = (cast(count, f32) / cast(size, f32) for size, count in pairs)
    scale = reduce(minimum if policy == "not_larger" else maximum, scales)
    return [_Axis(n, _rounded_down(scale * cast(n, f32) + 0.5, "a size"), scale) for n in sizes]


def cubic_weight(distance: Any, a: float) -> Any:
    """Keys's kernel, at a distance that is not negative."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1.0
    far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a
    return where(distance <= 1.0, near, where(distance < 2.0, far, 0.0))


class _Resampler:
    def __init__(self, node: Node) -> None:
        self.node, self.mode = node, node.choice("mode", "nearest", "linear", "cubic")
        self.transformation = node.choice("coordinate_transformation_mode", *_TRANSFORMATIONS)
        self.rounding = node.choice("nearest_mode", *_ROUNDINGS)
        self.is_smoothed = self.mode != "nearest" and bool(node.attributes.get("antialias"))
        self.radius = 2 if self.mode == "cubic" else 1

    def resized(self, x: Any, axes: dict[int, _Axis]) -> Any:
        """`axes` has those that change, in order."""
        shape = [axes[n].count if n in axes else size for n, size in enumerate(x.shape)]
        if not all(shape):
            return filled(0, x.dtype, tuple(shape))
        if all(self._is_periodic(axis, x.dtype) for axis in axes.values()):
            for done, (place, axis) in enumerate(axes.items()):
                x = self._repeated(x, place + done, axis)
            return x.reshape(shape)
        for place, axis in axes.items():
            lines = self._sampled(around(x, place), axis)
            x = lines.reshape(*x.shape[:place], axis.count, *x.shape[place + 1 :])
        if self.transformation == _CROP:
            for place, axis in axes.items():
                at = self._sources(axis).reshape(axis.count, *[1] * (x.ndim - place - 1))
                outside = self.node.attributes["extrapolation_value"]
                fill = cast(filled(outside, f32), x.dtype, saturate=x.dtype.is_integer)
                x = where((at < 0) | (at > axis.size - 1), fill, x)
        return x

    def _is_periodic(self, axis: _Axis, dtype: DType) -> bool:
        """Whether each element and its neighbours make `factor` results in the same way."""
        is_centred = self.transformation in _CENTRED
        if not axis.factor or not (is_centred or self.transformation == "asymmetric"):
            return False
        if self.mode == "nearest":
            return bool(self.rounding.startswith("round" if is_centred else "floor"))
        # A weight in f64 depends on how its place was rounded.
        is_plain = not self.is_smoothed and not self.node.attributes.get("exclude_outside")
        return self.mode == "linear" and is_plain and dtype is f32

    def _repeated(self, x: Any, place: int, axis: _Axis) -> Any:
        """With a new axis of `factor` after this one. It has the bits that `_sampled` gives."""
        factor, size, x = axis.factor or 1, axis.size, x[along(place + 1, None)]
        if self.mode == "nearest":
            return x.broadcast((*x.shape[: place + 1], factor, *x.shape[place + 2 :]))
        at = self._sources(_Axis(1, factor, factor)).reshape(factor, *[1] * (x.ndim - place - 2))
        padded = pad(x, [int(other == place) for other in range(x.ndim)])
        left, here, right = (padded[along(place, slice(n, n + size))] for n in range(3))
        index = positions(x.ndim, place, size)
        left, right = where(index == 0, here, left), where(index == size - 1, here, right)
        low, high = (cast(self._weight(n - (at - floor(at))), f32) for n in (0.0, 1.0))
        return where(at < 0, left, here) * low + where(at < 0, here, right) * high

    def _sources(self, axis: _Axis) -> Any:
        """Where each result lies in the input. For the nearest, it is rounded as ONNX Runtime's."""
        dtype, kind = f32 if self.mode == "nearest" else f64, self.transformation
        size, count, top, bottom, start, end = (
            cast(n, dtype) for n in (axis.size, axis.count, axis.top, axis.bottom, *axis.crop)
        )
        at, steps = cast(positions(1, 0, axis.count), dtype), maximum(count - 1.0, 1.0)
        if kind == "align_corners":
            return at * (size - 1.0) / steps
        if kind == _CROP:
            spaced = start * (size - 1.0) + at * (end - start) * (size - 1.0) / steps
            return where(count > 1.0, spaced, (start + end) * 0.5 * (size - 1.0))
        at = at if kind == "asymmetric" else at + 0.5
        at = at / (top / bottom) if dtype is f32 else at * bottom / top
        if kind == "half_pixel_symmetric":
            at = at + size * 0.5 * (1.0 - count * bottom / (top * size))
        at = at - 0.5 if kind in _CENTRED else at
        return where(count > 1.0, at, 0.0) if kind == "pytorch_half_pixel" else at

    def _weight(self, offset: Any) -> Any:
        if self.mode == "linear":
            return maximum(1.0 - abs(offset), 0.0)
        return cubic_weight(abs(offset), self.node.attributes["cubic_coeff_a"])

    def _sampled(self, lines: Symbolic, axis: _Axis) -> Any:
        at = self._sources(axis)
        if self.mode == "nearest":
            return taken(lines, clamped(_ROUNDINGS[self.rounding](at), axis.size))
        reach, scale = self.radius, 1.0
        if self.is_smoothed:  # The kernel widens as much as the axis shrinks.
            scale = minimum(cast(axis.top, f64) / cast(axis.bottom, f64), 1.0)
            reach *= larger(_shrinkage(axis), 1)
        offsets = cast(positions(2, 0, 2 * reach) + (1 - reach), f64)
        places, weights = floor(at) + offsets, self._weight((offsets - (at - floor(at))) * scale)
        if is_cut := self.node.attributes.get("exclude_outside"):
            weights = where((places >= 0) & (places < axis.size), weights, 0.0)
        if is_cut or self.is_smoothed:
            total = reductions.sum(weights, 0)
            weights = weights / where(total == 0, 1.0, total)
        places, weights = clamped(places, axis.size), cast(weights, lines.dtype)
        if self.is_smoothed:
            weights = weights[:, None, :, None]
            return reductions.sum(where(weights == 0, 0.0, taken(lines, places) * weights), 0)
        first, *rest = (taken(lines, places[n]) * weights[n, :, None] for n in range(2 * reach))
        return sum(rest, first)


def _shrinkage(axis: _Axis) -> int:
    """The inverse of the scale, rounded up."""
    if not isinstance(axis.top, Symbolic) and not is_dynamic(axis.top):
        return ceil_div(axis.bottom, axis.top)
    inverse = cast(axis.bottom, f64) / cast(axis.top, f64)
    return _rounded_down(where(cast(axis.count, i32) > 0, ceil(inverse), 1.0), "the filter's width")


def _axes(
    node: Node, x: Operand, scales: Operand | None, sizes: Operand | None
) -> dict[int, _Axis]:
    chosen = node.axes_of(x.ndim, node.attributes.get("axes") or range(x.ndim))
    own = [x.shape[place] for place in chosen]
    scales, sizes = (part if part and part.size else None for part in (scales, sizes))
    node.need((scales is None) != (sizes is None), "it needs either scales or sizes")
    if scales:
        node.need_shape(scales, (len(own),), "the list of scales")
        axes = [_by_scale(node, *pair) for pair in zip(own, _listed(scales), strict=True)]
    elif sizes:
        node.need_shape(sizes, (len(own),), "the list of sizes")
        axes = _by_sizes(node, own, [bound_size(n, None, "a size") for n in elements(sizes)])
    return dict(zip(chosen, axes, strict=True))


def _crop(node: Node, axes: Sequence[_Axis], roi: Operand | None) -> None:
    node.need(roi, f"{_CROP} needs a roi")
    assert roi
    node.need_shape(roi, (2 * len(axes),), "the roi")
    limits = _listed(roi)
    for axis, start, end in zip(axes, limits, limits[len(axes) :], strict=False):
        if not (start.values == 0 and end.values == 1):
            axis.crop, axis.factor = (start.array, end.array), None


@Operator("Resize")
def resize(node: Node, x: Operand, *given: Operand | None) -> Any:
    roi, scales, sizes = (*given, None, None, None)[:3]
    resampler, array = _Resampler(node), x.array
    with current().at_full_width():
        axes = _axes(node, x, scales, sizes)
        node.checked_shape([axes[n].count if n in axes else size for n, size in enumerate(x.shape)])
        if resampler.transformation == _CROP:
            _crop(node, list(axes.values()), roi)
        axes = {place: axis for place, axis in sorted(axes.items()) if axis.factor != 1}
        if axes and resampler.mode != "nearest":
            node.need(x.dtype.is_float or x.dtype.is_integer, "truth values do not interpolate")
            array = x.wide if x.dtype.is_float else cast(array, f32 if x.dtype.bits <= 16 else f64)
        if min(axes, default=0) < 2:
            y = resampler.resized(array, axes)
        else:
            moved = {place - 1: axis for place, axis in axes.items()}
            y = channels_first(resampler.resized(channels_last(array), moved))
        if y.dtype.is_float and not x.dtype.is_float:
            whole = cast(elementwise("rint", y), i64, saturate=True)
            return minimum(maximum(whole, node.storage.low), node.storage.high)
        return y
