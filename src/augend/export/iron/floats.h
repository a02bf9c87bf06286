// The record's instructions on f32. The accumulators add it, and the rest is done on its bits.
//
// aie_api's own multiply splits each operand into three bf16 parts, which are NaN for an infinity
// and for the most negative numbers. Attention masks use both.
#pragma once

#include "lanes.h"

namespace ag {

constexpr int32_t SIGN = INT32_MIN, SIZE = INT32_MAX, INFINITE = 0x7f800000, QUIET = 0x7fc00000;
constexpr int32_t UNIT = 1 << 23;  // Of the exponent field.
using Bits = Lanes<int32_t>;

AG_INLINE Bits bits(const Lanes<float> &x) { return bitcast<int32_t>(x); }

AG_INLINE Lanes<float> neg(const Lanes<float> &x) {
    return bitcast<float>(aie::add(bits(x), SIGN));
}

AG_INLINE Lanes<float> abs(const Lanes<float> &x) {
    return bitcast<float>(aie::bit_and(SIZE, bits(x)));
}

AG_INLINE Bits larger_size(const Lanes<float> &a, const Lanes<float> &b) {
    return aie::max(aie::bit_and(SIZE, bits(a)), aie::bit_and(SIZE, bits(b)));
}

// Whether `a` comes first in the order of the bits, in which -0 precedes +0.
AG_INLINE Mask precedes(const Lanes<float> &a, const Lanes<float> &b) {
    Mask are_negative = aie::lt(aie::max(bits(a), bits(b)), 0);
    return (are_negative & aie::lt(bits(b), bits(a))) | (~are_negative & aie::lt(bits(a), bits(b)));
}

AG_INLINE Mask lt(const Lanes<float> &a, const Lanes<float> &b) {
    Bits size = larger_size(a, b);
    return precedes(a, b) & aie::lt(0, size) & aie::le(size, INFINITE);
}

AG_INLINE Mask le(const Lanes<float> &a, const Lanes<float> &b) {
    Bits size = larger_size(a, b);
    return (~precedes(b, a) | aie::le(size, 0)) & aie::le(size, INFINITE);
}

AG_INLINE Mask eq(const Lanes<float> &a, const Lanes<float> &b) {
    Bits size = larger_size(a, b);
    return (aie::eq(bits(a), bits(b)) | aie::le(size, 0)) & aie::le(size, INFINITE);
}

AG_INLINE Mask ne(const Lanes<float> &a, const Lanes<float> &b) { return ~eq(a, b); }

// A NaN wins. Read as unsigned, `high` is above INFINITE if it is one, or if both are negative.
AG_INLINE Lanes<float> min(const Lanes<float> &a, const Lanes<float> &b) {
    Bits low = aie::min(bits(a), bits(b)), high = aie::max(bits(a), bits(b));
    return bitcast<float>(where(aie::lt((uint32_t)INFINITE, bitcast<uint32_t>(high)), high, low));
}

AG_INLINE Lanes<float> max(const Lanes<float> &a, const Lanes<float> &b) {
    Bits low = aie::min(bits(a), bits(b)), high = aie::max(bits(a), bits(b));
    Lanes<uint32_t> last = aie::max(bitcast<uint32_t>(a), bitcast<uint32_t>(b));
    Mask is_nan = aie::lt((uint32_t)(SIGN | INFINITE), last);
    Bits larger = where(aie::lt(high, 0), low, high);
    return bitcast<float>(where(is_nan, bitcast<int32_t>(last), larger));
}

// The next three round to nearest even. Subnormal operands and results count as zero, as they do
// in the accumulators.

AG_INLINE Bits significand(const Bits &size) {
    return aie::bit_or(UNIT, aie::bit_and(UNIT - 1, size));
}

AG_INLINE Lanes<float> with_sign(const Bits &size, const Lanes<float> &a, const Lanes<float> &b) {
    Bits sign = splat(SIGN), product = aie::add(bits(a), aie::bit_and(bits(b), sign));
    return bitcast<float>(aie::bit_or(size, aie::bit_and(product, sign)));
}

AG_ROUTINE Lanes<float> mul_floats(Lanes<float> a, Lanes<float> b) {
    Bits x = aie::bit_and(SIZE, bits(a)), y = aie::bit_and(SIZE, bits(b));
    auto product = aie::mul<acc64>(significand(x), significand(y));
    aie::set_rounding(aie::rounding_mode::conv_even);
    Bits whole = product.to_vector<int32_t>(23), halved = product.to_vector<int32_t>(24);
    aie::set_rounding(aie::rounding_mode::floor);

    // The result's exponent field less 128, which always fits. The significand adds one to it.
    Bits unit = splat(UNIT), infinite = splat(INFINITE), highest = splat(127 * UNIT);
    Bits fields = aie::add(aie::bit_and(x, infinite), aie::bit_and(y, infinite));
    Bits exponent = aie::sub(fields, infinite);
    Mask halves = aie::le(2 * UNIT, whole) | aie::le(exponent, -128 * UNIT);
    Bits digits = where(halves, aie::add(halved, unit), whole);
    Bits unbiased = aie::add(aie::min(exponent, highest), digits);
    Bits size = aie::add(aie::min(unbiased, 128 * UNIT), highest), larger = aie::max(x, y);

    Mask has_zero = aie::lt(aie::min(x, y), unit);
    size = where(has_zero | aie::lt(size, unit), splat(0), size);
    size = where(aie::le(infinite, larger), where(has_zero, splat(QUIET), larger), size);
    return with_sign(size, a, b);
}

AG_ROUTINE Lanes<float> div_floats(Lanes<float> a, Lanes<float> b) {
    Bits x = aie::bit_and(SIZE, bits(a)), y = aie::bit_and(SIZE, bits(b));
    Bits top = significand(x), bottom = significand(y);
    Bits unit = splat(UNIT), infinite = splat(INFINITE);
    Mask is_doubled = aie::lt(top, bottom);
    top = where(is_doubled, aie::add(top, top), top);

    // Newton's steps toward 2^53 / bottom, from a line that is within 9%. They leave 28 good bits.
    Bits inverse = aie::sub(1564549212, aie::upshift(bottom, 6)), two = splat(1 << 30);
    for (int step = 0; step < 3; step++)
        inverse = mul_shift(inverse, aie::sub(two, mul_shift(bottom, inverse, 24)), 29);
    Bits digits = mul_shift(top, inverse, 30);
    Bits rest = aie::sub(aie::upshift(top, 23), mul_shift(digits, bottom, 0));
    digits = where(aie::lt(bottom, aie::add(rest, rest)), aie::add(digits, 1), digits);

    Bits fields = aie::sub(aie::bit_and(x, infinite), aie::bit_and(y, infinite));
    Bits exponent = aie::min(fields, 130 * UNIT);
    Bits unbiased = aie::add(exponent, where(is_doubled, aie::sub(digits, unit), digits));
    Bits size = aie::add(aie::min(unbiased, 129 * UNIT), 126 * UNIT);
    // One quotient is halfway between the subnormals and the least normal number.
    size = where(aie::eq(size, UNIT - 1) & ~is_doubled, unit, size);

    Mask is_infinite = aie::le(infinite, x) | aie::lt(y, unit);
    Mask is_zero = aie::le(infinite, y) | aie::lt(x, unit);
    Mask is_nan = (is_infinite & is_zero) | aie::lt(infinite, aie::max(x, y));
    size = where(is_infinite, infinite, where(is_zero | aie::lt(size, unit), splat(0), size));
    return with_sign(where(is_nan, splat(QUIET), size), a, b);
}

// One bit at a time, which is slow but short. A norm needs only one root for each row.
AG_ROUTINE Lanes<float> sqrt_floats(Lanes<float> a) {
    Bits x = bits(a), size = aie::bit_and(SIZE, x), zero = splat(0), twice = zero;
    Bits rest = aie::upshift(significand(x), 1);
    rest = where(aie::lt(zero, aie::bit_and(UNIT, x)), rest, aie::add(rest, rest));
    for (int32_t bit = 2 * UNIT; bit; bit /= 2) {
        Bits step = splat(bit), trial = aie::add(twice, step);
        Mask fits = aie::le(trial, rest);
        twice = where(fits, aie::add(trial, step), twice);
        rest = where(fits, aie::sub(rest, trial), rest);
        rest = aie::add(rest, rest);
    }
    Bits exponent = aie::bit_and(INFINITE, aie::add(aie::downshift(size, 1), 125 * (UNIT / 2)));
    Bits root = aie::add(exponent, aie::downshift(aie::add(twice, 2), 2));
    root = where(aie::lt(x, zero), splat(QUIET), where(aie::le(INFINITE, size), x, root));
    return bitcast<float>(where(aie::lt(size, UNIT), aie::bit_and(SIGN, x), root));
}

template <typename To>
AG_INLINE Lanes<To> mul_bf16(const Lanes<bfloat16> &a, const Lanes<bfloat16> &b) {
    return aie::mul<accfloat>(a, b).template to_vector<To>();
}

template <typename To>
AG_INLINE Lanes<To> from_bf16(const Lanes<bfloat16> &x) {
    return aie::accum<accfloat, LANES>(x).template to_vector<To>();
}

template <typename To>
AG_INLINE Lanes<To> to_bf16(const Lanes<float> &x) {
    aie::set_rounding(aie::rounding_mode::conv_even);
    Lanes<To> narrow = aie::accum<accfloat, LANES>(x).template to_vector<To>();
    aie::set_rounding(aie::rounding_mode::floor);
    return narrow;
}

// To nearest even, saturating. A NaN gives 0. `aie::to_fixed` is given no number far out of range.
template <typename To>
AG_INLINE Lanes<To> to_integer(const Lanes<float> &x) {
    constexpr int32_t LIMIT = sizeof(To) == 4 ? 0x4effffff : 0x477fff00;  // Under 2^31, or 65535.
    Bits size = aie::bit_and(SIZE, bits(x));
    Bits kept = where(aie::le(size, INFINITE), aie::min(bits(x), LIMIT), splat(0));
    constexpr uint32_t LOWEST = SIGN | (LIMIT + (sizeof(To) == 4));
    auto clamped = aie::min(bitcast<uint32_t>(kept), LOWEST);
    Lanes<To> whole = aie::to_fixed<To>(bitcast<float>(clamped));
    if constexpr (sizeof(To) < 4) return whole;
    else return where(aie::lt(LIMIT, bits(x)) & aie::lt(0, kept), splat(INT32_MAX), whole);
}

}  // namespace ag
