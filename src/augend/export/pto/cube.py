"""Prints the instructions of the cube (matrix) unit: its moves and products.

Its memories hold matrices in small blocks, which the vendor calls fractals. In a layout's name,
"nd" is row-major; otherwise the letters give the order of the blocks, then of their elements.
A product of one row is a GEMV, which takes its left operand as a plain row.
"""

from __future__ import annotations

from math import prod

from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import Move, Operand, Product, Work
from augend.export.pto.context import (
    Context,
    matrix_shape,
    matrix_strides,
    store_attributes,
    unsupported,
)
from augend.export.pto.text import BLOCK_BYTES, Tile, element
from augend.ir import Index, Window
from augend.numerics.dtypes import DType
from augend.numerics.integers import round_up
from augend.targets.layout import padded_shape

_FRACTAL_ROWS, _FRACTAL_BYTES = 16, 512
_MEMORIES = {"staging": "mat", "left": "left", "right": "right", "accumulators": "acc"}


def _fractal(operand: Operand) -> tuple[int, int]:
    """The shape of the blocks of a product's left or right operand."""
    depth = BLOCK_BYTES // operand.buffer.type.dtype.itemsize
    is_left = operand.buffer.memory.holds == "left"
    return (_FRACTAL_ROWS, depth) if is_left else (depth, _FRACTAL_ROWS)


def _plain_rows(moves: list[Move]) -> set[Buffer]:
    """The buffers of one row that lie on a way from dense elements to L0A, and on no other way."""
    buffers = {operand.buffer for move in moves for operand in move.operands}
    rows = {
        b for b in buffers if b.memory.holds in ("staging", "left") and b.type.shape[-2:-1] == (1,)
    }

    def is_plain(move: Move) -> bool:
        shape = move.target.window.shape
        if move.source.buffer.memory.is_global:
            return shape[-1] == 1 or move.source.strides(shape)[-1] == 1
        return {move.source.buffer, move.target.buffer} <= rows

    while lost := rows & {x.buffer for move in moves if not is_plain(move) for x in move.operands}:
        rows -= lost
    return rows


def _row(tile: Tile, dtype: DType, layout: str) -> Tile:
    """A plain row, which moves in whole fractals. Its buffer is padded to more than that."""
    columns = round_up(tile.valid[1], _FRACTAL_BYTES // dtype.itemsize)
    return tile._replace(shape=(1, columns), layout=layout)


class Cube:
    """`layouts` has the layout of each L1 buffer, which depends on the move that fills it.
    `plain_rows` are the buffers of L1 and L0A that hold the left operands of GEMVs."""

    def __init__(self, context: Context) -> None:
        self.context, self.text = context, context.text
        moves = [work for work in context.program.work.values() if isinstance(work, Move)]
        self.layouts: dict[Buffer, str] = {
            move.source.buffer: "nd" for move in moves if move.target.buffer.memory.holds == "bias"
        }
        self.plain_rows = _plain_rows(moves)
        for move in moves:
            if move.source.buffer.memory.is_global and move.target.buffer.memory.holds == "staging":
                layout = "zn" if self._reading(move)[0] == "dn" else "nz"
                known = self.layouts.setdefault(move.target.buffer, layout)
                if known != layout and (known, layout) != ("nd", "nz"):
                    raise unsupported(move.op, "a buffer that is filled by rows and by columns")

    def print(self, work: Work) -> None:
        if isinstance(work, Product):
            self._product(work)
            return
        assert isinstance(work, Move)
        start, end = (operand.buffer.memory for operand in (work.source, work.target))
        if start.is_global:
            layout, stride = self._reading(work)
            tile = self._whole(work, work.target)
            view = self.text.view(self.context.pointer(work.source), tile.valid, stride, layout)
            self.text.op("tload", tile, view)
        elif end.is_global:
            self._drain(work)
        elif end.holds == "bias":
            self.text.op("tmov", self._whole(work, work.target), self._whole(work, work.source))
        elif start.holds == "staging":
            self._extract(work)
        else:
            raise unsupported(work.op, f"a move from {start.name} to {end.name}", "go through GM")

    def _reading(self, move: Move) -> tuple[str, int]:
        """The layout and stride with which a move reads global memory."""
        shape = move.target.window.shape
        rows, columns = matrix_shape(move, shape)
        down, across = matrix_strides(move.source, shape)
        fabric = self.context.program.target.fabric
        route = fabric.route(move.source.buffer.memory, move.target.buffer.memory)
        assert route is not None
        if route.takes((1, columns), (1, across)) and route.takes((rows, 1), (down, 1)):
            return "nd", down if rows > 1 else columns
        if route.takes((1, rows), (1, down)) and route.takes((columns, 1), (across, 1)):
            return "dn", across
        raise unsupported(move.op, "a move to L1 whose rows and columns are both scattered")

    def _matrix(self, work: Work, operand: Operand) -> tuple[Tile, Index, Index]:
        """The matrix of its buffer that a window lies in, and the window's corner there."""
        buffer, window = operand
        memory, type = buffer.memory, buffer.type
        *outer, rows, columns = shape = (1, 1, *type.shape)[-max(len(type.shape), 2) :]
        starts = (Index(), Index(), *window.starts)[-len(shape) :]
        block = Window.block(window.base, window.starts, window.shape)
        if window.base != type.shape or len(window.shape) > len(type.shape) or window != block:
            raise unsupported(work.op, f"this window of {memory.name}, which is not a plain block")
        padded = padded_shape(memory, type)
        if memory.holds == "bias" or self.layouts.get(buffer) == "nd":
            stored, layout = (1, round_up(columns, _FRACTAL_ROWS)), "nd"
            if rows * prod(outer) > 1 or stored[1] * type.dtype.itemsize > buffer.size:
                raise unsupported(work.op, "a bias that is not a matrix of one row")
        elif len(type.shape) < 2:
            raise unsupported(work.op, f"a buffer of {memory.name} that is not a matrix")
        else:
            stored, layout = (padded[-2], padded[-1]), self._layout(buffer)
        matrix = Window.block(shape, [*starts[:-2], 0, 0], ()).strided()[0] // (rows * columns)
        address = buffer.start + matrix * (prod(stored) * type.dtype.itemsize)
        name = _MEMORIES.get(memory.holds, memory.holds)
        tile = Tile(name, address, element(type.dtype), stored, (rows, columns), layout)
        return tile, starts[-2], starts[-1]

    def _layout(self, buffer: Buffer) -> str:
        tiling = buffer.memory.tiling
        assert tiling is not None
        own = "nz" if tiling.blocks_by_columns else "zn" if tiling.elements_by_columns else "zz"
        return self.layouts.get(buffer, own)

    def _whole(self, work: Work, operand: Operand) -> Tile:
        """The tile of a whole matrix. It is dense, however large its buffer is."""
        tile = self._matrix(work, operand)[0]
        if tile.valid != matrix_shape(work, operand.window.shape):
            raise unsupported(
                work.op, f"this move of part of a matrix in {operand.buffer.memory.name}"
            )
        if operand.buffer in self.plain_rows:
            return _row(
                tile, operand.buffer.type.dtype, tile.layout if tile.memory == "left" else "nd"
            )
        if tile.memory not in ("left", "right"):
            return tile
        return tile._replace(shape=tuple(map(round_up, tile.valid, _fractal(operand))))

    def _extract(self, move: Move) -> None:
        (source, *corner), dense = self._matrix(move, move.source), self._whole(move, move.target)
        item, fractal = move.target.buffer.type.dtype.itemsize, _fractal(move.target)
        transposes, side = (source.layout == "zn") != (dense.memory == "right"), max(fractal)
        units = (side, side) if transposes else fractal
        if not all(map(Index.is_multiple_of, corner, units)) or source.layout == "nd":
            raise unsupported(move.op, f"a cut of L1 that is not at multiples of {units}")
        if move.source.buffer in self.plain_rows:
            # An extract could only start at a whole fractal, so the cut is a tile of its own.
            cut = dense._replace(
                memory="mat", address=source.address + corner[1] * item, layout="nd"
            )
            self.text.extract(dense, cut, Index(), Index())
            return
        shape, valid = list(map(round_up, dense.valid, units)), list(dense.valid)
        # A transposing move writes whole squares. Where that is more than a line of fractals has,
        # it takes one line at a time, and each overwrites the excess of the one before.
        outer = int(dense.layout == "nz")
        step = shape[outer] if shape[1 - outer] == dense.shape[1 - outer] else side
        shape[outer], line_bytes = step, dense.shape[1 - outer] * item

        for first, count in self.text.blocks(dense.valid[outer], step):
            valid[outer], at = count, list(corner)
            at[outer] += first
            address = dense.address + first * line_bytes
            part = dense._replace(address=address, shape=tuple(shape), valid=tuple(valid))
            self.text.extract(part, source, *at)
            if step < dense.valid[outer]:
                self.text.barrier("MTE1")

    def _product(self, product: Product) -> None:
        sums, left, right = (
            self._whole(product, x) for x in (product.target, product.left, product.right)
        )
        phase = product.phase
        after = f"accPhase = #pto<acc_phase {phase.name.lower()}>" if phase else ""
        name = "tgemv" if product.left.buffer in self.plain_rows else "tmatmul"
        if product.start is None:
            self.text.op(name, sums, left, right, after=after)
        elif product.start == product.target:
            self.text.op(f"{name}.acc", sums, sums, left, right, after=after)
        else:
            buffer, columns = product.start.buffer, sums.valid[1]
            bias = self._whole(product, Operand(buffer, Window.whole(buffer.type.shape)))
            across = product.start.strides(sums.valid)[1]
            if bias.valid != (1, columns) or (columns > 1 and across != 1):
                raise unsupported(product.op, "a bias that is not one value for each column")
            self.text.op(f"{name}.bias", sums, left, right, bias, after=after)

    def _drain(self, move: Move) -> None:
        sums = self._whole(move, move.source)
        (rows, columns), (down, across) = sums.valid, matrix_strides(move.target, sums.valid)
        if (columns > 1 and across != 1) or (rows > 1 and down < 1):
            raise unsupported(move.op, "a store from L0C whose rows are not dense")
        if matrix_shape(move, move.target.window.shape) != sums.valid:
            raise unsupported(move.op, "a store that repeats its sums")
        view = self.text.view(self.context.pointer(move.target), sums.valid, down or columns)
        self.text.op("tstore", view, sums, after=store_attributes(move))
        self.text.barrier("FIX")
