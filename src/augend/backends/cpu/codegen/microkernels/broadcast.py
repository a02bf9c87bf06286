"""The usual microkernel: each step broadcasts a few terms of a row of `a` over a row of `b`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from operator import mul
from typing import Any

from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.arithmetic import compute
from augend.backends.cpu.codegen.code import Reg
from augend.backends.cpu.codegen.dots import multiply_add
from augend.backends.cpu.codegen.floats import to_memory, widened_weights
from augend.backends.cpu.codegen.microkernels.interface import Grid, Microkernel
from augend.backends.cpu.codegen.nests import SHORT_LOOP, panel_start
from augend.backends.cpu.codegen.prefetch import Lookahead, in_streams
from augend.backends.cpu.codegen.streams import along_rows
from augend.backends.cpu.codegen.tiles import byte_strides
from augend.backends.cpu.codegen.vectors import element, splat, stored_item, vector
from augend.errors import KernelError
from augend.ir import ZERO, Index, Value
from augend.ir.expressions import before_widening, constant_of, sources
from augend.ir.ops import may_fail
from augend.ir.sizes import is_dynamic, most, typical
from augend.ir.window import row_major
from augend.numerics.blocks import PANEL
from augend.numerics.integers import round_up
from augend.targets.record import Instruction

_BUSY_ACCUMULATORS = 8
"""Two units with a latency of four cycles need this many independent sums."""

_CACHES_WORTH_STREAMS = 16
"""Weights of so many times L2 are likely to come from memory. From L3, one stream is quicker."""

_MOST_UNROLLED_INSTRUCTIONS = 160
"""In a stacked product, a matrix that takes at most this many instructions is fully unrolled."""

_SHORT_STEP_BYTES = 32
"""With vectors this short, loop overhead matters, so the loop is unrolled twice. Four spill."""


def is_stored_panel(b: Value) -> bool:
    """Whether it is loaded from a stack of dense panels of floats, and so needs no packing."""
    load = b.made_by("load")
    if load is None or load.operands[0].type.layout or load.operands[0].shape[2:] != (PANEL,):
        return False
    return b.dtype.is_float and load.window.strided()[1] == (PANEL, 1)


class Broadcast(Microkernel):
    reads_unpacked = folds_rows = True
    instructions_per_step = 1
    place: Sequence[Index] = ()
    """In a stacked product, the index of the pair of matrices that is being multiplied."""

    @staticmethod
    def applies(instruction: Instruction) -> bool:
        return instruction.rows == 1

    def accumulate(self, start: Grid) -> Grid:
        """Emits the loop over K, inside the loops over a stack."""
        code, width = self.code, len(start[0])
        group = self.instruction.depth * self.instructions_per_step
        totals: Sequence[Reg] = [total for row in start for total in row]
        size, steps = len(totals), self.depth // group
        usual = typical(steps)
        is_short = self.stack and usual * size <= _MOST_UNROLLED_INSTRUCTIONS
        # Integers may be added in any order, so a small block keeps several sums per element.
        is_integer = self.instruction.acc.is_integer
        chains = max(1, min(_BUSY_ACCUMULATORS // size, usual // 4)) if is_integer else 1
        fetch = self._prefetcher(steps, chains, size) if usual else None

        def body(index: Index, now: Sequence[Reg]) -> list[Reg]:
            if fetch:
                layer = sum(map(mul, self.place, row_major(tuple(self.stack))), ZERO)
                fetch(layer * steps + index * chains)
            parts = (now[chain * size : (chain + 1) * size] for chain in range(chains))
            added = (
                self._step(part, width, (index * chains + n) * group, group)
                for n, part in enumerate(parts)
            )
            return [total for step in added for total in step]

        zeros = [splat(0, totals[0].type)] * (size * (chains - 1))
        unroll = usual if is_short else SHORT_LOOP if size <= _BUSY_ACCUMULATORS else 1

        is_narrow = self.tiles.frame.target.processor.vector_bytes == _SHORT_STEP_BYTES
        # LLVM spills the sums of a block of one column or of few rows, if that is unrolled.
        is_odd = self.instruction.acc.is_float and (width == 1 or self._is_wide(size, width))
        together = 2 if is_narrow and not is_odd and unroll == 1 and usual >= 2 * SHORT_LOOP else 1
        layouts = (buffer.type.layout for buffer in sources(self.mma.operands[2]))
        if size <= _BUSY_ACCUMULATORS and any(layout and layout.halved for layout in layouts):
            together = 2  # One step from each half.

        def trip(index: Index, now: Sequence[Reg]) -> Sequence[Reg]:
            first = index * together
            return code.loop(first, first + together, body, now, unroll=together)

        def matrices(place: list[Index], now: Sequence[Reg]) -> Sequence[Reg]:
            if len(place) < len(self.stack):
                extent = self.stack[len(place)]
                return code.loop(0, extent, lambda at, now: matrices([*place, at], now), now)
            self.place = place
            trips = steps // chains // together
            now = code.loop(0, trips, trip, now, unroll=unroll)
            now = code.loop(trips * together, steps // chains, body, now, unroll=together)
            sums = self._last_steps(now[:size], width, steps // chains * chains * group, group)
            return [*sums, *now[size:]]

        ends = matrices([], [*totals, *zeros])
        totals = ends[:size]
        for chain in range(1, chains):
            pairs = zip(totals, ends[chain * size :], strict=False)
            totals = [code.binary("add", a, b) for a, b in pairs]
        return [list(totals[row : row + width]) for row in range(0, size, width)]

    def _last_steps(self, sums: Sequence[Reg], width: int, done: int, group: int) -> Sequence[Reg]:
        """Adds the terms that the loop has left."""
        code, rest = self.code, self.depth - done
        if not is_dynamic(rest):
            for first in range(0, rest, group):
                sums = self._step(sums, width, Index.of(done + first), min(group, rest - first))
            return sums

        def step(first: Index, terms: int) -> Any:
            return lambda index, now: self._step(now, width, first + index * group, terms)

        if most(rest) >= group:
            sums = code.loop(0, rest // group, step(Index.of(done), group), sums)
        # A short last step has code for each number of terms, in a loop that runs once or never.
        short = self.depth % group
        for terms in range(1, min(most(short) + 1, group)):
            times = Index.of(short).equals(terms)
            sums = code.loop(0, times, step(Index.of(self.depth - short), terms), sums)
        return sums

    def _prefetcher(self, steps: int, chains: int, sums: int) -> Callable[[Index], None] | None:
        """What to call with the number of a step, if the weights are too large to stay in L2."""
        if "streamed" in self.mma.attrs:
            return along_rows(self.tiles, self.mma)
        code, frame = self.code, self.tiles.frame
        load = before_widening(self.mma.operands[2]).made_by("load")
        buffer = load.operands[0] if load else None
        if load is None or buffer not in frame.layout.lasting:
            return None
        if not ((is_stored := is_stored_panel(load.result)) or buffer.type.layout):
            return None
        processor, is_busy = frame.target.processor, sums > _BUSY_ACCUMULATORS
        held = buffer.type.nbytes if is_stored else frame.layout.used_bytes["constants"]
        caches = held / processor.l2_bytes
        # A stored panel is not laid out in halves, so only prefetches can make streams of it.
        if not (is_busy or is_stored or processor.reads_in_streams):
            return None
        if caches <= (1 if is_busy else _CACHES_WORTH_STREAMS) or is_dynamic(steps, *self.stack):
            return None
        size = buffer.type._replace(shape=load.window.shape).nbytes
        start = (
            byte_strides(load, 2)[0] if is_stored else panel_start(load, [ZERO] * len(self.stack))
        )
        first = code.offset(frame.pointer(buffer), start)
        if is_busy:
            return Lookahead(code, first, size, steps * prod(self.stack), code.repeats(start)).fetch
        pitch = self.instruction.depth * self.instructions_per_step * buffer.dtype.itemsize
        pitch *= round_up(buffer.shape[-1], self.lanes)
        return lambda step: in_streams(code, code.offset(first, step * pitch), chains * pitch)

    def _is_wide(self, sums: int, width: int) -> bool:
        """Whether there are registers for a term of each row, but not for a whole row of `b`."""
        rows, columns = self.instruction.block
        usual = columns // self.lanes
        is_full = sums + width > rows * usual + usual + 1
        return self.instruction.acc.is_float and is_full and sums < width * width

    def _step(self, totals: Sequence[Reg], width: int, first: Index, terms: int) -> list[Reg]:
        """Adds `terms` products, from term `first`, to every element."""
        if self._is_wide(len(totals), width):
            lefts = [self._left(row, first, terms) for row in range(len(totals) // width)]
            result = list(totals)
            for column in range(width):
                right = self._right(first, column)
                for at, left in zip(range(column, len(totals), width), lefts, strict=True):
                    result[at] = multiply_add(self.code, self.instruction, totals[at], left, right)
            return result
        rights = [self._right(first, column) for column in range(width)]
        result = []
        for row in range(len(totals) // width):
            left = self._left(row * self.instruction.rows, first, terms)
            pairs = zip(totals[row * width :], rights, strict=False)
            result += [
                multiply_add(self.code, self.instruction, total, left, right)
                for total, right in pairs
            ]
        return result

    def _left(self, row: int, first: Index, terms: int) -> Reg:
        """Broadcasts `terms` consecutive elements of a row of the left operand."""
        code, instruction, a = self.code, self.instruction, self.mma.operands[1]
        count = instruction.columns * instruction.depth
        type = vector(stored_item(a.dtype), count)
        if (number := constant_of(a)) is not None:
            return to_memory(code, splat(number, vector(element(a.dtype), count)), a.dtype)
        load = a.made_by("load")
        offset, (*outer, pitch, along) = (
            byte_strides(load, len(a.shape)) if load else (ZERO, (0, 0))
        )
        if load is None or (terms > 1 and along != a.dtype.itemsize):
            problem = "the first operand of mma must be dense rows in memory"
            raise KernelError(self.mma.location.explain(problem))
        offset = sum(map(mul, self.place, outer), offset)

        def group_of(row: int) -> Reg:
            """A row's terms as one number. A short last group must not read past the row."""
            base = self.tiles.frame.pointer(load.operands[0])
            pointer = code.offset(base, offset + first * along + row * pitch)
            item = stored_item(a.dtype) if instruction.depth == 1 else f"i{terms * a.dtype.bits}"
            scalar = code.let(item, f"load {item}, {pointer}, align 1")
            if instruction.depth == 1:
                return scalar
            return code.convert("zext", scalar, f"i{instruction.depth * a.dtype.bits}")

        groups = vectors.broadcast(code, group_of(row), instruction.columns)
        if instruction.rows == 2 and row + 1 < self.rows:
            groups = code.let(groups.type, f"insertelement {groups}, {group_of(row + 1)}, i32 1")
        return code.convert("bitcast", groups, type)

    def _right(self, first: Index, column: int) -> Reg:
        """Loads one vector of the right operand's packed panel."""
        instruction, b = self.instruction, self.mma.operands[2]
        # Narrow weights may stay narrow in their panel.
        cast = b.made_by("cast")
        widening = cast if cast and not may_fail(cast) else None
        stored = widening.operands[0] if widening else b
        load, left = stored.made_by("load"), column * instruction.columns
        layout = load.operands[0].type.layout if load else None
        if layout is None and instruction.depth == 1 and not self.stack:
            is_whole = b.shape[-1] % self.lanes == 0
            if not (load and widening and is_whole and is_stored_panel(stored)):
                return self.tiles.evaluate(b, self.patch(first, left))
            start, place = byte_strides(load, 2)[0], first * PANEL + left
        elif load is None or layout is None or layout[:2] != (instruction.depth, self.lanes):
            problem = "the second operand of mma must be one panel packed for it"
            raise KernelError(self.mma.location.explain(problem))
        else:
            *_, rows, columns = load.operands[0].shape
            start, pitch = panel_start(load, self.place), round_up(columns, self.lanes)
            place = layout.place(first, rows) * pitch + left * instruction.depth
        pointer = self.code.offset(
            self.tiles.frame.pointer(load.operands[0]), start + place * stored.dtype.itemsize
        )
        type = vector(stored_item(stored.dtype), instruction.columns * instruction.depth)
        loaded = self.code.let(type, f"load {type}, {pointer}, align 1")
        if widening is None:
            return loaded
        features = self.tiles.frame.target.processor.features
        wide = widened_weights(self.code, loaded, stored.dtype, features)
        return compute(self.code, widening, [wide])[0]
