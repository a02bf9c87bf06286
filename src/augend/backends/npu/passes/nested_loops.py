"""Brings a parallel loop out of the sequential loops around it, so that the cores can share it.

If each of its iterations depends only on its own earlier steps, the loops are interchanged.
Otherwise the cores must meet at every step. A barrier cannot stand in a loop, so that is unrolled.
"""

from __future__ import annotations

from dataclasses import replace
from math import prod

from augend.analysis.stripes import overlaps
from augend.backends.instructions import choose
from augend.backends.npu.block_model import setup_cycles
from augend.ir import Block, Function, Op, Ranges, Span, Values
from augend.ir.builder import loop_ranges, walk_with_ranges
from augend.ir.index import variables
from augend.ir.ops import OPS, terms_of
from augend.ir.rewrite import Rewriter
from augend.targets.record import Target

_MOST_STAGES = 64
"""Each costs as much to compile as a layer."""
_BYTES_A_CYCLE = 32
"""About what one core moves."""


def _is_sequential(op: Op) -> bool:
    return op.name == "for" and not op.attrs.get("parallel")


def _runs(ranges: Ranges) -> int:
    return prod(last + 1 - first for first, last in ranges.values())


def _parallel_loops(op: Op, ranges: Ranges) -> list[tuple[Op, Ranges]]:
    """The outermost of those in `op`, with the ranges around each."""
    found = [pair for pair in walk_with_ranges([op], ranges) if pair[0].attrs.get("parallel")]
    inner = {part for loop, _ in found for part in loop.walk()[1:]}
    return [(loop, around) for loop, around in found if loop not in inner]


def _interchanged(loop: Op) -> Op | None:
    """The same work with the parallel loop outermost, if that is the only thing in the others."""
    if not _is_sequential(loop):
        return loop if loop.attrs.get("parallel") else None
    *before, last = loop.blocks[0].ops
    if loop.results or any(op.blocks or OPS[op.name].kind == "write" for op in before):
        return None
    if any(op.name in ("alloc", "acc") for op in before) or not (inner := _interchanged(last)):
        return None
    if loop.spans[0].name in variables(*inner.own_indices()):
        return None
    steps = replace(loop, blocks=(Block((), (*before, *inner.blocks[0].ops), ()),))
    return replace(inner, blocks=(Block((), (steps,), ()),))


class _Lift(Rewriter):
    def __init__(self, function: Function, target: Target, notes: list[str]) -> None:
        super().__init__(function)
        self.target, self.notes = target, notes

    def rewrite(self, op: Op) -> Values:
        builder = self.builder
        if builder.around or not _is_sequential(op):
            return self.copy(op)
        loops = _parallel_loops(op, builder.ranges)
        saved = sum(self._cycles_saved(*pair) for pair in loops)
        is_open = any(value.type.kind == "acc" for value in op.results)
        if is_open or saved <= self._stage_cycles():
            return self.copy(op)
        if (swapped := _interchanged(op)) and not any(overlaps(swapped, builder.ranges)):
            return self.copy(swapped)
        stages = sum(_runs(around) for _, around in loops)
        if saved <= stages * self._stage_cycles():
            return self.copy(op)
        if stages > _MOST_STAGES:
            self.notes.append(
                f"{op.location}: the parallel loops in this loop run on one core, because the "
                f"cores would have to meet {stages} times and a plan has room for {_MOST_STAGES}"
            )
            return self.copy(op)
        return self._unrolled(op)

    def _unrolled(self, loop: Op) -> Values:
        builder, (span,), carried = self.builder, loop.spans, self.mapped(loop.operands)
        for step in range(
            builder.simplify(span.start).constant, builder.simplify(span.stop).constant
        ):
            with builder.within(loop_ranges([Span.of(span.name, step, step + 1)], builder.ranges)):
                carried = list(self.block(loop.blocks[0], carried))
        return carried

    def _stage_cycles(self) -> float:
        fabric = self.target.fabric
        return 2 * fabric.timing.barrier_cycles + setup_cycles(self.target, fabric.columns)

    def _cycles_saved(self, loop: Op, around: Ranges) -> float:
        """About how much sooner all runs of a loop end on all the cores than on one."""
        fabric, cycles = self.target.fabric, 0.0
        for op, ranges in walk_with_ranges([loop], around):
            if op.name in ("load", "store"):
                size = op.window.size * op.operands[0].dtype.itemsize
                cycles += _runs(ranges) * size / _BYTES_A_CYCLE
            elif op.name == "mma" and terms_of(op):
                rate = choose(op, self.target).instruction.products_per_cycle * fabric.workers
                cycles += _runs(ranges) * prod(op.result.shape) * terms_of(op) / rate
        iterations = _runs(loop_ranges(loop.spans, around)) // max(_runs(around), 1)
        return cycles * (1 - 1 / max(min(iterations, fabric.cores), 1))


def lift_parallel_loops(function: Function, target: Target, notes: list[str]) -> Function:
    nests = (op for op in function.body.ops if _is_sequential(op))
    if not any(part.attrs.get("parallel") for nest in nests for part in nest.walk()):
        return function
    return _Lift(function, target, notes).run()
