"""Operations that depend on the order along one axis: places of extremes, and running sums."""

from __future__ import annotations

from typing import Any

from augend.ir import Attrs, ScalarName
from augend.ir.sizes import is_dynamic, most
from augend.lang.arithmetic import as_dtype, cast, flag, symbolic, where
from augend.lang.arranging import arange, full, pad
from augend.lang.reductions import REDUCTIONS, axes_of, by_halves, new_name, summand
from augend.lang.trace import current, refusal
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import DTypeLike, f64, i32, i64
from augend.numerics.floats import computed_in
from augend.numerics.integers import next_power_of_two

_LONGEST_OPEN_AXIS = 1 << 16
"""A tile's running sum pads it by half the longest that its axis can be."""


def _line(x: Any, axis: Any, what: str) -> tuple[Symbolic, int]:
    """The array and one of its axes. With no axis, the array is flattened."""
    array = symbolic(x)
    if isinstance(axis, tuple | list):
        raise refusal(f"{what} takes one axis or None, not {axis!r}")
    if axis is None:
        return array.reshape(array.size), 0
    return array, axes_of(axis, array.ndim)[0]


def _place(fn: ScalarName, x: Any, axis: Any, keepdims: bool) -> Any:
    array, along = _line(x, axis, f"arg{fn}")
    count, best = array.shape[along], REDUCTIONS[fn](array, along, keepdims=True)
    is_best = (array == best) | (array != array) if array.dtype.is_float else array == best
    places = arange(count, None, 1, i32).reshape(count, *[1] * (array.ndim - along - 1))
    first = REDUCTIONS["min"](where(is_best, places, count - 1), along, keepdims=keepdims)
    is_spread = axis is None and flag(keepdims, "keepdims")
    return cast(first.reshape((1,) * symbolic(x).ndim) if is_spread else first, i32)


def argmax(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The first place of the largest element, or of a NaN, as in NumPy. It is an i32."""
    return _place("max", x, axis, keepdims)


def argmin(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The first place of the smallest element, or of a NaN, as in NumPy. It is an i32."""
    return _place("min", x, axis, keepdims)


def _by_doubling(x: Symbolic, axis: int) -> Any:
    """Running sums of a tile in log2(n) whole-tile additions: Hillis and Steele's scan."""
    count, before = x.shape[axis], (slice(None),) * axis
    for step in range((most(count) - 1).bit_length()):
        widths = [(1 << step if other == axis else 0, 0) for other in range(x.ndim)]
        padded = pad(x, widths, -0.0 if x.dtype.is_float else 0)  # Adding -0 changes nothing.
        with current().at_full_width():
            x = padded[*before, 1 << step :] + padded[*before, :count]
    return x


def _of_tile(x: Symbolic, axis: int) -> Any:
    terms = next_power_of_two(most(x.shape[axis]))
    if is_dynamic(x.shape[axis]) and terms > _LONGEST_OPEN_AXIS:
        raise refusal(
            f"cumsum takes a tile of at most {_LONGEST_OPEN_AXIS} elements along an axis whose "
            "size is known only at run time; give the ag.Dim a max, or work in ag.tiles"
        )
    if x.dtype.is_float:
        # The mark names the sums for the report, and is dropped before any code is made.
        name, dtype = new_name("cumsum"), computed_in(x.dtype)
        sums = _by_doubling(summand(x, name), axis).read()
        mark: Attrs = {"dtype": dtype, "result": dtype, "name": name, "axis": axis, "wide": True}
        return Tile(current().builder.emit("cast", sums, **mark))
    if x.dtype is i64:
        return by_halves(x, "", lambda half, _: _by_doubling(half, axis))
    is_small = i32.holds(x.dtype.min * terms, x.dtype.max * terms)
    return _by_doubling(cast(x, i32 if is_small else i64), axis)


def cumsum(x: Any, axis: Any = None, *, out_dtype: DTypeLike | None = None) -> Any:
    """Running sums, as in NumPy. Those of integers are exact i64, and of floats f32 or f64."""
    array, along = _line(x, axis, "cumsum")
    own = computed_in(array.dtype) if array.dtype.is_float else i64
    dtype = own if out_dtype is None else as_dtype(out_dtype)
    if 0 in array.shape:
        return full(array.shape, 0, dtype)
    if array.dtype.is_float and dtype is f64:
        array = cast(array, f64)
    if current().builder.level == "graph":
        from augend.lang.routines import scan  # Its range analysis would slow every start.

        return cast(scan(array, along, "add", result=dtype), dtype)
    return cast(_of_tile(array, along), dtype)
