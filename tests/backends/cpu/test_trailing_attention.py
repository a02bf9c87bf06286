"""The kernel of a decoder's attention, and the stores in place that feed it."""

import numpy as np
import pytest
from support import run_everywhere

import augend as ag
from augend.frontends.decoding import Step
from augend.ir import Builder
from augend.lang.composites import trailing_attention
from augend.lang.trace import Trace


def in_float64(q, k, v, scale):
    k, v = (np.repeat(x.astype(np.float64), len(q) // len(x), 0) for x in (k, v))
    tokens, keys = q.shape[1], k.shape[1]
    seen = np.tri(tokens, keys, keys - tokens, dtype=bool)
    scores = np.where(seen, q @ k.transpose(0, 2, 1) * scale, -np.inf)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True) @ v


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", "trn2"])
def test_fixed_sizes_with_scores_that_would_overflow(target):
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal(s, np.float32) for s in ((6, 35, 8), (2, 270, 8), (2, 270, 5)))
    program = ag.compile(lambda *x: trailing_attention(*x, 10.0), q, k, v, target=target)
    y = program(q, k, v) if target == "cpu" else program.simulate(q, k, v).outputs[0]
    np.testing.assert_allclose(y, in_float64(q, k, v, 10.0), atol=1e-4)


def test_a_graph_updates_a_cache_in_place():
    table = np.arange(12, dtype=np.float32).reshape(6, 1, 2)
    with Trace(builder := Builder("step", "graph")).active():
        step = Step(builder, 5)
        so_far = step.appended("cache", ag.gather(table, step.ids))
        graph = step.finish(step.last_rows(so_far[0, step.past :]) + so_far[0, 0])
    ids, cache = np.int32([4, 1]), np.full((1, 5, 2), 100, np.float32)
    arrays = ids, np.zeros(2, np.int32), cache, np.zeros((1, 2), np.float32)
    cache, logits = run_everywhere(ag.compile(graph, *arrays), *arrays)
    assert cache[0].tolist() == [[100, 100], [100, 100], [8, 9], [2, 3], [100, 100]]
    assert logits.tolist() == [[102, 103]]
