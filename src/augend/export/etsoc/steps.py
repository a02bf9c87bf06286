"""A hart's vector ops and its moves of the sums, as C functions."""

from __future__ import annotations

from collections.abc import Container, Sequence
from itertools import groupby

from augend.backends.npu.packed.code import (
    WORD,
    Address,
    Argument,
    Instruction,
    Register,
    Scalar,
    Slot,
    Table,
)
from augend.backends.npu.packed.routines import Routine, line_and_column
from augend.backends.npu.packed.selection import STATUSES
from augend.backends.npu.packed.sums import ON_STACK
from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import Move, Operand, Vector
from augend.export.c_syntax import call
from augend.export.etsoc.memory import LINE, bracketed
from augend.export.loop_c import LoopFunction
from augend.export.vector_c import VectorFunction
from augend.ir import ZERO, Index, Op
from augend.ir.expressions import tree

_IN_HEXADECIMAL = ("mov.m.x", "fbcx.ps", "fswizz.ps", "fg32", "fsc32")


class ScalarStep(VectorFunction):
    """A loop over elements. The buffers in `uncached` are read past the caches."""

    def __init__(self, work: Vector, checks: Sequence[Op], uncached: Container[Buffer]) -> None:
        super().__init__(work, checks)
        self._uncached = uncached

    @property
    def kind(self) -> str:
        return "scalar"

    def load(self, operand: Operand, element: str) -> str:
        return f"ET_LOAD_THROUGH({element})" if operand.buffer in self._uncached else element

    def store(self, element: str, value: str) -> str:
        if self.work.op.attrs.get("through"):
            return call("ET_STORE_THROUGH", element, value)
        return super().store(element, value)


class PackedStep(LoopFunction[Instruction]):
    """Each instruction is a call of its macro in `packed.h`."""

    def __init__(self, work: Vector, checks: Sequence[Op], routine: Routine) -> None:
        super().__init__(work, checks)
        self.nest, self._slots = routine.nest, routine.slots
        self._tree = tree(work.op.operands[1])
        self._tables: dict[Table, str] = {}

    def body(self) -> list[str]:
        lines = _joining_nops(super().body())
        tables = (
            f"ET_VECTORS({name}, 1, static const) = {{{{{', '.join(map(str, table.words))}}}}};"
            for table, name in self._tables.items()
        )
        stack = [f"ET_VECTORS(stack, {len(self._slots)}, auto);"] if self._slots else []
        report = [call("et_report", "status", self._text(STATUSES))] if self.can_fail else []
        return [*tables, *stack, *lines, *report]

    def statements(self, step: Instruction) -> list[str]:
        is_hexadecimal = step.mnemonic.startswith(_IN_HEXADECIMAL)
        arguments = [step.result, *step.arguments] if step.result else step.arguments
        texts = (
            hex(x) if isinstance(x, int) and is_hexadecimal else self._text(x) for x in arguments
        )
        return [call(step.mnemonic.replace(".", "_"), *texts)]

    def base(self, operand: int) -> str:
        return f"from{operand - 1}" if operand else "to"

    def _text(self, argument: Argument) -> str:
        match argument:
            case Register(number):
                return f"f{number}"
            case Address(operand, offset):
                base = self.base(operand)
                return base if offset == ZERO else f"{base} + {bracketed(self.index(offset))}"
            case Slot(number):
                return f"stack[{self._slots.index(number)}]"
            case Table():
                return self._tables.setdefault(argument, f"offsets{len(self._tables)}")
            case Scalar(place):
                op = self._tree[max(place, ~place)]
                if op.name != "index":
                    return self.parameter(Index(self._checks.index(op) + 1))
                return self.parameter(op.index) + " >> 32" * (place < 0)
        return str(argument)


class SumsStep(PackedStep):
    """Its one pointer is to the end of the move that is in memory."""

    def __init__(self, move: Move, routine: Routine) -> None:
        dtype = move.target.buffer.type.dtype
        copy = Vector(move.op, move.queue, move.target, move.loads, (), {}, (), dtype)
        super().__init__(copy, (), routine)
        self._is_spill = not move.target.buffer.memory.per_worker
        self._near, self.far = move.operands[::-1] if self._is_spill else move.operands

    @property
    def kind(self) -> str:
        return "spill" if self._is_spill else "reload"

    def pointers(self) -> list[str]:
        return ["char *to" if self._is_spill else "const char *from0"]

    def base(self, operand: int) -> str:
        if operand != ON_STACK:
            return super().base(operand)
        top, left = line_and_column(self._near)
        return f"(char *)stack + {self.parameter(top * LINE + left * WORD)}"


def _joining_nops(lines: Sequence[str]) -> list[str]:
    joined: list[str] = []
    for line, group in groupby(lines):
        count = len(list(group))
        joined += [line.replace("nop()", f"nops({count})")] if "nop()" in line else [line] * count
    return joined
