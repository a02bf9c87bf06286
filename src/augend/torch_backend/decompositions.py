"""Fused operators that PyTorch chooses when it runs a module, but not when it exports one."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

_KEY_PADDING = 1


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    in_weight: Any,
    in_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    parts = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*x).unflatten(-1, (heads, -1)).transpose(1, 2) for x in parts)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _KEY_PADDING else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    shares = scores.softmax(-1)
    result = functional.linear((shares @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, shares.mean(1) if average_attn_weights else shares


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    projections, (uses_gelu, norm_first, eps), masking = rest[:4], rest[4:7], rest[15:]
    norms, up, down = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]
    mask, mask_type = (*masking, None, None)[:2]

    def attend(y: Any) -> Any:
        arguments: Any = (y, y, y, width, heads, *projections, mask, False, False, mask_type)
        return _attention(*arguments)[0]

    def feed_forward(y: Any) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(y, *up)), *down)

    for step, norm in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + step(functional.layer_norm(x, (width,), *norm, eps))
        else:
            x = functional.layer_norm(x + step(x), (width,), *norm, eps)
    return x


DECOMPOSITIONS = {
    torch.ops.aten._native_multi_head_attention.default: _attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    # The exporter's own rule does not update the running statistics as PyTorch does.
    **torch._decomp.get_decompositions([torch.ops.aten._native_batch_norm_legit_functional]),
}
