"""Rounds floats to narrow integers, in as few steps as what happens to them next allows."""

from __future__ import annotations

from typing import NamedTuple

from augend.backends.cpu.codegen.arithmetic import clamp
from augend.backends.cpu.codegen.code import Code, Reg
from augend.backends.cpu.codegen.floats import Vector
from augend.backends.cpu.codegen.vectors import compare, resize_items
from augend.ir import Op, Value
from augend.ir.expressions import constant_of, operands_of
from augend.numerics.dtypes import DType, f32, i32
from augend.numerics.floats import is_narrow


def _whole_number(value: Value) -> int | None:
    """The constant that fills a tile, if it is one that a zero point could be."""
    cast = value.made_by("cast")
    is_widened = cast and cast.operands[0].dtype.is_integer and cast.operands[0].dtype.bits <= 16
    number = constant_of(cast.operands[0] if cast and is_widened else value)
    if number is None or not abs(number) <= 1 << 16 or number != int(number):
        return None
    return int(number) if value.dtype.bits >= 32 else None


def _shifter(x: Vector) -> float:
    """A sum with this even number has the other term, rounded, in its low bits."""
    return 1.5 * 2.0 ** (23 if x.item == "float" else 52)


class Rounding(NamedTuple):
    """`saturate(rint(source) + zero)`, in which a NaN becomes 0."""

    source: Value
    zero: int
    dtype: DType

    def _raised(self, code: Code, value: Reg) -> Vector:
        """x86 turns such selects into max and min, unless the limit is 0. This one rounds up."""
        x, low = Vector(code, value), self.dtype.min - self.zero - 0.25
        if self.dtype.min:
            x = x.unless(Vector(code, compare(code, "fcmp uno", value, value)), -self.zero)
        return Vector(code, x.like(low)).unless(x > low, x)

    def _clamped(self, code: Code, value: Reg) -> Vector:
        x, high = self._raised(code, value), self.dtype.max - self.zero
        return Vector(code, x.like(high)).unless(x < high, x)

    def codes(self, code: Code, value: Reg) -> Reg:
        # An odd zero point would move the sum's ties.
        x, odd = self._clamped(code, value), self.zero % 2
        total = (x + (_shifter(x) + self.zero - odd)).recast() + odd
        return resize_items(code, total.reg, self.dtype.bits)

    def packed(self, code: Code, value: Reg) -> Reg:
        """The codes of several f32 vectors. The instructions that join them clamp for nothing."""
        x, dtype = self._raised(code, value), self.dtype
        origin = Vector(code, x.like(_shifter(x) - self.zero)).recast()
        total = (x + _shifter(x)).recast() - origin
        return resize_items(code, clamp(code, total.reg, True, dtype.min, dtype.max), dtype.bits)

    def less(self, code: Code, value: Reg, zero: int) -> Reg:
        """The codes less a zero point, as floats. They never become integers."""
        x = self._clamped(code, value)
        return (x + _shifter(x) - (_shifter(x) - self.zero + zero)).reg


def rounding_of(value: Value) -> Rounding | None:
    """Matches a quantisation, or a plain saturating cast of floats."""
    cast, dtype = value.made_by("cast"), value.dtype
    if not (cast and cast.attrs.get("saturate") and dtype.is_integer and dtype.bits <= 16):
        return None
    (source,) = cast.operands
    if not source.dtype.is_float:
        return None
    added = operands_of(source, "add")
    zero = _whole_number(added[1]) if added else 0
    rounded = operands_of(added[0] if added else source, "rint")
    if rounded and zero is not None and not is_narrow(source.dtype):
        return Rounding(rounded[0], zero, dtype)
    return Rounding(source, 0, dtype)


def round_trip(op: Op) -> tuple[Rounding, int] | None:
    """Matches f32 that is quantised, and becomes f32 again. Gives the zero point taken off."""
    if op.name != "cast" or op.result.dtype is not f32:
        return None
    (codes,) = op.operands
    terms = operands_of(codes, "sub") if codes.dtype is i32 else ()
    codes, zero = (terms[0], _whole_number(terms[1])) if terms else (codes, 0)
    if codes.dtype is i32 and (widening := codes.made_by("cast")):
        (codes,) = widening.operands
    rounding = rounding_of(codes)
    if rounding is None or zero is None or rounding.source.dtype is not f32:
        return None
    return rounding, zero
