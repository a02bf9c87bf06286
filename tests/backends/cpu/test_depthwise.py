"""Depthwise filters in each layout that the CPU gives them, between guard pages."""

import numpy as np
import pytest
from kernels.conv.plain_convolution import taps, wide_conv2d
from robust.guards import run_guarded
from support import PATHS, assert_same, edgy

import augend as ag

slow = pytest.mark.slow
CASES = pytest.mark.parametrize(
    ("shape", "size", "stride", "layout"),
    [((1, 3, 9, 37), 3, 1, "NCHW"), ((2, 21, 11, 9), 3, 1, "NCHW"), ((1, 21, 3, 26), 3, 1, "NHWC"),
     pytest.param((1, 5, 9, 51), 3, 2, "NCHW", marks=slow),
     pytest.param((1, 3, 9, 27), 7, 1, "NCHW", marks=slow),
     pytest.param((1, 19, 9, 10), 7, 1, "NHWC", marks=slow),
     pytest.param((2, 40, 9, 11), 5, 2, "NHWC", marks=slow)],
)  # fmt: skip


def convolved(x, w, layout, path, **settings):
    order = (0, 2, 3, 1) if layout == "NHWC" else (0, 1, 2, 3)
    x, w = (np.ascontiguousarray(array.transpose(order)) for array in (x, w))
    program = ag.compile(
        lambda x: ag.conv2d(x, w, groups=len(w), layout=layout, **settings), x, target=path
    )
    assert program.report.to_dict()["checks"] == []
    first, second = (run_guarded(program, [x], at_end)[0] for at_end in (False, True))
    assert first.tobytes() == second.tobytes()
    return first.transpose(np.argsort(order))


@CASES
def test_floats_add_rounded_products_in_the_order_of_the_taps(shape, size, stride, layout):
    rng = np.random.default_rng(shape)
    x, w = (rng.standard_normal(s, np.float32) for s in (shape, (shape[1], 1, size, size)))
    seen = taps(x, (size, size), stride, size // 2)
    expected = sum(pixels * w[:, 0, i, j, None, None] for (i, j), pixels in seen)
    result = convolved(x, w, layout, PATHS[0], stride=stride, padding=size // 2)
    assert_same(result, expected, np.float32)


@CASES
def test_bytes_are_exact(shape, size, stride, layout):
    rng, types = np.random.default_rng(shape), [np.uint8, np.int8][:: 1 if shape[0] == 1 else -1]
    x, w = edgy(rng, shape, types[0]), edgy(rng, (shape[1], 1, size, size), types[1])
    settings = {"stride": stride, "padding": size // 2}
    settings["zero_points"] = edgy(rng, (), x.dtype), edgy(rng, len(w), w.dtype)
    for path in (PATHS[0], PATHS[-1])[: 1 + (layout == "NHWC")]:
        assert_same(
            convolved(x, w, layout, path, **settings), wide_conv2d(x, w, groups=len(w), **settings)
        )
