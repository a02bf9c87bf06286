"""Users' kernels and array operations other than products, on ET-SoC-1."""

import numpy as np
import pytest
from backends.npu.ascend import test_chains as chains
from backends.npu.etsoc.chips import SMALL, assert_within_memories, smaller
from kernels.conv.plain_convolution import taps, wide_conv2d
from support import assert_same, edgy, run, wide_matmul

import augend as ag


@ag.kernel
def blocked(x: ag.Tensor, w: ag.Tensor, start: ag.Tensor, y: ag.Out, bm: int, bn: int, bk: int):
    for i, j in ag.parallel(ag.tiles(len(x), bm), ag.tiles(w.shape[1], bn)):
        acc = ag.acc((bm, bn), y.dtype, init=start[i, j])
        for p in ag.tiles(len(w), bk):
            acc = ag.mma(acc, x[i, p], w[p, j])
        y[i, j] = acc


def run_blocked(shape, block, dtype, target):
    (m, k, n), rng = shape, np.random.default_rng(0)
    total = np.int32 if dtype is np.int8 else np.float32
    x, w = (rng.integers(-9, 9, size).astype(dtype) for size in ((m, k), (k, n)))
    start, y = rng.integers(-9, 9, (m, n)).astype(dtype), np.zeros((m, n), total)
    program = ag.compile(blocked, x, w, start, y, *block, target=target)
    assert_within_memories(program)
    assert_same(run(program, x, w, start, y), wide_matmul(x, w, bias=start))
    return program


@pytest.mark.parametrize("steps", [0, 1, 2, 7, 8])
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_double_buffers_for_any_number_of_steps(steps, dtype):
    run_blocked((5, 16 * steps, 32), (3, 16, 16), dtype, SMALL)


def test_blocks_that_share_a_line_store_through_the_caches():
    assert "through=True" in run_blocked((4, 9, 14), (2, 5, 9), np.float32, SMALL).ir("engine")


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_an_accumulator_larger_than_the_scratchpad_spills_to_dram(dtype):
    program = run_blocked((70, 40, 66), (70, 66, 20), dtype, smaller(1, 16))
    used = {memory["name"]: memory["used_bytes"] for memory in program.report.to_dict()["memories"]}
    assert used["DRAM"] >= 70 * 66 * 4
    assert "no room for it in L2 scratchpad" in str(program.report.to_dict()["spills"])


@pytest.mark.parametrize(
    "function", [chains.two_ahead, chains.exchanged_in_a_branch, chains.no_terms_in_one_arm]
)
def test_sums_that_overlap_or_are_empty(function):
    kernel, (x, w, y) = chains.as_kernel(function), chains.operands(16)
    (actual,) = ag.compile(kernel, x, w, y, None, target=SMALL).simulate(x, w, y.copy()).outputs
    kernel(x, w, y, None)
    assert_same(actual, y)


def test_an_output_that_is_read_again_or_added_to():
    @ag.kernel
    def twice(x: ag.Tensor, y: ag.Out, totals: ag.Out):
        for i in ag.parallel(ag.tiles(len(x), 16)):
            y[i] = ag.mma(ag.acc((16, 16), ag.f32), x[i], x[:16])
            y[i] += 1
        for i in ag.parallel(range(3)):
            ag.store(totals, y[i], atomic=True)

    x = np.random.default_rng(0).integers(-9, 9, (32, 16)).astype(np.float32)
    y, totals = run(ag.compile(twice, x, x, x[0], target=SMALL), x, x, x[0])
    assert_same(y, x @ x[:16] + 1)
    assert_same(totals, x[0] + y[:3].sum(axis=0))


@pytest.mark.parametrize("shape", [(), (7,), (33, 17), (3, 250, 301)])
def test_elementwise_steps_reductions_and_lookups(shape):
    rng = np.random.default_rng(0)
    x, table = edgy(rng, shape, np.uint8), edgy(rng, 256, np.int16)

    def steps(x):
        return ag.gather(table, x) * 2 - x, ag.sum(x, axis=-1 if shape else None), ag.max(x)

    program = ag.compile(steps, x, target="etsoc1")
    looked_up, sums, largest = program.simulate(x).outputs
    assert_same(looked_up, table[x].astype(np.int32) * 2 - x)
    assert_same(sums, x.sum(axis=-1 if shape else None))
    assert largest == x.max()
    assert (program.report.to_dict()["cores_used"] > 1) == (x.size > 1000)


def test_pooling_and_depthwise_convolution():
    rng = np.random.default_rng(0)
    x, w = edgy(rng, (2, 5, 9, 11), np.int8), edgy(rng, (5, 1, 3, 3), np.int8)
    settings = {"padding": 1, "groups": 5, "zero_points": (-3, 2)}

    def layers(x):
        return ag.max_pool2d(x, 3, stride=2), ag.conv2d(x, w, **settings)

    pooled, convolved = run(ag.compile(layers, x, target="etsoc1"), x)
    assert_same(pooled, np.max([seen for _, seen in taps(x, (3, 3), 2, 0)], axis=0))
    assert_same(convolved, wide_conv2d(x, w, **settings))
