"""Attention layers, and rotary embeddings."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from augend.frontends.onnx.contrib.quantized import integer_product
from augend.frontends.onnx.spelling import Body, Ints, Spellings

ATTENTION = Spellings()

_WINDOWS_OPSET = 25
_MASKED = -10000.0
_LOWEST = float(np.finfo(np.float32).min)


def _size(body: Body, x: str, axis: int) -> str:
    return body.Gather(body.Shape(x), axis)


def _list(body: Body, *sizes: str | int) -> str:
    return body.Concat(*(body.Reshape(size, [1]) for size in sizes), axis=0)


def _has_rank(body: Body, x: str, rank: int) -> str:
    """1 or 0."""
    return body.CastLike(body.Equal(body.Size(body.Shape(x)), rank), 0)


def _with_four_axes(body: Body, x: str) -> str:
    """With axes of 1 after the batch."""
    ones = body.Slice([1, 1, 1], [0], body.Sub([4], body.Size(body.Shape(x))))
    shape = body.Concat(body.Shape(x, end=1), ones, body.Shape(x, start=1), axis=0)
    return body.Reshape(x, shape, allowzero=1)


def _width(body: Body, x: str) -> str:
    """How many values a token has, in all its heads."""
    return body.Mul(_size(body, _with_four_axes(body, x), 1), _size(body, x, -1))


def _heads(body: Body, x: str, count: str | int) -> str:
    """As (batch, heads, tokens, depth), from that or from (batch, tokens, heads * depth)."""
    depth, x = body.Div(_width(body, x), count), _with_four_axes(body, x)
    batch, apart, tokens, row = (_size(body, x, axis) for axis in range(4))
    x = body.Reshape(x, _list(body, batch, apart, tokens, body.Div(row, depth), depth), allowzero=1)
    x = body.Transpose(x, perm=[0, 1, 3, 2, 4])
    return body.Reshape(x, _list(body, batch, count, tokens, depth), allowzero=1)


def _attended(
    body: Body,
    qkv: Sequence[str],
    pasts: Sequence[str],
    mask: str,
    bias: str,
    num_heads: int,
    scale: float,
    fill: float,
    is_causal: int,
) -> tuple[str, str, str]:
    """The result, and the keys and values with their past."""
    body.need(num_heads > 0, f"num_heads is {num_heads}")
    q, k, v = (_heads(body, x, num_heads) for x in qkv)
    queries, first = _size(body, q, 2), _size(body, pasts[0], 2) if any(pasts) else 0
    if any(pasts):
        k, v = body.Concat(pasts[0], k, axis=2), body.Concat(pasts[1], v, axis=2)
    scores = body.MatMul(q, body.Transpose(k, perm=[0, 1, 3, 2]))
    if scale:
        scores = body.Mul(scores, scale)
    else:
        scores = body.Div(scores, body.Sqrt(body.CastLike(_size(body, q, 3), q)))
    keys, offsets = body.Range(0, _size(body, k, 2), 1), ""
    zero, filler, lowest = (
        body.CastLike(body.Constant(value_float=n), q) for n in (0.0, fill, _LOWEST)
    )
    if mask:
        # With one axis it has each sequence's length, and with more it is positive or hides.
        least = body.CastLike(body.Mul(keys, _has_rank(body, mask, 1)), mask)
        offsets = body.Where(body.Greater(_with_four_axes(body, mask), least), zero, filler)
    if is_causal:
        # The last query sees all keys, even if there are more of them than of queries.
        rows = body.Unsqueeze(body.Range(0, queries, 1), [1])
        is_later = body.Greater(keys, body.Add(rows, first))
        is_hidden = body.And(is_later, body.Less(body.Add(rows, 1), queries))
        offsets = body.Where(is_hidden, lowest, offsets or zero)
    offsets = body.plus(offsets, bias) if offsets else bias
    y = body.MatMul(body.Softmax(body.plus(scores, offsets)), v)
    shape = _list(body, _size(body, q, 0), queries, _width(body, v))
    return body.Reshape(body.Transpose(y, perm=[0, 2, 1, 3]), shape, allowzero=1), k, v


def _thirds(body: Body, x: str, sizes: Ints | str = ()) -> list[str]:
    """The parts of its last axis for the queries, keys and values."""
    if not x:
        return [""] * 3
    equal = {} if sizes else {"num_outputs": 3}
    return body.several(3, "Split", [x, sizes or ""], {"axis": -1} | equal)


def _stacked_past(body: Body, past: str) -> list[str]:
    return [past and body.Gather(past, place) for place in range(2)]


def _with_present(body: Body, y: str, *cache: str) -> tuple[str, str]:
    return y, body.Concat(*(body.Unsqueeze(x, [0]) for x in cache), axis=0)


@ATTENTION("Attention")
def attention(
    body: Body,
    x: str,
    weights: str,
    bias: str = "",
    mask: str = "",
    past: str = "",
    attention_bias: str = "",
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
    unidirectional: int = 0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[str, str]:
    body.refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    parts = zip(*(_thirds(body, p, qkv_hidden_sizes) for p in (weights, bias)), strict=True)
    qkv = [body.plus(body.MatMul(x, w), offset) for w, offset in parts]
    options = mask, attention_bias, num_heads, scale, mask_filter_value, unidirectional
    return _with_present(body, *_attended(body, qkv, _stacked_past(body, past), *options))


@ATTENTION("QAttention")
def quantized_attention(
    body: Body,
    x: str,
    weights: str,
    bias: str,
    x_scale: str,
    weight_scale: str,
    mask: str = "",
    x_zero: str = "",
    weight_zero: str = "",
    past: str = "",
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
    unidirectional: int = 0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[str, str]:
    body.refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    whole = integer_product(body, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    options = mask, "", num_heads, scale, mask_filter_value, unidirectional
    qkv, pasts = _thirds(body, whole), _stacked_past(body, past)
    return _with_present(body, *_attended(body, qkv, pasts, *options))


@ATTENTION("MultiHeadAttention")
def multi_head_attention(
    body: Body,
    q: str,
    k: str = "",
    v: str = "",
    bias: str = "",
    mask: str = "",
    attention_bias: str = "",
    past_key: str = "",
    past_value: str = "",
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
    unidirectional: int = 0,
) -> tuple[str, ...]:
    body.refuse(**{"packed inputs": not (k and v)})
    qkv = [q, k, v]
    if bias:
        widths = _list(body, *(_width(body, x) for x in qkv))
        for place, (x, part) in enumerate(zip(qkv, _thirds(body, bias, widths), strict=True)):
            # Keys and values that come in heads have had their bias.
            part = body.Slice(part, [0], body.Shape(x, start=-1))
            qkv[place] = body.Add(x, body.Mul(part, body.CastLike(_has_rank(body, x, 3), part)))
    options = mask, attention_bias, num_heads, scale, mask_filter_value, unidirectional
    return _attended(body, qkv, [past_key, past_value], *options)


def _rotated(body: Body, x: str, tables: Sequence[str], interleaved: int) -> str:
    """`tables` are cosines, sines and positions. The first two may cover only part of a head."""
    turned = body.Mul(body.Shape(tables[0], start=1), 2)
    part, rest = body.Slice(x, [0], turned, [3]), body.Slice(x, turned, body.Shape(x, start=3), [3])
    return body.Concat(body.RotaryEmbedding(part, *tables, interleaved=interleaved), rest, axis=3)


def _inserted(body: Body, past: str, new: str, starts: str, total: str) -> str:
    """Each sequence's `new` rows follow the first `starts` of its past, and zeros follow them."""
    held = _size(body, past, 2)
    is_used = body.Less(body.Range(0, held, 1), body.Unsqueeze(starts, [1, 2]))
    past = body.Where(body.Unsqueeze(is_used, [3]), past, body.CastLike(0, past))
    past = body.Pad(past, _list(body, 0, body.Sub(body.Max(total, held), held)), "", [2])
    return body.several(1, "TensorScatter", [past, new, starts], {}, _WINDOWS_OPSET)[0]


@ATTENTION("GroupQueryAttention")
def group_query_attention(
    body: Body,
    q: str,
    k: str = "",
    v: str = "",
    past_key: str = "",
    past_value: str = "",
    seqlens_k: str = "",
    total: str = "",
    cos: str = "",
    sin: str = "",
    positions: str = "",
    bias: str = "",
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    causal: int = 1,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_norm_epsilon: float = 0.0,
) -> tuple[str, ...]:
    """`seqlens_k` has the place of each sequence's last token. Without it the past is full."""
    body.refuse(smooth_softmax=smooth_softmax == 1, sliding_window_cache=sliding_window_cache)
    body.refuse(**{"a quantised cache": {k_quant_type, v_quant_type} != {"NONE"}})
    body.refuse(**{"causal=0": not causal, "local_window_size=0": not local_window_size})
    body.need(min(num_heads, kv_num_heads) > 0, "it needs at least one head of each kind")
    for first, second in ((k, v), (past_key, past_value), (seqlens_k, total)):
        body.need(bool(first) == bool(second), "it has only one of a pair of inputs")
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if not k:
        q, k, v = _thirds(body, q, body.Mul(counts, body.Div(_size(body, q, 2), sum(counts))))
    q, k, v = (_heads(body, x, count) for x, count in zip((q, k, v), counts, strict=True))
    batch, tokens = _size(body, q, 0), _size(body, q, 2)
    starts = body.Expand(_size(body, past_key, 2) if past_key else 0, _list(body, batch))
    if seqlens_k:
        # A first prompt may be padded on the right, and so be longer than its sequence.
        lasts = body.CastLike(body.Reshape(seqlens_k, [-1]), starts)
        starts = body.Max(body.Sub(body.Add(lasts, 1), tokens), body.Min(lasts, 0))
        total = body.CastLike(body.Reshape(total, body.Shape(0)), starts)
    if do_rotary:
        body.need(cos and sin, "do_rotary needs cos_cache and sin_cache")
        steps = body.Range(0, tokens, 1)
        places = positions or body.Add(body.Unsqueeze(starts, [1]), steps)
        if positions and total:  # Of a first prompt's positions, only the first counts.
            counted = body.Add(body.Slice(positions, [0, 0], [1, 1]), steps)
            places = body.Where(body.Equal(total, tokens), counted, positions)
        q, k = (_rotated(body, x, [cos, sin, places], rotary_interleaved) for x in (q, k))
    inputs = [q, k, v, bias, past_key, past_value]
    if seqlens_k and past_key:
        k, v = (_inserted(body, *pair, starts, total) for pair in ((past_key, k), (past_value, v)))
        inputs = [q, k, v, bias, "", "", body.Add(starts, tokens)]
    options: dict[str, float] = {"is_causal": 1, "softcap": softcap}
    options |= {"scale": scale} if scale else {}
    options |= {"left_window_size": local_window_size - 1} if local_window_size > 0 else {}
    y, *present = body.several(3, "Attention", inputs, options, _WINDOWS_OPSET)
    shape = _list(body, batch, tokens, _width(body, y))
    return body.Reshape(body.Transpose(y, perm=[0, 2, 1, 3]), shape, allowzero=1), *present


@ATTENTION("RotaryEmbedding")
def rotary_embedding(
    body: Body,
    x: str,
    positions: str,
    cos: str,
    sin: str,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> str:
    body.refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    body.need(num_heads > 0 or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    count = num_heads or body.Div(_width(body, x), body.Mul(_size(body, cos, 1), 2))
    batch, apart, tokens = (_size(body, _with_four_axes(body, x), axis) for axis in range(3))
    # Unless there is a position for each token, there is only that of the first.
    steps = body.Mul(body.Range(0, tokens, 1), body.Sub(1, _has_rank(body, positions, 2)))
    positions = body.Expand(body.Add(positions, steps), _list(body, batch, tokens))
    options = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim}
    y = body.RotaryEmbedding(_heads(body, x, count), cos, sin, positions, **options)
    shape = _list(body, batch, apart, body.Div(count, apart), tokens, _size(body, y, 3))
    y = body.Transpose(body.Reshape(y, shape, allowzero=1), perm=[0, 1, 3, 2, 4])
    return body.Reshape(y, body.Shape(x), allowzero=1)
