"""Captured kernels compute what their source computes as plain Python."""

import math

import numpy as np
import pytest
from lang import plain
from support import PATHS, assert_same, edgy, run_everywhere, verdicts, wide_matmul

import augend as ag


@ag.kernel
def dense_relu(x: ag.Tensor, w: ag.Tensor, bias: ag.Tensor, y: ag.Out, zx: int, zw: int) -> None:
    (m, k), n = x.shape, w.shape[1]
    bm, bn, bk = ag.block_shape(x, w)
    for i, j in ag.parallel(ag.tiles(m, bm), ag.tiles(n, bn)):
        acc = ag.acc((bm, bn), ag.i32)
        for p in ag.tiles(k, bk):
            acc = ag.mma(acc, x[i, p], w[p, j], zero_points=(zx, zw))
        y[i, j] = ag.maximum(ag.drain(acc) + bias[j], 0)


@ag.kernel
def blocked(x: ag.Tensor, w: ag.Tensor, bias: ag.Tensor, y: ag.Out, bm: int, bn: int, bk: int):
    for i, j in ag.parallel(ag.tiles(x.shape[0], bm), ag.tiles(w.shape[1], bn)):
        acc = ag.acc((bm, bn), ag.i32)
        for p in ag.tiles(x.shape[1], bk):
            acc = ag.mma(acc, x[i, p], w[p, j], zero_points=(-2, 3))
        y[i, j] = ag.maximum(ag.drain(acc) + bias[j], 0)


def layer(m, k, n):
    rng = np.random.default_rng(m + k + n)
    x, w, bias = edgy(rng, (m, k), np.int8), edgy(rng, (k, n), np.int8), edgy(rng, n, np.int16)
    expected = np.maximum(wide_matmul(x, w, -2, 3, bias), 0)
    return x, w, bias.astype(np.int32), np.full((m, n), -1, np.int32), expected


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (37, 101, 53), (200, 300, 330), (3, 0, 4), (0, 3, 4)])
def test_dense_relu(path, shape):
    x, w, bias, y, expected = layer(*shape)
    program = ag.compile(dense_relu, x, ag.const(w), ag.const(bias), y, -2, 3, target=path)
    assert program(x, y) is y
    assert_same(y, expected)
    assert set(verdicts(program)) <= {"proved"}


@pytest.mark.parametrize(
    ("k", "const"), [(0, False), (0, True), (8, False), (16, True), (24, False), (35, True)]
)
def test_plain_block_sizes_and_any_number_of_steps(k, const):
    x, w, bias, y, expected = layer(21, k, 81)
    program = ag.compile(blocked, x, ag.const(w) if const else w, bias, y, 10, 40, 8)
    assert_same(run_everywhere(program, x, *[w] * (not const), bias, y), expected)


def test_direct_calls_and_keywords():
    x, w, bias, y, expected = layer(5, 6, 7)
    assert dense_relu(x, w, bias, y, zw=3, zx=-2) is None
    assert_same(y, expected)
    dense_relu(x, ag.const(w), bias, y, 0, 0)
    w += 1
    dense_relu(x, ag.const(w), bias, y, 0, 0)
    assert_same(y, np.maximum(wide_matmul(x, w, bias=bias), 0))


def accumulate(total, x, w, step=4):
    for p in ag.tiles(x.shape[1], step):
        total = ag.mma(total, x[:, p], w[p])
    return total


def with_helpers(x, w, y):
    twice = accumulate(accumulate(ag.acc(y.shape, ag.i32, init=7), x, w), x, w, step=5)
    double = lambda tile: tile * 2  # noqa: E731
    y[...] = double(ag.drain(twice))


def python_slices(x, w, y):
    for i in range(0, 11, 4):
        y[i : i + 4, :3] = x[i : i + 4, -3:]
        y[i : min(i + 2, 9), -1] = w[i : min(i + 2, 9), 0]
    y[::-2, 4:9:2] = x[::2, 2::-1]
    for i in range(5, -1, -2):
        y[i - 1, 3] = x[-i, i] + i


def branches(x, w, y):
    for i in range(11):
        if i % 3 == 1 and i < 9:
            row = x[i] * 2
        elif 2 < i <= 5 or not i:
            row = x[i] - w[:, 0]
        else:
            continue
        y[i, : 3 if i < 6 else 4] = row[: 3 if i < 6 else 4]
        if i == 7:
            break


def carried(x, w, y):
    total, offset, a, b = 0, 1, x[0, :10] + 0, x[1, :10] + 1
    for i, rows in enumerate(ag.tiles(10, 2)):
        total = total + w[rows]
        a, b = b, a + b
        y[offset] = a * i
        offset += 2
        last = x[rows, :10] * offset
    y[0], y[2:5:2], y[6:9:2] = b + offset + i, total, last


def triangle(x, w, y):
    for i in ag.parallel(range(11)):
        total = ag.acc((1, 10), ag.i32)
        for p in range(i):
            total = ag.mma(total, x[i : i + 1, p : p + 1], w[p : p + 1])
        y[i : i + 1] = ag.drain(total)


def growing_tiles(x, w, y):
    for i in range(1, 6):
        y[i : i + 1] = ag.drain(ag.mma(ag.acc((1, 10), ag.i32), x[i : i + 1, :i], w[:i]))


def in_place(x, w, y):
    old = y[:5] + 0
    y[:5] = x[:5, :10]
    y[1:] = y[:-1] + 1
    y[:10] = y[:10].T
    y[6:] += old
    for _ in range(2):
        small = ag.cast(y[:10], ag.i8, saturate=True)
        y[:10] = ag.drain(ag.mma(ag.acc((10, 10), ag.i32, init=y[:10]), small, small))


def chained_products(x, w, y):
    first = ag.drain(accumulate(ag.acc((11, 10), ag.i32), x, w))
    hidden = ag.cast(first >> 10, ag.i8, saturate=True)
    second = ag.drain(ag.mma(ag.acc((11, 10), ag.i32, init=first), hidden, w[:10].T))
    y[...] = ag.where(second > first, second, first[::-1]) + first[:, :1]


def wide_operands(x, w, y):
    total = ag.mma(ag.acc((11, 10), ag.i64), x - 100, w * 3, zero_points=(x[:, 0], w[0]))
    ag.store(y, ag.mma(total, x * 300, w))


def rotated(x, w, y):
    total = ag.mma(ag.acc((2, 10), ag.i32), x[0:2], w)
    for i in range(1, 5):
        ag.store(y[2 * i - 2 : 2 * i], total)
        total = ag.mma(ag.acc((2, 10), ag.i32), x[2 * i : 2 * i + 2], w)
    y[8:10] = total


def the_same_test_twice(x, w, y):
    for i in range(6):
        total = ag.mma(ag.acc((1, 10), ag.i32), x[i : i + 1], w)
        if i % 2:
            y[i : i + 1] = ag.drain(total)
        if i % 2 == 0:
            y[i : i + 1] = -ag.drain(total)


def started_inside(x, w, y):
    for p in range(4):
        if p == 0:
            totals = [ag.acc((5, 10), ag.i32) for _ in range(2)]
        totals = [
            ag.mma(t, x[5 * n : 5 * n + 5, 3 * p : 3 * p + 3], w[3 * p : 3 * p + 3])
            for n, t in enumerate(totals)
        ]
        if p == 3:
            y[:5], y[5:10] = totals
    ag.acc((3, 3), ag.i32)


def atomic(x, w, y):
    for i, p in ag.parallel(ag.tiles(11, 4), ag.tiles(13, 5)):
        ag.store(y[i], ag.mma(ag.acc((4, 10), ag.i32), x[i, p], w[p]), atomic=True)


def interleaved(x, w, y):
    for i in ag.parallel(range(3)):
        for j in ag.parallel(range(math.ceil(10 / 4))):
            y[i::3, j::3] = x[i::3, j:10:3]


TABLE = np.arange(130, dtype=np.int8).reshape(13, 10)


def closed_over(x, w, y):
    for i in ag.parallel(range(11)):
        y[i : i + 1] = ag.drain(ag.mma(ag.acc((1, 10), ag.i32), x[i : i + 1], TABLE)) + TABLE[i]


@pytest.mark.parametrize(
    "function",
    [with_helpers, python_slices, branches, carried, triangle, growing_tiles, in_place,
     chained_products, wide_operands, rotated, the_same_test_twice, started_inside, atomic,
     interleaved, closed_over],
)  # fmt: skip
def test_language(function):
    function.__annotations__["y"] = ag.Out
    kernel, rng = ag.kernel(function), np.random.default_rng(0)
    x, w = edgy(rng, (11, 13), np.int8), edgy(rng, (13, 10), np.int8)
    y = edgy(rng, (11, 10), np.int8).astype(np.int32)
    expected = plain.run(kernel, x, w, y)[2]
    assert_same(run_everywhere(ag.compile(kernel, x, w, y), x, w, y), expected)


FACTOR = 2
SETTINGS = {"offset": 0}


@ag.kernel
def reads_a_global(x: ag.Tensor, y: ag.Out):
    y[...] = x * FACTOR


@ag.kernel
def reads_a_dict(x: ag.Tensor, y: ag.Out):
    y[...] = x + SETTINGS["offset"]


def test_a_direct_call_sees_what_changed_outside_the_kernel(monkeypatch):
    x, y = np.int8([1, 2]), np.zeros(2, np.int32)
    for number in (2, 5):
        monkeypatch.setitem(globals(), "FACTOR", number)
        monkeypatch.setitem(SETTINGS, "offset", number)
        reads_a_global(x, y)
        assert_same(y, x * number)
        reads_a_dict(x, y)
        assert_same(y, x + number)


@ag.kernel
def two_outputs(x: "ag.Tensor", scale: ag.Tensor, low: "ag.Out", high: ag.Out, *, cut: int = 3):
    low[...] = ag.minimum(x * scale, cut)
    if cut > 0:
        high[1:] = ag.maximum(x, cut)[1:]


def test_two_outputs_a_scalar_input_and_untouched_elements():
    x, low, high = np.int8([1, 2, 9]), np.zeros(3, np.int32), np.full(3, 77, np.int8)
    program = ag.compile(two_outputs, x, np.array(1, np.int8), low, high)
    assert [tensor.name for tensor in program.inputs] == ["x", "scale", "low", "high"]
    first, second = program(x, np.array(2, np.int8), low, high)
    assert first is low
    assert (low.tolist(), second.tolist()) == ([2, 3, 3], [77, 3, 9])
