"""Published models on every family of NPUs: they compile, export, and simulate to the right values.

An export's test vectors come from the simulator, so one run serves both checks.
"""

from functools import cache

import onnx
import pytest
from frontends.onnx.graphs import onnx_runtime
from models.checks import FAMILIES, assert_is_vector_code, distance, exported_run, loaded
from support import assert_same

import augend as ag
from benchmarks.networks import onnx_file, seeded_inputs

pytestmark = [pytest.mark.networks, pytest.mark.parametrize("target", FAMILIES)]


@pytest.mark.parametrize("name", ["ad01", "kws", "resnet8"])
def test_mlperf_tiny(shared, name, target, tmp_path):
    """The reference suite holds the CPU to the bits of Arm's model."""
    program = ag.load(path := shared / f"models/{name}_int8.tosa", target=target)
    inputs, ours = exported_run(program, tmp_path)
    assert_same(ours, ag.load(path)(inputs))
    assert_is_vector_code(program)


def test_resnet(target, tmp_path):
    path, image = onnx_file("resnet18-any-size"), seeded_inputs("resnet18")["image"]
    program = loaded(path, {"image": image[..., :32, :32]}, target)
    inputs, ours = exported_run(program, tmp_path)
    assert distance(ours, onnx_runtime(path, inputs)[0]) < (2e-2 if target == "xdna2" else 2e-5)
    assert_is_vector_code(program)


FIRST_LAYER = "/encoder/layer.0/output/LayerNorm/Add_1_output_0"


@cache
def first_layer(name):
    proto = onnx.load(onnx_file(name))
    proto.graph.output[0].CopyFrom(onnx.helper.make_empty_tensor_value_info(FIRST_LAYER))
    return proto


@pytest.mark.parametrize("name", ["minilm", "minilm-int8"])
def test_minilm(name, target, tmp_path):
    """From the token ids to the end of the first of six layers, which differ only in weights."""
    shapes = seeded_inputs(name, length=8)
    program = loaded(onnx_file(name), shapes, target, outputs=[FIRST_LAYER])
    inputs, ours = exported_run(program, tmp_path)
    (floats,) = onnx_runtime(first_layer("minilm"), inputs)
    if name == "minilm":
        assert distance(ours, floats) < (2e-2 if target == "xdna2" else 2e-5)
    else:
        # One rounding that goes the other way changes later ones, so the measure is how far
        # quantisation itself moves the result.
        (theirs,) = onnx_runtime(first_layer(name), inputs, optimized=True)
        assert distance(ours, theirs) < distance(theirs, floats)
    assert_is_vector_code(program)
