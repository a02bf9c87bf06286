"""Each rule against Python's integers and float64, on the chips and on random parts of them."""

import operator
import os
from fractions import Fraction
from math import erf

import ml_dtypes
import numpy as np
import pytest
from backends.npu.legalize.lowering import CHIPS, Constant, Lowered, record
from support import wide_rescale

import augend as ag
from augend.numerics.dtypes import as_dtype

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64]
NARROW = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
SUBSETS = [
    (seed, CHIPS[-seed % 5]) for seed in range(int(os.environ.get("AUGEND_RANDOM_KERNELS", "2")))
]
TINY = np.finfo(np.float32).tiny


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(
    params=[
        (CHIPS[0], None),
        *(slow((name, None)) for name in CHIPS[2:]),
        *(slow(pair[::-1]) for pair in SUBSETS),
    ],
    ids=lambda param: "-".join(map(str, param)),
)
def lower(request):
    """A chip's own record must need no scalar loop, but for i64 if it has a scalar unit."""
    target = record(*request.param)

    def lowered(build, *operands):
        made = Lowered(target, build, *operands)
        is_long = any(x.dtype.bits == 64 for op in made.ops for x in (*op.operands, op.result))
        assert not made.is_scalar or is_long or request.param[1] is not None, made.function
        return made

    return lowered


def integers(dtype, count=256, seed=0):
    """Of every size, with the ends of the type and their neighbours."""
    rng, info = np.random.default_rng(seed), np.iinfo(dtype)
    values = rng.integers(info.min, info.max, count, dtype, endpoint=True)
    values >>= rng.integers(0, info.bits, count).astype(dtype) * (rng.random(count) < 0.7)
    ends = np.array([info.min, info.min + 1, 0, 1, info.max - 1, info.max], dtype)
    values[:36] = np.tile(ends, 6) if seed % 2 else np.repeat(ends, 6)
    return values


def floats(count=2048, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 1 << 32, count, np.uint32).view(np.float32).copy()
    values[np.isnan(values)] = np.nan
    values[count // 2 :] = rng.standard_normal(count // 2) * 10.0 ** rng.integers(-2, 3, count // 2)
    ends = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1, -2.5, 1e-42, 3.4e38, TINY])
    values[:100] = np.tile(ends, 10) if seed % 2 else np.repeat(ends, 10)
    return values


def wrapped(numbers, dtype):
    return np.array([n % (1 << 64) for n in numbers], np.uint64).astype(dtype)


def mapped(fn, **attrs):
    return lambda builder, *operands: builder.emit("map", *operands, fn=fn, **attrs)


def cast(dtype, **attrs):
    return lambda builder, x: builder.emit("cast", x, dtype=as_dtype(dtype), **attrs)


def assert_bits(actual, expected, where=...):
    """Equal in value and in the sign of zero. Any NaN is as good as another."""
    actual, expected = (np.asarray(x).astype(np.float64)[where] for x in (actual, expected))
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def normal(made, *arrays):
    """The elements that a chip which flushes must get right."""
    tiny = [(abs(x.astype(np.float64)) < TINY) & (x != 0) for x in arrays]
    return ~np.any(tiny, axis=0) if made.flushes else ...


BINARY = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "max": max, "min": min,
    "and": operator.and_, "or": operator.or_, "xor": operator.xor,
    "lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne,
}  # fmt: skip


@pytest.mark.parametrize("dtype", [np.int32, *(slow(t) for t in INTEGERS if t is not np.int32)])
def test_integer_arithmetic(lower, dtype):
    a, b = integers(dtype), integers(dtype, seed=1)
    for fn, function in BINARY.items():
        for right in (b, dtype(77)):
            got = lower(mapped(fn, wrap=fn in ("add", "sub", "mul")), a, right)()
            expected = map(function, a.tolist(), np.broadcast_to(right, a.shape).tolist())
            np.testing.assert_array_equal(got, wrapped(expected, got.dtype), fn)
    for fn, function in (("neg", operator.neg), ("abs", abs)):
        expected = wrapped(map(function, a.tolist()), dtype)
        np.testing.assert_array_equal(lower(mapped(fn, wrap=True), a)(), expected, fn)
    np.testing.assert_array_equal(lower(mapped("where"), a > b, a, b)(), np.maximum(a, b))


@pytest.mark.parametrize("dtype", [np.int32, *map(slow, (np.int8, np.uint16, np.int64))])
def test_shifts_and_divisions(lower, dtype):
    a, bits = integers(dtype), np.iinfo(dtype).bits
    counts = np.random.default_rng(0).integers(0, bits, len(a)).astype(dtype)
    divisors = np.array(
        [max(n if n >= 0 else ~n, 1) for n in integers(dtype, seed=1).tolist()], dtype
    )
    cases = (
        ("shl", operator.lshift, counts, 5),
        ("shr", operator.rshift, counts, 5),
        ("floordiv", operator.floordiv, divisors, 49),
        ("mod", operator.mod, divisors, 49),
    )
    for fn, function, b, number in cases:
        for right, values in ((b, b), (Constant(b), b), (dtype(number), np.full_like(b, number))):
            expected = wrapped(map(function, a.tolist(), values.tolist()), dtype)
            np.testing.assert_array_equal(
                lower(mapped(fn, wrap=fn == "shl"), a, right)(), expected, fn
            )


def test_truth_values(lower):
    a, b = np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)
    for fn in ("and", "or", "xor", "max", "min", "eq", "ne"):
        assert lower(mapped(fn), a, b)().tolist() == [*map(BINARY[fn], a.tolist(), b.tolist())]
    assert lower(mapped("where"), a, b, ~b)().tolist() == np.where(a, b, ~b).tolist()
    assert_bits(lower(cast(np.float32), a)(), a)
    assert lower(cast(bool), np.float32([0, -0.0, np.nan, 2]))().tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("source", INTEGERS)
def test_casts_of_integers(lower, source):
    x = integers(source)
    for dtype in (other for other in INTEGERS if other is not source):
        info = np.iinfo(dtype)
        clamped = [min(max(n, info.min), info.max) for n in x.tolist()]
        assert lower(cast(dtype, saturate=True), x)().tolist() == clamped, dtype
        np.testing.assert_array_equal(lower(cast(dtype, wrap=True), x)(), x.astype(dtype))
    for dtype, precision in ((np.float32, 24), (ml_dtypes.bfloat16, 8), (np.float16, 11)):
        # Just beside the ties, where rounding twice goes wrong.
        ties = [
            (3 << n - 1) + (1 << n - precision) + more for n in range(26, 63) for more in (-1, 0, 1)
        ]
        y = np.array([*x, *(n for n in ties if n <= np.iinfo(source).max)], source)
        steps = [1 << max(abs(n).bit_length() - precision, 0) for n in y.tolist()]
        nearest = [
            float(round(Fraction(n, step)) * step)
            for n, step in zip(y.tolist(), steps, strict=True)
        ]
        with np.errstate(over="ignore"):
            assert_bits(lower(cast(dtype), y)(), np.array(nearest).astype(dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_floats_round_and_saturate(lower, dtype):
    info = np.iinfo(dtype)
    ends = [end + more for end in (info.min, info.max) for more in (-1, -0.5, 0, 0.5, 1)]
    x = np.float32([*floats(), *ends, 0.5, 1.5, 2.5, -0.5, 0.49999997])
    numbers = np.clip(np.nan_to_num(x.astype(np.float64)), -1e30, 1e30).tolist()
    expected = [min(max(round(n), info.min), info.max) for n in numbers]
    assert lower(cast(dtype, saturate=True), x)().tolist() == expected
    checked = lower(cast(dtype, check=True), x[:1])
    for value in np.float32([*ends, np.nan, np.inf]):
        if np.isfinite(value) and info.min <= round(float(value)) <= info.max:
            assert checked(np.float32([value])).tolist() == [round(float(value))]
        else:
            with pytest.raises(ag.AccumulatorOverflowError, match="narrowed from f32 does not fit"):
                checked(np.float32([value]))


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_floats(lower, dtype):
    size = np.dtype(dtype).itemsize
    every = np.arange(0, 1 << 8 * size, 1 + 12 * (size - 1)).astype(f"u{size}").view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        assert_bits(lower(cast(np.float32), every)(), wide)
        halves = wide * np.float32(1 + 2.0 ** -(ml_dtypes.finfo(dtype).nmant + 1))
        x = np.concatenate([floats(), wide, halves, np.nextafter(halves, np.float32(0))])
        made = lower(cast(dtype), x)
        assert_bits(made(), x.astype(dtype), normal(made, x))
        largest = float(ml_dtypes.finfo(dtype).max)
        made = lower(cast(dtype, saturate=True), x)
        assert_bits(made(), np.clip(x, -largest, largest).astype(dtype), normal(made, x))
        made, sums = lower(mapped("add"), every, every[::-1].copy()), wide + wide[::-1]
        assert_bits(made(), sums.astype(dtype), normal(made, wide, wide[::-1], sums))


def test_float_arithmetic_is_exact(lower):
    a, b = floats(), floats(seed=1)
    is_tie = (a == b) & (a == 0)
    with np.errstate(all="ignore"):
        cases = {
            "max": np.where(is_tie, np.where(np.signbit(a), b, a), np.maximum(a, b)),
            "min": np.where(is_tie, np.where(np.signbit(a), a, b), np.minimum(a, b)),
            "lt": a < b, "le": a <= b, "eq": a == b, "ne": a != b, "sub": a - b,
            "neg": -a, "abs": abs(a), "rint": np.rint(a), "floor": np.floor(a), "sqrt": np.sqrt(a),
        }  # fmt: skip
        for fn, expected in cases.items():
            operands = (a, b) if fn in BINARY else (a,)
            made = lower(mapped(fn), *operands)
            assert_bits(made(), expected, normal(made, *operands, expected))
        made = lower(mapped("max"), a, np.float32(0))
        assert_bits(made(), np.where(a <= 0, 0, a), normal(made, a))
        for right in (b, np.float32(0.0123), np.float32(-8)):
            made, quotient = lower(mapped("div"), a, right), a / right
            got, is_subnormal = made(), abs(quotient) < TINY
            plain = np.zeros(len(a), bool)
            plain[normal(made, a, np.broadcast_to(right, a.shape), quotient)] = True
            assert_bits(got, quotient, plain & ~is_subnormal)
            assert (abs(got - quotient)[plain & is_subnormal] <= 2.0**-149).all()


@pytest.mark.parametrize(("fn", "units"), [("exp", 2), ("log", 2), ("tanh", 3), ("erf", 6)])
def test_elementary_functions(lower, fn, units):
    x = floats()
    made = lower(mapped(fn), x)
    with np.errstate(all="ignore"):
        exact = (
            np.vectorize(erf)(x.astype(float)) if fn == "erf" else getattr(np, fn)(x.astype(float))
        )
        kept = normal(made, x, exact.astype(np.float32), x / 2)
        got, exact = made()[kept], exact[kept]
        is_finite = np.isfinite(exact.astype(np.float32))
        assert_bits(got, exact.astype(np.float32), ~is_finite)
        errors = abs(got - exact) / np.spacing(abs(exact).astype(np.float32))
    assert errors[is_finite].max() <= units


@pytest.mark.parametrize("rounding", [slow("single"), "double"])
@pytest.mark.parametrize(
    ("dtype", "shifts", "bits"),
    [
        (np.int8, (36, 44), 22), slow(np.int8, (2, 62), 31), (np.uint8, (38, 52), 24),
        slow(np.int16, (28, 40), 31),
        slow(np.int32, (2, 62), 31), slow(np.int8, (10, 50), 47),
    ],
)  # fmt: skip
def test_rescale(lower, dtype, shifts, bits, rounding):
    rng, channels = np.random.default_rng(bits), 64
    m = rng.integers(1 << 30, 1 << 31, channels).astype(np.int32) >> 16 * (bits > 31)
    m[:3] = 0, m[1] >> 9, m.max() | m.max() - 1
    shift = rng.integers(*shifts, channels, endpoint=True).astype(np.int32)
    # Inputs beside those at which the result changes, and others of every size.
    edges = np.ldexp(rng.integers(-130, 130, (24, channels)) + 0.5, shift) / np.maximum(m, 1)
    others = np.ldexp(rng.uniform(-1, 1, (24, channels)), rng.integers(0, bits + 2, (24, channels)))
    x = np.concatenate([np.floor(edges), np.ceil(edges), others])
    x = np.clip(x, -(1 << bits), (1 << bits) - 1).astype(np.int32 if bits < 32 else np.int64)
    limits = -(1 << bits), (1 << bits) - 1, 0, int(m.max()), *shifts, 3, 3

    def build(builder, *operands):
        attrs = {"dtype": as_dtype(dtype), "rounding": rounding, "ranges": limits}
        return builder.emit("rescale", *operands, builder.const(3, ag.i32), **attrs)

    for given in ((Constant(m), Constant(shift)), (m[5], shift[5]), (m, shift)):
        values = [getattr(each, "values", each) for each in given]
        expected = wide_rescale(x, *values, zout=3, rounding=rounding, dtype=dtype)
        np.testing.assert_array_equal(lower(build, x, *given)(), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_checks(lower, dtype):
    top = np.iinfo(dtype).max
    for fn, fits, fails in (("add", 1, 2), ("mul", 1, 2), ("sub", -1, -2)):
        made = lower(mapped(fn, check=True), dtype([top - 1, 3]), dtype([fits, 5]))
        assert made().tolist() == [BINARY[fn](top - 1, fits), BINARY[fn](3, 5)]
        with pytest.raises(ag.AccumulatorOverflowError, match="does not fit"):
            made(dtype([top - 1, 3]), dtype([fails, 5]))

    def require(builder, x):
        return builder.emit("require", x, low=0, high=29, what="a token", check=True)

    made = lower(require, dtype([0, 29]))
    assert made().tolist() == [0, 29]
    for wrong in (-1, 30, top, top // 2 + 4, -top - 1):
        with pytest.raises(ag.InputError, match="a token is outside 0 to 29"):
            made(dtype([3, wrong]))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.float32])
def test_gather(lower, dtype):
    table = integers(dtype) if dtype in INTEGERS else np.linspace(-3, 3, 256).astype(dtype)
    indices = np.int32([[-5, 0, 17], [255, 256, 2**31 - 1]])
    for given in (table, Constant(table)):
        made = lower(lambda builder, *operands: builder.emit("gather", *operands), given, indices)
        np.testing.assert_array_equal(made(), table.take(indices, mode="clip"))


@pytest.mark.parametrize("axis", [0, 1])
def test_folds(lower, axis):
    def fold(fn, dtype):
        def build(builder, start, terms):
            shape = tuple(1 if n == axis else size for n, size in enumerate(terms.shape))
            total = builder.emit("acc", start, dtype=as_dtype(dtype), shape=shape)
            total = builder.emit("fold", total, terms, columns=not axis, fn=fn)
            return builder.emit("drain", total, wrap=total.dtype.is_integer)

        return build

    for x in (integers(np.int8).reshape(16, 16), integers(np.int32).reshape(16, 16)):
        expected = (x.sum(axis, np.int64, keepdims=True) + 5).astype(np.int32)
        np.testing.assert_array_equal(lower(fold(None, np.int32), np.int32(5), x)(), expected)
    short, reals = integers(np.int16).reshape(16, 16), floats(seed=1)[-256:].reshape(16, 16)
    reals[3, 4] = np.nan
    for x in (short, reals):
        for fn in ("max", "min"):
            expected = getattr(x, fn)(axis, keepdims=True, initial=1)
            assert_bits(lower(fold(fn, x.dtype), x.dtype.type(1), x)(), expected)
