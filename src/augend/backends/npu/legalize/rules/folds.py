"""Reductions along an axis, and reads from a small table."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from augend.backends.npu.legalize.emitter import Emitter, rule
from augend.backends.npu.legalize.rules.wide import digits
from augend.backends.npu.legalize.terms import Term, Unreachable, need, types_holding
from augend.ir import Shape
from augend.numerics.dtypes import DType, f32, i32
from augend.numerics.floats import FORMATS


def _limits(start: Term, terms: Term, fn: str, count: int) -> tuple[int, int]:
    """Those of every partial result."""
    if fn != "add":
        return min(start.low, terms.low), max(start.high, terms.high)
    return (
        min(start.low, 0) + count * min(terms.low, 0),
        max(start.high, 0) + count * max(terms.high, 0),
    )


def _folds(source: DType, dtype: DType) -> bool:
    return source is dtype is f32 or (source.is_integer and dtype.is_integer)


def _listed(
    e: Emitter, start: Term, terms: Term, types: tuple[DType, DType], **options: Any
) -> Term:
    """One fold, of terms of the first type into the second. It may `wrap`."""
    (source, dtype), fn, columns = types, options["fn"], options["columns"]
    name = f"fold {fn}" + " columns" * columns + f" to {dtype}" * (source is not dtype)
    entry = e.entry(name, source, terms, overflows=("wraps",) * options.get("wrap", False))
    if entry is None:
        raise Unreachable
    attrs = {"shape": options["shape"], "columns": columns, "fn": None if fn == "add" else fn}
    return e.term(
        e.instruction(entry, source, [e.held(start, dtype), e.held(terms, source)], **attrs)
    )


def _largest(e: Emitter, terms: Term, **options: Any) -> Term:
    """Of integers that may be too long for f32: the largest leading part, and then the largest last
    digit among the terms that have it."""
    if terms.fits(f32):
        return e("fold", terms.low, terms, **options)
    width = FORMATS[f32].fraction_bits - 1
    leading = terms >> width
    best = _largest(e, leading, **options)
    last = e("where", e("eq", leading, best), terms & (1 << width) - 1, 0)
    return ((best << width) + e("fold", 0, last, **options)).within(terms.low, terms.high)


@rule("fold")
def _of_integers(
    e: Emitter, start: Term, terms: Term, fn: str, columns: bool, shape: Shape, dtype: DType
) -> Term:
    """The result is exact, or else has the right low bits for `dtype`."""
    options = {"fn": fn, "columns": columns, "shape": shape}
    count = shape[not columns]
    if fn != "add" and start.number == (dtype.min if fn == "max" else dtype.max):
        start = e.constant(terms.low if fn == "max" else terms.high)
    low, high = _limits(start, terms, fn, count)

    def into(types: tuple[DType, DType], wrap: bool) -> Term:
        node = _listed(e, start, terms, types, **options, wrap=wrap).nodes[types[1]]
        return e.term(node) if wrap else e.term(node, low, high)

    totals = [(t, False) for t in types_holding(low, high)]
    if fn == "add" and not dtype.holds(low, high):
        totals += [(t, True) for t in e.catalogue.types if t.is_integer and t.bits >= dtype.bits]
    pairs = [((s, t), wrap) for s in terms.types for t, wrap in totals if start.fits(t)]
    with suppress(Unreachable):
        return e.cheapest(partial(into, types, wrap) for types, wrap in pairs if _folds(*types))
    if fn == "min":
        negated = e("fold", -start, -terms, **options | {"fn": "max"}, dtype=dtype)
        return -negated.within(-high, -low)
    if fn == "max":
        need(count)
        return e("max", start, _largest(e, terms, **options, dtype=dtype))
    if start.number != 0:
        return start + e("fold", 0, terms, **options, dtype=dtype)
    # Digits that are short enough for f32 to add exactly.
    width = FORMATS[f32].fraction_bits + 1 - count.bit_length()
    need(0 < width < terms.bits)
    total = e.constant(0)
    for digit, at in digits(terms, width):
        total += e("fold", 0, digit, **options, dtype=i32) << at
    return total


@rule("fold", floats=True)
def _of_floats(
    e: Emitter, start: Term, terms: Term, fn: str, columns: bool, shape: Shape, dtype: DType
) -> Term:
    options = {"fn": fn, "columns": columns, "shape": shape}
    with suppress(Unreachable):
        return _listed(e, start, terms, (dtype, dtype), **options)
    need(fn != "add" and dtype is f32)
    if fn == "min":
        with suppress(Unreachable):
            return -_listed(e, -start, -terms, (dtype, dtype), **options | {"fn": "max"})

    def ordered(bits: Term) -> Term:
        """Integers in the order of the floats that have these bits. It is its own inverse."""
        return bits ^ (bits >> 31 & i32.max)

    def key(x: Term) -> Term:
        return e("where", e("eq", x, x), ordered(e.bits(x)), i32.max if fn == "max" else i32.min)

    return e.from_bits(ordered(_listed(e, key(start), key(terms), (i32, i32), **options)), f32)


def _gathered(e: Emitter, indices: Term, table: Term, dtype: DType) -> Term:
    entry = e.catalogue.find("gather", dtype, limits=(indices.low, indices.high))
    if entry is None:
        raise Unreachable
    node = e.held(table, dtype)
    # A fused loop reads its table from memory.
    need(node.name in ("load", "table") or not e.fabric.is_programmable)
    return e.term(e.instruction(entry, dtype, [node, e.held(indices, i32)]))


@rule("gather")
def _from_integers(e: Emitter, indices: Term, table: Term) -> Term:
    if table.number is not None:
        return table

    def as_type(dtype: DType) -> Term:
        return e.term(_gathered(e, indices, table, dtype).nodes[dtype], table.low, table.high)

    with suppress(Unreachable):
        return e.cheapest(partial(as_type, dtype) for dtype in table.types)
    need(not table.is_word)
    total = e.constant(0)
    for digit, at in digits(table, 22):
        total += e("gather", indices, digit) << at
    return total.within(table.low, table.high)


@rule("gather", floats=True)
def _from_floats(e: Emitter, indices: Term, table: Term) -> Term:
    assert table.dtype is not None
    with suppress(Unreachable):
        return _gathered(e, indices, table, table.dtype)
    return e.from_bits(e("gather", indices, e.bits(table)), table.dtype)
