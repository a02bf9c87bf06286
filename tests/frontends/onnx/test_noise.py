"""The random operators: their distributions and their seeds."""

from math import erf

import numpy as np
import pytest
from frontends.onnx.graphs import load, model, node
from frontends.onnx.sized import single

COUNT = 1 << 16
ZEROS = np.zeros(COUNT, np.float32)
slow = pytest.mark.slow


def drawn(operator, x=ZEROS, shape=("n",), **attributes):
    return load(single(operator, {"x": x}, shapes={"x": shape}, **attributes))


def assert_uniform(fractions):
    """By Kolmogorov and Smirnov's test, and with no correlation between neighbours."""
    assert abs(np.sort(fractions) - np.arange(COUNT) / COUNT).max() < 2 / COUNT**0.5
    assert abs(np.corrcoef(fractions[1:], fractions[:-1])[0, 1]) < 4 / COUNT**0.5


def test_normal_values_are_new_in_each_call_and_repeat_with_the_seed():
    program, again = (drawn("RandomNormalLike", mean=3.0, scale=2.0, seed=1.0) for _ in range(2))
    first = program(ZEROS)
    assert_uniform(np.array([erf((y - 3) / 8**0.5) / 2 + 0.5 for y in first.tolist()]))
    assert abs(np.corrcoef(first, program(ZEROS))[0, 1]) < 4 / COUNT**0.5
    np.testing.assert_array_equal(again(ZEROS), first)
    assert program(ZEROS[:0]).shape == (0,)


@slow
def test_two_nodes_differ():
    nodes = [node("RandomNormal", "", name, shape=[4, 8]) for name in "ab"]
    a, b = load(model(nodes, {}, outputs="a b"))()
    assert a.shape == (4, 8)
    assert not np.isin(a, b).all()


@slow
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_uniform_values_stay_below_the_end(dtype):
    x = ZEROS.astype(dtype)
    y = drawn("RandomUniformLike", x, low=-1.0, high=3.0, seed=2.0)(x)
    assert y.dtype == dtype
    assert -1 <= y.min() < y.max() < 3
    assert_uniform((y.astype(float) + 1) / 4)


@slow
def test_bernoulli():
    chances = np.resize(np.array([0, 0.2, 0.9, 1], "f"), COUNT)
    means = drawn("Bernoulli", seed=3.0)(chances).reshape(-1, 4).mean(0)
    np.testing.assert_allclose(means, chances[:4], rtol=0.05)


@slow
def test_multinomial():
    chances = np.array([[0.1, 0, 0.9], [0.5, 0.3, 0.2]])
    with np.errstate(divide="ignore"):
        logits = np.log(chances * 7).astype("f")
    picks = drawn("Multinomial", logits, ("n", "k"), sample_size=COUNT, seed=4.0)(logits)
    np.testing.assert_allclose([np.bincount(row) / COUNT for row in picks], chances, rtol=0.05)
