"""The NPUs' kernels for convolutions whose channels mix."""

from __future__ import annotations

from typing import Any

from augend.backends.zero_points import flip_sign
from augend.ir import Attrs, Builder, Shape, Values
from augend.kernels.conv.flat import flat_gemm
from augend.kernels.conv.images import (
    by_group,
    by_tap,
    can_join,
    filters_of,
    has_padding,
    lies_as,
    once_padded,
    pad_image,
)
from augend.kernels.conv.implicit_gemm import ImplicitGemm, is_pointwise
from augend.kernels.interface import Call, Operands, Result
from augend.lang import kernels as ag
from augend.numerics.dtypes import i8, u8
from augend.numerics.integers import ceil_div


class NpuImplicitGemm(ImplicitGemm):
    """Each line of pixels is blocked as any matrix product is."""

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        (init, x, w), zeros = operands[:3], operands[3:]
        taken = {instruction.a for instruction in self.target.instructions}
        if x.dtype is u8 and i8 in taken and u8 not in taken:
            x, zeros = flip_sign(builder, x, zeros)
        if has_padding(self.op):
            x = pad_image(builder, self.op, x, zeros, dense=True)
        return (init, x, w, *zeros), once_padded(self.op)

    def block(self, a: Any, b: Any, result: Shape) -> tuple[int, int, int]:
        rows, columns, _ = ag.block_shape(a[(0,) * (len(result) - 2)], b[0])
        return 1, rows, columns


class FlatGemm(NpuImplicitGemm):
    """A block has as many lines of a padded, channels-last image as suit the whole product."""

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        op, (init, x, w, zeros), groups = self.op, operands, self.op.attrs["groups"]
        is_flat = x.ndim == 4 and x.size and lies_as(x, (x.size // x.shape[-1], x.shape[-1]))
        if not (is_flat and result.y.size) or is_pointwise(op):
            super().emit(call, operands, result)
            return
        (_, tall, wide, depth), (images, height, width, outputs) = x.shape, result.y.shape
        (down, across), dilations = op.attrs["strides"], op.attrs["dilations"]
        pixels = x.reshape(-1, depth)
        joins = can_join(op, pixels)
        a = by_group(
            by_tap(pixels, w.shape[1:3], (dilations[0] * wide, dilations[1]), joins), groups
        )
        b = by_group(filters_of(w, joins), groups)
        terms = w.size // outputs
        rows, columns, _ = ag.block_shape(
            x[0, 0, 0, 0].broadcast((images * height * width, terms)),
            w[0, 0, 0, 0].broadcast((terms, outputs // groups)),
        )
        pitch, is_uneven = divmod(down * wide, across)
        if width > rows:
            super().emit(call, operands, result)
            return
        lines = 1 if is_uneven else max((rows - width) // pitch + 1, 1)
        lines = ceil_div(height, ceil_div(height, lines))
        init, *by_column = (by_group(v.broadcast((outputs,)), groups) for v in (init, *zeros[1:]))
        result = result.arranged(lambda array: by_group(array, groups))
        arrays = a, b, init, (*zeros[:1], *by_column), result.y
        steps = tall * wide, down * wide, across
        call(flat_gemm, *arrays, op.result.dtype, result.epilogue, (lines, columns), steps)
