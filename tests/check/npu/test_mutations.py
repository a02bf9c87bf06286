"""The checker agrees with exhaustive interleaving on hand-written programs and their mutants."""

from collections import Counter

import numpy as np
import pytest
from check.npu.interleaving import Model
from check.npu.mutants import compare_mutants, refusal
from check.npu.programs import (
    A2,
    ATOMIC,
    GEMV,
    HAND_OVER,
    RELAY,
    TWO_RESULTS,
    assert_right,
    k_loop,
    random_program,
    with_fabric,
)

PROGRAMS = {
    "gemv": GEMV.sub("128", "8"),
    "k loop": k_loop(3),
    "two tiles": k_loop(1, tiles=3),
    "two results": TWO_RESULTS,
    "hand-over": HAND_OVER,
    "atomic": ATOMIC,
    "relay": RELAY,
}


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize("name", PROGRAMS)
def test_mutants(name, times):
    verdicts = compare_mutants(PROGRAMS[name].parse(), A2, times)
    assert len(verdicts) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("depth", [1, 2])
def test_random_programs(depth):
    target = with_fabric(A2, links=tuple(link._replace(depth=depth) for link in A2.fabric.links))
    rng, verdicts = np.random.default_rng(depth), Counter()
    for _ in range(250):
        source = random_program(rng)
        function = source.parse()
        fault, refused = Model(function, target).fault(), refusal(function, target)
        assert bool(fault) == bool(refused), (source.body, fault, refused)
        verdicts[fault] += 1
        if not fault:
            assert_right(function, target)
    assert {None, "race", "deadlock", "lost signal", "two queues"} <= verdicts.keys()
