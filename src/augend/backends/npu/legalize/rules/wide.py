"""Integers beyond 32 bits, as sums of shifted words.

Adding and shifting left only gather pieces. Carries move when something needs the high bits.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import reduce

from augend.backends.npu.legalize.emitter import Emitter, rule
from augend.backends.npu.legalize.folding import LIMITS
from augend.backends.npu.legalize.terms import Term, Unreachable, need
from augend.numerics.dtypes import DType, i32, i64
from augend.numerics.integers import ceil_div

Piece = tuple[Term, int]
_PRODUCT_BITS = 30
"""A product of this size leaves room in a word for a carry."""


def _is_wide(name: str, *terms: Term) -> bool:
    return not (all(x.is_word for x in terms) and i32.holds(*LIMITS[name](*terms)))


def digits(x: Term, width: int) -> list[Piece]:
    """Only the last has a sign."""
    *lower, last = range(0, max(x.bits, 1), width)
    return [*((x >> at & (1 << width) - 1, at) for at in lower), (x >> last, last)]


def _from_words(e: Emitter, low: Term, high: Term) -> Term:
    halves = [(low & 0xFFFF, 0), (low >> 16 & 0xFFFF, 16)]
    whole = _joined(e, [*halves, *((x, at + 32) for x, at in _pieces(e, high))])
    whole.low_word = low
    return whole


def _pieces(e: Emitter, x: Term) -> list[Piece]:
    if x.values is not None:
        ones = reduce(int.__or__, x.values.flat)
        zeros = 0 if x.is_word else (ones & -ones).bit_length() - 1
        return [(digit, at + zeros) for digit, at in digits(x >> zeros, _PRODUCT_BITS)]
    if x.is_word:
        return [(x, 0)]
    if not x.pieces:
        low = e("wrap", x, dtype=i32)
        try:
            high = e.term(e.listed("high_word", i64, x, to=i32), x.low >> 32, x.high >> 32)
        except Unreachable:
            high = e.directly("shr", x, 32)
        x.pieces = _from_words(e, low, high).pieces
    return list(x.pieces)


def _joined(e: Emitter, pieces: Iterable[Piece]) -> Term:
    kept: list[Piece] = []
    for x, at in sorted(pieces, key=lambda piece: piece[1]):
        if kept and kept[-1][1] == at and not _is_wide("add", kept[-1][0], x):
            kept[-1] = kept[-1][0] + x, at
        elif x.low or x.high:
            kept.append((x, at))
    if len(kept) == 1 and kept[0][1] == 0:
        return kept[0][0]
    low, high = sum(x.low << at for x, at in kept), sum(x.high << at for x, at in kept)
    return e.constant(low) if low == high else Term(e, None, low, high, pieces=tuple(kept))


def _low_word(e: Emitter, x: Term) -> Term:
    if x.low_word is not None:
        return x.low_word
    if i64 in x.nodes:
        if x.nodes[i64].name == "index" and x.fits(i32):  # It is a number, and not in memory.
            return e.term(e.held(x, i32))
        with suppress(Unreachable):
            return e.term(e.listed("low_word", i64, x, to=i32))
        with suppress(Unreachable):
            return e.term(e.listed("cast", i64, x, to=i32, wrap=True))
    need(x.pieces)
    parts = [e("wrapping", piece, at, fn="shl") for piece, at in x.pieces if at < 32]
    return reduce(lambda a, b: e("wrapping", a, b, fn="add"), parts, e.constant(0))


@rule("wrap")
def _wrapped(e: Emitter, x: Term, dtype: DType) -> Term:
    need(dtype.bits >= 32 and not x.fits(dtype) and not x.is_constant)
    return _low_word(e, x) if dtype is i32 else compact(e, x)


def compact(e: Emitter, x: Term) -> Term:
    """The low 64 bits, in as few pieces as can be."""
    return _from_words(e, e("wrap", x, dtype=i32), e("wrap", x >> 32, dtype=i32))


@rule("convert")
def _through_words(e: Emitter, x: Term, dtype: DType) -> Term:
    if dtype is i64:
        node = e.listed("join_words", i32, e("wrap", x, dtype=i32), x >> 32, to=i64)
        return e.term(node, x.low, x.high)
    need(x.is_word and x.nodes.keys() <= {i64})
    word = _low_word(e, x).within(x.low, x.high)
    e.held(word, dtype)
    return word


@rule("add")
def _sum(e: Emitter, a: Term, b: Term) -> Term:
    need(_is_wide("add", a, b))
    return _joined(e, _pieces(e, a) + _pieces(e, b))


def _negated(e: Emitter, x: Term) -> list[Piece]:
    if x.is_constant:
        return _pieces(e, -x)
    parts = ((digits(y, 16) if y.low == i32.min else [(y, 0)], at) for y, at in _pieces(e, x))
    return [(-y, at + more) for own, at in parts for y, more in own]


@rule("neg", "sub")
def _difference(e: Emitter, *operands: Term, name: str) -> Term:
    need(_is_wide(name, *operands))
    return _joined(e, _negated(e, operands[-1]) + _pieces(e, operands[0]) * (name == "sub"))


def _products(a: Term, b: Term) -> list[Piece]:
    """`a` is a word, and `b` a word or a constant, whose digits cost nothing."""
    if not _is_wide("mul", a, b):
        return [(a * b, 0)]
    if a.bits > b.bits and not b.is_constant:
        a, b = b, a
    half = ceil_div(a.bits, 2)
    whole = ceil_div(b.bits, _PRODUCT_BITS - a.bits) if a.bits < _PRODUCT_BITS else b.bits + 9
    parts = [(a, 0)] if whole <= 2 * ceil_div(b.bits, _PRODUCT_BITS - half) else digits(a, half)
    width = _PRODUCT_BITS - max(x.bits for x, _ in parts)
    return [(x * y, at + more) for x, at in parts for y, more in digits(b, width)]


@rule("mul")
def _product(e: Emitter, a: Term, b: Term) -> Term:
    need(_is_wide("mul", a, b))
    a, b = (b, a) if a.is_constant else (a, b)
    factors = [(b, 0)] if b.is_constant else _pieces(e, b)
    if b.values is not None:
        ones = reduce(int.__or__, b.values.flat)
        zeros = (ones & -ones).bit_length() - 1
        factors = [(b >> zeros, zeros)]
    pairs = ((x, y, at + more) for x, at in _pieces(e, a) for y, more in factors)
    return _joined(e, ((z, at + more) for x, y, at in pairs for z, more in _products(x, y)))


@rule("shr")
def _shifted(e: Emitter, x: Term, count: Term) -> Term:
    """Adds the pieces below the cut from the lowest, and drops bits that can carry no more."""
    need(not x.is_word and count.number is not None)
    pending, above, total, place = _pieces(e, x), list[Piece](), e.constant(0), 0
    while pending:
        pending.sort(key=lambda piece: piece[1])
        piece, at = pending.pop(0)
        if at >= count.number:
            above.append((piece, at - count.number))
        elif piece.is_constant and not _is_wide("add", total, piece << at - place):
            total += piece << at - place
        else:
            total, place = total >> at - place, at
            if _is_wide("add", total, piece):
                pending += [(total >> 16, at + 16), (piece >> 16, at + 16)]
                total, piece = total & 0xFFFF, piece & 0xFFFF
            total += piece
    return _joined(e, [(total >> count.number - place, 0), *above])


@rule("and", "or", "xor", "where")
def _word_by_word(e: Emitter, *operands: Term, name: str) -> Term:
    *condition, a, b = operands
    need(not (a.is_word and b.is_word))
    low = e(name, *condition, e("wrap", a, dtype=i32), e("wrap", b, dtype=i32))
    if i32.holds(*LIMITS[name](*operands)):
        return low
    return _from_words(e, low, e(name, *condition, a >> 32, b >> 32))


@rule("ne")
def _in_any_word(e: Emitter, a: Term, b: Term) -> Term:
    need(not (a.is_word and b.is_word))
    return e("ne", e("wrap", a, dtype=i32), e("wrap", b, dtype=i32)) | e("ne", a >> 32, b >> 32)


@rule("saturate")
def _saturated(e: Emitter, x: Term, dtype: DType) -> Term:
    need(not x.is_word and not x.is_constant and dtype is i32)
    top = x >> 31
    return e("where", top > 0, i32.max, e("where", top < -1, i32.min, e("wrap", x, dtype=i32)))
