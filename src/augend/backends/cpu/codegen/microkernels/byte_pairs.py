"""What the microkernels share that add the 16-bit results of AVX2's `vpmaddubsw` to each other."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from augend.backends.cpu.codegen.code import Reg
from augend.backends.cpu.codegen.microkernels.broadcast import Broadcast
from augend.backends.cpu.codegen.microkernels.interface import Grid
from augend.backends.cpu.codegen.tiles import Patch, Tiles
from augend.backends.cpu.codegen.vectors import splat, vector
from augend.errors import KernelError
from augend.host.forks import cached_property
from augend.ir import Index
from augend.ir.sizes import is_dynamic

BYTES, WORDS = vector("i8", 32), vector("i16", 16)
Sums = Sequence[Reg]
"""A block's vectors, row by row."""


class BytePairs(Broadcast):
    reads_unpacked = False

    @abstractmethod
    def _add_matrix(self, totals: Sums) -> Sums:
        """Adds the product of the two matrices at `self.place` in the stacks."""

    def accumulate(self, start: Grid) -> Grid:
        if is_dynamic(self.depth):
            problem = f"{self.instruction.name} takes a fixed number of terms"
            raise KernelError(self.mma.location.explain(problem))

        def matrices(place: list[Index], now: Sums) -> Sums:
            if len(place) < len(self.stack):
                extent = self.stack[len(place)]
                return self.code.loop(0, extent, lambda at, now: matrices([*place, at], now), now)
            self.place = place
            return self._add_matrix(now)

        totals, width = matrices([], [total for row in start for total in row]), len(self.lefts)
        return [list(totals[row : row + width]) for row in range(0, len(totals), width)]

    def _pairs(self, unsigned: Reg, signed: Reg) -> Reg:
        return self.code.call(WORDS, "llvm.x86.avx2.pmadd.ub.sw", unsigned, signed)

    def _add_words(self, total: Reg, words: Reg, factor: int = 1) -> Reg:
        """Adds each two neighbouring `words`, times `factor`, to their lane of `total`."""
        wide = self.code.call(total.type, "llvm.x86.avx2.pmadd.wd", words, splat(factor, WORDS))
        return self.code.binary("add", total, wide)

    def _terms(self, row: int, first: Index, count: int, lanes: int) -> Reg:
        """Consecutive terms of a row of the left operand, as they lie."""
        patch = Patch((*self.place, Index(row), first), len(self.place) + 1, count, lanes)
        return self._left_tiles.evaluate(self.mma.operands[1], patch)

    @cached_property
    def _left_tiles(self) -> Tiles:
        return Tiles(self.code, self.tiles.frame, len(self.stack) + 2)
