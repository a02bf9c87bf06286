"""Quantised operators, as float ones between conversions, from which `graph/qdq.py` starts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from augend.frontends.onnx.contrib.fused import embed
from augend.frontends.onnx.package import protos
from augend.frontends.onnx.spelling import Body, Spellings

QUANTIZED = Spellings()

_OPERAND_COUNTS = dict.fromkeys(("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid"), 1)
_OPERAND_COUNTS |= {"Add": 2, "Mul": 2}


def _padded(body: Body, inputs: Sequence[str], count: int) -> list[str]:
    body.refuse(**{f"over {count} inputs": any(inputs[count:])})
    return [*inputs, *[""] * count][:count]


def _real(body: Body, inputs: Sequence[str]) -> list[str]:
    """From codes, a scale and a zero point for each."""
    return [body.DequantizeLinear(*inputs[n : n + 3]) for n in range(0, len(inputs), 3)]


def _codes(body: Body, real: str, scale: str, zero: str, like: str) -> str:
    """Without a zero point, they have the type of `like`."""
    return body.QuantizeLinear(real, scale, zero or body.CastLike(0, like))


def _in_layout(body: Body, channels_last: int, x: str, compute: Callable[[str], str]) -> str:
    """`compute` takes and gives channels first."""
    if not channels_last:
        return compute(x)
    y = compute(body.Einsum(x, equation="n...c->nc..."))
    return body.Einsum(y, equation="nc...->n...c")


@QUANTIZED("QuantizeLinear", "DequantizeLinear")
def convert(body: Body, x: str, scale: str, zero: str = "", **kept: Any) -> str:
    return body.add(body.node.op_type, x, scale, zero, **kept)


@QUANTIZED(*(f"QLinear{operator}" for operator in _OPERAND_COUNTS))
def between_conversions(
    body: Body, x: str, *others: str, channels_last: int = 0, **kept: Any
) -> str:
    operator = body.node.op_type.removeprefix("QLinear")
    *inputs, scale, zero = _padded(body, [x, *others], 3 * _OPERAND_COUNTS[operator] + 2)[1:]

    def compute(x: str) -> str:
        return _codes(body, body.add(operator, *_real(body, [x, *inputs]), **kept), scale, zero, x)

    return _in_layout(body, channels_last, x, compute)


@QUANTIZED("QLinearConv")
def conv(body: Body, x: str, *others: str, channels_last: int = 0, **kept: Any) -> str:
    return _in_layout(body, channels_last, x, lambda x: body.QLinearConv(x, *others, **kept))


@QUANTIZED("NhwcMaxPool")
def max_pool(body: Body, x: str, **kept: Any) -> str:
    return _in_layout(body, True, x, partial(body.MaxPool, **kept))


@QUANTIZED("QLinearConcat")
def concat(body: Body, scale: str, zero: str, *parts: str, axis: int) -> str:
    return body.QuantizeLinear(body.Concat(*_real(body, parts), axis=axis), scale, zero)


@QUANTIZED("QLinearWhere")
def where(body: Body, condition: str, *given: str) -> str:
    *arms, scale, zero = _padded(body, given, 8)
    return _codes(body, body.Where(condition, *_real(body, arms)), scale, zero, arms[0])


@QUANTIZED("QLinearSoftmax")
def softmax(body: Body, *given: str, opset: int, axis: int = -1) -> str:
    *x, scale, zero = _padded(body, given, 5)
    (y,) = body.several(1, "Softmax", _real(body, x), {"axis": axis}, 11 if opset < 13 else 13)
    return _codes(body, y, scale, zero, x[0])


@QUANTIZED("QGemm")
def gemm(body: Body, *given: str, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> str:
    """Its bias is in the units of the sum, so `alpha` applies to it too."""
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = _padded(body, given, 9)
    y = body.Gemm(
        body.DequantizeLinear(a, a_scale, a_zero),
        body.DequantizeLinear(b, b_scale, b_zero, axis=0 if transB else 1),
        bias and body.DequantizeLinear(bias, body.Mul(a_scale, b_scale), axis=-1),
        alpha=alpha,
        beta=alpha,
        transA=transA,
        transB=transB,
    )
    return _codes(body, y, scale, zero, a) if scale else y


@QUANTIZED("MatMulIntegerToFloat")
def integer_product(
    body: Body,
    a: str,
    b: str,
    a_scale: str,
    b_scale: str,
    a_zero: str = "",
    b_zero: str = "",
    bias: str = "",
) -> str:
    widened = partial(body.Cast, to=protos.TensorProto.FLOAT)
    sums = widened(body.MatMulInteger(a, b, a_zero, b_zero))
    y = body.Mul(sums, body.Mul(widened(a_scale), widened(b_scale)))
    return body.plus(body.CastLike(y, a_scale), bias)


@QUANTIZED("DynamicQuantizeMatMul")
def dynamic_product(
    body: Body, a: str, b: str, b_scale: str, b_zero: str = "", bias: str = ""
) -> str:
    codes, scale, zero = body.several(3, "DynamicQuantizeLinear", [a], {})
    return integer_product(body, codes, b, scale, b_scale, zero, b_zero, bias)


@QUANTIZED("QEmbedLayerNormalization")
def embed_codes(body: Body, *given: str, epsilon: float = 1e-12) -> tuple[str, ...]:
    """After the ids come five tables and the mask, and then the tables' scales and zero points."""
    inputs = _padded(body, given, 18)
    tables = zip(inputs[2:7], inputs[8:13], inputs[13:], strict=True)
    real = [table[0] and body.DequantizeLinear(*table) for table in tables]
    return embed(body, *inputs[:2], *real, inputs[7], epsilon=epsilon)[:2]
