"""Moves any window between global and vector memory, on a route that carries only dense rows.

Dense columns travel as rows and are transposed on the chip. Elements with gaps between them travel
as a column, each a row of its own. Rows that overlap or run backwards travel one by one.
"""

from __future__ import annotations

from typing import Any

from augend.ir import Builder, Index, Value, Window
from augend.ir.expressions import Restrictor, tree
from augend.passes.split import in_2d_blocks, in_blocks
from augend.targets.layout import size_in
from augend.targets.record import Route, Target
from augend.targets.vector_ops import listing

Place = tuple[Value, Window]
"""A buffer, and a matrix in it."""


def _strides(place: Place) -> tuple[int, int]:
    down, across = place[1].strided()[1]
    return down, across


def densest_last(axes: list[int], store: Window, value: Value, target: Target) -> list[int]:
    """An order of a store's axes in which its blocks need the fewest transposes. A block is the
    last two, so they should be those along which most of its windows are dense."""
    ops = tree(value)
    route = target.fabric.route(target.memory_for("shared"), target.memory_for("vectors"))
    if not (route and route.largest_stride) or any(op.name == "drain" for op in ops):
        return axes
    loads = (op.window for op in ops if op.name == "load" and op.window.shape == store.shape)
    strides = [window.strided()[1] for window in (store, *loads) if not window.repeats]
    return sorted(axes, key=lambda axis: sum(own[axis] == 1 for own in strides))


class DenseRows:
    """Emits one move along `route`. `attrs` are its store's, but for the window."""

    def __init__(self, builder: Builder, target: Target, route: Route, **attrs: Any) -> None:
        self.builder, self.fabric, self.route, self.attrs = builder, target.fabric, route, attrs
        self.memory = target.memory_for("vectors")
        self.is_load = route.target == self.memory.name

    def emit(self, buffer: Value, window: Window, value: Value) -> None:
        load = value.op
        assert load is not None
        ends = (buffer, window), (load.operands[0], load.window.broadcast(window.shape))
        near, far = ends if self.is_load else ends[::-1]
        copies = listing(self.fabric).get(("copy", buffer.dtype), ())
        limit = next((copy.limit for copy in copies if copy.forms == ("T",)), None)
        is_matrix = len(window.shape) == 2
        if is_matrix and (window.shape[1] == 1 or _strides(far)[1] == 1):
            self._by_rows(near, far)
        elif is_matrix and limit:
            self._transposed(near, far, limit)
        else:
            self._move(near, far)

    def _part(self, place: Place, top: Index, rows: int, left: Index, columns: int) -> Place:
        buffer, window = place
        block = Window.block(window.shape, (top, left), (rows, columns))
        return buffer, Restrictor.select(buffer, window, block)

    def _move(self, near: Place, far: Place) -> None:
        (buffer, window), source = (near, far) if self.is_load else (far, near)
        tile = self.builder.load(*source)
        self.builder.store(buffer, tile, window, lane=self.route.lane, **self.attrs)

    def _by_rows(self, near: Place, far: Place) -> None:
        (rows, columns), is_apart = far[1].shape, _strides(far)[0] >= far[1].shape[1]

        def move(top: Index, count: int) -> None:
            self._move(*(self._part(end, top, count, Index(), columns) for end in (near, far)))

        most = self.fabric.largest_extent if is_apart else 1
        if rows <= most:
            self._move(near, far)
        else:
            in_blocks(self.builder, "line", rows, most, move)

    def _transposed(self, near: Place, far: Place, limit: tuple[int, int]) -> None:
        builder, dtype, unit = self.builder, near[0].dtype, self.attrs.get("unit")
        height, width = limit if self.is_load else limit[::-1]
        if _strides(far)[0] != 1 or abs(_strides(far)[1]) < min(height, far[1].shape[0]):
            height = 1
        if not self.is_load:
            # A transpose wants as much scratch as its source's whole rows take.
            row_bytes = size_in(self.memory, near[0].type._replace(shape=near[0].shape[-1:]))
            height = max(min(height, self.fabric.routine_bytes // 2 // row_bytes), 1)

        def block(top: Index, rows: int, left: Index, columns: int) -> None:
            here, (buffer, there) = (
                self._part(end, top, rows, left, columns) for end in (near, far)
            )
            shape, lane = (columns, rows), self.fabric.vector_lane
            turned = builder.emit(
                "alloc", dtype=dtype, shape=shape, memory=self.memory.name, unit=unit
            )
            whole = Window.whole(shape)
            if not self.is_load:
                tile = builder.load(here[0], here[1].transpose((1, 0)))
                builder.store(turned, tile, lane=lane, unit=unit)
            self._by_rows((turned, whole), (buffer, there.transpose((1, 0))))
            if self.is_load:
                tile = builder.load(turned, whole.transpose((1, 0)))
                builder.store(here[0], tile, here[1], lane=lane, unit=unit)

        in_2d_blocks(builder, far[1].shape, (height, width), block)
