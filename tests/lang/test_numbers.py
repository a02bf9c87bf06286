"""Python's numbers take the type of what they meet, so a target needs no f64 for them."""

import numpy as np
import pytest
from support import NPUS, assert_same, run

import augend as ag


@ag.kernel
def fills(x: ag.Tensor, y: ag.Out, counts: ag.Out):
    y[0] = 0.0
    y[1] = -np.inf
    y[2] = x[0] * ag.cast(0.1, ag.f32)
    y[3] = ag.where(x[0] > 3, 0.1, np.float64(2))
    counts[...] = 3.0


@ag.kernel
def started(x: ag.Tensor, y: ag.Out):
    y[...] = ag.mma(ag.acc((16, 16), ag.f32, init=0.5), x, x)


@ag.kernel
def positions(x: ag.Tensor, y: ag.Out, causal: ag.Out):
    for i in ag.tiles(48, 16):
        rows = i.start + np.arange(16)
        y[i] = rows
        causal[i] = ag.where(np.arange(16) * 3 <= rows[:, None], x, -1.5)


@pytest.mark.parametrize("target", ["cpu", *NPUS])
def test_numbers_are_stored(target):
    x = np.arange(16, dtype=np.float32)[None]
    arrays = x, np.ones((4, 16), np.float32), np.zeros(16, np.int32)
    y, counts = run(ag.compile(fills, *arrays, target=target), *arrays)
    rows = 0 * x[0], x[0] - np.inf, x[0] * np.float32(0.1), np.where(x[0] > 3, 0.1, 2)
    assert_same(y, np.float32(rows))
    assert_same(counts, np.full(16, 3))


@pytest.mark.parametrize("target", ["cpu", "trn2"])
def test_a_number_starts_a_sum(target):
    x, y = np.ones((16, 16), np.float16), np.zeros((16, 16), np.float32)
    assert_same(run(ag.compile(started, x, y, target=target), x, y), y + 16.5)


@pytest.mark.parametrize("target", ["cpu", *NPUS])
def test_a_loop_index_meets_a_numpy_array(target):
    x = np.arange(16, dtype=np.float32)
    arrays = x, np.zeros(48, np.int32), np.zeros((48, 16), np.float32)
    y, causal = run(ag.compile(positions, *arrays, target=target), *arrays)
    assert_same(y, np.arange(48))
    assert_same(causal, np.where(np.arange(16) * 3 <= np.arange(48)[:, None], x, -1.5))


@pytest.mark.parametrize("number", [0.5, np.inf, np.nan, 300.0])
def test_a_float_that_an_integer_cannot_hold_is_not_stored(number):
    @ag.kernel
    def fill(y: ag.Out):
        y[...] = number

    with pytest.raises(ag.KernelError, match="cannot become i8 unasked"):
        fill(np.zeros(4, np.int8))


def test_a_number_is_rounded_once():
    between = 1 + 2**-11 + 2**-40  # Through f32 it would be a tie, and round down.
    x = np.zeros(1, np.float16)
    assert ag.compile(lambda x: x + ag.cast(between, ag.f16), x)(x) == 1 + 2**-10
