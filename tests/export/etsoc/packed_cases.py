"""Programs that between them use every packed instruction. Each gives a function, its inputs, and
what NumPy makes of those, or None where only the simulator has the chip's bits."""

from functools import reduce

import ml_dtypes
import numpy as np

import augend as ag

EDGES = [0, 1e-45, 1e-39, 2.0**-126, 1 - 2.0**-24, 0.5, 1, 2.5, 88.5, 2.0**31, 3e38, np.inf, np.nan]


def floats(shape, seed=0, dtype=np.float32):
    """Random bits, ordinary numbers and edges, mixed."""
    random = np.random.default_rng(seed)
    bits = random.integers(0, 1 << 32, shape, np.uint32).view(np.float32)
    edges = random.choice(np.float32([*EDGES, *(-x for x in EDGES)]), shape)
    choices = bits, edges, (4 * random.standard_normal(shape)).astype(np.float32)
    with np.errstate(all="ignore"):
        return np.choose(random.integers(0, 3, shape), choices).astype(dtype)


def integers(shape, dtype, seed=0, most=np.inf):
    low, high = max(np.iinfo(dtype).min, -most), min(np.iinfo(dtype).max, most)
    return np.random.default_rng(seed).integers(low, high, shape, dtype, endpoint=True)


def _integer_steps():
    def steps(x, y, n, where=np.where, most=np.maximum, least=np.minimum):
        small = x >> 17
        picked = where((x < y) & (n <= 9) | (x == y), x ^ y, x | y & 0x7F00F)
        return (
            picked,
            x >> n,
            small * (y >> 17) - (small << (n & 7)),
            abs(small),
            most(x, y) != least(x, 5),
        )

    x, y = (integers((5, 43), np.int32, seed) for seed in (0, 1))
    y[1, ::3], n = x[1, ::3], integers(43, np.uint8).astype(np.int32) % 32
    return lambda *given: steps(*given, ag.where, ag.maximum, ag.minimum), (x, y, n), steps(x, y, n)


def _narrow_types():
    arrays = [integers((7, 48), dtype) for dtype in (np.int8, np.uint8, np.int16, np.uint16)]

    def program(*given):
        a, b, c, d = (ag.cast(x, ag.i32) for x in given)
        narrowed = (ag.cast(a * b - c, t, saturate=True) for t in (ag.i8, ag.u8, ag.i16))
        return *narrowed, (c + d)[:, 1::3], ag.transpose(given[2]), given[0][:, 4:36], a < b - 99

    a, b, c, d = (x.astype(np.int32) for x in arrays)
    limits = map(np.iinfo, (np.int8, np.uint8, np.int16))
    narrowed = (np.clip(a * b - c, each.min, each.max).astype(each.dtype) for each in limits)
    rest = (c + d)[:, 1::3], arrays[2].T, arrays[0][:, 4:36], a < b - 99
    return program, arrays, (*narrowed, *rest)


def _lookups():
    tables = [integers(50, dtype) for dtype in (np.uint8, np.int16, np.int32, np.int64)]
    ids = np.random.default_rng(0).integers(0, 50, (3, 11))
    expected = [table[ids] for table in tables]
    return lambda ids, *own: tuple(ag.gather(x, ids) for x in own), (ids, *tables), expected


def _integer_folds():
    x = integers((37, 75), np.int16)

    def program(x):
        sums = (ag.sum(x, axis, out_dtype=ag.i32) for axis in (0, 1))
        return *sums, ag.max(x, 1), ag.min(x[:, :3], 1), ag.min(x, 0)

    sums = (x.sum(axis, np.int32) for axis in (0, 1))
    return program, (x,), (*sums, x.max(1), x[:, :3].min(1), x.min(0))


def _more_values_than_registers():
    def steps(x):
        terms = [(x >> n % 7) ^ 1_000_003 * n for n in range(40)]
        first = reduce(lambda a, b: a ^ b, terms)
        return reduce(lambda a, b: a ^ b, (term & first >> n % 5 for n, term in enumerate(terms)))

    x = integers((3, 500), np.int32)
    return steps, (x,), (steps(x),)


def _float_arithmetic():
    def program(x, y):
        picked = ag.where(x < y, -x, ag.where((x <= 1) | (x == y), abs(y), x - y))
        whole = ag.cast(x, ag.i32, saturate=True)
        return (
            x * y + 1,
            x * y,
            picked,
            ag.maximum(x, y),
            ag.minimum(x, 0),
            whole,
            ag.cast(whole, ag.f32),
        )

    return program, (floats((9, 67)), floats((9, 67), 1)), None


def _float_functions():
    def program(x, y):
        return x / y, ag.sqrt(x), ag.exp(x), ag.log(x), ag.tanh(x), ag.erf(x), ag.sin(y)

    return program, (floats(600), floats(600, 1)), None


def _narrow_floats():
    x, half, brain = (
        floats(300) / 1024,
        floats(300, 1, np.float16),
        floats(300, 2, ml_dtypes.bfloat16),
    )
    half[:64] = np.arange(0, 2048, 32, np.uint16).view(np.float16)

    def program(x, half, brain):
        return (
            ag.cast(x, ag.f16),
            ag.cast(x, ag.bf16),
            ag.cast(half, ag.f32),
            ag.cast(brain, ag.f32),
        )

    expected = x.astype(np.float16), x.astype(brain.dtype), np.float32(half), np.float32(brain)
    return program, (x, half, brain), expected


def _float_folds():
    x = np.random.default_rng(0).standard_normal((19, 141)).astype(np.float32)
    x[3, 5], x[4] = np.nan, 1e-38

    def program(x):
        return ag.sum(x, 1), ag.sum(x, 0), ag.sum(x[:, :5], 1), ag.max(x, 1), ag.layer_norm(x)

    return program, (x,), None


PACKED_CASES = {
    "integer steps": _integer_steps,
    "narrow types": _narrow_types,
    "lookups": _lookups,
    "integer folds": _integer_folds,
    "more values than registers": _more_values_than_registers,
    "float arithmetic": _float_arithmetic,
    "float functions": _float_functions,
    "narrow floats": _narrow_floats,
    "float folds": _float_folds,
}
