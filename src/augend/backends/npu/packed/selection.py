"""Selects packed instructions for the steps of a vector loop.

A lane holds a narrow value in its low bits, a comparison's result as 0 or -1, and an i64 in two
registers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from augend.backends.npu.packed.code import (
    DENSE,
    FARTHEST,
    LANES,
    WORD,
    Address,
    Argument,
    Instruction,
    Placement,
    Register,
    Scalar,
    Slot,
    Table,
    access,
    form_of,
    mask_of,
    whole_load,
    whole_store,
)
from augend.check.npu.instructions import Vector
from augend.check.npu.vector_loops.steps import Loop, Nest, Step
from augend.errors import CapacityError
from augend.ir import Op
from augend.ir.expressions import tree
from augend.numerics.dtypes import DType, boolean, i32
from augend.targets.vector_ops import FREE

Literal: TypeAlias = int | Scalar | Table | Slot
"""A value that one instruction makes without an operand, so it never needs to be spilled."""

_WITH_IMMEDIATE = {
    "fadd.pi": ("faddi.pi", range(-512, 512)),
    "fand.pi": ("fandi.pi", range(-512, 512)),
    "fsll.pi": ("fslli.pi", range(32)),
    "fsrl.pi": ("fsrli.pi", range(32)),
    "fsra.pi": ("fsrai.pi", range(32)),
}
_ROUNDING_MODES = {"rint": 0, "floor": 2}
_SWIZZLES = {1: 0b10_11_00_01, 2: 0b01_00_11_10}
"""By distance. A swizzle stays within each half of a register."""
_OTHER_HALF = sum((lane ^ 4) << 3 * lane for lane in range(LANES))
STATUSES = Slot(0)
"""Where a routine with checks leaves each lane's largest status."""


class Selected(NamedTuple):
    """No instruction in `nest` makes the `literals`. Each key of `tied` must have the same register
    as its value, which is an earlier state of the same variable."""

    nest: Nest[Instruction]
    literals: Mapping[Register, Literal]
    tied: Mapping[Register, Register]


def materialized(register: Register, literal: Literal) -> Instruction:
    if isinstance(literal, Table | Slot):
        return whole_load(register, literal)
    is_short = isinstance(literal, int) and -(1 << 19) <= literal < 1 << 19
    return Instruction("fbci.pi" if is_short else "fbcx.ps", register, (literal,))


def select(work: Vector, nest: Nest[Step], places: Sequence[Placement]) -> Selected:
    selector = _Selector(work, places)
    code = list(selector.block(nest))
    if flag := selector.first_flag:
        code = [materialized(flag, 0), *code, whole_store(selector.flag, STATUSES)]
    return Selected(code, {r: value for value, r in selector.literals.items()}, selector.tied)


class _Selector:
    def __init__(self, work: Vector, places: Sequence[Placement]) -> None:
        self.work, self.places = work, places
        self.literals: dict[Literal, Register] = {}
        self.tied: dict[Register, Register] = {}
        self._place_of = {op: n for n, op in enumerate(tree(work.op.operands[1]))}
        self.flag = Register()
        self.first_flag = self.flag if any(op.attrs.get("check") for op in self._place_of) else None
        self._values: dict[Step, tuple[Register, ...]] = {}
        self._code: list[Instruction] = []
        self._slots = 0

    def block(self, nest: Nest[Step]) -> Nest[Instruction]:
        """In the order in which they were made, the copies of one op stand together."""
        code: list[Instruction | Loop[Instruction]] = []
        for _, group in groupby(nest, type):
            items, self._code, self._slots = list(group), [], 0
            for step in sorted((x for x in items if isinstance(x, Step)), key=attrgetter("serial")):
                self._values[step] = getattr(self, f"_{step.kind}")(step)
            code += self._code
            code += (
                Loop(x.name, x.trips, self.block(x.body)) for x in items if isinstance(x, Loop)
            )
        return code

    def _emit(self, mnemonic: str, *arguments: Argument, used: Sequence[bool] = ()) -> Register:
        instruction = Instruction(mnemonic, result := Register(), arguments)
        instruction.mask = mask_of(used) if used else instruction.mask
        self._code.append(instruction)
        return result

    def _literal(self, value: Literal) -> Register:
        return self.literals.setdefault(value, Register())

    def _binary(self, mnemonic: str, a: Register, number: int) -> Register:
        short, numbers = _WITH_IMMEDIATE.get(mnemonic, ("", ()))
        if number in numbers:
            return self._emit(short, a, number)
        return self._emit(mnemonic, a, self._literal(number))

    def _operands(self, step: Step) -> list[Register]:
        return [register for operand in step.operands for register in self._values[operand]]

    def _const(self, step: Step) -> tuple[Register, ...]:
        return tuple(map(self._literal, _words(step.number, step.dtype)))

    def _index(self, step: Step) -> tuple[Register, ...]:
        assert step.op is not None
        low = self._literal(Scalar(self._place_of[step.op]))
        if step.dtype.itemsize <= WORD:
            return (low,)
        return low, self._literal(Scalar(~self._place_of[step.op]))

    def _load(self, step: Step) -> tuple[Register, ...]:
        values = tuple(Register() for _ in range(0, step.dtype.itemsize, WORD))
        self._move(step, values, is_store=False)
        return values

    def _store(self, step: Step) -> tuple[Register, ...]:
        assert step.access is not None
        values, (source,) = self._values[step.operands[0]], step.operands
        if source.kind == "const" and (group := len(step.access.lanes) // LANES) > 1:
            word = np.full(group, source.number, source.dtype.numpy).view(np.int32)
            values = (self._literal(int(word[0])),)
        self._move(step, values, is_store=True)
        return ()

    def _move(self, step: Step, values: Sequence[Register], is_store: bool) -> None:
        """In a copy of narrow elements, a lane may hold several."""
        assert step.access is not None
        (operand, start, lanes), item = step.access, step.dtype.itemsize
        group = len(lanes) // LANES
        offsets = tuple(at * item if isinstance(at, int) else None for at in lanes[::group])
        size = min(item * group, WORD)
        for word, value in enumerate(values):
            address = Address(operand, start * item + word * WORD)
            form = form_of(self.places[operand].at(address.offset), offsets, size, is_store)
            self._check_reach(max(abs(at or 0) for at in offsets))
            table = form.table and self._literal(form.table)
            self._code.append(access(form, value, address, offsets, size, table))

    def _check_reach(self, distance: int) -> None:
        if distance > FARTHEST:
            problem = "a gather or a scatter reaches only 2 GiB from its first element"
            raise CapacityError(self.work.op.location.explain(f"{problem}; split the array"))

    def _lookup(self, step: Step) -> tuple[Register, ...]:
        """It clamps the indices of all lanes, so those past a short vector's end are safe too."""
        assert step.access is not None
        number, item = step.access.operand, step.dtype.itemsize
        window, size = self.work.operands[number].window, min(item, WORD)
        at = self._binary("fmax.pi", self._operands(step)[0], 0)
        at = self._binary("fmin.pi", at, window.size - 1)
        stride = window.strided()[1][0] * item
        self._check_reach(abs(stride) * (window.size - 1))
        if stride != 1:
            at = self._binary("fmul.pi", at, stride)
        mnemonic = f"fg{'bh w'[size - 1]}{self.places[number].reach}.ps"
        values = tuple(Register() for _ in range(0, item, WORD))
        for word, value in enumerate(values):
            arguments = at, Address(number, step.access.offset + word * WORD)
            self._code.append(Instruction(mnemonic, value, arguments, offsets=DENSE, size=size))
        return values

    def _apply(self, step: Step) -> tuple[Register, ...]:
        op, operands = step.op, self._operands(step)
        assert op is not None
        if op.attrs.get("check"):
            return self._guard(op, step)
        mnemonic, fn = op.attrs.get("instruction", FREE), op.attrs.get("fn", op.attrs.get("kind"))
        source, last = step.operands[0], step.operands[-1]
        if fn in ("low_word", "high_word"):
            return (operands[fn == "high_word"],)
        if op.name == "cast" and source.dtype.is_integer and source.dtype.bits < step.dtype.bits:
            return (self._extended(source),)
        if mnemonic == FREE:
            return tuple(operands)
        if step.dtype is boolean and mnemonic in ("fand.pi", "for.pi", "fxor.pi", "fcmov.ps"):
            pairs = zip(step.operands, operands, strict=True)
            operands = [self._literal(-int(x.number)) if x.kind == "const" else r for x, r in pairs]
        elif last.kind == "const" and last.dtype is i32 and len(operands) == 2:
            return (self._binary(mnemonic, operands[0], int(last.number)),)
        if mnemonic == "fround.ps":
            return (self._emit(mnemonic, *operands, _ROUNDING_MODES[str(fn)]),)
        if mnemonic in ("fsgnjn.ps", "fsgnjx.ps"):
            operands *= 2
        return (self._emit(mnemonic, *operands),)

    def _extended(self, step: Step) -> Register:
        """A narrow integer in all of its lane. A load extends the sign, whatever the type."""
        (value,), dtype, op = self._values[step], step.dtype, step.op
        if step.kind in ("load", "lookup"):
            is_exact = dtype.min < 0
        elif op and op.name == "cast":
            is_exact = not op.attrs.get("wrap") and op.attrs["instruction"] != "fsat8.pi"
        else:
            is_exact = step.kind != "apply"
        if is_exact:
            return value
        if dtype.min == 0:
            return self._binary("fand.pi", value, int(dtype.max))
        spare = 32 - dtype.bits
        return self._binary("fsra.pi", self._binary("fsll.pi", value, spare), spare)

    def _guard(self, op: Op, step: Step) -> tuple[Register, ...]:
        (failed,) = self._values[step.operands[0]]
        status = self._emit("fcmov.ps", failed, self._literal(Scalar(self._place_of[op])), failed)
        flag = self._emit("fmax.pi", self.flag, status, used=step.active)
        self.tied[flag], self.flag = self.flag, flag
        return self._values[step.operands[-1]]

    def _carry(self, step: Step) -> tuple[Register, ...]:
        return (self._emit("for.pi", *self._operands(step) * 2),)

    def _update(self, step: Step) -> tuple[Register, ...]:
        carry, value = self._operands(step)
        self.tied[value] = carry
        return ()

    def _combine(self, step: Step) -> tuple[Register, ...]:
        assert step.op is not None
        return (self._emit(step.op.attrs["instruction"], *self._operands(step)),)

    def _pad(self, step: Step) -> tuple[Register, ...]:
        return (self._emit("fcmovm.ps", *self._operands(step), used=step.active),)

    def _swap(self, step: Step) -> tuple[Register, ...]:
        (value,) = self._operands(step)
        if pattern := _SWIZZLES.get(int(step.number)):
            return (self._emit("fswizz.ps", value, pattern),)
        self._slots += 1
        slot, result = Slot(self._slots), Register()
        self._code.append(whole_store(value, slot))
        self._code.append(Instruction("fg32w.ps", result, (_OTHER_HALF, slot), offsets=DENSE))
        return (result,)


def _words(number: float, dtype: DType) -> list[int]:
    if dtype.itemsize < WORD and not dtype.is_float:
        return [int(number)]
    with np.errstate(over="ignore"):
        stored = np.array([number], dtype.numpy)
    words: list[int] = stored.view(f"i{min(dtype.itemsize, WORD)}").tolist()
    return words
