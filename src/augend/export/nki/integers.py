"""Prints the integer ops that NKI has no instruction for, as calls of `bundled/limbs.py`."""

from __future__ import annotations

from augend.export.nki.operands import Operands, to_limbs
from augend.export.nki.text import VECTOR, float_text
from augend.ir import Op
from augend.numerics.dtypes import DType, boolean, f32, i32, i64
from augend.numerics.floats import FORMATS

OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "max": "maximum", "min": "minimum",
    "lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal",
    "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
}  # fmt: skip
"""NKI's name for each function, which `limbs` uses too."""

_ONLY_IN_LIMBS = {
    "shl": "left_shift", "shr": "right_shift", "floordiv": "floor_divide", "mod": "remainder",
}  # fmt: skip
_ROUTINES = {**OPERATORS, **_ONLY_IN_LIMBS, "neg": "negative", "abs": "absolute"}


def takes_limbs(op: Op) -> bool:
    if op.name == "cast" and op.operands[0].dtype.is_float:
        return False
    if op.name == "rescale" or i64 in (value.dtype for value in (*op.operands, op.result)):
        return True
    if _rounds_twice(op):
        return True
    wraps = op.attrs.get("wrap") and op.result.dtype is not i32
    return bool(wraps or op.attrs.get("check")) or op.attrs.get("fn") in _ONLY_IN_LIMBS


def _rounds_twice(op: Op) -> bool:
    """A plain cast goes through f32, which is not exact for a wide integer."""
    dtype = op.result.dtype
    if op.name != "cast" or not dtype.is_float or dtype is f32:
        return False
    return min(op.operands[0].dtype.max, FORMATS[dtype].largest) > 1 << 24


def _count(dtype: DType) -> int:
    return 4 if dtype is i64 else 2


def _limits(low: int, high: int, count: int) -> str:
    least, most = -(1 << 16 * count - 1), (1 << 16 * count - 1) - 1
    return ", ".join(str(to_limbs(min(max(n, least), most), count)) for n in (low, high))


def assign(operands: Operands, dst: str, op: Op) -> None:
    text, dtype, is_checked = operands.text, op.result.dtype, op.attrs.get("check")
    count = max(_count(value.dtype) for value in (*op.operands, op.result))
    count = _count(i64) if dtype.is_float and op.name == "cast" else count
    if op.name == "rescale":
        _rescale(operands, dst, op, count + 2)
        return
    if op.name == "map" and is_checked:
        count += count if op.attrs["fn"] in ("mul", "shl") else 1
    result = _computed(operands, op, count)
    if dtype.is_float or dtype is boolean:
        text.call("nisa.tensor_copy", dst=dst, src=result, engine=VECTOR)
        return
    limits = _limits(op.attrs.get("low", dtype.min), op.attrs.get("high", dtype.max), count)
    if op.attrs.get("saturate"):
        result = f"limbs.clamped({text.let('number', result)}, {limits})"
    elif is_checked:
        result = text.let("number", result)
        text.fail_if(f"limbs.outside({result}, {limits})", op)
    text.line(f"limbs.store({dst}, {result})")


def _rescale(operands: Operands, dst: str, op: Op, count: int) -> None:
    text, dtype, (*sources, zero) = operands.text, op.result.dtype, op.operands
    numbers = (text.let("number", each) for each in map(operands.limbs, sources, (count, 2, 1)))
    arguments = ", ".join([*numbers, str(op.attrs["rounding"] == "double")])
    if dtype.bits <= 16:
        # The conversion to `dst` rounds and clamps.
        scaled = text.let("tile", f"casts.nearly_rescaled({arguments})")
        text.tensor_tensor(dst, scaled, "add", operands.tile(zero))
        return
    scaled = text.let("number", f"casts.rescaled({arguments})")
    total = text.let("number", f"limbs.add({scaled}, {operands.limbs(zero, count)})")
    text.line(f"limbs.store({dst}, limbs.clamped({total}, {_limits(dtype.min, dtype.max, count)}))")


def _computed(operands: Operands, op: Op, count: int) -> str:
    """The code for an op's result: a number of `count` limbs, or else a float or boolean tile."""
    text, fn = operands.text, op.attrs.get("fn")

    def number(place: int) -> str:
        return text.let("number", operands.limbs(op.operands[place], count))

    if op.name == "gather":
        return f"limbs.gathered({operands.table(op)}, {operands.tile(op.operands[1])})"
    if fn == "where":
        return f"limbs.where({operands.tile(op.operands[0])}, {number(1)}, {number(2)})"
    if fn in ("and", "or", "xor"):
        return f"limbs.each({number(0)}, nl.{OPERATORS[fn]}, {number(1)})"
    if fn is not None:
        return f"limbs.{_ROUTINES[fn]}({', '.join(map(number, range(len(op.operands))))})"
    dtype = op.result.dtype
    source = op.operands[0] if op.name in ("cast", "require") else op.result
    value = operands.limbs(source, count)
    if dtype is boolean:
        return f"limbs.not_equal({value}, limbs.constant({operands.piece.extents}, {[0] * count}))"
    if not dtype.is_float:
        return value
    rounded = f"casts.to_float({value}, {dtype is not f32})"
    if op.attrs.get("saturate"):
        return f"floats.clamped({rounded}, {float_text(FORMATS[dtype].largest)})"
    return rounded


def fold(operands: Operands, total: str, op: Op, axis: int) -> None:
    text, count = operands.text, _count(op.result.dtype)
    fn = op.attrs.get("fn", "add")
    reduce = {"add": "summed", "max": "largest", "min": "least"}[fn]
    terms = text.let("number", f"limbs.{reduce}({operands.limbs(op.operands[1], count)}, {axis})")
    text.line(
        f"limbs.store({total}, limbs.{OPERATORS[fn]}(limbs.split({total}, {count}), {terms}))"
    )
