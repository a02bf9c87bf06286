"""The roofline: a chip's peak compute and bandwidth, and the least time that they allow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import prod

from augend.backends.npu.estimate.clocks import QueueTimes
from augend.check.npu.instructions import Product
from augend.ir import Function, Op
from augend.ir.ops import is_product, terms_of
from augend.targets.paths import off_chip_bus
from augend.targets.record import Instruction


def _multiplies(times: QueueTimes) -> Counter[Instruction]:
    """The multiplications that each matrix instruction makes, padding included."""
    counts = Counter[Instruction]()
    for work, runs in (pair for stage in times.stages for pair in stage.runs.items()):
        if isinstance(work, Product):
            counts[work.instruction] += runs * work.multiplies
    return +counts


def roofs(times: QueueTimes) -> tuple[float, float]:
    """The whole chip's operations and off-chip bytes a second, with this program's instructions."""
    fabric = times.target.fabric
    rate = max((unit.products_per_cycle for unit in _multiplies(times)), default=0)
    per_cycle = 2 * fabric.matrix_units * rate, off_chip_bus(times.target).bytes_per_cycle
    return per_cycle[0] * fabric.timing.hertz, per_cycle[1] * fabric.timing.hertz


def _asked_for(op: Op) -> int:
    """The multiplications in a graph op's definition."""
    if op.name == "attention":
        q, k, v = (operand.shape for operand in op.operands[:3])
        return prod(op.result.shape[:-1]) * k[-1] * (q[-1] + v[-1])
    if op.name == "block_matmul":
        return prod(op.result.shape) * op.attrs["shape"][0]
    return prod(op.result.shape) * terms_of(op) if is_product(op) else 0


def roofline_seconds(source: Function, multiplies: int, plans: Sequence[QueueTimes]) -> float:
    """`multiplies` are those of the kernels, and the first of the `plans` is the chosen one.

    What a library kernel or a plan adds does not count: padding, wider instructions or larger
    packed constants.
    """
    if source.level == "graph":
        multiplies = min(multiplies, sum(map(_asked_for, source.body.walk())))
    times, fabric = plans[0], plans[0].target.fabric
    computing = min(_product_cycles(plan, multiplies) for plan in plans) / fabric.matrix_units
    touched = times.memory.compulsory
    packed = sum(size for param, size in touched.items() if param.is_constant)
    original = sum(param.value.type.nbytes for param in source.params if param.is_constant)
    moving = off_chip_bus(times.target).cycles(0, touched.total() - packed + min(packed, original))
    # The footprint of a scattered pattern is an overestimate, and the plan's moves also bound it.
    return max(computing, min(moving, times.bus_cycles)) / fabric.timing.hertz


def _product_cycles(times: QueueTimes, multiplies: int) -> float:
    counts = _multiplies(times)
    cycles = sum(count / unit.products_per_cycle for unit, count in counts.items())
    return cycles * min(multiplies / max(counts.total(), 1), 1)
