"""The matrix product on an NPU. One that has too few blocks for the cores is split along K."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from math import lcm, prod
from typing import Any, NamedTuple

import numpy as np

from augend.ir import Shape, Type
from augend.kernels.blocking import likely_instruction
from augend.kernels.interface import Call, Operands, Result
from augend.kernels.matmul import Matmul, broadcast_operands
from augend.lang import kernels as ag
from augend.lang.sums import is_constant
from augend.lang.trace import current
from augend.numerics.dtypes import DType, f32, i32
from augend.numerics.integers import ceil_div, round_up
from augend.targets.paths import off_chip_bus
from augend.targets.record import Instruction

_SHORTEST_PIECE = 256
_WORTH_SPLITTING = 0.8
"""The models are rough, so a split has to promise at most this share of the time."""
_CYCLES_WORTH_A_CORE, _BYTES_ADDED_A_CYCLE = 4096, 48


class Blocked(NamedTuple):
    """The rough time of a product in its best blocks, which take `terms` at each step."""

    cycles: float
    rows: int
    columns: int
    terms: int


@ag.kernel
def whole_product(
    a: ag.Tensor,
    b: ag.Tensor,
    init: ag.Tensor,
    zeros: tuple[ag.Tensor, ...],
    y: ag.Out,
    dtype: DType,
    epilogue: Callable[[Any, Any], Any],
) -> None:
    """It is proved as one sum, and only then cut up by `split_terms`."""
    m, n = y.shape
    acc = ag.mma(ag.acc((m, n), dtype, init=init), a, b, zero_points=zeros or None)
    y[:, :] = epilogue(ag.drain(acc), (slice(None), slice(None)))


class NpuMatmul(Matmul):
    @abstractmethod
    def blocked(self, unit: Instruction, sizes: Shape, b_is_constant: bool) -> Blocked | None:
        """`sizes` are the batch, rows, terms and columns. None if no block fits."""

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        dtype, (*batch, m, n) = self.op.result.dtype, result.y.shape
        sizes = prod(batch), m, operands.a.shape[-1], n
        pieces = self._pieces(operands, sizes) if dtype in (f32, i32) and all(sizes) else None
        if pieces is None:
            super().emit(call, operands, result)
            return
        current().product_attrs["pieces"] = pieces
        init, a, b, zeros = broadcast_operands(operands, result.y.shape)
        for at in np.ndindex(*batch):
            one = result.arranged(lambda x, at=at: x[at])  # type: ignore[misc]
            own = tuple(zero[at] for zero in zeros)
            call(whole_product, a[at], b[at], init[at], own, one.y, dtype, one.epilogue)

    def _pieces(self, operands: Operands, sizes: Shape) -> Shape | None:
        """The attribute of that name, if a split is clearly quicker."""
        (batch, m, k, n), fabric = sizes, self.target.fabric
        if k < 2 * _SHORTEST_PIECE or k * k < 4 * m * n or 2 * batch > fabric.cores:
            return None
        a, b = (Type("tile", x.dtype, x.shape) for x in (operands.a, operands.b))
        unit, is_fixed = likely_instruction(self.target, a, b), is_constant(operands.b)
        if (whole := self.blocked(unit, sizes, is_fixed)) is None:
            return None
        computing = m * k * n / unit.products_per_cycle / fabric.matrix_units
        least = max(computing, off_chip_bus(self.target).cycles(0, (m + n) * k * unit.b.itemsize))
        best, pieces = _WORTH_SPLITTING * whole.cycles / batch, None
        for depth in self._depths(unit, k):
            count = ceil_div(k, depth)
            joining = self._joining_cycles(count * m * n * unit.acc.itemsize)
            if least + joining >= best:
                break
            part = self.blocked(unit, (count, m, depth, n), is_fixed)
            if part and part.cycles + joining < best:
                best, pieces = part.cycles + joining, (depth, part.columns, part.rows, part.terms)
        return pieces

    def _depths(self, unit: Instruction, k: int) -> Iterator[int]:
        """Of pieces that divide the cores evenly, in whole instructions. The longest first."""
        cores, step = self.target.fabric.cores, lcm(unit.depth, 64)
        for count in range(2, min(cores, k // _SHORTEST_PIECE) + 1):
            if cores % count == 0:
                yield round_up(ceil_div(k, count), step)

    def _joining_cycles(self, size: int) -> float:
        """For the stage that reads `size` bytes of partial sums, and adds them up."""
        fabric, alone = self.target.fabric, size / _BYTES_ADDED_A_CYCLE
        adding = max(alone / fabric.cores, min(alone, _CYCLES_WORTH_A_CORE))
        moving = 0 if fabric.timing.last_level else off_chip_bus(self.target).cycles(0, size)
        return 2 * fabric.timing.barrier_cycles + max(adding, moving)
