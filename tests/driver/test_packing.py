"""Threads share the packing of a program's weights."""

import numpy as np
import pytest
from support import assert_same

import augend as ag
from augend.driver import compiled
from augend.runtime import entry

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("backwards", [False, True])
def test_chains_of_steps_may_run_in_any_order(backwards, monkeypatch):
    """A zero point's correction is made from the packed weights, in a later step."""
    seen, real = [], compiled.set_up

    def set_up(*given):
        seen.extend(given[-1])
        real(*given[:-1], given[-1][::-1] if backwards else given[-1])

    monkeypatch.setattr(compiled, "set_up", set_up)
    monkeypatch.setattr(entry, "_WORTH_THREADS_BYTES", 0)
    x = RANDOM.integers(0, 256, (128, 256), np.uint8)
    weights = list(RANDOM.integers(-9, 10, (3, 256, 256), np.int8))

    def layers(x):
        return tuple(ag.matmul(x, w, zero_points=(7, 0)) for w in weights)

    for result, w in zip(ag.compile(layers, x, threads=2)(x), weights, strict=True):
        assert_same(result, (x.astype(np.int32) - 7) @ w)
    assert len(seen) == len(weights)
    assert all(len(chain) > 1 and chain == sorted(chain) for chain in seen)
