"""Products with block-scaled weights and lookups of their columns: the ops, and what they mean."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

from augend.ir import Attrs
from augend.ir.block_rules import ROUNDED, encoding_in, parts_in
from augend.lang.arithmetic import cast, elementwise, maximum, minimum, where
from augend.lang.arranging import arange, pad
from augend.lang.packed_weights import Weights
from augend.lang.reductions import reduced
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tile
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.blocks import GROUP, LARGEST_ACTIVATION, PANEL, QUAD, Encoding
from augend.numerics.dtypes import DType, f32, i8, i32, i64


def lookup(matrix: BlockScaled, places: Symbolic) -> Any:
    """The columns at `places` in f32, each as a row. The caller checks that they exist."""
    line = cast(places, i32).reshape(prod(places.shape))
    found = Weights.of(matrix).emit("block_lookup", line, rounds=False)
    return found.reshape(*places.shape, matrix.shape[0])


def whole_blocks(x: Symbolic, encoding: Encoding) -> Any:
    """Activations in f32, with a zero for each row of padding in the weights."""
    extra = encoding.stored_depth(x.shape[1]) - x.shape[1]
    return pad(cast(x, f32), [(0, 0), (0, extra)]) if extra else cast(x, f32)


def round_blocks(x: Symbolic, block: int) -> tuple[Any, Any, Any]:
    """Rounds f32 rows of whole blocks. Gives the i8 values, and each block's scale and sum.

    A block with a NaN or an infinity has such a scale, and zeros, so its products are NaN.
    """
    rows, count = x.shape[0], x.shape[1] // block
    lines = x.reshape(rows * count, block)
    scales = reduced(elementwise("abs", lines), "max", (1,), "max") / float(LARGEST_ACTIVATION)
    # The quotient exceeds the limit only if the scale is subnormal.
    steps = minimum(maximum(lines / scales, -LARGEST_ACTIVATION), LARGEST_ACTIVATION)
    values = cast(steps, i8, saturate=True)
    sums = reduced(cast(values, i32), "add", (1,), "rounded activations")
    return values.reshape(x.shape), scales.reshape(rows, count), sums.reshape(rows, count)


def _counting(count: int) -> Any:
    trace = current()
    if trace.builder.level == "graph":  # A pass cannot declare a constant.
        return Tile(trace.builder.emit("arange", dtype=i32, shape=(count,)))
    return arange(count, None, 1, i32)


def _values(encoding: Encoding, words: Any) -> Any:
    """What the codes stand for, as i32. `words` has the axes (columns, groups, bits)."""
    count, groups, _ = words.shape
    codes: Any = None
    for first, _, width, place in encoding.planes():
        shifts = (_counting(8 // width) * width)[:, None] + _counting(QUAD) * 8
        fields = words[:, :, first : first + width, None, None] >> shifts & (1 << width) - 1
        plane = fields.reshape(count, groups * GROUP)
        codes = plane if codes is None else codes | plane << place
    values = codes
    for code, entry in enumerate(encoding.table):
        values = where(codes == code, entry, values)
    return values


def _per_block(parts: Mapping[str, Any], name: str, blocks: int) -> Any:
    """The scales or the minima in f32, from both their levels."""
    (count, spans), outer = parts[name].shape, cast(parts[name], f32)
    if spans != blocks:
        outer = outer[:, :, None].broadcast((count, spans, blocks // spans)).reshape(count, blocks)
    return outer * cast(parts[f"sub{name}"], f32) if f"sub{name}" in parts else outer


def _steps(encoding: Encoding, parts: Mapping[str, Any]) -> Any:
    """The values less any integer zero point, with the axes (columns, blocks, rows)."""
    values = _values(encoding, parts["codes"])
    values = values.reshape(values.shape[0], values.shape[1] // encoding.block, encoding.block)
    if "zeros" in parts and not parts["zeros"].dtype.is_float:
        return values - cast(parts["zeros"], i32)[:, :, None]
    return values - encoding.zero if encoding.zero else values


def _float_zeros(parts: Mapping[str, Any]) -> Any:
    return cast(parts["zeros"], f32) if "zeros" in parts and parts["zeros"].dtype.is_float else None


def weights(encoding: Encoding, parts: Mapping[str, Any]) -> Any:
    """Columns in f32, each as a row with its padding. Each part has a row for each column."""
    steps = cast(_steps(encoding, parts), f32)
    count, blocks, block = steps.shape
    if (zeros := _float_zeros(parts)) is not None:
        steps = steps - zeros[:, :, None]
    scaled = steps * _per_block(parts, "scales", blocks)[:, :, None]
    if "minima" in parts:
        scaled = scaled - _per_block(parts, "minima", blocks)[:, :, None]
    return scaled.reshape(count, blocks * block)


def by_column(part: Any, count: int) -> Any:
    """The first columns of a packed part, each as a row."""
    last = part.ndim - 1
    rows = part.transpose((0, last, *range(1, last)))
    return rows.reshape(part.shape[0] * PANEL, *part.shape[1:-1])[:count]


def _contract(a: Symbolic, b: Symbolic, dtype: DType, **attrs: Any) -> Any:
    builder = current().builder
    operands = builder.const(0, dtype), a.read(), b.read()
    return Tile(builder.emit("contract", *operands, dtype=dtype, **attrs))


def block_matmul_steps(attrs: Attrs, x: Symbolic, *given: Symbolic) -> Any:
    """Unrounded, it is the ordinary product with the weights in f32.

    Rounded, each block has an exact integer sum. That is multiplied by the weights' scale, and
    then by the activations' scale in a fused multiply-add, in ascending order of the blocks.
    """
    encoding, named, columns = encoding_in(attrs), parts_in(attrs, given), attrs["shape"][1]
    parts = {name: by_column(part, columns) for name, part in named.items() if name not in ROUNDED}
    total = {"name": attrs["name"], "result": attrs.get("result")}
    if not attrs.get("rounds"):
        return _contract(whole_blocks(x, encoding), weights(encoding, parts).T, f32, **total)
    if x.dtype is i8:
        values, row_scales, row_sums = x, *(named[name] for name in ROUNDED)
    else:
        values, row_scales, row_sums = round_blocks(whole_blocks(x, encoding), encoding.block)
    rows, blocks = row_scales.shape
    left = values.reshape(rows, blocks, encoding.block).transpose((1, 0, 2))
    right = _steps(encoding, parts).transpose((1, 2, 0))
    sums = _contract(left, right, i32, name=f"{attrs['name']} blocks")
    terms, totals = cast(sums.transpose((1, 0, 2)), f32), cast(row_sums, f32)[:, :, None]
    if (zeros := _float_zeros(parts)) is not None:
        terms = terms - zeros.T * totals
    terms = terms * _per_block(parts, "scales", blocks).T
    if "minima" in parts:
        terms = terms - _per_block(parts, "minima", blocks).T * totals
    return _contract(row_scales[:, None, :], terms, f32, **total).reshape(rows, columns)


def block_lookup_steps(attrs: Attrs, places: Any, *given: Symbolic) -> Any:
    depth, columns = attrs["shape"]
    if not depth * columns:
        return Tile(current().builder.const(0, f32, (places.shape[0], depth)))
    places = minimum(maximum(places, 0), columns - 1)

    def picked(part: Symbolic) -> Any:
        count = prod(part.shape[1:-1])
        starts = cast(places >> 4, i64) * (count * PANEL) + (places & PANEL - 1)
        spots = cast(starts[:, None] + _counting(count) * PANEL, i32)
        found = current().builder.emit("gather", part.reshape(part.size).read(), spots.read())
        return Tile(found).reshape(places.shape[0], *part.shape[1:-1])

    parts = {name: picked(part) for name, part in parts_in(attrs, given).items()}
    return weights(encoding_in(attrs), parts)[:, :depth]
