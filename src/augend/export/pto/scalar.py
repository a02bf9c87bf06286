"""Arithmetic on the scalar unit, and what each op computes there."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from augend.export.pto.text import Text
from augend.ir import Index, Op
from augend.numerics import rescale
from augend.numerics.dtypes import DType, boolean, f32, i64
from augend.numerics.elementary import ROUTINES
from augend.numerics.floats import FORMATS

_SIGN = 1 << 31


def _arithmetic(integer: str, real: str = "") -> Callable[[Scalar, Any], Scalar]:
    return lambda a, b: a.apply(real if a.type == "f32" else integer, b)


def _test(integer: str, real: str) -> Callable[[Scalar, Any], Scalar]:
    def test(a: Scalar, b: Any) -> Scalar:
        op = f"cmpf {real}," if a.type == "f32" else f"cmpi {integer},"
        text = f"arith.{op} {a.name}, {a.like(b).name} : {a.type}"
        return Scalar(a.text, a.text.pure(text, "s"), "i1")

    return test


class Scalar:
    """Each operator prints one op of MLIR, in i64 or f32. Integers wrap, and a Python number may
    stand second."""

    def __init__(self, text: Text, name: str, type: str) -> None:
        self.text, self.name, self.type = text, name, type

    def like(self, other: Any) -> Scalar:
        if isinstance(other, Scalar):
            return other
        return Scalar(self.text, self.text.constant(other, self.type), self.type)

    def apply(self, op: str, other: Any) -> Scalar:
        return self._made(f"{op} {self.name}, {self.like(other).name} : {self.type}", self.type)

    def _made(self, op: str, type: str) -> Scalar:
        return Scalar(self.text, self.text.settled(f"arith.{op}", type), type)

    def to(self, op: str, type: str) -> Scalar:
        if type == self.type:
            return self
        if self.type == "i1":
            return where(self, Scalar(self.text, self.text.constant(1, type), type), 0)
        return self._made(f"{op} {self.name} : {self.type} to {type}", type)

    def __add__(self, other: Any) -> Scalar:
        # PTOAS has no addf, and this has the same bits.
        return self - other * -1.0 if self.type == "f32" else self.apply("addi", other)

    __radd__ = __add__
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

    def as_index(self, last: int) -> Index:
        """The nearest place from 0 to `last`."""
        name = self.clamped(0, last).to("index_cast", "index").name
        return self.text.bind(name, name, 0, last)


def where(condition: Scalar, a: Any, b: Any) -> Scalar:
    """If both are numbers, they are floats."""
    text = condition.text
    model = next((x for x in (a, b) if isinstance(x, Scalar)), Scalar(text, "", "f32"))
    name = text.choice(condition.name, model.like(a).name, model.like(b).name, model.type)
    return Scalar(text, name, model.type)


def copysign(size: Any, sign: Any) -> Scalar:
    model = size if isinstance(size, Scalar) else sign
    magnitude, signed = (model.like(x).bits() for x in (size, sign))
    return (magnitude & (_SIGN - 1) | signed & _SIGN).from_bits()


class Singles:
    """The float primitives that `numerics.elementary` needs, for f32."""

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


def shortened(x: Scalar, dtype: DType, truncate: bool) -> Scalar:
    """An f32 with only the fraction bits of `dtype`."""
    bits, dropped = x.bits(), FORMATS[f32].fraction_bits - FORMATS[dtype].fraction_bits
    bits = bits if truncate else bits + (bits >> dropped & 1) + ((1 << dropped - 1) - 1)
    return where(x.equals(x), (bits >> dropped << dropped).from_bits(), float("nan"))


def _outside(x: Scalar, low: int, high: int) -> Scalar:
    return x.clamped(max(low, i64.min), min(high, i64.max)).differs(x)


def computed(op: Op, *values: Scalar) -> tuple[Scalar, Callable[[], Scalar]]:
    """The op's result, and a function that prints the test of whether its check fails."""
    dtype, attrs, x = op.result.dtype, op.attrs, values[0]
    if op.name == "guard":
        return values[-1], lambda: x.differs(0)
    if op.name == "require":
        return x, lambda: _outside(x, attrs["low"], attrs["high"])
    if op.name == "cast" and x.type == "f32" and dtype.is_integer:
        whole, end = nearest(x), float(dtype.max + 1)
        inside = where(whole < end, whole >= float(dtype.min), whole < end)
        made = where(inside, whole, 0.0).to("fptosi", "i64")
        made = where(whole >= end, dtype.max, where(whole < float(dtype.min), dtype.min, made))
        return made, lambda: inside.to("extui", "i64").equals(0)
    if op.name == "cast":
        made = _cast(op, x)
    elif op.name == "rescale":
        made = _rescaled(op, *values)
    elif attrs["fn"] in ROUTINES:
        made = ROUTINES[attrs["fn"]](Singles(), x)
    else:
        made = MAPS[attrs["fn"]](*values)
    if dtype is i64 and op.name == "map":
        return made, lambda: _OVERFLOWS[attrs["fn"]](made, *values)
    return made, lambda: _outside(made, dtype.min, dtype.max)


def _cast(op: Op, x: Scalar) -> Scalar:
    dtype, saturates = op.result.dtype, op.attrs.get("saturate")
    if dtype is boolean:
        return x.differs(0)
    if not dtype.is_float:
        return x.clamped(dtype.min, dtype.max) if saturates else x
    if x.type != "f32":
        x = x.to("sitofp", "f32") if dtype is f32 else _rounded_to_odd(x)
    largest = FORMATS[dtype].largest
    return x.clamped(-largest, largest) if saturates else x


def _rounded_to_odd(x: Scalar) -> Scalar:
    """An f32 whose last bit is set if any were dropped, so that it can be rounded again."""
    for size, dropped in ((1 << 53, 41), (1 << 43, 31), (1 << 33, 21), (1 << 23, 11)):
        low = x & (1 << dropped) - 1
        odd = where(low.equals(0), x, x - low + (1 << dropped - 1))
        x = where(_outside(x, -size, size), odd, x)
    return x.to("sitofp", "f32")


def _rescaled(op: Op, x: Scalar, *scaling: Scalar) -> Scalar:
    def step(fn: str, *operands: Any) -> Scalar:
        return (where if fn == "where" else MAPS[fn])(*map(x.like, operands))

    is_double, is_wide = op.attrs["rounding"] == "double", op.operands[0].dtype is i64
    result: Scalar = rescale.in_64_bits(step, (x, *scaling), op.result.dtype, is_double, is_wide)
    return result


def _divisor(b: Scalar) -> Scalar:
    """A divisor that is not positive has already failed a check, and must not trap as well."""
    return where(b > 0, b, 1)


def _floor_divided(a: Scalar, b: Scalar) -> Scalar:
    quotient = a / _divisor(b)
    return where(quotient * _divisor(b) > a, quotient - 1, quotient)


def _floor(x: Scalar) -> Scalar:
    return where(nearest(x) > x, nearest(x) - 1.0, nearest(x))


def _extreme(a: Scalar, b: Scalar, takes_a: Scalar, signs: Callable[..., Scalar]) -> Scalar:
    """A NaN wins, and `signs` settles a tie of two zeros."""
    if a.type != "f32":
        return where(takes_a, a, b)
    tie = signs(a.bits(), b.bits()).from_bits()
    return where(takes_a, a, where(a.equals(b), tie, where(a.differs(a), a, b)))


def _product_overflows(made: Scalar, a: Scalar, b: Scalar) -> Scalar:
    is_safe = (a + 1).clamped(0, 1).equals(a + 1)
    negated = where(a.equals(-1), b.equals(i64.min), a.differs(a))
    return where(is_safe, negated, (made / where(is_safe, 1, a)).differs(b))


MAPS: dict[str, Callable[..., Scalar]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": lambda x: x * -1,
    "abs": lambda x: copysign(x, 1.0) if x.type == "f32" else where(x < 0, x * -1, x),
    "floor": lambda x: copysign(_floor(x), x),
    "rint": nearest,
    "div": operator.truediv,
    "floordiv": _floor_divided,
    "mod": lambda a, b: a - _floor_divided(a, b) * b,
    "shl": lambda a, b: a << (b & 63),
    "shr": lambda a, b: a >> (b & 63),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "max": lambda a, b: _extreme(a, b, a > b, operator.and_),
    "min": lambda a, b: _extreme(a, b, a < b, operator.or_),
    "lt": operator.lt,
    "le": operator.le,
    "eq": Scalar.equals,
    "ne": Scalar.differs,
    "where": lambda condition, a, b: where(condition.differs(0), a, b),
}
_OVERFLOWS: dict[str, Callable[..., Scalar]] = {
    "add": lambda made, a, b: ((made ^ a) & (made ^ b)) < 0,
    "sub": lambda made, a, b: ((a ^ b) & (made ^ a)) < 0,
    "mul": _product_overflows,
    "neg": lambda _, x: x.equals(i64.min),
    "abs": lambda _, x: x.equals(i64.min),
    "shl": lambda made, a, b: (made >> (b & 63)).differs(a),
}
