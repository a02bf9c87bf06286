"""Conversions between real and quantised tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from augend.frontends.data_movement import along
from augend.frontends.importing import Operand
from augend.frontends.onnx.blocked import dequantized
from augend.frontends.onnx.graph import Node, Operator, Types, stated_type
from augend.frontends.onnx.operators.reductions import largest
from augend.frontends.onnx.types import PACKED_BITS, STORAGE, rounded_to, type_name
from augend.ir import Shape
from augend.ir.sizes import most
from augend.lang import quantization
from augend.lang.arithmetic import cast, maximum, minimum, where
from augend.lang.trace import current
from augend.numerics.dtypes import f32, u8
from augend.numerics.floats import is_narrow
from augend.numerics.integers import ceil_div


def on_axis(node: Node, parameter: Operand, shape: Shape, axis: int) -> Operand:
    """One value, or one for each place along an axis, shaped to broadcast."""
    if parameter.size == 1:
        return parameter.reshaped(())
    axis = node.axis_of(len(shape), axis)
    node.need_shape(parameter, (shape[axis],), "a scale or zero point")
    return parameter.reshaped([n if a == axis else 1 for a, n in enumerate(shape)])


def _spread(node: Node, parameter: Operand, shape: Shape) -> Any:
    """Per tensor, per axis or in blocks, as the node says."""
    block, axis = node.attributes.get("block_size", 0), node.attributes.get("axis", 1)
    node.need(block >= 0, f"block_size is {block}")
    if not block or parameter.size == 1:
        return on_axis(node, parameter, shape, axis if len(shape) > 1 else 0).array
    axis = node.axis_of(len(shape), axis)
    before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
    count, block = ceil_div(size, block), min(block, most(size))
    node.need_shape(parameter, (*before, count, *after), "a scale or zero point of blocks")
    copies = parameter.array[along(axis + 1, None)].broadcast((*before, count, block, *after))
    return copies.reshape((*before, count * block, *after))[along(axis, slice(size))]


def _default_codes(types: Types) -> str | None:
    """A zero point gives the codes its type."""
    return None if any(types[2:]) else "uint8"


@Operator("QuantizeLinear", "converts", result_type=stated_type("output_dtype", _default_codes))
def quantize(node: Node, x: Operand, scale: Operand, zero: Operand | None = None) -> Operand:
    real, step, storage = x.array, _spread(node, scale, x.shape), node.storage
    # By default the quotient is in f32, as in ONNX Runtime. In f16 it can be off by several steps.
    if code := node.attributes.get("precision"):
        stated = STORAGE.get(type_name(code))
        if stated is None or not stated.dtype.is_float:
            raise node.error(f"its precision is {type_name(code)}")
        if stated.dtype is not f32:
            with current().at_full_width():
                real, step = cast(real, stated.dtype) / cast(step, stated.dtype), 1.0
    saturate = bool(node.attributes.get("saturate", 1)) or node.dtype.is_integer
    offset = zero and _spread(node, zero, x.shape)
    codes = quantization.emit_quantize(real, step, offset, node.dtype, saturate)
    if storage.minifloat:
        codes = rounded_to(codes, storage.minifloat, saturate)
    elif storage.is_partial:
        codes = minimum(maximum(codes, storage.low), storage.high)
    return Operand(codes)


@Operator(
    "DequantizeLinear", "converts", result_type=stated_type("output_dtype", lambda types: types[1])
)
def dequantize(node: Node, x: Operand, scale: Operand, zero: Operand | None = None) -> Any:
    parameters = _spread(node, scale, x.shape), zero and _spread(node, zero, x.shape)
    real = quantization.emit_dequantize(x.array, *parameters, node.dtype)
    block = node.attributes.get("block_size", 0)
    if not block or x.ndim != 2 or (is_narrow(node.dtype) and node.is_rounded):
        return real
    bits, given = PACKED_BITS.get(str(node.input_types[0]), 8), [*filter(None, (x, scale, zero))]
    return dequantized(real, given, bits, block, node.axis_of(2))


@Operator("DynamicQuantizeLinear")
def quantize_dynamically(node: Node, x: Operand, *, by_rows: bool = False) -> Any:
    """A tensor of zeros gets the scale 1, as in ONNX Runtime."""
    real = x.array if x.ndim else x.array[None]
    axes = (real.ndim - 1,) if by_rows else tuple(range(real.ndim))
    shape = (*x.shape[:-1], 1) if by_rows else ()
    with current().at_full_width():
        low, high = (largest(real, fn, axes).reshape(shape) for fn in ("min", "max"))
        low = minimum(low, 0)
        spread = maximum(high, 0) - low
        scale = where(spread == 0, np.float32(1), spread / float(u8.max))
        zero = cast(-low / scale, u8, saturate=True)
    return quantization.emit_quantize(x.array, scale, zero, u8), scale, zero
