"""The same sources as on the CPU, planned for Ascend and simulated."""

import inspect
import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lang.test_kernels import blocked, dense_relu, layer
from support import ASCENDS, NPUS, assert_same, edgy, run, run_everywhere, verdicts, wide_matmul

import augend as ag
from augend.driver.targets import find_target

sizes = st.integers(0, 20) | st.integers(21, 300)


@pytest.mark.slow
@pytest.mark.parametrize("target", [*ASCENDS, "xdna2"])
@settings(max_examples=15)
@given(sizes, sizes, sizes, st.integers(0, 2**32))
def test_integer_products_are_exact(target, m, k, n, seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    batch, types = pick((), (), (2,)), (np.int8, np.uint8)
    a, b = (
        edgy(rng, (*batch, m, k), pick(*types)),
        edgy(rng, (*pick((), batch), k, n), pick(*types)),
    )
    za = pick(np.zeros((), a.dtype), edgy(rng, (), a.dtype), edgy(rng, m, a.dtype))
    zb = pick(np.zeros((), b.dtype), edgy(rng, (), b.dtype), edgy(rng, n, b.dtype))
    values = [a, b, za, zb, edgy(rng, pick((), n, (m, 1), (m, n)), np.int16)]
    constant = [False, *(pick(False, True) for _ in range(4))]
    examples = [ag.const(x) if fixed else x for x, fixed in zip(values, constant, strict=True)]
    inputs = [x for x, fixed in zip(values, constant, strict=True) if not fixed]

    def product(a, b, za, zb, bias):
        return ag.matmul(a, b, zero_points=(za, zb), bias=bias)

    program = ag.compile(product, *examples, target=target)
    result = (run_everywhere if rng.random() < 0.1 else run)(program, *inputs)
    assert_same(result, wide_matmul(*values), np.int32)


@pytest.mark.parametrize("target", [*ASCENDS, "xdna2"])
@pytest.mark.parametrize("shape", [(1, 640, 128), (37, 101, 53), (150, 700, 300), (3, 0, 4)])
def test_dense_relu(target, shape):
    x, w, bias, y, expected = layer(*shape)
    program = ag.compile(dense_relu, x, ag.const(w), ag.const(bias), y, -2, 3, target=target)
    assert program.simulate(x, y).outputs == (y,)
    assert_same(y, expected)


@pytest.mark.parametrize("steps", [0, 1, 2, 5])
@pytest.mark.parametrize("tail", [0, 5])
def test_double_buffers_and_flags_for_any_number_of_steps(steps, tail):
    x, w, bias, y, expected = layer(21, 32 * steps + tail, 81)
    program = ag.compile(blocked, x, w, bias, y, 16, 48, 32, target=NPUS[0])
    assert_same(run(program, x, w, bias, y), expected)
    assert ("StorePhase.FINAL" in program.ir("engine")) == (steps + tail > 0)


@pytest.mark.slow
@pytest.mark.parametrize("target", NPUS)
def test_the_anomaly_model_gives_the_cpus_bits(target, shared):
    path = shared / "models" / "ad01_int8.tosa"
    cpu, npu = ag.load(path), ag.load(path, target=target)
    assert npu.report.to_dict()["accumulators"] == cpu.report.to_dict()["accumulators"]
    assert verdicts(npu) == ["proved"] * 10
    device, rng = ag.Device(target), np.random.default_rng(0)
    for _ in range(3):
        x = edgy(rng, cpu.inputs[0].shape, np.int8)
        assert_same(npu.simulate(x, device=device).outputs[0], cpu(x), np.int8)


@pytest.mark.parametrize(("target", "cores"), [("ascend-a2", 20), ("ascend-a5", 32)])
def test_a_512_cubed_product_is_spread_over_the_cores(target, cores):
    rng = np.random.default_rng(1)
    a, b = edgy(rng, (512, 512), np.int8), edgy(rng, (512, 512), np.int8)
    program = ag.compile(lambda a, b: ag.matmul(a, b, zero_points=(-2, 3)), a, b, target=target)
    facts = program.report.to_dict()
    assert facts["cores_used"] == cores
    assert all(m["used_bytes"] <= (m["capacity_bytes"] or np.inf) for m in facts["memories"])
    assert_same(program.simulate(a, b).outputs[0], wide_matmul(a, b, -2, 3))


@pytest.mark.slow
def test_a_4096_cubed_product_verifies():
    a = np.zeros((4096, 4096), np.int8)
    program = ag.compile(lambda a, b: ag.matmul(a, b, zero_points=(-2, 3)), a, a, target=NPUS[0])
    facts = program.report.to_dict()
    used = {memory["name"]: memory["used_bytes"] for memory in facts["memories"]}
    assert (facts["cores_used"], used["L0C"]) == (24, 128 * 1024)
    assert max(used["L0A"], used["L0B"]) == 64 * 1024


@pytest.mark.parametrize("target", ASCENDS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(1, 300, 70), (45, 700, 33)])
def test_floats_keep_their_bound(target, dtype, shape):
    rng, (m, k, n) = np.random.default_rng(2), shape
    a, b = rng.standard_normal((m, k)).astype(dtype), rng.standard_normal((k, n)).astype(dtype)
    program = ag.compile(
        lambda a, b: (a @ b, ag.matmul(a, b, out_dtype=ag.f16)), a, b, target=target
    )
    wide, narrow = run(program, a, b)
    a, b = a.astype(np.float64), b.astype(np.float64)
    bound = program.report.to_dict()["accumulators"][0]["error_bound"]
    assert wide.dtype == np.float32
    assert np.all(abs(wide - a @ b) <= bound * (abs(a) @ abs(b)))
    assert_same(narrow, wide.astype(np.float16), np.float16)


def test_a_row_of_bias_goes_through_the_bias_table():
    x, w, bias, _, _ = layer(20, 40, 30)
    program = ag.compile(lambda x: ag.matmul(x, w, bias=bias), x, target=NPUS[0])
    text = program.ir("engine")
    assert "memory='BT'" in text
    assert "vector" not in text
    assert_same(run_everywhere(program, x), wide_matmul(x, w, bias=bias))


@pytest.mark.parametrize("target", [*ASCENDS, "xdna2"])
def test_a_raw_product_that_could_saturate_is_split(target):
    a, w = np.full((2, 140000), -128, np.int8), np.full((140000, 3), -128, np.int8)
    w[::2, 1], w[:1000, 2] = -127, 127
    program = ag.compile(lambda a: ag.matmul(a, w, zero_points=(0, -128)), a, target=target)
    assert wide_matmul(a, w).max() > ag.i32.max
    assert verdicts(program) == ["proved"]
    assert_same(program.simulate(a).outputs[0], wide_matmul(a, w, 0, -128))


@ag.kernel
def with_wide_zero_points(a: ag.Tensor, w: ag.Tensor, y: ag.Out):
    total = ag.acc(y.shape, ag.i32)
    for p in ag.tiles(a.shape[1], 20000):
        total = ag.mma(total, a[:, p], w[p], zero_points=(100, 100))
    y[...] = total


def test_a_split_chain_with_corrections():
    a = np.full((1, 140000), -128, np.int8)
    w = np.full((140000, 2), 100, np.int8)
    w[:2], w[-1, 1] = -128, 127
    program = ag.compile(
        with_wide_zero_points, a, ag.const(w), np.zeros((1, 2), np.int32), target=NPUS[0]
    )
    assert_same(
        program.simulate(a, np.zeros((1, 2), np.int32)).outputs[0], wide_matmul(a, w, 100, 100)
    )


def test_sums_must_be_proved_and_other_steps_are_checked():
    a = np.zeros((1, 131072), np.int8)
    with pytest.raises(ag.AccumulatorOverflowError, match="largest safe K is 131071"):
        ag.compile(ag.matmul, a, a.T, target=NPUS[0])
    x = np.full((2, 2), 100, np.int8)
    program = ag.compile(lambda x: ag.matmul(x, x, out_dtype=ag.i8), x, target=NPUS[0])
    device = ag.Device(NPUS[0])
    with pytest.raises(ag.AccumulatorOverflowError, match="does not fit i8"):
        program.simulate(x, device=device)
    assert_same(program.simulate(x // 20, device=device).outputs[0], [[50, 50], [50, 50]])


@ag.kernel
def one_block(x: ag.Tensor, w: ag.Tensor, y: ag.Out, phase):
    wide = ag.acc(y.shape, ag.i32)
    for p in ag.tiles(x.shape[1], 32):
        wide = ag.mma(wide, x[:, p], w[p], zero_points=(1, 2))
    ag.store(y, wide, phase=phase)


@pytest.mark.slow
def test_an_accumulator_too_large_is_split_or_named():
    x, w, _, y, _ = layer(32, 70, 1152)
    program = ag.compile(one_block, x, w, y, None, target="ascend-a2")
    assert_same(run_everywhere(program, x, w, y), wide_matmul(x, w, 1, 2))
    assert "wide (i32, 32 x 1152) is summed in pieces" in program.report.to_dict()["notes"][0]
    line = inspect.getsourcelines(one_block.function)[1] + 2
    message = rf":{line}: accumulator wide .* 147456 bytes of L0C.* 131072.* (\d+) x (\d+) fits"
    with pytest.raises(ag.CapacityError, match=message) as refusal:
        ag.compile(one_block, x, w, y, ag.StorePhase.FINAL, target="ascend-a2")
    rows, columns = map(int, re.search(message, str(refusal.value)).groups())
    x, w, _, y, _ = layer(rows, 70, columns)
    program = ag.compile(one_block, x, w, y, ag.StorePhase.FINAL, target="ascend-a2")
    assert_same(run(program, x, w, y), wide_matmul(x, w, 1, 2))


def changed(target, **memories):
    record = find_target(target)
    resized = tuple(memory._replace(**memories.get(memory.name, {})) for memory in record.memories)
    return replace(record, name="changed", memories=resized)


@pytest.mark.slow
def test_another_record_needs_no_other_passes():
    record = changed(
        NPUS[0],
        L1={"capacity": 16384, "banks": 4, "tiling": None},
        L0A={"capacity": 2048},
        L0B={"capacity": 2048},
        L0C={"capacity": 4096, "flag_bytes": None},
        UB={"capacity": 8192},
    )
    record = replace(record, hardware=record.fabric._replace(cores=3))
    x, w, bias, y, expected = layer(70, 300, 90)
    program = ag.compile(dense_relu, x, w, bias, y, -2, 3, target=record)
    assert_same(run(program, x, w, bias, y), expected)
    text = program.ir("engine")
    assert "Phase" not in text
    assert {int(pitch) % 4096 for pitch in re.findall(r"memory='L1'.*pitch=(\d+)", text)} == {0}


def test_engine_text_reads_back_and_runs():
    x, w, _, _, _ = layer(40, 100, 70)
    program = ag.compile(lambda x: ag.matmul(x, w, zero_points=(-2, 3)), x, target=NPUS[1])
    for level in ("graph", "tile", "engine"):
        again = ag.compile(ag.parse(program.ir(level), program.constants), x, target=NPUS[1])
        assert_same(run(again, x), wide_matmul(x, w, -2, 3))
    with pytest.raises(ag.KernelError, match="an NPU"):
        ag.compile(ag.parse(program.ir("engine"), program.constants), x)


def test_what_the_chip_cannot_do_is_refused():
    x = np.ones((2, 2), np.int16)
    with pytest.raises(ag.UnsupportedError, match="cannot multiply i16"):
        ag.compile(ag.matmul, x, x, target=NPUS[0])
    with pytest.raises(ag.UnsupportedError, match="f64"):
        ag.compile(lambda x: x * 0.5, x, target=NPUS[0])
    program = ag.compile(lambda x: x + 1, x, target=NPUS[0])
    for attempt in (lambda: program(x), lambda: program.submit(x)):
        with pytest.raises(ag.UnsupportedError, match="simulate"):
            attempt()
    with pytest.raises(ag.InputError):
        program.simulate(x, device=ag.Device(NPUS[1]))
    with pytest.raises(ag.UnsupportedError):
        ag.Device("cpu")


def test_large_elementwise_work_is_spread_over_cores():
    rng = np.random.default_rng(3)
    x, row = edgy(rng, (3, 150, 301), np.int16), edgy(rng, 301, np.int8)

    def formula(x, row):
        return ag.rescale(x * row, 2**30, 40), x[:, ::2].transpose(2, 0, 1), x[0, 0, 0] + 1

    program = ag.compile(formula, x, row, target=NPUS[0])
    assert program.report.to_dict()["cores_used"] > 1
    for actual, expected in zip(
        run(program, x, row), ag.compile(formula, x, row)(x, row), strict=True
    ):
        assert_same(actual, expected, expected.dtype)
