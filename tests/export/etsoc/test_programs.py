"""Exports compile for RISC-V, and give the right bits on the stand-in."""

import numpy as np
import pytest
from backends.npu.etsoc.chips import SMALL, plan_of, smaller
from backends.npu.etsoc.test_kernels import blocked
from export.etsoc.cards import (
    assert_agrees,
    assert_runs_as_charged,
    launched,
    needs_compilers,
    set_vectors,
)
from export.export_cases import CASES, manifest_of
from kernels.conv.plain_convolution import wide_conv2d

import augend as ag

pytestmark = needs_compilers
slow = pytest.mark.slow


def whole_numbers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=[] if case == "int8 layer" else slow)
        for case in CASES
        if case != "f16 layer"  # The stand-in lacks the chip's adder; see the next test.
    ],
)
def test_the_common_cases(case, tmp_path):
    charged = assert_runs_as_charged(ag.compile(*CASES[case](), target="etsoc1"), tmp_path)
    assert not charged["scalar_loops"]


@slow
@pytest.mark.parametrize(
    ("dtype", "channels", "taps", "width", "streams", "output"),
    [
        (np.float32, 4, 1, 16, False, "direct"),
        (np.float32, 4, 3, 13, False, "staged"),
        (np.float32, 600, 1, 16, True, "direct"),
        (np.float16, 1200, 1, 16, True, "direct"),
        (np.int8, 280, 3, 13, True, "staged"),
    ],
)
def test_each_strategy_of_the_convolution(dtype, channels, taps, width, streams, output, tmp_path):
    x, w = (
        whole_numbers((1, channels, 3, width), dtype),
        whole_numbers((16, channels, taps, taps), dtype),
    )
    program = ag.compile(lambda x, w: ag.conv2d(x, w, padding=taps // 2), x, w, target=SMALL)
    assert (plan_of(program)["chunks"] > 1, plan_of(program)["output"]) == (streams, output)
    expected = wide_conv2d(x, w, padding=taps // 2).astype(program.outputs[0].dtype.numpy)
    assert_runs_as_charged(program, tmp_path, [x, w], [expected])


@slow
@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_unsigned_operands_over_a_loop_of_terms(types, tmp_path):
    a, b = np.zeros((5, 400), types[0]), np.zeros((400, 18), types[1])
    assert_runs_as_charged(ag.compile(ag.matmul, a, b, target="etsoc1"), tmp_path)


@slow
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_sums_in_each_shires_own_dram(dtype, tmp_path):
    x, w, start = (np.zeros(shape, dtype) for shape in ((140, 40), (40, 66), (140, 66)))
    y = np.zeros((140, 66), np.int32 if dtype is np.int8 else np.float32)
    ag.compile(blocked, x, w, start, y, 70, 66, 20, target=smaller(2, 16)).export(tmp_path)
    assert manifest_of(tmp_path)["scratch"]["bytes"] >= 2 * 70 * 66 * 4
    assert_agrees(tmp_path)


@slow
@pytest.mark.parametrize("name", ["ad01", "kws", "resnet8"])
def test_the_mlperf_tiny_models(name, shared, tmp_path):
    program = ag.load(shared / "models" / f"{name}_int8.tosa", target="etsoc1")
    charged = assert_runs_as_charged(program, tmp_path)
    assert sum(loop["share"] for loop in charged["scalar_loops"]) < 0.05


def test_the_runner_reports_wrong_bits_and_failed_checks(tmp_path):
    x = np.arange(40, dtype=np.int32)
    ag.compile(lambda x: x * x, x, target="etsoc1").export(tmp_path)
    set_vectors(tmp_path, [x], [x * x + (x == 7)])
    done = launched(tmp_path)
    assert (done.returncode, done.stdout) == (1, "out_output: 1 elements differ, from 7 on\n")

    x[33] = 1 << 16
    set_vectors(tmp_path, [x], [x * x])
    done = launched(tmp_path)
    assert done.returncode == 1
    assert "failed check 1: a product fits i32" in done.stdout


def test_exports_are_deterministic_and_have_no_names_of_the_user(tmp_path):
    @ag.kernel
    def doubled(x: ag.Tensor, y: ag.Out):
        for unusual in ag.parallel(range(40)):
            y[unusual] = x[unusual] * 2

    x, texts = np.zeros((40, 3), np.float32), []
    for folder in (tmp_path / "first", tmp_path / "second"):
        ag.compile(doubled, x, x.copy(), target="etsoc1").export(folder)
        texts.append([(folder / name).read_text() for name in manifest_of(folder)["files"]])
    assert texts[0] == texts[1]
    assert not any("unusual" in text or __file__ in text for text in texts[0])


def test_a_record_of_another_chip_is_refused(tmp_path):
    program = ag.compile(lambda x: x + x, np.zeros(3, np.float32), target=smaller(1, 4096))
    with pytest.raises(ag.UnsupportedError, match=r"2\.5 MiB"):
        program.export(tmp_path)
