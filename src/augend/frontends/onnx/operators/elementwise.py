"""Arithmetic, comparisons, activations and conversions."""

from __future__ import annotations

import operator
from functools import partial, reduce
from math import inf, isqrt
from typing import Any

from augend.frontends import functions, hyperbolic, powers
from augend.frontends.functions import divide, low_bits, remainder, sign, truncated
from augend.frontends.importing import Operand, filled
from augend.frontends.onnx.graph import Node, Operator, Rule, stated_type
from augend.frontends.onnx.types import rounded_to
from augend.ir.expressions import constant_of
from augend.lang import trigonometry
from augend.lang.arithmetic import (
    cast,
    elementwise,
    exp,
    maximum,
    minimum,
    sigmoid,
    symbolic,
    where,
)
from augend.lang.decompositions import composite
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import f64, i32, i64

_EXPONENT_BITS = 7
"""Enough for 64, and from there on only the powers of -1, 0 and 1 fit."""
_SMALL_EXPONENTS = range(5)
_MOST_ROOTS = 5
"""No i64 above 1 is a 64th power."""
_EVEN = 2.0**62
"""This exponent stands for all larger floats, which are even too."""


_ARITHMETIC: dict[str, Rule] = {
    "Abs": abs,
    "Add": operator.add,
    "And": operator.and_,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Ceil": functions.ceil,
    "Cos": trigonometry.cos,
    "Div": divide,
    "Equal": operator.eq,
    "Exp": exp,
    "Expm1": functions.exponential_minus_one,
    "Floor": functions.floor,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": lambda x: x != x,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Log": partial(elementwise, "log"),
    "Log1p": functions.log_plus_one,
    "Max": lambda *arrays: reduce(maximum, arrays),
    "Min": lambda *arrays: reduce(minimum, arrays),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "Reciprocal": lambda x: 1.0 / x,
    "Round": partial(elementwise, "rint"),
    "Sigmoid": sigmoid,
    "Sign": sign,
    "Sin": trigonometry.sin,
    "Sqrt": partial(elementwise, "sqrt"),
    "Sub": operator.sub,
    "Tanh": partial(elementwise, "tanh"),
    "Where": where,
    "Xor": operator.xor,
}
"""The operators that are a function of their operands' arrays."""


def _leaky_relu(x: Any, alpha: Any) -> Any:
    return where(x < 0, x * alpha, x)


def _elu(x: Any, alpha: float) -> Any:
    return where(x < 0, functions.exponential_minus_one(x) * alpha, x)


def _celu(x: Any, alpha: float) -> Any:
    return maximum(x, 0) + minimum(functions.exponential_minus_one(x / alpha) * alpha, 0)


def _hard_sigmoid(x: Any, alpha: float, beta: float) -> Any:
    return minimum(maximum(x * alpha + beta, 0), 1)


def _softplus(x: Any) -> Any:
    return maximum(x, 0) + functions.log_plus_one(exp(-abs(x)))


_ACTIVATIONS: dict[str, Rule] = {
    "Acos": trigonometry.acos,
    "Acosh": hyperbolic.acosh,
    "Asin": trigonometry.asin,
    "Asinh": hyperbolic.asinh,
    "Atan": trigonometry.atan,
    "Atanh": hyperbolic.atanh,
    "Celu": _celu,
    "Cosh": hyperbolic.cosh,
    "Elu": _elu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "LeakyRelu": _leaky_relu,
    "Mish": lambda x: x * elementwise("tanh", _softplus(x)),
    "Selu": lambda x, alpha, gamma: _elu(x, alpha) * gamma,
    "Sinh": hyperbolic.sinh,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (abs(x) + 1.0),
    "Swish": lambda x, alpha: x * sigmoid(x * alpha),
    "Tan": trigonometry.tan,
    "ThresholdedRelu": lambda x, alpha: where(x > alpha, x, 0),
}
"""Functions of a float in at least f32, which take the operator's attributes by name."""


def arithmetic(node: Node, *operands: Operand) -> Any:
    return _ARITHMETIC[node.operator](*map(node.computed, operands))


def activation(node: Node, x: Operand) -> Any:
    with current().at_full_width():
        return _ACTIVATIONS[node.operator](x.wide, **node.attributes)


for _name in _ARITHMETIC:
    Operator(_name)(arithmetic)
for _name in _ACTIVATIONS:
    Operator(_name)(activation)


@Operator("Relu", "selects")
def relu(node: Node, x: Operand) -> Operand:
    return Operand(maximum(x.array, 0))


@Operator("PRelu")
def parametric_relu(node: Node, x: Operand, slope: Operand) -> Any:
    node.need_broadcast(slope, x.shape, "the slope")
    if x.dtype.is_float:
        return _leaky_relu(node.computed(x), slope.array)
    return maximum(x.array, 0) + minimum(x.array, 0) * slope.array


@Operator("Erf")
def erf(node: Node, x: Operand) -> Any:
    if x.dtype.is_float:
        return elementwise("erf", node.computed(x))
    # Opset 11 allows integers, for which the result is rounded toward zero.
    real = elementwise("erf", cast(x.array, f64))
    return where(abs(real) < 1, 0.0, real)


@Operator("Gelu")
def gelu(node: Node, x: Operand) -> Any:
    is_approximate = node.choice("approximate", "none", "tanh") == "tanh"
    return composite("gelu", x.array, approximate=is_approximate)


@Operator("Sum")
def total(node: Node, *operands: Operand) -> Any:
    return reduce(operator.add, (x.wide for x in operands))


@Operator("Mean")
def average(node: Node, *operands: Operand) -> Any:
    return total(node, *operands) / float(len(operands))


@Operator("BitwiseNot")
def invert(node: Node, x: Operand) -> Any:
    return node.storage.high - x.array if node.types[0] == "uint32" else ~x.array


@Operator("Clip")
def clip(node: Node, x: Operand, low: Operand | None = None, high: Operand | None = None) -> Any:
    raised = maximum(x.array, node.scalar(low, "min").array) if low else x.array
    return minimum(raised, node.scalar(high, "max").array) if high else raised


@Operator("IsInf")
def is_infinite(node: Node, x: Operand) -> Any:
    above, below = (bool(node.attributes[f"detect_{side}"]) for side in ("positive", "negative"))
    return ((x.wide == inf) & above) | ((x.wide == -inf) & below)


@Operator("Pow")
def power(node: Node, base: Operand, exponent: Operand) -> Any:
    x, y = node.computed(base), exponent.array
    if exponent.size == 1 and exponent.values is not None:
        y = filled(exponent.values.item(), y.dtype, y.shape)
    if base.dtype.is_float:
        return powers.power(x, y)
    if (known := constant_of(y.read())) in _SMALL_EXPONENTS:
        return (x ** int(known or 0))[(None,) * (y.ndim - x.ndim)]
    if not exponent.dtype.is_float:
        return _integer_power(cast(x, i64), cast(y, i64))
    # f64 does not hold every i64, so a power that is a whole number is multiplied out.
    x, y = _without_roots(cast(x, i64), minimum(maximum(cast(y, f64), -_EVEN), _EVEN))
    is_whole = truncated(y) == y
    exact = _integer_power(x, cast(where(is_whole, y, 0.0), i64))
    inexact = truncated(powers.power(cast(x, f64), where(is_whole, 0.0, y)))
    return where(is_whole, exact, cast(inexact, i64))


def _without_roots(x: Any, y: Any) -> tuple[Any, Any]:
    """Rewrites `x**y` by taking exact square roots, so that `y` is whole if the power is."""
    for _ in range(_MOST_ROOTS):
        root = minimum(cast(elementwise("sqrt", maximum(x, 0)), i64), isqrt(i64.max))
        is_taken = (root * root == x) & (elementwise("floor", y) != y)
        x, y = where(is_taken, root, x), where(is_taken, y * 2.0, y)
    return x, y


def _integer_power(base: Any, exponent: Any) -> Any:
    """Exponentiation by squaring. A negative power is rounded toward zero."""
    is_negative, most = exponent < 0, 1 << (_EXPONENT_BITS - 1)
    count = where(is_negative | (exponent > most), most + (exponent & 1), exponent)
    square, result = where(is_negative, divide(symbolic(1), where(is_negative, base, 1)), base), 1
    for bit in range(_EXPONENT_BITS):
        if bit:
            # A square that is not needed must not overflow.
            square = where((count >> bit) > 0, square, 1) ** 2
        result = where((count >> bit) & 1, square, 1) * result
    return result


@Operator("Mod", unsupported=lambda node: ["doubles"] if node.types == ["double"] else [])
def modulo(node: Node, a: Operand, b: Operand) -> Any:
    is_truncated = node.choice("fmod", 0, 1)
    if node.dtype.is_float:
        return functions.float_remainder(a.wide, b.wide, is_floored=not is_truncated)
    if not is_truncated and b.values is not None and (b.values > 0).all():
        return a.array % b.array
    rest = remainder(a.array, b.array)
    if is_truncated:
        return rest
    return rest + where(sign(rest) * sign(b.array) < 0, b.array, 0)


@Operator("BitShift")
def shift(node: Node, x: Operand, by: Operand) -> Any:
    """Bits that leave the type are dropped, and a negative count shifts them all out."""
    bits = 64 if node.types[0] == "uint64" else (node.storage.high - node.storage.low).bit_length()
    is_within = (by.array >= 0) & (by.array < bits)
    count = where(is_within, by.array, bits - 1)
    if node.choice("direction", "LEFT", "RIGHT") == "RIGHT":
        return where(is_within | (x.array < 0), x.array >> count, 0)
    operands = (cast(part, i64 if x.dtype is i64 else i32).read() for part in (x.array, count))
    moved = Tile(current().builder.emit("map", *operands, fn="shl", wrap=True))
    return _low_bits(node, where(is_within, moved, 0))


@Operator("Cast", "converts", result_type=stated_type("to"))
@Operator("CastLike", "converts", reads=1)
def convert(node: Node, x: Operand, like: Operand | None = None) -> Any:
    storage, dtype, saturate = node.storage, node.dtype, node.attributes.get("saturate", 1)
    if storage.minifloat:
        mode = node.choice("round_mode", "up", "down", "nearest")
        return rounded_to(x.array, storage.minifloat, saturate, mode)
    if dtype is x.dtype and not storage.is_partial:
        return x
    if not dtype.is_integer:
        return cast(x.array, dtype, saturate=saturate and dtype.bits == 8)
    if not x.dtype.is_float:
        return _low_bits(node, x.array)
    whole = truncated(x.array)
    if not (storage.is_partial and dtype.bits == 8):
        return whole
    # In the high bits of its byte, a value overflows just when it does not fit its own type.
    spare = dtype.bits - (storage.high - storage.low).bit_length()
    what = f"a value for {node.types[0]}, moved to the high bits of its byte,"
    with current().at_full_width():
        moved = (whole * 2.0**spare).read()
    return Tile(current().builder.cast(moved, dtype, what=what)) >> spare


def _low_bits(node: Node, x: Symbolic) -> Any:
    """ONNX's cast between integers keeps the low bits."""
    storage, dtype = node.storage, node.dtype
    if node.types[0] == "uint64" or (storage.low <= x.dtype.min and x.dtype.max <= storage.high):
        return x
    if storage.is_partial:
        mask = storage.high - storage.low
        return (((cast(x, i64) & mask) - storage.low) & mask) + storage.low
    return low_bits(x, dtype)
