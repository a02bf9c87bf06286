"""Runs the lanes of all cores through one stage, from one barrier to the next, for its times.

Cores that have the same steps and like neighbours keep the same time, so one stands for its
class. It takes the turns of them all at a stream or the bus.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from augend.check.lanes.instructions import Move, Work
from augend.check.lanes.multicast import GROUPS, group_of
from augend.check.lanes.steps import Skeleton, Step
from augend.ir.core import Op
from augend.ir.phases import AccPhase
from augend.sim.bus import FairShare
from augend.sim.costs import Priced
from augend.targets.record import Scope

Steps: TypeAlias = tuple[Step, ...]


class Busy(NamedTuple):
    """An instruction's time on its lane, in cycles from the start of its stage."""

    work: Work
    start: float
    end: float


@dataclass(slots=True, eq=False)
class _Task:
    work: Work
    price: Priced
    scope: Scope


class _Wave(NamedTuple):
    number: int


_Item: TypeAlias = _Task | _Wave | int


class Script(NamedTuple):
    """For each lane, its tasks, and the events that it waits for (n) and signals (~n)."""

    lanes: list[list[_Item]]
    waves: set[int]


def script(skeleton: Skeleton, steps: Steps, prices: Mapping[Op, Priced]) -> Script:
    lanes: list[list[_Item]] = [[] for _ in skeleton.queues]
    items: dict[Step, _Item] = {}
    multicasting: set[int] = set()
    for step in set(steps):
        if step.kind in ("signal", "wait"):
            items[step] = step.event if step.kind == "wait" else ~step.event
        elif step.touches is not None:
            work = skeleton.program.work[step.op]
            scope = work.shared_by if isinstance(work, Move) else "core"
            items[step] = _Task(work, prices[step.op], scope)
            multicasting.update([step.lane] if scope != "core" else ())
    waves, flags = set(), _Flags(lanes, len(skeleton.events))
    for step in steps:
        if step.phase:
            flags.add(step, items[step])
        elif step in items:
            lanes[step.lane].append(items[step])
        elif step.kind == "wave":
            waves.add(step.event)
            for lane in multicasting:
                lanes[lane].append(_Wave(step.event))
    flags.finish()
    return Script(lanes, waves)


class _Flags:
    """Turns each hand-over by a unit flag into an event of its own."""

    def __init__(self, lanes: list[list[_Item]], first_event: int) -> None:
        self._lanes, self._events = lanes, count(first_event)
        self._changed: list[tuple[int, tuple[int, int]]] = []
        """The flags that were last changed by the task at a lane's place."""
        self._signals: dict[tuple[int, int], list[int]] = defaultdict(list)

    def add(self, step: Step, task: _Item) -> None:
        items = self._lanes[step.lane]
        for place in (place for flags, place in self._changed if flags & step.flags):
            items.append(event := next(self._events))
            self._signals[place].append(~event)
        items.append(task)
        if step.phase is not AccPhase.PARTIAL:
            kept = ((flags & ~step.flags, place) for flags, place in self._changed)
            self._changed = [*filter(itemgetter(0), kept), (step.flags, (step.lane, len(items)))]

    def finish(self) -> None:
        for (lane, place), signals in sorted(self._signals.items(), reverse=True):
            self._lanes[lane][place:place] = signals


@dataclass(eq=False)
class Class:
    """Cores that keep the same time. `peers` counts, by class, those in one row or column."""

    script: Script
    size: int = 0
    end: float = 0
    spans: list[Busy] = field(default_factory=list)
    groups: dict[Scope, Hashable] = field(default_factory=dict)
    peers: dict[Scope, Counter[Class]] = field(default_factory=dict)


def _classes(
    scripts: Sequence[Script], found_set: Sequence[Hashable], columns: int | None
) -> list[Class]:
    """Each core's. Classes are split until their cores' rows and columns are alike too."""
    colours: Sequence[Hashable] = list(zip(map(id, scripts), found_set, strict=True))
    while True:
        made = {colour: Class(each) for colour, each in zip(colours, scripts, strict=True)}
        classes = [made[colour] for colour in colours]
        groups: dict[tuple[Scope, int], Counter[Class]] = defaultdict(Counter)
        places = [
            [(scope, group_of(core, scope, columns)) for scope in GROUPS] if columns else []
            for core in range(len(scripts))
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


@dataclass(eq=False, slots=True)
class _Lane:
    """`signals` and `held`, by event, are those of its core."""

    owner: Class
    items: list[_Item]
    signals: dict[int, deque[float]]
    held: dict[int, _Lane]
    at: int = 0
    now: float = 0
    wave: int = 0
    multicasts: int = 0
    """How many it has made in this wave."""


class Stage:
    """`classes` has each core's. `shared` has the busy cycles of each stream, and of the bus.

    `found_set` has, for each core, the events that earlier stages have left set.
    """

    def __init__(
        self,
        scripts: Sequence[Script],
        found_set: Sequence[tuple[int, ...]],
        columns: int | None,
        bus: str,
    ) -> None:
        self.classes = _classes(scripts, found_set, columns)
        self.shared: dict[tuple[str, Hashable], float] = defaultdict(float)
        self._bus, self._bus_name = FairShare[tuple[list[_Lane], float, float]](), bus
        self._free: dict[tuple[str, Hashable], float] = defaultdict(float)
        self._ready: list[tuple[float, int, list[_Lane]]] = []
        self._gathering: dict[Hashable, list[_Lane]] = defaultdict(list)
        self._order = count()
        lanes, signals = [], dict[Class, dict[int, deque[float]]]()
        for own, events in dict(zip(self.classes, found_set, strict=True)).items():
            signals[own], held = defaultdict(deque), dict[int, _Lane]()
            for event in events:
                signals[own][event].append(0)
            lanes += [_Lane(own, items, signals[own], held) for items in own.script.lanes if items]
        self._advance(list(lanes))
        while self._ready or self._bus.flows:
            if self._ready and self._ready[0][0] <= self._bus.next_end():
                start, _, members = heapq.heappop(self._ready)
                self._start(start, members)
            else:
                time, (members, start, end) = self._bus.finish()
                self._finish(members, start, max(time, end))
        assert all(lane.at == len(lane.items) for lane in lanes), "the checker rules out a stall"
        self.left_set = [
            tuple(event for event, times in sorted(signals[own].items()) for _ in times)
            for own in self.classes
        ]
        slowest = max(self.classes, key=lambda own: own.end)
        self.cycles, self.critical = slowest.end, Counter(span.work for span in slowest.spans)
        self.runs: Counter[Work] = Counter()
        for own in dict.fromkeys(self.classes):
            for work, runs in Counter(span.work for span in own.spans).items():
                self.runs[work] += runs * own.size
        self.workers = {(core, 0) for core, own in enumerate(self.classes) if own.spans}

    def spans(self) -> Iterator[tuple[int, int, Busy]]:
        return ((core, 0, span) for core, own in enumerate(self.classes) for span in own.spans)

    def _advance(self, lanes: list[_Lane]) -> None:
        """Takes each lane, and those that it releases, to its next instruction."""
        while lanes:
            lane = lanes.pop()
            items, signals, at = lane.items, lane.signals, lane.at
            while at < len(items):
                item = items[at]
                if type(item) is int:
                    if item < 0:
                        signals[~item].append(lane.now)
                        if ~item in lane.held:
                            lanes.append(lane.held.pop(~item))
                    elif not signals[item]:
                        lane.held[item] = lane
                        break
                    elif (time := signals[item].popleft()) > lane.now:
                        lane.now = time
                elif type(item) is _Task:
                    self._offer(lane, item)
                    break
                elif type(item) is _Wave:
                    lane.wave, lane.multicasts = item.number, 0
                at += 1
            lane.at = at

    def _offer(self, lane: _Lane, task: _Task) -> None:
        members, start = [lane], lane.now
        if task.scope != "core":
            lane.multicasts += 1
            group, peers = lane.owner.groups[task.scope], lane.owner.peers[task.scope]
            if len(peers) > 1:
                key = group, task.work.queue.lane.name, lane.wave, lane.multicasts
                members = self._gathering[key]
                members.append(lane)
                if len(members) < sum([lane.wave in peer.script.waves for peer in peers]):
                    return
                start = max([member.now for member in self._gathering.pop(key)])
        heapq.heappush(self._ready, (start, next(self._order), members))

    def _start(self, now: float, members: list[_Lane]) -> None:
        first, task = members[0].owner, members[0].items[members[0].at]
        assert isinstance(task, _Task)
        lane, price = task.work.queue.lane, task.price
        start, end, streams, turns = now, now + price.cycles, first.size, 1
        if lane.shared_by != "core":
            sharers = first.peers[lane.shared_by][first]
            streams, turns = streams // sharers, sharers if task.scope == "core" else 1
            stream = lane.stream or lane.name, first.groups[lane.shared_by]
            start = max(now, self._free[stream])
            end = self._free[stream] = start + turns * price.cycles
            self.shared[stream] += turns * price.cycles
        if price.bus:
            self.shared[self._bus_name, None] += streams * turns * price.bus
            self._bus.start(now, streams, turns * price.bus, (members, start, end))
        else:
            self._finish(members, start, end)

    def _finish(self, members: list[_Lane], start: float, end: float) -> None:
        for member in members:
            task = member.items[member.at]
            assert isinstance(task, _Task)
            member.owner.spans.append(Busy(task.work, start, end))
            if end > member.owner.end:
                member.owner.end = end
            member.now, member.at = end, member.at + 1
        self._advance(members)
