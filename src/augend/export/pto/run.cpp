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
#include "cpu_missing.h"
// Each side is compiled alone, in a namespace. PTOAS declares a kernel `extern "C" __global__`, so
// that linkage is spent on another function, or the two copies would share a symbol.
#undef __global__
#define __global__ void takes_the_linkage();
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

#include "vectors.h"
#include "program.h"

#define CALL(call) need((call) == 0, #call)

using Bytes = std::vector<unsigned char>;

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
        const auto& buffer = BUFFERS[n];
        size_t size = buffer.bytes;
        Bytes start(size, n == status ? 0 : 0xFF);
        if (buffer.file) load(start.data(), size, buffer.file);
        CALL(aclrtMalloc(&memory[n], std::max<size_t>(size, 1), ACL_MEM_MALLOC_HUGE_FIRST));
        if (size) CALL(aclrtMemcpy(memory[n], size, start.data(), size, ACL_MEMCPY_HOST_TO_DEVICE));
    }
    launch_all(memory, ffts, stream);
    CALL(aclrtSynchronizeStream(stream));

    bool passed = true;
    for (size_t n = 0; n < count; ++n) {
        const auto& buffer = BUFFERS[n];
        size_t size = buffer.bytes;
        Bytes got(size);
        if (size) CALL(aclrtMemcpy(got.data(), size, memory[n], size, ACL_MEMCPY_DEVICE_TO_HOST));
        if (buffer.expected) passed &= agrees(&buffer, got.data(), true);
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
