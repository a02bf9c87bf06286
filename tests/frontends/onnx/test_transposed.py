"""ConvTranspose, as a convolution for each phase of the stride."""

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
from frontends.onnx.sized import assert_any_size, assert_on_npu, single

slow = pytest.mark.slow


def layer(taps, shapes=(), group=1, x=None, **attributes):
    x = normal(2, 4, *[5] * len(taps)) if x is None else x
    constants = {"w": normal(4, 3, *taps), "b": normal(3 * group)}
    return single("ConvTranspose", {"x": x}, constants, shapes=shapes, group=group, **attributes)


@pytest.mark.parametrize(
    ("taps", "attributes", "parts"),
    [
        ((16,), {"strides": [8], "pads": [4, 4]}, 1),
        ((2, 2), {"strides": [2, 2]}, 1),
        pytest.param(
            (3, 3), {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}, 4, marks=slow
        ),
        pytest.param((3, 2), {"strides": [4, 3], "dilations": [2, 1], "group": 2}, 4, marks=slow),
        pytest.param((3,), {"strides": [2], "auto_pad": "SAME_UPPER"}, 2, marks=slow),
    ],
)
def test_any_size(taps, attributes, parts):
    proto = layer(taps, {"x": ("n", 4, *"hw"[: len(taps)])}, **attributes)
    calls = ({"x": normal(2, 4, *sizes[: len(taps)])} for sizes in [(5, 6), (1, 1), (9, 2)])
    program = assert_any_size(proto, *calls)
    assert len(sum_types(program)) == parts
    assert "real=" not in program.ir("graph")


@slow
@pytest.mark.parametrize("seed", range(12))
def test_random_windows(seed):
    random = np.random.default_rng(seed)
    taps, strides, gaps, pads = (random.integers(1, n, 2).tolist() for n in (6, 5, 4, 3))
    extra = [int(random.integers(stride)) for stride in strides]
    proto = layer(taps, strides=strides, dilations=gaps, pads=[*pads, 0, 1], output_padding=extra)
    x = normal(2, 4, 5, 5)
    assert_agree([load(proto)(x)], onnx_runtime(proto, {"x": x}))


@slow
def test_quantised_filters_with_a_scale_for_each_channel_give_integer_sums():
    scales = np.array([0.5, 0.25, 2], np.float32)
    constants = {
        "s": np.float32(1),
        "z": np.uint8(7),
        "q": integers(np.int8, 4, 3, 4, 2),
        "t": scales,
    }
    nodes = [
        node("DequantizeLinear", "x s z", "a"),
        node("DequantizeLinear", "q t", "w", axis=1),
        node("ConvTranspose", "a w", strides=[2, 2], pads=[1, 0, 1, 0]),
    ]
    inputs = {"x": integers(np.uint8, 1, 4, 3, 3)}
    proto = model(nodes, inputs, constants)
    program = load(proto)
    assert set(sum_types(program)) == {"i32"}
    np.testing.assert_array_equal(program(inputs), onnx_runtime(proto, inputs)[0])


@slow
def test_on_an_npu():
    assert_on_npu(layer((4, 3), strides=[2, 2]), {"x": normal(2, 4, 5, 5)})
