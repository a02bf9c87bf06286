"""A model of the bytes that a core's code takes, since AMD's compiler is not at hand to say.

An instruction that has a word to itself takes 4 bytes, or 6 with a long constant, and a cycle of
waiting takes 2 (llvm-aie, AIE2PSlots.td). The model packs no two instructions into one word.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple, TypeAlias

from augend.check.npu.core_code.loops import VectorCode, is_apart, is_scalar, vector_code
from augend.check.npu.core_code.products import (
    clearings,
    has_last_row,
    in_flight,
    matrix_sums,
    sizes,
)
from augend.check.npu.core_code.tally import CALL
from augend.check.npu.core_code.transposes import CODE_BYTES, transpose_of
from augend.check.npu.instructions import Product, Vector
from augend.check.npu.vector_loops.steps import Loop, Nest, Step
from augend.ir import Index, Op
from augend.ir.expressions import tree
from augend.ir.index import Term
from augend.targets.record import Target
from augend.targets.vector_ops import signature

Parts: TypeAlias = dict[Hashable, int]
"""The bytes of each function. An image has one copy of each that it uses."""

INSTRUCTION = 6
JUMP = 16
"""With its five delay slots empty."""
LOOP = 4 * INSTRUCTION + JUMP
FUNCTION = 4 * INSTRUCTION + JUMP
_SPILLS = 4 * INSTRUCTION
"""Around a call from vector code."""
_PIPELINED_COPIES = 3
_ROUTINES = {"runs": 400, "repeats": 200, "elements": 200}
_PRODUCT, _SUMS, _CLEARING = 600, 500, 150
"""A product's loops and addresses, and the other routines of the matrix unit."""
_BF16_STEPS = 33
"""aie_api makes the bf16 instruction of 25 shuffles and 8 multiplies."""
_SOFT_FLOATS, _DIVISION = 3000, 600
"""The compiler's own routines."""
_SCALAR_STEPS = {"rescale": 120, "exp": 120, "log": 150, "tanh": 150, "erf": 120}
_OTHER_SCALAR_STEPS = 4


class Function(NamedTuple):
    """Stores with equal `structure` share one, and pass those of their `numbers` that differ."""

    structure: Hashable
    numbers: tuple[object, ...]
    parts: Parts


def index_parts(index: Index) -> tuple[int, Parts]:
    """The bytes that compute an index, and the routine that it may call."""
    total, parts = INSTRUCTION * bool(index.constant), Parts()
    for atom, factor in index.terms:
        total += INSTRUCTION * (1 + (factor != 1))
        if isinstance(atom, Term):
            inner, needed = index_parts(atom.left)
            total, parts = total + inner, parts | needed
            if atom.kind in ("//", "%") and atom.right.constant.bit_count() > 1:
                total, parts["division"] = total + JUMP, _DIVISION
    return total, parts


def function_of(work: Product | Vector, target: Target) -> Function:
    if isinstance(work, Product):
        return _product(work)
    if is_scalar(work):
        return _scalar_loop(work)
    if sums := matrix_sums(work, target):
        key = sums.instruction.name, sums.of_rows
        return Function(key, (sums.count, sums.terms), {key: _SUMS})
    if matrix := transpose_of(work):
        name = "transpose", matrix.itemsize
        return Function(name, (*matrix[1:3], *matrix.steps), {name: CODE_BYTES})
    return _VectorLoops(vector_code(work)).function()


def _product(work: Product) -> Function:
    unit, (down, across) = work.instruction, in_flight(work)
    loops = (down, 1) if has_last_row(unit, *sizes(work)) else (down,)
    is_float, key, nbytes = unit.acc.is_float, (unit.name, loops, across), 0
    for rows in loops:
        step = rows * across * (_BF16_STEPS if is_float else 1) + 2 * (rows + across)
        copies = 1 if is_float else 1 + _PIPELINED_COPIES
        nbytes += _PRODUCT + INSTRUCTION * (10 * rows * across + step * copies)
    return Function(key, (), {key: nbytes, **({"clearing": _CLEARING} if clearings(work) else {})})


def _scalar_loop(work: Vector) -> Function:
    """It is taken to be shared with no other store."""
    ops: list[Op] = tree(work.op.operands[1])
    steps = sum(_SCALAR_STEPS.get(signature(op)[0], _OTHER_SCALAR_STEPS) for op in work.functions)
    steps += _OTHER_SCALAR_STEPS * 2 * len(work.operands)
    loops = sum(n > 1 for n in work.target.window.shape) + sum(op.name == "fold" for op in ops)
    parts: Parts = {work.op: FUNCTION + LOOP * loops + INSTRUCTION * steps}
    if any(op.result.dtype.is_float for op in ops) and work.functions:
        parts["soft floats"] = _SOFT_FLOATS
    return Function(work.op, (), parts)


class _VectorLoops:
    def __init__(self, code: VectorCode) -> None:
        self.code, self.numbers, self.parts = code, list[object](), Parts()
        self.places: dict[Step, int] = {}

    def function(self) -> Function:
        work = self.code.work
        types = tuple(operand.buffer.type.dtype for operand in work.operands)
        structure = types, is_apart(work), tuple(self._structure(self.code.nest))
        self.parts[structure] = FUNCTION + self._bytes(self.code.nest)
        return Function(structure, tuple(self.numbers), self.parts)

    def _structure(self, nest: Nest[Step]) -> Iterator[Hashable]:
        for item in nest:
            if isinstance(item, Loop):
                self.numbers.append(item.trips)
                yield item.name, self.code.is_pipelined(item), tuple(self._structure(item.body))
                continue
            entry, operands = self.code.entry(item), tuple(map(self.places.get, item.operands))
            self.places.setdefault(item, len(self.places))
            # Each check has a number of its own.
            self.numbers += item.number, item.active, item.op if item.active else None
            yield item.kind, item.dtype, entry and entry.mnemonic, operands, *self._access(item)

    def _access(self, step: Step) -> Iterator[Hashable]:
        if step.kind in ("index", "swap"):
            yield step.op.index if step.op else step.number
        if step.access:
            operand, offset, _ = step.access
            self.numbers += offset.constant, *(factor for _, factor in offset.terms)
            yield operand, offset.constant == 0, *((atom, n == 1) for atom, n in offset.terms)
            if step.kind == "lookup":
                table = self.code.work.operands[operand].window
                self.numbers += table.size, table.strided()[1]
        if pattern := self.code.patterns.get(step):
            is_routine = pattern.is_routine(step.kind == "store")
            counts = pattern.run, pattern.count, pattern.group
            self.numbers += pattern.step, pattern.jump, pattern.length, *counts * is_routine
            yield pattern.form, pattern.order, is_routine or counts

    def _bytes(self, nest: Nest[Step]) -> int:
        total = 0
        for item in nest:
            if isinstance(item, Loop):
                copies = _PIPELINED_COPIES if self.code.is_pipelined(item) else 1
                total += LOOP + copies * self._bytes(item.body)
            else:
                total += self._step(item) + INSTRUCTION * bool(item.access or item.kind == "const")
        return total

    def _step(self, step: Step) -> int:
        entry, tally, pattern = (
            self.code.entry(step),
            self.code.tally(step),
            self.code.patterns.get(step),
        )
        if not tally[CALL]:
            return INSTRUCTION * (tally.total() + (int(entry.cycles) if entry else 0))
        if entry:
            self.parts[entry.mnemonic] = entry.code_bytes
            return JUMP + _SPILLS
        form = pattern.form if pattern else "elements"
        self.parts[step.kind, form, step.dtype] = _ROUTINES[form]
        return JUMP + _SPILLS + 4 * INSTRUCTION
