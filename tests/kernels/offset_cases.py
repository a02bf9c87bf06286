"""Kernels that take offsets from arrays. Each case gives a kernel, its arguments, and NumPy's
values of those that it writes."""

import ml_dtypes
import numpy as np

import augend as ag

RNG = np.random.default_rng


def whole(shape, dtype=np.float32, seed=0):
    return RNG(seed).integers(-9, 10, shape).astype(dtype)


@ag.kernel
def append(key: ag.Tensor, position: ag.Tensor, cache: ag.Out) -> None:
    cache[position[0]] = key


@ag.kernel
def append_rows(keys: ag.Tensor, position: ag.Tensor, cache: ag.Out) -> None:
    p = position[0]
    cache[:, p : p + keys.shape[1]] = keys * 2


@ag.kernel
def read_page(cache: ag.Tensor, position: ag.Tensor, y: ag.Out) -> None:
    y[...] = cache[position[0] : position[0] + len(y)]


@ag.kernel
def columns(key: ag.Tensor, at: ag.Tensor, cache: ag.Out, y: ag.Out) -> None:
    cache[:, at[0]] = key
    y[...] = cache[::-1, at[1] : at[1] + 6 : 2].T


@ag.kernel
def paged_append(new: ag.Tensor, table: ag.Tensor, lengths: ag.Out, cache: ag.Out) -> None:
    for s in ag.parallel(range(len(new))):
        n = lengths[s]
        cache[table[s, n // 4], :, n % 4] = new[s]
        lengths[s] = n + 1


@ag.kernel
def append_and_score(k: ag.Tensor, at: ag.Tensor, cache: ag.Out, scores: ag.Out) -> None:
    for h in ag.parallel(range(len(k))):
        cache[h, at[h]] = k[h]
        recent = cache[h, at[h] - 15 : at[h] + 1]
        scores[h] = ag.mma(ag.acc((len(k), 16), ag.i32), k, recent.T)


@ag.kernel
def histogram(rows: ag.Tensor, ids: ag.Tensor, sums: ag.Out) -> None:
    for n in ag.parallel(range(len(ids))):
        ag.store(sums[ids[n]], rows[n], atomic=True)


@ag.kernel
def best_expert(gates: ag.Tensor, experts: ag.Tensor, ids: ag.Tensor, y: ag.Out) -> None:
    best = ag.argmax(gates)
    y[...] = experts[best][ids] + (gates * 2)[best]


@ag.kernel
def in_tiles(at: ag.Tensor, x: ag.Out) -> None:
    p = at[0]
    x[p + 1 : p + 5] = x[p : p + 4]
    for i in ag.tiles(7, 3):
        x[p + i.start : p + i.stop, :2] += 1


@ag.kernel
def mixed_experts(x: ag.Tensor, w: ag.Tensor, at: ag.Tensor, y: ag.Out) -> None:
    acc = ag.acc((len(x), w.shape[2]), ag.i32)
    for expert in range(2):
        acc = ag.mma(acc, x, w[at[expert]], zero_points=(1, 2))
    y[at[2] : at[2] + len(x)] = acc


@ag.kernel
def to_slots(new: ag.Tensor, slots: ag.Tensor, cache: ag.Out) -> None:
    cache[slots] = new
    cache[slots[0]] = cache[:2]
    cache[slots[1]] += 1
    cache[slots[:1, 0] - 1] = 7


def _append(dtype=np.float32, index=np.int32):
    key, cache = whole(40, dtype), whole((30, 40), dtype, 1)
    expected = cache.copy()
    expected[29] = key
    return append, [key, np.array([29], index), cache], [expected]


def _append_rows(shape=(3, 5, 24), length=20, dtype=np.int32):
    keys, cache = whole(shape, dtype), whole((shape[0], length, shape[2]), dtype, 1)
    expected = cache.copy()
    expected[:, 7 : 7 + shape[1]] = keys * 2
    return append_rows, [keys, np.int32([7]), cache], [expected]


def _read_page(shape=(16, 33), length=50, dtype=np.int8):
    cache = whole((length, shape[1]), dtype)
    arguments = [cache, np.int32([length - shape[0]]), np.zeros(shape, dtype)]
    return read_page, arguments, [cache[-shape[0] :]]


def _columns():
    key, cache = whole(20, np.int16), whole((20, 37), np.int16, 1)
    expected = cache.copy()
    expected[:, 13] = key
    arguments = [key, np.uint8([13, 11]), cache, np.zeros((3, 20), np.int16)]
    return columns, arguments, [expected, expected[::-1, 11:17:2].T]


def _paged_append():
    new, cache = whole((3, 2, 16)), whole((6, 2, 4, 16), seed=1)
    table, lengths = np.int64([[5, 0], [2, 4], [1, 3]]), np.int32([4, 0, 7])
    expected = cache.copy()
    expected[[0, 2, 3], :, [0, 0, 3]] = new
    return paged_append, [new, table, lengths, cache], [lengths + 1, expected]


def _append_and_score():
    k, cache, at = whole((2, 32), np.int8), whole((2, 40, 32), np.int8, 1), np.int32([15, 39])
    expected = cache.copy()
    expected[[0, 1], at] = k
    scores = np.stack(
        [k.astype(np.int64) @ expected[h, p - 15 : p + 1].T for h, p in enumerate(at)]
    )
    return append_and_score, [k, at, cache, np.zeros_like(scores, np.int32)], [expected, scores]


def _histogram():
    rows, sums = whole((6, 10), np.int32), whole((4, 10), np.int32)
    ids = np.int32([2, 0, 2, 2, 3, 0])
    expected = sums.copy()
    np.add.at(expected, ids, rows)
    return histogram, [rows, ids, sums], [expected]


def _best_expert():
    gates, experts, ids = np.float32([1, 7, 3, -2]), whole((4, 9, 8)), np.int32([8, 0, 8])
    return best_expert, [gates, experts, ids, np.zeros((3, 8), np.float32)], [experts[1, ids] + 14]


def _in_tiles():
    x = whole((12, 5))
    expected = x.copy()
    expected[3:7] = x[2:6]
    expected[2:9, :2] += 1
    return in_tiles, [np.int32([2]), x], [expected]


def _mixed_experts():
    x, w, y = whole((5, 40), np.int8), whole((3, 40, 24), np.int8, 1), whole((20, 24), np.int32)
    expected = y.copy()
    expected[11:16] = (x.astype(np.int64) - 1) @ (w[2].astype(np.int64) + w[0] - 4)
    return mixed_experts, [x, w, np.int32([2, 0, 11]), y], [expected]


def _to_slots():
    new, slots, cache = whole((2, 2, 6)), np.int32([[1, 4], [3, 3]]), whole((5, 6), seed=1)
    expected = cache.copy()
    expected[slots] = new
    expected[slots[0]] = expected[:2].copy()
    expected[slots[1]] += 1
    expected[slots[:1, 0] - 1] = 7
    return to_slots, [new, slots, cache], [expected]


CASES = {
    "one row": _append,
    "one row of i64": lambda: _append(np.int64, np.int64),
    "one row of bf16": lambda: _append(ml_dtypes.bfloat16, np.int16),
    "rows of each head": _append_rows,
    "more rows than partitions": lambda: _append_rows((1, 300, 200), 310),
    "a page": _read_page,
    "a page for many cores": lambda: _read_page((520, 130), 600, np.float32),
    "the only page": lambda: _read_page((4, 8), 4),
    "in place, and in ragged tiles": _in_tiles,
    "columns": _columns,
    "a page table": _paged_append,
    "a product of what was just written": _append_and_score,
    "weights at an offset": _mixed_experts,
    "an array of slots": _to_slots,
    "atomic sums": _histogram,
    "offsets that are computed": _best_expert,
}
