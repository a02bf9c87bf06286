"""Kernels that write ones to a cache, at places that may be bad."""

import numpy as np

import augend as ag
from kernels.offset_cases import whole

TABLE = np.int32([[4, 1], [2, 5], [3, 0]])


@ag.kernel
def row(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    cache[at[0]] = 1


@ag.kernel
def rows(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    cache[at[0] : at[0] + 3] = 1


@ag.kernel
def only_place(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    cache[at[0] : at[0] + 6] = 1


@ag.kernel
def only_row(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    cache[2:3][at[0]] = 1


@ag.kernel
def two_axes(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    cache[at[0], :, at[1]] = 1


@ag.kernel
def each_head(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    for h in ag.parallel(range(6)):
        cache[h, at[h]] = 1


@ag.kernel
def slots(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    cache[at] = 1


@ag.kernel
def atomic(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    for n in ag.parallel(range(len(at))):
        ag.store(cache[at[n]], 1 - cache[at[n]], atomic=True)


@ag.kernel
def asserted(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    assert int(at[0]) < 4
    cache[at[0]] = 1


@ag.kernel
def paged(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    cache[table[at[0], 1] % 4] = 1


@ag.kernel
def gathered(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    cache[table.reshape(6)[at]] = 1


@ag.kernel
def gathered_rows(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    cache[table[at]] = 1


@ag.kernel
def chased(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    for h in ag.parallel(range(2)):
        p = at[0]
        for _ in range(2):
            p = table[p, 1]
        cache[p, h] = 1


@ag.kernel
def narrowed(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    cache[ag.cast(at, ag.i8)] = 1


@ag.kernel
def doubled(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    cache[at * 2] = 1


@ag.kernel
def shifted(table: ag.Tensor, at: ag.Tensor, cache: ag.Out) -> None:
    cache[at << 2] = 1


S, i32, i64 = np.s_, np.int32, np.int64
# A kernel, good places, what it writes for those, and bad places.
BAD = {
    "a row": (row, i32([5]), 5, [[-1], [6], [2**31 - 1], [-(2**31)]]),
    "a row of i64": (row, i64([0]), 0, [[2**32], [2 - 2**32]]),
    "a slice": (rows, i32([3]), S[3:], [[4], [-1]]),
    "a slice with one place": (only_place, i32([0]), S[:], [[1]]),
    "an axis of one row": (only_row, i32([0]), 2, [[1]]),
    "two axes": (two_axes, i32([1, 7]), S[1, :, 7], [[1, 8], [6, 0]]),
    "each head": (each_head, i32([1] * 6), S[:, 1], [[2, -1, 3, 12, 2, 2]]),
    "an array of slots": (slots, i32([4, 0]), [4, 0], [[6, -1]]),
    "an atomic add": (atomic, i32([4, 0]), [4, 0], [[6, -1]]),
    "a failed assertion": (asserted, i32([3]), 3, [[4]]),
    "read at a bad offset": (paged, i32([1]), 1, [[3], [-1]]),
    "gathered": (gathered, i32([0, 3]), [4, 5], [[6, -1]]),
    "gathered rows": (gathered_rows, i32([0, 2]), [4, 1, 3, 0], [[3, -1]]),
    "carried by a loop": (chased, i32([2]), 1, [[3]]),
    "narrowed": (narrowed, i32([1, 2]), [1, 2], [[257, 258]]),
    "rounded": (narrowed, np.float32([1, 2]), [1, 2], [[np.nan, 258]]),
    "overflowed": (doubled, i32([1, 2]), [2, 4], [[-(2**31), 1 - 2**31]]),
    "overflowed in i64": (shifted, i64([0, 1]), [0, 4], [[2**62, 2**62 + 1]]),
}


def launches(case):
    """The kernel, and for its good places and then the bad ones, the arguments and the cache."""
    kernel, good, written, bad = BAD[case]
    cache = whole((6, 2, 8)) * 2
    filled = cache.copy()
    filled[written] = 1
    pairs = [(good, filled), *((np.array(at, good.dtype), cache) for at in bad)]
    return kernel, [([TABLE, at, cache.copy()], expected) for at, expected in pairs]
