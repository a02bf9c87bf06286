"""Each way in which the CPU meets an image that has its channels first."""

import numpy as np
import pytest
from kernels.conv.plain_convolution import wide_conv2d
from robust.guards import run_guarded
from support import assert_same

import augend as ag


@pytest.mark.parametrize(
    ("dtype", "shape", "outputs", "size", "stride"),
    [(np.float32, (2, 2, 4, 261), 7, 3, 1), (np.float32, (1, 50, 9, 13), 19, 1, 2),
     (np.uint8, (2, 33, 7, 11), 21, 1, 2),
     pytest.param(np.float32, (1, 17, 3, 300), 20, 3, 1, marks=pytest.mark.slow),
     pytest.param(np.float32, (2, 5, 9, 13), 19, 1, 2, marks=pytest.mark.slow),
     pytest.param(np.int8, (1, 35, 9, 37), 18, 3, 2, marks=pytest.mark.slow)],
)  # fmt: skip
def test_results_meet_their_own_residual(dtype, shape, outputs, size, stride):
    rng, is_float = np.random.default_rng(shape), dtype is np.float32
    x = rng.integers(0, 100, shape).astype(dtype)
    w = rng.integers(-9, 10, (outputs, shape[1], size, size)).astype(dtype if is_float else np.int8)
    settings = {"stride": stride, "padding": size // 2}
    sums = wide_conv2d(x, w, **settings)
    residual = rng.integers(-99, 99, sums.shape).astype(np.float32 if is_float else np.int32)

    def layer(x, residual):
        total = ag.conv2d(x, w, **settings) + residual
        return total if is_float else ag.cast(total >> 5, ag.i8, saturate=True)

    expected = sums + residual if is_float else np.clip(sums + residual >> 5, -128, 127)
    program = ag.compile(layer, x, residual)
    for at_end in (False, True):
        assert_same(run_guarded(program, [x, residual], at_end)[0], expected)
