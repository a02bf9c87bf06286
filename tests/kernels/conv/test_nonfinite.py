"""Padding counts for nothing, even beside an infinite or NaN weight."""

import ml_dtypes
import numpy as np
import pytest
from frontends.models import Model
from frontends.onnx.graphs import load, model, node, onnx_runtime, results
from frontends.writer import write
from kernels.conv.plain_convolution import wide_conv2d
from support import NPUS, PATHS, assert_same, run, run_everywhere

import augend as ag

slow = pytest.mark.slow


def over_real_pixels(x, w, stride=1, padding=0, dilation=1, groups=1):
    """In f64, with only the terms whose pixels are inside the image."""
    x, w = x.astype(float), w.astype(float)
    y = np.zeros(wide_conv2d(0 * x, np.zeros(w.shape), None, stride=stride, padding=padding,
                             dilation=dilation, groups=groups).shape)  # fmt: skip
    by_filter = x.reshape(len(x), groups, -1, *x.shape[2:]).repeat(len(w) // groups, axis=1)
    for i, j, s, t in np.ndindex(*y.shape[2:], *w.shape[2:]):
        row, column = i * stride + s * dilation - padding, j * stride + t * dilation - padding
        if 0 <= row < x.shape[2] and 0 <= column < x.shape[3]:
            y[..., i, j] += (by_filter[..., row, column] * w[..., s, t]).sum(-1)
    return y


def spoiled(shape, dtype, seed=0):
    """Small whole weights. Four filters have one infinity, a NaN, two alike, and two opposed."""
    w = np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)
    w[0, 0, 0, 0], w[1, -1, -1, -1] = np.inf, np.nan
    w[2, 0, 0, -1] = w[2, -1, -1, 0] = -np.inf
    w[3, 0, 0, 0], w[3, 0, -1, -1] = np.inf, -np.inf
    return w


def signed(shape, dtype):
    """No pixel is zero, whose product with an infinity ET-SoC-1 would leave out."""
    return np.random.default_rng(1).choice([-1, 1, 2], shape).astype(dtype)


def check(channels, settings, dtype=np.float32, is_constant=True, runner=run, side=5, **options):
    x = signed((2, channels, side, side + 1), dtype)
    w = spoiled((8, channels // settings.get("groups", 1), 3, 3), dtype)
    given = (x,) if is_constant else (x, w)
    program = ag.compile(lambda x, w=w: ag.conv2d(x, w, **settings), *given, **options)
    with np.errstate(invalid="ignore"):
        assert_same(runner(program, *given), over_real_pixels(x, w, **settings))
    assert len(program.report.to_dict()["accumulators"]) == 1


@pytest.mark.parametrize("side", [7, 56, 112])
def test_one_answer_for_every_size_of_image(side):
    x, w = np.ones((1, 64, side, side), np.float32), np.ones((2, 64, 3, 3), np.float32)
    for first in (1, np.inf):  # The second compile must not find the first in the cache.
        w[0, 0, 0, 0] = first
        y = ag.compile(lambda x: ag.conv2d(x, w, padding=1), x)(x)
        assert y[0, 0, 1, :2].tolist() == [384, 575 + first]


@slow
@pytest.mark.parametrize("groups", [1, 8])
def test_an_image_with_one_fixed_and_one_dynamic_side(groups):
    w, settings = spoiled((8, 8 // groups, 3, 3), np.float32), {"padding": 1, "groups": groups}
    spec = ag.Spec((1, 8, 5, ag.Dim("n")), ag.f32)
    program = ag.compile(lambda x, w: ag.conv2d(x, w, **settings), spec, w)
    for x in (signed((1, 8, 5, width), np.float32) for width in (1, 6)):
        with np.errstate(invalid="ignore"):
            assert_same(program(x, w), over_real_pixels(x, w, **settings))


LAYERS = {
    "shallow": (3, {"padding": 1}),
    "dilated and strided": (4, {"padding": 3, "dilation": 2, "stride": 2}),
    "grouped": (4, {"padding": 1, "groups": 2}),
    "depthwise": (4, {"padding": 2, "groups": 4, "stride": 2}),
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_kind_of_layer(name):
    check(*LAYERS[name], is_constant=False)


@slow
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("target", [*PATHS, *NPUS])
def test_each_target(target, name):
    turn = list(LAYERS).index(name) + len(target)
    dtype = ml_dtypes.bfloat16 if target == "xdna2" else (np.float16, np.float32)[turn // 2 % 2]
    runner = run_everywhere if target == "cpu:generic" else run
    check(*LAYERS[name], dtype, turn % 2, runner, target=target)


@slow
@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("padding", [0, 1])
def test_winograd(padding, is_constant):
    check(8, {"padding": padding}, is_constant=is_constant, precision=ag.Precision(winograd=True))


def test_a_weight_that_auto_cast_makes_infinite():
    x, w = np.ones((1, 1, 2, 2), np.float32), np.ones((1, 1, 3, 3), np.float32)
    precision = ag.Precision(auto_cast="matmul", auto_cast_type="f16")
    for first, last in (1, 4), (1e6, np.inf):
        w[0, 0, 0, 0] = first
        y = ag.compile(lambda x: ag.conv2d(x, w, padding=1), x, precision=precision)(x)
        assert y.ravel().tolist() == [4, 4, 4, last]


@pytest.mark.parametrize(
    ("target", "group"),
    [("cpu", 1), *(pytest.param(t, g, marks=slow) for t in ("cpu", "etsoc1") for g in (2, 4))],
)
def test_onnx_conv_transpose(target, group):
    inputs, w = {"x": signed((1, 4, 3, 4), np.float32)}, spoiled((4, 2, 3, 3), np.float32)
    settings = {"strides": [2, 3], "pads": [3, 0, 1, 1], "output_padding": [1, 0], "group": group}
    proto = model([node("ConvTranspose", "x w", **settings)], inputs, {"w": w})
    assert_same(results(load(proto, target=target), inputs)[0], onnx_runtime(proto, inputs)[0])


@slow
def test_tosa_transpose_conv2d():
    x, w = signed((1, 4, 2, 3), np.float32), spoiled((4, 4, 3, 3), np.float32)
    proto = model([node("ConvTranspose", "x w", strides=[2, 2])], {"x": x}, {"w": w})
    (expected,), tosa = onnx_runtime(proto, {"x": x}), Model()
    constants = w.transpose(1, 2, 3, 0).copy(), *[np.zeros(1, np.float32)] * 3
    operands = tosa.input((1, 2, 3, 4), "FP32"), *map(tosa.const, constants)
    settings = {"out_pad": [0] * 4, "stride": [2, 2], "acc_type": "FP32", "local_bound": False}
    y = tosa.op("TRANSPOSE_CONV2D", operands, (1, 5, 7, 4), "FP32", **settings)
    program = ag.load(write(tosa.returning(y)))
    assert_same(program(x.transpose(0, 2, 3, 1)), expected.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("target", ["cpu", *(pytest.param(t, marks=slow) for t in (*PATHS, *NPUS))])
def test_the_padding_of_a_products_blocks_meets_no_infinity(target):
    """Each edge of each operand has one, beside where blocks are filled up."""
    dtype = ml_dtypes.bfloat16
    a, b = signed((5, 19), dtype), signed((19, 7), dtype)
    a[1, 0] = a[-1, -1] = b[0, 2] = b[-1, -1] = np.inf
    program = ag.compile(
        lambda a, c: (a @ b, a[:, 1:] @ c[1:], a[:, :3] @ c[:3]), a, b, target=target
    )
    with np.errstate(invalid="ignore"):
        terms = a.astype(float)[..., None] * b.astype(float)
        expected = terms.sum(1), terms[:, 1:].sum(1), terms[:, :3].sum(1)
    for result, wanted in zip(run(program, a, b), expected, strict=True):
        assert_same(result, wanted)
