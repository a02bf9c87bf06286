"""Checks engine IR for a CPU: its matrix instructions, and the placement of its buffers."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from heapq import heappop, heappush
from operator import itemgetter

from augend.analysis.dependences import Timeline
from augend.check.errors import refuse, too_large
from augend.errors import KernelError
from augend.ir import Function, Op, Value
from augend.ir.expressions import tree
from augend.ir.sizes import most
from augend.targets.record import Memory, Target


def unplanned(op: Op, problem: str) -> KernelError:
    """The error for hand-written engine IR that lacks what the passes would have added."""
    return refuse(op, f"{problem}; compile from the tile level to have this planned")


def check_op(op: Op, target: Target) -> None:
    names_a_step = "instruction" in op.attrs and op.name not in ("mma", "fold")
    is_for_queues = op.name in ("barrier", "job", "primitive", "guard") or names_a_step
    if is_for_queues or {"lane", "slot", "phase"} & op.attrs.keys():
        raise unplanned(op, f"this is for an NPU, and {target.name} is a CPU")
    if op.attrs.get("cores") == 1:
        raise refuse(op, "a loop on threads has at least 2 cores; leave cores out")
    if op.name == "fold" and not op.operands[0].made_by("acc"):
        raise unplanned(op, "an accumulator in registers takes one fold between acc and drain")
    if op.name == "fold" and "instruction" in op.attrs and {"columns", "fn"} & op.attrs.keys():
        raise unplanned(op, "a matrix instruction only adds up rows")
    if op.name == "mma" or "instruction" in op.attrs:
        _check_instruction(op, target)


def _check_instruction(op: Op, target: Target) -> None:
    name = op.attrs.get("instruction")
    instruction = next((i for i in target.instructions if i.name == name), None)
    if instruction is None:
        raise unplanned(op, f"{target.name} has no instruction {name!r}")
    wanted = (instruction.acc, instruction.a, instruction.b)[: 3 if op.name == "mma" else 2]
    if tuple(operand.dtype for operand in op.operands) != wanted:
        raise unplanned(op, f"{name} takes {', '.join(map(str, wanted))} and no zero points")
    if not op.operands[0].made_by("acc"):
        raise unplanned(op, "an accumulator in registers takes one mma between acc and drain")
    registers = target.memory_for("accumulators")
    held = op.result.type
    size = most((held._replace(shape=held.shape[1:]) if instruction.skips_zeros else held).nbytes)
    if op.name == "mma" and registers.capacity is not None and size > registers.capacity:
        raise too_large(
            op,
            f"an accumulator of {op.result.type} takes {size} bytes and {registers.name} hold "
            f"{registers.capacity}; use at most {instruction.block}",
        )


def check_placement(function: Function, target: Target) -> None:
    """Buffers are aligned, in the right kind of memory, and apart while both are in use."""
    timeline, memories = Timeline(function), {m.name: m for m in target.memories}
    last_use: dict[Value, int] = {}
    persistent = _persistent(function, target)
    for op in function.body.walk():
        if op.name != "store":
            continue
        in_setup = any(outer.name == "setup" for outer in timeline.around[op])
        loaded = (o.operands[0] for o in tree(op.operands[1]) if o.name == "load")
        for buffer in (op.operands[0], *loaded):
            if buffer.op is not None:
                until = timeline.repeated_until(buffer.op, op) or timeline.start[op]
                last_use[buffer] = max(last_use.get(buffer, 0), until)
            # Setup has no arguments yet, and a call must leave the packed constants alone.
            if buffer in persistent:
                allowed = in_setup or buffer is not op.operands[0]
            else:
                allowed = not in_setup or bool(buffer.op and timeline.around[buffer.op])
            if not allowed:
                raise unplanned(
                    op, "setup, and nothing else, turns constants into packed constants"
                )

    # The live buffers of a memory are disjoint, so a new one can overlap only its neighbours.
    live: dict[str, list[tuple[int, int, Op]]] = defaultdict(list)
    arenas: dict[str, Memory] = {}
    ending: list[tuple[int, str, int]] = []
    allocs = [op for op in function.body.walk() if op.name == "alloc"]
    most_arenas = len(allocs) if function.dimensions else 0
    for op in allocs:
        memory, address = memories.get(op.attrs.get("memory", "")), op.attrs.get("address", -1)
        address = 0 if "arena" in op.attrs else address
        threaded = any("cores" in outer.attrs for outer in timeline.around[op])
        if memory is None or address < 0 or address % memory.alignment:
            raise unplanned(
                op, "a buffer needs one of the target's memories and an aligned address"
            )
        if memory.holds == "accumulators" or threaded != (memory.holds == "private"):
            raise unplanned(op, f"this buffer cannot be in {memory.name}")
        # Nothing else fits in an arena beside a buffer.
        space, size = memory.name, most(op.result.type.nbytes)
        if "arena" in op.attrs:
            space, size = f"arena {op.attrs['arena']}", 1
            if not 0 <= op.attrs["arena"] < most_arenas:
                raise unplanned(op, "arenas are for programs with dimensions, and count from 0")
            if memory.holds == "constants" or arenas.setdefault(space, memory) is not memory:
                raise unplanned(op, f"this arena cannot be in {memory.name}")
        while ending and ending[0][0] < timeline.start[op]:
            _, name, start = heappop(ending)
            del live[name][bisect_left(live[name], start, key=itemgetter(0))]
        taken, stop = live[space], address + size
        if stop == address:
            continue
        place = bisect_left(taken, address, key=itemgetter(0))
        for start, end, other in taken[max(place - 1, 0) : place + 1]:
            if start < stop and address < end:
                raise unplanned(
                    op, f"this buffer overlaps the one from {other.location}, still in use"
                )
        taken.insert(place, (address, stop, op))
        if op.result not in persistent:
            heappush(ending, (last_use.get(op.result, 0), space, address))


def _persistent(function: Function, target: Target) -> set[Value]:
    """The buffers that keep their contents from one call to the next."""
    memory = target.memory_for("constants").name
    allocs = (op for op in function.body.walk() if op.name == "alloc")
    packed = {op.result for op in allocs if op.attrs.get("memory") == memory}
    return packed | {param.value for param in function.params if param.is_constant}
