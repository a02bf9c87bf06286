// The record's instructions on masks and integers that are not one call of aie_api, on 32 lanes.
#pragma once

#include <aie_api/aie.hpp>
#include <stdint.h>

#include "scalar.h"

#define AG_INLINE static inline __attribute__((always_inline))
#define AG_ROUTINE static __attribute__((noinline, unused))

// Peano pipelines a loop only if it knows that the loop is long enough.
#ifdef __AIECC__
#define AG_AT_LEAST_FOUR _Pragma("clang loop min_iteration_count(4)")
#else
#define AG_AT_LEAST_FOUR
#endif

// A test may define this, to count the elements that scalar loops store.
#ifndef AG_SCALAR_STEP
#define AG_SCALAR_STEP() (void)0
#endif

namespace ag {

constexpr int LANES = 32;
template <typename T>
using Lanes = aie::vector<T, LANES>;
using Mask = aie::mask<LANES>;

// Narrowing an accumulator obeys these modes. Whatever changes one sets it back.
AG_INLINE void set_modes() {
    aie::set_saturation(aie::saturation_mode::none);
    aie::set_rounding(aie::rounding_mode::floor);
}

// No vector has 64-bit lanes, so they are held as their two words.
struct Words {
    Lanes<int32_t> low, high;

    int64_t get(int n) const { return (int64_t)high.get(n) << 32 | (uint32_t)low.get(n); }
    void set(int64_t x, int n) { low.set((int32_t)x, n), high.set((int32_t)(x >> 32), n); }
};

template <typename To>
AG_INLINE Lanes<To> low_word(const Words &x) { return x.low; }
template <typename To>
AG_INLINE Lanes<To> high_word(const Words &x) { return x.high; }
template <typename To>
AG_INLINE Words join_words(const Lanes<int32_t> &low, const Lanes<int32_t> &high) {
    return {low, high};
}

template <typename T>
AG_INLINE auto splat(T value) {
    if constexpr (sizeof(T) == 8)
        return Words{splat((int32_t)value), splat((int32_t)(value >> 32))};
    else
        return aie::broadcast<T, LANES>(value);
}

template <typename To, typename T>
AG_INLINE Lanes<To> bitcast(const Lanes<T> &x) { return x.template cast_to<To>(); }

template <typename T>
AG_INLINE Lanes<T> where(Mask test, const Lanes<T> &a, const Lanes<T> &b) {
    return aie::select(b, a, test);
}

AG_INLINE Mask both(Mask a, Mask b) { return a & b; }
AG_INLINE Mask either(Mask a, Mask b) { return a | b; }
AG_INLINE Mask differ(Mask a, Mask b) { return (a | b) & ~(a & b); }

AG_INLINE void guard(Mask failed, uint32_t lanes, uint32_t *status, uint32_t check) {
    if (!(failed & Mask::from_uint32(lanes)).empty()) ag_fail(status, check);
}

// A result that does not fit keeps its low bits.

template <typename To, typename T>
AG_INLINE Lanes<To> cast(const Lanes<T> &x) {
    if constexpr (sizeof(To) == sizeof(T)) return bitcast<To>(x);
    else if constexpr (sizeof(To) == 2 && sizeof(T) == 1) return bitcast<To>(x.unpack());
    else return aie::accum<acc32, LANES>(x).template to_vector<To>();
}

template <typename To>
AG_INLINE Lanes<To> saturate(const Lanes<int32_t> &x) {
    aie::set_saturation(aie::saturation_mode::saturate);
    Lanes<To> narrow = aie::accum<acc32, LANES>(x).template to_vector<To>();
    aie::set_saturation(aie::saturation_mode::none);
    return narrow;
}

template <typename T>
AG_INLINE Lanes<T> mul(const Lanes<T> &a, const Lanes<T> &b) {
    if constexpr (sizeof(T) == 4) return aie::mul<acc64>(a, b).template to_vector<T>();
    else return aie::mul<acc32>(a, b).template to_vector<T>();
}

template <typename To, typename T>
AG_INLINE Lanes<To> mul_wide(const Lanes<T> &a, const Lanes<T> &b) {
    return aie::mul<acc32>(a, b).template to_vector<To>();
}

AG_INLINE Lanes<int32_t> mul_shift(const Lanes<int32_t> &a, const Lanes<int32_t> &b, int count) {
    return aie::mul<acc64>(a, b).to_vector<int32_t>(count);
}

AG_INLINE Lanes<int32_t> mul_round(const Lanes<int32_t> &a, const Lanes<int32_t> &b, int count) {
    aie::set_rounding(aie::rounding_mode::positive_inf);
    Lanes<int32_t> rounded = mul_shift(a, b, count);
    aie::set_rounding(aie::rounding_mode::floor);
    return rounded;
}

}  // namespace ag
