"""Inserts barriers between stages of the program, and events between queues within one.

Once addresses are known, the dependences between queues form producer-consumer channels. Each
channel's two queues pass a token. In one turn, the first queue waits for "empty", makes its
accesses and signals "full"; the second waits for that, makes its own and signals "empty". Every
turn is complete within one block, so no path leaves an event set, whatever its trip counts.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

from augend.analysis.dependences import Timeline
from augend.analysis.stages import stages
from augend.backends.npu.passes.edits import Edits, Insertion
from augend.backends.npu.passes.moves import memory_of
from augend.errors import CapacityError, InputError
from augend.ir import ZERO, Builder, Function, Index, Op, Ranges, Span, Value, Values
from augend.ir.builder import block_ranges, walk_with_ranges
from augend.ir.expressions import sources
from augend.ir.grid import trip_counts
from augend.ir.phases import AccPhase, StorePhase
from augend.targets.layout import size_in
from augend.targets.record import Fabric, Target

_OPERANDS = "staging", "left", "right"


class Access(NamedTuple):
    store: Op
    buffer: Value
    writes: bool
    path: tuple[tuple[Op, int], ...]
    """The ops around the store, outermost first, and the block of each that it is in."""
    is_resident: bool
    """Whether the buffer is one in which a job's steps may pass values to each other."""

    @property
    def queue(self) -> str:
        return str(self.store.attrs["lane"])

    @property
    def unit(self) -> int:
        return self.store.attrs.get("unit") or 0

    @property
    def is_to_a_ring(self) -> bool:
        return self.buffer.op is not None and "ring" in self.buffer.op.attrs

    @property
    def slot(self) -> Index | None:
        return self.buffer.op.attrs.get("slot") if self.buffer.op else None


class Channel(NamedTuple):
    """Conflicting accesses that two queues must make in program order, starting with queue `first`.

    With `unit` None, every unit's instance of the queues takes part. The `slots` of a double buffer
    or of a `ring` are independent, and each has its own events.
    """

    first: str
    second: str
    unit: int | None
    slots: int
    in_jobs: bool
    """Whether the accesses are to global memory, so that a whole job takes one turn."""
    accesses: frozenset[Access]
    ring: Op | None
    in_order: bool
    """Whether the slots are taken strictly in turn, so that events that count can serve all."""


def _accesses(
    ops: Sequence[Op], target: Target, path: tuple[tuple[Op, int], ...] = ()
) -> Iterator[Access]:
    for op in ops:
        if op.name == "store":
            reads = ((buffer, False) for buffer in sources(op.operands[1]))
            for buffer, writes in (*reads, (op.operands[0], True)):
                is_resident = memory_of(target, buffer).holds in ("vectors", "left", "right")
                yield Access(op, buffer, writes, path, is_resident)
        for place, block in enumerate(op.blocks):
            yield from _accesses(block.ops, target, (*path, (op, place)))


def _rows_written(access: Access) -> tuple[int, int]:
    """The first and last row of a ring's slot that a store may write."""
    ranges: Ranges = {}
    for op, block in access.path:
        ranges = block_ranges(op, ranges)[block]
    window = access.store.window
    if window.base != access.buffer.shape:
        return 0, access.buffer.shape[-2]
    (low, high), (before, after) = (
        window.starts[-2].bounds(ranges),
        window.reach(len(window.base) - 2),
    )
    return low + before, high + after


def _are_other_rows(a: Access, b: Access) -> bool:
    """Whether two vector units write each their own rows."""
    if a.unit == b.unit:
        return False
    (first, last), (other_first, other_last) = _rows_written(a), _rows_written(b)
    return last < other_first or other_last < first


def _may_meet(a: Access, b: Access, around: Mapping[Op, Sequence[Op]]) -> bool:
    """Whether two accesses to one buffer can depend on each other."""
    both_add = all(access.writes and "atomic" in access.store.attrs for access in (a, b))
    if both_add or not (a.writes or b.writes):
        return False
    # Between two iterations' writes to a slot of a ring comes a read, which orders them.
    ring = a.buffer.op if a.writes and b.writes and a.is_to_a_ring else None
    if ring and _are_other_rows(a, b):
        return False
    skipped = len(around[ring]) + 1 if ring else 0
    for (op, arm), (other, other_arm) in zip(a.path[skipped:], b.path[skipped:], strict=False):
        if op is not other:
            break
        owns = a.buffer.op is not None and op in around[a.buffer.op]
        if op.name == "for" and (owns or not op.attrs.get("parallel")):
            return True
        if arm != other_arm or (op.name == "job" and not owns and not a.is_resident):
            return False
    return True


def _conflicts(
    accesses: list[Access], target: Target, around: Mapping[Op, Sequence[Op]]
) -> Iterator[tuple[Access, Access]]:
    """The conflicting pairs on different queues or units, each in the order of the text."""
    written = {access.buffer for access in accesses if access.writes}
    places: dict[object, list[tuple[Access, int, int]]] = defaultdict(list)
    for access in accesses:
        alloc, memory = access.buffer.op, memory_of(target, access.buffer)
        if alloc is not None:
            start = alloc.attrs["address"]
            end = start + size_in(memory, alloc.result.type)
            places[memory.name, alloc.attrs.get("unit") or 0].append((access, start, end))
        elif access.buffer in written:
            places[access.buffer].append((access, 0, 1))
    for group in places.values():
        # Many accesses have one queue and one range of bytes, and so have the same rivals.
        keys = [((access.queue, access.unit), start, end) for access, start, end in group]
        rivals = {
            (queue, start, end): [
                place
                for place, (other, low, high) in enumerate(keys)
                if other != queue and start < high and low < end
            ]
            for queue, start, end in set(keys)
        }
        for place, (a, _, _) in enumerate(group):
            others = rivals[keys[place]]
            for b, _, _ in (group[other] for other in others[bisect_right(others, place) :]):
                if _may_meet(a, b, around) if a.buffer is b.buffer else a.writes or b.writes:
                    yield a, b


class _Key(NamedTuple):
    """What the conflicts of one channel have in common."""

    queues: frozenset[str]
    unit: int | None
    slots: bool
    in_jobs: bool
    depth: int
    ring: Op | None


def _channels_of(
    ops: Sequence[Op], target: Target, around: Mapping[Op, Sequence[Op]], by_slot: str
) -> list[Channel]:
    """The channels of one stage's ops. `around` gives the ops that enclose each op.

    `by_slot` says which double buffers get events for each slot: "all", those "on chip", or "none".
    """
    groups: dict[_Key, tuple[str, str, set[Access]]] = {}
    for a, b in _conflicts(list(_accesses(ops, target)), target, around):
        in_jobs = memory_of(target, a.buffer).space == target.memory_for("shared").name
        slots = a.slot is not None and (by_slot == "all" or (by_slot == "on chip" and not in_jobs))
        # An operand that is staged for a whole loop takes its turns apart from those within it.
        alloc, is_staged = a.buffer.op, memory_of(target, a.buffer).holds in _OPERANDS
        is_held = is_staged and all(x.buffer.op and "resident" in x.buffer.op.attrs for x in (a, b))
        depth = len(around[alloc]) if alloc and is_held and by_slot == "all" else 0
        ring = alloc if a.is_to_a_ring else None
        queues = frozenset({a.queue, b.queue})
        key = _Key(queues, None if in_jobs else a.unit, slots, in_jobs, depth, ring)
        groups.setdefault(key, (a.queue, b.queue, set()))[2].update((a, b))

    channels = []
    for (queues, unit, slots, in_jobs, _, ring), (first, second, accesses) in groups.items():
        sides = {target.fabric.queue(queue).side for queue in queues}
        units = {access.unit for access in accesses}
        unit = (units.pop() if len(units) == 1 else unit) if len(sides) == 1 else None
        count = 1 + (slots and _has_one_slot_a_turn(accesses, in_jobs))
        count = ring.result.shape[0] if ring else count
        in_order = ring is not None and by_slot != "all" and _is_in_order(accesses, around[ring])
        own = frozenset(accesses)
        channels.append(Channel(first, second, unit, count, in_jobs, own, ring, in_order))
    return channels


def _is_in_order(accesses: set[Access], around: Sequence[Op]) -> bool:
    """Whether a ring's loop runs once on a core, and hands each slot over once."""
    is_once = all(
        "cores" in op.attrs and prod(trip_counts(op)) <= op.attrs["cores"] for op in around
    )
    phases = {(access.path[len(around) + 1], access.queue) for access in accesses}
    return is_once and len(phases) == len({phase for phase, _ in phases}) == 2


def _has_one_slot_a_turn(accesses: set[Access], in_jobs: bool) -> bool:
    slots: dict[Op, Index | None] = {}
    for access in accesses:
        turn = next((op for op, _ in access.path if op.name == "job" and in_jobs), access.store)
        if slots.setdefault(turn, access.slot) != access.slot:
            return False
    return True


class _OutOfEvents(Exception):
    pass


class _Event:
    """A signal from one queue to another, by way of the relay queue if their units have no link."""

    def __init__(
        self,
        builder: Builder,
        fabric: Fabric,
        used: Counter[Hashable],
        channel: Channel,
        queues: tuple[str, str],
    ) -> None:
        self.builder, (source, to) = builder, queues
        sender = fabric.queue(source)
        has_units = sender.side == fabric.queue(to).side and sender.units > 1
        self.unit = channel.unit if has_units else None
        relayed = has_units and channel.unit is None
        self.hops = []
        for ends in [(source, fabric.relay_lane), (fabric.relay_lane, to)] if relayed else [queues]:
            if (link := fabric.link(*ends)) is None:
                problem = f"the target's hardware.links has no events from {ends[0]} to {ends[1]}"
                raise InputError(f"{problem}; add a Link that has the sides of both")
            pool = (*ends, self.unit) if link.per_pair else link.sides
            counts = channel.in_order and link.depth >= channel.slots
            self.hops.append((*ends, used[pool], counts))
            used[pool] += 1 if counts else channel.slots
            if used[pool] > link.events:
                raise _OutOfEvents(
                    f"{ends[0]} and {ends[1]} need more than their {link.events} events"
                )

    def signal(self, slot: Index, hop: int = 0) -> None:
        source, to, first, counts = self.hops[hop]
        event = slot * (not counts) + first
        self.builder.append("signal", lane=source, to=to, event=event, unit=self.unit)

    def wait(self, slot: Index) -> None:
        for hop, (source, to, first, counts) in enumerate(self.hops):
            if hop:
                self.signal(slot, hop)
            event = slot * (not counts) + first
            self.builder.append("wait", lane=to, source=source, event=event, unit=self.unit)


class _Token(NamedTuple):
    channel: Channel
    full: _Event
    empty: _Event


class _Turn(NamedTuple):
    slot: Index
    firsts: list[Op]
    seconds: list[Op]


class _Synchronize(Edits):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.target, self.around = target, Timeline(function).around
        self.slots: dict[Op, Index] = {}
        """For the ring in hand, the slot that each op uses."""
        for number, stage in enumerate(stages(function.body)):
            self._plan(stage, is_first=number == 0)

    def copy(self, op: Op, **changes: Any) -> Values:
        """Once its events are placed, a job is only its contents."""
        return self.block(op.blocks[0], ()) if op.name == "job" else super().copy(op, **changes)

    def _tokens(self, stage: Sequence[Op]) -> list[_Token]:
        """If events run short, a double buffer's slots share theirs, and some overlap is lost."""
        for slots in ("all", "on chip", "none"):
            event = partial(_Event, self.builder, self.target.fabric, Counter())
            try:
                return [
                    _Token(c, event(c, (c.first, c.second)), event(c, (c.second, c.first)))
                    for c in _channels_of(stage, self.target, self.around, slots)
                ]
            except _OutOfEvents as shortage:
                problem = f"{shortage}; split this into several parallel loops"
        raise CapacityError(stage[0].location.explain(problem))

    def _plan(self, stage: Sequence[Op], is_first: bool) -> None:
        tokens, cores = self._tokens(stage), stage[0].attrs.get("cores", 1)

        def on_every_core(action: Callable[[_Event, Index], None]) -> None:
            def body(_: Values) -> None:
                for token in tokens:
                    for slot in range(token.channel.slots):
                        action(token.empty, Index(slot))

            self.builder.loop([Span.of("core", 0, cores)], (), body, parallel=True, cores=cores)

        if not is_first:
            self.before[stage[0]].append(self.new_op("barrier"))
        self.before[stage[0]].append(partial(on_every_core, _Event.signal))
        for token in tokens:
            inside: dict[Op, list[Access]] = defaultdict(list)
            for access in token.channel.accesses:
                for op in (*(op for op, _ in access.path), access.store):
                    inside[op].append(access)
            ring, self.slots = token.channel.ring, {}
            self._take_turns(token, self._phases(token, ring) if ring else stage, inside)
        self.after[stage[-1]].append(partial(on_every_core, _Event.wait))

    def _phases(self, token: _Token, ring: Op) -> list[Op]:
        """The ops of one iteration of a pipelined loop. A turn of a ring spans its phases, in each
        of which the iteration, and so the slot, is one behind."""
        loop = self.around[next(iter(token.channel.accesses)).store][len(self.around[ring])]
        phases = [op.blocks[0] for op in loop.blocks[0].ops]
        for lag, phase in enumerate(phases):
            slot = (Index.of(loop.spans[0].name) - lag) % token.channel.slots
            self.slots |= dict.fromkeys(phase.walk(), slot)
        return [op for phase in phases for op in phase.ops]

    def _take_turns(self, token: _Token, ops: Sequence[Op], inside: dict[Op, list[Access]]) -> None:
        channel, turns = token.channel, list[_Turn]()
        is_open = False
        for op in (op for op in ops if op in inside):
            queues = {access.queue for access in inside[op]}
            slots = {access.slot if channel.slots > 1 else ZERO for access in inside[op]}
            own = {span.name for part in op.walk() for span in part.spans}
            slot = slots.pop() or ZERO
            is_job = op.name == "job" and channel.in_jobs
            is_one_step = (
                len(queues) == 1 and channel.first != channel.second and "cores" not in op.attrs
            )
            if slots or own & slot.variables() or not (is_job or is_one_step):
                is_open = False
                for block in op.blocks:
                    self._take_turns(token, block.ops, inside)
                continue
            # A job on both queues orders its own accesses, so it only needs the token.
            is_second, is_both = channel.second in queues, {channel.first, channel.second} == queues
            continues = is_open and turns[-1].slot == slot
            if not continues or (turns[-1].seconds and (is_both or not is_second)):
                turns.append(_Turn(slot, [], []))
            (turns[-1].seconds if is_second else turns[-1].firsts).append(op)
            is_open = not is_both
        for turn in turns:
            self._place(token, turn, inside)

    def _place(self, token: _Token, turn: _Turn, inside: dict[Op, list[Access]]) -> None:
        slot, firsts, seconds = turn

        def before(op: Op, action: Callable[[Index], None]) -> None:
            self.before[op].append(partial(action, self.slots.get(op, slot)))

        def after(op: Op, action: Callable[[Index], None]) -> None:
            self.after[op].append(partial(action, self.slots.get(op, slot)))

        before((firsts or seconds)[0], token.empty.wait)
        if not _flag_says_full(turn, inside):
            filled = partial(after, firsts[-1]) if firsts else partial(before, seconds[0])
            needed = partial(before, seconds[0]) if seconds else filled
            filled(token.full.signal)
            needed(token.full.wait)
        # "Empty" is needed even with the flag, since a partial product may not wait for that.
        after((seconds or firsts)[-1], token.empty.signal)


def _flag_says_full(turn: _Turn, inside: dict[Op, list[Access]]) -> bool:
    """Whether the turn is a final product and its final store, which the unit flag orders."""
    if len(turn.seconds) != 1 or turn.seconds[0].attrs.get("phase") is not StorePhase.FINAL:
        return False
    drained = inside[turn.seconds[0]][0].buffer
    products = (access for op in turn.firsts for access in inside[op] if access.buffer is drained)
    return any(access.store.attrs.get("phase") is AccPhase.FINAL for access in products)


def synchronize(function: Function, target: Target) -> Function:
    return _Synchronize(function, target).run()


def without_flags(target: Target) -> Target:
    """The record without unit flags, for which the passes use events from the start."""
    memories = tuple(memory._replace(flag_bytes=None) for memory in target.memories)
    return replace(target, memories=memories)


def phases_to_events(function: Function, target: Target) -> Function:
    """For an assembler that cannot use the unit flag. In engine IR that has phases, each final
    store gets an event before it and one after."""
    edits, fabric, has_flags = Edits(function), target.fabric, target != without_flags(target)
    taken: set[tuple[str, str, int]] = set()
    for op, ranges in walk_with_ranges(function.body.ops, {}):
        if op.name == "signal":
            low, high = op.attrs["event"].bounds(ranges)
            taken |= {(op.attrs["lane"], op.attrs["to"], n) for n in range(low, high + 1)}

    def handshake(store: Op, source: str, to: str) -> list[Insertion]:
        link = fabric.link(source, to)
        free = (n for n in range(link.events if link else 0) if (source, to, n) not in taken)
        if (event := next(free, None)) is None:
            raise CapacityError(
                store.location.explain(
                    f"no event from {source} to {to} is left to take the place of this phase; "
                    "leave one unused, or export with phases"
                )
            )
        signal = edits.new_op("signal", lane=source, to=to, event=Index(event))
        return [signal, edits.new_op("wait", lane=to, source=source, event=Index(event))]

    for op in (op for op in function.body.walk() if "phase" in op.attrs):
        edits.attrs[op] = {"phase": None}
        if has_flags and op.name == "store" and op.attrs["phase"] is StorePhase.FINAL:
            edits.before[op] = handshake(op, fabric.matrix_lane, op.attrs["lane"])
            edits.after[op] = handshake(op, op.attrs["lane"], fabric.matrix_lane)
    return edits.run()
