"""Addresses a window's elements in NKI's tensors, a piece of at most 128 partitions at a time.

A matrix on the chip is cut into slabs of 128 rows, which lie side by side in the partitions. A left
operand is stored transposed. For `double_row`, even and odd terms have slabs of their own.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import NamedTuple

from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import Operand
from augend.export.nki.text import Text, host_type, type_text
from augend.ir import ONE, ZERO, Index, Shape, Type, Value
from augend.numerics.dtypes import DType, i64, tf32
from augend.numerics.integers import ceil_div

PARTITIONS = 128
LIMBS = 4
"""An i64 is stored as this many u16."""


class Piece(NamedTuple):
    """`rows` by `columns` elements of a tile of `shape`, from `corner`. Rows take partitions."""

    shape: Shape
    corner: tuple[Index, ...]
    rows: Index
    columns: Index
    is_transposed: bool = False

    @property
    def extents(self) -> str:
        return f"({self.rows}, {self.columns})"


class Strided(NamedTuple):
    """A piece's offset and strides, in elements of a row-major buffer."""

    first: Index
    row_stride: int
    column_stride: int


def as_matrix(shape: Shape) -> Shape:
    return (1, 1, *shape)[-max(len(shape), 2) :]


def hbm_shape(type: Type) -> Shape:
    """A tensor has one to five axes."""
    shape = (*type.shape, LIMBS) if type.dtype is i64 else type.shape or (1,)
    return shape if len(shape) <= 5 else (prod(shape[:-4]), *shape[-4:])


def hbm_text(type: Type, name: str = "") -> str:
    """With a `name`, the cores share it. The host has no tf32, so HBM holds that as f32."""
    memory = f'shared_hbm, name="{name}"' if name else "private_hbm"
    dtype = host_type(type.dtype)
    return f"nl.ndarray(shape={hbm_shape(type)}, dtype=nl.{dtype}, buffer=nl.{memory})"


def tile_text(shape: tuple[Index | int, ...], dtype: DType, memory: str = "sbuf") -> str:
    shape = (*shape, LIMBS) if dtype is i64 else shape
    return f"nl.ndarray(shape={shape}, dtype={type_text(dtype)}, buffer=nl.{memory})"


@contextmanager
def pieces(
    text: Text, shape: Shape, most: tuple[int, int], is_transposed: bool = False
) -> Iterator[Piece]:
    """Loops over a tile in pieces of at `most` so many rows and columns."""
    shape, order = as_matrix(shape), -1 if is_transposed else 1
    height, width = shape[-2:][::order]
    with ExitStack() as loops:
        outer = [loops.enter_context(text.in_runs("m", n, 1))[0] for n in shape[:-2]]
        top, rows = loops.enter_context(text.in_runs("p", height, most[0]))
        left, columns = loops.enter_context(text.in_runs("f", width, most[1]))
        yield Piece(shape, (*outer, *(top, left)[::order]), rows, columns, is_transposed)


def is_left(buffer: Buffer) -> bool:
    return buffer.memory.holds == "left"


class Places:
    """`names` has each buffer's name in the text, and `indices` each loop index's expression."""

    def __init__(self, text: Text, paired: set[Buffer]) -> None:
        self.text, self.paired = text, paired
        self.names: dict[Value, str] = {}
        self.indices: dict[str, Index] = {}

    def index(self, index: Index) -> Index:
        return index.substitute(self.indices)

    def _tile_shape(self, buffer: Buffer) -> tuple[int, int, int]:
        """Partitions, slabs, and the elements of each."""
        *outer, rows, columns = as_matrix(buffer.type.shape)
        rows, columns = (columns, rows) if is_left(buffer) else (rows, columns)
        parts = 2 if buffer in self.paired else 1
        rows = ceil_div(rows, parts)
        return min(rows, PARTITIONS), prod(outer) * ceil_div(rows, PARTITIONS) * parts, columns

    def declare(self, buffer: Buffer, is_shared: bool = False) -> None:
        if buffer.memory.is_global:
            name = self.names[buffer.value] = self.text.new_name("hbm")
            self.text.line(f"{name} = {hbm_text(buffer.type, name * is_shared)}")
            return
        partitions, slabs, columns = self._tile_shape(buffer)
        shape = (partitions, slabs, columns) if slabs > 1 else (partitions, columns)
        memory = "psum" if buffer.memory.holds == "accumulators" else "sbuf"
        self.names[buffer.value] = self.text.let(
            memory, tile_text(shape, buffer.type.dtype, memory)
        )

    def strided(self, operand: Operand, piece: Piece) -> Strided:
        offset, strides = operand.window.broadcast(piece.shape).strided()
        first = self.index(offset)
        for start, stride in zip(piece.corner, strides, strict=True):
            first += start * stride
        row_stride, column_stride = strides[-2:][:: -1 if piece.is_transposed else 1]
        return Strided(
            first, row_stride * (piece.rows != ONE), column_stride * (piece.columns != ONE)
        )

    def in_hbm(self, buffer: Buffer, strided: Strided, piece: Piece, copy: str = "") -> str:
        """The piece as an access pattern of the buffer, or of a `copy` of it."""
        name, dtype = copy or self.names[buffer.value], buffer.type.dtype
        unit = LIMBS if dtype is i64 else 1
        row_stride = strided.row_stride if piece.rows != ONE else 1
        column_stride = strided.column_stride if piece.columns != ONE else 1
        pattern = [[row_stride * unit, piece.rows], [column_stride * unit, piece.columns]]
        pattern += [[1, LIMBS]] * (dtype is i64)
        viewed = f", dtype={type_text(dtype)}" * (dtype is tf32)
        return f"{name}.ap(pattern={pattern}, offset={strided.first * unit}{viewed})"

    def _divided(self, index: Index, divisor: int) -> tuple[Index, Index]:
        whole = (index // divisor).simplify(self.text.ranges) if divisor > 1 else index
        return whole, (index - whole * divisor).simplify(self.text.ranges)

    def on_chip(
        self, buffer: Buffer, strided: Strided, piece: Piece, by_dma: bool = False
    ) -> str | None:
        """The piece as a slice, if it is one. Only a DMA can start at any partition."""
        *_, height, width = as_matrix(buffer.type.shape)
        row, column = self._divided(strided.first, width)
        matrix, row = self._divided(row, height)
        pitches = width, 1
        if is_left(buffer):
            row, column, height, width, pitches = column, row, width, height, (1, width)
        slab, top = self._divided(row, PARTITIONS)
        step, askew = divmod(strided.column_stride, pitches[1])
        step = step if piece.columns != ONE else 1
        stop = column + (piece.columns - 1) * step + 1
        has_adjacent_rows = piece.rows == ONE or strided.row_stride == pitches[0]
        is_slice = has_adjacent_rows and step > 0 and not askew
        ends = (row + piece.rows, height), (top + piece.rows, PARTITIONS), (stop, width)
        if not (is_slice and all(self._stays_within(*pair) for pair in ends)):
            return None
        if buffer in self.paired or not (by_dma or top == ZERO):
            return None
        slab += matrix * ceil_div(height, PARTITIONS)
        columns = f"{column}:{stop}" + f":{step}" * (step > 1)
        return self.sliced(buffer, f"{top}:{top + piece.rows}", str(slab), columns)

    def sliced(self, buffer: Buffer, rows: str, slab: str, columns: str) -> str:
        partitions, slabs, width = self._tile_shape(buffer)
        name, keys = self.names[buffer.value], [rows, slab, columns]
        if slabs == 1 and (rows, columns) == (f"0:{partitions}", f"0:{width}"):
            return name
        keys = keys if slabs > 1 else keys[::2]
        return f"{name}[{', '.join([*keys, ':'] if buffer.type.dtype is i64 else keys)}]"

    def _stays_within(self, end: Index, limit: int) -> bool:
        """Whether `end <= limit`. Either side of a minimum in `end` bounds it from above."""
        candidates = [end]
        for atom, factor in end.terms:
            if not isinstance(atom, str) and atom.kind == "min" and factor > 0:
                rest = end - Index(0, {atom: factor})
                candidates += [rest + side * factor for side in (atom.left, atom.right)]
        return any(each.bounds(self.text.ranges)[1] <= limit for each in candidates)
