"""Elementwise ops on vectors.

A checked op also gives a fault: a vector that is negative, or true, in each lane where it failed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from augend.backends.cpu.codegen.code import Code, Reg
from augend.backends.cpu.codegen.floats import (
    reinterpreted,
    round_single,
    routine,
    to_float,
)
from augend.backends.cpu.codegen.vectors import (
    compare,
    element,
    intrinsic,
    parts,
    resize_items,
    splat,
    spread_size,
    vector,
)
from augend.ir import Op
from augend.ir.scalar import SCALARS
from augend.ir.sizes import is_dynamic
from augend.numerics.dtypes import DType, boolean
from augend.numerics.elementary import ROUTINES

Outcome: TypeAlias = tuple[Reg, Reg | None]

_FLOAT_TESTS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}


def compute(code: Code, op: Op, operands: Sequence[Reg]) -> Outcome:
    dtype, checked = op.operands[-1].dtype, bool(op.attrs.get("check"))
    if op.name == "cast":
        return _cast(code, op, operands[0])
    if op.name == "bitcast":
        return reinterpreted(code, operands[0], dtype, op.result.dtype), None
    if op.name == "require":
        return operands[0], _outside(code, operands[0], dtype, op.attrs["low"], op.attrs["high"])
    name = op.attrs["fn"]
    if name == "where":
        return code.select(*operands), None
    if dtype.is_float:
        result = _float(code, name, *operands)
        is_exact = SCALARS[name].compares or name in ("neg", "abs", "max", "min")
        return result if is_exact else round_single(code, result, dtype), None
    result = _integer(code, name, dtype, *operands)
    return result, _overflow(code, name, dtype, result, *operands) if checked else None


def combine(code: Code, name: str, dtype: DType, a: Reg, b: Reg) -> Reg:
    """One step of a reduction."""
    return _float(code, name, a, b) if dtype.is_float else _integer(code, name, dtype, a, b)


def _float(code: Code, name: str, a: Reg, b: Reg | None = None) -> Reg:
    if name in ROUTINES:
        return routine(code, name, a)
    if name == "neg":
        return code.let(a.type, f"fneg {a}")
    if b is None:
        return intrinsic(code, {"abs": "fabs", "rint": "roundeven"}.get(name, name), a)
    if name in ("max", "min"):
        return intrinsic(code, f"{name}imum", a, b)
    if name in _FLOAT_TESTS:
        return compare(code, f"fcmp {_FLOAT_TESTS[name]}", a, b)
    return code.binary(f"f{name}", a, b)


def _integer(code: Code, name: str, dtype: DType, a: Reg, b: Reg | None = None) -> Reg:
    sign = "s" if dtype.min else "u"
    if b is None:
        negated = code.binary("sub", splat(0, a.type), a)
        return negated if name == "neg" else intrinsic(code, "smax", a, negated) if dtype.min else a
    match name:
        case "max" | "min":
            return intrinsic(code, sign + name, a, b)
        case "lt" | "le":
            return compare(code, f"icmp {sign}{name}", a, b)
        case "eq" | "ne":
            return compare(code, f"icmp {name}", a, b)
        case "shl" | "shr":
            opcode = name if name == "shl" else "ashr" if dtype.min else "lshr"
            return code.binary(opcode, a, code.binary("and", b, splat(dtype.bits - 1, a.type)))
        case "floordiv" | "mod":
            # The code runs on after a failed check, so a bad divisor must not trap.
            b = intrinsic(code, f"{sign}max", b, splat(1, a.type))
            quotient = code.binary(f"{sign}div", a, b)
            rest = code.binary("sub", a, code.binary("mul", quotient, b))
            # `below` is -1 where truncation rounded up, and 0 elsewhere.
            sign_bit = splat(dtype.bits - 1, a.type)
            below = code.binary("ashr", rest, sign_bit) if dtype.min else splat(0, a.type)
            if name == "mod":
                return code.binary("add", rest, code.binary("and", below, b))
            return code.binary("add", quotient, below)
    return code.binary(name, a, b)


def _overflow(
    code: Code, name: str, dtype: DType, result: Reg, a: Reg, b: Reg | None = None
) -> Reg:
    """The fault of an op: found by redoing it at twice the width, or else from the signs."""
    if not dtype.min or name == "mul":
        bits, signed, lanes = 2 * dtype.bits, bool(dtype.min), parts(a)[0]
        wide = [resize_items(code, x, bits, signed) for x in (a, b) if x]
        if bits <= 64:
            is_shift = name == "shl"
            exact = code.binary(name, *wide) if is_shift else _integer(code, name, dtype, *wide)
            return compare(code, "icmp ne", exact, resize_items(code, result, bits, signed))
        assert b is not None
        flags = vector("i1", lanes)
        both = code.call(f"{{{a.type}, {flags}}}", f"llvm.smul.with.overflow.v{lanes}i64", a, b)
        return code.let(flags, f"extractvalue {both}, 1")
    if b is None:
        return code.binary("and", a, result)
    if name == "shl":
        return compare(code, "icmp ne", _integer(code, "shr", dtype, result, b), a)
    other = code.binary("xor", b, result if name == "add" else a)
    return code.binary("and", code.binary("xor", a, result), other)


def _outside(code: Code, value: Reg, dtype: DType, low: int, high: int) -> Reg:
    if is_dynamic(low, high):
        first, last = (spread_size(code, n, element(dtype), parts(value)[0]) for n in (low, high))
        tests = compare(code, "icmp slt", value, first), compare(code, "icmp sgt", value, last)
        return code.binary("or", *tests)
    low, high = max(low, dtype.min), min(high, dtype.max)
    moved = code.binary("sub", value, splat(low, value.type))
    return compare(code, "icmp ugt", moved, splat(high - low, value.type))


def clamp(code: Code, value: Reg, signed: bool, low: int, high: int) -> Reg:
    sign = "s" if signed else "u"
    capped = intrinsic(code, f"{sign}min", value, splat(high, value.type))
    return intrinsic(code, f"{sign}max", capped, splat(low, value.type))


def _cast(code: Code, op: Op, value: Reg) -> Outcome:
    source, dtype, lanes = op.operands[0].dtype, op.result.dtype, parts(value)[0]
    type = vector(element(dtype), lanes)
    if dtype is boolean:
        test = "fcmp une" if source.is_float else "icmp ne"
        return compare(code, test, value, splat(0, value.type)), None
    if dtype.is_float:
        modes = (bool(op.attrs.get(mode)) for mode in ("saturate", "truncate"))
        return to_float(code, value, source, dtype, *modes), None
    if source.is_float:
        return _float_to_integer(code, op, value, type)
    if op.attrs.get("saturate"):
        low, high = max(source.min, dtype.min), min(source.max, dtype.max)
        value = clamp(code, value, bool(source.min), low, high)
    fault = _outside(code, value, source, dtype.min, dtype.max) if op.attrs.get("check") else None
    return resize_items(code, value, dtype.bits, bool(source.min)), fault


def _float_to_integer(code: Code, op: Op, value: Reg, type: str) -> Outcome:
    dtype = op.result.dtype
    rounded = intrinsic(code, "roundeven", value)
    # Both limits are powers of two, or zero, which every float type holds.
    small = compare(code, "fcmp ult", rounded, splat(dtype.min, value.type))
    large = compare(code, "fcmp oge", rounded, splat(dtype.max + 1, value.type))
    fault = code.binary("or", small, large)
    inside = code.select(fault, splat(0, value.type), rounded)
    wide = code.convert("fptosi", inside, vector(f"i{max(dtype.bits, 32)}", parts(value)[0]))
    result = resize_items(code, wide, dtype.bits)
    if not op.attrs.get("saturate"):
        return result, fault
    low = compare(code, "fcmp olt", rounded, splat(dtype.min, value.type))
    result = code.select(low, splat(dtype.min, type), result)
    return code.select(large, splat(dtype.max, type), result), None
