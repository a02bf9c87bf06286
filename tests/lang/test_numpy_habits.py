"""What works on a NumPy array either works here, or is refused with what to write instead."""

import math

import numpy as np
import pytest
from support import assert_same

import augend as ag

X = np.arange(-6, 6, dtype=np.int8).reshape(3, 4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x ** np.int64(2),
        lambda x: x // np.int8(-3),
        lambda x: x % np.int8(-3),
        lambda x: divmod(x, 4)[1],
        lambda x: (x > 0) < (x > -3),
        lambda x: x.reshape(np.array([2, 6])).transpose(np.array([1, 0])),
    ],
)
def test_accepted(function):
    assert_same(ag.compile(function, X)(X), function(X))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.astype(np.int32), "no astype; use ag.cast"),
        (lambda x: np.clip(x, 0, 5), "no clip; use ag.minimum"),
        (lambda x: x.cumsum(), "no cumsum"),
        (lambda x: round(x), "no round"),
        (lambda x: 2**x, "an exponent must be"),
        (lambda x: x[True], "cannot be True or False"),
        (lambda x: x * 0.5 * 10**400, "does not fit any float"),
        (lambda x: x.reshape(None), "a dimension must be an integer"),
        (lambda x: x.transpose(1.5), "an axis must be an integer"),
    ],
)
def test_refused(function, message):
    line = function.__code__.co_firstlineno
    with pytest.raises(ag.InputError, match=f"test_numpy_habits.py:{line}: .*{message}"):
        ag.compile(function, X)


def test_a_ragged_bias():
    with pytest.raises(ag.InputError, match="the bias does not make an array"):
        ag.matmul(X, X.T, bias=[[1], [2, 3]])


def run_kernel(body):
    """`body` takes a tile and its rows."""

    @ag.kernel
    def kernel(x: ag.Tensor, y: ag.Out):
        for i in ag.tiles(12, 4):
            y[i] = body(x[i] * 2, i)

    y = np.zeros((12, 4), np.float32)
    kernel(np.ones_like(y), y)
    return y


def test_numpy_takes_loop_indices_and_our_types():
    def body(t, i):
        assert t.dtype == np.float32
        counts = np.arange(i.start, i.stop)[:, None] + np.full(4, i.start) + np.minimum(i.start, 5)
        return counts + np.arange(9)[[1, 2, 4, 8]] + t[tuple([0, 1])]  # noqa: C409

    rows = np.arange(12)[:, None]
    assert_same(
        run_kernel(body), rows + rows // 4 * 4 + np.minimum(rows // 4 * 4, 5) + [3, 4, 6, 10]
    )


def picks_by_a_list(t, i):
    rows = [0, 1]
    return t[rows]


def assigns_by_a_mask(t, i):
    t[t > 0] = 0.0


def writes_to_numpy(t, i):
    np.zeros((4, 4))[0] = t[0]


def writes_to_a_tile(t, i):
    ag.zeros((4, 4))[0] = t[0]


def takes_the_larger(t, i):
    return max(t, 0)


def takes_a_view(t, i):
    return t.view(np.int32)


def calls_math(t, i):
    return math.exp(t[0, 0])


def converts(t, i):
    return np.float16(t)


def loads(t, i):
    return ag.load(t)


def names_a_dim(t, i):
    return ag.sum(t, dim=1)


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (lambda t, i: np.exp(t), "use ag.exp"),
        (lambda t, i: np.where(t > 0, t, 0), "use ag.where"),
        (lambda t, i: t.max(axis=1), "use ag.max"),
        (lambda t, i: np.add.reduce(t), "use ag.sum"),
        (lambda t, i: np.einsum("ij,kj->ik", t, t), "use ag.drain.ag.mma"),
        (lambda t, i: np.zeros_like(t), "use ag.zeros"),
        (lambda t, i: np.add(t, t, out=t), "takes no out="),
        (lambda t, i: t.to(ag.f16), "use ag.cast"),
        (lambda t, i: ag.float16, "use ag.f16"),
        (lambda t, i: ag.program_id(0), "ag.parallel"),
        (lambda t, i: ag.max(t, 0.0), "use ag.maximum"),
        (lambda t, i: 0 < t < 1, "write &"),
        (lambda t, i: i * 4, "compute with .start"),
        (lambda t, i: t.size(1), "use x.shape"),
        (lambda t, i: ag.acc((4, 4), ag.f32).T, "ag.drain"),
        (picks_by_a_list, "ag.gather"),
        (assigns_by_a_mask, "ag.where"),
        (writes_to_numpy, "use ag.scratch"),
        (writes_to_a_tile, "use ag.scratch"),
        (takes_the_larger, "use ag.maximum"),
        (takes_a_view, "use ag.bitcast"),
        (calls_math, "use ag.exp"),
        (converts, "use ag.cast"),
        (loads, "use a subscript"),
        (names_a_dim, r"the call is ag.sum\(x, axis=None.*for dim= use axis="),
    ],
)
def test_a_kernel_is_told_what_to_write(body, advice):
    with pytest.raises(ag.KernelError, match=f"test_numpy_habits.py:.*{advice}"):
        run_kernel(body)
