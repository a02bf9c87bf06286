"""What `transpose` in `export/iron/accesses.h` executes, and the stores that it serves.

A vector loop computes one vector at a time, and would gather each from many rows. This routine
loads several rows and interleaves them, which makes as many vectors at once.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from augend.check.npu.core_code.loops import is_apart
from augend.check.npu.core_code.tally import LANES, LOAD, SHUFFLE, STORE, Tally, cycles_of
from augend.check.npu.instructions import Operand, Vector
from augend.check.npu.vector_loops.accesses import first_element
from augend.numerics.integers import ceil_div
from augend.targets.layout import block_of

_PIECE = 16
"""The bytes of the shortest store."""
_FEWEST_COLUMNS = 8
STACK_BYTES, CODE_BYTES = _PIECE * LANES, 900


class Transpose(NamedTuple):
    """Its `source` has so many `rows` and `columns`. The steps are from one row of the target, and
    of the source, to the next."""

    source: Operand
    rows: int
    columns: int
    steps: tuple[int, int]

    @property
    def itemsize(self) -> int:
        return self.source.buffer.type.dtype.itemsize

    @property
    def phases(self) -> tuple[Tally, Tally]:
        """It interleaves each tile into the stack, and then copies the pieces to their places."""
        size, vectors = self.itemsize, self.rows * ceil_div(self.columns, LANES)
        rounds, pieces = (
            (_PIECE // size).bit_length() - 1,
            self.rows * self.columns * size // _PIECE,
        )
        shuffles = vectors + rounds * vectors // 2 * size
        zipping = Counter({LOAD: vectors * (size + 1), SHUFFLE: shuffles, STORE: vectors})
        return zipping, Counter({LOAD: pieces, STORE: pieces})

    @property
    def cycles(self) -> float:
        return sum(map(cycles_of, self.phases))


def transpose_of(work: Vector) -> Transpose | None:
    """If a store only transposes a matrix of narrow elements, into whole and aligned pieces."""
    source, shape = work.loads.get(work.op.operands[1]), work.target.window.shape
    long, size = [n for n in shape if n > 1], work.target.buffer.type.dtype.itemsize
    if source is None or len(long) != 2 or size > 2 or not is_apart(work):
        return None
    if any(block_of(x.buffer.memory, x.buffer.type) for x in work.operands):
        return None
    axes = zip(work.target.strides(shape), source.strides(shape), shape, strict=True)
    (dense, down, rows), (step, across, columns) = sorted(axis for axis in axes if axis[2] > 1)
    places = first_element(work.target) * size + work.target.buffer.start
    is_whole = places.is_multiple_of(_PIECE) and not any(n * size % _PIECE for n in (rows, step))
    if dense == across == 1 and is_whole and columns >= _FEWEST_COLUMNS:
        return Transpose(source, rows, columns, (step, down))
    return None
