"""Winograd's F(2 x 2, 3 x 3): 16 products for each 4 pixels, where the direct way takes 36."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from augend.ir.builder import Builder, Values
from augend.ir.core import Function, Op, Type, Value
from augend.ir.rewrite import Rewriter
from augend.ir.window import Window
from augend.lang import kernels as ag
from augend.library.operands import Call, Machine, Operands
from augend.library.results import Result
from augend.numerics.dtypes import f32, f64
from augend.targets import blocking

_FEWEST_CHANNELS = 8
"""With fewer, the transforms cost more than they save."""


def _spread(d: Any, out: Any) -> None:
    """Four pixels, along the first axis, become four terms."""
    out[0] = d[0] - d[2]
    out[1] = d[1] + d[2]
    out[2] = d[2] - d[1]
    out[3] = d[1] - d[3]


def _gathered(m: Any, out: Any) -> None:
    """Four sums, along the first axis, become two pixels."""
    out[0] = m[0] + m[1] + m[2]
    out[1] = m[1] - m[2] - m[3]


def _mixed(term: Any, g: Any) -> Any:
    """Of three weights: g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2 and g2, for terms 0 to 3."""
    last = (term + 1) // 2
    return (g[0] * (2 - last) + g[1] * ((term + 1) % 3 - 1) + g[2] * last) * 0.5


@ag.kernel
def by_tiles(
    x: ag.Tensor,
    w: ag.Tensor,
    y: ag.Out,
    epilogue: Callable[[Any, Any], Any],
    block: tuple[int, int],
) -> None:
    """`x` is padded to whole tiles. `w` is by tap, input channel and output channel."""
    (images, height, width, channels), depth, dtype = y.shape, x.shape[-1], x.dtype
    (down, across), (band, bn) = (-(-n // 2) for n in (height, width)), block
    patches = ag.windows(x, (1, 4, 1, 1), (1, 2, 1, 1))[..., 0, :, 0, 0].transpose(0, 1, 4, 2, 3)
    for n, i, j in ag.parallel(range(images), ag.tiles(down, band), ag.tiles(channels, bn)):
        rows, count = len(patches[n, i]), w[..., j].shape[-1]
        terms = ag.scratch((4, 4, rows, across, depth), dtype)
        for row in range(rows):
            half = ag.scratch(patches.shape[2:], dtype)
            _spread(patches[n, i][row], half)
            pixels = ag.windows(half, (1, 4, 1), (1, 2, 1))[..., 0, :, 0].transpose(3, 0, 1, 2)
            _spread(pixels, terms[:, :, row].transpose(1, 0, 2, 3))
        sums = ag.scratch((4, 4, rows * across, count), dtype)
        for p in range(4):
            for q in range(4):
                filters = _mixed(q, [_mixed(p, w[:, t, :, j]) for t in (0, 1, 2)])
                acc = ag.acc((rows * across, count), dtype)
                sums[p, q] = ag.mma(acc, terms[p, q].reshape(-1, depth), filters)
        image = ag.scratch((rows, 2, across, 2, count), dtype)
        for row in range(rows):
            half = ag.scratch((2, 4, across, count), dtype)
            _gathered(sums.reshape(4, 4, rows, across, count)[:, :, row], half)
            _gathered(half.transpose(1, 0, 2, 3), image[row].transpose(2, 0, 1, 3))
        where = n, slice(2 * i.start, 2 * i.stop), slice(None), j
        y[where] = epilogue(image.reshape(2 * rows, 2 * across, count), where)


def prepared(builder: Builder, op: Op, operands: Values) -> Value:
    """The same convolution, of an image that is already padded and in the type of the sums."""
    (init, x, w), dtype, padding = operands, op.result.dtype, op.attrs["padding"]
    odd = (extent % 2 for extent in op.result.shape[1:3])
    widths = [(before, after + more) for (before, after), more in zip(padding, odd, strict=True)]
    fill, widths = builder.const(0, dtype), [(0, 0), *widths, (0, 0)]
    whole = builder.emit("pad", builder.cast(x, dtype), fill, widths=tuple(widths), dense=True)
    x = builder.view(whole, _without_overhang(whole, op))
    attrs = {**op.attrs, "padding": ((0, 0),) * 2, "padded": padding}
    return builder.emit("conv", init, x, builder.cast(w, dtype), **attrs)


def _without_overhang(image: Value, op: Op) -> Window:
    images, height, width, _ = op.result.shape
    return Window.block(image.shape, [0] * 4, (images, height + 2, width + 2, image.shape[-1]))


def convolve(call: Call, machine: Machine, operands: Operands, result: Result) -> None:
    assert isinstance(operands.a, ag.Tensor)
    x, w = ag.Tensor(operands.a.buffer), operands.b.transpose(1, 2, 3, 0)
    sums = Type("tile", x.dtype, result.y.shape)
    block = blocking.winograd_block(machine.target, machine.threads, x.shape[-1], sums)
    call(by_tiles, x, w, result.y, result.epilogue, block)


def _suits(op: Op) -> bool:
    if op.name != "conv" or op.result.dtype not in (f32, f64) or "algorithm" in op.attrs:
        return False
    outputs, *sizes, inputs = op.operands[2].shape
    is_plain = op.attrs["strides"] == op.attrs["dilations"] == (1, 1) and op.attrs["groups"] == 1
    is_worthwhile = min(inputs, outputs) >= _FEWEST_CHANNELS and 0 not in op.result.shape
    return bool(sizes == [3, 3] and is_plain and is_worthwhile)


class _Allow(Rewriter):
    def rewrite(self, op: Op) -> Values:
        return self.copy(op, winograd=True) if _suits(op) else self.copy(op)


def allow_winograd(function: Function) -> Function:
    """Marks the convolutions that take this way."""
    return _Allow(function).run() if any(map(_suits, function.body.ops)) else function
