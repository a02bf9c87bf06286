"""Rearrangements that several formats have: positions, reversal, padding and sliding windows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np

from augend.frontends import limits
from augend.ir import ScalarName, Shape
from augend.ir.sizes import is_dynamic, larger, least, smaller
from augend.ir.window import Widths
from augend.lang.arithmetic import cast, maximum, minimum
from augend.lang.arranging import arange, interleaved, pad, spaced
from augend.lang.convolution import convolve
from augend.lang.pooling import pooled
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import i32, i64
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


def looked_up(x: Symbolic, places: Sequence[Any]) -> Any:
    """The elements at `places`: i32 arrays, one for each axis of `x`, that broadcast together.

    The caller keeps them within the axes. If the last counts up, whole runs are loaded at once.
    """
    flat = places[0]
    for place, size in zip(places[1:], x.shape[1:], strict=True):
        flat = flat if size == 1 and place.size == 1 else flat * size + place
    if not x.size:
        return Tile(current().builder.const(0, x.dtype, flat.shape))
    return Tile(current().builder.emit("gather", x.reshape(x.size).read(), cast(flat, i32).read()))


def taken(x: Symbolic, places: Symbolic) -> Any:
    """Gives (..., outer, count, inner), from (outer, size, inner) and places of (..., count)."""
    outer, _, inner = x.shape
    return looked_up(
        x, [positions(3, 0, outer), places[..., None, :, None], positions(1, 0, inner)]
    )


def around(x: Symbolic, axis: int) -> Any:
    """With one axis before this one, and one after."""
    return x.reshape(prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :]))


def clamped(places: Any, size: int) -> Any:
    """Whole numbers as i32, and the nearest end of an axis for those outside it."""
    return maximum(minimum(cast(places, i32, saturate=True), cast(size - 1, i32)), 0)


def channels_last(x: Any) -> Any:
    return x.transpose((0, *range(2, x.ndim), 1))


def channels_first(x: Any) -> Any:
    return x.transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))


def reversed_along(x: Symbolic, axes: Collection[int]) -> Any:
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))]


def spread_shape(shape: Shape, pitches: Sequence[int], padding: Sequence[tuple[int, int]]) -> Shape:
    """The shape that `spread` gives."""
    axes = zip(shape, pitches, padding, strict=True)
    return tuple((size - 1) * pitch + 1 + sum(ends) for size, pitch, ends in axes)


def real_places(
    shape: Shape, pitches: Sequence[int], padding: Sequence[tuple[int, int]]
) -> list[slice]:
    """Along each axis, where `spread` puts the elements that it does not cut."""
    places, lengths = [], spread_shape(shape, pitches, padding)
    for size, pitch, (low, _), length in zip(shape, pitches, padding, lengths, strict=True):
        start = smaller(larger(low, low % pitch), length)
        stop = smaller(low + (size - 1) * pitch + 1, length)
        places.append(slice(start, larger(start, stop), pitch))
    return places


def spread(
    x: Symbolic, filler: Symbolic, pitches: Sequence[int], padding: Sequence[tuple[int, int]]
) -> Any:
    """Elements `pitches` apart, with `filler` between and around. Negative padding cuts."""
    if is_dynamic(*x.shape, *chain(*padding)):
        return _padded_and_cut(x, filler, pitches, padding)
    shape, widths = spread_shape(x.shape, pitches, padding), []
    for axis, (pitch, (low, _), length) in enumerate(zip(pitches, padding, shape, strict=True)):
        first, stop = max(0, -(low // pitch)), min(x.shape[axis], -((low - length) // pitch))
        if first >= stop:
            return filler.broadcast(shape)
        x = spaced(x[along(axis, slice(first, stop))], filler, axis, pitch)
        start = low + first * pitch
        widths.append((start, length - start - x.shape[axis]))
    return x if x.shape == shape else pad(x, tuple(widths), filler)


def _padded_and_cut(
    x: Symbolic, filler: Symbolic, pitches: Sequence[int], padding: Sequence[tuple[int, int]]
) -> Any:
    """In this order it is right for any sizes, even if a cut takes more than all the elements."""
    widths, kept, shape = [], [], spread_shape(x.shape, pitches, padding)
    for axis, (pitch, (low, high), length) in enumerate(zip(pitches, padding, shape, strict=True)):
        x = interleaved(x, filler, axis, pitch)
        widths.append((larger(low, 0), larger(high - (pitch - 1), 0)))
        kept.append(slice(larger(-low, 0), larger(-low, 0) + length))
    return pad(x, widths, filler)[tuple(kept)]


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The subscript that takes `part` of one axis."""
    return (*[slice(None)] * axis, part)


def spread_inside(
    x: Symbolic, filler: Symbolic, pitches: Shape, padding: Widths
) -> tuple[Symbolic, Widths, list[slice]]:
    """Like `spread`, but leaves to a convolution or pool what padding it can.

    Gives the array, that padding, and the `real_places` in the array.
    """
    check_padded(spread_shape(x.shape, pitches, padding))
    now = tuple((smaller(before, 0), smaller(after, 0)) for before, after in padding)
    later = tuple((larger(before, 0), larger(after, 0)) for before, after in padding)
    cut = spread_shape(x.shape, pitches, now)
    if any(least(n) < (0 if is_dynamic(n) else 1) for n in cut):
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

    def counts(self, image: Shape, places: Sequence[int]) -> Any:
        """How many pixels the window covers at each place, in the least shape that broadcasts.

        It is a NumPy array, unless it depends on sizes that are known only at run time.
        """
        # Along an axis on which it never leaves the image, the first place stands for all.
        axes = zip(image, places, self.strides, self.spans, self.padding, strict=True)
        places = [
            count if before or least(n - (count - 1) * stride - span) < 0 else 1
            for n, count, stride, span, (before, _) in axes
        ]
        check_positions(prod(places), "image")
        lines: list[Any] = []
        for n, count, taps, stride, gap, (before, _) in zip(image, places, *self, strict=True):
            if is_dynamic(n) and count == 1 and not before and least(n) > (taps - 1) * gap:
                n = taps * gap
            if is_dynamic(n, count, before):
                starts = arange(count, None, 1, i64) * stride - before
                first, stop = (minimum(maximum(-((starts - e) // gap), 0), taps) for e in (0, n))
                lines.append(stop - first)
                continue
            starts = np.arange(count) * stride - before
            first, stop = (np.clip(-((starts - edge) // gap), 0, taps) for edge in (0, n))
            line = stop - first
            lines.append(line[:1] if line.min() == line.max() else line)
        return reduce(lambda a, b: a[..., None] * b, lines)
