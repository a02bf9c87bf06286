"""Conversions of narrow floats, which registers hold as f32, and routines such as `exp`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from math import inf, nan
from typing import Any

from augend.backends.cpu.codegen.code import Code, Reg
from augend.backends.cpu.codegen.vectors import (
    compare,
    intrinsic,
    parts,
    resize_items,
    shuffle,
    splat,
    vector,
)
from augend.numerics.dtypes import DType, f16, f32, f64
from augend.numerics.elementary import ROUTINES
from augend.numerics.floats import FORMATS, contains, is_narrow

_SINGLE = FORMATS[f32]
_SIGN, _EXPONENT, _QUIET = 1 << 31, 0xFF << 23, 1 << 22


def _operator(emit: Callable[..., Vector], opcode: str) -> Callable[[Vector, Any], Vector]:
    return lambda left, right: emit(left, opcode, right)


class Vector:
    """A vector with Python's operators. Integers compare as signed, and shift as unsigned."""

    def __init__(self, code: Code, reg: Reg) -> None:
        self.code, self.reg = code, reg
        self.count, self.item = parts(reg)
        self.is_float = self.item in ("float", "double")

    def like(self, other: Any) -> Reg:
        return other.reg if isinstance(other, Vector) else splat(other, self.reg.type)

    def _binary(self, opcode: str, other: Any) -> Vector:
        opcode = f"f{opcode}" if self.is_float else opcode
        return Vector(self.code, self.code.binary(opcode, self.reg, self.like(other)))

    def _test(self, test: str, other: Any) -> Vector:
        test = f"fcmp o{test}" if self.is_float else f"icmp s{test}"
        return Vector(self.code, compare(self.code, test, self.reg, self.like(other)))

    __add__ = _operator(_binary, "add")
    __sub__ = _operator(_binary, "sub")
    __mul__ = _operator(_binary, "mul")
    __truediv__ = _operator(_binary, "div")
    __and__ = _operator(_binary, "and")
    __or__ = _operator(_binary, "or")
    __lshift__ = _operator(_binary, "shl")
    __rshift__ = _operator(_binary, "lshr")
    __lt__ = _operator(_test, "lt")
    __gt__ = _operator(_test, "gt")
    __ge__ = _operator(_test, "ge")

    def converted(self, opcode: str, item: str) -> Vector:
        return Vector(self.code, self.code.convert(opcode, self.reg, vector(item, self.count)))

    def recast(self) -> Vector:
        """A float's bits as an integer, or the other way."""
        other = {"float": "i32", "double": "i64", "i32": "float", "i64": "double"}[self.item]
        return self.converted("bitcast", other)

    def unless(self, condition: Vector, other: Any) -> Vector:
        return Vector(self.code, self.code.select(condition.reg, self.like(other), self.reg))

    def apply(self, name: str, *others: Any) -> Vector:
        return Vector(self.code, intrinsic(self.code, name, self.reg, *map(self.like, others)))


class _Vectors:
    """The primitives that the routines of `numerics/elementary.py` need, on LLVM vectors."""

    def __init__(self, x: Vector) -> None:
        self.x, self.form = x, FORMATS[f32 if x.item == "float" else f64]
        # Added to a small whole number, this leaves it in the low bits.
        self.shifter = 2.0**self.form.fraction_bits

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return Vector(self.x.code, self.x.like(b)).unless(condition, a)

    def copysign(self, size: Any, sign: Any) -> Any:
        return size.apply("copysign", sign)

    def power_of_two(self, exponent: Any) -> Any:
        biased = (exponent + (self.shifter + self.form.bias)).recast()
        return (biased << self.form.fraction_bits).recast()

    def split(self, x: Any) -> tuple[Any, Any]:
        bits, (_, places, _), bias = x.recast(), self.form, self.form.bias
        fraction = (bits & (1 << places) - 1 | bias << places).recast()
        return fraction, (bits >> places | bias + places << places).recast() - (self.shifter + bias)


def routine(code: Code, name: str, value: Reg) -> Reg:
    x = Vector(code, value)
    result: Vector = ROUTINES[name](_Vectors(x), x)
    return result.reg


def to_register(code: Code, stored: Reg, dtype: DType) -> Reg:
    if not is_narrow(dtype) or dtype.bits == 32:
        return stored
    form, bits = FORMATS[dtype], Vector(code, resize_items(code, stored, 32, signed=False))
    if form.exponent_bits == _SINGLE.exponent_bits:
        return (bits << 32 - dtype.bits).recast().reg
    magnitude, ones = bits & (1 << dtype.bits - 1) - 1, (1 << dtype.bits - 1) - 1
    moved = magnitude << _SINGLE.fraction_bits - form.fraction_bits
    # The multiplication corrects the exponent, and normalises a subnormal.
    finite = (moved.recast() * 2.0 ** (_SINGLE.bias - form.bias)).recast()
    first_special = ones >> form.fraction_bits << form.fraction_bits if form.has_infinity else ones
    value = finite.unless(magnitude >= first_special, moved | _EXPONENT)
    return (value | bits << 32 - dtype.bits & _SIGN).recast().reg


def widened_weights(code: Code, stored: Reg, dtype: DType, features: Sequence[str]) -> Reg:
    """As `to_register`, but in one instruction where there is one. That may quieten a NaN."""
    if dtype is f16 and {"f16c", "avx512f", "neon"}.intersection(features):
        return Vector(code, stored).converted("bitcast", "half").converted("fpext", "float").reg
    return to_register(code, stored, dtype)


def survives_flushing(code: Code, stored: Sequence[Reg]) -> Reg:
    """Whether all the bf16 values in a lane are zeros, or above the least normal number.

    Less one, only the others have no bit in the exponent. Long vectors are folded to 32 lanes.
    """
    count = parts(stored[0])[0]
    tests = []
    for value, first in product(stored, range(0, count, 32)):
        part = Vector(code, shuffle(code, value, None, range(first, min(first + 32, count))))
        tests.append(compare(code, "icmp ne", (part - 1 & 0x7F80).reg, part.like(0)))
    return reduce(partial(code.binary, "and"), tests)


def to_memory(code: Code, value: Reg, dtype: DType) -> Reg:
    """The bits that `dtype` stores. `value` must already be rounded to that type."""
    if not is_narrow(dtype) or dtype.bits == 32:
        return value
    form, x = FORMATS[dtype], Vector(code, value)
    top = x.recast() >> 32 - dtype.bits
    if form.exponent_bits == _SINGLE.exponent_bits:
        return resize_items(code, top.reg, dtype.bits)
    # The exponent of an infinity or a NaN is all ones, and so are its low bits.
    scaled = (x.apply("fabs") * 2.0 ** (form.bias - _SINGLE.bias)).recast()
    magnitude = scaled >> _SINGLE.fraction_bits - form.fraction_bits
    ones = (1 << dtype.bits - 1) - 1
    magnitude = magnitude & ones if form.has_infinity else magnitude.apply("umin", ones)
    return resize_items(code, (magnitude | top & ones + 1).reg, dtype.bits)


def reinterpreted(code: Code, value: Reg, source: DType, dtype: DType) -> Reg:
    """The value of `dtype` that has the same bits in memory."""
    bits = Vector(code, to_memory(code, value, source))
    if bits.is_float != (dtype in (f32, f64)):
        bits = bits.recast()
    return to_register(code, bits.reg, dtype)


def round_single(code: Code, value: Reg, dtype: DType, truncate: bool = False) -> Reg:
    """Rounds an f32 to the nearest value of a narrow type, and keeps it as f32."""
    if not is_narrow(dtype):
        return value
    form, x = FORMATS[dtype], Vector(code, value)
    dropped, bits = _SINGLE.fraction_bits - form.fraction_bits, x.recast()
    if form.exponent_bits == _SINGLE.exponent_bits:
        nudged = bits if truncate else bits + (1 << dropped - 1) - 1 + (bits >> dropped & 1)
        is_nan = Vector(code, compare(code, "fcmp uno", value, value))
        return (nudged.unless(is_nan, bits | _QUIET) & -(1 << dropped)).recast().reg
    # Adding a power of two that is 2^dropped times as large rounds at the type's last place.
    least, most = (
        _SINGLE.bias + n << _SINGLE.fraction_bits for n in (1 - form.bias, form.bias + 2)
    )
    exponent = (bits & _EXPONENT).apply("umax", least).apply("umin", most)
    shifter = (exponent + (dropped << _SINGLE.fraction_bits)).recast()
    size = x.apply("fabs") + shifter - shifter
    size = size.unless(size > form.largest, inf if form.has_infinity else nan)
    return size.apply("copysign", x).reg


def _to_odd_single(x: Vector) -> Vector:
    """Rounds an f64 to odd in f32, so that rounding again to a narrow type is still correct."""
    near = x.converted("fptrunc", "float")
    size, back = x.apply("fabs"), near.converted("fpext", "double").apply("fabs")
    bits = near.recast()
    return bits.unless(back < size, bits | 1).unless(back > size, bits - 1 | 1).recast()


def _to_odd_double(x: Vector) -> Vector:
    """Rounds an i64 to odd in f64, so that rounding again to a narrow type is still correct."""
    low = x & 0xFFF
    is_inexact = (low > 0) & ((x >= 1 << 53) | (x < -(1 << 53)))
    return x.unless(is_inexact, x - low + 0x800).converted("sitofp", "double")


def to_float(
    code: Code, value: Reg, source: DType, dtype: DType, saturate: bool, truncate: bool
) -> Reg:
    x, item = Vector(code, value), "double" if dtype is f64 else "float"
    if not source.is_float:
        is_twice = is_narrow(dtype) and source.bits > 16
        x = (
            _to_odd_double(x)
            if is_twice and source.bits == 64
            else x.converted("sitofp" if source.min else "uitofp", "double" if is_twice else item)
        )
    if saturate and (x.item == "double" or item == "float"):
        largest = FORMATS[dtype].largest
        x = x.unless(x > largest, largest).unless(x < -largest, -largest)
    elif saturate:
        return to_float(code, x.converted("fpext", item).reg, f64, dtype, saturate, truncate)
    if x.item == "double" and is_narrow(dtype):
        x = _to_odd_single(x)
    x = x.converted("fpext" if item == "double" else "fptrunc", item)
    is_exact = source.is_float and contains(dtype, source)
    return x.reg if is_exact else round_single(code, x.reg, dtype, truncate)


def _flipped(bits: Vector) -> Vector:
    """Flips negative floats' magnitude bits, so that integer order is float order, or back."""
    code, top = bits.code, bits.like(int(bits.item[1:]) - 1)
    low_ones = Vector(code, code.binary("ashr", bits.reg, top)) >> 1
    return Vector(code, code.binary("xor", bits.reg, low_ones.reg))


def _nan_offset(dtype: DType, wins: str) -> int:
    """How far the keys move, so that the NaNs of both signs are at the winning end."""
    count = (1 << FORMATS[dtype].fraction_bits) - 1
    return -count if wins == "max" else count


def to_key(code: Code, value: Reg, dtype: DType, wins: str) -> Reg:
    """Maps floats to integer keys, whose max or min (`wins`) is one instruction and keeps NaNs."""
    return (_flipped(Vector(code, value).recast()) + _nan_offset(dtype, wins)).reg


def from_key(code: Code, key: Reg, dtype: DType, wins: str) -> Reg:
    return _flipped(Vector(code, key) - _nan_offset(dtype, wins)).recast().reg
