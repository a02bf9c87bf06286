"""Spreads the outermost parallel loops, and large stores, over the cores."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from math import prod

from augend.backends.npu.array_model import model_for
from augend.backends.npu.block_model import (
    SIDES,
    Arrangement,
    Invariants,
    cores_worth_using,
    setup_cycles,
)
from augend.backends.npu.passes.moves import end_of, is_on_chip
from augend.ir import Block, Function, Index, Op, Span, Value, Values, Window
from augend.ir.builder import walk_with_ranges
from augend.ir.expressions import Restrictor, fingerprint, sources, tree
from augend.ir.grid import trip_counts
from augend.ir.index import variables
from augend.ir.offsets import offset_access
from augend.ir.ops import is_elementwise
from augend.ir.rewrite import Rewriter, stored_buffers
from augend.passes.split import product_of, stripe
from augend.targets.descriptors import overruns
from augend.targets.record import Target
from augend.targets.vector_ops import rough_cycles

_CYCLES_WORTH_A_CORE, _ELEMENTS_A_CYCLE = 4096, 4
_CYCLES_A_STORE, _INSTRUCTIONS_AN_OP = 100, 3


class _Differs(Exception):
    pass


def _fetches(block: Block, side: int, name: str, written: set[Value]) -> list[Hashable]:
    """A key for one side's operands and the control flow around them. Raises if they use `name`."""
    found: list[Hashable] = []
    for op in block.ops:
        if op.name == "store" and (mma := product_of(op.operands[1])):
            operand = mma.operands[1 + side]
            parts = tree(operand)
            indices = (index for part in parts for index in part.own_indices())
            if name in variables(*indices) or not written.isdisjoint(sources(operand)):
                raise _Differs
            found.append((mma.attrs["instruction"], fingerprint(parts)))
        inner = [tuple(_fetches(part, side, name, written)) for part in op.blocks]
        if op.name == "if" and inner[0] == inner[1]:
            found += inner[0]
        elif any(inner):
            if name in variables(*op.own_indices()):
                raise _Differs
            found.append((op.spans, op.attrs.get("condition"), *inner))
    return found


def invariants_of(loop: Op) -> Invariants:
    """The operands that do not depend on a loop index, and so can be multicast along it."""
    written, invariants = stored_buffers(loop), set()
    for place, span in enumerate(loop.spans):
        for side, role in enumerate(SIDES):
            with suppress(_Differs):
                if _fetches(loop.blocks[0], side, span.name, written):
                    invariants.add((role, place))
    return frozenset(invariants)


def _store_cycles(store: Op, target: Target) -> float:
    if access := offset_access(store):
        return access.window.size / _ELEMENTS_A_CYCLE
    parts, fabric = tree(store.operands[1]), target.fabric
    elements = max(store.window.size, *(prod(part.result.shape) for part in parts))
    steps = sum(rough_cycles(part, fabric) for part in parts if is_elementwise(part))
    cycles = elements * (1 / _ELEMENTS_A_CYCLE + steps)
    if fabric.is_programmable or target.memory_for("vectors").partitions:
        return cycles
    # Each matrix of the store starts every instruction anew, which outweighs a small one's work.
    matrices = prod([n for n in store.window.shape if n > 1][:-2])
    instructions = _INSTRUCTIONS_AN_OP * sum(map(is_elementwise, parts))
    return cycles + matrices * instructions * fabric.timing.vector.start


def _rough_work(top: Op, target: Target) -> tuple[float, int]:
    """The cycles that one core would spend on an op's elementwise work, and its multiplies."""
    cycles, multiplies = 0.0, 0
    for op, ranges in walk_with_ranges([top], {}):
        if op.name == "store":
            runs = prod(high - low + 1 for low, high in ranges.values())
            if mma := product_of(op.operands[1]):
                multiplies += runs * prod(mma.operands[1].shape) * mma.result.shape[1]
            else:
                cycles += runs * (_CYCLES_A_STORE + _store_cycles(op, target))
    return cycles, multiplies


def _fetches_of(constants: set[Value], loop: Op) -> int:
    """How many tiles of them the vector ops in the inner loops of one iteration take."""
    count = 0
    for op, ranges in walk_with_ranges([loop], {}):
        if op.name == "store" and len(ranges) > len(loop.spans) and not product_of(op.operands[1]):
            runs = prod(high - low + 1 for low, high in ranges.values())
            count += runs * len(constants & sources(op.operands[1]))
    return count // prod(trip_counts(loop))


class _Stripe(Rewriter):
    """Splits a large store into stripes, if it stands alone or is all of a short parallel loop."""

    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.target, self.fabric = target, target.fabric
        self.cores = dict.fromkeys(function.body.ops, self.fabric.cores)
        for loop in (op for op in function.body.ops if op.attrs.get("parallel")):
            effects = [
                op for op in loop.blocks[0].ops if op.blocks or op.name in ("store", "alloc")
            ]
            if len(effects) == 1:
                self.cores[effects[0]] = self.fabric.cores // prod(trip_counts(loop))

    def rewrite(self, op: Op) -> Values:
        parts = tree(op.operands[1]) if op.name == "store" and op in self.cores else []
        if parts and not any(is_on_chip(v) for part in (op, *parts) for v in part.operands):
            cycles = _store_cycles(op, self.target)
            count = min(self.cores[op], int(cycles // _CYCLES_WORTH_A_CORE))
            count = min(count, cores_worth_using(self.target, cycles))
            buffer, value = self.mapped(op.operands)
            unit, store = self.fabric.word_bytes, op
            if view := self._across_partitions(op, max(count, 1)):
                store = replace(
                    op, attrs=op.attrs | {"window": Restrictor.select(value, op.window, view)}
                )
                value = Restrictor(self.builder).part(value, view)
            if count < 2 or not stripe(self.builder, store, buffer, value, count, count, unit):
                self.builder.store(buffer, value, **store.attrs)
            return ()
        return self.copy(op)

    def _across_partitions(self, store: Op, count: int) -> Window | None:
        """A view of a few long rows that has one for each partition of `count` cores. There is one
        only if the store maps whole arrays element by element."""
        rows, shape = count * self.target.memory_for("vectors").partitions, store.window.shape
        if len(shape) != 2 or not 1 < shape[0] < rows < shape[1] or prod(shape) % rows:
            return None
        for op in (store, *tree(store.operands[1])):
            if op.name in ("load", "store"):
                is_plain = op.window == Window.whole(shape)
            else:
                is_plain = is_elementwise(op) or (
                    op.name == "const" and op.result.shape in ((), shape)
                )
            if not is_plain:
                return None
        return (
            Window.whole((rows, prod(shape) // rows)) if store.operands[1].shape == shape else None
        )


class _Distribute(Rewriter):
    def __init__(self, function: Function, target: Target, notes: list[str]) -> None:
        super().__init__(function)
        self.target, self.notes, self.outermost = target, notes, set(function.body.ops)
        self.constants = {param.value for param in function.params if param.is_constant}
        self.on_chip = {op.result for op in function.body.ops if "memory" in op.attrs}

    def rewrite(self, op: Op) -> Values:
        if not op.attrs.get("parallel"):
            return self.copy(op)
        inner, *others = op.blocks[0].ops
        if "cores" in inner.attrs and not others:
            # The stripes of each iteration become iterations of one loop.
            merged = replace(inner, attrs={"spans": op.spans + inner.spans, "parallel": True})
            self.outermost.add(merged)
            return self.rewrite(merged)
        # What is on a core's own memory stays with that core.
        pinned = (not self.on_chip.isdisjoint(part.operands) for part in op.walk())
        can_spread = op in self.outermost and not any(pinned)
        if overrun := self._overrun_buffers(op):
            return self._by_words(op, overrun, can_spread)
        cores, grid = self._arrangement(op, invariants_of(op)) if can_spread else (1, None)
        # A loop that stays on one core only to save its setup is still a stage with its own memory.
        is_stage = can_spread and prod(trip_counts(op)) > 1 and setup_cycles(self.target, 1) > 0
        return self.copy(op, cores=cores if cores > 1 or is_stage else None, grid=grid)

    def _arrangement(self, loop: Op, invariants: Invariants) -> Arrangement:
        counts = trip_counts(loop)
        mma = next((op for op in loop.walk() if op.name == "mma"), None)
        cycles, multiplies = _rough_work(loop, self.target)
        if mma is None:
            most = min(self.target.fabric.cores, cores_worth_using(self.target, cycles))
            return Arrangement(min(most, prod(counts)), None)
        model = model_for(self.target, self.target.instruction(mma.attrs["instruction"]))
        (m, k), n = mma.operands[1].shape, mma.result.shape[1]
        if setup_cycles(self.target, 1):
            # How many cores are worth setting up depends on all that an iteration does.
            model.products = max(multiplies // max(m * k * n * prod(counts), 1), 1)
            model.other_cycles = cycles / max(prod(counts), 1)
            loads = (part for part in tree(mma.operands[2]) if part.name == "load")
            model.is_packed = all(x.window.strided()[1][0] in (0, n) for x in loads)
            model.other_fetches = _fetches_of(self.constants, loop)
        return model.quickest((m, k * model.products, n), counts, invariants)[1]

    def _overrun_buffers(self, loop: Op) -> set[Value]:
        """The outer buffers in which the loop's stores overrun into neighbouring elements."""
        own = {op.result for op in loop.walk() if op.name == "alloc"}
        stores = (op for op in loop.walk() if op.name == "store" and op.operands[0] not in own)
        return {
            op.operands[0]
            for op in stores
            if not is_on_chip(op.operands[0])
            and overruns(self.target.fabric, end_of(self.target, op.operands[0], op.window))
        }

    def _by_words(self, loop: Op, overrun: set[Value], can_spread: bool) -> Values:
        """Iterations that share a word run in order, on one core."""
        spans = loop.spans if can_spread else ()
        apart = [s for s in spans if all(self._keeps_apart(loop, s, buffer) for buffer in overrun)]
        outer = max(apart, key=lambda span: len(span.values({})), default=None)
        inner = [span for span in loop.spans if span != outer]
        if inner and can_spread:
            self.notes.append(
                f"{loop.location}: tiles whose results share a word of "
                f"{self.target.fabric.word_bytes} bytes run on one core; rows of whole words "
                "would spread further"
            )
        if outer is None:
            return self.in_order(loop, inner)
        cores = min(self.target.fabric.cores, len(outer.values({})))
        if setup_cycles(self.target, 1):
            cores = min(cores, self._arrangement(loop, frozenset()).cores)
        return self.builder.loop(
            [outer], (), lambda _: self.in_order(loop, inner), parallel=True, cores=cores
        )

    def _keeps_apart(self, loop: Op, span: Span, buffer: Value) -> bool:
        """Whether different values of an index touch different words of a buffer."""
        word, item, name = self.target.fabric.word_bytes, buffer.dtype.itemsize, span.name
        extents = []
        for op, ranges in walk_with_ranges([loop], {}):
            if op.name in ("load", "store") and op.operands[0] is buffer and op.window.size:
                offset, (before, after) = op.window.strided()[0], op.window.flat_reach()
                extents.append(((offset + before) * item, (offset + after + 1) * item, ranges))
        firsts = {ranges[name][0]: low.bounds(ranges)[0] for low, _, ranges in extents}
        pitches = {dict(low.terms).get(name, 0) for low, _, _ in extents}
        # In a branch that has one value of the index, the index no longer appears.
        if (first := span.start.constant) + 1 in firsts and first in firsts:
            pitches.add(firsts[first + 1] - firsts[first])
        for pitch in (pitch for pitch in pitches if pitch % word == 0):
            step = Index.of(name) * pitch
            lowest = min((low - step).bounds(ranges)[0] for low, _, ranges in extents)
            highest = max((high - step).bounds(ranges)[1] for _, high, ranges in extents)
            if highest - lowest // word * word <= abs(pitch):
                return True
        return False


def distribute(function: Function, target: Target, notes: list[str]) -> Function:
    return _Distribute(_Stripe(function, target).run(), target, notes).run()
