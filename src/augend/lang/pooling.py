"""Pooling: sums, maxima and minima over sliding windows."""

from __future__ import annotations

from math import prod
from typing import Any

from augend.ir import Attrs, ScalarName
from augend.ir.attributes import SumKind
from augend.lang.arithmetic import as_dtype, cast, symbolic
from augend.lang.arranging import sizes_of, widths_of
from augend.lang.convolution import channels_last, check_fit, image_padding, in_layout
from augend.lang.decompositions import composite
from augend.lang.reductions import by_halves, new_name
from augend.lang.trace import current, refusal
from augend.lang.values import Symbolic
from augend.numerics.dtypes import DType, DTypeLike, boolean, f64, i64, u8
from augend.numerics.floats import computed_in


def pooled(
    x: Any,
    fn: ScalarName,
    sizes: Any,
    strides: Any,
    padding: Any,
    dilations: Any,
    *,
    name: str,
    out_dtype: DTypeLike | None = None,
    what: SumKind = "sum",
    rounded_to: DType | None = None,
) -> Any:
    """Pools by `fn`, which is "add", "max" or "min". For the report, `what` names the kind of sum,
    and `rounded_to` is the type that the caller will round it to."""
    array = symbolic(x)
    box: Attrs = {
        "fn": fn,
        "sizes": sizes_of(sizes, array.ndim, "the window's size"),
        "strides": sizes_of(strides, array.ndim, "stride"),
        "dilations": sizes_of(dilations, array.ndim, "dilation"),
        "padding": widths_of(padding, array.ndim),
    }
    source = cast(array, u8) if array.dtype is boolean else array
    wanted = None if out_dtype is None else as_dtype(out_dtype)
    if fn != "add":
        return cast(composite("pool", source, **(box | {"name": fn})), wanted or array.dtype)
    result = (rounded_to or wanted or computed_in(array.dtype)) if array.dtype.is_float else None

    def summed(terms: Symbolic, own: str) -> Any:
        return composite("pool", terms, **(box | {"name": own, "what": what, "result": result}))

    name, is_long = new_name(name), array.dtype is i64
    total = by_halves(source, name, summed, rounded_to) if is_long else summed(source, name)
    return cast(total, wanted or total.dtype)


def _pool2d(
    x: Any, fn: ScalarName, kernel_size: Any, stride: Any, padding: Any, layout: str, **options: Any
) -> tuple[Symbolic, int]:
    """Returns the pooled image with channels last, and the number of elements in a window."""
    image, sizes = channels_last(x, layout, "the input"), sizes_of(kernel_size, 2, "kernel_size")
    strides = sizes if stride is None else sizes_of(stride, 2, "stride")
    widths = image_padding(padding)
    if any(max(pair) >= size for pair, size in zip(widths, sizes, strict=True)):
        raise refusal(
            f"padding {padding!r} leaves a window of {sizes} with no element; pad by less than that"
        )
    check_fit(image.shape[1:3], sizes, (1, 1), widths)
    result = pooled(image, fn, (1, *sizes, 1), (1, *strides, 1), (0, *widths, 0), 1, **options)
    return result, prod(sizes)


def avg_pool2d(
    x: Any, kernel_size: Any, *, stride: Any = None, padding: Any = 0, layout: str = "NCHW"
) -> Any:
    """As in PyTorch: padding counts as zeros. Floats keep their type, and integers give f64."""
    array, what = symbolic(x), "avg_pool2d"
    dtype = array.dtype if array.dtype.is_float else f64
    sums, count = _pool2d(
        array, "add", kernel_size, stride, padding, layout, name=what, what=what, rounded_to=dtype
    )
    with current().at_full_width():
        average = cast(sums, computed_in(dtype)) / float(count)
    return in_layout(cast(average, dtype), layout)


def max_pool2d(
    x: Any, kernel_size: Any, *, stride: Any = None, padding: Any = 0, layout: str = "NCHW"
) -> Any:
    """As in PyTorch: padding is never the largest."""
    largest, _ = _pool2d(x, "max", kernel_size, stride, padding, layout, name="max_pool2d")
    return in_layout(largest, layout)
