"""A kernel's own tiles stay on the chip, in programs that give the right values and export."""

import runpy
from itertools import pairwise

import numpy as np
import pytest
from export.iron.test_iron import assert_replays
from export.nki import launching
from export.pto.test_text import assert_runs, export_program
from lang import plain
from lang.test_random_kernels import SIDE, Writer
from support import assert_same, edgy, run

import augend as ag
from calibration.plans import share_of_roofline

QUEUED = ["ascend-a2", "trn2", "xdna2"]
slow = pytest.mark.slow


def assert_exports(program, folder, tolerance=0):
    """The export gives the simulator's values on its stand-in, and executes what was charged."""
    format = program.target.toolchain.format
    if format == "pto":
        export_program(folder, program)
        assert_runs(folder, tolerance)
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
    x = np.random.default_rng(0).integers(-99, 99, (2, 12, *shape), np.int16)
    y = np.zeros((2, *shape), np.int16)
    program = ag.compile(running_range, x, y, target=target)
    assert_same(run(program, x, y), np.ptp(x, 1))
    assert "resident=" in program.ir("engine")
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


def spills(program):
    return program.report.to_dict()["spills"]


def dot(a, b):
    return ag.drain(ag.mma(ag.acc((len(a), b.shape[1]), ag.f32), a, b))


def flash(queries, keys):
    @ag.kernel
    def attention(q: ag.Tensor, k: ag.Tensor, v: ag.Tensor, y: ag.Out):
        for i in ag.parallel(ag.tiles(len(q), queries)):
            rows = i.stop - i.start
            top = ag.full((rows, 1), -np.inf)
            total, sums = ag.zeros((rows, 1)), ag.zeros((rows, v.shape[1]))
            for j in ag.tiles(len(k), keys):
                scores = dot(q[i], k[j].T) * 0.25
                new_top = ag.maximum(top, ag.max(scores, 1, keepdims=True))
                weights, fade = ag.exp(scores - new_top), ag.exp(top - new_top)
                total = total * fade + ag.sum(weights, 1, keepdims=True)
                sums, top = sums * fade + dot(ag.cast(weights, v.dtype), v[j]), new_top
            y[i] = sums * (1 / total)

    return attention


@pytest.mark.parametrize(
    ("target", "queries", "keys", "block"),
    [
        ("trn2", 300, 256, (128, 128)),
        pytest.param("trn2", 1100, 640, (256, 640), marks=slow),
        pytest.param("trn1", 256, 384, (128, 128), marks=slow),
        pytest.param("trn3", 128, 900, (128, 256), marks=slow),
        pytest.param("ascend-a2", 50, 2048, (37, 1024), marks=slow),
        pytest.param("ascend-a5", 32, 400, (32, 128), marks=slow),
    ],
)
def test_a_pipelined_online_softmax(target, queries, keys, block, tmp_path):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(n, 16)).astype(ag.bf16.numpy) for n in (queries, keys, keys)]
    q, k, v = (x.astype(np.float64) for x in arrays)
    arrays.append(np.zeros(q.shape, np.float32))
    program = ag.compile(flash(*block), *arrays, target=target)
    assert "ring=True" in program.ir("engine")
    weights = np.exp(q @ k.T / 4)
    expected = weights @ v / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(run(program, *arrays), expected, rtol=0, atol=2**-8 * abs(v).max())
    if target.startswith("trn"):
        assert spills(program) == []
    # A weight that is near a tie may be rounded the other way.
    assert_exports(program, tmp_path, tolerance=2.0**-10)


def test_the_report_names_what_a_chip_has_no_route_for():
    specs = [ag.Spec((n, 16), ag.bf16) for n in (32, 128, 128)]
    program = ag.compile(flash(32, 64), *specs, ag.Spec((32, 16), ag.f32), target="ascend-a2")
    where = f"{__file__}:{dot.__code__.co_firstlineno + 1}"
    drained, weights = spills(program)
    assert (drained["where"], drained["bytes"]) == (where, 4 * 32 * (64 + 16))
    assert "sums reach UB only from off the chip" in drained["reason"]
    assert (weights["where"], weights["bytes"]) == (where, 2 * 32 * 64)
    assert weights["reason"] in str(program.report)


@pytest.mark.parametrize("target", ["trn2", pytest.param("etsoc1", marks=slow)])
def test_the_report_names_what_has_no_room(target):
    x, y = ag.Spec((2, 12, 2048, 4096), ag.i16), ag.Spec((2, 2048, 4096), ag.i16)
    found = spills(ag.compile(running_range, x, y, target=target))
    assert sum(spill["bytes"] for spill in found) >= 2 * 2048 * 4096
    assert all("no room" in spill["reason"] and __file__ in spill["where"] for spill in found)


@slow
@pytest.mark.parametrize("rows", [100, 1000])
def test_a_layers_output_stays_for_the_next(rows, tmp_path):
    rng, sizes = np.random.default_rng(0), (32, 128, 160, 24)
    x = rng.integers(-1, 2, (rows, sizes[0])).astype(ag.bf16.numpy)
    layers = [rng.integers(-1, 2, shape).astype(x.dtype) for shape in pairwise(sizes)]

    def network(x):
        for weights in layers:
            x = ag.cast(ag.minimum(ag.matmul(x, weights), 3), ag.bf16)
        return x

    expected = x
    for weights in layers:
        expected = np.minimum(expected.astype(float) @ weights.astype(float), 3).astype(x.dtype)
    program = ag.compile(network, x, target="trn2")
    assert_same(run(program, x), expected)
    assert bytes_sent(program) == expected.nbytes
    assert_exports(program, tmp_path)


@slow
@pytest.mark.parametrize("target", ["ascend-a2", "trn2"])
@pytest.mark.parametrize("shape", [(8, 2048, 128), (4, 4096, 128)])
def test_attention_reaches_a_quarter_of_the_roofline(target, shape):
    program = ag.compile(ag.attention, *[ag.Spec(shape, ag.bf16)] * 3, target=target)
    assert share_of_roofline(program) >= 0.25
