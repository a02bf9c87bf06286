"""Powers in every importer, against rational arithmetic and long doubles."""

from fractions import Fraction
from math import inf, nan

import numpy as np
import pytest
from frontends.models import Model
from frontends.onnx.graphs import load, model, node, results
from frontends.writer import write
from onnx import TensorProto

import augend as ag
from augend.frontends import import_model
from augend.interp import interpret

LEAST, MOST = -(2**63), 2**63 - 1


def exact_cases(dtype):
    """Bases, exponents and powers that are all values of the type."""
    info = np.finfo(dtype)
    least, rows = info.minexp - info.nmant, []
    for root in (2, 3, 5, 6, 7, 10, 11, 15, 255, Fraction(3, 2), Fraction(7, 1024)):
        for below in (1, 2, 4, 8, 32):
            rows += [(root**below, Fraction(n, below), Fraction(root) ** n) for n in range(-3, 35)]
    rows += [(2, n, Fraction(2) ** n) for n in range(least, info.maxexp)]
    rows += [
        (Fraction(2) ** n, Fraction(3, 4), Fraction(8) ** (n // 4)) for n in range(-148, 128, 4)
    ]
    rows += [(-3, n, (-3) ** n) for n in range(34)]

    def is_held(number):
        return abs(number) <= float(info.max) and Fraction(float(dtype(float(number)))) == number

    return np.array([row for row in rows if all(map(is_held, row))], float).astype(dtype).T.copy()


def by_onnx(x, y, **options):
    inputs = {"x": np.asarray(x), "e": np.asarray(y)}
    return results(load(model([node("Pow", "x e")], inputs), **options), inputs)[0]


def interpreted(nodes, inputs, constants=()):
    graph = import_model(model(nodes, inputs, constants).SerializeToString(), "model")
    return interpret(graph, *inputs.values())[0]


def by_constant(x, y):
    return interpreted([node("Pow", "x e")], {"x": np.asarray(x)}, {"e": y})


def test_the_root_of_a_square_and_a_power_of_two_are_whole():
    assert by_onnx(np.array([49]), np.float32([0.5])) == 7
    inputs = {"x": np.float32([2]), "e": np.float32([15])}
    nodes = [node("Pow", "x e", "p"), node("Cast", "p", to=TensorProto.INT64)]
    assert load(model(nodes, inputs))(inputs) == 32768


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_power_that_the_type_holds_is_exact(dtype):
    x, y, expected = exact_cases(dtype)
    np.testing.assert_array_equal(interpreted([node("Pow", "x e")], {"x": x, "e": y}), expected)
    for exponent in (-0.5, 0.25, 0.5, 1.5, 3, 17):
        chosen = y == exponent
        if chosen.any():
            np.testing.assert_array_equal(by_constant(x[chosen], dtype(exponent)), expected[chosen])


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", "ascend-a2", "xdna2", "trn2", "etsoc1"])
def test_every_target_is_exact(target):
    x, y, expected = exact_cases(np.float32)
    if target in ("xdna2", "etsoc1"):
        # Their vector units take subnormals for zero, so the logarithm of one is minus infinity.
        least = np.finfo(np.float32).smallest_normal
        with np.errstate(divide="ignore"):
            expected = np.where(abs(x) < least, (x * 0) ** y, expected)
        expected = np.where(abs(expected) < least, 0, expected)
    np.testing.assert_array_equal(by_onnx(x, y, target=target), expected)


def test_tosa_is_exact():
    x, y, expected = exact_cases(np.float32)
    graph = Model()
    operands = [graph.input(x.shape, "FP32") for _ in range(2)]
    graph = graph.returning(graph.op("POW", operands, x.shape, "FP32"))
    np.testing.assert_array_equal(interpret(import_model(write(graph), "m"), x, y)[0], expected)


@pytest.mark.slow
def test_stablehlo_is_exact():
    from frontends.stablehlo import modules

    x, y, expected = exact_cases(np.float32)
    graph = import_model(modules.text(lambda x, y: x**y, x, y), "model")
    np.testing.assert_array_equal(interpret(graph, x, y)[0], expected)


@pytest.mark.slow
def test_a_square_in_a_layer_norm_from_jax_is_promoted():
    from frontends.stablehlo import modules

    def normalised(x):
        centred = x - x.mean()
        return centred / (centred**2.0).mean() ** 0.5

    x = np.float16([400, 1, -2, 3, 0, 5, -1, 2])
    actual = ag.load(modules.text(normalised, x))(x)
    np.testing.assert_allclose(actual, normalised(x.astype(float)), rtol=2e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_other_powers_are_within_the_last_place(dtype):
    random, reach = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    logs = random.uniform(-1, 1, 20_000) * random.choice([1e-3, 0.4, 3, reach], 20_000)
    x = np.exp(logs).astype(dtype)
    y = (random.uniform(-0.99, 0.99, x.size) * reach / logs).astype(dtype)
    with np.errstate(over="ignore"):
        expected = x.astype(np.longdouble) ** y.astype(np.longdouble)
        kept = np.isfinite(expected.astype(dtype))
    actual = interpreted([node("Pow", "x e")], {"x": x[kept], "e": y[kept]})
    assert (abs(actual - expected[kept]) / np.spacing(actual)).max() < 1.5


def test_special_values_are_those_of_c():
    values = np.float32([0.0, -0.0, 1, -1, 0.5, -0.5, 4, -4, 3, 2.0**100, inf, -inf, nan])
    x, y = values[:, None], values[None, :]
    with np.errstate(all="ignore"):
        expected = (x.astype(float) ** np.tile(y, (x.size, 1))).astype(np.float32)
    at_run_time = interpreted([node("Pow", "x e")], {"x": x, "e": y})
    for actual in (at_run_time, np.hstack([by_constant(x, n) for n in values])):
        np.testing.assert_allclose(actual, expected, rtol=2e-7)
        np.testing.assert_array_equal(
            np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
        )


def test_an_exponent_keeps_the_bits_that_the_base_lacks():
    x, odd = np.float32([-1, -1, 1e6]), np.array([2**24 + 1, MOST, 1])
    assert interpreted([node("Pow", "x e")], {"x": x, "e": odd}).tolist() == [-1, -1, 1e6]
    assert by_constant(x[:1], np.int64(MOST)) == -1
    assert by_constant(x[2:], np.float64(1 / 3)) == 100
    assert interpreted([node("Pow", "x e")], {"x": x[2:], "e": np.array([1 / 3])}) == 100


def test_powers_of_integers_are_exact_beyond_a_float():
    rows = [
        (3**26, 1.5, 3**39), (233**8, 0.875, 233**7), (3**32, 39 / 32, 3**39), (MOST, 1, MOST),
        (3037000499**2, 0.5, 3037000499), (LEAST, 1, LEAST), (-2, 63, LEAST), (LEAST, -1, 0),
        (-1, 1e30, 1), (-1, -3, -1), (48, 0.5, 6), (4, -0.5, 0), (0, 0, 1), (MOST, 0.5, 3037000499),
    ]  # fmt: skip
    x, y, expected = map(np.array, zip(*rows, strict=True))
    np.testing.assert_array_equal(interpreted([node("Pow", "x e")], {"x": x, "e": y}), expected)
    assert by_constant(np.array([3037000499]), np.float32(2)) == 3037000499**2
    with pytest.raises(ag.AccumulatorOverflowError):
        by_constant(np.array([2]), np.int64(63))
    with pytest.raises(ag.InputError, match="divisor"):
        by_constant(np.array([0]), np.int64(-1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("operator", "more"), [("GlobalLpPool", {}), ("LpPool", {"kernel_shape": [3]})]
)
def test_a_cubic_norm_is_exact(operator, more, dtype):
    scales = np.arange(1, 40, dtype=dtype)
    x = scales[None, :, None] * np.array([3, -4, 5], dtype)
    actual = interpreted([node(operator, "x", p=3, **more)], {"x": x})
    np.testing.assert_array_equal(actual.ravel(), 6 * scales)


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -0.5])
def test_the_exponents_of_networks_take_no_logarithm(exponent):
    proto = model([node("Pow", "x e")], {"x": np.ones(4, np.float32)}, {"e": np.float32(exponent)})
    ops = import_model(proto.SerializeToString(), "model").body.ops
    assert 0 < sum(op.name == "map" for op in ops) <= 5
