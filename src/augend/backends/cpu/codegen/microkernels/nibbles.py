"""Multiplies a row or two by any bytes, about as quickly as memory delivers those.

Each activation is split into two halves of four bits. Their products are so small that sixteen fit
in 16 bits, so the weights need neither widening nor a list of outliers.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import product

from augend.backends.cpu.codegen.code import Reg
from augend.backends.cpu.codegen.microkernels.byte_pairs import BYTES, BytePairs, Sums
from augend.backends.cpu.codegen.nests import panel_start
from augend.backends.cpu.codegen.prefetch import in_streams, prefetch
from augend.backends.cpu.codegen.vectors import broadcast, splat
from augend.ir import Index
from augend.runtime.memory import CACHE_LINE
from augend.targets.record import Instruction

_TERMS = 32
"""Of a step. Half of them meet in each word, and 16 x 15 x 128 is 30,720."""
_CHUNK = 1024
"""So many terms of each row are split at a time, into a buffer on the stack."""
_AHEAD_BYTES = 4096


class Nibbles(BytePairs):
    @staticmethod
    def applies(instruction: Instruction) -> bool:
        return instruction.splits_bytes

    def _add_matrix(self, totals: Sums) -> Sums:
        halves = self.code.let_at_entry("ptr", f"alloca [{2 * self.rows * _CHUNK} x i8], align 32")
        return self._in_parts(self.depth, _CHUNK, partial(self._add_chunk, halves), totals)

    def _in_parts(
        self, terms: int, size: int, add: Callable[[Index, int, Sums], Sums], totals: Sums
    ) -> Sums:
        whole, rest = divmod(terms, size)
        totals = self.code.loop(0, whole, lambda n, now: add(n * size, size, now), totals)
        return add(Index(whole * size), rest, totals) if rest else totals

    def _add_chunk(self, halves: Reg, first: Index, terms: int, totals: Sums) -> Sums:
        """Splits all its terms first, since a broadcast needs no shuffle if it is from memory."""
        code, planes = self.code, list(product(range(self.rows), (0, 1)))

        def place(row: int, is_high: int, term: Index) -> Reg:
            return code.offset(halves, term + (2 * row + is_high) * _CHUNK)

        def split(start: Index, count: int, _: Sums) -> Sums:
            for row, is_high in planes:
                whole = self._terms(row, first + start, count, _TERMS)
                opcode, number = ("lshr", 4) if is_high else ("and", 15)
                half = code.binary(opcode, whole, splat(number, BYTES))
                code.do(f"store {half}, {place(row, is_high, start)}")
            return ()

        def step(start: Index, count: int, now: Sums) -> Sums:
            self._prefetch(first + start, count)
            words: dict[tuple[int, int], Reg] = {}
            for term in (start + n for n in range(0, count, 4)):
                rights = [self._right(first + term, n) for n in range(len(self.lefts))]
                for row, is_high in planes:
                    group = code.let("i32", f"load i32, {place(row, is_high, term)}")
                    left = code.convert("bitcast", broadcast(code, group, self.lanes), BYTES)
                    for at, right in enumerate(rights, row * len(rights)):
                        pairs, old = self._pairs(left, right), words.get((at, is_high))
                        words[at, is_high] = code.binary("add", old, pairs) if old else pairs
            result = list(now)
            for (at, is_high), sums in words.items():
                result[at] = self._add_words(result[at], sums, 16 if is_high else 1)
            return result

        self._in_parts(terms, _TERMS, split, ())
        return self._in_parts(terms, _TERMS, step, totals)

    def _prefetch(self, first: Index, terms: int) -> None:
        """Memory is quickest in several streams, and L3 in one."""
        code, frame, load = self.code, self.tiles.frame, self.mma.operands[2].made_by("load")
        processor, held = frame.target.processor, frame.layout.used_bytes["constants"]
        if load is None or held <= processor.l2_bytes:
            return
        pitch = len(self.lefts) * self.lanes
        offset = panel_start(load, self.place) + first * pitch
        start = code.offset(frame.pointer(load.operands[0]), offset)
        if held > processor.l3_bytes:
            in_streams(code, start, terms * pitch)
        else:
            for line in range(0, terms * pitch, CACHE_LINE):
                prefetch(code, code.offset(start, Index(_AHEAD_BYTES + line)), level=1)
