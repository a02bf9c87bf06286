"""Lets a size from data broadcast when it turns out to be 1, which no caller could arrange."""

from __future__ import annotations

from collections.abc import Sequence

from augend.frontends.data_movement import around, positions, taken
from augend.frontends.importing import Operand, check_size
from augend.ir import Shape
from augend.ir.requirements import is_later
from augend.ir.sizes import least, most, smaller
from augend.lang.arithmetic import cast
from augend.numerics.dtypes import i32

BROADCASTING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Sum", "Mean", "Where"}
    | {"And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift"}
    | {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
)


def stretched(x: Operand, shapes: Sequence[Shape]) -> Operand:
    """Each axis from data that may be 1 gets the size that it meets."""
    for shape in shapes:
        for axis, size in zip(reversed(range(x.ndim)), reversed(shape), strict=False):
            if _may_stretch(x.shape[axis], size):
                x = _repeated(x, axis, size)
    return x


def _may_stretch(own: int, size: int) -> bool:
    """Of two sizes from data, only one like that of `x[:1]` is known to be the one that yields."""
    is_open = is_later(own) and least(own) <= 1 and most(size) != 1
    return is_open and (most(own) == 1 or not is_later(size))


def _repeated(x: Operand, axis: int, size: int) -> Operand:
    own = x.shape[axis]
    is_one = 2 * smaller(own, 1) - smaller(own, 2)  # As a size, whose check takes no region.
    check_size(own + (size - 1) * is_one, size, f"its size from data along axis {axis}")
    places = positions(1, 0, size) * cast(1 - is_one, i32)
    shape = *x.shape[:axis], size, *x.shape[axis + 1 :]
    return Operand(taken(around(x.array, axis), places).reshape(shape))
