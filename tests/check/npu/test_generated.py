"""The compiler's own kernels, on chips so small that every schedule can be tried."""

import numpy as np
import pytest
from check.npu.interleaving import slowest_schedules
from check.npu.mutants import compare_mutants
from check.npu.programs import A2, A5, assert_right, matmul, tiny

from augend.check.npu import verify_queues

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("target", "cores", "problem"),
    [
        (A2, 1, (np.int8, 16, 128, 16)),
        (A2, 1, (np.float32, 20, 20, 5)),
    ],
)
def test_mutants_on_every_schedule(target, cores, problem):
    target = tiny(target, cores)
    verdicts = compare_mutants(matmul(target, *problem), target)
    assert {None, "race", "deadlock", "lost signal", "left set", "one side"} <= verdicts.keys()


def test_mutants_with_a_zero_point_on_every_schedule():
    target = tiny(A2, cores=1)
    verdicts = compare_mutants(
        matmul(target, np.int8, 4, 32, 8, (5, 0), constant=True), target, most=40
    )
    assert {None, "race", "deadlock"} <= verdicts.keys()


@pytest.mark.parametrize(
    ("target", "cores", "problem"),
    [
        (A2, 2, (np.float16, 32, 32, 16)),
        (A2, 1, (np.int8, 1, 70, 16, (0, 3))),
        (A2, 2, (np.int8, 32, 32, 16, (-2, 3))),
        (A5, 1, (np.int8, 20, 32, 16, (5, 0), True)),
    ],
)
def test_mutants_of_larger_kernels(target, cores, problem):
    target = tiny(target, cores)
    verdicts = compare_mutants(matmul(target, *problem), target, most=70, explore=slowest_schedules)
    assert {None, "race", "deadlock"} <= verdicts.keys()


@pytest.mark.parametrize(
    "problem", [(np.int8, 4096, 4096, 4096, (-2, 3)), (np.float32, *[4096] * 3)]
)
def test_a_large_product_is_verified_on_every_core(problem):
    assert verify_queues(matmul(A2, *problem), A2, protocol=True).cores_used == 24


def test_a_layer_of_real_size_is_simulated():
    assert_right(matmul(A2, np.int8, 512, 512, 512, (-2, 3)))
