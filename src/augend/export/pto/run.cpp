// Launches the test vectors and compares the outputs with those of Augend's simulator.
// README.md says how to build it. Run it in this folder.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "pto/pto-inst.hpp"

#ifdef __CPU_SIM
#include "cpu_cores.h"
// The simulator defines both sides' macros. Each side is compiled alone.
#undef __DAV_VEC__
#define __DAV_CUBE__
namespace on_cube {
#include "kernel.cpp"
}
#undef __DAV_CUBE__
#define __DAV_VEC__
namespace on_vector {
#include "kernel.cpp"
}
#define LAUNCH(kernel, count, ...) \
    cores::run(count, [&] { on_cube::kernel(__VA_ARGS__); }, [&] { on_vector::kernel(__VA_ARGS__); })
#else
#include "acl/acl.h"
#include "kernel.cpp"
extern "C" int rtGetC2cCtrlAddr(uint64_t* address, uint32_t* length);
#define LAUNCH(kernel, count, ...) kernel<<<count, nullptr, stream>>>(__VA_ARGS__)
#endif

// An integer has no exponent bits.
struct Buffer {
    const char* name;
    size_t bytes;
    int item_bytes, exponent_bits, fraction_bits;
    const char *before, *expected;
};

#include "program.h"

using Bytes = std::vector<unsigned char>;

static void need(bool holds, const char* what) {
    if (holds) return;
    std::fprintf(stderr, "failed: %s\n", what);
    std::exit(2);
}
#define CALL(call) need((call) == 0, #call)

static Bytes contents(const char* path, size_t size) {
    Bytes bytes(size + 1);
    std::FILE* file = std::fopen(path, "rb");
    need(file && std::fread(bytes.data(), 1, size + 1, file) == size, path);
    std::fclose(file);
    bytes.pop_back();
    return bytes;
}

static double value_at(const Buffer& buffer, const Bytes& bytes, size_t at) {
    uint32_t bits = 0;
    std::memcpy(&bits, &bytes[at], buffer.item_bytes);
    int width = buffer.fraction_bits, top = (1 << buffer.exponent_bits) - 1;
    int fraction = bits & ((1u << width) - 1), exponent = bits >> width & top;
    double size = std::ldexp(fraction + (exponent ? 1 << width : 0),
                             std::max(exponent, 1) - top / 2 - width);
    // With four exponent bits there is no infinity, and only the largest pattern is NaN.
    if (exponent == top && (top != 15 || fraction == 7)) size = fraction ? NAN : INFINITY;
    return bits >> (width + buffer.exponent_bits) ? -size : size;
}

static bool agrees(const Buffer& buffer, const Bytes& got, const Bytes& expected) {
    if (got == expected) {
        std::printf("%s: identical\n", buffer.name);
        return true;
    }
    size_t step = buffer.item_bytes, different = 0;
    double largest = 0, worst = 0;
    for (size_t at = 0; at < buffer.bytes; at += step) {
        bool is_same = std::memcmp(&got[at], &expected[at], step) == 0;
        different += !is_same;
        if (!buffer.exponent_bits) continue;
        double a = value_at(buffer, got, at), b = value_at(buffer, expected, at);
        if (std::isfinite(b)) largest = std::max(largest, std::fabs(b));
        if (is_same || (std::isnan(a) && std::isnan(b))) continue;
        worst = std::isnan(a - b) ? INFINITY : std::max(worst, std::fabs(a - b));
    }
    std::printf("%s: %zu of %zu elements differ", buffer.name, different, buffer.bytes / step);
    if (!buffer.exponent_bits) {
        std::printf("\n");
        return false;
    }
    // One step of a narrow result's rounding, or what another order of an f32 sum explains.
    double allowed = largest * std::ldexp(1, -std::min(buffer.fraction_bits, 14));
    std::printf(", by at most %g; %g is allowed\n", worst, allowed);
    return worst <= allowed;
}

int main() {
    constexpr size_t count = sizeof(BUFFERS) / sizeof(BUFFERS[0]), status = count - 1;
    aclrtStream stream;
    uint64_t ffts = 0;
    void* memory[count];
    CALL(aclInit(nullptr));
    CALL(aclrtSetDevice(0));
    CALL(aclrtCreateStream(&stream));
#if !defined(__CPU_SIM) && !defined(AUGEND_A5)
    uint32_t length;
    CALL(rtGetC2cCtrlAddr(&ffts, &length));
#endif
    for (size_t n = 0; n < count; ++n) {
        const Buffer& buffer = BUFFERS[n];
        size_t size = buffer.bytes;
        Bytes start = buffer.before ? contents(buffer.before, size)
                                    : Bytes(size, n == status ? 0 : 0xFF);
        CALL(aclrtMalloc(&memory[n], std::max<size_t>(size, 1), ACL_MEM_MALLOC_HUGE_FIRST));
        if (size) CALL(aclrtMemcpy(memory[n], size, start.data(), size, ACL_MEMCPY_HOST_TO_DEVICE));
    }
    launch_all(memory, ffts, stream);
    CALL(aclrtSynchronizeStream(stream));

    bool passed = true;
    for (size_t n = 0; n < count; ++n) {
        const Buffer& buffer = BUFFERS[n];
        size_t size = buffer.bytes;
        Bytes got(size);
        if (size) CALL(aclrtMemcpy(got.data(), size, memory[n], size, ACL_MEMCPY_DEVICE_TO_HOST));
        if (buffer.expected) passed &= agrees(buffer, got, contents(buffer.expected, size));
        for (size_t word = 0; n == status && word < size / 4; ++word) {
            if (!std::memcmp(&got[4 * word], "\0\0\0", 4)) continue;
            std::printf("status %zu: a check failed; manifest.json says which\n", word + 1);
            passed = false;
        }
        CALL(aclrtFree(memory[n]));
    }
    CALL(aclrtDestroyStream(stream));
    CALL(aclrtResetDevice(0));
    CALL(aclFinalize());
    std::puts(passed ? "PASS" : "FAIL");
    return !passed;
}
