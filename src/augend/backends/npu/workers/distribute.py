"""Shares out the work, first among the cores and then among each core's workers.

The outermost parallel loops, and large stores, are spread over the cores where that pays. Each
store then becomes a parallel loop over the workers of its core, and is given a queue.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod

from augend.backends.npu.passes.moves import stores_in
from augend.backends.npu.workers.cache_lines import (
    UNCACHED_CYCLES,
    cut,
    in_parts,
    part_shape,
    steps_by_lines,
)
from augend.backends.npu.workers.offsets import update_in_parts
from augend.backends.npu.workers.overlap import beside_products
from augend.backends.npu.workers.products import WorkerProduct, direct_stores
from augend.backends.npu.workers.shared_lines import in_turns, pass_caches_by, sharing_lines
from augend.check.npu.worker_rules import threads_of
from augend.ir import Function, Op, Shape, Values, Window
from augend.ir.builder import walk_with_ranges
from augend.ir.expressions import Restrictor, sources, tree
from augend.ir.grid import trip_counts
from augend.ir.offsets import offset_access
from augend.ir.ops import has_mma, is_elementwise
from augend.ir.rewrite import Rewriter
from augend.numerics.integers import ceil_div
from augend.passes.split import product_of, store_part
from augend.targets.record import Target
from augend.targets.vector_ops import rough_steps

_ACCESS_CYCLES, _STEP_CYCLES = 3, 1
"""About what a worker takes for each element."""
_WORTH_TURNS = 0.7
"""Taking turns repeats a store's code, so it has to promise at most this share of the time."""


def _cycles(top: Op) -> int:
    """About how long one worker would take over the stores in `top`."""
    total = 0
    for op, ranges in walk_with_ranges([top], {}):
        if op.name == "store":
            own, parts = op.window.size * _ACCESS_CYCLES, tree(op.operands[1])
            tables = {part.operands[0] for part in parts if part.name == "gather"}
            for part in parts:
                if part.name in ("load", "gather") and part.result not in tables:
                    own += prod(part.result.shape) * _ACCESS_CYCLES
                elif is_elementwise(part):
                    own += prod(part.result.shape) * _STEP_CYCLES * rough_steps(part)
            if access := offset_access(op):
                own = 2 * access.window.size * _ACCESS_CYCLES
            total += own * prod(last + 1 - first for first, last in ranges.values())
    return total


def _per_element(store: Op) -> float:
    return _cycles(store) / max(store.window.size, 1)


def _widest(top: Op) -> int:
    """How many workers its largest store could keep busy."""
    return max((store.window.size for store in stores_in([top])), default=0)


class _Spread(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function)
        self.fabric, self.outermost = target.fabric, set(function.body.ops)

    def _pays(self, op: Op) -> bool:
        """Using other cores costs a barrier before and after."""
        workers, is_loop = self.fabric.workers, op.name != "store"
        everywhere = self.fabric.cores * min(_widest(op), workers) if is_loop else _widest(op)
        saved = _cycles(op) * (1 / workers - 1 / max(everywhere, 1))
        return saved > 2 * self.fabric.timing.barrier_cycles

    def rewrite(self, op: Op) -> Values:
        if op not in self.outermost or (
            op.name == "store" and op.operands[1].made_by("dynamic_update")
        ):
            return self.copy(op)
        if op.attrs.get("parallel") and (has_mma(op) or self._pays(op)):
            return self.copy(op, cores=min(self.fabric.cores, prod(trip_counts(op))))
        if op.name != "store" or product_of(op.operands[1]) or not self._pays(op):
            return self.copy(op)
        builder, (buffer, value), shape = self.builder, self.mapped(op.operands), op.window.shape
        per_line = self.fabric.per_line(buffer.dtype)
        sizes = part_shape(op.window, self.fabric.cores, per_line, _per_element(op))
        cores = prod(ceil_div(extent, size) for extent, size in zip(shape, sizes, strict=True))
        store = partial(store_part, builder, op, buffer, value)
        in_parts(builder, shape, sizes, store, cores=cores)
        return ()


def spread_over_cores(function: Function, target: Target) -> Function:
    return _Spread(function, target).run()


class _Assign(Rewriter):
    def __init__(self, function: Function, target: Target) -> None:
        super().__init__(function, "engine")
        self.target, self.fabric = target, target.fabric
        self.directs = direct_stores(function, target)
        self.done = {direct.store for direct in self.directs.values()}
        self.by_lines = {store.operands[0] for store in self.done}
        self.overlapped = beside_products(function, self.done)
        self.meets_cores, self.safe = sharing_lines(function, target), set[Op]()
        self.is_inside = False
        """Whether this is in a user's loop that the workers take as it is."""

    def _threads_for(self, op: Op) -> int:
        """All of a worker's threads compute vectors, unless one is busy with a product."""
        return len(threads_of(self.fabric)) if self.overlapped.isdisjoint(stores_in([op])) else 1

    def _suits_workers(self, loop: Op) -> bool:
        """Whether the workers should take a loop as it is. A few large stores are better split."""
        lengths, stores = [span.stop - span.start for span in loop.spans], stores_in([loop])
        if any(op.name in ("mma", "alloc") for op in loop.walk()):
            return False
        if any(store.operands[0] in self.by_lines for store in stores):
            return False
        trips = prod(n.constant for n in lengths)
        is_long = 2 * trips > self.fabric.workers or trips > _widest(loop)
        return all(n.is_constant for n in lengths) and (is_long or len(stores) > 1)

    def rewrite(self, op: Op) -> Values:
        if self.is_inside:
            lane = self.fabric.vector_lane
            return self.copy(op, lane=lane) if op.name == "store" else self.copy(op)
        if op.attrs.get("parallel") and "cores" not in op.attrs and self._suits_workers(op):
            self.is_inside = True
            self.copy(op, workers=self.fabric.workers * self._threads_for(op))
            self.is_inside = False
        elif op.name != "store":
            return self.copy(op)
        elif product_of(op.operands[1]):
            direct, (sums, value) = self.directs.get(op), self.mapped(op.operands)
            destination = self.new[direct.store.operands[0]] if direct else None
            WorkerProduct(self.builder, self.target, sums, value, op.window).emit(
                direct, destination
            )
        elif update := self.new[op.operands[1]].made_by("dynamic_update"):
            update_in_parts(self.builder, self.fabric, update)
        elif op not in self.done:
            self._in_parts(op)
        return ()

    def _in_parts(self, op: Op) -> None:
        window, buffer, workers = op.window, op.operands[0], self.fabric.workers
        per_line, threads, each = (
            self.fabric.per_line(buffer.dtype),
            self._threads_for(op),
            _per_element(op),
        )
        sizes = part_shape(window, workers, per_line, each, buffer in self.by_lines, threads)
        is_uncached = op in self.meets_cores or not steps_by_lines(window, sizes, per_line)
        turns = None
        if buffer not in self.by_lines and _takes_any_window(op):
            turns = in_turns(window, op in self.meets_cores, workers, threads, per_line, each)
        if (
            turns is None
            or _WORTH_TURNS * prod(sizes) * (each + UNCACHED_CYCLES * is_uncached) <= turns.cycles
        ):
            self._over_workers(op, window.shape, sizes, lambda part: part)
            return
        select = partial(Restrictor.select, buffer)
        if ends := turns.ends:
            sizes = cut(select(window, ends), workers, per_line, keeps_lines=False)
            self._over_workers(op, ends.shape, sizes, partial(select, ends))
        first = len(self.builder.ops)
        for turn in range(turns.rounds):

            def share(part: Window, turn: int = turn) -> Window:
                return select(turns.middle, turns.share(part, turn))

            self._over_workers(op, turns.middle.shape, turns.sizes, share)
        self.safe.update(stores_in(self.builder.ops[first:]))

    def _over_workers(
        self, op: Op, shape: Shape, sizes: Shape, place: Callable[[Window], Window]
    ) -> None:
        """`place` says what part of the store each block of `shape` is."""
        builder, (buffer, value) = self.builder, self.mapped(op.operands)
        placed = replace(op, attrs={**op.attrs, "lane": self.fabric.vector_lane})

        def store(block: Window) -> None:
            store_part(builder, placed, buffer, value, place(block))

        in_parts(builder, shape, sizes, store, workers=self.fabric.workers * self._threads_for(op))


def _takes_any_window(store: Op) -> bool:
    """Whether any window of it can be computed alone, and it does not read its own buffer."""
    ops = tree(store.operands[1])
    is_plain = all(
        is_elementwise(op) or op.name in ("load", "const", "index", "view") for op in ops
    )
    return is_plain and store.operands[0] not in sources(store.operands[1])


def assign_to_workers(function: Function, target: Target) -> Function:
    assign = _Assign(function, target)
    return pass_caches_by(assign.run(), target, assign.safe)
