"""Steps on integers of up to 32 bits, and on truth values, from those that are listed."""

from __future__ import annotations

from contextlib import suppress

from augend.backends.npu.legalize.catalogue import OTHER_SIGN
from augend.backends.npu.legalize.emitter import Emitter, rule
from augend.backends.npu.legalize.folding import LIMITS, are_foldable
from augend.backends.npu.legalize.terms import Term, Unreachable, need
from augend.numerics.dtypes import DType, i32, u8


def _are_truths(*terms: Term) -> bool:
    return all(x.low >= 0 and x.high <= 1 for x in terms)


@rule("wrapping")
def _wrapping(e: Emitter, *operands: Term, fn: str, dtype: DType = i32) -> Term:
    """The low bits of a step, as `dtype`."""
    if dtype.holds(*LIMITS[fn](*operands)) or are_foldable(operands):
        return e("wrap", e(fn, *operands), dtype=dtype)
    if dtype is i32:
        operands = tuple(e("wrap", x, dtype=i32) for x in operands)
    if all(x.fits(dtype) for x in operands):
        with suppress(Unreachable):
            return e.term(e.listed(fn, dtype, *operands, wrap=True))
    if dtype.bits < 32:
        return e("wrap", e("wrapping", *operands, fn=fn), dtype=dtype)
    if fn == "neg":
        return e("wrapping", 0, *operands, fn="sub", dtype=dtype)
    if fn == "shl" and operands[1].is_constant:
        return e("wrapping", operands[0], 1 << operands[1], fn="mul", dtype=dtype)
    if fn == "shl":
        x, count = operands
        for bit in (1 << n for n in range(count.bits)):
            x = e("where", e("ne", count & bit, 0), e("wrapping", x, bit, fn=fn, dtype=dtype), x)
        return x
    if dtype is i32 and fn == "abs":
        return e("max", *operands, e("wrapping", *operands, fn="neg"))
    if dtype is i32 and fn == "sub":
        return e("wrapping", operands[0], e("wrapping", operands[1], -1, fn="mul"), fn="add")
    # The low word of a wide integer is itself found by wrapping.
    need(dtype is not i32)
    return e("wrap", e(fn, *operands), dtype=dtype)


@rule("wrap")
def _wrap(e: Emitter, x: Term, dtype: DType) -> Term:
    """The low bits of an integer, as `dtype`."""
    if x.fits(dtype):
        return x
    if x.is_constant:
        return ((x - dtype.min) & (1 << dtype.bits) - 1) + dtype.min
    need(dtype.bits < 32)
    x, mask = e("wrap", x, dtype=i32), (1 << dtype.bits) - 1
    if (other := OTHER_SIGN[dtype]) in x.nodes:
        return e.term(e.bitcast(x.nodes[other], dtype))
    sources = (t for t in x.types if t.is_integer)
    for source in e.by_cost(f"cast to {dtype}", sources, [x]):
        with suppress(Unreachable):
            return e.term(e.listed("cast", source, x, to=dtype, wrap=True))
    return (e("wrapping", x, -dtype.min, fn="add") & mask) + dtype.min


@rule("convert")
def _from_unsigned(e: Emitter, x: Term, dtype: DType) -> Term:
    """A type that no cast takes is read as the one with the other sign."""
    need(len(x.nodes) == 1)
    ((source, node),) = x.nodes.items()
    need(source in OTHER_SIGN)
    word = e.held(e.term(e.bitcast(node, OTHER_SIGN[source])), i32)
    other = e.term(word, OTHER_SIGN[source].min, OTHER_SIGN[source].max)
    same = (((other - source.min) & (1 << source.bits) - 1) + source.min).within(x.low, x.high)
    e.held(same, dtype)
    return same


@rule("convert")
def _to_unsigned(e: Emitter, x: Term, dtype: DType) -> Term:
    need(dtype in OTHER_SIGN and not x.fits(OTHER_SIGN[dtype]) and OTHER_SIGN[dtype] not in x.nodes)
    other = OTHER_SIGN[dtype]
    wrapped = ((x - other.min) & (1 << dtype.bits) - 1) + other.min
    need(e.distance(wrapped, other) < e.distance(x, dtype))
    return e.term(e.bitcast(e.held(wrapped, other), dtype), x.low, x.high)


@rule("clamp")
def _clamp(e: Emitter, x: Term, low: int, high: int) -> Term:
    if not x.is_word and not x.is_constant and i32.holds(low, high):
        x = e("saturate", x, dtype=i32)
    return e("min", e("max", x, low), high)


@rule("neg")
def _negated(e: Emitter, x: Term) -> Term:
    return e.cheapest([lambda: e.directly("mul", x, -1), lambda: e.directly("sub", 0, x)])


@rule("sub")
def _as_sum(e: Emitter, a: Term, b: Term) -> Term:
    need(a.is_word and b.is_word and b.low > i32.min)
    return e.directly("add", a, -b)


@rule("abs")
def _absolute(e: Emitter, x: Term) -> Term:
    return e("max", x, -x)


@rule("max", "min")
def _by_selection(e: Emitter, a: Term, b: Term, name: str) -> Term:
    return e("where", a < b, *((b, a) if name == "max" else (a, b)))


@rule("where")
def _by_arithmetic(e: Emitter, condition: Term, a: Term, b: Term) -> Term:
    need(a.is_word and b.is_word)
    return e("wrapping", b, condition * e("wrapping", a, b, fn="sub"), fn="add")


@rule("lt", "le", "eq", "ne")
def _by_opposite(e: Emitter, a: Term, b: Term, name: str) -> Term:
    opposite = {"lt": "le", "le": "lt", "eq": "ne", "ne": "eq"}[name]
    return e.directly(opposite, b, a) ^ 1


@rule("le")
def _by_less(e: Emitter, a: Term, b: Term) -> Term:
    if a.is_constant or b.is_constant:
        return a - 1 < b if a.is_constant else a < b + 1
    return 1 - (b < a)


@rule("lt")
def _by_sign(e: Emitter, a: Term, b: Term) -> Term:
    difference = a - b
    with suppress(Unreachable):
        need(difference.is_word)
        return e.term(e.listed("lshr", i32, difference, 31), 0, 1)
    return -(difference >> difference.bits)


@rule("lt")
def _by_clamping(e: Emitter, a: Term, b: Term) -> Term:
    need(a.is_word and b.is_word)
    if b.number is not None:
        return b - e.directly("min", e.directly("max", a, b - 1), b)
    need(a.number is not None)
    return e.directly("min", e.directly("max", b, a), a + 1) - a


@rule("ne")
def _by_difference(e: Emitter, a: Term, b: Term) -> Term:
    need(a.is_word and b.is_word)
    difference = e("wrapping", a, b, fn="sub")
    with suppress(Unreachable):
        sign = e.directly("min", e.directly("max", difference, -1), 1)
        return sign if sign.low >= 0 else sign * sign
    return (difference < 0) | (difference > 0)


@rule("eq")
def _not_unequal(e: Emitter, a: Term, b: Term) -> Term:
    return 1 - e("ne", a, b)


@rule("and", "or", "xor")
def _of_truths(e: Emitter, a: Term, b: Term, name: str) -> Term:
    need(_are_truths(a, b))
    if name == "xor":
        return 1 - a if b.number == 1 else (a - b) * (a - b)
    return a * b if name == "and" else a + b - a * b


@rule("and", "or")
def _as_extreme(e: Emitter, a: Term, b: Term, name: str) -> Term:
    need(_are_truths(a, b))
    return e.directly("min" if name == "and" else "max", a, b)


@rule("and")
def _low_bits(e: Emitter, a: Term, b: Term) -> Term:
    need(a.is_word and b.number is not None and 0 < b.number < i32.max)
    need(b.number & b.number + 1 == 0)
    return e("wrapping", a, e.directly("shr", a, b.bits) << b.bits, fn="sub")


@rule("or", "xor")
def _from_and(e: Emitter, a: Term, b: Term, name: str) -> Term:
    need(a.is_word and b.is_word)
    both = e.directly("and", a, b)
    if name == "xor":
        return e("wrapping", a | b, both, fn="sub")
    return e("wrapping", e("wrapping", a, both, fn="sub"), b, fn="add")


@rule("shl")
def _as_product(e: Emitter, x: Term, count: Term) -> Term:
    if count.is_constant or x.number != 1:
        return x * (1 << count)
    for bit in (1 << n for n in range(count.bits)):
        x = e("where", e("ne", count & bit, 0), x << bit, x).within(1, 1 << count.high)
    return x


@rule("shr")
def _logically(e: Emitter, x: Term, count: Term) -> Term:
    need(x.is_word and count.high < 32)

    def shifted(y: Term) -> Term:
        low, high = (y.low, y.high) if y.low >= 0 else (0, (1 << 32) - 1)
        node = e.listed("lshr", i32, y, count)
        return e.term(node, low >> count.high, high >> count.low)

    if x.low >= 0:
        return shifted(x)
    if count.number is None:
        flips = -(x < 0)
        return shifted((x ^ flips).within(0, i32.max)) ^ flips
    bias = -(x.low >> count.low)
    if x.high + (bias << count.low) <= i32.max:
        return shifted(x + (bias << count.low)) - bias
    return shifted(x ^ i32.min) - (1 << 31 - count.low)


@rule("shr")
def _without_widening(e: Emitter, x: Term, count: Term) -> Term:
    need(u8 in x.nodes and count.high < u8.bits)
    return e.term(e.listed("lshr", u8, x, count), x.low >> count.high, x.high >> count.low)


@rule("shr")
def _at_most_31(e: Emitter, x: Term, count: Term) -> Term:
    need(x.is_word and count.high > 31)
    return x >> e("min", count, 31)


@rule("shr")
def _by_one_count(e: Emitter, x: Term, count: Term) -> Term:
    """Counts that differ from element to element become one, after a multiplication."""
    need(count.is_constant and count.number is None)
    return (x >> count.low) * (1 << count.high - count) >> count.high - count.low


@rule("shr")
def _bit_by_bit(e: Emitter, x: Term, count: Term) -> Term:
    need(count.number is None)
    if count.low > 0:
        return x >> count.low >> count - count.low
    need(not count.is_constant)
    for bit in (1 << n for n in range(count.bits)):
        x = e("where", e("ne", count & bit, 0), x >> bit, x)
    return x
