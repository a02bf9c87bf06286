"""Finds the part of a plan's order that the hardware must be made to keep.

The plan's events order whole moves, but a lock orders only the ends that lie in its tile. So a
core's steps are walked with two sets of vector clocks: what the plan guarantees, and what the edges
so far do. A core's own events become edges as they stand. Any other pair of conflicting accesses
that the plan orders gets an edge unless the earlier ones imply it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from augend.check.npu.dma.steps import CORE, Step, Use
from augend.check.npu.dma.wiring import End, Unschedulable

Clock: TypeAlias = tuple[int, ...]
"""For each agent, how many of its actions have finished. An end's actions are its moves, and the
core's are its signals and waits, except that the plan's clocks count its work."""


class Edge(NamedTuple):
    """Action `later` of the `taker` must follow the `giver`'s `earlier`. Both count from 1."""

    giver: int
    earlier: int
    taker: int
    later: int


def _joined(a: Clock, b: Clock) -> Clock:
    return tuple(map(max, a, b))


def _with(clock: Clock, agent: int, count: int) -> Clock:
    return (*clock[:agent], count, *clock[agent + 1 :])


class Ordering:
    """`actions` has each agent's steps, and `implied` what is known once each has finished. `moves`
    has the position of each end's actions among all the core's moves. `events` are those that are
    set at the start, and `left` those at the end."""

    def __init__(
        self, steps: Iterable[Step], ends: Mapping[int, End], core: str, events: Counter[Hashable]
    ) -> None:
        agents, self._ends, self._core = range(len(ends) + 1), ends, core
        zero = (0,) * len(agents)
        self.edges: list[Edge] = []
        self.actions: list[list[Step]] = [[] for _ in agents]
        self.moves: list[list[int]] = [[] for _ in agents]
        self.implied: list[list[Clock]] = [[zero] for _ in agents]
        self._known = [zero for _ in agents]
        self._plan: dict[str, Clock] = defaultdict(lambda: zero)
        self._set = defaultdict[Hashable, deque[tuple[str, Clock]]](deque)
        for event, count in events.items():
            self._set[event] += [("", zero)] * count
        self._heard: Counter[Hashable] = Counter()
        """What each queue has heard from the core, and the core from each of its ends."""
        self._unsettled: list[Edge] = []
        """The core's waits since its last work. They only matter if more work follows."""
        self._last_wait = self._moves = 0
        self._work_before = [0]
        self._signals = defaultdict[str | None, list[int]](list)
        self._last: dict[Use, tuple[int, int]] = {}
        self._rivals: dict[Use, list[Use]] = {}
        handlers = {"signal": self._signal, "wait": self._wait, "work": self._work}
        for self._now, step in enumerate(steps):
            handlers.get(step.kind, self._move)(step)
        self.left = +Counter({event: len(signals) for event, signals in self._set.items()})

    def _core_event(self, step: Step) -> int:
        self.actions[CORE].append(step)
        number = len(self.actions[CORE])
        self.implied[CORE].append(_with(self._known[CORE], CORE, number))
        self._work_before.append(self._plan[self._core][CORE])
        return number

    def _signal(self, step: Step) -> None:
        self._set[step.event].append((step.queue, self._plan[step.queue]))
        if step.queue == self._core:
            number = self._core_event(step)
            self._signals[step.op.attrs["to"]].append(number)
            self._signals[None].append(number)

    def _wait(self, step: Step) -> None:
        if not self._set[step.event]:
            event = step.op.attrs["event"]
            problem = f"{step.queue} waits for event {event} above its signal"
            raise Unschedulable(f"{problem}; write each signal above its wait")
        source, clock = self._set[step.event].popleft()
        self._plan[step.queue] = _joined(self._plan[step.queue], clock)
        if source == self._core:
            self._heard[step.queue] = max(self._heard[step.queue], clock[CORE])
        elif step.queue == self._core:
            self._last_wait = self._core_event(step)
            for agent, end in self._ends.items():
                if (
                    end.is_in_core
                    and end.queue.name == source
                    and clock[agent] > self._heard[agent]
                ):
                    self._heard[agent] = clock[agent]
                    self._unsettled.append(Edge(agent, clock[agent], CORE, self._last_wait))

    def _work(self, step: Step) -> None:
        for edge in self._unsettled:
            self._add(edge)
        self._unsettled.clear()
        plan = self._plan[step.queue]
        for giver, count in self._conflicts(step.uses[0], plan):
            if count > self._known[CORE][giver]:
                self._add(Edge(giver, count, CORE, self._last_wait))
        self._plan[step.queue] = _with(plan, CORE, plan[CORE] + 1)
        self._last.update(dict.fromkeys(step.uses[0], (self._now, plan[CORE] + 1)))

    def _move(self, step: Step) -> None:
        plan, (sender, receiver) = self._plan[step.queue], step.agents
        for agent, uses in zip(step.agents, step.uses, strict=True):
            self.actions[agent].append(step)
            self.moves[agent].append(self._moves)
            number = len(self.actions[agent])
            if self._ends[agent].is_in_core and (heard := self._heard.pop(step.queue, 0)):
                self._add(Edge(CORE, self._signal_after(heard, step.queue), agent, number))
            for giver, count in self._conflicts(uses, plan):
                if giver != CORE:
                    if count > self._known[agent][giver]:
                        self._add(Edge(giver, count, agent, number))
                elif count > self._work_before[self._known[agent][CORE]]:
                    self._add(Edge(CORE, self._signal_after(count, step.queue), agent, number))
            self.implied[agent].append(done := _with(self._known[agent], agent, number))
            self._last.update(dict.fromkeys(uses, (self._now, number)))
            # Words arrive only after they are sent. But another core's steps send a multicast.
            if agent == sender and self._ends[sender].scope == self._ends[receiver].scope:
                self._known[receiver] = _joined(self._known[receiver], done)
        for agent in step.agents:
            plan = _with(plan, agent, len(self.actions[agent]))
        self._plan[step.queue], self._moves = plan, self._moves + 1

    def _signal_after(self, work: int, queue: str) -> int:
        """The core's first signal after so much work, if possible to this queue."""
        for signals in (self._signals[queue], self._signals[None]):
            place = bisect_left(signals, work, key=self._work_before.__getitem__)
            if place < len(signals):
                return signals[place]
        raise AssertionError("a queue can learn of the core's work only from a signal")

    def _conflicts(self, uses: Iterable[Use], plan: Clock) -> list[tuple[int, int]]:
        """The actions of other agents that these uses must follow, the latest first."""
        found = []
        for use in uses:
            if use not in self._rivals:
                rivals = [other for other in self._rivals if self._are_rivals(use, other)]
                self._rivals[use] = rivals
                for other in rivals:
                    self._rivals[other].append(use)
            last = self._last
            found += [(last[x], x.agent) for x in self._rivals[use] if x in last]
        found.sort(reverse=True)
        # What the plan leaves unordered touches other bytes of the buffer.
        return [(agent, min(count, plan[agent])) for (_, count), agent in found]

    def _are_rivals(self, a: Use, b: Use) -> bool:
        if a.storage != b.storage or a.agent == b.agent or not (a.writes or b.writes):
            return False
        ends = self._ends.get(a.agent), self._ends.get(b.agent)
        is_one_port = ends[0] and ends[1] and ends[0].shares_port(ends[1])
        return a.start < b.stop and b.start < a.stop and not is_one_port

    def _add(self, edge: Edge) -> None:
        giver, earlier, taker, _ = edge
        self.edges.append(edge)
        scopes = {self._ends[agent].scope if agent else "core" for agent in (giver, taker)}
        known = self._known[taker]
        if len(scopes) == 1:
            self._known[taker] = _joined(known, self.implied[giver][earlier])
        else:
            self._known[taker] = _with(known, giver, earlier)
