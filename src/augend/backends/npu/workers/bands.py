"""What the kernels share that pack a band of an image, and its padding, into a core's memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from augend.backends.npu.workers.row_blocks import Bands
from augend.kernels.basic import helper
from augend.kernels.conv.images import Slide
from augend.numerics.dtypes import DType


class Packing(NamedTuple):
    """A tile has `per_tile` columns, and a cache line `per_line` elements. A core has `threads`.

    With `skips_padding`, the weights may be infinite, so no padding may be multiplied.
    """

    bands: Bands
    dtype: DType
    convert: Callable[[Any], Any]
    per_tile: int
    per_line: int
    threads: int
    skips_padding: bool


def inside(first: int, count: int, step: int, extent: int) -> tuple[slice, slice]:
    """Which of `count` places from `first` on are in the image, and where they are in it."""
    low = int(min(max(-(first // step), 0), count))
    high = int(min(max(-((first - extent) // step), low), count))
    start = first + low * step if high > low else 0
    return slice(low, high), slice(start, start + max((high - low - 1) * step + 1, 0), step)


@helper
def by_edges(
    axes: Sequence[tuple[Slide, int, slice]], pack: Callable[..., None], given: Any
) -> None:
    """Packs a band under one branch for each edge of the image, and one for its inside.

    The branches look alike, but each is captured with its own sizes. Without them, the whole kernel
    would be captured again for each band that meets padding.
    """
    if not axes:
        pack(*given)
        return
    (slide, taps, band), *others = axes
    reach = int(band.stop - band.start - 1) * slide.stride + (taps - 1) * slide.dilation
    first = slide.place(band.start)
    if first < 0:  # noqa: SIM114
        by_edges(others, pack, given)
    elif first + reach < slide.extent:
        by_edges(others, pack, given)
    else:
        by_edges(others, pack, given)
