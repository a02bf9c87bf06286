"""The kernel for a `rows` op, whose steps each need only their own row.

A few rows go through all the steps together, so what lies between them stays in the nearest cache.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from augend.analysis.dependences import is_cheap
from augend.backends.cpu.blocking import TASKS_PER_THREAD, even_block, fewest
from augend.ir import Op, Shape, Value
from augend.ir.sizes import is_dynamic, typical
from augend.kernels.interface import Call, Machine
from augend.lang import kernels as ag
from augend.lang.trace import current
from augend.lang.values import Out, Symbolic, Tile
from augend.numerics.integers import ceil_div

_ROWS_WORTH_A_PRODUCT = 24


@ag.kernel
def by_rows(lead: Shape, rows: int, is_whole: bool, steps: Callable[[Any], None]) -> None:
    """A task that has a matrix `is_whole` packs that one's right operands itself."""
    *batch, m = lead
    for _, *at, part in ag.parallel(
        *[range(n) for n in (1, *batch)], range(1) if is_whole else ag.tiles(m, rows)
    ):
        for i in ag.tiles(m, rows) if is_whole else (part,):
            steps((*at, i))


class _Block:
    """The region's values for some rows."""

    def __init__(self, lead: Shape, arrays: Mapping[Value, Symbolic], where: Any) -> None:
        self.lead, self.arrays, self.where, self.trace = lead, arrays, where, current()
        self.tiles: dict[Value, Value] = {}

    def rows_of(self, value: Value) -> Value:
        if value in self.tiles:
            return self.tiles[value]
        array = self.arrays[value].broadcast((*self.lead, *(value.shape[-1:] or (1,))))
        tile: Symbolic = array[self.where]
        return tile.read()

    def _matrix_of(self, value: Value) -> Any:
        shape = (*self.lead[:-1], *(1, 1, *value.shape)[-2:])
        return self.arrays[value].broadcast(shape)[self.where[:-1]]

    def computed(self, op: Op) -> Value:
        builder = self.trace.builder
        self.trace.pinned = builder.location = op.location
        if op.name == "reduce":
            attrs = op.attrs | {"axes": (1,), "at_once": True}
            return builder.emit("reduce", self.rows_of(op.operands[0]), **attrs)
        if op.name != "contract":
            return builder.emit(op.name, *map(self.rows_of, op.operands), **op.attrs)
        self.trace.layer, self.trace.product_attrs = op.attrs["name"], {}
        init, a, b, *zeros = op.operands
        left, right = Tile(self.rows_of(a)), self._matrix_of(b)
        points = (Tile(self.rows_of(zeros[0])), self._matrix_of(zeros[1])) if zeros else None
        acc = ag.acc((left.shape[0], b.shape[-1]), op.result.dtype, init=Tile(self.rows_of(init)))
        sums: Symbolic = ag.drain(ag.mma(acc, left, right, zero_points=points))
        return sums.read()


def _row_block(machine: Machine, lead: Shape, width: int, multiplies: bool) -> tuple[int, bool]:
    """The rows that go through a chain of steps together, and whether a task has a whole matrix."""
    (*batch, m), target, threads = lead, machine.target, machine.threads
    limit = max(target.processor.l1_bytes // (2 * 4 * width), _ROWS_WORTH_A_PRODUCT * multiplies)
    is_whole = multiplies and fewest(batch) >= threads * (2 if threads > 1 else 1)
    if is_dynamic(m):
        return max(limit, 1), is_whole
    wanted = 1 if is_whole or threads == 1 else ceil_div(threads * TASKS_PER_THREAD, fewest(batch))
    limit = max(1, min(limit, m // wanted))
    # One size of block is one copy of the code.
    exact = next((rows for rows in range(limit, limit // 2, -1) if m % rows == 0), None)
    return exact or even_block(m, 1, limit), is_whole


def compute_rows(
    call: Call, machine: Machine, region: Op, arrays: Mapping[Value, Symbolic]
) -> None:
    """`arrays` has the values that the region's steps take from outside it."""
    ops = [op for op in region.blocks[0].ops if op.name != "store"]
    stores = (op for op in region.blocks[0].ops if op.name == "store")
    outputs = {op.operands[1]: Out(op.operands[0], op.window) for op in stores}
    users = {op.result: [user for user in ops if op.result in user.operands] for op in ops}
    lead = ops[0].result.shape[:-1]

    def steps(where: Any) -> None:
        block, builder = _Block(lead, arrays, where), current().builder
        for op in ops:
            tile = block.computed(op)
            if op.result in outputs:
                ag.store(view := outputs[op.result][where], Tile(tile))
                tile = view.read()
            elif _is_worth_keeping(tile, users[op.result]):
                tile = builder.spill(tile)
            block.tiles[op.result] = tile

    shapes = (value.shape for op in ops for value in (op.result, *op.operands[:1]))
    widest = max(typical(shape[-1]) for shape in shapes if shape)
    multiplies = any(op.name == "contract" for op in ops)
    call(by_rows, lead, *_row_block(machine, lead, widest, multiplies), steps)


def _is_worth_keeping(tile: Value, users: Sequence[Op]) -> bool:
    is_spread = any(typical(user.result.shape[-1] - tile.shape[-1]) > 0 for user in users)
    return (len(users) > 1 and not is_cheap(tile)) or (is_spread and not tile.made_by("reduce"))
