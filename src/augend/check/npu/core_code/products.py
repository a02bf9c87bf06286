"""What the matrix unit's routines in `export/iron/products.h` execute."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from augend.check.npu.core_code.loops import is_scalar, is_whole_matrix
from augend.check.npu.core_code.tally import LOAD, REGISTER_BYTES, SHUFFLE, STORE, Tally, registers
from augend.check.npu.instructions import Operand, Product, Vector
from augend.ir import Window
from augend.ir.expressions import initial_value
from augend.numerics.dtypes import i8, i32
from augend.numerics.integers import ceil_div, round_up
from augend.targets.record import Instruction, Target

_IN_FLIGHT = 2
"""The rows, and the columns, of accumulators. A core has five."""
_STRIP = 8
_WORTH_ITS_CODE = 256
"""The cycles that a loop for an odd last row must save each time."""


class Clearing(NamedTuple):
    """Zeroes the terms past K in one `side` of a product. Of `count` vectors, `step` bytes apart
    from its byte `first`, it keeps the bytes whose bits are set in `kept`."""

    side: int
    first: int
    count: int  # type: ignore[assignment]
    step: int
    kept: int


def sizes(work: Product) -> tuple[int, int, int]:
    (m, k), n = work.left.window.shape, work.right.window.shape[1]
    return m, k, n


def in_flight(work: Product) -> tuple[int, int]:
    m, _, n = sizes(work)
    return _in_flight(work.instruction, m, n)


def _in_flight(unit: Instruction, m: int, n: int) -> tuple[int, int]:
    return min(ceil_div(m, unit.rows), _IN_FLIGHT), min(ceil_div(n, unit.columns), _IN_FLIGHT)


def has_last_row(unit: Instruction, m: int, k: int, n: int) -> bool:
    """Whether an odd last row of tiles has a loop of its own."""
    rows = ceil_div(m, unit.rows)
    return rows > 1 == rows % _IN_FLIGHT and unit.cycles_for(1, k, n) >= _WORTH_ITS_CODE


def covered(work: Product) -> tuple[int, int, int]:
    return covered_by(work.instruction, *sizes(work))


def covered_by(unit: Instruction, m: int, k: int, n: int) -> tuple[int, int, int]:
    """The sizes for which a product runs. Other odd last tiles are computed twice."""
    down, across = _in_flight(unit, m, n)
    return (
        round_up(m, unit.rows * (1 if has_last_row(unit, m, k, n) else down)),
        round_up(k, unit.depth),
        round_up(n, across * unit.columns),
    )


def clearings(work: Product) -> list[Clearing]:
    """Zeros on one side will do for integers. A float on the other side might be a NaN."""
    (m, k, n), unit = sizes(work), work.instruction
    whole, rest = divmod(k, unit.depth)
    if not rest:
        return []
    row = unit.depth * unit.a.itemsize
    strip = round_up(m, _STRIP) * row
    kept = sum(1 << byte for byte in range(REGISTER_BYTES) if byte % row < rest * unit.a.itemsize)
    found = [Clearing(0, whole * strip, strip // REGISTER_BYTES, REGISTER_BYTES, kept)]
    row = unit.columns * unit.b.itemsize
    for first in range(0, unit.depth * row, REGISTER_BYTES) if unit.acc.is_float else ():
        if (length := max(rest * row - first, 0)) < REGISTER_BYTES:
            start, strips = whole * unit.depth * row + first, ceil_div(n, unit.columns)
            found.append(Clearing(1, start, strips, round_up(k, _STRIP) * row, (1 << length) - 1))
    return found


def product_tally(work: Product) -> Tally:
    (m, k, n), unit, (down, across) = covered(work), work.instruction, in_flight(work)
    tiles, steps = m // unit.rows * (n // unit.columns), k // unit.depth
    lanes = unit.rows * unit.columns
    sums = tiles * registers(lanes * unit.acc.itemsize)
    lefts, rights = tiles // across, ceil_div(m, down * unit.rows) * (n // unit.columns)
    operands = steps * lefts * registers(unit.rows * unit.depth * unit.a.itemsize)
    operands += steps * rights * registers(unit.depth * unit.columns * unit.b.itemsize)
    tally = Counter({unit.name: tiles * steps, LOAD: sums + operands, STORE: sums})
    if unit.a.bits == 16 and unit.acc is i32:  # Its accumulator has 64-bit lanes.
        tally[SHUFFLE] = 2 * sums
    for each in clearings(work):
        tally.update({LOAD: each.count, SHUFFLE: each.count + 1, STORE: each.count})
    return tally


class Sums(NamedTuple):
    """A store that adds to its target the sums of a byte matrix's `count` rows, or columns."""

    matrix: Operand
    of_rows: bool
    count: int  # type: ignore[assignment]
    terms: int
    instruction: Instruction

    @property
    def tally(self) -> Tally:
        parts = ceil_div(self.count, _STRIP)
        tiles = parts * ceil_div(self.terms, _STRIP)
        shuffles = 3 + parts + tiles * self.of_rows
        return Counter(
            {self.instruction.name: tiles, LOAD: tiles + parts, STORE: parts, SHUFFLE: shuffles}
        )


def matrix_sums(work: Vector, target: Target) -> Sums | None:
    """If the matrix unit can do a fold, by multiplying by ones. Zero points need such sums."""
    drain = work.op.operands[1].made_by("drain")
    fold = drain and drain.operands[0].made_by("fold")
    if not fold or is_scalar(work) or fold.attrs.get("fn", "add") != "add":
        return None
    cast, (buffer, window) = fold.operands[1].made_by("cast"), work.target
    matrix = work.loads.get(cast.operands[0] if cast else fold.operands[1])
    if matrix is None or not is_whole_matrix(matrix) or not fold.operands[0].made_by("acc"):
        return None
    is_dense = buffer.memory.tiling is None and window == Window.whole(buffer.type.shape)
    if not is_dense or work.loads.get(initial_value(fold)) != work.target:
        return None
    types = i8, matrix.buffer.type.dtype, buffer.type.dtype
    unit = next((x for x in target.instructions if (x.a, x.b, x.acc) == types), None)
    of_rows, shape = not fold.attrs.get("columns"), matrix.window.shape
    if unit is None or window.shape != fold.result.shape or not all(shape):
        return None
    return Sums(matrix, of_rows, shape[not of_rows], shape[of_rows], unit)
