"""The time of what a worker does itself: vector ops, moves of its sums, and cache maintenance.

A worker is in order and waits for each line that it misses, so instructions and misses add up.
"""

from __future__ import annotations

from math import prod

from augend.backends.npu.estimate.charges import Charge, OpTime, scalar_charge
from augend.backends.npu.packed.routines import Routines
from augend.backends.npu.packed.timing import LINE, MISS_CYCLES, TRIP_CYCLES, Call
from augend.check.npu.instructions import Move, Operand, Vector, Work
from augend.check.npu.program import Program
from augend.check.npu.worker_rules import in_words
from augend.ir import Op
from augend.numerics.integers import ceil_div
from augend.targets.layout import block_of
from augend.targets.paths import move_cost
from augend.targets.record import VectorOp
from augend.targets.vector_ops import scalar_entry

_SOFT_FLOAT_STEPS = 20
"""A guess at how much longer a scalar step takes on floats, which run in software."""


class WorkerTimes:
    def __init__(self, program: Program) -> None:
        self.target, self.fabric = program.target, program.target.fabric
        assert self.fabric.timing.caches is not None
        self.caches, self.routines = self.fabric.timing.caches, Routines(program)

    def of(self, work: Work) -> OpTime:
        """Of anything but a product."""
        if not isinstance(work, Move | Vector):
            upkeep = self.caches.upkeep
            return OpTime(upkeep.cycles(*cached_runs(work.target)), upkeep.basis)
        if not work.target.window.size:
            return OpTime(0, "measured")
        if routine := self.routines.of(work):
            return self._packed(work, routine.call)
        return self._scalar(work) if isinstance(work, Vector) else self._by_lines(work)

    def _by_lines(self, move: Move) -> OpTime:
        """A tensor load fills whole lines, however few of their bytes are wanted."""
        (buffer, window), source = move.target, move.source.buffer.memory
        cost, rows = move_cost(self.target, source, buffer.memory), prod(window.shape[:-1])
        _, columns = block_of(buffer.memory, buffer.type) or (1, prod(window.shape[-1:]))
        size = columns * buffer.type.dtype.itemsize
        if buffer.memory.per_worker and in_words(move):
            rows, size = window.shape[0], self.fabric.line_bytes
        moved = ((f"{source.space} -> {buffer.memory.physical}", rows * size),)
        return OpTime(cost.cycles(rows, size), cost.basis, moved=moved)

    def _packed(self, work: Work, call: Call) -> OpTime:
        registers = self.target.memory_for("accumulators").name
        cycles, moved = call.cycles, list[tuple[str, int]]()
        for number, operand in enumerate(work.operands):
            if size := call.moved[number]:
                ends = operand.buffer.memory.space, registers
                moved.append((" -> ".join(ends if number else ends[::-1]), size))
            if size and not self._is_uncached(work, number):
                cycles += self._fetching(work, operand, call.misses[number])
        charges = tuple(Charge(name, n, call.busy[name]) for name, n in call.counts.items())
        start = self.fabric.timing.vector
        return OpTime(start.start + cycles, start.basis, charges=charges, moved=tuple(moved))

    def _is_uncached(self, work: Work, number: int) -> bool:
        is_read = work.operands[number].buffer in self.routines.uncached[work.op]
        return is_read if number else bool(work.op.attrs.get("through"))

    def _fetching(self, work: Work, operand: Operand, lines: int = 0) -> float:
        """Each line comes once at its memory's rate, and any further `lines` come from L2."""
        cost, (runs, size) = (
            dict(self.caches.reach)[operand.buffer.memory.space],
            cached_runs(operand),
        )
        if picks := work.picks(operand):
            lines, runs, size = picks, min(picks, runs * ceil_div(size, LINE)), LINE
        return cost.cycles(runs, size) + MISS_CYCLES * max(lines - runs * ceil_div(size, LINE), 0)

    def _scalar(self, work: Vector) -> OpTime:
        """Every step runs for each term of the folds, or else for each element."""
        terms = (prod(op.operands[1].shape) for op in work.functions if op.name == "fold")
        elements = max([work.target.window.size, *terms])
        charges = [self._scalar_charge(op, elements) for op in work.functions]
        cycles = self.fabric.timing.vector.start + elements * TRIP_CYCLES
        for number, operand in enumerate(work.operands):
            is_uncached = self._is_uncached(work, number)
            each = self.routines.cycles["flwg.ps" if number else "fswg.ps"]
            cycles += elements * each if is_uncached else self._fetching(work, operand)
        # The loop's own time is shared among its steps, so that the report's shares add up to it.
        charges = [each._replace(cycles=each.cycles + cycles / len(charges)) for each in charges]
        return OpTime(sum(each.cycles for each in charges), "guessed", charges=tuple(charges))

    def _scalar_charge(self, op: Op, elements: int) -> Charge:
        entry = scalar_entry(op, self.fabric) or VectorOp("", (), self.target.evidence)
        is_soft = any(value.dtype.is_float for value in (*op.operands, op.result))
        cycles = entry.cycles * (_SOFT_FLOAT_STEPS if is_soft else 1)
        return scalar_charge(op, entry._replace(cycles=cycles), elements)


def cached_runs(operand: Operand) -> tuple[int, int]:
    """The number of contiguous runs and the bytes in each, ignoring gaps within a line."""
    buffer, window = operand
    item, shape = buffer.type.dtype.itemsize, window.distinct_shape
    moves = [(abs(s) * item, n) for s, n in zip(window.strided()[1], shape, strict=True) if n > 1]
    runs, size = 1, item
    for stride, n in sorted(moves):
        if runs == 1 and (stride <= size or stride < LINE):
            size += stride * (n - 1)
        else:
            runs *= n
    return runs, size
