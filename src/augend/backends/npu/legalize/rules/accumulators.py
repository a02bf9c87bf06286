"""Rules for a multiplier whose exact product lands in an accumulator, and is shifted as it leaves.

All lanes share that shift, so a lane's own shift is a multiplication by a power of two.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from augend.backends.npu.legalize.emitter import Emitter, rule
from augend.backends.npu.legalize.folding import LIMITS, are_foldable
from augend.backends.npu.legalize.terms import Term, need
from augend.numerics.dtypes import DType, i8, i16, i32, u8

_LARGEST_POWER = 30
_LONGEST_SHIFT = 59
"""aie_api's `max_shift`."""


def _shifted_product(e: Emitter, a: Term, b: Term, count: int, rounds: bool) -> Term:
    half = (rounds << count) >> 1
    low, high = (end + half >> count for end in LIMITS["mul"](a, b))
    need(a.is_word and b.is_word and i32.holds(low, high))
    return e.term(e.listed("mul_round" if rounds else "mul_shift", i32, a, b, count), low, high)


def _by_own_counts(e: Emitter, x: Term, count: Term, rounds: bool) -> Term:
    need(count.high - count.low <= _LARGEST_POWER)
    return _shifted_product(e, x, 1 << count.high - count, count.high, rounds)


@rule("shr")
def _by_lanes(e: Emitter, x: Term, count: Term) -> Term:
    need(count.number is None and e.catalogue.entries("mul_shift", i32))
    return _by_own_counts(e, x, count, rounds=False)


@rule("mul")
def _widening(e: Emitter, a: Term, b: Term) -> Term:
    low, high = LIMITS["mul"](a, b)
    need(i32.holds(low, high))

    def from_type(dtype: DType) -> Term:
        return e.term(e.listed("mul", dtype, a, b, to=i32), low, high)

    return e.cheapest(partial(from_type, t) for t in (i8, u8, i16) if a.fits(t) and b.fits(t))


@rule("rescale")
def _in_two_shifts(
    e: Emitter, x: Term, multiplier: Term, shift: Term, zero: Term, dtype: DType, is_double: bool
) -> Term:
    """The product first drops 31 bits, which is also where double rounding first rounds."""
    need(x.is_word and e.catalogue.entries("mul_round", i32))
    is_double = is_double and shift.high > 31
    if shift.low < 32 and are_foldable([multiplier, shift]):
        # Inputs that saturate anyway are clamped, so that the result fits a word.
        span = max(dtype.max - zero.low, zero.high - dtype.min) + 2
        size = ((e.constant(span) << shift) // e("max", multiplier, 1) * (multiplier > 0)).high + 1
        is_long = x.bits + 32 - shift.low > 31
        x = e("clamp", x, low=-size, high=size) if is_long and size <= i32.max else x
    if shift.number is not None and shift.number <= _LONGEST_SHIFT and not is_double:
        scaled = _shifted_product(e, x, multiplier, shift.number, rounds=True)
        return e("saturate", scaled + zero, dtype=dtype)
    least = 31 if is_double else 32
    high = _shifted_product(e, x << e("max", least - shift, 0), multiplier, 31, is_double)
    if is_double:
        high -= (x < 0) & (shift > 31)
    rest = e("max", shift, least) - 31
    ways: list[Callable[[], Term]] = [partial(_by_own_counts, e, high, rest, rounds=True)]
    ways += [lambda: high + (1 << rest - 1) >> rest] * (rest.number is not None)
    return e("saturate", e.cheapest(ways) + zero, dtype=dtype)
