"""Depthwise convolution on a processor, for images with their channels first or last."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from augend.analysis.strides import is_scattered
from augend.backends.cpu.blocking import TASKS_PER_THREAD, even_block
from augend.ir import Attrs, Builder, Op, Values
from augend.ir.sizes import is_dynamic
from augend.kernels.conv.depthwise import Depthwise
from augend.kernels.conv.images import has_padding, once_padded, pad_image
from augend.kernels.interface import Call, Operands, Result
from augend.lang import kernels as ag
from augend.lang.sums import unfilled
from augend.numerics.dtypes import DType, i16
from augend.numerics.orders import MOST_WRITTEN_OUT

_LONG_LINE = 24
"""With so many results in a line, vectors may run along it and nothing need be transposed."""
_CHANNELS = 16
"""A task that has its channels last takes a multiple of so many."""


@ag.kernel
def by_channels(images: int, channels: int, block: int, part: Callable[[Any], None]) -> None:
    for n, j in ag.parallel(ag.tiles(images, 1), ag.tiles(channels, block)):
        part((n, ..., j))


def _can_be_staged(op: Op) -> bool:
    is_plain = op.attrs["groups"] == op.result.shape[-1] and "real" not in op.attrs
    return is_plain and not is_dynamic(*op.result.shape[1:], *op.operands[1].shape[1:])


def _channels_first(image: Any) -> Any:
    return image.transpose(0, -1, *range(1, image.ndim - 1))


def _channels_last(image: Any) -> Any:
    return image.transpose(0, *range(2, image.ndim), 1)


class CpuDepthwise(Depthwise):
    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        """An image with its channels first is padded by the tasks, if they can, or else turned."""
        init, x, w, *zeros = operands
        if not is_scattered(x):
            return super().prepare(builder, operands)
        if _can_be_staged(self.op):
            return operands, self.op.attrs
        return (init, pad_image(builder, self.op, x, zeros, True), w, *zeros), once_padded(self.op)

    def held(self, array: Any) -> Any:
        # Padding by 0 adds nothing, but forces a contiguous copy.
        return ag.pad(array, 0)

    def centred(self, weights: Any, zero: Any, wide: DType) -> Any:
        """Bytes less a byte stay narrow enough to be multiplied in pairs."""
        are_bytes = weights.dtype.bits == zero.dtype.bits == 8
        centred = super().centred(weights, zero, wide)
        return ag.cast(self.held(ag.cast(centred, i16) if are_bytes else centred), wide)

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        op, x, y = self.op, operands.a, result.y
        are_first = is_scattered(x.read()), is_scattered(y.read())
        if not (_can_be_staged(op) and (any(are_first) or has_padding(op)) and y.size != 0):
            super().emit(call, operands, result)
            return
        # Bytes are cheap to transpose, if they have the channels to fill a vector.
        is_costly = x.dtype.bits > 8 or y.shape[-1] < _CHANNELS
        is_planar = all(are_first) and y.shape[-2] >= _LONG_LINE and is_costly
        filters, widths = self.filters(operands), ((0, 0), *op.attrs["padding"])
        fill = ag.cast(operands.zeros[0], x.dtype) if operands.zeros else 0

        def part(where: Any) -> None:
            """A few channels are padded, convolved and turned while they are in the cache."""
            own, image = result.arranged(lambda array: array[where]), x[where]
            if is_planar:
                image = _channels_last(ag.pad(_channels_first(image), ((0, 0), *widths), fill))
            elif are_first[0] or has_padding(op):
                image = ag.pad(image, (*widths, (0, 0)), fill)
            if is_planar or not are_first[1]:
                self.slide(call, image, filters.of(where[-1]), own)
                return
            turned = unfilled(own.y.shape, y.dtype)
            self.slide(call, image, filters.of(where[-1]), own._replace(y=turned))
            ag.store(own.y, turned)

        channels, plane = y.shape[-1], prod(x.shape[1:-1]) * x.dtype.itemsize
        most = self.target.processor.l1_bytes // (2 * max(plane, 1))
        most = min(most, channels // (self.threads * TASKS_PER_THREAD))
        if is_planar and prod(op.operands[2].shape[1:]) > MOST_WRITTEN_OUT:
            most = 1  # The running sums of a long filter would have their channels last.
        block = even_block(channels, 1 if is_planar else _CHANNELS, most)
        call(by_channels, y.shape[0], channels, block, part)
