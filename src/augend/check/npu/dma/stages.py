"""Gives each DMA channel its tasks for a stage, and each lock its first value."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby, pairwise
from typing import NamedTuple, TypeAlias

from augend.check.npu.buffers import Buffer
from augend.check.npu.dma.chains import Descriptor, Entry, Lock, Task, fitted, folded, merged
from augend.check.npu.dma.edges import Ordering
from augend.check.npu.dma.locks import Amount, Locks, Usage
from augend.check.npu.dma.steps import Group, Share, Unroller, groups_of
from augend.check.npu.dma.times import Times
from augend.check.npu.dma.wiring import End, Port, Tile, Unschedulable, descriptor_shares
from augend.check.npu.instructions import Move
from augend.check.npu.multicast import group_of
from augend.check.npu.program import Program
from augend.check.npu.resources import regions_of
from augend.ir import Op, Value
from augend.numerics.integers import ceil_div, round_up

Moment: TypeAlias = tuple[Port, int]
"""A channel's part in the move that has this time."""


class Phase(NamedTuple):
    """What the command processor does between two barriers.

    `values` has the first and last value of each lock. A task that is in `after` must not start
    before those moments have passed. Only the `unheard` ports can be busy once all cores are done.
    """

    tasks: dict[Port, list[Task]]
    values: dict[tuple[Tile, int], tuple[int, int]]
    after: dict[Moment, list[Moment]]
    unheard: list[Port]


class Stage(NamedTuple):
    """Top-level ops for which `cores` cores run code, standing in so many `columns`.

    `locks` has those that each signal of the core releases, and each wait acquires. There is one
    phase, unless an op has barriers inside. The first phase follows so many `barriers`.
    """

    ops: tuple[Op, ...]
    columns: int
    cores: int
    locks: dict[Op, tuple[int, ...]]
    phases: list[Phase]
    barriers: int


class Addresses:
    """Where each buffer's own addresses count from. What is off the chip and is no parameter lies
    in "scratch": the shared buffers, and then those of each core."""

    def __init__(self, program: Program) -> None:
        self._regions, ends = regions_of(program), Counter[bool]()
        for _, buffer in program.uses():
            if buffer.memory.is_global and not buffer.param:
                end = round_up(buffer.end, buffer.memory.alignment)
                ends[buffer.is_shared] = max(ends[buffer.is_shared], end)
        self._shared, self._private = ends[True], ends[False]
        self.scratch_bytes = self._shared + program.cores * self._private

    def base(self, buffer: Buffer, core: int, row: int) -> tuple[Value | str, int]:
        if buffer.param:
            return buffer.value, 0
        if buffer.memory.is_global:
            return "scratch", 0 if buffer.is_shared else self._shared + core * self._private
        region = self._regions[buffer]
        return "memory", region.start + row * region.pitch


def planned(program: Program, cuts: Container[Op]) -> Iterator[Stage]:
    addresses, fabric, inner_barriers = Addresses(program), program.target.fabric, 0
    events: dict[int, Counter[Hashable]] = defaultdict(Counter)
    most, has_code, barriers = min(link.depth for link in fabric.links), False, 0
    for group in groups_of(program, cuts):
        unroller = Unroller(program, group)
        stretches, orderings = unroller.shares(), list[dict[int, Ordering]]()
        for shares in stretches:
            known: dict[Hashable, Ordering] = {}
            orderings.append({})
            for core, share in shares.items():
                key = frozenset(events[core].items()), *(id(x.steps) for x in share.batches)
                if key not in known:
                    steps = (step for batch in share.batches for step in batch.steps)
                    known[key] = Ordering(steps, unroller.ends, fabric.vector_lane, events[core])
                orderings[-1][core], events[core] = known[key], known[key].left
        distinct = list(dict.fromkeys(x for each in orderings for x in each.values()))
        movers = (core for each in orderings for core, x in each.items() if any(x.moves))
        locks = Locks(distinct, unroller.ends, max(movers, default=0) // group.columns + 1, most)
        channels = _Channels(program, addresses, group.columns, unroller.ends, locks, most)
        phases = list(map(channels.phase, stretches, orderings))
        table = locks.of_the_core()
        cores = _cores_with_code(program, group, table)
        barriers, has_code = group.barriers + inner_barriers, has_code or cores > 0
        yield Stage(group.ops, group.columns, cores, table, phases, barriers)
        inner_barriers += len(phases) - 1
    if not has_code:  # One core must still report a status.
        yield Stage((), fabric.columns, 1, {}, [Phase({}, {}, {}, [])], barriers)


def _cores_with_code(program: Program, group: Group, locks: Mapping[Op, object]) -> int:
    def is_code(op: Op) -> bool:
        is_work = op in program.work and not isinstance(program.work[op], Move)
        return is_work or op in locks or op.name == "barrier"

    counts = (top.attrs.get("cores", 1) for top in group.ops if any(map(is_code, top.walk())))
    standing = program.target.fabric.cores // program.target.fabric.columns * group.columns
    return min(max(counts, default=0), program.cores, max(standing, 1))


class _Channels:
    """Turns the cores' orderings into the tasks of the channels that they share."""

    def __init__(
        self,
        program: Program,
        addresses: Addresses,
        columns: int,
        ends: Mapping[int, End],
        locks: Locks,
        most: int,
    ) -> None:
        self._program, self._addresses, self._columns = program, addresses, columns
        self._ends, self._locks, self._most = ends, locks, most
        self._usage, self._forms = cache(locks.usage), cache(self._forms_of)
        self._descriptors = cache(partial(descriptor_shares, program.target))
        self._interned: dict[Descriptor, Descriptor] = {}

    def phase(self, shares: Mapping[int, Share], orderings: Mapping[int, Ordering]) -> Phase:
        self._shares, self._orderings = shares, orderings
        self._times = Times(shares, self._columns)
        phase, users = (
            Phase({}, {}, defaultdict(list), []),
            defaultdict[Port, list[tuple[int, int]]](list),
        )
        for core, ordering in orderings.items():
            for agent in (x for x in self._ends if ordering.moves[x] and self._runs(core, x)):
                users[self._port(core, agent)].append((core, agent))
            self._add_locks(phase, core, self._usage(ordering))
        for port in (port for port in users if not port.sends):
            self._keep_senders_apart(phase, port, users[port])
        cuts: dict[Port, set[int]] = defaultdict(set)
        for (port, time), earlier in phase.after.items():
            cuts[port].add(time)
            for other, then in earlier:
                cuts[other].add(then + Times.PIECES)
        alike: dict[Hashable, tuple[int, list[Task], bool]] = {}
        for port, own in sorted(users.items()):
            core, end = own[0][0], self._ends[own[0][1]]
            # Most moves end in a core, and like cores receive alike.
            is_alike = end.is_in_core and not port.sends and not cuts[port]
            key = (orderings[core], port.channel) if is_alike else port
            if key not in alike:
                alike[key] = core, *self._tasks(own, sorted(cuts[port]))
            model, tasks, is_heard = alike[key]
            if model != core:
                tasks = [x._replace(time=self._times.same(x.time, model, core)) for x in tasks]
            phase.tasks[port] = tasks
            phase.unheard.extend(() if port.sends or is_heard else [port])
        return phase

    def _port(self, core: int, agent: int) -> Port:
        return self._ends[agent].port(core, self._columns)

    def _runs(self, core: int, agent: int) -> bool:
        """The first core of a row or column takes part in all its multicasts, and stands for it."""
        row, column = divmod(core, self._columns)
        return not {"core": 0, "row": column, "column": row}[self._ends[agent].scope]

    def _moment(self, core: int, agent: int, action: int) -> Moment:
        move = self._orderings[core].moves[agent][action - 1]
        return self._port(core, agent), self._times.of[core][move]

    def _add_locks(self, phase: Phase, core: int, usage: Usage) -> None:
        for pair, values in usage.values.items():
            if self._runs(core, agent := pair[0] or pair[1]):
                number = self._locks.number(pair, core // self._columns)
                phase.values[self._port(core, agent).tile, number] = values
        for giver, earlier, taker, later in usage.unlocked:
            if self._runs(core, giver) and self._runs(core, taker):
                moment = self._moment(core, giver, earlier)
                phase.after[self._moment(core, taker, later)].append(moment)

    def _keep_senders_apart(self, phase: Phase, port: Port, own: list[tuple[int, int]]) -> None:
        """A receiver cannot choose whose words it takes, so a new sender waits for the last."""
        senders: dict[tuple[int, int], Port] = {}
        for core, agent in own:
            senders[core, agent] = self._port(
                core, self._orderings[core].actions[agent][0].agents[0]
            )
        if len(set(senders.values())) == 1:
            return
        arrivals = sorted(
            (self._times.of[core][move], senders[core, agent])
            for core, agent in own
            for move in self._orderings[core].moves[agent]
        )
        for (then, last), (time, sender) in pairwise(arrivals):
            if sender != last:
                phase.after[sender, time].append((port, then))

    def _tasks(self, own: list[tuple[int, int]], cuts: Sequence[int]) -> tuple[list[Task], bool]:
        """No task spans a cut. Also says whether another agent waits for the last of them."""
        dma = self._ends[own[0][1]].dma
        longest = self._descriptors(dma)[self._port(*own[0])[1:]]
        entries = sorted(entry for core, agent in own for entry in self._entries(core, agent))
        runs = groupby(entries, lambda entry: bisect_right(cuts, entry.time))
        tasks = [
            task
            for _, run in runs
            for task in folded(list(merged(list(run), dma, self._most)), dma, longest)
        ]
        return tasks, entries[-1].is_heard

    def _entries(self, core: int, agent: int) -> Iterator[Entry]:
        ordering, end, times = self._orderings[core], self._ends[agent], self._times
        usage, side, word = (
            self._usage(ordering),
            not end.sends,
            self._program.target.fabric.word_bytes,
        )
        steps = zip(ordering.actions[agent], ordering.moves[agent], strict=True)
        for action, (step, move) in enumerate(steps, 1):
            time, byte = times.of[core][move], step.starts[side]
            if byte is None:
                byte = self._shares[core].addresses[times.addresses[core][move]]
            wave = times.cores_at(time) if end.scope != "core" and end.sends else None
            takes, gives = usage.takes.get((agent, action)), usage.gives.get((agent, action))
            forms = self._forms(step.op, step.agents, side, core, wave, byte % word, takes, gives)
            for piece, (form, offset, waits, is_heard) in enumerate(forms):
                yield Entry(time + piece, form, offset + byte // word, waits, is_heard)

    def _forms_of(
        self,
        op: Op,
        agents: tuple[int, ...],
        side: int,
        core: int,
        wave: frozenset[int] | None,
        skew: int,
        takes: Amount | None,
        gives: Amount | None,
    ) -> list[tuple[Descriptor, int, bool, bool]]:
        """The entries of one end of a move that starts `skew` bytes into word 0, without times.

        `wave` has the cores that are at work, if this end sends a multicast.
        """
        move, end = self._program.work[op], self._ends[agents[side]]
        assert isinstance(move, Move)
        assert move.transfer is not None
        word, row = self._program.target.fabric.word_bytes, core // self._columns
        buffer, base = self._addresses.base((move.source, move.target)[side].buffer, core, row)
        group = group_of(core, end.scope, self._columns)
        cores = [x for x in wave or [core] if group_of(x, end.scope, self._columns) == group]
        route = () if side else tuple(sorted({self._port(x, agents[1]) for x in cores}))
        pieces, found = move.transfer.descriptors, []
        for piece in pieces:
            first = base + skew + (piece.target if side else piece.source)
            axes = [(axis.length, axis[1 + side] // word) for axis in piece.axes]
            dimensions = fitted([*axes, (ceil_div(first % word + piece.run, word), 1)], end.dma)
            if dimensions is None:
                raise Unschedulable(
                    f"at some of its addresses, the move at {op.location} needs more dimensions "
                    "than a descriptor has; move smaller blocks"
                )
            amounts = takes if piece is pieces[0] else None, gives if piece is pieces[-1] else None
            acquire, release = (
                x and Lock(self._locks.number(x.pair, row), x.count) for x in amounts
            )
            form = Descriptor(buffer, dimensions, acquire, release, route)
            waits, is_heard = (x is not None and x.is_exact for x in amounts)
            found.append((self._interned.setdefault(form, form), first // word, waits, is_heard))
        return found
