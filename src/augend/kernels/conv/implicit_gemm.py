"""Implicit GEMM: each line of output pixels is one product, over a view of the padded image."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from math import prod
from typing import Any

from augend.ir import Function, Op, Shape
from augend.ir.meanings import is_depthwise
from augend.ir.sizes import typical
from augend.kernels.conv.images import by_group, im2col, lies_as
from augend.kernels.interface import Call, Kernel, Operands, Result
from augend.kernels.matmul import multiply
from augend.lang import kernels as ag
from augend.lang.values import Symbolic
from augend.numerics.dtypes import DType
from augend.numerics.integers import ceil_div

_LONG_LINE = 12
"""So many pixels fill the registers of any instruction."""
_DEEP = 32
"""With so many channels, joining a row of taps gains too little to be worth rearranging filters."""


@ag.kernel
def implicit_gemm(
    a: ag.Tensor,
    b: ag.Tensor,
    init: ag.Tensor,
    zeros: tuple[ag.Tensor, ...],
    y: ag.Out,
    dtype: DType,
    epilogue: Callable[[Any, Any], Any],
    block: tuple[int, int, int],
    idle: tuple[int, int],
) -> None:
    """For each group and line of pixels, `a` has a stack of matrices that meets that of `b`.

    The first line skips `idle[0]` matrices at the start of the stack, and the last line `idle[1]`
    at its end: they meet only padding.
    """
    (groups, *outer, lines, m, n), (bl, bm, bn) = y.shape, block
    for g, j, *at, run, i in ag.parallel(
        range(groups),
        ag.tiles(n, bn),
        *[range(size) for size in outer],
        range(ceil_div(lines, bl)),
        ag.tiles(m, bm),
    ):
        zero_points = (zeros[0], zeros[1][g, j]) if zeros else None
        for line in range(run * bl, min((run + 1) * bl, lines)) if bl > 1 else (run,):
            left, right = a[g, *at, line, ..., i, :], b[g, ..., j]
            if any(idle):
                layers = slice(
                    int(idle[0] * (line == 0)), len(right) - int(idle[1] * (line == lines - 1))
                )
                left, right = left[layers], right[layers]
            acc = ag.mma(
                ag.acc((bm, bn), dtype, init=init[g, j]), left, right, zero_points=zero_points
            )
            y[g, *at, line, i, j] = epilogue(ag.drain(acc), (g, *at, line, i, j))


def is_shallow(depth: int) -> bool:
    """Whether a row of taps with so many channels is joined, however its filters lie."""
    return depth < _DEEP or depth % 4 != 0


def _stacks(op: Op, x: Any, w: Any) -> tuple[Any, Any]:
    """The image by output pixel, tap and channel; the filter by tap, channel and output channel."""
    channels, *sizes, depth = w.shape
    strides, dilations, b = (
        op.attrs["strides"],
        op.attrs["dilations"],
        w.transpose(*range(1, w.ndim), 0),
    )
    rows, runs = (*x.shape[:-2], x.shape[-2] * depth), (*sizes[:-1], sizes[-1] * depth)
    runs_on = op.attrs["groups"] == dilations[-1] == 1 < sizes[-1] and depth and lies_as(x, rows)
    if not (runs_on and (is_shallow(depth) or lies_as(w, (channels, *runs)))):
        return im2col(x, tuple(sizes), strides, dilations), b
    # The taps along the last axis and their channels are one run in memory.
    steps = (*strides[:-1], strides[-1] * depth)
    return im2col(x.reshape(rows), runs, steps, dilations), b.reshape(*runs, channels)


def is_pointwise(op: Op) -> bool:
    return prod(op.operands[2].shape[1:-1]) == 1


def _as_matmul(call: Call, op: Op, operands: Operands, result: Result) -> bool:
    """A 1 x 1 convolution as one matrix product. False if the pixels are not evenly spaced."""
    (init, x, w, zeros), (images, *places, channels) = operands, result.y.shape
    if op.attrs["groups"] > 1 or not isinstance(x, ag.Tensor) or 0 in x.shape:
        return False
    pixels = x[:, *(slice(None, None, step) for step in op.attrs["strides"])]
    for rows in ((images * prod(places),), (images, prod(places))):
        if result.can_reshape((*rows, channels)) and pixels.window.reshape((*rows, x.shape[-1])):
            break
    else:
        return False
    a, b = pixels.reshape(*rows, x.shape[-1]), w[:, *[0] * len(places)].T
    result = result.arranged(lambda array: array.reshape(*rows, channels))
    if typical(result.y.window.strided()[1][-1]) <= 1:
        multiply(call, Operands(init, a, b, zeros), result, op.result.dtype)
        return True

    # Channels come first in the result, so they are the rows.
    def flipped(array: Symbolic) -> Any:
        array = array[(None,) * (2 - array.ndim)] if array.ndim else array
        return array.transpose(*range(array.ndim - 2), -1, -2) if array.ndim else array

    swapped = Operands(flipped(init), flipped(b), flipped(a), [*map(flipped, zeros[::-1])])
    multiply(call, swapped, result.arranged(flipped), op.result.dtype)
    return True


class ImplicitGemm(Kernel):
    """Each back end completes it with a `block`, and a `prepare` that pads the image."""

    name, computes = "implicit_gemm", "conv"

    def applies(self, graph: Function) -> bool:
        return not is_depthwise(self.op)

    @abstractmethod
    def block(self, a: Any, b: Any, result: Shape) -> tuple[int, int, int]:
        """The lines, the pixels of a line and the output channels of one task."""

    def idle_rows(self) -> tuple[int, int]:
        """The rows of a 2-D filter to skip in the first line of pixels, and in the last."""
        return 0, 0

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        op, (init, x, w, zeros), (_, *places, channels) = self.op, operands, result.y.shape
        if result.y.size == 0 or (is_pointwise(op) and _as_matmul(call, op, operands, result)):
            return
        groups, rank = op.attrs["groups"], len(places)
        along = 1 + max(
            reversed(range(rank)), key=lambda axis: min(typical(places[axis]), _LONG_LINE)
        )

        def by_line(array: Any) -> Any:
            others = (axis for axis in range(array.ndim - 1) if axis != along)
            return by_group(array.transpose(*others, along, -1), groups)

        seen, filters = _stacks(op, x, w)
        a, b, result = by_line(seen), by_group(filters, groups), result.arranged(by_line)
        init, *columns = (by_group(x.broadcast((channels,)), groups) for x in (init, *zeros[1:]))
        idle = self.idle_rows() if along == rank == 2 else (0, 0)
        self.by_lines(call, Operands(init, a, b, (*zeros[:1], *columns)), result, idle)

    def by_lines(self, call: Call, stacks: Operands, result: Result, idle: tuple[int, int]) -> None:
        """Takes the operands as `implicit_gemm` does."""
        (init, a, b, zeros), y, dtype = stacks, result.y, self.op.result.dtype
        block = self.block(a, b, y.shape)
        call(implicit_gemm, a, b, init, zeros, y, dtype, result.epilogue, block, idle)
