"""Weights of under a byte stay that narrow in a user's kernel."""

import numpy as np
import pytest

import augend as ag

NPUS = "ascend-a2", "xdna2", "trn2", "etsoc1"


@ag.kernel
def nibbles(x, w, y: ag.Out):
    """A byte of `w` has a weight for each half of the terms."""
    half = w.shape[0]
    for i, j in ag.parallel(ag.tiles(y.shape[0], 32), ag.tiles(y.shape[1], 64)):
        acc = ag.acc((32, 64), ag.i32)
        for p in ag.tiles(half, 128):
            acc = ag.mma(acc, x[i, :half][:, p], ag.cast(w[p, j] & 15, ag.i8))
            acc = ag.mma(acc, x[i, half:][:, p], ag.cast(w[p, j] >> 4, ag.i8))
        y[i, j] = ag.drain(acc)


def nibble_case(rows, half, width):
    rng = np.random.default_rng(0)
    x = rng.integers(-128, 128, (rows, 2 * half), np.int8)
    w = rng.integers(0, 256, (half, width), np.uint8)
    exact = x.astype(np.int64) @ np.concatenate([w & 15, w >> 4])
    return x, w, np.zeros(exact.shape, np.int32), exact


def used_bytes(program):
    return {each["name"]: each["used_bytes"] for each in program.report.to_dict()["memories"]}


def test_nibbles_are_not_unpacked_ahead_of_their_use():
    x, w, y, exact = nibble_case(64, 512, 1024)
    program = ag.compile(nibbles, x, ag.const(w), y, threads=1)
    program(x, y)
    np.testing.assert_array_equal(y, exact)
    memories = used_bytes(program)
    assert memories.pop("packed") <= w.nbytes
    assert sum(memories.values()) < w.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("target", NPUS)
def test_an_npu_unpacks_nibbles_on_the_chip(target, tmp_path):
    x, w, y, exact = nibble_case(32, 128, 128)
    program = ag.compile(nibbles, x, ag.const(w), y, target=target)
    program.simulate(x, y)
    np.testing.assert_array_equal(y, exact)
    program.export(tmp_path)
    assert sum(file.stat().st_size for file in (tmp_path / "constants").iterdir()) == w.nbytes
