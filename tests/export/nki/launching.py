"""Runs exports against the stand-in."""

import importlib
import json
import os
import runpy
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

from augend.numerics.dtypes import as_dtype

STAND_IN = Path(__file__).parent / "standin"


@contextmanager
def _importing(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    with (
        mock.patch.object(sys, "path", [str(folder), str(STAND_IN), *sys.path]),
        mock.patch.object(sys, "dont_write_bytecode", True),
        mock.patch.dict(os.environ),
    ):
        importlib.invalidate_caches()
        try:
            yield manifest
        finally:
            for name in [name for name in sys.modules if name.split(".")[0] == manifest["name"]]:
                del sys.modules[name]


def run_runner(folder, *flags):
    """The exit status of the export's own runner."""
    with _importing(folder), mock.patch.object(sys, "argv", ["run.py", *flags]):
        return runpy.run_path(str(folder / "run.py"))["main"]()


def launch(folder, *inputs):
    """The outputs for these inputs, and then the status if there is one."""
    with _importing(folder) as manifest:
        (plan,), inputs = manifest["launches"], iter(inputs)
        os.environ.update(plan["environment"])
        kernel = getattr(importlib.import_module(plan["module"]), plan["function"])[plan["cores"]]
        buffers = {buffer["name"]: buffer for buffer in manifest["buffers"]}

        def argument(name):
            buffer, passed = buffers[name], manifest["arrays"][name]
            is_constant = buffer["role"] == "const"
            data = (folder / buffer["file"]).read_bytes() if is_constant else next(inputs).tobytes()
            return np.frombuffer(data, as_dtype(passed["dtype"]).numpy).reshape(passed["shape"])

        def output(name, array):
            if name == "status":
                return int(array.max())
            dtype = as_dtype(buffers[name]["dtype"]).numpy
            return array.reshape(-1).view(dtype).reshape(buffers[name]["shape"])

        given = kernel(*map(argument, plan["arguments"]))
        return [*map(output, plan["results"], given if isinstance(given, tuple) else [given])]


def latest():
    """The stand-in's record of the last launch."""
    return sys.modules["nki.launches"].Launch.latest


def assert_charged_as_executed(program):
    """Compares the last launch with the program's estimate, and gives what was executed."""
    report, launched = program.report.to_dict(), latest()
    charged, executed, moved = report["charged"], launched.executed.copy(), launched.moved.copy()
    assert len(launched.cores) == report["cores_used"]
    assert charged["scalar_loops"] == []
    # A barrier is charged as a stage's end, and the status word as part of the launch.
    del executed["core_barrier"]
    if report["checks"]:
        executed -= Counter(memset=len(launched.cores), dma_copy=len(launched.cores))
        moved["SBUF", "HBM"] -= 4 * len(launched.cores)
    instructions, routes = Counter(), Counter()
    for name, count in charged["instructions"].items():
        instructions["nc_matmul" if name.startswith("matmul.") else name] += count
    for name, route in charged["routes"].items():
        routes[*(end.split(".")[0].split()[0] for end in name.split(" -> "))] += route["bytes"]
    assert executed == instructions, (executed, instructions)
    assert moved == routes, (moved, routes)
    return executed
