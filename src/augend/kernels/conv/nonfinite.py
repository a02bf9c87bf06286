"""A float convolution that multiplies by its padding, and yet takes infinite and NaN weights.

Those weights are left out of the float sum. Two integer convolutions count the terms that they
make with real pixels and add up those terms' signs, which says what they would have added.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import inf, nan
from typing import Any

from augend.ir import Op, Value
from augend.ir.attributes import only, without
from augend.ir.meanings import real_pixels
from augend.ir.sizes import is_dynamic
from augend.lang.arithmetic import cast, where
from augend.lang.arranging import arange, pad, spaced
from augend.lang.trace import current
from augend.lang.values import Tile
from augend.numerics.dtypes import boolean, i8, i32
from augend.numerics.floats import computed_in
from augend.numerics.integers import ceil_div


def real_mask(op: Op) -> Any:
    """Which pixels of a convolution's image count."""
    builder, image, real = current().builder, op.operands[1].shape[1:-1], real_pixels(op)
    if is_dynamic(*image):
        lines = []
        for n, (start, stop, step) in zip(image, real, strict=True):
            place = arange(n, None, 1, None)
            lines.append((place >= start) & (place < stop) & ((place - start) % step == 0))
        return reduce(lambda a, b: a[..., None] & b, lines)
    counts = tuple(ceil_div(stop - start, step) for start, stop, step in real)
    mask, other = Tile(builder.const(1, boolean, counts)), Tile(builder.const(0, boolean))
    if not mask.size:
        return other.broadcast(image)
    widths = []
    for axis, (start, _, step) in enumerate(real):
        mask = spaced(mask, other, axis, step)
        widths.append((start, image[axis] - start - mask.shape[axis]))
    return pad(mask, widths, other)


def _sign(above: Any, below: Any) -> Any:
    return cast(cast(above, i8) - cast(below, i8), i8)


def convolved(op: Op, operands: Sequence[Value]) -> Value:
    """The result of `op`, from convolutions that all have finite weights."""
    builder, (init, x, w) = current().builder, operands
    plain = without(op.attrs, "real")
    sliding = only(plain, "strides", "padding", "dilations", "groups")

    def counted(pixels: Any, weights: Any) -> Any:
        start, name = builder.const(0, i32), f"{op.attrs['name']}.infinite"
        parts = pixels.read(), weights.read()
        return Tile(builder.emit("conv", start, *parts, **(sliding | {"dtype": i32, "name": name})))

    pixels, weights = (cast(Tile(value), computed_in(value.dtype)) for value in (x, w))
    is_finite, signs = abs(weights) < inf, _sign(weights == inf, weights == -inf)
    # Its sign stands in for an infinite weight, since a zero would make NaN of an infinite pixel.
    finite = where(is_finite, Tile(w), cast(signs, w.dtype))
    sums = Tile(builder.emit("conv", init, x, finite.read(), **plain))

    real = real_mask(op)[None, ..., None]
    count = counted(cast(real, i8).broadcast((1, *x.shape[1:])), cast(~is_finite, i8))
    balance = counted(_sign(pixels > 0, pixels < 0), signs)
    wide = cast(sums, computed_in(sums.dtype))
    spoiled = where(balance == count, wide + inf, where(balance == -count, wide - inf, nan))
    result: Value = where(count == 0, sums, cast(spoiled, sums.dtype)).read()
    return result
