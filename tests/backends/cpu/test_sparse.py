"""Skipping the zeros that a ReLU has made changes no bit."""

import numpy as np
import pytest
from kernels.conv.plain_convolution import wide_conv2d
from robust.guards import run_guarded
from support import PATHS, assert_same

import augend as ag

pytestmark = pytest.mark.skipif("cpu:avx2" not in PATHS, reason="needs AVX2")
slow = pytest.mark.slow


def relu(x):
    return ag.maximum(x, 0.0)


def compiled(x, w, after=relu, before=relu, target="cpu:avx2", **settings):
    def layer(x):
        return after(ag.conv2d(before(x), w, layout="NHWC", **settings))

    return ag.compile(layer, x, target=target)


def skips(program):
    return program.report.to_dict()["instructions"] == ["fma.sparse"]


def operands(shape, outputs, size):
    rng = np.random.default_rng(shape)
    return (rng.standard_normal(s, np.float32) for s in (shape, (outputs, size, size, shape[-1])))


@pytest.mark.parametrize(
    ("shape", "outputs", "size", "settings"),
    [((2, 3, 11, 70), 75, 1, {}), ((1, 5, 7, 33), 64, 3, {"padding": 1}),
     pytest.param((1, 9, 21, 130), 200, 3, {"stride": 2, "padding": (0, 1, 2, 1)}, marks=slow),
     pytest.param((1, 20, 1, 64), 96, 3, {"dilation": 2, "padding": 2}, marks=slow)],
)  # fmt: skip
def test_the_bits_are_those_of_a_dense_sum(shape, outputs, size, settings):
    x, w = operands(shape, outputs, size)
    x[0, 0], x[0, 1], x[0, 2, 0, -1], x[-1, -1, -1, 0] = -1, 1, np.nan, np.inf
    sparse, dense = (compiled(x, w, target=t, **settings) for t in ("cpu:avx2", "cpu:generic"))
    assert [skips(sparse), skips(dense)] == [True, False]
    for at_end in (False, True):
        assert_same(run_guarded(sparse, [x], at_end)[0], dense(x))
    x = np.nan_to_num(x, posinf=1)
    exact = wide_conv2d(np.maximum(x, 0), w, layout="NHWC", **settings)
    np.testing.assert_allclose(sparse(x), np.maximum(exact, 0), atol=1e-3)


def test_a_sum_that_underflows_keeps_its_sign_where_that_could_be_seen():
    """The first term leaves -0, and the zeros after it make that +0."""
    x, w = np.zeros((1, 4, 4, 32), np.float32), np.ones((64, 1, 1, 32), np.float32)
    x[..., 0], w[..., 0] = 1e-30, -1e-30
    for after, is_hidden in ((relu, True), (lambda y: y, False), (lambda y: relu(1 / y), False)):
        program = compiled(x, w, after)
        assert skips(program) == is_hidden
        assert not np.signbit(program(x)).any()
    assert np.isinf(program(x)).all()


def test_an_infinite_weight_still_meets_the_zeros():
    x, w = operands((1, 4, 4, 32), 64, 1)
    assert skips(compiled(x, w))
    w[5, 0, 0, 7] = np.inf
    assert_same(np.isnan(compiled(x, w)(x)[..., 5]), x[..., 7] <= 0)


def test_only_a_relu_promises_zeros():
    x, w = operands((1, 4, 4, 32), 64, 1)
    assert not skips(compiled(x, w, before=lambda x: ag.maximum(x, 0.5)))
    assert skips(compiled(x, w, before=lambda x: ag.minimum(relu(x), 6.0)))


@slow
def test_images_of_any_size():
    spec = ag.Spec((ag.Dim("batch"), ag.Dim("height"), ag.Dim("width"), 40), ag.f32)
    _, w = operands((1, 1, 1, 40), 64, 3)
    program = compiled(spec, w, padding=1, stride=2)
    assert skips(program)
    for shape in ((1, 1, 1, 40), (2, 5, 2, 40), (1, 8, 41, 40)):
        x, _ = operands(shape, 1, 1)
        exact = wide_conv2d(np.maximum(x, 0), w, layout="NHWC", padding=1, stride=2)
        result = run_guarded(program, [x], at_end=True)[0]
        np.testing.assert_allclose(result, np.maximum(exact, 0), atol=1e-3)
