"""Arm's paths have never been timed, so their inner loops are held to counts of instructions."""

import re

import numpy as np
import pytest

import augend as ag
from benchmarks.inner_loop import multiplications, multiplying_loops

slow = pytest.mark.slow
STACK = re.compile(r"\b[qdsv]\d+\b.*\[(sp|x29)\b|\(%rsp\).*mm\d|mm\d.*\(%rsp\)")


def loops(target, a, b, rows=48, columns=64, zero_points=None):
    weights = np.random.default_rng(0).integers(-128, 128, (512, columns)).astype(b.numpy)
    program = ag.compile(
        lambda x: ag.matmul(x, weights, zero_points=zero_points),
        ag.Spec((rows, 512), a),
        target=target,
        threads=1,
    )
    found = multiplying_loops(program._assembly())
    return [[line.strip() for line in loop if not line.endswith(":")] for loop in found]


@pytest.mark.parametrize(
    ("target", "a", "b", "mnemonic", "most_loads", "most"),
    [
        ("cpu:neon", ag.i8, ag.i8, "sdot", 6, 28),
        ("cpu:i8mm", ag.u8, ag.i8, "usmmla", 10, 33),
        pytest.param("cpu:neon", ag.u8, ag.u8, "udot", 6, 28, marks=slow),
        pytest.param("cpu:neon", ag.f32, ag.f32, "fmla", 6, 25, marks=slow),
        pytest.param("cpu:neon", ag.f64, ag.f64, "fmla", 6, 25, marks=slow),
        pytest.param("cpu:i8mm", ag.i8, ag.i8, "smmla", 10, 33, marks=slow),
        pytest.param("cpu:i8mm", ag.f32, ag.f32, "fmla", 9, 29, marks=slow),
    ],
)
def test_sixteen_multiplies_need_few_other_instructions(target, a, b, mnemonic, most_loads, most):
    zero_points = None if a.is_float else (3, 2 * (a is b))
    loop = max(loops(target, a, b, zero_points=zero_points), key=multiplications)
    names = [line.split()[0] for line in loop]
    assert names.count(mnemonic) == multiplications(loop) == 16
    assert sum(name.startswith("ld") for name in names) <= most_loads
    assert len(names) <= most
    assert not any(name.startswith("st") for name in names)


@slow
@pytest.mark.parametrize("target", ["cpu:neon", "cpu:i8mm", "cpu:avx2"])
@pytest.mark.parametrize("dtype", [ag.i8, ag.f32], ids=str)
@pytest.mark.parametrize(
    ("rows", "columns"), [(1, 256), (3, 256), (37, 53), (ag.Dim("rows"), 40)], ids=str
)
def test_no_block_keeps_a_vector_on_the_stack(target, dtype, rows, columns):
    found = loops(target, dtype, dtype, rows, columns)
    assert found
    assert [line for loop in found for line in loop if STACK.search(line)] == []
