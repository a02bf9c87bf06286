"""The descriptors, commands and arguments of exports for XDNA2."""

from dataclasses import replace

import numpy as np
import pytest
from backends.npu.xdna.test_plans import with_commands
from backends.npu.xdna.test_products import position_coded, product
from export.export_cases import manifest_of
from export.iron import core_counts
from export.iron.iron_calls import Design, Way
from export.iron.stand_in import launched

import augend as ag
from augend.check.npu.dma import commands_of
from augend.check.npu.dma.chains import Descriptor, Entry, folded, merged
from augend.check.npu.dma.commands import Write
from augend.targets.xdna import XDNA2

slow = pytest.mark.slow
NAMES = {
    "descriptors_written": "write",
    "descriptors_run": "descriptors",
    "tasks": "start",
    "waits": "await",
    "locks_set": "set",
}


def assert_runs_as_charged(program, folder, orders=(None, None)):
    program.export(folder)
    array, charged = launched(folder, orders), program.report.to_dict()["charged"]
    assert array.status == 0
    assert {name: array.counts[kind] for name, kind in NAMES.items()} == {
        name: charged["dma"][name] for name in NAMES
    }
    arrived = {f"{source} -> {target}": n for (source, target), n in array.arrived.items()}
    assert arrived == {route: 4 * n for route, n in charged["dma"]["words"].items()}
    assert core_counts.counted(array) == core_counts.charged(program)
    return arrived, charged


def with_fabric(**changes):
    return replace(XDNA2, hardware=XDNA2.fabric._replace(**changes))


def test_the_design_runs_the_descriptors_and_bytes_that_were_charged(tmp_path):
    a, b = position_coded(128, 256, 1), position_coded(256, 192, 90)
    program = product(a, b, (-2, 3), with_commands(0.01), constant=True)
    arrived, charged = assert_runs_as_charged(program, tmp_path)
    # The timed moves are counted apart from the descriptors, and a multicast once for each core.
    timed = {route: totals["bytes"] for route, totals in charged["routes"].items()}
    into_cores = sum(n for route, n in timed.items() if "-> core" in route)
    assert "memory tile.row -> core.right" in timed or "memory tile.row -> core.left" in timed
    assert arrived["memory tile -> core"] == into_cores
    assert arrived["memory tile -> dram"] == timed["memory tile -> dram"] == 128 * 192 * 4
    assert arrived["core -> dram"] == 4 * manifest_of(tmp_path)["status_words"]


@slow
@pytest.mark.parametrize("name", ["ad01", "kws", "resnet8"])
def test_mlperf_tiny(shared, name, tmp_path):
    assert_runs_as_charged(ag.load(shared / f"models/{name}_int8.tosa", target="xdna2"), tmp_path)


@slow
def test_the_command_processor_keeps_the_order_when_locks_are_few(tmp_path):
    dmas = tuple(x._replace(locks=min(x.locks, 16)) for x in XDNA2.fabric.dmas)
    a, b = position_coded(128, 2048, 1), position_coded(2048, 192, 90)
    targets = with_commands(0.01), with_commands(0.01, with_fabric(dmas=dmas))
    usual, scarce = (product(a, b, (-2, 3), target, constant=True) for target in targets)
    waits = assert_runs_as_charged(scarce, tmp_path)[1]["dma"]["waits"]
    assert waits > usual.report.to_dict()["charged"]["dma"]["waits"]


@slow
def test_images_run_in_turn_and_an_early_failure_is_kept(tmp_path, capsys):
    def layers(x):
        y = x * x
        for shift in range(1, 3):
            y = ag.cast(ag.max(y, axis=shift % 2, keepdims=True) >> shift, ag.i32) ^ y
        return y

    x = np.ones((200, 100), np.int32)
    whole = ag.compile(layers, x, target=with_commands(1))
    whole.export(tmp_path / "whole")
    room = manifest_of(tmp_path / "whole")["code_bytes"][0] * 3 // 4
    program = ag.compile(layers, x, target=with_commands(1, with_fabric(program_bytes=room)))
    _, charged = assert_runs_as_charged(program, folder := tmp_path / "cut")
    assert charged["dma"]["images"] > 1
    loading = charged["dma"]["images"] * XDNA2.fabric.timing.reset_cycles
    assert program.report.to_dict()["estimate"]["cycles"] > loading
    (x << 20).tofile(folder / manifest_of(folder)["buffers"][0]["file"])
    assert launched(folder).status == 1
    assert manifest_of(folder)["checks"][0]["what"] in capsys.readouterr().err


def test_a_later_stage_finds_its_first_descriptors_written():
    x = np.ones((64, 4096), np.int8)
    program = ag.compile(lambda x: x - ag.max(x, axis=0, keepdims=True), x, target="xdna2")
    (commands,) = commands_of(program._compiled.lower().engine.findings.skeleton.program)
    first, *_, last = commands.stretches
    assert any(isinstance(each, Write) for each in first.commands[: first.lead])
    assert not any(isinstance(each, Write) for each in last.commands[: last.lead])


def test_each_buffer_is_an_argument_of_its_own_size(tmp_path):
    a, b = np.ones((3, 5), np.int8), np.ones((5, 2), np.int8)
    ag.compile(lambda a, b: ag.matmul(a, b), a, b, target="xdna2").export(tmp_path)
    manifest = manifest_of(tmp_path)
    *own, scratch = manifest["arguments"]
    assert [(x["bytes"], x["padding"]) for x in own] == [(16, 1), (12, 2), (24, 0)]
    assert manifest["places"] == {x["name"]: [x["name"], 0] for x in own}
    assert manifest["launches"][0]["arguments"] == [x["name"] for x in (*own, scratch)]


@slow
def test_buffers_beyond_the_limit_of_a_launch_share_an_argument(tmp_path):
    arrays = [np.ones(5 + n, np.int8) for n in range(9)]
    program = ag.compile(lambda *xs: tuple(x ^ 3 for x in xs), *arrays, target="xdna2")
    assert_runs_as_charged(program, tmp_path)
    names = [x["name"] for x in manifest_of(tmp_path)["arguments"]]
    assert (len(names), names[-2:]) == (16, ["tensors", "scratch"])


def addresses(descriptor, turn=0):
    count, step = descriptor.iteration
    found = np.array(descriptor.offset + turn % count * step)
    for size, stride in descriptor.dimensions:
        found = np.add.outer(found, np.arange(size) * stride).ravel()
    return found.tolist()


@pytest.mark.parametrize("seed", range(20))
def test_folded_tasks_move_the_same_words_in_the_same_order(seed):
    rng, dma = np.random.default_rng(seed), XDNA2.fabric.dmas[2]
    forms = [Descriptor("memory", x) for x in (((4, 1),), ((3, 9), (1, 1), (2, 1)))]
    body = [
        (forms[rng.integers(2)], *rng.integers(0, 3, 2) * 16, rng.integers(1, 99)) for _ in "abc"
    ]
    entries = [
        Entry(0, form, int(first + step * (turn % wrap)), seed % 2 == 0, False)
        for turn in range(300)
        for form, first, step, wrap in body[: 1 + seed % 3]
    ]
    tasks = list(folded(list(merged(entries, dma, 63)), dma, 4))
    ran = [addresses(x, turn) for task in tasks for turn in range(task.repeats) for x in task.chain]
    wanted = [addresses(entry.form._replace(offset=entry.offset)) for entry in entries]
    assert np.concatenate(ran).tolist() == np.concatenate(wanted).tolist()
    assert len(tasks) < len(entries) / 4
    assert all(x.iteration[0] <= 64 and task.repeats <= 256 for task in tasks for x in task.chain)


def test_the_stand_in_refuses_what_the_toolchain_does():
    design = Design()
    design.device("npu2")
    tile = design.tile(0, 2)
    buffer = design.buffer(tile, np.ndarray[(999,), np.dtype[np.int32]], address=1024)
    design.dma_configure_task(tile, Way.S2MM, 0)
    with pytest.raises(TypeError):
        design.dma_bd(buffer, offset=0, len=4, dimensions=None, bd_id=0, packet=None)
    for _ in range(4):
        design.npu_push_queue(0, 2, Way.S2MM, 0, False, 255, 0)
    for channel, token, repeat_count in ((0, False, 0), (1, False, 256), (1, True, 0)):
        with pytest.raises(AssertionError):
            design.npu_push_queue(0, 2, Way.S2MM, channel, token, repeat_count, 0)
