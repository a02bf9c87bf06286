"""Pads a convolution's image, and views it as the filter's taps see it."""

from __future__ import annotations

from typing import Any, NamedTuple

from augend.ir import Attrs, Builder, Op, Shape, Value, Values
from augend.lang import kernels as ag


class Slide(NamedTuple):
    """How a filter moves along an axis that has `extent` pixels after `before` of padding."""

    extent: int
    stride: int
    dilation: int
    before: int

    def place(self, output: Any, tap: Any = 0) -> Any:
        """The pixel that a tap meets for one output."""
        return output * self.stride + tap * self.dilation - self.before


def slides_of(op: Op) -> tuple[Slide, ...]:
    attrs, image = op.attrs, op.operands[1].shape[1:-1]
    befores = (before for before, _ in attrs["padding"])
    return tuple(map(Slide, image, attrs["strides"], attrs["dilations"], befores))


def pad_image(builder: Builder, op: Op, x: Value, zeros: Values, dense: bool = False) -> Value:
    """A copy with `op`'s padding, which is the zero point. If `dense`, channels lie together."""
    fill = builder.cast(zeros[0], x.dtype) if zeros else builder.const(0, x.dtype)
    widths = ((0, 0), *op.attrs["padding"], (0, 0))
    return builder.emit("pad", x, fill, widths=widths, dense=dense)


def once_padded(op: Op) -> Attrs:
    """A convolution's attributes, for an image that has been given its padding."""
    padding = op.attrs["padding"]
    moves = zip(op.attrs.get("real", ()), padding, strict=False)
    real = tuple((start + by, stop + by, step) for (start, stop, step), (by, _) in moves)
    attrs = op.attrs | {"padding": ((0, 0),) * len(padding), "padded": padding}
    return attrs | {"real": real} if real else attrs


def has_padding(op: Op) -> bool:
    return any(map(any, op.attrs["padding"]))


def im2col(x: Any, sizes: Shape, strides: Shape, dilations: Shape) -> Any:
    """A view whose axes are the image, the outputs, the taps, and the rest of `x`."""
    rank, rest = len(sizes), x.ndim - len(sizes) - 1
    seen = ag.windows(x, *((1, *given, *[1] * rest) for given in (sizes, strides, dilations)))
    seen = seen[..., 0, *[slice(None)] * rank, *[0] * rest]
    return seen.transpose(*range(rank + 1), *range(x.ndim, seen.ndim), *range(rank + 1, x.ndim))


def lies_as(array: Any, shape: Shape) -> bool:
    return isinstance(array, ag.Tensor) and array.window.reshape(shape) is not None


def by_group(array: Any, groups: int) -> Any:
    """Splits the last axis, of channels, and puts the group first."""
    split = array.reshape(*array.shape[:-1], groups, array.shape[-1] // groups)
    return split.transpose(-2, *range(array.ndim - 1), -1)


def by_tap(pixels: Any, sizes: Shape, steps: Shape, joins: bool) -> Any:
    """From pixels by channels, a view by pixel, filter row, filter column and channel. The taps are
    `steps` pixels apart. If it `joins`, a filter row's taps and channels are one axis."""
    depth = pixels.shape[1]
    if joins:
        runs = im2col(pixels.reshape(1, -1), (sizes[1] * depth,), (depth,), (1,))[:, :, None]
    else:
        runs = im2col(pixels[None], sizes[1:], (1,), steps[1:])
    return im2col(runs, sizes[:1], (1,), steps[:1])[0]


def can_join(op: Op, pixels: Any) -> bool:
    """Whether the taps of a filter row and their channels are one run in memory."""
    return op.attrs["groups"] == op.attrs["dilations"][1] == 1 and lies_as(pixels, (pixels.size,))


def filters_of(w: Any, joins: bool) -> Any:
    """By filter row, filter column, channel and output channel, to meet what `by_tap` gives."""
    filters = w.transpose(1, 2, 3, 0)
    return filters.reshape(w.shape[1], 1, -1, len(w)) if joins else filters
