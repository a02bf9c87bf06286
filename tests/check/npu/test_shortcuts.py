"""Skipping what repeats changes neither the checker's verdict nor the clocks' times."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from check.npu.mutants import mutants, refusal
from check.npu.programs import A2, k_loop, matmul, random_program, tiny, with_fabric

import augend as ag
from augend.analysis.points import Evaluator, evaluate
from augend.backends.npu.estimate import queues, traces
from augend.backends.npu.estimate.clocks import QueueTimes
from augend.backends.npu.passes.legalize_stores import legalize_written
from augend.check.index_keys import outer_keys
from augend.check.npu import protocol, segments, skeleton_of
from augend.check.npu.program import decode
from augend.driver.targets import find_target
from augend.ir import Index
from augend.ir.index import apply

slow = pytest.mark.slow


@pytest.fixture
def eager(monkeypatch):
    """Even the shortest segments are skipped."""
    monkeypatch.setattr(segments, "SHORTEST", 2)
    monkeypatch.setattr(protocol, "_STEPS_PER_SNAPSHOT", 0)
    monkeypatch.setattr(protocol, "_CELLS_PER_STEP", 1 << 30)
    monkeypatch.setattr(traces, "_MARKED", 2)


def counted(monkeypatch, owner, name, size=lambda *arguments: 1):
    sizes, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a: sizes.append(size(*a)) or method(*a))
    return sizes


def assert_same_times(function, target):
    function = legalize_written(function, target)
    quick, full = (QueueTimes(skeleton_of(decode(function, target), r)) for r in (True, False))
    assert quick.cycles == pytest.approx(full.cycles, abs=1)
    assert quick.estimate()["bound_by"] == full.estimate()["bound_by"]


def compare(function, target, most=None):
    every, verdicts = list(mutants(function.body, target)), set()
    for n in np.random.default_rng(0).permutation(len(every))[:most]:
        mutant = replace(function, body=every[n][1])
        verdict = refusal(mutant, target, memoize=False)
        assert refusal(mutant, target) == verdict, every[n][0]
        verdicts.add(verdict is None)
        if verdict is None:
            assert_same_times(mutant, target)
    assert verdicts == {False, True}


def test_mutants_of_a_loop(eager):
    compare(k_loop(15, tiles=7, cores=2).parse(), A2)


@slow
@pytest.mark.parametrize(
    ("target", "problem"),
    [
        (tiny(A2, cores=3), (np.int8, 50, 400, 32, (-2, 3))),
        (find_target("xdna2"), (np.int8, 130, 3000, 70, (-2, 3))),
    ],
)
def test_mutants_of_generated_kernels(target, problem, eager):
    compare(matmul(target, *problem), target, most=20)


@pytest.mark.parametrize(
    ("depth", "count"),
    [(2, 15), pytest.param(1, 40, marks=slow), pytest.param(9, 100, marks=slow)],
)
def test_random_loops_with_a_line_that_comes_late(depth, count, eager):
    target = with_fabric(A2, links=tuple(link._replace(depth=depth) for link in A2.fabric.links))
    rng, verdicts = np.random.default_rng(depth), Counter()
    while verdicts.total() < count:
        source = random_program(rng, most_turns=40)
        lines = source.body.splitlines()
        if refusal(source.parse(), target, memoize=False) and rng.random() < 0.8:
            continue
        place = rng.integers(4, len(lines))
        when = rng.choice([f"i != {rng.integers(40)}", f"i % {rng.integers(2, 30)}", "i >= 0"])
        lines[place] = f"    if {when}:\n    {lines[place]}"
        function = type(source)(source.params, "\n".join(lines)).parse()
        verdict = refusal(function, target, memoize=False)
        assert refusal(function, target) == verdict, lines
        verdicts[verdict is None] += 1
    assert len(verdicts) == 2


def test_a_fault_in_one_late_iteration_is_found():
    source = k_loop(200, tiles=30)
    late = source.edit(fence="if turn * 200 + k != 5777:\n    op.fence(lane=M)")
    assert "can start before" in refusal(late.parse(), A2)


def test_a_long_loop_is_not_walked(monkeypatch):
    function = k_loop(300, tiles=40).parse()
    checked = counted(monkeypatch, protocol.Protocol, "_advance", lambda _, s, steps: len(steps))
    timed = counted(monkeypatch, queues._Clocks, "_start")
    assert refusal(function, A2) is None
    skeleton = skeleton_of(decode(function, A2))
    QueueTimes(skeleton)
    assert max(sum(checked), sum(timed)) < skeleton.cores[0].size / 15


@pytest.mark.parametrize(
    ("target", "shape"),
    [
        ("trn2", (4001, 8001, 4001)),
        pytest.param("xdna2", (2001, 4000, 2001), marks=slow),
        pytest.param("ascend-a2", (2001, 8001, 2001), marks=slow),
    ],
)
def test_times_of_generated_kernels(target, shape, eager, monkeypatch):
    dtype = ag.bf16.numpy if target == "trn2" else np.int8
    function, timed = (
        matmul(target, dtype, *shape),
        counted(monkeypatch, queues._Clocks, "_start"),
    )
    QueueTimes(skeleton := skeleton_of(decode(function, find_target(target))))
    quick = len(timed)
    assert_same_times(function, skeleton.program.target)
    assert len(timed) > 3 * quick


def random_index(rng, depth):
    index = Index(int(rng.integers(-9, 9)), {name: int(rng.integers(-3, 4)) for name in "ij"})
    if depth == 0:
        return index
    kind = rng.choice(["*", "//", "%", "min", "max", "<", "=="])
    right = Index(int(rng.integers(1, 7))) if kind in "//%" or rng.random() < 0.8 else index
    term = apply(str(kind), random_index(rng, depth - 1), right)
    return term if rng.random() < 0.6 else term * int(rng.integers(-2, 3)) + index


def test_the_outer_pieces_and_the_inner_indices_fix_an_index():
    rng, ranges = np.random.default_rng(0), {"i": (-8, 15), "j": (0, 4)}
    points = [{"i": i, "j": j} for i, j in itertools.product(range(-8, 16), range(5))]
    for _ in range(300):
        index, known = random_index(rng, rng.integers(1, 4)), {}
        pieces, values = Evaluator(list(outer_keys(index, {"j"}, ranges))), Evaluator([index])
        for at in points:
            value = index.evaluate(at)
            assert known.setdefault((pieces.values({"i": at["i"]}), at["j"]), value) == value, index
            assert values.values(at) == (value,)
        grid = {"i": np.arange(-8, 16)[:, None], "j": np.arange(5)}
        assert evaluate(index, grid, (24, 5)).ravel().tolist() == list(map(index.evaluate, points))
