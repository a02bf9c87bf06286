"""The time of a fused loop on a programmable core."""

from __future__ import annotations

from math import prod

import numpy as np

from augend.backends.npu.estimate.charges import Charge, OpTime, charges_for, scalar_charge, weakest
from augend.check.npu.instructions import Operand, Vector
from augend.ir import Index, Shape, Value
from augend.ir.expressions import tree
from augend.numerics.integers import ceil_div
from augend.targets.descriptors import residue
from augend.targets.layout import block_of
from augend.targets.record import Fabric
from augend.targets.timing import Cost
from augend.targets.vector_ops import SCALAR, find_vector_op, is_emulated

_UNALIGNED = 2
"""An unaligned vector takes two accesses and a shuffle."""


def loop_time(work: Vector, fabric: Fabric) -> OpTime:
    """The cycles of a fused loop, whose accesses overlap its arithmetic. Invariants are hoisted."""
    timing, varying = fabric.timing, dict[Value, Shape]()
    arithmetic, charges, bases = 0.0, list[Charge](), [timing.vector.basis]
    for op in tree(work.op.operands[1]):
        if op.name == "load":
            varying[op.result] = op.window.distinct_shape
            continue
        spread = op.operands[1:] if op.name == "gather" else op.operands
        shape = varying[op.result] = np.broadcast_shapes(*(varying[v] for v in spread))
        if op.name == "fold":
            shape, varying[op.result] = op.operands[1].shape, op.result.shape
        if op not in work.functions:
            continue
        if entry := work.entries.get(op):
            bases.append(entry.evidence.kind)
            if entry.mnemonic == SCALAR:
                charges.append(scalar_charge(op, entry, prod(shape)))
            else:
                count = ceil_div(prod(shape), entry.lanes or 1)
                charges += charges_for(entry, count, count * entry.cycles)
        if fabric.is_legalized:
            continue
        listed = find_vector_op(op, fabric)
        bases.append(listed.evidence.kind if listed else "guessed")
        if is_emulated(op, fabric):
            arithmetic += prod(shape) * timing.emulated_cycles
            continue
        values = op.operands[1:] if op.name == "fold" else (*op.operands, op.result)
        size = prod(shape) * max(value.dtype.itemsize for value in values)
        steps = 1 if find_vector_op(op, fabric) else timing.unlisted_ops
        arithmetic += steps * size / timing.vector.bytes_per_cycle
    arithmetic += sum(charge.cycles for charge in charges)
    if timing.caches:
        access_costs = dict(timing.caches.reach)
        costs = [(x, access_costs[x.buffer.memory.space]) for x in work.operands]
        if work.op.attrs.get("through"):
            costs[0] = work.target, timing.caches.through
        cycles = arithmetic + sum(_cached(*pair, fabric) for pair in costs)
    else:
        cycles = max(sum(_access(operand, fabric) for operand in work.operands), arithmetic)
    return OpTime(timing.vector.start + cycles, weakest(*bases), charges=tuple(charges))


def _cached(operand: Operand, cost: Cost, fabric: Fabric) -> float:
    """A worker waits for each access. Elements that are not contiguous take an extra cycle each."""
    window = operand.window
    inner = [stride for stride in window.strided()[1] if stride][-1:]
    strided_elements = 0 if inner in ([], [1]) else prod(window.distinct_shape)
    return cost.cycles(*cached_runs(operand, fabric)) + strided_elements


def cached_runs(operand: Operand, fabric: Fabric) -> tuple[int, int]:
    """The number of contiguous runs and the bytes in each, ignoring gaps within a line."""
    buffer, window = operand
    item, shape = buffer.type.dtype.itemsize, window.distinct_shape
    moves = [(abs(s) * item, n) for s, n in zip(window.strided()[1], shape, strict=True) if n > 1]
    runs, size = 1, item
    for stride, n in sorted(moves):
        if runs == 1 and (stride <= size or stride < fabric.line_bytes):
            size += stride * (n - 1)
        else:
            runs *= n
    return runs, size


def _access(operand: Operand, fabric: Fabric) -> float:
    (buffer, window), width = operand, fabric.timing.vector.bytes_per_cycle
    shape, item = window.distinct_shape, buffer.type.dtype.itemsize
    offset, strides = window.strided()
    *outer, inner = [stride for stride, n in zip(strides, shape, strict=True) if n > 1] or [1]
    if inner != 1:
        return prod(shape)
    starts = (offset * item, *(Index(stride * item) for stride in outer))
    is_aligned = all(residue(start, fabric.word_bytes) == 0 for start in starts)
    is_aligned |= block_of(buffer.memory, buffer.type) is not None
    return prod(shape) * item / width * (1 if is_aligned else _UNALIGNED)
