"""A depthwise convolution on cores that have workers.

A core copies a block of the image into its own memory, with its padding, and widens each pixel as
it does so. Every tap then reads that copy.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from augend.analysis.strides import is_scattered
from augend.backends.npu.workers.bands import by_edges, inside
from augend.backends.npu.workers.cache_lines import UNCACHED_CYCLES, part_shape
from augend.backends.npu.workers.row_blocks import block_budget
from augend.ir import Function, Shape
from augend.ir.meanings import is_depthwise
from augend.kernels.basic import helper
from augend.kernels.conv.images import Slide, im2col, slides_of
from augend.kernels.interface import PREFERRED, Call, Kernel, Operands, Result
from augend.lang import kernels as ag
from augend.lang.arithmetic import cast, where
from augend.lang.sums import unfilled
from augend.numerics.dtypes import DType, boolean, f32, i32
from augend.numerics.integers import round_up

_TAP_CYCLES = 8
"""About what a worker takes for each term."""


def _reach(slide: Slide, count: int, taps: int) -> int:
    """How many pixels so many outputs read."""
    return (count - 1) * slide.stride + (taps - 1) * slide.dilation + 1


def _laid_out(shape: Shape, channels_last: bool, per_line: int) -> Shape:
    """Of the buffer for rows, columns and channels. No two of its runs share a cache line."""
    rows, columns, channels = shape
    *outer, run = shape if channels_last else (channels, rows, columns)
    return *outer, round_up(run, per_line)


@helper
def _copy(
    padded: Any, x: Any, bands: tuple[slice, slice], slides: tuple[Slide, Slide], widen: Any
) -> None:
    (rows, from_rows), (columns, from_columns) = [
        inside(slide.place(band.start), count, 1, slide.extent)
        for band, slide, count in zip(bands, slides, padded.shape, strict=False)
    ]
    padded[rows, columns] = widen(x[from_rows, from_columns])


@ag.kernel
def worker_depthwise(
    x: ag.Tensor,
    w: ag.Tensor,
    init: ag.Tensor,
    y: ag.Out,
    widen: Callable[[Any], Any],
    finish: Callable[[Any, Any], Any],
    slides: tuple[Slide, Slide],
    block: Shape,
    layout: tuple[bool, int],
    skips_padding: bool,
) -> None:
    """`y` is by image, row, column, channel and filter of that channel. `w` is by tap, and then by
    channel and filter. `layout` has the last arguments of `_laid_out`."""
    taps, dtype = w.shape[:2], w.dtype
    steps = [(slide.stride, slide.dilation) for slide in slides]

    def by_tap(image: Any) -> Any:
        return im2col(image[None], taps, *zip(*steps, strict=True))[0].transpose(2, 3, 0, 1, 4)

    for n, i, j, c in ag.parallel(
        range(len(y)), *[ag.tiles(*cut) for cut in zip(y.shape[1:], block, strict=False)]
    ):
        height, width, count, _ = y[n, i, j, c].shape
        rows, columns = map(_reach, slides, (height, width), taps)
        filters = w[:, :, c]
        if dtype.is_float:  # Integers widen for nothing, and the proof has to see their values.
            filters = unfilled(filters.shape, dtype)
            filters[...] = w[:, :, c]
        held = ag.scratch(_laid_out((rows, columns, count), *layout), dtype)
        padded = (held if layout[0] else held.transpose(1, 2, 0))[:, :columns, :count]
        edges = (slides[0], taps[0], i), (slides[1], taps[1], j)
        by_edges(edges, _copy, (padded, x[n, :, :, c], (i, j), slides, widen))
        terms = by_tap(padded)[..., None] * filters[:, :, None, None]
        if skips_padding:
            real = ag.scratch((rows, round_up(columns, 4 * layout[1]), 1), boolean)[:, :columns]
            by_edges(edges, _copy, (real, x[n, :, :, :1], (i, j), slides, lambda _: True))
            terms = where(by_tap(real)[..., None], terms, 0)
        if layout[0]:
            total = ag.sum(terms, axis=(0, 1))
        else:  # A long sum runs in a buffer, which should lie as the image does.
            total = ag.sum(terms.transpose(0, 1, 4, 5, 2, 3), axis=(0, 1)).transpose(2, 3, 0, 1)
        y[n, i, j, c] = finish(total if init is None else total + init[c], (n, i, j, c))


class WorkerDepthwise(Kernel):
    name, computes = "worker_depthwise", "conv"

    @property
    def dtype(self) -> DType:
        return f32 if self.op.result.dtype.is_float else i32

    def applies(self, graph: Function) -> bool:
        op, (x, w) = self.op, self.op.operands[1:3]
        if not is_depthwise(op) or len(x.shape) != 4 or 0 in (*x.shape, *op.result.shape):
            return False
        are_bytes = x.dtype.is_integer and max(x.dtype.bits, w.dtype.bits) <= 8
        # Zeros that were put between the pixels are not at the edges.
        is_dense = op.attrs.get("real") in (None, tuple((0, n, 1) for n in x.shape[1:3]))
        is_taken = are_bytes or op.result.dtype is f32
        return is_taken and is_dense and self._fits((1, 1, 1), channels_last=True)

    def skips_padding(self) -> bool:
        return True

    def cost(self) -> float:
        return PREFERRED

    def _fits(self, block: Shape, channels_last: bool) -> bool:
        (*size, channels), taps = block, self.op.operands[2].shape[1:3]
        shape = *map(_reach, slides_of(self.op), size, taps), channels
        size_of_copy = prod(_laid_out(shape, channels_last, self.target.fabric.per_line(f32)))
        return 2 * size_of_copy * f32.itemsize <= block_budget(self._capacity)

    @property
    def _capacity(self) -> int:
        return self.target.memory_for("vectors").capacity or 0

    def _block(self, y: ag.Out, channels_last: bool) -> Shape:
        """One for each core if that repays two barriers, and then as many as make them fit."""
        fabric, cycles = self.target.fabric, _TAP_CYCLES * prod(self.op.operands[2].shape[1:])
        pays = y.size * cycles / fabric.workers > 4 * fabric.timing.barrier_cycles
        count, one = max(fabric.cores // len(y), 1) if pays else 1, y[0, ..., 0].window
        while True:
            # Only the ends of ragged blocks are uncached, so lines are worth little imbalance.
            block = part_shape(one, count, fabric.per_line(y.dtype), 2 * UNCACHED_CYCLES)
            if self._fits(block, channels_last):
                return block
            if count > one.size:
                return 1, 1, 1
            count *= 2

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        op, (init, x, w, zeros), dtype = self.op, operands, self.dtype
        split = op.attrs["groups"], len(w) // op.attrs["groups"]
        filters = cast(w[..., 0].transpose(1, 2, 0), dtype)
        filters = (filters - zeros[1] if zeros else filters).reshape(*w.shape[1:3], *split)
        start = init.broadcast((len(w),)).reshape(split) if dtype.is_integer else None
        result = result.arranged(lambda array: array.reshape(*array.shape[:-1], *split))
        channels_last = not is_scattered(x.read())
        call(
            worker_depthwise,
            x,
            filters,
            start,
            result.y,
            lambda pixels: cast(pixels, dtype) - zeros[0] if zeros else cast(pixels, dtype),
            lambda total, at: result.epilogue(result.closed(total), at),
            slides_of(op),
            self._block(result.y, channels_last),
            (channels_last, self.target.fabric.per_line(dtype)),
            "real" in op.attrs,
        )
