"""`ag.BlockScaled`: what it holds, what it refuses, and how `ag.matmul` takes it."""

import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
from block_weights import KINDS, Matrix, activations

import augend as ag
from augend.numerics.blocks import Columns, Encoding

CODES, SCALES = np.ones((64, 3), np.int8), np.ones((2, 3), np.float32)


@pytest.mark.parametrize("kind", KINDS)
def test_packing_loses_nothing(kind):
    matrix = Matrix(kind, 512 if "_K" in kind else 200, 37)
    for name, part in matrix.packed.columns(slice(5, 35)).parts().items():
        np.testing.assert_array_equal(part, matrix.given[name][5:35], strict=True)
    np.testing.assert_array_equal(matrix.packed.dequantized(), matrix.weights(), strict=True)


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("is_signed", [False, True])
def test_the_matrix_is_the_codes_less_the_zero_points_times_the_scales(bits, is_signed):
    rng, low = np.random.default_rng(bits), -(1 << bits - 1) * is_signed
    codes, scales = rng.integers(low, low + (1 << bits), (70, 19)), rng.normal(size=(3, 19))
    scales = scales.astype(np.float16)
    arrays = rng.integers(low, low + (1 << bits), (3, 19)), rng.integers(-99, 999, (3, 19)) / 4
    for zeros in (0, 1, -3, 300, 0.5, *arrays):
        w = ag.BlockScaled(codes, scales, bits=bits, zero_points=zeros)
        each = (np.broadcast_to(x, (3, 19)).repeat(32, 0)[:70] for x in (zeros, scales))
        expected = (codes - next(each)) * next(each).astype(np.float64)
        np.testing.assert_array_equal(w.dequantized(), expected.astype(np.float32))


def test_it_takes_the_bytes_of_a_file_and_few_more_while_it_is_packed():
    def read(some):
        count = some.stop - some.start
        return Columns(np.ones((count, 1024), np.uint8), np.ones((count, 32), np.float16))

    tracemalloc.start()
    w = ag.BlockScaled.from_columns(read, (1024, 1 << 15), Encoding(4, 32, 8))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert w.nbytes == 18 << 20
    assert peak < 1.3 * w.nbytes


@pytest.mark.parametrize(
    ("product", "message"),
    [
        (lambda x, w: ag.matmul(x[:, :60], w), "cannot be multiplied"),
        (lambda x, w: ag.matmul(x.astype(np.float64), w), "f32 or narrower floats, not f64"),
        (lambda x, w: ag.matmul(x.astype(np.int8), w), "f32 or narrower floats, not i8"),
        (lambda x, w: ag.matmul(x, w, zero_points=(0, 8)), "take no zero_points"),
        (lambda x, w: ag.matmul(x, w, bias=np.ones(4, np.float32)), "the bias has shape"),
        (lambda x, w: ag.matmul(w, x), "the second operand"),
        (lambda x, w: ag.Precision(activations="i4"), 'activations must be "i8", "f32" or None'),
    ],
)
def test_bad_products_are_refused(product, message):
    with pytest.raises(ag.InputError, match=message):
        product(np.ones((2, 64), np.float32), ag.BlockScaled(CODES, SCALES))


@pytest.mark.parametrize(("asks", "policy"), [(False, "i8"), (True, "f32")])
def test_the_precision_overrules_the_model(asks, policy):
    w, x = Matrix("Q4_0", 32, 16, rounds=asks).packed, activations(1, 32)
    program = ag.compile(lambda x: x @ w, x, precision=ag.Precision(activations=policy))
    np.testing.assert_array_equal(program(x), Matrix("Q4_0", 32, 16, rounds=not asks).times(x))


def test_an_eager_product_takes_any_batch_and_keeps_no_weights():
    matrix, x = Matrix("Q4_0", 32, 5), activations(1, 6 * 32).reshape(32, 3, 2).astype(np.float16)
    w, out = pickle.loads(pickle.dumps(matrix.packed)), np.empty((2, 3, 5), np.float16)
    ag.matmul(x.T, w, bias=[1, 2, 3, 4, 5], out_dtype=ag.f16, out=out)
    expected = matrix.times(x.T.reshape(6, 32).astype(np.float32)) + np.float32([1, 2, 3, 4, 5])
    np.testing.assert_array_equal(out.reshape(6, 5), expected.astype(np.float16))
    codes = weakref.ref(w.parts["codes"])
    del w
    gc.collect()
    assert codes() is None


@pytest.mark.parametrize(("rows", "depth", "count"), [(0, 32, 2), (2, 0, 3), (2, 32, 0)])
def test_an_empty_product_is_zeros(rows, depth, count):
    w = ag.BlockScaled(np.ones((depth, count), int), np.ones((depth // 32, count)))
    y = ag.matmul(np.ones((rows, depth), np.float32), w)
    np.testing.assert_array_equal(y, np.zeros((rows, count), np.float32), strict=True)


def test_one_block_may_have_any_length():
    w = ag.BlockScaled(np.full((50, 2), 3), [[1, 2]], block=50, zero_points=1)
    assert ag.matmul(np.ones(50, np.float32), w).tolist() == [100, 200]
