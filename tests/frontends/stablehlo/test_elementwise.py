"""Elementwise operations and conversions, at their special values too."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frontends.stablehlo import modules
from frontends.stablehlo.modules import assert_close, assert_like_jax, interpreted, native, normal
from jax import lax

import augend as ag

pytestmark = pytest.mark.usefixtures("in_process")

MAGNITUDES = [0, 1e-9, 1e-3, 0.49999997, 0.5, 1, 1.5, 2, 2.5, 3, 7.3, 30, 2**23 + 1, np.inf]
COMPARISONS = (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge)


def pairs(values, dtype):
    return np.array(list(itertools.product(values, values))).T.astype(dtype)


X, Y = pairs([*MAGNITUDES, *(-np.array(MAGNITUDES)), np.nan], "f4")


@pytest.mark.parametrize(("dtype", "run"), [("f4", native), ("bfloat16", interpreted)])
def test_exact_float_operations(dtype, run):
    def function(x, y):
        unary = (lax.neg, lax.abs, lax.floor, lax.ceil, lax.round, jnp.rint, lax.sign, lax.sqrt)
        binary = (lax.add, lax.sub, lax.mul, lax.div, lax.max, lax.min, *COMPARISONS)
        return (
            *(step(x) for step in (*unary, lax.is_finite, lax.square)),
            *(step(x, y) for step in binary),
            lax.clamp(x.dtype.type(-1), x, y),
            lax.select(x[0] < y[1], x, y),
        )

    assert_like_jax(function, X.astype(dtype), Y.astype(dtype), run=run)


@pytest.mark.parametrize(
    ("dtype", "run", "rtol"), [("f4", native, 3e-7), ("bfloat16", interpreted, 0)]
)
def test_elementary_functions(dtype, run, rtol):
    functions = {
        lax.exp: np.exp,
        lax.log: np.log,
        lax.tanh: np.tanh,
        lax.log1p: np.log1p,
        lax.expm1: np.expm1,
        lax.rsqrt: lambda x: 1 / np.sqrt(x),
    }
    x = np.concatenate([Y[:29], normal(500), normal(500) * 10]).astype(dtype)
    data = modules.text(lambda x: [step(x) for step in functions], x)
    with np.errstate(all="ignore"):
        expected = [exact(x.astype("f8")).astype(dtype) for exact in functions.values()]
    assert_close(run(data, x), expected, rtol)


@pytest.mark.parametrize(("dtype", "last"), [("f4", 9), ("f8", 26)])
def test_erfc_keeps_its_precision_in_the_tail(dtype, last):
    x = np.append(np.linspace(-6, last, 2000), [0, 40, np.inf, -np.inf, np.nan]).astype(dtype)
    with jax.enable_x64():
        (result,) = interpreted(modules.text(lax.erfc, x), x)
    exact = np.array([math.erfc(each) for each in x])
    assert_close([result[-4:]], exact[-4:].astype(dtype))
    # The rounding of x * x is magnified, as it is in JAX.
    limit = (4 + x[:-4] ** 2 / 2) * np.finfo(dtype).eps
    assert (abs(result[:-4] / exact[:-4] - 1) <= limit).all()


def test_inner_steps_escape_auto_cast():
    data = modules.module(
        "(%x: tensor<999xf32>) -> tensor<999xf32>",
        "%0 = stablehlo.logistic %x : tensor<999xf32>",
        "return %0 : tensor<999xf32>",
    )
    x = (normal(999) * 5).astype("bfloat16").astype("f4")
    exact = 1 / (1 + np.exp(-x.astype("f8")))
    assert_close(native(data, x), exact.astype("f4"), rtol=3e-7)
    narrowed = native(data, x, precision=ag.Precision(auto_cast="all"))
    assert_close(narrowed, exact.astype("bfloat16").astype("f4"))


def test_powers():
    exponents = (0.0, 1.0, 7.0, -2.0, 0.5, -1.5, 17.0)
    data = modules.text(lambda x, y: [x**y, *(lax.pow(x, n) for n in exponents)], X, Y)
    with np.errstate(all="ignore"):
        expected = [(X.astype("f8") ** (0 * np.ones(X.shape) + n)) for n in (Y, *exponents)]
        expected = [x.astype("f4") for x in expected]
    assert_close(native(data, X, Y), expected, rtol=2e-5, atol=1e-44)


def test_reduced_precision():
    formats = ((8, 23), (8, 10), (8, 7), (5, 10), (5, 2), (4, 3))
    near_least = [2.0**e * (1 - np.arange(9) * 2.0**-m) for e in (-14, -6) for m in (5, 6, 13)]
    x = np.concatenate([Y[:29], normal(200) * 200, normal(200) / 1e4, *near_least]).astype("f4")
    assert_like_jax(lambda x: [lax.reduce_precision(x, *bits) for bits in formats], x)


@pytest.mark.parametrize(("dtype", "run"), [("i1", interpreted), ("i4", native)])
def test_integer_operations(dtype, run):
    def function(a, b):
        bitwise = (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor)
        binary = (lax.add, lax.sub, lax.mul, lax.div, lax.rem, jnp.floor_divide, lax.max, lax.min)
        return (
            *(step(a) for step in (lax.neg, lax.abs, lax.bitwise_not)),
            *(step(a, b) for step in (*binary, *bitwise, *COMPARISONS)),
            lax.sign(a - b),
        )

    assert_like_jax(function, *pairs([-11, -4, -2, -1, 1, 2, 4, 11], dtype), run=run)


def test_unsigned_integers_and_truth_values():
    def function(a, b):
        p, q = a > 2, b > 2
        logical = p & q, p | q, p ^ q, ~p, lax.max(p, q), *(step(p, q) for step in COMPARISONS)
        return *logical, ~a, lax.div(a, b), lax.sign(a), a < b, lax.select(p, p, q)

    assert_like_jax(function, *pairs([1, 2, 200, 255], "u1"))


@pytest.mark.parametrize(
    ("function", "x", "error"),
    [
        (lambda x: x + x, np.int8([100]), ag.AccumulatorOverflowError),
        (lambda x: lax.div(x, -1), np.int32([-(2**31)]), ag.AccumulatorOverflowError),
        (lambda x: x.astype("u1"), np.int32([-1]), ag.AccumulatorOverflowError),
        (lambda x: x.astype("i1"), np.float32([128]), ag.AccumulatorOverflowError),
        (lambda x: lax.div(x, x), np.int32([0]), ag.InputError),
    ],
)
def test_integers_never_wrap(function, x, error):
    with pytest.raises(error, match=r"(add|divide|convert) at line \d"):
        native(modules.text(function, x), x)


def test_conversions():
    def function(x):
        types = ("i1", "i4", "?", "f2", "bfloat16", "float8_e4m3fn", "float8_e5m2")
        return *map(x.astype, types), (x > 0).astype("f4"), x.astype("f2").astype("i2").astype("f4")

    assert_like_jax(function, np.float32([0, 0.9, -0.9, 1.5, -1.5, 2.5, 127.9, -128.9]))


def test_what_select_discards_does_not_raise():
    def guarded(a, b, x):
        return jnp.where(b != 0, lax.div(a, b), -1), jnp.where(x > 0, jnp.log(x).astype(a.dtype), 0)

    assert_like_jax(guarded, np.int32([7, 8, 9]), np.int32([-2, 0, 4]), np.float32([0, 9, -1]))
