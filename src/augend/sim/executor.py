"""Runs instructions on the bytes where the record's layouts and the addresses put operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

import numpy as np

from augend.analysis.points import Evaluator
from augend.check.npu.footprints import owners
from augend.check.npu.instructions import AtOffset, Move, Operand, Product, Vector, Work
from augend.check.npu.program import Program
from augend.ir import Op, Type, Value, meanings
from augend.ir.expressions import tree
from augend.ir.meanings import Indices, OutOfRange
from augend.ir.ops import OPS
from augend.numerics import exact
from augend.numerics.dtypes import Array
from augend.numerics.integers import round_up
from augend.sim.device import POISON, Device
from augend.sim.flushing import flushing
from augend.sim.matrix import multiply_add
from augend.targets.descriptors import Transfer
from augend.targets.layout import block_of, element_places
from augend.targets.record import Memory


@lru_cache(maxsize=64)
def _layout(memory: Memory, type: Type) -> tuple[Array, Array]:
    """Where each element is stored, and where the padding is."""
    places = element_places(memory, type)
    is_padding = np.ones(len(owners(memory, type)), bool)
    is_padding[places] = False
    return places, np.flatnonzero(is_padding)


class Places:
    """Finds an operand's elements within its buffer, and caches what does not change."""

    def __init__(self, operand: Operand) -> None:
        self.buffer, self.window = buffer, window = operand
        self.is_plain = buffer.size == 0 or block_of(buffer.memory, buffer.type) is None
        offset, strides = window.strided()
        self.start, self._offset = Evaluator([buffer.start]), Evaluator([offset])
        self.address, self._dtype = operand.first_byte, buffer.type.dtype.numpy
        self._strides = tuple(stride * self._dtype.itemsize for stride in strides)
        before, after = window.flat_reach()
        self._before, self._span = -before, after - before
        self._in_blocks: dict[int, Array] = {}
        self._clobbered: dict[int, Array] = {}

    def view(self, stored: Array, at: Indices) -> Array:
        """The operand as a view of the bytes of a row-major buffer."""
        start = self._offset.values(at)[0] * self._dtype.itemsize if self.window.size else 0
        return np.ndarray(self.window.shape, self._dtype, stored, start, self._strides)

    def everywhere(self, stored: Array) -> tuple[Array, int]:
        """The operand's views at all possible offsets, along a new axis, and the first offset."""
        item = self._dtype.itemsize
        shape = len(stored) // item - self._span, *self.window.shape
        strides = item, *self._strides
        return np.ndarray(shape, self._dtype, stored, self._before * item, strides), self._before

    def in_blocks(self, at: Indices) -> Array:
        """The offset of each element in a tiled buffer, in elements."""
        if (offset := self._offset.values(at)[0]) not in self._in_blocks:
            places = _layout(self.buffer.memory, self.buffer.type)[0]
            self._in_blocks[offset] = self.window.of(places, at)
        return self._in_blocks[offset]

    def clobbered(self, at: Indices) -> Array:
        """The offsets of the padding that a write clobbers, since the chip writes whole blocks."""
        if (offset := self._offset.values(at)[0]) not in self._clobbered:
            memory, type = self.buffer.memory, self.buffer.type
            padding, written = _layout(memory, type)[1], np.zeros(type.shape, bool)
            self.window.of(written, at)[...] = True
            self._clobbered[offset] = padding[written.ravel()[owners(memory, type)[padding]]]
        return self._clobbered[offset]


class Executor:
    """Runs one launch's instructions, on `core`. `params` has the bytes of each parameter.

    An op whose check fails gives poison, and the launch goes on. `failed` is the first such op.
    """

    def __init__(self, program: Program, device: Device, params: Mapping[Value, Array]) -> None:
        self.program, self.device, self.params, self.core = program, device, params, 0
        self.failed: Op | None = None
        vectors = (work for work in program.work.values() if isinstance(work, Vector))
        self._flushing = {op for w in vectors for op, entry in w.entries.items() if entry.flushes}
        self._places: dict[int, Places] = {}
        self._ops = cache(lambda value: [op for op in tree(value) if op.name != "load"])

    def places(self, operand: Operand) -> Places:
        """Cached by identity, since an operand is slow to hash. Its `Work` keeps it alive."""
        key = id(operand)
        return self._places.get(key) or self._places.setdefault(key, Places(operand))

    def execute(self, work: Work, at: Indices) -> None:
        if isinstance(work, AtOffset):
            numbers = self.read(work.number, at).ravel()
            offsets = np.clip(numbers, *work.offset.limits)
            if (runs := (offsets == numbers) | (not work.writes)).any():
                self.at_offsets(work, offsets, runs, at)
            return
        stored = self._product(work, at) if isinstance(work, Product) else self.evaluate(work, at)
        if work.is_atomic:
            stored = self._added(work.op, self.read(work.target, at), stored)
        self.write(work.target, at, stored)

    def at_offsets(self, work: AtOffset, offsets: Array, runs: Array, at: Indices) -> None:
        """Makes the copy at each offset for which it `runs`."""
        self.execute(work.plain, {**at, work.offset: int(offsets[0])})

    def evaluate(self, work: Work, at: Indices) -> Array:
        """The tile that a move or a vector op stores."""
        values = {value: self.read(operand, at) for value, operand in work.loads.items()}
        for op in self._ops(work.op.operands[1]):
            values[op.result] = self.result(op, at, [values[v] for v in op.operands])
        return values[work.op.operands[1]]

    def read(self, operand: Operand, at: Indices) -> Array:
        places, stored = self.places(operand), self._bytes(operand, at)
        if places.is_plain:
            view = places.view(stored, at)  # A table may be far larger than what is taken from it.
            return view.copy() if operand.buffer.can_change else view
        return np.asarray(stored.view(operand.buffer.type.dtype.numpy).take(places.in_blocks(at)))

    def write(self, operand: Operand, at: Indices, values: Array) -> None:
        places, stored = self.places(operand), self._bytes(operand, at)
        if places.is_plain:
            places.view(stored, at)[...] = values
            return
        dtype = operand.buffer.type.dtype
        stored.view(dtype.numpy)[places.in_blocks(at)] = values
        if len(clobbered := places.clobbered(at)):
            stored.reshape(-1, dtype.itemsize)[clobbered] = POISON

    def replay(self, move: Move, transfer: Transfer, at: Indices) -> None:
        """Moves whole words, as the descriptors say."""
        word = self.device.target.fabric.word_bytes
        reads, writes = self._bytes(move.source, at), self._bytes(move.target, at)
        first_read, first_write = transfer.source.evaluate(at), transfer.target.evaluate(at)
        for each in transfer.descriptors:
            lead = (first_read + each.source) % word
            counts, *strides = zip(*each.axes, (round_up(lead + each.run, word), 1, 1), strict=True)
            words = np.ndarray(counts, np.uint8, reads, first_read + each.source - lead, strides[0])
            place = first_write + each.target - lead
            np.ndarray(counts, np.uint8, writes, place, strides[1])[...] = words

    def _bytes(self, operand: Operand, at: Indices) -> Array:
        """Those of the operand's whole buffer."""
        if (buffer := operand.buffer).param:
            return self.params[buffer.value]
        (start,) = self.places(operand).start.values(at)
        return self.device.bytes_of(buffer.memory, self.core, buffer.unit, start, buffer.size)

    def result(self, op: Op, at: Indices, operands: Sequence[Array]) -> Array:
        try:
            if op in self._flushing:
                return flushing(op, at, operands)
            return np.asarray(OPS[op.name].meaning(op, at, *operands))
        except OutOfRange:
            poison = self._fail(op)
        if op.name == "guard":
            return np.broadcast_arrays(*operands)[-1]
        if op.name != "require":
            return poison
        # What follows relies on the limits: a shift by poison would take all the host's memory.
        dtype = op.result.dtype
        low, high = max(op.attrs["low"], dtype.min), min(op.attrs["high"], dtype.max)
        return np.asarray(np.clip(operands[0], low, high))

    def _product(self, work: Product, at: Indices) -> Array:
        start = self.read(work.start, at) if work.start else None
        left, right = self.read(work.left, at), self.read(work.right, at)
        try:
            return multiply_add(work.instruction, start, left, right)
        except OutOfRange:
            return self._fail(work.op.operands[1].op or work.op)

    def _added(self, store: Op, old: Array, new: Array) -> Array:
        dtype = store.operands[0].dtype
        if not dtype.is_integer:
            return np.asarray(old + new)
        total = np.asarray(exact.widen(old, 2 * dtype.max) + exact.widen(new, 2 * dtype.max))
        if not exact.fits(total, dtype):
            self.failed = self.failed or store
        return exact.wrap(total, dtype)

    def _fail(self, op: Op) -> Array:
        self.failed = self.failed or op
        return meanings.alloc(op, {})
