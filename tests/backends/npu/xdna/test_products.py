"""Products on the XDNA2 array, by both strategies, against wide NumPy."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, edgy, run, run_everywhere, verdicts, wide_matmul, wide_rescale

import augend as ag
from augend.ir.meanings import OutOfRange
from augend.sim.matrix import multiply_add
from augend.targets.xdna import XDNA2


def only(bits):
    return replace(XDNA2, instructions=tuple(i for i in XDNA2.instructions if i.a.bits == bits))


both_ways = pytest.mark.parametrize("target", [only(8), only(16)], ids=["raw", "widened"])


def product(a, b, zeros, target, constant=False):
    def function(a, b):
        return ag.matmul(a, b, zero_points=zeros)

    return ag.compile(function, a, ag.const(b) if constant else b, target=target)


def position_coded(rows, columns, salt):
    """No element equals its neighbour, or the one in the same place of a nearby micro-tile."""
    i, j = np.indices((rows, columns))
    return (i * 37 + j * 11 + i // 8 * 5 + j // 8 * 3 + salt).astype(np.int8)


@both_ways
@pytest.mark.parametrize(
    "shape", [(2, 3, 2), (32, 64, 32), (64, 64, 32), (37, 101, 53), (1, 333, 70), (200, 523, 331)]
)
def test_position_coded_data(target, shape):
    m, k, n = shape
    a, b = position_coded(m, k, 1), position_coded(k, n, 90)
    result = (run_everywhere if m == 37 else run)(product(a, b, (-2, 3), target), a, b)
    assert_same(result, wide_matmul(a, b, -2, 3), np.int32)


@both_ways
@pytest.mark.parametrize("types", [(np.int8, np.uint8), (np.uint8, np.int8), (np.uint8, np.uint8)])
def test_zero_points_by_row_and_column_given_at_run_time(target, types):
    rng = np.random.default_rng(0)
    a, za = (edgy(rng, shape, types[0]) for shape in ((70, 150), 70))
    b, zb = (edgy(rng, shape, types[1]) for shape in ((150, 180), 180))

    def function(a, b, za, zb):
        return ag.matmul(a, b, zero_points=(za, zb))

    program = ag.compile(function, a, b, za, zb, target=target)
    assert_same(program.simulate(a, b, za, zb).outputs[0], wide_matmul(a, b, za, zb))


@both_ways
@pytest.mark.parametrize(
    ("zeros", "k"),
    [
        ((0, 0), 131071),
        ((-2, 3), 127077),
        ((127, 0), 65793),
        ((127, 127), 33025),
        ((-128, 127), 33025),
    ],
)
def test_the_largest_admitted_k_at_the_extremes(target, zeros, k):
    a = np.repeat(np.int8([[-128], [127]]), k, axis=1)
    program = product(a, a.T, zeros, target)
    assert verdicts(program) == ["proved"]
    # The simulator raises if an accumulator overflows on the way.
    assert_same(program.simulate(a, a.T).outputs[0], wide_matmul(a, a.T, *zeros))
    longer = np.zeros((2, k + 1), np.int8)
    with pytest.raises(ag.AccumulatorOverflowError, match=f"largest safe K is {k}"):
        product(longer, longer.T, zeros, target)


@both_ways
def test_parts_that_are_larger_than_the_whole_are_added_in_64_bits(target):
    a, w = np.full((1, 140000), -128, np.int8), np.full((140000, 2), 127, np.int8)
    w[:3], w[-1, 1], bias = -128, 0, np.int32([-(2**31) + 2**20, 2**30])

    def function(a):
        return ag.matmul(a, w, zero_points=(100, 127), bias=bias)

    one_core = replace(target, hardware=target.fabric._replace(cores=1, columns=1))
    program = ag.compile(function, a, target=one_core)
    assert "could overflow" in program.report.to_dict()["notes"][0]
    assert_same(program.simulate(a).outputs[0], wide_matmul(a, w, 100, 127, bias))


def test_the_simulator_does_not_guess_what_an_overflow_does():
    left, right = np.int8([[1] * 8 + [-1] * 8]), np.ones((16, 1), np.int8)
    assert multiply_add(XDNA2.instructions[0], np.int32([[2**31 - 9]]), left, right) == 2**31 - 9
    with pytest.raises(OutOfRange):
        multiply_add(XDNA2.instructions[0], np.int32([[2**31 - 8]]), left, right)


@pytest.mark.parametrize(
    ("rounding", "shape"),
    [("single", (3, 5, 3)), ("double", (130, 300, 201)), ("single", (130, 300, 256))],
)
def test_rescale_into_rows_of_any_pitch(rounding, shape):
    rng, (m, k, n) = np.random.default_rng(1), shape
    a, w = edgy(rng, (m, k), np.int8), edgy(rng, (k, n), np.int8)
    scale = rng.integers(2**30, 2**31, n).astype(np.int32), rng.integers(38, 43, n, np.int32)

    def layer(a):
        sums = ag.matmul(a, w, zero_points=(-2, 3))
        return ag.rescale(sums, *scale, zero_points=(0, 7), rounding=rounding)

    expected = wide_rescale(wide_matmul(a, w, -2, 3), *scale, 0, 7, rounding)
    assert_same(run(ag.compile(layer, a, target="xdna2"), a), expected, np.int8)


def test_16_bit_products_sum_in_64_bits():
    rng = np.random.default_rng(2)
    a, b = edgy(rng, (21, 300), np.int16), edgy(rng, (300, 35), np.int16)
    assert_same(run(product(a, b, (5, -7), "xdna2"), a, b), wide_matmul(a, b, 5, -7), np.int64)


@pytest.mark.parametrize("shape", [(3, 5, 7), (100, 301, 90)])
def test_bf16_into_f32_keeps_its_bound(shape):
    rng, (m, k, n) = np.random.default_rng(3), shape
    a, b = (rng.standard_normal(s).astype(ml_dtypes.bfloat16) for s in ((m, k), (k, n)))
    program = ag.compile(ag.matmul, a, b, target="xdna2")
    result, bound = run(program, a, b), program.report.to_dict()["accumulators"][0]["error_bound"]
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert result.dtype == np.float32
    assert np.all(abs(result - a @ b) <= bound * (abs(a) @ abs(b)))


def test_floats_have_the_bits_of_ieee_754_but_for_subnormals():
    x = np.float32([1e-40, -0.0, np.inf, 1 + 2**-23, *np.random.default_rng(4).random(36)])
    floats = ag.compile(lambda x: x * x + x, x, target="xdna2")
    expected = np.float32([0, *(x * x + x)[1:]])
    assert floats.simulate(x).outputs[0].tobytes() == expected.tobytes()
    assert any("subnormal" in claim for claim in floats.report.to_dict()["assumes"])
    unit, tiny = XDNA2.instructions[-1], np.array([[2.0**-130, 2.0**-100]], ml_dtypes.bfloat16)
    factors = np.array([[2.0**100], [2.0**-30]], ml_dtypes.bfloat16)
    assert multiply_add(unit, None, tiny, factors) == 0


@pytest.mark.parametrize(("dtype", "words"), [("f2", "f16"), ("f4", "multiply f32"), ("f8", "f64")])
def test_what_the_chip_cannot_do_is_refused(dtype, words):
    x = np.ones((8, 8), dtype)
    with pytest.raises(ag.UnsupportedError, match=words):
        ag.compile(ag.matmul, x, x, target="xdna2")


def test_the_logarithm_of_a_subnormal_is_that_of_zero():
    x = np.float32([1e-40, -1e-45, 0, 1])
    assert_same(run(ag.compile(ag.log, x, target="xdna2"), x), [-np.inf, -np.inf, -np.inf, 0])
