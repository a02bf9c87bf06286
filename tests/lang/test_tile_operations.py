"""Fills, places of extremes, running sums and bit casts, held to NumPy in graphs and kernels."""

import numpy as np
import pytest
from support import NPUS, assert_same, edgy, run, run_everywhere, wide_matmul

import augend as ag
from augend.driver.targets import find_target

RNG = np.random.default_rng(0)
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in NPUS]


def as_kernel(function):
    @ag.kernel
    def kernel(x: ag.Tensor, y: ag.Out):
        y[...] = function(x)

    return kernel


def check(function, x, expected, target="cpu", runner=run):
    expected = np.asarray(expected)
    program = ag.compile(function, x, target=target)
    assert_same(runner(program, x), expected, expected.dtype)
    y = np.ones_like(expected)
    assert_same(runner(ag.compile(as_kernel(function), x, y, target=target), x, y), expected)


def scores():
    """With ties, NaNs, and rows of nothing but -inf or zeros of both signs."""
    x = RNG.integers(-3, 4, (6, 21)).astype(np.float32)
    x[1, [7, 12]], x[2], x[3], x[3, 5], x[4, -1] = np.nan, -np.inf, -0.0, 0.0, np.inf
    return x


def mixed(x):
    bits = ag.bitcast(x * 2, ag.i32) >> 23
    steps = ag.bitcast(ag.full(x.shape, 1 << 23) * (ag.argmax(x, 1, keepdims=True) + 120), ag.f32)
    return ag.cumsum(ag.cast(bits, ag.f32), 1) + ag.zeros(x.shape[1]) + steps + ag.rsqrt(x * x)


@pytest.mark.parametrize("target", ["cpu", *SLOW])
def test_all_together(target):
    x = np.float32(2.0 ** RNG.integers(-2, 3, (4, 12)))
    sums = np.cumsum((x * 2).view(np.int32) >> 23, 1)
    expected = sums + 2.0 ** (x.argmax(1, keepdims=True) - 7) + 1 / x
    check(mixed, x, np.float32(expected), target, run_everywhere if target == "cpu" else run)


@pytest.mark.parametrize("target", ["cpu", *SLOW])
def test_places_of_extremes(target):
    x = scores()
    expected = np.int32([*x.argmax(1), *x.argmin(0)])
    check(lambda x: ag.concatenate([ag.argmax(x, -1), ag.argmin(x, 0)]), x, expected, target)
    x = edgy(RNG, (3, 2, 5), np.int8)
    check(lambda x: ag.argmax(x, keepdims=True), x, np.int32(x.argmax(keepdims=True)), target)


@pytest.mark.parametrize("target", SLOW)
def test_the_largest_of_computed_floats_is_found(target):
    x = RNG.normal(size=(8, 40)).astype(np.float32)
    check(lambda x: ag.argmax(ag.exp(x * 0.3 + 0.1), 1), x, np.int32(x.argmax(1)), target)


@pytest.mark.parametrize("target", ["cpu", *SLOW])
@pytest.mark.parametrize(("dtype", "axis"), [(np.int8, 0), (np.int32, None)])
def test_running_sums_of_integers_are_exact(target, dtype, axis):
    x = edgy(RNG, (5, 3), dtype)
    check(lambda x: ag.cumsum(x, axis), x, np.cumsum(x, axis, np.int64), target)


@pytest.mark.parametrize(("out_dtype", "last"), [(ag.f32, 0), (ag.f16, 2.0**-11)])
def test_the_bound_of_a_kernels_running_sums(out_dtype, last):
    x = RNG.normal(size=(3, 100)).astype(np.float32)
    y = np.zeros(x.shape, out_dtype.numpy)
    program = ag.compile(as_kernel(lambda x: ag.cumsum(x, 1, out_dtype=out_dtype)), x, y)
    (entry,) = program.report.to_dict()["accumulators"]
    assert (entry["name"], entry["terms"], entry["verdict"]) == ("cumsum", 100, "bounded")
    assert entry["error_bound"] == pytest.approx(7 * 2.0**-24 + last, rel=1e-3)
    errors = abs(program(x, y) - x.astype(np.float64).cumsum(1))
    assert 0 < (errors / abs(x).cumsum(1)).max() <= entry["error_bound"]


def test_only_a_running_sum_that_does_not_fit_is_an_error():
    x, y = np.int64([-(2**63), 2**63 - 1, 2**63 - 1]), np.zeros(3, np.int64)
    check(ag.cumsum, x, np.int64([-(2**63), -1, 2**63 - 2]))
    with pytest.raises(ag.AccumulatorOverflowError):
        as_kernel(ag.cumsum)(x[::-1].copy(), y)


@pytest.mark.slow
def test_sizes_known_only_at_run_time():
    def function(x):
        return ag.cumsum(x) + ag.full(x.shape, 2.0) * ag.cast(ag.argmax(x), ag.f32)

    spec = ag.Spec((ag.Dim("n", max=20),), ag.f32)
    graph, kernel = ag.compile(function, spec), ag.compile(as_kernel(function), spec, spec)
    for n in (1, 6, 20):
        x = np.float32(RNG.integers(-9, 9, n))
        assert_same(graph(x), x.cumsum() + 2 * x.argmax())
        assert_same(kernel(x, 0 * x), x.cumsum() + 2 * x.argmax())


PAIRS = [(ag.i32, ag.f32), (ag.u16, ag.bf16), (ag.i16, ag.f16), (ag.u8, ag.i8), (ag.bf16, ag.f16)]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", *NPUS])
def test_bit_casts(target):
    pairs = PAIRS + [(ag.i64, ag.f64), (ag.i8, ag.fp8_e4m3fn)] * (target == "cpu")
    pairs = [pair for pair in pairs if {*pair} <= {*find_target(target).types}]
    pairs += [pair[::-1] for pair in pairs]
    arrays = [edgy(RNG, (4, 40), f"i{a.itemsize}").view(a.numpy) for a, _ in pairs]
    for x, (_, b) in zip(arrays, pairs, strict=True):
        with np.errstate(invalid="ignore"):
            x[((x != x) | (x.view(b.numpy) != x.view(b.numpy))) & (b.bits < 32)] = 1

    def function(*xs):
        return [ag.bitcast(x, b) for x, (_, b) in zip(xs, pairs, strict=True)]

    outputs = run(ag.compile(function, *arrays, target=target), *arrays)
    for x, y, (_, b) in zip(arrays, outputs, pairs, strict=True):
        assert (y.dtype, y.tobytes()) == (b.numpy, x.tobytes())


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", *NPUS])
def test_bit_casts_around_a_product(target):
    x, w = edgy(RNG, (20, 40), np.uint8), edgy(RNG, (40, 24), np.uint8)

    def function(x):
        sums = ag.matmul(ag.bitcast(x, ag.i8), ag.bitcast(w, ag.i8), zero_points=(3, 0))
        return ag.bitcast(ag.cast(sums, ag.f32), ag.i32)

    expected = np.float32(wide_matmul(x.view(np.int8), w.view(np.int8), 3)).view(np.int32)
    assert_same(run(ag.compile(function, x, target=target), x), expected)


def test_no_range_survives_a_bit_cast():
    x = np.int8([-1, 5])
    check(lambda x: ag.cast(ag.bitcast(ag.minimum(x, 5), ag.u8), ag.i32), x, np.int32([255, 5]))
    with pytest.raises(ag.AccumulatorOverflowError):
        ag.compile(lambda x: ag.cast(ag.bitcast(ag.minimum(x, 5), ag.u8), ag.i8), x)(x)


def test_direct_calls():
    assert_same(ag.zeros((2, 3)), np.zeros((2, 3)), np.float32)
    assert_same(ag.full((2, 2), np.int8([1, 2])), [[1, 2], [1, 2]], np.int8)
    x = np.float16([0, 4, np.inf, 3e-5])
    assert_same(ag.rsqrt(x), np.float16([np.inf, 0.5, 0, np.float64(x[3]) ** -0.5]), np.float16)
    assert_same(ag.cumsum(np.zeros((0, 2), np.int8), 0), np.zeros((0, 2)), np.int64)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ag.bitcast(x, ag.i16), "f32 and i16 differ in size"),
        (lambda x: ag.bitcast(x > 0, ag.u8), "truth values and tf32 have no bit cast"),
        (lambda x: ag.full(3, 300, ag.i8), "the value is 300, outside -128 to 127"),
        (lambda x: ag.full(3, 0.5, ag.i8), "cannot become i8 unasked"),
        (lambda x: ag.full(3, x), "does not broadcast"),
        (lambda x: ag.zeros((2, -1)), "the shape is"),
        (lambda x: ag.argmax(x, (0, 1)), "one axis or None"),
        (lambda x: ag.argmax(x[:0], 0), "an empty array has no max"),
    ],
)
def test_refused(function, message):
    with pytest.raises(ag.InputError, match=message):
        ag.compile(function, np.ones((2, 2), np.float32))
