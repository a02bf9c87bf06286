/* Tensor operations, cache upkeep and barriers. Strides are in bytes. */
#ifndef AUGEND_ETSOC_H
#define AUGEND_ETSOC_H

#include "chip.h"

#define ET_INLINE static inline __attribute__((always_inline))
#define ET_OUTLINE static __attribute__((noinline, unused))

#define ET_CSR_MULTIPLY 0x801
#define ET_CSR_ERRORS 0x808
#define ET_CSR_BARRIER 0x820
#define ET_CSR_CREDIT 0x821
#define ET_CSR_WAIT 0x830
#define ET_CSR_LOAD 0x83f
#define ET_CSR_STORE 0x87f
#define ET_CSR_EVICT 0x89f
#define ET_CSR_FLUSH 0x8bf
#define ET_CSR_HART 0xcd0

enum { ET_LINE = 64, ET_MOST_LINES = 16, ET_HARTS = 64, ET_BANKS = 4 };

/* 64 * shire + 2 * minion + hart */
ET_INLINE int64_t et_hart_number(void) {
    int64_t number;
    ET_READ(number, ET_CSR_HART);
    return number;
}

/* A tensor operation that fails sets a bit here, and does not trap. */
ET_INLINE uint64_t et_tensor_errors(void) {
    uint64_t errors;
    ET_READ(errors, ET_CSR_ERRORS);
    return errors;
}

/* Tensor operations */

enum et_unit { ET_LOAD0, ET_LOAD1, ET_CACHES = 6, ET_MULTIPLY, ET_STORE };
enum et_layout { ET_PLAIN, ET_INTERLEAVE_8, ET_INTERLEAVE_16 };
enum et_types {
    ET_F32_F32 = 0 << 1,
    ET_F16_F16 = 1 << 1,
    ET_I8_I8 = 3 << 1,
    ET_U8_I8 = ET_I8_I8 | 1 << 21,
    ET_I8_U8 = ET_I8_I8 | 1 << 22,
    ET_U8_U8 = ET_U8_I8 | ET_I8_U8,
};
enum { ET_ADD, ET_OVERWRITE };

ET_INLINE void et_wait(enum et_unit unit) { ET_WRITE(ET_CSR_WAIT, unit); }

/* Fills lines of the L1 scratchpad. An interleaved one takes 16 columns of four or two rows. */
ET_INLINE void et_load(enum et_unit unit, enum et_layout layout, uint64_t first_line,
                       uint64_t lines, const char *from, uint64_t stride) {
    uint64_t control = (uint64_t)layout << 59 | first_line << 53 | (lines - 1);
    ET_WRITE_WITH_STRIDE(ET_CSR_LOAD, control | (uint64_t)from, stride | unit);
}

/* Terms count in words of four bytes. Integer sums grow in a store of their own, and only the
   multiply that is `last` leaves them in the registers. */
ET_INLINE void et_multiply(enum et_types types, uint64_t start, uint64_t rows, uint64_t words,
                           uint64_t columns, uint64_t left_line, uint64_t left_word,
                           uint64_t right_line, uint64_t last) {
    uint64_t shape = (columns - 1) / 4 << 55 | (rows - 1) << 51 | (words - 1) << 47;
    uint64_t operands = left_word << 43 | right_line << 12 | left_line << 4;
    ET_WRITE(ET_CSR_MULTIPLY, shape | operands | last << 23 | types | start);
}

/* Row i of the sums is in f(2i) and f(2i + 1). */
ET_INLINE void et_store(char *to, uint64_t stride, uint64_t first_row, uint64_t rows,
                        uint64_t columns) {
    uint64_t skips = columns < 16, shape = (columns / 4 - 1) << 55 | (rows - 1) << 51;
    ET_WRITE_WITH_STRIDE(ET_CSR_STORE, skips << 62 | first_row << 58 | shape | (uint64_t)to, stride);
}

/* A scalar loop's accesses to lines that others write too. Each is of one element. */

#define ET_WITH_BITS(place) union { __typeof__(place) element; uint64_t bits; }

#define ET_STORE_THROUGH(place, value) \
    et_store_global(&(place), (ET_WITH_BITS(place)){.element = (value)}.bits, sizeof(place))

#define ET_LOAD_THROUGH(place)                                            \
    (ET_WITH_BITS(place)){.bits = et_load_global((uint64_t)&(place) & -8) \
                                  >> (uint64_t)&(place) % 8 * 8}.element

/* Caches. A shire's harts meet at L2, and the shires at L3. */

enum et_level { ET_TO_L2 = 1, ET_TO_L3 };

ET_INLINE void et_upkeep_lines(int evicts, enum et_level level, uint64_t at, uint64_t lines,
                               uint64_t stride) {
    while (lines) {
        uint64_t now = lines < ET_MOST_LINES ? lines : ET_MOST_LINES;
        uint64_t control = (uint64_t)level << 58 | (at & -ET_LINE) | (now - 1);
        if (evicts) ET_WRITE_WITH_STRIDE(ET_CSR_EVICT, control, stride);
        else ET_WRITE_WITH_STRIDE(ET_CSR_FLUSH, control, stride);
        at += now * stride;
        lines -= now;
    }
}

ET_INLINE void et_upkeep(int evicts, enum et_level level, uint64_t at, uint64_t bytes,
                         uint64_t runs, uint64_t stride) {
    et_fence();
    if (stride % ET_LINE == 0 && at % ET_LINE + bytes <= ET_LINE) {
        et_upkeep_lines(evicts, level, at, runs, stride);
    } else {
        for (; runs; runs--, at += stride) {
            et_upkeep_lines(evicts, level, at, (at % ET_LINE + bytes - 1) / ET_LINE + 1, ET_LINE);
        }
    }
    et_wait(ET_CACHES);
}

/* Of the lines under `runs` runs of `bytes`. */
ET_OUTLINE void et_flush(enum et_level level, const char *at, uint64_t bytes, uint64_t runs,
                         uint64_t stride) {
    et_upkeep(0, level, (uint64_t)at, bytes, runs, stride);
}

ET_OUTLINE void et_evict(enum et_level level, const char *at, uint64_t bytes, uint64_t runs,
                         uint64_t stride) {
    et_upkeep(1, level, (uint64_t)at, bytes, runs, stride);
}

/* Barriers. Each hart has two counters of credits, and waits by taking one. */

enum { ET_RELEASES, ET_ARRIVALS };

ET_INLINE uint64_t et_esr(uint64_t shire, uint64_t offset) {
    return 0x100300000 + (shire << 22) + offset;
}

ET_INLINE void et_give_credit(uint64_t shire, uint64_t minions, uint64_t hart, uint64_t counter) {
    et_write_esr(et_esr(shire, 0x400c0 + 16 * hart + 8 * counter), minions);
}

ET_INLINE void et_release(uint64_t shire) {
    for (int hart = 0; hart < 2; hart++) et_give_credit(shire, 0xffffffff, hart, ET_RELEASES);
}

ET_INLINE int et_arrives_last(void) {
    uint64_t is_last;
    et_fence();
    ET_SWAP(is_last, ET_CSR_BARRIER, (uint64_t)(ET_HARTS - 1) << 5);
    return is_last;
}

/* Tensor stores wait in a coalescing buffer for each bank of the shire's cache. */
ET_INLINE void et_drain(uint64_t shire) {
    enum { DRAIN = 10 << 8 | 1, IDLE = 4 };
    for (uint64_t bank = 0; bank < ET_BANKS; bank++) {
        uint64_t machine = et_esr(shire, 0x100 + (bank << 13));
        while ((et_read_esr(machine) >> 24 & 0xff) != IDLE) {}
        et_write_esr(machine, DRAIN);
        while ((et_read_esr(machine) >> 24 & 0xff) != IDLE) {}
    }
}

ET_OUTLINE void et_shire_barrier(void) {
    if (et_arrives_last()) et_release(et_hart_number() / ET_HARTS);
    ET_WRITE(ET_CSR_CREDIT, ET_RELEASES);
}

/* Each shire reports to the chip's first hart, which releases them all. */
ET_OUTLINE void et_chip_barrier(int shires) {
    int64_t number = et_hart_number();
    if (et_arrives_last()) {
        et_drain(number / ET_HARTS);
        et_give_credit(0, 1, 0, ET_ARRIVALS);
    }
    if (number == 0) {
        for (int shire = 0; shire < shires; shire++) ET_WRITE(ET_CSR_CREDIT, ET_ARRIVALS);
        for (int shire = 0; shire < shires; shire++) et_release(shire);
    }
    ET_WRITE(ET_CSR_CREDIT, ET_RELEASES);
}

/* What a launch with tensor stores ends with. */
ET_OUTLINE void et_drain_when_done(void) {
    if (et_arrives_last()) {
        et_drain(et_hart_number() / ET_HARTS);
        et_release(et_hart_number() / ET_HARTS);
    }
    ET_WRITE(ET_CSR_CREDIT, ET_RELEASES);
}

/* For scalar loops */

/* Correctly rounded, one bit at a time. */
static inline float et_sqrt(float x) {
    union { float value; uint32_t bits; } both = {x};
    if (!(x > 0)) return x == 0 ? x : __builtin_nanf("");
    if (both.bits >= 0x7f800000) return x;
    int exponent = both.bits >> 23;
    uint64_t square = (both.bits & 0x7fffff) | (exponent ? 0x800000 : 0), root = 0;
    for (exponent += !exponent; square < 0x800000; exponent--) square *= 2;
    square <<= exponent & 1 ? 25 : 26;
    for (uint64_t bit = 1 << 24; bit; bit /= 2) {
        if ((root | bit) * (root | bit) <= square) root |= bit;
    }
    /* No root lies halfway between two floats, so its 25th bit decides the rounding. */
    both.bits = ((uint32_t)((exponent + 125) / 2) << 23) + (uint32_t)(root + 1) / 2;
    return both.value;
}
#define AG_SQRT_F32 et_sqrt

#endif
