"""The queues' clocks. These are modelled cycles, not the time that anything takes here."""

import json
from collections import defaultdict
from itertools import pairwise
from math import ceil

import numpy as np
import pytest
from backends.npu.ascend.test_phases import STORE, W, X, Y, gemv, shape_7_after_a_partial_producer
from support import NPUS

import augend as ag

QUEUES = {
    "asc": {"cube.M", "cube.FIX", "vector.V of unit 1"},
    "xdn": {"core", "tile.row", "core.out"},
    "trn": {"tensor", "vector", "dma.in"},
    "ets": {"minion 00 hart1", "minion 00 load0", "minion 00 multiply"},
}


def traced(program, inputs, folder):
    run = program.simulate(*inputs)
    run.save_trace(folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    names = {
        event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"
    }
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[event["pid"], names[event["tid"]]].append(event)
    return run, tracks


def test_dependent_instructions_add_up():
    # One row by 128 x 64 in f32: both operands to L1, both to L0, one product, and its drain.
    operands = 4 * 128, 4 * 128 * 64
    to_l1 = sum(operands) / (135 * 2**30 / 1.85e9)
    to_l0 = operands[0] / 129.7 + operands[1] / 85.4
    cycles = ceil(to_l1 + to_l0 + (14 + 2 * 16 * 4) + (164 + 4.45))
    program = ag.compile(gemv, X[:1], W, Y[:1], STORE, target="ascend-a2")
    run = program.simulate(X[:1], W, Y[:1].copy())
    assert (run.cycles, run.seconds) == (cycles, pytest.approx(cycles / 1.85e9 + 5e-6))
    assert program.report.to_dict()["estimate"] == {
        "cycles": cycles,
        "seconds": run.seconds,
        "launch_seconds": 5e-6,
        "roofline_seconds": pytest.approx((sum(operands) + 4 * 64) / 1.6e12),
        "utilization": pytest.approx(128 * 64 / (16 * 8 * 16 / 2) / (24 * cycles)),
        "bound_by": "submission",
        "evidence": "guessed",
    }
    assert "estimated time" in str(program.report)


@ag.kernel
def eight_steps(a: ag.Tensor, b: ag.Tensor, y: ag.Out):
    total = ag.acc(y.shape, ag.f32)
    for p in ag.tiles(512, 64):
        total = ag.mma(total, a[:, p], b[p])
    y[...] = total


@pytest.mark.parametrize(
    ("columns", "measured", "modelled"), [(256, 4209, 4208), (128, 2172, 2160)]
)
def test_the_cube_agrees_with_the_vendors_measurements(columns, measured, modelled, tmp_path):
    inputs = (
        np.ones((128, 512), "f2"),
        np.ones((512, columns), "f2"),
        np.zeros((128, columns), "f4"),
    )
    run, tracks = traced(ag.compile(eight_steps, *inputs, target="ascend-a2"), inputs, tmp_path)
    assert sum(event["args"]["cycles"] for event in tracks[1, "cube.M"]) == modelled
    assert modelled == pytest.approx(measured, rel=0.025)
    # Double buffers let the queues work at once.
    assert run.cycles < 0.6 * sum(e["args"]["cycles"] for events in tracks.values() for e in events)


@pytest.mark.parametrize("target", NPUS)
def test_the_trace_has_a_track_for_each_queue_and_ends_with_the_run(target, tmp_path):
    a = np.ones((300, 400), np.int8)
    program = ag.compile(lambda a, b: ag.matmul(a, b, zero_points=(-2, 3)), a, a.T, target=target)
    run, tracks = traced(program, (a, a.T), tmp_path)
    facts = program.report.to_dict()
    assert run.cycles == facts["estimate"]["cycles"]
    assert len({core for core, _ in tracks}) == facts["cores_used"]
    assert QUEUES[target[:3]] <= {queue for _, queue in tracks}
    for events in tracks.values():
        assert all(x["ts"] + x["dur"] <= y["ts"] + 1e-9 for x, y in pairwise(events))
        assert all(event["args"]["source"].startswith(__file__) for event in events)
    end = max(events[-1]["ts"] + events[-1]["dur"] for events in tracks.values())
    assert end == pytest.approx(run.cycles / program.target.fabric.timing.hertz * 1e6, abs=0.002)


def test_there_is_no_estimate_for_a_cpu_or_for_a_stall():
    stalls = ag.kernel(shape_7_after_a_partial_producer)
    assert (
        ag.compile(stalls, X, W, Y, target=NPUS[0], verify=False).report.to_dict()["estimate"]
        is None
    )
    assert ag.compile(ag.matmul, X, W).report.to_dict()["estimate"] is None


def test_a_pool_of_a_channels_last_image_is_transposed_once():
    """Its blocks lie along the channels, where nine windows are dense, and not along the result."""
    w = np.ones((32, 3, 3, 3), np.float32)

    def layer(x):
        return ag.max_pool2d(ag.conv2d(x, w), 3, stride=2)

    program = ag.compile(layer, np.ones((1, 3, 15, 15), np.float32), target="ascend-a2")
    # Four cores each write six rows of the result.
    assert program.report.to_dict()["charged"]["instructions"]["ttrans"] == 4 * 6


def test_a_store_of_many_small_matrices_is_spread_over_cores():
    x = np.ones((60, 2, 16), np.float32)

    def steps(x):
        x = x[:, :, :8]
        for number in range(12):
            x = x * x + number
        return x

    assert ag.compile(steps, x, target="ascend-a2").report.to_dict()["cores_used"] > 1
