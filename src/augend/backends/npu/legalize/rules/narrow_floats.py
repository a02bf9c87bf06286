"""Floats narrower than f32: arithmetic through f32, and conversions by their bits."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from math import nan

from augend.backends.npu.legalize.emitter import Emitter, rule
from augend.backends.npu.legalize.terms import Term, Unreachable, need
from augend.ir.scalar import SCALARS
from augend.numerics.dtypes import FLOATS, DType, bf16, f32, f64, i32, tf32
from augend.numerics.floats import FORMATS, Format, contains, is_narrow, rounded

_SINGLE = FORMATS[f32]
_INFINITY = 0xFF << _SINGLE.fraction_bits


@rule(*(name for name, scalar in SCALARS.items() if "f" in scalar.takes), floats=True)
def _through_f32(e: Emitter, *operands: Term, name: str) -> Term:
    dtype = operands[-1].dtype
    need(dtype and is_narrow(dtype))
    result = e(name, *(e("cast", x, dtype=f32) if x.dtype else x for x in operands))
    return e("cast", result, dtype=dtype) if result.dtype else result


@rule("mul", floats=True)
def _widening_product(e: Emitter, a: Term, b: Term) -> Term:
    """Factors that were bf16 are multiplied as they were. f32 has all the bits of their product."""
    need(a.dtype is f32)
    return e.term(e.listed("mul", bf16, _as_bf16(e, a), _as_bf16(e, b), to=f32))


def _as_bf16(e: Emitter, x: Term) -> Term:
    if x.values is not None:
        need((rounded(x.values, bf16) == x.values).all())
        return e.constant(x.values, bf16, x.like)
    node = x.nodes[f32]
    need(node.name == "cast" and node.operands[0].dtype is bf16)
    return e.term(node.operands[0])


@rule("cast", floats=True)
def _cast(e: Emitter, x: Term, dtype: DType) -> Term:
    source = x.dtype
    assert source is not None
    if source is dtype:
        return x
    if x.values is not None:
        return e.constant(rounded(x.values, dtype), dtype, x.like)
    if source is tf32:
        return e("cast", e.term(e.bitcast(x.nodes[tf32], f32)), dtype=dtype)
    with suppress(Unreachable):
        return e.term(e.listed("cast", source, x, to=dtype))
    need(f64 not in (source, dtype))
    if source is f32:
        return _narrowed(e, x, dtype)
    if dtype is not f32:
        return e("cast", e("cast", x, dtype=f32), dtype=dtype)

    def through(wider: DType) -> Term:
        return e("cast", e.term(e.listed("cast", source, x, to=wider)), dtype=f32)

    between = (t for t in FLOATS if is_narrow(t) and t is not source and contains(t, source))
    return e.cheapest([*(partial(through, t) for t in between), partial(_widened, e, x, source)])


def _first_special(form: Format) -> int:
    """The bits of infinity, or of NaN in a format without one."""
    ones = (1 << form.exponent_bits + form.fraction_bits) - 1
    return ones >> form.fraction_bits << form.fraction_bits if form.has_infinity else ones


def _widened(e: Emitter, x: Term, dtype: DType) -> Term:
    form, bits = FORMATS[dtype], e.bits(x)
    gap = _SINGLE.fraction_bits - form.fraction_bits
    if form.bias == _SINGLE.bias:
        return e.from_bits(bits << gap, f32)
    size = bits & (1 << dtype.bits - 1) - 1
    moved = size << gap
    normal = moved + (_SINGLE.bias - form.bias << _SINGLE.fraction_bits)
    wide = e("where", size < _first_special(form), normal, moved | _INFINITY)
    small = e("cast", size, dtype=f32) * (form.least_normal * 2.0**-form.fraction_bits)
    wide = e("where", size < 1 << form.fraction_bits, e.bits(small), wide)
    return e.from_bits(wide | bits & i32.min, f32)


def _narrowed(e: Emitter, x: Term, dtype: DType) -> Term:
    form, bits = FORMATS[dtype], e.bits(x)
    gap, size = _SINGLE.fraction_bits - form.fraction_bits, bits & i32.max
    special, finite = _first_special(form), e("min", size, _INFINITY)
    rebiased = (1 << gap - 1) - 1 - (_SINGLE.bias - form.bias << _SINGLE.fraction_bits)
    short = finite + rebiased + (finite >> gap & 1) >> gap
    if form.bias != _SINGLE.bias:
        # An addition rounds a subnormal at the right place.
        shifter = e.constant(form.least_normal * 2.0**gap, f32)
        least = e.bits(e.constant(form.least_normal, f32))
        small = e.bits(e.from_bits(e("min", size, least), f32) + shifter)
        small = e("wrapping", small, e.bits(shifter), fn="sub")
        short = e("where", size < least, small, e("min", short, special))
    short = e("where", size > _INFINITY, special | 1 << form.fraction_bits - 1, short)
    short = short.within(0, (1 << 1 + form.exponent_bits + form.fraction_bits - 1) - 1)
    if dtype is tf32:
        return e.from_bits(short << gap | bits & i32.min, dtype)
    return e.from_bits(short + (bits < 0) * -(1 << dtype.bits - 1), dtype)


@rule("truncate", floats=True)
def _truncated(e: Emitter, x: Term, dtype: DType) -> Term:
    gap = _SINGLE.fraction_bits - FORMATS[dtype].fraction_bits
    kept = e.bits(e("where", e("eq", x, x), x, nan)) & -(1 << gap)
    return e.cheapest(
        [
            lambda: e.from_bits(kept if dtype is tf32 else kept >> gap, dtype),
            lambda: e("cast", e.from_bits(kept, f32), dtype=dtype),
        ]
    )


@rule("limit", floats=True)
def _limited(e: Emitter, x: Term, dtype: DType) -> Term:
    """An f32 that is no larger than the largest value of `dtype`. NaN stays."""
    x, largest = e("cast", x, dtype=f32), FORMATS[dtype].largest
    return e("where", x > largest, largest, e("where", x < -largest, -largest, x))
