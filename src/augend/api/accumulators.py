"""The report's entry for each sum."""

from __future__ import annotations

from math import prod
from typing import Any

from augend.api.options import Options
from augend.api.pipeline import Lowered
from augend.check.bounds import PROGRAM, FloatSum, float_sums, product_name
from augend.check.ranges import Hull
from augend.ir.ops import is_product, terms_of
from augend.numerics.dtypes import DType
from augend.passes.promote_buffers import narrow_summands
from augend.passes.prove import is_proved

Entry = dict[str, Any]


def _integer(what: str, dtype: DType, terms: int, hull: Hull | None, is_sure: bool) -> Entry:
    return {
        "op": what,
        "dtype": dtype.name,
        "terms": terms,
        "verdict": "proved" if is_sure else "checked",
        "range": list(hull) if hull else None,
        "error_bound": 0,
    }


def _float(total: FloatSum) -> Entry:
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
    }


def describe_sums(lowered: Lowered, options: Options) -> tuple[list[Entry], list[str]]:
    """In program order, and notes on what promotion did not widen."""
    source, proof, target = lowered.source, lowered.proof, options.target
    totals = {total.acc.attrs.get("name", "acc"): total for total in proof.accumulators}
    mnemonics = {op.attrs.get("instruction") for op in lowered.engine.function.body.walk()}
    used = [instruction for instruction in target.instructions if instruction.name in mnemonics]
    floats = float_sums(source, target, {name: t.terms for name, t in totals.items()}, used)
    entries: dict[str, Entry] = {}
    for op in (op for op in source.body.walk() if is_product(op) or op.name in ("acc", "reduce")):
        name = op.attrs.get("name", "acc")
        if op.name == "reduce" and op.attrs["fn"] != "add":
            continue
        if name in floats:
            entries[name] = _float(floats[name])
        elif op.name == "reduce":
            terms = prod(op.operands[0].shape[axis] for axis in op.attrs["axes"])
            terms = max(terms, entries.get(name, {}).get("terms", 0))
            hull = proof.sums.get(name)
            entries[name] = _integer(
                op.attrs.get("what", "sum"), op.result.dtype, terms, hull, True
            )
        elif total := totals.get(name):
            entries[name] = _integer(
                product_name(op), total.acc.result.dtype, total.terms, total.hull, is_proved(total)
            )
        elif op.name == "conv" and (hull := proof.sums.get(name)):
            dtype = op.result.dtype
            entries[name] = _integer(
                product_name(op), dtype, terms_of(op), hull, dtype.holds(*hull)
            )
    return [{"name": name, **entry} for name, entry in entries.items()], _notes(
        lowered, floats, options
    )


def _notes(lowered: Lowered, floats: dict[str, FloatSum], options: Options) -> list[str]:
    precision, target, notes = options.precision, options.target, []
    if lowered.source.level == "engine" and precision.auto_cast != "none":
        notes.append("this is engine IR, whose types are taken as written, so nothing is auto-cast")
    notes += (
        f"{name} uses Winograd's transform, so its error bound is relative to the sum of each "
        "|weight| times the largest |input| of its 4 x 4 tile"
        for name, total in floats.items()
        if total.bound_kind
    )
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
