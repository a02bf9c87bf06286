"""The trace of a core in one stage: what each of its queues runs, signals and waits for.

Cores with the same timing form a class, so that only one of each has to be simulated.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from augend.backends.npu.estimate.charges import OpTime
from augend.check.npu.instructions import Move, Work
from augend.check.npu.multicast import GROUPS, group_of
from augend.check.npu.segments import Segment
from augend.check.npu.skeleton import Skeleton, Step
from augend.ir import Op
from augend.ir.phases import AccPhase
from augend.targets.record import Scope

_MARKED = 200
"""A segment of this many steps starts with a marker, at which the simulation looks for a period."""


@dataclass(slots=True, eq=False)
class Task:
    work: Work
    time: OpTime
    scope: Scope


class Wave(NamedTuple):
    number: int


class NextWave(NamedTuple):
    """A wave in relative terms, so that it can repeat: how far `ahead` of the last one it is, and
    how many classes of the row and of the column take part."""

    ahead: int
    peers: tuple[int, ...]


Item: TypeAlias = Task | Wave | NextWave | int | None
"""An integer n waits for event n, and ~n signals it. None is a marker."""


class Trace(NamedTuple):
    """`runs` counts each instruction. The queues that are `multicasting` list the `waves` too."""

    queues: list[list[Item]]
    waves: dict[int, None]
    multicasting: set[int]
    runs: Counter[Work]
    on_bus: dict[Task, int]
    """How often it runs each task that uses the bus."""


def _marked(segment: Segment[Step]) -> list[Step | None]:
    @cache
    def steps_of(segment: Segment[Step]) -> list[Step | None]:
        steps: list[Step | None] = []
        for piece in segment.pieces(_MARKED):
            steps += (None, *steps_of(piece)) if isinstance(piece, Segment) else (piece,)
        return steps

    return steps_of(segment)


def core_trace(skeleton: Skeleton, segment: Segment[Step], op_times: Mapping[Op, OpTime]) -> Trace:
    steps, works = _marked(segment), skeleton.program.work
    items: dict[Step, Item] = {}
    tasks: dict[Op, Task] = {}
    runs, lengths, multicasting = Counter[Work](), Counter[int]({0: 0}), set[int]()
    for step, count in Counter(filter(None, steps)).items():
        lengths[step.queue] += count
        if step.kind in ("signal", "wait"):
            items[step] = step.event if step.kind == "wait" else ~step.event
        elif step.touches is not None:
            work = works[step.op]
            scope = work.shared_by if isinstance(work, Move) else "core"
            items[step] = tasks.setdefault(step.op, Task(work, op_times[step.op], scope))
            multicasting.update([step.queue] if scope != "core" else ())
            runs[work] += count
    queues: list[list[Item]] = [[] for _ in skeleton.queues]
    waves, flags = dict[int, None](), _Flags(queues, len(skeleton.events))
    longest = queues[max(lengths, key=lengths.__getitem__)]
    for each in steps:
        if each is None:
            longest.append(None)
        elif each.phase:
            flags.add(each, items[each])
        elif each in items:
            queues[each.queue].append(items[each])
        elif each.kind == "wave":
            waves[each.event] = None
            for queue in multicasting:
                queues[queue].append(Wave(each.event))
    flags.finish()
    on_bus = {task: runs[task.work] for task in tasks.values() if task.time.bus_cycles}
    return Trace(queues, waves, multicasting, runs, on_bus)


class _Flags:
    """Models a unit flag as events: one for each pair of steps that it orders."""

    def __init__(self, queues: list[list[Item]], first_event: int) -> None:
        self._queues, self._first_event = queues, first_event
        self._events: dict[tuple[Step, Step, int], int] = {}
        self._changed: list[tuple[int, Step, int]] = []
        """The flags that a step was the last to change, and the position after it in its queue."""
        self._signals: dict[tuple[int, int], list[int]] = defaultdict(list)

    def add(self, step: Step, task: Item) -> None:
        items = self._queues[step.queue]
        for flags, other, place in self._changed:
            if flags & step.flags:
                fresh = self._first_event + len(self._events)
                items.append(event := self._events.setdefault((other, step, flags), fresh))
                self._signals[other.queue, place].append(~event)
        items.append(task)
        if step.phase is not AccPhase.PARTIAL:
            kept = ((flags & ~step.flags, other, place) for flags, other, place in self._changed)
            self._changed = [*filter(itemgetter(0), kept), (step.flags, step, len(items))]

    def finish(self) -> None:
        for (queue, place), signals in sorted(self._signals.items(), reverse=True):
            self._queues[queue][place:place] = signals


@dataclass(eq=False)
class CoreClass:
    """Cores with one trace and like neighbours. `peers` counts a row's or column's classes."""

    trace: Trace
    size: int = 0
    groups: dict[Scope, Hashable] = field(default_factory=dict)
    peers: dict[Scope, Counter[CoreClass]] = field(default_factory=dict)


def classes_of(
    traces: Sequence[Trace], events_in: Sequence[Hashable], columns: int | None
) -> list[CoreClass]:
    """The class of each core, by colour refinement: classes split until their neighbours agree."""
    colours: Sequence[Hashable] = list(zip(map(id, traces), events_in, strict=True))
    while True:
        made = {colour: CoreClass(each) for colour, each in zip(colours, traces, strict=True)}
        classes = [made[colour] for colour in colours]
        groups: dict[tuple[Scope, int], Counter[CoreClass]] = defaultdict(Counter)
        places = [
            [(scope, group_of(core, scope, columns)) for scope in GROUPS] if columns else []
            for core in range(len(traces))
        ]
        for own, keys in zip(classes, places, strict=True):
            own.size += 1
            for key in keys:
                groups[key][own] += 1
                own.peers[key[0]] = groups[key]
        colours = [
            (own, *(frozenset(groups[key].items()) for key in keys))
            for own, keys in zip(classes, places, strict=True)
        ]
        if len(set(colours)) == len(made):
            for own in made.values():
                own.groups = {scope: frozenset(peers) for scope, peers in own.peers.items()}
            return classes


def queues_of(own: CoreClass) -> list[list[Item]]:
    """The class's queues, with each wave told how many classes of its row and column take part."""
    waves, last = dict[Item, Item](), -1
    for number in own.trace.waves:
        peers = (sum(number in p.trace.waves for p in own.peers.get(s, ())) for s in GROUPS)
        waves[Wave(number)], last = NextWave(number - last, tuple(peers)), number
    queues = enumerate(own.trace.queues)
    return [[waves.get(i, i) for i in x] if n in own.trace.multicasting else x for n, x in queues]
