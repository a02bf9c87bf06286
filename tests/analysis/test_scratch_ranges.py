"""What the proofs know about the values in a loop's scratch."""

import numpy as np
import pytest
from support import assert_same, checks

import augend as ag


@ag.kernel
def squared(x: ag.Tensor, y: ag.Out, times: int) -> None:
    for i in ag.parallel(range(len(x))):
        held = ag.scratch(x.shape[1:], ag.i32)
        held[...] = x[i]
        for _ in range(times):
            held[...] = held * held
        y[i] = held * 1000


def test_scratch_that_is_filled_before_it_is_read_keeps_its_range():
    x, y = np.int8([[-128, 127], [3, 0]]), np.zeros((2, 2), np.int32)
    program = ag.compile(squared, x, y, 0, target="ascend-a2")
    assert not checks(program)
    assert_same(program.simulate(x, y).outputs[0], x.astype(np.int64) * 1000)


def test_scratch_that_grows_is_still_checked():
    x, y = np.int8([[-128, 127], [3, 0]]), np.zeros((2, 2), np.int32)
    with pytest.raises(OverflowError):
        ag.compile(squared, x, y, 3, target="ascend-a2").simulate(x, y)
