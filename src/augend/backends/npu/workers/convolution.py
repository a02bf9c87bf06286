"""Row-blocked convolution: each core packs a band of the image into its own memory, by chunks."""

from __future__ import annotations

from math import prod
from typing import Any

from augend.analysis.strides import is_scattered
from augend.backends.npu.workers.bands import Packing, inside
from augend.backends.npu.workers.pixels import in_pixels
from augend.backends.npu.workers.planes import in_planes
from augend.backends.npu.workers.row_blocks import Bands, Layer, Storage, best_cut, has_cut
from augend.backends.zero_points import as_centred
from augend.check.npu.worker_rules import threads_of
from augend.ir import Attrs, Builder, Function, Op, Values
from augend.ir.meanings import is_depthwise
from augend.kernels.blocking import likely_instruction
from augend.kernels.conv.images import once_padded, pad_image, slides_of
from augend.kernels.interface import PREFERRED, Call, Kernel, Operands, Result
from augend.lang.arithmetic import symbolic
from augend.lang.sums import is_constant
from augend.numerics.integers import ceil_div
from augend.targets.record import Instruction

_MOST_VARIANTS = 64
"""Beyond so many shapes of band, padding the image first is cheaper than compiling them all."""
_FEW_EDGES = 25
"""If a filter can meet the padding in no more ways than this, those are not worth counting."""


def _variants(op: Op, bands: Bands) -> int:
    """About how many differently shaped copies the packing of all bands needs."""
    w, sizes = op.operands[2], (bands.rows, bands.columns)
    tails = w.shape[0] // op.attrs["groups"] % bands.outputs, w.shape[-1] % bands.chunk
    count = 1 << sum(map(bool, tails))
    if bands.by_pixels:
        return count * (1 + sum(ceil_div(n, bands.columns) for n in op.attrs["padding"][1]))
    for axis, (slide, size) in enumerate(zip(slides_of(op), sizes, strict=True), 1):
        places, taps, kinds = op.result.shape[axis], w.shape[axis], set()
        shared = (taps - 1) * slide.dilation if axis == 1 and bands.shares_rows else 0
        for start in range(0, places, size):
            length = min(size, places - start) + shared
            firsts = (slide.place(start, tap) for tap in range(1 if shared else taps))
            inner = (inside(first, length, slide.stride, slide.extent)[0] for first in firsts)
            kinds.add(tuple((part.start, part.stop, length) for part in inner))
        count *= sum(len(set(kind)) for kind in kinds)
    return count


class RowBlocked(Kernel):
    name, computes = "row_blocked", "conv"

    @property
    def instruction(self) -> Instruction:
        return likely_instruction(self.target, self.op.operands[2].type, self.op.operands[1].type)

    def _layer(self, storage: Storage) -> Layer:
        op, groups = self.op, self.op.attrs["groups"]
        images, height, width, outputs = op.result.shape
        (_, down, across, inputs), (rows, columns) = op.operands[2].shape, slides_of(op)
        sizes = images * groups, inputs, outputs // groups, height, width
        steps = (rows.stride, columns.stride), (rows.dilation, columns.dilation)
        return Layer(*sizes, (down, across), *steps, storage)

    def _bands(self, storage: Storage) -> Bands:
        cut = best_cut(self.target, self.instruction, self._layer(storage))
        assert cut is not None
        return cut.bands

    def applies(self, graph: Function) -> bool:
        image, result = self.op.operands[1].shape, self.op.result.shape
        is_plain = len(image) == 4 and not is_depthwise(self.op) and 0 not in (*image, *result)
        return is_plain and has_cut(self.target, self.instruction, self._layer(Storage()))

    def skips_padding(self) -> bool:
        """These adders skip any word of zeros, so the padding has to be whole words."""
        unit, channels = self.instruction, self.op.operands[2].shape[-1]
        return unit.adder in ("fused", "truncating") and channels % unit.depth == 0

    def cost(self) -> float:
        """Implicit GEMM would fetch each pixel from global memory once for every tap."""
        return PREFERRED

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        edges = prod(1 + sum(pair) for pair in self.op.attrs["padding"])
        if edges <= _FEW_EDGES or _variants(self.op, self._bands(Storage())) <= _MOST_VARIANTS:
            return operands, self.op.attrs
        init, x, w, *zeros = operands
        return (init, pad_image(builder, self.op, x, zeros), w, *zeros), once_padded(self.op)

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        op, target, (init, x, w, zeros) = self.op, self.target, operands
        groups, fabric = op.attrs["groups"], target.fabric
        last = not is_scattered(x.read()), not is_scattered(result.y.read())
        is_arranged = is_constant(w), False
        bands = self._bands(Storage(last, is_arranged, result.y.dtype.itemsize, bool(result.steps)))

        def by_group(array: Any) -> Any:
            split = array.reshape(*array.shape[:-1], groups, array.shape[-1] // groups)
            order = (0, 3, 1, 2, 4) if bands.by_pixels else (0, 3, 4, 1, 2)
            return split.transpose(*order) if array.ndim > 1 else split

        # Packing takes a constant zero point off the image, if the pixels then still fit a byte.
        dtype, offset = (
            (self.instruction.b, 0) if x.dtype.is_float else as_centred(x.dtype, op.operands[3:])
        )
        zeros = [symbolic(0), zeros[1]] if offset else zeros
        packing = Packing(
            bands,
            dtype,
            lambda pixels: pixels - offset if offset else pixels,
            target.limits(self.instruction)[2],
            fabric.per_line(dtype),
            fabric.workers * len(threads_of(fabric)),
            "real" in op.attrs,
        )
        init, *lines = (by_group(array.broadcast(w.shape[:1])) for array in (init, *zeros[1:]))
        filters, result = w.reshape(groups, -1, *w.shape[1:]), result.arranged(by_group)
        arrays = by_group(x), filters, init, (*zeros[:1], *lines), result.y
        kernel = in_pixels if bands.by_pixels else in_planes
        call(kernel, *arrays, op.result.dtype, result.epilogue, slides_of(op), packing)
