"""The product with activations that are not rounded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from augend.backends.cpu.codegen.blocks.dots import fused
from augend.backends.cpu.codegen.blocks.strips import (
    GROUPS_AHEAD,
    MOST_STACK_BYTES,
    QUADS,
    Adder,
    Strip,
    Strips,
    Sums,
)
from augend.backends.cpu.codegen.blocks.weights import Shelf
from augend.backends.cpu.codegen.floats import Vector
from augend.ir import Index
from augend.numerics.blocks import GROUP, QUAD
from augend.numerics.dtypes import f32
from augend.numerics.integers import ceil_div

_MOST_ROWS = 12


class FloatStrips(Strips):
    """Each weight becomes an f32, and each term a fused multiply-add."""

    streamed_vectors, chunk_bytes = 4, MOST_STACK_BYTES

    def heights(self) -> tuple[int, int]:
        tall = min((self.registers - self.width - 2) // self.width, _MOST_ROWS)
        return tall, ceil_div(2 * tall, 3)

    def unpacked_bytes(self) -> int:
        return f32.itemsize

    def _terms(self, strip: Strip, group: Index) -> Iterator[tuple[Index, list[Vector]]]:
        """Each of a group's terms, and its weights."""
        packed = self.packed
        for block, quads in self.blocks_of(group):
            factors = [packed.factors(*place, block) for place in strip]
            for quad in quads:
                values = [packed.values(*place, group, quad) for place in strip]
                for byte in range(QUAD):
                    weights = map(partial(packed.in_f32, byte), values, factors)
                    yield group * GROUP + quad * QUAD + byte, list(weights)

    def _added(self, rows: Sequence[Index], term: Index, weights: list[Vector], sums: Sums) -> Sums:
        totals, added = (Vector(self.code, total) for total in sums), []
        for row in rows:
            x = self.x.spread("float", self.lanes, row, term)
            added += [fused(self.processor, x, weight, next(totals)).reg for weight in weights]
        return added

    def streamed(self, strip: Strip, row: Index) -> Sums:
        def step(group: Index, sums: Sums) -> Sums:
            self.fetch(strip, group + GROUPS_AHEAD)
            for term, weights in self._terms(strip, group):
                sums = self._added([row], term, weights, sums)
            return sums

        return self.code.loop(0, self.steps, step, [self.zero] * len(strip))

    def unpacked(self, strip: Strip, first: Index, count: Index, room: int) -> Adder:
        code, shelf = self.code, Shelf(self.frame, "weights", room * GROUP)

        def keep(number: Index, _: Sums) -> None:
            for term, weights in self._terms(strip, first + number):
                shelf.put(term - first * GROUP, [weight.reg for weight in weights])

        def add(rows: Sequence[Index], sums: Sums) -> Sums:
            def quad(number: Index, now: Sums) -> Sums:
                for term in (number * QUAD + n for n in range(QUAD)):
                    weights = [Vector(code, weight) for weight in shelf.get(term)]
                    now = self._added(rows, first * GROUP + term, weights, now)
                return now

            return code.loop(0, count * QUADS, quad, sums)

        code.loop(0, count, keep)
        return add
