"""ET-SoC-1's multiplies, against the vendor's emulator and against fractions."""

from fractions import Fraction

import numpy as np
import pytest
from backends.npu.etsoc.chips import smaller
from check.npu.programs import simulate
from check.npu.shires import ET, product
from numerics.exactly import assert_values, assert_within_bound, product_terms

import augend as ag
from augend.numerics.dtypes import as_dtype
from augend.sim.matrix import fused, multiply_add, truncating

TINY = 2.0**-126


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def dot(adder, start, a, b):
    dtype = np.float32 if adder is fused else np.float16
    start = None if start is None else np.array([[start]], np.float32)
    return adder(start, np.array([a], dtype), np.array([b], dtype).T)[0, 0]


def to_24_bits(value):
    """To nearest even, and then to zero if subnormal."""
    if value == 0:
        return value
    size = abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    step = Fraction(2) ** (exponent - (size < Fraction(2) ** exponent) - 23)
    rounded = round(value / step) * step
    return rounded * (abs(rounded) >= TINY)


@pytest.mark.parametrize("exponents", [[0], [0, -12, -24], [0, -63, -75, -76, -126]])
def test_f32_is_a_chain_of_fused_steps(exponents):
    rng = np.random.default_rng(len(exponents))
    sizes = [1, -1, 1 + 2**-23, 1 - 2**-24, 1 + 2**-12, 2**-12 - 1, 1 - 2**-23, 0]
    for _ in range(150):
        a, b, start = (
            (rng.choice(sizes, shape) * 2.0 ** rng.choice(exponents, shape)).astype(np.float32)
            for shape in ((2, 3), (3, 2), (2, 2))
        )
        for (i, j), actual in np.ndenumerate(fused(start, a, b)):
            total = to_24_bits(Fraction(float(start[i, j])))
            for pair in zip(a[i], b[:, j], strict=True):
                x, y = (to_24_bits(Fraction(float(value))) for value in pair)
                total = to_24_bits(total + x * y)
            assert actual == (float(total) if (a[i] * 1.0 != 0) @ (b[:, j] != 0) else start[i, j])


@pytest.mark.parametrize(
    ("start", "a", "b", "expected"),
    [
        # In f64 this sum is a tie, which would go to the even side.
        (1 + 2**-23, [1 + 2**-23], [2**-24 - 2**-47], 1 + 2**-23),
        (None, [np.inf], [0.0], np.nan),
        (1, [np.inf], [0.0], 1),
        (1, [np.inf], [-0.0], np.nan),
        (None, [1, 0], [1, np.nan], 1),
        (None, [-1, 0], [0, 1], -0.0),
        (0, [-1], [0], 0),
        (1, [np.inf], [TINY / 2], np.nan),
        (None, [TINY], [-0.5], -0.0),
        (TINY / 2, [0], [1], TINY / 2),
        (TINY / 2, [TINY], [1], TINY),
        (None, [TINY], [1 - 2**-24], 0),
        (TINY, [2**-76], [-(2**-75)], TINY),
        (3e38, [3e38], [1], np.inf),
    ],
)
def test_f32_flushes_subnormals_and_skips_zeros(start, a, b, expected):
    assert_values(dot(fused, start, a, b), np.float32(expected))


@pytest.mark.parametrize(
    ("start", "a", "b", "expected"),
    [
        (1, [-(2**-14), 0], [2**-14, 0], 1 - 2**-24),
        (1, [1.5 * 2**-12, 0], [2**-12, 0], 1),
        (1, [np.inf, 1], [0, 0], 1),
        (1, [np.inf, 1], [0, 1], np.nan),
        (None, [np.inf, 1], [0, 0], np.nan),
        (None, [2**-15, 1], [2**15, 0], 0),
        (None, [-1, -1], [0, 0], -0.0),
        (None, [2, 3, 5], [1, 1, 1], 10),
        # The emulator's results where two addends cancel and the third has lost its bits.
        (-2.25, [1.5, -(2**-12)], [1.5, 2**-14], -0.0),
        (0.75, [1.5, -1.5 * 2**-13], [-0.5, 2**-14], -(2**-26)),
        (-1.5, [-1.5, -1.5 * 2**-14], [-1, -(2**-13)], 2**-25),
        (0.5 - 2**-25, [1.5 * 2**-14, 1], [1.5 * 2**-12, -0.5], 2**-26),
        (2**-26 + 2**-49, [1.5, -1.5], [1.5, 1.5], 0),
    ],
)
def test_f16_adds_pairs_toward_zero(start, a, b, expected):
    assert_values(dot(truncating, start, a, b), np.float32(expected))


@pytest.mark.parametrize(("adder", "dtype"), [(fused, np.float32), (truncating, np.float16)])
def test_a_stack_gives_the_bits_of_each_product(adder, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in ((5, 3, 8), (5, 8, 4)))
    start = rng.standard_normal((5, 3, 4)).astype(np.float32)
    assert_values(adder(start, a, b), np.stack(list(map(adder, start, a, b))), np.float32)


@pytest.mark.parametrize(
    "name",
    [
        "f32_k16",
        "f32_k256",
        "f32_tiny",
        "f32_special",
        "f16_k32",
        "f16_k512",
        "i8_k128",
        "u8i8_k128",
    ],
)
def test_the_emulators_recorded_bits(name, shared):
    with np.load(shared / "data" / "etsoc1-multiplies.npz") as recorded:
        a, b, c = (recorded[f"{name}_{part}"] for part in "abc")
    (y,) = simulate(product(len(b), *(as_dtype(x.dtype).name for x in (a, b))).parse(), [a, b], ET)
    assert (y.dtype, y.tobytes()) == (c.dtype, c.tobytes())


def test_an_integer_sum_wraps():
    a = np.full((16, 33088), 255, np.uint8)
    total = multiply_add(ET.instruction("ima.u8.u8"), None, a, a.T)
    assert (total == -2_143_420_096).all()


def matmul(a, b, target="etsoc1"):
    program = ag.compile(ag.matmul, a, b, target=target)
    return program.simulate(a, b).outputs[0], program.report.to_dict()


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("terms", [1, 2, 3, 33])
def test_the_error_bound_holds(dtype, terms):
    """Terms cancel, are absorbed, or fall just short of what an adder keeps."""
    rng, near = np.random.default_rng(terms), float(np.finfo(dtype).eps)
    a, b = (
        (
            rng.choice([1, -1, 1.5, 2 - near, near - 2, 1 + near, 0], shape)
            * 2.0 ** rng.choice([0, 0, -1, -11, -12, -13, -14], shape)
        ).astype(dtype)
        for shape in ((12, terms), (terms, 16))
    )
    result, report = matmul(a, b)
    assert_within_bound(result, product_terms(a, b), report["accumulators"][0])


def test_f16_can_lose_more_than_rounding_to_nearest_would():
    short = 1 - 2**-11
    a = np.array([[1, 0] + [short * 2**-11, short * 2**-13] * 63], np.float16)
    b = np.array([[1, 0] + [2**-12] * 126], np.float16).T
    result, report = matmul(a, b)
    exact = (a.astype(np.float64) @ b).item()
    assert result.item() == 1
    assert 128 * 2**-24 < 1 - 1 / exact <= report["accumulators"][0]["error_bound"]


def test_f16_sums_of_one_sign_fall_short_and_the_report_says_so():
    rng = np.random.default_rng(0)
    a, b = (rng.random(shape).astype(np.float16) for shape in ((16, 4096), (4096, 16)))
    a[8:] *= -1
    result, report = matmul(a, b, smaller(1, 2048))  # More shires would split the sum.
    errors = result / (a.astype(np.float64) @ b) - 1
    assert -report["accumulators"][0]["error_bound"] <= errors.min() <= errors.max() < 0
    assert errors.mean() == pytest.approx(-5.0e-5, rel=0.1), "as on the emulator"
    assert any("toward zero" in sentence for sentence in report["assumes"])


def test_one_f16_step_never_overshoots_or_loses_more_than_the_bound_allows_its_terms():
    rng = np.random.default_rng(0)
    a, b = (
        (rng.uniform(-2, 2, shape) * 2.0 ** rng.integers(-6, 7, shape)).astype(np.float16)
        for shape in ((300, 2), (2, 300))
    )
    a, b = (np.where(abs(x) < 2**-14, 0, x).astype(np.float64) for x in (a, b))
    start = (a @ b * rng.choice([-1, -0.5, 1e-7, 3, 1e7], (300, 300))).astype(np.float32)
    for c, x, y in ((start, a, b), (abs(start), abs(a), abs(b))):
        error = truncating(c, x.astype(np.float16), y.astype(np.float16)) - (c + x @ y)
        assert (abs(error) <= 1.25 * 2**-23 * (abs(c) + abs(x) @ abs(y))).all()
    assert (error <= 0).all()
