"""Addresses a window's elements in NKI's tensors, one instruction's piece at a time.

A matrix on the chip is a tile of three axes: partitions, slabs and elements. With one slab it has
two. `targets/partitions.py` has decided the pieces, so each of them is a slice.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from math import prod
from typing import NamedTuple

from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import Operand
from augend.export.nki.text import Text, host_type, type_text
from augend.ir import ONE, ZERO, Index, Shape, Type, Value
from augend.numerics.dtypes import DType, i64, tf32
from augend.numerics.integers import ceil_div
from augend.targets.partitions import Pieces, as_matrix, is_stored_transposed

PARTITIONS = 128


class Piece(NamedTuple):
    """`rows` by `columns` elements of a tile of `shape`, from `corner`, in each of some `slabs`.

    Rows take partitions. If it `is_flipped`, they are the tile's last axis.
    """

    shape: Shape
    corner: tuple[Index, ...]
    rows: Index
    columns: Index
    is_flipped: bool = False
    slabs: int = 1

    def flipped(self) -> Piece:
        """The same elements, for a buffer that has them the other way round."""
        return self._replace(rows=self.columns, columns=self.rows, is_flipped=not self.is_flipped)


def cut(text: Text, pieces: Pieces) -> Iterator[Piece]:
    """Opens the loops over a tile's pieces. What is printed for each piece stands inside them."""
    (height, width), flip = pieces.extents, pieces.is_flipped
    with ExitStack() as loops:
        outer = [loops.enter_context(text.in_runs("m", n, 1))[0] for n in pieces.shape[:-2]]
        if pieces.joins_slabs:
            slabs, rest = divmod(height, PARTITIONS)
            runs = [(ZERO, Index(PARTITIONS), slabs), (Index(height - rest), Index(rest), 1)]
        else:
            runs = [(*loops.enter_context(text.in_runs("p", height, pieces.rows)), 1)]
        left, columns = loops.enter_context(text.in_runs("f", width, pieces.columns))
        for top, rows, slabs in (run for run in runs if run[1] != ZERO):
            corner = *outer, *((left, top) if flip else (top, left))
            yield Piece(pieces.shape, corner, rows, columns, flip, slabs)


def hbm_shape(type: Type) -> Shape:
    """A tensor has one to five axes. The host passes an i64 as four u16."""
    shape = (*type.shape, 4) if type.dtype is i64 else type.shape or (1,)
    return shape if len(shape) <= 5 else (prod(shape[:-4]), *shape[-4:])


def hbm_text(type: Type, name: str = "") -> str:
    """With a `name`, the cores share it. The host has no tf32, so HBM holds that as f32."""
    memory = f'shared_hbm, name="{name}"' if name else "private_hbm"
    dtype = host_type(type.dtype)
    return f"nl.ndarray(shape={hbm_shape(type)}, dtype=nl.{dtype}, buffer=nl.{memory})"


def tile_text(shape: Shape, dtype: DType, memory: str = "sbuf") -> str:
    """An i64 is two i32."""
    shape = (*shape, 2) if dtype is i64 else shape
    return f"nl.ndarray(shape={shape}, dtype={type_text(dtype)}, buffer=nl.{memory})"


def _tile_shape(buffer: Buffer) -> tuple[int, int, int]:
    """Partitions, slabs, and the elements of each."""
    *outer, rows, columns = as_matrix(buffer.type.shape)
    rows, columns = (columns, rows) if is_stored_transposed(buffer.memory) else (rows, columns)
    return min(rows, PARTITIONS), prod(outer) * ceil_div(rows, PARTITIONS), columns


class Places:
    """`names` has each buffer's name in the text, and `indices` each loop index's expression."""

    def __init__(self, text: Text) -> None:
        self.text = text
        self.names: dict[Value, str] = {}
        self.indices: dict[str, Index] = {}

    def index(self, index: Index) -> Index:
        return index.substitute(self.indices)

    def declare(self, buffer: Buffer, is_shared: bool = False) -> None:
        if buffer.memory.is_global:
            name = self.names[buffer.value] = self.text.new_name("hbm")
            self.text.line(f"{name} = {hbm_text(buffer.type, name * is_shared)}")
            return
        partitions, slabs, columns = _tile_shape(buffer)
        shape = (partitions, slabs, columns) if slabs > 1 else (partitions, columns)
        memory = "psum" if buffer.memory.holds == "accumulators" else "sbuf"
        name = self.names[buffer.value] = self.text.new_name(memory)
        self.text.line(f"{name} = {tile_text(shape, buffer.type.dtype, memory)}")

    def _strided(self, operand: Operand, piece: Piece) -> tuple[Index, int, int]:
        """A piece's offset, and the strides of its rows and columns, in a row-major buffer."""
        offset, strides = operand.window.broadcast(piece.shape).strided()
        first = self.index(offset)
        for start, stride in zip(piece.corner, strides, strict=True):
            first += start * stride
        down, across = strides[-2:][:: -1 if piece.is_flipped else 1]
        return first, down if piece.rows != ONE else 1, across if piece.columns != ONE else 1

    def in_hbm(
        self,
        operand: Operand,
        piece: Piece,
        transposed: bool = False,
        by: str = "",
        shape: Shape = (),
        pitch: int = 0,
    ) -> str:
        """The piece as an access pattern. `by` makes it indirect, in the tensor or that `shape`.

        An indirect pattern cannot change the size of the tensor's elements. Row numbers count in
        the table's `pitch`, even if there is only one.
        """
        (first, down, across), dtype = self._strided(operand, piece), operand.buffer.type.dtype
        down = pitch or down
        slabs = [(down * PARTITIONS, piece.slabs)] * (piece.slabs > 1)
        axes = [(down, piece.rows), *slabs, (across, piece.columns)][:: -1 if transposed else 1]
        words = 1 if dtype is not i64 else 4 if by else 2
        pattern = [[step * words, count] for step, count in axes] + [[1, words]] * (words > 1)
        more = f", dtype={type_text(dtype)}" * (dtype is tf32 or words == 2) + f", {by}" * bool(by)
        name = self.names[operand.buffer.value]
        name += f".reshape({(*shape[:-1], shape[-1] * words)})" if shape else ""
        return f"{name}.ap(pattern={pattern}, offset={first * words}{more})"

    def _divided(self, index: Index, divisor: int) -> tuple[Index, Index]:
        whole = (index // divisor).simplify(self.text.ranges) if divisor > 1 else index
        return whole, (index - whole * divisor).simplify(self.text.ranges)

    def on_chip(self, operand: Operand, piece: Piece, viewed: str = "", word: str = ":") -> str:
        """The piece as a slice, perhaps `viewed` as another type. Of an i64, it takes `word`."""
        buffer, (first, _, step) = operand.buffer, self._strided(operand, piece)
        *_, height, width = as_matrix(buffer.type.shape)
        row, column = self._divided(first, width)
        matrix, row = self._divided(row, height)
        if is_stored_transposed(buffer.memory):
            row, column, height, step = column, row, width, ceil_div(step, width)
        slab, top = self._divided(row, PARTITIONS)
        slab += matrix * ceil_div(height, PARTITIONS)
        partitions, slabs, length = _tile_shape(buffer)
        keys = [
            _slice(top, piece.rows, 1, partitions),
            *[str(slab) if piece.slabs == 1 else _slice(slab, piece.slabs, 1, slabs)] * (slabs > 1),
            _slice(column, piece.columns if step else ONE, step or 1, length),
            *[word] * (buffer.type.dtype is i64),
        ]
        text = self.names[buffer.value] + f".view({viewed})" * bool(viewed)
        text += f"[{', '.join(keys)}]" * (set(keys) != {":"})
        return text if step else f"{text}.broadcast({1 + (piece.slabs > 1)}, {piece.columns})"


def _slice(start: Index, count: Index | int, step: int, extent: int) -> str:
    stop = start + (Index.of(count) - 1) * step + 1
    is_whole = (start, stop, step) == (ZERO, Index(extent), 1)
    return ":" if is_whole else f"{start}:{stop}" + f":{step}" * (step > 1)
