"""Direct convolution of floats: one product for each tap, and none with padding.

A tap's filters stay in the nearest cache while all the pixels of a band pass them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from augend.analysis.strides import is_scattered
from augend.backends.cpu.blocking import TASKS_PER_THREAD, even_block, fewest, panel_width
from augend.backends.cpu.kernels.convolutions import image_type, with_dense_filters
from augend.ir import Attrs, Builder, Function, Type, Values
from augend.ir.meanings import real_pixels
from augend.ir.sizes import smaller, typical
from augend.kernels import basic
from augend.kernels.blocking import likely_instruction
from augend.kernels.conv.images import Slide, slides_of
from augend.kernels.interface import LAST_RESORT, PREFERRED, Call, Kernel, Operands, Result
from augend.lang import kernels as ag
from augend.numerics.dtypes import DType
from augend.numerics.floats import is_narrow
from augend.numerics.integers import ceil_div, round_up
from augend.targets.record import Target

_FEWEST_CHANNELS = 128
"""With fewer, reloading the sums for each tap costs more than multiplying by the padding."""
_MOST_TAPS = 9
"""Along one axis. Each column of the filter takes code of its own."""
_MUCH_PADDING = 1 / 8
"""With so much padding for each pixel, half as many channels will do."""
_PIXELS_WORTH_A_BAND = 192
_FULL_BLOCK = 6
"""So many pixels fill a register block."""


@basic.helper
def _reach(axis: Slide, tap: Any, first: Any, stop: Any) -> tuple[Any, Any]:
    """The part of the outputs from `first` to `stop` at which a tap meets a real pixel."""
    origin = axis.place(0, tap)
    return max(first, -(origin // axis.stride)), min(stop, -((origin - axis.extent) // axis.stride))


@basic.helper
def _at(array: Any, index: Any) -> Any:
    """The index is always in range. Clamping it lets the bounds check see that for every tap."""
    return array[min(max(index, 0), len(array) - 1)]


def _equally_long(a: Any, b: Any) -> tuple[Any, Any]:
    count = smaller(a.shape[1], b.shape[1])
    return a[:, :count], b[:, :count]


def _may_have_pixels(lines: Any) -> bool:
    return bool(lines.shape[1] != 0)


@ag.kernel
def direct(
    x: ag.Tensor,
    w: ag.Tensor,
    y: ag.Out,
    down: Slide,
    across: Slide,
    dtype: DType,
    epilogue: Callable[[Any, Any], Any],
    block: tuple[int, int, int],
) -> None:
    """`w` is by tap, input channel and output channel."""
    (images, height, width, channels), (band, bn, bk) = y.shape, block
    for j, n, i in ag.parallel(ag.tiles(channels, bn), range(images), ag.tiles(height, band)):
        sums = ag.scratch(y[n, i, :, j].shape, dtype)
        for s in range(w.shape[0]):
            top, bottom = _reach(down, s, i.start, i.stop)
            for t in range(w.shape[1]):
                left, right = _reach(across, t, 0, width)
                lines, pixels = _equally_long(
                    sums[:, left:][:, : max(right - left, 0)],
                    x[n, :, across.place(left, t) :: across.stride],
                )
                for p in ag.tiles(w.shape[2], bk) if _may_have_pixels(lines) else ():
                    for row in range(top, bottom):
                        line, seen = _at(lines, row - i.start), _at(pixels, down.place(row, s))
                        start = ag.acc(line.shape, dtype, init=line)
                        line[...] = ag.mma(start, seen[:, p], w[s, t, p, j])
        y[n, i, :, j] = epilogue(sums, (n, i, slice(None), j))


def _band(target: Target, threads: int, depth: int, result: Type, bn: int) -> int:
    """The lines of a task that has `bn` channels."""
    (height, width, channels), cache = map(typical, result.shape[1:]), target.processor.l2_bytes
    band = even_block(height, 1, cache // (2 * width * (depth + bn) * result.dtype.itemsize))
    tasks = fewest(result.shape[:1]) * ceil_div(channels, bn)
    # More bands even out the threads, but each reads its filters again.
    spread = min(threads * TASKS_PER_THREAD // tasks, height * width // _PIXELS_WORTH_A_BAND)
    bands = round_up(max(ceil_div(height, band), spread * (threads > 1)) * tasks, threads) // tasks
    return even_block(height, 1, ceil_div(height, bands))


class Direct(Kernel):
    name, computes = "direct", "conv"

    def applies(self, graph: Function) -> bool:
        op = self.op
        image, sizes = (value.shape[1:-1] for value in op.operands[1:3])
        return (
            op.result.dtype.is_float
            and not is_narrow(op.result.dtype)
            and len(sizes) == 2
            and max(sizes) <= _MOST_TAPS
            and op.attrs["groups"] == 1
            and 0 not in (*op.operands[1].shape, *op.result.shape)
            and real_pixels(op) == tuple((0, n, 1) for n in image)
            and "winograd" not in op.attrs
        )

    def skips_padding(self) -> bool:
        return True

    def cost(self) -> float:
        """A rule that holds on every CPU, since adding padding can change the sign of a zero."""
        (_, *sizes, depth), image = self.op.operands[2].shape, self.op.operands[1].shape[1:-1]
        padding = sum(
            typical(sum(pair)) / typical(n)
            for pair, n in zip(self.op.attrs["padding"], image, strict=True)
        )
        enough = _FEWEST_CHANNELS // (2 if padding >= _MUCH_PADDING else 1)
        # Its products run along the width, where implicit GEMM takes the longer axis.
        height, width = map(typical, self.op.result.shape[1:3])
        is_thin = width < _FULL_BLOCK and height >= 2 * _FULL_BLOCK
        return PREFERRED if max(sizes) > 1 and depth >= enough and not is_thin else LAST_RESORT

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        """The image's channels must lie together, in the instruction's type."""
        init, x, w = operands
        taken = image_type(self.target, x.type, w.type, self.op.result.dtype)
        x = builder.cast(x, taken)
        if is_scattered(x):
            x = builder.emit("pad", x, builder.const(0, taken), widths=((0, 0),) * 4, dense=True)
        return (init, x, builder.cast(w, taken)), self.op.attrs

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        x, w = operands.a, with_dense_filters(self.op, operands).b.transpose(1, 2, 3, 0)
        op = self.op
        bn, bk = self.panel(Type("tile", w.dtype, w.shape), typical(result.y.shape[2]))
        block = _band(self.target, self.threads, w.shape[-2], op.result.type, bn), bn, bk
        call(direct, x, w, result.y, *slides_of(op), op.result.dtype, result.epilogue, block)

    def panel(self, filters: Type, width: int) -> tuple[int, int]:
        """The channels of a task and the terms of each product, for lines of that width."""
        (depth, channels), target = filters.shape[-2:], self.target
        instruction = likely_instruction(target, filters, filters)
        bn = min(channels, panel_width(instruction, width))
        room = 2 * target.processor.l1_bytes // (bn * instruction.b.itemsize)
        return bn, even_block(depth, 16, room)
