"""The NPUs' kernels for convolutions whose channels mix."""

from __future__ import annotations

from typing import Any

from augend.backends.zero_points import flip_sign
from augend.ir import Attrs, Builder, Shape, Values
from augend.kernels.conv.images import has_padding, once_padded, pad_image
from augend.kernels.conv.implicit_gemm import ImplicitGemm
from augend.lang import kernels as ag
from augend.numerics.dtypes import i8, u8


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
