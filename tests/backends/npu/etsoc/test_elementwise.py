"""The packed unit's arithmetic on the simulator, against float64 and Python's integers."""

import math

import numpy as np
import pytest
from export.etsoc.packed_cases import floats, integers

import augend as ag

TINY = 2.0**-126


def flushed(x):
    return np.where(abs(x) < TINY, x * 0, x)


def simulated(function, *inputs):
    program = ag.compile(function, *inputs, target="etsoc1")
    assert not program.report.to_dict()["charged"]["scalar_loops"]
    return program.simulate(*inputs).outputs


@np.errstate(all="ignore")
def test_arithmetic_is_correctly_rounded_but_for_subnormals():
    x, y = floats(20_000), floats(20_000, 1)
    y[:999] = (np.float32(y[:999]).view(np.uint32) | 0x7F_FFFF).view(np.float32)
    a, b = (flushed(each).astype(np.float64) for each in (x, y))
    results = simulated(lambda x, y: (x * y, x - y, x / y, x / 0.7, ag.sqrt(x)), x, y)
    exact = a * b, a - b, a / b, a / np.float32(0.7), np.sqrt(a)
    for actual, wide in zip(results, exact, strict=True):
        expected = np.where(abs(wide) < TINY * (1 - 2**-25), wide * 0, wide).astype(np.float32)
        np.testing.assert_array_equal(actual, expected)
        assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@np.errstate(all="ignore")
def test_elementary_functions_are_within_a_few_units_or_a_subnormal():
    x = floats(5000)
    wide = flushed(x).astype(np.float64)
    results = simulated(lambda x: (ag.exp(x), ag.log(x), ag.tanh(x), ag.erf(x)), x)
    for actual, function in zip(
        results, (np.exp, np.log, np.tanh, np.vectorize(math.erf)), strict=True
    ):
        expected = function(wide).astype(np.float32)
        np.testing.assert_allclose(actual, expected, rtol=5 * 2.0**-23, atol=TINY)


def test_the_report_says_that_subnormals_are_flushed():
    report = ag.compile(lambda x: x + x, floats(8), target="etsoc1").report.to_dict()
    assert any("subnormal" in sentence for sentence in report["assumes"])


@pytest.mark.parametrize(
    ("shifts", "dtype", "rounding"),
    [
        ((33, 62), ag.i8, "single"),
        ((29, 45), ag.i8, "double"),
        ((32, 62), ag.i16, "double"),
        ((33, 62), ag.i32, "double"),
    ],
)
def test_a_rescale_is_exact_from_the_high_word_of_its_product(shifts, dtype, rounding):
    random = np.random.default_rng(0)
    multiplier = random.integers(1 << 30, 1 << 31, 64).astype(np.int32)
    multiplier[:16] = 1 << 30  # These make ties.
    shift = random.integers(*shifts, 64, endpoint=True).astype(np.int8)
    x = integers((96, 64), np.int32) >> np.arange(96, dtype=np.int32)[:, None] // 3
    x[0], x[1] = -(1 << 31), (1 << 31) - 1
    zero = 0 if dtype is not ag.i8 else -5
    settings = {"zero_points": (0, zero), "rounding": rounding, "out_dtype": dtype}
    program = ag.compile(lambda x: ag.rescale(x, multiplier, shift, **settings), x, target="etsoc1")
    counts = program.report.to_dict()["charged"]["instructions"]
    assert counts["fmulh.pi"] == x.size // 8

    wide, count = x.astype(object), shift.astype(object)
    nudge = np.where(x < 0, -1, 1) * (shift > 31) * (rounding == "double") * (1 << 30)
    expected = (wide * multiplier.astype(object) + (1 << count - 1) + nudge >> count) + zero
    (actual,) = program.simulate(x).outputs
    np.testing.assert_array_equal(actual, np.clip(expected, dtype.min, dtype.max))


def test_a_buffer_is_placed_in_the_stage_that_uses_it():
    """The second sum's result is allocated two barriers before its last step."""
    x = np.full((2, 70001), 255, np.uint8)
    program = ag.compile(lambda x: (ag.sum(x, 1), ag.sum(x.T, 0)), x, target="etsoc1")
    assert [sums.tolist() for sums in program.simulate(x).outputs] == [[255 * 70001] * 2] * 2
