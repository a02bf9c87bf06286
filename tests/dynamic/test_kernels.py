"""Users' kernels with dimensions give the bits of the kernel that is captured for one shape."""

from functools import partial

import numpy as np
import pytest
from dynamic.comparing import assert_passes_agree, assert_same_bits, example

import augend as ag
from augend.driver.backends import block_shape
from augend.interp import interpret
from augend.lang.capture import capture_kernel

M, K, N = ag.Dim("m", max=100), ag.Dim("k", max=300), ag.Dim("n")
SIZES = [(0, 0, 0), (1, 1, 1), (3, 0, 2), (0, 5, 3), (2, 7, 0), (16, 32, 16), (37, 70, 19)]
CASES = []


def case(*specs, quick=False, least=0):
    def register(function):
        function.__annotations__["y"] = ag.Out
        given = [ag.Spec(x[1:], x[0]) if isinstance(x, tuple) else x for x in specs]
        marks = [] if quick else [pytest.mark.slow]
        CASES.append(pytest.param(function, given, least, id=function.__name__, marks=marks))
        return function

    return register


@case((ag.i8, M, K), (ag.i8, K, N), (ag.i8, N), (ag.i32, M, N), -2, 3)
def dense_relu(x, w, bias, y, zx, zw):
    (m, k), n = x.shape, w.shape[1]
    bm, bn, bk = ag.block_shape(x, w)
    for i, j in ag.parallel(ag.tiles(m, bm), ag.tiles(n, bn)):
        acc = ag.acc((bm, bn), ag.i32)
        for p in ag.tiles(k, bk):
            acc = ag.mma(acc, x[i, p], w[p, j], zero_points=(zx, zw))
        y[i, j] = ag.maximum(ag.drain(acc) + bias[j], 0)


WEIGHTS = ag.const(np.random.default_rng(0).integers(-128, 128, (101, 53), np.int8))


@case((ag.i8, M, 101), WEIGHTS, ag.const(np.arange(53, dtype=np.int32) << 24), (ag.i8, M, 53))
def rescaled_layer(x, w, multiplier, y):
    (m, k), n = x.shape, w.shape[1]
    bm, bn, bk = ag.block_shape(x, w)
    for i, j in ag.parallel(ag.tiles(m, bm), ag.tiles(n, bn)):
        acc = ag.acc((bm, bn), ag.i32)
        for p in ag.tiles(k, bk):
            acc = ag.mma(acc, x[i, p], w[p, j], zero_points=(-2, 3))
        y[i, j] = ag.maximum(ag.rescale(ag.drain(acc), multiplier[j], 41), -100)


@case((ag.f32, M, K), (ag.f32, K, N), (ag.f32, M, N))
def small_float_tiles(x, w, y):
    for i, j in ag.parallel(ag.tiles(len(x), 5), ag.tiles(w.shape[1], 7)):
        acc = ag.acc((5, 7), ag.f32, init=y[i, j])
        for p in reversed(ag.tiles(len(w), 16)):
            acc = ag.mma(acc, x[i, p], w[p, j])
        y[i, j] = acc


@case((ag.f32, M, N, 4), (ag.f32, 3, 3, 4, 16), (ag.f32, M, N, 16))
def convolve(x, w, y):
    seen = ag.windows(ag.pad(x, (1, 1, 0)), (3, 3, 1))[..., 0]
    for row in ag.parallel(range(len(y))):
        acc = ag.acc(y.shape[1:], ag.f32)
        y[row] = ag.mma(acc, seen[row].transpose(2, 3, 0, 1), w)


@case((ag.i8, M, K), (ag.i8, K, N), (ag.i32, M, N))
def split_k(x, w, y):
    y[...] = 0
    for p in ag.parallel(ag.tiles(len(w), 64)):
        ag.store(y, ag.mma(ag.acc(y.shape, ag.i32), x[:, p], w[p]), atomic=True)


@case((ag.f16, M, K), (ag.f16, K, N), (ag.f32, M, N))
def phases(x, w, y):
    acc = ag.mma(ag.acc(y.shape, ag.f32), x, w, phase=ag.AccPhase.FINAL)
    ag.store(y, acc, phase=ag.StorePhase.FINAL)


@case((ag.f32, M, K), (ag.f32, M))
def online_softmax(x, y):
    for i in ag.parallel(ag.tiles(len(x), 8)):
        peak, total = -np.inf, 0
        for j in ag.tiles(x.shape[1], 16):
            higher = ag.maximum(peak, ag.max(x[i, j], axis=1))
            shares = ag.exp(x[i, j] - higher[:, None])
            peak, total = higher, total * ag.exp(peak - higher) + ag.sum(shares, axis=1)
        y[i] = total


@case((ag.i8, M, N), (ag.i32, M, N), quick=True)
def branches(x, y):
    assert x.shape == y.shape
    count = 0
    for i, row in enumerate(range(len(x) - 1, -1, -1)):
        if i % 5 == 3:
            continue
        step = 2 if i == 0 else 3
        if 0 < i < len(x) - 1:
            y[row] = x[row - 1] + x[row + 1] * step
        else:
            y[row] = x[-1] + step if i else x[0] - step
        count += i
        y[row, :1] = count


@case((ag.i8, M, N), (ag.i32, M, N))
def masks_and_triangles(x, y):
    for i in ag.parallel(range(len(x))):
        columns = ag.arange(x.shape[1])
        y[i] = ag.where((columns <= i) & (x[i] > 0), 100 // x[i], -1)
        for j in range(i):
            y[i] += x[j]
        y[i] += ag.cast(ag.sum(x[: i + 1], axis=0), ag.i32)


@case((ag.i8, M, N), (ag.i32, M, N), least=1)
def differences(x, y):
    before = x[0]
    for i in range(1, len(x), 2):
        y[i] = x[i] - before
        before = x[i]
    y[0] = before


@case((ag.i8, M, 6), (ag.i32, M, 6))
def scratch_and_fixed_loops(x, y):
    kept = ag.scratch(x.shape, ag.i32)
    for j in ag.parallel(ag.tiles(6, 4)):
        kept[1:, j] = x[:-1, j]
    for j in range(6):
        if j == 4:
            break
        y[:, j] = kept[::-1, j] + len(x)
    y[:, 4:] = ag.concatenate([kept[:, :1], x[:, 5:]], axis=1)


@case((ag.i8, M, N), (ag.i32, M, N))
def flat_stripes(x, y):
    (m, n), flat = x.shape, y.reshape(-1)
    for i in ag.parallel(range(m)):
        flat[i * n : (i + 1) * n] = x[i]
    for i, j in ag.parallel(range(m), range(n)):
        flat[i * n + j] += j


@case((ag.i8, 4, K), (ag.i8, K, 4), (ag.i32, 4, 4))
def sometimes_drained(x, w, y):
    y[...] = 0
    acc = ag.acc((4, 4), ag.i32)
    for step, p in enumerate(ag.tiles(len(w), 8)):
        acc = ag.mma(acc, x[:, p], w[p])
        if step % 3 == 2:
            y[...] = ag.maximum(y, ag.drain(acc))
            acc = ag.acc((4, 4), ag.i32)
    y[...] += ag.drain(acc)


@case((ag.f32, K, 2, M), (ag.f32, K, M, 3), (ag.f32, 2, 3))
def stacks_and_means(x, w, y):
    y[...] = ag.drain(ag.mma(ag.acc((2, 3), ag.f32), x, w)) / len(x) + ag.sum(w, axis=(0, 1))


@case((ag.i8, M, N), (ag.i32, M, N))
def rows_and_interleaved_steps(x, y):
    if len(x) == 0:
        return
    for i, row in enumerate(x):
        y[i] = row - x[0]
    for i in ag.parallel(range(2)):
        y[i::2] += x[i::2] * i
    for i in ag.parallel(ag.tiles(len(x), min(len(x), 8))):
        y[i] += ag.max(x[i], axis=0)


@case((ag.i8, M, 4), (ag.i32, 4, 4))
def accumulators_that_change_places(x, y):
    a, b = ag.acc((4, 4), ag.i32), ag.acc((4, 4), ag.i32)
    for row in x:
        a, b = b, ag.mma(a, row[:, None], row[None])
    y[...] = ag.drain(a) - ag.drain(b)


@pytest.mark.parametrize(("function", "specs", "least"), CASES)
def test_kernel(function, specs, least):
    rng, program = np.random.default_rng(0), ag.compile(ag.kernel(function), *specs, threads=2)
    blocks = partial(block_shape, program._compiled.options)
    for sizes in (dict(zip("mkn", each, strict=True)) for each in SIZES if each[0] >= least):
        given = [example(rng, x, sizes) if isinstance(x, ag.Spec) else x for x in specs]
        inputs = [x for x in given if isinstance(x, np.ndarray)]
        expected = interpret(capture_kernel(function, given, blocks)[0], *inputs)
        assert_same_bits(program(*map(np.copy, inputs)), expected, sizes)
    assert_passes_agree(program, inputs)
    assert program.stats.compiles == 0
