"""The control skeleton: each core's steps in program order, with loops unrolled and no data."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from augend.check.npu.buffers import Buffer
from augend.check.npu.footprints import Footprint, Locator, cut_into_cells
from augend.check.npu.instructions import Move, Operand, Product, Queue, Work
from augend.check.npu.program import Channel, Program
from augend.check.npu.segments import Segment, SegmentTable
from augend.check.npu.unroll import Fragment, Indices, Wave, unroll
from augend.host.forks import cached_property
from augend.ir import Op, Param, Window
from augend.ir.phases import AccPhase, StorePhase


class Event(NamedTuple):
    channel: Channel
    number: int

    def __str__(self) -> str:
        link, queues, unit = self.channel
        ends = (
            f"from {queues[0]} to {queues[1]}"
            if queues
            else f"of {' and '.join(sorted(link.sides))}"
        )
        return f"event {self.number} {ends}" + (f" (unit {unit})" if unit else "")


class Touches(NamedTuple):
    """What one instruction reads and writes, either in the core's memories or in the shared one.

    `overrun` has the whole words that a DMA writes, if they are more than `write`. A fetch of
    `neighbours` reads whole words, which need not hold values.
    """

    reads: tuple[Footprint, ...] = ()
    write: Footprint | None = None
    is_atomic: bool = False
    overrun: Footprint | None = None
    neighbours: Footprint | None = None


@dataclass(slots=True, eq=False)
class Step:
    """One execution of an op on a queue. Equal steps are one object, on whatever core they run.

    `event` and `queue` index the skeleton's lists. `flags` has a bit for each unit flag of the
    accumulator that a product writes or a move reads, even with no `phase`. Among a core's steps,
    `touches` leaves out the shared memory, which is where cores usually differ. A "wave" step marks
    the start of a wave, whose number is in `event`.
    """

    kind: Literal["signal", "wait", "fence", "barrier", "wave", "product", "other"]
    op: Op
    queue: int = 0
    event: int = 0
    flags: int = 0
    phase: AccPhase | StorePhase | None = None
    touches: Touches | None = None
    uses_shared: bool = False


class Traffic(NamedTuple):
    """`stages` has the steps on the shared memory between barriers, in program order and each with
    its core. `cells` is the number of cells in the cores' own memories."""

    stages: list[list[tuple[int, Step]]]
    results: dict[Param, Footprint]
    cells: int


class Skeleton:
    """`cores` has each core's steps as one segment, in which barriers are never nested."""

    def __init__(self, program: Program, memoize: bool = True) -> None:
        self.program, self.memoize = program, memoize
        queues, memories = program.target.fabric.lanes, program.target.memories
        self.queues = [Queue(queue, unit) for queue in queues for unit in range(queue.units)]
        self.segments = SegmentTable[Step](lambda step: step.kind == "barrier")
        self.signallers: dict[int, set[int]] = defaultdict(set)
        """The queues that signal each event."""
        self._flagged = [(m.name, u) for m in memories if m.flag_bytes for u in range(m.units)]
        self._events: dict[Event, int] = {}
        self._footprints: dict[Hashable, Footprint] = {}
        self._traffic: Traffic | None = None
        self.cores = self._core_steps()
        self.events = list(self._events)

    def traffic(self, is_proof: bool) -> Traffic:
        """This also gives the footprints their cells. The cycle model needs neither."""
        if self._traffic is None:
            # Without a proof, a buffer may read what an earlier one has left at its address.
            self._traffic = self._cut(self._families() if is_proof and self.memoize else {})
        return self._traffic

    def between_barriers(self, steps: Segment[Step]) -> list[Segment[Step]]:
        """A core's steps in each stage."""
        parts = steps.parts
        barriers = (n for n, p in enumerate(parts) if isinstance(p, Step) and p.kind == "barrier")
        ends = pairwise([-1, *barriers, len(parts)])
        return [self.segments.of(parts[first + 1 : last]) for first, last in ends]

    def _cut(self, families: Mapping[Buffer, Buffer]) -> Traffic:
        own = list(self._footprints.values())
        results = {
            buffer.param: self._locator(Operand(buffer, Window.whole(buffer.type.shape))).at({})
            for buffer in self.program.buffers.values()
            if buffer.param and buffer.param.role == "result"
        }
        stages = self._shared_steps()
        cut_into_cells(list(self._footprints.values()), families)
        return Traffic(stages, results, len({cell for each in own for cell in each.cells}))

    @cached_property
    def _places(self) -> tuple[dict[Op, int], dict[Buffer, list[int]]]:
        """Among the outermost ops, the place of each barrier and of each buffer's uses."""
        tops = {op: n for n, top in enumerate(self.program.function.body.ops) for op in top.walk()}
        lives: dict[Buffer, list[int]] = defaultdict(list)
        for op, buffer in self.program.uses():
            lives[buffer].append(tops[op])
        return {barrier: tops[barrier] for barrier in self.program.barriers}, lives

    @cached_property
    def outlasting(self) -> dict[Op, set[Buffer]]:
        """For each barrier, the buffers that may be used both before and after it."""
        barriers, lives = self._places
        return {
            barrier: {buffer for buffer, uses in lives.items() if uses[0] <= place <= uses[-1]}
            for barrier, place in barriers.items()
        }

    def _families(self) -> dict[Buffer, Buffer]:
        """Joins the buffers that share bytes with no barrier between their lives, and gives each
        one of its family. Cells that had to suit all that ever lies at an address would be
        many and small."""
        (barriers, lives), parent = self._places, dict[Buffer, Buffer]()
        places = [barriers[op] for op in self.program.function.body.ops if op in barriers]

        def root(buffer: Buffer) -> Buffer:
            while parent[buffer] is not buffer:
                buffer = parent[buffer]
            return buffer

        alive: dict[Hashable, list[tuple[Buffer, int, int, int]]] = defaultdict(list)
        for buffer in sorted(lives, key=lambda buffer: min(lives[buffer])):
            first, last = (bisect_left(places, end(lives[buffer])) for end in (min, max))
            parent[buffer], low, high = buffer, buffer.extent[0], buffer.end
            others = alive[buffer.storage] = [x for x in alive[buffer.storage] if x[1] >= first]
            for other, _, start, stop in others:
                if start < high and low < stop:
                    parent[root(buffer)] = root(other)
            others.append((buffer, last, low, high))
        return {buffer: root(buffer) for buffer in parent}

    def _core_steps(self) -> list[Segment[Step]]:
        program = self.program
        fragments: dict[Op, Fragment[Step | Segment[Step]]] = {}
        for op, work in program.work.items():
            fragments[op] = self._work_fragment(work, shared=False)
        fragments |= {op: self._event_fragment(op) for op in program.ends}
        for op, queue in program.fences.items():
            fragments[op] = Fragment.of(Step("fence", op, self.queues.index(queue)))
        fragments |= {op: Fragment.of(Step("barrier", op)) for op in program.barriers}
        cores: list[list[Step | Segment[Step]]] = [[] for _ in range(program.cores)]
        starts: dict[Wave, Step] = {}
        for core, wave, steps in unroll(program.function.body, fragments, self.segments.loop):
            if wave:
                cores[core].append(starts.setdefault(wave, Step("wave", wave.loop, 0, wave.number)))
            cores[core] += self.segments.loop([steps])
            if core == 0 and program.barriers:
                barriers = [s for s in steps if isinstance(s, Step) and s.kind == "barrier"]
                for other in cores[1:]:
                    other += barriers
        return list(map(self.segments.of, cores))

    def _shared_steps(self) -> list[list[tuple[int, Step]]]:
        fragments = {op: Fragment.of(Step("barrier", op)) for op in self.program.barriers}
        for op, work in self.program.work.items():
            if _uses_shared(work):
                fragments[op] = self._work_fragment(work, shared=True)
        stages: list[list[tuple[int, Step]]] = [[]]
        for core, _, steps in unroll(self.program.function.body, fragments):
            for step in steps:
                if step.kind == "barrier":
                    stages.append([])
                else:
                    stages[-1].append((core, step))
        return stages

    def _event_fragment(self, op: Op) -> Fragment[Step]:
        def steps(at: Indices) -> list[Step]:
            number = op.attrs["event"].evaluate(at)
            found = []
            for queue, channel in self.program.ends[op]:
                index = self.queues.index(queue)
                event = self._events.setdefault(Event(channel, number), len(self._events))
                found.append(Step("signal" if op.name == "signal" else "wait", op, index, event))
                self.signallers[event].update([index] if op.name == "signal" else ())
            return found

        return Fragment([op.attrs["event"]], steps)

    def _work_fragment(self, work: Work, shared: bool) -> Fragment[Step]:
        """Its steps, with what they touch either in the shared memory or in the others."""
        queue, uses_shared = self.queues.index(work.queue), _uses_shared(work)
        reads, writes = (
            [self._locator(operand) for operand in group if _is_tracked(operand.buffer, shared)]
            for group in (work.loads.values(), [work.target])
        )
        indices = [index for found in (*reads, *writes) for index in found.indices]
        word, overrun, neighbours = self.program.target.fabric.word_bytes, None, None
        if isinstance(work, Move) and writes and work.overruns:
            overrun = self._locator(work.target, word)
        if isinstance(work, Move) and reads and work.op.attrs.get("neighbours"):
            reads, neighbours = [], self._locator(work.source, word)

        def steps(at: Indices) -> list[Step]:
            found = tuple([read.at(at) for read in reads])
            write = writes[0].at(at) if writes else None
            words = (locator.at(at) if locator else None for locator in (overrun, neighbours))
            touches = Touches(found, write, work.is_atomic, *words)
            step = Step("other", work.op, queue, touches=touches, uses_shared=uses_shared)
            if isinstance(work, Product) and write:
                step.kind, step.flags = "product", self._flags([write])
            elif isinstance(work, Move):
                step.flags = self._flags(found)
            step.phase = work.phase if step.flags else None
            return [step]

        return Fragment(indices, steps)

    def _locator(self, operand: Operand, word: int = 1) -> Locator:
        return Locator(operand, self._footprints, word)

    def _flags(self, footprints: Iterable[Footprint]) -> int:
        bits = 0
        for footprint in footprints:
            memory = footprint.buffer.memory
            if memory.flag_bytes:
                # The flags of all memories that have them are interleaved.
                place = self._flagged.index((memory.name, footprint.buffer.unit))
                for block in footprint.blocks(memory.flag_bytes):
                    bits |= 1 << (block * len(self._flagged) + place)
        return bits


def _is_tracked(buffer: Buffer, shared: bool) -> bool:
    return buffer.is_shared == shared and buffer.can_change


def _uses_shared(work: Work) -> bool:
    return any(_is_tracked(o.buffer, shared=True) for o in work.operands)
