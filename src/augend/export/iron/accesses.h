// Loads and stores of vectors whose lanes are not one aligned stretch of memory.
//
// The lanes lie in `count` runs of `run` elements, which start `step` elements apart. A load leaves
// any other lanes undefined, and may read 128 bytes to either side of its elements.
#pragma once

#include "lanes.h"

namespace ag {

// For aligned runs of 16 bytes or more. After each `GROUP` of them, the next starts a `jump` on.
template <int RUN, int COUNT, int GROUP, typename T>
AG_INLINE Lanes<T> load_aligned(const T *from, int step, int jump) {
    Lanes<T> lanes;
#pragma GCC unroll 8
    for (int n = 0; n < COUNT; n++)
        lanes.insert(n, aie::load_v<RUN>(from + n % GROUP * step + n / GROUP * jump));
    return lanes;
}

template <int RUN, int COUNT, int GROUP, typename T>
AG_INLINE void store_aligned(T *to, const Lanes<T> &lanes, int step, int jump) {
#pragma GCC unroll 8
    for (int n = 0; n < COUNT; n++)
        aie::store_v(to + n % GROUP * step + n / GROUP * jump, lanes.template extract<RUN>(n));
}

template <int RUN, int COUNT, int GROUP>
AG_INLINE Words load_aligned(const int64_t *from, int step, int jump) {
    aie::vector<int32_t, 2 * LANES> words;
#pragma GCC unroll 8
    for (int n = 0; n < COUNT; n++) {
        const int64_t *run = from + n % GROUP * step + n / GROUP * jump;
        words.insert(n, aie::load_v<2 * RUN>((const int32_t *)run));
    }
    return {aie::filter_even(words, 1), aie::filter_odd(words, 1)};
}

template <int RUN, int COUNT, int GROUP>
AG_INLINE void store_aligned(int64_t *to, const Words &lanes, int step, int jump) {
    auto [first, second] = aie::interleave_zip(lanes.low, lanes.high, 1);
    auto words = aie::concat(first, second);
#pragma GCC unroll 8
    for (int n = 0; n < COUNT; n++) {
        int64_t *run = to + n % GROUP * step + n / GROUP * jump;
        aie::store_v((int32_t *)run, words.template extract<2 * RUN>(n));
    }
}

AG_INLINE Mask from_lane(int first) { return Mask::from_uint32(~0u << first); }

template <typename T>
AG_INLINE Lanes<T> load_runs(const T *from, int run, int count, int step) {
    Lanes<T> lanes = aie::load_unaligned_v<LANES>(from);
    for (int n = 1; n < count; n++) {
        Lanes<T> next = aie::load_unaligned_v<LANES>(from + n * (step - run));
        lanes = where(from_lane(n * run), next, lanes);
    }
    return lanes;
}

// Each run repeats one element.
template <typename T>
AG_INLINE Lanes<T> load_repeats(const T *from, int run, int count, int step) {
    Lanes<T> lanes = splat(*from);
    for (int n = 1; n < count; n++) lanes = where(from_lane(n * run), splat(from[n * step]), lanes);
    return lanes;
}

// The same two, for counts that would take too much code in line.
template <typename T>
AG_ROUTINE Lanes<T> load_many_runs(const T *from, int run, int count, int step) {
    return load_runs(from, run, count, step);
}

template <typename T>
AG_ROUTINE Lanes<T> load_many_repeats(const T *from, int run, int count, int step) {
    return load_repeats(from, run, count, step);
}

template <typename T>
AG_ROUTINE auto load_elements(const T *from, int count, int step) {
    decltype(splat(*from)) lanes;
    for (int n = 0; n < count; n++) lanes.set(from[n * step], n);
    return lanes;
}

template <typename T, typename Vector>
AG_ROUTINE void store_elements(T *to, Vector lanes, int count, int step) {
    for (int n = 0; n < count; n++) to[n * step] = lanes.get(n);
}

// Copies 1 to 32 bytes. `aie::store_unaligned_v` would also rewrite the next 32-byte block, which
// may be in a buffer that a DMA is filling.
AG_ROUTINE void copy_bytes(int8_t *to, const int8_t *from, int count) {
    int skipped = (uintptr_t)to % 32;
    int8_t *first = to - skipped, *last = first + (skipped + count > 32) * 32;
    auto wanted = aie::mask<64>::from_uint64(((1ull << count) - 1) << skipped);
    auto old = aie::concat(aie::load_v<32>(first), aie::load_v<32>(last));
    auto both = aie::select(old, aie::load_unaligned_v<64>(from - skipped), wanted);
    aie::store_v(last, both.extract<32>(1));  // If that is also the first, this changes nothing.
    aie::store_v(first, both.extract<32>(0));
}

// Stores the first `length` elements of each run.
template <typename T>
AG_ROUTINE void store_runs(T *to, Lanes<T> lanes, int run, int count, int step, int length) {
    alignas(64) T spilled[LANES];
    aie::store_v(spilled, lanes);
    for (int n = 0; n < count; n++) {
        for (int done = 0, bytes = length * sizeof(T); done < bytes; done += 32) {
            copy_bytes((int8_t *)(to + n * step) + done, (const int8_t *)(spilled + n * run) + done,
                       bytes - done < 32 ? bytes - done : 32);
        }
    }
}

// Rows of 8 lanes become their left halves and then their right halves, as in strips of 4 columns.
template <typename T>
AG_INLINE Lanes<T> halves_apart(const Lanes<T> &lanes) {
    return aie::concat(aie::filter_even(lanes, 4), aie::filter_odd(lanes, 4));
}

// `from` has `rows` and `columns`. The rows of `to` start and end at multiples of 16 bytes.
//
// Each round interleaves the first half of a tile's rows with the second. After as many rounds as
// a row's number has bits, the elements of each column lie together.
template <typename T>
AG_ROUTINE void transpose(T *__restrict to, const T *__restrict from, int rows, int columns,
                          int to_step, int from_step) {
    constexpr int ROWS = 16 / sizeof(T);
    alignas(64) T tile[ROWS * LANES];
    for (int top = 0; top < rows; top += ROWS) {
        for (int left = 0; left < columns; left += LANES) {
            Lanes<T> lanes[ROWS], zipped[ROWS];
#pragma GCC unroll 16
            for (int n = 0; n < ROWS; n++)
                lanes[n] = aie::load_unaligned_v<LANES>(from + (top + n) * from_step + left);
#pragma GCC unroll 4
            for (int done = 1; done < ROWS; done *= 2) {
#pragma GCC unroll 8
                for (int n = 0; n < ROWS / 2; n++) {
                    auto [first, second] = aie::interleave_zip(lanes[n], lanes[n + ROWS / 2], 1);
                    zipped[2 * n] = first, zipped[2 * n + 1] = second;
                }
#pragma GCC unroll 16
                for (int n = 0; n < ROWS; n++) lanes[n] = zipped[n];
            }
#pragma GCC unroll 16
            for (int n = 0; n < ROWS; n++) aie::store_v(tile + n * LANES, lanes[n]);
            for (int n = 0; n < LANES && left + n < columns; n++)
                aie::store_v(to + (left + n) * to_step + top, aie::load_v<ROWS>(tile + n * ROWS));
        }
    }
}

// A lane that is not in use may hold any index, so all are kept within the table.
template <typename T>
AG_ROUTINE Lanes<T> lookup(const T *table, Lanes<int32_t> indices, uint32_t last, int step) {
    Lanes<uint32_t> places = aie::min(bitcast<uint32_t>(indices), last);
    Lanes<T> lanes;
    for (int n = 0; n < LANES; n++) lanes.set(table[(int)places.get(n) * step], n);
    return lanes;
}

}  // namespace ag
