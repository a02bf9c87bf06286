"""Attention, and rotary position embeddings."""

from __future__ import annotations

import operator
from functools import reduce
from math import inf, sqrt
from typing import Any

from augend.frontends.data_movement import positions
from augend.frontends.importing import Operand
from augend.frontends.onnx.graph import Node, Operator
from augend.frontends.onnx.types import type_name
from augend.frontends.shapes import shown
from augend.ir import Attrs, Shape
from augend.ir.requirements import agree, at_most
from augend.ir.sizes import is_dynamic
from augend.lang import composites
from augend.lang.arithmetic import cast, elementwise, require, where
from augend.lang.arranging import concatenate, gather, pad
from augend.lang.decompositions import DECOMPOSITIONS
from augend.lang.products import matmul
from augend.lang.reductions import new_names
from augend.lang.trace import current
from augend.lang.values import Tile
from augend.numerics.dtypes import boolean, f64, i32
from augend.numerics.floats import computed_in

_PADS_MASKS = 24
"""Before this opset, a mask of one column holds for every key."""


def with_heads(node: Node, x: Operand, attribute: str) -> Operand:
    """As (batch, heads, tokens, depth). With three axes, the last has all the heads."""
    node.need(x.ndim in (3, 4), f"an input has shape {shown(x.shape)}, not 3 or 4 dimensions")
    if x.ndim == 4:
        return x
    heads, width = node.attributes.get(attribute, 0), x.shape[2]
    node.need_multiple(width, heads, f"{attribute} is {heads}, which does not divide {width}")
    return x.reshaped((*x.shape[:2], heads, width // heads)).transposed((0, 2, 1, 3))


def _like(given: Operand, y: Any) -> Any:
    """Undoes `with_heads`."""
    batch, heads, tokens, depth = y.shape
    return y if given.ndim == 4 else y.transpose(0, 2, 1, 3).reshape(batch, tokens, heads * depth)


def _limits(node: Node, scores: Shape, before: int, lengths: Operand | None) -> list[Any]:
    """Masks for what the keys' places rule out. `before` keys precede the first query."""
    batch, _, queries, keys = scores
    key, query, masks = positions(2, 1, keys), positions(2, 0, queries) + before, []
    if lengths:
        node.need_shape(lengths, (batch,), "nonpad_kv_seqlen")
        checked = require(lengths.array.read(), 0, keys, "a number of keys")
        used = cast(Tile(checked), i32).reshape(batch, 1, 1, 1)
        query, masks = query + (used - queries), [key < used]
    left, right = (node.attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    node.need(min(left, right) >= -1, "the size of a window is below -1")
    right = 0 if node.attributes["is_causal"] else right
    if right >= 0:
        masks.append(key - query <= min(right, i32.max))
    if left >= 0:
        masks.append(query - key <= min(left, i32.max))
    return masks


def _mask(node: Node, given: Operand | None, scores: Shape, masks: list[Any]) -> Any:
    """One mask for all: of truth values, or of floats to add. None if there is none."""
    added = None
    if given:
        node.need_rank(given, 1, "the mask")
        node.need_broadcast(given, (*scores[:3], given.shape[-1]), "the mask")
        mask, keys = given.array, given.shape[-1]
        if mask.dtype is not boolean:
            mask = cast(mask, computed_in(node.dtype))
        # It may leave out the last keys, but a dimension of its own is taken to cover them all.
        fits = (is_dynamic(keys) and agree(keys, scores[3])) or at_most(keys, scores[3])
        node.need(fits, f"the mask has {keys} columns for {scores[3]} keys")
        broadcasts = keys == 1 and node.version < _PADS_MASKS
        widths = [*[0] * (mask.ndim - 1), (0, 0 if broadcasts else scores[3] - keys)]
        if mask.dtype is boolean:
            masks = [*masks, pad(mask, widths, False)]
        else:
            added = pad(mask, widths, -inf)
    if not masks:
        return added
    allowed = reduce(operator.and_, masks)
    return allowed if added is None else where(allowed, added, -inf)


def _grouped_product(node: Node, a: Any, b: Any) -> Any:
    """Each head of `b` serves several neighbours in `a`."""
    batch, heads, rows, depth = a.shape
    shared = a.reshape(batch, b.shape[1], heads // b.shape[1] * rows, depth)
    return matmul(shared, b, name=node.layer).reshape(batch, heads, rows, b.shape[3])


def _in_steps(node: Node, q: Any, k: Any, v: Any, mask: Any, scale: Any) -> tuple[Any, Any]:
    """The result and the chosen stage of the scores, which the composite op keeps to itself."""
    scores = _grouped_product(node, q, k.transpose(0, 1, 3, 2))
    with current().at_full_width():
        scores = scores * cast(scale, scores.dtype)
        cap = node.attributes["softcap"]
        masked = capped = elementwise("tanh", scores / cap) * cap if cap > 0 else scores
        if mask is not None:
            masked = where(mask, capped, -inf) if mask.dtype is boolean else capped + mask
        names = new_names(node.layer, 1)
        attrs: Attrs = {"axes": (3,), "names": names, "result": v.dtype, "zero_if_masked": True}
        logits = cast(masked, f64) if _is_in_doubles(node) else masked
        weights = DECOMPOSITIONS["softmax"](attrs, logits)
    stage = (scores, capped, masked, weights)[node.choice("qk_matmul_output_mode", 0, 1, 2, 3)]
    return _grouped_product(node, cast(weights, v.dtype), v), stage


def _is_in_doubles(node: Node) -> bool:
    return type_name(node.attributes.get("softmax_precision", 0)) == "double"


@Operator("Attention", "multiplies")
def attention(node: Node, queries: Operand, keys: Operand, values: Operand, *given: Any) -> Any:
    given_mask, past_keys, past_values, lengths = (*given, None, None, None, None)[:4]
    q = with_heads(node, queries, "q_num_heads")
    k, v = (with_heads(node, x, "kv_num_heads") for x in (keys, values))
    node.need(bool(past_keys) == bool(past_values), "it needs both past keys and past values")
    node.need(not (past_keys and lengths), "it has both past keys and nonpad_kv_seqlen")
    if past_keys and past_values:
        node.need(past_keys.ndim == past_values.ndim == 4, "its past needs 4 dimensions")
        k, v = node.concatenated([past_keys, k], 2), node.concatenated([past_values, v], 2)
    (batch, heads, tokens, depth), (_, shared, total, _) = q.shape, k.shape
    node.need_shape(k, (batch, shared, total, depth), "the tensor of keys")
    node.need_shape(v, (batch, shared, total, v.shape[3]), "the tensor of values")
    if is_dynamic(heads, shared):
        node.need(shared == 1 or agree(heads, shared), "its heads differ in number")
    else:
        node.need_multiple(heads, shared, f"its {heads} heads cannot share {shared} of keys")
    scores, before = (batch, heads, tokens, total), past_keys.shape[2] if past_keys else 0
    with current().at_full_width():
        mask = _mask(node, given_mask, scores, _limits(node, scores, before, lengths))
        scale = node.attributes.get("scale")
        if scale is None and is_dynamic(depth):
            scale = 1.0 / elementwise("sqrt", cast(depth, f64))
        elif scale is None:
            scale = 1 / sqrt(depth or 1)
    is_plain = isinstance(scale, float) and node.attributes["softcap"] <= 0
    if is_plain and not node.gives(3) and not _is_in_doubles(node):
        y, stage = composites.attention(q.array, k.array, v.array, mask=mask, scale=scale), None
    else:
        y, stage = _in_steps(node, q.array, k.array, v.array, mask, scale)
    return _like(queries, y), k, v, stage


@Operator("RotaryEmbedding")
def rotary_embedding(
    node: Node, given: Operand, cosines: Operand, sines: Operand, places: Operand | None = None
) -> Any:
    x = with_heads(node, given, "num_heads").wide
    batch, heads, tokens, depth = x.shape
    turned = node.attributes["rotary_embedding_dim"] or depth
    node.need(at_most(0, turned) and at_most(turned, depth), f"it cannot turn {turned} of {depth}")
    node.need_multiple(turned, 2, f"{turned} elements make no pairs")
    half = turned // 2

    def for_tokens(table: Operand) -> Any:
        node.need(table.ndim == (2 if places else 3), "its tables have the wrong rank")
        node.need_shape(table, (*table.shape[:-1], half), "a table of angles")
        rows = Operand(gather(table.array, places.array)) if places else table
        node.need_broadcast(rows, (batch, tokens, half), "what it takes from a table")
        return rows.wide.broadcast((batch, tokens, half))[:, None]

    cosine, sine, part = for_tokens(cosines), for_tokens(sines), x[..., :turned]
    is_interleaved = node.choice("interleaved", 0, 1)
    a, b = (
        part[..., n::2] if is_interleaved else part[..., n * half :][..., :half] for n in (0, 1)
    )
    with current().at_full_width():
        pair = [a * cosine - b * sine, a * sine + b * cosine]
    if is_interleaved:
        joined = concatenate([each[..., None] for each in pair], -1)
        pair = [joined.reshape(batch, heads, tokens, turned)]
    rest = [] if turned == depth else [x[..., turned:]]
    return _like(given, concatenate([*pair, *rest], -1))
