"""Products with their activations, GELUs, and norms with the sums before them."""

from __future__ import annotations

from typing import Any

from augend.frontends.names import shortened
from augend.frontends.onnx.package import protos
from augend.frontends.onnx.spelling import Body, Floats, Spellings

FUSED, WITHOUT_DOMAIN = Spellings(), Spellings()

_ACTIVATIONS = dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), "")
_ACTIVATIONS |= dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), "alpha")
_ACTIVATIONS |= {"HardSigmoid": "alpha beta", "Selu": "alpha gamma", "Clip": "min max"}
"""With their parameters."""
_TRANSPOSES = {(0, 1): "...ij->...ji", (1, 0): "i...j->...ij", (1, 1): "i...j->...ji"}
"""By FusedMatMul's `transBatch` and `trans`."""


def _activated(body: Body, x: str, activation: str, /, **parameters: Any) -> str:
    if not activation:
        return x
    body.refuse(**{f"activation {shortened(activation)}": activation not in _ACTIVATIONS})
    return body.add(activation, x, **parameters)


@FUSED("FusedConv")
def conv(
    body: Body,
    x: str,
    w: str,
    bias: str = "",
    addend: str = "",
    *,
    activation: str = "",
    activation_params: Floats = (),
    **kept: Any,
) -> str:
    y = body.plus(body.Conv(x, w, bias, **kept), addend)
    names = _ACTIVATIONS.get(activation, "").split()
    body.need(len(activation_params) >= len(names), "it has too few activation_params")
    if activation == "Clip":
        return body.Clip(y, *activation_params[:2])
    return _activated(body, y, activation, **dict(zip(names, activation_params, strict=False)))


@FUSED("FusedGemm")
def gemm(body: Body, a: str, b: str, c: str = "", *, activation: str = "", **kept: Any) -> str:
    parameters = {}
    for name in ("alpha", "beta", "gamma"):
        if given := kept.pop(f"activation_{name}", None):
            parameters[name] = protos.AttributeProto(name=name, type=given.type, f=given.f)
    return _activated(body, body.Gemm(a, b, c, **kept), activation, **parameters)


@FUSED("FusedMatMul", "TransposeMatMul")
def mat_mul(
    body: Body,
    a: str,
    b: str,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> str:
    def arranged(x: str, moves_batch: int, is_transposed: int) -> str:
        equation = _TRANSPOSES.get((bool(moves_batch), bool(is_transposed)))
        return body.Einsum(x, equation=equation) if equation else x

    product = body.MatMul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return product if alpha == 1 else body.Mul(product, alpha)


@FUSED("Gelu", "BiasGelu")
def gelu(body: Body, x: str, bias: str = "") -> str:
    return body.Gelu(body.plus(x, bias))


@FUSED("FastGelu")
def fast_gelu(body: Body, x: str, bias: str = "") -> str:
    return body.Gelu(body.plus(x, bias), approximate="tanh")


@FUSED("QuickGelu")
def quick_gelu(body: Body, x: str, *, alpha: float = 1.702) -> str:
    return body.Mul(x, body.Sigmoid(x if alpha == 1 else body.Mul(x, alpha)))


@WITHOUT_DOMAIN("LayerNormalization")
def early_layer_norm(body: Body, x: str, scale: str, bias: str = "", **kept: Any) -> list[str]:
    """ONNX Runtime writes it in opsets before 17 too."""
    return body.several(len(body.node.output), "LayerNormalization", [x, scale, bias], kept)


@WITHOUT_DOMAIN("SimplifiedLayerNormalization")
def rms_norm(body: Body, x: str, scale: str, **kept: Any) -> str:
    return body.RMSNormalization(x, scale, **kept)


@FUSED("SkipLayerNormalization")
def skip_layer_norm(
    body: Body,
    x: str,
    skip: str,
    gamma: str,
    beta: str = "",
    bias: str = "",
    *,
    epsilon: float = 1e-12,
) -> tuple[str, ...]:
    total = body.Add(body.plus(x, bias), skip)
    return body.LayerNormalization(total, gamma, beta, epsilon=epsilon), "", "", total


@FUSED("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    body: Body, x: str, skip: str, gamma: str, bias: str = "", *, epsilon: float = 1e-12
) -> tuple[str, ...]:
    total = body.Add(body.plus(x, bias), skip)
    return body.RMSNormalization(total, gamma, epsilon=epsilon), "", "", total


@FUSED("EmbedLayerNormalization")
def embed(
    body: Body,
    ids: str,
    segment_ids: str = "",
    *given: str,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[str, ...]:
    """Its second output counts the tokens that the mask keeps, whatever `mask_index_type` is."""
    words, places, segments, gamma, beta, mask, position_ids = (*given, *[""] * 7)[:7]
    body.refuse(**{"over 9 inputs": any(given[7:])})
    position_ids = position_ids or body.Range(0, body.Gather(body.Shape(ids), 1), 1)
    total = body.Add(body.Gather(words, ids), body.Gather(places, position_ids))
    if segment_ids:
        total = body.Add(total, body.Gather(segments, segment_ids))
    if mask:
        is_kept = body.CastLike(body.Equal(mask, 1.0), mask)
        lengths = body.ReduceSum(is_kept, [1], keepdims=0)
    else:
        lengths = body.Expand(body.CastLike(0, ids), body.Shape(ids, end=1))
    return body.LayerNormalization(total, gamma, beta, epsilon=epsilon), lengths, total
