/* The packed unit, for card.c. It decodes instructions from their bits, counts them, and stops at
   what an erratum forbids: an early read, a misaligned access or a masked uncached vector. */

static struct { const char *name; long count; } counted[256];

static void count(const char *name, long more) {
    int n = (uintptr_t)name % 251;
    while (counted[n].name && counted[n].name != name) n = (n + 1) % 256;
    counted[n].name = name, counted[n].count += more;
}

typedef union { uint32_t u; int32_t i; float f; } Lane;
enum { LOADED = 1 << 30 };

static Lane *reading(int number) {
    NEED(hart->ready[number] <= hart->clock);
    return (Lane *)hart->registers + 8 * number;
}

static void writing(int number, const Lane *lanes, int mask, int delay) {
    for (int n = 0; n < 8; n++) if (mask >> n & 1) ((Lane *)hart->registers)[8 * number + n] = lanes[n];
    hart->ready[number] = hart->clock + delay;
}

static float normal(float x) { return fabsf(x) < 0x1p-126f ? x * 0 : x; }

/* The sum is rounded to 24 bits before it counts as too small. */
static float fused(float a, float b, float c) {
    return fabs((double)a * b + c) < 0x1p-126 * (1 - 0x1p-25) ? fmaf(a, b, c) * 0 : fmaf(a, b, c);
}

static float extreme(float a, float b, int larger) {
    if (a == b) return !signbit(a) == larger ? a : b;
    return larger ? fmaxf(a, b) : fminf(a, b);
}

static int32_t clamp(double x, int32_t low, int32_t high) { return x < low ? low : x < high ? x : high; }

#define IS(name, field, result) return *mnemonic = name, (Lane){.field = (result)}

static Lane computed(uint32_t value, Lane a, Lane b, const char **mnemonic) {
    int rs2 = FIELD(24, 20);
    float x = normal(a.f), y = normal(b.f);
    switch (FIELD(31, 25) << 4 | FIELD(14, 12)) {
    case 0x000: IS("fadd.ps", f, normal(x + y));
    case 0x040: IS("fsub.ps", f, normal(x - y));
    case 0x080: IS("fmul.ps", f, fused(x, y, -0.0f));
    case 0x101: IS("fsgnjn.ps", f, copysignf(a.f, -b.f));
    case 0x102: IS("fsgnjx.ps", u, a.u ^ (b.u & 1u << 31));
    case 0x140: IS("fmin.ps", f, extreme(x, y, 0));
    case 0x141: IS("fmax.ps", f, extreme(x, y, 1));
    case 0x500: IS("fle.ps", i, -(x <= y));
    case 0x501: IS("flt.ps", i, -(x < y));
    case 0x502: IS("feq.ps", i, -(x == y));
    case 0x2c0: NEED(rs2 == 1); IS("fround.ps", f, rintf(x));
    case 0x2c2: NEED(rs2 == 1); IS("fround.ps", f, floorf(x));
    case 0x600: NEED(rs2 == 0); IS("fcvt.pw.ps", i, clamp(rintf(x), INT32_MIN, INT32_MAX));
    case 0x680: NEED(rs2 == 0); IS("fcvt.ps.pw", f, a.i);
    case 0x030: IS("fadd.pi", u, a.u + b.u);
    case 0x031: IS("fsll.pi", u, b.u < 32 ? a.u << b.u : 0);
    case 0x033: IS(rs2 ? "fsatu8.pi" : "fsat8.pi", u, (uint8_t)(rs2 ? clamp(a.i, 0, 255) : clamp(a.i, -128, 127)));
    case 0x034: IS("fxor.pi", u, a.u ^ b.u);
    case 0x035: IS("fsrl.pi", u, b.u < 32 ? a.u >> b.u : 0);
    case 0x036: IS("for.pi", u, a.u | b.u);
    case 0x037: IS("fand.pi", u, a.u & b.u);
    case 0x070: IS("fsub.pi", u, a.u - b.u);
    case 0x075: IS("fsra.pi", i, a.i >> (b.u < 32 ? b.u : 31));
    case 0x0b0: IS("fmul.pi", u, a.u * b.u);
    case 0x0b1: IS("fmulh.pi", i, (int64_t)a.i * b.i >> 32);
    case 0x170: IS("fmin.pi", i, a.i < b.i ? a.i : b.i);
    case 0x171: IS("fmax.pi", i, a.i > b.i ? a.i : b.i);
    case 0x271: IS("fslli.pi", u, a.u << rs2);
    case 0x275: IS("fsrli.pi", u, a.u >> rs2);
    case 0x277: IS("fsrai.pi", i, a.i >> rs2);
    case 0x530: IS("fle.pi", i, -(a.i <= b.i));
    case 0x531: IS("flt.pi", i, -(a.i < b.i));
    case 0x532: IS("feq.pi", i, -(a.i == b.i));
    }
    NEED(!"a known instruction");
    return a;
}

static const char *const ACCESSES[2][128] = {
    {[0x04] = "fg32b.ps", [0x08] = "fg32h.ps", [0x10] = "fg32w.ps", [0x24] = "fgb.ps",
     [0x28] = "fgh.ps", [0x30] = "fgw.ps", [0x44] = "fsc32b.ps", [0x48] = "fsc32h.ps",
     [0x50] = "fsc32w.ps", [0x64] = "fscb.ps", [0x68] = "fsch.ps", [0x70] = "fscw.ps"},
    {[0x09] = "flwg.ps", [0x29] = "fswg.ps", [0x41] = "fgbg.ps", [0x45] = "fghg.ps",
     [0x49] = "fgwg.ps", [0x61] = "fscbg.ps", [0x65] = "fschg.ps", [0x69] = "fscwg.ps"},
};

static const char *accessed(uint32_t value, uint64_t rs1, uint64_t rs2) {
    int funct3 = FIELD(14, 12), funct7 = FIELD(31, 25), is_uncached = funct3 == 7;
    const char *name = funct3 == 0 ? "fbc.ps" : funct3 == 2 ? "flw.ps" : funct3 == 6 ? "fsw.ps" : ACCESSES[is_uncached][funct7];
    NEED(name);
    int is_store = name[1] == 's', is_indexed = name[1] == 'g' || (is_store && name[2] == 'c');
    int size = !is_indexed || strchr(name, 'w') ? 4 : strchr(name, 'h') ? 2 : 1;
    NEED(is_indexed || funct3 == 0 || (rs1 % 32 == 0 && (!is_uncached || !is_store || hart->mask == 0xff)));
    Lane *stored = is_store ? reading(funct3 == 6 ? FIELD(24, 20) : FIELD(11, 7)) : NULL, loaded[8];
    for (int n = 0; n < 8; n++) {
        if (!(hart->mask >> n & 1)) continue;
        uint64_t at = rs1 + 4 * n * (funct3 != 0);
        if (strchr(name, '3')) at = (rs2 & -32) + (rs2 + (rs1 >> (5 - size / 2) * n) * size) % 32;
        else if (is_indexed) at = rs2 + reading(FIELD(19, 15))[n].i;
        NEED(at % size == 0);
        char *far = behind(at), *from = far && is_uncached ? far : (char *)at;
        int is_dram = at - (uint64_t)cached < dram;
        if (far) count(ROUTES[is_store][is_dram], size);
        if (!is_store) loaded[n].i = size == 1 ? *(int8_t *)from : size == 2 ? *(int16_t *)from : *(int32_t *)from;
        else memcpy(from, stored + n, size), memcpy((char *)at, stored + n, size);
    }
    if (!is_store) writing(FIELD(11, 7), loaded, hart->mask, LOADED);
    return name;
}

static const char *executed(uint32_t value, uint64_t x, uint64_t y) {
    int opcode = FIELD(6, 0), funct3 = FIELD(14, 12), funct7 = FIELD(31, 25), mask = hart->mask;
    int rs1 = FIELD(19, 15), rs2 = FIELD(24, 20), eight = rs2 << 3 | funct3;
    if (value == 0x13) return "nop";
    if ((value & ~(31 << 15)) == 0xe0000053) return hart->ready[rs1] = hart->clock + 2, "fmv.x.w";
    if (opcode == 0x0b && funct3 != 3) return accessed(value, x, y);
    if (opcode == 0x7b && funct7 == 0x2b) return NEED(!rs1 && !FIELD(11, 7)), hart->mask = eight, "mov.m.x";
    const char *name;
    Lane lanes[8];
    for (int n = 0; n < 8; n++) {
        int32_t ten = (int32_t)value >> 27 << 5 | rs2;
        if (opcode == 0x0b) name = "fbcx.ps", lanes[n].u = x;
        else if (opcode == 0x5f) name = "fbci.pi", lanes[n].i = (int32_t)value >> 12;
        else if (opcode == 0x77) name = "fcmovm.ps", lanes[n] = reading(hart->mask >> n & 1 ? rs1 : rs2)[n], mask = 0xff;
        else if (opcode == 0x5b && funct7 % 4 == 0 && funct3 == 0) {
            name = "fmadd.ps";
            lanes[n].f = fused(normal(reading(rs1)[n].f), normal(reading(rs2)[n].f), normal(reading(funct7 / 4)[n].f));
        } else if (opcode == 0x3f && funct7 % 4 == 2) {
            Lane a = reading(rs1)[n];
            if (funct3 == 0) name = "faddi.pi", lanes[n].u = a.u + ten;
            else if (funct3 == 1) name = "fandi.pi", lanes[n].u = a.u & ten;
            else name = "fcmov.ps", lanes[n] = reading(a.u ? rs2 : funct7 / 4)[n];
        } else if (NEED(opcode == 0x7b), funct7 == 0x73) {
            name = "fswizz.ps", lanes[n] = reading(rs1)[(n & 4) + (eight >> n % 4 * 2 & 3)];
        } else {
            int is_unary = funct7 == 0x27 || funct7 == 0x2c || funct7 >= 0x60 || (funct7 == 3 && funct3 == 3);
            lanes[n] = computed(value, reading(rs1)[n], reading(is_unary ? rs1 : rs2)[n], &name);
        }
    }
    writing(FIELD(11, 7), lanes, mask, 9);
    return name;
}

void issue(uint32_t bits, uint64_t rs1, uint64_t rs2, int times) {
    count(executed(bits, rs1, rs2), times);
    hart->clock += times;
}
