"""Finds hazards in a worker's own memories, within one iteration of a loop over workers.

An instruction starts after all that its issuer has already run, but only a fence shows that it has
ended. So an access is safe unless it conflicts with an unfenced one on another queue.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from augend.check.errors import violation
from augend.check.npu.buffers import Buffer
from augend.check.npu.footprints import Footprint, Locator
from augend.check.npu.instructions import AtOffset, Move, Product, Vector, Work
from augend.check.npu.program import Program
from augend.check.npu.unroll import Fragment, Indices
from augend.errors import ProtocolError
from augend.ir import Op
from augend.targets.record import Lane


class _Bytes(NamedTuple):
    """Bit masks with a bit for each byte. `bits` are the bytes accessed. Of those written, `values`
    receive data, and the rest are clobbered."""

    buffer: Buffer | None
    storage: Hashable
    bits: int
    values: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class WorkerStep:
    """One execution of an instruction, or of a fence, which has no `work`."""

    op: Op
    queue: Lane
    work: Work | None = None
    reads: tuple[_Bytes, ...] = ()
    writes: tuple[_Bytes, ...] = ()


def step_fragments(program: Program) -> dict[Op, Fragment[WorkerStep]]:
    known: dict[Hashable, Footprint] = {}
    works = program.work | program.cache_ops
    fragments = {op: _fragment(program, work, known) for op, work in works.items()}
    return fragments | {
        op: Fragment.of(WorkerStep(op, queue.spec)) for op, queue in program.fences.items()
    }


def _bits(footprint: Footprint) -> int:
    bits = 0
    for start, stop in footprint.runs.tolist():
        bits |= (1 << stop) - (1 << start)
    return bits


def _fragment(
    program: Program, work: Work, known: dict[Hashable, Footprint]
) -> Fragment[WorkerStep]:
    target, queue = program.target, work.queue.spec
    reads, writes = (
        [Locator(operand, known) for operand in group if operand.buffer.memory.per_worker]
        for group in (work.loads.values(), [work.target])
    )
    # A move of lines overwrites all of each, whatever part of it is named.
    word = target.fabric.line_bytes if isinstance(work, Move) and queue.issuer else 1
    lines = [Locator(work.target, known, word) for _ in writes]
    registers = tuple(
        _Bytes(None, (memory.name, 0), -1)
        for memory in target.memories
        if memory.registers_of == queue.name and isinstance(work, Vector | AtOffset)
    )

    def steps(at: Indices) -> list[WorkerStep]:
        read = tuple(_Bytes(r.buffer, r.buffer.storage, _bits(r.at(at))) for r in reads)
        written = tuple(
            _Bytes(exact.buffer, exact.buffer.storage, _bits(whole.at(at)), _bits(exact.at(at)))
            for exact, whole in zip(writes, lines, strict=True)
        )
        return [WorkerStep(work.op, queue, work, read, written + registers)]

    return Fragment([index for found in (*reads, *writes) for index in found.indices], steps)


def check_hazards(steps: Sequence[WorkerStep]) -> None:
    """Checks one iteration, which starts with empty memories and must leave nothing running."""
    unfenced: dict[str, dict[WorkerStep, None]] = defaultdict(dict)
    contents = _Contents()
    for step in steps:
        if step.work is None:
            unfenced.pop(step.queue.name, None)
            continue
        for name, others in unfenced.items():
            for other in others if name != step.queue.name else ():
                _check_conflict(other, step)
        contents.record(step)
        if step.queue.issuer:
            unfenced[step.queue.name][step] = None
    for name, (*_, last) in unfenced.items():
        raise violation(
            last.op,
            f"missing wait: {name} may still be running this when the iteration ends; "
            f"put op.fence(lane={name!r}) after it",
        )


def _check_conflict(first: WorkerStep, second: WorkerStep) -> None:
    """Refuses a RAW, WAW or WAR hazard between two steps that may run at once."""
    for did, earlier, does, later in (
        ("writes", first.writes, "reads", second.reads),
        ("writes", first.writes, "overwrites", second.writes),
        ("reads", first.reads, "overwrites", second.writes),
    ):
        for a in earlier:
            if any(a.storage == b.storage and a.bits & b.bits for b in later):
                name = first.queue.name
                raise violation(
                    second.op,
                    f"race: {second.queue.name} {does} {a.buffer} without waiting for {name}, "
                    f"which {did} those bytes at {first.op.location}; "
                    f"put op.fence(lane={name!r}) between the two",
                )


class _Contents:
    """Tracks which bytes of each buffer hold values, to find reads of the others."""

    def __init__(self) -> None:
        self._values: dict[Buffer, int] = defaultdict(int)
        self._clobbered_by: dict[Buffer, WorkerStep] = {}
        self._moved: dict[Buffer, WorkerStep] = {}

    def record(self, step: WorkerStep) -> None:
        for buffer, _, bits, _ in step.reads:
            assert buffer is not None
            if bits & ~self._values[buffer]:
                raise self._unwritten(step, buffer)
            if isinstance(step.work, Product) and buffer is step.work.target.buffer:
                self._check_resumes(step.work)
            elif isinstance(step.work, Move):
                self._moved[buffer] = step
        for buffer, storage, bits, values in step.writes:
            for other, held in self._values.items():
                if other.storage == storage and held & bits:
                    self._values[other] = held & ~bits
                    if buffer is None:
                        self._clobbered_by[other] = step
            if buffer is not None:
                self._values[buffer] |= values
                self._clobbered_by.pop(buffer, None)
                self._moved.pop(buffer, None)
                if isinstance(step.work, Move):
                    self._moved[buffer] = step

    def _check_resumes(self, product: Product) -> None:
        """Refuses to add to an accumulator that was moved in or out, if the instruction cannot."""
        move = self._moved.get(product.target.buffer)
        if move and not product.instruction.resumes:
            way = "here" if move.work and move.work.target.buffer.memory.per_worker else "out"
            raise violation(
                product.op,
                f"{product.instruction.name} keeps its sums apart, and cannot add to what was "
                f"moved {way} at {move.op.location}; start from 0, and add that afterwards",
            )

    def _unwritten(self, step: WorkerStep, buffer: Buffer) -> ProtocolError:
        problem = "that nothing has written in this iteration; store to all of them first"
        if culprit := self._clobbered_by.get(buffer):
            problem = (
                f"that the vector op at {culprit.op.location} has clobbered, since they are "
                f"{culprit.queue.name}'s registers; store the sums first, or use another queue"
            )
        return violation(
            step.op,
            f"{step.queue.name} reads bytes of {buffer}, from {buffer.alloc.location}, {problem}",
        )
