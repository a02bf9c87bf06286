"""Emits one product: split into chunks along K, whose operands are staged on their way in.

A programmable core also adjusts the operands and sums their rows and columns, from the tiles that
it already holds, and then takes the zero points out of the result.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from augend.backends.npu.block_model import SIDES
from augend.backends.npu.passes.moves import Mover, memory_of, slice_of
from augend.backends.zero_points import Wrapping
from augend.ir import ONE, Index, Op, Value, Window
from augend.ir.expressions import Restrictor, constant_of, initial_value, sources
from augend.ir.phases import AccPhase, StorePhase
from augend.numerics.integers import ceil_div, round_up
from augend.passes.split import emit_product, in_blocks
from augend.targets.layout import size_in
from augend.targets.paths import move_cost
from augend.targets.record import Memory, Scope

_STARTS_IN_A_CHUNK = 9

Compute = Callable[[Value, Value], None]
"""Stores an elementwise expression, whose loads may be anywhere, to a whole on-chip buffer."""


class Staging:
    """The memories that a product's two operands pass through, as a pair for each level."""

    def __init__(self, mover: Mover, mma: Op, scopes: Mapping[str, Scope]) -> None:
        self.mover, self.builder, self.fabric = mover, mover.builder, mover.target.fabric
        self.mma, self.terms = mma, mma.operands[1].shape[1]
        self.instruction = mover.target.instruction(mma.attrs["instruction"])
        ways = (mover.inward(side, scopes.get(side, "core")) for side in SIDES)
        self.levels = list(zip(*ways, strict=True))
        self.step = round_up(self.fabric.word_bytes, self.instruction.depth)
        """Chunks of a multiple of this many terms keep instructions, words and blocks whole."""
        tiling = self.levels[0][0].tiling
        if tiling and tiling.in_squares:
            self.step = round_up(self.step, tiling.rows)

    @property
    def longest_chunk(self) -> int:
        """Moves to a partitioned memory take any number of terms, and take long to start. Their
        chunks are just long enough to repay that, since nothing overlaps the first and the last."""
        target, memory = self.mover.target, self.levels[0][1]
        if not memory.partitions:
            return self.fabric.largest_extent
        cost = move_cost(target, target.memory_for("shared"), memory)
        per_term = sum(self.mma.result.shape) * self.instruction.b.itemsize
        worthwhile = _STARTS_IN_A_CHUNK * cost.start * cost.bytes_per_cycle / per_term
        return max(int(worthwhile), self.fabric.largest_extent)

    def chunk_of(self, operands: Sequence[Value], first: Index, count: int) -> list[Value]:
        cuts = (slice_of(x.shape, 1 - side, first, count) for side, x in enumerate(operands))
        return list(map(Restrictor(self.builder).part, operands, cuts))

    def staged(self, operands: Sequence[Value], level: int) -> list[Value]:
        memories = self.levels[level]
        if not self.fabric.is_programmable:
            return [
                x if self._has_passed(x, side, level) else self.mover.fetched(x, memories[side])
                for side, x in enumerate(operands)
            ]
        arrived = list(map(self._with_loads_fetched, operands, memories))
        is_last = level + 1 == len(self.levels)
        return list(map(self._ready, arrived, memories)) if is_last else arrived

    def _has_passed(self, operand: Value, side: int, level: int) -> bool:
        """Whether an operand is already in this level's memory, or in a later one."""
        places = {memory_of(self.mover.target, buffer) for buffer in sources(operand)}
        return places <= {memories[side] for memories in self.levels[level:]}

    def _with_loads_fetched(self, value: Value, memory: Memory) -> Value:
        def fetched(load: Op) -> Value:
            place = memory_of(self.mover.target, load.operands[0])
            is_here = place == memory or self.fabric.reaches(place)
            return load.result if is_here else self.mover.fetched_once(load, [memory])

        return self.mover.with_loads(value, fetched)

    def _ready(self, value: Value, memory: Memory) -> Value:
        """Widens or realigns an operand, unless it came as the instruction takes it."""
        load = value.made_by("load")
        is_whole = load and load.operands[0].shape == value.shape
        if load and is_whole and memory_of(self.mover.target, load.operands[0]) == memory:
            return value
        buffer = self.mover.alloc(value.dtype, value.shape, memory)
        self.builder.store(buffer, value, lane=self.fabric.vector_lane)
        return self.builder.load(buffer)

    def new_totals(self) -> dict[int, Value]:
        """By side, a buffer for the row or column sums that a zero point's correction needs."""
        builder, mma, totals = self.builder, self.mma, {}
        memory, (rows, columns) = self.mover.target.memory_for("vectors"), mma.result.shape
        for side, zero in enumerate(reversed(mma.operands[3:])):
            if constant_of(zero) != 0:
                dtype, shape = mma.result.dtype, (1, columns) if side else (rows, 1)
                totals[side] = self.mover.alloc(dtype, shape, memory)
                builder.store(totals[side], builder.const(0, dtype), lane=self.fabric.vector_lane)
        return totals


class ProductJob:
    """`depths` has the longest chunk of K that each level of staging holds."""

    def __init__(self, staging: Staging, store: Op, sums: Value, depths: Sequence[int]) -> None:
        self.staging, self.builder, self.target = staging, staging.builder, staging.mover.target
        self.sums, self.mma, self.terms, self.depths = sums, staging.mma, staging.terms, depths
        self.phase = store.attrs.get("phase", AccPhase.UNSPECIFIED)
        self.wrapping = Wrapping(self.builder, staging.instruction, hoists=False)
        self.init = initial_value(self.mma)
        self.accumulates = sums in sources(self.init)
        self.bias: Value | None = None
        self.totals: dict[int, Value] = {}

    def emit(self, compute: Compute) -> None:
        builder, mover, sums = self.builder, self.staging.mover, self.sums
        self.totals, late = self.staging.new_totals(), None
        if self.accumulates or constant_of(self.init) == 0:
            pass
        elif self.totals:
            late = self.init  # The corrections pass over the sums anyway.
        elif self.staging.fabric.is_programmable:
            compute(sums, self.init)
            self.accumulates = True
        else:
            row = Window.block(sums.shape, (0, 0), (1, sums.shape[1]))
            self.bias = Restrictor(builder).spread_part(self.init, sums, row)
            for memory in mover.inward("bias"):
                self.bias = mover.fetched(self.bias, memory)
        self._emit_level(self.mma.operands[1:3], Index(), 0)
        if self.totals:
            compute(sums, self._corrected(late))

    def _corrected(self, init: Value | None) -> Value:
        builder, wrapping, (zero_a, zero_b) = self.builder, self.wrapping, self.mma.operands[3:]
        add, by_column = partial(wrapping.apply, "add"), init or builder.const(0, self.sums.dtype)
        if 1 in self.totals:
            column_sums = partial(add, builder.load(self.totals[1]))
            term = wrapping.column_term(column_sums, self.terms, zero_a, zero_b)
            by_column = add(by_column, term)
        total = add(builder.load(self.sums), by_column)
        if 0 in self.totals:
            term = wrapping.row_term(partial(add, builder.load(self.totals[0])), zero_b)
            if constant_of(zero_b) is not None:  # Once for each row, and not for each vector of it.
                builder.store(self.totals[0], term, lane=self.staging.fabric.vector_lane)
                term = builder.load(self.totals[0])
            total = add(total, term)
        return total

    def _emit_level(self, operands: Sequence[Value], start: Index, level: int) -> None:
        staging, terms = self.staging, operands[0].shape[1]
        if level == len(staging.levels):
            self._add_to_totals(operands)
            most = self.target.limits(staging.instruction)[1]

            def issue(first: Index, count: int) -> None:
                chunk = staging.chunk_of(operands, first, count) if count < terms else operands
                self._issue(chunk, start + first)

            in_blocks(self.builder, "terms", terms, most, issue)
            return
        # Even chunks, since a short last one would leave too little time to fetch the next.
        size, unit = (*self.depths, staging.step)[level : level + 2]
        if terms == self.terms or not staging.fabric.dmas:  # Descriptors repeat only for one size.
            size = min(size, round_up(ceil_div(terms, ceil_div(terms, size)), unit))

        def step(first: Index, count: int) -> None:
            chunk = staging.staged(staging.chunk_of(operands, first, count), level)
            self._emit_level(chunk, start + first, level + 1)

        in_blocks(self.builder, "k", terms, size, step)

    def _add_to_totals(self, operands: Sequence[Value]) -> None:
        builder, sums = self.builder, self.wrapping.sums
        for side, total in self.totals.items():
            sofar = builder.load(total)
            added = sums(total.shape, sofar, "fold", operands[side], columns=bool(side))
            builder.store(total, added, lane=self.staging.fabric.vector_lane)

    def _issue(self, operands: Sequence[Value], start: Index) -> None:
        builder, sums, dtype, count = self.builder, self.sums, self.sums.dtype, operands[0].shape[1]
        queue = self.target.fabric.queue(self.target.fabric.matrix_lane)
        is_first = Index() if self.accumulates else start.less(1)
        is_final = ONE - start.less(self.terms - count) if self.phase is AccPhase.FINAL else Index()
        is_small = size_in(self.target.memory_for("accumulators"), sums.type) < queue.overlap_bytes

        def instruction(first: bool, phase: AccPhase | StorePhase) -> None:
            if is_small and not first:
                builder.append("fence", lane=queue.name)
            init = (self.bias or builder.const(0, dtype)) if first else builder.load(sums)
            drained = emit_product(builder, init, dtype, operands, **self.mma.attrs)
            builder.store(sums, drained, lane=queue.name, phase=phase)

        def either(first: bool) -> None:
            earlier = AccPhase.PARTIAL if self.phase else self.phase
            ends = Index() if first and count < self.terms else is_final
            emit = partial(instruction, first)
            builder.branch(ends, lambda: emit(AccPhase.FINAL), lambda: emit(earlier))

        builder.branch(is_first, lambda: either(True), lambda: either(False))
