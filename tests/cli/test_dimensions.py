"""The commands on a model whose sizes each call chooses."""

import json
import re
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

MODEL = """
    <ir_version: 10, opset_import: ["" : 21]>
    scores (float[batch, tokens, 2] x) => (float[batch, tokens, 3] y)
    <float[2, 3] w = {1, 2, 3, -4, 5, 6}> { y = MatMul(x, w) }
"""
W = np.float32([[1, 2, 3], [-4, 5, 6]])

KERNEL = """
import augend as ag

@ag.kernel
def double(x: ag.Tensor, y: ag.Out):
    for i in ag.tiles(x.shape[0], 8):
        y[i] = x[i] + x[i]

def doubled(**options):
    spec = ag.Spec((ag.Dim("n", max=40),), ag.f32)
    return ag.compile(double, spec, spec, **options)
"""


@pytest.fixture(autouse=True)
def _model(cli):
    Path("m.onnx").write_bytes(onnx.parser.parse_model(MODEL).SerializeToString())
    np.save("x", np.arange(20, dtype=np.float32).reshape(2, 5, 2))


def test_run_says_which_sizes_it_chose(cli):
    printed = cli("run m.onnx").stdout
    assert "batch = 1, tokens = 128" in printed
    assert "1x128x3" in printed
    assert "3x0x3" in cli("run m.onnx --size batch=3 --size tokens=0").stdout


@pytest.mark.parametrize("flags", ["", "--target trn2 --shape x=batch,5,2"])
def test_input_files_give_the_sizes(cli, flags):
    cli(f"run m.onnx --input x.npy --output y.npz {flags}")
    with np.load("y.npz") as saved:
        np.testing.assert_array_equal(saved["y"], np.load("x.npy") @ W)


def test_a_shape_names_and_bounds_a_dimension(cli):
    flags = "m.onnx --shape x=2,max_len:9,2"
    report = json.loads(cli(f"check {flags} --json").stdout)
    assert report["dimensions"] == [{"name": "max_len", "min": 0, "capacity": 9}]
    assert report["operations"] == 2 * (2 * 9 * 2 * 3)
    assert "2x9x3" in cli(f"run {flags}").stdout
    refusal = cli(f"run {flags} --size max_len=10", status=2).stderr
    assert "'max_len' is 10 in input 'x', but must be at most 9" in refusal


def test_the_report_says_which_sizes_its_figures_are_for(cli):
    printed = cli("check m.onnx --input x.npy --html page.html").stdout
    for text in " ".join(printed.split()), Path("page.html").read_text():
        assert "operations at the capacities (batch = 1024, tokens = 1024)" in text
        assert "Proofs and bounds hold for every size up to those" in text
        assert "Memories, at the capacities" in text
        assert "for batch = 2, tokens = 5" in text
        assert "Measured with this input" in text


def test_the_report_covers_the_sizes_that_were_asked_for(cli):
    report = json.loads(cli("check m.onnx --size tokens=1500 --json").stdout)
    assert [each["capacity"] for each in report["dimensions"]] == [1024, 2048]


def test_an_npu_among_the_targets_says_which_sizes_to_give(cli):
    cpu, npu = json.loads(cli("check m.onnx --target cpu --target trn2 --json").stdout)
    assert len(cpu["dimensions"]) == 2
    assert npu["refused"]["error"] == "InputError"
    assert re.search(r"\[batch, tokens, 2\].*--shape x=1x1x2", npu["refused"]["message"])


def test_bench_counts_the_operations_of_the_sizes_that_it_times(cli, monkeypatch):
    from augend.cli import bench

    counted, real = [], bench._figures
    monkeypatch.setattr(bench, "_figures", lambda *given: counted.append(given[2]) or real(*given))
    assert "batch = 3, tokens = 7" in cli("bench m.onnx --size batch=3 --size tokens=7").stdout
    assert counted == [2 * (3 * 7 * 2 * 3)]


def test_a_kernels_output_follows_its_input_file(cli):
    Path("k.py").write_text(KERNEL)
    np.save("v", np.float32([1, 2, 3]))
    assert "2 4 6" in cli("run k.py:doubled --input v.npy").stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--size n=3", "its dimensions are 'batch', 'tokens'"),
        ("--size tokens", "tokens=128"),
        ("--size tokens=3 --input x.npy", "random inputs"),
        ("--shape x=1xnx2", "NAME=1,tokens:512"),
        ("--shape x=1,n:,2", "NAME=1,tokens:512"),
        ("--shape x=1,n:9999999999,2", "max must be"),
    ],
)
def test_wrong_sizes(cli, flags, message):
    assert message in cli(f"run m.onnx {flags}", status=2).stderr


def test_tensor_chooses_the_outputs(cli):
    cli("run m.onnx --input x.npy --tensor w --tensor y --output o.npz")
    with np.load("o.npz") as saved:
        assert list(saved) == ["w", "y"]
        np.testing.assert_array_equal(saved["y"], np.load("x.npy") @ saved["w"])
    assert "no tensor called 'z'" in cli("compile m.onnx --tensor z", status=2).output
    assert "--tensor needs a MODEL" in cli("run --tensor y", status=2).output


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "bench", "check --input x.npy", "check --html r.html"])
def test_a_model_with_a_branch(cli, command):
    branches = """{
        sum = ReduceSum<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()  up = Less(zero, sum)
        y = If(up) <then_branch = t () => (float[] a) { a = MatMul(x, w) },
                    else_branch = e () => (float[] b) { n = Neg(x)  b = MatMul(n, w) }>
    }"""
    text = MODEL.replace("{ y = MatMul(x, w) }", branches)
    Path("m.onnx").write_bytes(onnx.parser.parse_model(text).SerializeToString())
    assert ("matmul" if command == "bench" else "cpu") in cli(f"{command} m.onnx").stdout
