"""Puts the tasks of all channels into the one list that the command processor follows.

Descriptors stay where they were written, so a chain that recurs is only started again. The
processor waits for a task only to make room in a queue, to reuse its descriptors, or to keep an
order that no lock does. At a barrier it waits for each busy core's status. Before it first waits in
a stage, it writes the descriptors that the next one starts with.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from augend.check.npu.dma.chains import Descriptor, Lock, Task
from augend.check.npu.dma.stages import Phase, Stage
from augend.check.npu.dma.times import Times
from augend.check.npu.dma.wiring import (
    GO,
    STATUS,
    Port,
    Tile,
    core_dma,
    descriptor_shares,
    status_ports,
)
from augend.targets.record import Target

_FEW_CORES = 2
"""A stage on so few is too short to hide the descriptors of the one after it."""


class Write(NamedTuple):
    """Writes a chain into those of a channel's descriptors that have these `numbers`."""

    port: Port
    numbers: tuple[int, ...]
    chain: tuple[Descriptor, ...]


@dataclass(slots=True)
class Start:
    """Queues the chain that begins at descriptor `first`. A token tells of its end."""

    port: Port
    first: int
    task: Task
    has_token: bool = False


class Await(NamedTuple):
    """Takes a channel's oldest token. `stalls` if a channel then has nothing left to do."""

    port: Port
    stalls: Port | None = None


class SetLock(NamedTuple):
    tile: Tile
    number: int
    value: int


Command: TypeAlias = Write | Start | Await | SetLock


class Stretch(NamedTuple):
    """The commands of one phase, which follows so many `barriers`. The cores cannot all be at work
    before the first `lead` commands are done."""

    barriers: int
    commands: list[Command]
    lead: int


@dataclass
class _Channel:
    """Of the tasks that were `started`, so many are known to be `finished`, and so many have been
    `awaited`. `chains` has the numbers and the last task of each, the least recently used first."""

    started: list[Start] = field(default_factory=list)
    finished: int = 0
    awaited: int = 0
    chains: dict[object, tuple[tuple[int, ...], int]] = field(default_factory=dict)


def _opening(phase: Phase, busy: Sequence[Tile]) -> list[tuple[Port, Task]]:
    """The first task of each channel that is needed before all the cores can work."""
    firsts = [(port, own[0]) for port, own in phase.tasks.items()]
    feeding = (task.time for port, task in firsts if port.tile in busy and not port.sends)
    fed = max(feeding, default=0)
    return [(port, task) for port, task in firsts if task.time <= fed]


class Commands:
    """For stages that run on one image, which puts `code_bytes` of code into each of `cores`.

    The locks start with their `initial` values, and end with them. Each core's status goes to a
    word of "status", from `first_status` up.
    """

    def __init__(
        self, stages: Sequence[Stage], target: Target, first_status: int, code_bytes: int
    ) -> None:
        self._target, self._dmas = target, {dma.memory: dma for dma in target.fabric.dmas}
        self.shares = {name: descriptor_shares(target, dma) for name, dma in self._dmas.items()}
        self.stages, self.code_bytes = stages, code_bytes
        self.stretches: list[Stretch] = []
        self.cores = sorted({tile for stage in stages for tile in self._busy(stage)})
        self.initial = {(tile, lock): 0 for tile in self.cores for lock in (GO, STATUS)}
        self._values = dict(self.initial)
        self._channels: dict[Port, _Channel] = defaultdict(_Channel)
        counts = Counter(tile.column for tile in self.cores)
        self._status = dict(
            zip(counts, accumulate(counts.values(), initial=first_status), strict=False)
        )
        phases = [(stage, *each) for stage in stages for each in enumerate(stage.phases)]
        openings = [_opening(phase, self._busy(stage)) for stage, _, phase in phases]
        for at, (stage, number, phase) in enumerate(phases):
            self._commands: list[Command] = []
            following, used = list[tuple[Port, Task]](), set[Port]()
            for (later, _, own), opening in zip(phases[at + 1 :], openings[at + 1 :], strict=True):
                following += (each for each in opening if each[0] not in used)
                used.update(own.tasks)
                if later.cores > _FEW_CORES:
                    break
            self._ahead = [each for each in following if self._has_room(phase, *each)]
            lead = self._run(phase, self._busy(stage), openings[at])
            self._barrier(phase, self.cores if at + 1 == len(phases) else self._busy(stage))
            self.stretches.append(Stretch(stage.barriers + number, self._commands, lead))
        for lock, value in self.initial.items():
            self._set(lock, value)

    def __iter__(self) -> Iterator[Command]:
        return (command for stretch in self.stretches for command in stretch.commands)

    def _busy(self, stage: Stage) -> list[Tile]:
        memory, columns = core_dma(self._target).memory, stage.columns
        return [Tile(memory, core % columns, core // columns) for core in range(stage.cores)]

    def _set(self, lock: tuple[Tile, int], value: int) -> None:
        if self._values.get(lock, self.initial.setdefault(lock, value)) != value:
            self._commands.append(SetLock(*lock, value))

    def _run(self, phase: Phase, busy: Sequence[Tile], opening: Sequence[tuple[Port, Task]]) -> int:
        for lock, (first, last) in phase.values.items():
            self._set(lock, first)
            self._values[lock] = last
        self._commands += [SetLock(tile, GO, 1) for tile in busy]
        fed, lead = max((task.time for _, task in opening), default=0), len(self._commands)
        self._has_waited = False
        tasks = [(port, task) for port, own in phase.tasks.items() for task in own]
        for port, task in sorted(tasks, key=lambda each: each[1].time):
            for other, time in phase.after.get((port, task.time), ()):
                started = self._channels[other].started
                later = next(
                    n for n, x in enumerate(reversed(started)) if x.task.time < time + Times.PIECES
                )
                self._await(other, len(started) - later, stalls=port)
            self._start(port, task)
            if task.time <= fed and not self._has_waited:
                lead = len(self._commands)
        return lead

    def _barrier(self, phase: Phase, cores: Sequence[Tile]) -> None:
        """A column's statuses arrive in any order, since only the largest counts."""
        ports, shims = [status_ports(self._target, tile) for tile in cores], []
        for shim, count in Counter(shim for _, shim in ports).items():
            offset = self._status[shim.tile.column]
            self._start(shim, Task(0, (Descriptor("status", ((count, 1),), offset=offset),), 1))
            shims.append(shim)
        for port, shim in ports:
            sent = Descriptor("mail", ((1, 1),), Lock(STATUS, 1), route=(shim,))
            self._start(port, Task(0, (sent,), 1))
        self._write_ahead()
        for port in (*phase.unheard, *shims):
            self._await(port, len(self._channels[port].started))
        for channel in self._channels.values():
            channel.finished = len(channel.started)

    def _start(self, port: Port, task: Task) -> None:
        channel, dma = self._channels[port], self._dmas[port.tile.memory]
        count = len(channel.started)
        if count - channel.awaited >= dma.queued:
            # Making room for half a queue halves the tokens, and leaves the channel work to do.
            self._take_token(port, max(count - dma.queued // 2, channel.finished))
        numbers = self._written(port, task.chain)
        channel.chains[task.chain if task.is_reusable else count] = numbers, count + 1
        channel.started.append(start := Start(port, numbers[0], task))
        self._commands.append(start)

    def _written(self, port: Port, chain: tuple[Descriptor, ...]) -> tuple[int, ...]:
        """Takes a chain out of the channel's list, or else writes it. Returns its numbers."""
        if known := self._channels[port].chains.pop(chain, None):
            return known[0]
        numbers = self._free_numbers(port, len(chain))
        self._commands.append(Write(port, numbers, chain))
        return numbers

    def _has_room(self, phase: Phase, port: Port, task: Task) -> bool:
        """Whether a later task's chain is new to a phase, and fits beside all of the phase's."""
        own = phase.tasks.get(port, [])
        kept = {each.chain if each.is_reusable else n: each.chain for n, each in enumerate(own)}
        size = sum(map(len, (task.chain, *kept.values())))
        return task.chain not in kept.values() and size <= self.shares[port.tile.memory][port[1:]]

    def _write_ahead(self) -> None:
        ahead, self._ahead = self._ahead, []
        for port, task in ahead:
            self._channels[port].chains[task.chain] = self._written(port, task.chain), 0

    def _free_numbers(self, port: Port, count: int) -> tuple[int, ...]:
        channel, share = self._channels[port], self.shares[port.tile.memory][port[1:]]
        used = {number for numbers, _ in channel.chains.values() for number in numbers}
        last = 0
        while share - len(used) < count:
            numbers, last = channel.chains.pop(next(iter(channel.chains)))
            used -= set(numbers)
        self._await(port, last, stalls=port if last == len(channel.started) else None)
        return tuple(n for n in range(share) if n not in used)[:count]

    def _await(self, port: Port, count: int, stalls: Port | None = None) -> None:
        """Makes sure that so many of a channel's tasks have finished."""
        if count > self._channels[port].finished:
            self._take_token(port, count, stalls)

    def _take_token(self, port: Port, count: int, stalls: Port | None = None) -> None:
        channel = self._channels[port]
        channel.started[count - 1].has_token = True
        if count > channel.finished:
            self._has_waited = True
            self._write_ahead()
        channel.awaited, channel.finished = count, max(count, channel.finished)
        self._commands.append(Await(port, stalls))
