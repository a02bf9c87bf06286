"""Proofs and bounds hold up to the capacity, for empty loops, and for any integer from an array."""

import numpy as np
import pytest
from support import checks, verdicts

import augend as ag

SAFE = 131_071
"""The most products of -128 and -128 that i32 holds."""


def kernel(function):
    function.__annotations__["y"] = ag.Out
    return ag.kernel(function)


@kernel
def tiled(x, w, y):
    acc = ag.acc((1, 1), ag.i32)
    for p in ag.tiles(len(w), 1000):
        acc = ag.mma(acc, x[:, p], w[p])
    y[...] = acc


@kernel
def atomic(x, w, y):
    y[...] = 0
    for p in ag.parallel(ag.tiles(len(w), 1000)):
        ag.store(y, ag.mma(ag.acc((1, 1), ag.i32), x[:, p], w[p]), atomic=True)


@kernel
def added(x, w, y):
    total = 0
    for p in ag.tiles(len(w), 1000):
        total = total + ag.drain(ag.mma(ag.acc((1, 1), ag.i32), x[:, p], w[p]))
    y[...] = total


@kernel
def reopened(x, w, y):
    acc = ag.acc((1, 1), ag.i32)
    for p in ag.tiles(len(w), 1000):
        acc = ag.mma(ag.acc((1, 1), ag.i32, init=ag.drain(acc)), x[:, p], w[p])
    y[...] = acc


@kernel
def drained_inside(x, w, y):
    """Only the drain in the loop sees a long sum, and the loop has no fixed start."""
    acc, first = ag.acc((1, 1), ag.i32), len(w) % 2
    for step in range(first, first + (len(w) + 999) // 1000):
        p = slice((step - first) * 1000, (step - first + 1) * 1000)
        acc = ag.mma(acc, x[:, p], w[p])
        if p.stop >= len(w):
            y[...] = acc
            acc = ag.acc((1, 1), ag.i32)
    ag.drain(acc)


def graph(x, w):
    return x @ w


def product(source, capacity, **options):
    k = ag.Dim("k", max=capacity)
    specs = [ag.Spec((1, k), ag.i8), ag.Spec((k, 1), ag.i8), ag.Spec((1, 1), ag.i32)]
    return ag.compile(source, *specs[: 2 if source is graph else 3], **options)


def worst(program, k):
    x, y = np.full((1, k), -128, np.int8), np.zeros((1, 1), np.int32)
    return program(*(x, x.T, y)[: len(program.inputs)]).item()


SLOW = [graph, atomic, added, reopened, drained_inside]


@pytest.mark.parametrize(
    "source", [tiled, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW)]
)
def test_a_sum_that_overflows_at_just_the_capacity(source):
    with pytest.raises(ag.AccumulatorOverflowError):
        product(source, SAFE + 1, overflow="prove")
    program = product(source, SAFE + 1)
    assert [worst(program, k) for k in (0, 1, SAFE)] == [0, 1 << 14, SAFE << 14]
    with pytest.raises(ag.AccumulatorOverflowError):
        worst(program, SAFE + 1)

    # A piece of a split sum counts with its widest range, so its last tile counts as whole.
    capacity = SAFE if source in (tiled, graph) else 131_000
    program = product(source, capacity, overflow="prove")
    assert set(verdicts(program)) == {"proved"}
    assert worst(program, capacity) == capacity << 14


def test_the_largest_safe_k_leaves_room_for_the_bias():
    k = ag.Dim("k", max=1 << 17)
    specs = ag.Spec((1, k), ag.i8), ag.Spec((k, 1), ag.i8)
    with pytest.raises(ag.AccumulatorOverflowError, match="smaller max") as caught:
        ag.compile(lambda x, w: ag.matmul(x, w, bias=np.int32([1 << 30])), *specs, overflow="prove")
    assert caught.value.largest_safe_k == (1 << 16) - 1


@pytest.mark.slow
def test_a_count_from_an_array_may_be_any_value():
    @kernel
    def repeated(x, count, y):
        acc = ag.acc((1, 1), ag.i32)
        for _ in range(count[0]):
            acc = ag.mma(acc, x, x.T)
        y[...] = acc

    x, y = np.full((1, 64), -128, np.int8), np.zeros((1, 1), np.int32)
    assert verdicts(ag.compile(repeated, x, np.uint8([0]), y)) == ["proved"]
    program = ag.compile(repeated, x, np.int32([0]), y)
    assert program(x, np.int32([2047]), y) == 2047 << 20
    with pytest.raises(ag.AccumulatorOverflowError):
        program(x, np.int32([2048]), y)


@kernel
def after_an_empty_loop(x, y):
    value = ag.cast(y[0], ag.i32) + 1000
    for i in range(len(x)):
        value = x[i] + 0
    y[0] = value


@kernel
def maximum_of_nothing(x, y):
    y[0] = ag.max(x + 0)


@pytest.mark.parametrize("source", [after_an_empty_loop, maximum_of_nothing])
def test_what_only_size_zero_overflows_is_checked(source):
    y = np.zeros(1, np.int8)
    program = ag.compile(source, ag.Spec((ag.Dim("n"),), ag.i8), y)
    assert checks(program)
    assert program(np.int8([5]), y) == 5
    with pytest.raises(ag.AccumulatorOverflowError):
        program(np.int8([]), y)


def test_an_accumulator_must_be_drained_even_if_a_loop_is_empty():
    @kernel
    def lost(x, y):
        acc = ag.mma(ag.acc((2, 2), ag.i32), y & 1, y & 1)
        for _ in range(len(x)):
            y[...] = acc

    with pytest.raises(ag.ProtocolError, match="never drained"):
        ag.compile(lost, ag.Spec((ag.Dim("n", max=1),), ag.i8), np.zeros((2, 2), np.int32))


@kernel
def float_pieces(x, y):
    y[...] = 0
    for p in ag.tiles(len(x), 100):
        y[...] += ag.sum(x[p], axis=0)


@kernel
def float_chain(x, y):
    acc = ag.acc((2, 2), ag.f32)
    for p in ag.tiles(len(x), 100):
        acc = ag.mma(acc, x[p].T, x[p])
    y[...] = ag.drain(acc)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", [float_pieces, float_chain, lambda x, y: ag.sum(x, 0), lambda x, y: ag.mean(x)]
)
def test_an_error_bound_covers_that_of_each_fixed_size(source):
    def bound(n):
        program = ag.compile(source, ag.Spec((n, 2), ag.f32), np.zeros(2, np.float32))
        return max((s["error_bound"] for s in program.report.to_dict()["accumulators"]), default=0)

    assert bound(ag.Dim("n", max=5000)) >= max(map(bound, (33, 257, 5000))) > 0
