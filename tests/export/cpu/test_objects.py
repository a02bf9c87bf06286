"""C programs link exported objects and run them."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
from export.cpu.linking import build, launch, run, tool
from export.export_cases import CASES, arrays_of, exported, manifest_of
from support import PATHS, assert_same, edgy, wide_matmul

import augend as ag

QUICK = ("int8 layer", "f32 convolution", "softmax")


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=() if c in QUICK else pytest.mark.slow) for c in CASES]
)
def test_the_runner_passes(case, tmp_path):
    exported(case, tmp_path)
    assert launch(tmp_path) == "PASS\n"


@pytest.mark.parametrize("path", PATHS)
def test_a_product_on_threads_is_exact(path, tmp_path):
    rng = np.random.default_rng(0)
    a, w = edgy(rng, (301, 200), np.int8), edgy(rng, (200, 330), np.int8)
    program = ag.compile(lambda a: ag.matmul(a, w, zero_points=(-2, 3)), a, target=path, threads=3)
    program.export(tmp_path)
    assert "_THREADS 1\n" not in next(tmp_path.glob("ag_*.h")).read_text()
    (expected,) = arrays_of(tmp_path, "expected").values()
    assert_same(expected, wide_matmul(arrays_of(tmp_path, "file")["in_a"], w, -2, 3))
    assert launch(tmp_path) == "PASS\n"


@pytest.mark.parametrize("case", ["int8 layer", "f32 layer"])
def test_the_runner_sees_one_wrong_bit(case, tmp_path):
    file = tmp_path / next(
        b["expected"] for b in exported(case, tmp_path)["buffers"] if b["expected"]
    )
    content = file.read_bytes()
    file.write_bytes(bytes([content[0] ^ 1]) + content[1:])
    assert ": 1 of " in launch(tmp_path)


def test_nans_and_out_arrays(tmp_path):
    @ag.kernel
    def roots(x: ag.Tensor, y: ag.Out):
        y[0:2, :] = ag.cast(ag.exp(x * 200) - ag.exp(x * 300), ag.bf16)

    x, y = np.zeros((2, 9), np.float32), np.zeros((3, 9), ml_dtypes.bfloat16)
    ag.compile(roots, x, y).export(tmp_path)
    before, after = (arrays_of(tmp_path, key)["inout_y"] for key in ("file", "expected"))
    assert np.isnan(after.astype(np.float32)).any()
    assert_same(after[2], before[2])
    assert launch(tmp_path) == "PASS\n"


def test_two_objects_share_a_library_and_report_failed_checks(tmp_path):
    def square(x):
        return x * x

    def double(x):
        return x + x

    x = np.array([1, -7, 40_000], np.int32)
    for function in (square, double):
        ag.compile(function, x).export(tmp_path / function.__name__)
    (tmp_path / "both.cc").write_text(
        '#include "square/ag_square.h"\n#include "double/ag_double.h"'
    )
    build(tool("c++"), "-Werror", "-Wall", "-fsyntax-only", "both.cc", folder=tmp_path)
    objects = list(tmp_path.glob("*/*.o"))
    build(tool("cc"), "-shared", "-Wl,-z,text", *objects, "-o", "both.so", folder=tmp_path)
    names = run(tool("nm"), "-g", "--defined-only", "-j", objects[0], folder=tmp_path).stdout
    assert [name.rpartition("_")[2] for name in names.split()] == ["run", "setup"]

    library, y, memory = ctypes.CDLL(tmp_path / "both.so"), np.empty_like(x), np.empty(4096, "u1")
    packed, scratch = (ctypes.c_void_p(memory.ctypes.data // 64 * 64 + n) for n in (64, 2048))
    assert library.ag_square_setup(packed, scratch) == 0
    assert library.ag_square_run(packed, scratch, None, x.ctypes, y.ctypes) == 0
    assert y.tolist() == [1, 49, 1_600_000_000]
    x[0] = 50_000
    assert library.ag_square_run(packed, scratch, None, x.ctypes, y.ctypes) == 1
    checks = manifest_of(tmp_path / "square")["checks"]
    assert checks == [{"status": 1, "what": "a product fits i32"}]
