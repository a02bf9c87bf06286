"""Builds a report's facts from a lowered program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from operator import itemgetter
from typing import TYPE_CHECKING

from augend.analysis.stages import stages
from augend.backends.lowered import Lowered
from augend.backends.npu.passes.moves import memory_of, stores_in
from augend.check.refusals import is_in_a_model
from augend.ir import Function, Location, Op, Value
from augend.ir.expressions import sources
from augend.ir.failures import claim
from augend.ir.grid import trip_counts
from augend.ir.inequalities import highest, lowest
from augend.numerics.precision import Precision
from augend.passes.memory import buffers_of, queues_using
from augend.report import block_sums
from augend.report.accumulators import Sums, describe_sums
from augend.report.facts import PRIVATE, SCHEMA, Facts
from augend.report.spills import spills_of
from augend.targets.descriptors import slot_bytes
from augend.targets.layout import size_in
from augend.targets.record import Target

if TYPE_CHECKING:
    from augend.backends.npu.estimate.clocks import QueueTimes
    from augend.backends.npu.plan import Plan

_ROLES = {"left": "left operand", "right": "right operand", "accumulators": "sums"}


def describe(
    lowered: Lowered, precision: Precision, used_bytes: Mapping[str, int], cores: int
) -> Facts:
    engine, target, proof = lowered.engine.function, lowered.engine.target, lowered.proof
    findings, times = lowered.engine.findings, lowered.times
    notes = list(dict.fromkeys(lowered.plans[0].notes if lowered.plans else ()))
    sums = describe_sums(lowered, precision)
    notes += sums.notes
    if lowered.source.level == "engine":
        notes.append(
            "this is engine IR, in which whatever is marked wrap is taken as written, unproved"
            + ", as is a vector op that names its instruction" * target.is_simulated
        )
    is_planned = target.is_simulated and lowered.source.level != "engine"
    axes = lowered.source.dimension_axes()
    dimensions = [
        {"name": str(each.dim), "min": lowest(each.low), "capacity": highest(each.high)}
        for each in sorted(axes, key=axes.__getitem__)
    ]
    checks = ((str(op.location), claim(op)) for op in proof.checks if op.name != "drain")
    return {
        "schema": SCHEMA,
        "name": engine.name,
        "target": target.name,
        "cores_used": cores,
        "dimensions": dimensions,
        "operations": 2 * proof.multiplies,
        "accumulators": sums.entries,
        "checks": [{"where": where, "what": what} for where, what in dict.fromkeys(checks)],
        "instructions": _instructions(engine, target),
        "memories": [
            {"name": m.name, "used_bytes": used_bytes.get(m.name, 0), "capacity_bytes": m.capacity}
            for m in target.memories
            if m.within is None
        ],
        "padded_slots": _padded_slots(engine, target),
        "spills": spills_of(engine, target) if is_planned else [],
        "notes": notes + (findings.notes if findings else []),
        "assumes": findings.assumes if findings else [],
        "estimate": _estimate(lowered, times) if times else None,
        "charged": times.charged() if times else None,
        "stages": list(_schedules(engine, target)),
        "plans": [_plan(plan, plan.times, target) for plan in lowered.plans if plan.times],
        PRIVATE: _private_facts(lowered, sums),
    }


def _estimate(lowered: Lowered, times: QueueTimes) -> Facts:
    from augend.backends.npu.estimate.roofline import roofline_seconds

    plans = [plan.times for plan in lowered.plans if plan.times]
    least = roofline_seconds(lowered.source, lowered.proof.multiplies, plans)
    return times.estimate() | {"roofline_seconds": least}


def _private_facts(lowered: Lowered, sums: Sums) -> Facts:
    """What the summary and the advice need beyond the public schema."""
    target, times = lowered.engine.target, lowered.times
    named = (op for op in lowered.source.body.walk() if "name" in op.attrs and op.location.file)
    added = {name: whole.place.brief for name, whole in sums.wholes.items() if whole.place}
    return {
        "is_npu": target.is_simulated,
        "is_model": any(is_in_a_model(op.location) for op in lowered.source.body.ops),
        "places": {op.attrs["name"]: op.location.brief for op in named} | added,
        "registers": [memory.name for memory in target.memories if memory.registers_of],
        **(times.bottlenecks() if times else {}),
    }


def _instructions(engine: Function, target: Target) -> list[str]:
    products = (op for op in engine.body.walk() if op.name in ("mma", "block_matmul"))
    names = (op.attrs.get("instruction") or block_sums.instruction(op, target) for op in products)
    return list(dict.fromkeys(names))


def _padded_slots(engine: Function, target: Target) -> list[Facts]:
    params = engine.params if target.is_simulated else ()
    sizes = ((p.name, p.value.type.nbytes, slot_bytes(target, p.value.type)) for p in params)
    return [{"name": name, "bytes": n, "slot_bytes": slot} for name, n, slot in sizes if slot > n]


def _plan(plan: Plan, times: QueueTimes, target: Target) -> Facts:
    return {
        "name": plan.name,
        "instructions": _instructions(plan.function, target),
        "cores_used": times.cores_used,
        "cycles": times.cycles,
        "seconds": times.seconds,
        **times.spent(),
    }


def _schedules(function: Function, target: Target) -> Iterator[Facts]:
    """How cores with workers run their products, with an entry for each stage that has any."""
    if target.workers == 1:
        return
    queues = queues_using(function)
    for stage in stages(function.body):
        loops: dict[Location, list[Op]] = defaultdict(list)
        for loop in (op for top in stage for op in top.walk() if "workers" in op.attrs):
            if mma := next((op for op in loop.walk() if op.name == "mma"), None):
                loops[mma.location].append(loop)
        if loops:
            yield {
                "names": list(target.fabric.names),
                "cores": stage[0].attrs.get("cores", 1),
                "products": [_product(where, stage, own, target) for where, own in loops.items()],
                "scratchpad": sorted(_scratchpad(queues, stage, target), key=itemgetter("address")),
            }


def _chunks(ops: Sequence[Op], loops: Sequence[Op]) -> int:
    """How many times one core's block of the output runs any of `loops`."""
    count = 0
    for op in ops:
        inner = max((_chunks(block.ops, loops) for block in op.blocks), default=0)
        trips = (max((span.stop - span.start).constant, 1) for span in op.spans)
        count += 1 if op in loops else inner * (1 if "cores" in op.attrs else prod(trips))
    return count


def _scratchpad(
    queues: Mapping[Value, frozenset[str]], stage: Sequence[Op], target: Target
) -> Iterator[Facts]:
    """The scratchpad's map. Buffers that the same queues use share a region, one after another."""
    memory, roles = target.memory_for("vectors"), dict[Value, str]()
    regions: dict[object, list[Op]] = defaultdict(list)
    for store in stores_in(stage):
        buffers = buffers_of(store)
        role = next(filter(None, (_ROLES.get(memory_of(target, b).holds) for b in buffers)), None)
        for buffer in (b for b in buffers if b.op and memory_of(target, b) == memory):
            assert buffer.op is not None
            regions[queues[buffer], "slot" in buffer.op.attrs].append(buffer.op)
            roles.update({buffer: role} if role else {})
    for allocs in regions.values():
        start = min(op.attrs["address"] for op in allocs)
        end = max(op.attrs["address"] + size_in(memory, op.result.type) for op in allocs)
        yield {
            "memory": memory.name,
            "holds": ", ".join(sorted({roles.get(op.result, "other tiles") for op in allocs})),
            "address": start,
            "bytes": allocs[0].attrs.get("pitch", end - start),
            "buffers": 1 + ("slot" in allocs[0].attrs),
            "largest": str(max((op.result.type for op in allocs), key=lambda t: t.nbytes)),
        }


def _product(where: Location, stage: Sequence[Op], loops: list[Op], target: Target) -> Facts:
    fabric, stores = target.fabric, stores_in(loops)
    tiles, chunks = max(prod(trip_counts(loop)) for loop in loops), _chunks(stage, loops)
    is_direct = any(fabric.queue(store.attrs["lane"]).is_buffered for store in stores)
    loaded = (op for op in stores if memory_of(target, op.operands[0]).holds in ("left", "right"))
    allocs = [buffer.op for op in loaded for buffer in sources(op.operands[1]) if buffer.op]
    return {
        "where": str(where),
        "blocks": prod(trip_counts(stage[0])) if "cores" in stage[0].attrs else 1,
        "tiles": tiles,
        "workers": min(tiles, fabric.workers),
        "chunks": chunks,
        "buffers": 1 + any("slot" in alloc.attrs for alloc in allocs),
        "output": "direct" if is_direct else "staged",
    }
