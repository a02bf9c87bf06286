"""Rearrangements that several formats have: positions, reversal, padding and sliding windows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from augend.frontends import limits
from augend.ir import ScalarName, Shape
from augend.ir.sizes import is_dynamic
from augend.ir.window import Widths
from augend.lang.arranging import arange, pad, spaced
from augend.lang.convolution import convolve
from augend.lang.pooling import pooled
from augend.lang.trace import current
from augend.lang.values import Symbolic
from augend.numerics.dtypes import Array, i32
from augend.runtime import memory

_FEW_POSITIONS = 1 << 20


def check_positions(count: int, what: str) -> None:
    if is_dynamic(count):
        return
    if count > limits.MAX_POSITIONS:
        raise current().builder.error(
            f"its {what} of {count:,} is over the limit of {limits.MAX_POSITIONS:,}; split it"
        )
    if count > _FEW_POSITIONS:
        # Each node may ask for a table, and the constants are held once more as they are packed.
        held = sum(array.nbytes for array in current().builder.constants.values())
        memory.require(2 * (held + 4 * count), "the model's constants")


def check_padded(shape: Shape) -> None:
    """Strides can hide any amount of padding behind a small result."""
    if problem := limits.shape_problem(shape):
        raise current().builder.error(f"its padded input {problem}; use less padding")


def positions(rank: int, axis: int, count: int) -> Any:
    """0, 1, 2, ... along one axis, shaped to broadcast along the others."""
    check_positions(count, "axis")
    return arange(count, None, 1, i32).reshape(count, *[1] * (rank - axis - 1))


def reversed_along(x: Symbolic, axes: Collection[int]) -> Any:
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))]


def spread_shape(shape: Shape, pitches: Sequence[int], padding: Sequence[tuple[int, int]]) -> Shape:
    """The shape that `spread` gives."""
    axes = zip(shape, pitches, padding, strict=True)
    return tuple((size - 1) * pitch + 1 + sum(ends) for size, pitch, ends in axes)


def real_places(
    shape: Shape, pitches: Sequence[int], padding: Sequence[tuple[int, int]]
) -> list[range]:
    """Along each axis, where `spread` puts the elements that it does not cut."""
    axes = zip(shape, pitches, padding, spread_shape(shape, pitches, padding), strict=True)
    return [
        range(max(low, low % pitch), min(low + (size - 1) * pitch + 1, length), pitch)
        for size, pitch, (low, _), length in axes
    ]


def spread(
    x: Symbolic, filler: Symbolic, pitches: Sequence[int], padding: Sequence[tuple[int, int]]
) -> Any:
    """Elements `pitches` apart, with `filler` between and around. Negative padding cuts."""
    shape, widths = spread_shape(x.shape, pitches, padding), []
    for axis, (pitch, (low, _), length) in enumerate(zip(pitches, padding, shape, strict=True)):
        first, stop = max(0, -(low // pitch)), min(x.shape[axis], -((low - length) // pitch))
        if first >= stop:
            return filler.broadcast(shape)
        x = spaced(x[along(axis, slice(first, stop))], filler, axis, pitch)
        start = low + first * pitch
        widths.append((start, length - start - x.shape[axis]))
    return x if x.shape == shape else pad(x, tuple(widths), filler)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The subscript that takes `part` of one axis."""
    return (*[slice(None)] * axis, part)


def spread_inside(
    x: Symbolic, filler: Symbolic, pitches: Shape, padding: Widths
) -> tuple[Symbolic, Widths, list[range]]:
    """Like `spread`, but leaves to a convolution or pool what padding it can.

    Gives the array, that padding, and the `real_places` in the array.
    """
    check_padded(spread_shape(x.shape, pitches, padding))
    now = tuple((min(before, 0), min(after, 0)) for before, after in padding)
    later = tuple((max(before, 0), max(after, 0)) for before, after in padding)
    if min(spread_shape(x.shape, pitches, now), default=1) < 1:
        now, later = padding, ((0, 0),) * x.ndim
    return spread(x, filler, pitches, now), later, real_places(x.shape, pitches, now)


def paired(widths: Sequence[int]) -> Widths:
    """From a flat list that has the padding before and after each axis in turn."""
    return tuple(zip(widths[::2], widths[1::2], strict=True))


class Sliding(NamedTuple):
    """A window over an image whose channels are last. Each field has an entry per spatial axis."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    padding: Widths

    @property
    def spans(self) -> Shape:
        return tuple((n - 1) * gap + 1 for n, gap in zip(self.sizes, self.dilations, strict=True))

    def convolve(self, x: Symbolic, filters: Symbolic, bias: Any = None, **more: Any) -> Any:
        _, strides, dilations, padding = self
        return convolve(
            x, filters, bias, strides=strides, padding=padding, dilations=dilations, **more
        )

    def pool(self, x: Symbolic, fn: ScalarName, **more: Any) -> Any:
        sizes, strides, dilations = ((1, *steps, 1) for steps in self[:3])
        return pooled(x, fn, sizes, strides, (0, *self.padding, 0), dilations, **more)

    def counts(self, image: Shape, places: Sequence[int]) -> Array:
        """How many pixels the window covers at each place, in the least shape that broadcasts."""
        # Along an axis on which it never leaves the image, the first place stands for all.
        axes = zip(image, places, self.strides, self.spans, self.padding, strict=True)
        places = [
            count if before or (count - 1) * stride + span > n else 1
            for n, count, stride, span, (before, _) in axes
        ]
        check_positions(prod(places), "image")
        lines = []
        for n, count, taps, stride, gap, (before, _) in zip(image, places, *self, strict=True):
            starts = np.arange(count) * stride - before
            first, stop = (np.clip(-((starts - edge) // gap), 0, taps) for edge in (0, n))
            line = stop - first
            lines.append(line[:1] if line.min() == line.max() else line)
        return np.asarray(reduce(np.multiply.outer, lines))
