"""Running sums, scatters and sorts of whole arrays: from any shape and type to the ops."""

from __future__ import annotations

from math import prod
from typing import Any, Unpack

from augend.analysis.ranges import hull_in
from augend.ir import Attrs, ScalarName
from augend.ir.sizes import most, smaller
from augend.lang.arithmetic import cast, maximum, minimum, where
from augend.lang.arranging import arange
from augend.lang.reductions import by_halves, new_name, summand
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import DType, i32, i64
from augend.numerics.floats import computed_in


def _wide(x: Symbolic) -> Any:
    is_short = x.dtype.bits < 32
    return cast(x, computed_in(x.dtype) if x.dtype.is_float else i32 if is_short else x.dtype)


def _terms(x: Symbolic, fn: ScalarName, name: str, result: DType | None) -> tuple[Symbolic, Attrs]:
    if fn != "add" or not x.dtype.is_float:
        return _wide(x), {"fn": fn}
    name = new_name(name)
    return summand(x, name), {"fn": fn, "name": name, "result": result}


def _scanned(x: Symbolic, axis: int, /, **attrs: Unpack[Attrs]) -> Any:
    lines = x.reshape(prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :]))
    return Tile(current().builder.emit("scan", lines.read(), **attrs)).reshape(x.shape)


def _exact_sums(x: Symbolic, axis: int) -> Any:
    """In a type that is proved to hold them, or else in halves, so only a total can fail."""
    count, hull = most(x.shape[axis]), hull_in(current().builder.finish(), x.read())
    low, high = min(hull[0], 0) * count, max(hull[1], 0) * count
    if not i64.holds(low, high) and count <= i32.max:
        return by_halves(x, "", lambda half, _: _exact_sums(half, axis))
    dtype, is_proved = i32 if i32.holds(low, high) else i64, i64.holds(low, high)
    sums = _scanned(cast(x, dtype), axis, fn="add", wrap=is_proved)
    # The limits change no value, but pass the proof on to what follows.
    return minimum(maximum(sums, low), high) if is_proved else sums


def scan(
    x: Symbolic, axis: int, fn: ScalarName, name: str = "cumsum", result: DType | None = None
) -> Any:
    """Running results, in at least 32 bits. A float sum is rounded to `result` later."""
    if fn == "add" and not x.dtype.is_float:
        return _exact_sums(x, axis)
    terms, attrs = _terms(x, fn, name, result)
    return _scanned(terms, axis, **attrs)


def scan_logarithms(x: Symbolic, axis: int) -> Any:
    """`log(cumsum(exp(x)))`, which does not overflow."""
    return _scanned(_wide(x), axis, fn="add", logarithmic=True)


def scatter(
    x: Symbolic,
    places: Symbolic,
    updates: Symbolic,
    fn: ScalarName | None = None,
    name: str = "scatter",
    result: DType | None = None,
) -> Any:
    """`x` with `updates` at these places along its first axis. A place outside it is skipped.

    With `fn`, they are combined in order, and in at least 32 bits.
    """
    attrs: Attrs = {}
    if fn:
        x, (updates, attrs) = _wide(x), _terms(updates, fn, name, result)
    width, count = prod(x.shape[1:]), places.size
    operands = (
        x.reshape(x.shape[0], width),
        cast(places, i32).reshape(count),
        (updates if fn else cast(updates, x.dtype)).reshape(count, width),
    )
    value = current().builder.emit("scatter", *(each.read() for each in operands), **attrs)
    return Tile(value).reshape(x.shape)


def argsort(keys: Symbolic, count: int | None = None, descending: bool = False) -> Any:
    """The first `count` places of the stable order along the last axis. NaN is the largest."""
    *lead, length = keys.shape
    count = length if count is None else smaller(count, length)
    rows = _wide(keys).reshape(prod(lead), length).read()
    order = current().builder.emit(
        "argsort", rows, shape=(prod(lead), count), descending=descending
    )
    return Tile(order).reshape(*lead, count)


def places_of_true(mask: Symbolic) -> Any:
    """The places in a line of truth values that are true, in order, and then its length."""
    (length,) = mask.shape
    # The others go to a spare slot, since dropping them would take a branch that is hard to guess.
    slots, empty = where(mask, scan(mask, 0, "add") - 1, length), cast(length, i32)
    return scatter(empty.broadcast((length + 1,)), slots, arange(length, None, 1, i32))[:length]
