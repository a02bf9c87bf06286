// A stand-in for the few calls of aie_api that exported kernels make.
#pragma once

#include <stdint.h>

#include "../cores.h"

struct bfloat16 {
    uint16_t bits;
    operator float() const { return __builtin_bit_cast(float, (uint32_t)bits << 16); }
};

struct acc32 { using lane = uint32_t; using value = int32_t; };
struct acc64 { using lane = uint64_t; using value = int64_t; };
struct accfloat { using lane = float; using value = float; };

namespace aie {

enum class saturation_mode { none };
enum class rounding_mode { floor };
inline void set_saturation(saturation_mode) { stand_in::running->modes_set |= 1; }
inline void set_rounding(rounding_mode) { stand_in::running->modes_set |= 2; }

template <typename T, unsigned N>
struct vector {
    static_assert(sizeof(T) <= 4, "no vector holds wider elements");
    T lanes[N];
    T get(unsigned lane) const { return lanes[lane]; }
};

template <typename T, unsigned N>
vector<T, N> zeros() { return {}; }

template <unsigned N, typename T>
vector<T, N> load_v(const T *address) {
    stand_in::check_alignment(address, N * sizeof(T));
    return *(const vector<T, N> *)address;
}

template <typename T, unsigned N>
void store_v(T *address, const vector<T, N> &values) {
    stand_in::check_alignment(address, N * sizeof(T));
    *(vector<T, N> *)address = values;
}

template <unsigned M, unsigned K, unsigned N, typename A, typename B, typename Accumulator>
class mmul {
    using Lane = typename Accumulator::lane;
    static constexpr unsigned shape = M * 100 + K * 10 + N;
    static_assert(shape == (__is_same(A, bfloat16) ? 488 : sizeof(A) == 1 ? 888 : 448));
    static_assert(sizeof(A) == sizeof(B) && sizeof(Lane) == (shape == 448 ? 8 : 4));
    Lane sums_[M * N] = {};

public:
    static constexpr unsigned size_A = M * K, size_B = K * N, size_C = M * N;

    mmul() {}

    template <typename T>
    mmul(const vector<T, size_C> &start) {
        for (unsigned lane = 0; lane < size_C; lane++) sums_[lane] = start.lanes[lane];
    }

    void mac(const vector<A, size_A> &a, const vector<B, size_B> &b) {
        for (unsigned lane = 0; lane < size_C; lane++) {
            for (unsigned k = 0; k < K; k++) {
                Lane x = a.lanes[lane / N * K + k], y = b.lanes[k * N + lane % N];
                if constexpr (__is_same(Lane, float)) sums_[lane] = __builtin_fmaf(x, y, sums_[lane]);
                else sums_[lane] += x * y;
            }
        }
    }

    template <typename T>
    vector<T, size_C> to_vector(int shift = 0) const {
        if (stand_in::running->modes_set != 3) stand_in::pause(stand_in::WRONG_MODE);
        vector<T, size_C> values;
        for (unsigned lane = 0; lane < size_C; lane++) {
            if constexpr (__is_same(Lane, float)) values.lanes[lane] = sums_[lane];
            else values.lanes[lane] = (T)((typename Accumulator::value)sums_[lane] >> shift);
        }
        return values;
    }
};

}  // namespace aie
