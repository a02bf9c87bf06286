"""A convolution whose products have a band's pixels as their rows, and output channels as columns.

Each pixel is packed once, with its channels together, and the band's rows lie end to end with their
padding. A tap's left operand is then those same pixels, from a later one on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from augend.backends.npu.workers.bands import Packing, by_edges, inside
from augend.backends.npu.workers.row_blocks import PixelRow
from augend.kernels.basic import helper
from augend.kernels.conv.images import Slide
from augend.lang import kernels as ag
from augend.lang.sums import unfilled
from augend.numerics.dtypes import DType
from augend.numerics.integers import ceil_div, round_up


def _runs(rows: Any, count: int, stride: int, dilation: int) -> Any:
    """A view with a new second axis, which has `count` rows from each `stride`th one on."""
    rest = [1] * (rows.ndim - 1)
    runs = ag.windows(rows, (count, *rest), (stride, *rest), (dilation, *rest))
    return runs[..., *[0] * len(rest)].transpose(0, rows.ndim, *range(1, rows.ndim))


@helper
def _pack(
    packed: Any,
    x: Any,
    fill: Any,
    bands: tuple[slice, slice],
    step: int,
    slides: tuple[Slide, Slide],
    packing: Packing,
) -> None:
    """Each thread takes a run of pixels from one row."""
    (copies, rows, pixels, _), (vertical, horizontal) = packed.shape, slides
    run = ceil_div(pixels, max(packing.threads // (copies * rows), 1))
    for tap, r, c in ag.parallel(range(copies), range(rows), ag.tiles(pixels, run)):
        row, part = vertical.place(bands[0].start + r, tap), packed[tap, r, c]
        if row < 0:  # noqa: SIM114
            part[...] = fill
        elif row >= vertical.extent:
            part[...] = fill
        else:
            first = horizontal.place(bands[1].start) + c.start * step
            real, columns = inside(first, len(part), step, horizontal.extent)
            part[: real.start] = fill
            part[real] = packing.convert(x[row, columns])
            part[real.stop :] = fill


@ag.kernel
def in_pixels(
    x: ag.Tensor,
    w: ag.Tensor,
    init: ag.Tensor,
    zeros: tuple[ag.Tensor, ...],
    y: ag.Out,
    dtype: DType,
    epilogue: Callable[[Any, Any], Any],
    slides: tuple[Slide, Slide],
    packing: Packing,
) -> None:
    """`x` and `y` are by image, group, row, column and channel. `w` is by group, and then OHWI."""
    (images, groups, *size, outputs), (down, across, inputs) = y.shape, w.shape[2:]
    (vertical, horizontal), bands = slides, packing.bands
    copies, fill = 1 if bands.shares_rows else down, zeros[0] if zeros else 0
    for n, g, i, j, o in ag.parallel(
        range(images),
        range(groups),
        ag.tiles(size[0], bands.rows),
        ag.tiles(size[1], bands.columns),
        ag.tiles(outputs, bands.outputs),
    ):
        height, width, count = y[n, g, i, j, o].shape
        row = PixelRow.of(width, across, horizontal.stride, horizontal.dilation)
        by_tap = vertical.dilation if bands.shares_rows else height
        rows, places = height + (down - copies) * by_tap, (height - 1) * row.pitch + width
        # A product that overwrites its sums multiplies even padding, so these start as zeros.
        start = ag.scratch((1, count), dtype) if packing.skips_padding else init[g, None, o]
        acc = ag.acc((places, count), dtype, init=start)
        for c in ag.tiles(inputs, bands.chunk):
            chunk = x[n, g, :, :, c]
            depth = chunk.shape[-1]
            lines = copies * rows * row.pixels, round_up(depth, packing.per_line)
            packed = unfilled(lines, packing.dtype)
            by_row = packed.reshape(copies, rows, row.pixels, -1)[..., :depth]
            given = by_row, chunk, fill, (i, j), row.step, slides, packing
            by_edges(((horizontal, across, j),), _pack, given)
            seen = _runs(packed[:, :depth], down, 1, by_tap * row.pixels)
            seen = _runs(seen, across, row.stride, row.dilation)[:places]
            slabs = w[g, o, :, :, c].transpose(1, 2, 3, 0)
            acc = ag.mma(
                acc,
                seen.transpose(2, 1, 0, 3),
                ag.cast(slabs, packing.dtype) if dtype.is_float else slabs,
                zero_points=(zeros[0], zeros[1][g, o]) if zeros else None,
            )
        sums = _runs(ag.drain(acc), width, row.pitch, 1)
        y[n, g, i, j, o] = epilogue(sums, (n, g, i, j, o))
