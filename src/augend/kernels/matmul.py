"""The matrix product, in the blocks that the back end asks for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from augend.ir import Shape
from augend.ir.sizes import is_dynamic, most
from augend.kernels.interface import Call, Kernel, Operands, Result
from augend.lang import kernels as ag
from augend.numerics.dtypes import DType


def _is_one_block(a: ag.Tensor, depth: int) -> bool:
    """A loop that may run once or not at all would keep its sums in memory."""
    return is_dynamic(a.shape[-1]) and most(a.shape[-1]) <= depth


@ag.kernel
def matmul(
    a: ag.Tensor,
    b: ag.Tensor,
    init: ag.Tensor,
    zeros: tuple[ag.Tensor, ...],
    y: ag.Out,
    dtype: DType,
    epilogue: Callable[[Any, Any], Any],
) -> None:
    """`y = epilogue(init + (a - zeros[0]) @ (b - zeros[1]))`; all have the same batch axes."""
    *batch, m, k = a.shape
    n = b.shape[-1]
    bm, bn, bk = ag.block_shape(a, b)
    for *at, j, i in ag.parallel(
        *[range(size) for size in batch], ag.tiles(n, bn), ag.tiles(m, bm)
    ):
        zero_points = (zeros[0][*at, i, :], zeros[1][*at, :, j]) if zeros else None
        acc = ag.acc((bm, bn), dtype, init=init[*at, i, j])
        for p in (slice(None),) if _is_one_block(a, bk) else ag.tiles(k, bk):
            acc = ag.mma(acc, a[*at, i, p], b[*at, p, j], zero_points=zero_points)
        y[*at, i, j] = epilogue(ag.drain(acc), (*at, i, j))


def broadcast_operands(operands: Operands, shape: Shape) -> Operands:
    """Each with the batch axes of a result of `shape`."""
    *batch, m, n = shape
    a, b = (x.broadcast((*batch, *x.shape[-2:])) for x in (operands.a, operands.b))
    lines = zip(operands.zeros, ((m, 1), (1, n)), strict=False)
    zeros = tuple(zero.broadcast((*batch, *line)) for zero, line in lines)
    return Operands(operands.init.broadcast(shape), a, b, zeros)


def multiply(call: Call, operands: Operands, result: Result, dtype: DType) -> None:
    init, a, b, zeros = broadcast_operands(operands, result.y.shape)
    call(matmul, a, b, init, zeros, result.y, dtype, result.epilogue)


class Matmul(Kernel):
    name, computes = "matmul", "contract"

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        multiply(call, operands, result, self.op.result.dtype)
