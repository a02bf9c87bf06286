"""The convolutions of six networks, on the whole chip."""

from pathlib import Path

import numpy as np
import pytest
from backends.npu.etsoc.chips import assert_within_memories, plan_of
from kernels.conv.plain_convolution import wide_conv2d

from calibration.layers import read_layers, roofline_cycles, table

pytestmark = pytest.mark.slow

NETWORKS = ["resnet18", "resnet50", "vgg16", "yolov3-tiny", "sd15-unet", "sd15-vae-decoder"]
MANUAL = Path(__file__).parents[4] / "docs/reference/etsoc1.md"


@pytest.fixture(scope="module")
def layers(shared):
    found = read_layers(shared / "data" / "conv-layers.csv")
    assert len(found) == 104
    assert {layer.network for layer in found} == set(NETWORKS)
    return found


@pytest.mark.parametrize("network", NETWORKS)
def test_every_shape_verifies_as_the_manual_says(layers, network):
    own = [layer for layer in layers if layer.network == network]
    for layer in own:
        program = layer.compile("etsoc1")
        facts = program.report.to_dict()
        assert_within_memories(program)
        assert facts["cores_used"] == plan_of(program)["shires"] >= 16, layer
        assert facts["estimate"]["cycles"] >= max(roofline_cycles(layer, program)), layer
    assert [*table(own, "etsoc1")][-1] in MANUAL.read_text()


SPREAD = [
    ("resnet18", "layer4.0.downsample", False, "staged"),
    ("resnet18", "layer3.0.conv1", False, "staged"),
    ("resnet50", "layer1.0.conv1", False, "staged"),
    ("yolov3-tiny", "conv2", False, "direct"),
    ("yolov3-tiny", "conv15", False, "staged"),
    ("sd15-unet", "conv_out", True, "direct"),
    ("sd15-vae-decoder", "post_quant", False, "direct"),
]


@pytest.mark.parametrize(("network", "name", "spills", "output"), SPREAD)
def test_a_spread_of_them_is_within_its_bound_of_float64(layers, network, name, spills, output):
    (layer,) = (layer for layer in layers if layer[:2] == (network, name))
    program, rng = layer.compile("etsoc1"), np.random.default_rng(0)
    assert (plan_of(program)["chunks"] > 1, plan_of(program)["output"]) == (spills, output)
    x, w = (rng.standard_normal(shape, np.float32) for shape in (layer.image, layer.filters))
    error = abs(program.simulate(x, w).outputs[0] - wide_conv2d(x, w, **layer.settings))
    (total,) = program.report.to_dict()["accumulators"]
    assert (error <= total["error_bound"] * wide_conv2d(abs(x), abs(w), **layer.settings)).all()
    assert error.max() < 1e-3
