"""Chooses which elements of a store lie in the lanes, and how many vectors are in flight."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from augend.backends.npu.packed.code import LANES, WORD, Placement, form_of
from augend.backends.npu.packed.timing import LINE, MISS_CYCLES, WAYS
from augend.check.npu.instructions import Operand, Vector
from augend.check.npu.vector_loops.nests import LoopShape, extents, shapes
from augend.ir import Index, Op, Shape
from augend.ir.expressions import tree
from augend.numerics.integers import ceil_div
from augend.numerics.orders import PARTIALS

_STEP_CYCLES = 4.0
"""About what an op takes, with the gaps that are left in the schedule."""
_JOINING_STEPS = 12


class Layouts:
    """`cycles` are the record's, by mnemonic."""

    def __init__(
        self, work: Vector, places: Sequence[Placement], cycles: Mapping[str, float]
    ) -> None:
        self.work, self.places, self.cycles, self.sizes = work, places, cycles, extents(work)
        self.ops = tree(work.op.operands[1])
        self.folds = [op for op in self.ops if op.name == "fold"]
        tables = {op.operands[0] for op in self.ops if op.name == "gather"}
        values = (None, *work.loads)
        self.numbers = [n for n, value in enumerate(values) if value not in tables]
        """Of the operands that are read or written in order."""
        candidates = [*self._in_words(), *shapes(work, LANES, columns=LANES // 2)]
        self.ranked = sorted(candidates, key=self._rough_cycles) if candidates[1:] else candidates
        """The likeliest to be quick comes first."""

    def with_copies(self, shape: LoopShape, vectors: int) -> LoopShape:
        """Doubles the block along whichever axis adds the fewest lines to it."""
        block, copies, in_flight = dict(shape.lanes), dict[int, int](), vectors
        if self.folds and not shape.lanes:
            vectors = ceil_div(vectors, PARTIALS // LANES)

        def lines(axis: int) -> tuple[float, int]:
            grown = block | {axis: 2 * block.get(axis, 1)}
            return sum(self._lines(self.work.operands[n], grown) for n in self.numbers), -axis

        while prod(copies.values()) < vectors:
            short = [axis for axis, n in enumerate(self.sizes) if block.get(axis, 1) < n]
            if not short:
                break
            axis = min(short, key=lines)
            block[axis], copies[axis] = 2 * block.get(axis, 1), 2 * copies.get(axis, 1)
        terms = max(in_flight // prod(copies.values()), 1)
        return shape._replace(copies=tuple(copies.items()), terms=terms)

    def _strides(self, operand: Operand) -> Shape:
        """In bytes. A fold's operand is a matrix too, so its axes line up with the store's."""
        strides = (*[0] * len(self.sizes), *operand.window.strided()[1])[-len(self.sizes) or None :]
        return tuple(stride * operand.buffer.type.dtype.itemsize for stride in strides)

    def _lines(self, operand: Operand, block: Mapping[int, int]) -> int:
        strides, runs, size = self._strides(operand), 1, 1
        for stride, count in sorted(
            (abs(strides[a]), min(n, self.sizes[a])) for a, n in block.items()
        ):
            if runs == 1 and stride <= max(size, LINE - 1):
                size += stride * (count - 1)
            else:
                runs *= count
        return runs * ceil_div(size, LINE)

    def _in_words(self) -> list[LoopShape]:
        """A copy or a fill of narrow elements moves whole words, if its rows are made of them."""
        item = self.work.target.buffer.type.dtype.itemsize
        strides = [self._strides(operand) for operand in self.work.operands]
        if item >= WORD or len(self.ops) > 1 or self.ops[0].name == "index":
            return []
        dense = (a for a, n in enumerate(self.sizes) if all(each[a] == item for each in strides))
        axis = next(
            (a for a in dense if self.sizes[a] * item % WORD == 0 and self.sizes[a] > 1), None
        )
        others = (
            each[a] for each in strides for a, n in enumerate(self.sizes) if a != axis and n > 1
        )
        starts = (n for place in self.places for n in (place.alignment, place.residue))
        if axis is None or any(n % WORD for n in (*others, *starts)):
            return []
        return [LoopShape(LANES * WORD // item, ((axis, LANES * WORD // item),))]

    def _rough_cycles(self, shape: LoopShape) -> float:
        counts, group = dict(shape.lanes), shape.width // LANES
        vectors = prod(ceil_div(n, counts.get(axis, 1)) for axis, n in enumerate(self.sizes))
        terms = max(
            (op.operands[1].shape[not op.attrs.get("columns")] for op in self.folds), default=1
        )
        rows, columns = len(self.sizes) - 2, len(self.sizes) - 1
        is_across = any(not op.attrs.get("columns") for op in self.folds) and rows not in counts
        each_term = _STEP_CYCLES * len(self.work.functions)
        once = _STEP_CYCLES * _JOINING_STEPS * is_across
        for number in self.numbers:
            lanes = {columns: LANES} if is_across and number else counts
            if number:
                each_term += self._access_cycles(number, lanes, group)
            else:
                once += self._access_cycles(number, lanes, group)
        return vectors * (once + each_term * (ceil_div(terms, LANES) if is_across else terms))

    def _access_cycles(self, number: int, counts: Mapping[int, int], group: int) -> float:
        operand = self.work.operands[number]
        strides, offsets = self._strides(operand), [0]
        for axis, count in counts.items():
            offsets = [at + n * strides[axis] for at in offsets for n in range(count)]
        moves = (axis for axis, n in enumerate(self.sizes) if n > counts.get(axis, 1))
        start = Index(0, {str(axis): strides[axis] * counts.get(axis, 1) for axis in moves})
        size = min(operand.buffer.type.dtype.itemsize * group, WORD)
        lanes = (*offsets[::group], *[None] * LANES)[:LANES]
        form = form_of(self.places[number].at(start), lanes, size, is_store=not number)
        if self.places[number].reach:
            return self.cycles[form.mnemonic] * len(offsets[::group]) / LANES
        lines = len({at // LINE for at in offsets})
        # A few lines stay in the cache for the vectors that follow.
        return self.cycles[form.mnemonic] + MISS_CYCLES * (lines if lines > WAYS else lines / WAYS)


def most_live(ops: Sequence[Op]) -> int:
    """The register pressure of one vector's ops, in this order."""
    last_use = {value.op: op for op in ops for value in op.operands}
    live, most = set[Op | None](), 1
    for op in (op for op in ops if op.name not in ("const", "index", "acc")):
        live -= {value.op for value in op.operands if last_use[value.op] is op}
        live.add(op)
        most = max(most, len(live))
    return most
