"""Prints moves between global memory and the vector memory."""

from __future__ import annotations

from contextlib import nullcontext

from augend.check.npu.instructions import AtOffset, Lookup, Move
from augend.export.pto.context import (
    Context,
    matrix_shape,
    matrix_strides,
    store_attributes,
    unsupported,
)
from augend.export.pto.scalar import Scalar
from augend.export.pto.text import BLOCK_BYTES, Pointer, Tile, pitch
from augend.ir import Index
from augend.numerics.dtypes import as_dtype, i32


def transfer(context: Context, move: Move) -> None:
    """A plan's move is one instruction. One written by hand may have rows that a DMA cannot take
    at once, or gaps within them."""
    is_load = move.source.buffer.memory.is_global
    far, near = (move.source, move.target) if is_load else (move.target, move.source)
    shape, dtype = move.target.window.shape, near.buffer.type.dtype
    (rows, columns), (down, across) = matrix_shape(move, shape), matrix_strides(far, shape)
    tile = context.vector_tile(move, near, dtype)
    most = context.program.target.fabric.largest_extent
    if tile.valid[1] != columns:
        raise unsupported(move.op, "a move that repeats a column")
    if isinstance(move, Lookup):
        _look_up(context, move, tile)
    elif (columns == 1 or across == 1) and (
        rows == 1 or (tile.valid[0] == rows <= most and down >= columns)
    ):
        _copy(context, move, tile, context.pointer(far), max(down, columns))
    else:
        with context.text.repeat(rows) as row:
            line, start = _row(tile, row, dtype.itemsize), context.pointer(far).plus(row * down)
            if columns == 1 or across == 1:
                _copy(context, move, line, start, columns)
            else:
                _scattered(context, move, line, start, across)


def transfer_at_offset(context: Context, work: AtOffset) -> None:
    """The scalar unit reads the offset when the move's pipe has come this far."""
    text, numbers = context.text, context.vector_tile(work, work.number, i32)
    with text.on_scalar_unit(work.queue.spec.name.rpartition(".")[2]):
        number = Scalar(text, text.get(numbers, Index()), "i32").to("extsi", "i64")
    first, last = work.offset.limits
    text.bind(work.offset, text.index(number.as_index(last)), first, last)
    assert isinstance(work.plain, Move)
    is_inside = work.writes and number.clamped(first, last).equals(number)
    with text.region(f"scf.if {is_inside.name}") if is_inside else nullcontext():
        transfer(context, work.plain)


def _row(tile: Tile, row: Index, itemsize: int) -> Tile:
    """A tile of one row stands for every row."""
    address = tile.address + row * (tile.shape[1] * itemsize * (tile.valid[0] > 1))
    return tile._replace(address=address, shape=(1, tile.shape[1]), valid=(1, tile.valid[1]))


def _copy(context: Context, move: Move, tile: Tile, pointer: Pointer, stride: int) -> None:
    view = context.text.view(pointer, tile.valid, stride)
    tile = tile._replace(element=pointer.element)
    if move.source.buffer.memory.is_global:
        context.text.op("tload", tile, view)
    else:
        context.text.op("tstore", view, tile, after=store_attributes(move))
        context.text.barrier("MTE3")


def _look_up(context: Context, move: Lookup, tile: Tile) -> None:
    """The scalar unit reads each row's number and starts its move. pto-isa's `mgather` does the
    same on A2, but uses events that a plan may hold."""
    text, table = context.text, move.table
    last, down = table.window.shape[0] - 1, matrix_strides(table, table.window.shape)[0]
    numbers = context.vector_tile(move, move.rows, i32)
    with text.on_scalar_unit("MTE2"), text.repeat(tile.valid[0]) as row:
        number = Scalar(text, text.get(numbers, row * numbers.shape[1]), "i32").to("extsi", "i64")
        start = context.pointer(table).plus(number.as_index(last) * down)
        _copy(
            context, move, _row(tile, row, table.buffer.type.dtype.itemsize), start, tile.valid[1]
        )


def _scattered(context: Context, move: Move, line: Tile, start: Pointer, step: int) -> None:
    """A move pads each element to a whole block, so the scalar unit packs them."""
    text, dtype = context.text, move.target.buffer.type.dtype
    (scratch, capacity), is_load = context.scratch(move), move.source.buffer.memory.is_global
    bits = as_dtype(f"i{dtype.bits}")
    text.barrier()
    for first, count in text.blocks(line.valid[1], capacity // BLOCK_BYTES):
        lowest = start.plus((first + (count - 1) * (step < 0)) * step)
        spread = Tile.vector(scratch, dtype, count if step else 1, 1)
        if is_load:
            _copy(context, move, spread, lowest, abs(step) or 1)
        text.barrier()
        with text.repeat(count) as number:
            block = number if step > 0 else (number * -1 + (count - 1)) * (step < 0)
            ends = [
                (spread._replace(element=bits.name), block * pitch(1, bits)),
                (line._replace(element=bits.name), first + number),
            ]
            source, target = ends if is_load else ends[::-1]
            text.set(*target, text.get(*source))
        text.barrier()
        if not is_load:
            _copy(context, move, spread, lowest, abs(step))
            text.barrier()
