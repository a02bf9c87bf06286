"""Convolutions of whole arrays: PyTorch's conventions, down to the `conv` op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from augend.ir import Shape, Value
from augend.ir.expressions import constant_of
from augend.ir.requirements import agree, at_most
from augend.ir.window import Widths, broadcasts_to, padded_shape
from augend.lang.arithmetic import limited, symbolic
from augend.lang.arranging import sizes_of, widths_of
from augend.lang.products import Product
from augend.lang.rescaling import pair
from augend.lang.trace import current, refusal
from augend.lang.values import Symbolic
from augend.numerics.dtypes import DTypeLike
from augend.numerics.integers import ceil_div

_CHANNELS_LAST = {"NCHW": (0, 2, 3, 1), "NHWC": (0, 1, 2, 3)}


def channels_last(x: Any, layout: str, what: str) -> Symbolic:
    array = symbolic(x)
    if not isinstance(layout, str) or layout not in _CHANNELS_LAST:
        raise refusal(f'layout must be "NCHW" or "NHWC", not {layout!r}')
    if array.ndim != 4:
        raise refusal(f"{what} must have 4 dimensions for layout {layout}, not shape {array.shape}")
    arranged: Symbolic = array.transpose(_CHANNELS_LAST[layout])
    return arranged


def in_layout(x: Symbolic, layout: str) -> Any:
    return x.transpose(*map(_CHANNELS_LAST[layout].index, range(4)))


def image_padding(padding: Any) -> Widths:
    """From one number, one for each axis, or `(top, bottom, left, right)`."""
    padding = padding.tolist() if hasattr(padding, "tolist") else padding
    if isinstance(padding, tuple | list) and len(padding) == 4:
        top, bottom, left, right = sizes_of(padding, 4, "padding", 0)
        return (top, bottom), (left, right)
    return widths_of(sizes_of(padding, 2, "padding", 0), 2)


def check_fit(image: Shape, sizes: Shape, dilations: Shape, widths: Widths) -> None:
    spans = tuple((size - 1) * step + 1 for size, step in zip(sizes, dilations, strict=True))
    padded = padded_shape(image, widths)
    if not all(map(at_most, spans, padded)):
        raise refusal(
            f"a window that spans {spans} does not fit an image of {padded} with its padding; "
            "pad it more, or check the layout"
        )


def _zero_points(zero_points: Any, x: Symbolic, w: Symbolic) -> list[Value]:
    if zero_points is None:
        return []
    if x.dtype.is_float:
        raise refusal("floats have no zero points; leave zero_points out")
    zeros = []
    sides = ("input", x, 1), ("filter", w, w.shape[0])
    for given, (which, array, count) in zip(pair(zero_points), sides, strict=True):
        dtype = array.dtype
        zero = limited(given, dtype.min, dtype.max, f"the zero point of the ({dtype}) {which}")
        if zero.size != 1 and not (zero.ndim == 1 and agree(zero.size, count)):
            each = f", or one for each of its {count} output channels" * (array is w)
            raise refusal(f"the {which}'s zero point has shape {zero.shape}; give one value{each}")
        is_uniform = zero.size == 1 or (zero.size and constant_of(zero.value) is not None)
        zeros.append((zero[(0,) * zero.ndim] if is_uniform else zero).read())
    return [] if all(constant_of(zero) == 0 for zero in zeros) else zeros


def convolve(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    strides: Any,
    padding: Any,
    dilations: Any,
    groups: int = 1,
    zero_points: Any = None,
    algorithm: Any = None,
    out_dtype: DTypeLike | None = None,
    name: str = "conv2d",
    real: Sequence[slice] = (),
) -> Any:
    """Channels last, over any number of axes. `w` has the output channels first.

    If the image has been spread out or padded with zeros, `real` has its own pixels on each axis.
    """
    image, filters = symbolic(x), symbolic(w)
    if current().builder.level != "graph":
        raise refusal("a kernel convolves with ag.windows and ag.mma")
    rank, (groups,) = image.ndim - 2, sizes_of(groups, 1, "groups")
    if rank < 1 or filters.ndim != image.ndim or 0 in filters.shape[1:-1]:
        raise refusal(f"shape {filters.shape} is no filter for shape {image.shape}")
    suits = agree(channels := image.shape[-1], groups * filters.shape[-1])
    outputs, *sizes, depth = map(int, filters.shape)
    if not suits or outputs % groups:
        raise refusal(
            f"the input has {channels} channels, and the filter makes {outputs} from {depth}, "
            f"which does not suit groups={groups}; check the layout"
        )
    attrs: dict[str, Any] = {
        "strides": sizes_of(strides, rank, "stride"),
        "padding": (widths := widths_of(padding, rank)),
        "dilations": (gaps := sizes_of(dilations, rank, "dilation")),
    }
    check_fit(image.shape[1:-1], tuple(sizes), gaps, widths)
    counts = tuple(ceil_div(part.stop - part.start, part.step) for part in real)
    if image.dtype.is_float and real and counts != image.shape[1:-1]:
        pairs = zip(real, counts, strict=True)
        attrs["real"] = tuple((r.start, r.stop, r.step) if n else (0, 0, 1) for r, n in pairs)
    product = Product("a convolution", image, filters, bias, algorithm, out_dtype)
    if product.bias is not None and not broadcasts_to(product.bias.shape, (outputs,)):
        raise refusal(
            f"the bias has shape {product.bias.shape}; give one for each of {outputs} channels"
        )
    operands = product.init, product.a, product.b
    zeros = _zero_points(zero_points, image, filters)
    return product.finished(product.summed("conv", name, operands, zeros, groups=groups, **attrs))


def conv2d(
    x: Any, w: Any, *, stride: Any, padding: Any, dilation: Any, layout: str, **options: Any
) -> Any:
    """`options` are those of `convolve`."""
    image, filters = channels_last(x, layout, "the input"), channels_last(w, layout, "the filter")
    widths = image_padding(padding)
    sums = convolve(image, filters, strides=stride, padding=widths, dilations=dilation, **options)
    return in_layout(sums, layout)
