"""Opsets 7 to 10, against ONNX Runtime on the old opset."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from frontends.onnx.graphs import assert_agree, load, model, node, normal, onnx_runtime, results
from onnx import helper, numpy_helper

import augend as ag
from augend.frontends.onnx.expansion import with_rules

X = normal(2, 3, 5, 7)
STORED = {
    "up": np.float32([1, 1, 2, 1.5]),
    "mixed": np.float32([1, 1, 0.7, 1.6]),
    "places": np.int64([2, 0]).reshape(2, 1, 1, 1),
    "updates": normal(2, 1, 1, 1),
    "channel": abs(normal(3)),
    "element": abs(normal(3, 5, 7)),
    "w": normal(3, 2, 2, 3),
}
CASES = [
    (7, node("Clip", "x", "clipped", min=-0.5), np.float32),
    (7, node("Pad", "x", "padded", pads=[0, 0, 1, -1, 0, 1, 2, 0], value=1.5), np.float64),
    (10, node("Pad", "x", "reflected", pads=[0, 0, 1, 1] * 2, mode="reflect"), np.float32),
    (9, node("Slice", "x", "front", starts=[1, -2], ends=[9, 9]), np.float32),
    (7, node("Slice", "x", "back", starts=[1], ends=[-1], axes=[3]), np.float32),
    (9, node("TopK", "x", "top places_of_top", k=2, axis=2), np.float32),
    (10, node("Scatter", "x places updates", "scattered", axis=1), np.float32),
    (7, node("Dropout", "x", "kept", ratio=0.3), np.float32),
    (7, node("BatchNormalization", "x" + " channel" * 4, "by_channel", spatial=1), np.float32),
    (7, node("BatchNormalization", "x" + " element" * 4, "by_element", spatial=0), np.float32),
    (7, node("Upsample", "x", "larger", scales=[1.0, 1.0, 2.0, 2.5]), np.float32),
    (9, node("Upsample", "x up", "smoother", mode="linear"), np.float32),
    (10, node("Resize", "x mixed", "nearest"), np.float32),
    (10, node("Resize", "x mixed", "linear", mode="linear"), np.float32),
    (7, node("Softmax", "x", "shares", axis=2), np.float32),
    (7, node("AveragePool", "x", "means", kernel_shape=[2, 2], pads=[1] * 4), np.float32),
    (7, node("ConvTranspose", "x w", "spread", strides=[2, 2], auto_pad="SAME_UPPER"), np.float32),
    (9, node("ConvTranspose", "x w", "shaped", strides=[2, 2], output_shape=[9, 14]), np.float32),
]


@pytest.mark.parametrize(("opset", "dtype"), list(dict.fromkeys((o, t) for o, _, t in CASES)))
def test_operators_that_have_changed(opset, dtype):
    nodes = [each for version, each, kind in CASES if (version, kind) == (opset, dtype)]
    inputs, outputs = {"x": X.astype(dtype)}, " ".join(n for each in nodes for n in each.output)
    proto = model(nodes, inputs, STORED, outputs, opset)
    assert_agree(results(load(proto), inputs), onnx_runtime(proto, inputs))


def test_limits_take_the_type_of_the_input():
    x = np.float16([-3, 0.25, 3])
    proto = model([node("Clip", "x", min=-1.0, max=2.0)], {"x": x}, opset=9)
    np.testing.assert_array_equal(load(proto)(x), np.float16([-1, 0.25, 2]), strict=True)


def scan(inputs):
    ports = [[helper.make_tensor_value_info(n, 1, [7]) for n in side] for side in ("ab", "cd")]
    steps = [node("Add", "a b", "c"), node("Clip", "c", "d", max=0.5)]
    body = helper.make_graph(steps, "body", *ports)
    return node("Scan", inputs, "y z", body=body, num_scan_inputs=1, directions=[1])


def test_the_first_scan_has_a_batch_axis():
    inputs = {"start": X[0, :, 0], "x": X[1]}
    proto = model([scan("- start x")], inputs, outputs="y z", opset=8)
    assert_agree(results(load(proto), inputs), onnx_runtime(proto, inputs))
    with pytest.raises(ag.UnsupportedError, match="Scan with sequence_lens: 'y'"):
        load(model([scan("n start x")], inputs, {"n": [5, 5, 2]}, opset=8))


def test_nodes_and_tensors_keep_their_names():
    nodes = [node("Slice", "x", "part", starts=[1], ends=[2], name="cut"), node("Neg", "part")]
    proto = model(nodes, {"x": X}, opset=9)
    np.testing.assert_array_equal(load(proto, outputs=["part"])(X), X[1:])
    proto.graph.node[0].attribute.append(helper.make_attribute("axes", [4]))
    with pytest.raises(ag.InputError, match="Slice 'cut': there is no axis 4"):
        load(proto)


def test_a_model_is_copied_only_if_it_has_to_change():
    old, new = (model([node("Softmax", "x")], {"x": X}, opset=n) for n in (10, 11))
    before = old.SerializeToString()
    assert with_rules(new) is new
    assert with_rules(old) != old
    assert old.SerializeToString() == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["squeezenet", "inception_v1"])
def test_the_old_networks_in_the_onnx_package(name):
    stem = Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}"
    image = np.linspace(0, 1, 3 * 224**2, endpoint=False, dtype=np.float32).reshape(1, 3, 224, 224)
    expected = numpy_helper.to_array(onnx.load_tensor(f"{stem}_output_0.pb"))
    np.testing.assert_allclose(ag.load(f"{stem}.onnx")(image), expected, rtol=1e-3)
