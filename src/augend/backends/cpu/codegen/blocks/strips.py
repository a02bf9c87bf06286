"""The loops of a `block_matmul`, which takes a strip of a few panels at a time.

For a few rows, the weights are unpacked in registers as they stream from memory. For many, a chunk
of a strip is unpacked onto the stack once, and all the rows then go over it. Each lane is a column
whose terms are added in ascending order, so the bits are the same either way, for any vector size.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from math import nan
from typing import TypeAlias

from augend.backends.cpu.codegen.blocks.weights import Operand, PackedWeights
from augend.backends.cpu.codegen.code import Reg
from augend.backends.cpu.codegen.floats import Vector
from augend.backends.cpu.codegen.frame import Frame
from augend.backends.cpu.codegen.prefetch import prefetch
from augend.backends.cpu.codegen.vectors import compare, splat, vector
from augend.ir import ZERO, Index, Op
from augend.ir.block_rules import ROUNDED, encoding_of, parts_of
from augend.ir.index import combine
from augend.ir.sizes import least, most
from augend.numerics.blocks import GROUP, PANEL, QUAD
from augend.numerics.integers import ceil_div
from augend.runtime.memory import CACHE_LINE

Strip: TypeAlias = Sequence[tuple[Index, int]]
"""The panel and the first column of each of its vectors."""
Sums: TypeAlias = Sequence[Reg]
"""Row by row, a vector for each of a strip's."""
Factors: TypeAlias = Sequence[dict[str, Vector]]
"""A block's, for each vector of a strip."""
Adder: TypeAlias = Callable[[Sequence[Index], Sums], Sums]
"""Adds the unpacked steps to the sums of these rows."""

QUADS = GROUP // QUAD
GROUPS_AHEAD = 16
"""How far the prefetches run before weights that stream from memory."""
_ROWS_THAT_FETCH = 96
"""So many rows together prefetch a chunk, so that its lines do not all queue up at once."""
MOST_STACK_BYTES = 1 << 16


class Strips(ABC):
    """What the two kinds of arithmetic share. K is cut into steps of whole groups."""

    streamed_vectors: int
    """The fewest that keep the units busy with one row."""
    chunk_bytes: int
    """About so many are unpacked at a time. Floats are read slowly enough to come from L2."""

    def __init__(self, frame: Frame, store: Op, op: Op) -> None:
        self.frame, self.code, self.processor = frame, frame.code, frame.target.processor
        self.x, *_ = operands = [Operand(frame, v.made_by("load"), op) for v in op.operands]
        self.parts, self.y = parts_of(op, operands), Operand(frame, store, op)
        self.encoding = encoding_of(op)
        packed = {name: part for name, part in self.parts.items() if name not in ROUNDED}
        self.packed = PackedWeights(frame, self.encoding, packed)
        self.lanes, self.rows = self.packed.lanes, op.result.shape[0]
        self.panels, groups, *_ = self.parts["codes"].shape
        self.groups = ceil_div(self.encoding.block, GROUP) if op.attrs.get("rounds") else 1
        """Those of a step. An integer sum takes a whole block."""
        self.steps = groups // self.groups
        self.registers = (frame.target.memory_for("accumulators").capacity or 0) // (4 * self.lanes)
        self.width = max(2, PANEL // self.lanes)
        """The vectors of a strip that is unpacked."""
        self.zero = splat(0, vector("float", self.lanes))

    @abstractmethod
    def heights(self) -> tuple[int, int]:
        """The rows of a register block, and of those that take the last rows."""

    @abstractmethod
    def unpacked_bytes(self) -> int:
        """What an unpacked weight takes."""

    @abstractmethod
    def streamed(self, strip: Strip, row: Index) -> Sums:
        """The sums of one row."""

    @abstractmethod
    def unpacked(self, strip: Strip, first: Index, count: Index, room: int) -> Adder:
        """Unpacks `count` steps, of `room` at most."""

    def emit(self) -> None:
        step_bytes = self.groups * GROUP * self.width * self.lanes * self.unpacked_bytes()
        many, unpacking = self.heights()[1], partial(self._unpacking, step_bytes)
        if most(self.rows) < many or step_bytes > MOST_STACK_BYTES:
            self._streaming()
        elif least(self.rows) >= many:
            unpacking()
        else:
            self.code.when(Index.of(self.rows).less(many), self._streaming, unpacking)

    def _in_strips(self, vectors: int, body: Callable[[Strip], None]) -> None:
        def strip(first: Index, panels: int) -> None:
            body([(first + n, left) for n in range(panels) for left in range(0, PANEL, self.lanes)])

        together = ceil_div(vectors * self.lanes, PANEL)
        whole, rest = divmod(self.panels, together)
        self.code.loop(0, whole, lambda n, _: strip(n * together, together))
        if rest:
            strip(Index(whole * together), rest)

    def _places(self, strip: Strip, row: Index) -> list[Reg]:
        return [self.y.address(row, panel * PANEL + left) for panel, left in strip]

    def _store(self, total: Reg, place: Reg) -> None:
        """Which NaN an instruction gives depends on its form and its maker, so all become one."""
        code = self.code
        is_nan = compare(code, "fcmp uno", total, total)
        code.do(f"store {code.select(is_nan, splat(nan, total.type), total)}, {place}, align 1")

    def _streaming(self) -> None:
        def one_row(strip: Strip, row: Index, _: Sums) -> None:
            totals = self.streamed(strip, row)
            for total, place in zip(totals, self._places(strip, row), strict=True):
                self._store(total, place)

        def all_rows(strip: Strip) -> None:
            self.code.loop(0, self.rows, partial(one_row, strip), unroll=1)

        self._in_strips(self.streamed_vectors, all_rows)

    def fetch(self, strip: Strip, group: Index, count: int = 1) -> None:
        """Prefetches some groups of a strip. Past a panel's last come those of the next panel."""
        panels = dict.fromkeys(panel for panel, _ in strip)
        for panel, part in product(panels, self.packed.parts.values()):
            size = part.strides[0] // (self.steps * self.groups)
            for line in range(0, count * size, CACHE_LINE):
                address = self.code.offset(part.address(panel), group * size + line)
                prefetch(self.code, address, level=1)

    def _fetch_next(self, strip: Strip, first: Index, room: int, top: Index, height: int) -> None:
        """Each block of rows prefetches a share of the chunk that is unpacked next."""
        groups, panels = room * self.groups, len(strip) * self.lanes // PANEL
        share = ceil_div(groups * height, _ROWS_THAT_FETCH)
        start = first * self.groups + combine("min", top // height * share, Index(groups))
        self.fetch([(panel + panels, left) for panel, left in strip], start, share)

    def _unpacking(self, step_bytes: int) -> None:
        chunks = ceil_div(self.steps * step_bytes, self.chunk_bytes)
        room = ceil_div(self.steps, chunks)

        def chunk(first: Index, strip: Strip) -> None:
            count = Index(room)
            if self.steps % room:
                count = combine("min", count, Index(self.steps) - first)
            self._in_row_blocks(strip, first, room, self.unpacked(strip, first, count, room))

        self.code.loop(
            0,
            ceil_div(self.steps, room),
            lambda number, _: self._in_strips(self.width, partial(chunk, number * room)),
        )

    def _in_row_blocks(self, strip: Strip, first: Index, room: int, add: Adder) -> None:
        """The last block ends at the last row. It computes again, and drops, any that are done."""
        code, rows, (tall, short) = self.code, Index.of(self.rows), self.heights()
        unwanted = code.let_at_entry("ptr", f"alloca {self.zero.type}")
        is_first = code.let("i1", f"icmp eq {code.index(first)}, 0")

        def load(place: Reg) -> Reg:
            return code.let(self.zero.type, f"load {self.zero.type}, {place}, align 1")

        def block(height: int, top: Index, done: Index) -> None:
            self._fetch_next(strip, first, room, top, height)
            places = [place for n in range(height) for place in self._places(strip, top + n)]
            sofar = code.choose(
                is_first, lambda: [self.zero] * len(places), lambda: list(map(load, places))
            )
            totals = add([top + n for n in range(height)], sofar)
            for n, (total, place) in enumerate(zip(totals, places, strict=True)):
                if top != done:
                    is_done = f"icmp sgt {code.index(done - top)}, {n // len(strip)}"
                    place = code.select(code.let("i1", is_done), unwanted, place)
                self._store(total, place)

        def last(number: Index, _: Sums) -> None:
            done = start + number * short
            is_even = rows.is_constant and (rows - start).constant % short == 0
            block(short, done if is_even else combine("min", done, rows - short), done)

        start = ZERO
        if tall != short:
            # As many tall blocks as leave the short ones the least to do twice.
            count = (rows - (2 * short - tall + 1)) // tall
            count = rows // tall if rows.is_constant and rows.constant % tall == 0 else count
            code.loop(0, count, lambda n, _: block(tall, n * tall, n * tall))
            start = count * tall
        code.loop(0, (rows - start + (short - 1)) // short, last)

    def blocks_of(self, step: Index) -> list[tuple[Index, range]]:
        """Each block of a step, and its quads in each of the step's groups."""
        if self.encoding.block >= GROUP:
            return [(step // (self.encoding.block // GROUP // self.groups), range(QUADS))]
        return [(step * 2 + n, range(n * QUADS // 2, (n + 1) * QUADS // 2)) for n in (0, 1)]
