"""Casts and elementwise arithmetic in every float type."""

import math

import numpy as np
import pytest
from numerics.exactly import NARROW, STORED, assert_values, doubles, every_value, ladder, nearest
from support import PATHS, run_everywhere

import augend as ag
from augend.interp import interpret
from augend.lang.arithmetic import elementwise
from augend.numerics.floats import rounded

FLOATS = (*NARROW, ag.f32, ag.f64)


def both(function, *inputs, target="cpu"):
    """From the CPU and from the interpreter."""
    program = ag.compile(function, *inputs, target=target)
    return program(*inputs), interpret(program._compiled.function, *inputs)


@pytest.mark.parametrize("target", PATHS)
@pytest.mark.parametrize("source", [*STORED, ag.i8, ag.u8, ag.i16, ag.u16], ids=str)
def test_every_8_and_16_bit_value(source, target):
    x = every_value(source)
    for results in both(lambda x: [ag.cast(x, to) for to in FLOATS], x, target=target):
        for to, result in zip(FLOATS, results, strict=True):
            assert_values(result, nearest(x, to), to)


@pytest.mark.parametrize("source", STORED, ids=str)
def test_every_value_to_an_integer(source):
    x, integers = every_value(source), (ag.i8, ag.u8, ag.i16, ag.i32)
    for results in both(lambda x: [ag.cast(x, to, saturate=True) for to in integers], x):
        for to, result in zip(integers, results, strict=True):
            expected = np.clip(np.rint(np.nan_to_num(doubles(x))), to.min, to.max)
            np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("to", NARROW, ids=str)
def test_both_sides_of_every_tie(source, to):
    with np.errstate(over="ignore"):
        ties = ((ladder(to)[1:] + ladder(to)[:-1]) / 2).astype(source)
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [np.inf, np.nan]])
    x = np.concatenate([x, -x]).astype(source)
    for plain, clamped in both(lambda x: (ag.cast(x, to), ag.cast(x, to, saturate=True)), x):
        assert_values(plain, nearest(x, to), to)
        assert_values(clamped, nearest(np.clip(doubles(x), -ladder(to)[-2], ladder(to)[-2]), to))


@pytest.mark.parametrize("to", [ag.bf16, ag.tf32], ids=str)
def test_arrays_like_weights_round_as_other_numbers_do(to):
    """Finite f32s and long arrays of small integers each have a quicker way."""
    ties = ((ladder(to)[1:] + ladder(to)[:-1]) / 2).astype(np.float32)
    floats = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    assert np.isfinite(floats).all()
    for x in (floats, -floats, *(np.tile(every_value(t), 2) for t in (ag.i8, ag.u8, ag.i16))):
        assert_values(rounded(x, to), nearest(x, to), to)


@pytest.mark.parametrize(("dtype", "shift"), [(np.int32, 30), (np.int64, 62)])
def test_a_long_integer_is_rounded_once(dtype, shift):
    tie = 2**shift + 2 ** (shift - 8)
    x = np.array([tie - 1, tie, tie + 1, -tie - 1, -tie], dtype)
    up = 2.0**shift * (1 + 2**-7)
    for (result,) in (map(np.asarray, [r]) for r in both(lambda x: ag.cast(x, ag.bf16), x)):
        assert_values(result.ravel(), [2.0**shift, 2.0**shift, up, -up, -(2.0**shift)])


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_each_step_of_narrow_arithmetic_is_rounded(dtype):
    rng = np.random.default_rng(0)
    a, b = (nearest(rng.standard_normal((7, 45)) * 3, dtype).astype(np.float32) for _ in range(2))

    def formula(a, b):
        a, b = ag.cast(a, dtype), ag.cast(b, dtype)
        return ag.where(a < b, a * b + a, abs(a) / (abs(b) + 0.3))

    def r(x):
        return nearest(x, dtype)

    x, y = doubles(a), doubles(b)
    expected = np.where(x < y, r(r(x * y) + x), r(abs(x) / r(abs(y) + r(0.3))))
    assert_values(run_everywhere(ag.compile(formula, a, b), a, b), expected, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "ulps"), [("exp", 1.5), ("log", 1.5), ("tanh", 3), ("erf", 20), ("sqrt", 0.5)]
)
def test_functions_are_close_and_alike_on_every_path(name, ulps, dtype):
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    magnitudes = 2.0 ** rng.uniform(np.log2(info.smallest_subnormal), info.maxexp - 1, 3000)
    x = [magnitudes, -magnitudes, rng.uniform(-2, 2, 9000), rng.uniform(-1, 1, 9000) * info.maxexp]
    x = np.concatenate([*x, [0.0, -0.0, 1.0, np.inf, -np.inf, np.nan]]).astype(dtype)
    with np.errstate(all="ignore"):
        function = getattr(np, name, np.vectorize(math.erf))
        exact = function(x.astype(np.longdouble))
        rounded = exact.astype(dtype)
    for target in PATHS:
        result, (interpreted,) = both(getattr(ag, name), x, target=target)
        assert_values(result, interpreted)
    finite = np.isfinite(rounded)
    assert_values(result[~finite], rounded[~finite])
    assert np.all(abs(result[finite] - exact[finite]) <= ulps * np.spacing(abs(rounded[finite])))


def test_exp_follows_numpys_types():
    assert ag.exp(np.float16([0, 1])).tolist() == np.exp(np.float16([0, 1])).tolist()
    assert [ag.exp(np.ones(2, t)).dtype for t in (np.int16, np.int32)] == [np.float32, np.float64]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target", [PATHS[0], PATHS[-1]])
def test_quantising_keeps_its_ties_whatever_the_zero_point(target, dtype):
    x = np.append(np.arange(-600, 600) / 2, [np.nan, np.inf, -np.inf, 1e30]).astype(dtype)
    cases = [(0, ag.u8), (3, ag.u8), (128, ag.u8), (-7, ag.i8), (0.5, ag.i8), (-32768, ag.i16)]

    def quantised(x):
        return [ag.cast(elementwise("rint", x) + zero, to, saturate=True) for zero, to in cases]

    for result, (zero, to) in zip(ag.compile(quantised, x, target=target)(x), cases, strict=True):
        expected = np.nan_to_num(np.rint(np.rint(x) + zero)).clip(to.min, to.max)
        np.testing.assert_array_equal(result, expected)
