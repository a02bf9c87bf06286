"""Arm's tosa-tools, which run in child processes: they have their own Python, and can abort."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support import run

import augend as ag

TIME_LIMIT_SECONDS = 600


def tool(name, *arguments):
    python = os.environ.get("AUGEND_TOSA_PYTHON")
    if not python:
        pytest.skip("set AUGEND_TOSA_PYTHON to a Python that has tosa-tools")
    programs = Path(python).absolute().parent
    # The tools call one another by name.
    path = f"{programs}{os.pathsep}{os.environ.get('PATH', '')}"
    return subprocess.run(
        [python if name == "python" else programs / name, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, "OMP_NUM_THREADS": "1", "PATH": path},
        timeout=TIME_LIMIT_SECONDS,
    )


def succeed(name, *arguments):
    child = tool(name, *arguments)
    assert child.returncode == 0, (child.stdout + child.stderr)[-2000:]
    return child.stdout


@cache
def binary(name):
    """A native program, without the Python script around it that takes ten times as long."""
    package = succeed("python", "-I", "-c", "import tosa_tools; print(*tosa_tools.__path__)")
    return Path(package.strip(), "bin", name)


class Arm:
    """Collects models in a folder, and has one child process run them all: it can abort."""

    def __init__(self, folder):
        self.folder, self.runs = folder, {}

    def add(self, name, model, runs):
        """`model` is a file's bytes or a Model, and `runs` has a list of inputs for each run."""
        if isinstance(model, bytes):
            (self.folder / f"{name}.tosa").write_bytes(model)
        else:
            (self.folder / f"{name}.json").write_text(json.dumps(vars(model)))
        stacks = map(np.stack, zip(*runs, strict=True))
        np.savez(self.folder / f"{name}.in.npz", *stacks)
        self.runs[name] = runs

    def run(self):
        succeed("python", "-I", Path(__file__).with_name("arm.py"), self.folder)

    def results(self, name, most=None, **options):
        """For each run, our outputs and Arm's."""
        program = ag.load(self.folder / f"{name}.tosa", **options)
        with np.load(self.folder / f"{name}.out.npz") as file:
            stacks = list(file.values())
        for n, inputs in enumerate(self.runs[name][:most]):
            ours = run(program, *inputs)
            ours = ours if isinstance(ours, tuple) else (ours,)
            pairs = zip(stacks, ours, strict=True)
            yield ours, [stack[n].view(like.dtype).reshape(like.shape) for stack, like in pairs]
