"""No estimate beats the roofline, which is worked out here from shapes and the chips' figures."""

import json
from dataclasses import replace
from math import prod

import numpy as np
import pytest

import augend as ag
from augend.backends.npu import queue_backend
from augend.backends.npu.block_model import BlockModel, ranked_blocks
from augend.backends.npu.estimate.traffic import elements, footprint
from augend.driver.targets import find_target
from augend.ir import Index, Window
from augend.ir.window import Axis

slow = pytest.mark.slow

# Off-chip bytes a second, the launch, and multiply-adds a second for each type of operand.
A2, A5, XDNA, ET = 24 * 1.85e9, 36 * 1.85e9, 32 * 1.8e9, 1024 * 600e6


def trainium(rate, *bytes_):
    narrow = dict.fromkeys((ag.bf16, ag.f16, ag.i8, ag.u8, *bytes_), 128 * 128 * rate)
    return narrow | {ag.f32: 128 * 32 * rate}


def ascend(rate, f32, *bytes_):
    narrow = dict.fromkeys((ag.i8, ag.u8, *bytes_), 8192 * rate)
    return narrow | {ag.f16: 4096 * rate, ag.bf16: 4096 * rate, ag.f32: f32 * rate}


XDNA_RATES = {ag.i8: 512 * XDNA, ag.u8: 512 * XDNA, ag.bf16: 256 / 8.6 * XDNA}
CHIPS = {
    "ascend-a2": (1.6e12, 5e-6, ascend(A2, 1024)),
    "ascend-a5": (1.6e12, 5e-6, ascend(A5, 256, ag.fp8_e4m3fn, ag.fp8_e5m2)),
    "xdna2": (64e9, 69.4e-6, XDNA_RATES),
    "trn1": (410e9, 10e-6, trainium(2.8e9, ag.fp8_e4m3)),
    "trn2": (750e9, 10e-6, trainium(2 * 2.4e9, ag.fp8_e5m2)),
    "trn3": (1175e9, 10e-6, trainium(2 * 2.4e9, ag.fp8_e4m3fn)),
    "etsoc1": (76e9, 10e-6, {ag.f32: 8 * ET, ag.f16: 16 * ET, ag.i8: 64 * ET, ag.u8: 64 * ET}),
}


def zeros(dtype, *shape):
    return np.broadcast_to(np.zeros((), dtype.numpy), shape)


def estimate(program):
    return program.report.to_dict()["estimate"]


def on_chip(program):
    return estimate(program)["seconds"] - estimate(program)["launch_seconds"]


def with_timing(name, **changes):
    target = find_target(name)
    timing = target.fabric.timing._replace(**changes)
    return replace(target, hardware=target.fabric._replace(timing=timing))


def with_bandwidth(name, bytes_a_second):
    timing = find_target(name).fabric.timing
    return with_timing(name, bus=timing.bus._replace(bytes_per_cycle=bytes_a_second / timing.hertz))


def assert_under_the_roofs(program):
    """The whole launch, and each layer of the page's chart."""
    assert on_chip(program) >= estimate(program)["roofline_seconds"] * (1 - 1e-9)
    profile = program.report._profiled()
    peak, bandwidth = profile["roofs"]
    for layer in profile["layers"]:
        seconds = (layer["end"] - layer["start"]) * profile["seconds"] * (1 + 1e-6)
        assert layer["operations"] <= peak * seconds
        assert layer["bytes"] <= bandwidth * seconds


def test_a_row_times_32_mib_of_weights_takes_them_at_the_rate_of_hbm():
    w = zeros(ag.bf16, 4096, 4096)
    program = ag.compile(ag.matmul, w[:1], w, target="ascend-a2")
    facts, from_hbm = estimate(program), w.nbytes / 1.6e12
    assert facts["roofline_seconds"] == pytest.approx(from_hbm, rel=1e-3)
    assert from_hbm < on_chip(program) < 1.15 * from_hbm
    assert (facts["bound_by"], facts["launch_seconds"]) == ("GM", 5e-6)
    text, page = str(program.report), program.report.to_html()
    assert all("roofline 21.0 us" in each and "launch 5.0 us" in each for each in (text, page))
    assert "1.6 TB/s" in page


def test_pixels_that_a_convolutions_kernel_adds_are_not_work():
    x, w = zeros(ag.f16, 1, 16, 10, 10), zeros(ag.f16, 16, 16, 3, 3)
    target = with_bandwidth("etsoc1", 1e18)
    program = ag.compile(lambda x, w: ag.conv2d(x, w, padding=1), x, w, target=target)
    peak = CHIPS["etsoc1"][2][ag.f16]
    assert estimate(program)["roofline_seconds"] == pytest.approx(100 * w.size / peak)


def test_the_planner_ranks_blocks_with_hbm_and_l2():
    target = find_target("ascend-a2")
    model = BlockModel(target, target.instruction("mad.bf16"))
    assert ranked_blocks(model, 1, 1, 4096, 4096)[0][0] / 1.85e9 > 2**25 / 1.6e12
    # Had every block to come from HBM, this would take over a millisecond.
    assert ranked_blocks(model, 1, 4096, 4096, 4096)[0][0] / 1.85e9 < 0.6e-3


def random_product(rng, dtype, size):
    m, k, n = (int(size ** rng.random()) for _ in range(3))
    batch = (int(rng.integers(2, 4)),) * (rng.random() < 0.25)
    return ag.matmul, [(*batch, m, k), (k, n)], prod(batch) * m * k * n


def random_convolution(rng, dtype, size):
    side, inward, outward = (int(rng.integers(2, most)) for most in (12, size // 16, size // 16))
    taps, layout = int(rng.choice([1, 3])), rng.choice(["NHWC", "NCHW"])
    shapes = [(1, side, side, inward), (outward, taps, taps, inward)]
    if layout == "NCHW":
        shapes = [(first, last, *middle) for first, *middle, last in shapes]

    def convolve(x, w):
        return ag.conv2d(x, w, padding=taps // 2, layout=str(layout))

    return convolve, shapes, side * side * prod(shapes[1])


def random_elementwise(rng, dtype, size):
    m, n = (int(size ** rng.random()) for _ in range(2))
    return (lambda x, y: ag.maximum(x, y)), [(m, n), (m, n) if rng.random() < 0.5 else (n,)], 0


def check_random(name, seed, size):
    """Half of the chips get a slow memory, so that small programs reach its limit."""
    rng, (bandwidth, launch, rates) = np.random.default_rng(seed), CHIPS[name]
    dtype, target = list(rates)[rng.integers(len(rates))], name
    if rng.random() < 0.5:
        target = with_bandwidth(name, bandwidth := bandwidth / 1000)
    make = (random_product, random_convolution, random_elementwise)[seed % 3]
    function, shapes, multiplies = make(rng, dtype, size)
    if name.startswith("trn") and dtype.is_integer and multiplies:
        dtype = ag.bf16 if shapes[0][-1] > 200 or make is random_convolution else dtype
    x, w = (rng.integers(1, 4, shape).astype(dtype.numpy) for shape in shapes)
    program = ag.compile(function, x, ag.const(w) if rng.random() < 0.5 else w, target=target)
    (y,) = program.outputs
    moved = x.nbytes + w.nbytes + prod(y.shape) * np.dtype(y.dtype).itemsize
    least = max(multiplies / rates[dtype], moved / bandwidth)
    assert estimate(program)["launch_seconds"] == launch
    assert estimate(program)["roofline_seconds"] == pytest.approx(least, rel=1e-6, abs=0), shapes
    assert_under_the_roofs(program)


@pytest.mark.parametrize("name", CHIPS)
def test_random_programs(name):
    first = 3 * list(CHIPS).index(name)
    for seed in range(first, first + 3):
        check_random(name, seed, size=128)


@slow
@pytest.mark.parametrize("name", CHIPS)
def test_larger_random_programs(name):
    first = 100 + 12 * list(CHIPS).index(name)
    for seed in range(first, first + 12):
        check_random(name, seed, size=1024)


@pytest.mark.parametrize("name", ["ascend-a2", "xdna2", "trn2", "etsoc1"])
def test_the_run_and_its_trace_wait_for_a_slow_memory(name, tmp_path):
    x = np.ones((64, 256), np.int32)
    program = ag.compile(lambda x: ag.maximum(x, 2), x, target=with_bandwidth(name, 1e7))
    run = program.simulate(x)
    run.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    end = max(event["ts"] + event["dur"] for event in events if event["ph"] == "X") / 1e6
    assert run.seconds == estimate(program)["seconds"]
    assert run.seconds > end > 2 * x.nbytes / 1e7 - 1e-8


@pytest.mark.parametrize("name", ["ascend-a2", "xdna2", "trn2", "etsoc1"])
def test_a_record_with_no_bus_is_limited_by_its_queues(name):
    target = with_timing(name, bus=None, last_level=None)
    program = ag.compile(ag.matmul, zeros(ag.i8, 1, 128), zeros(ag.i8, 128, 256), target=target)
    assert estimate(program)["roofline_seconds"] > 0
    assert_under_the_roofs(program)


@ag.kernel
def reads_a_corner_often(x: ag.Tensor, y: ag.Out):
    for i in ag.parallel(ag.tiles(64, 16)):
        y[i, 0:64] = x[0:16, 64:128]


@pytest.mark.parametrize("name", ["ascend-a2", "xdna2", "trn2", "etsoc1"])
def test_only_the_part_of_a_tensor_that_is_touched_counts(name):
    x = zeros(ag.i32, 1024, 1024)
    program = ag.compile(reads_a_corner_often, x, x.copy(), target=with_bandwidth(name, 1e7))
    assert estimate(program)["roofline_seconds"] == pytest.approx(4 * (16 + 64) * 64 / 1e7)
    assert_under_the_roofs(program)


@pytest.mark.parametrize(("given", "result"), [(ag.f32, ag.bf16), (ag.bf16, ag.f32)])
def test_a_move_that_converts_pays_for_the_type_in_memory(given, result):
    x = zeros(given, 128, 512)
    program = ag.compile(lambda x: ag.cast(x, result), x, target=with_bandwidth("trn2", 1e7))
    assert on_chip(program) == pytest.approx(6 * x.size / 1e7, rel=0.01)


def test_a_cache_line_moves_whole_but_the_roofline_counts_what_is_used():
    x = zeros(ag.i32, 64, 256)
    program = ag.compile(
        lambda x: ag.maximum(x[:, ::4], 1), x, target=with_bandwidth("etsoc1", 1e7)
    )
    assert estimate(program)["roofline_seconds"] == pytest.approx(x.nbytes / 2 / 1e7)
    assert on_chip(program) == pytest.approx(1.25 * x.nbytes / 1e7, rel=0.02)


def test_weights_that_are_rounded_at_compile_time_count_as_they_are_stored():
    x, w = zeros(ag.f32, 1, 256), np.ones((256, 256), np.float32)
    precision = ag.Precision(auto_cast="all")
    target = with_bandwidth("ascend-a2", 1e7)
    program = ag.compile(ag.matmul, x, ag.const(w), target=target, precision=precision)
    assert estimate(program)["roofline_seconds"] == pytest.approx((w.size * 2 + 2048) / 1e7)
    assert_under_the_roofs(program)


@ag.kernel
def in_blocks(a: ag.Tensor, b: ag.Tensor, y: ag.Out):
    for j, i in ag.parallel(ag.tiles(256, 64), ag.tiles(512, 64)):
        y[i, j] = ag.drain(ag.mma(ag.acc((64, 64), ag.f32), a[i, :], b[:, j]))


def with_l2(kibibytes):
    slow_hbm = with_bandwidth("ascend-a2", 1e7).fabric.timing
    l2 = slow_hbm.last_level._replace(capacity=kibibytes << 10)
    return with_timing("ascend-a2", bus=slow_hbm.bus, last_level=l2)


@pytest.mark.parametrize(
    ("kibibytes", "of_a", "of_b"), [(4096, 1, 1), (512, 1, 1), (128, 4, 1), (16, 4, 8)]
)
def test_l2_saves_second_reads_while_the_working_set_fits(kibibytes, of_a, of_b, monkeypatch):
    # Every block then fetches both of its operands.
    monkeypatch.setattr(queue_backend, "hold_operands", lambda function, *_: function)
    a, b, y = zeros(ag.f16, 512, 256), zeros(ag.f16, 256, 256), np.zeros((512, 256), np.float32)
    program = ag.compile(in_blocks, a, b, y, target=with_l2(kibibytes))
    from_hbm = of_a * a.nbytes + of_b * b.nbytes + y.nbytes
    assert on_chip(program) == pytest.approx(from_hbm / 1e7, rel=0.02)


@slow
@pytest.mark.parametrize(("kibibytes", "trips"), [(4096, 0), (512, 2)])
def test_a_result_between_layers_stays_in_l2_if_it_fits(kibibytes, trips):
    x, w = zeros(ag.f32, 512, 16), zeros(ag.f32, 16, 512)
    program = ag.compile(lambda x, w, v: (x @ w) @ v, x, w, x, target=with_l2(kibibytes))
    # The result has 1 MiB, and the operands far less, even if they are read again.
    assert on_chip(program) * 1e7 // 2**20 == trips


def test_a_footprint_is_never_too_small():
    rng = np.random.default_rng(0)
    for _ in range(200):
        touched, footprints = np.zeros((64, 64), bool), []
        for _ in range(rng.integers(1, 4)):
            steps, shape = rng.integers(-3, 4, (2, 2)).tolist(), tuple(rng.integers(1, 5, 2))
            starts = [Index(int(rng.integers(24, 40)), {"i": step}) for step in steps[0]]
            axes = [Axis(int(rng.integers(2)), step) for step in steps[1]]
            window = Window.make((64, 64), starts, axes, shape)
            footprints.append(footprint(window, {"i": (0, 2)}, runs=3))
            for i in range(3):
                window.of(touched, {"i": i})[...] = True
        assert elements(footprints) >= touched.sum()
