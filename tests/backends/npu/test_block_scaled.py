"""Block-scaled products on each NPU family, against float64."""

import numpy as np
import pytest
from block_weights import Matrix
from report.test_block_sums import entries, hostile, share_of_the_terms

import augend as ag
from augend.driver.pipeline import lower
from augend.interp import interpret
from augend.ir.verifier import verify
from augend.numerics.dtypes import i8, i16, u8
from augend.numerics.fields import Fields
from augend.report.facts import PRIVATE
from augend.report.measuring import with_measurement

slow = pytest.mark.slow
FAMILIES = "ascend-a2", "xdna2", "trn2", "etsoc1"
KINDS = (
    "Q4_0", "Q8_0", "Q5_0", "Q4_K", "Q6_K", "MXFP4",
    "2 bits, integer zeros", "4 bits, float zeros", "8 bits, integer zeros",
)  # fmt: skip
WAYS = (1, True), (5, True), (5, False)
"""The rows, and whether they are rounded to 8 bits."""
CAST = ag.Precision(auto_cast="matmul")


def product(matrix, rows, target, **options):
    if target == "xdna2" and not matrix.packed.rounds:
        options.setdefault("precision", CAST)
    x = ag.Spec((rows, len(matrix.steps)), ag.f32)
    return ag.compile(lambda x: x @ matrix.packed, x, target=target, **options)


def cases():
    """Each kind meets each family, and is taken in each way."""
    for number, kind in enumerate(KINDS):
        for place, target in enumerate(FAMILIES):
            marks = () if kind == "Q4_0" else slow
            yield pytest.param(kind, target, *WAYS[(number + place) % len(WAYS)], marks=marks)


@pytest.mark.parametrize(("kind", "target", "rows", "rounds"), [*cases()])
def test_ragged_products_keep_their_bound(kind, target, rows, rounds):
    matrix = Matrix(kind, 512 if "_K" in kind else 200, 41, rounds)
    program, x = product(matrix, rows, target), hostile(matrix)
    y = np.concatenate([program.simulate(part).outputs[0] for part in np.split(x, 5 // rows)])
    facts = program.report.to_dict()
    found = entries(facts)
    assert share_of_the_terms(y, x, matrix) <= found["matmul"]["error_bound"]
    assert found["matmul"]["error_bound"] < (0.008 if rounds or target == "xdna2" else 4e-5)
    assert ("matmul.blocks" in found) == (rounds and (rows == 1 or target == "xdna2"))
    assert not facts["checks"]
    assert all(loop["share"] < 0.05 for loop in facts["charged"]["scalar_loops"])
    if rounds:  # That bound is loose, but the roundings are known.
        np.testing.assert_allclose(y[1], matrix.times(x)[1], 0, 1e-5 * abs(y[1]).max())


@pytest.mark.parametrize("word", [u8, i16])
def test_codes_of_any_width_are_packed_without_a_spare_bit(word):
    for bits in range(1, 9):
        fields = Fields(bits, i8 if bits == 8 else word)
        codes = np.random.default_rng(bits).integers(0, 1 << bits, (2, fields.in_group, 3, 5), "u1")
        words = fields.packed(codes)
        assert words.nbytes * 8 == codes.size * bits
        np.testing.assert_array_equal(fields.unpacked(words), codes)


@slow
@pytest.mark.parametrize("target", FAMILIES)
@pytest.mark.parametrize(("kind", "rows"), [("Q4_0", 1), ("Q8_0", 16)])
def test_only_narrow_bytes_reach_the_chip(kind, rows, target):
    matrix = Matrix(kind, 512, 1024, rounds=True)
    times = product(matrix, rows, target)._compiled.lower().times
    moved = sum(stage.traffic.off_chip for stage in times.stages)
    around = 4 * rows * (4 * 512 + 1024) + (64 << 10)  # Activations, in their several forms.
    assert matrix.packed.nbytes <= moved <= 1.1 * matrix.packed.nbytes + around


def test_f32_on_a_chip_without_that_product_is_refused_with_the_ways_out():
    matrix = Matrix("Q4_0", 64, 8)
    with pytest.raises(ag.UnsupportedError, match=r"--auto-cast matmul.*--activations i8"):
        product(matrix, 1, "xdna2", precision=ag.Precision())


def test_auto_cast_is_in_the_bound_and_in_the_measurement():
    matrix = Matrix("8 bits, integer zeros", 100, 8)
    program, x = product(matrix, 5, "trn2", precision=ag.Precision("all")), hostile(matrix)
    total = entries(with_measurement(program.report._facts, program._compiled.measure([x])))
    total, error = total["matmul"], share_of_the_terms(program.simulate(x).outputs[0], x, matrix)
    assert (total["operand_format"], total["decided_by"]["operand_format"]) == ("bf16", "auto_cast")
    assert max(error, total["measured"]["error"]) <= total["error_bound"]
    assert min(error, total["measured"]["error"]) > 1e-4


@slow
@pytest.mark.parametrize("target", FAMILIES)
def test_extreme_scales_and_activations_that_are_not_finite(target):
    rng = np.random.default_rng(0)
    scales = np.float16([[6e-8, -3e-5, 6.2e-5, 65504, -0.0, np.inf]] * 2)
    w = ag.BlockScaled(rng.integers(0, 16, (64, 6)), scales, zero_points=8)
    x, options = rng.integers(-126, 127, (2, 64)).astype(np.float32), {"target": target}
    x[:, ::32], x[1, 40] = 127, np.nan
    program = ag.compile(lambda x: x @ w, x, precision=ag.Precision(activations="i8"), **options)
    (y,) = program.simulate(x).outputs
    np.testing.assert_allclose(y[0, :5], x[0].astype(np.float64) @ w.dequantized()[:, :5], 1e-6)
    assert not np.isfinite(y[0, 5])
    assert np.isnan(y[1]).all()


@slow
@pytest.mark.parametrize(("target", "rows"), [("ascend-a5", 1), ("trn1", 3), ("xdna2", 1)])
def test_every_pass_reads_back_and_keeps_the_meaning_of_long_blocks(target, rows):
    rng = np.random.default_rng(0)
    w = ag.BlockScaled(rng.integers(0, 8, (700, 9)), rng.normal(size=(2, 9)), bits=3, block=512)
    x = rng.integers(-126, 127, (rows, 700)).astype(np.float32)
    x[:, ::512] = 127
    expected = np.maximum(x.astype(np.float64) @ w.dequantized(), 0) + 1
    options = {"target": target, "precision": ag.Precision(activations="i8")}
    compiled = ag.compile(lambda x: ag.maximum(x @ w, 0) + 1, x, **options)._compiled

    def watch(name, function):
        if name in ("repack_blocks", "emit_kernels"):
            verify(function)
            assert str(ag.parse(str(function), function.constants)) == str(function)
            np.testing.assert_allclose(interpret(function, x)[0], expected, 0, 0.01)

    lower(compiled.function, compiled.options, watch)
    np.testing.assert_allclose(compiled.simulate([x])[0], expected, 0, 0.01)


@ag.kernel
def _own_product(x, w, y: ag.Out):
    y[...] = ag.mma(ag.acc(y.shape, ag.f32), x, w[:, :])


@slow
@pytest.mark.parametrize("target", FAMILIES)
def test_a_users_kernel_unpacks_on_the_chip_too(target):
    matrix, x = Matrix("Q4_0", 64, 32), np.eye(4, 64, 30, dtype=np.float32)
    y = np.zeros((4, 32), np.float32)
    options = {"target": target, "precision": CAST if target == "xdna2" else None}
    program = ag.compile(_own_product, x, matrix.packed, y, **options)
    tolerance = 2.0**-8 if target == "xdna2" else 0
    np.testing.assert_allclose(
        program.simulate(x, y).outputs[0], matrix.weights()[30:34], tolerance
    )
    assert program.report._facts[PRIVATE]["constant_bytes"] < 1.1 * matrix.packed.nbytes
