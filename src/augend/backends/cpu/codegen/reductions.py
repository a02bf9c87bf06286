"""The loops of a reduction (`fold`), which combine terms in the order of `numerics/orders.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.arithmetic import combine
from augend.backends.cpu.codegen.code import Reg
from augend.backends.cpu.codegen.floats import from_key, to_key
from augend.backends.cpu.codegen.nests import in_steps, lane_totals, over_terms
from augend.backends.cpu.codegen.tiles import Patch, Tiles
from augend.backends.cpu.codegen.vectors import element, splat, vector
from augend.ir import ZERO, Index, Op
from augend.ir.scalar import identity
from augend.ir.sizes import least, most
from augend.numerics.dtypes import i32, i64
from augend.numerics.integers import next_power_of_two, round_up
from augend.numerics.orders import PARTIALS

_SHORT_ROWS_AT_ONCE = 8
_ROWS_AT_ONCE = 8
"""Rows added per load and store of the running sums. Each takes a stream of the prefetcher."""
_PANEL_BYTES = 8192


class Fold:
    def __init__(self, tiles: Tiles, store: Op, fold: Op) -> None:
        self.tiles, self.code, self.store, self.source = tiles, tiles.code, store, fold.operands[1]
        self.fn, self.dtype = fold.attrs.get("fn", "add"), fold.result.dtype
        # A float max or min is computed on integer keys, so `held` is the type in the registers.
        by_keys = self.dtype.is_float and self.fn != "add"
        self.held = (i32 if self.dtype.bits == 32 else i64) if by_keys else self.dtype
        assert fold.operands[0].op is not None
        self.start = fold.operands[0].op.operands[0]
        self.emit: Callable[[], None] = (
            self._down_columns if fold.attrs.get("columns") else self._along_rows
        )

    def _combine(self, a: Reg, b: Reg) -> Reg:
        return combine(self.code, self.fn, self.held, a, b)

    def _as_held(self, value: Reg) -> Reg:
        return value if self.held is self.dtype else to_key(self.code, value, self.dtype, self.fn)

    def _result(self, total: Reg) -> Reg:
        return total if self.held is self.dtype else from_key(self.code, total, self.dtype, self.fn)

    def _terms(self, patch: Patch) -> Reg:
        value = self.tiles.evaluate(self.source, patch)
        if self.dtype.is_float or self.source.dtype is self.dtype:
            return self._as_held(value)
        return vectors.resize_items(self.code, value, self.dtype.bits, bool(self.source.dtype.min))

    def _along_rows(self) -> None:
        code, tiles, (rows, terms) = self.code, self.tiles, self.source.shape
        lanes = min(PARTIALS, next_power_of_two(most(terms)))
        neutral = splat(identity(self.fn, self.dtype), vector(element(self.dtype), lanes))
        neutral = self._as_held(neutral)

        def row_total(row: Index) -> Reg:
            def add(start: Index, count: int, now: Sequence[Reg]) -> list[Reg]:
                part = self._terms(Patch((row, start), 1, count, lanes))
                if count != lanes:
                    part = code.select(vectors.first_lanes(code, count, lanes), part, neutral)
                return [self._combine(now[0], part)]

            if least(terms):  # A row that turns out to be empty has nothing to read.
                tiles.prepare(self.source, Patch((row, ZERO), 1, lanes, lanes), 1)
            return over_terms(code, terms, lanes, add, [neutral])[0]

        def block(top: Index, count: int) -> None:
            patch = Patch((top, ZERO), 0, count, next_power_of_two(count))
            totals = [row_total(top + row) for row in range(count)]
            totals += [neutral] * (patch.lanes - count)
            start = self._as_held(tiles.evaluate(self.start, patch))
            sums = self._result(self._combine(start, lane_totals(code, totals, self._combine)))
            tiles.sums = lambda _: sums
            tiles.store(self.store, patch)

        together = min(lanes, _SHORT_ROWS_AT_ONCE) if most(terms) <= PARTIALS else 1
        in_steps(tiles, rows, together, block, needs_count=True)

    def _down_columns(self) -> None:
        code, tiles, (rows, columns) = self.code, self.tiles, self.source.shape
        size = self.dtype.itemsize
        lanes = 2 * tiles.frame.target.processor.vector_bytes // size
        lanes = min(lanes, next_power_of_two(most(columns)))
        width = min(most(columns), _PANEL_BYTES // size)
        type, running_bytes = vector(element(self.held), lanes), round_up(width, lanes) * size
        running = code.let_at_entry("ptr", f"alloca [{running_bytes} x i8], align 64")

        def load(place: Reg) -> Reg:
            return code.let(type, f"load {type}, {place}, align 1")

        def panel(left: Index, extent: int) -> None:
            def across(body: Callable[[Patch, Reg], None]) -> None:
                def strip(at: Index, count: int) -> None:
                    body(Patch((ZERO, left + at), 1, count, lanes), code.offset(running, at * size))

                in_steps(tiles, extent, lanes, strip)

            def begin(patch: Patch, place: Reg) -> None:
                start = self._as_held(tiles.evaluate(self.start, patch))
                code.do(f"store {start}, {place}, align 1")

            def add(top: Index, count: int) -> None:
                def to_strip(patch: Patch, place: Reg) -> None:
                    total = load(place)
                    for row in range(count):
                        terms = self._terms(Patch((top + row, patch.at[1]), 1, patch.count, lanes))
                        total = self._combine(total, terms)
                    code.do(f"store {total}, {place}, align 1")

                across(to_strip)

            def finish(patch: Patch, place: Reg) -> None:
                tiles.sums = lambda _: self._result(load(place))
                tiles.store(self.store, patch)

            across(begin)
            in_steps(tiles, rows, _ROWS_AT_ONCE, add, needs_count=True)
            across(finish)

        in_steps(tiles, columns, width, panel)
