"""Multiplies bytes with `vpmaddubsw`, sums a step's groups in 16 bits, and adds the outliers.

`codegen.outliers` has trimmed the weights so that no such sum can saturate or wrap.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import cycle
from operator import mul

from augend.analysis.outliers import WINDOW
from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.code import Reg, word
from augend.backends.cpu.codegen.dots import multiply_add
from augend.backends.cpu.codegen.microkernels.broadcast import Broadcast
from augend.backends.cpu.codegen.microkernels.interface import Grid
from augend.backends.cpu.codegen.outliers import WORDS, OutlierList, as_index, layout_for
from augend.backends.cpu.codegen.tiles import byte_strides
from augend.backends.cpu.codegen.vectors import splat, vector
from augend.errors import KernelError
from augend.ir import ZERO, Builder, Index, Value
from augend.ir.sizes import most
from augend.ir.window import row_major
from augend.targets.record import Instruction

_BYTES = vector("i8", 32)
Sums = Sequence[Reg]
"""A block's vectors, row by row."""


class ShortSums(Broadcast):
    reads_unpacked = False

    @staticmethod
    def applies(instruction: Instruction) -> bool:
        return instruction.summed > 0

    @classmethod
    def pack(cls, builder: Builder, b: Value, instruction: Instruction) -> Value:
        return builder.emit("copy", b, layout=layout_for(most(b.shape[-2]), instruction))

    def accumulate(self, start: Grid) -> Grid:
        code, load, summed = (
            self.code,
            self.mma.operands[2].made_by("load"),
            self.instruction.summed,
        )
        layout = load.operands[0].type.layout if load else None
        if load is None or layout is None or layout.summed != summed:
            problem = "the second operand of mma must be one panel packed for it"
            raise KernelError(self.mma.location.explain(problem))
        width, most_steps = len(self.lefts), self.depth // (4 * summed)
        fetch = self._prefetcher(most_steps, 1, 2 * self.rows * self.lanes) if most_steps else None

        def step(number: Index, now: Sums) -> Sums:
            if fetch:
                layer = sum(map(mul, self.place, row_major(tuple(self.stack))), ZERO)
                fetch(layer * most_steps + number)
            return self._summed(number * summed, now)

        def matrices(place: list[Index], now: Sums) -> Sums:
            if len(place) < len(self.stack):
                extent = self.stack[len(place)]
                return code.loop(0, extent, lambda at, now: matrices([*place, at], now), now)
            self.place, panel = place, OutlierList.of(self.tiles, load, place)
            # If the rows start alike, LLVM adds these only once.
            corrections = [self._load(now[0].type, panel.correction(left)) for left in self.lefts]
            now = [code.binary("add", *pair) for pair in zip(now, cycle(corrections))]
            steps = self._number(panel.steps())
            now = code.loop(0, steps, step, now)
            now = code.loop(steps * summed, self.depth // 4, partial(self._untrimmed, 4), now)
            if self.depth % 4:
                now = self._untrimmed(self.depth % 4, Index(self.depth // 4), now)
            runs = self._number(panel.runs())
            return code.loop(0, runs, partial(self._run, panel), [word(0), *now])[1:]

        totals = matrices([], [total for row in start for total in row])
        return [list(totals[row : row + width]) for row in range(0, len(totals), width)]

    def _load(self, type: str, pointer: Reg) -> Reg:
        return self.code.let(type, f"load {type}, {pointer}, align 1")

    def _number(self, pointer: Reg) -> Index:
        return as_index(self.code, self._load("i32", pointer))

    def _pairs(self, unsigned: Reg, signed: Reg) -> Reg:
        return self.code.call(WORDS, "llvm.x86.avx2.pmadd.ub.sw", unsigned, signed)

    def _summed(self, group: Index, totals: Sums) -> Sums:
        """Adds the groups of one step, whose products share their 16-bit sums."""
        code, firsts = self.code, [(group + n) * 4 for n in range(self.instruction.summed)]
        rights = [[self._right(first, n) for first in firsts] for n in range(len(self.lefts))]
        result: list[Reg] = []
        for row in range(self.rows):
            lefts = [self._left(row, first, 4) for first in firsts]
            for total, column in zip(totals[len(result) :], rights, strict=False):
                words = reduce(partial(code.binary, "add"), map(self._pairs, lefts, column))
                quads = code.call(total.type, "llvm.x86.avx2.pmadd.wd", words, splat(1, WORDS))
                result.append(code.binary("add", total, quads))
        return result

    def _untrimmed(self, terms: int, group: Index, totals: Sums) -> Sums:
        """Adds a group of any weights, in two halves. A pair with one product cannot saturate."""
        code, first = self.code, group * 4

        def half(_: Index, now: Sums) -> Sums:
            mask, *totals = now
            kept = code.convert("bitcast", mask, _BYTES)
            rights = [
                code.binary("and", self._right(first, n), kept) for n in range(len(self.lefts))
            ]
            lefts = (self._left(row, first, terms) for row in range(self.rows))
            pairs = zip(totals, ((a, b) for a in lefts for b in rights), strict=True)
            sums = [multiply_add(code, self.instruction, total, *ab) for total, ab in pairs]
            return [code.binary("shl", mask, splat(8, WORDS)), *sums]

        return code.loop(0, 2, half, [splat(0xFF, WORDS), *totals])[1:]

    def _run(self, panel: OutlierList, run: Index, now: Sums) -> Sums:
        """Adds a run of the list. `now` starts with the number of its first entry."""
        code, (first, *totals), width = self.code, now, len(self.lefts)

        def entry(number: Index, sums: Sums) -> Sums:
            window, pointer = self._number(panel.window_of(number)), panel.entry(number)
            places, factors = (self._load(_BYTES, code.offset(pointer, Index(n))) for n in (0, 32))
            rows = (self._window(row, window) for row in range(self.rows))
            picked = (code.call(_BYTES, "llvm.x86.avx2.pshuf.b", row, places) for row in rows)
            pairs = zip(sums, picked, strict=True)
            return [code.binary("add", old, self._pairs(a, factors)) for old, a in pairs]

        end, start = self._number(panel.end_of(run)), self._load(WORDS, panel.start_of(run))
        sums = code.loop(as_index(code, first), end, entry, [start] * self.rows)
        type, halves = totals[0].type, (("and", 0xFFFF), ("lshr", 16))[:width]
        widened = (
            code.binary(opcode, code.convert("bitcast", words, type), splat(number, type))
            for words in sums
            for opcode, number in halves
        )
        return [code.index(end), *map(partial(code.binary, "add"), totals, widened)]

    def _window(self, row: int, first: Index) -> Reg:
        """Terms of a row of the left operand, in each half of a vector."""
        code, a = self.code, self.mma.operands[1]
        if (load := a.made_by("load")) is None:
            return self._left(row, first, 4)
        offset, (*outer, pitch, _) = byte_strides(load, len(a.shape))
        offset = sum(map(mul, self.place, outer), offset + first + row * pitch)
        pointer = code.offset(self.tiles.frame.pointer(load.operands[0]), offset)
        terms = vectors.load(code, pointer, "i8", WINDOW, WINDOW, masked=False)
        return vectors.joined(code, [terms, terms])
