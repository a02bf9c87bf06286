"""Keeps a stage's own buffers on the chip, where the routes and the room allow it.

Smaller buffers come first, since a trip off the chip has a large fixed cost. A buffer that is left
off the chip says why in its `spilled` attribute, for the report.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import prod

from augend.analysis.dependences import Timeline
from augend.analysis.stages import stages
from augend.backends.npu.block_model import SIDES
from augend.backends.npu.passes.memory_budget import Life, lives_on_chip, most_held
from augend.backends.npu.passes.moves import Mover, is_on_chip, stores_in
from augend.backends.npu.passes.strips import Run, Strips, longest_strip, with_rows
from augend.backends.npu.passes.uses import (
    FEW_PARTITIONS,
    Use,
    is_a_fetch,
    is_a_left_block,
    keeps_rows,
    obstacle,
    uses_in,
)
from augend.backends.npu.passes.vectors import is_worth_all_units, unit_of
from augend.ir import Attrs, Function, Op, Value, Values, Window
from augend.ir.expressions import all_blocks, tree
from augend.ir.ops import is_elementwise
from augend.ir.rewrite import Rewriter
from augend.numerics.integers import ceil_div
from augend.passes.memory import buffers_of
from augend.passes.split import product_of
from augend.targets.layout import size_in
from augend.targets.record import Target
from augend.targets.vector_ops import rough_cycles

_SHARE = 5 / 8
"""Of the vector memory. Tiles in transit and temporaries need the rest."""
_LEAST_USABLE = 1 / 2
"""A program that needs a smaller budget than this is planned without resident tiles."""
_BYTES_A_STORE, _BYTES_A_CYCLE = 500, 200
"""Of code: for a store, and for each cycle that it spends on an element."""
_STRIPPED = 1 / 8
"""A tile that would take more of the vector memory is cut into strips if it can be."""
_CROWDED, _GAPS = 1 / 3, 1 / 8
"""Whole tiles that take so much of it leave gaps between them, which strips cannot use."""
_LARGEST_TURNED = 128 * 128
"""The vector unit transposes so many elements in about the time of a trip off the chip."""


class _Stage:
    """Decides for one stage. `uses` has its own buffers, and those that are `kept` stay on chip."""

    def __init__(
        self, uses: dict[Value, list[Use]], target: Target, timeline: Timeline, room: int
    ) -> None:
        self.uses, self.target, self.timeline, self.room = uses, target, timeline, room
        self.memory = target.memory_for("vectors")
        self.kept, self.reasons = dict.fromkeys(uses), dict[Value, str]()
        self.divided, self.doubled, self.runs = set[Value](), set[Value](), list[Run]()
        self.units, self.span = dict[Value, int](), (0, len(timeline.start))
        for buffer in uses:
            found = [obstacle(use, target) for use in uses[buffer]]
            if self._is_used_in_parts(buffer):
                found = [reason for reason in found if reason != FEW_PARTITIONS]
            if reason := next(filter(None, found), None) or self._product_obstacle(buffer):
                self._spill(buffer, reason)

    def _is_used_in_parts(self, buffer: Value) -> bool:
        """Whether a loop takes one small part after another, which would each need a move."""
        around, size = self.timeline.around, prod(buffer.shape)
        inner = (x for x in self.uses[buffer] if buffer.op and around[x.store] != around[buffer.op])
        return any(2 * use.window.size < size for use in inner)

    def _spill(self, buffer: Value, reason: str) -> None:
        del self.kept[buffer]
        self.reasons[buffer] = reason

    def spill_between_ops(self) -> None:
        """A stage can be cut only where it leaves nothing on the chip."""
        around = self.timeline.around
        for buffer in list(self.kept):
            if len({(*around[use.store], use.store)[0] for use in self.uses[buffer]}) > 1:
                self._spill(buffer, "the core may have to load other code before it is used")

    def _roles(self, buffer: Value) -> set[str]:
        return {use.role for use in self.uses[buffer]}

    def _writes(self, buffer: Value) -> list[Use]:
        return [use for use in self.uses[buffer] if use.role == "write"]

    def home(self, buffer: Value) -> str:
        """What the buffer's memory holds. A programmable core copies its operands itself, unless
        it can unpack them in their own layout."""
        roles = self._roles(buffer)
        if self.target.fabric.has_one_processor and buffer in self._unpacked():
            return "right"
        if not self.memory.partitions or roles.isdisjoint(SIDES):
            return "vectors"
        if "right" in roles:
            return "right"
        fetches = all(
            is_a_fetch(use.store) and self.uses.keys().isdisjoint(_read(use.store))
            for use in self._writes(buffer)
        )
        return "left" if fetches and "read" not in roles else "vectors"

    def _unpacked(self) -> Iterator[Value]:
        """The fetched tiles that only make right operands of their own shape, and those."""
        for buffer in self.kept:
            made = [use.store.operands[0] for use in self.uses[buffer] if use.role != "write"]
            are_operands = (x in self.kept and self._roles(x) == {"write", "right"} for x in made)
            if all(is_a_fetch(use.store) for use in self._writes(buffer)) and all(are_operands):
                uses = (use for x in (buffer, *made) for use in self.uses[x])
                if all(use.window == Window.whole(buffer.shape) for use in uses):
                    yield from (buffer, *made)

    def has_twin(self, buffer: Value) -> bool:
        """Whether each write is copied, transposed, to where products take their left operands."""
        is_left = self.memory.partitions and "left" in self._roles(buffer)
        return bool(is_left and self.home(buffer) != "left")

    def _product_obstacle(self, buffer: Value) -> str | None:
        if not self.memory.partitions or "left" not in self._roles(buffer):
            return None
        writes, left = self._writes(buffer), self.target.memory_for("left")
        if not all(is_a_left_block(use, self.target) for use in writes):
            return "a product reads it across its partitions"
        route = self.target.fabric.route(self.target.memory_for(self.home(buffer)), left)
        is_moved = route is not None and buffer.dtype in route.transposed_types
        if self.has_twin(buffer) and not is_moved and prod(buffer.shape[-2:]) > _LARGEST_TURNED:
            return "a product needs it transposed, which is quicker from off the chip"
        return None

    def divide_among_units(self) -> None:
        """Buffers that meet in a store must lie alike: all on one unit, or all divided by rows."""
        while True:
            lost = []
            self.divided = set()
            for group in self._groups():
                stores = {use.store for buffer in group for use in self.uses[buffer]}
                given = (unit_of(x) for store in stores for x in buffers_of(store))
                units = {unit for unit in given if unit is not None}
                if len(units) > 1:
                    lost += group
                elif units:
                    self.units |= dict.fromkeys(group, *units)
                elif any(is_worth_all_units(x.operands[1], x.window, self.memory) for x in stores):
                    self.divided.update(group)
                    lost += (buffer for buffer in group if not self._can_divide(buffer))
            if not lost:
                return
            for buffer in lost:
                self._spill(buffer, "a vector unit would need rows that another one holds")

    def _can_divide(self, buffer: Value) -> bool:
        is_tall = (1, 1, *buffer.shape)[-2] >= self.memory.units
        return is_tall and all(map(keeps_rows, self.uses[buffer]))

    def _groups(self) -> Iterator[list[Value]]:
        left = dict(self.kept)
        while left:
            group = [left.popitem()[0]]
            for buffer in group:
                met = (x for use in self.uses[buffer] for x in buffers_of(use.store))
                for other in dict.fromkeys(filter(left.__contains__, met)):
                    del left[other]
                    group.append(other)
            yield group

    def find_runs(self, blocks: Sequence[Sequence[Op]]) -> None:
        """`blocks` has the stores and loops of each block, in order."""
        large = [x for x in self.kept if x in self.divided and self._size(x) > self._most_whole]
        for ops in blocks if large else ():
            places, spans = {op: place for place, op in enumerate(ops)}, []
            for buffer in large:
                own = [places.get(use.store) for use in self.uses[buffer]]
                around = self.timeline.around
                if None not in own and buffer.op and around[buffer.op] == around[ops[0]]:
                    spans.append((own[0] or 0, own[-1] or 0, [buffer]))
            merged: list[tuple[int, int, list[Value]]] = []
            for first, last, local in sorted(spans, key=lambda span: span[0]):
                if merged and first <= merged[-1][1]:
                    first, end, others = merged.pop()
                    last, local = max(last, end), others + local
                merged.append((first, last, local))
            runs = (Run(ops[first : last + 1], local, 0) for first, last, local in merged)
            self.runs += filter(self._is_row_wise, runs)

    @property
    def _most_whole(self) -> float:
        return self.room * _STRIPPED

    def _is_row_wise(self, run: Run) -> bool:
        """Whether the strips of a run are independent, and pass values only on the chip."""
        if any(op.name != "store" or len(op.window.shape) != 2 for op in run.stores):
            return False
        uses = [use for store in run.stores for use in uses_in(store)]
        written = [store.operands[0] for store in run.stores]
        for use in uses:
            buffer, is_shared = use.buffer, use.role == "read" or written.count(use.buffer) > 1
            if use.role not in ("read", "write") or use.store.window.shape[0] != run.rows:
                return False
            is_held = buffer in self.kept or is_on_chip(buffer)
            needs_rows = is_held or (is_shared and buffer in written)
            if needs_rows and not (buffer in self.kept and buffer in self.divided):
                return False
        return True

    def _size(self, buffer: Value) -> int:
        """On one unit, with any twin."""
        type, home = buffer.type, self.target.memory_for(self.home(buffer))
        if buffer in self.divided:
            rows = ceil_div(type.shape[-2], self.memory.units)
            type = type._replace(shape=with_rows(type.shape, rows))
        twin = size_in(self.target.memory_for("left"), type) if self.has_twin(buffer) else 0
        return size_in(home, type) + twin

    def _life(self, buffer: Value) -> Life:
        timeline, uses, alloc = self.timeline, self.uses[buffer], buffer.op
        assert alloc is not None
        first, last = (use.store for use in (uses[0], uses[-1]))
        depth = len(timeline.around[alloc])
        first, last = ((*timeline.around[op], op)[depth] for op in (first, last))
        size = self._size(buffer) * (1 + (buffer in self.doubled))
        span = self.span if "ring" in alloc.attrs else (timeline.start[first], timeline.end[last])
        return Life(*span, size, self.units.get(buffer, 0))

    def _rank(self, buffer: Value) -> tuple[bool, int]:
        """A ring is in its stage's busiest loop."""
        return not (buffer.op and "ring" in buffer.op.attrs), self._size(buffer)

    def _sized(self, run: Run, lives: Mapping[Value, Life]) -> Run:
        first, last = self.timeline.start[run.stores[0]], self.timeline.end[run.stores[-1]]
        beside = most_held(lives.values(), first, last)
        gaps = int(beside * _GAPS) if beside > self.room * _CROWDED else 0
        room = self.room - most_held(lives.values()) - gaps
        return run._replace(strip=longest_strip(run, self.memory, self.kept.__contains__, room))

    def share_room(self) -> None:
        while True:
            local = {buffer for run in self.runs for buffer in run.local}
            whole = sorted((x for x in self.kept if x not in local), key=self._rank)
            lives = dict[Value, Life]()
            for buffer in whole:
                lives[buffer] = self._life(buffer)
                if most_held(lives.values()) > self.room * _SHARE:
                    del lives[buffer]
                    self._spill(buffer, f"there is no room for it in {self.memory.name}")
            sized = (self._sized(run, lives) for run in filter(self._is_row_wise, self.runs))
            count, self.runs = len(self.runs), [run for run in sized if run.strip]
            if len(self.runs) == count:
                break
        for buffer in filter(self._passes_between_queues, lives):
            self.doubled.add(buffer)
            if most_held([*(lives | {buffer: self._life(buffer)}).values()]) > self.room * _SHARE:
                self.doubled.remove(buffer)
            lives[buffer] = self._life(buffer)

    def _passes_between_queues(self, buffer: Value) -> bool:
        """Whether a second slot could let one queue fill it while another reads it."""
        alloc, fabric = buffer.op, self.target.fabric
        assert alloc is not None
        if (
            {"resident", "ring"} & alloc.attrs.keys()
            or (fabric.is_programmable and self.home(buffer) == "vectors")
            or not self.timeline.around[alloc]
        ):
            return False
        copies = (use.store for use in self.uses[buffer] if use.store.operands[1].made_by("load"))
        is_moved = any(not self.kept.keys() >= buffers_of(store) for store in copies)
        return is_moved or bool(self.memory.partitions)


def _read(store: Op) -> set[Value]:
    return buffers_of(store) - {store.operands[0]}


def _own_buffers(function: Function, timeline: Timeline) -> Iterator[tuple[list[Op], list[Value]]]:
    """Each stage, and the off-chip buffers that only one of its cores ever uses."""
    every, users = list(stages(function.body)), defaultdict[Value, set[int]](set)
    for number, stage in enumerate(every):
        for store in stores_in(stage):
            is_setup = any(op.name == "setup" for op in timeline.around[store][:1])
            for buffer in buffers_of(store):
                users[buffer].update((number, -1) if is_setup else (number,))
    own = defaultdict[int, list[Value]](list)
    for alloc in (op for op in timeline.start if op.name == "alloc"):
        buffer = alloc.result
        if len(users[buffer]) == 1 and not is_on_chip(buffer) and 0 not in buffer.shape:
            (number,) = users[buffer]
            if timeline.around[alloc] or "cores" not in every[number][0].attrs:
                own[number].append(buffer)
    return ((every[number], buffers) for number, buffers in own.items())


def _may_outgrow_an_image(ops: Sequence[Op], target: Target) -> bool:
    """By a generous guess at a stage's code, as if all its routines were written out in line."""
    if not (room := target.fabric.program_bytes):
        return False
    stores = stores_in(ops)
    steps = (part for store in stores for part in tree(store.operands[1]) if is_elementwise(part))
    cycles = sum(rough_cycles(step, target.fabric) for step in steps)
    return _BYTES_A_STORE * len(stores) + _BYTES_A_CYCLE * cycles > room / 2


def _decided(function: Function, target: Target, usable: float) -> Iterator[_Stage]:
    timeline, memory = Timeline(function), target.memory_for("vectors")
    held = lives_on_chip(timeline, target)[memory.physical]
    for ops, buffers in _own_buffers(function, timeline):
        uses: dict[Value, list[Use]] = {buffer: [] for buffer in buffers}
        for store in (op for op in stores_in(ops) if not uses.keys().isdisjoint(buffers_of(op))):
            for use in (use for use in uses_in(store) if use.buffer in uses):
                uses[use.buffer].append(use)
        taken = most_held(held, timeline.start[ops[0]], timeline.end[ops[-1]])
        room = int((target.capacity_of(memory) or 0) * usable) - taken
        stage = _Stage(uses, target, timeline, room if usable >= _LEAST_USABLE else 0)
        if _may_outgrow_an_image(ops, target):
            stage.spill_between_ops()
        if memory.units > 1:
            stage.divide_among_units()
            inner = (block.ops for op in ops for top in op.blocks for block in all_blocks(top))
            steps = [[op for op in own if op.blocks or op.name == "store"] for own in (ops, *inner)]
            stage.find_runs(list(filter(None, steps)))
        stage.share_room()
        yield stage


class _Place(Rewriter):
    def __init__(self, function: Function, target: Target, decided: Sequence[_Stage]) -> None:
        super().__init__(function)
        self.target, self.mover = target, Mover(self.builder, target, is_spread=False)
        self.stage_of = {buffer: stage for stage in decided for buffer in stage.uses}
        self.halves = dict[Value, list[Value]]()
        self.homes, self.twins = dict[Value, Value](), dict[Value, Value]()
        self.run_of = {op: run for stage in decided for run in stage.runs for op in run.stores}
        self.local = {buffer for run in self.run_of.values() for buffer in run.local}
        self.kept = {buffer for stage in decided for buffer in stage.kept}
        self.due: dict[Op, list[Value]] = defaultdict(list)
        """A buffer is allocated just before its first use, so that it takes no room until then."""
        for stage in decided:
            for buffer in (x for x in stage.kept if x not in self.local):
                assert buffer.op is not None
                first, around = stage.uses[buffer][0].store, stage.timeline.around
                self.due[(*around[first], first)[len(around[buffer.op])]].append(buffer)

    def rewrite(self, op: Op) -> Values:
        for buffer in self.due.get(op, ()):
            self._allocate(buffer)
        self.builder.location = op.location
        if op.name == "alloc" and op.result in self.stage_of:
            reason = self.stage_of[op.result].reasons.get(op.result)
            return self.copy(op, spilled=reason, resident=None, unit=None)
        if op.name != "store":
            return self.copy(op)
        if run := self.run_of.get(op):
            if op is run.stores[-1]:
                Strips(self.mover, self.halves).emit(run, self.new)
        elif any(self.new[buffer] in self.halves for buffer in buffers_of(op)):
            whole = Run([op], (), op.window.shape[0])
            Strips(self.mover, self.halves).emit(whole, self.new)
        elif self.kept.isdisjoint(buffers_of(op)):
            self.copy(op)
        else:
            self._store(op)
        return ()

    def _allocate(self, buffer: Value) -> None:
        """The copy of the old buffer is only a name, by which the stores find the new one."""
        stage, builder, alloc = self.stage_of[buffer], self.builder, buffer.op
        assert alloc is not None
        builder.location, units = alloc.location, stage.memory.units

        def allocated(role: str, shape: tuple[int, ...], unit: int | None) -> Value:
            memory, slots = self.target.memory_for(role).name, 1 + (buffer in stage.doubled)
            attrs: Attrs = {"shape": shape, "memory": memory, "unit": unit, "resident": slots}
            return builder.emit("alloc", **alloc.attrs | attrs)

        if buffer in stage.divided:
            shape = with_rows(buffer.shape, ceil_div(buffer.shape[-2], units))
            self.halves[self.new[buffer]] = [allocated("vectors", shape, n) for n in range(units)]
            return
        unit = stage.units.get(buffer, 0) if units > 1 else None
        self.homes[self.new[buffer]] = allocated(stage.home(buffer), buffer.shape, unit)
        if stage.has_twin(buffer):
            self.twins[self.new[buffer]] = allocated("left", buffer.shape, None)

    def _store(self, op: Op) -> None:
        builder, (buffer, value) = self.builder, self.mapped(op.operands)
        mma = product_of(value)
        left = set(tree(mma.operands[1])) if mma else set()

        def read(load: Op) -> Value:
            places = self.twins if load in left and load.operands[0] in self.twins else self.homes
            return builder.load(places.get(load.operands[0], load.operands[0]), load.window)

        home = self.homes.get(buffer, buffer)
        builder.store(home, self.mover.with_loads(value, read), **op.attrs)
        if buffer in self.twins:
            builder.store(self.twins[buffer], builder.load(home, op.window), op.window)


def keep_on_chip(function: Function, target: Target, usable: float) -> Function:
    """`usable` scales the vector memory."""
    decided = list(_decided(function, target, usable))
    return _Place(function, target, decided).run() if decided else function
