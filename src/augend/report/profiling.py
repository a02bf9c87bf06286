"""What the report's page draws of a plan: the memories and queues over time, and the roofline.

Time is cut into `SLICES`, so the result is small however long the program is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, takewhile
from math import ceil, floor
from typing import NamedTuple

import numpy as np

from augend.analysis.dependences import Timeline
from augend.backends.cpu.codegen.emitter import statements
from augend.backends.cpu.codegen.frame import Layout
from augend.backends.lowered import Lowered
from augend.backends.npu.estimate.clocks import QueueTimes, Timed, operations_of
from augend.backends.npu.estimate.queues import Busy
from augend.backends.npu.estimate.roofline import roofs
from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import Move, Product, Queue, Vector, Work
from augend.ir import Function
from augend.ir.sizes import most
from augend.passes.memory import last_uses
from augend.report.facts import Facts
from augend.targets.layout import size_in
from augend.targets.record import Memory, Target

SLICES = 480

_KINDS: dict[type, str] = {Product: "products", Vector: "vectors"}
_MOST_SPANS = 200_000
"""How many instructions are timed one by one. That takes about a second."""

_Spans = list[tuple[Busy, float]]
"""The first worker's instructions, each with the share of its span for which it is busy."""


class _Region(NamedTuple):
    """The bytes `low` to `high` of a memory, in use from time slice `first` up to `last`."""

    first: int
    last: int
    low: int
    high: int
    role: str


def profile(lowered: Lowered) -> Facts:
    # Pickled reports have the queues under "lanes".
    facts: Facts = {"layers": [], "maps": [], "lanes": [], "seconds": None, "roofs": None}
    if lowered.times:
        facts |= _on_queues(lowered.times)
    elif not lowered.engine.target.is_simulated:
        facts |= _on_processor(lowered.engine.function, lowered.engine.target)
    return facts | {"slices": SLICES}


def _slices(start: float, end: float, total: float) -> tuple[int, int]:
    first = min(floor(start * SLICES / total), SLICES - 1)
    return first, min(max(ceil(end * SLICES / total), first + 1), SLICES)


def _maps(regions: dict[str, set[_Region]], target: Target) -> list[Facts]:
    used = ((m, sorted(map(list, regions[m.name]))) for m in target.memories if regions[m.name])
    return [{"name": m.name, "capacity": m.capacity, "regions": own} for m, own in used]


def _extended(layers: list[Facts], name: str, start: float, end: float) -> Facts:
    """Makes the last layer reach `end`, after starting a new one if it has another name."""
    if not layers or layers[-1]["name"] != name:
        layers.append({"name": name, "start": start, "operations": 0, "bytes": 0})
    layers[-1]["end"] = end
    return layers[-1]


def _on_processor(function: Function, target: Target) -> Facts:
    """A CPU has no timing model, so each step is drawn with the same length."""
    timeline, steps = Timeline(function), statements(function.body.ops)
    ends, last = [timeline.end[step] for step in steps], last_uses(timeline)
    regions: dict[str, set[_Region]] = defaultdict(set)
    # Arenas are drawn at their capacities, after what has an address.
    layout, starts = Layout.of(function, target), []
    for arena in layout.arenas:
        role = "private" if arena.is_private else "shared"
        starts.append(layout.used_bytes[role])
        layout.used_bytes[role] += max(map(most, arena.sizes))
    for buffer, until in last.items():
        assert buffer.op is not None
        attrs, memory = buffer.op.attrs, target.memory(buffer.op.attrs["memory"])
        address = starts[attrs["arena"]] if "arena" in attrs else attrs["address"]
        if steps and memory.holds != "constants":
            first, final = np.searchsorted(ends, [timeline.start[buffer.op], until]).tolist()
            span = _slices(first, final + 1, len(steps))
            end = address + size_in(memory, buffer.type)
            regions[memory.name].add(_Region(*span, address, end, "other"))
    layers: list[Facts] = []
    for number, step in enumerate(steps):
        _extended(layers, step.location.brief, number / len(steps), (number + 1) / len(steps))
    return {"layers": layers, "maps": _maps(regions, target)}


def _on_queues(times: QueueTimes) -> Facts:
    total, target, exact = max(times.cycles, 1), times.target, _worth_listing(times.stages)
    regions: dict[str, set[_Region]] = defaultdict(set)
    layers, spans, averaged = list[Facts](), _Spans(), 0.0
    for stage, start, end in times.extents():
        own = _listed(stage, start) if stage in exact else _averaged(times, stage, start)
        averaged += 0 if stage in exact else end - start
        spans += own
        for memory, region in _regions(own, total):
            regions[memory].add(region)
        layer = _extended(layers, times.layer_of(stage), start / total, end / total)
        layer["operations"] += sum(runs * operations_of(work) for work, runs in stage.runs.items())
        layer["bytes"] += stage.traffic.off_chip
    return {
        "layers": layers,
        "maps": _maps(regions, target),
        "lanes": _queues(spans, total, target),
        "seconds": total / target.fabric.timing.hertz,
        "roofs": list(roofs(times)),
        "owner": target.fabric.names[target.workers > 1],
        "averaged": averaged / total,
    }


def _worth_listing(stages: Iterable[Timed]) -> set[Timed]:
    """The stages with the fewest instructions are timed exactly, and the rest are averaged."""
    ordered = sorted(stages, key=lambda stage: stage.listed)
    totals = accumulate(stage.listed for stage in ordered)
    return {stage for stage, total in zip(ordered, totals, strict=True) if total <= _MOST_SPANS}


def _listed(stage: Timed, offset: float) -> _Spans:
    own = (span for _, worker, span in takewhile(lambda s: s[0] == 0, stage.spans()) if not worker)
    return [(Busy(work, offset + start, offset + end), 1.0) for work, start, end in own]


def _averaged(times: QueueTimes, stage: Timed, offset: float) -> _Spans:
    busy, end = times.busy_cycles(stage.critical), offset + stage.cycles
    return [(Busy(work, offset, end), n / stage.cycles) for work, n in busy.items() if stage.cycles]


def _roles(works: Sequence[Work]) -> dict[Buffer, str]:
    """Labels a product's operands and result, and the buffers that they are copied through."""
    roles: dict[Buffer, str] = {}
    for product in (work for work in works if isinstance(work, Product)):
        ends = {"left": product.left, "right": product.right, "sums": product.target}
        roles |= {operand.buffer: role for role, operand in ends.items()}
    moves = [(w.source.buffer, w.target.buffer) for w in works if isinstance(w, Move)]
    count = 0
    while count < len(roles):
        count = len(roles)
        for source, copy in moves:
            if roles.get(copy) in ("left", "right"):
                roles.setdefault(source, roles[copy])
            elif roles.get(source) == "sums":
                roles.setdefault(copy, "sums")
    return roles


def _regions(spans: _Spans, total: float) -> Iterator[tuple[str, _Region]]:
    """The live range of each on-chip buffer, with the name of its physical memory."""
    extents: dict[Work, tuple[float, float]] = {}
    for (work, start, end), _ in spans:
        extents[work] = extents.get(work, (start, end))[0], end
    live_ranges: dict[Buffer, tuple[float, float]] = {}
    for work, (start, end) in extents.items():
        for buffer, _ in work.operands:
            if not buffer.memory.is_global and buffer.unit == 0:
                first, last = live_ranges.get(buffer, (start, end))
                live_ranges[buffer] = min(first, start), max(last, end)
    roles, bases = _roles(list(extents)), _bases(live_ranges)
    for buffer, life in live_ranges.items():
        low, high = buffer.start.bounds(buffer.ranges)
        for slot in range(low, high + 1, buffer.alloc.attrs.get("pitch") or 1):
            first_byte, role = bases[buffer.memory] + slot, roles.get(buffer, "other")
            region = _Region(*_slices(*life, total), first_byte, first_byte + buffer.size, role)
            yield buffer.memory.physical, region


def _bases(buffers: Iterable[Buffer]) -> dict[Memory, int]:
    """Where each memory is drawn. Those that share a physical memory are laid end to end."""
    sizes, used, bases = defaultdict[Memory, int](int), defaultdict[str, int](int), {}
    for buffer in buffers:
        sizes[buffer.memory] = max(sizes[buffer.memory], buffer.end)
    for memory in sorted(sizes, key=lambda memory: memory.name):
        bases[memory] = used[memory.physical]
        used[memory.physical] += sizes[memory]
    return bases


def _queues(spans: _Spans, total: float, target: Target) -> list[Facts]:
    """Each queue's utilisation per time slice, in percent, with a row for each kind of work."""
    rows: dict[tuple[Queue, str], list[tuple[float, float, float]]] = defaultdict(list)
    for (work, start, end), share in spans:
        rows[work.queue, _KINDS.get(type(work), "moves")].append((start, end, share))
    queues, edges, lanes = [], np.linspace(0, total, SLICES + 1), target.fabric.lanes
    for queue, kind in sorted(rows, key=lambda r: (lanes.index(r[0].spec), r[0].unit, r[1])):
        starts, ends, shares = np.array(rows[queue, kind]).T
        # The busy time so far rises by each span's share from its start to its end.
        events, changes = np.concatenate([starts, ends]), np.concatenate([shares, -shares])
        order = np.argsort(events, kind="stable")
        cumulative = np.cumsum(np.cumsum(changes[order])[:-1] * np.diff(events[order]))
        busy = np.diff(np.interp(edges, events[order], [0, *cumulative])) * SLICES / total
        levels = np.ceil(np.clip(busy, 0, 1) * 100 - 1e-6).astype(int).tolist()
        queues.append(
            {"name": str(queue), "kind": kind, "busy": levels, "share": float(busy.mean())}
        )
    return queues
