"""A convolution with one input channel in each group, as vector steps along the channels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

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
from augend.numerics.dtypes import DType, i32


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


class Filters(NamedTuple):
    weights: Any
    """By tap and channel, in the type of the products and with no zero point."""
    start: Any
    """Of each channel's integer sum."""
    zero: Any
    """The image's zero point, unless the start makes up for it."""

    def of(self, channels: Any) -> Filters:
        start = None if self.start is None else self.start[channels]
        return Filters(self.weights[..., channels], start, self.zero)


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

    def held(self, array: Any) -> Any:
        """The weights, by tap and channel, or what the sums start from. It may be a copy."""
        return array

    def filters(self, operands: Operands) -> Filters:
        (init, x, w, zeros), dtype = operands, self.op.result.dtype
        wide = dtype if dtype.is_float or max(x.dtype.bits, w.dtype.bits) > 8 else i32
        taps = tuple(range(w.ndim - 2))
        weights = w[..., 0].transpose(*(axis + 1 for axis in taps), 0)
        start = init.broadcast(w.shape[:1]) if dtype.is_integer else None
        if not zeros:
            return Filters(cast(self.held(weights), wide), start, None)
        weights = self.centred(weights, zeros[1], wide)
        if not is_constant(operands.b) or not is_constant(zeros[1]):
            return Filters(weights, start, zeros[0])
        # The image's zero point is then taken off once, and not at each pixel.
        return Filters(weights, self.held(start - ag.sum(weights, axis=taps) * zeros[0]), None)

    def centred(self, weights: Any, zero: Any, wide: DType) -> Any:
        return cast(weights, wide) - zero

    def slide(self, call: Call, x: Any, filters: Filters, result: Result) -> None:
        """`x` has its padding."""
        op, (weights, start, zero) = self.op, filters
        (*sizes, channels), rank = weights.shape, x.ndim - 2
        split = (x.shape[-1], channels // x.shape[-1])

        def by_tap(image: Any) -> Any:
            taps = im2col(image, tuple(sizes), op.attrs["strides"], op.attrs["dilations"])
            return taps.transpose(*range(rank + 1, 2 * rank + 1), *range(rank + 1), -1)[..., None]

        seen, real = by_tap(x), None
        if "real" in op.attrs:
            real = by_tap(real_mask(op)[None, ..., None].broadcast(x.shape))
        seen = cast(seen, weights.dtype) if zero is None else cast(seen, weights.dtype) - zero
        weights = weights.reshape(*sizes, *[1] * (rank + 1), *split)
        result = result.arranged(lambda array: array.reshape(*array.shape[:-1], *split))
        start = None if start is None else start.reshape(split)
        call(depthwise, seen, weights, real, start, result.y, result.closed, result.epilogue)

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        if result.y.size != 0:
            self.slide(call, operands.a, self.filters(operands), result)
