"""Exported arithmetic against the CPU's native code, on values at the edges of their types."""

import math
import operator

import numpy as np
import pytest
from export.export_cases import manifest_of
from export.nki.launching import assert_charged_as_executed, launch
from support import edgy, wide_rescale

import augend as ag
from augend.lang.arithmetic import elementwise

SHAPE = 12, 40


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def assert_as_on_the_cpu(folder, function, *inputs):
    program = ag.compile(function, *inputs, target="trn2")
    program.export(folder, overwrite=True)
    expected, actual = ag.compile(function, *inputs)(*inputs), launch(folder, *inputs)
    assert_charged_as_executed(program)
    expected = expected if isinstance(expected, tuple) else (expected,)
    assert actual[len(expected) :] in ([], [0])
    for mine, theirs in zip(actual, expected, strict=False):
        assert mine.dtype == theirs.dtype
        if mine.dtype.kind not in "iub":
            mine, theirs = mine.astype(np.float32), theirs.astype(np.float32)
            assert (np.signbit(mine) == np.signbit(theirs))[~np.isnan(theirs)].all()
        np.testing.assert_array_equal(mine, theirs)


def integers(dtype, seed=0):
    """Of every length."""
    rng = np.random.default_rng(seed)
    bits = np.iinfo(dtype).bits
    return edgy(rng, SHAPE, dtype) >> rng.choice([0, 0, *range(bits)], SHAPE).astype(dtype)


def floats(seed=0, exponents=30):
    rng = np.random.default_rng(seed)
    values = np.ldexp(rng.standard_normal(SHAPE), rng.integers(-exponents, exponents, SHAPE))
    edges = [
        0.0,
        -0.0,
        0.5,
        -0.5,
        1.5,
        2.5,
        127.5,
        -128.5,
        np.inf,
        -np.inf,
        np.nan,
        2.0**31,
        2.0**63,
    ]
    return np.where(rng.random(SHAPE) < 0.3, rng.choice(edges, SHAPE), values).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.int32, *slow(np.int8, np.uint16, np.int64)])
def test_comparisons_and_bits(dtype, tmp_path):
    def steps(a, b):
        chosen = ag.where(a < b, a, 7), ag.maximum(a, b), ag.minimum(a, 5)
        return a <= b, a == b, a != 0, a & b, a | b, a ^ b, *chosen

    assert_as_on_the_cpu(tmp_path, steps, integers(dtype), integers(dtype, 1))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_arithmetic_that_fits(dtype, tmp_path):
    def steps(a, b, whole, count):
        quotients = whole // (abs(b) + 1), whole % (abs(b) + 1)
        return a + b, a - b, a * b, -a, a << count // 2, whole >> count, *quotients

    bits = np.iinfo(dtype).bits
    a, b = (integers(dtype, seed) >> bits // 2 for seed in (0, 1))
    counts = np.random.default_rng(2).integers(0, bits, SHAPE).astype(dtype)
    assert_as_on_the_cpu(tmp_path, steps, a, b, integers(dtype, 3), counts)


@pytest.mark.parametrize("dtype", [np.int32, *slow(np.int64)])
@pytest.mark.parametrize(
    ("step", "other"),
    [
        (operator.add, 1),
        pytest.param(operator.sub, -1, marks=pytest.mark.slow),
        pytest.param(operator.mul, 2, marks=pytest.mark.slow),
        pytest.param(operator.lshift, 1, marks=pytest.mark.slow),
    ],
)
def test_one_overflow_sets_the_status(step, other, dtype, tmp_path):
    a, b = np.zeros((3, 4), dtype), np.full((3, 4), other, dtype)
    ag.compile(step, a, b, target="trn1").export(tmp_path)
    most = np.iinfo(dtype).max
    a[2, 1] = most - 1 if step in (operator.add, operator.sub) else most // 2
    assert launch(tmp_path, a, b)[1] == 0
    a[2, 1] += 1
    status = launch(tmp_path, a, b)[1]
    assert status > 0
    assert (
        np.dtype(dtype).name.replace("int", "i")
        in manifest_of(tmp_path)["checks"][status - 1]["what"]
    )


@pytest.mark.parametrize(("value", "fits"), [(127.49, 1), (127.5, 0), (-128.5, 1), (np.nan, 0)])
def test_a_rounded_float_is_checked(value, fits, tmp_path):
    x = np.float32([0, value])
    ag.compile(lambda x: ag.cast(x, ag.i8), x, target="trn2").export(tmp_path)
    assert launch(tmp_path, x)[1] == 1 - fits


@pytest.mark.parametrize("rounding", ["single", "double"])
@pytest.mark.parametrize("dtype", [np.int8, *slow(np.int16, np.int32)])
def test_rescale(rounding, dtype, tmp_path):
    rng, x = np.random.default_rng(0), integers(np.int32)
    multiplier = edgy(rng, SHAPE[1], np.int32) & 0x7FFFFFFF
    shift = np.int8([2, 16, 17, 31, 32, 33, 48, 49, 62, *rng.integers(2, 63, SHAPE[1] - 9)])
    for scale in ((multiplier, shift), (2**31 - 1, 33), (2**30, 31), (12345, 9)):

        def rescaled(x, scale=scale):
            return ag.rescale(x, *scale, zero_points=(0, -7), rounding=rounding, out_dtype=dtype)

        ag.compile(rescaled, x, target="trn2").export(tmp_path, overwrite=True)
        expected = wide_rescale(x, *scale, 0, -7, rounding, dtype)
        np.testing.assert_array_equal(launch(tmp_path, x)[0], expected)


def test_rescale_of_48_bits(tmp_path):
    def rescaled(x):
        return ag.rescale(x, np.int16(32767), 35, rounding="double", out_dtype=ag.i32)

    assert_as_on_the_cpu(tmp_path, rescaled, integers(np.int64) >> 16)


@pytest.mark.parametrize("source", [np.float32, *slow(np.uint8, np.int32, np.int64)])
def test_saturating_casts(source, tmp_path):
    def casts(x):
        types = ag.i8, ag.u16, ag.i32, ag.i64, ag.f32, ag.bf16, ag.fp8_e5m2
        return tuple(ag.cast(x, dtype, saturate=True) for dtype in types)

    x = floats(exponents=70) if source is np.float32 else integers(source)
    assert_as_on_the_cpu(tmp_path, casts, x)


@pytest.mark.parametrize("source", [np.int32, *slow(np.int64)])
def test_a_wide_integer_is_rounded_once_to_a_narrow_float(source, tmp_path):
    """Each value is at or beside a tie of bf16, and most are too near it for f32 to tell."""
    bits = np.iinfo(source).bits
    ties = np.outer([257, 259, 511, -257, -511], 1 << np.array([0, 15, 16, 17, 22, bits - 10]))
    x = np.add.outer(ties.ravel(), [-65, -1, 0, 1, 65]).astype(source)
    assert_as_on_the_cpu(tmp_path, lambda x: ag.cast(x, ag.bf16), x)


@pytest.mark.parametrize("axis", [*slow(0), 1])
@pytest.mark.parametrize("dtype", [np.int32, *slow(np.int16, np.int64)])
def test_integer_reductions_of_several_pieces(dtype, axis, tmp_path):
    x = edgy(np.random.default_rng(0), (131, 270), dtype)
    x[::2] >>= 3
    x[:, 1::2] &= -5

    def reductions(x):
        sums = () if dtype is np.int64 else (ag.sum(x, axis),)
        return ag.max(x, axis), ag.min(x, axis), *sums

    assert_as_on_the_cpu(tmp_path, reductions, x)


def test_a_quotient_is_rounded_correctly(tmp_path):
    assert_as_on_the_cpu(tmp_path, operator.truediv, floats(0, 55), floats(1, 55))
    tiny = np.ldexp(floats(2, 8), -130), np.ldexp(floats(3, 8), -130)
    assert_as_on_the_cpu(tmp_path, operator.truediv, *tiny)


@ag.kernel
def looked_up(table: ag.Tensor, places: ag.Tensor, y: ag.Out):
    y[:, :] = ag.gather(table, places)


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_gather(dtype, tmp_path):
    table, y = integers(dtype).ravel(), np.zeros(SHAPE, dtype)
    places = np.random.default_rng(0).integers(0, table.size, SHAPE, np.int32)
    ag.compile(looked_up, table, places, y, target="trn2").export(tmp_path)
    np.testing.assert_array_equal(launch(tmp_path, table, places, y)[0], table[places])


def test_whole_floats_keep_their_signs(tmp_path):
    def steps(x):
        return elementwise("floor", x), elementwise("rint", x), abs(x), -x

    assert_as_on_the_cpu(tmp_path, steps, floats())


def test_functions_hold_beyond_the_scalar_engines_ranges(tmp_path):
    """The stand-in refuses an argument outside the range that NKI documents."""

    def steps(x):
        return tuple(elementwise(name, x) for name in ("exp", "log", "tanh", "erf", "sqrt"))

    sizes = np.ldexp(1.3, np.arange(-149, 128))
    x = np.float32([*sizes, *-sizes[::9], 0, -0.0, 1, np.inf, -np.inf, np.nan])
    ag.compile(steps, x, target="trn1").export(tmp_path)
    with np.errstate(all="ignore"):
        functions = np.exp, np.log, np.tanh, np.vectorize(math.erf), np.sqrt
        expected = np.float32([function(x.astype(np.float64)) for function in functions])
    np.testing.assert_allclose(launch(tmp_path, x), expected, rtol=3e-7)
