"""Whole programs, exported for Trainium and run by their own runner against the stand-in."""

import ast
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from check.npu.programs import Source
from export.export_cases import CASES, LONG, exported, manifest_of
from export.nki.launching import STAND_IN, assert_charged_as_executed, latest, launch, run_runner
from numerics.exactly import doubles

import augend as ag


def whole(shape, dtype, limit=8):
    """Sums of these are exact in any order, so every bit must agree."""
    return np.random.default_rng(np.prod(shape)).integers(-limit, limit + 1, shape).astype(dtype)


def assert_exported(folder, function, *inputs, target="trn2", rtol=0):
    program = ag.compile(function, *inputs, target=target)
    program.export(folder, overwrite=True)
    expected = program.simulate(*(x.copy() for x in inputs)).outputs
    actual = launch(folder, *inputs)
    assert actual[len(expected) :] in ([], [0])
    assert_charged_as_executed(program)
    for mine, theirs in zip(actual, expected, strict=False):
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(doubles(mine), doubles(theirs), rtol=rtol, atol=rtol)
    return (folder / manifest_of(folder)["name"] / "__init__.py").read_text()


@pytest.mark.parametrize(
    "target", ["trn2", *(pytest.param(name, marks=pytest.mark.slow) for name in ("trn1", "trn3"))]
)
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=pytest.mark.slow if case in LONG else ()) for case in CASES]
)
def test_the_common_cases_pass_their_runner_and_execute_what_was_charged(case, target, tmp_path):
    program = ag.compile(*CASES[case](), target=target)
    program.export(tmp_path)
    assert run_runner(tmp_path) == 0
    assert_charged_as_executed(program)
    assert ("SBUF", "SBUF") not in latest().moved


@pytest.mark.parametrize(
    ("target", "dtype", "algorithm", "terms", "words"),
    [
        ("trn1", ag.f16, None, 300, "nl.float16"),
        ("trn1", ag.fp8_e4m3, None, 129, "nl.float8_e4m3,"),
        ("trn3", ag.fp8_e4m3fn, None, 40, "nl.float8_e4m3fn"),
        ("trn2", ag.f32, "TF32_TF32_F32", 140, "nl.tfloat32"),
        ("trn3", ag.bf16, "BF16_BF16_BF16", 300, "nl.bfloat16, buffer=nl.psum"),
        ("trn2", ag.fp8_e5m2, "ANY_F8_ANY_F8_F32_FAST_ACCUM", 601, "double_row"),
        ("trn3", ag.fp8_e4m3, "ANY_F8_ANY_F8_F32_FAST_ACCUM", 456, "double_row"),
        ("trn2", ag.u8, None, 130, "nl.bfloat16"),
    ],
)
def test_each_format_of_product(target, dtype, algorithm, terms, words, tmp_path):
    def product(a, b):
        return ag.matmul(a, b, algorithm=algorithm)

    a, b = whole((9, terms), dtype, 96), whole((terms, 20), dtype, 96)
    assert words in assert_exported(tmp_path, product, a, b, target=target)


@pytest.mark.parametrize("algorithm", ["BF16_BF16_F32_X3", "TF32_TF32_F32_X3"])
def test_split_products_truncate_their_parts(algorithm, tmp_path):
    a, b = (np.random.default_rng(n).standard_normal((6, 6)).astype(np.float32) for n in (1, 2))
    a[0, 0] = np.inf
    assert_exported(tmp_path, lambda a, b: ag.matmul(a, b, algorithm=algorithm), a, b, rtol=5e-7)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["trn1", "trn3"])
def test_ragged_blocks_on_many_cores_stay_loops(target, tmp_path):
    bias = whole(2100, np.float32)
    text = assert_exported(
        tmp_path,
        lambda a, b: ag.cast(ag.maximum(ag.matmul(a, b, bias=bias), 0), ag.bf16),
        whole((400, 150), ag.bf16),
        whole((150, 2100), ag.bf16),
        target=target,
    )
    assert ("if core == " in text) == (target == "trn3")
    assert len(text.splitlines()) < 400


@ag.kernel
def rearranged(x: ag.Tensor, y: ag.Out):
    sums = ag.drain(ag.mma(ag.acc((8, 8), ag.f32), x, x))
    y[1:7] = y[1:7] + sums[2:8] * sums.T[0:6]


OTHERS = {
    "batch norm": (ag.batch_norm, whole((3, 5, 4, 4), np.float32)),
    "layer norm": (lambda x: ag.batch_norm(x, axis=0), whole((130, 300), ag.bf16)),
    "max pool": (lambda x: ag.max_pool2d(x, 3, stride=2, padding=1), whole((1, 3, 7, 7), np.int8)),
    "column minima": (lambda x: ag.min(x, 0), whole((150, 270), np.float32, 1000)),
    "one row": (lambda x: x @ whole((16, 256), np.float32) + 1, whole((1, 16), np.float32)),
    "backwards": (lambda x: x[::-1, ::-1] * 2, whole((5, 6), np.float32)),
    "six axes": (lambda x: x + 1, whole((2, 1, 2, 3, 1, 2), np.int64)),
    "across partitions": (rearranged, whole((8, 8), np.float32), whole((8, 8), np.float32)),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_layers_and_views(name, tmp_path):
    assert_exported(
        tmp_path, *OTHERS[name], rtol={"batch norm": 1e-6, "layer norm": 1e-2}.get(name, 0)
    )


@pytest.mark.slow
def test_tiles_too_wide_for_a_share_keep_all_their_rows(tmp_path):
    """Rows from the middle of a tile would start at partitions that no engine can."""
    a, b = whole((128, 8), np.float32), whole((8, 2048), np.float32)

    def many_terms(a, b, *more):
        return sum(more, a @ b)

    more = [whole((128, 2048), np.float32)] * 4
    assert "private_hbm" not in assert_exported(tmp_path, many_terms, a, b, *more, target="trn3")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "target"), [("ad01", "trn1"), ("kws", "trn2"), ("resnet8", "trn3")]
)
def test_mlperf_tiny_has_the_simulators_bits(model, target, shared, tmp_path, capsys):
    program = ag.load(shared / "models" / f"{model}_int8.tosa", target=target)
    program.export(tmp_path)
    assert run_runner(tmp_path) == 0
    assert_charged_as_executed(program)
    assert "has the simulator's bits" in capsys.readouterr().out


def test_only_what_follows_a_rounded_sum_of_floats_may_be_a_step_off(tmp_path):
    def layer(x, n):
        again = ag.quantize(ag.sum(x, 1), 0.05)
        exact = ag.quantize(x, 0.05), ag.rescale(ag.sum(n, 1, out_dtype=ag.i32), 2**30, 33)
        return again, ag.dequantize(again, 0.05), ag.sum(x, 1), *exact

    examples = np.zeros((4, 9), np.float32), np.zeros((4, 9), np.int8)
    ag.compile(layer, *examples, target="trn2").export(tmp_path)
    manifest = manifest_of(tmp_path)
    outputs = [each for each in manifest["buffers"] if each["expected"]]
    shares = [manifest["arrays"][each["name"]]["tolerance"] for each in outputs]
    assert shares == [1 / 32, 1 / 32, 1e-4, 0, 0]
    for output, status in ((outputs[0], 0), (outputs[3], 1)):
        (np.fromfile(path := tmp_path / output["expected"], np.int8) ^ 1).tofile(path)
        assert run_runner(tmp_path) == status


@pytest.mark.parametrize("case", ["int8 layer", "f32 layer"])
def test_the_runner_notices_a_wrong_output(case, tmp_path, capsys):
    output = exported(case, tmp_path, target="trn1")["buffers"][-1]
    expected = bytearray((tmp_path / output["expected"]).read_bytes())
    expected[3] ^= 0x41
    (tmp_path / output["expected"]).write_bytes(expected)
    assert run_runner(tmp_path, "--simulate") == 1
    assert f"FAILED: {output['name']} differs" in capsys.readouterr().out


@pytest.mark.slow
def test_an_export_stands_alone_and_keeps_to_nkis_python(tmp_path):
    name = exported("softmax", tmp_path, target="trn3")["name"]
    environment = {**os.environ, "PYTHONPATH": str(STAND_IN), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, tmp_path / "run.py"], env=environment, capture_output=True
    )
    assert (done.returncode, done.stdout[:3]) == (0, b"ok:")
    beyond = ast.Lambda, ast.Starred, ast.comprehension, ast.Try, ast.With, ast.JoinedStr, ast.Match
    for path in (tmp_path / name).glob("*.py"):
        assert not any(isinstance(node, beyond) for node in ast.walk(ast.parse(path.read_text())))
        assert not re.search(r"(import|from) augend", path.read_text())


BY_HAND = Source(
    "x: in f32(8, 4), y: result f32(8, 4)",
    """
    a = alloc(f32, (8, 4), 'SBUF', 0)
    b = alloc(f32, (8, 4), 'SBUF', 2048)
    move(a <- x, 'dma.in')
    move(b <- x, 'dma.in')
    hand('dma.in', 'vector', 0)
    op.store(b[3:5], op.load(a[0:2]), lane='vector')
    hand('vector', 'dma.out', 1)
    move(y <- b, 'dma.out')
    """,
)


def test_rows_from_the_middle_of_the_partitions_are_moved_by_a_dma(tmp_path):
    x = whole((8, 4), np.float32)
    assert "dst=sbuf2[3:5, :], src=sbuf1[0:2, :]" in assert_exported(tmp_path, BY_HAND.parse(), x)
    np.testing.assert_array_equal(launch(tmp_path, x)[0], x[[0, 1, 2, 0, 1, 5, 6, 7]])
