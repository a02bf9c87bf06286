"""Steps at a model's edges that a chip cannot do run on its host."""

import json
import pickle
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner
from frontends.onnx.graphs import integers, load, model, node, normal, onnx_runtime, results
from support import assert_same

import augend as ag
from augend.cli.commands import augend

INPUTS = {"ids": np.int64([3, 499, 0, 77])}
CONSTANTS = {
    "table": integers(np.int8, 500, 32),
    "w": integers(np.int8, 32, 24),
    "k": np.int64([3]),
}
LAYERS = [
    node("Gather", "table ids", "rows"),
    node("MatMulInteger", "rows w", "scores"),
    node("TopK", "scores k", "best places"),
]
RANKER = model(LAYERS, INPUTS, CONSTANTS, "best places rows scores")


@pytest.fixture(scope="module")
def ranker():
    return load(RANKER, target="xdna2")


def test_simulate_runs_every_stage(ranker):
    for ours, theirs in zip(results(ranker, INPUTS), onnx_runtime(RANKER, INPUTS), strict=True):
        assert_same(ours, theirs, theirs.dtype)
    with pytest.raises(ag.InputError, match=r"Gather 'rows': an index is outside -500 to 499"):
        ranker.simulate({"ids": np.int64([3, 500, 0, 77])})


def test_an_empty_result_is_returned_and_exported(tmp_path):
    constants = CONSTANTS | {"zero": np.int64([0])}
    layers = [*LAYERS[:2], node("Slice", "ids zero zero", "nothing")]
    both = model(layers, INPUTS, constants, "nothing scores")
    program = load(both, target="xdna2")
    for ours, theirs in zip(results(program, INPUTS), onnx_runtime(both, INPUTS), strict=True):
        assert_same(ours, theirs, theirs.dtype)
    program.export(tmp_path)
    tensors = json.loads((tmp_path / "manifest.json").read_text())["tensors"]
    assert [0] in [tensor["shape"] for tensor in tensors]


def test_the_report_names_them(ranker):
    report = ranker.report.to_dict()
    steps = [(stage["when"], *stage["steps"]) for stage in report["host_stages"]]
    assert steps == [
        ("before", {"where": "Gather 'rows'", "what": "look up a table that is off the chip"}),
        ("after", {"where": "TopK 'best'", "what": "sort"}),
    ]
    assert {"where": "Gather 'rows'", "what": "an index is within -500 to 499"} in report["checks"]
    assert "yes, with 2 host stages" in str(ranker.report)


@pytest.mark.slow
def test_a_pickle_keeps_them(ranker):
    copy = pickle.loads(pickle.dumps(ranker))
    assert_same(results(copy, INPUTS)[1], onnx_runtime(RANKER, INPUTS)[1])


@pytest.mark.slow
def test_an_export_connects_its_stages(ranker, tmp_path):
    ranker.export(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert [stage["folder"] for stage in manifest["stages"]] == ["host_before", ".", "host_after"]
    assert "because xdna2 cannot sort" in " ".join((tmp_path / "README.md").read_text().split())

    def vector(end, key, tensor):
        folder = tmp_path / end["folder"]
        buffers = json.loads((folder / "manifest.json").read_text())["buffers"]
        (buffer,) = (each for each in buffers if each["name"] == end["buffer"])
        dtype = getattr(ag, tensor["dtype"]).numpy
        return np.fromfile(folder / buffer[key], dtype).reshape(tensor["shape"])

    seen = {}
    for tensor in manifest["tensors"]:
        copies = [vector(end, "file", tensor) for end in tensor["read_by"]]
        if tensor["written_by"]:
            copies.append(vector(tensor["written_by"], "expected", tensor))
        assert len(copies) >= 1 + (tensor["role"] == "between")
        assert all(np.array_equal(copy, copies[0]) for copy in copies)
        seen[tensor["label"]] = copies[0]
    expected = onnx_runtime(RANKER, {"ids": seen["ids"]})
    for name, theirs in zip(("best", "places", "rows", "scores"), expected, strict=True):
        assert_same(seen[name], theirs)

    for folder in tmp_path / "host_before", tmp_path / "host_after":
        objects = [path.name for path in folder.glob("*.o")]
        subprocess.run(["cc", "run.c", *objects, "-lm", "-pthread"], cwd=folder, check=True)
        assert subprocess.check_output(["./a.out"], cwd=folder).endswith(b"PASS\n")
    np.int64([3, 1 << 40, 0, 77]).tofile(tmp_path / "host_before/vectors/in_ids.bin")
    failed = subprocess.run(["./a.out"], cwd=tmp_path / "host_before", capture_output=True)
    assert (failed.returncode, failed.stdout.splitlines()[0]) == (1, b"status 1")


@pytest.mark.slow
def test_the_command_takes_a_host(tmp_path):
    (path := tmp_path / "ranker.onnx").write_bytes(RANKER.SerializeToString())
    arguments = ["export", str(path), "--target", "xdna2", "-o", str(tmp_path / "out"), "--host"]
    assert "must be a CPU" in CliRunner().invoke(augend, [*arguments, "trn2"]).output
    printed = CliRunner().invoke(augend, [*arguments, "cpu:neon"], catch_exceptions=False).output
    assert "It cannot sort, so the host runs" in printed
    manifest = json.loads((tmp_path / "out/host_after/manifest.json").read_text())
    assert manifest["triple"].startswith("aarch64")


@pytest.mark.slow
def test_a_sum_in_a_type_that_the_chip_lacks_is_reported_and_measured():
    x, w = integers(np.int8, 4, 16), integers(np.int8, 16, 8)
    program = ag.compile(lambda x: ag.sum(ag.cast(ag.matmul(x, w), ag.f64), 1), x, target="trn2")
    assert_same(*program.simulate(x).outputs, (x.astype(np.int64) @ w).sum(1), np.float64)
    assert [entry["dtype"] for entry in program.report.to_dict()["accumulators"]] == ["i32", "f64"]
    measured, failure = program._compiled.measure([x])
    assert (len(measured), failure) == (2, None)


def refusal(nodes, inputs, constants, target="xdna2", kind=ag.UnsupportedError):
    with pytest.raises(kind) as caught:
        load(model(nodes, inputs, constants), target=target)
    return str(caught.value)


def chain(dtype):
    nodes = [node("MatMul", "x w", "a"), node("MatMul", "a w", "b"), node("MatMul", "b w")]
    return nodes, {"x": normal(8, 8, dtype=dtype)}, {"w": normal(8, 8, dtype=dtype)}


def test_a_refusal_is_said_once_and_names_what_to_pass():
    assert refusal(*chain(np.float32)) == (
        "MatMul 'a' and 2 others: xdna2 cannot multiply f32 by f32 into f32; to round the operands "
        'to bf16, pass --auto-cast matmul (precision=ag.Precision(auto_cast="matmul") in Python)'
    )
    assert refusal(*chain(np.float64)) == (
        "MatMul 'a' and 2 others: xdna2 cannot compute with f64; use the model's f32 form, or "
        "another target"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "what"),
    [(node("TopK", "a k", "b places"), "sort"), (node("Gather", "a ids", "b"), "look up a table")],
)
def test_a_step_between_products_is_refused(step, what):
    nodes = [node("MatMulInteger", "x w", "a"), step, node("Cast", "b", "c", to=3)]
    nodes.append(node("MatMulInteger", "c v"))
    last = integers(np.int8, 3 if what == "sort" else 24, 8)
    message = refusal(nodes, INPUTS | {"x": CONSTANTS["table"]}, CONSTANTS | {"v": last})
    assert f"xdna2 cannot {what}" in message
    assert "--tensor NAME" in message


def test_a_sum_that_may_overflow_has_advice_for_a_model():
    inputs = {"x": np.zeros((1, 140_000), np.int8), "w": np.zeros((140_000, 1), np.int8)}
    message = refusal(
        [node("MatMulInteger", "x w")], inputs, {}, "trn2", ag.AccumulatorOverflowError
    )
    assert "Only a CPU can check a sum as it runs" in message
    assert "ag." not in message


def test_advice_on_a_model_names_flags():
    precision = ag.Precision(auto_cast="matmul")
    text = " ".join(str(load(model(*chain(np.float32)), precision=precision).report).split())
    assert "auto-cast rounds its operands to bf16; --input FILE shows the error" in text
