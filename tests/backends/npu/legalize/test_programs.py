"""Random integer expressions, whose operands lie in every way, through the whole pipeline."""

import os

import numpy as np
import pytest
from backends.npu.legalize.lowering import CHIPS
from support import assert_same, run, wide_rescale

import augend as ag

COUNT = int(os.environ.get("AUGEND_RANDOM_KERNELS", "4"))


class Exact:
    """The same calls as `ag`'s, on NumPy's i64."""

    maximum, minimum, where, sum, max, min = (
        np.maximum,
        np.minimum,
        np.where,
        np.sum,
        np.max,
        np.min,
    )

    @staticmethod
    def cast(x, dtype, saturate=False):
        info = np.iinfo(dtype)
        return np.clip(np.asarray(x, np.int64), info.min, info.max)

    @staticmethod
    def gather(table, indices):
        return table.astype(np.int64).take(indices)

    @staticmethod
    def rescale(x, multiplier, shift, rounding):
        return wide_rescale(x, multiplier, shift, rounding=rounding).astype(np.int64)


def case(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    m, n = pick(1, 7, 130, 300), pick(1, 5, 33, 200, 700)
    layouts = [
        ((m, n), lambda x: x),
        ((n, m), lambda x: x.T),
        ((m, 2 * n), lambda x: x[:, 1::2]),
        ((m + 3, n + 2), lambda x: x[3:, 1:-1]),
        ((n,), lambda x: x),
        ((m, 1), lambda x: x),
        ((1, 1), lambda x: x),
    ]
    shapes, views = zip(layouts[rng.integers(4)], pick(*layouts), pick(*layouts), strict=True)
    types = [pick(np.int8, np.uint8, np.int16, np.uint16) for _ in shapes]
    inputs = [
        rng.integers(np.iinfo(t).min, np.iinfo(t).max, shape, t, endpoint=True)
        for shape, t in zip(shapes, types, strict=True)
    ]
    table = rng.integers(-128, 128, 64, np.int8)
    scaling = rng.integers(1 << 30, 1 << 31, n, np.int32), rng.integers(33, 42, n, np.int32)
    rounding, axis = pick("single", "double"), pick(0, 1)
    steps = [
        lambda xp, x, y: x + y,
        lambda xp, x, y: y - x,
        lambda xp, x, y: (x >> 6) * (y >> 4),
        lambda xp, x, y: xp.maximum(x, y) // 7,
        lambda xp, x, y: xp.where(y > 3, x, y * 2),
        lambda xp, x, y: xp.where((x < y) | (y > 100), 5, x ^ y),
        lambda xp, x, y: x + xp.cast(xp.gather(table, y & 63), np.int32),
        lambda xp, x, y: x - xp.max(x + y, axis=axis, keepdims=True),
        lambda xp, x, y: xp.cast(xp.rescale(x + y, *scaling, rounding=rounding), np.int32),
    ]
    first, second = pick(*steps), pick(*steps)
    last = pick(
        lambda xp, x: xp.cast(x, np.int8, saturate=True),
        lambda xp, x: xp.cast(x, np.uint16, saturate=True).T,
        lambda xp, x: x > 9,
        lambda xp, x: xp.cast(xp.sum(x >> 9, axis=axis), np.int32, saturate=True),
        lambda xp, x: xp.min(x, axis=axis),
    )

    def program(xp, *arrays):
        a, b, c = (xp.cast(view(x), np.int32) for view, x in zip(views, arrays, strict=True))
        return last(xp, second(xp, first(xp, a, b) >> 2, c))

    return program, inputs


@pytest.mark.slow
@pytest.mark.parametrize("target", CHIPS)
@pytest.mark.parametrize("seed", range(COUNT))
def test_random_expressions(target, seed):
    program, inputs = case(seed * len(CHIPS) + CHIPS.index(target))
    compiled = ag.compile(lambda a, b, c: program(ag, a, b, c), *inputs, target=target)
    assert_same(run(compiled, *inputs), program(Exact, *inputs))


@pytest.mark.parametrize("target", ["ascend-a2", "xdna2", "etsoc1"])
def test_a_check_runs_even_if_its_limits_decide_the_result(target):
    x = np.ones((2, 8), np.int32)
    program = ag.compile(lambda x: ag.sum(ag.cast(x, ag.i8), axis=1) > 5000, x, target=target)
    assert not run(program, x).any()
    with pytest.raises(ag.AccumulatorOverflowError, match="does not fit i8"):
        run(program, x * 1000)


def test_a_check_of_i64_runs_though_nothing_needs_its_value():
    x = np.full(3, 1 << 20, np.int64)
    program = ag.compile(lambda x: (x * x) & 0, x, target="ascend-a5")
    assert not run(program, x).any()
    with pytest.raises(ag.AccumulatorOverflowError, match="does not fit i64"):
        run(program, x << 20)
