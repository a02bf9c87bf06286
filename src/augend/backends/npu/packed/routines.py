"""The packed code for each vector op of a program, and for each move that a worker makes itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from augend.backends.npu.packed.code import REGISTERS, VECTOR, WORD, Instruction, Placement, Slot
from augend.backends.npu.packed.layouts import Layouts, most_live
from augend.backends.npu.packed.registers import allocate
from augend.backends.npu.packed.selection import select
from augend.backends.npu.packed.sums import move_sums, move_sums_by_stack
from augend.backends.npu.packed.timing import LINE, MISS_CYCLES, Call, call_of
from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import AtOffset, Move, Operand, Vector, Work
from augend.check.npu.program import Program
from augend.check.npu.vector_loops.nests import LoopShape, build
from augend.check.npu.vector_loops.steps import Nest, executions
from augend.errors import CapacityError
from augend.ir import Index, Op
from augend.ir.expressions import tree
from augend.numerics.integers import ceil_div
from augend.targets.layout import block_of
from augend.targets.record import Fabric
from augend.targets.vector_ops import SCALAR

_MOST_IN_FLIGHT = 8
"""Independent vectors. That many fill the gaps that the erratum asks for."""
_LONGEST_BODY = 512
"""In ops. The eight minions of a neighbourhood share 32 KiB of instruction cache."""
_MOST_SLOTS = 80
"""What fits on a hart's stack of 4 KiB, beside its callers."""
_HOISTS, _LITERALS = 6, 6
_LAYOUTS_TRIED = 3


class Routine(NamedTuple):
    """`slots` has the numbers of those that it needs on the stack."""

    nest: Nest[Instruction]
    call: Call
    slots: range

    @staticmethod
    def of(nest: Nest[Instruction], cycles: Mapping[str, float]) -> Routine:
        arguments = (x for each, _ in executions(nest) for x in each.arguments)
        used = [x.number for x in arguments if isinstance(x, Slot)]
        slots = range(min(used, default=0), max(used, default=-1) + 1)
        return Routine(nest, call_of(nest, cycles), slots)


class Routines:
    """Stores that differ only in where their operands start share one routine."""

    def __init__(self, program: Program) -> None:
        self.cycles = cycles_by_mnemonic(program.target.fabric)
        self.uncached = _uncached_reads(program)
        """For each store, the buffers that it reads past the caches."""
        self._known: dict[Hashable, Routine] = {}

    def of(self, work: Work) -> Routine | None:
        """None for a scalar loop, and for what is not a worker's own code."""
        if not (work.queue.spec.reaches and work.target.window.size):
            return None
        reads = (Placement.of(x, x.buffer in self.uncached[work.op]) for x in work.loads.values())
        places = Placement.of(work.target, bool(work.op.attrs.get("through"))), *reads
        if isinstance(work, Move):
            return self._of_move(work, places)
        if not isinstance(work, Vector) or is_scalar(work):
            return None
        key = places, _structure(work)
        if key not in self._known:
            self._known[key] = _compiled(work, places, self.cycles)
        return self._known[key]

    def _of_move(self, move: Move, places: Sequence[Placement]) -> Routine | None:
        is_store, shape = not move.target.buffer.memory.per_worker, move.target.window.shape
        near, far = (move.source, move.target) if is_store else (move.target, move.source)
        if not near.is_block(shape) or near.buffer.type.dtype.itemsize != WORD:
            return None
        top, left = line_and_column(near)
        corner = (top.constant, left.constant) if top.is_constant and left.is_constant else None
        rest = shape, tuple(n * WORD for n in far.strides(shape)), places[not is_store], is_store
        if (key := (corner, rest)) not in self._known:
            code = move_sums(corner, *rest) if corner else move_sums_by_stack(*rest)
            self._known[key] = Routine.of(code, self.cycles)
        return self._known[key]


def is_scalar(work: Vector) -> bool:
    return any(entry.mnemonic == SCALAR for entry in work.entries.values())


def cycles_by_mnemonic(fabric: Fabric) -> dict[str, float]:
    """One that the record leaves out takes as long as a whole vector does by its timing."""
    listed = {each.mnemonic: each.cycles for each in fabric.vector_ops}
    return defaultdict(lambda: VECTOR / fabric.timing.vector.bytes_per_cycle, listed)


def line_and_column(operand: Operand) -> tuple[Index, Index]:
    """Where a block starts in a worker's own memory, whose matrices are one line wide."""
    buffer, offset = operand.buffer, operand.window.strided()[0]
    rows, columns = buffer.type.shape[-2:]
    height, _ = block_of(buffer.memory, buffer.type) or (1, 1)
    row = offset // columns
    line = row // rows * ceil_div(rows, height) + row % rows // height if height > 1 else row
    return buffer.start // LINE + line, offset % columns


def _compiled(work: Vector, places: Sequence[Placement], cycles: Mapping[str, float]) -> Routine:
    """A copy's time is all in its accesses, so several layouts are tried in full."""
    layouts = Layouts(work, places, cycles)
    shapes = layouts.ranked[: 1 if work.functions or not work.loads else _LAYOUTS_TRIED]
    routines = []
    for shape in shapes:
        routines.append(routine := Routine.of(_allocated(layouts, shape), cycles))
        if not any(name.startswith(("fg", "fsc")) for name in routine.call.counts):
            break  # Nothing beats whole vectors.
    best = min(routines, key=lambda each: each.call.cycles + MISS_CYCLES * each.call.misses.total())
    if len(best.slots) > _MOST_SLOTS:
        problem = "this expression has more values at once than a hart's registers and stack hold"
        raise CapacityError(work.op.location.explain(f"{problem}; store it in steps"))
    return best


def _allocated(layouts: Layouts, shape: LoopShape) -> Nest[Instruction]:
    """Keeps as many vectors in flight as fit the registers without a spill."""
    work, pressure, vectors = layouts.work, most_live(layouts.ops), _MOST_IN_FLIGHT
    most = min((REGISTERS - 4) // pressure, _LONGEST_BODY // max(len(work.functions), 1))
    while vectors > max(most, 1):
        vectors //= 2
    while True:
        spare = max(REGISTERS - vectors * pressure - 2, 0)
        hoists = min(spare // 2, _HOISTS)
        steps = build(work, layouts.with_copies(shape, vectors), hoists)
        nest, spills = allocate(select(work, steps, layouts.places), min(spare - hoists, _LITERALS))
        if vectors == 1 or not spills:
            return nest
        vectors //= 2


def _structure(work: Vector) -> Hashable:
    """All that a routine depends on, but for its operands' alignment."""
    ops = tree(work.op.operands[1])
    places = {op.result: place for place, op in enumerate(ops)}

    def layout(operand: Operand) -> Hashable:
        return operand.buffer.type.dtype, operand.window.shape, operand.window.strided()[1]

    def described(op: Op) -> Hashable:
        if op.name == "load":
            return layout(work.loads[op.result])
        attrs = (
            op.attrs.get(key) for key in ("instruction", "fn", "kind", "check", "wrap", "columns")
        )
        number = repr(op.number) if op.name == "const" else None
        return op.name, op.result.type, number, *attrs, *map(places.get, op.operands)

    return layout(work.target), *map(described, ops)


def _stored(works: list[Work], is_through: bool) -> set[Buffer]:
    return {w.target.buffer for w in works if bool(w.op.attrs.get("through")) == is_through}


def _uncached_reads(program: Program) -> dict[Op, set[Buffer]]:
    """An uncached store makes every cached copy of its line stale, though the bytes that are read
    from it are still right. The vendor's coherence checker works in whole lines, and stops at such
    a read."""
    found: dict[Op, set[Buffer]] = {}
    for top in program.function.body.ops:
        by_cores = _stored(program.work_in(top), True) if "cores" in top.attrs else set()
        by_cores = {buffer for buffer in by_cores if buffer.is_shared}
        for works in (program.work_in(op) for op in top.walk() if "workers" in op.attrs):
            # What the worker itself has written may still be in its cache, and only there.
            buffers = (by_cores | _stored(works, True)) - _stored(works, False)
            found.update((work.op, buffers | _stored([work], True)) for work in works)
            found.update((w.plain.op, found[w.op]) for w in works if isinstance(w, AtOffset))
    return found
