"""The host runner, built against a stand-in for pto-isa with a kernel written here."""

import shutil
import subprocess

import numpy as np
import pytest
from export.export_cases import manifest_of

import augend as ag

STAND_IN = """
#pragma once
using aclrtStream = void*;
using pipe_t = int;
enum { PIPE_S, ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST };
inline int succeed(...) { return 0; }
#define aclInit succeed
#define aclFinalize succeed
#define aclrtSetDevice succeed
#define aclrtResetDevice succeed
#define aclrtCreateStream succeed
#define aclrtDestroyStream succeed
#define aclrtSynchronizeStream succeed
#define aclrtFree succeed
inline int aclrtMalloc(void** made, size_t size, int) { return !(*made = malloc(size)); }
inline int aclrtMemcpy(void* to, size_t, const void* from, size_t size, int) {
    return !memcpy(to, from, size);
}
namespace pto::cpu_sim {
inline void set_execution_context(int, int, int) {}
}
"""
# The vector cores wait for the cube. The environment then says what they get wrong.
KERNEL = """
void %s(%s) {
#ifdef __DAV_CUBE__
    __builtin_cce_ffts_cross_core_sync(PIPE_S, 3);
#else
    __builtin_cce_wait_flag_dev(3);
    for (int i = 0; i < 4 && cores::self == 0; ++i) {
        out_output_0[i] = in_n[i] + 1 + !!getenv("INTEGER");
        out_output_1[i] = in_x[i] * 2 * (getenv("SCALE") ? atof(getenv("SCALE")) : 1);
        out_output_2[i] = fmin(rint(-exp(in_x[i])), -1) - atoi(getenv("STEPS") ?: "0");
        status[0] = !!getenv("STATUS");
    }
#endif
}
"""
C_TYPES = {"!pto.ptr<i32>": "int32_t*", "!pto.ptr<f32>": "float*", "!pto.ptr<i8>": "int8_t*"}

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner") / "export"
    examples = np.zeros(4, np.int32), np.zeros(4, np.float32)

    def outputs(n, x):
        return n + 1, x * 2, ag.minimum(ag.quantize(-ag.exp(x), 1.0), -1)

    ag.compile(outputs, *examples, target="ascend-a2").export(folder)
    (launch,) = manifest_of(folder)["launches"]
    signature = ", ".join(f"{C_TYPES[x['type']]} {x['buffer']}" for x in launch["arguments"])
    (folder / "kernel.cpp").write_text(KERNEL % (launch["kernel"], signature))
    (folder / "cpu_missing.h").write_text("")  # The stand-in has no tiles.
    (folder / "pto").mkdir()
    (folder / "pto/pto-inst.hpp").write_text(STAND_IN)
    build = ["g++", "-std=c++17", "-pthread", "-D__CPU_SIM", "run.cpp", "-o", "run"]
    subprocess.run(build, cwd=folder, check=True)
    return folder


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ({}, 0, "out_output_1: identical"),
        ({"SCALE": "1.00001"}, 0, "out_output_1: 4 of 4 elements differ, by at most"),
        ({"SCALE": "1.001"}, 1, "is allowed"),
        ({"SCALE": "nan"}, 1, "by at most inf"),
        ({"INTEGER": "1"}, 1, "out_output_0: 4 of 4 elements differ\n"),
        ({"STEPS": "1"}, 0, "by at most 1; 1 is allowed"),
        ({"STEPS": "2"}, 1, "by at most 2; 1 is allowed"),
        ({"STATUS": "1"}, 1, "status 1: a check failed"),
    ],
)
def test_the_runner_tells_right_from_wrong(folder, fault, status, words):
    run = subprocess.run(["./run"], cwd=folder, env=fault, capture_output=True, text=True)
    assert (run.returncode, run.stdout.split()[-1]) == (status, "FAIL" if status else "PASS")
    assert words in run.stdout
