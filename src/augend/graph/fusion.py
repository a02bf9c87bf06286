"""Decides which of a graph's values are held in memory.

Each gets a buffer and a store. A fused group is then a store with all that it computes from loads,
or a `rows` op. A value that is not held is computed again by each group that uses it.
"""

from __future__ import annotations

from itertools import islice
from math import prod

from augend.analysis.dependences import is_cheap, is_slow
from augend.graph.groups import Group, Region, followers, product_groups, row_regions
from augend.ir import Function, Op, Value, Values
from augend.ir.expressions import producer, tree, users_of
from augend.ir.ops import is_elementwise, is_product, is_routine
from augend.ir.rewrite import Rewriter
from augend.ir.scalar import identity
from augend.ir.sizes import most, typical
from augend.numerics import orders
from augend.numerics.dtypes import i64
from augend.targets.vector_ops import rough_steps

_NEAR = 32
"""So many ops after a value, its users are taken not to meet again."""
_FEW_COPIES = 16


def reduces_in_loops(op: Op) -> bool:
    """Whether it is a reduction with a kernel of its own, rather than part of an expression."""
    if op.name != "reduce" or not op.attrs.get("at_once"):
        return op.name == "reduce"
    shape = op.operands[0].shape
    return len(shape) != 2 and most(prod(shape[: len(op.attrs["axes"])])) > orders.MOST_WRITTEN_OUT


def _is_held(value: Value) -> bool:
    return producer(value).made_by("load") is not None


def _cuts(graph: Function, most_steps: int) -> set[Op]:
    """The ops with which an elementwise expression reaches this many steps."""
    cuts, fused = set[Op](), dict[Value, set[Op]]()
    for op in (op for op in graph.body.ops if is_elementwise(op) or op.name == "view"):
        own = {op} if op.operands and op.name != "view" else set()
        own = own.union(*(fused.get(value, ()) for value in op.operands))
        if sum(map(rough_steps, own)) >= most_steps:
            cuts.add(op)
        else:
            fused[op.result] = own
    return cuts


class _Fuse(Rewriter):
    def __init__(
        self, graph: Function, regions: list[Region], spreads_first: bool, cuts: set[Op]
    ) -> None:
        super().__init__(graph)
        self.spreads_first, self.cuts = spreads_first, cuts
        self.users, self.order = users_of(graph), {op: n for n, op in enumerate(graph.body.ops)}
        self.last_store = {op.operands[0]: n for op, n in self.order.items() if op.name == "store"}
        self.grouped = {op for region in regions for op in region.ops}
        groups = product_groups(graph, self.grouped | cuts)
        self.grouped.update(op for group in groups for op in group.ops)
        # A group is emitted at its last op, by which all its operands are there.
        self.regions = {region.ops[-1]: region for region in regions}
        self.groups = {group.ops[-1]: group for group in groups}

    def rewrite(self, op: Op) -> Values | None:
        if op in self.regions:
            self._rows(self.regions[op])
        elif op in self.groups:
            self._product(self.groups[op])
        elif op.name == "store":
            self.copy(op)
        elif op.name == "reduce" and op not in self.grouped:
            self._reduction(op)
        elif op not in self.grouped:
            self._other(op)
        return None

    def _new_buffer(self, value: Value) -> Value:
        return self.builder.emit("alloc", dtype=value.dtype, shape=value.shape)

    def _hold(self, value: Value) -> None:
        if not _is_held(self.new[value]):
            self.new[value] = self.builder.spill(self.new[value])

    def _held_beneath_views(self, tile: Value) -> Value:
        if view := tile.made_by("view"):
            return self.builder.view(self._held_beneath_views(view.operands[0]), view.window)
        return tile if tile.made_by("load", "const") else self.builder.spill(tile)

    def _hold_for_attention(self, op: Op) -> None:
        """Its operands are read for each block, unless a mask has an element for every score."""
        scores = typical(prod(op.result.shape[:-1]) * op.operands[1].shape[-1])
        for place, value in enumerate(op.operands):
            # A cache that auto-cast rounds is rounded as it is read, and never copied.
            steps = {part.name for part in tree(self.new[value])}
            if "trailing" in op.attrs and place and steps <= {"load", "view", "cast"}:
                continue
            if place < 3 or typical(prod(producer(self.new[value]).shape)) < scores:
                self.new[value] = self._held_beneath_views(self.new[value])

    def _rows(self, region: Region) -> None:
        builder, buffers = self.builder, {v: self._new_buffer(v) for v in region.outputs}
        inside = {op.result for op in region.ops}
        for op in region.ops:
            for value in (v for v in op.operands if v not in inside):
                if self._is_slow_to_spread(value, op):
                    self._hold(value)

        def steps() -> None:
            for op in region.ops:
                builder.location = op.location
                (self.new[op.result],) = self.copy(op)
                if op.result in buffers:
                    builder.store(buffers[op.result], self.new[op.result])

        builder.region("rows", steps)
        self.new |= {value: builder.load(buffer) for value, buffer in buffers.items()}

    def _product(self, group: Group) -> None:
        """The epilogue's views move to its other operands and to its store's window."""
        builder, (product, *epilogue) = self.builder, group.ops
        builder.location = product.location
        if product.name == "conv":
            self._hold(product.operands[1])  # Each pixel is read for every tap.
        elif product.name == "attention":
            self._hold_for_attention(product)
        for op in epilogue:
            for value in (v for v in op.operands if v not in group.back):
                if self._is_costly_to_spread(value, op):
                    self._hold(value)
        (self.new[product.result],) = self.copy(product)
        for op in epilogue:
            operands = [
                self.new[value]
                if value in group.back or not (window := group.side_window(value, op))
                else builder.view(self.new[value], window)
                for value in op.operands
            ]
            builder.location = op.location
            is_view = op.name == "view"
            self.new[op.result] = operands[0] if is_view else builder.repeat(op, operands).result
        builder.location, buffer = product.location, self._new_buffer(group.result)
        builder.store(buffer, self.new[group.result], group.back[group.result])
        self.new[group.result] = builder.load(buffer)

    def _reduction(self, op: Op) -> None:
        terms, result = op.operands[0], op.result
        if 0 in terms.shape:
            start = identity(op.attrs["fn"], result.dtype)
            self.new[result] = self.builder.const(start, result.dtype, result.shape)
        elif terms.shape == result.shape and not op.attrs.get("at_once"):
            self.new[result] = tile = self.new[terms]
            if op.attrs["fn"] == "add" and tile.dtype.is_float:  # A sum starts from +0.
                zero = self.builder.const(0, tile.dtype)
                self.new[result] = self.builder.emit("map", tile, zero, fn="add")
        else:
            (self.new[result],) = self.copy(op)
            if reduces_in_loops(op):
                self._hold(result)
        if len(self.users[result]) > 1:
            self._hold(result)

    def _other(self, op: Op) -> None:
        is_stored = op.name in ("pad", "concat", "lookup") or is_routine(op)
        for value in () if is_stored or op.name == "load" else op.operands:
            if self._is_repeated(value, op):
                self._hold(value)
        if op.name == "view":
            self.new[op.result] = self.builder.view(self.new[op.operands[0]], op.window)
            return
        (tile,) = (self.new[op.result],) = self.copy(op)
        # The groups that use a load repeat it, perhaps after a store has changed its tensor.
        may_change = op.name == "load" and self.last_store.get(op.operands[0], 0) > self.order[op]
        is_needed = is_stored or may_change or op in self.cuts
        if is_needed or (self._is_computed_twice(op) and not is_cheap(tile)):
            self.new[op.result] = self.builder.spill(tile)

    def _is_repeated(self, value: Value, user: Op) -> bool:
        """Whether `user` would compute elements of `value` too many times."""
        tile, is_view = self.new[value], user.name == "view"
        if 1 < typical(prod(value.shape)) < typical(prod(user.result.shape)) and any(
            map(is_slow, tree(tile))
        ):
            return True
        if self._is_costly_to_spread(value, user) or (is_view and user.window.may_overlap):
            return True
        # Each of several products would, such as those of a query, a key and a value.
        if is_view and sum(map(is_product, self.users[user.result])) > 1 and not is_cheap(tile):
            return True
        # Each view computes its source again, so shared views of views would multiply the work.
        is_shared = is_view and len(self.users[value]) > 1
        return is_shared and any(op.name == "view" and not _is_held(op.result) for op in tree(tile))

    def _is_costly_to_spread(self, value: Value, user: Op) -> bool:
        """Whether `user` broadcasts a value that a vector unit would be slow to compute again."""
        return self.spreads_first and self._is_slow_to_spread(value, user)

    def _is_slow_to_spread(self, value: Value, user: Op) -> bool:
        if typical(prod(value.shape)) * _FEW_COPIES > typical(prod(user.result.shape)):
            return False
        steps = (op for op in tree(self.new[value]) if is_elementwise(op))
        return any(is_slow(op) or op.operands[0].dtype is i64 for op in steps)

    def _is_computed_twice(self, op: Op) -> bool:
        """Whether its users fail to meet again in one expression, in which they would share it."""
        waiting = set(self.users[op.result])
        if len(waiting) < 2:
            return False
        for follower in islice(followers(op, self.users, self.order), _NEAR):
            if not is_elementwise(follower):
                break
            waiting.remove(follower)
            if not waiting:
                return False
            waiting.update(self.users[follower.result])
        return True


def fuse(
    graph: Function,
    row_cache_bytes: int | None = None,
    spreads_first: bool = False,
    most_steps: int | None = None,
) -> Function:
    """Steps along rows are fused only if a cache of `row_cache_bytes` is there to hold the rows.

    With `spreads_first`, the target broadcasts an expression's loads and then computes it all.
    With `most_steps`, an expression is held once it has that many.
    """
    regions = row_regions(graph, row_cache_bytes) if row_cache_bytes else []
    cuts = _cuts(graph, most_steps) if most_steps else set()
    return _Fuse(graph, regions, spreads_first, cuts).run()
