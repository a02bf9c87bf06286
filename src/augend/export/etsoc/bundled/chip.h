/* ET-SoC-1's own instructions and registers. No other C file has assembly. */
#ifndef AUGEND_CHIP_H
#define AUGEND_CHIP_H

#include <stdint.h>

/* Sums stay in f0 to f31 from their first multiply to their store, with C code in between. So the
   compiler must not know that those registers exist. It would also save only 32 of each one's 256
   bits. The floats of a scalar loop therefore run in software. */
#ifdef __riscv_flen
#error "the f registers hold the accumulator; compile with -march=rv64im -mabi=lp64"
#endif

/* This shire's L2 scratchpad. */
#define ET_SCRATCHPAD ((char *)0xbf800000)

#define ET_TEXT(x) #x
#define ET_WRITE(csr, value) \
    __asm__ volatile("csrw " ET_TEXT(csr) ", %0" : : "r"((uint64_t)(value)) : "memory")

/* An operation on rows takes their stride from x31. */
#define ET_WRITE_WITH_STRIDE(csr, value, stride)                 \
    __asm__ volatile("mv x31, %1\n\tcsrw " ET_TEXT(csr) ", %0"   \
                     :                                           \
                     : "r"((uint64_t)(value)), "r"((uint64_t)(stride)) \
                     : "x31", "memory")

#define ET_READ(result, csr) __asm__ volatile("csrr %0, " ET_TEXT(csr) : "=r"(result))

#define ET_SWAP(result, csr, value) \
    __asm__ volatile("csrrw %0, " ET_TEXT(csr) ", %1" : "=r"(result) : "r"(value) : "memory")

/* An instruction of packed.h, by its bits. Its fields rs1 and rs2 may take values of the compiler's.
   The assembler knows no f registers, and the x register of each number has the same encoding. */
#define ET_ISSUE(bits) __asm__ volatile(".4byte %0" : : "i"(bits))
#define ET_REPEAT(count, bits) __asm__ volatile(".fill %0, 4, %1" : : "i"(count), "i"(bits))
#define ET_FIELDS(bits, sources, rs1, rs2)                                                       \
    __asm__ volatile(".insn r %0, %1, %2, x%3, " sources                                         \
                     :                                                                           \
                     : "i"((bits) & 0x7f), "i"((bits) >> 12 & 7), "i"((bits) >> 25),             \
                       "i"((bits) >> 7 & 31), rs1, rs2                                           \
                     : "memory")
#define ET_ISSUE_RS1(bits, x) ET_FIELDS(bits, "%4, x%5", "r"((int64_t)(x)), "i"((bits) >> 20 & 31))
#define ET_ISSUE_RS2(bits, x) ET_FIELDS(bits, "x%4, %5", "i"((bits) >> 15 & 31), "r"((int64_t)(x)))
#define ET_ISSUE_BOTH(bits, x, y) ET_FIELDS(bits, "%4, %5", "r"((int64_t)(x)), "r"((int64_t)(y)))

static inline void et_fence(void) { __asm__ volatile("fence" : : : "memory"); }

static inline uint64_t et_read_esr(uint64_t address) { return *(volatile uint64_t *)address; }

static inline void et_write_esr(uint64_t address, uint64_t value) {
    *(volatile uint64_t *)address = value;
}

#define ET_GLOBAL(width, operation, address, value)                        \
    __asm__ volatile(".insn r 0x3b, " #width ", " #operation ", x0, %0, %1" \
                     :                                                     \
                     : "r"(address), "r"(value)                            \
                     : "memory")

/* sbg, shg, amoswapg.w and amoswapg.d, which pass the caches by. */
static inline void et_store_global(void *address, uint64_t bits, int bytes) {
    if (bytes == 1) ET_GLOBAL(3, 0x09, address, bits);
    if (bytes == 2) ET_GLOBAL(3, 0x0d, address, bits);
    if (bytes == 4) ET_GLOBAL(2, 0x05, address, bits);
    if (bytes == 8) ET_GLOBAL(3, 0x05, address, bits);
}

/* amoorg.d with zero: no plain load of an x register passes the caches by. */
static inline uint64_t et_load_global(uint64_t address) {
    uint64_t bits;
    __asm__ volatile(".insn r 0x3b, 3, 0x21, %0, %1, x0" : "=r"(bits) : "r"(address) : "memory");
    return bits;
}

/* amomaxug.w */
static inline void et_max_global(uint32_t *address, uint32_t value) {
    ET_GLOBAL(2, 0x71, address, value);
}

#endif
