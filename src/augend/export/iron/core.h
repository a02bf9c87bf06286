// What every core's program needs: its matrix layout and its products.
#pragma once

#include <aie_api/aie.hpp>
#include <stdint.h>

#include "scalar.h"

// A matrix lies in strips of WIDTH columns, each of ROWS rows with its padding.
template <int ROWS, int WIDTH>
static inline uint32_t in_strips(uint32_t row, uint32_t column) {
    return (column / WIDTH * ROWS + row) * WIDTH + column % WIDTH;
}

constexpr int padded(int count) { return (count + 7) / 8 * 8; }

// The instruction takes whole tiles, so the terms past K must be zero.
template <int S, typename A, typename B>
static void pad_terms(A *a, B *b, int m, int k, int n) {
    for (int term = k; term % S; term++) {
        for (int row = 0; row < m; row++)
            __builtin_memset((void *)(a + (k / S * padded(m) + row) * S + term % S), 0, sizeof *a);
        for (int strip = 0; strip * 8 < n; strip++)
            __builtin_memset((void *)(b + (strip * padded(k) + term) * 8), 0, 8 * sizeof *b);
    }
}

// c = a b, or c += a b, for an m x k and a k x n matrix, by instructions of R x S x 8.
template <int R, int S, typename Accumulator, typename C, typename A, typename B>
__attribute__((noinline)) static void product(C *c, A *a, B *b, int m, int k, int n, bool adds) {
    using Unit = aie::mmul<R, S, 8, A, B, Accumulator>;
    pad_terms<S>(a, b, m, k, n);
    for (int column = 0; column < n; column += 8) {
        for (int row = 0; row < m; row += R) {
            C *sums = c + column * padded(m) + row * 8;
            Unit unit;
            if constexpr (sizeof(C) == 4) {
                unit = Unit(adds ? aie::load_v<Unit::size_C>(sums) : aie::zeros<C, Unit::size_C>());
            }
            for (int term = 0; term < k; term += S) {
                unit.mac(aie::load_v<Unit::size_A>(a + term * padded(m) + row * S),
                         aie::load_v<Unit::size_B>(b + column * padded(k) + term * 8));
            }
            if constexpr (sizeof(C) == 4) {
                aie::store_v(sums, unit.template to_vector<C>());
            } else {
                // No vector holds 64-bit elements, so the sums leave in halves.
                auto low = unit.template to_vector<int32_t>(0);
                auto high = unit.template to_vector<int32_t>(32);
                for (unsigned lane = 0; lane < Unit::size_C; lane++) {
                    uint64_t sum = (uint64_t)high.get(lane) << 32 | (uint32_t)low.get(lane);
                    sums[lane] = (C)(adds ? (uint64_t)sums[lane] + sum : sum);
                }
            }
        }
    }
}

// `product` relies on these modes when it narrows an accumulator.
static inline void set_modes() {
    aie::set_saturation(aie::saturation_mode::none);
    aie::set_rounding(aie::rounding_mode::floor);
}
