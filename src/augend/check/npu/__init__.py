"""Checks engine IR for an NPU. It shares no logic with the passes that write that IR.

`program` decodes each op into an instruction that the target has. `resources` checks placement.
`skeleton` unrolls the program without its data, and `protocol` proves that no schedule of the
queues has a race or a deadlock. `workers` does those two jobs for targets with workers, and `dma`
finds the descriptors and locks of an array's DMA engines.
"""

from __future__ import annotations

from typing import NamedTuple

from augend.check.npu.assumptions import assumptions
from augend.check.npu.core_code.stack import checked_stack
from augend.check.npu.dma import Schedule, commands_of
from augend.check.npu.dma.limits import check_limits
from augend.check.npu.dma.wiring import Unschedulable
from augend.check.npu.overruns import check_overruns
from augend.check.npu.program import Program, decode
from augend.check.npu.protocol import Protocol
from augend.check.npu.resources import check_apart, check_channels, check_owners, used_bytes
from augend.check.npu.skeleton import Skeleton
from augend.check.npu.stale_reads import check_stale_reads
from augend.check.npu.workers.intervals import check_workers
from augend.check.npu.workers.skeleton import WorkerSkeleton
from augend.ir import Function
from augend.targets.record import Target


class Findings(NamedTuple):
    """What the report says of an accepted program. Parameters are not part of `used_bytes`."""

    used_bytes: dict[str, int]
    cores_used: int
    notes: list[str]
    assumes: list[str]
    skeleton: Skeleton | WorkerSkeleton
    is_proved: bool
    """Whether the protocol has been checked."""
    schedule: Schedule | None = None


def check_capacity(function: Function, target: Target) -> Program:
    """Raises `CapacityError` unless every stage fits the memories, and leaves room for a stack."""
    program = decode(function, target)
    if target.fabric.has_one_processor:
        checked_stack(program)
    else:
        used_bytes(program)
    return program


def verify_queues(function: Function, target: Target, protocol: bool) -> Findings:
    """Checks instructions and placement and, with `protocol`, every schedule of the queues.

    The function must have passed `ir.verifier.verify`.
    """
    program = decode(function, target)
    assumes = assumptions(program)
    check_owners(program)
    check_apart(program)
    used = used_bytes(program)
    check_channels(program)
    check_overruns(program)
    skeleton = skeleton_of(program)
    notes = verify_protocol(skeleton) if protocol else []
    schedule = _checked_schedule(program, notes) if target.fabric.dmas else None
    return Findings(used, program.cores, notes, assumes, skeleton, protocol, schedule)


def _checked_schedule(program: Program, notes: list[str]) -> Schedule | None:
    """A program that has none can still be simulated."""
    try:
        schedule = commands_of(program)
        for commands in schedule:
            check_limits(commands, program.target.fabric)
    except Unschedulable as reason:
        notes.append(f"it cannot be exported, and its estimate has no DMA commands: {reason}")
        return None
    return schedule


def skeleton_of(program: Program, memoize: bool = True) -> Skeleton | WorkerSkeleton:
    """Without `memoize` nothing is memoised, which is what the memoised path is tested against."""
    return (WorkerSkeleton if program.target.fabric.has_workers else Skeleton)(program, memoize)


def verify_protocol(skeleton: Skeleton | WorkerSkeleton) -> list[str]:
    """Proves that any number of launches is safe on every schedule. Returns notes."""
    notes = []
    if isinstance(skeleton, Skeleton):
        notes = Protocol(skeleton).verify()
    else:
        check_workers(skeleton)
    check_stale_reads(skeleton.program)
    return notes
