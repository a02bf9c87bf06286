"""Work that the cores share: deep products, and parallel loops inside sequential ones."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, edgy, run, wide_matmul

import augend as ag

FAMILIES = ["ascend-a2", "xdna2", "trn2", "etsoc1"]


def _families(quick, but=None):
    names = (name for name in FAMILIES if name != but)
    return [pytest.param(name, marks=[pytest.mark.slow] * (name != quick)) for name in names]


def _notes(program):
    return " ".join(program.report.to_dict()["notes"])


def _is_split(program):
    return "is summed across the cores" in _notes(program)


@pytest.mark.parametrize("target", _families("ascend-a2", but="xdna2"))
def test_a_deep_integer_product_is_split_and_keeps_the_proof_of_the_whole(target):
    rng = np.random.default_rng(0)
    x, w = edgy(rng, (15, 50001), np.int8), edgy(rng, (50001, 13), np.int8)
    # These terms sum to far more than f32 holds exactly.
    x[0], w[:, 0] = 127 - rng.integers(0, 2, 50001), -128 + rng.integers(0, 2, 50001)
    bias = rng.integers(-1000, 1000, 13, np.int32)

    def layer(x):
        return ag.maximum(ag.matmul(x, w, zero_points=(-3, 2), bias=bias), -(1 << 30))

    program = ag.compile(layer, x, target=target)
    assert _is_split(program)
    assert_same(run(program, x), wide_matmul(x, w, -3, 2, bias), np.int32)
    on_cpu = ag.compile(layer, x).report.to_dict()["accumulators"]
    assert program.report.to_dict()["accumulators"] == on_cpu


@pytest.mark.parametrize("target", _families("trn2"))
def test_a_deep_float_product_stays_within_its_bound(target):
    rng, dtype = np.random.default_rng(1), np.float16 if target == "etsoc1" else ml_dtypes.bfloat16
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in ((16, 50000), (50000, 16)))
    program = ag.compile(ag.matmul, a, b, target=target)
    (total,) = program.report.to_dict()["accumulators"]
    assert _is_split(program)
    assert total["terms"] == 50000
    wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
    error = np.abs(run(program, a, b) - wide_a @ wide_b)
    assert (error <= total["error_bound"] * (np.abs(wide_a) @ np.abs(wide_b))).all()
    assert error.max() < 0.05


@pytest.mark.slow
def test_each_product_of_a_batch_is_split_with_its_own_zero_points():
    rng = np.random.default_rng(2)
    a, b = edgy(rng, (2, 16, 60000), np.uint8), edgy(rng, (2, 60000, 16), np.int8)
    za, zb = edgy(rng, 16, np.uint8) // 4 + 96, edgy(rng, 16, np.int8) // 4
    program = ag.compile(
        lambda a, b: ag.matmul(a, b, zero_points=(za, zb)), a, b, target="ascend-a2"
    )
    assert _is_split(program)
    assert_same(run(program, a, b), wide_matmul(a, b, za, zb), np.int32)


@pytest.mark.parametrize("target", _families("etsoc1"))
def test_the_longest_provable_sum_is_the_same_when_it_is_split(target):
    specs = ag.Spec((4, 131_072), ag.i8), ag.Spec((131_072, 4), ag.i8)
    with pytest.raises(ag.AccumulatorOverflowError) as refusal:
        ag.compile(ag.matmul, *specs, target=target)
    assert refusal.value.largest_safe_k == 131_071


@ag.kernel
def recurrence(x: ag.Tensor, y: ag.Out) -> None:
    """Each block of rows depends only on its own earlier steps."""
    y[...] = x[...]
    for _ in range(100):
        for i in ag.parallel(ag.tiles(len(x), 1)):
            y[i] = y[i] * 0.5 + x[i]


@ag.kernel
def exchange(x: ag.Tensor, y: ag.Out) -> None:
    """Each step reads what other cores wrote in the one before."""
    y[0] = x[...]
    for step in range(len(y) - 1):
        for i in ag.parallel(range(len(x))):
            y[step + 1, i] = y[step, len(x) - 1 - i] * 0.5 + x[i]


def _cores_in_loops(program):
    loops = (op for op in ag.parse(program.ir("engine")).body.ops if op.name == "for")
    return [op.attrs.get("cores", 1) for op in loops if any(x.name == "store" for x in op.walk())]


@pytest.mark.parametrize("target", _families("trn2"))
def test_independent_steps_use_the_cores_without_meeting(target):
    x = np.random.default_rng(3).integers(-9, 9, (4, 512)).astype(np.float32)
    program, expected = ag.compile(recurrence, x, x, target=target), x
    for _ in range(100):
        expected = expected * np.float32(0.5) + x
    assert _cores_in_loops(program)[-1] == min(4, program.target.fabric.cores)
    assert program.ir("engine").count("op.barrier()") <= 2
    assert_same(program.simulate(x, np.zeros_like(x)).outputs[0], expected)


@pytest.mark.parametrize("target", _families("ascend-a2"))
def test_dependent_steps_use_the_cores_and_meet_at_barriers(target):
    x = np.random.default_rng(4).integers(-9, 9, (8, 16384)).astype(np.float32)
    expected = [x]
    for _ in range(2):
        expected.append(expected[-1][::-1] * np.float32(0.5) + x)
    y = np.zeros((3, *x.shape), np.float32)
    program = ag.compile(exchange, x, y, target=target)
    assert min(_cores_in_loops(program)[-2:]) > 1
    assert_same(program.simulate(x, y).outputs[0], np.stack(expected))


def test_the_report_says_when_the_cores_would_meet_too_often():
    x, y = ag.Spec((2, 32768), ag.f32), ag.Spec((70, 2, 32768), ag.f32)
    assert "would have to meet 69 times" in _notes(ag.compile(exchange, x, y, target="ascend-a2"))
