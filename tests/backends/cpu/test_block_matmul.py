"""Products with block-scaled weights have the documented bits on every path and for any rows."""

import numpy as np
import pytest
from block_weights import KINDS, Matrix, activations
from support import PATHS, run_everywhere

import augend as ag
from augend.lang.block_scaled import lookup

ROWS = ag.Dim("rows", max=300)
QUICK = [("Q4_0", True), ("Q8_0", True), ("Q4_K", False)]


def cases():
    for kind in KINDS:
        for rounds in (False, True):
            for path in PATHS:
                is_quick = (kind, rounds) in QUICK and path == PATHS[0]
                yield pytest.param(kind, rounds, path, marks=[pytest.mark.slow] * (not is_quick))


@pytest.mark.parametrize(("kind", "rounds", "path"), list(cases()))
def test_any_number_of_rows_has_the_documented_bits(kind, rounds, path):
    depth = 512 if "_K" in kind else 300  # More than one chunk of floats, and a ragged block.
    matrix, x = Matrix(kind, depth, 40, rounds), activations(19, depth)
    program = ag.compile(
        lambda x: x @ matrix.packed, ag.Spec((ROWS, depth), ag.f32), target=path, threads=1
    )
    expected = matrix.times(x)
    for rows in range(len(x) + 1):
        np.testing.assert_array_equal(program(x[:rows]), expected[:rows], strict=True)
    for row in range(8):
        np.testing.assert_array_equal(program(x[row : row + 1])[0], expected[row])


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_largest_sums_do_not_overflow(kind):
    matrix = Matrix(kind, 256, 16, rounds=True, extreme=True)
    x = np.float32([[1], [-1]] * 2).repeat(256, 1)
    np.testing.assert_array_equal(ag.matmul(x, matrix.packed), matrix.times(x))


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize("rows", [1, 131, ROWS], ids=str)
def test_threads_tasks_and_chunks_change_no_bit(rows, rounds):
    matrix, x = Matrix("Q4_0", 1184, 197, rounds), activations(1 if rows == 1 else 131, 1184)
    bias, spec = np.arange(197, dtype=np.float32), ag.Spec((rows, 1184), ag.f32)
    program = ag.compile(lambda x: ag.matmul(x, matrix.packed, bias=bias), spec, threads=2)
    np.testing.assert_array_equal(program(x), matrix.times(x) + bias)


@pytest.mark.parametrize("rounds", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_ir_means_the_same_after_every_pass(rounds):
    matrix, x = Matrix("7 bits, minima", 100, 20, rounds), activations(8, 100)
    program = ag.compile(lambda x: x @ matrix.packed, x, threads=1)
    np.testing.assert_array_equal(run_everywhere(program, x), matrix.times(x))


def test_activations_that_feed_several_products_are_rounded_once():
    q, k = Matrix("Q4_0", 64, 32, True), Matrix("Q8_0", 64, 16, True)
    x = activations(2, 64).reshape(1, 2, 64)
    program = ag.compile(lambda x: (x @ q.packed, x @ k.packed), x)
    assert program.ir("tile").count("saturate=True") == 1
    for actual, matrix in zip(program(x), (q, k), strict=True):
        np.testing.assert_array_equal(actual[0], matrix.times(x[0]))


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[pytest.mark.slow] * (k != "Q8_0")) for k in list(KINDS)[1:8]]
)
def test_a_lookup_reads_the_same_copy_as_the_product(kind):
    matrix = Matrix(kind, 256 if "_K" in kind else 72, 35)

    def tied(places):
        rows = lookup(matrix.packed, places)
        return rows, rows @ matrix.packed

    program, places = ag.compile(tied, ag.Spec((ROWS,), ag.i32)), np.int32([34, 0, 17])
    rows, products = program(places)
    np.testing.assert_array_equal(rows, matrix.weights().T[places])
    np.testing.assert_array_equal(products, matrix.times(rows))
    assert sum(array.nbytes for array in program.constants.values()) == matrix.packed.nbytes
    assert "op.setup" not in program.ir("engine")
