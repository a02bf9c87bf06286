"""The time of a store that uses a partitioned memory, as the instructions that it is cut into."""

from __future__ import annotations

from augend.backends.npu.estimate.charges import Charge, OpTime, charges_for, weakest
from augend.check.npu.instructions import Lookup, Move, Product, Vector, Work
from augend.numerics.dtypes import i64
from augend.numerics.integers import ceil_div, round_up
from augend.targets.partitions import Transfers, transfers
from augend.targets.paths import move_cost
from augend.targets.record import Target
from augend.targets.timing import Cost

_LANE_BYTES = 4
_PARTITIONS_AN_ENGINE = 8
"""Each DMA engine serves so many adjacent partitions, one after another."""
_TRANSPOSED_AT_ONCE, _TRANSPOSING_RATE = 16, 0.9
"""A transposing DMA fills so many elements of all partitions at a time, at this share of a copy's
rate."""


def partitioned_time(work: Work, target: Target) -> OpTime:
    partitions = target.memory_for("vectors").partitions
    if isinstance(work, Product):
        return _product(work, partitions)
    if isinstance(work, Vector):
        return _vector(work, target.fabric.timing.vector, partitions)
    assert isinstance(work, Move)
    ends = work.source.buffer.memory, work.target.buffer.memory
    route, cost = target.fabric.route(*ends), move_cost(target, *ends)
    made = transfers(work.source.end, work.target.end, route)
    if isinstance(work, Lookup) and route and route.lookup:
        made = Transfers(made.pieces._replace(joins_slabs=False), False, made.is_dense)
        cost = route.lookup
    return _dma(work, made, cost, partitions)


def _product(work: Product, partitions: int) -> OpTime:
    """Only a full depth of terms can take more than one slab at once."""
    (m, k), (_, n), unit = work.left.window.shape, work.right.window.shape, work.instruction
    count = 1 if k == unit.depth else ceil_div(k, partitions)
    charge = Charge(unit.name, count, count * unit.cycles_for(m, k, n))
    ideal = m * k * n / unit.products_per_cycle
    return OpTime(charge.cycles, unit.evidence.kind, ideal, charges=(charge,))


def _vector(work: Vector, default: Cost, partitions: int) -> OpTime:
    """Idle lanes take as long as busy ones, and a narrow element as long as 4 bytes."""
    ((function, entry),), first = work.entries.items(), work.inputs[0].operand
    cost, pieces = entry.cost or default, work.pieces
    if first and work.inputs[0].form == "x":
        route = f"{first.buffer.memory.physical} -> {work.target.buffer.memory.physical}"
        moved = route, work.target.window.size * work.target.buffer.type.dtype.itemsize
        time = _dma(work, transfers(first.end, work.target.end), cost, partitions)
        return time._replace(moved=(moved,))
    size = _LANE_BYTES * (2 if function.result.dtype is i64 else 1)
    cycles = sum(n * cost.cycles(partitions, size * columns) for n, _, columns in pieces.sizes())
    basis = weakest(cost.basis, entry.evidence.kind)
    return OpTime(cycles, basis, charges=charges_for(entry, pieces.instructions, cycles))


def _dma(work: Work, made: Transfers, cost: Cost, partitions: int) -> OpTime:
    """A DMA lasts as long as its busiest engine, for which each run of bytes is a row."""
    engines, cycles = partitions // _PARTITIONS_AN_ENGINE, 0.0
    item = max(operand.buffer.type.dtype.itemsize for operand in work.operands[:2])
    for count, rows, columns in made.pieces.sizes():
        slabs = ceil_div(rows, partitions)
        if made.transposes:
            size = slabs * partitions * round_up(columns, _TRANSPOSED_AT_ONCE) * item
            cycles += count * cost.cycles(1, round(size / _TRANSPOSING_RATE))
        else:
            runs, length = (1, columns) if made.is_dense else (columns, 1)
            runs *= slabs * min(rows, _PARTITIONS_AN_ENGINE)
            cycles += count * cost.cycles(engines * runs, length * item)
    charge = Charge(
        "dma_transpose" if made.transposes else "dma_copy", made.pieces.instructions, cycles
    )
    return OpTime(cycles, cost.basis, charges=(charge,))
