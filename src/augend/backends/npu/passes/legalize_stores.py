"""Legalises the stores of engine IR that name no instruction: a user's, and those of other passes.

A user has placed the buffers and ordered the queues. So temporaries go where no buffer is, and an
instruction on another queue is ordered by events that the program does not use.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from itertools import count
from math import inf
from typing import Any

from augend.analysis.dependences import Timeline
from augend.backends.npu.legalize.expressions import Legalizer, is_legal
from augend.backends.npu.passes.edits import Edits
from augend.backends.npu.passes.selection import Selector, summed_axis
from augend.backends.npu.passes.steps import Steps
from augend.check.npu import check_capacity
from augend.errors import CapacityError
from augend.ir import ZERO, Function, Index, Op, Value, Values, Window
from augend.ir.builder import walk_with_ranges
from augend.ir.expressions import Restrictor, sources, tree
from augend.ir.ops import is_elementwise
from augend.ir.rewrite import Rewriter
from augend.ir.verifier import verify
from augend.numerics.integers import round_up
from augend.passes.memory import last_uses
from augend.passes.split import in_2d_blocks, in_blocks
from augend.targets.layout import size_in
from augend.targets.record import Target
from augend.targets.vector_ops import is_bitcast

_PIECES = (1 << 30, 1 << 14, 1 << 12, 1 << 10, 1 << 8, 1 << 5)
"""The elements to take at a time, until the temporaries fit."""
_VECTOR_OPS = ("load", "const", "index", "gather", "acc", "fold", "drain")


def _is_pending(store: Op, target: Target) -> bool:
    """Whether a vector op is still to be legalised. A wrong one is left for the verifier."""
    fabric, attrs = target.fabric, store.attrs
    reaches = next((queue.reaches for queue in fabric.lanes if queue.name == attrs.get("lane")), ())
    if store.name != "store" or not reaches or {"atomic", "phase", "neighbours"} & attrs.keys():
        return False
    ops = tree(store.operands[1])
    functions = [op for op in ops if op.operands and op.name != "load" and not is_bitcast(op)]
    if all(map(is_legal, ops)) and (functions or fabric.is_programmable):
        return False
    if not all(is_elementwise(op) or op.name in _VECTOR_OPS for op in ops):
        return False
    memories = {memory.name: memory.holds for memory in target.memories}
    buffers = store.operands[0], *sources(store.operands[1])
    names = (buffer.op and buffer.op.attrs.get("memory") for buffer in buffers)
    return fabric.is_programmable or all(memories.get(name or "") in reaches for name in names)


class _Stores(Rewriter):
    def __init__(self, function: Function, target: Target, most: int, is_scalar: bool) -> None:
        super().__init__(function)
        self.target, self.legalizer, self.most = target, Legalizer(function, target), most
        self.pending = {op for op in function.body.walk() if _is_pending(op, target)}
        self.is_scalar = is_scalar
        self.owners: dict[Op, str] = {}
        """For each new op of a store in steps, that store's queue."""

    def rewrite(self, op: Op) -> Values:
        if op not in self.pending:
            return self.copy(op)
        builder, (buffer, value) = self.builder, self.mapped(op.operands)
        if self.target.fabric.is_programmable:
            folds = sum(part.name == "fold" for part in tree(value))
            builder.store(buffer, self.legalizer.expression(builder, value, folds), **op.attrs)
        elif op.window.size:
            made = builder.block((), lambda: self._in_pieces(op, buffer, value))
            self.owners |= dict.fromkeys(made.walk(), op.attrs["lane"])
            builder.ops += made.ops
        return ()

    def _in_pieces(self, store: Op, buffer: Value, value: Value) -> None:
        builder, legalizer, shape = self.builder, self.legalizer, store.window.shape
        selector = Selector(
            builder, legalizer.catalogue, store.attrs.get("unit"), store.attrs["lane"]
        )
        value = Restrictor(builder).part(value, Window.whole(value.shape).broadcast(shape))
        value = (legalizer.scalar if self.is_scalar else legalizer.expression)(builder, value)
        value = Restrictor(builder).part(value, Window.whole(value.shape).broadcast(shape))
        fold = next((op for op in tree(value) if op.name == "fold"), None)
        partitions = selector.memory.partitions
        width = min((1, *(fold.operands[1].shape if fold else shape))[-1], self.most)
        height = round_up(self.most // width, partitions or 1)
        steps = Steps(
            selector, width if not fold or summed_axis(fold) else height, lambda op: op.result
        )

        def piece(outer: list[Index], *sides: Any) -> None:
            rank = min(len(shape), 2)
            starts, sizes = sides[::2][2 - rank :], sides[1::2][2 - rank :]
            part = Window.block(shape, (*outer, *starts), sizes)
            where = Restrictor.select(value, store.window, part)
            steps.store((buffer, where), Restrictor(builder).part(value, part))

        def nest(outer: list[Index]) -> None:
            if len(shape) - len(outer) > 2:
                in_blocks(builder, "at", shape[len(outer)], 1, lambda at, _: nest([*outer, at]))
            else:
                matrix = (1, 1, *shape)[-2:]
                in_2d_blocks(builder, matrix, (height, width), lambda *sides: piece(outer, *sides))

        nest([])


def legalize_stores(function: Function, target: Target) -> Function:
    """For generated code, before its memory is planned."""
    stores = _Stores(function, target, _PIECES[0], is_scalar=False)
    return stores.legalizer.finished(stores.run()) if stores.pending else function


def legalize_written(function: Function, target: Target) -> Function:
    """For a user's engine IR. Without room for temporaries, its steps become scalar loops."""
    if target.fabric.is_programmable:
        return legalize_stores(function, target)
    verify(function)
    ways = [(most, False) for most in _PIECES]
    for most, is_scalar in ways + [(_PIECES[0], True)] * bool(target.fabric.timing.scalar_cycles):
        stores = _Stores(function, target, most, is_scalar)
        if not stores.pending:
            return function
        made = stores.run()
        if (places := _addresses(made, stores.owners, target)) is None:
            continue
        edits = _with_handovers(made, stores.owners)
        edits.attrs |= {op: {"address": address} for op, address in places.items()}
        made = edits.run()
        # Other memories may be parts of the vector memory.
        with suppress(*[CapacityError] * bool(places)):
            check_capacity(made, target)
            return made
    store = next(op for op in function.body.walk() if op in stores.pending)
    problem = f"the steps of this op have no room in {target.memory_for('vectors').name}"
    raise CapacityError(store.location.explain(f"{problem}; leave some of it free"))


def _addresses(function: Function, owners: dict[Op, str], target: Target) -> dict[Op, int] | None:
    """For the temporaries, by first fit. Those of stores on different queues share no bytes."""
    memory, timeline = target.memory_for("vectors"), Timeline(function)
    taken = defaultdict[int, list[tuple[int, int, str, float]]](list)
    allocs = [pair for pair in walk_with_ranges(function.body.ops, {}) if pair[0].name == "alloc"]
    for op, ranges in allocs:
        if op not in owners and op.attrs.get("memory") == memory.name:
            start = op.attrs.get("slot", ZERO) * op.attrs.get("pitch", 0) + op.attrs.get(
                "address", 0
            )
            low, high = start.bounds(ranges)
            end = high + size_in(memory, op.result.type)
            taken[op.attrs.get("unit") or 0].append((low, end, "", inf))
    last, places = last_uses(timeline), dict[Op, int]()
    for op in (op for op, _ in allocs if op in owners):
        size, now, address = size_in(memory, op.result.type), timeline.start[op], 0
        others = taken[op.attrs.get("unit") or 0]
        for low, end, owner, until in sorted(others):
            if (owner != owners[op] or until >= now) and low < address + size:
                address = max(address, round_up(end, memory.alignment))
        if address + size > (target.capacity_of(memory) or inf):
            return None
        places[op] = address
        others.append((address, address + size, owners[op], last[op.result]))
    return places


def _with_handovers(function: Function, owners: dict[Op, str]) -> Edits:
    """The user's queue signals another before each step that it runs, and then waits for it."""
    ops, edits = walk_with_ranges(function.body.ops, {}), Edits(function)
    spans = [op.attrs["event"].bounds(ranges) for op, ranges in ops if "event" in op.attrs]
    free = (Index(n) for n in count() if not any(low <= n <= high for low, high in spans))
    events = defaultdict[tuple[str, ...], Index](lambda: next(free))
    for op in (op for op in function.body.walk() if op.name == "store" and op in owners):
        own, other, unit = owners[op], op.attrs["lane"], op.attrs.get("unit")
        for new, source, to in [(edits.before, own, other), (edits.after, other, own)] * (
            own != other
        ):
            event = events[own, source, to]
            new[op].append(edits.new_op("signal", lane=source, to=to, event=event, unit=unit))
            new[op].append(edits.new_op("wait", lane=to, source=source, event=event, unit=unit))
    return edits
