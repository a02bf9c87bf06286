"""Panels, patches and vectors that stay on the array, against wide NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from backends.npu.xdna.test_plans import with_commands
from backends.npu.xdna.test_products import position_coded
from export.iron.test_moves import assert_runs_as_charged
from kernels.conv.plain_convolution import wide_conv2d
from support import assert_same, run, wide_matmul, wide_rescale

import augend as ag

slow = pytest.mark.slow
EAGER = with_commands(0.01)


@ag.kernel
def layer(a: ag.Tensor, b: ag.Tensor, bias: ag.Tensor, y: ag.Out):
    for j, i in ag.parallel(ag.tiles(y.shape[1], 16), ag.tiles(y.shape[0], 16)):
        sums = ag.acc((16, 16), ag.i32, init=ag.cast(bias[j], ag.i32))
        y[i, j] = ag.drain(ag.mma(sums, a[i], b[:, j], zero_points=(-2, 3)))


def fetched_bytes(program):
    return 4 * program.report.to_dict()["charged"]["dma"]["words"]["dram -> memory tile"]


@pytest.mark.parametrize(
    "shape",
    [
        (293, 67, 150),
        pytest.param((50, 90, 400), marks=slow),
    ],
)
def test_cores_sweep_through_ragged_blocks(shape, tmp_path):
    m, k, n = shape
    a, b = position_coded(m, k, 1), position_coded(k, n, 90)
    bias, y = np.arange(n, dtype=np.int16) * 79, np.zeros((m, n), np.int32)
    program = ag.compile(layer, a, b, bias, y, target=EAGER)
    assert_same(run(program, a, b, bias, y), wide_matmul(a, b, -2, 3, bias))
    assert "for j, share in" in program.ir("engine") or m < n
    assert_runs_as_charged(program, tmp_path)


def test_a_single_row_of_cores_sweeps_too():
    a, b = position_coded(80, 64, 1), position_coded(64, 128, 90)
    bias, y = np.arange(128, dtype=np.int16), np.zeros((80, 128), np.int32)
    one_row = replace(EAGER, hardware=EAGER.fabric._replace(cores=8))
    program = ag.compile(layer, a, b, bias, y, target=one_row)
    assert "for j, share in" in program.ir("engine")
    assert_same(run(program, a, b, bias, y), wide_matmul(a, b, -2, 3, bias))


def test_a_panel_and_its_bias_are_fetched_once():
    a, b = np.ones((1024, 256), np.int8), np.ones((256, 64), np.int8)
    bias, y = np.ones(64, np.int16), np.zeros((1024, 64), np.int32)
    program = ag.compile(layer, a, b, bias, y, target=EAGER)
    assert fetched_bytes(program) == a.nbytes + b.nbytes + bias.nbytes


@pytest.mark.parametrize(
    ("shape", "outputs", "size", "options"),
    [
        pytest.param((1, 16, 19, 12), 48, 3, {"padding": 1}, marks=slow),
        pytest.param((3, 24, 13, 9), 40, 3, {"padding": 1, "layout": "NHWC"}, marks=slow),
        pytest.param((2, 3, 45, 45), 32, 7, {"padding": 3, "stride": 2}, marks=slow),
        pytest.param((1, 16, 9, 300), 32, 3, {"dilation": 2, "groups": 2}, marks=slow),
    ],
)
def test_quantised_convolutions(shape, outputs, size, options, tmp_path):
    rng, groups = np.random.default_rng(0), options.get("groups", 1)
    x = rng.integers(-128, 128, shape, np.int8)
    w = rng.integers(-128, 128, (outputs, shape[1] // groups, size, size), np.int8)
    bias, scale = rng.integers(-9999, 9999, outputs, np.int32), rng.integers(1, 2**30, outputs)
    if options.get("layout"):
        x, w = (np.ascontiguousarray(each.transpose(0, 2, 3, 1)) for each in (x, w))
    else:
        scale = scale[:, None, None]

    def convolve(x):
        sums = ag.conv2d(x, w, bias=bias, zero_points=(5, 0), **options)
        return ag.rescale(sums, scale.astype(np.int32), 40)

    program = ag.compile(convolve, x, target=EAGER)
    sums = wide_conv2d(x, w, bias, zero_points=(5, 0), **options)
    assert_same(run(program, x), wide_rescale(sums, scale, 40))
    assert_runs_as_charged(program, tmp_path)


def test_a_patch_serves_all_the_taps():
    x, w = np.ones((1, 30, 30, 64), np.int8), np.ones((64, 3, 3, 64), np.int8)
    program = ag.compile(lambda x: ag.conv2d(x, w, layout="NHWC"), x, target="xdna2")
    assert fetched_bytes(program) <= 3 * x.nbytes + 2 * w.nbytes


@pytest.mark.parametrize("dtype", [np.int8, pytest.param(np.int16, marks=slow)])
def test_a_transpose_of_narrow_elements_moves_no_lane_by_itself(dtype, tmp_path):
    x = np.random.default_rng(0).integers(-128, 128, (48, 37)).astype(dtype)
    program = ag.compile(lambda x: x.T, x, target="xdna2")
    assert_same(run(program, x), x.T)
    assert not assert_runs_as_charged(program, tmp_path)[1]["scalar_loops"]
    assert "ag::transpose(" in (tmp_path / "kernels.cc").read_text()


@slow
def test_blocks_that_lie_one_below_the_other_share_a_patch(tmp_path):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-128, 128, n, np.int8) for n in ((2, 64, 64, 56), (64, 64, 3, 3)))
    program = ag.compile(lambda x: ag.conv2d(x, w, padding=1), x, target=EAGER)
    assert_same(run(program, x), wide_conv2d(x, w, padding=1))
    assert "for below in" in program.ir("engine")
    assert_runs_as_charged(program, tmp_path)


@slow
def test_lines_of_a_transposed_image_are_fetched_together(tmp_path):
    x = np.random.default_rng(0).integers(-128, 128, (32, 130, 57), np.int8)
    program = ag.compile(lambda x: x.transpose(1, 2, 0), x, target=EAGER)
    assert_same(run(program, x), x.transpose(1, 2, 0))
    assert_runs_as_charged(program, tmp_path)
    assert fetched_bytes(program) < 1.03 * x.nbytes


@pytest.mark.parametrize("dtype", [np.int8, pytest.param(ag.bf16.numpy, marks=slow)])
def test_a_long_product_computes_its_odd_last_row_once(dtype, tmp_path):
    a, b = (position_coded(*x) // 16 for x in ((20, 200, 1), (200, 64, 90)))
    given = a.astype(dtype), b.astype(dtype)
    program = ag.compile(ag.matmul, *given, target=with_commands(1e6))
    assert_same(run(program, *given), wide_matmul(a, b))
    executed = assert_runs_as_charged(program, tmp_path)[1]["instructions"]
    (name,) = program.report.to_dict()["instructions"]
    assert executed[name] == (3 if dtype is np.int8 else 5) * 25 * 8


@pytest.mark.slow
def test_narrow_groups_are_not_bound_by_commands():
    w, x = np.ones((128, 4, 3, 3), np.int8), ag.Spec((1, 128, 28, 28), ag.i8)
    program = ag.compile(lambda x: ag.conv2d(x, w, padding=1, groups=32), x, target="xdna2")
    assert program.report.to_dict()["estimate"]["cycles"] < 650_000
