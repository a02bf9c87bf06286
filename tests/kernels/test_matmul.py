"""Native matmul against the interpreter and against wide NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PATHS, assert_same, edgy, run_everywhere, wide_matmul, wide_rescale

import augend as ag
from augend.interp import interpret

BYTES = [np.int8, np.uint8]
sizes = st.integers(0, 9) | st.integers(10, 140)


@pytest.mark.parametrize("path", PATHS)
@settings(max_examples=25)
@given(st.data(), sizes, sizes, sizes, st.integers(0, 2**32))
def test_integer_products_are_exact(path, data, m, k, n, seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    batch = pick((), (), (2,), (2, 3))
    a, b = (
        edgy(rng, (*batch, m, k), pick(*BYTES)),
        edgy(rng, (*pick((), batch), k, n), pick(*BYTES)),
    )
    za = pick(np.zeros((), a.dtype), edgy(rng, (), a.dtype), edgy(rng, m, a.dtype))
    zb = pick(np.zeros((), b.dtype), edgy(rng, (), b.dtype), edgy(rng, n, b.dtype))
    bias = edgy(rng, pick((), n, (m, 1), (m, n)), pick(np.int16, np.int8)).astype(
        pick(np.int32, np.int64)
    )
    flip = pick(False, True)
    values = [a, b.swapaxes(-1, -2).copy() if flip else b, za, zb, bias]
    constant = [pick(False, False, False, True), *(pick(False, True) for _ in range(4))]

    def product(a, b, za, zb, bias):
        b = b.transpose(*range(b.ndim - 2), -1, -2) if flip else b
        return ag.matmul(a, b, zero_points=(za, zb), bias=bias)

    examples = [ag.const(x) if fixed else x for x, fixed in zip(values, constant, strict=True)]
    inputs = [x for x, fixed in zip(values, constant, strict=True) if not fixed]
    program = ag.compile(product, *examples, target=path, threads=pick(1, 2, 3))
    expected = wide_matmul(a, b, za, zb, bias)
    assert_same(interpret(program._compiled.function, *inputs)[0], expected)
    thorough = rng.random() < 0.15
    assert_same(
        run_everywhere(program, *inputs) if thorough else program(*inputs), expected, np.int32
    )


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("a_type", BYTES)
@pytest.mark.parametrize("b_type", BYTES)
def test_extreme_values_and_zero_points(path, a_type, b_type):
    ends = [(np.iinfo(t).min, np.iinfo(t).max) for t in (a_type, b_type)]
    a, b = (
        np.repeat(np.array(ends[0], a_type)[:, None], 301, 1),
        np.tile(np.array(ends[1], b_type), (301, 9)),
    )
    zeros = np.zeros((), a_type), np.zeros((), b_type)
    program = ag.compile(lambda a, b, *z: ag.matmul(a, b, zero_points=z), a, b, *zeros, target=path)
    for za in ends[0]:
        for zb in ends[1]:
            assert_same(program(a, b, a_type(za), b_type(zb)), wide_matmul(a, b, za, zb))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("const", [False, True])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 700, 2100), (3, 9001, 70), (70, 8300, 130), (301, 200, 330)]
)
def test_large_shapes_on_threads(path, const, m, k, n):
    rng = np.random.default_rng(m)
    a, b = edgy(rng, (m, k), np.int8), edgy(rng, (k, n), np.int8)
    program = ag.compile(
        lambda a, b: ag.matmul(a, b, zero_points=(-2, 3)),
        a,
        ag.const(b) if const else b,
        target=path,
        threads=2,
    )
    assert_same(program(a) if const else program(a, b), wide_matmul(a, b, -2, 3))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "types", [(np.int16, np.int8), (np.int16, np.int16), (np.uint16, np.uint16)]
)
def test_16_bit_products_sum_into_i64(path, types):
    rng = np.random.default_rng(1)
    a, b = edgy(rng, (7, 600), types[0]), edgy(rng, (600, 19), types[1])
    program = ag.compile(lambda a, b: ag.matmul(a, b, zero_points=(5, 7)), a, b, target=path)
    assert_same(run_everywhere(program, a, b), wide_matmul(a, b, 5, 7), np.int64)


@pytest.mark.parametrize("path", PATHS)
@settings(max_examples=12)
@given(sizes, sizes, sizes, st.booleans(), st.booleans())
def test_f32_has_the_interpreters_bits_and_keeps_its_bound(path, m, k, n, const, flip):
    rng = np.random.default_rng(k)
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    given_a = a.T.copy() if flip else a
    program = ag.compile(
        lambda a, b: (a.T if flip else a) @ b, given_a, ag.const(b) if const else b, target=path
    )
    inputs = [given_a] if const else [given_a, b]
    result = program(*inputs)
    assert_same(result, interpret(program._compiled.function, *inputs)[0], np.float32)
    for total in program.report.to_dict()["accumulators"]:
        wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
        assert total["verdict"] == "bounded"
        assert np.all(
            abs(result - wide_a @ wide_b) <= total["error_bound"] * (abs(wide_a) @ abs(wide_b))
        )


@pytest.mark.parametrize(
    ("left", "right"),
    [((5,), (5,)), ((5,), (5, 3)), ((4, 5), (5,)), ((2, 4, 5), (5,)), ((5,), (2, 5, 3)),
     ((2, 1, 4, 5), (3, 5, 2)), ((4, 5), (2, 5, 3)), ((0, 4, 5), (5, 3)), ((3, 0), (0, 2))],
)  # fmt: skip
def test_numpy_shape_rules(left, right):
    rng = np.random.default_rng(2)
    a, b = edgy(rng, left, np.uint8), edgy(rng, right, np.int8)
    expected = wide_matmul(a, b, 7, -3)
    bias = edgy(rng, expected.shape[-1:], np.int16)
    assert_same(ag.matmul(a, b, zero_points=(7, -3), bias=bias), expected + bias, np.int32)


def test_any_strides():
    rng = np.random.default_rng(3)
    a, b = edgy(rng, (20, 30), np.int8)[::2, ::-3], np.asfortranarray(edgy(rng, (10, 9), np.uint8))
    out = np.full((10, 18), -1, np.int32)
    assert ag.matmul(a, b, out=out[:, ::2]).base is out
    assert_same(out[:, ::2], wide_matmul(a, b))
    assert (out[:, 1::2] == -1).all()
    assert_same(ag.matmul(np.broadcast_to(a[0], (4, 10)), b), wide_matmul(a[[0] * 4], b))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("rounding", ["single", "double"])
def test_rescale_and_clamp_are_fused(path, rounding):
    rng = np.random.default_rng(4)
    x, w, bias = (
        edgy(rng, (2, 13, 70), np.int8),
        edgy(rng, (70, 83), np.int8),
        edgy(rng, 83, np.int16),
    )
    multiplier, shift = rng.integers(2**30, 2**31, 83), rng.integers(30, 44, 83)

    def layer(x):
        sums = ag.matmul(x, w, zero_points=(-5, 0), bias=bias)
        scaled = ag.rescale(sums, multiplier, shift, zero_points=(0, -7), rounding=rounding)
        return ag.minimum(ag.maximum(scaled, -7), 100)

    program = ag.compile(layer, x, target=path)
    expected = wide_rescale(wide_matmul(x, w, -5, 0, bias), multiplier, shift, 0, -7, rounding)
    assert_same(run_everywhere(program, x), expected.clip(-7, 100), np.int8)
    assert program.ir("tile").count("op.alloc") == 0


def test_graphs_with_shared_and_chained_products():
    rng = np.random.default_rng(5)
    x, v, w = (
        edgy(rng, (9, 20), np.int8),
        edgy(rng, (20, 20), np.int8),
        edgy(rng, (20, 20), np.int8),
    )

    def network(x):
        first = x @ v
        hidden = ag.cast(first >> 9, ag.i8, saturate=True)
        second = hidden @ w + hidden.T.T @ v
        return first, ag.where(second > 0, second, second // 8).T, hidden, hidden, x

    first = wide_matmul(x, v)
    hidden = (first >> 9).clip(-128, 127)
    second = hidden @ w + hidden @ v
    expected = first, np.where(second > 0, second, second // 8).T, hidden, hidden, x
    for actual, wanted in zip(run_everywhere(ag.compile(network, x), x), expected, strict=True):
        assert_same(actual, wanted)


def test_out_dtype_is_checked():
    a, b = np.int8([[100, 100]]), np.int8([[2, 1], [1, 0]])
    assert_same(ag.matmul(a, b, out_dtype="i16"), [[300, 100]], np.int16)
    assert_same(ag.matmul(a, b, out_dtype=np.float32), [[300, 100]], np.float32)
    with pytest.raises(ag.AccumulatorOverflowError, match="does not fit i8"):
        ag.matmul(a, b, out_dtype=ag.i8)


A, B = np.zeros((2, 3), np.int8), np.zeros((3, 4), np.uint8)


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ((A, A), {}, "as many columns"),
        ((A, np.int8(1)), {}, "at least one dimension"),
        ((np.zeros((2, 2, 3), np.int8), np.zeros((3, 3, 4), np.int8)), {}, "do not broadcast"),
        ((A, B.astype(np.float32)), {}, "two integer or two float"),
        ((A, B.astype(np.complex64)), {}, "not an element type"),
        ((A, B), {"zero_points": (128, 0)}, "outside -128 to 127"),
        ((A, B), {"zero_points": (0, -1)}, "outside 0 to 255"),
        ((A, B), {"zero_points": ([1, 300], 0)}, "outside -128 to 127"),
        ((A, B), {"zero_points": (0.5, 0)}, "must be an integer"),
        ((A, B), {"zero_points": ([1, 2, 3], 0)}, "one for each row"),
        ((A, B), {"zero_points": 3}, "must be a pair"),
        ((A, B), {"bias": np.zeros(3, np.int32)}, "does not broadcast"),
        ((A, B), {"bias": np.zeros(4, np.float32)}, "integer bias"),
        ((A.astype("f4"), B.astype("f4")), {"zero_points": (1, 1)}, "floats have no zero points"),
        ((A, B), {"out": np.zeros((2, 4), np.int64)}, "int32"),
        ((A, "text"), {}, "array"),
    ],
)
def test_wrong_arguments(arguments, settings, message):
    with pytest.raises(ag.InputError, match=message):
        ag.matmul(*arguments, **settings)


def test_products_beyond_64_bits_are_refused():
    with pytest.raises(ag.UnsupportedError):
        ag.matmul(np.ones((2, 5), np.int32), np.ones((5, 2), np.int32))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("source", [np.int16, np.int32, np.int64, np.float32, np.float64])
def test_operands_that_are_narrowed_as_they_are_packed(path, source):
    rng = np.random.default_rng(0)
    a, b = (edgy(rng, shape, np.int8) for shape in ((9, 21), (21, 37)))

    def product(a, b, transposed):
        a, b, transposed = (ag.cast(x, ag.i8, saturate=True) for x in (a, b, transposed))
        return a @ b, a @ transposed.T

    inputs = [x.astype(source, order="C") for x in (a, b, b.T)]
    for result in ag.compile(product, *inputs, target=path)(*inputs):
        assert_same(result, wide_matmul(a, b))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("types", [(np.uint8, np.int8), (np.uint8, np.uint8), (np.int8, np.int8)])
@pytest.mark.parametrize(("m", "n"), [(4, 70), (70, 300)])
def test_row_sums_of_one_term(path, types, m, n):
    rng = np.random.default_rng(0)
    a, b, zb = edgy(rng, (m, 1), types[0]), edgy(rng, (1, n), types[1]), edgy(rng, n, types[1])
    program = ag.compile(lambda a, b: ag.matmul(a, b, zero_points=(0, zb)), a, b, target=path)
    assert_same(program(a, b), wide_matmul(a, b, 0, zb))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("dtype", BYTES)
def test_weights_that_meet_few_rows_stay_bytes(path, dtype):
    rng = np.random.default_rng(0)
    a, w, zw = edgy(rng, (3, 301), np.int8), edgy(rng, (301, 4096), dtype), edgy(rng, 4096, dtype)

    def product(a, w):
        return ag.matmul(a, w, zero_points=(-2, zw))

    packed = ag.compile(product, a, ag.const(w), target=path)
    assert packed.stats.packed_bytes < 1.1 * w.nbytes
    expected = wide_matmul(a, w, -2, zw)
    assert_same(packed(a), expected)
    assert_same(ag.compile(product, a, w, target=path)(a, w), expected)
