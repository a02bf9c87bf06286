"""The product with activations that are rounded to i8."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from augend.backends.cpu.codegen.blocks.dots import dots_for, fused
from augend.backends.cpu.codegen.blocks.strips import (
    GROUPS_AHEAD,
    MOST_STACK_BYTES,
    QUADS,
    Adder,
    Factors,
    Strip,
    Strips,
    Sums,
)
from augend.backends.cpu.codegen.blocks.weights import Shelf
from augend.backends.cpu.codegen.code import Reg
from augend.backends.cpu.codegen.floats import Vector
from augend.backends.cpu.codegen.frame import Frame
from augend.backends.cpu.codegen.vectors import splat, vector
from augend.ir import ZERO, Index, Op
from augend.numerics.blocks import GROUP, QUAD


class _Source(NamedTuple):
    """Gives, for each vector of a strip, a quad of a group's weights or a block's factors."""

    weights: Callable[[Index, int], list[list[Reg]]]
    factors: Callable[[Index], Factors]


class IntegerStrips(Strips):
    """Each block is an exact sum of integers, and then one fused multiply-add."""

    streamed_vectors, chunk_bytes = 1, MOST_STACK_BYTES // 4

    def __init__(self, frame: Frame, store: Op, op: Op) -> None:
        super().__init__(frame, store, op)
        self.dots = dots_for(self.code, self.processor, self.encoding)

    def heights(self) -> tuple[int, int]:
        # A run of sums that is shorter than a block needs a second register for each.
        is_twofold = 1 < self.dots.run < self.encoding.block // QUAD
        sums = self.registers * 3 // 8 if is_twofold else self.registers // 2
        return (max(sums // self.width, 2),) * 2

    def unpacked_bytes(self) -> int:
        return 2 if self.dots.run == 1 else 1

    def _from_memory(self, strip: Strip, fetches: bool = False) -> _Source:
        def weights(group: Index, quad: int) -> list[list[Reg]]:
            if fetches and not quad:
                self.fetch(strip, group + GROUPS_AHEAD)
            return [self.dots.weights(self.packed.values(*place, group, quad)) for place in strip]

        return _Source(weights, lambda block: [self.packed.factors(*p, block) for p in strip])

    def _dots(
        self, source: _Source, rows: Sequence[Index], group: Index, quads: range, sums: Sums | None
    ) -> Sums:
        """Adds some quads of a group to the integer sums of a block, which None starts."""
        dots, runs = self.dots, list[Reg]()
        for quad in quads:
            weights, earlier, runs = source.weights(group, quad), iter(runs), []
            ends = (quad + 1) % dots.run == 0 or quad == quads[-1]
            before = iter(sums or ())
            for row in rows:
                four = self.x.spread("i32", self.lanes, row, group * GROUP + quad * QUAD)
                x = dots.activations(four.reg)
                for weight in weights:
                    run = dots.add(next(earlier, None), weight, x)
                    runs.append(dots.widened(next(before, None), run) if ends else run)
            if ends:
                sums, runs = runs, []
        return sums or ()

    def _scaled(self, row: Index, block: Index, dot: Reg, factors: dict[str, Vector]) -> Vector:
        """A block's term, but for the scale of its activations."""
        code, zeros, total = self.code, factors.get("zeros"), Vector(self.code, dot)

        def row_sum() -> Vector:
            load = partial(self.parts["row_sums"].spread, "i32", self.lanes, row, block)
            found: Vector = code.once((self, row, block), load)
            return found

        if zeros and not zeros.is_float:
            total -= row_sum() * (zeros - self.dots.offset)
        elif zero := self.encoding.zero - self.dots.offset:
            total -= row_sum() * zero
        term = total.converted("sitofp", "float")
        if zeros and zeros.is_float:
            term -= zeros * row_sum().converted("sitofp", "float")
        term *= factors["scales"]
        if "minima" in factors:
            term -= factors["minima"] * row_sum().converted("sitofp", "float")
        return term

    def _step(
        self,
        source: _Source,
        rows: Sequence[Index],
        width: int,
        step: Index,
        add: Callable[[int, Vector, Vector], None],
    ) -> None:
        """Calls `add(place, term, scale)` for each block of a step, and each vector of sums."""
        for block, quads in self.blocks_of(step):
            if self.groups == 1:
                sums = self._dots(source, rows, step, quads, None)
            else:
                sums = self.code.loop(
                    step * self.groups,
                    (step + 1) * self.groups,
                    lambda group, now: self._dots(source, rows, group, range(QUADS), now),
                    [splat(0, vector("i32", self.lanes))] * (len(rows) * width),
                )
            factors = source.factors(block)
            for n, row in enumerate(rows):
                scale = self.parts["row_scales"].spread("float", self.lanes, row, block)
                for place, own in enumerate(factors, n * width):
                    add(place, self._scaled(row, block, sums[place], own), scale)

    def streamed(self, strip: Strip, row: Index) -> Sums:
        def step(number: Index, sums: Sums) -> Sums:
            totals = list(sums)

            def add(place: int, term: Vector, scale: Vector) -> None:
                total = Vector(self.code, totals[place])
                totals[place] = fused(self.processor, term, scale, total).reg

            self._step(self._from_memory(strip, fetches=True), [row], len(strip), number, add)
            return totals

        return self.code.loop(0, self.steps, step, [self.zero] * len(strip))

    def _shelved(self, strip: Strip, first: Index, count: Index, room: int) -> _Source:
        code, memory, width = self.code, self._from_memory(strip), len(strip)
        per_step, names = len(self.blocks_of(ZERO)), list[str]()
        codes = Shelf(self.frame, "weights", room * self.groups * QUADS * width)
        scales = Shelf(self.frame, "factors", room * per_step * width)

        def slots(group: Index, quad: int) -> list[Index]:
            start = ((group - first * self.groups) * QUADS + quad) * width
            return [start + n for n in range(width)]

        def keep_group(group: Index, _: Sums) -> None:
            for quad in range(QUADS):
                unpacked = memory.weights(group, quad)
                for slot, weights in zip(slots(group, quad), unpacked, strict=True):
                    codes.put(slot, weights)

        def keep_block(block: Index, _: Sums) -> None:
            for n, own in enumerate(memory.factors(block)):
                names[:] = own
                scales.put((block - first * per_step) * width + n, [x.reg for x in own.values()])

        def factors(block: Index) -> Factors:
            kept = (scales.get((block - first * per_step) * width + n) for n in range(width))
            return [{k: Vector(code, x) for k, x in zip(names, own, strict=True)} for own in kept]

        code.loop(first * self.groups, (first + count) * self.groups, keep_group)
        code.loop(first * per_step, (first + count) * per_step, keep_block)
        return _Source(lambda group, quad: [*map(codes.get, slots(group, quad))], factors)

    def unpacked(self, strip: Strip, first: Index, count: Index, room: int) -> Adder:
        code, source = self.code, self._shelved(strip, first, count, room)

        def add_rows(rows: Sequence[Index], sums: Sums) -> Sums:
            # The registers are for the integer sums, so the float ones wait on the stack.
            waiting = Shelf(self.frame, "sums", len(sums))

            def add(place: int, term: Vector, scale: Vector) -> None:
                total = Vector(code, *waiting.get(place))
                waiting.put(place, [fused(self.processor, term, scale, total).reg])

            for place, total in enumerate(sums):
                waiting.put(place, [total])
            code.loop(0, count, lambda n, _: self._step(source, rows, len(strip), first + n, add))
            return [waiting.get(place)[0] for place in range(len(sums))]

        return add_rows
