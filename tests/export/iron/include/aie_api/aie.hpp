// A stand-in for the calls of aie_api that exported kernels make.
//
// Each call counts the intrinsics of its AIE2P source, where a register holds 64 bytes. Moves
// between registers are not counted, since the compiler decides them.
#pragma once

#include <stdint.h>

#include "../cores.h"

namespace stand_in {

enum Class { MATRIX, VECTOR, LOAD, STORE, SCALAR };
inline int64_t executed[5];

extern "C" int64_t executed_of(int kind) { return executed[kind]; }

constexpr int registers(unsigned bytes) { return (bytes + 63) / 64; }

inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0 : x; }

template <typename T>
constexpr bool is_signed = (T)-1 < 0;

}  // namespace stand_in

#define AG_SCALAR_STEP() stand_in::executed[stand_in::SCALAR]++
#define COUNT_AS(kind, count) stand_in::executed[stand_in::kind] += count
#define EACH_LANE for (unsigned n = 0; n < N; n++)

struct bfloat16 {
    uint16_t bits;
    operator float() const { return __builtin_bit_cast(float, (uint32_t)bits << 16); }
};

struct acc32 { using lane = int32_t; };
struct acc64 { using lane = int64_t; };
struct accfloat { using lane = float; };

namespace aie {

// A kernel that leaves a mode unset gets wrong results. Only later changes are counted.
enum class saturation_mode { unset, none, saturate };
enum class rounding_mode { unset, floor, positive_inf, conv_even };
inline saturation_mode saturation;
inline rounding_mode rounding;

template <typename Mode>
void change(Mode &mode, Mode to) { COUNT_AS(VECTOR, mode != Mode::unset && mode != to), mode = to; }
inline void set_saturation(saturation_mode mode) { change(saturation, mode); }
inline void set_rounding(rounding_mode mode) { change(rounding, mode); }

template <unsigned N>
struct mask {
    uint64_t bits;
    static mask from_uint32(uint32_t word) requires(N == 32) { return {word}; }
    static mask from_uint64(uint64_t word) requires(N == 64) { return {word}; }
    mask operator&(mask other) const { return COUNT_AS(VECTOR, 1), mask{bits & other.bits}; }
    mask operator|(mask other) const { return COUNT_AS(VECTOR, 1), mask{bits | other.bits}; }
    mask operator~() const requires(N == 32) { return COUNT_AS(VECTOR, 1), mask{(uint32_t)~bits}; }
    bool empty() const { return !bits; }
};

template <typename T, unsigned N>
struct vector {
    static_assert(sizeof(T) <= 4 && N * sizeof(T) >= 16, "there is no such vector");
    static constexpr int REGISTERS = stand_in::registers(N * sizeof(T));
    T lanes[N];

    // Lanes that are never written are undefined. As a float, this is a NaN.
    vector() { __builtin_memset((void *)lanes, 0xff, sizeof lanes); }

    T get(unsigned n) const { return COUNT_AS(SCALAR, 1), lanes[n]; }
    void set(T value, unsigned n) { COUNT_AS(SCALAR, 1), lanes[n] = value; }

    template <typename To>
    auto cast_to() const { return __builtin_bit_cast(vector<To, N * sizeof(T) / sizeof(To)>, *this); }

    // Half a register has a name of its own. A quarter has to be shifted.
    template <unsigned PART>
    vector<T, PART> extract(unsigned number) const {
        COUNT_AS(VECTOR, PART * sizeof(T) == 16);
        return ((const vector<T, PART> *)lanes)[number];
    }

    template <unsigned PART>
    void insert(unsigned number, const vector<T, PART> &part) {
        COUNT_AS(VECTOR, 2 * (PART * sizeof(T) == 16));
        ((vector<T, PART> *)lanes)[number] = part;
    }

    auto unpack() const requires(sizeof(T) == 1) {
        vector<int16_t, N> wide;
        COUNT_AS(VECTOR, 1);
        EACH_LANE wide.lanes[n] = lanes[n];
        if constexpr (stand_in::is_signed<T>) return wide;
        else return wide.template cast_to<uint16_t>();
    }
};

template <typename Tag, unsigned N>
struct accum {
    using Lane = typename Tag::lane;
    Lane lanes[N] = {};

    accum() {}

    template <typename T>
    explicit accum(const vector<T, N> &values, int shift = 0) {
        COUNT_AS(VECTOR, sizeof(T) < sizeof(Lane) ? values.REGISTERS : 0);
        EACH_LANE {
            if constexpr (__is_same(Lane, float)) lanes[n] = values.lanes[n];
            else lanes[n] = (Lane)((uint64_t)values.lanes[n] << shift);
        }
    }

    template <typename T>
    vector<T, N> to_vector(int shift = 0) const {
        vector<T, N> values;
        COUNT_AS(VECTOR, sizeof(T) < sizeof(Lane) ? values.REGISTERS : 0);
        EACH_LANE {
            if constexpr (__is_same(T, bfloat16)) values.lanes[n] = halved(lanes[n]);
            else if constexpr (sizeof(T) == sizeof(Lane)) values.lanes[n] = lanes[n];
            else values.lanes[n] = fitted<T>(rounded(lanes[n], shift));
        }
        return values;
    }

private:
    static int64_t rounded(int64_t x, int shift) {
        int64_t low = x >> shift, twice = (x - (low << shift)) * 2, whole = (int64_t)1 << shift;
        if (rounding == rounding_mode::conv_even) return low + (twice + (low & 1) > whole);
        if (rounding == rounding_mode::positive_inf) return low + (twice >= whole);
        return low + (rounding == rounding_mode::unset && twice);
    }

    template <typename T>
    static T fitted(int64_t x) {
        int64_t high = ((int64_t)1 << (8 * sizeof(T) - stand_in::is_signed<T>)) - 1;
        int64_t low = stand_in::is_signed<T> ? -high - 1 : 0;
        return (T)(saturation == saturation_mode::none ? x : x < low ? low : x > high ? high : x);
    }

    static bfloat16 halved(float x) {
        uint32_t bits = __builtin_bit_cast(uint32_t, stand_in::flushed(x));
        return {(uint16_t)(x != x ? 0x7fc0 : rounded(bits, 16))};
    }
};

template <typename Tag, unsigned N>
auto vector_cast(const vector<int32_t, N> &bits) { return __builtin_bit_cast(accum<Tag, N / 2>, bits); }

template <typename T, unsigned N>
auto vector_cast(const accum<acc64, N> &sums) { return __builtin_bit_cast(vector<T, 2 * N>, sums); }

template <typename T, unsigned N>
vector<T, N> broadcast(T value) {
    vector<T, N> result;
    COUNT_AS(VECTOR, 1);
    EACH_LANE result.lanes[n] = value;
    return result;
}

template <typename T, unsigned N>
vector<T, N> zeros() { return broadcast<T, N>(T()); }

template <unsigned N, typename T>
vector<T, N> load_v(const T *address) {
    stand_in::check_alignment(address, N * sizeof(T));
    COUNT_AS(LOAD, stand_in::registers(N * sizeof(T)));
    return *(const vector<T, N> *)address;
}

// It loads each 32-byte block that the vector may touch, and shifts them.
template <unsigned N, typename T>
vector<T, N> load_unaligned_v(const T *address) {
    COUNT_AS(LOAD, N * sizeof(T) / 32 + 1), COUNT_AS(VECTOR, stand_in::registers(N * sizeof(T)));
    return *(const vector<T, N> *)address;
}

template <typename T, unsigned N>
void store_v(T *address, const vector<T, N> &values) {
    stand_in::check_alignment(address, N * sizeof(T));
    COUNT_AS(STORE, values.REGISTERS);
    *(vector<T, N> *)address = values;
}

// A scalar operand must have the lanes' own type.
#define BINARY(name, steps, start, statement)                                                      \
    template <typename T, unsigned N>                                                              \
    auto name(const vector<T, N> &left, const vector<T, N> &right) {                               \
        auto result = start;                                                                       \
        COUNT_AS(VECTOR, __is_same(T, float) ? 1 : steps * left.REGISTERS);                        \
        EACH_LANE {                                                                                \
            T a = left.lanes[n], b = right.lanes[n];                                               \
            statement;                                                                             \
        }                                                                                          \
        return result;                                                                             \
    }                                                                                              \
    template <typename T, unsigned N>                                                              \
    auto name(const vector<T, N> &left, T right) { return name(left, broadcast<T, N>(right)); }    \
    template <typename T, unsigned N>                                                              \
    auto name(T left, const vector<T, N> &right) { return name(broadcast<T, N>(left), right); }
#define OF_INTEGERS static_assert(!__is_same(T, float) && !__is_same(T, bfloat16))
#define LANEWISE(name, steps, value) BINARY(name, steps, left, OF_INTEGERS; result.lanes[n] = (T)(value))
#define COMPARISON(name, steps, test) \
    BINARY(name, steps, mask<N>{0}, OF_INTEGERS; result.bits |= (uint64_t)(test) << n)
#define ADDITION(name, sign)                                                             \
    BINARY(name, 1, left, using stand_in::flushed;                                       \
           if constexpr (__is_same(T, float)) result.lanes[n] = flushed(flushed(a) sign flushed(b)); \
           else result.lanes[n] = (T)((int64_t)a sign b))

ADDITION(add, +)
ADDITION(sub, -)
LANEWISE(min, 1, a < b ? a : b)
LANEWISE(max, 1, a > b ? a : b)
LANEWISE(bit_and, 1, a & b)
LANEWISE(bit_or, 1, a | b)
LANEWISE(bit_xor, 5, a ^ b)  // Peano makes it of two complements, two ands and an or.
COMPARISON(lt, 1, a < b)
COMPARISON(le, 1, a <= b)
COMPARISON(eq, 2, a == b)  // A subtraction, and a test for zero.

template <typename T, unsigned N>
mask<N> neq(const vector<T, N> &a, const vector<T, N> &b) { return ~eq(a, b); }

template <typename T, unsigned N>
vector<T, N> neg(vector<T, N> x) requires stand_in::is_signed<T> {
    COUNT_AS(VECTOR, x.REGISTERS);
    EACH_LANE x.lanes[n] = (T)(0 - (int64_t)x.lanes[n]);
    return x;
}

template <typename T, unsigned N>
vector<T, N> abs(vector<T, N> x) requires stand_in::is_signed<T> {
    COUNT_AS(VECTOR, x.REGISTERS);
    EACH_LANE x.lanes[n] = (T)(x.lanes[n] < 0 ? 0 - (int64_t)x.lanes[n] : x.lanes[n]);
    return x;
}

template <typename T, unsigned N>
vector<T, N> select(vector<T, N> otherwise, const vector<T, N> &chosen, mask<N> test) {
    COUNT_AS(VECTOR, chosen.REGISTERS);
    EACH_LANE if (test.bits >> n & 1) otherwise.lanes[n] = chosen.lanes[n];
    return otherwise;
}

// 32-bit lanes are shuffled into halves, whose four products are added.
template <typename Tag, typename T, unsigned N>
accum<Tag, N> mul(const vector<T, N> &a, const vector<T, N> &b) {
    static_assert(__is_same(Tag, acc64) == (sizeof(T) == 4) && !__is_same(T, float));
    accum<Tag, N> result;
    COUNT_AS(VECTOR, sizeof(T) == 4 ? 8 : 1);
    using stand_in::flushed;
    static_assert(__is_same(Tag, accfloat) == __is_same(T, bfloat16));
    if constexpr (__is_same(T, bfloat16)) {
        EACH_LANE result.lanes[n] = flushed(flushed(a.lanes[n]) * flushed(b.lanes[n]));
    } else {
        EACH_LANE result.lanes[n] = (typename Tag::lane)((int64_t)a.lanes[n] * b.lanes[n]);
    }
    return result;
}

// A shift goes through an accumulator, and obeys the modes.
template <typename T, unsigned N>
vector<T, N> shifted(const vector<T, N> &x, unsigned up, unsigned down) {
    if constexpr (sizeof(T) == 4) return accum<acc64, N>(x, up).template to_vector<T>(down);
    else return accum<acc32, N>(x, up).template to_vector<T>(down);
}

template <typename T, unsigned N>
vector<T, N> upshift(const vector<T, N> &x, unsigned count) { return shifted(x, count, 0); }

template <typename T, unsigned N>
vector<T, N> downshift(const vector<T, N> &x, unsigned count) { return shifted(x, 0, count); }

template <unsigned N>
vector<int32_t, N> logical_downshift(const vector<int32_t, N> &x, unsigned count) {
    return shifted(x.template cast_to<uint32_t>(), 0, count).template cast_to<int32_t>();
}

// These two add and subtract a large power of two, once for each 16 bits.
template <typename To, typename T, unsigned N>
vector<To, N> to_float(const vector<T, N> &x) requires(__is_same(To, float)) {
    vector<To, N> result;
    COUNT_AS(VECTOR, sizeof(T) == 4 ? 13 : 5);
    EACH_LANE result.lanes[n] = (float)x.lanes[n];
    return result;
}

template <typename To, unsigned N>
vector<To, N> to_fixed(const vector<float, N> &x) {
    vector<To, N> result;
    COUNT_AS(VECTOR, sizeof(To) == 4 ? 27 : 8);
    float high = sizeof(To) == 4 ? 0x1.fffffep30f : (1 << (8 * sizeof(To) - stand_in::is_signed<To>)) - 1;
    float low = sizeof(To) == 4 ? -0x1p31f : stand_in::is_signed<To> ? -high - 1 : 0;
    EACH_LANE {
        float whole = __builtin_rintf(x.lanes[n]);
        if (!(__builtin_fabsf(whole) <= (sizeof(To) == 4 ? 0x1p31f : 65535))) __builtin_trap();
        result.lanes[n] = (To)(whole < low ? low : whole > high ? high : whole);
    }
    return result;
}

template <typename T, unsigned N>
vector<T, 2 * N> concat(const vector<T, N> &first, const vector<T, N> &second) {
    vector<T, 2 * N> result;
    result.insert(0, first), result.insert(1, second);
    return result;
}

template <unsigned N, typename T, unsigned GIVEN, typename Source>
vector<T, N> shuffled(const vector<T, GIVEN> &x, Source source) {
    vector<T, N> result;
    COUNT_AS(VECTOR, result.REGISTERS);
    EACH_LANE result.lanes[n] = x.lanes[source(n)];
    return result;
}

template <typename T, unsigned N>
vector<T, N> transpose(const vector<T, N> &x, unsigned rows, unsigned columns) {
    if (rows * columns != N || rows < 4 || columns < 4) __builtin_trap();
    return shuffled<N>(x, [=](unsigned n) { return n % rows * columns + n / rows; });
}

template <typename T, unsigned N>
vector<T, N> shuffle_down_rotate(const vector<T, N> &x, unsigned count) {
    return shuffled<N>(x, [=](unsigned n) { return (n + count) % N; });
}

template <typename T, unsigned N>
vector<T, N / 2> filter_even(const vector<T, N> &x, unsigned run) {
    return shuffled<N / 2>(x, [=](unsigned n) { return n / run * 2 * run + n % run; });
}

template <typename T, unsigned N>
vector<T, N / 2> filter_odd(const vector<T, N> &x, unsigned run) {
    return shuffled<N / 2>(x, [=](unsigned n) { return (n / run * 2 + 1) * run + n % run; });
}

template <typename T, unsigned N>
auto interleave_zip(const vector<T, N> &a, const vector<T, N> &b, unsigned run) {
    auto source = [=](unsigned n) { return n / run % 2 * N + n / run / 2 * run + n % run; };
    auto both = shuffled<2 * N>(concat(a, b), source);
    struct { vector<T, N> first, second; } halves{both.template extract<N>(0), both.template extract<N>(1)};
    return halves;
}

template <typename Accumulator>
Accumulator op_zero(const Accumulator &sums, bool is_zeroed) { return is_zeroed ? Accumulator() : sums; }

template <unsigned M, unsigned K, unsigned N, typename A, typename B, typename Tag>
class mmul {
    using Lane = typename Tag::lane;
    static constexpr unsigned shape = M * 100 + K * 10 + N;
    static_assert(shape == (__is_same(A, bfloat16) ? 488 : sizeof(A) == 1 ? 888 : 448));
    static_assert(sizeof(A) == sizeof(B) && sizeof(Lane) == (shape == 448 ? 8 : 4));
    accum<Tag, M * N> sums_;

public:
    mmul() {}
    mmul(const accum<Tag, M * N> &start) : sums_(start) {}

    void mac(const vector<A, M * K> &a, const vector<B, K * N> &b) {
        COUNT_AS(MATRIX, 1);
        for (unsigned lane = 0; lane < M * N; lane++) {
            Lane &sum = sums_.lanes[lane];
            for (unsigned k = 0; k < K; k++) {
                Lane x = a.lanes[lane / N * K + k], y = b.lanes[k * N + lane % N];
                using stand_in::flushed;
                if constexpr (__is_same(Lane, float))
                    sum = flushed(__builtin_fmaf(flushed(x), flushed(y), flushed(sum)));
                else
                    sum = (Lane)((uint64_t)sum + x * y);
            }
        }
    }

    accum<Tag, M * N> to_accum() const { return sums_; }

    template <typename T>
    vector<T, M * N> to_vector() const { return sums_.template to_vector<T>(); }
};

}  // namespace aie

#undef ADDITION
#undef BINARY
#undef COMPARISON
#undef COUNT_AS
#undef EACH_LANE
#undef LANEWISE
#undef OF_INTEGERS
