"""ONNX's QuantizeLinear and DequantizeLinear, from the arguments that users give to the ops."""

from __future__ import annotations

from typing import Any

from augend.ir.expressions import constant_of
from augend.ir.window import broadcasts_to
from augend.lang.arithmetic import as_dtype, cast, converted, limited, symbolic
from augend.lang.decompositions import composite
from augend.lang.loop_indices import as_int
from augend.lang.reductions import axes_of
from augend.lang.trace import refusal
from augend.lang.values import Symbolic, Tile, is_number
from augend.numerics.dtypes import DType, DTypeLike, boolean, f32, f64, i8, i32, i64


def quantize(
    x: Any, scale: Any, zero_point: Any = None, *, axis: int = 1, out_dtype: DTypeLike | None = None
) -> Any:
    """ONNX's QuantizeLinear: `x / scale`, rounded to nearest even, plus `zero_point`, and clamped.

    `scale` and `zero_point` are numbers, or have a value for each place along `axis`. The result
    has `out_dtype`, or else the type of a `zero_point` of 8 or 16 bits, or else i8.
    """
    array = symbolic(x)
    is_typed = hasattr(zero_point, "dtype") and as_dtype(zero_point.dtype).bits <= 16
    dtype = as_dtype(out_dtype if out_dtype is not None else zero_point.dtype if is_typed else i8)
    if not array.dtype.is_float or dtype is boolean or dtype.bits > 16:
        raise refusal(
            f"quantize takes floats and gives a type of 8 or 16 bits, not {array.dtype} to "
            f"{dtype}; use ag.cast, or ag.rescale between integers"
        )
    return emit_quantize(array, *_parameters(array, scale, zero_point, axis, dtype), dtype)


def dequantize(
    x: Any, scale: Any, zero_point: Any = None, *, axis: int = 1, out_dtype: DTypeLike = f32
) -> Any:
    """ONNX's DequantizeLinear: `(x - zero_point) * scale`, with the parameters of `quantize`.

    In a graph, a product of two dequantised 8-bit arrays is an exact integer sum.
    """
    array, dtype = symbolic(x), as_dtype(out_dtype)
    if array.dtype in (boolean, i64, f64) or not dtype.is_float:
        raise refusal(
            f"dequantize takes numbers of at most 32 bits and gives floats, not {array.dtype} to "
            f"{dtype}; use ag.cast"
        )
    return emit_dequantize(array, *_parameters(array, scale, zero_point, axis, array.dtype), dtype)


def emit_quantize(x: Symbolic, scale: Any, zero: Any, dtype: DType, saturate: bool = True) -> Any:
    """The parameters broadcast to `x`. The zero point is None, or has the type of the result."""
    operands = _scale_for(x.dtype, scale), *([] if zero is None else [zero])
    return composite("quantize", x, *operands, dtype=dtype, saturate=saturate)


def emit_dequantize(x: Symbolic, scale: Any, zero: Any, dtype: DType) -> Any:
    """The parameters broadcast to `x`. The zero point is None, or has its type."""
    if zero is not None and x.dtype is i32:
        # The op cannot fail, so a difference that may overflow is a step of its own.
        x, zero = x if constant_of(zero.read()) == 0 else x - zero, None
    operands = _scale_for(dtype, scale), *([] if zero is None else [zero])
    return composite("dequantize", x, *operands, dtype=dtype)


def _scale_for(real: DType, scale: Any) -> Tile:
    """The scale's type is that of the arithmetic."""
    return Tile(converted(scale, f64 if real is f64 else f32))


def _parameters(x: Symbolic, scale: Any, zero: Any, axis: Any, codes: DType) -> tuple[Any, Any]:
    axis, what = as_int(axis, "axis"), "the zero point"
    if zero is not None:
        zero = cast(zero, codes) if codes.is_float else limited(zero, codes.min, codes.max, what)
        zero = _along(zero, x, axis, what)
    return scale if is_number(scale) else _along(symbolic(scale), x, axis, "the scale"), zero


def _along(parameter: Any, x: Symbolic, axis: int, what: str) -> Any:
    if parameter.size == 1:
        return parameter.reshape(())
    shape = parameter.shape
    if parameter.ndim == 1 < x.ndim:
        shape += (1,) * (x.ndim - 1 - axes_of(axis, x.ndim)[0])
    if not broadcasts_to(shape, x.shape):
        raise refusal(
            f"{what} has shape {parameter.shape}; give one value, or one for each place along "
            f"axis {axis} of shape {x.shape}"
        )
    return parameter.reshape(shape)
