"""Depthwise filters on cores with queues, whose blocks are padded on the chip."""

import numpy as np
import pytest
from export.iron.core_counts import charged, executed
from export.nki.launching import assert_charged_as_executed, run_runner
from export.pto.test_text import assert_runs, export_program
from kernels.conv.plain_convolution import wide_conv2d
from support import assert_same, checks, edgy, wide_rescale

import augend as ag
from calibration.plans import convolution, share_of_roofline

slow = pytest.mark.slow
TARGETS = ["ascend-a2", "xdna2", "trn2"]


def layer(rng, dtype, shape, taps=(3, 3), layout="NCHW", **settings):
    """Floats are small integers, so that every order of summation gives the same."""
    shapes = shape, (shape[1], 1, *taps)
    if dtype.is_float:
        x, w = (rng.integers(-4, 5, each).astype(dtype.numpy) for each in shapes)
    else:
        x, w = edgy(rng, shapes[0], dtype.numpy), edgy(rng, shapes[1], np.int8)
    if layout == "NHWC":
        x, w = (np.ascontiguousarray(array.transpose(0, 2, 3, 1)) for array in (x, w))
    return x, w, {"groups": shape[1], "layout": layout, **settings}


def random_layer(seed):
    rng = np.random.default_rng(seed)

    def pick(choices, count=None):
        return rng.choice(choices, count).tolist() if count else choices[rng.integers(len(choices))]

    dtype, channels = pick([ag.bf16, ag.bf16, ag.i8, ag.u8]), pick([2, 5, 16, 40, 131])
    shape = pick([1, 1, 3]), channels, *map(int, rng.integers(7, 24, 2))
    settings = {
        "stride": pick([1, 1, 2, 3], 2),
        "padding": pick([0, 1, 1, 2, 5], 4),
        "dilation": pick([1, 1, 1, 2], 2),
    }
    if not dtype.is_float and rng.random() < 0.7:
        settings["zero_points"] = pick([7, dtype.min]), pick([0, rng.integers(-128, 128, channels)])
    taps = pick([(3, 3), (3, 3), (2, 2), (1, 3), (4, 1), (2, 4)])
    x, w, settings = layer(rng, dtype, shape, taps, pick(["NCHW", "NHWC"]), **settings)
    bias = rng.integers(-99, 99, channels).astype(np.float32 if dtype.is_float else np.int32)
    return x, w, bias, settings, rng.random() < 0.6


def checked(target, x, w, bias, settings, is_constant):
    given = ag.const(w) if is_constant else w
    program = ag.compile(lambda x, w: ag.conv2d(x, w, bias, **settings), x, given, target=target)
    (result,) = program.simulate(*[x, w][: 2 - is_constant]).outputs
    assert_same(result, wide_conv2d(x, w, bias, **settings), bias.dtype)
    assert not checks(program)
    for total in program.report.to_dict()["accumulators"] if bias.dtype == np.int32 else ():
        assert total["range"][0] <= result.min() <= result.max() <= total["range"][1]
    return program


def assert_exports(program, folder):
    """The vendor's code gives the simulator's results, and executes what the estimate charged."""
    if program.target.name == "xdna2":
        assert executed(program, folder) == charged(program)
    elif program.target.name == "trn2":
        program.export(folder)
        assert run_runner(folder) == 0
        assert_charged_as_executed(program)
    else:
        export_program(folder, program)
        assert_runs(folder)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", [3, *(pytest.param(n, marks=slow) for n in (2, 7, 9))])
def test_random_layers(target, seed):
    checked(target, *random_layer(seed))


@slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "stride", "layout"), [(ag.bf16, 1, "NCHW"), (ag.i8, 2, "NHWC")])
def test_exports(target, dtype, stride, layout, tmp_path):
    rng, bias = np.random.default_rng(0), np.zeros(24, np.float32 if dtype.is_float else np.int32)
    x, w, settings = layer(rng, dtype, (1, 24, 18, 12), layout=layout, stride=stride, padding=1)
    assert_exports(checked(target, x, w, bias, settings, True), tmp_path)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [ag.bf16, pytest.param(ag.i8, marks=slow)])
def test_a_layer_nears_the_roofline_with_no_copy_off_the_chip(target, dtype):
    program = convolution(1, 128, 56, groups=128).compile(target, dtype)
    wanted = (0.05 if target == "trn2" else 0.2) * (1 if dtype.is_float else 0.8)
    assert share_of_roofline(program) >= wanted
    off_chip = {m.name for m in program.target.memories if m.is_global}
    assert not any(f"memory='{name}'" in program.ir("engine") for name in off_chip)


@slow
@pytest.mark.parametrize("target", TARGETS)
def test_a_large_filter_with_zero_points_and_a_rescale(target):
    rng = np.random.default_rng(0)
    x, w, settings = layer(rng, ag.i8, (1, 12, 9, 9), (7, 7), "NHWC", padding=3, zero_points=(5, 3))
    scale = rng.integers(1 << 29, 1 << 30, 12, np.int32), rng.integers(38, 41, 12, np.int8)
    program = ag.compile(
        lambda x: ag.rescale(ag.conv2d(x, w, **settings), *scale, out_dtype=ag.i8), x, target=target
    )
    assert_same(program.simulate(x).outputs[0], wide_rescale(wide_conv2d(x, w, **settings), *scale))


@slow
@pytest.mark.parametrize("target", TARGETS)
def test_infinities_reach_only_the_sums_that_have_them(target):
    """An infinite weight never meets the padding, and a pixel never another channel or line."""
    x, w = np.ones((1, 4, 6, 5), ag.bf16.numpy), np.ones((4, 1, 3, 3), ag.bf16.numpy)
    w[0, 0, 0, 0] = x[0, 2, 3, 4] = np.inf
    program = ag.compile(lambda x, w: ag.conv2d(x, w, padding=1, groups=4), x, w, target=target)
    wanted = wide_conv2d(np.ones(x.shape), np.ones(w.shape), padding=1, groups=4)
    wanted[0, 0, 1:, 1:] = wanted[0, 2, 2:5, 3:] = np.inf
    assert_same(program.simulate(x, w).outputs[0], wanted, np.float32)
