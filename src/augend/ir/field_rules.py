"""The type rule and the meaning of `field_matmul`: a `block_matmul` that is laid out for an NPU.

Each part has a first axis for tiles of columns, and a last one for the columns of a tile. The codes
have the axes (tiles, groups, words, rows, columns), as `numerics/fields.py` packs them. Any other
part has a row for each of some equal runs of terms, and holds f16 as u16 if the chip lacks it.
`picks` and `span_picks` only help a kernel to repeat the rows of other parts.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from augend.ir.attributes import Attrs
from augend.ir.block_rules import encoding_in, parts_in
from augend.ir.core import Op, Type
from augend.ir.type_rules import need, tile
from augend.numerics import blocks
from augend.numerics.dtypes import Array, as_dtype, f32
from augend.numerics.fields import Fields
from augend.numerics.floats import rounded


def field_matmul(attrs: Attrs, x: Type, codes: Type, *others: Type) -> Type:
    (terms, columns), fields = attrs["shape"], Fields(attrs["bits"], codes.dtype)
    need(x.dtype is f32 and len(x.shape) == 2, "the activations are f32 rows, not {}", x)
    need(len(others) == 1 + len(attrs.get("extras", ())), "extras must name each further operand")
    need(codes.dtype.is_integer and len(codes.shape) == 5, "the codes cannot be {}", codes)
    tiles, groups, words, rows, width = codes.shape
    covers = tiles * width >= columns and min(groups * fields.in_group * rows, x.shape[1]) >= terms
    need(covers and words == fields.words, "{} cannot hold a matrix of {}", codes, attrs["shape"])
    return tile(f32, (x.shape[0], columns))


def _weights(attrs: Attrs, parts: dict[str, Array]) -> Array:
    words = parts.pop("codes")
    codes = Fields(attrs["bits"], as_dtype(words.dtype)).unpacked(words)
    parts["codes"] = codes.reshape(len(codes), -1, codes.shape[-1])
    depth, each = parts["codes"].shape[1], {}
    for name, part in parts.items():
        rows = np.concatenate(list(part.view(np.float16) if part.dtype == np.uint16 else part), 1).T
        each[name] = rows.repeat(depth // rows.shape[1], 1)
    terms, columns = attrs["shape"]
    weights = blocks.weights_of(encoding_in(attrs)._replace(block=1), blocks.Columns(**each), 1)
    return weights.T[:terms, :columns]


def multiplied(op: Op, indices: Mapping[str, int], x: Array, *given: Array) -> Array:
    """Its kernels add in orders of their own, so this rounds only the whole sum."""
    attrs = op.attrs
    parts = {name: x for name, x in parts_in(attrs, given).items() if not name.endswith("picks")}
    if attrs.get("rounds"):
        lines = x.reshape(-1, attrs["block"])
        limit = np.float32(blocks.LARGEST_ACTIVATION)
        scales = abs(lines).max(1, keepdims=True) / limit
        x = (np.rint(np.nan_to_num(lines / scales)).clip(-limit, limit) * scales).reshape(x.shape)
    factors: Any = x[:, : attrs["shape"][0]], _weights(attrs, parts)
    for dtype in attrs.get("formats", ()):
        factors = [rounded(factor, dtype) for factor in factors]
    return np.asarray(np.matmul(*(factor.astype(np.float64) for factor in factors)), np.float32)
