"""The table of operators. A new one is a row here, its rule, and its attributes in the reader."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

from augend.frontends import functions, powers
from augend.frontends.importing import Operand
from augend.frontends.tosa.operators import data, elementwise, integers, sums
from augend.frontends.tosa.operators.elementwise import plain
from augend.ir import Elementwise
from augend.lang.arithmetic import inverse_root, sigmoid, where
from augend.lang.values import Symbolic

_BIT_FUNCTIONS: dict[str, Elementwise] = {"AND": "and", "OR": "or", "XOR": "xor", "NOT": "invert"}


class Operator(NamedTuple):
    emit: Callable[..., Operand | Symbolic]
    """Takes the node and an Operand for each input; checks the node, and gives its result,
    perhaps in a wider type."""
    signatures: tuple[str, ...]
    """All the input and output types that TOSA allows, among those that can be imported."""


def _each(pattern: str, *types: str) -> tuple[str, ...]:
    return tuple(pattern.replace("T", name) for name in types)


_INTEGERS = ("i8", "i16", "i32")
_FLOATS = ("f16", "bf16", "f32")
_SMALL = ("i8", "i16", *_FLOATS)
_WIDE = ("i32", *_FLOATS)
_NUMBERS = (*_INTEGERS, *_FLOATS)
_ALL = ("bool", *_NUMBERS)

_UNARY, _BINARY = partial(_each, "T -> T"), partial(_each, "T T -> T")
_COMPARISON = _each("T T -> bool", *_WIDE)
_CONVOLUTION = ("i8 i8 i32 i8 i8 -> i32", *_each("T T T T T -> T", *_FLOATS))
_CASTS = tuple(
    signature
    for one, others in (
        ("bool", _INTEGERS),
        *((name, _NUMBERS[place + 1 :]) for place, name in enumerate(_INTEGERS)),
        ("f32", ("f16", "bf16")),
    )
    for signature in (*_each(f"{one} -> T", *others), *_each(f"T -> {one}", *others))
)
_RESCALES = tuple(
    f"{source} {multiplier} i8 {source} {result} -> {result}"
    for source, multiplier, result in product(_INTEGERS, ("i32", "i16"), _INTEGERS)
)

OPERATORS = {
    "CONST": Operator(data.constant, _each("-> T", *_ALL)),
    "CONST_SHAPE": Operator(data.constant, ("-> shape",)),
    "IDENTITY": Operator(data.identity, _UNARY(*_ALL)),
    "RESHAPE": Operator(data.reshape, _each("T shape -> T", *_ALL)),
    "SLICE": Operator(data.slice_, _each("T shape shape -> T", *_ALL)),
    "PAD": Operator(data.pad, _each("T shape T -> T", *_ALL)),
    "CONCAT": Operator(data.concat, _UNARY(*_ALL)),
    "TRANSPOSE": Operator(data.transpose, _UNARY(*_ALL)),
    "REVERSE": Operator(data.reverse, _UNARY(*_ALL)),
    "TILE": Operator(data.tile, _each("T shape -> T", *_ALL)),
    "GATHER": Operator(data.gather, _each("T i32 -> T", *_ALL)),
    "MATMUL": Operator(
        sums.matmul,
        ("i8 i8 i8 i8 -> i32", "f16 f16 f16 f16 -> f16", *_each("T T T T -> f32", *_FLOATS)),
    ),
    "CONV2D": Operator(sums.convolution, _CONVOLUTION),
    "CONV3D": Operator(sums.convolution, _CONVOLUTION),
    "DEPTHWISE_CONV2D": Operator(sums.depthwise, _CONVOLUTION),
    "TRANSPOSE_CONV2D": Operator(sums.transposed, _CONVOLUTION),
    "AVG_POOL2D": Operator(sums.average_pool, _each("T T T -> T", *_SMALL)),
    "MAX_POOL2D": Operator(sums.max_pool, _UNARY(*_SMALL)),
    "REDUCE_SUM": Operator(sums.total, _UNARY(*_WIDE)),
    "REDUCE_MAX": Operator(partial(sums.extreme, "max"), _UNARY(*_NUMBERS)),
    "REDUCE_MIN": Operator(partial(sums.extreme, "min"), _UNARY(*_NUMBERS)),
    "REDUCE_ANY": Operator(partial(sums.extreme, "max"), _UNARY("bool")),
    "REDUCE_ALL": Operator(partial(sums.extreme, "min"), _UNARY("bool")),
    "ARGMAX": Operator(sums.argmax, _each("T -> i32", *_SMALL)),
    "RESCALE": Operator(integers.rescale, _RESCALES),
    "CAST": Operator(elementwise.convert, _CASTS),
    "CLAMP": Operator(elementwise.clamp, _UNARY(*_SMALL)),
    "ADD": Operator(plain("add"), _BINARY(*_WIDE)),
    "SUB": Operator(plain("sub"), _BINARY(*_WIDE)),
    "MUL": Operator(
        integers.multiply, (*_each("T T i8 -> i32", *_INTEGERS), *_each("T T i8 -> T", *_FLOATS))
    ),
    "INTDIV": Operator(plain(functions.divide), _BINARY("i32")),
    "ABS": Operator(plain("abs"), _UNARY(*_WIDE)),
    "NEGATE": Operator(elementwise.negate, _each("T T T -> T", *_NUMBERS)),
    "MAXIMUM": Operator(partial(elementwise.extreme, "max"), _BINARY(*_WIDE)),
    "MINIMUM": Operator(partial(elementwise.extreme, "min"), _BINARY(*_WIDE)),
    "EQUAL": Operator(plain(operator.eq), _COMPARISON),
    "GREATER": Operator(plain(operator.gt), _COMPARISON),
    "GREATER_EQUAL": Operator(plain(operator.ge), _COMPARISON),
    "SELECT": Operator(plain(where), _each("bool T T -> T", *_ALL)),
    **{
        f"{kind}_{name}": Operator(plain(fn), (_UNARY if name == "NOT" else _BINARY)(*types))
        for kind, types in (("BITWISE", _INTEGERS), ("LOGICAL", ("bool",)))
        for name, fn in _BIT_FUNCTIONS.items()
    },
    "LOGICAL_LEFT_SHIFT": Operator(integers.shift_left, _BINARY(*_INTEGERS)),
    "LOGICAL_RIGHT_SHIFT": Operator(integers.shift_right_unsigned, _BINARY(*_INTEGERS)),
    "ARITHMETIC_RIGHT_SHIFT": Operator(integers.shift_right, _BINARY(*_INTEGERS)),
    "CLZ": Operator(plain(integers.leading_zeros), _UNARY("i32")),
    "TABLE": Operator(integers.table, ("i8 i8 -> i8", "i16 i16 -> i32")),
    "CEIL": Operator(plain(functions.ceil), _UNARY(*_FLOATS)),
    "FLOOR": Operator(plain("floor"), _UNARY(*_FLOATS)),
    "EXP": Operator(plain("exp"), _UNARY(*_FLOATS)),
    "LOG": Operator(plain("log"), _UNARY(*_FLOATS)),
    "POW": Operator(plain(powers.power), _BINARY(*_FLOATS)),
    "RECIPROCAL": Operator(plain(partial(operator.truediv, 1.0)), _UNARY(*_FLOATS)),
    "RSQRT": Operator(plain(inverse_root), _UNARY(*_FLOATS)),
    "SIGMOID": Operator(plain(sigmoid), _UNARY(*_FLOATS)),
    "TANH": Operator(plain("tanh"), _UNARY(*_FLOATS)),
}
