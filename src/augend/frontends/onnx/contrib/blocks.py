"""MatMulNBits and GatherBlockQuantized, whose weights have a scale for each block."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from augend.errors import UnsupportedError
from augend.frontends.importing import Operand, filled
from augend.frontends.onnx.blocked import fields, from_codes, is_packable, packed_weights
from augend.frontends.onnx.contrib.schemas import integers, schema
from augend.frontends.onnx.graph import Node, Operator
from augend.frontends.onnx.operators.indexing import checked_places, looked_up, taken
from augend.frontends.onnx.operators.products import block_product
from augend.frontends.onnx.operators.quantization import dequantize
from augend.frontends.shapes import shown
from augend.ir.requirements import agree
from augend.lang.arithmetic import maximum, minimum, where
from augend.numerics.dtypes import Array, u8
from augend.numerics.integers import ceil_div

_REALS = "float", "float16", "bfloat16"
_SMALL_FLOATS = "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "float4e2m1"
_ROUNDS_TO_I8 = 4
"""The accuracy level that asks for that. The others allow narrow floats, and get f32."""

_PRODUCT = schema(
    "MatMulNBits",
    {
        "A": "real",
        "B": "byte",
        "scales": "real",
        "zero_points?": "zero",
        "g_idx?": "index",
        "bias?": "real",
    },
    {"Y": "real"},
    {"real": _REALS, "byte": ["uint8"], "zero": ["uint8", *_REALS], "index": ["int32"]},
    integers("K", "N", "block_size", "bits?", "accuracy_level?", "weight_prepacked?"),
)
_LOOKUP = schema(
    "GatherBlockQuantized",
    {"data": "code", "indices": "index", "scales": "real", "zero_points?": "code"},
    {"output": "real"},
    {
        "code": ["int4", "uint4", "uint8", *_SMALL_FLOATS],
        "index": ["int32", "int64"],
        "real": _REALS,
    },
    integers("bits?", "block_size?", "gather_axis?", "quantize_axis?"),
)


def _lacking(node: Node) -> Iterator[str]:
    if (bits := node.attributes.get("bits", 4)) not in (2, 4, 8):
        yield f"{bits} bits"
    if node.attributes.get("weight_prepacked"):
        yield "weight_prepacked"
    if node.input_types[0] in _SMALL_FLOATS:
        yield f"type {node.input_types[0]}"


def _block_size(node: Node) -> int:
    block: int = node.attributes.get("block_size", 128)
    problem = f"block_size is {block}, not a power of two from 16"
    node.need(block >= 16 and block.bit_count() == 1, problem)
    return block


def _rows(node: Node, x: Operand, what: str, rows: int, each: int) -> Array:
    """A stored input as a matrix. Older files have these flat."""
    node.need(x.size == rows * each, f"{what} has shape {shown(x.shape)}, not [{rows}, {each}]")
    return node.known(x).reshape(rows, each)


def _block_order(node: Node, g_idx: Operand, depth: int, block: int) -> Array | None:
    """The order of the terms in which each block's are together, or None if they are already."""
    groups = node.known(g_idx).reshape(-1)[:depth]
    node.need(len(groups) == depth, f"g_idx has {len(groups)} values, not {depth}")
    order = np.argsort(groups, kind="stable").astype(np.int32)
    if (groups[order] != np.arange(depth) // block).any():
        raise UnsupportedError(
            f"{node.label}: its g_idx does not give {block} terms to each block; quantise the "
            "model without reordering"
        )
    return None if (np.diff(order) == 1).all() else order


@Operator(
    "com.microsoft.MatMulNBits",
    "multiplies",
    static=(1, 2, 3, 4),
    unsupported=lambda node: [*_lacking(node)],
    schema=_PRODUCT,
)
def product(
    node: Node,
    a: Operand,
    b: Operand,
    scale: Operand,
    zero: Operand | None = None,
    g_idx: Operand | None = None,
    bias: Operand | None = None,
) -> Any:
    depth, width, bits = node.attributes["K"], node.attributes["N"], node.attributes.get("bits", 4)
    block, level = _block_size(node), node.choice("accuracy_level", 0, 1, 2, 3, 4)
    node.need(min(depth, width) > 0, f"K is {depth} and N is {width}")
    node.need(
        a.ndim and agree(a.shape[-1], depth), f"A has shape {shown(a.shape)}, but K is {depth}"
    )
    shape, count = node.checked_shape((*a.shape[:-1], width)), ceil_div(depth, block)
    if bias:
        node.need_shape(bias, (width,), "the bias")
    if not b.size:  # That stands for a product that is left out.
        return bias.array.broadcast(shape) if bias else filled(0, a.dtype, shape)

    stored = _rows(node, b, "B", width, count * block * bits // 8)
    zeros: Array | int = 1 << bits - 1
    if zero and zero.dtype is u8:
        packed = _rows(node, zero, "zero_points", width, ceil_div(count * bits, 8))
        zeros = fields(packed, bits)[:, :count]
    elif zero:
        zeros = _rows(node, zero, "zero_points", width, count)
    terms: Any = slice(depth)
    if g_idx and (order := _block_order(node, g_idx, depth, block)) is not None:
        a, terms = taken(node, a, Operand(order), a.ndim - 1), order
    weights = packed_weights(
        lambda part: fields(stored[part], bits)[:, terms],
        (depth, width),
        _rows(node, scale, "scales", width, count),
        zeros,
        bits,
        block,
        rounds=level == _ROUNDS_TO_I8,
    )
    return block_product(node, a, weights, bias)


@Operator(
    "com.microsoft.GatherBlockQuantized",
    "converts",
    static=(0, 2, 3),
    unsupported=lambda node: [*_lacking(node)],
    schema=_LOOKUP,
)
def lookup(
    node: Node, data: Operand, indices: Operand, scale: Operand, zero: Operand | None = None
) -> Any:
    """Unlike Gather, it gives zeros for an index that is out of range."""
    block, bits = _block_size(node), node.attributes.get("bits", 4)
    axis = node.axis_of(data.ndim, node.attributes.get("gather_axis", 0))
    along = node.axis_of(data.ndim, node.attributes.get("quantize_axis", 1))
    node.need(data.size, "its data is empty")
    codes, zeros = node.known(data), node.known(zero) if zero else np.zeros(scale.shape, np.uint8)
    if node.input_types[0] != "uint8":
        bits = 4
    elif zero:
        node.need(zero.ndim == scale.ndim > 0, "its zero points and scales differ in rank")
        codes, zeros = fields(codes, bits), fields(zeros, bits)[..., : scale.shape[-1]]
    else:
        codes, zeros = fields(codes, bits), zeros + (1 << bits - 1)
    counts = tuple(ceil_div(n, block) if a == along else n for a, n in enumerate(codes.shape))
    node.need_shape(scale, counts, "the tensor of scales")
    node.need(zeros.shape == counts, f"its zero points do not suit scales of {shown(counts)}")
    zeros, size = zeros.view(codes.dtype), codes.shape[axis]

    index = indices.array
    places = checked_places(node, Operand(minimum(maximum(index, -size), size - 1)), size)
    if axis != along and is_packable(codes, scale, block, along):
        rows, scales, points = (np.moveaxis(x, along, 1) for x in (codes, node.known(scale), zeros))
        found = looked_up(node, from_codes(rows, scales, points, bits, block), places, axis)
    else:
        standard = replace(node, attributes={"axis": along, "block_size": block})
        real = dequantize(standard, Operand(codes, data.name), scale, Operand(zeros))
        found = taken(node, real if isinstance(real, Operand) else Operand(real), places, axis)
    is_inside = (-size <= index) & (index < size)
    return where(is_inside.reshape(*index.shape, *[1] * (data.ndim - 1 - axis)), found.array, 0.0)
