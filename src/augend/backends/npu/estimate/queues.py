"""A discrete-event simulation of all the cores' queues through one stage.

One core stands for each class of cores with the same timing, and takes the share of all of them in
a stream or the bus. A loop that reaches a steady state is fast-forwarded.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from math import inf
from typing import NamedTuple, TypeAlias

from augend.backends.npu.estimate.commands import Overhead
from augend.backends.npu.estimate.traces import (
    CoreClass,
    Item,
    NextWave,
    Task,
    Trace,
    classes_of,
    queues_of,
)
from augend.backends.npu.estimate.traffic import MemoryModel
from augend.check.npu.instructions import Work
from augend.check.npu.multicast import GROUPS

_TICKS = 1 << 12
"""Times count as equal if they round to the same of so many parts of a cycle."""

_CHECKPOINTS_TRIED = 4

Resource: TypeAlias = tuple[str, Hashable]
"""The bus or a stream, by its name and the group of cores that share it."""


class Busy(NamedTuple):
    """An instruction's time on its queue, in cycles from the start of its stage."""

    work: Work
    start: float
    end: float


@dataclass(eq=False, slots=True)
class _Queue:
    """A queue is at item `at` at time `now`. By event, its core has the times of the pending
    `signals`, and the queues that are `held` waiting."""

    owner: CoreClass
    items: list[Item]
    signals: dict[int, deque[float]]
    held: dict[int, _Queue]
    at: int = 0
    now: float = 0
    wave: int = 0
    multicasts: int = 0
    """How many multicasts it has made in this wave."""
    peers: tuple[int, ...] = ()


class _Flow(NamedTuple):
    """A move on the bus. Without the bus it would run from `start` to `end`."""

    due: float
    """The virtual time at which the bus has served it."""
    order: int
    streams: int
    members: list[_Queue]
    start: float
    end: float


class _Bus:
    """Processor sharing: it serves all its streams at once, in equal shares. Flows must start in
    order of time."""

    def __init__(self) -> None:
        self.flows: list[_Flow] = []
        self._now, self._streams = 0.0, 0
        self._served = 0.0
        """Virtual time: the service that a stream would have had, had it always been there."""

    def served(self, now: float) -> float:
        return self._served + ((now - self._now) / self._streams if self._streams else 0)

    def start(self, now: float, flow: _Flow) -> None:
        self._served, self._now = self.served(now), now
        self._streams += flow.streams
        heapq.heappush(self.flows, flow)

    def next_end(self) -> float:
        return self._now + (self.flows[0].due - self._served) * self._streams if self.flows else inf

    def postpone(self, cycles: float) -> None:
        self._now += cycles
        self.flows = [x._replace(start=x.start + cycles, end=x.end + cycles) for x in self.flows]

    def finish(self) -> tuple[list[_Queue], float, float]:
        """Ends the next flow, and returns its queues, start and end."""
        self._now = self.next_end()
        self._served, _, streams, members, start, end = heapq.heappop(self.flows)
        self._streams -= streams
        return members, start, max(self._now, end)


class _Checkpoint(NamedTuple):
    time: float
    places: list[int]
    shared: dict[Resource, float]


class _Clocks:
    """Simulates some classes of cores. If `spans` is given, every instruction is listed there.

    Otherwise, at each marker of the longest queue, it looks for an earlier state with the same
    relative times. What has happened since then repeats for as long as the queues' items do, so it
    skips ahead by whole periods.
    """

    def __init__(
        self,
        events_in: Mapping[CoreClass, tuple[int, ...]],
        bus: Resource,
        on_bus: Callable[[Task], float],
        spans: dict[CoreClass, list[Busy]] | None,
    ) -> None:
        self.shared: dict[Resource, float] = defaultdict(float)
        self.signals: dict[CoreClass, dict[int, deque[float]]] = {}
        self.queues: list[_Queue] = []
        self._spans, self._bus_key, self._on_bus = spans, bus, on_bus
        self._bus = _Bus()
        self._free: dict[Resource, float] = defaultdict(float)
        self._ready: list[tuple[float, int, list[_Queue]]] = []
        self._gathering: dict[Hashable, list[_Queue]] = defaultdict(list)
        self._order = count()
        self._seen: dict[Hashable, list[_Checkpoint]] = defaultdict(list)
        for own, events in events_in.items():
            signals, held = self.signals.setdefault(own, defaultdict(deque)), dict[int, _Queue]()
            for event in events:
                signals[event].append(0)
            self.queues += [_Queue(own, items, signals, held) for items in queues_of(own) if items]
        self._longest = max(self.queues, key=lambda queue: len(queue.items), default=None)
        self._is_at_mark = False
        self._run()

    def _run(self) -> None:
        self._advance(list(self.queues))
        while self._ready or self._bus.flows:
            if self._is_at_mark:
                self._skip_periods()
            if self._ready and self._ready[0][0] <= self._bus.next_end():
                start, _, members = heapq.heappop(self._ready)
                self._start(start, members)
            else:
                self._finish(*self._bus.finish())
        assert all(x.at == len(x.items) for x in self.queues), "the checker rules out a stall"

    def _advance(self, queues: list[_Queue]) -> None:
        """Takes each queue, and those that its signals release, up to its next instruction."""
        while queues:
            queue = queues.pop()
            items, signals, at = queue.items, queue.signals, queue.at
            while at < len(items):
                item = items[at]
                if type(item) is int:
                    if item < 0:
                        signals[~item].append(queue.now)
                        if ~item in queue.held:
                            queues.append(queue.held.pop(~item))
                    elif not signals[item]:
                        queue.held[item] = queue
                        break
                    elif (time := signals[item].popleft()) > queue.now:
                        queue.now = time
                elif type(item) is Task:
                    self._offer(queue, item)
                    break
                elif type(item) is NextWave:
                    queue.wave, queue.multicasts = queue.wave + item.ahead, 0
                    queue.peers = item.peers
                elif queue is self._longest:
                    self._is_at_mark = self._spans is None
                at += 1
            queue.at = at

    def _offer(self, queue: _Queue, task: Task) -> None:
        members, start = [queue], queue.now
        if task.scope != "core":
            queue.multicasts += 1
            if (peers := queue.peers[GROUPS.index(task.scope)]) > 1:
                group = queue.owner.groups[task.scope]
                key = group, task.work.queue.spec.name, queue.wave, queue.multicasts
                members = self._gathering[key]
                members.append(queue)
                if len(members) < peers:
                    return
                start = max([member.now for member in self._gathering.pop(key)])
        heapq.heappush(self._ready, (start, next(self._order), members))

    def _start(self, now: float, members: list[_Queue]) -> None:
        first, task = members[0].owner, members[0].items[members[0].at]
        assert isinstance(task, Task)
        queue, time = task.work.queue.spec, task.time
        start, end, streams, turns = now, now + time.cycles, first.size, 1
        if queue.shared_by != "core":
            sharers = first.peers[queue.shared_by][first]
            streams, turns = streams // sharers, sharers if task.scope == "core" else 1
            stream = queue.stream or queue.name, first.groups[queue.shared_by]
            start = max(now, self._free[stream])
            end = self._free[stream] = start + turns * time.cycles
            self.shared[stream] += turns * time.cycles
        if time.bus_cycles:
            cycles = turns * self._on_bus(task)
            self.shared[self._bus_key] += streams * cycles
            due = self._bus.served(now) + cycles
            self._bus.start(now, _Flow(due, next(self._order), streams, members, start, end))
        else:
            self._finish(members, start, end)

    def _finish(self, members: list[_Queue], start: float, end: float) -> None:
        for member in members:
            if self._spans is not None:
                task = member.items[member.at]
                assert isinstance(task, Task)
                self._spans[member.owner].append(Busy(task.work, start, end))
            member.now, member.at = end, member.at + 1
        self._advance(members)

    def _skip_periods(self) -> None:
        self._is_at_mark = False
        now = min(self._ready[0][0] if self._ready else inf, self._bus.next_end())
        earlier = self._seen[self._state(now)]
        skips = [(self._periods(then), then) for then in earlier[-_CHECKPOINTS_TRIED:]]
        earlier.append(_Checkpoint(now, [queue.at for queue in self.queues], dict(self.shared)))
        periods, then = max(skips, key=lambda s: s[0] * (now - s[1].time), default=(0, earlier[0]))
        if not periods:
            return
        later = periods * (now - then.time)
        for queue, place in zip(self.queues, then.places, strict=True):
            if queue.at > place:
                queue.at, queue.now = queue.at + periods * (queue.at - place), queue.now + later
        for key, cycles in self.shared.items():
            self.shared[key] += periods * (cycles - then.shared.get(key, 0))
        for signals in self.signals.values():
            for event, times in signals.items():
                signals[event] = deque(time + later for time in times)
        self._free.update({stream: time + later for stream, time in self._free.items()})
        self._ready = [(time + later, order, members) for time, order, members in self._ready]
        self._bus.postpone(later)

    def _state(self, now: float) -> Hashable:
        """All that the future depends on, other than the items, with times relative to `now`."""

        def left(time: float) -> int:
            return round((time - now) * _TICKS) if time > now else 0

        running = [queue for queue in self.queues if queue.at < len(queue.items)]
        wave = max((queue.wave for queue in running), default=0)
        state: list[Hashable] = []
        for x in running:
            state.append((x, left(x.now), x.wave and x.wave - wave - 1, x.multicasts, x.peers))
        for own, signals in self.signals.items():
            state += ((own, event, *map(left, times)) for event, times in signals.items() if times)
        state += ((stream, left(time)) for stream, time in self._free.items())
        state += ((left(time), *members) for time, _, members in sorted(self._ready))
        served = self._bus.served(now)
        for flow in sorted(self._bus.flows):
            state.append((left(now + (flow.due - served)), left(flow.end), *flow.members))
        return *state, *map(tuple, self._gathering.values())

    def _periods(self, then: _Checkpoint) -> int:
        """How many more times every queue repeats the items that it has passed since `then`."""
        moved = [(x.items, n, x.at - n) for x, n in zip(self.queues, then.places, strict=True)]
        for periods in count():
            for items, first, length in moved:
                start = first + (periods + 1) * length
                if items[start : start + length + 1] != items[first : first + length + 1]:
                    return periods
        raise AssertionError("the longest queue has moved, and it ends")


class Stage:
    """`events_in` has, for each core, the events that earlier stages have left set. Without
    `memoize` no period is skipped."""

    def __init__(
        self,
        traces: Sequence[Trace],
        events_in: Sequence[tuple[int, ...]],
        columns: int | None,
        memory: MemoryModel,
        memoize: bool,
        overhead: Overhead,
    ) -> None:
        self._lead = overhead.lead
        self._classes = classes = classes_of(traces, events_in, columns)
        found = dict(zip(classes, events_in, strict=True))
        self.runs: Counter[Work] = Counter()
        for own in found:
            self.runs.update({work: runs * own.size for work, runs in own.trace.runs.items()})
        self._bus, self.traffic = memory.bus, memory.stage(self.runs)
        self._demands = {
            own: own.size * sum(n * self._on_bus(task) for task, n in own.trace.on_bus.items())
            for own in found
        }
        # Classes that share nothing have shorter periods alone, and are far quicker to time.
        is_coupled = columns or (memory.is_contended and any(self._demands.values()))
        self._groups = [found] if is_coupled else [dict([pair]) for pair in found.items()]
        groups = [
            self._run(group, None if memoize else defaultdict(list)) for group in self._groups
        ]
        self.shared = {key: cycles for clocks in groups for key, cycles in clocks.shared.items()}
        signals = {own: pending for clocks in groups for own, pending in clocks.signals.items()}
        self.events_out = [
            tuple(event for event, times in sorted(signals[own].items()) for _ in times)
            for own in classes
        ]
        queues = (queue for clocks in groups for queue in clocks.queues)
        last = max(queues, key=lambda queue: queue.now, default=None)
        self.cycles = self._unhindered = last.now if last else 0.0
        if overhead.total:
            streams = (cycles for key, cycles in self.shared.items() if key != self._bus)
            self.cycles = overhead.around(self.cycles, max(streams, default=0))
            self.shared["commands", None] = overhead.total
        self.critical = last.owner.trace.runs if last else Counter[Work]()
        self.listed = sum(own.trace.runs.total() for own in found)

    def _on_bus(self, task: Task) -> float:
        return self.traffic.bus_cycles(task.work, task.time)

    def _run(
        self, group: Mapping[CoreClass, tuple[int, ...]], spans: dict[CoreClass, list[Busy]] | None
    ) -> _Clocks:
        """A group gets a fixed share of the bus, in proportion to its demand."""
        demand = sum(self._demands[own] for own in group)
        slowdown = sum(self._demands.values()) / (demand or 1)
        return _Clocks(group, self._bus, cache(lambda task: slowdown * self._on_bus(task)), spans)

    def spans(self) -> Iterator[tuple[int, int, Busy]]:
        spans: dict[CoreClass, list[Busy]] = defaultdict(list)
        for group in self._groups:
            self._run(group, spans)
        # Waits for the command processor are spread evenly between the instructions.
        pace = (self.cycles - self._lead) / (self._unhindered or 1)
        for core, own in enumerate(self._classes):
            for work, start, end in spans[own]:
                delay = self._lead + end * (pace - 1)
                yield core, 0, Busy(work, start + delay, end + delay)
