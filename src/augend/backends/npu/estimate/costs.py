"""The cycles for which one instruction keeps its queue, and the off-chip bus, busy."""

from __future__ import annotations

from math import prod

from augend.backends.npu.estimate.charges import Charge, OpTime, charges_for, scalar_charge, weakest
from augend.backends.npu.estimate.cores import product_time, vector_time
from augend.backends.npu.estimate.packed import WorkerTimes
from augend.backends.npu.estimate.partitions import partitioned_time
from augend.check.npu.instructions import AtOffset, Lookup, Move, Operand, Product, Vector, Work
from augend.check.npu.program import Program
from augend.ir import Op
from augend.targets.paths import move_cost, off_chip_bus
from augend.targets.record import Fabric, Target
from augend.targets.timing import Bus
from augend.targets.vector_ops import SCALAR


def _rows(operand: Operand) -> tuple[int, int]:
    """The number of rows, and the bytes in each."""
    *outer, last = operand.window.shape or (1,)
    return prod(outer), last * operand.buffer.type.dtype.itemsize


def op_times(program: Program) -> dict[Op, OpTime]:
    target = program.target
    bus, workers = off_chip_bus(target), WorkerTimes(program) if target.fabric.has_workers else None

    def timed(work: Work) -> OpTime:
        if isinstance(work, AtOffset):
            time, upkeep = timed(work.plain), sum(timed(each).cycles for each in work.upkeep)
            cycles = time.cycles + upkeep + _offset_cycles(work, target.fabric)
            return time._replace(cycles=cycles, basis="guessed")
        is_own = workers is not None and not isinstance(work, Product)
        time = workers.of(work) if workers and is_own else _on_queue(work, target)
        return _with_bus(time, work, target, bus)

    return {op: timed(work) for op, work in (program.work | program.cache_ops).items()}


def _offset_cycles(work: AtOffset, fabric: Fabric) -> float:
    """What it takes to read the offset. A worker fetches one line."""
    if isinstance(work.plain, Vector) and (caches := fabric.timing.caches):
        return dict(caches.reach)[work.number.buffer.memory.space].cycles(1, fabric.line_bytes)
    end, start = (operand.buffer.memory for operand in work.plain.operands)
    route = fabric.route(start, end)
    return (route and route.offset_cycles) or 0


def _with_bus(time: OpTime, work: Work, target: Target, bus: Bus) -> OpTime:
    """Adds the off-chip traffic. A converting move counts bytes of the off-chip type."""
    ends = [x for x in work.operands if x.buffer.memory.is_global]
    if not ends or work.op.name != "store":
        return time
    if isinstance(work, Move) and work.transfer:
        descriptors, word = work.transfer.descriptors, target.fabric.word_bytes
        side = 0 if work.source.buffer.memory.is_global else 1
        size = len(ends) * sum(each.runs * each.words * word for each in descriptors)
        outer = (each.dimensions(side, word)[1:] for each in descriptors)
        runs = sum(prod(count for count, _ in dimensions) for dimensions in outer)
    else:
        runs = sum(_rows(end)[0] for end in ends)
        size = sum(prod(_rows(end)) for end in ends)
    basis = weakest(time.basis, bus.basis, (target.fabric.timing.last_level or bus).basis)
    return time._replace(basis=basis, bus_cycles=bus.cycles(runs, size), off_chip_bytes=size)


def _on_queue(work: Work, target: Target) -> OpTime:
    fabric = target.fabric
    if any(x.buffer.memory.partitions for x in work.operands):
        return partitioned_time(work, target)
    if isinstance(work, Product):
        unit = work.instruction
        m, k, n = *work.left.window.shape, work.right.window.shape[1]
        cycles = fabric.timing.product_start + unit.cycles_for(m, k, n)
        # Integer products are compared with the best integer peak, even if they were widened.
        peers = (other for other in target.instructions if other.acc.is_integer)
        peak = max(other.products_per_cycle for other in (peers if unit.acc.is_integer else [unit]))
        charges: tuple[Charge, ...] = (Charge(unit.name, 1, cycles),)
        if fabric.has_one_processor:
            cycles, charges = product_time(work, fabric)
        return OpTime(cycles, unit.evidence.kind, m * k * n / peak, charges=charges)
    if isinstance(work, Lookup):
        route = fabric.route(
            work.table.buffer.memory, work.rows.buffer.memory, work.queue.spec.name
        )
        assert route is not None
        assert route.lookup is not None
        return OpTime(route.lookup.cycles(*_rows(work.target)), route.lookup.basis)
    if isinstance(work, Move):
        return _move(work, target)
    assert isinstance(work, Vector)
    return vector_time(work, target) if fabric.has_one_processor else _instruction(work, fabric)


def _instruction(work: Vector, fabric: Fabric) -> OpTime:
    """One vector instruction, or one scalar loop."""
    ((function, entry),) = work.entries.items()
    cost = entry.cost or fabric.timing.vector
    if entry.mnemonic == SCALAR:
        terms = function.operands[1].shape if function.name == "fold" else work.target.window.shape
        loop = scalar_charge(function, entry, prod(terms), cost.start)
        return OpTime(loop.cycles, entry.evidence.kind, charges=(loop,))
    table = work.inputs[0].operand if function.name == "gather" else None
    cycles = max(cost.cycles(*_rows(x)) for x in work.operands if x is not table)
    basis = weakest(cost.basis, entry.evidence.kind)
    return OpTime(cycles, basis, charges=charges_for(entry, 1, cycles))


def _move(work: Move, target: Target) -> OpTime:
    cost = move_cost(target, work.source.buffer.memory, work.target.buffer.memory)
    if work.transfer:
        descriptors, word = work.transfer.descriptors, target.fabric.word_bytes
        return OpTime(sum(cost.cycles(d.runs, d.words * word) for d in descriptors), cost.basis)
    ends = (work.target, work.source) if work.source.buffer.memory.is_global else (work.target,)
    cycles = max(cost.cycles(*_rows(end)) for end in ends)
    if not _is_scattered(work, target):
        return OpTime(cycles, cost.basis)
    size = work.target.window.size
    loop = Charge(SCALAR, size, size * target.fabric.timing.scalar_cycles, "a move with gaps")
    return OpTime(cycles + loop.cycles, "guessed", charges=(loop,))


def _is_scattered(move: Move, target: Target) -> bool:
    """Whether its rows have gaps, which the scalar unit must close since the route cannot."""
    far, near = sorted((move.source, move.target), key=lambda end: not end.buffer.memory.is_global)
    route = target.fabric.route(move.source.buffer.memory, move.target.buffer.memory)
    shape = move.target.window.shape
    is_limited = route and route.largest_stride and near.buffer.memory.holds == "vectors"
    return bool(is_limited and shape and shape[-1] > 1 and far.strides(shape)[-1] != 1)
