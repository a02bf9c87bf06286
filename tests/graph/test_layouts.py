"""Stores whose loads lie in another order."""

import re

import numpy as np
import pytest
from support import PATHS, assert_same, edgy, wide_matmul

import augend as ag


@pytest.mark.parametrize("seed", range(20))
def test_transposes_and_steps(seed):
    rng = np.random.default_rng(seed)
    dtype = [np.int8, np.int16, np.float32, np.int64, np.float16][seed % 5]
    shape, order = tuple(rng.choice([1, 2, 3, 4, 17, 35], 3)), tuple(rng.permutation(3).tolist())
    x = rng.integers(-9, 9, shape).astype(dtype)
    other = rng.integers(-9, 9, x.transpose(order).shape).astype(dtype)

    def moved(x, other):
        return x.transpose(order), x.transpose(order) * other - other, x[..., ::2], x[..., 1::2] > 0

    program = ag.compile(moved, x, other, target=PATHS[seed // 5 % len(PATHS)])
    for result, expected in zip(program(x, other), moved(x.astype(int), other), strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize("path", PATHS)
def test_a_product_that_is_stored_transposed(path):
    rng = np.random.default_rng(0)
    a, b, c = (edgy(rng, shape, np.int8) for shape in ((37, 9), (9, 70), (70, 37)))
    program = ag.compile(lambda a, b, c: ag.matmul(a, b).T + c, a, b, c, target=path)
    assert_same(program(a, b, c), wide_matmul(a, b).T + c)


@pytest.mark.parametrize("path", [PATHS[0], PATHS[-1]])
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_a_few_planes_become_pixels(path, channels):
    x = np.random.default_rng(0).uniform(-300, 300, (channels, 5, 23)).astype(np.float32)

    def pixels(x):
        return x.transpose(1, 2, 0), ag.cast(x, ag.i8, saturate=True).transpose(1, 2, 0)

    floats, integers = ag.compile(pixels, x, target=path)(x)
    assert_same(floats, x.transpose(1, 2, 0))
    assert_same(integers, np.rint(floats).clip(-128, 127))


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_constant_weights_are_transposed_as_they_are_packed(dtype):
    rng = np.random.default_rng(0)
    a, w = (rng.integers(-9, 9, shape).astype(dtype) for shape in ((20, 83), (37, 83)))
    assert_same(ag.compile(lambda a: a @ w.T, a)(a), wide_matmul(a, w.T))


@pytest.mark.parametrize("width", [9, ag.Dim("width")])
def test_a_concatenation_is_written_inside_the_next_layers_padding(width):
    rng = np.random.default_rng(0)
    x, w, last = (edgy(rng, s, np.int8) // 16 for s in ((1, 8, 5, 9), (8, 8, 1, 1), (4, 16, 3, 3)))

    def network(x):
        y = ag.conv2d(ag.cast(x, ag.f32), w.astype(np.float32))
        joined = ag.concatenate([y, -y], axis=1)
        return ag.conv2d(joined, last.astype(np.float32), padding=1), ag.sum(
            joined * joined, axis=1
        )

    program = ag.compile(network, ag.Spec((1, 8, 5, width), ag.i8), threads=1)
    y = np.einsum("nchw,oc->nohw", x.astype(int), w[..., 0, 0].astype(int))
    joined = np.pad(np.concatenate([y, -y], axis=1), [(0, 0), (0, 0), (1, 1), (1, 1)])
    seen = np.lib.stride_tricks.sliding_window_view(joined, (3, 3), axis=(2, 3))
    convolved, squares = program(x)
    assert_same(convolved, np.einsum("nchwst,ocst->nohw", seen, last.astype(int)))
    assert_same(squares, 2 * (y * y).sum(axis=1))
    buffers = re.findall(r"op\.alloc\(dtype=f32, shape=\(1, (\d+), [^,]+, 16\)", program.ir("tile"))
    assert buffers == ["7"]
