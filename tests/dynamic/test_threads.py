"""Parallel loops whose limits are read from an array."""

import numpy as np
import pytest

import augend as ag


@ag.kernel
def first_rows(x: ag.Tensor, limits: ag.Tensor, y: ag.Out):
    for i, j in ag.parallel(range(limits[0], limits[1]), range(2)):
        y[i, j] = ag.exp(x[i, j])


def test_a_long_loop_runs_whole_and_a_wrong_one_stops():
    rows = ag.Spec((ag.Dim("rows", max=4096), 2, 512), ag.f32)
    program = ag.compile(first_rows, rows, np.zeros(2, np.int32), rows, threads=2)
    x = np.zeros((2100, 2, 512), np.float32)
    y = np.zeros_like(x)
    program(x, np.int32([3, 2090]), y)
    assert y[3:2090].all()
    assert y.sum() == 2087 * 1024
    assert program.stats.workers == 1
    with pytest.raises(ag.InputError, match="outside 0 to rows - 1"):
        program(x, np.int32([0, 2**31 - 1]), y)
