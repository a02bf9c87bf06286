"""Divides the rows of on-chip tiles among a core's vector units, which cannot read each other's.

A tile that is too large for them can still stay on chip if only a run of row-wise stores uses it.
The run becomes one loop over strips of rows, and the tile shrinks to a strip.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from augend.backends.npu.passes.moves import Mover, is_on_chip, slice_of
from augend.ir import ZERO, Index, Op, Shape, Type, Value, Window
from augend.ir.attributes import Attrs
from augend.ir.expressions import Restrictor, sources, tree
from augend.numerics.integers import ceil_div
from augend.passes.split import in_blocks
from augend.targets.layout import size_in
from augend.targets.record import Memory


class Run(NamedTuple):
    """Consecutive stores with equally many rows, of which a unit takes `strip` at a time. No other
    store uses the `local` buffers."""

    stores: Sequence[Op]
    local: Sequence[Value]
    strip: int

    @property
    def rows(self) -> int:
        return self.stores[0].window.shape[0]


def with_rows(shape: Shape, rows: int) -> Shape:
    return *shape[:-2], rows, shape[-1]


def _row_bytes(memory: Memory, values: Iterable[Value]) -> list[int]:
    return [size_in(memory, Type("tile", x.dtype, (1, *x.shape[-1:]))) for x in values]


def longest_strip(run: Run, memory: Memory, is_kept: Callable[[Value], bool], room: int) -> int:
    """The most rows that fit `room`, or 0. Tiles that are not kept on chip take two slots."""
    fetched, sent, held = 0, 0, 0
    users = [{store.operands[0], *sources(store.operands[1])} for store in run.stores]
    for place, store in enumerate(run.stores):
        ops = tree(store.operands[1])
        loads = [op for op in ops if op.name == "load" and not is_kept(op.operands[0])]
        widths = [size_in(memory, _once(op)._replace(shape=_once(op).shape[-1:])) for op in loads]
        fetched += sum(widths)
        if not is_kept(store.operands[0]):
            row = Type("tile", store.operands[0].dtype, (1, store.window.shape[-1]))
            sent = max(sent, size_in(memory, row))
        around = set[Value]().union(*users[: place + 1]) & set[Value]().union(*users[place:])
        steps = _row_bytes(memory, (op.result for op in ops if op.operands and op.name != "load"))
        live = _row_bytes(memory, around.intersection(run.local))
        held = max(held, sum(live) + 2 * max(steps, default=0))
    most = room // (2 * fetched + 2 * sent + held)
    share = ceil_div(run.rows, memory.units)
    if most >= share or not most:
        return min(most, share)
    # Equal strips need no code for a remainder.
    return next((n for n in range(most, most // 2, -1) if share % n == 0), most)


def _once(load: Op) -> Type:
    return Type("tile", load.result.dtype, load.window.distinct_shape)


class Strips:
    """Emits runs. `halves` has, for each buffer that is divided, the part that each unit holds."""

    def __init__(self, mover: Mover, halves: Mapping[Value, Sequence[Value]]) -> None:
        self.mover, self.builder, self.halves = mover, mover.builder, halves
        self.memory = mover.target.memory_for("vectors")

    def emit(self, run: Run, new: Mapping[Value, Value]) -> None:
        share = ceil_div(run.rows, self.memory.units)

        def on_units() -> None:
            for unit in range(self.memory.units):
                rows = min(share, run.rows - unit * share)
                strip = partial(self._strip, run, new, unit, unit * share)
                in_blocks(self.builder, "strip", max(rows, 0), run.strip, strip)

        self.builder.region("job", on_units)

    def _strip(
        self, run: Run, new: Mapping[Value, Value], unit: int, first: int, top: Index, rows: int
    ) -> None:
        builder, local = self.builder, {new[buffer] for buffer in run.local}
        held, fetched = dict[Value, Value](), dict[tuple[Value, Window], Value]()

        def on_unit(buffer: Value, window: Window) -> tuple[Value, Window]:
            if buffer in local:
                if buffer not in held:
                    shape = with_rows(buffer.shape, rows)
                    held[buffer] = self.mover.alloc(buffer.dtype, shape, self.memory, unit)
                part, start = held[buffer], ZERO
            elif buffer in self.halves:
                part, start = self.halves[buffer][unit], top
            else:
                return buffer, window
            starts = *window.starts[:-2], start, window.starts[-1]
            return part, window._replace(base=part.shape, starts=starts)

        def read(load: Op) -> Value:
            buffer, window = on_unit(load.operands[0], load.window)
            if is_on_chip(buffer) or not local or not _is_dense(window):
                return builder.load(buffer, window)
            if (buffer, window) not in fetched:
                fetched[buffer, window] = self.mover.alloc(
                    buffer.dtype, window.shape, self.memory, unit
                )
                builder.store(fetched[buffer, window], load.result, unit=unit)
            return builder.load(fetched[buffer, window])

        for store in run.stores:
            builder.location, (buffer, value) = store.location, (new[x] for x in store.operands)
            part = slice_of(store.window.shape, 0, top + first, rows)
            spread = Window.whole(value.shape).broadcast(part.base)
            tile = Restrictor(builder).part(value, Restrictor.select(value, spread, part))
            tile = self.mover.with_loads(tile, read)
            buffer, where = on_unit(buffer, Restrictor.select(value, store.window, part))
            if local and not is_on_chip(buffer) and not tile.made_by("load"):
                out = self.mover.alloc(buffer.dtype, where.shape, self.memory, unit)
                builder.store(out, tile, unit=unit)
                tile = builder.load(out)
            attrs: Attrs = store.attrs | {"window": where, "unit": unit}
            builder.store(buffer, tile, **attrs)


def _is_dense(window: Window) -> bool:
    return len(window.shape) == 2 and not window.repeats and window.strided()[1][1] == 1
