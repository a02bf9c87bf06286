"""Iterations that the proof takes side by side give what they give one at a time."""

import numpy as np
import pytest

import augend as ag
from augend.analysis import columns
from augend.analysis.ranges import RangeWalk, find_ranges

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.integers(-128, 128, (32, 40), np.int8)
BIAS = RANDOM.integers(-(10**6), 10**6, 40, np.int32)
ZEROS = RANDOM.integers(-9, 9, 40, np.int8)


@ag.kernel
def blocked(x: ag.Tensor, w: ag.Tensor, bias: ag.Tensor, zeros: ag.Tensor, y: ag.Out, how: str):
    first = bias[0:8] + 0
    for n in range(5):
        j = slice(8 * n, 8 * n + 8)
        acc = ag.acc((8, 8), ag.i32, init=bias[j])
        for k in ag.tiles(32, 16):
            if how == "left":
                acc = ag.mma(acc, w[k, j].T, x[:, k].T)
            else:
                zero = zeros[j] if how == "viewed" else 5
                acc = ag.mma(acc, x[:, k], w[k, j], zero_points=(3, zero))
        sums = ag.drain(acc)
        if how == "turned":
            sums = sums.T - bias[j]
        if how == "outside":
            sums = sums - first
        if how == "index":
            sums = sums * n
        y[:, j] = ag.maximum(sums, 0) - bias[j] * 2


@pytest.mark.parametrize("most", [1 << 19, 256])
@pytest.mark.parametrize("how", ["plain", "left", "viewed", "turned", "outside", "index"])
def test_the_facts_are_those_of_single_iterations(how, most, monkeypatch):
    joins, real = [], columns.side_by_side
    monkeypatch.setattr(columns, "_MOST_ELEMENTS", most)
    x, y = np.zeros((8, 32), np.uint8), np.zeros((8, 40), np.int64)
    program = ag.compile(
        blocked, x, *map(ag.const, (WEIGHTS, BIAS, ZEROS)), y, how, target="cpu:neon"
    )
    function = ag.parse(program.ir("tile"), program.constants)
    monkeypatch.setattr(
        columns, "side_by_side", lambda *given: joins.append(len(given[0])) or real(*given)
    )
    quick, slow = find_ranges(function), RangeWalk(function).run()
    assert (max(joins) > 1) == (how == "plain")
    for name in ("totals", "operands", "wide", "unproved", "multiplies"):
        assert getattr(quick, name) == getattr(slow, name)


def test_each_block_is_sampled_for_outliers():
    @ag.kernel
    def product(x: ag.Tensor, w: ag.Tensor, y: ag.Out):
        for j in ag.tiles(40, 8):
            y[:, j] = ag.drain(ag.mma(ag.acc((8, 8), ag.i32), x, w[:, j]))

    x, y = np.zeros((8, 32), np.uint8), np.zeros((8, 40), np.int32)
    program = ag.compile(product, x, ag.const(WEIGHTS), y, target="cpu:neon")
    (samples,) = find_ranges(ag.parse(program.ir("tile"), program.constants)).samples.values()
    assert np.array_equal(np.hstack([each[:, :8] for each in samples]), WEIGHTS)
    assert not np.any([each[:, 8:] for each in samples])
