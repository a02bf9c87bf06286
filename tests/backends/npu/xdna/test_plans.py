"""What the planner chooses for the array. Every time here is modelled."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from backends.npu.ascend.test_time import traced
from backends.npu.xdna.test_products import product

import augend as ag
from augend.backends.npu.estimate import queues
from augend.backends.npu.estimate.clocks import QueueTimes
from augend.backends.npu.queue_backend import QueueBackend
from augend.targets.xdna import XDNA2


def with_commands(cycles, target=XDNA2):
    """With a quick command processor, even small programs spread over the array."""
    timing = target.fabric.timing._replace(command_cycles=cycles)
    return replace(target, hardware=target.fabric._replace(timing=timing))


def planned(m, k, n, constant=False):
    a, b = np.ones((m, k), np.int8), np.ones((k, n), np.int8)
    return product(a, b, (-2, 3), "xdna2", constant), (a, b)[: 2 - constant]


def used(facts):
    return {memory["name"]: memory["used_bytes"] for memory in facts["memories"]}


@pytest.mark.parametrize(("shape", "most"), [((64, 64, 32), 0.75), ((32, 64, 32), 1)])
def test_a_small_product_stays_on_one_core_and_beats_widening(shape, most):
    program, _ = planned(*shape)
    facts = program.report.to_dict()
    raw, widened = facts["plans"]
    assert (raw["instructions"], widened["instructions"]) == (
        ["mac.8x8x8.i8.i8"],
        ["mac.4x4x8.i16.i16"],
    )
    assert facts["cores_used"] == raw["cores_used"] == widened["cores_used"] == 1
    assert facts["estimate"]["cycles"] == raw["cycles"] <= widened["cycles"]
    assert sum(raw["computing"].values()) <= most * sum(widened["computing"].values())
    assert facts["estimate"]["seconds"] == pytest.approx(72e-6, rel=0.02)
    assert {"row and column sums", "corrections"} < raw["computing"].keys()
    assert "widening and realigning" in widened["computing"]
    assert all(plan["name"] in str(program.report) for plan in facts["plans"])


def test_widening_wins_where_it_is_quicker_and_odd_tensors_get_padded_slots():
    program = product(np.ones((2, 3), np.int8), np.ones((3, 2), np.int8), (-2, 3), with_commands(0))
    facts = program.report.to_dict()
    assert facts["instructions"] == ["mac.4x4x8.i16.i16"]
    assert facts["plans"][0]["cycles"] < facts["plans"][1]["cycles"]
    assert facts["padded_slots"] == [{"name": name, "bytes": 6, "slot_bytes": 8} for name in "ab"]
    assert "Padded slots" in str(program.report)


@pytest.mark.slow
def test_4096_cubed_uses_the_whole_array():
    facts = planned(4096, 4096, 4096, constant=True)[0].report.to_dict()
    assert facts["cores_used"] == 32
    assert 22 <= facts["operations"] / facts["estimate"]["seconds"] / 1e12 <= 30
    assert facts["estimate"]["evidence"] == "guessed"
    assert used(facts)["core"] <= 64512
    assert 0 < used(facts)["memory tile"] <= 512 * 1024
    dma = facts["charged"]["dma"]
    assert dma["descriptors_run"] > 50 * max(dma["tasks"], dma["descriptors_written"])


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1920, 2048, 1920), (2001, 2052, 1000)])
def test_ragged_shapes_with_passed_operands_are_nearly_as_quick(shape):
    def rate(m, k, n, constant):
        a, b = np.ones((m, k), np.int8), np.ones((k, n), np.int8)
        estimate = product(a, b, None, "xdna2", constant).report.to_dict()["estimate"]
        return m * k * n / estimate["cycles"]

    assert rate(*shape, constant=False) > 0.75 * rate(2048, 2048, 2048, constant=True)


def test_a_longer_sum_needs_hardly_any_more_tasks():
    @ag.kernel
    def blocks(a: ag.Tensor, b: ag.Tensor, y: ag.Out):
        for i, j in ag.parallel(ag.tiles(128, 64), ag.tiles(128, 64)):
            y[i, j] = ag.drain(ag.mma(ag.acc((64, 64), ag.i32), a[i], b[:, j]))

    def counts(k):
        a, y = np.ones((128, k), np.int8), np.zeros((128, 128), np.int32)
        return ag.compile(blocks, a, a.T.copy(), y, target="xdna2").report.to_dict()["charged"][
            "dma"
        ]

    short, long = counts(4096), counts(8192)
    assert long["descriptors_run"] > 1.8 * short["descriptors_run"]
    assert long["tasks"] < 1.1 * short["tasks"]


def test_cores_are_used_only_where_they_repay_their_setup():
    a = np.ones((256, 256), np.int8)
    eager, usual = (product(a, a, None, x).report.to_dict() for x in (with_commands(0), "xdna2"))
    assert eager["cores_used"] > usual["cores_used"] > 1
    assert eager["estimate"]["cycles"] < usual["estimate"]["cycles"]


def test_odd_pitches_need_no_staging_buffer_and_no_repacked_copy():
    program, _ = planned(150, 301, 203)
    facts = program.report.to_dict()
    assert used(facts)["dram"] == used(facts)["dram per core"] == 0
    assert not program.constants
    assert "widening and realigning" in facts["plans"][0]["computing"]


@pytest.mark.parametrize("weights", [np.int16, np.int8])
def test_wide_sums_stay_on_the_chip(weights):
    program = product(np.ones((256, 600), np.int16), np.ones((600, 256), weights), None, "xdna2")
    facts = program.report.to_dict()
    assert (facts["instructions"], facts["notes"]) == (["mac.4x4x8.i16.i16.i64"], [])
    assert used(facts)["dram per core"] == 0


def test_emulated_arithmetic_is_spread_sooner():
    arrays = (np.ones(8192, dtype) for dtype in (np.int8, np.float32))
    programs = (ag.compile(lambda x: x * x, x, target="xdna2") for x in arrays)
    integers, floats = (program.report.to_dict()["cores_used"] for program in programs)
    assert integers == 1 < floats


def test_moves_overlap_products_and_a_multicast_keeps_its_cores_together(tmp_path):
    program, inputs = planned(1024, 1024, 1024, constant=True)
    run, tracks = traced(program, inputs, tmp_path)
    assert run.cycles == program.report.to_dict()["estimate"]["cycles"]
    assert "widening and realigning" not in program.report.to_dict()["plans"][0]["computing"]

    def overlap(first, second):
        pairs = ((a, b) for a in tracks[1, first] for b in tracks[1, second])
        return any(a["ts"] < b["ts"] + b["dur"] and b["ts"] < a["ts"] + a["dur"] for a, b in pairs)

    assert all(overlap("core", queue) for queue in ("shim.row", "tile.column", "tile.out"))
    for queue, sharers in (("tile.row", 8), ("tile.column", 4)):
        starts = Counter(tracks[core, queue][0]["ts"] for core in range(1, 33))
        assert all(count % sharers == 0 for count in starts.values())


def test_one_core_for_each_class_keeps_the_time_of_all_of_them(monkeypatch):
    lumped = planned(300, 520, 700)[0]
    classes = queues.classes_of
    monkeypatch.setattr(
        queues, "classes_of", lambda traces, _, n: classes(traces, range(len(traces)), n)
    )
    apart = QueueTimes(lumped._compiled.lower().engine.findings.skeleton).cycles
    assert lumped.report.to_dict()["estimate"]["cycles"] == pytest.approx(apart, rel=0.03)


def test_the_estimate_decides_between_block_shapes(monkeypatch, tmp_path):
    tried, estimate = {}, QueueBackend.cycles

    def watched(*arguments):
        return tried.setdefault(arguments[-1][:2], estimate(*arguments))

    monkeypatch.setenv("AUGEND_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(QueueBackend, "cycles", watched)
    a = np.ones((392, 392), np.int8)
    program = product(a, a, (1, 1), "ascend-a2")
    assert len(set(tried.values())) > 1
    assert f"shape={min(tried, key=tried.get)}" in program.ir("tile")
