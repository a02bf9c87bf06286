"""Decides where each buffer of a fused graph lies, and in which order of its axes.

A buffer lies as its producer writes it best, unless it can lie in a result or inside a padded
image and so save a copy. Views of buffers become the windows of loads, and `pad` and `concat`
become stores. Each group gets its own copy of the ops that it computes, so it stands alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from augend.analysis.strides import strides_of
from augend.graph.groups import undoing
from augend.ir import Block, Builder, Function, Op, Shape, Value, Window
from augend.ir.expressions import tree, users_of
from augend.ir.ops import is_routine, takes_epilogue
from augend.ir.rewrite import without_dead_ops
from augend.ir.sizes import typical
from augend.lang.arranging import border, interior
from augend.lang.trace import Trace
from augend.lang.values import Out, Symbolic, Tensor, Tile


class _Layout:
    def __init__(self, graph: Function, builder: Builder) -> None:
        self.builder, self.users = builder, users_of(graph)
        self.order = {op: place for place, op in enumerate(graph.body.ops)}
        self.placed: dict[Value, Out] = {}
        """Where each of the graph's buffers lies, and each view that had to be copied."""
        self.saved: set[Op] = set()
        """The stores and `pad`s whose copy is not needed, since their source is written there."""

    def statement(self, op: Op) -> None:
        self.builder.location = op.location
        if op.name == "rows":
            self._rows(op)
        elif op.name == "alloc" and 0 in op.result.shape:  # Its store has been dropped as dead.
            self.placed[op.result] = self._new(op.result, op.result.shape)
        elif op.name == "store" and op not in self.saved:
            buffer, value = op.operands
            if buffer.op is None:
                self._store(Out(buffer, op.window), self._computed(value)[value])
            elif pad := value.made_by("pad"):
                self._pad(pad, buffer)
            elif concat := value.made_by("concat"):
                self._concat(concat, buffer)
            elif value.op and (is_routine(value.op) or value.op.name == "lookup"):
                result = self._result(buffer, reshaped=True)
                self.placed[buffer] = self._new(buffer, buffer.shape) if result is None else result
                self._store(self.placed[buffer], self._computed(value)[value])
            elif any(map(takes_epilogue, tree(value))):
                self._store(self._for_product(buffer, op.window), self._computed(value)[value])
            else:
                self.placed[buffer] = self._held(self._computed(value)[value])

    def _computed(self, *roots: Value) -> dict[Value, Symbolic]:
        """Emits the ops that compute some values from buffers."""
        builder, location, arrays = self.builder, self.builder.location, dict[Value, Symbolic]()
        ops = tree(*roots, stop=lambda op: op.result in self.placed)
        for op in sorted(ops, key=self.order.__getitem__):
            builder.location = op.location
            if op.result in self.placed:
                arrays[op.result] = self.placed[op.result]
                continue
            if op.name == "load":
                buffer = op.operands[0]
                arrays[op.result] = self.placed.get(buffer, Tensor(buffer, op.window))
                continue
            # These read elements many times, so a view that no window can express is copied.
            slid = op.operands[1:2] if op.name == "conv" else ()
            if is_routine(op):
                slid = tuple(value for value in op.operands if not value.made_by("const"))
            for value in op.operands if op.name == "view" and op.window.may_overlap else slid:
                if isinstance(arrays[value], Tile):
                    arrays[value] = self.placed[value] = self._held(arrays[value])
            for value in op.operands if op.name == "lookup" else ():
                arrays[value] = self._dense(arrays[value])
            if op.name == "view":
                arrays[op.result] = arrays[op.operands[0]].view(op.window)
            else:
                operands = [arrays[value].read() for value in op.operands]
                arrays[op.result] = Tile(builder.repeat(op, operands).result)
        builder.location = location
        return arrays

    def _store(self, place: Out, array: Symbolic) -> None:
        self.builder.store(place.buffer, array.read(), place.window)

    def _new(self, like: Value, shape: Shape, strides: Sequence[int] | None = None) -> Out:
        """Its axes lie in the order of `strides`. Axes without one keep their places."""
        order, steps = list(range(len(shape))), strides or ()
        moving = [axis for axis, step in enumerate(steps) if step]
        for place, axis in zip(
            moving, sorted(moving, key=lambda a: -abs(typical(steps[a]))), strict=True
        ):
            order[place] = axis
        buffer = self.builder.emit("alloc", dtype=like.dtype, shape=tuple(shape[a] for a in order))
        arranged: Out = Out(buffer).transpose([order.index(axis) for axis in range(len(shape))])
        return arranged

    def _held(self, array: Symbolic) -> Out:
        """A buffer that lies as the array's sources do, or as a reduction's kernel needs it."""
        tile = array.read()
        is_dense = (op := tile.made_by("reduce")) and not op.attrs.get("at_once")
        place = self._new(tile, tile.shape, None if is_dense else strides_of(tile))
        self._store(place, array)
        return place

    def _dense(self, matrix: Symbolic) -> Symbolic:
        """The matrix as it lies in a row-major buffer, which may have to be a new one."""
        tile = matrix.read()
        load = tile.made_by("load")
        if load and load.window.strided()[1] == Window.whole(tile.shape).strided()[1]:
            return matrix
        self._store(place := self._new(tile, tile.shape), matrix)
        return place

    def _pad(self, op: Op, buffer: Value) -> None:
        (source, fill), widths = op.operands, op.attrs["widths"]
        if op not in self.saved:
            array = self._computed(source)[source]
            strides = None if op.attrs.get("dense") else strides_of(array.read())
            self.placed[buffer] = self._new(buffer, buffer.shape, strides)
            self._store(interior(self.placed[buffer], widths), array)
        filler = self._computed(fill)[fill]
        for edge in border(self.placed[buffer], widths):
            self._store(edge, filler)

    def _concat(self, op: Op, buffer: Value) -> None:
        axis, start = op.attrs["axis"], 0
        if (result := self._result(buffer)) is not None:
            self.placed[buffer] = result
        for value in op.operands:
            part = self._computed(value)[value]
            if buffer not in self.placed:
                self._for_parts(buffer, strides_of(part.read()))
            where = (*[slice(None)] * axis, slice(start, start := start + part.shape[axis]))
            self._store(self.placed[buffer][where], part)

    def _for_parts(self, buffer: Value, strides: Sequence[int] | None) -> None:
        """A concatenation lies as its first part does, and inside a padded image if it can."""
        steps = [abs(typical(step)) for step in strides or ()]
        if any(steps):
            last = steps.index(min(filter(None, steps)))
            order = sorted(range(len(steps)), key=lambda axis: axis == last)
            if (
                self._inside_padding(buffer, Window.whole(buffer.shape).transpose(order))
                is not None
            ):
                return
        self.placed[buffer] = self._new(buffer, buffer.shape, strides)

    def _rows(self, region: Op) -> None:
        builder, ops = self.builder, region.blocks[0].ops
        inside = {value for op in ops for value in op.results}
        given = [v for op in ops if op.name != "store" for v in op.operands if v not in inside]
        arrays = self._computed(*given)
        new = {value: arrays[value].read() for value in given}
        outputs = (op.operands[0] for op in ops if op.name == "store")
        self.placed |= {buffer: self._for_rows(buffer) for buffer in outputs}

        def steps() -> None:
            for op in ops:
                builder.location = op.location
                if op.name == "store":
                    place = self.placed[op.operands[0]]
                    builder.store(place.buffer, new[op.operands[1]], place.window)
                else:
                    new[op.result] = builder.repeat(op, [new[v] for v in op.operands]).result

        builder.region("rows", steps)

    def _readers(self, buffer: Value) -> list[Op]:
        loads = (op for op in self.users[buffer] if op.name == "load")
        return [user for load in loads for user in self.users[load.result]]

    def _result(self, buffer: Value, reshaped: bool = False) -> Out | None:
        """The result that a buffer would be copied to, if nothing else touches that."""
        for op in (readers := self._readers(buffer)):
            if reshaped and op.name == "view" and op.window == Window.whole(op.result.shape):
                readers += self.users[op.result]
            is_copy = op.name == "store" and op.window.shape == op.operands[1].shape
            is_copy = is_copy and op.window == Window.whole(op.operands[0].shape)
            if is_copy and op.operands[0].op is None and self.users[op.operands[0]] == [op]:
                self.saved.add(op)
                return Out(op.operands[0], Window.whole(buffer.shape))
        return None

    def _for_rows(self, buffer: Value) -> Out:
        """It lies as the views that read it want it, if its rows then stay whole."""
        if (result := self._result(buffer)) is not None:
            return result
        users, shape, inverses = self._readers(buffer), buffer.shape, list[Window]()
        while len(users) == 1 and (inverse := undoing(users[0])):
            viewed = users[0].result
            users, shape, inverses = self.users[viewed], viewed.shape, [inverse, *inverses]
        window: Window | None = Window.whole(shape)
        for inverse in inverses:
            window = window and window.select(inverse)
        if window is None or typical(window.strided()[1][-1]) > 1:
            return self._new(buffer, buffer.shape)
        return Out(self._new(buffer, shape).buffer, window)

    def _for_product(self, buffer: Value, back: Window) -> Out:
        """Where the sums go, given the window that arranges the buffer like them."""
        result = self._result(buffer)
        if result is None and (inside := self._inside_padding(buffer, back)) is not None:
            return inside
        inverse = None if result is not None else back.inverse()
        if forth := inverse and inverse.reshape(buffer.shape):
            as_made = self._new(buffer, back.shape)
            self.placed[buffer] = Out(as_made.buffer, forth)
            return as_made
        self.placed[buffer] = self._new(buffer, buffer.shape) if result is None else result
        return Out(self.placed[buffer].buffer, back)

    def _inside_padding(self, buffer: Value, back: Window) -> Out | None:
        ways = [(op.result, list[Window]()) for op in self.users[buffer] if op.name == "load"]
        for value, inverses, op in ((*way, op) for way in ways for op in self.users[way[0]]):
            if inverse := undoing(op):
                ways.append((op.result, [inverse, *inverses]))
            elif op.name == "pad" and op.operands[0] is value and op not in self.saved:
                padded = self._new(buffer, op.result.shape)
                inside: Symbolic = interior(padded, op.attrs["widths"])
                for inverse in inverses:
                    inside = inside.view(inverse)
                sums = inside.view(back)
                if isinstance(sums, Out) and typical(sums.window.strided()[1][-1]) <= 1:
                    assert isinstance(inside, Out)
                    self.saved.add(op)
                    (store,) = self.users[op.result]
                    self.placed |= {buffer: inside, store.operands[0]: padded}
                    return sums
        return None


def lay_out(graph: Function) -> Function:
    """Takes what `fuse` gives."""
    builder = Builder(graph.name, "graph")
    with Trace(builder).active():
        layout = _Layout(graph, builder)
        for op in graph.body.ops:
            layout.statement(op)
    return without_dead_ops(replace(graph, body=Block((), tuple(builder.ops), ())))
