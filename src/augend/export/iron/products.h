// Matrix products. A matrix lies in strips one instruction wide, and is padded to 8 rows.
#pragma once

#include "lanes.h"

#define AG_EACH(name, count) _Pragma("GCC unroll 2") for (int name = 0; name < count; name++)

namespace ag {

constexpr int padded(int count) { return (count + 7) / 8 * 8; }

// The instruction takes whole tiles, so terms past K must be zero. This keeps only some bytes of
// each of `count` vectors.
AG_ROUTINE void keep_bytes(int8_t *first, int count, int step, uint64_t kept) {
    auto zeros = aie::zeros<int8_t, 64>();
    auto mask = aie::mask<64>::from_uint64(kept);
    for (int8_t *bytes = first; count--; bytes += step)
        aie::store_v(bytes, aie::select(zeros, aie::load_v<64>(bytes), mask));
}

// No vector has 64-bit lanes, so those sums are moved as the accumulator's bits.
template <typename Sums, int COUNT, typename C>
AG_INLINE aie::accum<Sums, COUNT> load_sums(const C *from) {
    if constexpr (sizeof(C) == 4) return aie::accum<Sums, COUNT>(aie::load_v<COUNT>(from));
    else return aie::vector_cast<Sums>(aie::load_v<2 * COUNT>((const int32_t *)from));
}

template <typename C, typename Accumulator>
AG_INLINE void store_sums(C *to, const Accumulator &sums) {
    if constexpr (sizeof(C) == 4) aie::store_v(to, sums.template to_vector<C>());
    else aie::store_v((int32_t *)to, aie::vector_cast<int32_t>(sums));
}

// c = a b, or c += a b, for an m x k and a k x n matrix, by instructions of R x S x 8. Only the
// rows from `first` up to `stop` are computed.
//
// DOWN x ACROSS accumulators are in flight, so each tile that is loaded serves two instructions.
// Where the tiles run out, the last one is computed twice, which takes less code than an edge case.
template <int R, int S, int DOWN, int ACROSS, typename Sums, typename C, typename A, typename B>
AG_INLINE void product_rows(C *__restrict c, const A *__restrict a, const B *__restrict b, int m,
                            int k, int n, bool adds, int first, int stop) {
    using Unit = aie::mmul<R, S, 8, A, B, Sums>;
    const int steps = (k + S - 1) / S, height = padded(m), depth = padded(k);
    for (int left = 0; left < n; left += ACROSS * 8) {
        for (int top = first; top < stop; top += DOWN * R) {
            const int rows[] = {top, top + R < m ? top + R : top};
            const int columns[] = {left, left + 8 < n ? left + 8 : left};
            Unit units[DOWN][ACROSS];
            AG_EACH(i, DOWN) AG_EACH(j, ACROSS) {
                auto sums = load_sums<Sums, R * 8>(c + columns[j] * height + rows[i] * 8);
                units[i][j] = Unit(aie::op_zero(sums, !adds));
            }
            auto step = [&](int term) __attribute__((always_inline)) {
                aie::vector<A, R * S> lefts[DOWN];
                aie::vector<B, S * 8> rights[ACROSS];
                AG_EACH(i, DOWN) lefts[i] = aie::load_v<R * S>(a + term * height + rows[i] * S);
                AG_EACH(j, ACROSS)
                    rights[j] = aie::load_v<S * 8>(b + columns[j] * depth + term * 8);
                AG_EACH(i, DOWN) AG_EACH(j, ACROSS) units[i][j].mac(lefts[i], rights[j]);
            };
            // A bf16 step is long enough without pipelining, and too long to have twice.
            if (steps >= 4 && !__is_same(A, bfloat16)) {
                AG_AT_LEAST_FOUR
                for (int done = 0; done < steps; done++) step(done * S);
            } else {
                for (int done = 0; done < steps; done++) step(done * S);
            }
            AG_EACH(i, DOWN) AG_EACH(j, ACROSS)
                store_sums(c + columns[j] * height + rows[i] * 8, units[i][j].to_accum());
        }
    }
}

template <int R, int S, int DOWN, int ACROSS, typename Sums, typename C, typename A, typename B>
AG_ROUTINE void product(C *c, const A *a, const B *b, int m, int k, int n, bool adds) {
    product_rows<R, S, DOWN, ACROSS, Sums>(c, a, b, m, k, n, adds, 0, m);
}

// For a product that is long enough to repay the code for its odd last row of tiles.
template <int R, int S, int DOWN, int ACROSS, typename Sums, typename C, typename A, typename B>
AG_ROUTINE void odd_product(C *c, const A *a, const B *b, int m, int k, int n, bool adds) {
    const int last = (m - 1) / R * R;
    product_rows<R, S, DOWN, ACROSS, Sums>(c, a, b, m, k, n, adds, 0, last);
    product_rows<R, S, 1, ACROSS, Sums>(c, a, b, m, k, n, adds, last, m);
}

// Adds the sum of each of a byte matrix's `count` rows, or columns, to `totals`. It multiplies by
// ones, which takes 64 terms an instruction.
template <bool OF_ROWS, typename T>
AG_ROUTINE void add_sums(int32_t *__restrict totals, const T *__restrict matrix, int count,
                         int terms) {
    const int steps = (terms + 7) / 8, step = OF_ROWS ? padded(count) * 8 : 64;
    const auto ones = aie::broadcast<int8_t, 64>(1);
    const auto is_term = aie::mask<64>::from_uint64(0x0101010101010101ull * (0xff >> (-terms & 7)));
    const auto last_ones = aie::select(aie::zeros<int8_t, 64>(), ones, is_term);
    for (int first = 0; first < count; first += 8) {
        const T *tiles = matrix + first * (OF_ROWS ? 8 : steps * 8);
        auto tile = [&](int number) __attribute__((always_inline)) {
            auto elements = aie::load_v<64>(tiles + number * step);
            return OF_ROWS ? aie::transpose(elements, 8, 8) : elements;
        };
        aie::mmul<8, 8, 8, int8_t, T, acc32> unit;
        unit.mac(last_ones, tile(steps - 1));
        for (int number = 0; number < steps - 1; number++) unit.mac(ones, tile(number));
        auto sums = unit.template to_vector<int32_t>().template extract<8>(0);
        aie::store_v(totals + first, aie::add(aie::load_v<8>(totals + first), sums));
    }
}

}  // namespace ag
