"""On AVX2, a row or two meet constant bytes four bits at a time."""

import numpy as np
import pytest
from robust.guards import run_guarded
from support import PATHS, assert_same, edgy, run_everywhere, wide_matmul

import augend as ag

pytestmark = pytest.mark.skipif("cpu:avx2" not in PATHS, reason="needs AVX2")
NIBBLES = "vpmaddubsw.nibbles"


def test_the_largest_sums_in_more_than_one_chunk():
    rng, depth = np.random.default_rng(0), 1024 + 32 + 7
    w = np.hstack([np.tile(np.int8([-128, 127]), (depth, 1)), edgy(rng, (depth, 19), np.int8)])
    a = np.uint8([np.full(depth, 255), edgy(rng, depth, np.uint8)])
    program = ag.compile(lambda a: a @ w, a, target="cpu:avx2")
    report = program.report.to_dict()
    assert report["instructions"] == [NIBBLES]
    assert any("stays within 30720" in note for note in report["notes"])
    for at_end in (False, True):
        assert_same(run_guarded(program, [a], at_end)[0], wide_matmul(a, w))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_shapes_types_and_zero_points(seed):
    rng = np.random.default_rng([1, seed])
    k, n = rng.integers((16, 1), (3000, 400) if seed < 2 else (200, 50)).tolist()
    a_type, w_type = rng.choice([np.int8, np.uint8], 2)
    w, za = edgy(rng, (k, n), w_type), a_type(rng.integers(100))
    zw = edgy(rng, n, w_type) if seed % 2 else w_type(0)
    counts = [[1], [2], [1, 2]][seed % 3]
    program = ag.compile(
        lambda a: ag.matmul(a, w, zero_points=(za, zw)),
        ag.Spec((ag.Dim("rows", max=2) if len(counts) > 1 else counts[0], k), a_type),
        target="cpu:avx2",
        threads=1 + seed % 2,
    )
    assert NIBBLES in program.report.to_dict()["instructions"]
    for count in counts:
        a = edgy(rng, (count, k), a_type)
        assert_same(run_guarded(program, [a], True)[0], wide_matmul(a, w, za, zw))


def test_activations_of_seven_bits_are_not_split():
    a, w = np.full((1, 32), 255, np.uint8), np.full((32, 8), -128, np.int8)
    program = ag.compile(lambda a: (a >> 1) @ w, a, target="cpu:avx2")
    assert program.report.to_dict()["instructions"] == ["vpmaddubsw.us"]
    assert_same(program(a), wide_matmul(a >> 1, w))


@ag.kernel
def stacked(a: ag.Tensor, w: ag.Tensor, y: ag.Out):
    y[...] = ag.drain(ag.mma(ag.acc(y.shape, ag.i32), a, w, zero_points=(-3, 2)))


@pytest.mark.slow
def test_a_kernels_stack_of_matrices():
    rng = np.random.default_rng(2)
    a, w = edgy(rng, (3, 2, 45), np.int8), edgy(rng, (3, 45, 21), np.int8)
    program = ag.compile(stacked, a, ag.const(w), ag.Spec((2, 21), ag.i32), target="cpu:avx2")
    assert NIBBLES in program.report.to_dict()["instructions"]
    expected = wide_matmul(a, w, -3, 2).sum(0)
    assert_same(run_everywhere(program, a, np.zeros((2, 21), np.int32)), expected)
