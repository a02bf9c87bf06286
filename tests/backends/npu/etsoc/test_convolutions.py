"""The convolution planner's strategies, against wide NumPy."""

import re

import ml_dtypes
import numpy as np
import pytest
from backends.npu.etsoc.chips import SMALL, assert_within_memories, plan_of, smaller
from kernels.conv.plain_convolution import wide_conv2d
from support import assert_same, edgy, run, run_everywhere, wide_rescale

import augend as ag


def whole_numbers(rng, shape, dtype=np.float32):
    """Their sums are exact in any order and with any rounding."""
    return rng.integers(0 if dtype is np.uint8 else -8, 9, shape).astype(dtype)


def convolved(image, filters, target, dtype=np.float32, **settings):
    rng = np.random.default_rng(0)
    x, w = (whole_numbers(rng, shape, dtype) for shape in (image, filters))
    program = ag.compile(lambda x, w: ag.conv2d(x, w, **settings), x, w, target=target)
    assert_within_memories(program)
    assert_same(program.simulate(x, w).outputs[0], wide_conv2d(x, w, **settings))
    return program


@pytest.mark.parametrize(
    "side", [83, *(pytest.param(n, marks=pytest.mark.slow) for n in (84, 96, 97, 128))]
)
def test_no_side_of_an_image_overruns_the_scratchpad(side):
    x = np.arange(16 * side * side, dtype=np.float32).reshape(1, 16, side, side)
    w = np.zeros((16, 16, 3, 3), np.float32)
    w[range(16), range(16), 1, 1] = 1
    program = ag.compile(lambda x, w: ag.conv2d(x, w, padding=1), x, w, target="etsoc1")
    assert_within_memories(program)
    assert program.report.to_dict()["cores_used"] > 16
    assert_same(program.simulate(x, w).outputs[0], x, np.float32)


def test_whole_tiles_are_stored_from_the_registers():
    program = convolved((1, 16, 2, 32), (32, 16, 1, 1), "etsoc1")
    assert plan_of(program)["output"] == "direct"
    assert "sums" not in [region["holds"] for region in plan_of(program)["scratchpad"]]


def test_tiles_go_to_shires_before_minions():
    plan = plan_of(convolved((1, 4, 16, 16), (32, 4, 1, 1), "etsoc1"))
    assert (plan["shires"], plan["blocks"]) == (32, 32)


def test_a_shire_packs_only_its_own_slabs_and_band():
    x, w = np.zeros((1, 32, 32, 32), np.float32), np.zeros((128, 32, 3, 3), np.float32)
    plan = plan_of(ag.compile(lambda x, w: ag.conv2d(x, w, padding=1), x, w, target="etsoc1"))
    regions = {region["holds"]: region for region in plan["scratchpad"]}
    assert re.fullmatch(r"f32\[(16|32|64), 3, 3, (16|32)\]", regions["left operand"]["largest"])
    # All three shifted copies of its band are smaller than the image.
    assert regions["right operand"]["bytes"] < x.nbytes


def test_the_engine_text_compiles_again():
    program = convolved((1, 20, 3, 7), (5, 20, 3, 3), smaller(2, 16), np.float16, padding=1)
    x, w = np.ones((1, 20, 3, 7), np.float16), np.ones((5, 20, 3, 3), np.float16)
    again = ag.compile(ag.parse(program.ir("engine")), x, w, target=program.target)
    # Only the graph knows which of the multiplications are padding.
    first, second = (each.report.to_dict()["estimate"] for each in (program, again))
    assert first.pop("roofline_seconds") <= second.pop("roofline_seconds")
    assert first == second
    assert_same(again.simulate(x, w).outputs[0], wide_conv2d(x, w, padding=1))


def test_partial_tiles_are_staged_on_all_shires():
    plan = plan_of(convolved((1, 2, 16, 13), (32, 2, 3, 3), "etsoc1", padding=1))
    assert (plan["shires"], plan["output"]) == (32, "staged")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_channels_stream_in_two_buffers_and_sums_spill(dtype):
    channels = 560 // np.dtype(dtype).itemsize
    program = convolved((1, channels, 3, 16), (16, channels, 3, 3), SMALL, dtype, padding=1)
    plan = plan_of(program)
    assert plan["chunks"] > 1
    regions = {region["holds"]: region for region in plan["scratchpad"]}
    assert [regions[holds]["buffers"] for holds in ("right operand", "sums")] == [2, 1]


def test_one_hart_packs_while_the_other_multiplies():
    program = convolved((1, 128, 3, 16), (16, 128, 3, 3), SMALL, padding=1)
    (times,) = program.report.to_dict()["plans"]
    assert times["cycles"] < sum(times["computing"].values()) + sum(times["moving"].values())
    chunk = program.ir("engine").partition("for c in")[2]
    packs, _, multiplies = chunk.partition("op.barrier(workers=True)")
    assert "lane='hart1'" in packs
    assert "lane='multiply'" not in packs
    assert "lane='hart1'" not in multiplies.partition("lane='multiply'")[0]


def test_a_wide_image_is_cut_into_bands_of_columns():
    program = convolved((1, 2, 2, 700), (3, 2, 2, 3), smaller(1, 16), padding=(0, 1))
    assert plan_of(program)["blocks"] > 1


def test_a_filter_too_large_for_one_chunk_streams_its_taps():
    program = convolved((1, 2, 13, 13), (16, 2, 12, 12), smaller(1, 16))
    assert plan_of(program)["chunks"] > 2


def test_padding_that_every_tap_sees_differently_is_made_first():
    program = convolved(
        (1, 3, 4, 5), (4, 3, 11, 11), SMALL, np.float16, padding=(6, 5), stride=(2, 1)
    )
    assert "f16[1, 3, 16, 15]" in program.ir("tile")


def test_the_report_maps_the_scratchpad():
    program = convolved((1, 70, 3, 10), (16, 70, 3, 3), SMALL, padding=1)
    end = 0
    for region in plan_of(program)["scratchpad"]:
        assert region["address"] >= end
        end = region["address"] + region["bytes"] * region["buffers"]
    memories = {memory["name"]: memory for memory in program.report.to_dict()["memories"]}
    assert memories["L2 scratchpad"]["used_bytes"] <= end <= 64 << 10
    assert memories["L1 scratchpad"]["capacity_bytes"] == 48 * 64
    for word in ("shires", "minions", "chunks", "buffers", "Map of each shire's L2 scratchpad"):
        assert word in str(program.report)


@pytest.mark.slow
def test_int8_with_zero_points_bias_and_rescale_after_every_pass():
    rng = np.random.default_rng(1)
    x, w = edgy(rng, (1, 3, 4, 7), np.int8), edgy(rng, (5, 3, 3, 7), np.int8)
    bias, zw = rng.integers(-9000, 9000, 5, np.int32), edgy(rng, 5, np.int8)
    settings = {"padding": 1, "zero_points": (-128, zw), "layout": "NHWC"}

    def layer(x):
        return ag.rescale(ag.conv2d(x, w, bias, **settings), 1 << 30, 41, zero_points=(0, 3))

    actual = run_everywhere(ag.compile(layer, x, target=SMALL), x)
    assert_same(
        actual, wide_rescale(wide_conv2d(x, w, bias, **settings), 1 << 30, 41, 0, 3), np.int8
    )


def test_a_constant_filter_is_rearranged_and_summed_at_compile_time():
    x, w = np.ones((1, 4, 3, 5), np.int8), edgy(np.random.default_rng(0), (5, 4, 3, 3), np.int8)
    program = ag.compile(lambda x: ag.conv2d(x, w, zero_points=(3, 0)), x, target=SMALL)
    assert "op.fold" not in program.ir("engine")
    assert_same(run(program, x), wide_conv2d(x, w, zero_points=(3, 0)))


def test_stale_scratch_does_not_reach_the_result():
    x, device = np.ones((1, 1, 3, 3), np.float32), ag.Device("etsoc1")
    program = ag.compile(lambda x, w: ag.conv2d(x, w, padding=1), x, x, target="etsoc1")
    program.simulate(x * np.nan, x * np.nan, device=device)
    (y,) = program.simulate(x, x, device=device).outputs
    assert_same(y[0, 0], [[4, 6, 4], [6, 9, 6], [4, 6, 4]])


@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(n, marks=pytest.mark.slow) for n in range(5, 25))]
)
def test_random_convolutions(seed):
    rng = np.random.default_rng(seed)
    dtype = [np.float32, np.float16, ml_dtypes.bfloat16, np.int8, np.uint8][seed % 5]
    batch, groups, *dilation = rng.integers(1, 3, 4).tolist()
    inputs, outputs = rng.choice([2, 5, 16, 19], 2)
    taps, layout = rng.integers(1, 4, 2), rng.choice(["NCHW", "NHWC"]).item()
    image = (taps - 1) * dilation + rng.integers(1, (5, 20))
    x = whole_numbers(rng, (batch, groups * inputs, *image), dtype)
    w = whole_numbers(rng, (groups * outputs, inputs, *taps), dtype)
    x, w = (a.transpose(0, 2, 3, 1) if layout == "NHWC" else a for a in (x, w))
    settings = {"stride": tuple(rng.integers(1, 3, 2).tolist()), "dilation": tuple(dilation)}
    settings |= {
        "padding": tuple(rng.integers(0, 3, 4).tolist()),
        "groups": groups,
        "layout": layout,
    }
    is_integer = np.issubdtype(dtype, np.integer)
    settings |= {"zero_points": (3, whole_numbers(rng, len(w), dtype))} if is_integer else {}
    bias = whole_numbers(rng, len(w), np.int32 if is_integer else np.float32)
    given = (x, w)[: 1 + seed % 2]
    program = ag.compile(lambda x, w=w: ag.conv2d(x, w, bias, **settings), *given, target=SMALL)
    assert_same(run(program, *given), wide_conv2d(x, w, bias, **settings))
