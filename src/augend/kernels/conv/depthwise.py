"""A convolution with one input channel in each group, as vector steps along the channels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from augend.ir import Attrs, Builder, Function, Values
from augend.ir.meanings import is_depthwise
from augend.kernels import basic
from augend.kernels.conv.images import has_padding, im2col, once_padded, pad_image
from augend.kernels.conv.nonfinite import real_mask
from augend.kernels.interface import PREFERRED, Call, Kernel, Operands, Result
from augend.lang import kernels as ag
from augend.lang.arithmetic import cast
from augend.lang.arithmetic import where as choose
from augend.lang.sums import is_constant
from augend.numerics.dtypes import i32


@ag.kernel
def depthwise(
    x: ag.Tensor,
    w: ag.Tensor,
    real: ag.Tensor,
    init: ag.Tensor,
    y: ag.Out,
    closed: Callable[[Any], Any],
    epilogue: Callable[[Any, Any], Any],
) -> None:
    """The first axes of `x` and `w` are the filter's. Channels stay side by side in a vector."""
    taps = tuple(range(x.ndim - y.ndim))

    def part(where: Any) -> None:
        stack = (*[slice(None)] * len(taps), *where)
        terms = x[stack] * w
        total = ag.sum(terms if real is None else choose(real[stack], terms, 0), axis=taps)
        y[where] = epilogue(closed(total if init is None else total + init), where)

    basic.in_parts(y.shape, x.shape[: len(taps)], part)


class Depthwise(Kernel):
    name, computes = "depthwise", "conv"

    def applies(self, graph: Function) -> bool:
        return is_depthwise(self.op)

    def skips_padding(self) -> bool:
        return True

    def cost(self) -> float:
        """A matrix instruction would use one of its columns."""
        return PREFERRED

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        init, x, w, *zeros = operands
        x = pad_image(builder, self.op, x, zeros) if has_padding(self.op) else x
        return (init, x, w, *zeros), once_padded(self.op)

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        if result.y.size == 0:
            return
        op = self.op
        (init, x, w, zeros), dtype, groups = operands, op.result.dtype, op.attrs["groups"]
        (channels, *sizes, _), rank = w.shape, x.ndim - 2
        split = (groups, channels // groups)

        def by_tap(image: Any) -> Any:
            taps = im2col(image, tuple(sizes), op.attrs["strides"], op.attrs["dilations"])
            return taps.transpose(*range(rank + 1, 2 * rank + 1), *range(rank + 1), -1)[..., None]

        seen, real = by_tap(x), None
        if "real" in op.attrs:
            real = by_tap(real_mask(op)[None, ..., None].broadcast(x.shape))
        wide = dtype if dtype.is_float or max(x.dtype.bits, w.dtype.bits) > 8 else i32
        seen, filters = cast(seen, wide), cast(w[..., 0].transpose(*range(1, rank + 1), 0), wide)
        start = init.broadcast((channels,)) if dtype.is_integer else None
        filters = filters - zeros[1] if zeros else filters
        if zeros and is_constant(filters):
            # The image's zero point is then taken off once, and not at each pixel.
            start = start - ag.sum(filters, axis=tuple(range(rank))) * zeros[0]
        elif zeros:
            seen = seen - zeros[0]
        filters = filters.reshape(*sizes, *[1] * (rank + 1), *split)

        result = result.arranged(lambda array: array.reshape(*array.shape[:-1], *split))
        start = None if start is None else start.reshape(split)
        call(depthwise, seen, filters, real, start, result.y, result.closed, result.epilogue)
