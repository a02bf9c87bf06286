"""Proves that a skeleton has no race, deadlock or lost signal on any schedule of its queues.

Each core is checked alone, on its own memories. Then the cores' accesses to the shared memory are
compared with each other.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count
from typing import NamedTuple

from augend.check.errors import violation
from augend.check.npu.buffers import unwritten_result
from augend.check.npu.happens_before import Clock, Leftovers, Schedule, Snapshot, Stall
from augend.check.npu.history import Access, Freezer, Frozen, History
from augend.check.npu.multicast import check_multicasts
from augend.check.npu.order_rules import Carried, Phases, check_phases, check_rules
from augend.check.npu.segments import Segment, memoized_fold
from augend.check.npu.skeleton import Skeleton, Step
from augend.errors import DeadlockError, ProtocolError


class _State(NamedTuple):
    """All that the checks know of one core between two of its steps."""

    snapshot: Snapshot
    history: Frozen = Frozen()
    rules: Carried = Carried()
    phases: Phases = Phases()


_STEPS_PER_SNAPSHOT, _CELLS_PER_STEP = 100, 8
"""A snapshot takes as long as this many steps, and one step more for this many cells."""


class Protocol:
    """Memoises the checks: a segment runs once for each state in which any core enters it.

    That is exact, since the state holds all that later steps depend on. A multicast only delays a
    core, which cannot open a race, and `check_multicasts` shows that the delay ends. With a
    `launch` number this serves the simulator, and only what goes wrong in that launch is an error.
    """

    def __init__(self, skeleton: Skeleton, launch: int | None = None) -> None:
        self._skeleton, self._launch = skeleton, launch
        self._traffic = skeleton.traffic(is_proof=launch is None)
        self._freezer = Freezer()
        self._ends: dict[tuple[_State, Segment[Step]], _State] = {}
        shortest = _STEPS_PER_SNAPSHOT + self._traffic.cells // _CELLS_PER_STEP
        self._fold = memoized_fold(self._advance, shortest)

    def verify(self) -> list[str]:
        """Proves that any number of launches is safe on every schedule. Returns notes."""
        states = self._run({})
        for state in states:
            _check_exit(state.snapshot.leftovers(self._skeleton, Leftovers(), None))
        return list(dict.fromkeys(state.phases.note for state in states if state.phases.note))

    def leftovers(self, entry: Mapping[int, Leftovers]) -> dict[int, Leftovers]:
        """The events and flags that a launch leaves set on each core, from those that it finds."""
        return {
            core: state.snapshot.leftovers(
                self._skeleton, entry.get(core, Leftovers()), self._launch
            )
            for core, state in enumerate(self._run(entry))
        }

    def _run(self, entry: Mapping[int, Leftovers]) -> list[_State]:
        skeleton = self._skeleton
        starts = [
            _State(Snapshot.at_launch(skeleton, entry.get(core, Leftovers())))
            for core in range(len(skeleton.cores))
        ]
        states = [self._run_core(core, start) for core, start in enumerate(starts)]
        check_multicasts(skeleton.program, [state.snapshot.first_blocked for state in states])
        history = self._compare_cores([start.snapshot for start in starts])
        # A missing wait loses signals too, but the race that it opens says more.
        for state in states:
            if state.snapshot.lost_signal:
                raise ProtocolError(state.snapshot.lost_signal)
        for param, footprint in self._traffic.results.items():
            if not history.covers(footprint):
                raise unwritten_result(skeleton.program.function, param)
        return states

    def _run_core(self, core: int, start: _State) -> _State:
        steps = self._skeleton.cores[core]
        if not self._skeleton.memoize:
            return self._advance(start, steps.flat(), core)
        if (start, steps) not in self._ends:
            try:
                self._ends[start, steps] = self._fold(start, steps)
            except (ProtocolError, Stall):
                # The unmemoised run explains a fault, and lets a step wait for one in a later
                # segment.
                self._ends[start, steps] = self._advance(start, steps.flat(), core)
        return self._ends[start, steps]

    def _advance(self, state: _State, steps: Sequence[Step], core: int | None = None) -> _State:
        skeleton, is_proof = self._skeleton, self._launch is None
        phases = check_phases(steps, state.phases) if is_proof else state.phases
        rules = check_rules(skeleton, steps, state.rules)
        schedule = Schedule(skeleton, steps, state.snapshot)
        try:
            schedule.run()
        except Stall:
            if core is None:
                raise
            kind = ProtocolError if is_proof else DeadlockError
            raise kind(schedule.explain_stall(core)) from None

        def follows(second: Access, first: Access) -> bool:
            return schedule.clocks[second.position][first.queue] >= first.position

        history = History(skeleton, is_proof, follows, state.history)
        for position, step in enumerate(steps):
            if step.touches is not None:
                history.record(Access(step.op, step.queue, position, core or 0), step.touches)
            elif step.kind == "wave":
                history.forget_multicasts()
            elif step.kind == "barrier" and skeleton.memoize:
                history.pass_barrier(skeleton.outlasting[step.op])
        snapshot, renumbering = schedule.snapshot()
        return _State(snapshot, history.frozen(renumbering, self._freezer), rules, phases)

    def _compare_cores(self, starts: Sequence[Snapshot]) -> History:
        """Finds races in the shared memory. A position here counts only the steps that use it, of
        one core in one stage.

        Vector clocks take a run of each distinct stage, so they are computed only if two queues of
        one core conflict there between barriers.
        """
        skeleton = self._skeleton

        @cache
        def run(stage: Segment[Step], start: Snapshot) -> tuple[list[Clock], Snapshot]:
            schedule = Schedule(skeleton, steps := stage.flat(), start)
            schedule.run()
            schedule.pass_barrier(len(steps))
            clocks = [schedule.clocks[n] for n, step in enumerate(steps) if step.uses_shared]
            return clocks, schedule.snapshot()[0]

        @cache
        def clocks_by_stage(core: int) -> list[list[Clock]]:
            found, snapshot = [], starts[core]
            for stage in skeleton.between_barriers(skeleton.cores[core]):
                clocks, snapshot = run(stage, snapshot)
                found.append(clocks)
            return found

        def follows(second: Access, first: Access) -> bool:
            own = clocks_by_stage(first.core)[first.epoch]
            return own[second.position][first.queue] >= own[first.position][first.queue]

        history = History(skeleton, self._launch is None, follows, Frozen())
        for epoch, stage in enumerate(self._traffic.stages):
            history.pass_barrier()
            positions = [count() for _ in skeleton.cores]
            for core, step in stage:
                assert step.touches is not None
                access = Access(step.op, step.queue, next(positions[core]), core, epoch)
                history.record(access, step.touches)
        return history


def _check_exit(leftovers: Leftovers) -> None:
    for _, origin in leftovers.flags:
        raise violation(
            origin.op,
            "this final product leaves a unit flag set, which would hang a later launch; "
            "store all of its result with phase=ag.StorePhase.FINAL",
        )
    for event, origin in leftovers.events:
        raise violation(
            origin.op,
            f"this signal leaves {event} set, which a later launch would take for its own; "
            "wait for it before the end, or drop it",
        )
