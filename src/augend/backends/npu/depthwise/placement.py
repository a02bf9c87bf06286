"""Puts the scratch that a kernel has sized for the chip there, and deals its blocks to the units.

A tap reads other rows than it writes, so the units of a core cannot share a block's rows. They take
adjacent steps of the parallel loop instead.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from augend.backends.npu.depthwise.blocks import paired_axis
from augend.ir import Function, Index, Op, Span, Values, Window
from augend.ir.grid import trip_counts
from augend.ir.rewrite import Rewriter
from augend.numerics.integers import ceil_div
from augend.targets.record import Target


def _asks_for_the_chip(op: Op) -> bool:
    return "resident" in op.attrs and "memory" not in op.attrs


class _Place(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.memory, self.unit = target.memory_for("vectors"), 0
        self.indices: dict[str, Index] = {}
        """The step that the current unit takes, in terms of the new loop's index."""

    def rewrite(self, op: Op) -> Values:
        if _asks_for_the_chip(op):
            return self.copy(op, memory=self.memory.name, unit=self.unit)
        is_outermost = op.attrs.get("parallel") and not self.builder.ranges
        if is_outermost and self.memory.units > 1 and any(map(_asks_for_the_chip, op.walk())):
            return self._dealt(op)
        indexed = op.attrs.items() if self.indices else ()
        return self.copy(op, **{key: self._shifted(attr) for key, attr in indexed})

    def _shifted(self, attr: Any) -> Any:
        if isinstance(attr, Window):
            return attr.map_starts(self._shifted)
        if isinstance(attr, Span):
            return Span(attr.name, self._shifted(attr.start), self._shifted(attr.stop))
        if type(attr) is tuple:
            return tuple(map(self._shifted, attr))
        return attr.substitute(self.indices) if isinstance(attr, Index) else attr

    def _dealt(self, loop: Op) -> Values:
        builder, units, counts = self.builder, self.memory.units, trip_counts(loop)
        spans, axis = list(loop.spans), paired_axis(counts, units)
        name, first, stop = spans[axis]
        spans[axis] = Span.of(name, 0, ceil_div(counts[axis], units))

        def on_units() -> None:
            for unit in range(units):
                step = first + Index.of(name) * units + unit
                self.unit, self.indices = unit, {name: step}
                builder.branch(step.less(stop), partial(self.block, loop.blocks[0], ()), list)
            self.unit, self.indices = 0, {}

        return builder.loop(spans, (), lambda _: builder.region("job", on_units), parallel=True)


def place_blocks(function: Function, target: Target) -> Function:
    is_needed = any(map(_asks_for_the_chip, function.body.walk()))
    return _Place(function, target).run() if is_needed else function
