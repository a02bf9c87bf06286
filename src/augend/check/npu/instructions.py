"""The decoded instructions of an NPU: moves, matrix products and vector ops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from augend.check.npu.buffers import Buffer
from augend.ir import Index, Op, Shape, Value, Window
from augend.ir.index import Symbol
from augend.ir.phases import AccPhase, StorePhase
from augend.numerics.dtypes import DType
from augend.targets.descriptors import End, Transfer
from augend.targets.partitions import QUADRANT, Pieces
from augend.targets.record import Instruction, Lane, Scope, VectorOp


class Queue(NamedTuple):
    """One unit's instance of a queue that the target's record specifies."""

    spec: Lane
    unit: int

    def __str__(self) -> str:
        return self.spec.name + (f" of unit {self.unit}" if self.spec.units > 1 else "")


class Operand(NamedTuple):
    buffer: Buffer
    window: Window

    @property
    def first_byte(self) -> Index:
        """The address of its first element, in a buffer that is not tiled."""
        return self.buffer.start + self.window.strided()[0] * self.buffer.type.dtype.itemsize

    def strides(self, shape: Shape) -> Shape:
        """In elements of the buffer as it is declared, when broadcast to `shape`."""
        return self.window.broadcast(shape).strided()[1]

    def is_block(self, shape: Shape) -> bool:
        """Whether it is a dense matrix of that shape within one of the buffer as declared."""
        base = self.buffer.type.shape
        is_matrix = len(base) >= len(shape) == 2 and self.window.base == base
        return is_matrix and self.window == Window.block(base, self.window.starts, shape)

    @property
    def end(self) -> End:
        return End(self.buffer.memory, self.buffer.type, self.window)


@dataclass(frozen=True, slots=True, eq=False)
class Work:
    """One instruction: a store, with the loads that happen as part of it."""

    op: Op
    queue: Queue
    target: Operand
    loads: Mapping[Value, Operand]

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.target, *self.loads.values()

    @property
    def reads(self) -> tuple[Operand, ...]:
        """An atomic add reads its target too."""
        return *self.loads.values(), *[self.target] * self.is_atomic

    @property
    def phase(self) -> AccPhase | StorePhase | None:
        """None unless the instruction uses unit flags."""
        return self.op.attrs.get("phase") or None

    @property
    def is_atomic(self) -> bool:
        return bool(self.op.attrs.get("atomic"))

    def picks(self, operand: Operand) -> int:
        """How many elements its gathers take from an operand, or 0 if that is no table."""
        functions = self.functions if isinstance(self, Vector) else ()
        gathers = (op for op in functions if op.name == "gather")
        return sum(prod(op.result.shape) for op in gathers if self.loads[op.operands[0]] is operand)


@dataclass(frozen=True, slots=True, eq=False)
class Move(Work):
    """One multicast serves the cores in `shared_by`. `transfer` has any DMA descriptors."""

    source: Operand
    shared_by: Scope
    transfer: Transfer | None

    @property
    def overruns(self) -> bool:
        return self.transfer is not None and self.transfer.overruns


@dataclass(frozen=True, slots=True, eq=False)
class Lookup(Move):
    """Moves the rows of `table` that the column `rows` names.

    Which those are is not known, so `source` stands for them with as many from the table's top.
    """

    table: Operand
    rows: Operand

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.target, self.source, self.rows


@dataclass(frozen=True, slots=True, eq=False)
class AtOffset(Work):
    """A copy to or from off-chip memory, at the offset that `number` holds.

    Its own operands name the whole `extent` that it may touch, and the checks go by those. What
    runs is the copy `plain`, in whose window the symbol `offset` stands for that number. On a
    queue with a cache, the `upkeep` of that window is part of it: an eviction, and a flush after.
    A write is skipped if the number is outside the symbol's limits.
    """

    extent: Operand
    number: Operand
    offset: Symbol
    plain: Move | Vector
    upkeep: tuple[Work, ...]

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.target, *(x for x in self.loads.values() if x != self.target)

    @property
    def writes(self) -> bool:
        return self.plain.target.window.is_dynamic

    @property
    def far(self) -> Operand:
        """The operand of `plain` that the offset moves."""
        return next(x for x in self.plain.operands if x.window.is_dynamic)

    def picks(self, operand: Operand) -> int:
        return self.far.window.size * (operand == self.extent)


@dataclass(frozen=True, slots=True, eq=False)
class Product(Work):
    """`start` is the target itself, a row of bias, or None for zero."""

    instruction: Instruction
    start: Operand | None
    left: Operand
    right: Operand

    @property
    def multiplies(self) -> int:
        return prod(self.left.window.shape) * self.right.window.shape[1]


class Input(NamedTuple):
    """An operand in memory, or a `number`. It is read as `dtype`, and has one of the `FORMS`."""

    dtype: DType
    form: str
    operand: Operand | None
    number: float | Index | None


@dataclass(frozen=True, slots=True, eq=False)
class Vector(Work):
    """`functions` are the ops that it computes. A programmable core's fill or copy has none."""

    functions: tuple[Op, ...]
    entries: Mapping[Op, VectorOp]
    """The record's instruction for each function. A bitcast has none."""
    inputs: tuple[Input, ...]
    """Where a store is one instruction, its operands. A fold's are only its terms."""
    output_dtype: DType
    """The type as which its target is written."""
    is_beside_moves: bool = False
    """Whether moves write parts of its target's buffer, which they may do while it runs."""

    @property
    def pieces(self) -> Pieces:
        """In a partitioned memory, the parts that each take an instruction."""
        (function,), (first, *_) = self.functions, self.inputs
        if first.operand and function.name == "fold":
            return Pieces.of(first.operand.end)
        most = {"r": (QUADRANT, 0), "T": (QUADRANT, QUADRANT)}.get(first.form, (0, 0))
        return Pieces.of(self.target.end, *most if function.attrs.get("kind") == "copy" else ())
