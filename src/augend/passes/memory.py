"""Gives each buffer a memory and an address, by first fit over their live ranges.

Buffers share addresses only within a zone: those that the same queues use. That keeps reuse from
adding a dependence between unrelated queues. A zone of double buffers is laid out twice. An
NPU's on-chip memories are laid out afresh in each stage.

A buffer that grows with the dimensions gets an arena, whose address each call works out.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

from augend.analysis.dependences import Timeline
from augend.analysis.stages import stages
from augend.errors import CapacityError
from augend.ir import Attrs, Function, Op, Value
from augend.ir.expressions import sources
from augend.ir.outlining import copied
from augend.ir.rewrite import stored_buffers
from augend.ir.sizes import is_dynamic, most, typical
from augend.numerics.integers import round_up
from augend.targets.layout import bytes_in_a_call, size_in
from augend.targets.record import Memory, Target

_SMALL_BYTES = 128 << 10
"""A buffer that cannot outgrow this has an address, and room for its largest size."""


def buffers_of(store: Op) -> set[Value]:
    """The buffers that a store uses. A load happens when its store runs, not where it stands."""
    return {store.operands[0], *sources(store.operands[1])}


def used_buffers(op: Op) -> set[Value]:
    """Those of all the stores in an op."""
    return set[Value]().union(*(buffers_of(part) for part in op.walk() if part.name == "store"))


def queues_using(function: Function) -> dict[Value, frozenset[str]]:
    queues: dict[Value, frozenset[str]] = defaultdict(frozenset)
    for op in function.body.walk():
        for buffer in buffers_of(op) if "lane" in op.attrs and op.name == "store" else ():
            queues[buffer] |= {op.attrs["lane"]}
    return queues


class _Zone(NamedTuple):
    memory: Memory
    unit: int
    slots: int
    queues: frozenset[str]
    stage: int
    is_held: bool = False
    """Whether its buffers are staged for whole loops, and so have events of their own."""
    ring: int = 0
    """A ring shares its bytes with nothing else in its stage, so each has a number there."""


def last_uses(timeline: Timeline) -> dict[Value, int]:
    """The end of each allocated buffer's live range."""
    last: dict[Value, int] = {}
    for op in timeline.start:
        for buffer in buffers_of(op) if op.name == "store" else ():
            if buffer.op is not None:
                until = timeline.repeated_until(buffer.op, op) or timeline.start[op]
                last[buffer] = max(last.get(buffer, 0), until)
    return last


def _bank_bytes(memory: Memory) -> int | None:
    return memory.capacity // memory.banks if memory.capacity and memory.banks > 1 else None


def _first_fit(taken: list[tuple[int, int, float]], size: int, bank: int | None) -> int:
    """The lowest free address. A buffer that one bank can hold does not straddle two."""
    address = 0
    for start, end, _ in sorted(taken):
        if address + size <= start:
            break
        address = max(address, end)
        if bank and size <= bank < address % bank + size:
            address = round_up(address, bank)
    return address


def _role(op: Op, timeline: Timeline) -> Any:
    return "private" if any("cores" in outer.attrs for outer in timeline.around[op]) else "shared"


def _arenas(function: Function, target: Target) -> dict[Op, Attrs]:
    """Each buffer takes the free arena that is nearest to its own size."""
    timeline, places = Timeline(function), dict[Op, Attrs]()
    last, arenas = last_uses(timeline), list[tuple[str, int, int]]()  # Memory, size, end of use.
    for op in (op for op in timeline.start if op.name == "alloc"):
        size = bytes_in_a_call(op.result.type)
        if not is_dynamic(size) or most(size) <= _SMALL_BYTES:
            continue
        memory, now = target.memory_for(_role(op, timeline)).name, timeline.start[op]
        free = [n for n, (name, _, end) in enumerate(arenas) if name == memory and end < now]
        if not free:
            free, arenas = [len(arenas)], [*arenas, (memory, 0, 0)]
        chosen = min(free, key=lambda n: abs(arenas[n][1] - typical(size)))
        arenas[chosen] = memory, max(arenas[chosen][1], typical(size)), last.get(op.result, now)
        places[op] = {"memory": memory, "arena": chosen}
    return places


def _pipelined_stages(
    timeline: Timeline, last: dict[Value, int], ends: list[int], target: Target
) -> set[int]:
    """Those that have a ring, and through which no sum of another stage stays open."""
    allocs = [op for op in timeline.start if op.name == "alloc" and op.result in last]
    found = {bisect_left(ends, last[op.result]) for op in allocs if "ring" in op.attrs}
    for op in allocs if found else ():
        first, end = (bisect_left(ends, at) for at in (timeline.start[op], last[op.result]))
        if op.attrs.get("memory") == target.memory_for("accumulators").name and first < end:
            found -= set(range(first, end + 1))
    return found


def _offsets(
    function: Function, target: Target, placed: Container[Op]
) -> dict[_Zone, dict[Op, int]]:
    """Where each buffer lies within its zone."""
    timeline, queues = Timeline(function), queues_using(function)
    packed = {b for op in function.body.ops if op.name == "setup" for b in stored_buffers(op)}
    last, rings = last_uses(timeline), Counter[int]()
    ends = [timeline.end[stage[-1]] for stage in stages(function.body)]
    pipelined = _pipelined_stages(timeline, last, ends, target)

    zones: dict[_Zone, dict[Op, int]] = defaultdict(dict)
    taken: dict[_Zone, list[tuple[int, int, float]]] = defaultdict(list)
    for op in (op for op in timeline.start if op.name == "alloc" and op not in placed):
        around, now = timeline.around[op], timeline.start[op]
        persists = op.result in packed and not around
        role = "constants" if persists else _role(op, timeline)
        name, slots = op.attrs.get("memory"), 1 + ("slot" in op.attrs)
        memory = target.memory(name) if name else target.memory_for(role)
        zone = _Zone(memory, op.attrs.get("unit") or 0, slots, queues[op.result], 0)
        # It may be allocated in an earlier stage than the one that uses it.
        stage = bisect_left(ends, last.get(op.result, now))
        if memory.holds_groups and stage in pipelined:
            # Sums that different engines drain are under way at once, and so take different banks.
            zone = zone._replace(stage=stage + 1)
        elif memory.holds == "accumulators":
            # Sums can outlast a stage, and their memory is too small to divide into zones.
            zone = zone._replace(queues=frozenset())
        elif target.is_simulated and not memory.is_global:
            is_held = memory.holds in ("staging", "left", "right") and "resident" in op.attrs
            zone = zone._replace(stage=stage, is_held=is_held)
        if "ring" in op.attrs:
            rings[stage] += 1
            zone = zone._replace(ring=rings[stage])
        size = size_in(memory, op.result.type)
        taken[zone] = [place for place in taken[zone] if place[2] >= now]
        start = zones[zone][op] = _first_fit(taken[zone], size, _bank_bytes(memory))
        end, until = start + size, inf if persists else last.get(op.result, now)
        # Packed constants lie end to end, and merging them into one entry keeps the search short.
        if persists and taken[zone] and taken[zone][-1][1:] == (start, inf):
            start = taken[zone].pop()[0]
        taken[zone].append((start, end, until))
    return zones


def plan_memory(function: Function, target: Target) -> Function:
    places = _arenas(function, target) if function.dimensions else {}
    used: dict[tuple[Memory, int, int], int] = defaultdict(int)
    for zone, offsets in _offsets(function, target, set(places)).items():
        memory, base = zone.memory, used[zone.memory, zone.unit, zone.stage]
        ends = {op: offset + size_in(memory, op.result.type) for op, offset in offsets.items()}
        # Each slot starts a bank, so that filling one does not hold up reading the other.
        pitch = round_up(max(ends.values()), _bank_bytes(memory) or 1)
        needed = used[memory, zone.unit, zone.stage] = base + zone.slots * pitch
        if (capacity := target.capacity_of(memory)) is not None and needed > capacity:
            op = max(ends, key=ends.__getitem__)
            raise CapacityError(
                op.location.explain(
                    f"with a tile of {op.result.type}, the plan needs {needed} bytes of "
                    f"{memory.physical}, which holds {capacity}; use smaller blocks"
                )
            )
        for op, offset in offsets.items():
            places[op] = {"memory": memory.name, "address": base + offset}
            if zone.slots > 1:
                places[op]["pitch"] = pitch
    return replace(function, level="engine", body=copied(function.body, {}, {}, places))
