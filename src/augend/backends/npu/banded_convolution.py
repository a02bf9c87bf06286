"""Convolves in bands, on a chip whose cores have vector units beside their matrix units."""

from __future__ import annotations

from itertools import groupby
from math import prod
from typing import Any

from augend.analysis.strides import is_scattered
from augend.backends.npu.band_model import Layer, holds_bands, plan_tasks
from augend.backends.zero_points import signed_if_needed
from augend.ir import Attrs, Builder, Function, Values
from augend.ir.expressions import constant_of
from augend.ir.meanings import is_depthwise, real_pixels
from augend.kernels.blocking import likely_instruction
from augend.kernels.conv.bands import Band, Sweep, banded_gemm
from augend.kernels.conv.images import by_group, has_padding, lies_as
from augend.kernels.conv.implicit_gemm import is_pointwise
from augend.kernels.interface import PREFERRED, Call, Kernel, Operands, Result
from augend.lang.sums import is_constant, unfilled
from augend.lang.values import Tensor
from augend.numerics.dtypes import f32
from augend.numerics.integers import ceil_div
from augend.targets.record import Instruction

_MOST_ZONES = 7
"""Each is a stage, with code of its own."""
_LONG_LINE, _LONG_COLUMN = 1024, 64


def _has_channels_first(image: Tensor) -> bool:
    return image.shape[-1] > 1 and image.window.strided()[1][-1] != 1


def _repacked(w: Any) -> Any:
    """Weights that are only known in the call, in a buffer where each tap has a dense matrix."""
    outputs, *taps, depth = w.shape
    if is_scattered(w.read()):
        packed = unfilled((prod(taps), outputs * depth), w.dtype)
        packed.T[...] = w.transpose(0, 3, 1, 2).reshape(outputs * depth, -1)
        return packed.reshape(*taps, outputs, depth).transpose(2, 0, 1, 3)
    if isinstance(w, Tensor):
        return w
    packed = unfilled((outputs, prod(taps) * depth), w.dtype)
    packed[...] = w.reshape(outputs, -1)
    return packed.reshape(w.shape)


def _zones(sweep: Sweep, extent: int, outputs: int) -> list[tuple[range, range]]:
    """Each run of outputs for which the same taps meet real pixels, and those taps."""

    def real_taps(output: int) -> range:
        first = output * sweep.stride - sweep.before
        stop = ceil_div(extent - first, sweep.dilation)
        return range(sweep.taps)[max(ceil_div(-first, sweep.dilation), 0) : max(stop, 0)]

    runs = ((list(run), taps) for taps, run in groupby(range(outputs), real_taps))
    return [(range(run[0], run[-1] + 1), taps) for run, taps in runs]


class BandedGemm(Kernel):
    name, computes = "banded_gemm", "conv"

    def applies(self, graph: Function) -> bool:
        op, (_, x, w, *_) = self.op, self.op.operands
        is_plain = is_pointwise(op) and not has_padding(op) and set(op.attrs["strides"]) == {1}
        is_empty = 0 in (*x.shape, *w.shape, *op.result.shape)
        is_image = len(x.shape) == 4 and not (is_plain or is_empty or is_depthwise(op))
        return is_image and not (self.target.fabric.is_programmable or self._is_a_signal())

    def _is_a_signal(self) -> bool:
        """Whether the result is really one long line or column, which suits no band of lines.

        A held band is filled a line at a time. Any other has whole lines, so few cores get one.
        """
        images, height, width, _ = self.op.result.shape
        if holds_bands(self.target):
            return width == 1 and height > _LONG_COLUMN
        return width > _LONG_LINE * images * height

    def skips_padding(self) -> bool:
        """Lines that meet padding are convolved apart, so there must be few kinds of them."""
        (init, x, _), (down, _) = self.op.operands, self._sweeps()
        zones = _zones(down, x.shape[1], self.op.result.shape[1])
        has_gaps = real_pixels(self.op) != tuple((0, n, 1) for n in x.shape[1:3])
        is_plain = constant_of(init) == 0 and self.op.result.dtype is f32 and not has_gaps
        return is_plain and len(zones) <= _MOST_ZONES and all(taps for _, taps in zones)

    def cost(self) -> float:
        return PREFERRED

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        return signed_if_needed(builder, self.target, operands), self.op.attrs

    def _sweeps(self) -> tuple[Sweep, Sweep]:
        attrs, taps = self.op.attrs, self.op.operands[2].shape[1:3]
        befores, strides = (before for before, _ in attrs["padding"]), attrs["strides"]
        down, across = map(Sweep, taps, strides, attrs["dilations"], befores, strides)
        return down, across

    def _band(self, x: Tensor) -> Band:
        """It lies as the image does, unless the matrix unit or a stride needs it otherwise."""
        down, across = self._sweeps()
        if holds_bands(self.target) or (_has_channels_first(x) and across.stride == 1):
            return Band(down, across, has_channels_first=True)
        # A move can skip whole pixels on its way to the matrix unit.
        return Band(down, across._replace(period=1), has_channels_first=False)

    def _own_pitch(self, x: Tensor) -> int:
        """The output pixels from line to line if the image can serve as its own band, or else 0."""
        (images, height, width, depth), (down, across) = x.shape, self.op.attrs["strides"]
        if has_padding(self.op) or not lies_as(x, (images, height * width, depth)):
            return 0
        skips_pixels = is_pointwise(self.op) and not _has_channels_first(x) and width % across == 0
        return down * width // across if down == across == 1 or skips_pixels else 0

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        op, (init, x, w, zeros), groups = self.op, operands, self.op.attrs["groups"]
        assert isinstance(x, Tensor)
        (images, height, width, outputs), band = result.y.shape, self._band(x)
        is_held, skips = holds_bands(self.target), "real" in op.attrs
        flips, unit = is_held or _has_channels_first(result.y), self._unit()
        pitch = 0 if is_held else self._own_pitch(x)
        image = by_group(x.reshape(images, -1, x.shape[3]) if pitch else x, groups)
        filters = by_group((w if is_constant(w) else _repacked(w)).transpose(1, 2, 3, 0), groups)
        is_flat = is_held and result.can_reshape(flat := (images, height * width, outputs))
        result = result.arranged(lambda y: by_group(y.reshape(flat) if is_flat else y, groups))
        init, *by_output = (by_group(v.broadcast((outputs,)), groups) for v in (init, *zeros[1:]))
        band = band._replace(real_width=x.shape[2] * skips)

        def convolve(lines: range, taps: range) -> None:
            """Makes these lines of the result, from these rows of the filter."""
            down, each = band.down, width if is_flat else 1
            before = down.before - lines.start * down.stride - taps.start * down.dilation
            own = band._replace(down=down._replace(taps=len(taps), before=before))
            sizes = groups * images, len(lines), width, w.shape[-1], outputs // groups
            tasks = plan_tasks(
                self.target, unit, Layer(*sizes, own, flips, pitch, x.dtype.is_integer)
            )
            part = result.arranged(lambda y: y[:, :, lines.start * each : lines.stop * each])
            rows = filters[:, taps.start : taps.stop]
            arrays = image, rows, init, (*zeros[:1], *by_output), part.y
            call(
                banded_gemm,
                *arrays,
                op.result.dtype,
                part.epilogue,
                (len(lines), width),
                own,
                tasks,
            )

        whole = [(range(height), range(band.down.taps))]
        for zone in _zones(band.down, x.shape[1], height) if skips else whole:
            convolve(*zone)

    def _unit(self) -> Instruction:
        return likely_instruction(self.target, *(value.type for value in self.op.operands[1:3]))
