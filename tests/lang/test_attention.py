"""Attention as the author of an NKI or Triton kernel would first write it."""

import math

import numpy as np
import pytest
from support import NPUS, assert_same, run

import augend as ag

BLOCK = 16


def dot(a, b):
    return ag.drain(ag.mma(ag.acc((len(a), b.shape[1]), ag.f32), a, b))


@ag.kernel
def causal_attention(q: ag.Tensor, k: ag.Tensor, v: ag.Tensor, y: ag.Out):
    tokens, depth = q.shape
    for i in ag.parallel(ag.tiles(tokens, BLOCK)):
        top = ag.full((BLOCK, 1), -math.inf)
        total, sums = ag.zeros((BLOCK, 1)), ag.zeros((BLOCK, depth))
        for j in ag.tiles(i.stop, BLOCK):
            is_seen = i.start + np.arange(BLOCK)[:, None] >= np.arange(j.start, j.stop)
            scores = ag.where(is_seen, dot(q[i], k[j].T) / math.sqrt(depth), -math.inf)
            new_top = ag.maximum(top, ag.max(scores, 1, keepdims=True))
            weights, decay = ag.exp(scores - new_top), ag.exp(top - new_top)
            total = total * decay + ag.sum(weights, 1, keepdims=True)
            sums, top = sums * decay + dot(ag.cast(weights, v.dtype), v[j]), new_top
        y[i] = sums / total


@ag.kernel
def append(key: ag.Tensor, position: ag.Tensor, cache: ag.Out):
    cache[...] = ag.where(ag.arange(len(cache))[:, None] == position, key, cache)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", *NPUS])
def test_an_online_softmax(target):
    dtype = ag.f16 if target == "etsoc1" else ag.bf16
    arrays = [*np.random.default_rng(0).normal(size=(3, 48, 16)).astype(dtype.numpy)]
    q, k, v = (x.astype(np.float64) for x in arrays)
    weights = np.tril(np.exp(q @ k.T / 4))
    arrays.append(np.zeros(q.shape, np.float32))
    y = run(ag.compile(causal_attention, *arrays, target=target), *arrays)
    # Each weight is rounded to bf16 before it meets the values.
    expected = weights @ v / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(y, expected, rtol=0, atol=2**-8 * abs(v).max())


@pytest.mark.slow
@pytest.mark.parametrize("target", NPUS)
def test_a_cache_is_appended_to_by_a_mask(target):
    arrays = np.arange(8, dtype=np.float32), np.int32([3]), np.ones((6, 8), np.float32)
    cache = run(ag.compile(append, *arrays, target=target), *arrays)
    assert_same(cache, np.insert(np.ones((5, 8)), 3, arrays[0], 0))
