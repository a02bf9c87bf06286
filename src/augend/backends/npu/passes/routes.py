"""Turns each store into instructions on queues, and stages its operands along the routes."""

from __future__ import annotations

from collections import Counter
from typing import Unpack

from augend.analysis.dependences import Timeline
from augend.analysis.stages import stages
from augend.backends.npu.legalize.expressions import Legalizer
from augend.backends.npu.passes.holding import Holder
from augend.backends.npu.passes.long_runs import in_long_runs
from augend.backends.npu.passes.lookups import look_up
from augend.backends.npu.passes.memory_budget import (
    MemoryBudget,
    budget_for,
    is_in_transit,
    lives_on_chip,
    most_held,
)
from augend.backends.npu.passes.moves import Mover, end_of, is_on_chip, memory_of
from augend.backends.npu.passes.offsets import copy_at_offset
from augend.backends.npu.passes.panels import fetched_by
from augend.backends.npu.passes.products import ProductJob, Staging
from augend.backends.npu.passes.vectors import VectorJob
from augend.ir import Attrs, Function, Op, Value, Values, Window
from augend.ir.expressions import sources
from augend.passes.split import product_of
from augend.targets.paths import can_leave
from augend.targets.record import Target


class _Route(Holder):
    def __init__(self, function: Function, target: Target, usable: float) -> None:
        super().__init__(function, target, usable)
        self.legalizer = Legalizer(function, target)
        self.timeline = timeline = Timeline(function)
        lives = lives_on_chip(timeline, target)
        self.budgets: dict[Op, MemoryBudget] = {}
        for stage in stages(function.body):
            span = timeline.start[stage[0]], timeline.end[stage[-1]]
            kept = Counter({name: most_held(own, *span) for name, own in lives.items()})
            budget = budget_for(stage, target, kept, usable, self.holdings.get(stage[0]))
            self.budgets.update((op, budget) for top in stage for op in top.walk())

    def rewrite(self, op: Op) -> Values:
        if op.name == "alloc" and self._is_held(op):
            return self.copy(op, resident=op.attrs.get("resident", 1))
        if op.name != "store":
            return self.copy(op)
        (buffer, value), budget = self.mapped(op.operands), self.budgets[op]
        mover = Mover(self.builder, self.target, budget.is_spread)

        def compute(buffer: Value, tile: Value, /, **attrs: Unpack[Attrs]) -> None:
            attrs.setdefault("window", Window.whole(buffer.shape))
            VectorJob(mover, budget, self.legalizer, buffer, tile, attrs).emit()

        if mma := product_of(value):
            staging = Staging(mover, mma, budget.scopes)
            ProductJob(staging, op, buffer, budget.depths[op]).emit(compute)
        elif value.made_by("lookup"):
            look_up(mover, budget.vectors, buffer, value, op.window)
        elif value.made_by("dynamic_slice", "dynamic_update"):
            copy_at_offset(mover, budget.vectors, compute, buffer, value, op.window)
        elif is_on_chip(buffer) and self._only_a_move_fills(buffer, value, mover):
            mover.move(buffer, value, **op.attrs)
        elif self._is_a_move(op, mover, budget):
            mover.send(value, buffer, Window.whole(value.shape), **op.attrs)
        elif (
            budget.depths
            or is_on_chip(buffer)
            or not in_long_runs(
                mover,
                budget.vectors,
                value,
                op.window,
                lambda tile, window: compute(buffer, tile, **op.attrs | {"window": window}),
            )
        ):
            compute(buffer, value, **op.attrs)
        return ()

    def _only_a_move_fills(self, buffer: Value, value: Value, mover: Mover) -> bool:
        """Whether no vector op reaches the buffer, or it holds an operand that a DMA converts, or
        lays out for a core that is fed directly."""
        memory, load = memory_of(self.target, buffer), fetched_by(value)
        if load and memory.holds == "right" and load.result.dtype.is_integer:
            route = self.target.fabric.route(memory_of(self.target, load.operands[0]), memory)
            is_ring = buffer.op is not None and "ring" in buffer.op.attrs
            is_whole = load.window.shape == buffer.shape[is_ring:]
            is_plain = is_whole and load.window.strided()[1][-1] == 1
            if route and is_plain and (load.result.dtype, value.dtype) in route.casts:
                return True
            is_direct = self.target.fabric.dmas and mover.inward("right") == [memory]
            if is_direct and is_whole and value is load.result:
                return mover.can_fetch(load, buffer)
        return not self.target.fabric.reaches(memory)

    def _is_held(self, alloc: Op) -> bool:
        is_a_sum = memory_of(self.target, alloc.result).holds == "accumulators"
        return is_on_chip(alloc.result) and not (is_a_sum or is_in_transit(alloc, self.timeline))

    def _is_a_move(self, store: Op, mover: Mover, budget: MemoryBudget) -> bool:
        """Whether a sum can go straight from its memory to where it is stored."""
        buffer, value = self.mapped(store.operands)
        memory, load = self.target.memory_for("accumulators"), value.made_by("load")
        is_a_sum = any(memory_of(self.target, x) == memory for x in sources(value))
        if not is_a_sum or is_on_chip(buffer) or not can_leave(self.target, memory):
            return False
        if not self.target.fabric.reaches(memory):
            return True
        if load is None or value.shape != store.window.shape:
            return False
        source = end_of(self.target, load.operands[0], load.window)
        fits = value.type.nbytes <= budget.gathered or not mover.outward(source.memory)
        return fits and mover.can_send(source, buffer, store.window)


def route_to_queues(function: Function, target: Target, usable: float) -> Function:
    route = _Route(function, target, usable)
    return route.legalizer.finished(route.run())
