"""Integer steps run in no more bits than their proved ranges need, and stay exact."""

import re

import numpy as np
import pytest
from frontends.onnx.graphs import integers
from support import assert_same, edgy, run, wide_matmul

import augend as ag


@pytest.mark.parametrize("target", ["cpu", pytest.param("ascend-a2", marks=pytest.mark.slow)])
def test_sums_of_bytes_need_no_i64(target):
    x = edgy(np.random.default_rng(0), (6, 40, 24), np.int8)

    def spread(x):
        sums = ag.sum(x, 1)
        return ag.cast(ag.max(sums, 1, keepdims=True) - sums, ag.i32)

    program, sums = ag.compile(spread, x, target=target), x.sum(1, np.int64)
    assert_same(run(program, x), sums.max(1, keepdims=True) - sums, np.int32)
    assert not re.search(r"\bi64\b", program.ir("engine"))


def test_a_sum_beyond_i32_keeps_its_bits():
    x = np.full((2, 3), 2**31 - 1, np.int32)
    program = ag.compile(lambda x: ag.max(ag.sum(x, 1) + 1), x)
    assert program(x) == 3 * (2**31 - 1) + 1


@pytest.mark.parametrize("terms", [1025, pytest.param(4097, marks=pytest.mark.slow)])
def test_a_matrix_unit_of_floats_sums_in_exact_chunks(terms):
    """The first row's sums are odd and beyond 2**24, so f32 cannot hold them."""
    a, w, bias = (
        integers(np.uint8, 3, terms),
        integers(np.int8, terms, 5),
        np.int32([0, 1, 2, 3, 4]),
    )
    a[0], w[:, :2] = 255, (127, -127)
    program = ag.compile(lambda a: ag.matmul(a, w, bias=bias, zero_points=(2, 0)), a, target="trn2")
    assert_same(run(program, a), wide_matmul(a, w, 2, 0, bias), np.int32)
    assert program.report.to_dict()["accumulators"][0]["terms"] == terms


@pytest.mark.slow
def test_a_convolution_in_floats_sums_each_tap_apart():
    x, w = integers(np.uint8, 1, 3, 4, 128), integers(np.int8, 2, 3, 3, 128)
    x[0, :, :3], w[0] = 255, 127
    program = ag.compile(lambda x: ag.conv2d(x, w, layout="NHWC"), x, target="trn2")
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.int64), (3, 3), (1, 2))
    assert_same(run(program, x), np.einsum("nhwcij,oijc->nhwo", windows, w), np.int32)
