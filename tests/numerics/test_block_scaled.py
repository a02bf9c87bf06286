"""`ag.BlockScaled` as a user holds it: its arguments, direct calls, pickles, caching and export."""

import pickle
import pickletools

import ml_dtypes
import numpy as np
import pytest
from export.cpu.linking import launch

import augend as ag

RANDOM = np.random.default_rng(0)
CODES, SCALES = RANDOM.integers(0, 16, (80, 20)), RANDOM.uniform(0.5, 1, (3, 20)).astype(np.float32)
X = RANDOM.standard_normal((2, 80), np.float32)


def exact(codes=CODES, scales=SCALES, zero=8):
    return X @ ((codes - zero) * scales.astype(np.float64).repeat(32, axis=0)[:80])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bits": 9}, "bits must be from 1 to 8"),
        ({"bits": 4.0}, "bits must be a whole number"),
        ({"bits": 3}, "codes of 3 bits are from 0 to 7, .* these are from 0 to 15"),
        ({"block": 0}, "a block must have from 1 to 65,536 rows, not 0"),
        ({"block": -32}, "a block must have from 1 to 65,536 rows"),
        ({"codes": np.ma.masked_less(CODES, 3)}, "codes is a masked array"),
        ({"block": 16}, r"scales has shape \(3, 20\), .* \(5, 20\)"),
        ({"codes": CODES / 2}, "codes must be a matrix of integers"),
        ({"codes": CODES[0]}, "codes must be a matrix of integers"),
        ({"codes": CODES - 1}, "from -1 to 14"),
        ({"codes": CODES + 1}, "from 0 to 15, or from -8 to 7, but these are from 1 to 16"),
        ({"codes": [[1], [2, 3]]}, "codes does not make an array"),
        ({"scales": None}, "scales must be integers or floats"),
        ({"scales": SCALES.T}, r"scales has shape \(20, 3\)"),
        ({"scales": np.full((3, 20), 1e300)}, "scales must be within the range of f32"),
        ({"zero_points": "8"}, "zero_points must be integers or floats"),
        ({"zero_points": np.zeros(20)}, r"zero_points has shape \(20,\)"),
    ],
)
def test_a_wrong_argument_is_named(change, message):
    with pytest.raises(ag.InputError, match=message):
        ag.BlockScaled(**{"codes": CODES, "scales": SCALES} | change)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x, w: ag.matmul(w, x.T), "second operand"),
        (lambda x, w: x[:, :20] + w, "second operand"),
        (lambda x, w: ag.sum(w), "second operand"),
        (lambda x, w: x[:, 1:] @ w, "79"),
        (lambda x, w: ag.cast(x, ag.i8) @ w, "not i8"),
    ],
)
def test_a_wrong_use_is_refused(use, message):
    w = ag.BlockScaled(CODES, SCALES)
    with pytest.raises(ag.AugendError, match=message):
        ag.compile(use, X, w)
    with pytest.raises(ag.AugendError):
        ag.sum(w)


def test_direct_calls_and_cached_programs_have_their_own_weights():
    """First only the scales differ, and then the codes and the zero point."""
    for codes, scales, zero in (CODES, SCALES, 8), (CODES, -SCALES, 8), (15 - CODES, SCALES, 7):
        w = ag.BlockScaled(codes, scales, zero_points=zero)
        for y in ag.matmul(X, w), ag.compile(lambda x, w: x @ w, X, w)(X):
            np.testing.assert_allclose(y, exact(codes, scales, zero), atol=1e-4)


def test_an_array_multiplies_with_the_operator():
    w = ag.BlockScaled(CODES, SCALES, zero_points=8)
    np.testing.assert_allclose(X @ w, exact(), atol=1e-4)
    with pytest.raises(ag.InputError, match=r"ag\.matmul: .* not f64"):
        X.astype(np.float64) @ w


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e8m0fnu", "longdouble", "float16"])
def test_scales_may_be_any_floats_and_codes_any_integers(name):
    scales = SCALES.astype(getattr(ml_dtypes, name, name))
    w = ag.BlockScaled((CODES - 8).astype(ml_dtypes.int4), scales, block=np.int8(32))
    np.testing.assert_allclose(X @ w.dequantized(), exact(scales=scales), atol=1e-4)


@pytest.mark.parametrize(
    ("block", "target"),
    [
        (12, "cpu"),
        *(pytest.param(n, "cpu", marks=pytest.mark.slow) for n in (1, 8, 24, 48)),
        pytest.param(24, "cpu:generic", marks=pytest.mark.slow),
    ],
)
def test_a_block_may_have_any_size(block, target):
    rng, shape = np.random.default_rng(block), (-(-80 // block), 20)
    scales, zeros = rng.uniform(0.5, 1, shape).astype(np.float32), rng.integers(0, 16, shape)
    w = pickle.loads(pickle.dumps(ag.BlockScaled(CODES, scales, block=block, zero_points=zeros)))
    real = (CODES - zeros.repeat(block, 0)[:80]).astype(np.float32) * scales.repeat(block, 0)[:80]
    np.testing.assert_array_equal(w.dequantized(), real)
    np.testing.assert_allclose(X @ w, X.astype(np.float64) @ real, atol=1e-4)

    # With a 127 in each block, rounding is exact only if each block has a scale of its own.
    steps = rng.integers(-127, 128, (3, 80))
    steps[:, ::block] = 127
    x = np.float32(steps * 2.0 ** rng.integers(-3, 4, shape[0]).repeat(block)[:80])
    rows, precision = ag.Spec((ag.Dim("rows"), 80), ag.f32), ag.Precision(activations="i8")
    y = ag.compile(lambda x: x @ w, rows, precision=precision, target=target)(x)
    assert (abs(y - x.astype(np.float64) @ real) <= 1e-6 * (abs(x) @ abs(real))).all()


def test_the_matrix_keeps_its_own_copy():
    codes, scales = CODES.copy(), SCALES.copy()
    w = ag.BlockScaled(codes, scales, zero_points=8)
    codes[:], scales[:] = 0, 0
    np.testing.assert_allclose(ag.matmul(X, w), exact(), atol=1e-4)


def test_its_pickle_is_narrow_and_names_nothing_private():
    scales = SCALES.astype(ml_dtypes.bfloat16)
    w = ag.BlockScaled(CODES, scales, zero_points=CODES[:3])
    data = pickle.dumps(w)
    names = {x for _, x, _ in pickletools.genops(data) if isinstance(x, str)}
    assert not [name for name in names if "." in name]
    assert len(data) < w.nbytes + 400
    np.testing.assert_array_equal(pickle.loads(data).dequantized(), w.dequantized())


def test_a_program_is_cached_and_pickled_with_its_activations():
    w = ag.BlockScaled(CODES, SCALES, zero_points=8)
    plain, rounded = (
        ag.compile(lambda x: x @ w, X, precision=ag.Precision(activations=kind))
        for kind in ("f32", "i8")
    )
    assert 1e-3 < abs(rounded(X) - plain(X)).max() < 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rounded))(X), rounded(X))


@pytest.mark.slow
@pytest.mark.parametrize("activations", ["f32", "i8"])
def test_a_c_export_has_narrow_weights_and_runs(activations, tmp_path):
    rng = np.random.default_rng(1)
    scales = rng.uniform(size=(32, 1024)).astype(np.float16)
    w = ag.BlockScaled(rng.integers(0, 16, (1024, 1024)), scales, zero_points=8)
    x, precision = ag.Spec((ag.Dim("rows", 8), 1024), ag.f32), ag.Precision(activations=activations)
    ag.compile(lambda x: x @ w, x, precision=precision, threads=2).export(tmp_path)
    assert next(tmp_path.glob("*.o")).stat().st_size < 1.1 * w.nbytes
    assert "_PACKED_BYTES 64\n" in next(tmp_path.glob("ag_*.h")).read_text()
    assert launch(tmp_path) == "PASS\n"
