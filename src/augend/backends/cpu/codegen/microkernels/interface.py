"""The interface of a microkernel, which computes one register block of a product.

To add a way to multiply, give the target's record an `Instruction` for it, subclass `Microkernel`
in a file of its own, and list the class in `MICROKERNELS`. `backends.instructions` picks the
instruction from the record's types and costs. The passes then cut the product to its `block`,
convert both operands to its types, take out the zero points, and call `pack`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from math import gcd
from typing import ClassVar, TypeAlias

from augend.backends.cpu.codegen.code import Reg
from augend.backends.cpu.codegen.elementwise import SIDE_BY_SIDE, is_routine
from augend.backends.cpu.codegen.nests import in_steps
from augend.backends.cpu.codegen.tiles import Patch, Tiles
from augend.backends.cpu.codegen.vectors import element, joined, vector
from augend.ir import Builder, Index, Op, Panel, Value
from augend.ir.expressions import initial_value, tree
from augend.ir.sizes import is_dynamic, most, smaller
from augend.numerics.elementary import ROUTINES
from augend.numerics.floats import computed_in
from augend.targets.record import Instruction

Grid: TypeAlias = list[list[Reg]]
"""A block of sums: for each row, its vectors from left to right. Spare lanes hold anything."""

_LONGEST_UNROLLED_EPILOGUE = 6
_OPS_IN_A_RESCALE = 8


class Microkernel(ABC):
    """Emits a store of an `mma`. The initial value and the epilogue are the same for all."""

    reads_unpacked: ClassVar[bool] = False
    """Whether `b` may come as it lies, or narrower than the instruction's type, where that pays."""
    folds_rows: ClassVar[bool] = False
    """Whether `dots.multiply_add` can sum the rows of `a`. If not, `a` is multiplied by ones."""
    flags_panels: ClassVar[bool] = False
    """Whether it needs to know which panels of `b` have a subnormal."""

    def __init__(self, tiles: Tiles, store: Op, mma: Op, instruction: Instruction) -> None:
        self.tiles, self.code, self.store, self.mma = tiles, tiles.code, store, mma
        self.instruction, self.lanes = instruction, instruction.rows * instruction.columns
        self.rows, self.columns = map(most, mma.result.shape)
        """Plain numbers. Where the rows vary, `accumulate` is called for each number of them."""
        *self.stack, _, self.depth = mma.operands[1].shape
        self.lefts = range(0, self.columns, self.lanes)
        """The first column of each vector of a row."""

    @staticmethod
    @abstractmethod
    def applies(instruction: Instruction) -> bool: ...

    @classmethod
    def pack(cls, builder: Builder, b: Value, instruction: Instruction) -> Value:
        """The right operand as `accumulate` reads it. A `copy` of constants is made at load."""
        layout = Panel(instruction.depth, instruction.rows * instruction.columns, cls.flags_panels)
        return builder.emit("copy", b, layout=layout)

    @abstractmethod
    def accumulate(self, start: Grid) -> Grid:
        """Adds the product of each pair of matrices in the `mma`'s two stacks to `start`.

        The depth and the stack may be sizes. Integer sums may wrap. Float sums must take their
        terms in ascending order.
        """

    def patch(self, row: Index | int, left: int) -> Patch:
        count = smaller(self.lanes, self.mma.result.shape[1] - left)
        return Patch((Index.of(row), Index(left)), 1, count, self.lanes)

    def emit(self) -> None:
        rows, is_short = self.mma.result.shape[0], self._has_short_epilogue()
        *others, full = counts = range(1, self.rows + 1) if is_dynamic(rows) else [rows]
        if full == 1 or (is_short and not others):
            self._unrolled()
        elif is_short:  # Only a full block is worth the code.
            is_full = Index.of(rows).equals(full)
            self.code.when(is_full, self._unrolled, lambda: self._looped(rows, others))
        else:
            self._looped(rows, counts)

    def _sums(self) -> Grid:
        init = initial_value(self.mma)
        start = [
            [self.tiles.evaluate(init, self.patch(row, left)) for left in self.lefts]
            for row in range(self.rows)
        ]
        self.tiles.report_faults()
        return self.accumulate(start)

    def _moving(self) -> list[Op]:
        """The ops of the epilogue that differ from row to row."""
        epilogue = tree(self.store.operands[1], stop=lambda op: op.name == "drain")
        return [op for op in epilogue if 0 in self.tiles.axes_of(op.result)]

    def _has_short_epilogue(self) -> bool:
        cost = sum(
            _OPS_IN_A_RESCALE
            if op.name == "rescale" or op.attrs.get("fn") in ROUTINES
            else 1 + bool(op.attrs.get("check"))
            for op in self._moving()
        )
        column_stride = self.tiles.strides(self.store)[1][1]
        dense = column_stride == self.store.operands[0].dtype.itemsize or self.columns == 1
        return dense and cost <= _LONGEST_UNROLLED_EPILOGUE

    def _for_epilogue(self) -> Microkernel:
        """Takes several vectors of a row as one, if the epilogue narrows them or is long."""
        wide = copy(self)
        if self.tiles.packs(self.store.operands[0].dtype) or any(map(is_routine, self._moving())):
            together = gcd(len(self.lefts), SIDE_BY_SIDE)
            wide.lanes, wide.lefts = self.lanes * together, self.lefts[::together]
        return wide

    def _store_row(self, row: Index, _: int = 1) -> None:
        for left in self.lefts:
            self.tiles.store(self.store, self.patch(row, left))

    def _unrolled(self) -> None:
        tiles, grid, lanes = self.tiles, self._sums(), self.lanes

        def sums(patch: Patch) -> Reg:
            row, left = (index.constant for index in patch.at)
            return joined(self.code, grid[row][left // lanes :][: patch.lanes // lanes])

        tiles.sums, wide = sums, self._for_epilogue()
        for row in range(self.rows):
            wide._store_row(Index(row))
        tiles.report_faults()

    def _looped(self, rows: int, counts: Sequence[int]) -> None:
        """A long epilogue would be slow to compile once per register, so it loops over the rows.

        It is shared by the `counts` that `rows` can be, each of which has its own loop over K.
        """
        tiles, code, item = self.tiles, self.code, computed_in(self.instruction.acc)
        pitch = len(self.lefts) * self.lanes * item.itemsize
        spill = code.let_at_entry("ptr", f"alloca [{counts[-1] * pitch} x i8], align 64")

        def place(patch: Patch) -> Reg:
            return code.offset(spill, patch.at[0] * pitch + patch.at[1] * item.itemsize)

        def spilled(count: int) -> None:
            self.rows = count
            for row, totals in enumerate(self._sums()):
                for left, total in zip(self.lefts, totals, strict=True):
                    code.do(f"store {total}, {place(self.patch(row, left))}")

        def among(counts: Sequence[int]) -> None:
            *others, last = counts
            if others:
                code.when(Index.of(rows).equals(last), lambda: spilled(last), lambda: among(others))
            else:
                spilled(last)

        among(counts)
        wide = self._for_epilogue()
        type = vector(element(item), wide.lanes)
        tiles.sums = lambda patch: code.let(type, f"load {type}, {place(patch)}, align 1")
        for left in wide.lefts:
            tiles.prepare(self.store.operands[1], wide.patch(0, left), 0)
        in_steps(tiles, rows, 1, wide._store_row)
