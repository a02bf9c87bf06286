"""The tiles that an NPU's plan passes through off-chip memory, and why."""

from __future__ import annotations

from collections import Counter, defaultdict
from math import prod

from augend.analysis.stages import stages
from augend.backends.npu.passes.moves import memory_of, stores_in
from augend.ir import Function, Op
from augend.passes.memory import buffers_of
from augend.report.facts import Facts
from augend.targets.record import Target


def _reason(alloc: Op, users: int, target: Target) -> str:
    if reason := alloc.attrs.get("spilled"):
        return reason
    core = target.fabric.names[0]
    if users > 1:
        return f"a later stage reads it, and a {core} keeps nothing from one stage to the next"
    if memory_of(target, alloc.result).holds == "shared":
        return f"it is declared outside the loop that the {core}s share"
    return "the planner has no place for it on the chip"


def spills_of(engine: Function, target: Target) -> list[Facts]:
    """The largest first. Tiles that have one place and one reason are added up."""
    users: dict[Op, set[int]] = defaultdict(set)
    for number, stage in enumerate(stages(engine.body)):
        for buffer in (x for store in stores_in(stage) for x in buffers_of(store)):
            if buffer.op and memory_of(target, buffer).is_global:
                users[buffer.op].add(number)
    sizes = Counter[tuple[str, str]]()
    for alloc in filter(users.__contains__, engine.body.walk()):
        shape = alloc.result.shape["ring" in alloc.attrs :]
        key = str(alloc.location), _reason(alloc, len(users[alloc]), target)
        sizes[key] += prod(shape) * alloc.result.dtype.itemsize
    return [{"where": at, "bytes": n, "reason": why} for (at, why), n in sizes.most_common() if n]
