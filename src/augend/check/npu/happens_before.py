"""Computes the happens-before order of one core's steps, by running its queues with vector clocks.

Each event and unit flag has one queue that sets it and one that clears it, so the n-th wait always
meets the n-th signal. One schedule therefore gives the order for all, unless a signal can be lost.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import dropwhile
from typing import NamedTuple, TypeAlias

from augend.check.npu.skeleton import Event, Skeleton, Step
from augend.ir import Op
from augend.ir.phases import AccPhase, StorePhase

Clock: TypeAlias = tuple[int, ...]
"""For each queue, the position of its last step that is certain to have finished."""


class Origin(NamedTuple):
    """The op that set an event or flag, and its launch if that is not the present one."""

    op: Op
    launch: int | None = None

    def __str__(self) -> str:
        return str(self.op.location) + (f" in launch {self.launch}" if self.launch else "")


class Leftovers(NamedTuple):
    """The signals that nothing has waited for and the unit flags that are set, on one core."""

    events: tuple[tuple[Event, Origin], ...] = ()
    flags: tuple[tuple[int, Origin], ...] = ()


class Stall(Exception):
    """Some queues hold steps that can never run."""


class _Signal(NamedTuple):
    clock: Clock
    origin: Origin


class Flagged(NamedTuple):
    """The unit flags that a step was the last to change."""

    flags: int
    step: Step
    clock: Clock


class Snapshot(NamedTuple):
    """The state of a schedule whose queues are empty. Positions before it are negative.

    `now` has each queue's clock. By event, `signals` are pending and `waits` are recent. `stale`
    flags were left set by an earlier launch: they block products, but release no store.
    `first_blocked` is the first step that had to wait for a later one.
    """

    now: tuple[Clock, ...]
    signals: tuple[tuple[_Signal, ...], ...]
    waits: tuple[tuple[tuple[Step, int], ...], ...]
    stale: tuple[tuple[int, Origin], ...]
    setters: tuple[Flagged, ...] = ()
    clearers: tuple[Flagged, ...] = ()
    lost_signal: str | None = None
    first_blocked: Step | None = None

    @staticmethod
    def at_launch(skeleton: Skeleton, entry: Leftovers) -> Snapshot:
        never = (-1,) * len(skeleton.queues)
        signals = tuple(
            tuple(_Signal(never, origin) for other, origin in entry.events if other == event)
            for event in skeleton.events
        )
        return Snapshot((never,) * len(never), signals, ((),) * len(signals), entry.flags)

    def leftovers(self, skeleton: Skeleton, entry: Leftovers, launch: int | None) -> Leftovers:
        events = [pair for pair in entry.events if pair[0] not in skeleton.events]
        for event, signals in zip(skeleton.events, self.signals, strict=True):
            events += [(event, Origin(op, earlier or launch)) for _, (op, earlier) in signals]
        flags = [(bits, Origin(step.op, launch)) for bits, step, _ in self.setters]
        return Leftovers(tuple(events), (*self.stale, *flags))


class Renumbering:
    """Replaces each position by its rank among those in the clocks. That keeps every comparison
    with a clock, and lets the states of a loop's iterations be equal."""

    def __init__(self, clocks: Iterable[Clock]) -> None:
        self._known = [sorted(set(positions)) for positions in zip(*clocks, strict=True)]

    def position(self, queue: int, position: int) -> int:
        known = self._known[queue]
        return bisect_left(known, position) - len(known) - 1

    def clock(self, clock: Clock) -> Clock:
        pairs = zip(self._known, clock, strict=True)
        return tuple([bisect_left(known, at) - len(known) - 1 for known, at in pairs])


class Schedule:
    """After `run`, `clocks` has each instruction's vector clock, by its position in `steps`."""

    def __init__(self, skeleton: Skeleton, steps: Sequence[Step], entry: Snapshot) -> None:
        self.skeleton, self.steps, self.entry = skeleton, steps, entry
        self.clocks: dict[int, Clock] = {}
        self._queues: list[deque[int]] = [deque() for _ in skeleton.queues]
        self._lost_signal, self._first_blocked = entry.lost_signal, entry.first_blocked
        self._now = list(entry.now)
        self._depths = [event.channel.link.depth for event in skeleton.events]
        self._waits = list(map(list, entry.waits))
        self._signals = list(map(deque, entry.signals))
        self._stale = sum(flags for flags, _ in entry.stale)
        self._flags = sum(setter.flags for setter in entry.setters)
        self._setters, self._clearers = list(entry.setters), list(entry.clearers)

    def run(self) -> None:
        queues, blocked = self._queues, 0
        for position, step in enumerate(self.steps):
            if step.kind == "barrier":
                if blocked:
                    raise Stall
                self.pass_barrier(position)
            elif step.kind == "wave":
                continue
            elif (blocked and queues[step.queue]) or not self._try(step, position):
                self._first_blocked = self._first_blocked or step
                queues[step.queue].append(position)
                blocked += 1
            elif blocked and (step.phase or step.kind == "signal"):
                blocked -= self._resume()
        if blocked:
            raise Stall

    def pass_barrier(self, position: int) -> None:
        self._now = [(position,) * len(self._queues)] * len(self._queues)
        self._clearers = []

    def snapshot(self) -> tuple[Snapshot, Renumbering]:
        pending = (signal.clock for signals in self._signals for signal in signals)
        changes = (change.clock for change in (*self._setters, *self._clearers))
        renumbering = Renumbering(clocks := {*self._now, *pending, *changes})
        new = {clock: renumbering.clock(clock) for clock in clocks}
        setters, clearers = (
            tuple([change._replace(clock=new[change.clock]) for change in changes])
            for changes in (self._setters, self._clearers)
        )
        return Snapshot(
            tuple([new[clock] for clock in self._now]),
            tuple([tuple([_Signal(new[c], origin) for c, origin in s]) for s in self._signals]),
            tuple([self._open_waits(event, renumbering) for event in range(len(self._waits))]),
            self.entry.stale,
            setters,
            clearers,
            self._lost_signal,
            self._first_blocked,
        ), renumbering

    def _open_waits(self, event: int, renumbering: Renumbering) -> tuple[tuple[Step, int], ...]:
        """The waits for an event that a later signal is not yet certain to follow."""
        if not self._waits[event]:
            return ()
        clocks = [self._now[queue] for queue in self.skeleton.signallers[event]]
        waits = dropwhile(
            lambda wait: all(clock[wait[0].queue] >= wait[1] for clock in clocks),
            self._waits[event][-self._depths[event] :],
        )
        return tuple(
            [(step, renumbering.position(step.queue, position)) for step, position in waits]
        )

    def _resume(self) -> int:
        """Runs the steps that are no longer blocked, and returns their number."""
        done, before = 0, -1
        while done > before:
            before = done
            for queue in self._queues:
                while queue and self._try(self.steps[queue[0]], queue[0]):
                    queue.popleft()
                    done += 1
        return done

    def _try(self, step: Step, position: int) -> bool:
        kind, queue = step.kind, step.queue
        if kind == "wait":
            signals = self._signals[step.event]
            if not signals:
                return False
            self._join(queue, signals.popleft()[0])
            self._waits[step.event].append((step, position))
            return True
        if step.phase is not None and not self._pass_flags(step, position):
            return False
        clock = self._clock(queue, position)
        if kind == "signal":
            self._signal(step, clock)
        else:
            self.clocks[position] = clock
        return True

    def _clock(self, queue: int, position: int) -> Clock:
        clock = list(self._now[queue])
        clock[queue] = position
        return tuple(clock)

    def _join(self, queue: int, clock: Clock) -> None:
        # This is the checker's innermost loop, and `map(max, ...)` takes twice as long.
        pairs = zip(self._now[queue], clock, strict=False)
        self._now[queue] = tuple([a if a > b else b for a, b in pairs])

    def _signal(self, step: Step, clock: Clock) -> None:
        signals, waits = self._signals[step.event], self._waits[step.event]
        free = self._depths[step.event] - len(signals)
        if free <= 0:
            self._lose(step, f"the signal from {signals[0].origin} is taken")
        elif free <= len(waits) and clock[waits[-free][0].queue] < waits[-free][1]:
            self._lose(step, f"the wait at {waits[-free][0].op.location} has passed")
        signals.append(_Signal(clock, Origin(step.op)))

    def _lose(self, step: Step, until: str) -> None:
        self._lost_signal = self._lost_signal or step.op.location.explain(
            f"this signal can be lost: {self.skeleton.events[step.event]} counts only to "
            f"{self._depths[step.event]}, and nothing holds it back until {until}; wait for "
            "each signal, and have that queue signal back before the next, or use another event"
        )

    def _pass_flags(self, step: Step, position: int) -> bool:
        if step.kind == "product":
            if step.flags & (self._flags | self._stale):
                return False
            self._clearers = self._order_after(step, self._clearers)
            if step.phase is AccPhase.FINAL:
                self._flags |= step.flags
                self._setters.append(Flagged(step.flags, step, self._clock(step.queue, position)))
            return True
        if step.flags & ~self._flags:
            return False
        self._setters = self._order_after(step, self._setters)
        self._flags &= ~step.flags
        self._clearers.append(Flagged(step.flags, step, self._clock(step.queue, position)))
        return True

    def _order_after(self, step: Step, others: list[Flagged]) -> list[Flagged]:
        """Orders `step` after the last changes to its flags, and drops those from `others`."""
        for flags, _, clock in others:
            if flags & step.flags:
                self._join(step.queue, clock)
        return [each._replace(flags=rest) for each in others if (rest := each.flags & ~step.flags)]

    def explain_stall(self, core: int) -> str:
        """Explains a deadlock by the wait that causes it, not by those that pile up behind it."""
        steps, skeleton = self.steps, self.skeleton
        heads = sorted(queue[0] for queue in self._queues if queue)
        queued = [steps[at] for at in sorted(at for queue in self._queues for at in queue)]

        def stuck(step: Step, reason: str) -> str:
            where = f"{skeleton.queues[step.queue]} of core {core}"
            return step.op.location.explain(f"deadlock: {where} waits here for ever, {reason}")

        for step in (steps[at] for at in heads):
            for flags, origin in self.entry.stale:
                if step.phase and flags & step.flags:
                    return stuck(
                        step,
                        f"on a unit flag that was left set by the final product at {origin}; "
                        "store that result with phase=ag.StorePhase.FINAL, and use a new Device",
                    )
        for at in heads:
            if not any(self._releases(other, steps[at]) for other in queued):
                return stuck(steps[at], self._unmatched(at))
        step = steps[heads[0]]
        other = next(other for other in queued if self._releases(other, step))
        blocker = steps[self._queues[other.queue][0]]
        return stuck(
            step,
            f"for the {other.op.name} at {other.op.location}, but {skeleton.queues[other.queue]} "
            f"is itself held up at {blocker.op.location}; move one of the waits after what it "
            "holds up",
        )

    def _releases(self, other: Step, step: Step) -> bool:
        if step.kind == "wait":
            return other.kind == "signal" and other.event == step.event
        if step.kind == "product":
            return other.phase is StorePhase.FINAL and bool(other.flags & step.flags & self._flags)
        return other.phase is AccPhase.FINAL and bool(other.flags & step.flags & ~self._flags)

    def _unmatched(self, position: int) -> str:
        """Why nothing will ever release the step at `position`."""
        step, earlier = self.steps[position], reversed(self.steps[:position])
        if step.kind == "wait":
            event = self.skeleton.events[step.event]
            same = (s for s in earlier if s.kind == "wait" and s.event == step.event)
            taken = next((f" (the last went to the wait at {s.op.location})" for s in same), "")
            return (
                f"for {event}, which gets no signal{taken} before the next barrier or the end; "
                "add the signal, or drop this wait"
            )
        if step.kind == "product":
            setter = next(other for flags, other, _ in self._setters if flags & step.flags)
            return (
                f"on the unit flag of the final product at {setter.op.location}; store that result "
                "with phase=ag.StorePhase.FINAL first, or make that product PARTIAL"
            )
        for other in earlier:
            if other.flags & step.flags & ~self._flags and other.kind == "product":
                return (
                    f"on a unit flag that the product at {other.op.location} does not set; "
                    "give that product phase=ag.AccPhase.FINAL"
                )
            if other.flags & step.flags & ~self._flags and other.phase:
                return (
                    f"on a unit flag that the final store at {other.op.location} has cleared; "
                    "store each block of a final result once"
                )
        return "on a unit flag that no product sets; put a final product before it"
