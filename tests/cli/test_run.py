import os
import re
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import augend as ag
from augend.cli import bench

A = np.array([[-128, 127, 5], [0, -1, 100]], np.int8)
B = np.arange(-128, 128, 22).astype(np.int8).reshape(3, 4)


def saved(file="out.npz"):
    with np.load(file) as arrays:
        return list(arrays.values())


@pytest.fixture(autouse=True)
def input_files(cli):
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.save("x=y.npy", B)
    np.savez("named.npz", b=B, a=A)
    np.savez_compressed("ordered.npz", A, B)
    np.savez("single.npz", anything=B)


@pytest.mark.parametrize(
    "inputs",
    [
        "a.npy b.npy",
        "b=b.npy a=a.npy",
        "b.npy a=a.npy",
        "a.npy x=y.npy",
        "a.npy b=x=y.npy",
        "named.npz",
        "ordered.npz",
        "a=named.npz b=single.npz",
    ],
)
def test_inputs_are_matched_by_name_or_order(cli, inputs):
    flags = " ".join(f"--input {text}" for text in inputs.split())
    result = cli(f"run models.py:product {flags} --output out.npz")
    expected = (A.astype(np.int64) + 2) @ (B.astype(np.int64) - 3)
    np.testing.assert_array_equal(saved()[0], expected.astype(np.int32), strict=True)
    assert "random" not in result.stdout
    assert {"i32", "2x4", str(expected.min()), str(expected.max())} <= set(result.stdout.split())


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("a.npy", "no array for 'b'"),
        ("a.npy b.npy b.npy", "3 arrays are given"),
        ("c=a.npy", "unknown input 'c'"),
        ("a=a.npy named.npz", "given twice"),
        ("a=ordered.npz", "no array called 'a'"),
        ("absent.npy", "cannot read absent.npy"),
        ("models.py", "not a .npy or .npz file"),
        ("b.npy a.npy", "shape"),
    ],
)
def test_wrong_inputs_are_explained(cli, inputs, message):
    flags = " ".join(f"--input {text}" for text in inputs.split())
    assert message in cli(f"run models.py:product {flags}", status=2).stderr


@pytest.mark.parametrize("file", ["a.npy", "ordered.npz"])
@pytest.mark.parametrize("length", [0, 7, 60, -1])
def test_truncated_files_are_refused(cli, file, length):
    Path(file).write_bytes(Path(file).read_bytes()[:length])
    message = cli(f"run models.py:layer --input {file}", status=2).stderr
    assert ("is cut off or damaged" if length else "is empty") in message


@pytest.mark.parametrize(("save", "file"), [(np.save, "p.npy"), (np.savez, "p.npz")])
def test_pickles_are_never_read(cli, save, file):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    save(file, np.array([MakesFolder()]))
    cli(f"run models.py:layer --input {file}", status=2)
    assert not os.path.exists("unpickled")


def test_random_inputs_are_announced_and_repeatable(cli):
    assert "random (seed 0)" in cli("run models.py:compiled --output first.npz").stdout
    cli("run models.py:compiled --output out.npz")
    assert saved()[0].any()
    np.testing.assert_array_equal(saved("first.npz"), saved())


@pytest.mark.parametrize(("flag", "second_row"), [("", [0, 0, 0]), ("--input y=a.npy", A[1])])
def test_a_kernels_out_starts_as_zeros_unless_given(cli, flag, second_row):
    cli(f"run models.py:kernel --input a.npy {flag} --output out.npz")
    np.testing.assert_array_equal(saved()[0], [A[0], second_row])


def test_an_overflow_exits_with_1_and_keeps_the_old_output(cli):
    a = np.full((1, 140_000), -128, np.int8)
    np.savez("large.npz", a, a.T)
    Path("out.npz").write_text("old")
    result = cli("run models.py:long_sum --input large.npz --output out.npz", status=1)
    assert "AccumulatorOverflowError" in result.stderr
    assert Path("out.npz").read_text() == "old"


def test_the_anomaly_model_runs(cli, shared):
    result = cli(["run", str(shared / "models" / "ad01_int8.tosa")])
    assert result.stdout.count("proved") >= 10
    assert "1x640" in result.stdout


def test_an_npu_target_is_simulated_and_says_so(cli):
    result = cli(
        "run models.py:product --input a.npy --input b.npy --output out.npz --target ascend-a2"
    )
    assert "This was simulated" in result.output
    np.testing.assert_array_equal(saved()[0], (A.astype(int) + 2) @ (B.astype(int) - 3))
    assert "not measurements" in cli("bench models.py:product --target ascend-a2").output


def test_bench_prints_an_npus_modelled_table(cli, monkeypatch):
    monkeypatch.setattr(bench, "_CONSTANT_WEIGHTS", ())
    monkeypatch.setattr(bench, "_ONLY_MODELLED", ())
    text = cli("bench --target xdna2").output
    assert "The weakest evidence behind them: guessed" in text
    for shape in ("2x3x2", "32x64x32", "64x64x32"):
        assert re.search(rf"(?m)^{shape} .* 1 +\d+ +\d+ +7\d\.\d ", text)
    assert text.count("raw 8-bit") == text.count("widened to 16-bit") == 3


@pytest.mark.parametrize("stored", [ag.bf16, np.float16, np.float32, np.float64], ids=str)
def test_bf16_passes_through_files(cli, stored):
    np.save("x.npy", np.array([1.5, -3], stored))
    cli("run models.py:narrow --input x.npy --output out.npz")
    np.testing.assert_array_equal(saved()[0], np.float32([2.25, 9]), strict=True)
    cli("run models.py:narrow --input out.npz --output again.npz")
    assert saved("again.npz")[0].tolist() == [5.0625, 81]


def test_a_file_is_never_rounded_to_bf16(cli):
    np.save("x.npy", np.float32([1 + 2**-9, 0]))
    assert "without loss" in cli("run models.py:narrow --input x.npy", status=2).stderr


def test_a_seed_repeats_random_operators(cli):
    text = '<ir_version: 10, opset_import: ["" : 21]> m () => (float[4] y) '
    onnx.save(onnx.parser.parse_model(text + "{ y = RandomUniform<shape = [4]>() }"), "m.onnx")
    cli("run m.onnx --seed 3 --output out.npz")
    np.testing.assert_array_equal(saved(), [ag.load("m.onnx", seed=3)()])
