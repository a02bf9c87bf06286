"""The circular and hyperbolic functions and float remainders, over the whole range of each type."""

import numpy as np
import pytest
from frontends.onnx.graphs import load, model, node

FUNCTIONS = {
    "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan, "Sinh": np.sinh,
    "Cosh": np.cosh, "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh,
}  # fmt: skip


def everywhere(dtype, count=20_000, seed=0):
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    any_bits = np.frombuffer(random.bytes(count * info.bits // 8), dtype)
    near_one = 1 + np.outer([-1, 1], 2.0 ** -random.uniform(0, info.nmant, 2000)).ravel()
    overflow = np.log(info.max) + np.linspace(-1, 1, 50)
    edges = [0, 1, np.inf, np.nan, info.max, info.smallest_subnormal]
    parts = [random.uniform(0, 1, count), random.uniform(0, 12, count), near_one, overflow, edges]
    sizes = np.concatenate(parts).astype(dtype)
    return np.concatenate([any_bits, sizes, -sizes])


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_within_four_ulps(dtype):
    x = everywhere(dtype)
    nodes = [node(name, "x", name) for name in FUNCTIONS]
    actual = load(model(nodes, {"x": x}, outputs=" ".join(FUNCTIONS), opset=22))(x)
    for (name, function), ours in zip(FUNCTIONS.items(), actual, strict=True):
        with np.errstate(all="ignore"):
            exact = function(x.astype(np.longdouble))
            nearest = exact.astype(dtype)
            is_plain = np.isfinite(nearest) & (nearest != 0)
            ulps = abs(ours - exact)[is_plain] / np.spacing(abs(nearest[is_plain]))
        print(name, ulps.max())
        assert ulps.max() <= 4, name
        np.testing.assert_array_equal(ours[~is_plain], nearest[~is_plain], name)
        assert (np.signbit(ours) == np.signbit(nearest))[nearest == 0].all(), name


def test_remainders_are_exact():
    a = everywhere(np.float32)
    b = np.random.default_rng(1).permutation(a)
    nodes = [node("Mod", "a b", "y", fmod=1), node("Mod", "a b", "z")]
    actual = load(model(nodes, {"a": a, "b": b}, outputs="y z", opset=28))(a, b)
    with np.errstate(all="ignore"):
        for ours, exact in zip(actual, (np.fmod(a, b), np.mod(a, b)), strict=True):
            np.testing.assert_array_equal(ours, exact)
            assert (np.signbit(ours) == np.signbit(exact))[exact == 0].all()
