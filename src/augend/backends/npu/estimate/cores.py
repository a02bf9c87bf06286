"""The time of a store on a core whose one processor runs products and vector loops."""

from __future__ import annotations

from math import prod
from operator import add

from augend.backends.npu.estimate.charges import Charge, OpTime, weakest
from augend.check.npu.core_code.loops import chosen, is_scalar
from augend.check.npu.core_code.products import (
    clearings,
    covered,
    matrix_sums,
    product_tally,
)
from augend.check.npu.core_code.tally import CALL, CALL_CYCLES, ELEMENT, ELEMENT_CYCLES, Tally
from augend.check.npu.core_code.transposes import transpose_of
from augend.check.npu.instructions import Product, Vector
from augend.ir.expressions import tree
from augend.targets.record import Fabric, Target
from augend.targets.vector_ops import FREE, SCALAR, signature


def _charges(tally: Tally) -> list[Charge]:
    """Slots overlap, so only scalar work has cycles of its own here."""
    charges = [Charge(name, n, 0) for name, n in tally.items() if name not in (CALL, ELEMENT)]
    if count := tally[ELEMENT]:
        charges.append(Charge(SCALAR, count, count * ELEMENT_CYCLES, "lanes moved one by one"))
    return charges


def product_time(work: Product, fabric: Fabric) -> tuple[float, tuple[Charge, ...]]:
    cycles = fabric.timing.product_start + work.instruction.cycles_for(*covered(work))
    cycles += sum(CALL_CYCLES + each.count for each in clearings(work))
    return cycles, tuple(_charges(product_tally(work)))


def vector_time(work: Vector, target: Target) -> OpTime:
    timing = target.fabric.timing
    basis = weakest(timing.vector.basis, *(op.evidence.kind for op in work.entries.values()))
    if not work.target.window.size:
        return OpTime(0, basis)
    if is_scalar(work):
        loop = _scalar_loop(work, target.fabric)
        return OpTime(loop.cycles, basis, charges=(loop,))
    if sums := matrix_sums(work, target):
        cycles, charges = (
            sums.instruction.cycles_for(1, sums.terms, sums.count),
            _charges(sums.tally),
        )
    elif matrix := transpose_of(work):
        cycles, charges = matrix.cycles, _charges(add(*matrix.phases))
    else:
        _, totals = chosen(work)
        listed = (Charge(op.mnemonic, n, n * op.cycles) for op, n in totals.listed.items())
        cycles = totals.cycles
        charges = [*(each for each in listed if each.mnemonic != FREE), *_charges(totals.tally)]
    return OpTime(timing.vector.start + cycles, basis, charges=tuple(charges))


def _scalar_loop(work: Vector, fabric: Fabric) -> Charge:
    """It is named after its slowest op. Each load and store is a step too."""
    elements, step = work.target.window.size, fabric.timing.scalar_cycles
    repeats = dict.fromkeys(tree(work.op.operands[1]), elements)
    for fold in (op for op in work.functions if op.name == "fold"):
        terms = prod(fold.operands[1].shape) // max(prod(fold.result.shape), 1)
        repeats |= dict.fromkeys([*tree(fold.operands[1]), fold], elements * terms)
    cycles = {op: repeats[op] * entry.cycles for op, entry in work.entries.items()}
    accesses = elements + sum(count for op, count in repeats.items() if op.name == "load")
    what = signature(max(cycles, key=cycles.__getitem__))
    total = fabric.timing.vector.start + sum(cycles.values()) + accesses * step
    return Charge(SCALAR, elements, total, "{} on {}".format(*what))
