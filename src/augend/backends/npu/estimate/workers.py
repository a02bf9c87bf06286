"""Times one stage on a target with workers.

Each issuing queue (a hardware thread) runs its iterations back to back, and a barrier interval
lasts as long as the busiest one. Equal iterations and intervals are timed once, which is exact.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter
from typing import NamedTuple, TypeVar

import numpy as np

from augend.backends.npu.estimate.charges import OpTime
from augend.backends.npu.estimate.queues import Busy, Resource
from augend.backends.npu.estimate.traffic import MemoryModel
from augend.check.npu.instructions import Queue, Work
from augend.check.npu.worker_rules import threads_of
from augend.check.npu.workers.hazards import WorkerStep
from augend.check.npu.workers.skeleton import LoopRun, RunGroup, Stage, WorkerSkeleton
from augend.ir import Op
from augend.numerics.dtypes import Array
from augend.targets.paths import off_chip_bus

A = TypeVar("A")
B = TypeVar("B")


@dataclass(frozen=True, slots=True, eq=False)
class _Iteration:
    """The `cycles` of each issuer, and how often it `runs` each instruction."""

    cycles: Array
    runs: Counter[Work]
    spans: list[Busy]
    is_second: bool = False
    """Whether it runs beside an iteration of the same loop, on the worker's other thread."""


class _Interval(NamedTuple):
    """How often all the workers together, and the busiest one, run each class of iteration."""

    cycles: float
    iterations: Counter[_Iteration]
    critical: Counter[_Iteration]


class WorkerClocks:
    """Times barrier intervals and iterations, and remembers the results."""

    def __init__(self, skeleton: WorkerSkeleton, op_times: Mapping[Op, OpTime]) -> None:
        self.fabric, self.op_times = skeleton.program.target.fabric, op_times
        self.bus = off_chip_bus(skeleton.program.target)
        self._issuers = [queue.name for queue in self.fabric.lanes]
        self.representatives = {
            v: first for group in skeleton.groups for v, first in _representatives(group)
        }
        self._iteration, self._shares = cache(self._time_iteration), cache(self._per_worker)
        self.interval, self._moved = cache(self._time_interval), cache(self._on_thread)

    def _issuer(self, work: Work) -> int:
        return self._issuers.index(work.queue.spec.issuer or work.queue.spec.name)

    def _time_iteration(self, steps: tuple[WorkerStep, ...]) -> _Iteration:
        now, free, spans = defaultdict[str, float](float), defaultdict[Hashable, float](float), []
        for step in steps:
            name, issuer = step.queue.name, step.queue.issuer or step.queue.name
            if step.work is None:
                now[issuer] = max(now[issuer], now[name])
                continue
            stream = (step.queue.stream,) if step.queue.stream else name
            start = max(now[issuer], now[name], free[stream])
            now[name] = free[stream] = start + self.op_times[step.op].cycles
            spans.append(Busy(step.work, start, now[name]))
        cycles = np.zeros(len(self._issuers))
        for work, end in {span.work: span.end for span in spans}.items():
            cycles[self._issuer(work)] = max(cycles[self._issuer(work)], end)
        return _Iteration(cycles, Counter(span.work for span in spans), spans)

    def _iterations(self, run: LoopRun) -> Iterator[tuple[_Iteration, Array]]:
        """Each class of iteration, with the numbers of its iterations."""
        for branch, steps in zip(run.group.branches, run.group.steps, strict=True):
            for kind, places in steps.at(run):
                yield self._iteration(tuple(steps.items[kind])), branch.numbers[places]

    def _on_thread(self, iteration: _Iteration, thread: int) -> _Iteration:
        """The same vector ops, on another thread of the worker."""
        queue, cycles = Queue(threads_of(self.fabric)[thread], 0), np.zeros(len(self._issuers))
        cycles[self._issuers.index(queue.spec.name)] = iteration.cycles.sum()
        spans = [span._replace(work=replace(span.work, queue=queue)) for span in iteration.spans]
        return _Iteration(cycles, iteration.runs, spans, is_second=True)

    def _placed(self, run: LoopRun) -> Iterator[tuple[_Iteration, Array, Array]]:
        """Each class of iteration on each thread, with its iterations' numbers and workers."""
        for iteration, numbers in self._iterations(run):
            threads, workers = divmod(
                numbers % run.group.loop.attrs["workers"], self.fabric.workers
            )
            for thread in np.unique(threads).tolist():
                own = self._moved(iteration, thread) if thread else iteration
                yield own, numbers[threads == thread], workers[threads == thread]

    def _per_worker(self, run: LoopRun) -> list[tuple[_Iteration, Array]]:
        """Each class of iteration, with how often each worker runs it."""
        return [
            (iteration, np.bincount(workers, minlength=self.fabric.workers))
            for iteration, _, workers in self._placed(run)
            if iteration.spans
        ]

    def _time_interval(self, runs: tuple[LoopRun, ...]) -> _Interval:
        shares = [share for run in runs for share in self._shares(run)]
        cycles = np.zeros((self.fabric.workers, len(self._issuers)))
        for iteration, counts in shares:
            cycles += np.outer(counts, iteration.cycles)
        busiest = cycles.max(axis=1).argmax()
        interval = _Interval(float(cycles.max()), Counter(), Counter())
        for iteration, counts in shares:
            interval.iterations[iteration] += int(counts.sum())
            interval.critical[iteration] += 0 if iteration.is_second else int(counts[busiest])
        return interval

    def spans(self, runs: Sequence[LoopRun], start: float) -> Iterator[tuple[int, Busy]]:
        """The instructions of one interval, each with its worker."""
        now = np.full((self.fabric.workers, len(self._issuers)), start)
        for run in runs:
            kinds = {
                number: (kind, worker)
                for kind, numbers, workers in self._placed(run)
                for number, worker in zip(numbers.tolist(), workers.tolist(), strict=True)
            }
            for _, (iteration, worker) in sorted(kinds.items()):
                for work, first, last in iteration.spans:
                    offset = float(now[worker, self._issuer(work)])
                    yield worker, Busy(work, offset + first, offset + last)
                now[worker] += iteration.cycles


def _representatives(group: RunGroup) -> Iterator[tuple[LoopRun, LoopRun]]:
    firsts: dict[tuple[int, ...], LoopRun] = {}
    rows = zip(group.runs, *(steps.rows.tolist() for steps in group.steps), strict=True)
    return ((run, firsts.setdefault(tuple(kinds), run)) for run, *kinds in rows)


class WorkerStage:
    """Where the bus cannot keep up with the workers, they all slow down to its pace."""

    def __init__(self, clocks: WorkerClocks, stage: Stage, memory: MemoryModel) -> None:
        self._clocks, timing = clocks, clocks.fabric.timing
        self._barrier = timing.caches.barrier_cycles if timing.caches else timing.barrier_cycles
        self._cores = {
            core: [tuple([clocks.representatives[run] for run in each]) for each in intervals]
            for core, intervals in stage.items()
        }
        self.cycles, barriers = 0.0, 0.0
        everywhere, slowest = Counter[tuple[LoopRun, ...]](), Counter[tuple[LoopRun, ...]]()
        for intervals in self._cores.values():
            everywhere.update(own := Counter(intervals))
            waits = (len(intervals) - 1) * self._barrier
            cycles = waits + sum(n * clocks.interval(each).cycles for each, n in own.items())
            if cycles > self.cycles:
                self.cycles, barriers, slowest = cycles, waits, own
        iterations = _expanded(everywhere, lambda each: clocks.interval(each).iterations)
        critical = _expanded(slowest, lambda each: clocks.interval(each).critical)
        self.runs = _expanded(iterations, attrgetter("runs"))
        self.critical = _expanded(critical, attrgetter("runs"))
        self.listed = self.runs.total() // max(len(stage), 1)
        self.traffic = memory.stage(self.runs)
        on_bus = clocks.bus.cycles(0, self.traffic.off_chip)
        if timing.last_level:
            on_bus = timing.last_level.cycles(self.traffic.moved, on_bus)
        self._slowdown = max(on_bus / self.cycles, 1) if self.cycles else 1
        self.cycles = max(self.cycles, on_bus)
        self.shared: dict[Resource, float] = {memory.bus: on_bus, ("barriers", None): barriers}

    def spans(self) -> Iterator[tuple[int, int, Busy]]:
        for core, intervals in self._cores.items():
            start = 0.0
            for runs in intervals:
                for worker, span in self._clocks.spans(runs, start):
                    yield core, worker, self._slowed(span)
                start += self._clocks.interval(runs).cycles + self._barrier

    def _slowed(self, span: Busy) -> Busy:
        """An instruction that uses the bus takes longer, and any other starts later."""
        work, start, end = span
        delay = (self._slowdown - 1) * (start if self._clocks.op_times[work.op].bus_cycles else end)
        return Busy(work, start + delay, end * self._slowdown)


def _expanded(counts: Counter[A], parts_of: Callable[[A], Counter[B]]) -> Counter[B]:
    """Multiplies counts out: how often each part occurs, given how often each whole does."""
    total: Counter[B] = Counter()
    for whole, count in counts.items():
        total.update({part: count * n for part, n in parts_of(whole).items() if n})
    return total
