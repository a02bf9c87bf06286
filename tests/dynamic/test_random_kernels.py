"""Seeded random kernels whose loops follow a dimension or an array, against plain Python."""

import os
import runpy

import numpy as np
import pytest
from dynamic.comparing import assert_passes_agree
from lang import plain
from lang.test_random_kernels import SIDE, Writer
from support import PATHS, assert_same, edgy

import augend as ag

COUNT = int(os.environ.get("AUGEND_RANDOM_KERNELS", "16"))


class DynamicWriter(Writer):
    """`at` has up to 6 entries, and `ends` has 3. Their values are from 0 to 5."""

    def limits(self):
        own = ["len(at)", "1, len(at)", "len(at) // 2", "ends[0]", "ends[1], ends[2]"]
        return self.random.choice([*own, super().limits()])

    def start(self, room):
        return self.random.choice([*[super().start(room)] * 4, "ends[1]", "len(at)"])

    def source(self):
        text = super().source().replace("w, c, y", "w, c, at, ends, y")
        return text.replace("):\n", f"):\n    assert len(x) >= {SIDE}\n", 1)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, COUNT))]
)
def test_random_kernel(seed, tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text(DynamicWriter(seed).source())
    print(path.read_text())
    kernel, rng = runpy.run_path(path)["kernel"], np.random.default_rng(seed)
    c, side = edgy(rng, (SIDE, SIDE), np.int8), (ag.Dim("side"),) * 2
    x, w, y = (ag.Spec(side, dtype) for dtype in (ag.i8, ag.u8, ag.i32))
    steering = ag.Spec((ag.Dim("count", max=6),), ag.i8), np.zeros(3, np.int8)
    target = PATHS[seed % len(PATHS)]
    program = ag.compile(kernel, x, w, ag.const(c), *steering, y, y, target=target)
    for count, size in (0, SIDE), (1, SIDE + 1), (6, SIDE + 7):
        x, w, y, z = (edgy(rng, (size, size), t) for t in (np.int8, np.uint8, np.int8, np.int8))
        at, ends = np.zeros(count, np.int8), rng.integers(0, min(count + 1, 6), 3, np.int8)
        inputs = x, w, at, ends, y.astype(np.int32), z.astype(np.int32)
        expected = plain.run(kernel, x, w, c, at, ends, y, z)[5:]
        for actual, wanted in zip(program(*map(np.copy, inputs)), expected, strict=True):
            assert_same(actual, wanted)
    if seed % 3 == 0:
        assert_passes_agree(program, inputs)
