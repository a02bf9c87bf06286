"""The one lowering of zero points. An operand is centred or shifted, and the rest is corrected:

    sum (a - za)(b - zb) = sum ab - zb * rowsum(a) - za * (colsum(b) - K * zb)

The total is proved to fit, so its low bits are all that the parts need to get right. Where the
record does not know what an overflow does, sums are kept so short that no part can have one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from augend.backends.instructions import Form
from augend.ir import Attrs, Builder, Index, OpName, ScalarName, Shape, Value, Values
from augend.ir.expressions import constant_of
from augend.ir.sizes import is_dynamic
from augend.numerics.dtypes import DType, i8, i32, i64, u8
from augend.targets.record import Instruction, Target


def centred(builder: Builder, value: Value, zero: Value, dtype: DType, wrap: bool) -> Value:
    """`value - zero`, in a type that holds it."""
    sides = (builder.cast(side, dtype) for side in (value, zero))
    return builder.emit("map", *sides, fn="sub", wrap=wrap)


def as_centred(dtype: DType, zeros: Values) -> tuple[DType, int]:
    """The byte type that holds `a` less its constant zero point, and that zero point.

    Where there is no such type, nothing can be subtracted: the result is `dtype` and 0.
    """
    zero = int((zeros and constant_of(zeros[0])) or 0)
    fitting = (byte for byte in (i8, u8) if byte.holds(dtype.min - zero, dtype.max - zero))
    return next(((byte, zero) for byte in fitting), (dtype, 0))


def flip_sign(builder: Builder, a: Value, zeros: Values) -> tuple[Value, Values]:
    """Signed bytes as unsigned ones, or back, with the zero points that keep the product equal."""
    dtype, (zero_a, zero_b) = u8 if a.dtype is i8 else i8, zeros or (builder.const(0, i8),) * 2
    shift = dtype.min - a.dtype.min
    if (number := constant_of(zero_a)) is not None:
        zero_a = builder.const(number + shift, dtype, zero_a.shape)
    else:
        moved = builder.emit("map", builder.cast(zero_a, i32), builder.const(shift, i32), fn="add")
        zero_a = builder.cast(moved, dtype)
    top_bit = builder.const(dtype.min or -i8.min, dtype)
    flipped = builder.emit("map", builder.cast(a, dtype, wrap=True), top_bit, fn="xor")
    return flipped, (zero_a, zero_b)


def signed_if_needed(builder: Builder, target: Target, operands: Values) -> Values:
    """A product's operands. A left one of u8 is flipped if the target takes only i8 there."""
    (init, a, b), zeros = operands[:3], operands[3:]
    taken = {instruction.a for instruction in target.instructions}
    if a.dtype is u8 and i8 in taken and u8 not in taken:
        a, zeros = flip_sign(builder, a, zeros)
    return (init, a, b, *zeros)


class Wrapping:
    """Emits a product's corrections in wrapping arithmetic, and folds what is constant.

    With `hoists`, each correction is a `copy`, which staging then moves out of loops.
    """

    def __init__(
        self, builder: Builder, instruction: Instruction | None = None, hoists: bool = True
    ) -> None:
        self.builder, self.hoists = builder, hoists
        self.may_wrap = instruction is None or instruction.overflow != "unknown"

    def number(self, number: int, dtype: DType) -> Value:
        if is_dynamic(number):
            size = self.builder.emit("index", value=Index.of(number), dtype=i64, shape=())
            return self.builder.cast(size, dtype, wrap=True)
        return self.builder.const((number - dtype.min) % (1 << dtype.bits) + dtype.min, dtype)

    def apply(self, name: ScalarName, a: Value, b: Value, wrap: bool = False) -> Value:
        left, right = constant_of(a), constant_of(b)
        if isinstance(left, int) and isinstance(right, int):
            exact = {"add": left + right, "sub": left - right, "mul": left * right}[name]
            return self.number(exact, a.dtype)
        if right == (1 if name == "mul" else 0):
            return a
        if left == 0 and name != "sub":
            return a if name == "mul" else b
        return self.builder.emit(
            "map", a, b, fn=name, wrap=wrap or (self.may_wrap and a.dtype.is_integer)
        )

    def cast(self, value: Value, dtype: DType) -> Value:
        number = constant_of(value)
        if isinstance(number, int):
            return self.builder.spread(self.number(number, dtype), value.shape)
        return self.builder.cast(value, dtype, wrap=True)

    def operand(
        self, value: Value, zero: Value, form: Form, dtype: DType, total: DType
    ) -> tuple[Value, Value]:
        """An operand in the instruction's type, and what is left of its zero point."""
        if total.is_float:
            return self.builder.cast(value, dtype), zero
        if dtype.is_float:
            if constant_of(zero) != 0:
                value = centred(self.builder, value, zero, total, wrap=False)
            return self.builder.cast(value, dtype), self.builder.const(0, total)
        offset = self.cast(zero, dtype) if form.centred else self.number(-form.shift, dtype)
        # If `dtype` cannot hold every value of the operand's type, the subtraction has to wrap.
        is_tight = not dtype.holds(value.dtype.min, value.dtype.max)
        moved = self.apply(
            "sub", self.cast(value, dtype), offset, is_tight and constant_of(offset) != 0
        )
        moved = self.builder.spread(moved, value.shape)
        if not form.has_zero_point:
            return moved, self.builder.const(0, total)
        return moved, self.apply("add", self.cast(zero, total), self.number(form.shift, total))

    def sums(
        self, extents: Shape, start: Value, op: OpName, *operands: Value, **attrs: Unpack[Attrs]
    ) -> Value:
        """`start` plus what an `mma` or a `fold` adds, in an accumulator of its own."""
        total = self.builder.emit("acc", start, dtype=start.dtype, shape=extents)
        return self.builder.emit(
            "drain", self.builder.emit(op, total, *operands, **attrs), wrap=True
        )

    def _scaled(self, sums: Value, zero: Value) -> Value:
        """`-zero * sums`, with as much as possible computed once."""
        factor = self.apply("sub", self.builder.const(0, zero.dtype), zero)
        if not self.hoists:
            return self.apply("mul", sums, factor)
        if constant_of(zero) is None:
            return self.apply("mul", self.builder.emit("copy", sums), factor)
        return self.builder.emit("copy", self.apply("mul", sums, factor))

    def row_term(self, row_sums: Callable[[Value], Value], zero_b: Value) -> Value:
        """`-zb * rowsum(a)`, where `row_sums(start)` is `start + rowsum(a)`."""
        return self._scaled(row_sums(self.builder.const(0, zero_b.dtype)), zero_b)

    def column_term(
        self, column_sums: Callable[[Value], Value], depth: int, zero_a: Value, zero_b: Value
    ) -> Value:
        """`-za * (colsum(b) - K * zb)`, where `column_sums(start)` is `start + colsum(b)`."""
        offset = self.apply("mul", zero_b, self.number(-depth, zero_b.dtype))
        if constant_of(offset) is not None or not self.hoists:
            return self._scaled(column_sums(offset), zero_a)
        term = self._scaled(column_sums(self.builder.const(0, zero_a.dtype)), zero_a)
        return self.apply("sub", term, self.apply("mul", offset, zero_a))
