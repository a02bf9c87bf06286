"""Decodes each store as a move, a product or a vector op, and refuses what the target lacks."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Literal

from augend.check.errors import refuse
from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import (
    AtOffset,
    Lookup,
    Move,
    Operand,
    Product,
    Queue,
    Vector,
    Work,
)
from augend.check.npu.vectors import decode_vector
from augend.ir import ZERO, Index, Op, OpName, Type, Value, Window
from augend.ir.expressions import constant_of, tree
from augend.ir.index import Symbol
from augend.ir.offsets import Sliding, offset_access
from augend.ir.phases import AccPhase, StorePhase
from augend.targets.descriptors import Unmovable, transfer
from augend.targets.record import Fabric, Instruction, Lane, Target


def queue_named(op: Op, key: Literal["lane", "to", "source"], fabric: Fabric) -> Lane:
    names = [queue.name for queue in fabric.lanes]
    if op.attrs.get(key) not in names:
        raise refuse(op, f"this {op.name} names none of the queues; set {key} to one of {names}")
    return fabric.queue(op.attrs[key])


def unit_of(op: Op, units: int) -> int:
    unit = op.attrs.get("unit") or 0
    if not 0 <= unit < units:
        raise refuse(op, f"{op.attrs['lane']} has no unit {unit}; use 0 to {units - 1}")
    return unit


def queue_of(op: Op, fabric: Fabric) -> Queue:
    queue = queue_named(op, "lane", fabric)
    return Queue(queue, unit_of(op, queue.units))


def decode_store(op: Op, target: Target, buffers: Mapping[Value, Buffer]) -> Work:
    fabric, parts = target.fabric, tree(op.operands[1])
    loads = {o.result: Operand(buffers[o.operands[0]], o.window) for o in parts if o.name == "load"}
    work = Work(op, queue_of(op, fabric), Operand(buffers[op.operands[0]], op.window), loads)
    for buffer, _ in work.operands:
        if min(buffer.memory.units, work.queue.spec.units) > 1 and buffer.unit != work.queue.unit:
            raise refuse(op, f"{work.queue} cannot reach {buffer}; pass unit={buffer.unit}")
    if any(part.attrs.get("phase") not in (None, op.attrs.get("phase")) for part in parts):
        raise refuse(op, "at the engine level a phase belongs to the store; move it there")
    if op.attrs.get("neighbours") and work.queue.spec.reaches:
        raise refuse(op, "only a move fetches neighbours; drop that")
    if any(part.name == "mma" for part in parts):
        return _product(work, target)
    if any(part.name == "lookup" for part in parts):
        return _lookup(work, fabric)
    if any(part.name in ("dynamic_slice", "dynamic_update") for part in parts):
        return _at_offset(work, target, buffers)
    is_own = any(operand.buffer.memory.per_worker for operand in work.operands)
    if work.queue.spec.reaches and not (is_own and op.operands[1] in loads):
        return decode_vector(work, target)
    return _move(work, fabric)


def _move(work: Work, fabric: Fabric) -> Move:
    op, value = work.op, work.op.operands[1]
    cast = value.made_by("cast")
    source = work.loads.get(cast.operands[0] if cast else value)
    if source is None:
        raise refuse(
            op,
            f"{work.queue} only moves a loaded tile, perhaps with a cast; "
            f"compute on {fabric.vector_lane}",
        )
    start, end = source.buffer.memory, work.target.buffer.memory
    route, way = fabric.route(start, end, work.queue.spec.name), f"from {start.name} to {end.name}"
    if route is None:
        ends = [other.target for other in fabric.routes if other.source == start.space]
        advice = f"go through {' or '.join(ends)}" if ends else "nothing can be moved out of it"
        raise refuse(op, f"there is no route {way}; {advice}")
    if route.lane != work.queue.spec.name:
        raise refuse(op, f"{work.queue} does not move tiles {way}; use lane={route.lane!r}")
    if cast and (source.buffer.type.dtype, value.dtype) not in route.casts:
        raise refuse(
            op,
            f"a move {way} cannot convert {source.buffer.type.dtype} to {value.dtype}; "
            f"cast on {fabric.vector_lane}",
        )
    if work.is_atomic and value.dtype not in route.atomic:
        raise refuse(
            op, f"a move {way} cannot add {value.dtype} atomically; add on {fabric.vector_lane}"
        )
    if isinstance(work.phase, AccPhase):
        raise refuse(op, "an AccPhase belongs to a product; a move takes a StorePhase")
    if work.phase and start.holds != "accumulators":
        raise refuse(op, f"{start.name} holds no accumulators; drop the phase")
    made = None
    if fabric.dmas and (cast or work.is_atomic):
        raise refuse(op, f"a DMA only copies; compute on {fabric.vector_lane}")
    if fabric.dmas and work.target.window.size:
        try:
            made = transfer(fabric, source.end, work.target.end)
        except Unmovable as reason:
            advice = "move it in other pieces, and rearrange them on the core"
            raise refuse(op, f"no DMA can make this move {way}: {reason}; {advice}") from None
    scope = end.shared_by if start.shared_by == "core" else start.shared_by
    return Move(op, work.queue, work.target, work.loads, source, scope, made)


def _lookup(work: Work, fabric: Fabric) -> Lookup:
    op, end = work.op, work.target.buffer.memory
    lookup = op.operands[1].made_by("lookup")
    if not lookup or not work.loads.keys() >= {*lookup.operands} or work.is_atomic or work.phase:
        raise refuse(op, "a lookup is a plain store of lookup(load(table), load(rows))")
    table, rows = (work.loads[value] for value in lookup.operands)
    route = fabric.route(table.buffer.memory, end, work.queue.spec.name)
    if not (route and route.lookup and route.lane == work.queue.spec.name):
        ways = [f"{r.lane} from {r.source} to {r.target}" for r in fabric.routes if r.lookup]
        raise refuse(op, f"this move cannot look up rows; use {' or '.join(ways) or 'a gather'}")
    if rows.buffer.memory != end:
        raise refuse(op, f"the row numbers are in {rows.buffer}; move them to {end.name} first")
    source = Operand(table.buffer, table.window._replace(shape=lookup.result.shape))
    return Lookup(op, work.queue, work.target, work.loads, source, "core", None, table, rows)


def _plain_copy(store: Op, source: Operand, target: Operand) -> Op:
    tile = Value(Type("tile", source.buffer.type.dtype, source.window.shape))
    Op("load", (source.buffer.value,), {"window": source.window}, (tile,), store.location)
    attrs = store.attrs | {"window": target.window}
    return Op("store", (target.buffer.value, tile), attrs, (), store.location)


def _upkeep(work: Work, far: Operand, writes: bool) -> tuple[Work, ...]:
    """No op could name these lines, since they depend on the offset."""
    is_cached = work.queue.spec.is_cached and not (writes and work.op.attrs.get("through"))
    names: tuple[OpName, ...] = ("evict", "flush") if writes else ("evict",)
    ops = (Op(name, (far.buffer.value,), {}, (), work.op.location) for name in names)
    return tuple(Work(op, work.queue, far, {}) for op in ops if is_cached and far.buffer.can_change)


def _at_offset(work: Work, target: Target, buffers: Mapping[Value, Buffer]) -> AtOffset:
    op, fabric, access = work.op, target.fabric, offset_access(work.op)
    sliding = Sliding.of(access) if access and work.loads.keys() >= {*access.operands} else None
    if not (access and sliding) or work.is_atomic or work.phase:
        raise refuse(
            op,
            "a copy at an offset is a plain store of dynamic_slice or dynamic_update, of loads "
            "whose first has adjacent places along its first axis",
        )
    extent, number, *stored = (work.loads[value] for value in access.operands)
    if stored and extent != work.target:
        raise refuse(op, "a dynamic_update is made in place; store it to the window that it loads")
    offset = Symbol("offset", ZERO, Index(sliding.last))
    far, near = Operand(extent.buffer, sliding.at(Index.of(offset))), (*stored, work.target)[0]
    ends = (near, far) if stored else (far, near)
    plain = decode_store(_plain_copy(op, *ends), target, buffers)
    assert isinstance(plain, Move | Vector)
    if isinstance(plain, Move):
        route = fabric.route(ends[0].buffer.memory, ends[1].buffer.memory, work.queue.spec.name)
        if not (route and extent.buffer.memory.is_global) or route.offset_cycles is None:
            taking = (r for r in fabric.routes if r.offset_cycles is not None)
            ways = " or ".join(f"{r.lane} from {r.source} to {r.target}" for r in taking)
            raise refuse(op, f"only the off-chip end of {ways or 'no move'} takes an offset")
        if number.buffer.memory.physical != (where := near.buffer.memory.physical):
            raise refuse(op, f"the offset is in {number.buffer}; move it to {where} first")
    elif any(operand.buffer.memory.per_worker for operand in work.operands):
        raise refuse(op, "a copy at an offset is between memories that the workers share")
    upkeep = _upkeep(work, far, bool(stored))
    return AtOffset(op, work.queue, work.target, work.loads, extent, number, offset, plain, upkeep)


def _product(work: Work, target: Target) -> Product:
    op, fabric = work.op, target.fabric
    drain = op.operands[1].made_by("drain")
    mma = drain and drain.operands[0].made_by("mma")
    acc = mma and mma.operands[0].made_by("acc")
    if not mma or not acc or work.is_atomic:
        raise refuse(
            op,
            "a product is a plain store of drain(mma(acc(start), left, right)); "
            "give any other step a store of its own",
        )
    if work.queue.spec.name != fabric.matrix_lane:
        raise refuse(op, f"{work.queue} does not multiply; use lane={fabric.matrix_lane!r}")
    if isinstance(work.phase, StorePhase):
        raise refuse(op, "a StorePhase belongs to a move; a product takes an AccPhase")
    instruction = _instruction(op, mma, target)
    _whole_matrix(op, work.target, mma.result, "accumulators", target)
    left, right = (
        _whole_matrix(op, work.loads.get(value), value, role, target)
        for value, role in zip(mma.operands[1:], ("left", "right"), strict=True)
    )
    extents = (*left.window.shape, right.window.shape[1])
    limits = target.limits(instruction)
    if not all(1 <= extent <= most for extent, most in zip(extents, limits, strict=True)):
        most = limits[0] if len(set(limits)) == 1 else " x ".join(map(str, limits))
        raise refuse(
            op,
            f"a product of {' x '.join(map(str, extents))} is not one instruction; "
            f"keep each extent within 1 to {most}",
        )
    start = _start(work, acc.operands[0])
    return Product(op, work.queue, work.target, work.loads, instruction, start, left, right)


def _instruction(op: Op, mma: Op, target: Target) -> Instruction:
    name, names = mma.attrs.get("instruction"), [i.name for i in target.instructions]
    if name not in names:
        raise refuse(op, f"{target.name} has no instruction {name!r}; use one of {names}")
    found = target.instruction(mma.attrs["instruction"])
    if tuple(operand.dtype for operand in mma.operands) != (found.acc, found.a, found.b):
        raise refuse(
            op,
            f"{name} adds {found.a} times {found.b} into {found.acc}, without zero points; "
            "convert the operands or use another instruction",
        )
    return found


def _whole_matrix(
    op: Op, operand: Operand | None, value: Value, role: str, target: Target
) -> Operand:
    what = "result" if role == "accumulators" else f"{role} operand"
    if operand is None or operand.buffer.memory.holds != role:
        memory_name = target.memory_for(role).name
        raise refuse(op, f"a product's {what} must be in {memory_name}; use a buffer there")
    shape, (offset, strides) = value.shape, operand.window.strided()
    whole = operand.window.shape == operand.buffer.type.shape[-2:] == shape
    dense = strides == Window.whole(shape).strided()[1]
    # Where K lies across the partitions, each aligned block of it is a matrix of its own.
    memory, window = operand.buffer.memory, operand.window
    if role != "accumulators" and operand.is_block(shape):
        first_term = window.starts[-1 if role == "left" else -2]
        if memory.partitions and first_term.is_multiple_of(memory.partitions):
            return operand
        if memory.per_worker:
            return operand
    if not (whole and dense and offset.is_multiple_of(prod(shape) or 1)):
        raise refuse(
            op,
            f"a product's {what} must be a whole matrix of {operand.buffer}, as it is stored; "
            f"allocate one of shape {shape}",
        )
    return operand


def _start(work: Work, value: Value) -> Operand | None:
    """The operand from which a product's sum starts, or None for zero."""
    start, shape = work.loads.get(value), work.target.window.shape
    if constant_of(value) == 0 or start == work.target:
        return start
    if start and start.buffer.memory.holds == "bias" and value.dtype is work.op.operands[1].dtype:
        down, across = start.strides(shape)
        if down == 0 and across in (0, 1):
            return start
    raise refuse(
        work.op,
        "a product starts from 0, from the matrix that it is stored to, or from one row in the "
        "bias memory; add anything else afterwards",
    )
