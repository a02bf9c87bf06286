"""The array operations. On arrays they compile and run; inside a program they add to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from augend.driver import eager
from augend.errors import InputError
from augend.host.float_modes import DefaultModes
from augend.ir.attributes import Rounding
from augend.lang import (
    along_axis,
    arithmetic,
    arranging,
    composites,
    convolution,
    norms,
    pooling,
    products,
    quantization,
    reductions,
    rescaling,
)
from augend.lang.packed_weights import Layout, Weights
from augend.lang.trace import refusal, tracing
from augend.numerics import algorithms
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.dtypes import DTypeLike, as_dtype, f32, i8

P = ParamSpec("P")
_repeats: eager.Recent[Any] = eager.Recent()
"""Programs for the commonest matmul calls, keyed by their raw arguments. The general lookup in
`eager` would cost more than a small product does."""


def _apply(name: str, operation: Callable[..., Any], /, *operands: Any, **settings: Any) -> Any:
    """Adds an operation to the program being captured, or else compiles it alone and runs it."""
    if tracing():
        return operation(*operands, **settings)
    return eager.run(name, operation, operands, settings)


def _public(operation: Callable[P, Any], operands: int = 1) -> Callable[P, Any]:
    """One of `lang`'s operations, whose first parameters are its `operands`, for arrays too."""
    signature = inspect.signature(operation)
    names = list(signature.parameters)[:operands]

    def by_name(*arrays: Any, **settings: Any) -> Any:
        return operation(**dict(zip(names, arrays, strict=True)), **settings)  # type: ignore[call-arg]

    @wraps(operation)
    def applied(*arguments: P.args, **keywords: P.kwargs) -> Any:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        settings = bound.arguments
        return _apply(operation.__name__, by_name, *map(settings.pop, names), **settings)

    applied.__module__ = __name__  # Where pickle looks for it.
    return applied


avg_pool2d = _public(pooling.avg_pool2d)
max_pool2d = _public(pooling.max_pool2d)
quantize = _public(quantization.quantize, operands=3)
dequantize = _public(quantization.dequantize, operands=3)
maximum = _public(arithmetic.maximum, operands=2)
minimum = _public(arithmetic.minimum, operands=2)
exp = _public(arithmetic.exp)
rsqrt = _public(arithmetic.rsqrt)
bitcast = _public(arithmetic.bitcast)
argmax = _public(along_axis.argmax)
argmin = _public(along_axis.argmin)
cumsum = _public(along_axis.cumsum)
where = _public(arithmetic.where, operands=3)
sigmoid = _public(composites.sigmoid)
gelu = _public(composites.gelu)
softmax = _public(composites.softmax)
attention = _public(composites.attention, operands=4)
sum = _public(reductions.sum)
mean = _public(reductions.mean)
batch_norm = _public(norms.batch_norm, operands=5)
batch_norm_grad = _public(norms.batch_norm_grad, operands=5)
windows = _public(arranging.windows)
gather = _public(arranging.gather, operands=2)


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise refusal("out= is for arrays; return the result, and pass out= to the program")


def _typed_bias(bias: Any, a: Any, b: Any, out_dtype: Any, algorithm: Any = None) -> Any:
    """Converts a bias that is a list to an array, of the type that it would have in a graph."""
    if not isinstance(bias, list | tuple):
        return bias
    left, right = (as_dtype(np.asarray(eager.prepared(x, "an operand")).dtype) for x in (a, b))
    chosen = None if algorithm is None else algorithms.resolved(algorithm)[1]
    wanted = None if out_dtype is None else as_dtype(out_dtype)
    with DefaultModes():
        return products.typed_bias(bias, left, right, chosen, wanted)


def matmul(
    a: Any,
    b: Any,
    *,
    zero_points: Any = None,
    bias: Any = None,
    algorithm: Any = None,
    out_dtype: DTypeLike | None = None,
    out: Any = None,
) -> Any:
    """`(a - za) @ (b - zb) + bias`, with NumPy's shape rules. Integer results are exact.

    `zero_points` is `(za, zb)`: numbers, or one for each row of `a` and each column of `b`.
    `algorithm` is an `ag.DotAlgorithm` or a preset's name. `b` may be an `ag.BlockScaled`.
    """
    if tracing():
        _refuse_out(out)
        return products.matmul(
            a, b, zero_points=zero_points, bias=bias, algorithm=algorithm, out_dtype=out_dtype
        )
    if isinstance(b, BlockScaled):
        return _block_matmul(a, b, bias, out, zero_points, algorithm, out_dtype)
    za, zb = (None, None) if zero_points is None else rescaling.pair(zero_points)
    key = None
    if (
        type(a) is type(b) is np.ndarray
        and bias is out_dtype is algorithm is None
        and (za is zb is None or type(za) is type(zb) is int)
    ):
        key = a.dtype, a.shape, b.dtype, b.shape, za, zb
        if (program := _repeats.entries.get(key)) is not None:
            return program(a, b, out=out)

    def product(a: Any, b: Any, za: Any, zb: Any, bias: Any, **settings: Any) -> Any:
        zeros = None if zero_points is None else (za, zb)
        return products.matmul(a, b, zero_points=zeros, bias=bias, **settings)

    settings = {"algorithm": algorithm, "out_dtype": out_dtype}
    operands = a, b, za, zb, _typed_bias(bias, a, b, out_dtype, algorithm)
    if key is None:
        return eager.run("matmul", product, operands, settings, out)
    program = eager.program_for("matmul", product, operands, settings)
    return _repeats.keep(key, program)(a, b, out=out)


def _block_matmul(x: Any, w: BlockScaled, bias: Any, out: Any, *settings: Any) -> Any:
    """The packed parts are arguments, so one program serves all such weights and keeps none."""

    def product(x: Any, bias: Any, *parts: Any, layout: Layout, settings: Any) -> Any:
        named = dict(zip(("zero_points", "algorithm", "out_dtype"), settings, strict=True))
        return products.matmul(x, Weights(layout, parts), bias=bias, **named)

    operands = x, products.typed_bias(bias, f32, f32, None), *w.parts.values()
    given = {"layout": Layout.of(w), "settings": settings}
    return eager.run("matmul", product, operands, given, out)


def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    zero_points: Any = None,
    layout: str = "NCHW",
    out_dtype: DTypeLike | None = None,
    out: Any = None,
) -> Any:
    """A convolution with PyTorch's conventions. Integer results are exact.

    `w` is OIHW, or OHWI with `layout="NHWC"`. `padding` may also be `(top, bottom, left, right)`.
    Of `zero_points=(zx, zw)`, the second may have a value for each output channel.
    """
    zx, zw = (None, None) if zero_points is None else rescaling.pair(zero_points)

    def convolved(x: Any, w: Any, bias: Any, zx: Any, zw: Any, **settings: Any) -> Any:
        zeros = None if zero_points is None else (zx, zw)
        return convolution.conv2d(x, w, bias=bias, zero_points=zeros, **settings)

    settings = {"stride": stride, "padding": padding, "dilation": dilation}
    settings |= {"groups": groups, "layout": layout, "out_dtype": out_dtype}
    if tracing():
        _refuse_out(out)
        return convolved(x, w, bias, zx, zw, **settings)
    operands = x, w, _typed_bias(bias, x, w, out_dtype), zx, zw
    return eager.run("conv2d", convolved, operands, settings, out)


def rescale(
    x: Any,
    multiplier: Any,
    shift: Any,
    *,
    zero_points: Any = (0, 0),
    rounding: Rounding = "single",
    out_dtype: DTypeLike = i8,
) -> Any:
    """TOSA's RESCALE: `(x - zin) * multiplier / 2**shift + zout`, rounded and clamped.

    `multiplier` and `shift` are numbers, or one for each channel of the last axis.
    """

    def scaled(x: Any, multiplier: Any, shift: Any, *zeros: Any, **settings: Any) -> Any:
        return rescaling.rescale(x, multiplier, shift, zero_points=zeros, **settings)

    operands = x, multiplier, shift, *rescaling.pair(zero_points)
    return _apply("rescale", scaled, *operands, rounding=rounding, out_dtype=out_dtype)


def cast(x: Any, dtype: DTypeLike, *, saturate: bool = False) -> Any:
    """Rounds to nearest even. With `saturate`, a result out of range is clamped; without, an
    integer one is an error."""

    def converted(x: Any, dtype: DTypeLike, saturate: Any) -> Any:
        return arithmetic.cast(x, dtype, saturate=arithmetic.flag(saturate, "saturate"))

    return _apply("cast", converted, x, dtype=dtype, saturate=saturate)


def log(x: Any) -> Any:
    """The natural logarithm of each element."""
    return _apply("log", lambda x: arithmetic.elementwise("log", x), x)


def sqrt(x: Any) -> Any:
    """The square root of each element, rounded correctly."""
    return _apply("sqrt", lambda x: arithmetic.elementwise("sqrt", x), x)


def tanh(x: Any) -> Any:
    """The hyperbolic tangent of each element."""
    return _apply("tanh", lambda x: arithmetic.elementwise("tanh", x), x)


def erf(x: Any) -> Any:
    """The error function of each element."""
    return _apply("erf", lambda x: arithmetic.elementwise("erf", x), x)


def _trigonometry() -> Any:
    from augend.lang import trigonometry  # It imports `fractions`, which would slow every start.

    return trigonometry


def sin(x: Any) -> Any:
    """The sine of each element, in radians. It is accurate however large they are."""
    return _apply("sin", lambda x: _trigonometry().sin(x), x)


def cos(x: Any) -> Any:
    """The cosine of each element, in radians. It is accurate however large they are."""
    return _apply("cos", lambda x: _trigonometry().cos(x), x)


def layer_norm(x: Any, scale: Any = None, bias: Any = None, *, eps: float = 1e-5) -> Any:
    """`(x - mean) / sqrt(var + eps) * scale + bias`, along the last axis."""
    return _apply("layer_norm", composites.norm, x, scale, bias, name="layer_norm", eps=eps)


def rms_norm(x: Any, scale: Any = None, *, eps: float = 1e-6) -> Any:
    """`x / sqrt(mean(x * x) + eps) * scale`, along the last axis."""
    return _apply("rms_norm", composites.norm, x, scale, name="rms_norm", eps=eps)


def max(
    x: Any, axis: Any = None, *, keepdims: bool = False, out_dtype: DTypeLike | None = None
) -> Any:
    """The largest element, as in NumPy."""
    return _apply("max", reductions.max, x, axis=axis, keepdims=keepdims, out_dtype=out_dtype)


def min(
    x: Any, axis: Any = None, *, keepdims: bool = False, out_dtype: DTypeLike | None = None
) -> Any:
    """The smallest element, as in NumPy."""
    return _apply("min", reductions.min, x, axis=axis, keepdims=keepdims, out_dtype=out_dtype)


def transpose(x: Any, axes: Any = None) -> Any:
    """Reverses the axes, or puts them in the order given."""
    return _apply("transpose", lambda x, axes: arithmetic.symbolic(x).transpose(axes), x, axes=axes)


def reshape(x: Any, shape: Any) -> Any:
    """The same elements in another shape, of which one dimension may be -1."""
    return _apply("reshape", lambda x, shape: arithmetic.symbolic(x).reshape(shape), x, shape=shape)


def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Any:
    """Joins arrays along an axis, as in NumPy."""
    if not isinstance(arrays, tuple | list):
        error = refusal if tracing() else InputError
        raise error(f"concatenate takes a list or tuple of arrays, not {type(arrays).__name__}")
    return _apply(
        "concatenate", lambda *xs, axis: arranging.concatenate(xs, axis), *arrays, axis=axis
    )


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None) -> Any:
    """As in NumPy, but whole numbers are i32 if they fit. In a kernel they may be loop indices."""
    if tracing():
        return arranging.arange(start, stop, step, dtype)
    with DefaultModes():
        return arranging.counted(start, stop, step, dtype)


def full(shape: Any, value: Any, dtype: DTypeLike | None = None) -> Any:
    """As in NumPy, but without a `dtype` a Python float gives f32, and an int i32 if it fits."""

    def filled(value: Any, shape: Any, dtype: DTypeLike | None) -> Any:
        return arranging.full(shape, value, dtype)

    return _apply("full", filled, value, shape=shape, dtype=dtype)


def zeros(shape: Any, dtype: DTypeLike = f32) -> Any:
    """As in NumPy, but f32 by default. In a kernel it is a tile; `ag.scratch` can be written."""
    return full(shape, 0, dtype)


def pad(x: Any, widths: Any, value: Any = 0) -> Any:
    """`x` with `value` around it. `widths` has a number or `(before, after)` for each axis."""
    return _apply("pad", lambda x, value, by: arranging.pad(x, by, value), x, value, by=widths)
