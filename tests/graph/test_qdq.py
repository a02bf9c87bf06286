"""Quantised networks run on integers, with one plan whichever format they come in."""

import re

import numpy as np
import pytest
from frontends.onnx.graphs import (
    assert_agree,
    integers,
    load,
    model,
    node,
    normal,
    onnx_runtime,
    sum_types,
)
from support import assert_same, run_everywhere, verdicts

import augend as ag
from augend.driver.pipeline import simplify
from augend.interp import interpret
from augend.ir.verifier import verify
from augend.lang.arithmetic import elementwise
from augend.lang.capture import capture_graph
from augend.lang.trace import current
from augend.lang.values import Tile

f32 = np.float32
X, X_CODES = normal(1, 4, 6, 6), integers(np.uint8, 1, 4, 6, 6)
FILTERS, MATRIX = integers(np.int8, 8, 4, 3, 3), integers(np.int8, 72, 5)
FILTER_SCALES, MATRIX_SCALES = np.linspace(1, 2, 8, dtype=f32) / 99, f32([3, 1, 4, 1, 5]) / 99
BIAS, OFFSETS = np.arange(-4, 4, dtype=np.int32) * 999, np.arange(5, dtype=np.int32) * -777
IN, INNER, OUT = (f32(0.03), np.uint8(120)), (f32(0.09), np.uint8(7)), (f32(2), np.uint8(99))


def in_python(x):
    def rounded(x, scaling):
        return ag.dequantize(ag.quantize(x, *scaling), *scaling)

    w = ag.dequantize(FILTERS, FILTER_SCALES, axis=0)
    y = ag.conv2d(rounded(x, IN), w, ag.dequantize(BIAS, FILTER_SCALES * IN[0]), padding=1)
    y = ag.max_pool2d(rounded(ag.maximum(y, 0), INNER), 2).reshape(1, -1)
    y = y @ ag.dequantize(MATRIX, MATRIX_SCALES) + ag.dequantize(OFFSETS, MATRIX_SCALES * INNER[0])
    return ag.quantize(y, *OUT)


def in_onnx(from_codes=False):
    nodes = [
        node("QuantizeLinear", "x xs xz", "xq"),
        node("DequantizeLinear", "xq xs xz", "xf"),
        node("DequantizeLinear", "w ws", "wf", axis=0),
        node("DequantizeLinear", "b bs", "bf", axis=0),
        node("Conv", "xf wf bf", "sums", pads=[1] * 4),
        node("Relu", "sums", "h"),
        node("QuantizeLinear", "h hs hz", "hq"),
        node("DequantizeLinear", "hq hs hz", "hf"),
        node("MaxPool", "hf", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "pooled", "flat"),
        node("DequantizeLinear", "m ms", "mf"),
        node("DequantizeLinear", "c cs", "cf", axis=0),
        node("Gemm", "flat mf cf", "logits"),
        node("QuantizeLinear", "logits ys yz"),
    ]
    stored = {"w": FILTERS, "ws": FILTER_SCALES, "b": BIAS, "bs": FILTER_SCALES * IN[0]}
    stored |= {"m": MATRIX, "ms": MATRIX_SCALES, "c": OFFSETS, "cs": MATRIX_SCALES * INNER[0]}
    for name, (scale, zero) in {"x": IN, "h": INNER, "y": OUT}.items():
        stored |= {f"{name}s": scale, f"{name}z": zero}
    return (
        model(nodes[1:], {"xq": X_CODES}, stored) if from_codes else model(nodes, {"x": X}, stored)
    )


def in_jax(x):
    from jax import lax
    from jax import numpy as jnp

    def quantized(x, scale, zero):
        return jnp.clip(jnp.round(x / scale) + zero, 0, 255).astype(jnp.uint8)

    def real(codes, scale):
        return jnp.asarray(codes).astype(jnp.float32) * scale

    x = x if x.dtype == np.uint8 else quantized(x, *IN)
    x = (x.astype(jnp.float32) - IN[1]) * IN[0]
    y = lax.conv(x, real(FILTERS, FILTER_SCALES[:, None, None, None]), (1, 1), "SAME")
    y = jnp.maximum(y + real(BIAS, FILTER_SCALES * IN[0])[:, None, None], 0)
    y = INNER[0] * (quantized(y, *INNER).astype(jnp.int32) - INNER[1]).astype(jnp.float32)
    y = lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID").reshape(1, -1)
    y = y @ real(MATRIX, MATRIX_SCALES) + real(OFFSETS, MATRIX_SCALES * INNER[0])
    return quantized(y, *OUT)


def plan(program):
    """The engine IR, with tensors numbered as they are first used, and sums without names."""
    head, body = program.ir("engine").split("):\n", 1)
    tensors, numbers = "|".join(re.findall(r"(\w+): op.tensor", head)), {}
    body = re.sub(r", name='[^']*'", "", body)
    return re.sub(
        rf"(?<=\()({tensors})\b", lambda m: str(numbers.setdefault(m[0], len(numbers))), body
    )


TARGETS = ["cpu", pytest.param("ascend-a2", marks=pytest.mark.slow)]


@pytest.mark.parametrize("target", TARGETS)
def test_python_gets_the_plan_of_onnx(target):
    program = ag.compile(in_python, X, target=target)
    assert (sum_types(program), verdicts(program)) == (["i32"] * 2, ["proved"] * 2)
    assert plan(program) == plan(load(in_onnx(), target=target))
    assert_agree([run_everywhere(program, X)], onnx_runtime(in_onnx(), {"x": X}), steps=1)


@pytest.mark.slow
def test_jax_gets_the_plan_of_onnx():
    from frontends.stablehlo.modules import text

    assert plan(ag.load(text(in_jax, X_CODES))) == plan(load(in_onnx(from_codes=True)))
    # From floats they differ in the first step: JAX's is a cast, which a NaN does not fit.
    program = ag.load(text(in_jax, X))
    assert (sum_types(program), verdicts(program)) == (["i32"] * 2, ["proved"] * 2)
    assert_agree([program(X)], [np.asarray(in_jax(X))], steps=1)
    with pytest.raises(ag.AccumulatorOverflowError, match="does not fit u8"):
        program(X * f32("nan"))


def simplified(function, *inputs):
    """The types of the products after the passes, each of which must keep the results."""
    graph = capture_graph(function, inputs)
    expected = interpret(graph, *inputs)

    def watch(name, graph):
        verify(graph)
        assert ag.parse(str(graph), graph.constants) == graph, name
        assert_agree(interpret(graph, *inputs), expected, steps=1)

    ops = simplify(graph, watch).body.ops
    return [op.result.dtype.name for op in ops if op.name in ("contract", "conv")]


CODES, SCALE = integers(np.uint8, 2, 3, 72), f32(1 / 512)
ROWS = f32([1, 2, 3]) / 512


def weights():
    return ag.dequantize(MATRIX, MATRIX_SCALES)


def shared(x):
    y = ag.dequantize(x, SCALE, 128) @ weights()
    return y + ag.dequantize(OFFSETS, MATRIX_SCALES * SCALE), y


@pytest.mark.parametrize(
    ("function", "types"),
    [
        (lambda x: ag.dequantize(x, ROWS, np.uint8([1, 99, 200])) @ weights(), ["i32"]),
        (
            lambda x: ag.dequantize(x, SCALE, 128) @ weights() + ag.dequantize(OFFSETS, 0.01),
            ["i32"],
        ),
        (shared, ["i32"]),
        (lambda x: ag.maximum(ag.dequantize(x, -SCALE, 128), 0) @ weights(), ["f32"]),
        (lambda x: ag.pad(ag.dequantize(x, SCALE, 128), (0, 1, 0)) @ weights(), ["i32"]),
        (lambda x: ag.pad(ag.dequantize(x, SCALE, 128), (0, 1, 0), 1) @ weights(), ["f32"]),
        (lambda x: ag.matmul(ag.dequantize(x, SCALE), weights(), algorithm="F32_F32_F32"), ["f32"]),
        (lambda x: (ag.cast(x, f32) - 128) * SCALE @ (ag.cast(MATRIX, f32) * SCALE), ["i32"]),
        (lambda x: (ag.cast(x, f32) - 127.5) * SCALE @ (ag.cast(MATRIX, f32) * SCALE), ["f32"]),
        (lambda x: (ag.cast(x, f32) - 256) * SCALE @ (ag.cast(MATRIX, f32) * SCALE), ["f32"]),
    ],
    ids=[
        *("a scale for each row", "a bias in other units", "a shared sum", "a negative scale"),
        *("padded with zeros", "padded with ones", "an algorithm", "spelled out"),
        *("a zero point between integers", "a zero point outside the type"),
    ],
)
def test_which_products_become_integer_sums(function, types):
    assert simplified(function, CODES) == types


def spelt_product(codes, scale=SCALE):
    return (ag.cast(codes, f32) * SCALE) @ (ag.cast(MATRIX, f32) * scale)


def spelt_quantize(x, scale=SCALE, low=-128, saturate=False):
    steps = ag.minimum(ag.maximum(elementwise("rint", x / scale), low), 127)
    return ag.cast(steps, ag.i8, saturate=saturate)


NANS = np.full((2, 72), np.nan, f32)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: spelt_product(spelt_quantize(x)), NANS),
        (lambda x: spelt_quantize(spelt_product(x) + NANS[0, :5]), CODES),
        (lambda x: spelt_quantize(spelt_product(x, f32("inf"))), CODES * 0),
        (lambda x: spelt_quantize(spelt_product(x), f32(0)), CODES * 0),
    ],
    ids=["an input", "a bias", "an infinite scale", "a scale of zero"],
)
def test_a_nan_still_fails_a_spelt_out_cast(function, x):
    graph = capture_graph(function, [x])
    for form in (graph, simplify(graph)):
        with pytest.raises(ag.AccumulatorOverflowError, match="does not fit i8"):
            interpret(form, x)


@pytest.mark.parametrize("low", [-128, 3])
def test_a_nan_is_still_zero_in_a_spelt_out_cast_that_saturates(low):
    def function(x):
        return spelt_product(spelt_quantize(x, low=low, saturate=True))

    assert_same(*interpret(simplify(capture_graph(function, [NANS])), NANS), np.zeros((2, 5), f32))


def test_a_zero_point_that_is_subtracted_in_eight_bits_still_overflows():
    def function(x):
        builder = current().builder
        return spelt_product(Tile(builder.emit("map", x.read(), builder.const(1, ag.u8), fn="sub")))

    with pytest.raises(ag.AccumulatorOverflowError, match="a difference does not fit u8"):
        interpret(simplify(capture_graph(function, [CODES])), CODES * 0)


def test_sums_that_are_scaled_again_in_doubles():
    def function(x):
        sums = ag.dequantize(x, 1.0, 128) @ ag.dequantize(MATRIX, 1.0)
        return ag.quantize(ag.dequantize(sums, 1e-3, out_dtype=ag.f64), 0.7)

    assert simplified(function, CODES) == ["i32"]


def test_a_transposed_convolution_is_an_integer_sum():
    inputs = {"x": integers(np.uint8, 1, 8, 3, 4)}
    stored = {"xs": IN[0], "xz": IN[1], "w": FILTERS, "ws": FILTER_SCALES[:4]}
    nodes = [
        node("DequantizeLinear", "x xs xz", "xf"),
        node("DequantizeLinear", "w ws", "wf", axis=1),
        node("ConvTranspose", "xf wf", strides=[2, 1], pads=[1, 0, 0, 1]),
    ]
    program = load(proto := model(nodes, inputs, stored))
    assert sum_types(program) == ["i32", "i32"]
    np.testing.assert_allclose(program(inputs), onnx_runtime(proto, inputs)[0], 1e-5, 1e-4)


def test_code_that_depends_on_a_scale_is_not_served_for_another():
    """The scales are float tensors, whose values the cache key leaves out."""
    codes = np.int8([[-4, 5], [6, -7]])
    for scales in (f32([1, 2]), f32([1, -2])):
        program = ag.compile(lambda x, s=scales: ag.maximum(ag.dequantize(x, s), 0), codes)
        assert_same(program(codes), np.maximum(codes * scales, 0))
