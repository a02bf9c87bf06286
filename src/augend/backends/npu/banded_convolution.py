"""Convolves in bands, on a chip whose cores have vector units beside their matrix units."""

from __future__ import annotations

from augend.backends.npu.band_model import Layer, holds_bands, plan_tasks
from augend.backends.zero_points import flip_sign
from augend.ir import Attrs, Builder, Function, Values
from augend.ir.meanings import is_depthwise
from augend.kernels.blocking import likely_instruction
from augend.kernels.conv.bands import Band, Sweep, banded_gemm
from augend.kernels.conv.images import by_group, has_padding, lies_as
from augend.kernels.conv.implicit_gemm import is_pointwise
from augend.kernels.interface import PREFERRED, Call, Kernel, Operands, Result
from augend.lang.values import Tensor
from augend.numerics.dtypes import i8, u8


def _has_channels_first(image: Tensor) -> bool:
    return image.shape[-1] > 1 and image.window.strided()[1][-1] != 1


class BandedGemm(Kernel):
    name, computes = "banded_gemm", "conv"

    def applies(self, graph: Function) -> bool:
        op, (_, x, w, *_) = self.op, self.op.operands
        is_plain = is_pointwise(op) and not has_padding(op) and set(op.attrs["strides"]) == {1}
        is_empty = 0 in (*x.shape, *w.shape, *op.result.shape)
        is_image = len(x.shape) == 4 and not (is_plain or is_empty or is_depthwise(op))
        return is_image and not self.target.fabric.is_programmable

    def cost(self) -> float:
        return PREFERRED

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        (init, x, w), zeros = operands[:3], operands[3:]
        taken = {instruction.a for instruction in self.target.instructions}
        if x.dtype is u8 and i8 in taken and u8 not in taken:
            x, zeros = flip_sign(builder, x, zeros)
        return (init, x, w, *zeros), self.op.attrs

    def _band(self, x: Tensor, taps: tuple[int, ...]) -> Band:
        """It lies as the image does, unless the matrix unit or a stride needs it otherwise."""
        attrs = self.op.attrs
        befores, strides = (before for before, _ in attrs["padding"]), attrs["strides"]
        down, across = map(Sweep, taps, strides, attrs["dilations"], befores, strides)
        if holds_bands(self.target) or (_has_channels_first(x) and across.stride == 1):
            return Band(down, across, has_channels_first=True)
        # A move can skip whole pixels on its way to the matrix unit.
        return Band(down, across._replace(period=1), has_channels_first=False)

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        op, (init, x, w, zeros), groups = self.op, operands, self.op.attrs["groups"]
        assert isinstance(x, Tensor)
        (images, height, width, outputs), band = result.y.shape, self._band(x, w.shape[1:3])
        flips = holds_bands(self.target) or _has_channels_first(result.y)
        pixels = images, x.shape[1] * x.shape[2], x.shape[3]
        is_padded = not (has_padding(op) or holds_bands(self.target)) and lies_as(x, pixels)
        is_padded &= band.down.stride == band.across.stride == 1
        x = x.reshape(pixels) if is_padded else x
        sizes = groups * images, height, width, w.shape[-1], outputs // groups
        layer = Layer(*sizes, band, flips, is_padded, x.dtype.is_integer)
        unit = likely_instruction(self.target, op.operands[1].type, op.operands[2].type)
        tasks = plan_tasks(self.target, unit, layer)
        if tasks.gathers and result.can_reshape(flat := (images, height * width, outputs)):
            result = result.arranged(lambda array: array.reshape(flat))
        result = result.arranged(lambda array: by_group(array, groups))
        init, *by_output = (by_group(v.broadcast((outputs,)), groups) for v in (init, *zeros[1:]))
        image, filters = by_group(x, groups), by_group(w.transpose(1, 2, 3, 0), groups)
        arrays = image, filters, init, (*zeros[:1], *by_output), result.y
        plan = (height, width), band, tasks
        call(banded_gemm, *arrays, op.result.dtype, result.epilogue, *plan)
