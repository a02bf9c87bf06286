"""Real networks, against ONNX Runtime."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from frontends.onnx.graphs import onnx_runtime, sum_types
from models.checks import assert_is_vector_code, distance
from support import PATHS, verdicts

import augend as ag
from augend.cli.commands import augend
from benchmarks.networks import decoder_inputs, onnx_file, seeded_inputs
from tests.dynamic.comparing import assert_same_bits

pytestmark = pytest.mark.networks


def loaded(name, inputs, **options):
    return ag.load(onnx_file(name), shapes={k: x.shape for k, x in inputs.items()}, **options)


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenetv2", "minilm", "bert", "vit"])
def test_floats(name):
    inputs = seeded_inputs(name)
    (expected,) = onnx_runtime(onnx_file(name), inputs)
    assert distance(loaded(name, inputs)(inputs), expected) < 2e-5


@pytest.mark.parametrize(
    "name",
    [
        *(f"resnet18-int8{form}" for form in ("", "-signed", "-qlinear")),
        *(f"{network}-int8" for network in ("resnet50", "mobilenetv2", "minilm", "bert")),
    ],
)
def test_integers(name):
    """One rounding that goes the other way changes all later ones, so the measure is how far
    quantisation itself moves the result."""
    inputs = seeded_inputs(name)
    (expected,) = onnx_runtime(onnx_file(name), inputs, optimized=True)
    (unquantized,) = onnx_runtime(onnx_file(name.partition("-")[0]), inputs)
    program = loaded(name, inputs)
    actual, loss = program(inputs), distance(expected, unquantized)
    assert distance(actual, expected) < loss
    assert distance(actual, unquantized) < 1.25 * loss
    assert verdicts(program).count("proved") == sum_types(program).count("i32") >= 21


def test_another_batch_and_length():
    inputs = seeded_inputs("minilm", batch=3, length=37)
    program = loaded("minilm", seeded_inputs("minilm")).with_shapes({"input_ids": (3, 37)})
    assert distance(program(inputs), onnx_runtime(onnx_file("minilm"), inputs)[0]) < 2e-5


def assert_like_fixed(program, inputs):
    fixed = program.with_shapes({name: x.shape for name, x in inputs.items()})
    assert_same_bits(results := program(inputs), fixed(inputs))
    assert program.stats.compiles == 0
    return results


@pytest.mark.parametrize("name", ["minilm", "minilm-int8"])
def test_one_load_serves_any_batch_and_length(name):
    program = ag.load(onnx_file(name))
    for batch, length in (1, 1), (3, 37):
        assert_like_fixed(program, seeded_inputs(name, batch=batch, length=length))
    assert program(seeded_inputs(name, batch=0, length=5)).shape == (0, 5, 384)


def test_one_load_serves_any_image():
    program, image = ag.load(path := onnx_file("resnet18-any-size")), seeded_inputs("resnet18")
    for height, width in (1, 1), (97, 130):
        inputs = {"image": image["image"][..., :height, :width].copy()}
        assert distance(assert_like_fixed(program, inputs), onnx_runtime(path, inputs)[0]) < 2e-5


def test_one_load_serves_a_prompt_and_then_each_token():
    program = ag.load(path := onnx_file("distilgpt2"))
    tokens, past = np.array([[464, 3139, 286, 4881, 318], [40, 588, 284, 4483, 257]]), ()
    for step in range(4):
        inputs = decoder_inputs(tokens, past)
        logits, *past = assert_like_fixed(program, inputs) if step < 2 else program(inputs)
        for ours, theirs in zip((logits, *past), onnx_runtime(path, inputs), strict=True):
            assert distance(ours, theirs) < 2e-5
        tokens = logits[:, -1:].argmax(-1)


@pytest.mark.parametrize("target", PATHS)
def test_quantised_resnet_has_the_same_bits_on_every_path(target):
    inputs = seeded_inputs("resnet18", seed=1)
    expected = loaded("resnet18-int8", inputs)(inputs)
    actual = loaded("resnet18-int8", inputs, target=target, threads=1)(inputs)
    assert actual.tobytes() == expected.tobytes()


def test_check_reports_on_resnet():
    arguments = str(onnx_file("resnet18")), "--shape", "image=1x3x224x224", "--target", "trn2"
    result = CliRunner().invoke(augend, ["check", *arguments, "--json"], catch_exceptions=False)
    assert_is_planned(json.loads(result.stdout), "bounded")


def assert_is_planned(report, verdict):
    products = [total for total in report["accumulators"] if total["op"] in ("conv2d", "matmul")]
    assert [total["verdict"] for total in products] == [verdict] * 21
    on_chip = [memory for memory in report["memories"] if memory["capacity_bytes"]]
    assert any(memory["used_bytes"] for memory in on_chip)
    assert all(memory["used_bytes"] <= memory["capacity_bytes"] for memory in on_chip)
    assert report["estimate"]["cycles"] > 0


@pytest.mark.parametrize("target", ["xdna2", "ascend-a2", "etsoc1"])
def test_quantised_resnet_on_an_npu(target):
    inputs = seeded_inputs("resnet18")
    program = loaded("resnet18-int8", inputs, target=target)
    assert_is_planned(program.report.to_dict(), "proved")
    assert_is_vector_code(program)
    (simulated,) = program.simulate(inputs).outputs
    assert simulated.tobytes() == loaded("resnet18-int8", inputs)(inputs).tobytes()
