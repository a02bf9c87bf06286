"""The error that an op raises when a value is outside its limits as the program runs."""

from __future__ import annotations

from typing import NamedTuple

from augend.errors import AccumulatorOverflowError, AugendError, InputError
from augend.ir.core import Op
from augend.ir.index import ONE, Index

_RESULTS = {
    "add": "a sum",
    "sub": "a difference",
    "mul": "a product",
    "neg": "a negation",
    "abs": "an absolute value",
    "shl": "a left shift",
}


class Failure(NamedTuple):
    is_overflow: bool
    message: str

    def error(self) -> AugendError:
        return (AccumulatorOverflowError if self.is_overflow else InputError)(self.message)


def _limits(op: Op) -> str:
    return f"{op.attrs['low']} to {op.attrs['high']}" if op.name == "require" else ""


def claim(op: Op) -> str:
    """What must hold for the op to succeed."""
    if "binds" in op.attrs or "stated" in op.attrs or op.name == "guard":
        return op.attrs.get("what", "an index is within its limits")
    if limits := _limits(op):
        return f"{op.attrs.get('what', 'an index')} is within {limits}"
    return f"{_subject(op)} fits {(op.results or op.operands)[0].dtype}"


def _subject(op: Op) -> str:
    match op.name:
        case "map" | "scan" | "scatter":
            return _RESULTS[op.attrs["fn"]]
        case "store":
            return "an atomic sum"
        case "cast":
            return str(op.attrs.get("what") or f"a value narrowed from {op.operands[0].dtype}")
    return "a sum of products"


def failure(op: Op) -> Failure:
    is_overflow, problem = unplaced_failure(op)
    return Failure(is_overflow, op.location.explain(problem))


def unplaced_failure(op: Op) -> Failure:
    """Its message does not say where the op is."""
    if op.name == "guard":
        return Failure("overflow" in op.attrs, op.attrs["problem"])
    if (symbol := op.attrs.get("binds")) or "stated" in op.attrs:
        ends = (symbol.low, symbol.high) if symbol else (op.attrs["low"], op.attrs["high"])
        if all(Index.of(end) == ONE for end in ends):
            return Failure(False, f"this assertion fails: {claim(op)}")
        problem = claim(op).replace(" is within ", " is outside ", 1)
        return Failure(False, f"{problem}; check the sizes and the values passed")
    if limits := _limits(op):
        problem = f"{op.attrs.get('what', 'an index')} is outside {limits}"
        return Failure(False, f"{problem}; pass values within that range")
    dtype = (op.results or op.operands)[0].dtype
    if op.name == "map":
        advice = "widen an operand first with ag.cast(x, ag.i64)"
    elif op.name == "cast" and ("what" not in op.attrs or op.operands[0].dtype.is_float):
        advice = "use a wider type, or clamp with ag.cast(x, dtype, saturate=True)"
    else:
        advice = "sum into i64 (out_dtype=ag.i64, or an i64 accumulator), or sum fewer terms"
    if dtype.bits == 64:
        advice = "there is no wider integer type, so scale the values down"
    return Failure(True, f"{_subject(op)} does not fit {dtype}; {advice}")
