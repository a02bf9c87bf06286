"""Steps for the operators that sample, sort, scatter or recur."""

from math import prod

import numpy as np
from differential.onnx_graph import ABSENT, need
from differential.onnx_steps import step


def _is_plain(x):
    return x.rank and x.dtype not in (np.int8, np.int16)


@step(2)
def trigonometry(g):
    x = g.pick("f", lambda x: x.largest < 8)
    if g.chance(0.3):
        x = g.add("Clip", x, g.constant(-0.75, x.dtype), g.constant(0.75, x.dtype))
        g.add(g.choose("Asin", "Acos", "Atanh", "Tan"), x, gain=3, rounds=True)
        return
    operator = g.choose("Sin", "Cos", "Atan", "Asinh", "Sinh", "Cosh")
    g.add(operator, x, gain=np.cosh(x.largest) if operator in ("Sinh", "Cosh") else 1, rounds=True)


@step(3)
def resize(g):
    """Each scale gives a whole size, for which all implementations take the same coordinates."""
    x = g.pick("f", lambda x: x.rank in (2, 4) and 0 < x.array.size < 200)
    factors = [g.choose(1, 2, 2, 4, 2 if n % 2 else 0.5) for n in x.shape[-2:]]
    scales = [1] * (x.rank - 2) + factors
    limits = [g.constant(scales, np.float32)]
    if not g.is_dynamic and g.chance(0.4):
        limits = [ABSENT, g.constant(np.multiply(scales, x.shape))]
    mode = g.choose("nearest", "nearest", "linear", "linear", "cubic")
    ways = ["half_pixel", "asymmetric", *["align_corners"] * (mode != "nearest")]
    rules = {
        "coordinate_transformation_mode": g.choose(*ways),
        "nearest_mode": g.choose("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    }
    # It returns its input if the shape stays, and goes wrong in f16.
    g.suits_onnx_runtime &= x.dtype is np.float32
    g.add("Resize", x, ABSENT, *limits, mode=mode, gain=2, rounds=mode != "nearest", **rules)


@step(1)
def grid_sample(g):
    x = g.pick("f", lambda x: x.rank == 4 and 0 < x.array.size < 300 and min(x.shape[2:]) > 1)
    places = g.values((x.shape[0], g.choose(1, 3), g.choose(2, 5), 2), x.dtype) / 2
    rules = {"padding_mode": g.choose("zeros", "border"), "align_corners": g.choose(0, 1)}
    g.add("GridSample", x, g.input(places, x.dtype), rounds=True, **rules)


@step(2)
def transposed_convolution(g):
    x = g.pick("f", lambda x: x.rank in (3, 4) and 0 < x.array.size < 200 and x.dtype != np.float64)
    sizes, strides = ([g.choose(1, 2, 3) for _ in x.shape[2:]] for _ in range(2))
    w = g.fresh((x.shape[1], g.choose(1, 2, 5), *sizes), x.dtype)
    pads = [int(g.rng.integers((size + 1) // 2)) for size in sizes * 2]
    g.add("ConvTranspose", x, w, strides=strides, pads=pads, gain=3 * w.array.size)


@step(2)
def einsum(g):
    x = g.pick("f", lambda x: 1 <= x.rank <= 4)
    sizes = dict(zip("abcd", x.shape, strict=False)) | {"e": g.size()}
    left = "abcd"[: x.rank]
    right = "".join(c for c in g.rng.permutation(list(sizes)) if g.chance(0.6))
    result = "".join(c for c in g.rng.permutation(sorted({*left, *right})) if g.chance(0.6))
    need(right)
    w = g.fresh([sizes[c] for c in right], x.dtype)
    terms = prod(n for c, n in sizes.items() if c not in result and c in left + right)
    g.suits_onnx_runtime &= bool(x.array.size and w.array.size)
    g.add("Einsum", x, w, equation=f"{left},{right}->{result}", gain=3 * terms, rounds=True)


@step(2)
def top_k(g):
    x = g.pick("fi", _is_plain)
    axis = g.axis(x)
    need(x.array.size)
    count = g.constant([g.rng.integers(1, x.shape[axis] + 1)])
    options = {"axis": axis, "largest": g.choose(0, 1)}
    g.add("TopK", x, count, count=2, dtype=[x.dtype, np.int64], gain=None, **options)


def _places(g, values):
    return g.choose(g.constant, g.input)(values, np.int64)


@step(3)
def scatter(g):
    """Places repeat only under a reduction, since ONNX does not say which update wins."""
    x = g.pick("fi", lambda x: x.rank and x.array.size)
    reduction = g.choose("none", "add", "max", "min")
    axis = g.axis(x) % x.rank if g.chance(0.5) else None
    size = x.shape[axis or 0]
    rows = g.rng.integers(-size, size, g.size())
    rows = g.rng.permutation(size)[: len(rows)] if reduction == "none" else rows
    options = {"reduction": reduction, "gain": len(rows) + 1}
    if axis is None:
        updates = g.fresh((len(rows), *x.shape[1:]), x.dtype)
        g.add("ScatterND", x, _places(g, rows[:, None]), updates, **options)
        return
    shape = (*x.shape[:axis], len(rows), *x.shape[axis + 1 :])
    places = np.broadcast_to(rows.reshape(-1, *[1] * (x.rank - axis - 1)), shape)
    g.add("ScatterElements", x, _places(g, places), g.fresh(shape, x.dtype), axis=axis, **options)


@step(1)
def one_hot(g):
    x = g.pick("i", lambda x: x.dtype is np.int64 and x.rank < 4)
    depth = g.choose(1, 3, 17)
    places = g.add("Mod", x, g.constant(depth))
    values, axis = g.constant([-1, 2], np.float32), g.choose(0, -1)
    g.add("OneHot", places, g.constant(depth), values, axis=axis, dtype=np.float32)


@step(1)
def reverse_sequence(g):
    x = g.pick(where=lambda x: x.rank > 1 and x.array.size)
    time = g.choose(0, 1)
    lengths = _places(g, g.rng.integers(1, x.shape[time] + 1, x.shape[1 - time]))
    g.add("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


@step(3)
def recurrent(g):
    """With small weights, so that errors do not grow from step to step."""
    x = g.pick("f", lambda x: x.rank == 3 and x.array.size and x.largest < 30)
    need(x.dtype is np.float32)
    operator, gates = g.choose(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    size = g.choose(1, 3, 17)
    shapes = (1, gates * size, x.shape[2]), (1, gates * size, size), (1, 2 * gates * size)
    weights = (g.constant(g.values(s, x.dtype) / (4 * s[-1]), x.dtype) for s in shapes)
    start = [ABSENT, g.fresh((1, x.shape[1], size), x.dtype)] * g.choose(0, 1)
    options = {"linear_before_reset": g.choose(0, 1)} if operator == "GRU" else {}
    g.add(operator, x, *weights, *start, hidden_size=size, count=2, gain=4, rounds=True, **options)
