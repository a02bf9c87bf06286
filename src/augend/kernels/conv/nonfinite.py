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
    axes = zip(op.operands[1].shape[1:-1], real_pixels(op), strict=True)
    return reduce(lambda a, b: a[..., None] & b, (_real_line(n, *real) for n, real in axes))


def _real_line(size: int, start: int, stop: int, step: int) -> Any:
    """A fixed `arange` is a new constant, which a function cannot gain once it is captured."""
    if is_dynamic(size):
        place = arange(size, None, 1, None)
        return (place >= start) & (place < stop) & ((place - start) % step == 0)
    builder, count = current().builder, ceil_div(stop - start, step)
    other = Tile(builder.const(0, boolean))
    if not count:
        return other.broadcast((size,))
    line = spaced(Tile(builder.const(1, boolean, (count,))), other, 0, step)
    return pad(line, [(start, size - start - line.size)], other)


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
