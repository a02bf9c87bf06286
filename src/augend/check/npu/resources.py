"""Checks placement: each stage fits the memories and DMA channels, and live buffers are disjoint.

A stage is the code between two barriers of all cores. A barrier frees both kinds of resource.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import gcd
from typing import NamedTuple

from augend.check.errors import refuse, too_large, violation
from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import Move, Work
from augend.check.npu.program import Program
from augend.ir import Op
from augend.numerics.integers import ceil_div
from augend.targets.record import Memory


class _Stage(NamedTuple):
    work: list[Work]
    rows: int
    """The largest number of cores that work in one column."""


def _stages(program: Program) -> Iterator[_Stage]:
    """Stages that share an on-chip buffer count as one."""
    stages: list[list[Work]] = [[]]
    rows, columns = [1], program.target.fabric.columns
    for top in program.function.body.ops:
        if top.name == "barrier" and not top.attrs.get("workers"):
            stages.append([])
            rows.append(1)
        stages[-1] += program.work_in(top)
        width = top.attrs["grid"].columns if "grid" in top.attrs else columns
        rows[-1] = max(rows[-1], ceil_div(top.attrs.get("cores", 1), width))
    last = {buffer: n for n, stage in enumerate(stages) for buffer in _on_chip(stage)}
    first = until = 0
    for number, stage in enumerate(stages):
        until = max(number, until, *(last[buffer] for buffer in _on_chip(stage)))
        if until == number:
            joined = slice(first, number + 1)
            yield _Stage([work for each in stages[joined] for work in each], max(rows[joined]))
            first = number + 1


def _buffers(stage: list[Work]) -> Iterator[Buffer]:
    return (buffer for work in stage for buffer, _ in work.operands if not buffer.param)


def _on_chip(stage: list[Work]) -> Iterator[Buffer]:
    return (buffer for buffer in _buffers(stage) if not buffer.is_shared)


class Region(NamedTuple):
    """The bytes of a physical memory that one logical memory takes. If a column's cores share the
    memory, their copies are `pitch` bytes apart. `highest` is the buffer that ends last."""

    start: int
    pitch: int
    end: int
    highest: Buffer


def _regions(stage: _Stage) -> dict[Memory, Region]:
    """The regions of a physical memory lie end to end, in this order."""
    highest: dict[Memory, Buffer] = {}
    for buffer in _buffers(stage.work):
        if buffer.end >= highest.get(buffer.memory, buffer).end:
            highest[buffer.memory] = buffer
    regions: dict[Memory, Region] = {}
    ends: Counter[str] = Counter()
    for memory, buffer in highest.items():
        start, pitch = ends[memory.physical], buffer.end * memory.per_column
        ends[memory.physical] += pitch * stage.rows or buffer.end
        regions[memory] = Region(start, pitch, ends[memory.physical], buffer)
    return regions


def regions_of(program: Program) -> dict[Buffer, Region]:
    """For each on-chip buffer, the region from whose start its address counts."""
    found: dict[Buffer, Region] = {}
    for stage in _stages(program):
        regions = _regions(stage)
        found |= {x: regions[x.memory] for x in _buffers(stage.work) if not x.memory.is_global}
    return found


def used_bytes(program: Program) -> dict[str, int]:
    """The peak use of one copy of each physical memory."""
    target = program.target
    used = {memory.name: 0 for memory in target.memories if memory.within is None}
    for regions in map(_regions, _stages(program)):
        totals = {memory.physical: region.end for memory, region in regions.items()}
        for buffer in sorted((r.highest for r in regions.values()), key=lambda x: -x.end):
            name, capacity = buffer.memory.physical, target.capacity_of(buffer.memory)
            if capacity is not None and totals[name] > capacity:
                raise too_large(
                    buffer.alloc,
                    f"with a tile of {buffer.type}, the plan needs {totals[name]} bytes of "
                    f"{name}, which holds {capacity}; use smaller blocks",
                )
            used[name] = max(used[name], totals[name])
    return used


def check_channels(program: Program) -> None:
    """A stream takes a channel at each end. A column's cores may each have their own stream."""
    target = program.target
    for stage in _stages(program) if target.fabric.dmas else ():
        streams: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for move in (work for work in stage.work if isinstance(work, Move)):
            queue = move.queue.spec
            for way, operand in (("out of", move.source), ("into", move.target)):
                memory, dma = operand.buffer.memory, target.fabric.dma(operand.buffer.memory)
                is_common = memory.is_global or memory.holds == "staging"
                open_now = streams[way, dma.memory]
                copies = stage.rows if is_common and queue.shared_by == "core" else 1
                open_now[queue.stream or queue.name] = copies
                if (count := sum(open_now.values())) > dma.channels:
                    raise too_large(
                        move.op,
                        f"with this move, {count} streams lead {way} {dma.memory}, which has "
                        f"{dma.channels} channels; use fewer queues, or fewer cores in a column",
                    )


def check_owners(program: Program) -> None:
    """Refuses a buffer that would carry data between cores, each of which has its own copy."""
    around, first = program.timeline.around, dict[Buffer, tuple[Op, Op | None]]()
    for op, buffer in program.uses():
        loop = next((o for o in around[op] if o.attrs.get("cores", 1) > 1), None)
        other, its_loop = first.setdefault(buffer, (op, loop))
        if buffer.memory.shared_by != "core" and not (
            loop and "grid" in loop.attrs and loop in around[buffer.alloc]
        ):
            raise refuse(
                op,
                f"{buffer.memory.name} is for a {buffer.memory.shared_by} of cores; allocate "
                "and use its buffers inside a loop over a grid",
            )
        if loop is not its_loop and not buffer.is_shared:
            raise refuse(
                op,
                f"each core has its own {buffer.memory.name}, so {buffer} cannot carry values "
                f"into or out of a loop over cores, as it would from {other.location}; "
                "pass them through the shared memory",
            )


def check_apart(program: Program) -> None:
    """A live range runs from first use to last, and covers any loop that the buffer outlasts."""
    timeline, live = program.timeline, dict[Buffer, tuple[int, int]]()
    for op, buffer in program.uses():
        if buffer.param or not buffer.size:
            continue
        outside = timeline.around[buffer.alloc]
        loops = (o for o in timeline.around[op] if o.name == "for" and o not in outside)
        span = next(loops, op)
        first, last = live.get(buffer, (timeline.start[span], 0))
        live[buffer] = first, max(last, timeline.end[span])

    earlier: list[Buffer] = []
    for buffer in filter(live.__contains__, program.buffers.values()):
        earlier = [other for other in earlier if live[other][1] >= timeline.start[buffer.alloc]]
        for other in earlier:
            together = live[other][0] <= live[buffer][1] and live[buffer][0] <= live[other][1]
            if together and other.storage == buffer.storage and _may_overlap(other, buffer):
                raise _overlap(other, buffer)
        earlier.append(buffer)


def _may_overlap(earlier: Buffer, later: Buffer) -> bool:
    gap = later.start - earlier.start
    low, high = gap.bounds({**earlier.ranges, **later.ranges})
    low, high = max(low, 1 - later.size), min(high, earlier.size - 1)
    # Slots move in whole pitches, so two buffers can interleave without ever meeting.
    step = gcd(*(factor for _, factor in gap.terms)) or 1
    return low + (gap.constant - low) % step <= high


def _overlap(earlier: Buffer, later: Buffer) -> Exception:
    problem = (
        f"{later} ({later.size} bytes) overlaps {earlier} ({earlier.size} bytes), "
        f"from {earlier.alloc.location}, and both are in use at once"
    )
    if later.memory.holds == "accumulators":
        advice = "store the first result before the second is begun, or place them side by side"
        if later.memory.holds_groups:
            advice = (
                f"each of the {later.memory.banks} banks holds one open group, so close one first"
            )
        return violation(later.alloc, f"{problem}; {advice}")
    return refuse(later.alloc, f"{problem}; place them side by side")
