"""Simulates one launch: checks its synchronisation, and then runs its instructions in order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from augend.check.npu import Findings, skeleton_of
from augend.check.npu.instructions import Move, Work
from augend.check.npu.program import decode
from augend.check.npu.protocol import Protocol
from augend.check.npu.skeleton import Skeleton
from augend.check.npu.stale_reads import check_stale_reads
from augend.check.npu.unroll import in_order
from augend.check.npu.workers.intervals import check_workers
from augend.check.npu.workers.skeleton import WorkerSkeleton
from augend.errors import InputError
from augend.ir import Function, Op, Value
from augend.ir.failures import failure
from augend.ir.meanings import Indices
from augend.numerics.dtypes import Array
from augend.sim.device import POISON, Device
from augend.sim.executor import Executor
from augend.sim.lockstep import Lockstep
from augend.targets.descriptors import slot_bytes
from augend.targets.record import Target


def launch(
    function: Function,
    target: Target,
    arrays: Sequence[Array],
    device: Device,
    findings: Findings | None = None,
) -> None:
    """Runs engine IR. `arrays` has one C-contiguous array for each parameter but the constants.

    A launch that races or stalls raises before it changes any array, memory, event or flag. If
    the function's `findings` prove it safe and the device has nothing set, it is not checked again.
    """
    if device.target != target:
        other = "another record of that name" if device.target.name == target.name else target.name
        raise InputError(
            f"this Device is for {device.target.name}, but the program is for {other}; "
            "make a Device from the program's target"
        )
    # A check fills in a skeleton's caches, so threads may share only one that has been checked.
    proved = findings.skeleton if findings and findings.is_proved else None
    skeleton = proved or skeleton_of(decode(function, target))
    bound = _bind(function, arrays)
    params = {value: _padded(target, value, array) for value, array in bound.items()}
    with device.lock, np.errstate(all="ignore"):
        device.launches += 1
        if not proved or any(map(any, device.leftovers.values())):
            _check(skeleton, device)
        # The queues are now known to keep all conflicting accesses in program order, so every
        # schedule leaves the same bytes as this one.
        if isinstance(skeleton, WorkerSkeleton):
            failed = Lockstep(skeleton.program, device, params).run(skeleton.stages)
        else:
            failed = _run_queues(Executor(skeleton.program, device, params))
    for param in (param for param in function.params if param.is_written):
        _bytes_of(bound[param.value])[...] = params[param.value][: param.value.type.nbytes]
    if failed:
        raise failure(failed).error()


def _check(skeleton: Skeleton | WorkerSkeleton, device: Device) -> None:
    leftovers = {}
    if isinstance(skeleton, WorkerSkeleton):
        check_workers(skeleton)
    else:
        leftovers = Protocol(skeleton, device.launches).leftovers(device.leftovers)
    check_stale_reads(skeleton.program)
    device.leftovers |= leftovers


def _bind(function: Function, arrays: Sequence[Array]) -> dict[Value, Array]:
    params = [param for param in function.params if not param.is_constant]
    if len(arrays) != len(params):
        names = ", ".join(param.name for param in params)
        raise InputError(f"{function.name} got {len(arrays)} arrays; pass one for each of {names}")
    bound = {value: np.ascontiguousarray(x) for value, x in function.constant_values().items()}
    for param, array in zip(params, arrays, strict=True):
        fits = array.dtype == param.value.dtype.numpy and array.nbytes == param.value.type.nbytes
        if not (fits and array.flags.c_contiguous and array.flags.writeable >= param.is_written):
            writable = "writable " if param.is_written else ""
            raise InputError(f"{param.name} must be a {writable}C-contiguous {param.value.type}")
        bound[param.value] = array
    return bound


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _padded(target: Target, value: Value, array: Array) -> Array:
    """The bytes of a parameter, up to a whole word, since a DMA may touch all of the last one."""
    padding = slot_bytes(target, value.type) - array.nbytes
    stored = _bytes_of(array)
    return np.pad(stored, (0, padding), constant_values=POISON) if padding else stored


def _run_queues(executor: Executor) -> Op | None:
    """Returns the first op whose check failed."""
    program = executor.program
    for op, at, core in in_order(program.function.body.ops, program.work):
        executor.core = core
        _execute(executor, program.work[op], at)
    return executor.failed


def _execute(executor: Executor, work: Work, at: Indices) -> None:
    if isinstance(work, Move) and work.transfer:
        executor.replay(work, work.transfer, at)
    else:
        executor.execute(work, at)
