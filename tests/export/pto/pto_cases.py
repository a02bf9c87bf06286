"""Programs that meet what is particular to Ascend's instructions."""

import ml_dtypes
import numpy as np
from export.export_cases import _values as values

import augend as ag

I32 = np.iinfo(np.int32)


def _product(dtype, m, k, n, flipped="", **more):
    def product(a, b):
        a, b = (ag.transpose(x) if name in flipped else x for name, x in (("a", a), ("b", b)))
        return ag.matmul(a, b, **more)

    shapes = [(k, m) if "a" in flipped else (m, k), (n, k) if "b" in flipped else (k, n)]
    return lambda: (product, *(values(shape, dtype, seed) for seed, shape in enumerate(shapes)))


def words(shape, seed=0):
    """Of every size, and the extremes."""
    rng = np.random.default_rng(seed)
    made = rng.integers(I32.min, I32.max, shape, np.int32) >> rng.integers(0, 32, shape, np.int32)
    made.flat[:6] = I32.min, I32.max, 0, -1, 1 << 30, -(1 << 15)
    return made


def _rescales():
    multiplier, shift = np.abs(words(61, 1) | 1) - 1, np.arange(2, 63, dtype=np.int8)

    def rescales(x):
        return (
            ag.rescale(x, multiplier, shift, rounding="double", zero_points=(0, -7)),
            ag.rescale(x, multiplier, shift, out_dtype=ag.i32),
            ag.rescale(x, I32.max, 31, out_dtype=ag.i16),
            ag.rescale(x, 1 << 30, 12, out_dtype=ag.i32, zero_points=(0, 9)),
        )

    return rescales, words((40, 61))


def _casts():
    def casts(x, n):
        return (
            *(ag.cast(x * 100, t, saturate=True) for t in (ag.i8, ag.u8, ag.i32, ag.f16)),
            *(ag.cast(x, t) for t in (ag.i16, ag.f16, ag.tf32)),
            *(ag.cast(n, t, saturate=True) for t in (ag.u8, ag.i16, ag.u16)),
            ag.cast(n, ag.f32),
        )

    return casts, values((3, 21), np.float32), words((3, 21))


def _choices():
    def choices(x, y, n):
        return ag.where(x < y, x, y / x), ag.where(n > 3, n // 7, -(n % 5)), abs(n), x != y

    return choices, values((4, 9), np.float32), values(9, np.float32, 1), values((5, 3), np.int8)


def _functions():
    def functions(x):
        return ag.tanh(x), ag.erf(x), ag.log(abs(x)), ag.sqrt(abs(x)), ag.maximum(x, -np.inf) / 3

    return functions, values((2, 11), np.float32)


def _transposes(dtype):
    def transposes(x):
        return ag.transpose(x), ag.maximum(x[:, 70::-3], x[:, :24]), ag.max(ag.transpose(x), 1)

    return lambda: (transposes, values((37, 150), dtype))


def _masks():
    def masks(x, keep, n):
        scores = ag.where(keep & (n != 3), x, -np.inf)
        return ag.softmax(scores), (n ^ 0x55) | (n >> 3), (x < 0) | keep

    keep = values(21, np.int8) > -90
    return masks, values((6, 21), np.float32), keep, words((6, 21))


def _embeddings(dtype):
    table = values((300, 70), dtype)
    return lambda: (lambda ids: ag.gather(table, ids), np.arange(0, 300, 11, dtype=np.int32))


@ag.kernel
def look_up(table: ag.Tensor, at: ag.Tensor, y: ag.Out) -> None:
    for i in range(2):
        y[i] = ag.gather(table, ag.cast(at[i], ag.i32) + i)


@ag.kernel
def clamped_rows(x: ag.Tensor, y: ag.Out) -> None:
    """PTOAS would print this index without the brackets that it needs."""
    for i in range(6):
        y[i] = x[min(i, 3) // 2 * 2 + max(i - 4, 0)] * 2


@ag.kernel
def sliding(x: ag.Tensor, w: ag.Tensor, y: ag.Out) -> None:
    """The left operand's rows overlap, and so do the right one's columns."""
    left, right = ag.windows(x, (20,), (3,)), ag.windows(w, (20,), (2,)).transpose(1, 0)
    y[...] = ag.drain(ag.mma(ag.acc(y.shape, ag.i32), left, right))


@ag.kernel
def accumulate(x: ag.Tensor, w: ag.Tensor, y: ag.Out) -> None:
    for p in ag.parallel(ag.tiles(x.shape[1], 64)):
        acc = ag.mma(ag.acc(y.shape, ag.f32), x[:, p], w[p, :], phase=ag.AccPhase.FINAL)
        ag.store(y, acc, phase=ag.StorePhase.FINAL, atomic=True)


@ag.kernel
def strided(x: ag.Tensor, w: ag.Tensor, y: ag.Out, z: ag.Out) -> None:
    y[:, ::2] = ag.drain(ag.mma(ag.acc((5, 7), ag.f32), x[::-1, ::2], w[::2, ::3]))
    z[::-1, ::-2] = x[:, 1::2] * 2


MORE = {
    "one row": _product(np.int8, 1, 100, 10, zero_points=(3, -4)),
    "one long row": _product(np.float16, 1, 1500, 300),
    "one term": _product(np.float32, 3, 1, 5),
    "flipped bytes": _product(np.int8, 40, 70, 40, "ab"),
    "flipped floats": _product(np.float32, 35, 20, 9, "a"),
    "narrowed": _product(np.float16, 17, 40, 33, "b", out_dtype=ag.f16),
    "unsigned": _product(np.uint8, 9, 50, 70, zero_points=(120, 131)),
    "many cores": _product(np.int8, 150, 200, 140, zero_points=(1, 2)),
    "deep floats": _product(np.float32, 70, 1100, 100),
    "rescales": _rescales,
    "casts": _casts,
    "choices": _choices,
    "functions": _functions,
    "table": lambda: (
        look_up,
        values(90, np.float16),
        values((2, 9), np.int8),
        values((2, 9), np.float16),
    ),
    "masks": _masks,
    "embeddings": _embeddings(np.float32),
    "byte embeddings": _embeddings(np.int8),
    "transposed words": _transposes(np.float32),
    "transposed halves": _transposes(np.float16),
    "transposed bytes": _transposes(np.int8),
    "nested index": lambda: (clamped_rows, *(values((6, 9), np.float32),) * 2),
    "sliding": lambda: (sliding, values(32, np.int8), values(30, np.int8), words((5, 6))),
    "long row": lambda: (lambda x: ag.cast(x, ag.i32) * 3 + 1, values(9001, np.int8)),
    "extremes": lambda: (
        lambda x: (ag.max(x, 1), ag.min(x, 0), ag.sum(x, 0, out_dtype=ag.i32)),
        values((11, 45), np.int8),
    ),
    "tall sums": lambda: (
        lambda x: (ag.sum(x, 0, out_dtype=ag.i32), ag.sum(ag.cast(x, ag.f32), 0)),
        values((512, 16), np.int8),
    ),
    "wide rows": lambda: (lambda x, y: x - y, values((3, 2500), np.float32), values(2500, "f4")),
    "bf16 steps": lambda: (
        lambda x, n: (x * x + 2, ag.cast(n, ag.bf16)),
        values((3, 20), ml_dtypes.bfloat16),
        words((3, 20)),
    ),
    "atomic": lambda: (
        accumulate,
        *(values(s, np.float32) for s in [(1, 200), (200, 64), (1, 64)]),
    ),
    "strided": lambda: (
        strided,
        *(values(s, np.float32) for s in [(5, 12), (12, 21), (5, 14), (5, 12)]),
    ),
}
