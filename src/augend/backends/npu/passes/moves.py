"""Emits moves along a record's routes, in forms that its DMA engines can make.

If a DMA cannot deliver a tile densely, it delivers the words as they lie in the source, and the
core picks the elements out. A tile's layout is its window in a buffer of that window's base shape.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from operator import sub
from typing import Any

from augend.backends.npu.passes.dense_rows import DenseRows
from augend.errors import UnsupportedError
from augend.ir import ZERO, Builder, Index, Op, Shape, Type, Value, Window
from augend.ir.expressions import Restrictor, sources, tree
from augend.ir.window import Axis
from augend.numerics.dtypes import DType
from augend.numerics.integers import round_up
from augend.passes.split import in_blocks
from augend.targets.descriptors import End, Transfer, Unmovable, transfer
from augend.targets.paths import path
from augend.targets.record import Memory, Scope, Target


def memory_of(target: Target, buffer: Value) -> Memory:
    name = buffer.op.attrs.get("memory") if buffer.op else None
    return target.memory(name) if name else target.memory_for("shared")


def is_on_chip(buffer: Value) -> bool:
    """Before memory is planned, only buffers on the chip have one."""
    return buffer.op is not None and "memory" in buffer.op.attrs


def end_of(target: Target, buffer: Value, window: Window) -> End:
    return End(memory_of(target, buffer), buffer.type, window)


def stores_in(ops: Iterable[Op]) -> list[Op]:
    """The stores among these ops and inside them, in program order."""
    return [op for top in ops for op in top.walk() if op.name == "store"]


def slice_of(shape: Shape, axis: int, first: Index, count: int) -> Window:
    """`count` positions along one axis, and the whole of the others."""
    starts, sizes = [ZERO] * len(shape), list(shape)
    starts[axis], sizes[axis] = first, count
    return Window.block(shape, starts, tuple(sizes))


def _spaced_like(end: End, word: int) -> Window:
    """A layout with the elements spaced as at `end`, but without the whole words between them."""
    window, item = end.window, end.type.dtype.itemsize
    per_word, (lowest, strides) = max(word // item, 1), window.strided()
    steps, extent, first, is_one_run = [0] * len(strides), 1, 0, True
    for stride, axis in sorted((abs(s), axis) for axis, s in enumerate(strides) if s):
        is_one_run &= stride - extent < per_word
        least = extent + per_word - 1
        step = stride if is_one_run else least + (stride - least) % per_word
        span = window.shape[axis] - 1
        steps[axis], extent = step, extent + span * step
        if strides[axis] < 0:
            steps[axis], first, lowest = -step, first + span * step, lowest - span * stride
    base, axes = (round_up(extent + per_word - 1, per_word),), [Axis(0, step) for step in steps]
    return Window.make(base, [lowest % per_word + first], axes, window.shape)


def _covering(window: Window) -> tuple[Window, Window]:
    """The block that a sliding window reads, with each element once, and the window within it."""
    reaches = [window.reach(source) for source in range(len(window.base))]
    shape = tuple(after - before + 1 for before, after in reaches)
    skipped = [Index(-before) for before, _ in reaches]
    block = Window.block(window.base, list(map(sub, window.starts, skipped)), shape)
    return block, Window.make(shape, skipped, window.axes, window.shape)


class Mover:
    """With `is_spread` many cores are at work, so moves go through the memories they share."""

    def __init__(self, builder: Builder, target: Target, is_spread: bool) -> None:
        self.builder, self.target, self.is_spread = builder, target, is_spread

    def inward(self, role: str, scope: Scope = "core") -> list[Memory]:
        shared = self.target.memory_for("shared")
        return path(self.target, shared, role, scope if self.is_spread else None)

    def rest_of_way(self, buffer: Value) -> list[Memory]:
        """The memories through which a buffer's tiles still have to come, for a vector op."""
        way, memory = self.inward("vectors"), memory_of(self.target, buffer)
        if not is_on_chip(buffer):
            return way
        return way[way.index(memory) + 1 :] if memory in way else []

    def outward(self, start: Memory) -> list[Memory]:
        """The memories between `start` and the shared one."""
        return path(self.target, start, "shared", "core" if self.is_spread else None)[:-1]

    def _transfer(self, source: End, target: End) -> Transfer | None:
        try:
            return transfer(self.target.fabric, source, target)
        except Unmovable:
            return None

    def _stuck_load(self, value: Value, destination: End) -> Op | None:
        """The load that a tile is, if no DMA can move it to `destination`."""
        if (load := value.made_by("load")) is None or not self.target.fabric.dmas:
            return None
        source = end_of(self.target, load.operands[0], load.window)
        return None if self._transfer(source, destination) else load

    def can_fetch(self, load: Op, buffer: Value) -> bool:
        whole = end_of(self.target, buffer, Window.whole(buffer.shape))
        return self._stuck_load(load.result, whole) is None

    def alloc(self, dtype: DType, shape: Shape, memory: Memory, unit: int | None = None) -> Value:
        return self.builder.emit("alloc", dtype=dtype, shape=shape, memory=memory.name, unit=unit)

    def move(self, buffer: Value, value: Value, /, **attrs: Any) -> None:
        """Stores a tile that is loaded from another memory, on the queue that joins the two."""
        target = self.target
        source, destination = (memory_of(target, place) for place in (*sources(value), buffer))
        route = target.fabric.route(source, destination)
        if route is None or (attrs.get("atomic") and buffer.dtype not in route.atomic):
            verb = "add atomically" if attrs.get("atomic") else "move"
            problem = (
                f"{target.name} cannot {verb} {buffer.dtype} from {source.name} to "
                f"{destination.name}; use another type, or another target"
            )
            raise UnsupportedError(self.builder.location.explain(problem))
        if route.largest_stride and "vectors" in (source.holds, destination.holds):
            window = attrs.pop("window", None) or Window.whole(buffer.shape)
            DenseRows(self.builder, target, route, **attrs).emit(buffer, window, value)
        else:
            self.builder.store(buffer, value, **attrs, lane=route.lane)

    def fetched(self, value: Value, memory: Memory, unit: int | None = None) -> Value:
        """The same tile, read from a new buffer in `memory`."""
        layout = Window.whole(value.shape)
        if load := self._stuck_load(value, End(memory, value.type, layout)):
            if load.window.may_overlap:
                cover, inner = _covering(load.window)
                held = self.fetched(self.builder.load(load.operands[0], cover), memory, unit)
                return Restrictor(self.builder).part(held, inner)
            source = end_of(self.target, load.operands[0], load.window)
            layout = _spaced_like(source, self.target.fabric.word_bytes)
        buffer = self.alloc(value.dtype, layout.base, memory, unit)
        self._move_in_slices(buffer, layout, value, unit)
        return self.builder.load(buffer, layout)

    def _move_in_slices(self, buffer: Value, where: Window, value: Value, unit: int | None) -> None:
        load = self._stuck_load(value, end_of(self.target, buffer, where))
        if load is None or where.size == 1:
            self.move(buffer, value, window=where, unit=unit)
            return
        strides = [abs(stride) for stride in load.window.strided()[1]]
        axis = strides.index(max(strides))

        def one_slice(at: Index, count: int) -> None:
            part = slice_of(where.shape, axis, at, count)
            tile = Restrictor(self.builder).part(value, part)
            self._move_in_slices(buffer, Restrictor.select(value, where, part), tile, unit)

        in_blocks(self.builder, "slice", where.shape[axis], 1, one_slice)

    def fetched_once(self, load: Op, way: Sequence[Memory], unit: int | None = None) -> Value:
        """The same load from the end of `way`. What it broadcasts is moved only once."""
        once = load.window._replace(shape=load.window.distinct_shape)
        value = self.builder.load(load.operands[0], once)
        for memory in way:
            value = self.fetched(value, memory, unit)
        held = value.op
        assert held is not None
        return self.builder.load(held.operands[0], held.window._replace(shape=load.window.shape))

    def with_loads(self, value: Value, replacement: Callable[[Op], Value]) -> Value:
        """The same expression, with each load replaced. Equal loads are replaced only once."""
        builder, new = self.builder, dict[Value, Value]()
        here, ops = builder.location, tree(value)
        firsts: dict[tuple[Value, Window], Op] = {}
        for op in (op for op in ops if op.name == "load"):
            first = firsts.setdefault((op.operands[0], op.window), op)
            new[op.result] = replacement(op) if first is op else new[first.result]
        for op in (op for op in ops if op.name != "load"):
            builder.location = op.location
            new[op.result] = builder.emit(op.name, *(new[v] for v in op.operands), **op.attrs)
        builder.location = here
        return new[value]

    def can_send(self, source: End, buffer: Value, window: Window) -> bool:
        """Whether a tile can go to shared memory as it is, without an overrun."""
        plain, target = Window.whole(window.shape), end_of(self.target, buffer, window)
        type = Type("buffer", buffer.dtype, window.shape)
        way = self.outward(source.memory)
        ends = [source, *(End(memory, type, plain) for memory in way), target]
        moves = map(self._transfer, ends, ends[1:])
        return not self.target.fabric.dmas or all(move and not move.overruns for move in moves)

    def send(self, value: Value, buffer: Value, layout: Window, /, **attrs: Any) -> None:
        """Stores an on-chip tile to shared memory. Only the first move has a phase."""
        (source,) = sources(value)
        for memory in self.outward(memory_of(self.target, source)):
            between = self.alloc(value.dtype, layout.base, memory, attrs.get("unit"))
            self.move(between, value, window=layout, phase=attrs.pop("phase", None))
            value = self.builder.load(between, layout)
        self.move(buffer, value, **attrs)

    def outgoing(self, buffer: Value, window: Window, unit: int | None) -> tuple[Value, Window]:
        """A buffer in the vector memory from which `window` can be sent, and the layout in it.

        If that overwrites the bytes beside the window, they are first fetched into it. Raises
        `Unmovable` where only a smaller window will do.
        """
        target, memory = self.target, self.target.memory_for("vectors")
        layout, end = Window.whole(window.shape), end_of(target, buffer, window)

        def held(place: Memory) -> End:
            return End(place, Type("buffer", buffer.dtype, layout.base), layout)

        if self.can_send(held(memory), buffer, window):
            return self.alloc(buffer.dtype, layout.base, memory, unit), layout
        layout = _spaced_like(end, target.fabric.word_bytes)
        ends = [held(memory), *map(held, self.outward(memory)), end]
        if not [transfer(target.fabric, *pair) for pair in pairwise(ends)][-1].overruns:
            return self.alloc(buffer.dtype, layout.base, memory, unit), layout
        source, where = buffer, window
        for place in self.inward("vectors"):
            transfer(target.fabric, end_of(target, source, where), held(place))
            value, is_first = self.builder.load(source, where), source is buffer
            source, where = self.alloc(buffer.dtype, layout.base, place, unit), layout
            self.move(source, value, window=where, unit=unit, neighbours=is_first)
        return source, layout
