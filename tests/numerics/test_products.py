"""Float products in every type and by every algorithm, against exact arithmetic."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from numerics.exactly import (
    STORED,
    assert_values,
    assert_within_bound,
    doubles,
    entries,
    nearest,
    product_terms,
)
from support import PATHS, run, run_everywhere

import augend as ag
from augend.backends.cpu.codegen import vectors
from augend.backends.cpu.codegen.floats import to_register
from augend.backends.cpu.codegen.microkernels import broadcast
from augend.driver.targets import find_target
from augend.numerics.dtypes import as_dtype

PRESETS = list(ag.DotAlgorithm.PRESETS)


def operands(seed, shape, dtype, scale=1.0):
    rng, (m, k, n) = np.random.default_rng(seed), shape
    return [(rng.standard_normal(s) * scale).astype(dtype) for s in ((m, k), (k, n))]


@pytest.mark.parametrize("target", PATHS)
@pytest.mark.parametrize("dtype", [*STORED, ag.f64], ids=str)
@pytest.mark.parametrize(
    ("shape", "is_constant"), [((1, 37, 70), True), ((2, 9, 19), False), ((29, 31, 21), False)]
)
def test_every_type_on_the_cpu(shape, is_constant, dtype, target):
    a, b = operands(0, shape, dtype)
    program = ag.compile(ag.matmul, a, ag.const(b) if is_constant else b, target=target)
    # That one instruction has an order of its own.
    is_a_chain = "vdpbf16ps" not in program.report.to_dict()["instructions"]
    result = (run_everywhere if is_a_chain and shape[0] == 2 else run)(
        program, *(a, b)[: 2 - is_constant]
    )
    assert result.dtype == (np.float64 if dtype is ag.f64 else np.float32)
    assert_within_bound(result[:2, -5:], product_terms(a[:2], b[:, -5:]), entries(program)[0])
    np.testing.assert_allclose(result, doubles(a) @ doubles(b), atol=1e-4)


@pytest.mark.parametrize(("dtype", "threads"), [(np.float32, 2), (ag.f16, 1)], ids=str)
def test_large_constant_weights_give_the_same_bits_however_they_are_blocked(dtype, threads):
    a, b = operands(1, (150, 2051, 2101), dtype)
    whole, one_row = (ag.compile(ag.matmul, x, ag.const(b), threads=threads)(x) for x in (a, a[:1]))
    np.testing.assert_array_equal(one_row, whole[:1])
    np.testing.assert_allclose(whole, doubles(a) @ doubles(b), atol=2e-3)


def test_two_types_are_both_widened():
    a, b = np.float16([[1 + 2**-10]]), np.array([[2.0**100]], ag.bf16)
    assert_values(ag.matmul(a, b), [[2.0**100 * (1 + 2**-10)]], np.float32)
    assert_values(
        ag.matmul(a, np.float64([[0.1]]), bias=[0.1]), [[0.1 * (1 + 2**-10) + 0.1]], np.float64
    )


def test_the_bf16_instruction_in_emulation(monkeypatch, tmp_path):
    real, host = find_target("cpu:avx512bf16"), find_target("cpu")
    a, b = operands(1, (13, 35, 70), ag.bf16)
    assert "vdpbf16ps" in ag.compile(ag.matmul, a, b, target=real)._assembly()

    def pairs(code, instruction, total, *sides):
        for half in (1, 0):
            picks = range(half, 2 * instruction.columns, 2)
            x, y = (
                to_register(code, vectors.shuffle(code, v, None, picks), ag.bf16) for v in sides
            )
            total = vectors.intrinsic(code, "fma", x, y, total)
        return total

    monkeypatch.setattr(broadcast, "multiply_add", pairs)
    monkeypatch.setenv("AUGEND_CACHE_DIR", str(tmp_path))
    emulated = replace(real, hardware=host.hardware._replace(vector_bytes=64))
    for weights in (b, ag.const(b), np.asfortranarray(b)):
        program = ag.compile(ag.matmul, a, weights, target=emulated)
        assert program.report.to_dict()["instructions"] == ["vdpbf16ps"]
        result = program(a, *([weights] if isinstance(weights, np.ndarray) else []))
        np.testing.assert_allclose(result, doubles(a) @ doubles(b), atol=1e-5)


def chain(a, b, total):
    """Each product is added exactly, and the sum rounded."""
    result = np.zeros((len(a), b.shape[1]))
    for k in range(a.shape[1]):
        exact = (
            np.vectorize(Fraction, otypes=[object])(result)
            + product_terms(a[:, k, None], b[None, k])[..., 0]
        )
        result = exact.astype(float)
        result = result if total is ag.f64 else nearest(nearest(result, ag.f32), total)
    return result


def reference(name, a, b):
    words = name.replace("ANY_F8", "fp8e4m3fn").lower().split("_")
    part, total = as_dtype(words[0].replace("fp8", "fp8_")), as_dtype(words[2])
    order = {"x3": "LH HL HH", "x6": "MM HL LH HM MH HH", "x9": "LL LM ML MM HL LH HM MH HH"}

    def parts(x):
        if words[-1] not in order:
            return {"H": nearest(x, part)}
        high = nearest(x, part, toward_zero=True)
        middle = 0 if words[-1] == "x3" else nearest(x - high, part, toward_zero=True)
        return {"H": high, "M": middle, "L": nearest(x - high - middle, part)}

    left, right, result = parts(doubles(a)), parts(doubles(b)), None
    for i, j in order.get(words[-1], "HH").split():
        term = chain(left[i], right[j], total)
        result = term if result is None else nearest(result + term, ag.f32)
    return result, total


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_is_really_computed(name):
    a, b = operands(2, (3, 12, 5), np.float32)
    expected, total = reference(name, a, b)
    # The same bits on every path that has no bf16 instruction.
    target = next(path for path in PATHS if "bf16" not in path)
    program = ag.compile(lambda a, b: ag.matmul(a, b, algorithm=name), a, b, target=target)
    assert_values(run_everywhere(program, a, b), expected, total)
    eager = ag.matmul(a, b, algorithm=getattr(ag.DotAlgorithm, name))
    assert_within_bound(eager, product_terms(a, b), entries(program)[0])


def test_there_are_13_presets_of_seven_fields():
    assert len(PRESETS) == 13
    assert (
        ag.DotAlgorithm("bf16", ag.bf16, np.float32, 1, 1, 6, False)
        == ag.DotAlgorithm.BF16_BF16_F32_X6
    )
    a, b = operands(3, (2, 4, 2), np.float32)
    mixed = ag.DotAlgorithm(ag.fp8_e4m3fn, ag.fp8_e5m2, ag.f32)
    expected = nearest(a, ag.fp8_e4m3fn) @ nearest(b, ag.fp8_e5m2)
    np.testing.assert_allclose(ag.matmul(a, b, algorithm=mixed), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "target", "kind"),
    [
        (ag.DotAlgorithm(ag.bf16, ag.bf16, ag.f32, 3, 3, 6), "cpu", ag.UnsupportedError),
        (ag.DotAlgorithm(ag.bf16, ag.f16, ag.f32), "cpu", ag.UnsupportedError),
        (ag.DotAlgorithm(ag.fp8_e5m2, ag.fp8_e5m2, ag.f16), "cpu", ag.UnsupportedError),
        ("BF16", "cpu", ag.InputError),
        ("BF16_BF16_BF16", "trn2", ag.UnsupportedError),
        ("F16_F16_F16", "trn3", ag.UnsupportedError),
        ("F16_F16_F16", "ascend-a5", ag.UnsupportedError),
        ("F32_F32_F32", "xdna2", ag.UnsupportedError),
        ("F64_F64_F64", "trn3", ag.UnsupportedError),
    ],
)
def test_an_unsupported_algorithm_is_an_error(algorithm, target, kind):
    x = np.ones((4, 4), np.float32)
    with pytest.raises(kind):
        ag.compile(lambda x: ag.matmul(x, x, algorithm=algorithm), x, target=target)


def test_a_narrow_accumulator_stalls_and_a_split_keeps_infinities():
    ones = np.ones((1, 5000), np.float32)
    sums = [ag.matmul(ones, ones.T, algorithm=name) for name in ("BF16_BF16_BF16", "F16_F16_F16")]
    assert [float(total[0, 0]) for total in sums] == [256, 2048]
    x = np.float32([[np.inf, 1]])
    assert ag.matmul(x, ones[:, :2].T, algorithm="BF16_BF16_F32_X6") == np.inf


def hostile(rng, kind, shape):
    m, k, n = shape
    if kind == "cancelling":
        a, b = rng.standard_normal((m, k // 2)), rng.standard_normal((k // 2, n))
        return np.hstack([a, -a * (1 + 2.0**-12)]), np.vstack([b, b])
    if kind == "absorbed":
        # After the first, each term is just too small to count.
        a = np.full((m, k), 2.0 ** -rng.choice([9, 12, 24]) * (1 - 2.0**-8))
        return np.hstack([np.ones((m, 1)), a[:, 1:]]), np.ones((k, n))
    # Just below a tie of each format, and with every low bit set.
    values = [1 + 2.0**-bits - 2.0**-23 for bits in (3, 4, 7, 8, 10, 11)]
    return np.repeat(rng.choice(values, (m, 1)), k, 1), np.repeat(rng.choice(values, (1, n)), k, 0)


SETTINGS = [
    *(("cpu", {"algorithm": name}, "none") for name in PRESETS),
    *(
        ("cpu", {"out_dtype": ag.bf16}, cast)
        for cast in ("none", "bf16", "f16", "tf32", "fp8_e5m2")
    ),
    *(("trn2", {}, cast) for cast in ("none", "bf16", "tf32", "fp8_e4m3")),
    ("trn1", {"algorithm": "TF32_TF32_F32_X3"}, "none"),
    ("trn3", {"algorithm": "BF16_BF16_BF16"}, "none"),
    ("trn3", {"algorithm": "ANY_F8_ANY_F8_F32_FAST_ACCUM"}, "none"),
    ("ascend-a2", {"out_dtype": ag.f16}, "tf32"),
    ("ascend-a5", {}, "fp8_e5m2"),
    ("xdna2", {"algorithm": "BF16_BF16_F32_X6"}, "none"),
]


@pytest.mark.parametrize(("target", "arguments", "cast"), SETTINGS, ids=str)
def test_hostile_data_keeps_within_the_bound(target, arguments, cast):
    precision = ag.Precision() if cast == "none" else ag.Precision("matmul", cast)
    shape, rng = (6, 140, 4), np.random.default_rng(4)
    examples = operands(0, shape, np.float32)
    program = ag.compile(
        lambda a, b: ag.matmul(a, b, **arguments), *examples, target=target, precision=precision
    )
    (entry,) = entries(program)
    for kind in ("cancelling", "absorbed", "ties"):
        a, b = (x.astype(np.float32) for x in hostile(rng, kind, shape))
        if "8" in entry["operand_format"] or "f16" in entry["operand_format"].split():
            a, b = (np.where(abs(x) < 2**-6, np.float32(2**-6), x) for x in (a, b))  # No underflow.
        assert_within_bound(run(program, a, b), product_terms(a, b), entry)


@pytest.mark.parametrize(
    ("name", "bits"),
    [
        ("BF16_BF16_F32", 7),
        ("BF16_BF16_F32_X3", 13),
        ("TF32_TF32_F32_X3", 19),
        ("BF16_BF16_F32_X6", 20),
    ],
)
def test_the_bound_of_one_product_is_close(name, bits):
    x = np.random.default_rng(5).uniform(1, 2, (1500, 1)).astype(np.float32)
    program = ag.compile(lambda x: ag.matmul(x, x.T, algorithm=name), x)
    worst, bound = (
        abs(program(x) / (doubles(x) * doubles(x).T) - 1).max(),
        entries(program)[0]["error_bound"],
    )
    assert bound / 8 < worst <= bound < 1.5 * 2.0**-bits
