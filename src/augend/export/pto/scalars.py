"""Arithmetic on the scalar unit, in i64 and f32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from augend.export.pto.text import Text
from augend.numerics.dtypes import f32
from augend.numerics.floats import FORMATS

_SIGN = 1 << 31


def _arithmetic(integer: str, real: str = "") -> Callable[[Scalar, Any], Scalar]:
    return lambda a, b: a.apply(real if a.type == "f32" else integer, b)


def _test(integer: str, real: str) -> Callable[[Scalar, Any], Scalar]:
    def test(a: Scalar, b: Any) -> Scalar:
        op = f"cmpf {real}," if a.type == "f32" else f"cmpi {integer},"
        return Scalar(a.text, a.apply(op, b).name, "i1")

    return test


class Scalar:
    """Each operator prints one op. Integers wrap, and a Python number may stand second."""

    def __init__(self, text: Text, name: str, type: str) -> None:
        self.text, self.name, self.type = text, name, type

    def like(self, other: Any) -> Scalar:
        if isinstance(other, Scalar):
            return other
        return Scalar(self.text, self.text.constant(other, self.type), self.type)

    def apply(self, op: str, other: Any) -> Scalar:
        text = f"arith.{op} {self.name}, {self.like(other).name} : {self.type}"
        return Scalar(self.text, self.text.pure(text, "s"), self.type)

    def to(self, op: str, type: str) -> Scalar:
        if type == self.type:
            return self
        text = f"arith.{op} {self.name} : {self.type} to {type}"
        return Scalar(self.text, self.text.pure(text, "s"), type)

    __add__ = __radd__ = _arithmetic("addi", "addf")
    __mul__ = __rmul__ = _arithmetic("muli", "mulf")
    __sub__ = _arithmetic("subi", "subf")
    __truediv__ = _arithmetic("divsi", "divf")
    __and__ = _arithmetic("andi")
    __or__ = _arithmetic("ori")
    __xor__ = _arithmetic("xori")
    __lshift__ = _arithmetic("shli")
    __rshift__ = _arithmetic("shrsi")
    __lt__ = _test("slt", "olt")
    __le__ = _test("sle", "ole")
    __gt__ = _test("sgt", "ogt")
    __ge__ = _test("sge", "oge")
    equals = _test("eq", "oeq")
    differs = _test("ne", "une")

    def bits(self) -> Scalar:
        return self.to("bitcast", "i32").to("extsi", "i64")

    def from_bits(self) -> Scalar:
        return self.to("trunci", "i32").to("bitcast", "f32")

    def clamped(self, low: float, high: float) -> Scalar:
        """A NaN stays."""
        return where(self < low, low, where(self > high, high, self))


def where(condition: Scalar, a: Any, b: Any) -> Scalar:
    """If both are numbers, they are floats."""
    text = condition.text
    model = next((x for x in (a, b) if isinstance(x, Scalar)), Scalar(text, "", "f32"))
    names = ", ".join(x.name for x in (condition, model.like(a), model.like(b)))
    return Scalar(text, text.pure(f"arith.select {names} : {model.type}", "s"), model.type)


def copysign(size: Any, sign: Any) -> Scalar:
    model = size if isinstance(size, Scalar) else sign
    magnitude, signed = (model.like(x).bits() for x in (size, sign))
    return (magnitude & (_SIGN - 1) | signed & _SIGN).from_bits()


class Singles:
    """What `numerics.elementary` needs of f32 values."""

    form = FORMATS[f32]
    where = staticmethod(where)
    copysign = staticmethod(copysign)

    def power_of_two(self, exponent: Scalar) -> Scalar:
        whole = where(exponent.equals(exponent), exponent, 0.0).to("fptosi", "i64")
        return (whole + self.form.bias << self.form.fraction_bits).from_bits()

    def split(self, x: Scalar) -> tuple[Scalar, Scalar]:
        bits, width = x.bits(), self.form.fraction_bits
        fraction = (bits & (1 << width) - 1 | self.form.bias << width).from_bits()
        return fraction, ((bits >> width) - self.form.bias).to("sitofp", "f32")


def nearest(x: Scalar) -> Scalar:
    """The nearest whole number, the even one in a tie."""
    size, whole = copysign(x, 1.0), 2.0 ** FORMATS[f32].fraction_bits
    return where(size < whole, copysign(size + whole - whole, x), x)
