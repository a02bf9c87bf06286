"""Conversions between integers and floats that round or saturate."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import log2

import numpy as np

from augend.backends.npu.legalize.catalogue import Hop
from augend.backends.npu.legalize.emitter import Emitter, rule
from augend.backends.npu.legalize.terms import Node, Term, Unreachable, holds, need
from augend.numerics.dtypes import DType, f32, i16, i32, i64
from augend.numerics.floats import FORMATS, rounded

_EXACT_BITS = FORMATS[f32].fraction_bits + 1


def _along(e: Emitter, node: Node, hops: Sequence[Hop]) -> Term:
    need(hops)
    for dtype, entry, _ in hops:
        assert entry is not None
        widens = node.dtype.is_integer and dtype.holds(node.dtype.min, node.dtype.max)
        attrs = {} if dtype.is_float or widens else {"saturate": True}
        node = e.instruction(entry, node.dtype, [node], **attrs)
    return e.term(node)


@rule("saturate")
def _by_casts(e: Emitter, x: Term, dtype: DType) -> Term:
    need(not x.fits(dtype) and not x.is_constant)
    if not x.nodes:
        need(x.is_word)
        e.held(x, i32)
    route = partial(e.catalogue.saturating_route, goal=dtype, is_whole=True)
    ways = [partial(_along, e, node, route(source)) for source, node in x.nodes.items()]
    return e.cheapest(ways).within(min(x.low, dtype.max), max(x.high, dtype.min))


@rule("saturate")
def _by_clamping(e: Emitter, x: Term, dtype: DType) -> Term:
    if dtype.bits < 32:
        x = e("clamp", x, low=dtype.min, high=dtype.max)
    else:
        x = e("min", e("max", x, dtype.min), dtype.max)
    # If it is stored next, the cost of narrowing it counts.
    if e.is_last and not x.is_constant and dtype.bits < 32:
        x = Term(e, None, x.low, x.high, {dtype: e.held(x, dtype)} | x.nodes)
    return x


def _without_nan(e: Emitter, x: Term) -> Term:
    return e("where", e("eq", x, x), x, 0.0)


@rule("saturate", floats=True)
def _rounded_by_casts(e: Emitter, x: Term, dtype: DType, is_number: bool = False) -> Term:
    """To the nearest integer of `dtype`. NaN gives 0, and `is_number` says that there is none."""

    def through(y: Term, first: DType) -> Term:
        assert y.dtype is not None
        hops = e.catalogue.saturating_route(y.dtype, first, is_whole=False)
        if hops and hops[0].entry and hops[0].entry.overflow != "saturates" and not is_number:
            y = _without_nan(e, y)
        return e("saturate", _along(e, e.held(y, y.dtype or f32), hops), dtype=dtype)

    def widened(first: DType) -> Term:
        return through(e("cast", x, dtype=f32), first)

    firsts = dict.fromkeys(t for t in (dtype, i16, i32) if t.holds(dtype.min, dtype.max))
    direct = [partial(through, x, first) for first in firsts if x.dtype is not f32]
    return e.cheapest([*direct, *(partial(widened, first) for first in firsts)])


@rule("saturate", floats=True)
def _clamped_first(e: Emitter, x: Term, dtype: DType, is_number: bool = False) -> Term:
    x, top = e("cast", x, dtype=f32), dtype.max + (dtype.bits > _EXACT_BITS)
    x = e("max", x if is_number else _without_nan(e, x), float(dtype.min))
    whole = e("nearest", e("min", x, float(top)), low=dtype.min, high=top)
    return e("saturate", whole, dtype=dtype)


@rule("nearest", floats=True)
def _nearest(e: Emitter, x: Term, low: int, high: int) -> Term:
    """The integer nearest to an f32, which is known to be within these limits."""
    if x.values is not None:
        return e.constant(np.frompyfunc(round, 1, 1)(x.values), None, x.like)
    if i32.holds(low, high):
        return e.term(e.listed("cast", f32, x, to=i32), low, high)
    # The leading bits, and then the rest, which is exact.
    at = max(high, -low).bit_length() - _EXACT_BITS
    top = e("nearest", x * 2.0**-at, low=low >> at, high=-(-high >> at))
    rest = x - e("cast", top, dtype=f32) * 2.0**at
    lower = e("nearest", rest, low=-(1 << at - 1), high=1 << at - 1)
    return ((top << at) + lower).within(low, high)


def _may_be_minus_zero(node: Node) -> bool:
    """Of an integer that is held in a float."""
    if node.name == "cast":
        return node.operands[0].dtype.is_float and _may_be_minus_zero(node.operands[0])
    if node.attrs.get("fn") in ("add", "sub"):
        return _may_be_minus_zero(node.operands[0])
    if node.attrs.get("fn") in ("max", "min", "where"):
        return any(map(_may_be_minus_zero, node.operands[-2:]))
    return node.name not in ("const", "table")


@rule("cast")
def _to_float(e: Emitter, x: Term, dtype: DType) -> Term:
    """An integer as a float, rounded once."""
    if x.values is not None:
        return e.constant(rounded(x.values.astype(np.int64), dtype), dtype, x.like)
    with suppress(Unreachable):
        need(x.fits(dtype))
        exact = e.term(node := e.held(x, dtype))
        return exact + 0.0 if _may_be_minus_zero(node) else exact
    ways = [partial(_shortened, e, x, dtype)]
    sources = (t for t in (i32, i64) if x.fits(t) and (t is i32 or t in x.nodes))
    for source in e.by_cost(f"cast to {dtype}", sources, [x]):
        ways.append(partial(lambda t: e.term(e.listed("cast", t, x, to=dtype)), source))
    return e.cheapest(ways[::-1])


def _shortened(e: Emitter, x: Term, dtype: DType) -> Term:
    """Drops low bits of large values, but for one that says whether any was set, until a cast to
    f32 is exact or is the only rounding."""
    precision, scale = FORMATS[dtype].fraction_bits + 1, e.constant(1.0, f32)
    need(precision <= _EXACT_BITS and (dtype is not f32 or not x.is_word))
    if x.bits > 31 > log2(FORMATS[dtype].largest) + 1:
        x = e("saturate", x, dtype=i32)
    while not holds(i32 if dtype is f32 else f32, x.low, x.high):
        dropped = min((x.bits - precision - 1) // 2, 30)
        size = 1 << dropped + precision + 1
        is_large = (x < -size) | (x >= size)
        short = x >> dropped | e("ne", x & (1 << dropped) - 1, 0)
        bound = max(size, 1 << x.bits - dropped)
        x = e("where", is_large, short, x).within(-bound, bound - 1)
        scale = e("where", is_large, scale * 2.0**dropped, scale)
    wide = e("cast", x, dtype=f32)
    return e("cast", wide if scale.number == 1 else wide * scale, dtype=dtype)


@rule("misses", floats=True)
def _misses(e: Emitter, x: Term, dtype: DType) -> Term:
    """Whether a float does not round to a value of an integer type."""
    x, slack = e("cast", x, dtype=f32), 0.5 * (dtype.bits < _EXACT_BITS)
    return ((x >= dtype.min - slack) & (x < dtype.max + 1 - slack)) ^ 1
