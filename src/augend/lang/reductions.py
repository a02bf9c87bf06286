"""Sums, means and extremes, with NumPy's rules for axes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from augend.ir import Attrs, ScalarName, Shape
from augend.ir.attributes import SumKind
from augend.ir.expressions import slides
from augend.ir.requirements import at_most
from augend.ir.sizes import most
from augend.lang.arithmetic import as_dtype, cast, flag, symbolic
from augend.lang.loop_indices import is_integer
from augend.lang.trace import current, refusal
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import DType, DTypeLike, boolean, f64, i64, u8
from augend.numerics.floats import computed_in


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    given = range(rank) if axis is None else axis if isinstance(axis, tuple | list) else (axis,)
    if not all(is_integer(n) and not isinstance(n, bool) and -rank <= n < rank for n in given):
        raise refusal(
            f"axis is {axis!r}, but the array has {rank} axes; give whole numbers below that"
        )
    axes = sorted({int(n) % rank for n in given})
    if len(axes) < len(given):
        raise refusal(f"axis {axis!r} names an axis twice")
    return tuple(axes)


def new_name(what: str) -> str:
    trace = current()
    if trace.builder.level == "graph":
        return trace.builder.unique(what, "accumulator")
    return trace.name_of_sum(what, what)


def new_names(what: str, count: int) -> tuple[str, ...]:
    return tuple(new_name(what) for _ in range(count))


def summand(x: Symbolic, name: str) -> Symbolic:
    """Widens a float for the sum `name`, with a marked cast that `promote_sums` looks for."""
    trace = current()
    if trace.layer:
        return x  # This is a library kernel, and the graph's mark was already acted on.
    return Tile(trace.builder.emit("cast", x.read(), dtype=computed_in(x.dtype), summed=name))


def _described(fn: ScalarName, name: str, what: SumKind, result: DType | None) -> Attrs:
    attrs: Attrs = {"fn": fn, "name": name, "result": result}
    return attrs | {"what": what} if fn == "add" else attrs


def reduced(
    x: Symbolic,
    fn: ScalarName,
    axes: tuple[int, ...],
    name: str,
    what: SumKind = "sum",
    result: DType | None = None,
) -> Symbolic:
    """In the type of `x`, with the axes kept. A float sum is rounded to `result` later."""
    builder, attrs = current().builder, _described(fn, name, what, result)
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    if builder.level == "graph":
        return Tile(builder.emit("reduce", x.read(), **(attrs | {"axes": axes})))
    # A tile is folded as a matrix.
    others = [axis for axis in range(x.ndim) if axis not in axes]
    is_along_rows = x.ndim - 1 in axes or not axes
    if not is_along_rows and x.ndim > 2 and slides(x.read()):
        folded = along_stack(x.transpose((*axes, *others)), fn, len(axes), name, what, result)
        kept: Symbolic = folded[tuple(None if a in axes else slice(None) for a in range(x.ndim))]
        return kept
    sizes = prod(x.shape[axis] for axis in axes), prod(shape)
    matrix = x.transpose((*others, *axes) if is_along_rows else (*axes, *others))
    matrix = matrix.reshape(sizes[::-1] if is_along_rows else sizes)
    attrs |= {"axes": (int(is_along_rows),), "at_once": True}
    lines: Symbolic = Tile(builder.emit("reduce", matrix.read(), **attrs)).reshape(shape)
    return lines


def along_stack(
    x: Symbolic, fn: ScalarName, rank: int, name: str, what: SumKind, result: DType | None = None
) -> Symbolic:
    """Folds the first `rank` axes in order, and drops them."""
    attrs = _described(fn, name, what, result) | {"axes": tuple(range(rank)), "at_once": True}
    value = current().builder.emit("reduce", x.read(), **attrs)
    folded: Symbolic = Tile(value)[(0,) * rank]
    return folded


def _total(x: Symbolic, axes: tuple[int, ...], what: SumKind, result: DType) -> Any:
    name = new_name(what)
    if x.dtype.is_float:
        terms = cast(summand(x, name), f64) if result is f64 else summand(x, name)
        return reduced(terms, "add", axes, name, what=what, result=result)
    if x.dtype is not i64 or current().layer:
        return reduced(cast(x, i64), "add", axes, name, what=what)
    return by_halves(x, name, lambda half, own: reduced(half, "add", axes, own, what=what), result)


def by_halves(
    x: Symbolic, name: str, summed: Callable[[Symbolic, str], Any], result: DType | None = None
) -> Any:
    """Sums i64 as two 32-bit halves, so that only a total that does not fit is an error.

    If `result` is f64, the total need not fit i64.
    """
    high, low = summed(x >> 32, f"{name}.high"), summed(x & 0xFFFFFFFF, f"{name}.low")
    high, low = high + (low >> 32), low & 0xFFFFFFFF
    return cast(high, f64) * 2.0**32 + low if result is f64 else (high << 32) | low


def _finished(x: Any, shape: Shape, axes: tuple[int, ...], keepdims: bool, dtype: DType) -> Any:
    kept = tuple(n for axis, n in enumerate(shape) if axis not in axes)
    return cast(x if flag(keepdims, "keepdims") else x.reshape(kept), dtype)


def sum(
    x: Any, axis: Any = None, *, keepdims: bool = False, out_dtype: DTypeLike | None = None
) -> Any:
    """As in NumPy. Integers are summed exactly in i64, and floats in f32 or f64."""
    array = symbolic(x)
    axes, own = axes_of(axis, array.ndim), computed_in(array.dtype) if array.dtype.is_float else i64
    dtype = own if out_dtype is None else as_dtype(out_dtype)
    return _finished(_total(array, axes, "sum", dtype), array.shape, axes, keepdims, dtype)


def mean(
    x: Any, axis: Any = None, *, keepdims: bool = False, out_dtype: DTypeLike | None = None
) -> Any:
    """As in NumPy. Floats up to f32 give f32, and others f64."""
    array = symbolic(x)
    axes, own = axes_of(axis, array.ndim), computed_in(array.dtype) if array.dtype.is_float else f64
    dtype = own if out_dtype is None else as_dtype(out_dtype)
    own = f64 if dtype is f64 else own
    total = cast(_total(array, axes, "mean", dtype if array.dtype.is_float else own), own)
    with current().at_full_width():
        average = total / prod(array.shape[axis] for axis in axes)
    return _finished(average, array.shape, axes, keepdims, dtype)


def _extreme(
    fn: ScalarName,
    x: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    out_dtype: DTypeLike | None = None,
    may_vary: bool = False,
) -> Any:
    """If it `may_vary`, as a kernel's tile may, an array can turn out to be empty as the program
    runs. It then gives the end of its type's range."""
    array = symbolic(x)
    if isinstance(axis, Symbolic | float):
        raise refusal(f"ag.{fn} reduces along an axis; for two operands, use ag.{fn}imum")
    axes, may_vary = axes_of(axis, array.ndim), may_vary or current().builder.level != "graph"
    sizes = (most(array.shape[axis]) if may_vary else array.shape[axis] for axis in axes)
    if not all(at_most(1, size) for size in sizes):
        raise refusal(f"an empty array has no {fn}; leave out the empty axes")
    wide = cast(array, u8 if array.dtype is boolean else computed_in(array.dtype))
    dtype = array.dtype if out_dtype is None else as_dtype(out_dtype)
    return _finished(reduced(wide, fn, axes, fn), array.shape, axes, keepdims, dtype)


max, min = partial(_extreme, "max"), partial(_extreme, "min")
REDUCTIONS: dict[str, Callable[..., Any]] = {"add": sum, "max": max, "min": min}
"""The operation for each `fn` that a `reduce` op may have."""
