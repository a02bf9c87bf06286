"""Conversions that move from the reads of a buffer to its stores."""

import numpy as np
import pytest
from support import assert_same, run

import augend as ag


@ag.kernel
def narrowed_between(x: ag.Tensor, w: ag.Tensor, y: ag.Out):
    for i in ag.parallel(ag.tiles(len(x), 16)):
        sums = ag.drain(ag.mma(ag.acc((16, 32), ag.f32), x[i], w))
        hidden = ag.cast(ag.maximum(sums, 0.0), w.dtype)
        y[i] = ag.drain(ag.mma(ag.acc((16, 32), ag.f32), hidden, w))


@pytest.mark.parametrize("target", ["ascend-a2", "trn2"])
def test_steps_between_two_products_are_not_left_to_the_drain(target):
    x, w = np.random.default_rng(0).integers(-2, 3, (2, 32, 32)).astype(np.float16)
    y = np.zeros((32, 32), np.float32)
    expected = np.maximum(x.astype(float) @ w, 0) @ w
    assert_same(run(ag.compile(narrowed_between, x, w, y, target=target), x, w, y), expected)
