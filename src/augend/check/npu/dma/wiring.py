"""The tiles of an array, and the DMA channel that each end of a move uses."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from augend.check.npu.instructions import Move
from augend.targets.record import Dma, Lane, Scope, Target

IDLE, GO, STATUS = range(3)
"""Locks with a fixed job. `IDLE` is always zero, in every tile. With the other two a core is told
to start a stage, and says that it has finished."""

_SHORT, _MULTICAST, _LEAVING, _LONG = 1, 3, 4, 5
"""The weights by which a tile's channels share its descriptors."""


class Unschedulable(Exception):
    """Descriptors and locks cannot express what the program does."""


class Tile(NamedTuple):
    """It is named after its DMA's memory. Only cores have a `row` other than 0."""

    memory: str
    column: int
    row: int = 0


class Port(NamedTuple):
    """One DMA channel of a tile, which either sends or receives."""

    tile: Tile
    sends: bool
    channel: int


class End(NamedTuple):
    """The sending or the receiving end of a queue, as one core sees it.

    The cores of `scope` have this very end in common. If it `has_rows`, each row of cores has a
    channel of its own, from `channel` up.
    """

    queue: Lane
    sends: bool
    dma: Dma
    is_in_core: bool
    scope: Scope
    channel: int
    has_rows: bool

    @property
    def pool(self) -> tuple[str, Scope]:
        """Equal for ends that can share a lock."""
        return self.dma.memory, self.scope

    def port(self, core: int, columns: int) -> Port:
        """A core stands where its grid has it, and row r is fed by the tiles of column r."""
        row, column = divmod(core, columns)
        if self.is_in_core:
            return Port(Tile(self.dma.memory, column, row), self.sends, self.channel)
        tile = Tile(self.dma.memory, row if self.scope == "row" else column)
        return Port(tile, self.sends, self.channel + row * self.has_rows)

    def shares_port(self, other: End) -> bool:
        return self._replace(queue=other.queue) == other


def core_dma(target: Target) -> Dma:
    return target.fabric.dma(target.memory_for("vectors"))


def host_dma(target: Target) -> Dma:
    return target.fabric.dma(target.memory_for("shared"))


def status_ports(target: Target, core: Tile) -> tuple[Port, Port]:
    """The last channel out of each core, and into each shim, is kept for the cores' status."""
    host = host_dma(target)
    return (
        Port(core, True, core_dma(target).channels - 1),
        Port(Tile(host.memory, core.column), False, host.channels - 1),
    )


def ends_of(move: Move, target: Target) -> tuple[End, End]:
    queue, ends = move.queue.spec, []
    for sends, (buffer, _) in ((True, move.source), (False, move.target)):
        dma = target.fabric.dma(buffer.memory)
        is_in_core, channels = dma == core_dma(target), _channels(target, dma, sends)[queue.name]
        scope = "core" if is_in_core else move.shared_by
        has_rows = queue.shared_by == "core" and not is_in_core
        ends.append(End(queue, sends, dma, is_in_core, scope, channels[0], has_rows))
    return ends[0], ends[1]


def _channels(target: Target, dma: Dma, sends: bool) -> dict[str, range]:
    """Those of each queue. Streams get them in the record's order, and share once they run out."""
    fabric, streams, found = target.fabric, dict[str, range](), {}
    ends = ((route.lane, route.source if sends else route.target) for route in fabric.routes)
    users = {lane for lane, memory in ends if fabric.dma(target.memory(memory)) == dma}
    free = max(dma.channels - _has_status(target, dma, sends), 1)
    for lane in (lane for lane in fabric.lanes if lane.name in users):
        has_rows = lane.shared_by == "core" and dma != core_dma(target)
        first = sum(map(len, streams.values())) % free
        own = range(first, first + (max(fabric.cores // fabric.columns, 1) if has_rows else 1))
        found[lane.name] = streams.setdefault(lane.stream or lane.name, own)
    return found


def _has_status(target: Target, dma: Dma, sends: bool) -> bool:
    return dma == (core_dma(target) if sends else host_dma(target))


def descriptor_shares(target: Target, dma: Dma) -> dict[tuple[bool, int], int]:
    """How many descriptors each channel has, by whether it sends and its number. Queues at which
    cores and operands take turns have the longest chains, and those for one core the shortest."""
    fabric, weights = target.fabric, Counter[tuple[bool, int]]()
    for sends in (False, True):
        if _has_status(target, dma, sends):
            weights[sends, dma.channels - 1] = _SHORT
        for name, channels in _channels(target, dma, sends).items():
            weight = _weight(target, fabric.queue(name))
            weights |= Counter({(sends, channel): weight for channel in channels})
    total = weights.total()
    shares = {key: n * dma.descriptors // total or 1 for key, n in weights.items()}
    if shares:
        last = max(reversed(shares), key=shares.__getitem__)
        shares[last] += max(dma.descriptors - sum(shares.values()), 0)
    return shares


def _weight(target: Target, queue: Lane) -> int:
    routes = [route for route in target.fabric.routes if route.lane == queue.name]
    if queue.shared_by == "core":
        return _SHORT
    if any(target.memory(end).shared_by != "core" for route in routes for end in route[:2]):
        return _MULTICAST
    return _LEAVING if target.memory(routes[0].target).is_global else _LONG
