"""The report's proofs and bounds for block-scaled weights, against float64 on hostile inputs."""

import json

import numpy as np
import pytest
from block_weights import KINDS, Matrix
from click.testing import CliRunner
from frontends.onnx.test_blocks import n_bits

import augend as ag
from augend.cli.commands import augend
from augend.report.measuring import with_measurement

I8 = ag.Precision(activations="i8")


def entries(facts):
    return {entry["name"]: entry for entry in facts["accumulators"]}


def hostile(matrix):
    """Rows whose roundings all go one way, with outliers, of every magnitude, and at the limit."""
    rng, depth = np.random.default_rng(0), len(matrix.steps)
    signs = np.where(matrix.weights()[:, 0] < 0, -1, 1)
    halves, outliers = signs * 0.4999, rng.normal(size=depth)
    halves[:: matrix.block], outliers[3::40] = 127, 1e6
    spread = rng.normal(size=depth) * 10.0 ** rng.uniform(-15, 15, depth)
    return np.array([halves, outliers, spread, np.ones(depth), -np.ones(depth)], np.float32)


def share_of_the_terms(y, x, matrix):
    """The largest error, relative to what the manual says."""
    x, depth, sizes = x.astype(np.float64), x.shape[1], abs(matrix.weights())
    errors = abs(y - x @ matrix.weights())
    if matrix.packed.rounds:
        zeros, scales, minima = (
            abs(matrix.each_row(part, depth))
            for part in (matrix.float_zeros, matrix.scales, matrix.minima)
        )
        sizes = (abs(matrix.steps) + zeros) * scales + minima
        x = np.maximum.reduceat(abs(x), range(0, depth, matrix.block), axis=1)
        x = matrix.each_row(x.T, depth).T
    totals = abs(x) @ sizes
    assert not errors[totals == 0].any()
    return (errors[totals > 0] / totals[totals > 0]).max()


def cases():
    for kind in KINDS:
        for rounds in True, False:
            is_quick = (kind, rounds) in (("Q4_0", True), ("Q4_K", False))
            yield pytest.param(kind, rounds, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("kind", "rounds"), [*cases()])
def test_the_bound_holds_and_the_measurement_is_right(kind, rounds):
    matrix = Matrix(kind, 256 if "K" in kind else 200, 18, rounds, extreme=True)
    x = hostile(matrix)
    program = ag.compile(lambda x: x @ matrix.packed, x, threads=1)
    found = entries(with_measurement(program.report._facts, program._compiled.measure([x])))
    total, error = found["matmul"], share_of_the_terms(program(x), x, matrix)
    assert error <= total["error_bound"]
    assert total["measured"]["error"] == pytest.approx(error, rel=1e-3)
    assert total["weights"] == {"bits": matrix.packed.encoding.bits, "block": matrix.block}
    if not rounds:
        assert [*found] == ["matmul"]
        assert total["error_bound"] < 2e-5
        return
    assert error > 0.7 * total["error_bound"] or matrix.minima.any() or matrix.float_zeros.any()
    blocks = found["matmul.blocks"]
    sums = np.add.reduceat(matrix.steps, range(0, x.shape[1], matrix.block))
    most = 127 * abs(sums).max()
    assert blocks["measured"]["range"] == [-most, most]
    assert blocks["verdict"] == "proved"
    assert most <= blocks["range"][1]


@pytest.mark.parametrize(
    ("kind", "target", "runs"),
    [
        ("Q4_0", "cpu:avx2", (16, 16 * 15 * 127)),
        ("Q8_0", "cpu:avx2", (2, 2 * 128 * 127)),
        pytest.param("Q6_K", "cpu:avx2", (4, 4 * 63 * 127), marks=pytest.mark.slow),
        pytest.param("Q4_0", "cpu:neon", None, marks=pytest.mark.slow),
    ],
)
def test_sums_of_16_bits_are_listed_where_they_are_made(kind, target, runs):
    w, x = Matrix(kind, 256, 16).packed, ag.Spec((1, 256), ag.f32)
    facts = ag.compile(lambda x: x @ w, x, target=target, precision=I8).report.to_dict()
    short = [e for e in facts["accumulators"] if e["dtype"] == "i16"]
    expected = [("matmul.runs", "proved", *runs)] if runs else []
    assert [(e["name"], e["verdict"], e["terms"], e["range"][1]) for e in short] == expected
    assert facts["instructions"] == ["vpmaddubsw" if runs else "sdot"]
    assert facts["operations"] == 2 * 256 * 16
    assert sum(memory["used_bytes"] for memory in facts["memories"]) > w.nbytes


def test_the_bound_counts_activations_that_auto_cast_rounds():
    matrix = Matrix("Q4_0", 64, 16)
    x = hostile(matrix)
    program = ag.compile(lambda x: x @ matrix.packed, x, precision=ag.Precision("all"))
    (total,) = with_measurement(program.report._facts, program._compiled.measure([x]))[
        "accumulators"
    ]
    error = share_of_the_terms(program(x), x, matrix)
    assert 1e-3 < error <= total["error_bound"]
    assert total["measured"]["error"] == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize("size", [4_000, 1e7, 1e30])
def test_what_overflows_a_scale_or_a_sum_in_f16_is_finite(size):
    """32 times the first is beyond f16, as is the second over 127."""
    matrix = Matrix("7 bits, minima", 96, 16, rounds=True, extreme=True)
    x = np.full((1, 96), size, np.float32)
    assert share_of_the_terms(ag.matmul(x, matrix.packed), x, matrix) < 1e-6


def test_an_f16_model_keeps_no_partial_sum_in_f16():
    codes = np.repeat([15, 1], 64)[:, None]
    w = ag.BlockScaled(codes, np.full((4, 1), 60_000, np.float16), zero_points=8)
    x = np.full((1, 128), 127 * 256, np.float16)
    program = ag.compile(lambda x: ag.matmul(x, w, out_dtype=ag.f16), x, precision=I8)
    assert program(x) == 0
    assert entries(program.report.to_dict())["matmul"]["output_rounding"] == "f16"


def test_the_command_line_chooses_the_activations_and_says_what_that_costs(tmp_path, monkeypatch):
    x = np.random.default_rng(0).standard_normal((2, 64), np.float32)
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", x)
    (tmp_path / "m.onnx").write_bytes(n_bits(x, accuracy_level=4)[0].SerializeToString())

    def check(flags):
        done = CliRunner().invoke(augend, f"check m.onnx {flags}", catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return " ".join(done.stdout.split())

    text, page = check("--input x.npy --html page.html"), (tmp_path / "page.html").read_text()
    for words in "y.blocks", "4 bits in blocks of 32", "--activations f32 leaves them":
        assert words in text
        assert words in page
    (exact,) = json.loads(check("--activations f32 --json"))["accumulators"]
    assert exact["operand_format"] == "f32"
    assert exact["error_bound"] < 1e-5
