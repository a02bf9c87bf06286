/* A card for run.py, with the kernel compiled in. Each hart runs until it needs a credit.

   Harts read and write `cached`. Tensor loads and the host see only `settled`, which flushes,
   uncached stores and drained tensor stores reach. Products of f16 are not the chip's. It
   leaves its counts of instructions and bytes in a file beside itself. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "chip.h"

#define FIELD(high, low) (value >> (low) & (((uint64_t)2 << ((high) - (low))) - 1))
#define NEED(holds) ((holds) ? 0 : (fprintf(stderr, "stand-in: not %s\n", #holds), exit(1), 0))

enum { SCRATCHPAD = 2 << 20, STACK = 32 << 10 };
typedef union { uint8_t bytes[64]; _Float16 f16[32]; float f32[16]; uint32_t u32[16]; } Line;

static struct Hart {
    ucontext_t context;
    int credits[2], awaited, is_done, mask;
    long clock, ready[32]; /* When each register may be read. */
    Line l1[48], registers[16], integers[16];
} *harts, *hart;
static ucontext_t scheduler;
static char *cached, *settled, *buffered, arguments[1 << 16];
static size_t dram, total;
static int arrived[32];

int ENTRY(void *arguments, void *environment);

static int shire(void) { return (hart - harts) / 64; }
char *scratchpad(void) { return cached + dram + (size_t)shire() * SCRATCHPAD; }

/* NULL for the kernel's own data. */
static char *behind(uint64_t address) {
    return address - (uint64_t)cached < total ? settled + (address - (uint64_t)cached) : NULL;
}

void et_store_global(void *address, uint64_t bits, int bytes) {
    NEED((uint64_t)address % bytes == 0);
    memcpy(address, &bits, bytes);
    if (behind((uint64_t)address)) memcpy(behind((uint64_t)address), &bits, bytes);
}

uint64_t et_load_global(uint64_t address) {
    NEED(address % 8 == 0);
    return *(uint64_t *)(behind(address) ? behind(address) : (char *)address);
}

void et_max_global(uint32_t *address, uint32_t value) {
    if (value > *address) et_store_global(address, value, 4);
}

static const char *const ROUTES[2][2] = {
    {"L2 scratchpad -> vector registers", "DRAM -> vector registers"},
    {"vector registers -> L2 scratchpad", "vector registers -> DRAM"},
};

#include "packed.c"

static void load(uint64_t value, uint64_t stride) {
    int rows = (int[]){1, 4, 2}[FIELD(61, 59)], item = 4 / rows;
    NEED(FIELD(58, 53) + FIELD(3, 0) < 48);
    count("L2 scratchpad -> L1 scratchpad", 64 * (FIELD(3, 0) + 1));
    for (int line = 0; line <= FIELD(3, 0); line++) {
        for (int row = 0; row < rows; row++) {
            char *from = behind((FIELD(47, 0) & -(16 * item)) + (line * rows + row) * (stride & -64));
            uint8_t *to = hart->l1[FIELD(58, 53) + line].bytes + row * item;
            for (int column = 0; column < 16; column++) memcpy(to + 4 * column, from + item * column, item);
        }
    }
}

static void store(uint64_t value, uint64_t stride) {
    int bytes = 16 * (FIELD(56, 55) + 1), registers = (FIELD(63, 62) + 1) * (bytes == 64 ? 2 : 1);
    count(ROUTES[1][1], bytes * (FIELD(54, 51) + 1));
    for (int row = 0; row <= FIELD(54, 51); row++) {
        size_t at = ((FIELD(47, 0) + row * stride) & -bytes) - (uint64_t)cached;
        memcpy(cached + at, (char *)hart->registers + 32 * (FIELD(61, 57) + row * registers), bytes);
        memset(buffered + at / 16, shire() + 1, bytes / 16);
    }
}

static void multiply(uint64_t value) {
    int type = FIELD(3, 1), last = FIELD(50, 47);
    static const char *const INTEGERS[] = {"ima.i8.i8", "ima.u8.i8", "ima.i8.u8", "ima.u8.u8"};
    count(type == 0 ? "fma.f32" : type == 1 ? "fma.f16" : INTEGERS[FIELD(22, 21)], 1);
    NEED(hart->mask == 0xff);
    for (int number = 0; number < 32; number++) reading(number);
    for (int i = 0; i <= FIELD(54, 51); i++) {
        for (int j = 0; j < 4 * (FIELD(56, 55) + 1); j++) {
            for (int k = 0; k <= last; k++) {
                Line *a = &hart->l1[FIELD(9, 4) + i], *b = &hart->l1[FIELD(17, 12) + k];
                int word = FIELD(46, 43) + k, starts = FIELD(0, 0) && k == 0;
                float *sum = &hart->registers[i].f32[j];
                if (type == 0) {
                    *sum = fused(normal(a->f32[word]), normal(b->f32[j]), starts ? -0.0f : normal(*sum));
                } else if (type == 1) {
                    double first = (double)a->f16[2 * word] * b->f16[2 * j];
                    *sum = (starts ? 0 : *sum) + first + (double)a->f16[2 * word + 1] * b->f16[2 * j + 1];
                } else {
                    uint32_t whole = starts ? 0 : hart->integers[i].u32[j];
                    for (int n = 0; n < 4; n++) {
                        uint8_t x = a->bytes[4 * word + n], y = b->bytes[4 * j + n];
                        whole += (FIELD(21, 21) ? x : (int8_t)x) * (FIELD(22, 22) ? y : (int8_t)y);
                    }
                    (FIELD(23, 23) && k == last ? hart->registers : hart->integers)[i].u32[j] = whole;
                }
            }
        }
    }
}

static void write_back(uint64_t value, uint64_t stride) {
    for (int line = 0; line <= FIELD(3, 0); line++) {
        char *at = (char *)(FIELD(47, 6) << 6) + line * stride;
        NEED(FIELD(59, 58) == (at >= cached + dram && at < cached + total ? 1 : 2));
        if (behind((uint64_t)at)) memcpy(behind((uint64_t)at), at, 64);
    }
}

uint64_t read_csr(int csr) { return csr == 0xcd0 ? hart - harts : 0; }

uint64_t write_csr(int csr, uint64_t value, uint64_t x31) {
    hart->clock++;
    NEED((hart - harts) % 2 == 0 || (csr != 0x801 && csr != 0x83f && csr != 0x87f));
    if (csr == 0x801) multiply(value);
    if (csr == 0x83f) load(value, x31);
    if (csr == 0x87f) store(value, x31);
    if (csr == 0x8bf) write_back(value, x31);
    if (csr == 0x820) return !(arrived[shire()] = (arrived[shire()] + 1) % (FIELD(12, 5) + 1));
    if (csr == 0x821) {
        hart->awaited = value;
        if (!hart->credits[value]) swapcontext(&hart->context, &scheduler);
        hart->credits[value]--;
    }
    return 0;
}

uint64_t et_read_esr(uint64_t address) { return 4 << 24; }

void et_write_esr(uint64_t address, uint64_t value) {
    int whose = address >> 22 & 0xff, which = address >> 3 & 3;
    if ((address & 0x3fffe0) == 0x3400c0) {
        for (int n = 0; n < 32; n++) harts[64 * whose + 2 * n + which / 2].credits[which % 2] += value >> n & 1;
        return;
    }
    NEED((address & 0x3f9fff) == 0x300100 && value == 0xa01);
    for (size_t at = 0; at < dram; at += 16) {
        if (buffered[at / 16] == whose + 1 && at / 64 % 4 == (address >> 13 & 3)) {
            memcpy(settled + at, cached + at, 16);
            buffered[at / 16] = 0;
        }
    }
}

static void run(void) {
    if (ENTRY(arguments, NULL)) exit(puts("the kernel refused") + 1);
    hart->is_done = 1;
}

int main(int given, char **words) {
    int shires = atoi(words[5]);
    FILE *before = fopen(words[3], "rb");
    fseek(before, 0, SEEK_END);
    dram = ftell(before), total = dram + (size_t)shires * SCRATCHPAD;
    rewind(before);
    cached = aligned_alloc(256, total + 256 - total % 256), settled = malloc(total), buffered = calloc(dram, 1);
    NEED(fread(cached, 1, dram, before) == dram);
    memcpy(settled, cached, dram);
    NEED(fread(arguments, 1, sizeof arguments, fopen(words[2], "rb")));
    for (int n = 6; n < given; n++) *(uint64_t *)(arguments + atoi(words[n])) += (uint64_t)cached;

    harts = calloc(64 * shires, sizeof *harts);
    for (hart = harts; hart < harts + 64 * shires; hart++) {
        getcontext(&hart->context);
        hart->context.uc_stack = (stack_t){.ss_sp = malloc(STACK), .ss_size = STACK};
        hart->context.uc_link = &scheduler;
        hart->awaited = -1, hart->mask = 0xff;
        makecontext(&hart->context, run, 0);
    }
    /* Backwards, so that the order of the program's text hides no missing barrier. */
    for (int has_run = 1; has_run--;) {
        for (hart = harts + 64 * shires; hart-- > harts;) {
            if (hart->is_done || (hart->awaited >= 0 && !hart->credits[hart->awaited])) continue;
            swapcontext(&scheduler, &hart->context);
            has_run = 1;
        }
    }
    for (hart = harts; hart < harts + 64 * shires; hart++) NEED(hart->is_done);
    char path[4096];
    snprintf(path, sizeof path, "%s.counts", words[0]);
    FILE *counts = fopen(path, "w");
    for (int n = 0; n < 256; n++) if (counted[n].name) fprintf(counts, "%ld %s\n", counted[n].count, counted[n].name);
    return fwrite(settled, 1, dram, fopen(words[4], "wb")) != dram;
}
