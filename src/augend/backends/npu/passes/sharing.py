"""Computes once a tile that several stores use, and joins a product's epilogue to its drain."""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from itertools import pairwise
from math import prod

from augend.analysis.dependences import Timeline, is_cheap
from augend.backends.npu.passes.moves import memory_of, stores_in
from augend.ir import Function, Op, Value, Values, Window
from augend.ir.expressions import Restrictor, all_blocks, sources, tree
from augend.ir.ops import is_elementwise
from augend.ir.rewrite import Rewriter, replace_ops
from augend.passes.memory import buffers_of
from augend.passes.split import product_of
from augend.targets.record import Fabric, Target
from augend.targets.vector_ops import entries_for


def _shared(function: Function, fabric: Fabric) -> set[Op]:
    """In a loop, the steps whose results two stores would each compute.

    Some steps also get a store so that they need not wait until a later product has finished: a
    fold, whose terms would have to be kept, and a column's function on another engine.
    """
    timeline, held = Timeline(function), set[Op]()
    products = [timeline.start[op] for op in timeline.start if op.name == "mma"]
    roots: dict[Value, set[Op]] = defaultdict(set)
    for op in reversed(timeline.start):
        own = {op} if op.name in ("store", "copy") else roots[op.result] if op.results else set()
        if op.name == "view" and op.window.size < prod(op.operands[0].shape):
            continue
        is_fold = op.name == "drain" and op.operands[0].made_by("fold") is not None
        is_map = op.name == "map" and bool(timeline.around[op])
        is_held = len(own) > 1 and (is_fold or is_map)
        is_held = is_held and not (fabric.is_programmable and is_cheap(op.result))
        if is_fold or (is_map and op.result.shape[1:] == (1,) and _is_handed_over(op, fabric)):
            last = max((timeline.start[root] for root in own), default=0)
            is_held |= bisect(products, timeline.start[op]) < bisect(products, last)
        if is_held and timeline.around[op] and sources(op.result):
            held.add(op)
            own = {op}
        for operand in op.operands if op.name != "load" else ():
            roots[operand] |= own
    return held


def _is_handed_over(op: Op, fabric: Fabric) -> bool:
    return op.result.dtype.is_float and any(entry.lane for entry in entries_for(op, fabric)[:1])


def share_tiles(function: Function, target: Target) -> Function:
    """Workers would have to pass such a tile through memory, so they compute it again."""
    if target.fabric.has_workers:
        return function

    def held(old: Rewriter, op: Op) -> Values:
        return [old.builder.spill(*old.copy(op))]

    return replace_ops(function, _shared(function, target.fabric).__contains__, held)


class _Epilogues(Rewriter):
    """A buffer into which sums are only drained gives way to its one reader, block by block."""

    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.target, self.timeline = target, Timeline(function)
        self.users: dict[Value, list[Op]] = defaultdict(list)
        for store in stores_in(function.body.ops):
            for buffer in buffers_of(store):
                self.users[buffer].append(store)
        self.reader_of: dict[Value, Op] = {}
        for block in all_blocks(function.body):
            for buffer in (op.result for op in block.ops if op.name == "alloc"):
                if len(self.users[buffer]) < 2:
                    continue
                reader = self.users[buffer][-1]
                is_free = reader in block.ops and reader not in self.reader_of.values()
                if is_free and self._can_join(buffer, reader):
                    self.reader_of[buffer] = reader
        self.joined = set(self.reader_of.values())

    def _is_a_sum(self, buffer: Value) -> bool:
        return memory_of(self.target, buffer).holds == "accumulators"

    def _is_a_drain(self, store: Op, buffer: Value) -> bool:
        value, read = store.operands[1], sources(store.operands[1])
        is_block = store.window == Window.block(buffer.shape, store.window.starts, value.shape)
        is_plain = store.attrs.keys() == {"window"} and not product_of(value)
        is_sum = bool(read) and all(map(self._is_a_sum, read))
        return store.operands[0] is buffer and is_block and is_plain and is_sum

    def _can_join(self, buffer: Value, reader: Op) -> bool:
        *drains, _ = self.users[buffer]
        (target, value), start, whole = (
            reader.operands,
            self.timeline.start,
            Window.whole(buffer.shape),
        )
        if not all(self._is_a_drain(store, buffer) for store in drains):
            return False
        ops = tree(value)
        is_plain = all(is_elementwise(op) or op.name in ("load", "const", "index") for op in ops)
        is_aligned = all(op.window == whole for op in ops if op.operands[:1] == (buffer,))
        is_whole = value.shape == reader.window.shape == buffer.shape and len(buffer.shape) == 2
        if not (is_plain and is_aligned and is_whole) or reader.attrs.keys() != {"window"}:
            return False
        # Where a move is slow to start, one for the whole buffer beats one for each block.
        moves = any(x.op is None or not self.timeline.around[x.op] for x in buffers_of(reader))
        if moves and self.target.memory_for("vectors").partitions and drains[0].window != whole:
            return False
        # The blocks cover the buffer once, or else a later drain would overwrite an earlier one.
        assert buffer.op is not None
        first, others = start[buffer.op], buffers_of(reader) - {buffer}
        is_late = any(x.op and start[x.op] > first for x in sources(value) - {buffer})
        between = (op for x in others for op in self.users[x] if first < start[op] < start[reader])
        is_touched = any(op.operands[0] in others or target in buffers_of(op) for op in between)
        is_own = target is not buffer and not any(map(self._is_a_sum, others))
        return is_own and not is_late and not is_touched and self._covers_once(buffer, drains)

    def _covers_once(self, buffer: Value, drains: list[Op]) -> bool:
        assert buffer.op is not None
        depth, total = len(self.timeline.around[buffer.op]), 0
        for store in drains:
            points: list[dict[str, int]] = [{}]
            for op, inner in _levels(self.timeline, store, depth):
                names = {name for index in op.own_indices() for name in index.variables()}
                if points and not names <= points[0].keys():
                    return False
                if op.name == "for":
                    points = [at for outer in points for at in op.iterations(outer)]
                else:
                    holds = inner in op.blocks[0].ops
                    condition = op.attrs["condition"]
                    points = [at for at in points if bool(condition.evaluate(at)) == holds]
            total += len(points) * store.window.size
        return total == prod(buffer.shape)

    def rewrite(self, op: Op) -> Values:
        if op.name == "alloc":
            if op.result in self.new:
                return [self.new[op.result]]
            reader = self.reader_of.get(op.result)
            if reader and reader.operands[0] not in self.new and (later := reader.operands[0].op):
                (self.new[later.result],) = self.copy(later)
        if op in self.joined:
            return ()
        if op.name != "store" or (reader := self.reader_of.get(op.operands[0])) is None:
            return self.copy(op)
        builder, (drained, sums) = self.builder, (op.operands[0], self.new[op.operands[1]])
        made: dict[Value, Value] = {}
        for part in tree(reader.operands[1]):
            builder.location = part.location
            operands = (made.get(x) or self.new[x] for x in part.operands)
            made[part.result] = builder.repeat(part, list(operands)).result
        block = Restrictor(builder).part(made[reader.operands[1]], op.window)
        new, done = self.new[drained], dict[Value, Value]()
        for part in tree(block):
            builder.location = part.location
            operands = (done.get(x, x) for x in part.operands)
            is_drained = part.operands[:1] == (new,)
            done[part.result] = sums if is_drained else builder.repeat(part, list(operands)).result
        builder.location = reader.location
        where = Restrictor.select(block, reader.window, op.window)
        builder.store(self.new[reader.operands[0]], done[block], where)
        return ()


def _levels(timeline: Timeline, op: Op, depth: int) -> list[tuple[Op, Op]]:
    """Each loop or branch around an op from this depth on, with what it holds of them."""
    path = (*timeline.around[op], op)[depth:]
    return list(pairwise(path))


def join_epilogues(function: Function, target: Target) -> Function:
    """For a vector unit that reads the accumulators, and so can finish a sum as it drains it."""
    if not target.fabric.reaches(target.memory_for("accumulators")):
        return function
    epilogues = _Epilogues(function, target)
    return epilogues.run() if epilogues.joined else function
