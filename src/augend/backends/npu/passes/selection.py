"""Picks an op's instruction by where its operands lie, and copies those that it does not take."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from augend.backends.npu.legalize.catalogue import Catalogue
from augend.backends.npu.passes.moves import end_of, memory_of
from augend.errors import UnsupportedError
from augend.ir import Attrs, Builder, Index, Op, Shape, Type, Value, Window
from augend.ir.expressions import Restrictor
from augend.ir.scalar import identity
from augend.numerics.dtypes import DType, boolean
from augend.passes.split import in_2d_blocks, in_blocks
from augend.targets.descriptors import End
from augend.targets.layout import size_in
from augend.targets.partitions import forms_in, is_aligned, is_flipped, lie_of
from augend.targets.record import VectorOp
from augend.targets.vector_ops import (
    COMMUTATIVE,
    FREE,
    SCALAR,
    entries_for,
    forms_of,
    matched_forms,
    scalar_entry,
    signature,
)

Place = tuple[Value, Window]


class Held(NamedTuple):
    """A window of a buffer, with no repeated axis, or else a number. Its bits are read as `dtype`,
    and the instruction that reads them may then make a `cast`."""

    source: Value | float | Index
    window: Window
    dtype: DType
    cast: Op | None = None

    @property
    def buffer(self) -> Value | None:
        return self.source if isinstance(self.source, Value) else None

    @staticmethod
    def of(buffer: Value, window: Window) -> Held:
        return Held(buffer, window._replace(shape=window.distinct_shape), buffer.dtype)


def sample(name: Any, /, *dtypes: DType, **attrs: Any) -> Op:
    """An op on operands of these types, by which instructions are looked up."""
    builder = Builder("", "engine")
    operands = [builder.const(0, dtype, (1, 1)) for dtype in dtypes]
    if name == "fold":
        operands[0] = builder.emit("acc", operands[0], dtype=dtypes[0], shape=(1, 1))
    return builder.append(name, *operands, **attrs)


def summed_axis(fold: Op) -> int:
    return int("columns" not in fold.attrs)


def _result_shape(op: Op, shape: Shape) -> Shape:
    axis = summed_axis(op) if op.name == "fold" else None
    return tuple(1 if place == axis else n for place, n in enumerate(shape))


def _viewed(x: Held, dtype: DType) -> Held | None:
    """The same bits as another type. A constant is only ever read as an integer."""
    if x.dtype is dtype or (x.buffer and dtype is not boolean):
        return x._replace(dtype=dtype)
    if x.buffer or isinstance(x.source, Index) or not dtype.is_integer:
        return None
    return Held(int(np.array(x.source, x.dtype.numpy).view(dtype.numpy)), x.window, dtype)


class Selector:
    """Emits instructions on one unit. Of those that cost the same, one on `queue` is preferred."""

    def __init__(
        self, builder: Builder, catalogue: Catalogue, unit: int | None, queue: str | None = None
    ) -> None:
        self.builder, self.catalogue, self.unit = builder, catalogue, unit
        self.target, self.fabric = catalogue.target, catalogue.fabric
        self.memory, self.queue = self.target.memory_for("vectors"), queue

    def temporary(self, dtype: DType, shape: Shape) -> Place:
        attrs: Attrs = {"dtype": dtype, "shape": shape, "memory": self.memory.name}
        return self.builder.emit("alloc", **attrs | {"unit": self.unit}), Window.whole(shape)

    def _queue(self, entry: VectorOp) -> str:
        return entry.lane or self.fabric.vector_lane

    def _reaches(self, entry: VectorOp, buffer: Value | None) -> bool:
        reaches = self.fabric.queue(self._queue(entry)).reaches
        return buffer is None or memory_of(self.target, buffer).holds in reaches

    def _is_a_sum(self, x: Held) -> bool:
        return bool(x.buffer and memory_of(self.target, x.buffer).holds == "accumulators")

    def _end(self, buffer: Value, window: Window) -> End:
        """As the verifier will see it, without the indices that have only one value here."""
        known = window.map_starts(lambda start: start.simplify(self.builder.ranges))
        return end_of(self.target, buffer, known)

    def _forms(self, x: Held, shape: Shape, place: Place | None = None) -> str:
        if x.buffer is None:
            return "i" if isinstance(x.source, Index) else "s"
        if not self.memory.partitions:
            forms = forms_of(x.window, x.buffer.shape, shape)
            # A unit with a copy for skipped rows gives all other instructions one pitch.
            is_skipped = "k" in forms and self.catalogue.find("copy", x.dtype, "k")
            return forms.replace("t", "") if is_skipped else forms
        fresh = End(self.memory, Type("buffer", x.dtype, shape), Window.whole(shape))
        target = self._end(*place) if place else fresh
        forms = forms_in(self._end(x.buffer, x.window), shape, target)
        # Only a DMA takes a tile from any partitions, and it cannot read the accumulators.
        return forms.replace("x", "") if self._is_a_sum(x) else forms

    def is_a_column(self, x: Held, shape: Shape) -> bool:
        """Whether it has one number for each of these long rows, in the vector memory."""
        is_narrow = shape[-1:] > (1,) == x.window.shape[-1:]
        return is_narrow and "c" in self._forms(x, shape) and not self._is_a_sum(x)

    def _can_write(self, entry: VectorOp, place: Place, operands: Sequence[Held]) -> bool:
        # A sequence of instructions would read what its first has written.
        if "+" in entry.mnemonic and any(x.buffer is place[0] for x in operands):
            return False
        if self.memory.partitions and entry.forms != ("x",):
            end = self._end(*place)
            if not is_aligned(end) or (is_flipped(end) and entry.name != "copy"):
                return False
        is_to_sums = memory_of(self.target, place[0]).holds == "accumulators"
        return self._reaches(entry, place[0]) and not (is_to_sums and entry.forms == ("x",))

    def _candidates(self, op: Op, operands: Sequence[Held], cast: Op | None) -> list[VectorOp]:
        """The instructions that can stand for the one that an op names."""
        entries, name = entries_for(op, self.fabric), op.attrs.get("instruction")
        if named := next((entry for entry in entries if entry.mnemonic == name), None):
            traits = named.overflow, named.domain, named.flushes
            entries = tuple(e for e in entries if (e.overflow, e.domain, e.flushes) == traits)
        outer = {x.dtype for x in operands if x.cast} | ({cast.result.dtype} if cast else set())
        return [entry for entry in entries if name != SCALAR and outer <= set(entry.converts)]

    def _misfits(self, entry: VectorOp, forms: list[str], operands: Sequence[Held]) -> list[bool]:
        """Which operands an instruction cannot read. The accumulators give it only one."""
        sums = [n for n, x in enumerate(operands) if self._is_a_sum(x)]
        pairs = enumerate(zip(matched_forms(entry, forms), operands, strict=True))
        return [
            not form or not self._reaches(entry, x.buffer) or n in sums[1:]
            for n, (form, x) in pairs
        ]

    def run(
        self,
        op: Op,
        operands: Sequence[Held],
        shape: Shape,
        place: Place | None = None,
        cast: Op | None = None,
    ) -> Held:
        """Emits an op like `op`, and then `cast`, on operands that broadcast to `shape`."""
        (name, dtype), choices = signature(op), []
        shapes = [
            x.window.shape if op.name == "gather" and not n else shape
            for n, x in enumerate(operands)
        ]
        forms = list(map(self._forms, operands, shapes))
        for entry in self._candidates(op, operands, cast):
            tiles = matched_forms(entry, ["t"] * len(operands))
            for way in (1, -1) if name in COMMUTATIVE else (1,):
                misfits = self._misfits(entry, forms[::way], operands[::way])
                if all(tile for tile, is_misfit in zip(tiles, misfits, strict=True) if is_misfit):
                    cost = (
                        self.catalogue.cost(entry, dtype) + sum(misfits) * self.catalogue.copy_cost
                    )
                    choices.append((cost, self._queue(entry) != self.queue, entry, way, misfits))
        if choices:
            *_, entry, way, misfits = min(choices, key=lambda choice: choice[:2])
            triples = zip(operands[::way], shapes, misfits, strict=True)
            operands = [self._as_tile(x, own) if is_misfit else x for x, own, is_misfit in triples]
        else:
            entry = self._scalar(op)
        if place and not self._can_write(entry, place, operands):
            return self.copy(self._emit(op, entry, operands, shape, None, cast), shape, place)
        return self._emit(op, entry, operands, shape, place, cast)

    def _scalar(self, op: Op) -> VectorOp:
        if entry := scalar_entry(op, self.fabric):
            return entry
        what = "{} on {}".format(*signature(op))
        problem = f"{self.target.name} has no {what} for operands that lie like this"
        raise UnsupportedError(self.builder.location.explain(f"{problem}; use another target"))

    def _as_tile(self, x: Held, shape: Shape) -> Held:
        return self.copy(x._replace(cast=None), shape)._replace(cast=x.cast)

    def tile(self, x: Held, shape: Shape) -> Held:
        """The same operand, as a dense tile of the whole shape."""
        return x if "t" in self._forms(x, shape) else self._as_tile(x, shape)

    def _listed_copy(
        self, x: Held, shape: Shape, place: Place | None
    ) -> tuple[VectorOp, Held] | None:
        for dtype in sorted(self.catalogue.types, key=lambda other: other is not x.dtype):
            entries = self.catalogue.entries("copy", dtype) if dtype.bits == x.dtype.bits else ()
            if not entries or not (viewed := _viewed(x, dtype)):
                continue
            forms = [self._forms(x, shape, place)]
            usable = [e for e in entries if not any(self._misfits(e, forms, [x]))]
            if usable := [e for e in usable if place is None or self._can_write(e, place, ())]:
                ranks = [
                    (self.catalogue.cost(e, dtype), self._queue(e) != self.queue) for e in usable
                ]
                return usable[ranks.index(min(ranks))], viewed
        return None

    def copy(self, x: Held, shape: Shape, place: Place | None = None) -> Held:
        """A fill, a copy, a broadcast or a transpose, as any type of the same size."""
        x = self._realigned(x, shape, place)
        if (found := self._listed_copy(x, shape, place)) is None:
            if nearer := self._nearer(x, shape, place):
                return self.copy(nearer, shape, place)
            found = self._scalar(sample("primitive", x.dtype, kind="copy", dtype=x.dtype)), x
        entry, viewed = found
        op = sample("primitive", viewed.dtype, kind="copy", dtype=viewed.dtype)
        return self._emit(op, entry, [viewed], shape, place, None)._replace(dtype=x.dtype)

    def _realigned(self, x: Held, shape: Shape, place: Place | None) -> Held:
        """A DMA would broadcast or transpose an element at a time. So it only brings the tile to
        the first partition, and an engine does the rest."""
        if not x.buffer or self._forms(x, shape, place) != "x":
            return x
        own, end = x.window.shape, self._end(x.buffer, x.window)
        if len(own) == 2 and lie_of(end, own, True) == "shifted" != lie_of(end, own):
            place = self.temporary(x.dtype, own[::-1])
            turned = self.copy(x._replace(window=x.window.transpose((1, 0))), own[::-1], place)
            return turned._replace(window=turned.window.transpose((1, 0)))
        is_shifted = prod(own) < prod(shape) and "t" not in self._forms(x, own)
        return self.copy(x, own) if is_shifted else x

    def _nearer(self, x: Held, shape: Shape, place: Place | None) -> Held | None:
        """A first copy, after which an instruction may reach the goal."""
        own, row = (1,) * (len(shape) - len(x.window.shape)) + x.window.shape, (1, *shape[1:])
        if x.buffer and self._is_a_sum(x):
            whole = Held.of(x.buffer, Window.whole(x.buffer.shape))._replace(dtype=x.dtype)
            if self._listed_copy(whole, x.buffer.shape, None):
                return self.copy(whole, x.buffer.shape)._replace(window=x.window)
        if x.buffer and own != shape and "t" not in self._forms(x, own):
            return self.copy(x, own)
        if x.buffer and prod(own) == 1 and row not in (own, shape):
            return self.copy(x, row)
        is_ready = x.buffer and own == shape and "t" in self._forms(x, shape)
        return self.copy(x, shape) if place and self.memory.partitions and not is_ready else None

    def _piece(self, op: Op, entry: VectorOp, operands: Sequence[Held], shape: Shape) -> Shape:
        """The largest part of a tile that one instruction takes. A fold's has all of its terms."""
        limits = (entry.limit or shape)[2 - len(shape) if entry.limit else 0 :]
        piece = list(map(min, shape, limits))
        widest = max((x.dtype for x in operands), key=lambda dtype: dtype.bits)
        while entry.scratch and prod(piece) > 1:
            if size_in(self.memory, Type("tile", widest, (*piece,))) <= self.fabric.routine_bytes:
                break
            axis = 1 - summed_axis(op) if op.name == "fold" else 0 if piece[0] > 1 else -1
            piece[axis] = 1 << (piece[axis] - 1).bit_length() - 1
        return tuple(piece)

    def _emit(
        self,
        op: Op,
        entry: VectorOp,
        operands: Sequence[Held],
        shape: Shape,
        place: Place | None,
        cast: Op | None,
    ) -> Held:
        builder, attrs = self.builder, op.attrs | {"instruction": entry.mnemonic}
        dtype = (cast or op).result.dtype
        buffer, where = place or self.temporary(dtype, _result_shape(op, shape))

        def emit(part: Window) -> None:
            values = [self._read(x, part) for x in operands[op.name == "gather" :]]
            if op.name == "gather":
                values.insert(0, self._read(operands[0], Window.whole(operands[0].window.shape)))
            if op.name == "fold":
                start = builder.const(identity(attrs.get("fn", "add"), dtype), dtype)
                sums = builder.emit("acc", start, dtype=dtype, shape=_result_shape(op, part.shape))
                sums = builder.emit("fold", sums, *values, **attrs)
                value = builder.emit("drain", sums, wrap=dtype.is_integer)
                part = Window.block(where.shape, part.starts, value.shape)
            else:
                value = builder.emit(op.name, *values, **attrs)
            value = self._bitcast(self._freely(value, cast), buffer.dtype)
            target = Restrictor.select(value, where, part)
            builder.store(buffer, value, target, lane=self._queue(entry), unit=self.unit)

        def emit_block(*sides: Any) -> None:
            emit(Window.block(shape, sides[::2], sides[1::2]))

        if (piece := self._piece(op, entry, operands, shape)) == shape:
            emit(Window.whole(shape))
        elif len(shape) == 1:
            in_blocks(builder, "part", shape[0], piece[0], emit_block)
        else:
            in_2d_blocks(builder, shape, piece, emit_block)
        return Held(buffer, where, dtype)

    def _bitcast(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        return self.builder.emit("primitive", value, kind="bitcast", dtype=dtype)

    def _freely(self, value: Value, cast: Op | None) -> Value:
        if cast is None:
            return value
        return self.builder.emit("cast", value, **cast.attrs | {"instruction": FREE})

    def _read(self, x: Held, part: Window) -> Value:
        if not isinstance(x.source, Value):
            name: Any = "index" if isinstance(x.source, Index) else "const"
            return self.builder.emit(name, value=x.source, dtype=x.dtype, shape=part.shape)
        window = Restrictor.select(x.source, x.window.broadcast(part.base), part)
        return self._freely(self._bitcast(self.builder.load(x.source, window), x.dtype), x.cast)
