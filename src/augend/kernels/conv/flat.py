"""Implicit GEMM over flattened pixels: several lines of a padded image are one product.

Once an image's lines lie end to end, each tap sees the same run of pixels at another offset. The
sums that fall between two lines are computed with the rest, and then dropped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from augend.lang import kernels as ag
from augend.numerics.dtypes import DType
from augend.numerics.integers import ceil_div


@ag.kernel
def flat_gemm(
    a: ag.Tensor,
    b: ag.Tensor,
    init: ag.Tensor,
    zeros: tuple[ag.Tensor, ...],
    y: ag.Out,
    dtype: DType,
    epilogue: Callable[[Any, Any], Any],
    block: tuple[int, int, int],
    stacked: int,
    steps: tuple[int, int, int],
) -> None:
    """`steps` are the pixels of `a` from one image, line and output pixel to the next. A `block`
    has some lines, some pixels of each and some output channels. All have as many lines, so the
    last may overlap. Each parallel step takes so many `stacked` blocks, one below the other."""
    (groups, images, height, width, outputs), (lines, bm, bn) = y.shape, block
    runs, pitch = ceil_div(height, stacked * lines), steps[1] // steps[2]
    count = (lines - 1) * pitch + width
    for g, j, step, i in ag.parallel(
        range(groups), ag.tiles(outputs, bn), range(images * runs), ag.tiles(width, bm)
    ):
        for below in range(stacked):
            image, top = step // runs, (step % runs * stacked + below) * lines
            first = min(top, height - lines)
            start = image * steps[0] + first * steps[1]
            pixels = a[g, start : start + (count - 1) * steps[2] + 1 : steps[2]].transpose(
                1, 2, 0, 3
            )
            pixels = pixels if lines > 1 else pixels[:, :, i]
            zero_points = (zeros[0], zeros[1][g, j]) if zeros else None
            acc = ag.acc((count if lines > 1 else bm, bn), dtype, init=init[g, j])
            sums = ag.drain(ag.mma(acc, pixels, b[g, ..., j], zero_points=zero_points))
            for line in range(lines):
                if first + line >= top:
                    where = g, image, first + line, i, j
                    own = sums[line * pitch : line * pitch + width] if lines > 1 else sums
                    y[where] = epilogue(own, where)
