"""What the NPU back ends share: sums stay in the matrix unit, and queues move tiles to it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from augend.backends.backend import Backend, PassRunner
from augend.backends.instructions import check_products, choose
from augend.backends.npu.estimate.clocks import queue_times, times_of
from augend.backends.npu.passes.corrections import separate_corrections
from augend.backends.npu.passes.edits import Edits
from augend.backends.npu.passes.fit_accumulators import fit_accumulators
from augend.backends.npu.passes.integer_operands import convert_operands
from augend.backends.npu.passes.legalize_stores import legalize_written
from augend.backends.npu.passes.nested_loops import lift_parallel_loops
from augend.backends.npu.passes.note_ranges import note_ranges
from augend.backends.npu.passes.place_accumulators import place_accumulators
from augend.backends.npu.passes.sharing import share_tiles
from augend.backends.npu.passes.split_terms import split_terms
from augend.backends.npu.passes.synchronize import phases_to_events, without_flags
from augend.backends.npu.plan import Plan
from augend.check.engine import Verified, verify_engine
from augend.check.npu import check_capacity
from augend.check.npu.program import Program
from augend.check.phases import has_written_phases
from augend.errors import CapacityError, UnsupportedError
from augend.ir import Function, Op
from augend.passes.bufferize import carry_in_memory, materialize
from augend.passes.reductions import expand_reductions
from augend.targets.record import Target

_BUDGETS = (1, 3 / 4, 1 / 2, 1 / 4, 1 / 8)
"""Memory is shared out before addresses are given. If these do not fit, the budget shrinks."""


def _with_zero_points(function: Function) -> list[Op]:
    return [op for op in function.body.walk() if op.name == "mma" and op.operands[3:]]


def _strategies(function: Function, target: Target) -> dict[str, int | None]:
    """The record's strategies for zero points: by name, the width of operands that each prefers.

    Narrow operands are multiplied raw and corrected afterwards. Widened ones can have their zero
    points subtracted first. Each strategy gives a plan, and the quickest wins.
    """
    products = _with_zero_points(function)
    widths = sorted({unit.a.bits for unit in target.instructions if unit.acc.is_integer})
    plans: dict[tuple[str, ...], int] = {}
    for bits in widths:
        plans.setdefault(tuple(choose(op, target, bits).instruction.name for op in products), bits)
    if len(plans) < 2:
        return {"default": None}
    narrowest, *wider = plans.values()
    return {f"raw {narrowest}-bit": narrowest, **{f"widened to {n}-bit": n for n in wider}}


def pick_instructions(function: Function, target: Target, bits: int | None) -> Function:
    if bits is None:
        return function
    edits = Edits(function)
    for op in _with_zero_points(function):
        edits.attrs[op] = {"instruction": choose(op, target, bits).instruction.name}
    return edits.run()


class NpuBackend(Backend[Plan]):
    @abstractmethod
    def legalize(self, then: PassRunner) -> None:
        """Rewrites the ops that this kind of core lacks."""

    @abstractmethod
    def across_cores(self, then: PassRunner, notes: list[str]) -> None:
        """Places the copies of operands, and gives each core its part of the work."""

    @abstractmethod
    def within_core(self, then: PassRunner, budget: float) -> None:
        """Plans a core's moves and synchronisation, for this share of its memories."""

    def check_source(self, source: Function) -> None:
        # Only the protocol checker knows in what order the queues of engine IR run.
        if source.level != "engine":
            super().check_source(source)

    def to_engine(self, then: PassRunner, bits: int | None, notes: list[str]) -> Program:
        """One plan, which prefers instructions whose operands have `bits`."""
        target = self.target
        then(pick_instructions, target, bits)
        then(split_terms, target, notes)
        then(lift_parallel_loops, target, notes)
        then(fit_accumulators, target, notes)
        then(separate_corrections, target)
        then(convert_operands, target)
        then(place_accumulators, target)
        then(expand_reductions, target.fabric.is_programmable)
        then(carry_in_memory)
        then(share_tiles, target)
        then(materialize)
        self.across_cores(then, notes)
        distributed, refusals = then.function, []
        for budget in _BUDGETS:
            then.function = distributed
            try:
                self.within_core(then, budget)
                return check_capacity(then.function, target)
            except CapacityError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def lower(self, then: PassRunner, phases: bool) -> tuple[Verified, Sequence[Plan]]:
        self.legalize(then)
        if then.function.level == "engine":
            then(legalize_written, self.target)
        else:
            then(note_ranges)
        function, target = then.function, self.target
        if function.level == "engine":
            function = function if phases else phases_to_events(function, target)
            plans = [Plan("default", function, [])]
        else:
            plans = self._ranked_plans(then, phases)
        best, engine = plans[0], verify_engine(plans[0].function, target, self.verify)
        assert engine.findings is not None
        best.times = best.times or queue_times(engine.findings.skeleton, may_stall=not self.verify)
        return engine, plans

    def _ranked_plans(self, then: PassRunner, phases: bool) -> list[Plan]:
        """One for each strategy that fits, with the quickest by the estimate first."""
        function, target = then.function, self.target
        check_products(function, target)
        planner = self if phases else replace(self, target=without_flags(target))
        wanted, plans, refusals = _strategies(function, target), [], []
        for name, bits in wanted.items():
            try:
                runner, notes = replace(then, function=function), list[str]()
                decoded = planner.to_engine(runner, bits, notes)
                plan = Plan(name, decoded.function, notes, decoded=decoded)
                if len(wanted) > 1:
                    plan.times = times_of(plan.function, target, has_written_phases(function))
                plans.append(plan)
            except (CapacityError, UnsupportedError) as refusal:
                refusals.append((name, refusal))
        if not plans:
            raise refusals[0][1]
        plans.sort(key=lambda plan: plan.times.cycles if plan.times else inf)
        plans[0].notes += [f"there is no {name} plan: {refusal}" for name, refusal in refusals]
        return plans
