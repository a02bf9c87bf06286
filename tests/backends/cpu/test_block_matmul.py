"""Products with block-scaled weights have the documented bits on every path and for any rows."""

import numpy as np
import pytest
import wide_vectors
from block_weights import KINDS, Matrix, activations
from export.cpu.linking import launch
from export.export_cases import arrays_of
from support import PATHS, run_everywhere

import augend as ag
from augend.driver.build import assembly
from augend.lang.block_scaled import lookup

ROWS = ag.Dim("rows", max=300)
QUICK = [("Q4_0", True), ("Q8_0", True), ("Q4_K", False)]


def cases():
    for kind in KINDS:
        for rounds in (False, True):
            # Floats are unpacked by the same code everywhere, which is slow to compile for SSE2.
            for path in PATHS if rounds or kind == "Q4_K" else PATHS[:1]:
                is_quick = (kind, rounds) in QUICK and path == PATHS[0]
                yield pytest.param(kind, rounds, path, marks=[pytest.mark.slow] * (not is_quick))


@pytest.mark.parametrize(("kind", "rounds", "path"), list(cases()))
def test_any_number_of_rows_has_the_documented_bits(kind, rounds, path):
    depth = 512 if "_K" in kind else 300  # More than one chunk of floats, and a ragged block.
    matrix, x = Matrix(kind, depth, 40, rounds), activations(19, depth)
    program = ag.compile(
        lambda x: x @ matrix.packed, ag.Spec((ROWS, depth), ag.f32), target=path, threads=1
    )
    expected = program(x)
    np.testing.assert_array_equal(expected, matrix.times(x), strict=True)
    assert {*expected[np.isnan(expected)].view("u4")} == {0x7FC00000}
    for rows in [*map(slice, range(len(x) + 1)), *(slice(row, row + 1) for row in range(len(x)))]:
        np.testing.assert_array_equal(program(x[rows]).view("u4"), expected[rows].view("u4"))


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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "machine", "kinds"),
    [
        ("cpu:neon", "neoverse-n1", ["Q4_K", "MXFP4", "8 bits, integer zeros"]),
        ("cpu:i8mm", "max", ["Q6_K"]),
    ],
    ids=["neon", "i8mm"],
)
def test_arm_has_the_same_bits(path, machine, kinds, tmp_path):
    matrices = [Matrix(kind, 256, 32, rounds) for kind in kinds for rounds in (False, True)]
    x = activations(9, 256)

    def products(flag):
        given = ag.where(flag == flag, x, 0)  # The export draws its own inputs.
        return [rows @ each.packed for each in matrices for rows in (given, given[:1])]

    ag.compile(products, np.zeros(1, np.float32), target=path, threads=1).export(tmp_path)
    wanted = (each.times(rows) for each in matrices for rows in (x, x[:1]))
    for expected, own in zip(arrays_of(tmp_path, "expected").values(), wanted, strict=True):
        np.testing.assert_array_equal(expected, own)
    assert launch(tmp_path, "aarch64", machine) == "PASS\n"


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "rounds"), [("MXFP4", True), ("Q6_K", False)])
def test_the_loops_for_the_widest_vectors_on_any_processor(kind, rounds, monkeypatch, tmp_path):
    monkeypatch.setenv("AUGEND_CACHE_DIR", str(tmp_path))
    wide_vectors.emulate(monkeypatch)
    matrix, x = Matrix(kind, 256, 80, rounds), activations(29, 256)
    spec = ag.Spec((ROWS, 256), ag.f32)
    program = ag.compile(lambda x: x @ matrix.packed, spec, target="cpu:avx512")
    expected = matrix.times(x)
    for rows in range(len(x) + 1):
        np.testing.assert_array_equal(program(x[:rows]), expected[:rows])


@pytest.mark.slow
@pytest.mark.parametrize("path", ["cpu:avxvnni", "cpu:avx512"])
def test_the_paths_with_vnni_use_it(path):
    matrix, spec = Matrix("MXFP4", 64, 32, rounds=True), ag.Spec((ROWS, 64), ag.f32)
    compiled = ag.compile(lambda x: x @ matrix.packed, spec, target=path)._compiled
    text = assembly(compiled.function, compiled.options)
    assert "vpdpbusd" in text
    assert "vpshufb" in text


def test_the_multiply_add_of_the_portable_path_rounds_once():
    """Each sum is just short of a tie in f32, and is that tie once it is rounded to f64."""
    scales = np.float32([[1, -1, 2**-100, 1], [1 + 2**-23, -1 - 2**-23, 2**-100 + 2**-123, 0]])
    codes, x = np.zeros((32, 4), np.uint8), np.zeros((1, 32), np.float32)
    codes[[0, 16]], x[0, [0, 16]] = 1, (1 + 2**-23, 2**-24 - 2**-47)
    w = ag.BlockScaled(codes, scales, bits=1, block=16)
    y = ag.compile(lambda x: x @ w, x, target="cpu:generic")(x)
    np.testing.assert_array_equal(y[0], scales[0] * x[0, 0])
