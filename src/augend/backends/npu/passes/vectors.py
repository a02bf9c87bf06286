"""Cuts an elementwise store into blocks that fit the vector memory, and those into instructions.

A programmable core computes a block's whole expression at once. Other units take one op at a time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import prod

import numpy as np

from augend.backends.npu.legalize.expressions import Legalizer
from augend.backends.npu.passes.dense_rows import densest_last
from augend.backends.npu.passes.engines import with_biases
from augend.backends.npu.passes.memory_budget import MemoryBudget, needs_of
from augend.backends.npu.passes.moves import Mover, end_of, is_on_chip, slice_of
from augend.backends.npu.passes.selection import Selector, summed_axis
from augend.backends.npu.passes.steps import Steps
from augend.errors import CapacityError
from augend.host.forks import cached_property
from augend.ir import ZERO, Attrs, Index, Op, Shape, Type, Value, Window
from augend.ir.expressions import NeedsCopy, Restrictor, initial_value, sources, tree
from augend.ir.window import REPEAT, Axis
from augend.numerics.dtypes import boolean
from augend.numerics.integers import ceil_div
from augend.passes.split import in_2d_blocks, in_blocks
from augend.targets.descriptors import End, Unmovable
from augend.targets.layout import size_in
from augend.targets.partitions import transfers
from augend.targets.record import Memory
from augend.targets.vector_ops import is_bitcast

_FEWEST_TERMS_AT_ONCE = 128
_ELEMENTS_WORTH_A_UNIT = 1024
_FEWEST_MOVED = 64 * 128
_SHARES = 8
"""The vector memory's shares: two each for inputs and outputs, and four for temporaries. A
programmable core has no temporaries, so its other shares are twice as large."""


class _FusedLoops:
    """Emits what one expression of a programmable core needs first: its moves, and a loop for each
    of its sums. Such a loop takes at most `terms` terms."""

    def __init__(self, mover: Mover, unit: int, terms: int) -> None:
        self.mover, self.builder, self.unit, self.terms = mover, mover.builder, unit, terms
        self.memory = mover.target.memory_for("vectors")

    def store(self, buffer: Value, value: Value, where: Window | None = None) -> None:
        queue = self.mover.target.fabric.vector_lane
        self.builder.store(buffer, value, where, lane=queue, unit=self.unit)

    def held(self, value: Value) -> Value:
        buffer = self.mover.alloc(value.dtype, value.shape, self.memory, self.unit)
        self.store(buffer, value)
        return self.builder.load(buffer)

    def on_chip(self, value: Value) -> Value:
        """The same tile, from buffers on the chip."""
        builder, mover, here = self.builder, self.mover, self.builder.location
        ops, done = tree(value, stop=lambda op: op.name == "drain"), dict[Value, Value]()
        # With all its loads first, a block takes one turn at the buffers that they fill.
        for op in (op for op in ops if op.name == "load"):
            if way := mover.rest_of_way(op.operands[0]):
                done[op.result] = mover.fetched_once(op, way, self.unit)
        for op in ops:
            if op.name == "drain":
                done[op.result] = self._summed(op)
            elif op.name != "load" and op.operands:
                builder.location = op.location
                done[op.result] = builder.repeat(op, [done.get(x, x) for x in op.operands]).result
                builder.location = here
        return done.get(value, value)

    def _summed(self, drain: Op) -> Value:
        builder, fold = self.builder, drain.operands[0].op
        assert fold is not None
        source, shape, axis = fold.operands[1], drain.result.shape, summed_axis(fold)
        spread = Window.whole(initial_value(fold).shape).broadcast(shape)
        start = Restrictor(builder).part(initial_value(fold), spread)
        total = self.mover.alloc(start.dtype, shape, self.memory, self.unit)
        self.store(total, self.on_chip(start))

        def add(first: Index, count: int) -> None:
            part = Restrictor(builder).part(source, slice_of(source.shape, axis, first, count))
            terms = self.on_chip(part)
            sofar = builder.emit("acc", builder.load(total), dtype=total.dtype, shape=shape)
            added = builder.emit("fold", sofar, terms, **fold.attrs)
            self.store(total, builder.emit("drain", added, **drain.attrs))

        in_blocks(builder, "terms", source.shape[axis], self.terms, add)
        return builder.load(total)


def _most_held(tiles: list[tuple[Op, Shape, int | None]], sizes: dict[Op, int]) -> int:
    """The most bytes of results that are live at once, with the ops in this order."""
    owner: dict[Op | None, Op | None] = {}
    last_use: dict[Op | None, Op] = {}
    for op, _, _ in tiles:
        last_use.update((owner.get(value.op), op) for value in op.operands)
        owner[op] = owner[op.operands[0].op] if is_bitcast(op) else op
    freed = Counter[Op]()
    for op, size in sizes.items():
        freed[last_use.get(op, op)] += size
    held = most = 0
    for op, _, _ in tiles:
        most = max(most, held := held + sizes.get(op, 0))
        held -= freed[op]
    return most


def _is_cheaper_to_repeat(window: Window, partitions: int) -> bool:
    """Whether a move should give each partition its own copy of a row. That takes no more memory,
    and saves the vector unit from spreading it."""
    is_a_row = len(window.shape) == 2 and window.distinct_shape[0] == 1
    return is_a_row and 1 < window.shape[0] <= partitions and window.strided()[1][1] in (0, 1)


def unit_of(buffer: Value) -> int | None:
    return buffer.op.attrs.get("unit") if buffer.op else None


def is_worth_all_units(value: Value, window: Window, memory: Memory) -> bool:
    largest = max(window.size, *(prod(op.result.shape) for op in tree(value)))
    return largest >= memory.units * _ELEMENTS_WORTH_A_UNIT


class VectorJob:
    """Emits one store, whose attributes are `attrs`, as a `job` of independent blocks.

    A store that uses a buffer of one unit runs wholly on that unit.
    """

    def __init__(
        self,
        mover: Mover,
        budget: MemoryBudget,
        legalizer: Legalizer,
        buffer: Value,
        value: Value,
        attrs: Attrs,
    ) -> None:
        self.mover, self.builder, self.budget = mover, mover.builder, budget
        self.buffer, self.attrs, self.window = buffer, attrs, attrs["window"]
        self.memory, self.fabric = mover.target.memory_for("vectors"), mover.target.fabric
        self.is_fused, self.shape = self.fabric.is_programmable, self.window.shape
        buffers = buffer, *sources(value)
        self.is_resident = any(map(is_on_chip, buffers))
        own = {unit for unit in map(unit_of, buffers) if unit is not None}
        self.units = sorted(own or range(self.memory.units))
        self.share = budget.vectors * (1 + self.is_fused) // _SHARES
        self.taken = 0
        """The bytes of the inputs' share that hoisted loads take."""
        self.gathered: Value | None = None
        spread = Window.whole(value.shape).broadcast(self.shape)
        self.value = Restrictor(self.builder).part(value, spread)
        self._across_partitions()
        self.catalogue = legalizer.catalogue
        biased = with_biases(self.builder, self.value, self.fabric)
        legal = legalizer.expression(self.builder, biased)
        spread = Window.whole(legal.shape).broadcast(self.shape)
        self.value = Restrictor(self.builder).part(legal, spread)
        folds = (op for op in tree(self.value) if op.name == "fold")
        self.terms = max((op.operands[1].shape[summed_axis(op)] for op in folds), default=1)
        long = [axis for axis, n in enumerate(self.shape) if n > 1 or len(self.shape) == 2]
        if not self.is_resident:
            long = densest_last(long, self.window, self.value, mover.target)
        self.outer, self.axes = long[:-2], [-1, -1, *long][-2:]
        self.extents = [1 if axis < 0 else self.shape[axis] for axis in self.axes]

    def _across_partitions(self) -> None:
        """Gives the partitions as many rows as it can: a tile takes its bytes and its time in all.

        One long row is cut up. Outer axes are joined, or else the longest comes next to last.
        """
        count, size, shape = self.memory.partitions, self.window.size, self.shape
        if not (count and size) or self.is_resident:
            return  # Only a move can take elements to other partitions.
        long = [axis for axis, n in enumerate(shape) if n > 1]
        views = [Window.whole((count, size // count))] * (len(long) == 1 and size % count == 0)
        if len(long) > 2:
            rows, width = max(long[-2::-1], key=lambda n: min(shape[n], count)), shape[long[-1]]
            order = sorted(range(len(shape)), key=lambda n: (n == long[-1], n == rows))
            views = [Window.whole((size // width, width)), Window.whole(shape).transpose(order)]
        for view in views:
            if (window := self.window.select(view)) is not None:
                with suppress(NeedsCopy):
                    self.value = Restrictor(self.builder).part(self.value, view)
                    self.window, self.shape = window, view.shape
                    return

    def emit(self) -> None:
        builder = self.builder
        ops = builder.block((), self._all_blocks).ops
        # Blocks that share words depend on each other, which those of a job must not.
        if any("neighbours" in op.attrs for top in ops for op in top.walk()):
            builder.ops += ops
        else:
            builder.region("job", lambda: builder.ops.extend(ops))

    def _window(self, outer: list[Index], corner: list[Index], shape: list[int]) -> Window:
        starts = dict(zip((*self.outer, *self.axes), (*outer, *corner), strict=True))
        axes = [REPEAT if axis < 0 else Axis(axis, 1) for axis in self.axes]
        origin = [starts.get(axis, ZERO) for axis in range(len(self.shape))]
        return Window.make(self.shape, origin, axes, tuple(shape))

    def _fits(self, block: list[int]) -> bool:
        """Whether a block's tiles fit their shares, however they are placed."""
        return self._fits_fused(block) if self.is_fused else self._fits_in_steps(block)

    @cached_property
    def _tiles(self) -> list[tuple[Op, Shape, int | None]]:
        """Each op of a whole matrix, the shape in which it differs, and any summed axis."""
        first = self._window([ZERO] * len(self.outer), [ZERO] * 2, self.extents)
        ops = tree(Restrictor(self.builder).part(self.value, first))
        folds = (op for op in ops if op.name == "fold")
        summed = {op: summed_axis(fold) for fold in folds for op in tree(fold.operands[1])}
        shapes: dict[Value, Shape] = {}
        for op in ops:
            if op.name == "load":
                shapes[op.result] = op.window.distinct_shape
            elif op.name in ("fold", "drain") or op.result.dtype is boolean:
                shapes[op.result] = op.result.shape
            else:
                spread = (shapes[x] for x in op.operands[op.name == "gather" :])
                shapes[op.result] = np.broadcast_shapes((), *spread)
        return [(op, shapes[op.result], summed.get(op)) for op in ops]

    def _fits_in_steps(self, block: list[int]) -> bool:
        if self._is_one_move:
            return True
        loaded, computed, whole = 0, dict[Op, int](), 0
        for op, shape, summed in self._tiles:
            most = [self.terms if axis == summed else n for axis, n in enumerate(block)]
            # A table has one axis, and is needed whole.
            shape = tuple(map(min, shape, most)) if len(shape) == 2 else shape
            size = size_in(self.memory, Type("tile", op.result.dtype, shape))
            loaded += size * (op.name == "load" and not is_on_chip(op.operands[0]))
            if op.name not in ("load", "const", "index", "acc", "fold") and not is_bitcast(op):
                computed[op] = size
                whole = max(whole, size)
        is_in_place = is_on_chip(self.buffer)
        if is_in_place:
            computed.pop(self._tiles[-1][0], None)
        # An instruction may need two operands broadcast, and tiles of several sizes leave gaps.
        held = _most_held(self._tiles, computed) * (1 + (len({*computed.values()}) > 1))
        between = min(held, sum(computed.values())) + 2 * whole
        result = size_in(self.memory, Type("tile", self.buffer.dtype, tuple(block)))
        in_transit = max(loaded, 0 if is_in_place else result)
        return in_transit <= self.share and between <= self.share * (_SHARES - 4)

    @cached_property
    def _is_one_move(self) -> bool:
        """Whether the store copies a tile to or from a resident buffer, as a route can."""
        load = self.value.made_by("load")
        if load is None or load.window.repeats or self.is_fused:
            return False
        source = end_of(self.mover.target, load.operands[0], load.window)
        target = end_of(self.mover.target, self.buffer, self.window)
        route = self.fabric.route(source.memory, target.memory)
        if route is None or source.memory.is_global or target.memory.is_global:
            return route is not None
        # Within the chip, an engine is quicker unless it has to transpose a large tile.
        return self.window.size > _FEWEST_MOVED and transfers(source, target, route).transposes

    def _fits_fused(self, block: list[int]) -> bool:
        """A DMA's limits decide the buffers' sizes, so this emits the blocks to measure them."""
        sizes: list[tuple[int, int]] = []

        def measure(window: Window, unit: int) -> None:
            made = self.builder.block((), partial(self._block, window, unit))
            needs, result = needs_of(made, self.mover.target), 0
            if not is_on_chip(self.buffer):
                *_, last = (o for o in made.ops if o.attrs.get("lane") == self.fabric.vector_lane)
                result = size_in(self.memory, last.operands[0].type)
            sizes.append((needs[self.memory, 1] + needs[self.memory, 2] - result, result))

        try:
            self.builder.block((), partial(self._blocks, block, 0, measure))
        except Unmovable:
            return False
        return all(self.taken + inputs <= self.share >= result for inputs, result in sizes)

    def _with_loads_hoisted(self) -> Value:
        """Hoists the load of a row or column that every block would otherwise fetch again."""

        def held(load: Op) -> Value:
            type = Type("tile", load.result.dtype, load.window.distinct_shape)
            size = size_in(self.memory, type) + self.memory.alignment
            is_small = load.window.repeats and self.taken + size <= self.share * 3 // 4
            if is_on_chip(load.operands[0]) or not is_small:
                return load.result
            way, made = self.mover.inward("vectors"), list[Value]()
            block = self.builder.block((), lambda: made.append(self.mover.fetched_once(load, way)))
            size = needs_of(block, self.mover.target)[self.memory, 2]
            if self.taken + size > self.share * 3 // 4:
                return load.result
            self.taken += size
            self.builder.ops += block.ops
            return made[0]

        is_plain = all(op.name != "drain" for op in tree(self.value))
        return self.mover.with_loads(self.value, held) if is_plain else self.value

    def _all_blocks(self) -> None:
        block, units = list(self.extents), len(self.units)
        split = 0 if block[0] > 1 else 1
        if is_worth_all_units(self.value, self.window, self.memory):
            block[split] = ceil_div(block[split], units)
        if self.is_fused and units == 1 and (self.outer or not self._fits(block)):
            self.value = self._with_loads_hoisted()
        while not self._fits(block):
            # Fewer rows than there are partitions take no fewer bytes.
            axis = 0 if block[0] > max(self.memory.partitions, 1) else 1
            # An instruction takes part of a resident row only if it takes no other row.
            keeps_rows = self.is_resident and self.memory.tiling and axis == 0
            if not keeps_rows and self.terms > (_FEWEST_TERMS_AT_ONCE if block[axis] > 1 else 1):
                self.terms = 1 << (self.terms - 1).bit_length() - 1
                continue
            if block[axis] == 1:
                problem = f"even one element of this expression does not fit {self.memory.name}"
                raise CapacityError(self.builder.location.explain(f"{problem}; store it in steps"))
            block[axis] = 1 << (block[axis] - 1).bit_length() - 1
        if block != self.extents:
            self.gathered = self._staging_buffer(block)
        self._blocks(block, split, self._block)
        if self.gathered:
            self.mover.move(self.buffer, self.builder.load(self.gathered), **self.attrs)

    def _staging_buffer(self, block: list[int]) -> Value | None:
        """A staging buffer for the whole result, so that the core need not wait while it leaves."""
        mover, type = self.mover, Type("buffer", self.buffer.dtype, self.shape)
        if is_on_chip(self.buffer) or len(self.shape) != 2 or type.nbytes > self.budget.gathered:
            return None
        way, widths = mover.outward(self.memory), (block[1], self.shape[1])
        if len(way) != 1 or any(n * type.dtype.itemsize % self.fabric.word_bytes for n in widths):
            return None
        whole = End(way[0], type, Window.whole(self.shape))
        splits_rows = block[0] > 1 and block[1] < self.shape[1]
        if splits_rows or not mover.can_send(whole, self.buffer, self.window):
            return None
        return mover.alloc(type.dtype, type.shape, way[0])

    def _blocks(self, block: list[int], split: int, emit: Callable[[Window, int], None]) -> None:
        builder, units = self.builder, len(self.units)
        sizes = [n * (units if axis == split else 1) for axis, n in enumerate(block)]

        def on_units(outer: list[Index], top: Index, rows: int, left: Index, columns: int) -> None:
            for place, unit in enumerate(self.units):
                corner, shape = [top, left], [rows, columns]
                corner[split] += place * block[split]
                shape[split] = min(block[split], shape[split] - place * block[split])
                if shape[split] > 0:
                    emit(self._window(outer, corner, shape), unit)

        def nest(outer: list[Index]) -> None:
            if len(outer) == len(self.outer):
                in_2d_blocks(builder, (*self.extents,), (*sizes,), partial(on_units, outer))
            else:
                extent = self.shape[self.outer[len(outer)]]
                in_blocks(builder, "at", extent, 1, lambda at, _: nest([*outer, at]))

        nest([])

    def _block(self, window: Window, unit: int) -> None:
        value = Restrictor(self.builder).part(self.value, window)
        if self._is_one_move:
            where = Restrictor.select(value, self.window, window)
            self.mover.move(self.buffer, value, **self.attrs | {"window": where, "unit": unit})
        else:
            (self._fused_block if self.is_fused else self._block_in_steps)(value, window, unit)

    def _fused_block(self, value: Value, window: Window, unit: int) -> None:
        builder, mover = self.builder, self.mover
        loops = _FusedLoops(mover, unit, self.terms)
        result = loops.on_chip(value)
        where = Restrictor.select(value, self.window, window)
        attrs = self.attrs | {"window": where, "unit": unit}
        if is_on_chip(self.buffer):
            loops.store(self.buffer, result, where)
        elif self.gathered:
            mover.move(self.gathered, loops.held(result), window=window, unit=unit)
        elif value.made_by("drain") and not self.fabric.dmas:
            mover.send(result, self.buffer, Window.whole(result.shape), **attrs)
        else:
            out, layout = mover.outgoing(self.buffer, where, unit)
            loops.store(out, result, layout)
            mover.send(builder.load(out, layout), self.buffer, layout, **attrs)

    def _block_in_steps(self, value: Value, window: Window, unit: int) -> None:
        builder, mover, fetched = self.builder, self.mover, dict[Op, Value]()

        def fetch(load: Op) -> Value:
            if is_on_chip(load.operands[0]):
                return load.result
            if load in fetched:
                return fetched[load]
            if _is_cheaper_to_repeat(load.window, self.memory.partitions):
                columns = (load.window.shape[0], load.window.distinct_shape[1])
                rows = builder.load(load.operands[0], load.window._replace(shape=columns))
                return mover.fetched(rows, self.memory, unit)
            return mover.fetched_once(load, mover.inward("vectors"), unit)

        # With all its loads first, a block takes one turn at the buffers that they fill.
        for op in tree(value, stop=lambda op: op.name == "drain"):
            if op.name == "load":
                fetched[op] = fetch(op)
        steps = Steps(Selector(builder, self.catalogue, unit), self.terms, fetch)
        where = Restrictor.select(value, self.window, window)
        if is_on_chip(self.buffer):
            steps.store((self.buffer, where), value)
        elif self.gathered:
            steps.store(out := steps.selector.temporary(value.dtype, value.shape), value)
            mover.move(self.gathered, builder.load(*out), window=window, unit=unit)
        else:
            steps.store(out := mover.outgoing(self.buffer, where, unit), value)
            attrs = self.attrs | {"window": where, "unit": unit}
            mover.send(builder.load(*out), self.buffer, out[1], **attrs)
