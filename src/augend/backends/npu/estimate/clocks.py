"""The estimated time of a launch, and of each instruction in it. It does not depend on the data."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate
from math import ceil
from typing import Any, TypeAlias

from augend.backends.npu.estimate.charges import OpTime, account
from augend.backends.npu.estimate.commands import Overhead, dma_account, overheads
from augend.backends.npu.estimate.costs import op_times
from augend.backends.npu.estimate.queues import Busy, Stage
from augend.backends.npu.estimate.traces import core_trace
from augend.backends.npu.estimate.traffic import MemoryModel
from augend.backends.npu.estimate.workers import WorkerClocks, WorkerStage
from augend.check.npu import skeleton_of
from augend.check.npu.dma import commands_of
from augend.check.npu.dma.commands import Commands
from augend.check.npu.dma.wiring import Unschedulable
from augend.check.npu.happens_before import Leftovers, Schedule, Snapshot, Stall
from augend.check.npu.instructions import Product, Vector, Work
from augend.check.npu.program import decode
from augend.check.npu.skeleton import Skeleton, Step
from augend.check.npu.workers.skeleton import WorkerSkeleton
from augend.ir import Function, Location, Op
from augend.targets.record import Target
from augend.targets.timing import STRONGEST_FIRST

_VECTOR_WORK = {
    **dict.fromkeys(("left", "right"), "widening and realigning"),
    "accumulators": "corrections",
}


Timed: TypeAlias = Stage | WorkerStage
"""One timed stage. `runs` counts each instruction's executions on all cores, and `critical` those
on the core that ends last. `shared` has the busy cycles of each shared stream and of the bus.
`listed` is about how many instructions `spans` must simulate to give the first core's."""


def _queue_stages(
    skeleton: Skeleton, times: Mapping[Op, OpTime], memory: MemoryModel, images: Sequence[Commands]
) -> Iterator[Stage]:
    fabric = skeleton.program.target.fabric
    trace_of = cache(partial(core_trace, skeleton, op_times=times))
    has_neighbours = any(queue.shared_by != "core" for queue in fabric.lanes)
    events_out: list[tuple[int, ...]] = [()] * len(skeleton.cores)
    stages_of = cache(skeleton.between_barriers)
    commands = overheads(images, fabric.timing)
    for number, cores in enumerate(zip(*map(stages_of, skeleton.cores), strict=True)):
        traces = list(map(trace_of, cores))
        steps = (part for part in cores[0].parts if isinstance(part, Step))
        grids = (step.op.attrs["grid"] for step in steps if step.kind == "wave")
        columns = next((grid.columns for grid in grids), fabric.columns)
        across = columns if has_neighbours else None
        overhead = commands.get(number, Overhead())
        stage = Stage(traces, events_out, across, memory, skeleton.memoize, overhead)
        yield stage
        events_out = stage.events_out


class QueueTimes:
    """An instruction starts once all that it must follow has ended, and its stream is free. A
    multicast waits for all of its cores. Events themselves cost nothing."""

    def __init__(self, skeleton: Skeleton | WorkerSkeleton) -> None:
        program = skeleton.program
        self.target, fabric = program.target, program.target.fabric
        self.cores_used = program.cores
        self.op_times = op_times(program)
        self.memory = memory = MemoryModel(program)
        self._images: Sequence[Commands] = ()
        if fabric.dmas and fabric.timing.command_cycles:
            with suppress(Unschedulable):
                self._images = commands_of(program)
        self.stages: list[Timed]
        if isinstance(skeleton, WorkerSkeleton):
            clocks = WorkerClocks(skeleton, self.op_times)
            self.stages = [WorkerStage(clocks, stage, memory) for stage in skeleton.stages]
        else:
            self.stages = list(_queue_stages(skeleton, self.op_times, memory, self._images))
        self.bus_cycles = sum(stage.shared.get(memory.bus, 0) for stage in self.stages)
        lengths = (stage.cycles + fabric.timing.barrier_cycles for stage in self.stages[:-1])
        self.starts = list(accumulate(lengths, initial=0.0))
        self.cycles = ceil(round(self.starts[-1] + self.stages[-1].cycles, 3))

    @property
    def seconds(self) -> float:
        timing = self.target.fabric.timing
        return self.cycles / timing.hertz + timing.submission_seconds

    def spans(self) -> Iterator[tuple[int, int, Busy]]:
        """Each instruction with its core and worker, in cycles from the launch."""
        for offset, stage in zip(self.starts, self.stages, strict=True):
            for core, worker, (work, start, end) in stage.spans():
                yield core, worker, Busy(work, offset + start, offset + end)

    def extents(self) -> Iterator[tuple[Timed, float, float]]:
        """Each stage, with its start and the end of its barrier."""
        return zip(self.stages, self.starts, [*self.starts[1:], self.cycles], strict=True)

    def busy_cycles(self, runs: Counter[Work]) -> dict[Work, float]:
        return {work: count * self.op_times[work.op].cycles for work, count in runs.items()}

    def _critical(self) -> dict[Work, float]:
        return self.busy_cycles(sum((stage.critical for stage in self.stages), Counter[Work]()))

    def layer_of(self, stage: Timed) -> str:
        """Names a stage after its products, or after its longest instruction if it has none."""
        products, others = Counter[Location](), Counter[Location]()
        for work, cycles in self.busy_cycles(stage.runs).items():
            products[work.op.location] += stage.runs[work] * operations_of(work)
            others[work.op.location] += round(cycles)
        if not (places := (+products).most_common() or others.most_common(1)):
            return ""
        return places[0][0].brief + f" and {len(places) - 1} more" * (len(places) > 1)

    def bottlenecks(self) -> dict[str, Any]:
        """The slowest layer, the queues that compute, and the share of the launch that goes to
        scalar loops, or to routines that emulate an instruction. Also the constants' size."""
        layers, critical, slowest = Counter[str](), self._critical(), None
        for stage, start, end in self.extents():
            layers[self.layer_of(stage)] += round(end - start)
        if len(layers) > 1 and layers.total():
            ((layer, most),) = layers.most_common(1)
            slowest = {"where": layer, "share": most / layers.total()}
        queues = {work.queue.spec.name for work in critical if isinstance(work, Product | Vector)}
        loops = sum(loop["share"] for loop in self.charged()["scalar_loops"])
        vectors = (work for work in critical if isinstance(work, Vector))
        calling = (w for w in vectors if any(entry.code_bytes for entry in w.entries.values()))
        share = max(loops, sum(critical[work] for work in calling) / max(self.cycles, 1))
        constants = (param for param in self.memory.compulsory if param.is_constant)
        return {
            "slowest": slowest,
            "computing_lanes": sorted(queues),  # Pickled reports have the key with "lanes".
            "emulated": share,
            "constant_bytes": sum(param.value.type.nbytes for param in constants),
        }

    def charged(self) -> dict[str, Any]:
        runs, critical = Counter[Work](), Counter[Work]()
        for stage in self.stages:
            runs.update(+stage.runs)
            critical.update(+stage.critical)
        dma = dma_account(self._images) if self._images else None
        return {**account(runs, critical, self.op_times, self.cycles), "dma": dma}

    def spent(self) -> dict[str, dict[str, int]]:
        """The busy cycles of each stage's slowest core, by kind of computing and by queue."""
        computing, moving = defaultdict[str, float](float), defaultdict[str, float](float)
        for work, cycles in self._critical().items():
            if isinstance(work, Product | Vector):
                computing[_kind(work)] += cycles
            elif work.op.name != "store":
                moving["flushes and evictions"] += cycles
            else:
                moving[work.queue.spec.name] += cycles
        groups = {"computing": computing, "moving": moving}
        return {name: {k: round(v) for k, v in group.items()} for name, group in groups.items()}

    def estimate(self) -> dict[str, Any]:
        fabric, timing = self.target.fabric, self.target.fabric.timing
        runs = (pair for stage in self.stages for pair in stage.runs.items())
        useful = sum(count * self.op_times[work.op].ideal_cycles for work, count in runs)
        busy: dict[tuple[str, object], float] = defaultdict(float)
        for work, cycles in self._critical().items():
            busy[work.queue.spec.name, work.queue] += cycles
        for stage in self.stages:
            for name in dict.fromkeys(name for name, _ in stage.shared):
                busy[name, None] += max(v for (n, _), v in stage.shared.items() if n == name)
        busy["barriers", None] += (len(self.stages) - 1) * timing.barrier_cycles
        busy["submission", None] = timing.submission_seconds * timing.hertz
        bases = [timing.basis, *(time.basis for time in self.op_times.values())]
        return {
            "cycles": self.cycles,
            "seconds": self.seconds,
            "launch_seconds": timing.submission_seconds,
            "utilization": useful / (fabric.matrix_units * max(self.cycles, 1)),
            "bound_by": max(busy, key=busy.__getitem__)[0],
            "evidence": max(bases, key=STRONGEST_FIRST.index),
        }


def operations_of(work: Work) -> int:
    return 2 * work.multiplies if isinstance(work, Product) else 0


def _kind(work: Product | Vector) -> str:
    if isinstance(work, Product):
        return "products"
    if any(function.name == "fold" for function in work.functions):
        return "row and column sums"
    if not work.loads and work.target.buffer.memory.holds == "vectors":
        return "fills"
    return _VECTOR_WORK.get(work.target.buffer.memory.holds, "elementwise")


def queue_times(skeleton: Skeleton | WorkerSkeleton, may_stall: bool) -> QueueTimes | None:
    """None for a program that cannot finish."""
    if may_stall and isinstance(skeleton, Skeleton):
        try:
            for steps in dict.fromkeys(skeleton.cores):
                Schedule(skeleton, steps.flat(), Snapshot.at_launch(skeleton, Leftovers())).run()
        except Stall:
            return None
    return QueueTimes(skeleton)


def times_of(function: Function, target: Target, may_stall: bool) -> QueueTimes | None:
    return queue_times(skeleton_of(decode(function, target)), may_stall)
