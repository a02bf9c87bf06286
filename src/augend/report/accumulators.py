"""The report's entry for each sum."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from augend.analysis.error_bounds import (
    BLOCK_MAXIMA,
    PROGRAM,
    WINOGRAD,
    FloatSum,
    float_sums,
    product_name,
)
from augend.analysis.outliers import LIMIT
from augend.analysis.ranges import Hull, join
from augend.analysis.split_ranges import Split
from augend.analysis.split_sums import Whole
from augend.backends.lowered import Lowered
from augend.ir.ops import is_product, terms_of
from augend.ir.sizes import most
from augend.numerics.dtypes import DType, as_dtype, i64, u8
from augend.numerics.precision import Precision
from augend.passes.promote_buffers import narrow_summands
from augend.passes.prove import Proof, is_proved
from augend.report import block_sums
from augend.report.facts import Facts
from augend.targets.record import Instruction


def _integer(what: str, dtype: DType, terms: int, hull: Hull | None, proved: bool) -> Facts:
    return {
        "op": what,
        "dtype": dtype.name,
        "terms": terms,
        "verdict": "proved" if proved else "checked",
        "range": list(hull) if hull else None,
        "error_bound": 0,
    }


def _float(total: FloatSum) -> Facts:
    return {
        "op": total.what,
        "dtype": total.accumulator.name,
        "terms": total.terms,
        "verdict": "bounded",
        "range": None,
        "error_bound": total.error_bound,
        "operand_format": " x ".join(dict.fromkeys(dtype.name for dtype in total.operands)),
        "output_rounding": total.output.name if total.output else None,
        "decided_by": {
            "operand_format": total.operands_by,
            "dtype": total.accumulator_by,
            "output_rounding": PROGRAM,
        },
        **({"bound_kind": total.bound_kind} if total.bound_kind else {}),
        **({"flushes_below": total.flushes_below} if total.flushes_below else {}),
    }


def _split_sum(piece: Facts | None, split: Split) -> Facts:
    """The entry for a sum made of partial sums, such as a split-K product.

    If the `piece` can overflow by itself, the entry has the narrower of the two types.
    """
    terms, hull, dtype, proved = split.whole.terms, split.hull, split.dtype, not split.unproved
    if piece is None:
        return _integer("sum", dtype, terms, hull, proved)
    if piece["verdict"] != "proved":
        dtype, proved = min(dtype, as_dtype(piece["dtype"]), key=lambda t: t.max), False
    if piece["range"] and (not proved or dtype.holds(*piece["range"])):
        hull = join(hull, tuple(piece["range"])) or hull
    return _integer(piece["op"], dtype, max(terms, piece["terms"]), hull, proved)


def _with_halves_joined(entries: dict[str, Facts], proof: Proof) -> Iterator[tuple[str, Facts]]:
    """An i64 reduction is summed as two 32-bit halves. This merges their two entries into one."""
    for name, entry in entries.items():
        stem, _, half = name.rpartition(".")
        high, low = proof.sums.get(f"{stem}.high"), proof.sums.get(f"{stem}.low")
        if not (high and low and half in ("high", "low")) or entry["op"].startswith("conv"):
            yield name, entry
        elif half == "high":
            hull = (high[0] << 32) + low[0], (high[1] << 32) + low[1]
            yield stem, _integer(entry["op"], i64, entry["terms"], hull, i64.holds(*hull))


class Sums(NamedTuple):
    entries: list[Facts]
    """Products and reductions in program order, then sums that are only repeated additions."""
    notes: list[str]
    wholes: dict[str, Whole]


def describe_sums(lowered: Lowered, precision: Precision) -> Sums:
    source, proof, target = lowered.source, lowered.proof, lowered.engine.target
    totals = {total.acc.attrs.get("name", "acc"): total for total in proof.accumulators}
    mnemonics = {op.attrs.get("instruction") for op in lowered.engine.function.body.walk()}
    used = [instruction for instruction in target.instructions if instruction.name in mnemonics]
    floats = float_sums(source, target, {name: t.terms for name, t in totals.items()}, used)
    entries: dict[str, Facts] = {}
    kinds = "acc", "reduce", "recurrence", "scan", "scatter", "attention", "block_matmul"
    for op in (op for op in source.body.walk() if is_product(op) or op.name in kinds):
        if op.name in ("scan", "scatter") and "name" not in op.attrs:
            continue
        if op.name == "attention":
            entries |= {name: _float(floats[name]) for name in op.attrs["names"]}
            continue
        name = op.attrs.get("name", "acc")
        if op.name == "reduce" and op.attrs["fn"] != "add":
            continue
        if op.name == "block_matmul":
            for inner in block_sums.within(op, source, target):
                entries[inner.name] = _integer("matmul", inner.dtype, inner.terms, inner.hull, True)
            weights = {"bits": op.attrs["bits"], "block": op.attrs["block"]}
            entries[name] = _float(floats[name]) | {"weights": weights}
        elif name in floats:
            entries[name] = _float(floats[name])
        elif op.name == "reduce":
            terms = prod(op.operands[0].shape[axis] for axis in op.attrs["axes"])
            terms = max(most(terms), entries.get(name, {}).get("terms", 0))
            what, hull = op.attrs.get("what", "sum"), proof.sums.get(name)
            entries[name] = _integer(what, op.result.dtype, terms, hull, True)
        elif total := totals.get(name):
            what, dtype = product_name(op), total.acc.result.dtype
            entries[name] = _integer(what, dtype, total.terms, total.hull, is_proved(total))
        elif op.name == "conv" and (hull := proof.sums.get(name)):
            what, dtype = product_name(op), op.result.dtype
            entries[name] = _integer(what, dtype, terms_of(op), hull, dtype.holds(*hull))
    entries |= {name: _float(total) for name, total in floats.items() if name not in entries}
    entries |= {name: _split_sum(entries.get(name), s) for name, s in proof.splits.items()}
    wholes = {name: total.whole for name, total in floats.items() if total.whole}
    wholes |= {name: split.whole for name, split in proof.splits.items()}
    named = [{"name": name, **entry} for name, entry in _with_halves_joined(entries, proof)]
    short_sums = [_on_short_sums(unit) for unit in used if unit.pair_limit]
    return Sums(named, _notes(lowered, floats, precision) + short_sums, wholes)


def _on_short_sums(unit: Instruction) -> str:
    """How the sums that pass through 16 bits are known to fit."""
    if unit.summed:
        return (
            f"{unit.name} adds {2 * unit.summed} products of a u8 in 16 bits. Packing keeps the "
            f"positive weights of each such sum, and the negative ones, to {LIMIT} in total, so it "
            f"stays within {LIMIT * u8.max}. What is left of a weight is added exactly from a list"
        )
    if unit.splits_bytes:
        return (
            f"{unit.name} adds 16 products in 16 bits. Each is of an i8 and four bits of a u8, so "
            "the sum stays within 30720"
        )
    return f"{unit.name} adds 2 products in 16 bits, which the operands' ranges prove to fit"


def _notes(lowered: Lowered, floats: dict[str, FloatSum], precision: Precision) -> list[str]:
    target, notes = lowered.engine.target, []
    if lowered.source.level == "engine" and precision.auto_cast != "none":
        notes.append("this is engine IR, whose types are taken as written, so nothing is auto-cast")
    notes += (
        f"{name} uses Winograd's transform, so its error bound is relative to the sum of each "
        "|weight| times the largest |input| of its 4 x 4 tile"
        for name, total in floats.items()
        if total.bound_kind == WINOGRAD
    )
    notes += [block_sums.NOTE] * any(total.bound_kind == BLOCK_MAXIMA for total in floats.values())
    if not precision.mixed_precision_accumulation:
        return notes
    if not target.promotes_sums:
        has_sums = any(not t.what.startswith(("matmul", "mma", "conv")) for t in floats.values())
        return notes + [f"{target.name} declines mixed-precision accumulation"] * has_sums
    reasons = [(name, total.stays_narrow) for name, total in floats.items() if total.stays_narrow]
    if lowered.source.level == "engine":
        reasons += narrow_summands(lowered.source)
    return notes + [
        f"nothing can be widened for {name}: its operand {why}" for name, why in reasons
    ]
