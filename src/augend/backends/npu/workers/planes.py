"""A convolution whose products have output channels as their rows, and pixels as their columns.

That is how NCHW stores them. Each channel of a band is packed once for each column of taps.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from augend.backends.npu.workers.bands import Packing, by_edges, inside
from augend.kernels.basic import helper
from augend.kernels.conv.images import Slide
from augend.lang import kernels as ag
from augend.numerics.dtypes import DType
from augend.numerics.integers import round_up


def _as_rows(planes: Any, height: int, width: int, pitch: int) -> Any:
    """The last axis of a matrix, as rows that start `pitch` apart."""
    return ag.windows(planes, (1, width), (1, pitch))[:, :height, 0]


@helper
def _pack(
    packed: Any,
    x: Any,
    fill: Any,
    bands: tuple[slice, slice],
    shape: tuple[int, int],
    slides: tuple[Slide, Slide],
    packing: Packing,
) -> None:
    """For each tap and channel, a plane of `shape`: what the tap meets in a band, and padding."""
    (copies, across, channels, _), (rows, pitch) = packed.shape, shape
    counts = rows, int(bands[1].stop - bands[1].start)
    at_once = channels // packing.threads if channels % packing.threads == 0 else 1
    for *tap, k in ag.parallel(range(copies), range(across), ag.tiles(channels, at_once)):
        (inner, source_rows), (middle, source_columns) = [
            inside(s.place(band.start, at), count, s.stride, s.extent)
            for band, s, at, count in zip(bands, slides, tap, counts, strict=True)
        ]
        planes = _as_rows(packed[*tap, k], rows, pitch, pitch)
        packed[*tap, k, : inner.start * pitch] = fill
        planes[:, inner, : middle.start] = fill
        planes[:, inner, middle] = packing.convert(x[k, source_rows, source_columns])
        planes[:, inner, middle.stop :] = fill
        packed[*tap, k, inner.stop * pitch :] = fill


@ag.kernel
def in_planes(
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
    """`x` and `y` are by image, group, channel, row and column. `w` is by group, and then OHWI."""
    (images, groups, outputs, *size), (down, across, inputs) = y.shape, w.shape[2:]
    (vertical, horizontal), bands = slides, packing.bands
    copies, stack = (1, down) if bands.shares_rows else (down, 1)
    fill = zeros[0] if zeros else 0
    for n, g, i, j, o in ag.parallel(
        range(images),
        range(groups),
        ag.tiles(size[0], bands.rows),
        ag.tiles(size[1], bands.columns),
        ag.tiles(outputs, bands.outputs),
    ):
        count, height, width = y[n, g, o, i, j].shape
        pitch = round_up(width, packing.per_tile) if bands.shares_rows else width
        rows = height + (stack - 1) * vertical.dilation
        # A product that overwrites its sums multiplies even padding, so these start as zeros.
        start = ag.scratch((count, 1), dtype) if packing.skips_padding else init[g, o, None]
        acc = ag.acc((count, height * pitch), dtype, init=start)
        for c in ag.tiles(inputs, bands.chunk):
            chunk = x[n, g, c]
            plane = round_up(rows * pitch, packing.per_line)
            packed = ag.scratch((copies, across, len(chunk), plane), packing.dtype)
            given = packed, chunk, fill, (i, j), (rows, pitch), slides, packing
            by_edges(((vertical, down, i), (horizontal, across, j)), _pack, given)
            terms = packed.reshape(-1, plane)
            shifted = ag.windows(terms, (1, height * pitch), (1, vertical.dilation * pitch))
            slabs = w[g, o, :, :, c]
            slabs = ag.cast(slabs, packing.dtype) if dtype.is_float else slabs
            acc = ag.mma(
                acc,
                slabs.reshape(count, stack, -1).transpose(1, 0, 2),
                shifted[:, :stack, 0].transpose(1, 0, 2),
                zero_points=(zeros[1][g, o], zeros[0]) if zeros else None,
            )
        y[n, g, o, i, j] = epilogue(_as_rows(ag.drain(acc), height, width, pitch), (n, g, o, i, j))
