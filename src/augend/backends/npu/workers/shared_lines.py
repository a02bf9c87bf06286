"""Stores of which two workers, or two cores, would write the same cache line.

Such a store can pass the caches by, at a high price for each element. Of a long run only the ends
need to, since only they can share a line with another core's. Within a core, the workers take turns
at the lines that they share: each writes half of its part, and the other half after a barrier.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set
from math import prod
from typing import NamedTuple

from augend.analysis.dependences import Timeline
from augend.analysis.stripes import keeps_to_stripes
from augend.backends.npu.passes.edits import Edits
from augend.backends.npu.passes.moves import memory_of, slice_of
from augend.backends.npu.workers.cache_lines import UNCACHED_CYCLES, cut, starts_lines
from augend.ir import Function, Index, Op, Ranges, Shape, Value, Window
from augend.ir.builder import walk_with_ranges
from augend.ir.window import Axis
from augend.numerics.integers import ceil_div
from augend.targets.record import Target

_Stores = Sequence[tuple[Op, Ranges]]
_LOOP_CYCLES = 500
"""For another loop over workers, with its barrier."""


def _has_own_lines(loop: Op, outer: Ranges, stores: _Stores, per_line: int) -> bool:
    """Whether no two iterations of a parallel loop write one line."""
    if all(starts_lines(store.window, per_line) for store, _ in stores):
        return True
    base = stores[0][0].window.base
    axes = sum(prod(base[axis + 1 :]) % per_line == 0 for axis in range(len(base)))
    is_alone = all(span.stop == span.start + 1 for span in loop.spans)
    return is_alone or keeps_to_stripes(loop, outer, stores, axes)


def sharing_lines(function: Function, target: Target) -> set[Op]:
    """The stores that may write a line which another core or worker writes too."""
    around, where = Timeline(function).around, dict(walk_with_ranges(function.body.ops, {}))
    groups: dict[tuple[Op, Value], list[tuple[Op, Ranges]]] = defaultdict(list)
    for op, ranges in where.items():
        if op.name == "store" and not memory_of(target, buffer := op.operands[0]).per_worker:
            own = around[buffer.op] if buffer.op else ()
            for loop in around[op]:
                if {"cores", "workers"} & loop.attrs.keys() and loop not in own:
                    groups[loop, buffer].append((op, ranges))
    return {
        store
        for (loop, buffer), stores in groups.items()
        if not _has_own_lines(loop, where[loop], stores, target.fabric.per_line(buffer.dtype))
        for store, _ in stores
    }


def pass_caches_by(function: Function, target: Target, safe: Set[Op]) -> Function:
    """Makes the stores that share lines uncached, but for those that are known to be `safe`."""
    edits, bypassing = Edits(function), sharing_lines(function, target) - safe
    edits.attrs = {store: {"through": True} for store in bypassing}
    for loop in (op for op in function.body.walk() if op.attrs.get("workers", 0) > target.workers):
        # Past the caches, a worker's second thread adds nothing.
        if not bypassing.isdisjoint(loop.walk()):
            edits.attrs[loop] = {"workers": target.workers}
    return edits.run() if bypassing else function


class Turns(NamedTuple):
    """The `ends` of a store's runs are uncached. The `middle` is cut into parts of `sizes`, which
    are written in so many `rounds`. Both are windows of the store's shape."""

    ends: Window | None
    middle: Window
    sizes: Shape
    rounds: int
    order: Sequence[int]
    """The axes, from the outermost in memory."""
    cycles: float

    def share(self, part: Window, turn: int) -> Window:
        """What one round writes of a part."""
        if self.rounds == 1:
            return part
        axis = next(axis for axis in self.order if part.shape[axis] > 1)
        first, extent = ceil_div(part.shape[axis], 2), part.shape[axis]
        half = slice_of(part.shape, axis, Index(first * turn), extent - first if turn else first)
        return _within(part, half)


def _within(outer: Window, inner: Window) -> Window:
    found = outer.select(inner)
    assert found is not None
    return found


def _without_ends(
    window: Window, order: Sequence[int], per_line: int
) -> tuple[Window, Window] | None:
    """The two ends of each run, and its middle, whose lines then lie within the run."""
    shape, strides, run, choices = window.shape, window.strided()[1], 1, []
    for axis in reversed(order):
        if strides[axis] != run:
            break
        thickness, run = ceil_div(per_line - 1, run), run * shape[axis]
        choices.append((thickness / shape[axis], axis, thickness))
    share, axis, thickness = min(choices, default=(1, 0, 0))
    if 2 * share >= 1:
        return None
    first = slice_of(shape, axis, Index(0), thickness)
    both = Axis(axis, shape[axis] - thickness), *first.axes
    middle = slice_of(shape, axis, Index(thickness), shape[axis] - 2 * thickness)
    return Window.make(shape, first.starts, both, (2, *first.shape)), middle


def _rounds(window: Window, sizes: Shape, order: Sequence[int], per_line: int) -> int | None:
    """One if there is a line between any two parts, and two if each half of one has a line."""
    strides, span, are_apart = window.strided()[1], 1, True
    for axis in reversed(order):
        if strides[axis] < span:
            return None
        are_apart &= sizes[axis] == window.shape[axis] or strides[axis] - span >= per_line
        span += strides[axis] * (window.shape[axis] - 1)
    smallest = prod(n % size or size for n, size in zip(window.shape, sizes, strict=True))
    return 1 if are_apart else 2 if smallest >= 3 * per_line else None


def in_turns(
    window: Window, meets_cores: bool, workers: int, threads: int, per_line: int, cycles: float
) -> Turns | None:
    """For a store whose elements take about so many `cycles` each."""
    strides, ends, middle = window.strided()[1], None, Window.whole(window.shape)
    order = sorted((a for a, n in enumerate(window.shape) if n > 1), key=lambda a: -strides[a])
    time = 0.0
    if meets_cores:
        if (found := _without_ends(window, order, per_line)) is None:
            return None
        ends, middle = found
        time = ceil_div(ends.size, workers) * (cycles + UNCACHED_CYCLES) + _LOOP_CYCLES
    inner = _within(window, middle)
    for count in range(workers * threads, 0, -1):
        sizes = cut(inner, count, per_line, keeps_lines=False)
        if rounds := _rounds(inner, sizes, order, per_line):
            time += prod(sizes) * cycles + (rounds - 1) * _LOOP_CYCLES
            return Turns(ends, middle, sizes, rounds, order, time)
    return None
