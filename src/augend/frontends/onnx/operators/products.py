"""Matrix products."""

from __future__ import annotations

from typing import Any

from augend.frontends.importing import Operand
from augend.frontends.onnx.blocked import Blocked
from augend.frontends.onnx.graph import Node, Operator
from augend.frontends.onnx.operators.quantization import on_axis
from augend.ir.requirements import agree
from augend.lang import reductions
from augend.lang.arithmetic import cast
from augend.lang.products import matmul
from augend.lang.quantization import emit_dequantize, emit_quantize
from augend.lang.values import Tile
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.dtypes import f32, i64
from augend.numerics.floats import computed_in, is_narrow


def unrounded(sums: Any) -> Any:
    """A product before the cast to a narrow `out_dtype`. A node is rounded once it is finished."""
    rounding = sums.read().made_by("cast")
    return Tile(rounding.operands[0]) if rounding and is_narrow(sums.dtype) else sums


def _of_wide_integers(node: Node, a: Any, b: Any, bias: Any) -> Any:
    """No accumulator is proved to hold these, so each product and each total is checked."""
    left, right = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    is_sound = agree(left.shape[-1], right.shape[-2])
    node.need(is_sound, f"shapes {a.shape} and {b.shape} do not multiply")
    terms = cast(left, i64)[..., None] * right[..., None, :, :]
    node.checked_shape(terms.shape, "the table of its terms")
    sums = reductions.sum(terms, -2)
    sums = sums[..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None)]
    return sums if bias is None else sums + bias


def block_product(node: Node, a: Operand, weights: BlockScaled, bias: Operand | None) -> Any:
    offset, dtype = bias and bias.array, node.rounded_to
    return unrounded(matmul(a.array, weights, bias=offset, out_dtype=dtype, name=node.layer))


@Operator("MatMul", "multiplies")
def mat_mul(node: Node, a: Operand, b: Operand, bias: Operand | None = None) -> Any:
    node.need_rank(a, 1, "the first operand")
    node.need_rank(b, 1, "the second operand")
    if isinstance(b, Blocked) and b.axis == 0:
        return block_product(node, a, b.weights(), bias)
    offset, dtype = bias and bias.array, node.rounded_to if node.dtype.is_float else f32
    if a.dtype.is_integer:
        return _of_wide_integers(node, a.array, b.array, offset)
    return unrounded(matmul(a.array, b.array, bias=offset, out_dtype=dtype, name=node.layer))


@Operator("Gemm", "multiplies")
def gemm(node: Node, a: Operand, b: Operand, bias: Operand | None = None) -> Any:
    is_sound = b.ndim == 2 and (a.ndim == 2 or (a.ndim > 0 and node.version >= 29))
    node.need(is_sound, "its operands are not matrices")
    if node.attributes["transA"] and a.ndim > 1:
        a = a.transposed((*range(a.ndim - 2), a.ndim - 1, a.ndim - 2))
    b = b.transposed((1, 0)) if node.attributes["transB"] else b
    alpha, beta = node.attributes["alpha"], node.attributes["beta"]
    if bias:
        node.need_broadcast(bias, (*a.shape[:-1], b.shape[1]), "C")
    bias = bias if beta else None
    if alpha == 1 and (beta == 1 or not bias):
        return mat_mul(node, a, b, bias)
    product = mat_mul(node, a, b)
    if node.dtype.is_integer:
        return _scaled_exactly(node, [(product, alpha), *([(bias.array, beta)] if bias else [])])
    real = computed_in(node.dtype)
    result = cast(product, real) * alpha
    return result + cast(bias.array, real) * beta if bias else result


def _scaled_exactly(node: Node, terms: list[tuple[Any, float]]) -> Any:
    """The sum of integers times f32 factors, rounded toward zero. Each step is exact or checked."""
    node.need(all(abs(by) <= i64.max for _, by in terms), "alpha and beta must fit i64")
    ratios = sorted(((*by.as_integer_ratio(), x) for x, by in terms), key=lambda ratio: -ratio[1])
    whole, rest, is_inexact = 0, 0, False
    for (top, bottom, x), coarser in zip(ratios, [*(r[1] for r in ratios[1:]), 1], strict=True):
        x = cast(x, i64)
        if bottom <= 1 << 39:  # What is left of `x`, times 24 bits, then cannot overflow.
            whole, x = whole + x // bottom * top, x % bottom
        # `rest` counts in units of 1 / bottom, and is rounded down to those of the next term.
        rest, shift = rest + x * top, min((bottom // coarser).bit_length() - 1, 63)
        rest, is_inexact = rest >> shift, is_inexact | (rest & (1 << shift) - 1 != 0)
    return whole + rest + cast((whole + rest < 0) & is_inexact, i64)


@Operator("MatMulInteger")
def mat_mul_integer(
    node: Node, a: Operand, b: Operand, a_zero: Operand | None = None, b_zero: Operand | None = None
) -> Any:
    zeros = [zero.parameter if zero else 0 for zero in (a_zero, b_zero)]
    return matmul(a.array, b.array, zero_points=zeros, name=node.layer)


def _per_line(node: Node, parameter: Operand, matrix: Any, axis: int) -> Operand:
    """One value, or one for each row (-2) or column (-1) of a matrix or of each in a stack."""
    if parameter.ndim < 2 or parameter.size == 1:
        return on_axis(node, parameter, matrix.shape, axis)
    lines = tuple(1 if a == -3 - axis else n for a, n in enumerate(matrix.shape, -matrix.ndim))
    node.need_broadcast(parameter, lines, "a scale or zero point")
    return parameter.reshaped((1,) * (matrix.ndim - parameter.ndim) + parameter.shape)


@Operator("QLinearMatMul", "multiplies")
def linear_mat_mul(node: Node, *given: Operand) -> Any:
    def scaling(x: Any, scale: Operand, zero: Operand, axis: int) -> tuple[Any, Any]:
        return _per_line(node, scale, x, axis).array, _per_line(node, zero, x, axis).array

    a, b = (
        Operand(emit_dequantize(x.array, *scaling(x, scale, zero, axis), f32))
        for (x, scale, zero), axis in ((given[:3], -2), (given[3:6], -1))
    )
    real = mat_mul(node, a, b)
    return emit_quantize(real, *scaling(real, given[6], given[7], -2), node.dtype)
