"""Kernels that take loop limits and subscripts from arrays, against the same source in NumPy."""

import contextlib
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dynamic.comparing import assert_passes_agree
from lang import plain

import augend as ag

RNG = np.random.default_rng(0)
X = RNG.integers(-128, 128, (12, 20), np.int8)
CASES = []


def kernel(function):
    function.__annotations__["y"] = ag.Out
    return ag.kernel(function)


def case(*integers, dtype=np.int32, quick=False):
    def register(function):
        made, marks = kernel(function), [] if quick else [pytest.mark.slow]
        CASES.append(
            pytest.param(made, np.array(integers, dtype), id=function.__name__, marks=marks)
        )
        return made

    return register


def compiled(made, at, is_fixed=False, **options):
    rows, count = (12, len(at)) if is_fixed else (ag.Dim("rows"), ag.Dim("count"))
    shapes = ((rows, 20), ag.i8), ((count,), at.dtype), ((rows, 20), ag.i32)
    return ag.compile(made, *(ag.Spec(*pair) for pair in shapes), **options)


@case(11, 0, 3, 3, dtype=np.int64)
def rows(x, at, y):
    for i in ag.parallel(range(len(at))):
        y[i] = x[at[i]]


@case(11, 0, 3, dtype=np.uint8)
def gathered(x, at, y):
    assert len(at) <= len(y)
    y[: len(at)] = x[at] + x[at[::-1]]


@case(5, 0, 5, 2, 5)
def scattered(x, at, y):
    for i, j in ag.parallel(range(len(at)), ag.tiles(20, 8)):
        y[at[i], j] += x[i, j]


@case(0, 3, 3, 4, 12)
def ragged_rows(x, at, y):
    for s in ag.parallel(range(len(at) - 1)):
        start, stop = at[s], at[s + 1]
        y[start:stop] = x[start:stop] + s
        for t in ag.tiles(stop - start, 2):
            y[start:stop][t] += x[t]


@case(0, 6, 0, 6)
def overlapping_ranges(x, at, y):
    for s in ag.parallel(range(len(at) - 1)):
        for row in range(at[s], at[s + 1]):
            y[row] += s + 1


@case(3, 0, 5, 1, quick=True)
def running_offset(x, at, y):
    start = 0
    for s in range(len(at)):
        n = int(at[s])
        if n == 0:
            continue
        y[s, :n] = x[start : start + n, 0]
        start += n


@case(7, 0, 12, 1, dtype=np.int16)
def products_of_any_depth(x, at, y):
    for s in ag.parallel(range(len(at))):
        acc = ag.acc((1, 20), ag.i32, init=s)
        for p in ag.tiles(at[s], 5):
            acc = ag.mma(acc, x[p, :1].T, x[p])
        y[s : s + 1] = ag.drain(acc)


@case(2, 9)
def outside_any_loop(x, at, y):
    part = x[at[0] : at[1]]
    y[at[0] : at[1]] = ag.mma(ag.acc((len(part), 20), ag.i32), part[:, :4], x[at[0] : at[0] + 4])
    y[0] = x[max(at[0], at[1]) // 2] + min(at[1], 4)


@case(4)
def counter_in_an_output(x, at, y):
    y[0, 0] = at[0]
    for _ in range(3):
        n = y[0, 0]
        y[0, 0] = n + 1
        y[n] = x[n]
        y[y[0, 0], 1] = n
    y[1, 0], y[1, 1] = y[4, 1], y[1, 0]


@case(5)
def limited_scratch(x, at, y):
    n = min(at[0], len(x))
    kept = ag.scratch((n, 20), ag.i32)
    kept[...] = x[:n]
    y[:n] = kept[::-1] * n + ag.arange(n)[:, None]


@case(3, 2, 0, 1)
def chained(x, at, y):
    place = at[0]
    for i in range(len(at)):
        y[i] = x[place]
        place = at[place]


@pytest.mark.parametrize("is_fixed", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("made", "at"), CASES)
def test_like_numpy(made, at, is_fixed):
    program, y = compiled(made, at, is_fixed, threads=2), np.ones(X.shape, np.int32)
    np.testing.assert_array_equal(program(X, at, y.copy()), plain.run(made, X, at, y)[2])
    assert_passes_agree(program, (X, at, y))


def failure(program, *at, dtype=np.int32):
    with pytest.raises(ag.InputError) as caught:
        program(X, np.array(at, dtype), np.zeros(X.shape, np.int32))
    return str(caught.value)


def test_a_bad_subscript_names_its_line_and_spoils_nothing():
    program = compiled(rows, np.int64([0]))
    for bad in (-1, 12, 2**31, 2**32 + 1, 2**63 - 1, -(2**63)):
        for each in (program, pickle.loads(pickle.dumps(program))):
            message = failure(each, 0, bad, dtype=np.int64)
            assert "is outside" in message
            assert "test_runtime_integers.py" in message
            assert "y[i] = x[at[i]]" in message
    assert "axis 0 is outside 0 to rows - 1" in failure(program, -1, dtype=np.int64)
    assert (program(X, np.int64([5]), np.zeros(X.shape, np.int32))[0] == X[5]).all()


def test_bad_slices_and_limits():
    program = compiled(ragged_rows, np.int32([0]))
    for offsets in [(0, 13), (-1, 3), (4, 2), (10, 14), (-(2**31), 2**31 - 1), (0, 6, 0, 6)]:
        assert "slice is outside" in failure(program, *offsets)
    program = compiled(products_of_any_depth, np.int32([0]))
    assert "slice is outside" in failure(program, 2**31 - 1)
    assert not program(X, np.int32([-5]), np.ones(X.shape, np.int32))[0].any()


def test_assertions_are_tested_as_the_kernel_runs():
    @kernel
    def picky(x, at, y):
        for i in range(len(at)):
            assert at[i] % 2 == 0, "an odd entry"
            assert i != 3
            if int(at[i]) > 100:
                raise ValueError("a large entry")
        y[...] = x

    program = compiled(picky, np.int32([0]))
    assert (program(X, np.int32([2, -4]), np.zeros(X.shape, np.int32)) == X).all()
    assert "this assertion fails: an odd entry" in failure(program, 2, 3)
    assert "a large entry" in failure(program, 102)
    assert "this assertion fails: i != 3" in failure(program, 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("made", "loop"),
    [
        (rows, "for i in op.parallel("),
        (ragged_rows, "for s in op.parallel("),
        (scattered, "for j in op.parallel(range(3)):"),
        (scattered, "for i in range("),
        (overlapping_ranges, "for s in range("),
    ],
)
@pytest.mark.slow
def test_only_steps_that_cannot_meet_stay_parallel(made, loop):
    assert loop in compiled(made, np.int32([0])).ir("tile")


@kernel
def one_place(x, at, y):
    for i in ag.parallel(range(len(at))):
        y[0] = x[at[i]]


@kernel
def neighbours(x, at, y):
    for i in ag.parallel(range(len(y))):
        y[i] = y[i + 1]


@kernel
def every_other(x, at, y):
    for i in ag.parallel(range(3)):
        y[i::2] = i


@kernel
def unequal(x, at, y):
    for i in ag.tiles(len(x), 4):
        y[i, 0] = at[i]


@kernel
def unlimited(x, at, y):
    y[0] = ag.sum(ag.scratch(at[0], ag.i8))


@kernel
def searching(x, at, y):
    for i in range(len(at)):
        if int(at[i]) == 0:
            break
        y[i] = 1


@kernel
def fraction(x, at, y):
    y[0] = x[at[0] / 2]


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (one_place, "may touch the same elements"),
        (neighbours, "may touch the same elements"),
        (every_other, "may touch the same elements"),
        (unequal, "need the same ag.Dim"),
        (unlimited, r"take n = min\(n, limit\) first"),
        (searching, "`break` cannot depend on"),
        (fraction, "one element of an integer array"),
    ],
)
def test_refusals(made, message):
    with pytest.raises(ag.KernelError, match=message):
        compiled(made, np.int32([0]))


def test_other_types_and_targets():
    with pytest.raises(ag.AugendError, match="uint64"):
        rows(X, np.uint64([2**63]), np.zeros(X.shape, np.int32))
    with pytest.raises(ag.UnsupportedError, match=r"(?s)subscript from an array.*x\[at\[i\]\]"):
        compiled(rows, np.int32([0, 1]), is_fixed=True, target="xdna2")


@pytest.mark.slow
def test_a_subscript_that_another_thread_keeps_changing():
    x, y = np.tile(X, (80, 1)), np.zeros((960, 20), np.int32)
    at, done = np.zeros(960, np.int64), threading.Event()
    program = compiled(rows, at, threads=2)

    def meddle():
        values = np.broadcast_to(np.int64([[1 << 30], [3]] * 50), (100, 960))
        everywhere = np.lib.stride_tricks.as_strided(at, values.shape, (0, 8))
        while not done.is_set():
            everywhere[...] = values

    with ThreadPoolExecutor(1) as pool:
        pool.submit(meddle)
        try:
            for _ in range(300):
                with contextlib.suppress(ag.InputError):
                    program(x, at, y)
        finally:
            done.set()
    assert all(not row.any() or (row == X[0]).all() or (row == X[3]).all() for row in y)


@pytest.mark.slow
def test_a_huge_limit_ends_at_the_first_failure():
    @kernel
    def copied(x, at, y):
        for i in ag.parallel(range(at[0])):
            y[i] = x[i]

    program = compiled(copied, np.int32([0]), threads=2)
    assert "is outside 0 to rows - 1" in failure(program, 2**31 - 1)
