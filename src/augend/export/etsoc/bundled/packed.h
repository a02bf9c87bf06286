/* The packed instructions, named as in the vendor's assembler but with _ for each dot. Stock
   assemblers lack them, so each is given by its bits, as sw-sysemu's processor.cpp decodes them. */
#ifndef AUGEND_PACKED_H
#define AUGEND_PACKED_H

#include "chip.h"

enum {
    f0, f1, f2, f3, f4, f5, f6, f7, f8, f9, f10, f11, f12, f13, f14, f15,
    f16, f17, f18, f19, f20, f21, f22, f23, f24, f25, f26, f27, f28, f29, f30, f31,
};

#define ET_VECTORS(name, count, storage) storage _Alignas(32) int32_t name[count][8]

/* RISC-V's R format. An immediate or a third source takes the place of some of its fields. */
#define ET_R(opcode, funct7, funct3, rd, rs1, rs2) \
    ((uint32_t)(funct7) << 25 | (rs2) << 20 | (rs1) << 15 | (funct3) << 12 | (rd) << 7 | (opcode))
#define ET_OP(funct7, funct3, d, a, b) ET_ISSUE(ET_R(0x7b, funct7, funct3, d, a, b))
#define ET_OP_8(funct7, d, a, bits) ET_OP(funct7, (bits) & 7, d, a, (bits) >> 3)
#define ET_OP_10(funct3, d, a, n) ET_ISSUE(ET_R(0x3f, ((n) >> 5 & 31) << 2 | 2, funct3, d, a, (n) & 31))

/* Integers */
#define fadd_pi(d, a, b) ET_OP(0x03, 0, d, a, b)
#define fsub_pi(d, a, b) ET_OP(0x07, 0, d, a, b)
#define fmul_pi(d, a, b) ET_OP(0x0b, 0, d, a, b)
#define fmulh_pi(d, a, b) ET_OP(0x0b, 1, d, a, b)
#define fmin_pi(d, a, b) ET_OP(0x17, 0, d, a, b)
#define fmax_pi(d, a, b) ET_OP(0x17, 1, d, a, b)
#define fxor_pi(d, a, b) ET_OP(0x03, 4, d, a, b)
#define for_pi(d, a, b) ET_OP(0x03, 6, d, a, b)
#define fand_pi(d, a, b) ET_OP(0x03, 7, d, a, b)
#define fsll_pi(d, a, b) ET_OP(0x03, 1, d, a, b)
#define fsrl_pi(d, a, b) ET_OP(0x03, 5, d, a, b)
#define fsra_pi(d, a, b) ET_OP(0x07, 5, d, a, b)
#define fle_pi(d, a, b) ET_OP(0x53, 0, d, a, b)
#define flt_pi(d, a, b) ET_OP(0x53, 1, d, a, b)
#define feq_pi(d, a, b) ET_OP(0x53, 2, d, a, b)
#define fsat8_pi(d, a) ET_OP(0x03, 3, d, a, 0)
#define fsatu8_pi(d, a) ET_OP(0x03, 3, d, a, 1)
#define fslli_pi(d, a, n) ET_OP(0x27, 1, d, a, n)
#define fsrli_pi(d, a, n) ET_OP(0x27, 5, d, a, n)
#define fsrai_pi(d, a, n) ET_OP(0x27, 7, d, a, n)
#define faddi_pi(d, a, n) ET_OP_10(0, d, a, n)
#define fandi_pi(d, a, n) ET_OP_10(1, d, a, n)

/* Floats. Where funct3 is a rounding mode, 0 rounds to nearest even and 2 rounds down. */
#define fadd_ps(d, a, b) ET_OP(0x00, 0, d, a, b)
#define fsub_ps(d, a, b) ET_OP(0x04, 0, d, a, b)
#define fmul_ps(d, a, b) ET_OP(0x08, 0, d, a, b)
#define fmadd_ps(d, a, b, c) ET_ISSUE(ET_R(0x5b, (c) << 2, 0, d, a, b))
#define fsgnjn_ps(d, a, b) ET_OP(0x10, 1, d, a, b)
#define fsgnjx_ps(d, a, b) ET_OP(0x10, 2, d, a, b)
#define fmin_ps(d, a, b) ET_OP(0x14, 0, d, a, b)
#define fmax_ps(d, a, b) ET_OP(0x14, 1, d, a, b)
#define fle_ps(d, a, b) ET_OP(0x50, 0, d, a, b)
#define flt_ps(d, a, b) ET_OP(0x50, 1, d, a, b)
#define feq_ps(d, a, b) ET_OP(0x50, 2, d, a, b)
#define fround_ps(d, a, mode) ET_OP(0x2c, mode, d, a, 1)
#define fcvt_pw_ps(d, a) ET_OP(0x60, 0, d, a, 0)
#define fcvt_ps_pw(d, a) ET_OP(0x68, 0, d, a, 0)

/* Lanes. mov.m.x sets m0, the mask of the lanes that instructions touch. */
#define mov_m_x(lanes) ET_OP_8(0x2b, 0, 0, lanes)
#define fswizz_ps(d, a, order) ET_OP_8(0x73, d, a, order)
#define fcmov_ps(d, condition, a, b) ET_ISSUE(ET_R(0x3f, (b) << 2 | 2, 2, d, condition, a))
#define fcmovm_ps(d, a, b) ET_ISSUE(ET_R(0x77, 0, 0, d, a, b))
#define fbci_pi(d, n) ET_ISSUE((uint32_t)(n) << 12 | (d) << 7 | 0x5f)
#define fbcx_ps(d, x) ET_ISSUE_RS1(ET_R(0x0b, 0, 3, d, 0, 0), x)

/* Whole vectors. Here and below, the forms that end in g pass the caches by. */
#define fbc_ps(d, at) ET_ISSUE_RS1(ET_R(0x0b, 0, 0, d, 0, 0), at)
#define flw_ps(d, at) ET_ISSUE_RS1(ET_R(0x0b, 0, 2, d, 0, 0), at)
#define fsw_ps(a, at) ET_ISSUE_RS1(ET_R(0x0b, 0, 6, 0, 0, a), at)
#define flwg_ps(d, at) ET_ISSUE_RS1(ET_R(0x0b, 0x09, 7, d, 0, 0), at)
#define fswg_ps(a, at) ET_ISSUE_RS1(ET_R(0x0b, 0x29, 7, a, 0, 0), at)

/* Gathers and scatters within 32 bytes. `pattern` has each lane's distance from `at`. */
#define ET_IN_BLOCK(funct7, f, pattern, at) ET_ISSUE_BOTH(ET_R(0x0b, funct7, 1, f, 0, 0), pattern, at)
#define fg32b_ps(...) ET_IN_BLOCK(0x04, __VA_ARGS__)
#define fg32h_ps(...) ET_IN_BLOCK(0x08, __VA_ARGS__)
#define fg32w_ps(...) ET_IN_BLOCK(0x10, __VA_ARGS__)
#define fsc32b_ps(...) ET_IN_BLOCK(0x44, __VA_ARGS__)
#define fsc32h_ps(...) ET_IN_BLOCK(0x48, __VA_ARGS__)
#define fsc32w_ps(...) ET_IN_BLOCK(0x50, __VA_ARGS__)

/* Gathers and scatters of bytes, halves and words. A register has each lane's offset in bytes. */
#define ET_INDEXED(funct7, funct3, f, offsets, at) \
    ET_ISSUE_RS2(ET_R(0x0b, funct7, funct3, f, offsets, 0), at)
#define fgb_ps(...) ET_INDEXED(0x24, 1, __VA_ARGS__)
#define fgh_ps(...) ET_INDEXED(0x28, 1, __VA_ARGS__)
#define fgw_ps(...) ET_INDEXED(0x30, 1, __VA_ARGS__)
#define fscb_ps(...) ET_INDEXED(0x64, 1, __VA_ARGS__)
#define fsch_ps(...) ET_INDEXED(0x68, 1, __VA_ARGS__)
#define fscw_ps(...) ET_INDEXED(0x70, 1, __VA_ARGS__)
#define fgbg_ps(...) ET_INDEXED(0x41, 7, __VA_ARGS__)
#define fghg_ps(...) ET_INDEXED(0x45, 7, __VA_ARGS__)
#define fgwg_ps(...) ET_INDEXED(0x49, 7, __VA_ARGS__)
#define fscbg_ps(...) ET_INDEXED(0x61, 7, __VA_ARGS__)
#define fschg_ps(...) ET_INDEXED(0x65, 7, __VA_ARGS__)
#define fscwg_ps(...) ET_INDEXED(0x69, 7, __VA_ARGS__)

/* By erratum 1.29, a read soon after a write may give old data. So a register that has been loaded
   is first read into x0, and nops keep the reader of any other result eight instructions away. */
#define fmv_x_w(a) ET_ISSUE(ET_R(0x53, 0x70, 0, 0, a, 0))
#define nops(count) ET_REPEAT(count, 0x13)

/* Keeps the largest of the statuses in a vector's lanes, which is the earliest check's. */
static inline void et_report(uint32_t *status, const int32_t lanes[8]) {
    for (int n = 0; n < 8; n++) {
        if ((uint32_t)lanes[n] > *status) *status = lanes[n];
    }
}

#endif
