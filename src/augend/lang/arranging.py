"""Operations that only place elements: padding, joining, counting, windows and lookups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from augend.errors import InputError
from augend.ir import Shape, Window
from augend.ir.type_rules import IllTyped, concat, tile
from augend.ir.window import Widths, padded_shape
from augend.lang.arithmetic import (
    as_dtype,
    cast,
    common_type,
    converted,
    known_values,
    limited,
    limited_where_used,
    require,
    symbolic,
)
from augend.lang.loop_indices import LoopIndex, as_int, is_integer
from augend.lang.reductions import axes_of
from augend.lang.sums import store
from augend.lang.trace import current, refusal, tracing
from augend.lang.values import Out, Symbolic, Tensor, Tile, is_number
from augend.numerics import dtypes
from augend.numerics.dtypes import Array, DTypeLike, boolean, f64, i32, i64
from augend.numerics.floats import rounded


def sizes_of(given: Any, count: int, what: str, least: int = 1) -> Shape:
    """Checks an argument that is `count` integers, or one integer that stands for all of them."""
    given = given.tolist() if hasattr(given, "tolist") else given
    listed = given if isinstance(given, tuple | list) else [given] * count
    sizes = tuple(as_int(n, what) for n in listed)
    if len(sizes) != count or min(sizes, default=least) < least:
        raise refusal(f"{what} is {given!r}; give one number or {count}, each at least {least}")
    return sizes


def widths_of(given: Any, rank: int) -> Widths:
    given = given.tolist() if hasattr(given, "tolist") else given
    listed = given if isinstance(given, tuple | list) else [given] * rank
    if len(listed) != rank:
        raise refusal(
            f"the widths are {given!r}; give a number or (before, after) for each of {rank} axes"
        )
    pairs = (sizes_of(pair, 2, "a width of padding", 0) for pair in listed)
    return tuple((before, after) for before, after in pairs)


def interior(padded: Out, widths: Widths) -> Out:
    pairs = zip(widths, padded.shape, strict=True)
    inside: Out = padded[tuple(slice(before, n - after) for (before, after), n in pairs)]
    return inside


def border(padded: Out, widths: Widths) -> Iterator[Out]:
    """The parts of a padded array that lie around its interior."""
    rest, everything = padded, (slice(None),) * padded.ndim
    for axis, ((before, after), n) in enumerate(zip(widths, padded.shape, strict=True)):
        yield from (rest[*everything[:axis], edge] for edge in (slice(before), slice(n - after, n)))
        rest = rest[*everything[:axis], before : n - after]


def pad(x: Any, widths: Any, value: Any = 0) -> Any:
    """`x` with `value` around it. `widths` has `(before, after)` for each axis."""
    builder, array = current().builder, symbolic(x)
    sizes, dtype = widths_of(widths, array.ndim), array.dtype
    if dtype is boolean and is_number(value) and value not in (0, 1):
        raise refusal(f"truth values are padded with True or False, not {value!r}")
    fill = (
        limited(value, dtype.min, dtype.max, "the value of the padding")
        if dtype.is_integer
        else Tile(converted(value if is_number(value) else symbolic(value), dtype))
    )
    if fill.size != 1:
        raise refusal(f"padding has one value, not an array of shape {fill.shape}")
    fill = cast(fill.reshape(()), dtype)
    if builder.level == "graph":
        if not any(map(any, sizes)):
            return array
        return Tile(builder.emit("pad", array.read(), fill.read(), widths=sizes))
    padded = Out(builder.emit("alloc", dtype=dtype, shape=padded_shape(array.shape, sizes)))
    for edge in border(padded, sizes):
        store(edge, fill)
    store(interior(padded, sizes), array)
    return Tensor(padded.buffer)


def spaced(x: Symbolic, filler: Symbolic, axis: int, pitch: int) -> Any:
    """The elements along one axis set `pitch` apart, with `filler` between them."""
    size, before = x.shape[axis], [slice(None)] * axis
    if size == 1 or pitch == 1:
        return x
    gaps = tuple((0, pitch - 1 if place == axis + 1 else 0) for place in range(x.ndim + 1))
    rows = pad(x[(*before, slice(None), None)], gaps, filler)
    joined = rows.reshape((*x.shape[:axis], size * pitch, *x.shape[axis + 1 :]))
    return joined[(*before, slice((size - 1) * pitch + 1))]


def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Any:
    builder, parts = current().builder, [symbolic(array) for array in arrays]
    if not parts or isinstance(axis, tuple | list):
        raise refusal("concatenate takes at least one array, and one axis or None")
    dtype = common_type(parts)
    parts = [part.reshape(-1) if axis is None else part for part in parts]
    parts = [part if part.dtype is dtype else cast(part, dtype) for part in parts]
    (along,) = axes_of(0 if axis is None else axis, parts[0].ndim)
    if len(parts) == 1:
        return parts[0]
    if builder.level == "graph":
        return Tile(builder.emit("concat", *(part.read() for part in parts), axis=along))
    try:
        shape = concat({"axis": along}, *(tile(dtype, part.shape) for part in parts)).shape
    except IllTyped as problem:
        raise refusal(str(problem)) from None
    joined, start = Out(builder.emit("alloc", dtype=dtype, shape=shape)), 0
    for part in parts:
        store(joined[*[slice(None)] * along, start : (start := start + part.shape[along])], part)
    return Tensor(joined.buffer)


def counted(start: Any, stop: Any, step: Any, dtype: DTypeLike | None) -> Array:
    """NumPy's `arange`, except that whole numbers are i32 if they fit, and never wrap."""
    trace = tracing()
    error = refusal if trace else InputError
    given = (0, start, step) if stop is None else (start, stop, step)
    is_whole = all(isinstance(n, int | np.integer) for n in given)
    if not all(isinstance(n, int | float | np.integer | np.floating) for n in given) or not step:
        raise error(f"arange takes numbers, and a step that is not zero, not {given}")
    if is_whole and not i64.holds(min(map(int, given)), max(map(int, given))):
        raise error(f"arange{given} does not fit i64; give floats")
    try:
        values = np.arange(*given, dtype=np.int64 if is_whole else np.float64)
    except (ValueError, OverflowError, MemoryError):
        raise error(f"arange{given} is too long; give a larger step") from None
    ends = (values.min(initial=0).item(), values.max(initial=0).item())
    own = (i32 if i32.holds(*ends) else i64) if is_whole else f64
    wanted = own if dtype is None else as_dtype(dtype) if trace else dtypes.as_dtype(dtype)
    if wanted.is_float:
        return rounded(values, wanted)
    if (values % 1).any() or not wanted.holds(*ends):
        raise error(f"arange{given} has values that are not of {wanted}; give another dtype")
    return values.astype(wanted.numpy)


def arange(start: Any, stop: Any, step: Any, dtype: DTypeLike | None) -> Any:
    """In a kernel `start` may be a loop index. It is added at run time, so no loop is split."""
    start, stop = (0, start) if stop is None else (start, stop)
    if not (isinstance(start, LoopIndex) and is_integer(stop) and is_integer(step)):
        start, stop, step = (int(n) if isinstance(n, LoopIndex) else n for n in (start, stop, step))
        return symbolic(counted(start, stop, step, dtype))
    values = symbolic(counted(0, int(stop - start), int(step), None)) + start
    return values if dtype is None else cast(values, dtype)


def windows(x: Any, sizes: Any, strides: Any = 1, dilations: Any = 1) -> Any:
    """The axes of `x` twice: for each place of a sliding box, and within the box."""
    array = symbolic(x)
    given = {"a window's size": sizes, "a stride": strides, "a dilation": dilations}
    steps = (sizes_of(value, array.ndim, what) for what, value in given.items())
    return array.view(Window.sliding(array.shape, *steps))


def gather(table: Any, indices: Any) -> Any:
    """`table[indices]` for a table of one axis. An index that is outside it is an error."""
    builder, entries = current().builder, symbolic(table)
    if entries.shape == (0,) and (empty := symbolic(indices)).size == 0:
        return Tile(builder.const(0, entries.dtype, empty.shape))
    if entries.ndim != 1 or not 0 < entries.size <= i32.max:
        raise refusal(
            f"a table has one axis and 1 to {i32.max} elements, but this has shape {entries.shape}"
        )
    limits = 0, entries.size - 1, "an index into the table"
    if known_values(indices) is None:
        places = builder.cast(require(symbolic(indices).read(), *limits), i32)
    else:
        places = builder.cast(limited_where_used(indices, *limits).value, i32)
    return Tile(builder.emit("gather", entries.read(), places))
