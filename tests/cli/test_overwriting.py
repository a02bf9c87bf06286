"""Nothing that Augend writes replaces a file that it reads."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from frontends.onnx.graphs import model, node

import augend as ag

SCRIPT = """
import numpy as np
import augend as ag
import beside_the_script


def scaled(**options):
    w = np.load("x.npy")
    return ag.compile(lambda x: x * w, w, **options)


def loaded(**options):
    return ag.load("m.onnx", **options)
"""
UNUSED = "u" * 200


def contents():
    return {p: p.read_bytes() for p in Path().rglob("*") if p.is_file() and p.suffix != ".pyc"}


@pytest.fixture
def files(cli):
    x = np.ones((2, 2), np.float32)
    proto = model([node("Add", "x w")], {"x": x}, {"w": x, UNUSED: x})
    onnx.save(
        proto, "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0
    )
    np.save("x.npy", x)
    os.symlink("m.onnx", "soft")
    os.link("x.npy", "hard")
    Path("run.py").write_text(SCRIPT)
    Path("beside_the_script.py").write_text("# A module.\n")
    yield contents()
    sys.modules.pop("beside_the_script", None)


@pytest.mark.parametrize("command", ["check {} --html {}", "run {} --output {}"])
@pytest.mark.parametrize(
    ("given", "output"),
    [
        ("m.onnx", "m.onnx"),
        ("m.onnx", "soft"),
        ("soft", "absent/../m.onnx"),
        ("m.onnx", "w"),
        ("m.onnx", UNUSED),
        ("m.onnx --input x.npy", "./x.npy"),
        ("m.onnx --input x=x.npy", "hard"),
        ("run.py:scaled", "run.py"),
    ],
)
def test_an_output_over_an_input(cli, files, command, given, output, monkeypatch):
    monkeypatch.setattr("augend.cli.models._builder", None)  # No work is begun.
    assert "would overwrite" in cli(command.format(given, output), 2).output
    assert contents() == files


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "run run.py:scaled --output x.npy",
        "check run.py:loaded --html w",
        "check run.py:loaded --html beside_the_script.py",
        "export run.py:loaded --target trn2 -o . --overwrite",
    ],
)
def test_what_a_python_file_reads(files, command):
    """In a process of its own, since an audit hook cannot be removed."""
    arguments = [sys.executable, "-m", "augend", *command.split()]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert (done.returncode, "would overwrite" in done.stderr) == (2, True)
    assert contents() == files


def test_an_output_that_is_standard_output_too(cli, files):
    kept = os.dup(1)
    try:
        with open("report", "w") as report:
            os.dup2(report.fileno(), 1)
            refused = cli("check m.onnx --json --html report", 2)
    finally:
        os.dup2(kept, 1)
        os.close(kept)
    assert "standard output" in refused.output


def test_an_earlier_output_is_replaced(cli, files):
    Path("out.npz").write_text("old")
    cli("run m.onnx --input x.npy --output out.npz")
    assert np.load("out.npz")["y"].tolist() == [[2, 2], [2, 2]]


def test_traces_and_exports(files):
    os.rename("m.onnx", "manifest.json")
    before, program = contents(), ag.load("manifest.json", target="trn2")
    run = program.simulate(np.load("x.npy"))
    for path in ("manifest.json", "w"):
        with pytest.raises(ag.InputError, match="would overwrite"):
            run.save_trace(path)
    with pytest.raises(ag.InputError, match="would overwrite"):
        program.export(".", overwrite=True)
    assert contents() == before
