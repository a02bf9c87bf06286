"""A kernel's own tiles stay on the chip, in programs that give the right values and export."""

import runpy

import numpy as np
import pytest
from export.iron.test_iron import assert_replays
from export.nki import launching
from export.pto.test_text import assert_runs, export_program
from lang import plain
from lang.test_random_kernels import SIDE, Writer
from support import assert_same, edgy, run

import augend as ag

QUEUED = ["ascend-a2", "trn2", "xdna2"]
slow = pytest.mark.slow


def assert_exports(program, folder):
    """The export gives the simulator's values on its stand-in, and executes what was charged."""
    format = program.target.toolchain.format
    if format == "pto":
        export_program(folder, program)
        assert_runs(folder)
    elif format == "nki":
        program.export(folder)
        assert launching.run_runner(folder) == 0
        launching.assert_charged_as_executed(program)
    else:
        assert_replays(program, folder)


def bytes_sent(program):
    """To off-chip memory."""
    shared = program.target.memory_for("shared").name
    routes = program.report.to_dict()["charged"]["routes"]
    return sum(each["bytes"] for name, each in routes.items() if f"-> {shared}" in name)


@ag.kernel
def running_range(x: ag.Tensor, y: ag.Out):
    for i in ag.parallel(range(len(x))):
        low = high = x[i, 0]
        for j in range(1, x.shape[1]):
            low, high = ag.minimum(low, x[i, j]), ag.maximum(high, x[i, j])
        y[i] = high - low


@pytest.mark.parametrize("target", QUEUED)
@pytest.mark.parametrize("shape", [(37, 60), pytest.param((3, 5), marks=slow)])
def test_carried_tiles_never_leave(target, shape, tmp_path):
    x = np.random.default_rng(0).integers(-99, 99, (2, 4, *shape), np.int16)
    y = np.zeros((2, *shape), np.int16)
    program = ag.compile(running_range, x, y, target=target)
    assert_same(run(program, x, y), np.ptp(x, 1))
    assert bytes_sent(program) <= y.nbytes + 4
    assert_exports(program, tmp_path)


@slow
@pytest.mark.parametrize("seed", range(5))
def test_random_kernels(seed, tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text(Writer(seed).source())
    kernel, rng = runpy.run_path(path)["kernel"], np.random.default_rng(seed)
    x, w, c = (edgy(rng, (SIDE, SIDE), dtype) for dtype in (np.int8, np.uint8, np.int8))
    y, z = (edgy(rng, (SIDE, SIDE), np.int8).astype(np.int32) for _ in range(2))
    program = ag.compile(kernel, x, w, ag.const(c), y, z, target=QUEUED[seed % len(QUEUED)])
    wanted = plain.run(kernel, x, w, c, y, z)[3:]
    for actual, expected in zip(run(program, x, w, y, z), wanted, strict=True):
        assert_same(actual, expected)
