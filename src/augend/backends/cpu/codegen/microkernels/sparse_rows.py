"""Multiplies one row at a time, by the rows of `b` for which its terms are not zero.

Each multiply-add loads its own weights, so a panel must stay in L1 for many rows.
"""

from __future__ import annotations

from collections.abc import Sequence

from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.code import Reg, word
from augend.backends.cpu.codegen.dots import multiply_add
from augend.backends.cpu.codegen.microkernels.interface import Grid, Microkernel
from augend.backends.cpu.codegen.nests import in_steps, panel_start
from augend.backends.cpu.codegen.outliers import as_index
from augend.backends.cpu.codegen.prefetch import Lookahead
from augend.backends.cpu.codegen.tiles import Patch
from augend.errors import KernelError
from augend.ir import ZERO, Index
from augend.ir.expressions import initial_value
from augend.ir.sizes import is_dynamic
from augend.targets.record import Instruction

MOST_TERMS = 64
"""One word has a bit for each."""
_PREFETCHES_PER_ROW = 6


class SparseRows(Microkernel):
    @staticmethod
    def applies(instruction: Instruction) -> bool:
        return instruction.skips_zeros

    def emit(self) -> None:
        """All the rows' bits are found first, so that no loop's exit waits for the vector unit."""
        code, tiles, (_, a, b) = self.code, self.tiles, self.mma.operands
        left, right = a.made_by("load"), b.made_by("load")
        is_short = not self.stack and not is_dynamic(self.depth) and self.depth <= MOST_TERMS
        if not (left and right and right.operands[0].type.layout and is_short):
            problem = f"{self.instruction.name} takes up to {MOST_TERMS} terms, and a packed panel"
            raise KernelError(self.mma.location.explain(problem))
        panel = code.offset(tiles.frame.pointer(right.operands[0]), panel_start(right, []))
        self.left, self.panel = left, panel
        self.pitch = len(self.lefts) * self.lanes * b.dtype.itemsize
        rows, steps = self.mma.result.shape[0], self.rows * _PREFETCHES_PER_ROW
        blocks = code.repeats(panel_start(right, []))
        ahead = Lookahead(code, panel, self.depth * self.pitch, steps, blocks)
        found = code.let_at_entry("ptr", f"alloca [{2 * self.rows} x i64]")

        def find(row: Index, _: int) -> None:
            terms = tiles.evaluate(a, Patch((row, ZERO), 1, self.depth, MOST_TERMS))
            tests = vectors.compare(code, "fcmp une", terms, vectors.splat(0, terms.type))
            tests = vectors.zero_unless(
                code, vectors.first_lanes(code, self.depth, MOST_TERMS), tests
            )
            bits = code.convert("bitcast", tests, "i64")
            for n, number in enumerate((bits, code.call("i64", "llvm.ctpop.i64", bits))):
                code.do(f"store {number}, {code.offset(found, row * 16 + 8 * n)}")

        def multiply(row: Index, _: int) -> None:
            self.row = row
            self.bits, self.count = (
                code.let("i64", f"load i64, {code.offset(found, row * 16 + 8 * n)}") for n in (0, 1)
            )
            for n in range(_PREFETCHES_PER_ROW):
                ahead.fetch(row * _PREFETCHES_PER_ROW + n)
            init = initial_value(self.mma)
            start = [tiles.evaluate(init, self.patch(row, left)) for left in self.lefts]
            tiles.report_faults()
            (sums,) = self.accumulate([start])
            tiles.sums = lambda patch: sums[patch.at[1].constant // self.lanes]
            self._store_row(row)

        in_steps(tiles, rows, 1, find)
        in_steps(tiles, rows, 1, multiply)

    def accumulate(self, start: Grid) -> Grid:
        """Takes the current row alone."""
        code, type = self.code, start[0][0].type
        item, size = vectors.parts(start[0][0])[1], self.pitch // len(self.lefts)

        def step(_: Index, now: Sequence[Reg]) -> list[Reg]:
            bits, *sums = now
            term = as_index(code, code.call("i64", "llvm.cttz.i64", bits, Reg("i1", "true")))
            place = self.tiles.address(self.left, Patch((self.row, term), 1, 1, 1))
            factor = vectors.broadcast(code, code.let(item, f"load {item}, {place}"), self.lanes)
            # With an index in its address, each load would be issued apart on Intel's cores.
            line = code.let("ptr", f"freeze {code.offset(self.panel, term * self.pitch)}")
            places = (code.offset(line, Index(n * size)) for n in range(len(sums)))
            weights = (code.let(type, f"load {type}, {place}, align 1") for place in places)
            pairs = zip(sums, weights, strict=True)
            sums = [multiply_add(code, self.instruction, total, factor, w) for total, w in pairs]
            return [code.binary("and", bits, code.binary("sub", bits, word(1))), *sums]

        _, *sums = code.loop(0, as_index(code, self.count), step, [self.bits, *start[0]])
        return [sums]
