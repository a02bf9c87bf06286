"""Every kernel that the CPU's tests run against plain Python, on NPUs."""

import os
import runpy

import numpy as np
import pytest
from lang import plain, test_kernels
from lang.test_random_kernels import SIDE, Writer
from support import ASCENDS, assert_same, edgy, run, run_everywhere

import augend as ag

COUNT = int(os.environ.get("AUGEND_RANDOM_KERNELS", "30"))
INTERLEAVED_SLOTS = 208
"""A seed with two live double buffers whose slots follow different loops."""

NAMES = """with_helpers python_slices branches carried triangle growing_tiles in_place
chained_products rotated the_same_test_twice started_inside atomic interleaved closed_over"""


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ascend-a2", "xdna2", "trn2"])
@pytest.mark.parametrize("name", NAMES.split())
def test_language(name, target):
    function = getattr(test_kernels, name)
    function.__annotations__["y"] = ag.Out
    kernel, rng = ag.kernel(function), np.random.default_rng(0)
    x, w = edgy(rng, (11, 13), np.int8), edgy(rng, (13, 10), np.int8)
    y = edgy(rng, (11, 10), np.int8).astype(np.int32)
    if name in ("in_place", "atomic"):
        with pytest.raises(ag.AccumulatorOverflowError, match="cannot be proved"):
            ag.compile(kernel, x, w, y, target=target)
        return
    program = ag.compile(kernel, x, w, y, target=target)
    assert_same(run_everywhere(program, x, w, y), plain.run(kernel, x, w, y)[2])


@ag.kernel
def atomic_from_zero(x: ag.Tensor, w: ag.Tensor, y: ag.Out):
    y[...] = 0
    test_kernels.atomic(x, w, y)


@pytest.mark.parametrize("target", ["ascend-a2", "xdna2", "trn2"])
def test_an_atomic_sum_that_is_proved(target):
    rng, y = np.random.default_rng(0), np.ones((11, 10), np.int32)
    x, w = edgy(rng, (11, 13), np.int8), edgy(rng, (13, 10), np.int8)
    if target not in ASCENDS:
        with pytest.raises(ag.UnsupportedError, match="cannot add atomically"):
            ag.compile(atomic_from_zero, x, w, y, target=target)
        return
    program = ag.compile(atomic_from_zero, x, w, y, target=target)
    assert_same(run_everywhere(program, x, w, y), x.astype(np.int32) @ w)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "target"),
    [
        *((seed, ASCENDS[seed % 2]) for seed in sorted({*range(COUNT), INTERLEAVED_SLOTS})),
        *((seed, ("xdna2", "trn2")[seed % 2]) for seed in range(COUNT // 2)),
    ],
)
def test_random_kernel(seed, target, tmp_path):
    path = tmp_path / "kernel.py"
    # What an output holds is unknown, and on an NPU every sum must be proved.
    path.write_text(Writer(seed).source().replace("init=", "init=4095 & "))
    print(path.read_text())
    kernel, rng = runpy.run_path(path)["kernel"], np.random.default_rng(seed)
    x, w, c = (edgy(rng, (SIDE, SIDE), dtype) for dtype in (np.int8, np.uint8, np.int8))
    y, z = (edgy(rng, (SIDE, SIDE), np.int8).astype(np.int32) for _ in range(2))
    program = ag.compile(kernel, x, w, ag.const(c), y, z, target=target)
    for actual, expected in zip(
        run(program, x, w, y, z), plain.run(kernel, x, w, c, y, z)[3:], strict=True
    ):
        assert_same(actual, expected)
