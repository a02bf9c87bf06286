"""Emits a store of a `block_matmul`, a strip of a few panels at a time.

For a few rows, the weights are unpacked in registers as they stream from memory. For many, a chunk
of a strip is unpacked into a cache once, and all the rows then go over it. Each lane is a column whose
terms are added in ascending order, so the bits are the same either way, with vectors of any size.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple, TypeAlias

from augend.backends.cpu.codegen.blocks.dots import dots_for, fused
from augend.backends.cpu.codegen.blocks.weights import Operand, PackedWeights, Shelf
from augend.backends.cpu.codegen.code import Reg
from augend.backends.cpu.codegen.floats import Vector
from augend.backends.cpu.codegen.frame import Frame
from augend.backends.cpu.codegen.prefetch import prefetch
from augend.backends.cpu.codegen.vectors import splat, vector
from augend.errors import KernelError
from augend.ir import ZERO, Index, Op
from augend.ir.block_rules import ROUNDED, encoding_of, parts_of
from augend.ir.index import combine
from augend.ir.sizes import least, most
from augend.numerics.blocks import GROUP, PANEL, QUAD
from augend.numerics.dtypes import f32, i8
from augend.numerics.integers import ceil_div
from augend.runtime.memory import CACHE_LINE

Strip: TypeAlias = Sequence[tuple[Index, int]]
"""The panel and the first column of each of its vectors."""
Sums: TypeAlias = Sequence[Reg]
"""Row by row, a vector for each of a strip's."""
Factors: TypeAlias = Sequence[dict[str, Vector]]
"""A block's, for each vector of a strip."""

_QUADS = GROUP // QUAD
_GROUPS_AHEAD = 16
"""How far the prefetches run before weights that stream from memory."""
_ROWS_THAT_FETCH = 96
_MOST_STACK_BYTES = 1 << 16


class _Product(ABC):
    """What the two kinds of arithmetic share. K is cut into steps, of whole blocks and groups."""

    streamed_vectors: int
    """The fewest that keep the units busy with one row."""
    chunk_bytes: int
    """About so many are unpacked at a time. Floats are read slowly enough to come from L2."""

    def __init__(self, frame: Frame, store: Op, op: Op) -> None:
        self.frame, self.code, self.processor = frame, frame.code, frame.target.processor
        self.x, *_ = operands = [Operand(frame, v.made_by("load"), op) for v in op.operands]
        self.parts, self.y = parts_of(op, operands), Operand(frame, store, op)
        self.encoding = encoding_of(op)
        self.packed = PackedWeights(frame, self.encoding, {n: p for n, p in self.parts.items() if n not in ROUNDED})
        self.lanes, self.rows = self.packed.lanes, op.result.shape[0]
        self.panels, groups, *_ = self.parts["codes"].shape
        self.groups = max(self.encoding.block // GROUP, 1)
        """Those of a step."""
        self.steps = groups // self.groups
        self.registers = (frame.target.memory_for("accumulators").capacity or 0) // (4 * self.lanes)
        self.zero = splat(0, vector("float", self.lanes))

    @abstractmethod
    def heights(self, vectors: int) -> tuple[int, int]:
        """The rows of a register block, and of those that take the last rows."""

    @abstractmethod
    def unpacked_bytes(self) -> int:
        """What an unpacked weight takes."""

    @abstractmethod
    def streamed(self, strip: Strip, row: Index) -> Sums:
        """The sums of one row."""

    @abstractmethod
    def unpacked(self, strip: Strip, first: Index, count: Index, room: int) -> _Adder:
        """Unpacks `count` steps, of `room` at most."""

    def emit(self) -> None:
        together = max(2 * self.lanes // PANEL, 1)
        many = self.heights(together * PANEL // self.lanes)[1]
        step_bytes = self.groups * GROUP * together * PANEL * self.unpacked_bytes()
        unpacking = partial(self._unpacking, together, step_bytes)
        if most(self.rows) < many or step_bytes > _MOST_STACK_BYTES:
            self._streaming()
        elif least(self.rows) >= many:
            unpacking()
        else:
            self.code.when(Index.of(self.rows).less(many), self._streaming, unpacking)

    def _in_strips(self, together: int, body: Callable[[Strip], None]) -> None:
        def strip(first: Index, panels: int) -> None:
            body([(first + n, left) for n in range(panels) for left in range(0, PANEL, self.lanes)])

        whole, rest = divmod(self.panels, together)
        self.code.loop(0, whole, lambda n, _: strip(n * together, together))
        if rest:
            strip(Index(whole * together), rest)

    def _places(self, strip: Strip, row: Index) -> list[Reg]:
        return [self.y.address(row, panel * PANEL + left) for panel, left in strip]

    def _streaming(self) -> None:
        def one_row(strip: Strip, row: Index, _: Sums) -> None:
            for total, place in zip(
                self.streamed(strip, row), self._places(strip, row), strict=True
            ):
                self.code.do(f"store {total}, {place}, align 1")

        def all_rows(strip: Strip) -> None:
            self.code.loop(0, self.rows, partial(one_row, strip), unroll=1)

        self._in_strips(max(self.streamed_vectors * self.lanes // PANEL, 1), all_rows)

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

    def _unpacking(self, together: int, step_bytes: int) -> None:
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
            lambda number, _: self._in_strips(together, partial(chunk, number * room)),
        )

    def _in_row_blocks(self, strip: Strip, first: Index, room: int, add: _Adder) -> None:
        """The last block ends at the last row. It computes again, and drops, any that are done."""
        code, rows, (tall, short) = self.code, Index.of(self.rows), self.heights(len(strip))
        unwanted = code.let_at_entry("ptr", f"alloca {self.zero.type}")
        is_first = code.let("i1", f"icmp eq {code.index(first)}, 0")

        def block(height: int, top: Index, done: Index) -> None:
            self._fetch_next(strip, first, room, top, height)
            places = [place for n in range(height) for place in self._places(strip, top + n)]
            sofar = code.choose(
                is_first,
                lambda: [self.zero] * len(places),
                lambda: [
                    code.let(self.zero.type, f"load {self.zero.type}, {p}, align 1") for p in places
                ],
            )
            totals = add([top + n for n in range(height)], sofar)
            for n, (total, place) in enumerate(zip(totals, places, strict=True)):
                if top != done:
                    is_done = code.let(
                        "i1", f"icmp sgt {code.index(done - top)}, {n // len(strip)}"
                    )
                    place = code.select(is_done, unwanted, place)
                code.do(f"store {total}, {place}, align 1")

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
            return [(step, range(_QUADS))]
        return [(step * 2 + n, range(n * _QUADS // 2, (n + 1) * _QUADS // 2)) for n in (0, 1)]


_Adder: TypeAlias = Callable[[Sequence[Index], Sums], Sums]
"""Adds the unpacked steps to the sums of these rows."""


class _Floats(_Product):
    """Each weight becomes an f32, and each term a fused multiply-add."""

    streamed_vectors, chunk_bytes = 4, _MOST_STACK_BYTES

    def heights(self, vectors: int) -> tuple[int, int]:
        together = max(2, PANEL // self.lanes)
        tall = min((self.registers - together - 2) // together, 12)
        return tall, ceil_div(2 * tall, 3)

    def unpacked_bytes(self) -> int:
        return f32.itemsize

    def _each_term(
        self,
        strip: Strip,
        step: Index,
        use: Callable[[Index, list[Vector], Sums], Sums],
        sums: Sums,
        fetches: bool = False,
    ) -> Sums:
        """Calls `use(term, weights, sums)` for each of a step's terms."""
        packed = self.packed

        def group(quads: range, factors: Factors, at: Index, now: Sums) -> Sums:
            if fetches and not quads.start:
                self.fetch(strip, at + _GROUPS_AHEAD)
            for quad in quads:
                values = [packed.values(*place, at, quad) for place in strip]
                for byte in range(QUAD):
                    weights = list(map(partial(packed.in_f32, byte), values, factors))
                    now = use(at * GROUP + quad * QUAD + byte, weights, now)
            return now

        for block, quads in self.blocks_of(step):
            body = partial(group, quads, [packed.factors(*place, block) for place in strip])
            sums = self.code.loop(step * self.groups, (step + 1) * self.groups, body, sums)
        return sums

    def _added(self, rows: Sequence[Index], term: Index, weights: list[Vector], sums: Sums) -> Sums:
        totals, added = (Vector(self.code, total) for total in sums), []
        for row in rows:
            x = self.x.spread("float", self.lanes, row, term)
            added += [fused(self.processor, x, weight, next(totals)).reg for weight in weights]
        return added

    def streamed(self, strip: Strip, row: Index) -> Sums:
        def step(number: Index, sums: Sums) -> Sums:
            return self._each_term(strip, number, partial(self._added, [row]), sums, fetches=True)

        return self.code.loop(0, self.steps, step, [self.zero] * len(strip))

    def unpacked(self, strip: Strip, first: Index, count: Index, room: int) -> _Adder:
        code, terms = self.code, self.groups * GROUP
        shelf = Shelf(self.frame, room * terms)

        def keep(term: Index, weights: list[Vector], _: Sums) -> Sums:
            shelf.put(term - first * terms, [weight.reg for weight in weights])
            return ()

        def add(rows: Sequence[Index], sums: Sums) -> Sums:
            def quad(number: Index, now: Sums) -> Sums:
                for term in (number * QUAD + n for n in range(QUAD)):
                    weights = [Vector(code, weight) for weight in shelf.get(term)]
                    now = self._added(rows, first * terms + term, weights, now)
                return now

            return code.loop(0, count * (terms // QUAD), quad, sums)

        code.loop(0, count, lambda n, _: self._each_term(strip, first + n, keep, ()))
        return add


class _Source(NamedTuple):
    """Gives, for each vector of a strip, a quad of a group's weights or a block's factors."""

    weights: Callable[[Index, int], list[list[Reg]]]
    factors: Callable[[Index], Factors]


class _Integers(_Product):
    """Each block is an exact sum of integers, and then one fused multiply-add."""

    streamed_vectors, chunk_bytes = 1, _MOST_STACK_BYTES // 4

    def __init__(self, frame: Frame, store: Op, op: Op) -> None:
        super().__init__(frame, store, op)
        self.dots = dots_for(self.code, self.processor, self.encoding)

    def heights(self, vectors: int) -> tuple[int, int]:
        # A run of 16-bit sums that is shorter than a block needs a second register for each.
        is_twofold = 1 < self.dots.run < min(self.encoding.block // QUAD, _QUADS) or (
            self.dots.run > 1 and self.groups > 1
        )
        together = max(2, PANEL // self.lanes)
        rows = self.registers * 3 // 8 if is_twofold else self.registers // 2
        return (max(rows // together, 2),) * 2

    def unpacked_bytes(self) -> int:
        return 2 if self.dots.run == 1 else 1

    def _from_memory(self, strip: Strip, fetches: bool = False) -> _Source:
        def weights(group: Index, quad: int) -> list[list[Reg]]:
            if fetches and not quad:
                self.fetch(strip, group + _GROUPS_AHEAD)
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
                    lambda group, now: self._dots(source, rows, group, range(_QUADS), now),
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
        codes = Shelf(self.frame, room * self.groups * _QUADS * width)
        scales = Shelf(self.frame, room * per_step * width)

        def slots(group: Index, quad: int) -> list[Index]:
            start = ((group - first * self.groups) * _QUADS + quad) * width
            return [start + n for n in range(width)]

        def keep_group(group: Index, _: Sums) -> None:
            for quad in range(_QUADS):
                for slot, weights in zip(
                    slots(group, quad), memory.weights(group, quad), strict=True
                ):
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

    def unpacked(self, strip: Strip, first: Index, count: Index, room: int) -> _Adder:
        code, source = self.code, self._shelved(strip, first, count, room)

        def add_rows(rows: Sequence[Index], sums: Sums) -> Sums:
            # The registers are for the integer sums, so the float ones wait on the stack.
            waiting = Shelf(self.frame, len(sums))

            def add(place: int, term: Vector, scale: Vector) -> None:
                total = Vector(code, *waiting.get(place))
                waiting.put(place, [fused(self.processor, term, scale, total).reg])

            for place, total in enumerate(sums):
                waiting.put(place, [total])
            code.loop(0, count, lambda n, _: self._step(source, rows, len(strip), first + n, add))
            return [waiting.get(place)[0] for place in range(len(sums))]

        return add_rows


def _is_planned(store: Op, op: Op) -> bool:
    (depth, columns), x = op.attrs["shape"], op.operands[0]
    is_whole = columns % PANEL == 0 and 0 < depth == encoding_of(op).stored_depth(depth)
    is_plain = store.operands[1] is op.result and store.window.shape == op.result.shape
    return is_whole and is_plain and x.dtype is (i8 if op.attrs.get("rounds") else f32)


def emit_block_matmul(frame: Frame, store: Op, op: Op) -> None:
    if store.operands[0].type.layout or not _is_planned(store, op):
        problem = "block_matmul is stored as it is, and takes whole panels, and f32 or rounded rows"
        raise KernelError(op.location.explain(f"{problem}; compile from the graph level"))
    (_Integers if op.attrs.get("rounds") else _Floats)(frame, store, op).emit()
