"""Winograd's F(2 x 2, 3 x 3): 16 products for each 4 pixels, where the direct way takes 36."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from augend.analysis.ranges import Hull
from augend.backends.cpu.blocking import even_block, fewest
from augend.backends.zero_points import centred
from augend.interp import known_range
from augend.ir import Attrs, Builder, Function, Op, ScalarName, Type, Values, Window
from augend.ir.ops import terms_of
from augend.ir.rewrite import replace_ops
from augend.ir.sizes import typical
from augend.kernels.blocking import likely_instruction
from augend.kernels.conv.images import once_padded
from augend.kernels.interface import PREFERRED, Call, Kernel, Operands, Result
from augend.lang import kernels as ag
from augend.lang.sums import drain_low_bits
from augend.lang.trace import current
from augend.lang.values import Tile
from augend.numerics.dtypes import DType, f32, f64, i8, i16, i32, i64, u8
from augend.numerics.integers import ceil_div
from augend.numerics.intervals import Interval, product_sum
from augend.targets.record import Target

_FEWEST_CHANNELS, _FEWEST_INTEGER_CHANNELS, _FEWEST_PIXELS = 8, 16, 36
"""With fewer, the transforms cost more than they save."""


def _step(fn: ScalarName, a: Any, b: Any) -> Tile:
    """Integers keep their type and wrap, since only the low bits of each part count."""
    wrap = a.dtype.is_integer
    return Tile(current().builder.emit("map", a.read(), b.read(), fn=fn, wrap=wrap))


def _input_transform(d: Any, out: Any) -> None:
    """Four pixels, along the first axis, become four terms."""
    out[0] = _step("sub", d[0], d[2])
    out[1] = _step("add", d[1], d[2])
    out[2] = _step("sub", d[2], d[1])
    out[3] = _step("sub", d[1], d[3])


def _output_transform(m: Any, out: Any) -> None:
    """Four sums, along the first axis, become two pixels."""
    out[0] = _step("add", _step("add", m[0], m[1]), m[2])
    out[1] = _step("sub", _step("sub", m[1], m[2]), m[3])


def _filter_transform(term: Any, g: Any) -> Any:
    """Of three weights: g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2 and g2, for terms 0 to 3.

    Integers are not halved, so their sums come out four times too large.
    """
    last = (term + 1) // 2
    factors = 2 - last, (term + 1) % 3 - 1, last
    a, b, c = (_step("mul", g[n], ag.cast(factors[n], g[n].dtype)) for n in range(3))
    doubled = _step("add", _step("add", a, b), c)
    return doubled * 0.5 if doubled.dtype.is_float else doubled


@ag.kernel
def winograd(
    x: ag.Tensor,
    w: ag.Tensor,
    y: ag.Out,
    total: DType,
    epilogue: Callable[[Any, Any], Any],
    block: tuple[int, int],
) -> None:
    """`x` is padded to whole tiles. `w` is by tap, input channel and output channel."""
    (images, height, width, channels), depth, dtype = y.shape, x.shape[-1], x.dtype
    (down, across), (band, bn) = (ceil_div(n, 2) for n in (height, width)), block
    patches = ag.windows(x, (1, 4, 1, 1), (1, 2, 1, 1))[..., 0, :, 0, 0].transpose(0, 1, 4, 2, 3)
    for n, i, j in ag.parallel(range(images), ag.tiles(down, band), ag.tiles(channels, bn)):
        rows, count = len(patches[n, i]), w[..., j].shape[-1]
        terms = ag.scratch((4, 4, rows, across, depth), dtype)
        for row in range(rows):
            half = ag.scratch(patches.shape[2:], dtype)
            _input_transform(patches[n, i][row], half)
            pixels = ag.windows(half, (1, 4, 1), (1, 2, 1))[..., 0, :, 0].transpose(3, 0, 1, 2)
            _input_transform(pixels, terms[:, :, row].transpose(1, 0, 2, 3))
        sums = ag.scratch((4, 4, rows * across, count), total)
        for p in range(4):
            for q in range(4):
                filters = _filter_transform(
                    q, [_filter_transform(p, w[:, t, :, j]) for t in (0, 1, 2)]
                )
                acc = ag.acc((rows * across, count), total)
                acc = ag.mma(acc, terms[p, q].reshape(rows * across, depth), filters)
                sums[p, q] = drain_low_bits(acc)
        image = ag.scratch((rows, 2, across, 2, count), total)
        for row in range(rows):
            half = ag.scratch((2, 4, across, count), total)
            _output_transform(sums.reshape(4, 4, rows, across, count)[:, :, row], half)
            _output_transform(half.transpose(1, 0, 2, 3), image[row].transpose(2, 0, 1, 3))
        where = n, slice(2 * i.start, 2 * i.stop), slice(None), j
        y[where] = epilogue(image.reshape(2 * rows, 2 * across, count), where)


def _block(target: Target, threads: int, image: Type, sums: Type) -> tuple[int, int]:
    """The rows of 2 x 2 tiles, and the channels, that a task should have."""
    height, width, channels = map(typical, sums.shape[1:])
    depth, item = image.shape[-1], image.dtype.itemsize
    down, across, cache = ceil_div(height, 2), ceil_div(width, 2), target.processor.l2_bytes
    # Filters that come from beyond L2 need enough tiles to hide the wait.
    is_resident = 16 * depth * channels * item <= cache // 2
    fitting = cache // (2 * 16 * (depth * item + channels * sums.dtype.itemsize))
    band = even_block(down, 1, ceil_div(max(fitting, 24 if is_resident else 64), across))
    tasks = fewest(sums.shape[:1]) * ceil_div(down, band)
    width = likely_instruction(target, image, image).block[1]
    return band, even_block(channels, width, ceil_div(channels, ceil_div(threads, tasks)))


def _has_the_shape(op: Op, fewest_channels: int) -> bool:
    outputs, *sizes, inputs = op.operands[2].shape
    is_plain = op.attrs["strides"] == op.attrs["dilations"] == (1, 1) and op.attrs["groups"] == 1
    is_worthwhile = min(inputs, outputs) >= fewest_channels and 0 not in op.result.shape
    return bool(sizes == [3, 3] and is_plain and is_worthwhile)


def _is_float_candidate(op: Op) -> bool:
    is_float = op.name == "conv" and op.result.dtype in (f32, f64) and "algorithm" not in op.attrs
    return is_float and _has_the_shape(op, _FEWEST_CHANNELS)


def _exact_limits(op: Op, graph: Function, target: Target) -> Hull | None:
    """The limits of an 8-bit convolution's sums, if Winograd gives them exactly and sooner.

    It does where bytes are widened to be multiplied anyway, and four times any sum fits.
    """
    init, x, w, *zeros = op.operands
    if op.result.dtype is not i32 or {x.dtype, w.dtype} - {i8, u8}:
        return None
    instruction = likely_instruction(target, x.type, w.type)
    if (instruction.a, instruction.overflow) != (i16, "wraps"):
        return None
    if (
        not _has_the_shape(op, _FEWEST_INTEGER_CHANNELS)
        or typical(prod(op.result.shape[:-1])) < _FEWEST_PIXELS
    ):
        return None
    start, filters, *given = (known_range(value, graph) for value in (init, w, *zeros))
    zero_x, zero_w = given or [Interval.point(0)] * 2
    are_bytes = x.dtype.holds(*zero_x.hull()) and w.dtype.holds(*zero_w.hull())
    if not (filters.is_point and zero_w.is_point and are_bytes):
        return None
    columns = filters.each(lambda g: np.broadcast_to(g, w.shape).reshape(w.shape[0], -1).T)
    sums = product_sum(
        Interval.of(x.dtype) - zero_x,
        columns if zero_w.magnitude() == 0 else columns - zero_w,
        terms_of(op),
    )
    limits = (sums + start).hull()
    return limits if 4 * sums.magnitude() <= i32.max and i32.holds(*limits) else None


class Winograd(Kernel):
    name, computes = "winograd", "conv"
    limits: Hull | None = None
    """Of the sums of an integer convolution. `applies` finds them."""

    def applies(self, graph: Function) -> bool:
        self.limits = _exact_limits(self.op, graph, self.target)
        return self.limits is not None or "winograd" in self.op.attrs

    def cost(self) -> float:
        """Floats come here on request. Integers do only if the transforms are a small part."""
        return super().cost() * 16 / 36 if self.limits else PREFERRED

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        """The image is padded to whole tiles, in the type of the terms and with no zero point."""
        op, (init, x, w, *zeros), padding = self.op, operands, self.op.attrs["padding"]
        dtype = i16 if self.limits else op.result.dtype
        if self.limits:
            # A wide bias need not fit by itself, as long as the total does.
            init = builder.cast(init, i32, wrap=init.dtype is i64)
        if zeros:
            zero_w = builder.view(zeros[1], Window.whole((prod(zeros[1].shape), 1, 1, 1)))
            x = centred(builder, x, zeros[0], dtype, wrap=True)
            w = centred(builder, w, zero_w, dtype, wrap=True)
        images, *sizes, _ = op.result.shape
        widths = [
            (before, after + n % 2) for (before, after), n in zip(padding, sizes, strict=True)
        ]
        fill, widths = builder.const(0, dtype), [(0, 0), *widths, (0, 0)]
        whole = builder.emit("pad", builder.cast(x, dtype), fill, widths=tuple(widths), dense=True)
        # The op must keep its result's shape, so it sees the image without the overhang.
        seen = (images, sizes[0] + 2, sizes[1] + 2, whole.shape[-1])
        x = builder.view(whole, Window.block(whole.shape, [0] * 4, seen))
        return (init, x, builder.cast(w, dtype)), once_padded(op) | {"limits": self.limits}

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        assert isinstance(operands.a, ag.Tensor)
        op, x, w = self.op, ag.Tensor(operands.a.buffer), operands.b.transpose(1, 2, 3, 0)
        terms, init = Type("tile", x.dtype, x.shape), operands.init.broadcast(result.y.shape[-1:])
        low, high = op.attrs.get("limits") or (0, 0)

        def quartered(sums: Any, where: Any) -> Tile:
            """The limits change no value. They tell the proof what the transforms have hidden."""
            exact = ag.minimum(ag.maximum(_step("add", sums >> 2, init[where[-1]]), low), high)
            return result.epilogue(result.closed(ag.cast(exact, i64)), where)

        epilogue = quartered if "limits" in op.attrs else result.epilogue
        block = _block(self.target, self.threads, terms, op.result.type)
        call(winograd, x, w, result.y, op.result.dtype, epilogue, block)


def allow_winograd(function: Function) -> Function:
    """Marks the float convolutions that take this kernel, which changes their rounding."""
    return replace_ops(function, _is_float_candidate, lambda old, op: old.copy(op, winograd=True))
