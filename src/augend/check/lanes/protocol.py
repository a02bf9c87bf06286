"""Runs the skeleton of every core, and then compares their accesses to the shared memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from augend.check.lanes.buffers import unwritten_result
from augend.check.lanes.history import Access, History
from augend.check.lanes.multicast import check_multicasts
from augend.check.lanes.rules import check_event_lanes, check_fences, check_groups, check_phases
from augend.check.lanes.schedule import Leftovers, Schedule, Stall
from augend.check.lanes.stalls import explain_stall
from augend.check.lanes.steps import Skeleton, Step
from augend.errors import DeadlockError, ProtocolError


class _Outcome(NamedTuple):
    shared: list[Access]
    leftovers: Leftovers
    lost_signal: ProtocolError | None
    first_held: Step | None


class Protocol:
    """With `reuse`, a core that starts as another did and has the same steps is not run again.

    That is exact, since the two have the same clocks. A multicast only holds a core up for longer,
    which cannot open a race, and `check_multicasts` shows that it cannot do so for ever.
    """

    def __init__(self, skeleton: Skeleton) -> None:
        self._skeleton, self._reuse, self._traffic = skeleton, skeleton.reuse, skeleton.traffic

    def verify(self) -> list[str]:
        """Proves that any number of launches is safe on every schedule. Returns notes."""
        notes = [check_phases(steps) for steps in dict.fromkeys(self._skeleton.cores)]
        for leftovers in self._run({}, None):
            _check_exit(leftovers)
        return [note for note in dict.fromkeys(notes) if note]

    def launch(self, entry: Mapping[int, Leftovers], number: int) -> dict[int, Leftovers]:
        """What each core that a launch uses is left with. Only what goes wrong now is an error."""
        return dict(enumerate(self._run(entry, number)))

    def _run(self, entry: Mapping[int, Leftovers], launch: int | None) -> list[Leftovers]:
        skeleton, outcomes = self._skeleton, []
        known: dict[tuple[tuple[Step, ...], Leftovers], _Outcome] = {}
        for core, steps in enumerate(skeleton.cores):
            key = steps, entry.get(core, Leftovers())
            outcome = known.get(key) if self._reuse else None
            if outcome is None:
                outcome = known[key] = self._run_core(core, *key, launch)
            outcomes.append(outcome)

        check_multicasts(skeleton.program, [outcome.first_held for outcome in outcomes])
        history = History(skeleton, by_buffer=launch is None)
        accesses = [iter(outcome.shared) for outcome in outcomes]
        for core, touches in self._traffic.shared:
            history.record(replace(next(accesses[core]), core=core), touches)
        # A missing wait loses signals too, but the race that it opens says more.
        for outcome in outcomes:
            if outcome.lost_signal:
                raise outcome.lost_signal
        self._check_results(history)
        return [outcome.leftovers for outcome in outcomes]

    def _run_core(
        self, core: int, steps: Sequence[Step], entry: Leftovers, launch: int | None
    ) -> _Outcome:
        skeleton = self._skeleton
        check_event_lanes(skeleton, steps)
        check_fences(skeleton, steps)
        check_groups(skeleton, steps)
        schedule = Schedule(skeleton, steps, entry)
        try:
            schedule.run()
        except Stall:
            kind = ProtocolError if launch is None else DeadlockError
            raise kind(explain_stall(schedule, core)) from None

        history, shared, epoch = History(skeleton, by_buffer=launch is None), [], 0
        for position, step in enumerate(steps):
            if step.touches is not None:
                access = Access(step.op, core, epoch, step.lane, schedule.clocks[position])
                history.record(access, step.touches)
                if step.uses_shared:
                    shared.append(access)
            elif step.kind == "barrier":
                epoch += 1
            elif step.kind == "wave":
                history.forget_multicasts()
        return _Outcome(
            shared, schedule.leftovers(launch), schedule.lost_signal, schedule.first_held
        )

    def _check_results(self, history: History) -> None:
        program = self._skeleton.program
        for footprint in self._traffic.outputs:
            param = footprint.buffer.param
            if param and param.role == "result" and not history.covers(footprint):
                raise unwritten_result(program.function, param)


def _check_exit(leftovers: Leftovers) -> None:
    for _, origin in leftovers.flags:
        raise ProtocolError(
            origin.op.location.explain(
                "this final product leaves a unit flag set, which would hang a later launch; "
                "store all of its result with phase=ag.StorePhase.FINAL"
            )
        )
    for event, origin in leftovers.events:
        raise ProtocolError(
            origin.op.location.explain(
                f"this signal leaves {event} set, which a later launch would take for its own; "
                "wait for it before the end, or drop it"
            )
        )
