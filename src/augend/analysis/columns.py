"""Spares range analysis a visit to each block of a constant's columns.

Each iteration has its own block of the weights, and NumPy is slow at small blocks. If no op mixes
columns, the blocks can lie side by side, as one wide tile that has the same bounds as they do.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from math import prod

import numpy as np

from augend.ir import Function, Op, Shape, Value
from augend.ir.index import variables
from augend.ir.sizes import is_dynamic, most
from augend.numerics.dtypes import Array
from augend.numerics.intervals import Interval

FEW_ELEMENTS = 1024
_MOST_ELEMENTS = 1 << 19
"""Of the wide tile, so that it stays in a cache."""


def needing_only_a_hull(function: Function) -> set[Value]:
    """The buffers of integers that are read only as whole tables, as block-scaled weights, or by
    a kernel's steps that wrap anyway.

    Nothing needs a range for each of their elements, which would take more memory than they do.
    """
    whole, others, loaded = set[Value](), set[Value](), dict[Value, Value]()
    ops = function.body.walk()
    clamped = {op.operands[0] for op in ops if op.name == "cast" and "limits" in op.attrs}
    for op in ops:
        if op.name == "load" and op.result.dtype.is_integer:
            loaded[op.result] = op.operands[0]
        for place, value in enumerate(op.operands):
            if (buffer := loaded.get(value)) is None:
                continue
            widens = op.name == "cast" and op.result.dtype.holds(value.dtype.min, value.dtype.max)
            if widens or op.name == "view":
                loaded[op.result] = buffer
                continue
            is_table = (op.name, place) == ("gather", 0) and value.shape == (prod(buffer.shape),)
            wraps = op.name == "map" and op.attrs.get("wrap") and function.level == "tile"
            wraps = wraps and (most(prod(buffer.shape)) > FEW_ELEMENTS or op.result in clamped)
            (whole if is_table or wraps or op.name == "block_matmul" else others).add(buffer)
    unpacking = (top for top in function.body.ops if any("unpacks" in x.attrs for x in top.walk()))
    packed = {op.operands[0] for top in unpacking for op in top.walk() if op.name == "load"}
    return (whole - others) | (packed & others)


def most_abreast(
    loop: Op, index: str, constants: Container[Value], by_element: Container[Value]
) -> int:
    """How many iterations may lie side by side. Values in `by_element` have arrays as bounds."""
    ops = loop.blocks[0].walk()
    loads = [op for op in ops if op.name == "load" and op.operands[0] in constants]
    loads = [op for op in loads if not op.result.dtype.is_float]
    if loop.results or not any(index in variables(*op.window.starts) for op in loads):
        return 1
    shapes = [(*op.window.distinct_shape[:-1], *op.result.shape[-1:]) for op in loads]
    is_plain = all(shape and not is_dynamic(*shape) and 0 not in shape for shape in shapes)
    if not is_plain or len({shape[-1] for shape in shapes}) != 1:
        return 1
    inside = {v for op in ops for v in (*op.results, *(p for b in op.blocks for p in b.params))}
    read = {op.operands[0] for op in ops if op.name == "load"}

    def is_wide(value: Value) -> bool:
        return value in by_element and not value.dtype.is_float and value.type.kind != "buffer"

    for op in ops:
        if (op.blocks or op.name == "index") and index in variables(*op.own_indices()):
            return 1
        given = (*op.operands, *(value for block in op.blocks for value in block.yields))
        if wide := set(filter(is_wide, given)):
            is_read_back = op.name == "store" and op.operands[0] in read
            if is_read_back or not wide <= inside or not _keeps_columns_apart(op, wide):
                return 1
    return _MOST_ELEMENTS // max(map(prod, shapes))


def _keeps_columns_apart(op: Op, wide: set[Value]) -> bool:
    """Whether the bounds of each column come from that column alone."""
    if op.name == "mma":
        return wide.isdisjoint(op.operands[1::2])  # The left operand, and its zero point.
    if op.name == "map" and op.attrs["fn"] not in ("add", "sub", "mul", "min", "max"):
        return False
    return bool(op.blocks) or op.name in ("map", "cast", "rescale", "acc", "drain", "store")


def side_by_side(blocks: Sequence[Interval], shape: Shape) -> Interval:
    """The bounds of tiles of one shape, as those of one wide tile."""
    if len(blocks) == 1:
        return blocks[0]

    def joined(bounds: list[Array]) -> Array:
        wide = (*bounds[0].shape[:-1], shape[-1])
        whole = [x if x.shape == wide else np.broadcast_to(x, wide) for x in bounds]
        return np.concatenate(whole, axis=-1)

    low = joined([block.low for block in blocks])
    return Interval(low, low if blocks[0].is_point else joined([block.high for block in blocks]))
