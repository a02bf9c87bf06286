"""Proofs are tight, refusals explain themselves, and checks raise only for true results."""

import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PATHS, assert_same, checks, edgy, run_everywhere, verdicts, wide_matmul

import augend as ag

LIMITS = [
    ((0, 0), 131071),
    ((-2, 3), 127077),
    ((-128, 0), 65793),
    ((127, 0), 65793),
    ((127, 127), 33025),
]

ROWS = 32
"""Fewer rows are multiplied 16 terms at a time, and the search for a witness takes every step."""


def operands(k, m=2, n=3):
    return np.zeros((m, k), np.int8), np.zeros((k, n), np.int8)


def product(**settings):
    return lambda a, b: ag.matmul(a, b, **settings)


@pytest.mark.parametrize(("zeros", "limit"), LIMITS)
def test_the_limit_is_proved_and_one_more_is_not(zeros, limit):
    function = product(zero_points=zeros)
    assert verdicts(ag.compile(function, *operands(limit, ROWS), overflow="prove")) == ["proved"]
    with pytest.raises(ag.AccumulatorOverflowError, match=f"largest safe K is {limit}") as refusal:
        ag.compile(function, *operands(limit + 1, ROWS), overflow="prove")
    error = refusal.value
    corners = [
        (a - zeros[0]) * (b - zeros[1]) * (limit + 1) for a in (-128, 127) for b in (-128, 127)
    ]
    assert (error.largest_safe_k, error.range) == (limit, (min(corners), max(corners)))
    assert __file__ in str(error)
    assert not ag.i32.holds(*np.sort(wide_matmul(*error.witness, *zeros), None)[[0, -1]])
    checked = ag.compile(function, *operands(limit + 1, ROWS))
    assert verdicts(checked) == ["checked"]
    with pytest.raises(ag.AccumulatorOverflowError):
        checked(*pickle.loads(pickle.dumps(error)).witness)


@settings(max_examples=15)
@given(st.integers(1, 40), st.integers(1, 300), st.integers(1, 150), st.booleans())
def test_the_range_with_constant_weights_is_reached(m, k, n, weights_first):
    rng = np.random.default_rng(k)
    w, bias = edgy(rng, (k, n), np.int8), edgy(rng, n, np.int16)
    zx, zw, x = edgy(rng, m, np.uint8), edgy(rng, n, np.int8), np.zeros((m, k), np.uint8)
    if weights_first:
        program = ag.compile(
            lambda x: ag.matmul(w.T, x.T, zero_points=(zw, zx), bias=bias[:, None]), x
        )
    else:
        program = ag.compile(lambda x: ag.matmul(x, w, zero_points=(zx, zw), bias=bias), x)
    ends = [(end - zx.astype(int))[:, None, None] * (w.astype(int) - zw) for end in (0, 255)]
    low, high = np.minimum(*ends).sum(1) + bias, np.maximum(*ends).sum(1) + bias
    (total,) = program.report.to_dict()["accumulators"]
    assert (total["range"], total["terms"]) == ([low.min(), high.max()], k)


def test_small_weights_prove_what_types_cannot():
    a, b = operands(200000)
    b[:] = 3
    assert verdicts(ag.compile(ag.matmul, a, b)) == ["checked"]
    assert verdicts(ag.compile(ag.matmul, a, ag.const(b), overflow="prove")) == ["proved"]
    b[:, 1] = -128
    with pytest.raises(ag.AccumulatorOverflowError) as refusal:
        ag.compile(ag.matmul, a, ag.const(b), overflow="prove")
    assert refusal.value.largest_safe_k == 131071
    assert wide_matmul(*refusal.value.witness, b).max() > ag.i32.max


def test_a_bias_takes_room():
    room = 2**31 - 1 - 10 * 16384
    assert verdicts(ag.compile(product(bias=[0, room, 0]), *operands(10))) == ["proved"]
    with pytest.raises(ag.AccumulatorOverflowError, match="largest safe K is 9"):
        ag.compile(product(bias=[0, room + 1, 0]), *operands(10), overflow="prove")


def test_a_bias_that_arrives_later_is_checked_and_in_the_witness():
    def layer(a, b, bias):
        return ag.matmul(a, b, bias=bias)

    examples = *operands(4), np.zeros(3, np.int32)
    with pytest.raises(ag.AccumulatorOverflowError, match="bias is not a constant") as refusal:
        ag.compile(layer, *examples, overflow="prove")
    with pytest.raises(ag.AccumulatorOverflowError):
        layer(*refusal.value.witness)

    low, high = map(int, re.search(r"clamp it to (\S+) to (\S+)", str(refusal.value)).groups())

    def clamped(most):
        return lambda a, b, bias: layer(a, b, ag.minimum(ag.maximum(bias, low), most))

    ag.compile(clamped(high), *examples, target="xdna2")
    ag.compile(lambda a, b, bias: a @ b + bias, *examples, target="xdna2")
    with pytest.raises(ag.AccumulatorOverflowError, match="largest safe K is 3"):
        ag.compile(clamped(high + 1), *examples, target="xdna2")


def test_no_witness_where_the_range_cannot_be_reached():
    def network(a, b):
        return ag.matmul(ag.cast(a - a, ag.i8, saturate=True), b)

    with pytest.raises(ag.AccumulatorOverflowError) as refusal:
        ag.compile(network, *operands(140000, ROWS), overflow="prove")
    assert refusal.value.witness is None


@pytest.mark.parametrize("path", PATHS)
def test_only_the_true_result_has_to_fit(path):
    a, b = operands(300001, 1, 2)
    a[:], b[:150000], b[150000:] = -128, -128, 127
    bias = np.int64([0, -(2**31)])
    program = ag.compile(lambda a, b, bias: ag.matmul(a, b, bias=bias), a, b, bias, target=path)
    assert_same(program(a, b, bias), wide_matmul(a, b, bias=bias), np.int32)
    b[:] = -128
    rescue = np.int64([-(2**32), -(2**32)])
    assert_same(program(a, b, rescue), wide_matmul(a, b, bias=rescue))
    rescue[1] = 2**31 - 300001 * 16384
    with pytest.raises(ag.AccumulatorOverflowError):
        program(a, b, rescue)
    rescue[1] -= 1
    assert program(a, b, rescue)[0, 1] == 2**31 - 1


@ag.kernel
def long_sum(x: ag.Tensor, w: ag.Tensor, y: ag.Out, block: int, times: int):
    total = ag.acc(y.shape, ag.i32)
    for _ in range(times):
        for p in ag.tiles(x.shape[1], block):
            total = ag.mma(total, x[:, p], w[p, :], zero_points=(127, 127))
    y[...] = ag.drain(total)


@pytest.mark.parametrize(("block", "times"), [(64, 1), (1000, 25), (10**6, 5)])
def test_a_kernels_proof_is_as_tight(block, times):
    y = np.zeros((2, 3), np.int32)
    assert verdicts(ag.compile(long_sum, *operands(33025 // times), y, block, times)) == ["proved"]
    x, w = operands(33025 // times + 1)
    with pytest.raises(ag.AccumulatorOverflowError, match="accumulator total") as refusal:
        ag.compile(long_sum, x, w, y, block, times, overflow="prove")
    assert refusal.value.largest_safe_k == 33025
    program = ag.compile(long_sum, x, w, y, block, times)
    assert_same(run_everywhere(program, x, w, y), wide_matmul(x, w, 127, 127) * times)
    with pytest.raises(ag.AccumulatorOverflowError, match=r"y\[...\] = ag.drain"):
        program(*refusal.value.witness)


@ag.kernel
def tiny_blocks(x: ag.Tensor, w: ag.Tensor, y: ag.Out, depth: int):
    for j in ag.parallel(ag.tiles(w.shape[1], 4)):
        total = ag.acc((1, 4), ag.i32)
        for p in ag.tiles(x.shape[1], depth):
            total = ag.mma(total, x[:, p], w[p, j])
        y[:, j] = total


@ag.kernel
def scaled(x: ag.Tensor, y: ag.Out, factor: int):
    y[...] = x * factor


def test_other_steps_are_proved_or_checked_under_either_setting():
    x, y = np.int8([1, -128]), np.zeros(2, np.int16)
    assert checks(ag.compile(scaled, x, y, 256)) == []
    program = ag.compile(scaled, x, y, 257, overflow="prove")
    assert checks(program) == ["a value narrowed from i32 fits i16"]
    assert_same(program(np.int8([127, -127]), y), [32639, -32639])
    with pytest.raises(ag.AccumulatorOverflowError, match=r"(?s)test_overflow.py:\d+.*x \* factor"):
        program(x, y)
    assert_same(program(np.int8([1, 2]), y), [257, 514])


def test_ranges_pass_from_one_layer_to_the_next():
    assert checks(ag.compile(lambda x, w: (x @ w).T * 32767, *operands(4))) == []
    assert checks(ag.compile(lambda x, w: (x @ w).T * 32768, *operands(4))) == [
        "a product fits i32"
    ]


def test_checks_on_other_threads_are_reported():
    x = np.zeros((600, 500), np.int32)
    program = ag.compile(lambda x: x + 1, x, threads=2)
    x[-1, -1] = 2**31 - 1
    assert program.report.to_dict()["cores_used"] == 2
    with pytest.raises(ag.AccumulatorOverflowError, match="a sum does not fit i32"):
        program(x)


@pytest.mark.parametrize(("k", "verdict"), [(400, "proved"), (131072, "checked")])
def test_tiny_blocks_of_large_constants_get_the_same_verdict(k, verdict):
    x, w = operands(k, 1, 2 if verdict == "checked" else 400)
    w[:] = -128
    y = np.zeros((1, w.shape[1]), np.int32)
    program = ag.compile(tiny_blocks, x, ag.const(w), y, 4 if verdict == "proved" else 64)
    assert verdicts(program) == [verdict]
    assert_same(program(x + 1, y), wide_matmul(x + 1, w))


@pytest.mark.parametrize("size", [1000, 2000])
def test_a_wrapping_step_on_a_large_constant_keeps_its_range(size):
    x, table = np.ones(size, np.int8), np.arange(size, dtype=np.int32)
    program = ag.compile(lambda x: (x + table) * 3, x)
    text = program.ir("graph").replace("fn='add'", "fn='add', wrap=True")
    assert "wrap=True" in text
    wrapping = ag.compile(ag.parse(text, program.constants), x)
    assert wrapping.report.to_dict()["checks"] == []
    assert (wrapping(x) == (table + 1) * 3).all()
