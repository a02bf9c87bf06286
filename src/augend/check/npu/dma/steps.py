"""Unrolls a program into what each core does in each stage, as far as its DMA is concerned."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from augend.analysis.points import Evaluator
from augend.check.npu.buffers import Buffer
from augend.check.npu.dma.wiring import End, ends_of
from augend.check.npu.instructions import Move, Work
from augend.check.npu.program import Program
from augend.check.npu.unroll import Fragment, Indices, unroll
from augend.ir import Block, Op
from augend.targets.record import Scope

CORE = 0
"""The agents that touch memory are numbered. This is the core, and the rest are queues' ends."""


@dataclass(slots=True, eq=False)
class Use:
    """An agent's use of the bytes of a whole buffer. Equal ones are one object."""

    agent: int
    storage: Hashable
    start: int
    stop: int
    writes: bool


@dataclass(slots=True, eq=False)
class Step:
    """One execution of an op. A move has its sender and its receiver in `agents`, and for each the
    `uses` and, on the chip, the byte in its memory's region. Work has only the core."""

    kind: Literal["signal", "wait", "barrier", "move", "work"]
    op: Op
    queue: str = ""
    event: Hashable = None
    agents: tuple[int, ...] = ()
    uses: tuple[tuple[Use, ...], ...] = ()
    starts: tuple[int | None, ...] = ()
    scope: Scope = "core"


class Batch(NamedTuple):
    """One iteration of a loop over cores. Those of one `wave` run side by side."""

    wave: int
    steps: Sequence[Step]


class Share(NamedTuple):
    """A core's part in a stage. `addresses` has the off-chip byte of each move that has one."""

    batches: list[Batch]
    addresses: list[int]


class Group(NamedTuple):
    """Top-level ops that run with the cores in one arrangement, after so many `barriers`."""

    ops: tuple[Op, ...]
    columns: int
    barriers: int


def groups_of(program: Program, cuts: Container[Op]) -> Iterator[Group]:
    """The ops between barriers. An op with barriers inside is a group by itself, since only the
    first core meets those, and so is a loop that wants the cores arranged differently. Each of
    the `cuts` starts a group too."""
    ops, columns, barriers = list[Op](), 0, 0
    usual = program.target.fabric.columns
    for top in program.function.body.ops:
        has_barrier = any(op.name == "barrier" for op in top.walk())
        wanted = 0
        if "cores" in top.attrs and program.work_in(top):
            wanted = top.attrs["grid"].columns if "grid" in top.attrs else usual
        if ops and (has_barrier or top in cuts or 0 != wanted != columns != 0):
            yield Group(tuple(ops), columns or usual, barriers)
            ops, columns = [], 0
        if top.name == "barrier":
            barriers += 1
        elif has_barrier:
            yield Group((top,), usual, barriers)
        elif any(op in program.work or op in program.ends for op in top.walk()):
            ops, columns = [*ops, top], columns or wanted
    if ops:
        yield Group(tuple(ops), columns or usual, barriers)


def possible_cuts(program: Program, ops: Sequence[Op]) -> dict[Op, int]:
    """The ops before which nothing is left on the chip, each with how far it is from the middle of
    their work."""
    works = [program.work_in(op) for op in ops]
    lasts = {x.buffer: n for n, own in enumerate(works) for work in own for x in work.operands}
    total, done, until, choices = sum(map(len, works)), 0, -1, {}
    for number, own in enumerate(works):
        if done and own and until < number:
            choices[ops[number]] = abs(2 * done - total)
        buffers = (x.buffer for work in own for x in work.operands)
        until = max([until, *(lasts[buffer] for buffer in buffers if not buffer.memory.is_global)])
        done += len(own)
    return choices


class Unroller:
    """For one group. `ends` has each agent but the core, by its number."""

    def __init__(self, program: Program, group: Group) -> None:
        self._program, self._group = program, group
        self.ends: dict[int, End] = {}
        self._uses: dict[Hashable, Use] = {}
        self._steps: dict[Op, Fragment[Step]] = {}
        self._addresses: dict[Op, Fragment[int]] = {}
        for op in (op for top in group.ops for op in top.walk()):
            work = program.work.get(op)
            if op.name == "barrier":
                self._steps[op] = Fragment.of(Step("barrier", op))
            elif op in program.ends:
                self._steps[op] = self._event(op)
            elif isinstance(work, Move):
                if work.transfer and work.transfer.descriptors:
                    self._steps[op] = self._move(work)
            elif work is not None:
                self._steps[op] = self._work(work)

    def shares(self) -> list[dict[int, Share]]:
        """Each core's share, for each stretch between the barriers that the group has inside."""
        shares: dict[int, Share] = defaultdict(lambda: Share([], []))
        first = 0
        for top in self._group.ops:
            block, counts, last = Block((), (top,), ()), Counter[int](), first
            alike: dict[tuple[Step, ...], Sequence[Step]] = {}
            for core, wave, own in unroll(block, self._steps):
                # Loops of one length take the same steps wherever they start.
                steps = alike.setdefault(tuple(own), own)
                last = max(last, number := first + (wave.number if wave else counts[core]))
                shares[core].batches.append(Batch(number, steps))
                counts[core] += 1
            for core, _, addresses in unroll(block, self._addresses):
                shares[core].addresses.extend(addresses)
            first = last + 1
        if any(op.name == "barrier" for op in self._steps):
            return [{0: share} for share in _between_barriers(shares[0])]
        return [dict(sorted(shares.items()))]

    def _event(self, op: Op) -> Fragment[Step]:
        ((_, channel),), number = self._program.ends[op], op.attrs["event"]
        kind: Literal["signal", "wait"] = "signal" if op.name == "signal" else "wait"
        name = tuple(sorted(channel.link.sides)), channel.queues
        return Fragment(
            [number], lambda at: [Step(kind, op, op.attrs["lane"], (name, number.evaluate(at)))]
        )

    def _use(self, agent: int, buffer: Buffer, writes: bool, at: Indices) -> tuple[Use, ...]:
        if not buffer.can_change:
            return ()
        start = buffer.start.evaluate(at)
        key = agent, buffer.storage, start, start + buffer.size, writes
        return (self._uses.setdefault(key, Use(*key)),)

    def _work(self, work: Work) -> Fragment[Step]:
        buffers = [operand.buffer for operand in work.operands]

        def steps(at: Indices) -> list[Step]:
            uses = (use for n, x in enumerate(buffers) for use in self._use(CORE, x, n == 0, at))
            queue = work.queue.spec.name
            return [Step("work", work.op, queue, agents=(CORE,), uses=(tuple(uses),))]

        return Fragment([buffer.start for buffer in buffers], steps)

    def _move(self, move: Move) -> Fragment[Step]:
        assert move.transfer is not None
        agents = tuple(map(self._agent, ends_of(move, self._program.target)))
        buffers = move.source.buffer, move.target.buffer
        starts = [x.start + first for x, first in zip(buffers, move.transfer[:2], strict=True)]
        on_chip = [
            None if x.memory.is_global else at for x, at in zip(buffers, starts, strict=True)
        ]
        off_chip = [at for x, at in zip(buffers, starts, strict=True) if x.memory.is_global]
        if off_chip:
            evaluator = Evaluator(off_chip)
            self._addresses[move.op] = Fragment(off_chip, lambda at: evaluator.values(at))

        def steps(at: Indices) -> list[Step]:
            uses = tuple(self._use(agents[n], buffers[n], n == 1, at) for n in (0, 1))
            found = tuple(None if start is None else start.evaluate(at) for start in on_chip)
            queue = move.queue.spec.name
            return [Step("move", move.op, queue, None, agents, uses, found, move.shared_by)]

        indices = [*(x.start for x in buffers), *(at for at in on_chip if at is not None)]
        return Fragment(indices, steps)

    def _agent(self, end: End) -> int:
        known = (agent for agent, other in self.ends.items() if other == end)
        agent = next(known, len(self.ends) + 1)
        self.ends[agent] = end
        return agent


def _between_barriers(share: Share) -> list[Share]:
    addresses, shares = iter(share.addresses), [Share([], [])]
    steps = (step for batch in share.batches for step in batch.steps)
    for is_barrier, run in groupby(steps, lambda step: step.kind == "barrier"):
        if is_barrier:
            shares += [Share([], []) for _ in run]
            continue
        shares[-1].batches.append(batch := Batch(0, list(run)))
        off_chip = (start for step in batch.steps for start in step.starts if start is None)
        shares[-1].addresses.extend(next(addresses) for _ in off_chip)
    return shares
