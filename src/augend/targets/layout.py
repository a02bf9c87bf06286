"""Where a buffer's elements lie in a memory that stores matrices in blocks."""

from __future__ import annotations

from math import prod

import numpy as np

from augend.ir import Shape, Type
from augend.ir.index import is_dimension
from augend.ir.sizes import most, without_symbols
from augend.numerics.dtypes import Array
from augend.numerics.integers import round_up
from augend.targets.record import Memory, Tiling


def block_of(memory: Memory, type: Type) -> tuple[int, int] | None:
    """The rows and columns of one block, or None where the buffer is plain row-major."""
    tiling = memory.tiling
    if tiling is None or len(type.shape) < 2:
        return None
    sides = [tiling.rows, tiling.columns]
    if tiling.bytes_axis is not None:
        sides[tiling.bytes_axis] //= type.dtype.itemsize
    return sides[0], dict(tiling.columns_by_type).get(type.dtype, sides[1])


def padded_shape(memory: Memory, type: Type) -> Shape:
    block = block_of(memory, type)
    if block is None:
        return type.stored_shape
    if memory.tiling and memory.tiling.in_squares:
        block = max(block), max(block)
    return *type.shape[:-2], *map(round_up, type.shape[-2:], block)


def size_in(memory: Memory, type: Type) -> int:
    """The bytes that a buffer takes, with its padding."""
    if memory.partitions:
        *outer, rows, columns = (1, 1, *type.shape)
        rows, columns = (columns, rows) if memory.holds == "left" else (rows, columns)
        size = prod(outer) * round_up(rows, memory.partitions) * columns * type.dtype.itemsize
        bank = memory.capacity // memory.banks if memory.holds_groups and memory.capacity else 0
        return round_up(size, bank or memory.alignment)
    return round_up(most(prod(padded_shape(memory, type))) * type.dtype.itemsize, memory.alignment)


def element_places(memory: Memory, type: Type) -> Array:
    """The offset of each element of a buffer, in elements."""
    padded, block = padded_shape(memory, type), block_of(memory, type)
    places = np.arange(prod(padded))
    if block is not None and memory.tiling is not None:
        places = _in_blocks(places, padded, block, memory.tiling)
    return np.array(places.reshape(padded)[(*map(slice, type.shape),)])


def _in_blocks(places: Array, padded: Shape, block: tuple[int, int], tiling: Tiling) -> Array:
    # The axes are: the matrix, block row, row within it, block column, column within it.
    sizes = (prod(padded[:-2]), padded[-2] // block[0], block[0], padded[-1] // block[1], block[1])
    outer = (3, 1) if tiling.blocks_by_columns else (1, 3)
    inner = (4, 2) if tiling.elements_by_columns else (2, 4)
    order = (0, *outer, *inner)
    return places.reshape([sizes[axis] for axis in order]).transpose(np.argsort(order))


def bytes_in_a_call(type: Type) -> int:
    """The most that a buffer takes once the dimensions are known. It mentions only those."""
    shape = (without_symbols(n, lambda name: not is_dimension(name)) for n in type.shape)
    return type._replace(shape=tuple(shape)).nbytes
