"""Row-blocked convolution: each core packs a band of the image into its own memory, by chunks.

Output channels are the rows of each product and pixels its columns, as NCHW stores them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from augend.backends.npu.workers.row_blocks import Bands, Layer, plan_bands
from augend.backends.zero_points import as_centred
from augend.host.forks import cached_property
from augend.ir import Attrs, Builder, Function, Op, Values
from augend.ir.meanings import is_depthwise
from augend.kernels.basic import helper
from augend.kernels.blocking import likely_instruction
from augend.kernels.conv.images import Slide, once_padded, pad_image, slides_of
from augend.kernels.interface import PREFERRED, Call, Kernel, Operands, Result
from augend.lang import kernels as ag
from augend.lang.arithmetic import symbolic
from augend.numerics.dtypes import DType
from augend.numerics.integers import round_up
from augend.targets.record import Instruction

_MOST_VARIANTS = 64
"""Beyond so many shapes of band, padding the image first is cheaper than compiling them all."""


class Packing(NamedTuple):
    """A packed row is a multiple of `row_unit` elements long, and a plane one of `plane_unit`.

    With `skips_padding`, the weights may be infinite, so no padding may be multiplied.
    """

    bands: Bands
    dtype: DType
    convert: Callable[[Any], Any]
    row_unit: int
    plane_unit: int
    channels_at_once: int
    skips_padding: bool


def _inside(first: int, count: int, step: int, extent: int) -> tuple[slice, slice]:
    """Which of `count` places from `first` on are in the image, and where they are in it."""
    low = int(min(max(-(first // step), 0), count))
    high = int(min(max(-((first - extent) // step), low), count))
    start = first + low * step if high > low else 0
    return slice(low, high), slice(start, start + max((high - low - 1) * step + 1, 0), step)


def _as_rows(planes: Any, height: int, width: int, pitch: int) -> Any:
    """The last axis of a matrix, as rows that start `pitch` apart."""
    return ag.windows(planes, (1, width), (1, pitch))[:, :height, 0]


@helper
def _by_edges(axes: Sequence[tuple[Slide, int, slice]], given: Any) -> None:
    """Packs a band under one branch for each edge of the image, and one for its inside.

    The branches look alike, but each is captured with its own sizes. Without them, the whole kernel
    would be captured again for each band that meets padding.
    """
    if not axes:
        _pack(*given)
        return
    (slide, taps, band), *others = axes
    reach = int(band.stop - band.start - 1) * slide.stride + (taps - 1) * slide.dilation
    first = slide.place(band.start)
    if first < 0:  # noqa: SIM114
        _by_edges(others, given)
    elif first + reach < slide.extent:
        _by_edges(others, given)
    else:
        _by_edges(others, given)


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
    counts, at_once = (rows, int(bands[1].stop - bands[1].start)), packing.channels_at_once
    for *tap, k in ag.parallel(range(copies), range(across), ag.tiles(channels, at_once)):
        (inner, source_rows), (middle, source_columns) = [
            _inside(s.place(band.start, at), count, s.stride, s.extent)
            for band, s, at, count in zip(bands, slides, tap, counts, strict=True)
        ]
        planes = _as_rows(packed[*tap, k], rows, pitch, pitch)
        packed[*tap, k, : inner.start * pitch] = fill
        planes[:, inner, : middle.start] = fill
        planes[:, inner, middle] = packing.convert(x[k, source_rows, source_columns])
        planes[:, inner, middle.stop :] = fill
        packed[*tap, k, inner.stop * pitch :] = fill


@ag.kernel
def row_blocked(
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
        pitch, rows = round_up(width, packing.row_unit), height + (stack - 1) * vertical.dilation
        # A product that overwrites its sums multiplies even padding, so these start as zeros.
        start = ag.scratch((count, 1), dtype) if packing.skips_padding else init[g, o, None]
        acc = ag.acc((count, height * pitch), dtype, init=start)
        for c in ag.tiles(inputs, bands.chunk):
            chunk = x[n, g, c]
            plane = round_up(rows * pitch, packing.plane_unit)
            packed = ag.scratch((copies, across, len(chunk), plane), packing.dtype)
            given = packed, chunk, fill, (i, j), (rows, pitch), slides, packing
            _by_edges(((vertical, down, i), (horizontal, across, j)), given)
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


def _variants(op: Op, bands: Bands) -> int:
    """About how many differently shaped copies the packing of all bands needs."""
    w, sizes = op.operands[2], (bands.rows, bands.columns)
    tails = w.shape[0] // op.attrs["groups"] % bands.outputs, w.shape[-1] % bands.chunk
    count = 1 << sum(map(bool, tails))
    for axis, (slide, size) in enumerate(zip(slides_of(op), sizes, strict=True), 1):
        places, taps, kinds = op.result.shape[axis], w.shape[axis], set()
        shared = (taps - 1) * slide.dilation if axis == 1 and bands.shares_rows else 0
        for start in range(0, places, size):
            length = min(size, places - start) + shared
            firsts = (slide.place(start, tap) for tap in range(1 if shared else taps))
            inner = (_inside(first, length, slide.stride, slide.extent)[0] for first in firsts)
            kinds.add(tuple((part.start, part.stop, length) for part in inner))
        count *= sum(len(set(kind)) for kind in kinds)
    return count


class RowBlocked(Kernel):
    name, computes = "row_blocked", "conv"

    @property
    def instruction(self) -> Instruction:
        return likely_instruction(self.target, self.op.operands[2].type, self.op.operands[1].type)

    @cached_property
    def bands(self) -> Bands | None:
        op, groups = self.op, self.op.attrs["groups"]
        images, height, width, outputs = op.result.shape
        _, down, across, inputs = op.operands[2].shape
        rows = op.attrs["strides"][0], op.attrs["dilations"][0]
        sizes = images * groups, inputs, outputs // groups, height, width
        return plan_bands(self.target, self.instruction, Layer(*sizes, (down, across), *rows))

    def applies(self, graph: Function) -> bool:
        image, result = self.op.operands[1].shape, self.op.result.shape
        is_plain = len(image) == 4 and not is_depthwise(self.op) and 0 not in (*image, *result)
        return is_plain and self.bands is not None

    def skips_padding(self) -> bool:
        """These adders skip any word of zeros, so the padding has to be whole words."""
        assert self.bands is not None
        unit, channels = self.instruction, self.op.operands[2].shape[-1]
        are_whole_words = channels % unit.depth == self.bands.chunk % unit.depth == 0
        return unit.adder in ("fused", "truncating") and are_whole_words

    def cost(self) -> float:
        """Implicit GEMM would fetch each pixel from global memory once for every tap."""
        return PREFERRED

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        assert self.bands is not None
        if _variants(self.op, self.bands) <= _MOST_VARIANTS:
            return operands, self.op.attrs
        init, x, w, *zeros = operands
        return (init, pad_image(builder, self.op, x, zeros), w, *zeros), once_padded(self.op)

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        op, target, bands, (init, x, w, zeros) = self.op, self.target, self.bands, operands
        groups, workers = op.attrs["groups"], target.workers
        assert bands is not None

        def by_group(array: Any) -> Any:
            split = array.reshape(*array.shape[:-1], groups, array.shape[-1] // groups)
            return split.transpose(0, 3, 4, 1, 2) if array.ndim > 1 else split

        # Packing takes a constant zero point off the image, if the pixels then still fit a byte.
        dtype, offset = (
            (self.instruction.b, 0) if x.dtype.is_float else as_centred(x.dtype, op.operands[3:])
        )
        zeros = [symbolic(0), zeros[1]] if offset else zeros
        packing = Packing(
            bands,
            dtype,
            lambda pixels: pixels - offset if offset else pixels,
            target.limits(self.instruction)[2] if bands.shares_rows else 1,
            target.fabric.per_line(dtype),
            bands.chunk // workers if bands.chunk % workers == 0 else 1,
            "real" in op.attrs,
        )
        init, *lines = (by_group(array.broadcast(w.shape[:1])) for array in (init, *zeros[1:]))
        filters, result = w.reshape(groups, -1, *w.shape[1:]), result.arranged(by_group)
        arrays = by_group(x), filters, init, (*zeros[:1], *lines), result.y
        call(row_blocked, *arrays, op.result.dtype, result.epilogue, slides_of(op), packing)
