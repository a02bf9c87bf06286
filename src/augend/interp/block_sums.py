"""A product with block-scaled weights in f64, and the integer sums of its blocks, to measure it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from augend.interp.shadows import Wide
from augend.ir import Op
from augend.ir.block_rules import encoding_of, parts_in
from augend.numerics import blocks
from augend.numerics.blocks import LARGEST_ACTIVATION, PANEL, Columns, Encoding
from augend.numerics.dtypes import Array

_AT_A_TIME = 1 << 21


def reference(
    op: Op, x: Array, real: Array, packed: Sequence[Array]
) -> tuple[Wide, dict[str, Array]]:
    """The sums, with what their bound is relative to, and the extremes of any integer sums.

    `real` is `x` in f64, as it was before any auto-cast.
    """
    encoding, parts, (depth, count) = encoding_of(op), parts_in(op.attrs, packed), op.attrs["shape"]
    wide = Wide(*np.zeros((2, len(x), count)))
    if not x.size:
        return wide, {}
    stored, rounds, extremes = encoding.stored_depth(depth), op.attrs.get("rounds"), list[float]()
    span, lines = stored // parts["scales"].shape[1], _in_blocks(x, encoding).astype(np.float32)
    steps = np.nan_to_num(np.rint(lines / (abs(lines).max(2, keepdims=True) / LARGEST_ACTIVATION)))
    steps = steps.clip(-LARGEST_ACTIVATION, LARGEST_ACTIVATION).astype(np.float64)
    sizes = abs(real)
    if rounds:
        sizes = _in_blocks(sizes, encoding).max(axis=2).repeat(encoding.block, 1)[:, :depth]
    panels = _AT_A_TIME // (PANEL * stored * max(len(x) // encoding.block, 1)) + 1
    for first in range(0, len(parts["codes"]), panels):
        own = slice(first * PANEL, min((first + panels) * PANEL, count))
        some = {name: part[first : first + panels] for name, part in parts.items()}
        columns = blocks.unpacked(encoding, some, (depth, own.stop - own.start))
        weights = blocks.weights_of(encoding, columns, span)
        weight_sizes = _sizes_by_part(encoding, columns, span) if rounds else abs(weights)
        wide.total[:, own] = real @ weights.T
        wide.size[:, own] = sizes @ weight_sizes.T
        if rounds:
            values = _in_blocks(_integers(encoding, columns, span), encoding)
            sums = steps.transpose(1, 0, 2) @ values.transpose(1, 2, 0)
            extremes += sums.min(), sums.max()
    return wide, {"blocks": np.array(extremes, np.int64)} if rounds else {}


def _in_blocks(rows: Array, encoding: Encoding) -> Array:
    whole = np.pad(rows, ((0, 0), (0, -rows.shape[1] % encoding.block)))
    return whole.reshape(len(rows), -1, encoding.block)


def _has_float_zeros(columns: Columns) -> bool:
    return columns.zeros is not None and columns.zeros.dtype != np.uint8


def _integers(encoding: Encoding, columns: Columns, span: int) -> Array:
    zeros = None if _has_float_zeros(columns) else columns.zeros
    return blocks.weights_of(
        encoding, Columns(columns.codes, np.ones(columns.scales.shape), zeros), span
    )


def _sizes_by_part(encoding: Encoding, columns: Columns, span: int) -> Array:
    """Float zero points and minima have sums of their own, so they count as further terms."""
    if _has_float_zeros(columns):
        columns = columns._replace(zeros=-abs(np.asarray(columns.zeros)))
    scaled = columns._replace(minima=None, subminima=None)
    minima = columns._replace(scales=np.zeros_like(columns.scales))
    first, second = (abs(blocks.weights_of(encoding, part, span)) for part in (scaled, minima))
    return first + second
