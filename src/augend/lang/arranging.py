"""Operations that only place elements: padding, joining, counting, windows and lookups."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from augend.errors import InputError
from augend.ir import ZERO, Index, Shape, Span, Window
from augend.ir.requirements import at_most
from augend.ir.sizes import is_dynamic, larger
from augend.ir.type_rules import IllTyped, concat, tile
from augend.ir.window import Widths, broadcasts_to, padded_shape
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
from augend.lang.loop_indices import LoopIndex, as_extent, as_index, as_int, from_index, is_integer
from augend.lang.reductions import axes_of
from augend.lang.runtime_integers import has_symbols
from augend.lang.sums import scratch, store, stored_as, unfilled
from augend.lang.trace import current, refusal, tracing
from augend.lang.values import Out, Symbolic, Tensor, Tile, is_number
from augend.numerics import dtypes
from augend.numerics.dtypes import Array, DType, DTypeLike, boolean, f32, f64, i32, i64
from augend.numerics.floats import rounded


def sizes_of(given: Any, count: int, what: str, least: int = 1) -> Shape:
    """Checks an argument that is `count` integers, or one integer that stands for all of them."""
    given = given.tolist() if hasattr(given, "tolist") else given
    listed = given if isinstance(given, tuple | list) else [given] * count
    sizes = tuple(as_extent(n, what) for n in listed)
    if len(sizes) != count or not all(at_most(least, n) for n in sizes):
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


def _written_in_parts(shape: Shape, dtype: DType) -> Out:
    """Only without symbols can the parts be shown to fill a buffer. With them it starts as 0."""
    if has_symbols():
        return scratch(shape, dtype)
    return Out(current().builder.emit("alloc", dtype=dtype, shape=shape))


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
    padded = _written_in_parts(padded_shape(array.shape, sizes), dtype)
    for edge in border(padded, sizes):
        store(edge, fill)
    store(interior(padded, sizes), array)
    return Tensor(padded.buffer)


def interleaved(x: Symbolic, filler: Symbolic, axis: int, pitch: int) -> Any:
    """The elements along one axis set `pitch` apart, with `filler` after each."""
    if pitch == 1:
        return x
    gaps = tuple((0, pitch - 1 if place == axis + 1 else 0) for place in range(x.ndim + 1))
    rows = pad(x[*[slice(None)] * (axis + 1), None], gaps, filler)
    return rows.reshape((*x.shape[:axis], x.shape[axis] * pitch, *x.shape[axis + 1 :]))


def spaced(x: Symbolic, filler: Symbolic, axis: int, pitch: int) -> Any:
    """The same, with `filler` only between them."""
    if (size := x.shape[axis]) == 1 or pitch == 1:
        return x
    kept = slice(larger((size - 1) * pitch + 1, 0))
    return interleaved(x, filler, axis, pitch)[*[slice(None)] * axis, kept]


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
    joined, start = _written_in_parts(shape, dtype), 0
    for part in parts:
        store(joined[*[slice(None)] * along, start : (start := start + part.shape[along])], part)
    return Tensor(joined.buffer)


def full(shape: Any, value: Any, dtype: DTypeLike | None = None) -> Any:
    """`value`, broadcast to `shape`. Without a `dtype`, a Python float is f32."""
    listed = shape.tolist() if hasattr(shape, "tolist") else shape
    sizes = sizes_of(listed, len(listed) if isinstance(listed, tuple | list) else 1, "the shape", 0)
    fill = symbolic(value)
    own = f32 if is_number(value) and fill.dtype is f64 else fill.dtype
    wanted = own if dtype is None else as_dtype(dtype)
    if wanted.is_integer and is_number(value) and fill.dtype.is_integer:
        fill = limited(value, wanted.min, wanted.max, "the value")
    if not broadcasts_to(fill.shape, sizes):
        raise refusal(f"the value has shape {fill.shape}, which does not broadcast to {sizes}")
    return Tile(stored_as(fill, wanted).broadcast(sizes).read())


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
    if any(
        isinstance(n, Symbolic) or (is_integer(n) and as_index(n).is_dynamic) for n in (start, stop)
    ):
        return _dynamic_range(as_index(start), as_index(stop), as_int(step, "the step"), dtype)
    if not (isinstance(start, LoopIndex) and is_integer(stop) and is_integer(step)):
        start, stop, step = (int(n) if isinstance(n, LoopIndex) else n for n in (start, stop, step))
        return symbolic(counted(start, stop, step, dtype))
    values = symbolic(counted(0, int(stop - start), int(step), None)) + start
    return values if dtype is None else cast(values, dtype)


def _dynamic_range(start: Index, stop: Index, step: int, dtype: DTypeLike | None) -> Any:
    trace = current()
    if not step:
        raise refusal("the step of arange cannot be zero")
    distance = (stop - start) * (1 if step > 0 else -1)
    count = larger(as_extent(from_index((distance + abs(step) - 1) // abs(step)), "a length"), 0)
    own = common_type([from_index(start), from_index(stop)])
    if not is_dynamic(count):
        steps = symbolic(counted(count, None, 1, own))
    elif trace.builder.level == "graph":
        steps = Tile(trace.builder.emit("arange", dtype=own, shape=(count,)))
    else:
        steps = count_into(scratch((count,), own))
    values = steps if (start, step) == (ZERO, 1) else steps * step + from_index(start)
    return values if dtype is None else cast(values, dtype)


def _each_row(count: int, body: Callable[[Any], None]) -> None:
    builder = current().builder
    span = Span.of(builder.index_name("at"), 0, count)
    builder.loop([span], (), lambda _: body(from_index(Index.of(span.name))))


def count_into(line: Out) -> Symbolic:
    """Writes 0, 1, 2 and so on."""
    _each_row(line.shape[0], lambda at: store(line[at], at))
    return Tensor(line.buffer)


def windows(x: Any, sizes: Any, strides: Any = 1, dilations: Any = 1) -> Any:
    """The axes of `x` twice: for each place of a sliding box, and within the box."""
    array = symbolic(x)
    given = {"a window's size": sizes, "a stride": strides, "a dilation": dilations}
    steps = (sizes_of(value, array.ndim, what) for what, value in given.items())
    return array.view(Window.sliding(array.shape, *steps))


def gather(table: Any, indices: Any) -> Any:
    """`table[indices]`: elements, or whole rows. An index that is outside the table is an error."""
    builder, entries = current().builder, symbolic(table)
    if entries.ndim > 1:
        return _gather_rows(entries, symbolic(indices))
    if entries.shape == (0,) and (empty := symbolic(indices)).size == 0:
        return Tile(builder.const(0, entries.dtype, empty.shape))
    size = entries.size
    if not entries.ndim or not (is_dynamic(size) or 0 < size <= i32.max):
        raise refusal(
            f"a table has 1 to {i32.max} elements or rows, but this has shape {entries.shape}"
        )
    limits = 0, size - 1, "an index into the table"
    if known_values(indices) is None or is_dynamic(size):
        places = builder.cast(require(symbolic(indices).read(), *limits), i32)
    else:
        places = builder.cast(limited_where_used(indices, *limits).value, i32)
    return Tile(builder.emit("gather", entries.read(), places))


def _gather_rows(table: Symbolic, indices: Symbolic) -> Any:
    (count, *row), builder = table.shape, current().builder
    if not indices.dtype.is_integer or count == 0 != indices.size:
        raise refusal(f"{indices.dtype} indices pick no rows of a table of shape {table.shape}")
    if 0 in (*indices.shape, *row):
        return Tile(builder.const(0, table.dtype, (*indices.shape, *row)))
    places = indices.reshape(indices.size)
    if builder.level == "graph":
        starts = Tile(require(places.read(), 0, count - 1, "an index into the table")) * prod(row)
        rows = gather(table.reshape(table.size), starts[:, None] + arange(prod(row), None, 1, None))
    else:
        rows = _written_in_parts((indices.size, *row), table.dtype)
        _each_row(indices.size, lambda at: store(rows[at], table[places[at]]))
        rows = Tensor(rows.buffer)
    return rows.reshape(*indices.shape, *row)


def put(owner: Any, key: Any, value: Any) -> None:
    """`owner[key] = value`, where the key may be an array of integers."""
    if isinstance(owner, Out) and isinstance(key, Symbolic) and key.shape and key.dtype.is_integer:
        _put_rows(owner, key, value)
    else:
        owner[key] = value


def _put_rows(table: Out, indices: Symbolic, value: Any) -> None:
    """A row at a time. Of two rows for one place, the later stays."""

    def as_it_is_now(array: Symbolic) -> Symbolic:
        is_safe = isinstance(array, Tensor) and array.buffer is not table.buffer
        return array if is_safe else Tile(array.read())

    shape = (*indices.shape, *table.shape[1:])
    if not (isinstance(value, Symbolic) and value.shape == shape):
        store(spread := unfilled(shape, table.dtype), value)
        value = spread
    places = as_it_is_now(indices).reshape(indices.size)
    rows = as_it_is_now(value).reshape(indices.size, *table.shape[1:])
    _each_row(indices.size, lambda at: store(table[places[at]], rows[at]))
