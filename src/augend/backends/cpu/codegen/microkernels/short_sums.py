"""Multiplies bytes with `vpmaddubsw`, sums a step's groups in 16 bits, and adds the outliers.

`codegen.outliers` has trimmed the weights so that no such sum can saturate or wrap.
"""

from __future__ import annotations

from functools import partial, reduce
from itertools import cycle
from operator import mul

from augend.analysis.outliers import WINDOW
from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.code import Reg, word
from augend.backends.cpu.codegen.microkernels.byte_pairs import BYTES, WORDS, BytePairs, Sums
from augend.backends.cpu.codegen.microkernels.interface import Grid
from augend.backends.cpu.codegen.outliers import OutlierList, as_index, layout_for
from augend.backends.cpu.codegen.vectors import splat
from augend.errors import KernelError
from augend.ir import ZERO, Builder, Index, Value
from augend.ir.sizes import most
from augend.ir.window import row_major
from augend.targets.record import Instruction


class ShortSums(BytePairs):
    @staticmethod
    def applies(instruction: Instruction) -> bool:
        return instruction.summed > 0

    @classmethod
    def pack(cls, builder: Builder, b: Value, instruction: Instruction) -> Value:
        return builder.emit("copy", b, layout=layout_for(most(b.shape[-2]), instruction))

    def accumulate(self, start: Grid) -> Grid:
        steps = most(self.depth) // (4 * self.instruction.summed)
        self.fetch = self._prefetcher(steps, 1, 2 * self.rows * self.lanes) if steps else None
        return super().accumulate(start)

    def _add_matrix(self, totals: Sums) -> Sums:
        """Adds the steps that a full list left untrimmed, then the others, then the list."""
        code, load, summed = (
            self.code,
            self.mma.operands[2].made_by("load"),
            self.instruction.summed,
        )
        layout = load.operands[0].type.layout if load else None
        if load is None or layout is None or layout.summed != summed:
            problem = "the second operand of mma must be one panel packed for it"
            raise KernelError(self.mma.location.explain(problem))
        panel, terms = OutlierList.of(self.tiles, load, self.place), 4 * summed
        steps, rest = divmod(self.depth, terms)

        def step(number: Index, now: Sums) -> Sums:
            if self.fetch:
                layer = sum(map(mul, self.place, row_major(tuple(self.stack))), ZERO)
                self.fetch(layer * steps + number)
            return self._trimmed(number * terms, terms, now)

        # If the rows start alike, LLVM adds these only once.
        corrections = [self._load(totals[0].type, panel.correction(left)) for left in self.lefts]
        totals = [code.binary("add", *pair) for pair in zip(totals, cycle(corrections))]
        untrimmed = self._number(panel.untrimmed())
        totals = code.loop(0, untrimmed * summed, self._untrimmed, totals)
        totals = code.loop(untrimmed, steps, step, totals)
        if rest:
            totals = self._trimmed(Index(steps * terms), rest, totals)
        runs = self._number(panel.runs())
        return code.loop(0, runs, partial(self._run, panel), [word(0), *totals])[1:]

    def _load(self, type: str, pointer: Reg) -> Reg:
        return self.code.let(type, f"load {type}, {pointer}, align 1")

    def _number(self, pointer: Reg) -> Index:
        return as_index(self.code, self._load("i32", pointer))

    def _trimmed(self, first: Index, terms: int, totals: Sums) -> Sums:
        """Adds one step, whose groups of four terms share their 16-bit sums."""
        groups, columns = range(0, terms, 4), range(len(self.lefts))
        rights = [[self._right(first + at, column) for at in groups] for column in columns]
        result: list[Reg] = []
        for row in range(self.rows):
            lefts = [self._left(row, first + at, min(4, terms - at)) for at in groups]
            for total, column in zip(totals[len(result) :], rights, strict=False):
                words = reduce(partial(self.code.binary, "add"), map(self._pairs, lefts, column))
                result.append(self._add_words(total, words))
        return result

    def _untrimmed(self, group: Index, totals: Sums) -> Sums:
        """Adds a group of any weights, in two halves. A pair with one product cannot saturate."""
        code, first = self.code, group * 4

        def half(_: Index, now: Sums) -> Sums:
            mask, *totals = now
            kept = code.convert("bitcast", mask, BYTES)
            rights = [
                code.binary("and", self._right(first, n), kept) for n in range(len(self.lefts))
            ]
            lefts = (self._left(row, first, 4) for row in range(self.rows))
            pairs = zip(totals, ((a, b) for a in lefts for b in rights), strict=True)
            sums = [self._add_words(total, self._pairs(*ab)) for total, ab in pairs]
            return [code.binary("shl", mask, splat(8, WORDS)), *sums]

        return code.loop(0, 2, half, [splat(0xFF, WORDS), *totals])[1:]

    def _run(self, panel: OutlierList, run: Index, now: Sums) -> Sums:
        """Adds a run of the list. `now` starts with the number of its first entry."""
        code, (first, *totals), width = self.code, now, len(self.lefts)

        def entry(number: Index, sums: Sums) -> Sums:
            window, pointer = self._number(panel.window_of(number)), panel.entry(number)
            places, factors = (self._load(BYTES, code.offset(pointer, Index(n))) for n in (0, 32))
            rows = (self._window(row, window) for row in range(self.rows))
            picked = (code.call(BYTES, "llvm.x86.avx2.pshuf.b", row, places) for row in rows)
            pairs = zip(sums, picked, strict=True)
            return [code.binary("add", old, self._pairs(a, factors)) for old, a in pairs]

        end, start = self._number(panel.end_of(run)), self._load(WORDS, panel.start_of(run))
        sums = code.loop(as_index(code, first), end, entry, [start] * self.rows)
        # The words of the block's two vectors alternate, and none is below 0.
        type, halves = totals[0].type, (("and", 0xFFFF), ("lshr", 16))[:width]
        widened = (
            code.binary(opcode, code.convert("bitcast", words, type), splat(number, type))
            for words in sums
            for opcode, number in halves
        )
        return [code.index(end), *map(partial(code.binary, "add"), totals, widened)]

    def _window(self, row: int, first: Index) -> Reg:
        """Terms of a row of the left operand, in each half of a vector."""
        return vectors.joined(self.code, [self._terms(row, first, WINDOW, WINDOW)] * 2)
