"""The matrix unit's arithmetic, with bit-exact models of the adders that are known.

An adder adds float products to an f32 sum in order of K. `fused` and `truncating` work a 32-bit
word of each operand at a time. Subnormals count as zero, and a word of zeros in either operand is
skipped, except for the first word of a sum with no `start`. Operands may be batches of matrices.
"""

from __future__ import annotations

import numpy as np

from augend.ir.meanings import OutOfRange
from augend.numerics import exact
from augend.numerics.dtypes import Array
from augend.numerics.floats import rounded
from augend.targets.record import Instruction

_NOTHING = np.float32(-0.0)
"""The identity of float addition: it keeps even the sign of a zero."""

_SMALLEST = np.finfo(np.float32).smallest_normal
_BIAS = 127

_KEPT_BITS = 25
"""How far below the largest exponent the truncating adder keeps the bits of each addend."""


def _flushed(values: Array) -> Array:
    is_tiny = abs(values) < np.finfo(values.dtype).smallest_normal
    return np.where(is_tiny, values * 0, values)


def _by_term(left: Array, right: Array) -> tuple[Array, Array]:
    """Both operands with K as the first axis. The other axes broadcast to the result's."""
    return np.moveaxis(left, -1, 0)[..., None], np.moveaxis(right, -2, 0)[..., None, :]


def _skipped(a: Array, b: Array, start: Array | None) -> Array:
    """Whether each sum skips each word along K. A negative zero does not count as zero."""
    group = 4 // a.itemsize
    is_zero = (
        (x.view(f"u{x.itemsize}") == 0).reshape(-1, group, *x.shape[1:]).all(axis=1) for x in (a, b)
    )
    skipped: Array = np.logical_or(*is_zero)
    if start is None:
        skipped[0] = False
    return skipped


def _finished(total: Array, start: Array | None, skipped: Array) -> Array:
    total = np.where(np.isnan(total), np.float32(np.nan), total.astype(np.float32))
    return total if start is None else np.where(skipped.all(axis=0), start, total)


def fused(start: Array | None, left: Array, right: Array) -> Array:
    """f32 products, each added with one rounding to nearest."""
    a, b = _by_term(left, right)
    first = np.asarray(_NOTHING) if start is None else start
    is_quick = all(map(_is_ordinary, (first, left, right)))
    # Skipping such terms can only keep a zero negative.
    is_plain = is_quick and not np.signbit(first[first == 0]).any()
    if is_plain and (total := _rounded_twice(first, a, b)) is not None:
        return total
    skipped, first, a, b = _skipped(a, b, start), _flushed(first), _flushed(a), _flushed(b)
    total = _rounded_twice(first, a, b, skipped) if is_quick and not is_plain else None
    if total is None:
        total = first
        for x, y, is_skipped in zip(a, b, skipped, strict=True):
            step = exact.fused_multiply_add(x, y, total)
            # A result is subnormal if it is still so with all 24 bits, which twice its size has.
            is_tiny = abs(exact.fused_multiply_add(2 * x, y, 2 * total)) < 2 * _SMALLEST
            total = np.where(is_skipped, total, np.where(is_tiny, step * 0, step))
    return _finished(total, start, skipped)


def stepwise(start: Array | None, left: Array, right: Array) -> Array:
    """Products of narrow floats, each added with one rounding. Nothing is flushed or skipped."""
    total = np.zeros((), np.float32) if start is None else start
    a, b = _by_term(left.astype(np.float32), right.astype(np.float32))
    # Ordinary products of narrow floats are exact in f32.
    is_exact = _is_ordinary(a) and _is_ordinary(b)
    for x, y in zip(a, b, strict=True):
        total = total + x * y if is_exact else exact.fused_multiply_add(x, y, total)
    return total


def flushing(start: Array | None, left: Array, right: Array) -> Array:
    """The same, but subnormal operands and sums count as zero."""
    total = _flushed(np.zeros((), np.float32) if start is None else start)
    left, right = (_flushed(x.astype(np.float32)) for x in (left, right))
    if all(map(_is_ordinary, (left, right, total))):
        return stepwise(total, left, right)
    for x, y in zip(*_by_term(left, right), strict=True):
        total = _flushed(exact.fused_multiply_add(x, y, total))
    return total


def _is_ordinary(values: Array) -> bool:
    """Whether the values' sizes rule out a subnormal or infinite sum of their products."""
    sizes = abs(values)
    return bool((((sizes >= 2.0**-39) & (sizes < 2.0**56)) | (sizes == 0)).all())


def _rounded_twice(first: Array, a: Array, b: Array, skipped: Array | None = None) -> Array | None:
    """The chain of multiply-adds by way of f64, which is quick. None if that may round wrongly."""
    products = a.astype(np.float64, order="C") * b.astype(np.float64, order="C")
    if skipped is not None:
        np.copyto(products, _NOTHING, where=skipped)
    sums, totals = np.empty_like(products), np.empty((len(products) + 1, *products.shape[1:]), "f4")
    totals[0] = first
    for k, product in enumerate(products):
        totals[k + 1] = np.add(totals[k], product, out=sums[k])
    ties = np.flatnonzero(sums.view(np.int64) & 0x1FFFFFFF == 0x10000000)
    wide, before, product = (x.ravel()[ties] for x in (sums, totals, products))
    is_exact = (wide - before == product) & (wide - product == before)
    return totals[-1] if is_exact.all() else None


def _exponents(values: Array) -> Array:
    """The biased exponents of f32 values."""
    return np.asarray(values.view(np.int32) >> 23 & 0xFF)


def truncating(start: Array | None, left: Array, right: Array) -> Array:
    """f16 products, each two added to the sum in one step that rounds toward zero."""
    a, b = _by_term(left, right)
    if len(a) % 2:
        a, b = (np.concatenate([x, np.zeros_like(x[:1])]) for x in (a, b))
    skipped = _skipped(a, b, start)
    a, b = (_flushed(x).astype(np.float32, order="C") for x in (a, b))
    powers = [np.where(x == 0, -1000, _exponents(x)) for x in (a, b)]
    first = _NOTHING if start is None else _flushed(start)
    total = np.broadcast_to(first, skipped.shape[1:]).copy()
    for word, is_skipped in enumerate(skipped):
        pair = slice(2 * word, 2 * word + 2)
        # A product is not normalised, so it may be up to four times its power of two.
        exponents = powers[0][pair] + (powers[1][pair] - _BIAS)
        np.copyto(total, _add_three(total, a[pair] * b[pair], exponents), where=~is_skipped)
    return _finished(total, start, skipped)


def _add_three(total: Array, products: Array, exponents: Array) -> Array:
    """Adds two products to the sum, all aligned to the first addend with the largest exponent.

    Taking that addend as positive, the others are rounded down to its last kept bit. The total is
    then rounded toward zero, with a sticky bit for anything that was lost.
    """
    own, theirs = _exponents(total), exponents.max(axis=0)
    leads, top = own >= theirs, np.maximum(own, theirs)
    leader = np.where(leads, total, np.where(exponents[0] == theirs, *products))
    steps = np.copysign((2 * _BIAS + _KEPT_BITS - top << 23).view(np.float32), leader)
    scaled = np.concatenate([total[None], products]) * steps
    kept = np.floor(scaled)
    lost, count = kept != scaled, kept.sum(axis=0, dtype=np.float64)
    is_inexact = lost.any(axis=0)
    result = count + (is_inexact & (count < 0))
    if (cancels := (result == 0) & is_inexact).any():
        # One addend's lost bits are taken for half a step if it subtracts. If all else cancels,
        # they decide between a whole step and none.
        is_half = np.where(leads, *(lost & (scaled < 0))[1::-1])
        result = np.where(cancels, np.copysign(is_half != (count < 0), count + 0.5), result)
    cut = (result.view(np.int64) & ~0x1FFFFFFF).view(np.float64).astype(np.float32) / steps
    # Plain addition has the right infinities and NaNs, and the right sign for an exact zero.
    is_plain = ~np.isfinite(cut) | (theirs <= 0) | ((count == 0) & ~is_inexact)
    if is_plain.any():
        np.copyto(cut, total.astype(np.float64) + products[0] + products[1], "unsafe", is_plain)
    return np.asarray(cut)


_ADDERS = {"fused": fused, "truncating": truncating, "stepwise": stepwise, "flushing": flushing}


def multiply_add(instruction: Instruction, start: Array | None, left: Array, right: Array) -> Array:
    """`start + left @ right`, as one instruction computes it. The operands may be batches.

    Raises `OutOfRange` for an overflow whose outcome on the chip is not known.
    """
    dtype = instruction.acc
    if instruction.adder:
        return _ADDERS[instruction.adder](start, left, right)
    start = np.zeros((), dtype.numpy) if start is None else start
    if dtype.is_float:
        start, left, right = (x.astype(np.float64) for x in (start, left, right))
        if instruction.chain is None:
            return rounded(start + exact.float_product(left, right), dtype)
        return rounded(_to_bits(start + _in_chains(instruction, left, right), 24), dtype)
    terms = left.shape[-1]
    bound = exact.magnitude(start) + terms * exact.magnitude(left) * exact.magnitude(right)
    total = exact.widen(start, bound)
    if instruction.overflow == "wraps" or bound <= dtype.max:
        return exact.wrap(total + exact.integer_product(left, right), dtype)
    for first in range(0, terms, instruction.depth):
        step = slice(first, first + instruction.depth)
        total = total + exact.integer_product(left[..., step], right[..., step, :])
        if instruction.overflow == "unknown" and not exact.fits(total, dtype):
            raise OutOfRange
        total = np.clip(total, dtype.min, dtype.max)
    return total.astype(dtype.numpy)


def _to_bits(values: Array, bits: int) -> Array:
    """Rounds f64 values to `bits` significant bits, to nearest even, with an unlimited exponent."""
    dropped, patterns = 53 - bits, np.asarray(values).view(np.int64)
    nudged = patterns + ((1 << dropped - 1) - 1) + (patterns >> dropped & 1)
    return np.where(np.isnan(values), values, (nudged >> dropped << dropped).view(np.float64))


def _in_chains(instruction: Instruction, left: Array, right: Array) -> Array:
    """Exact products are added one by one in f32's precision, and the chains as a tree."""
    assert instruction.chain is not None
    group = 2 if instruction.pair_bits else 1
    if instruction.pairs_halves and left.shape[-1] == instruction.depth:
        order = np.arange(instruction.depth).reshape(2, -1).T.ravel()
        left, right = left[..., order], right[..., order, :]
    elif instruction.pairs_halves:
        group = 1
    span, chains = instruction.chain * group, []

    def product(k: int) -> Array:
        return np.asarray(left[..., k, None] * right[..., k, None, :])

    for first in range(0, left.shape[-1], span):
        total = np.zeros(())
        for k in range(first, min(first + span, left.shape[-1]), group):
            term = product(k)
            if instruction.pair_bits and group == 2:
                other = product(k + 1) if k + 1 < left.shape[-1] else 0
                term = _to_bits(term + other, instruction.pair_bits)
            total = _to_bits(total + term, 24)
        chains.append(total)
    while len(chains) > 1:
        pairs = (chains[n : n + 2] for n in range(0, len(chains), 2))
        chains = [_to_bits(np.asarray(sum(pair)), 24) for pair in pairs]
    return chains[0]
