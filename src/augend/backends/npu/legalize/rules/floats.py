"""Signs, comparisons, extremes and rounding of f32, from arithmetic and bits."""

from __future__ import annotations

from math import copysign, isnan

from augend.backends.npu.legalize.emitter import Emitter, rule
from augend.backends.npu.legalize.terms import Term, need
from augend.numerics.dtypes import f32, i32
from augend.numerics.floats import FORMATS

WHOLE = 2.0 ** FORMATS[f32].fraction_bits
"""From here on, every f32 is an integer."""


@rule("copysign", floats=True)
def _with_sign(e: Emitter, size: Term, sign: Term) -> Term:
    if sign.number is not None and sign.number > 0:
        return e("abs", size)
    return e.from_bits(e.bits(size) & i32.max | e.bits(sign) & i32.min, f32)


@rule("abs", "neg", floats=True)
def _by_sign_bit(e: Emitter, x: Term, name: str) -> Term:
    need(x.dtype is f32)
    return e.from_bits(e.bits(x) & i32.max if name == "abs" else e.bits(x) ^ i32.min, f32)


@rule("neg", floats=True)
def _negated(e: Emitter, x: Term) -> Term:
    return e.directly("mul", x, -1.0)


@rule("sub", floats=True)
def _as_sum(e: Emitter, a: Term, b: Term) -> Term:
    return e.directly("add", a, -b)


@rule("where", floats=True)
def _of_bits(e: Emitter, condition: Term, a: Term, b: Term) -> Term:
    assert a.dtype is not None
    need(a.dtype.bits <= 32)
    return e.from_bits(e("where", condition, e.bits(a), e.bits(b)), a.dtype)


@rule("ne", "eq", floats=True)
def _by_opposite(e: Emitter, a: Term, b: Term, name: str) -> Term:
    return e.directly("eq" if name == "ne" else "ne", a, b) ^ 1


@rule("le", floats=True)
def _less_or_equal(e: Emitter, a: Term, b: Term) -> Term:
    return e.directly("lt", a, b) | e("eq", a, b)


@rule("lt", floats=True)
def _less(e: Emitter, a: Term, b: Term) -> Term:
    return e.directly("le", a, b) & e("ne", a, b)


@rule("max", "min", floats=True)
def _by_selection(e: Emitter, a: Term, b: Term, name: str) -> Term:
    """NaN wins, and -0 is below +0."""
    need(a.dtype is f32)
    is_max = name == "max"
    a, b = (b, a) if a.number is not None else (a, b)
    lower, upper = (a, b) if is_max else (b, a)
    if b.number is not None and not isnan(b.number):
        wins_ties = b.number == 0 and (copysign(1, b.number) > 0) == is_max
        return e("where", lower <= upper if wins_ties else lower < upper, b, a)
    tie = e.from_bits(e("and" if is_max else "or", e.bits(a), e.bits(b)), f32)
    chosen = e("where", e("eq", a, b), tie, e("where", lower < upper, b, a))
    return e("where", e("eq", b, b), chosen, b)


@rule("max", "min", floats=True)
def _of_numbers(e: Emitter, a: Term, b: Term, name: str) -> Term:
    need(a.dtype is f32)
    chosen = e.term(e.listed(f"{name}_number", f32, a, b))
    return e("where", e("eq", a, a), e("where", e("eq", b, b), chosen, b), a)


@rule("rint", floats=True)
def _nearest_whole(e: Emitter, x: Term) -> Term:
    need(x.dtype is f32)
    size = e("abs", x)
    return e("where", size < WHOLE, e("copysign", size + WHOLE - WHOLE, x), x)


@rule("floor", floats=True)
def _floor(e: Emitter, x: Term) -> Term:
    need(x.dtype is f32)
    whole = e("rint", x)
    return e("where", x < whole, whole - 1.0, whole)
