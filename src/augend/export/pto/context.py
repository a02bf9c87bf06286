"""The state that all parts of the PTO printer share."""

from __future__ import annotations

from augend.check.npu.instructions import Operand, Work
from augend.errors import UnsupportedError
from augend.export.pto.text import CORE, Pointer, Text, Tile, Typed, element, pitch
from augend.export.source import Scratch, Source, cannot_export
from augend.ir import Index, Op, Shape
from augend.numerics.dtypes import DType, i8, i32
from augend.numerics.floats import FP8

WORKSPACE, STATUS = "workspace", "status"
_LEAST_SCRATCH = 4096


def unsupported(op: Op, what: str, advice: str = "compile from the tile level") -> UnsupportedError:
    return cannot_export(op, f"PTO text cannot express {what}; {advice}")


class Context:
    def __init__(self, source: Source) -> None:
        self.source, self.program, self.text = source, source.decoded(), Text()
        self.is_a5 = source.toolchain.architecture == "a5"
        self._names = {tensor.value: tensor.name for tensor in source.tensors}
        alignment = self.program.target.memory_for("shared").alignment
        self.workspace = Scratch.of(self.program, alignment)
        self.arguments: dict[Typed, str] = {}
        """The arguments of the current launch, and the buffer that each points to."""
        if max(self.workspace.nbytes, *(tensor.nbytes for tensor in source.tensors)) > i32.max:
            raise UnsupportedError(
                "PTOAS addresses global memory with 32 bits, and this program has a tensor or a "
                "workspace of 2 GiB or more; export it in smaller parts"
            )

    def scratch(self, work: Work) -> tuple[Index, int]:
        """The address and size of the scratch that pto-isa's routines work in."""
        target = self.program.target
        if target.fabric.routine_bytes < _LEAST_SCRATCH:
            advice = f"give the record at least {_LEAST_SCRATCH} routine_bytes"
            raise unsupported(work.op, "this op without room for its steps", advice)
        start = target.memory_for("vectors").capacity or 0
        return Index(start), target.fabric.routine_bytes

    def pointer(self, operand: Operand) -> Pointer:
        """To the first element of a window of global memory. The workspace is passed once for each
        element type."""
        buffer, offset = operand.buffer, operand.window.strided()[0]
        # PTOAS takes a view of one-byte floats for one of f32, and a move only copies bytes.
        dtype = i8 if buffer.type.dtype in FP8 else buffer.type.dtype
        if buffer.param:
            name = self._names[buffer.value]
            return self.argument(name, element(dtype), name).plus(offset)
        shared, private, _ = self.workspace
        start = buffer.start + (0 if buffer.is_shared else Index.of(CORE) * private + shared)
        pointer = self.argument(f"{WORKSPACE}_{element(dtype)}", element(dtype), WORKSPACE)
        return pointer.plus(start // dtype.itemsize + offset)

    def vector_tile(
        self, work: Work, operand: Operand, dtype: DType, may_skip: bool = False
    ) -> Tile:
        """A window of the vector memory, with a row or column that it repeats taken once. It may be
        cut from longer rows, between their blocks. If it `may_skip` rows, those become padding."""
        buffer, window = operand
        shape, width = window.distinct_shape, (1, *buffer.type.shape)[-1]
        (rows, columns), (down, across) = matrix_shape(work, shape), matrix_strides(operand, shape)
        offset, block, left = window.strided()[0], pitch(1, dtype), Index()
        is_aligned = columns == width and offset.is_multiple_of(width)
        if not is_aligned and window.base[-1:] == (width,):
            left = window.starts[-1]
            # Whatever writes part of a block writes all of it.
            is_last = (left + columns).bounds(self.text.ranges)[0] == width
            ends_well = columns % block == 0 or is_last or operand != work.target
            is_aligned = left.is_multiple_of(block) and ends_well
        step = max(down // width, 1) if may_skip else 1
        if not is_aligned or down not in (0, step * width) or across not in (0, 1):
            raise unsupported(work.op, "a window of the vector memory that is not whole rows")
        place = (offset - left) // width * pitch(width, dtype) + left
        stored = rows, step * pitch(width if rows > 1 else columns, dtype)
        address = buffer.start + place * dtype.itemsize
        return Tile("vec", address, element(dtype), stored, (rows, columns))

    def argument(self, name: str, type: str, buffer: str) -> Pointer:
        self.arguments[Typed(f"%{name}", f"!pto.ptr<{type}>")] = buffer
        return Pointer(f"%{name}", type, Index())


def matrix_shape(work: Work, shape: Shape) -> tuple[int, int]:
    *outer, rows, columns = (1, 1, *shape)
    if any(extent > 1 for extent in outer):
        raise unsupported(work.op, "one instruction on a stack of matrices")
    return rows, columns


def matrix_strides(operand: Operand, shape: Shape) -> tuple[int, int]:
    *_, down, across = (0, 0, *operand.strides(shape))
    return down, across


def store_attributes(work: Work) -> str:
    phase = [f"stPhase = #pto<st_phase {work.phase.name.lower()}>"] if work.phase else []
    return ", ".join(phase + ["atomicType = #pto<atomic_type atomic_add>"] * work.is_atomic)
