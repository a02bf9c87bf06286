"""The loads, constants and indices of one vector instruction, as NKI's operands."""

from __future__ import annotations

from augend.check.npu.instructions import Operand, Vector
from augend.export.nki.moves import through_hbm
from augend.export.nki.places import Piece, Places
from augend.export.nki.text import float_text, type_text
from augend.ir import ONE, ZERO, Index, Op, Value
from augend.numerics.dtypes import f32, i32, i64


def to_limbs(number: int, count: int) -> list[int]:
    """An integer as `count` 16-bit limbs in two's complement, the lowest first."""
    return [number >> 16 * k & 0xFFFF for k in range(count)]


class Operands:
    """Prints the operands of a vector `instruction` as NKI expressions.

    An instruction takes at most 128 rows, so a tile is cut up, and `piece` is the block of it that
    is being printed. `places` gives the NKI tensor and slice that hold a block of a buffer.
    """

    def __init__(self, places: Places, instruction: Vector, piece: Piece) -> None:
        self.places, self.instruction, self.piece = places, instruction, piece
        self.text = places.text

    def number(self, value: Value) -> str | None:
        """The number that fills the tile, if it is known when the kernel is compiled."""
        if (op := value.made_by("index")) is not None:
            return str(self.places.index(op.index))
        if (op := value.made_by("const")) is None:
            return None
        number = value.dtype.numpy.type(op.number)
        return float_text(float(number)) if value.dtype.is_float else str(int(number))

    def scalar(self, value: Value) -> str | None:
        """A float, or an f32 for each partition, as `tensor_scalar` takes them."""
        if (number := self.number(value)) is not None:
            if value.dtype.is_float:
                return number
            return f"{number}.0" if value.made_by("const") else f"float({number})"
        operand = self.instruction.loads.get(value)
        if operand is None or value.dtype is not f32 or self.piece.columns == ONE:
            return None
        strided = self.places.strided(operand, self.piece)
        if strided.column_stride:
            return None
        return self.places.on_chip(operand.buffer, strided, self.piece._replace(columns=ONE))

    def is_in_psum(self, value: Value) -> bool:
        operand = self.instruction.loads.get(value)
        return operand is not None and operand.buffer.memory.holds == "accumulators"

    def tile(self, value: Value) -> str:
        if (number := self.number(value)) is None:
            return self.loaded(self.instruction.loads[value], self.piece)
        dtype = i32 if value.dtype is i64 else value.dtype
        return f"tiles.full({self.piece.extents}, {number}, {type_text(dtype)})"

    def limbs(self, value: Value, count: int) -> str:
        if (op := value.made_by("const")) is not None:
            return f"limbs.constant({self.piece.extents}, {to_limbs(int(op.number), count)})"
        return f"limbs.split({self.tile(value)}, {count})"

    def loaded(self, operand: Operand, piece: Piece) -> str:
        """A load. An axis of stride 0 is read once, and then broadcast."""
        strided, (rows, columns) = self.places.strided(operand, piece), (piece.rows, piece.columns)
        unbroadcast = piece._replace(
            rows=rows if strided.row_stride else ONE,
            columns=columns if strided.column_stride else ONE,
        )
        view = self.places.on_chip(operand.buffer, strided, unbroadcast)
        if view is None:
            return through_hbm(self.places, self.instruction.op, operand, piece)
        if unbroadcast.rows != rows:
            view = f"tiles.spread({view}, {rows})"
        return view if unbroadcast.columns == columns else f"{view}.broadcast(1, {columns})"

    def table(self, gather: Op) -> str:
        """A gather's table, in one partition."""
        table = gather.operands[0]
        row = Piece((1, *table.shape), (ZERO, ZERO), ONE, Index(table.shape[0]))
        return Operands(self.places, self.instruction, row).tile(table)
