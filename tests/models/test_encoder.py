"""A small text encoder, from its token ids, on every family of NPUs and against ONNX Runtime."""

import onnx
import pytest
from frontends.onnx.graphs import onnx_runtime
from models.checks import FAMILIES, assert_is_vector_code, distance, exported_run, loaded
from models.encoders import encoder, tokens

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    from onnxruntime.quantization import quantize_dynamic

    folder = tmp_path_factory.mktemp("encoder")
    onnx.save(encoder(), folder / "f32.onnx")
    quantize_dynamic(folder / "f32.onnx", folder / "int8.onnx", per_channel=True)
    return folder


@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize("form", ["f32", "int8"])
def test_encoder(files, form, target, tmp_path):
    path, inputs = files / f"{form}.onnx", tokens()
    program = loaded(path, inputs, target)
    # An activation that rounds to the next int8 moves the result about as much as bf16 does.
    limit = 1e-5 if form == "f32" and target != "xdna2" else 2e-2
    for given, ours in (inputs, *program.simulate(inputs).outputs), exported_run(program, tmp_path):
        assert distance(ours, onnx_runtime(path, given, optimized=True)[0]) < limit
    assert_is_vector_code(program)
