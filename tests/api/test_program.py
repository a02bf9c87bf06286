"""Programs: options, reports, plans, the cache and calls."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from robust.guards import guarded
from support import PATHS, assert_same, edgy, verdicts, wide_matmul

import augend as ag
from augend.driver import build
from augend.ir.builder import walk_with_ranges

RNG = np.random.default_rng(0)
A, W = edgy(RNG, (120, 300), np.int8), edgy(RNG, (300, 200), np.int8)
EXPECTED = wide_matmul(A, W, -2, 3)


def product(a, w):
    return ag.matmul(a, w, zero_points=(-2, 3))


@pytest.fixture
def compiles(monkeypatch):
    """Grows by one each time the pipeline runs."""
    seen, real = [], build.build
    monkeypatch.setattr(build, "build", lambda *arguments: seen.append(1) or real(*arguments))
    return seen


def test_constants_are_copied_at_compile_time():
    w = W.copy()
    program = ag.compile(lambda a: product(a, w), A)
    w[:] = 0
    assert_same(program(A), EXPECTED)
    assert program.inputs == (("a", (120, 300), ag.i8),)
    assert program.outputs == (("output", (120, 200), ag.i32),)


def test_calls_bind_directly_count_copies_and_never_compile(compiles):
    program, out = ag.compile(product, A, W), np.empty((120, 200), np.int32)
    compiles.clear()
    assert program(A, W, out=out) is out
    assert_same(program({"w": W, "a": A}), EXPECTED)
    assert program.stats.bytes_copied == 0
    assert_same(program.submit(np.asfortranarray(A), W).result(), EXPECTED)
    assert (program.stats.copied_bindings, program.stats.bytes_copied) == (1, A.nbytes)
    with pytest.raises(ag.InputError, match="shape"):
        program(A[1:], W)
    assert not compiles


def test_an_output_may_be_an_input():
    x = np.arange(16, dtype=np.float32).reshape(4, 4)
    expected = x @ x
    assert_same(ag.matmul(x, x, out=x), expected)


def test_python_threads_share_a_threaded_program():
    program = ag.compile(product, A, W, threads=2)
    assert program.report.to_dict()["cores_used"] == 2
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda n: program(np.roll(A, n, 0), W), range(60))
        for n, result in enumerate(results):
            assert_same(result, np.roll(EXPECTED, n, 0))


def test_small_work_stays_on_one_thread():
    assert (
        ag.compile(product, A[:8, :16], W[:16, :8], threads=2).report.to_dict()["cores_used"] == 1
    )


@ag.kernel
def blocked(a: ag.Tensor, w: ag.Tensor, y: ag.Out):
    for i, j in ag.parallel(ag.tiles(120, 50), ag.tiles(200, 128)):
        total = ag.acc((50, 128), ag.i32)
        for p in ag.tiles(300, 128):
            total = ag.mma(total, a[i, p], w[p, j])
        y[i, j] = total


@pytest.mark.parametrize("const", [False, True])
def test_each_weight_is_packed_once(const):
    program = ag.compile(blocked, A, ag.const(W) if const else W, np.zeros((120, 200), np.int32))
    engine, packed = ag.parse(program.ir("engine")), {}
    for top in engine.body.ops:
        for op, ranges in walk_with_ranges([top], {}):
            if op.name == "store" and op.operands[0].type.layout:
                trips = np.prod([last - first + 1 for first, last in ranges.values()], dtype=int)
                packed[top.name == "setup"] = (
                    packed.get(top.name == "setup", 0) + trips * op.window.size
                )
    assert packed == {const: W.size}


@pytest.mark.parametrize(("largest", "pairs"), [(64, "us"), (65, "nibbles")])
def test_saturating_pair_sums_need_small_weights(largest, pairs):
    a, w = np.full((1, 64), 255, np.uint8), np.tile(np.int8([largest, -largest]), (64, 16))
    program = ag.compile(lambda a: a @ w, a, target="cpu:avx2")
    assert program.report.to_dict()["instructions"] == [f"vpmaddubsw.{pairs}"]
    if "cpu:avx2" in PATHS:
        assert_same(program(a), wide_matmul(a, w))


@pytest.mark.parametrize(
    ("target", "mnemonic"),
    [("cpu:avx512", "vpdpbusd\t%zmm"), ("cpu:avxvnni", "{vex}\tvpdpbusd"), ("cpu:avx2", "vpmaddwd"),
     ("cpu:neon", "dot\t"), ("cpu:i8mm", "mmla\t")],
)  # fmt: skip
def test_every_path_compiles_anywhere_to_its_instruction(target, mnemonic):
    a, w = A[:37, :101], W[:101, :53]
    program = ag.compile(product, a, w, target=target)
    assert mnemonic in program._assembly()
    if target not in PATHS:
        with pytest.raises(ag.UnsupportedError, match="cannot run"):
            program(a, w)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (7, 35, 21), (13, 66, 131), (2, 1003, 45)])
def test_ragged_edges_stay_inside_their_arrays(path, m, k, n):
    a, w, bias = A[:m, :1].repeat(k, 1), edgy(RNG, (k, n), np.uint8), edgy(RNG, n, np.int16)

    def layer(a, w, flipped, bias):
        sums = ag.matmul(a, w, zero_points=(-2, 3), bias=bias)
        return ag.cast(sums, ag.i8, saturate=True), a @ flipped.T

    inputs = a, w, w.T.copy(), bias
    expected = (
        wide_matmul(a, w, -2, 3, bias).clip(-128, 127).astype("i1"),
        wide_matmul(a, w).astype("i4"),
    )
    program = ag.compile(layer, *inputs, target=path)
    for at_end in (False, True):
        out = tuple(guarded(np.zeros_like(x), at_end) for x in expected)
        program(*(guarded(x, at_end) for x in inputs), out=out)
        for actual, wanted in zip(out, expected, strict=True):
            assert_same(actual, wanted)


def test_the_cache_key_covers_what_changes_the_code(compiles, tmp_path, monkeypatch):
    monkeypatch.setenv("AUGEND_CACHE_DIR", str(tmp_path))
    a, small = np.zeros((1, 140000), np.int8), np.ones((140000, 2), np.int8)
    first = ag.compile(product, a, ag.const(small), threads=1)
    again = ag.compile(product, a, ag.const(small), threads=1)
    assert (len(compiles), again.report.to_dict()) == (1, first.report.to_dict())
    assert verdicts(ag.compile(product, a, ag.const(small * -128), threads=1)) == ["checked"]
    record = replace(first.target, instructions=first.target.instructions[-6:])
    for options in ({"threads": 2}, {"overflow": "prove"}, {"target": record}):
        program = ag.compile(product, a, ag.const(small), **{"threads": 1, **options})
        assert_same(program(a), wide_matmul(a, small, -2, 3))
    assert len(compiles) == 5


def test_float_weights_share_code_but_not_values():
    x = np.ones((2, 40), np.float32)
    for value in (1, 2):
        program = ag.compile(ag.matmul, x, ag.const(np.full((40, 3), value, np.float32)))
        assert_same(program(x), np.full((2, 3), 40 * value))


def test_a_cached_call_loads_neither_the_passes_nor_the_tables(tmp_path):
    script = (
        "import sys, numpy, augend\n"
        "a = numpy.ones((2, 2), 'i1'); assert augend.matmul(a, a).sum() == 8\n"
        "heavy = {'augend.passes', 'augend.backends', 'augend.interp', 'rich', 'ml_dtypes'}\n"
        "print(*sorted(heavy & set(sys.modules)))"
    )
    environment = {**os.environ, "AUGEND_CACHE_DIR": str(tmp_path)}
    cold, cached = (
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
        for _ in range(2)
    )
    assert (cold.strip(), cached.strip()) == ("augend.backends augend.interp augend.passes", "")


def test_a_cached_kernel_or_convolution_loads_no_back_end(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, numpy as np, augend as ag\n"
        "@ag.kernel\n"
        "def rows(a, y: ag.Out):\n"
        "    y[...] = ag.block_shape(a, a)[0]\n"
        "a = np.ones((2, 2), 'f'); rows(a, a.copy()); ag.conv2d(a[None, None], a[None, None])\n"
        "print(*sorted({'augend.kernels', 'augend.passes', 'augend.backends'} & set(sys.modules)))"
    )
    environment = {**os.environ, "AUGEND_CACHE_DIR": str(tmp_path / "cache")}
    cold, cached = (
        subprocess.check_output([sys.executable, script], env=environment, text=True).split()
        for _ in range(2)
    )
    assert (len(cold), cached) == (3, [])


def test_report():
    report = ag.compile(lambda a: product(a, W) * 1000, A).report
    facts = json.loads(json.dumps(report.to_dict()))
    assert (facts["schema"], facts["estimate"], facts["operations"]) == (
        1,
        None,
        2 * 120 * 300 * 200,
    )
    (total,) = facts["accumulators"]
    assert total["range"][0] <= EXPECTED.min() <= EXPECTED.max() <= total["range"][1]
    assert (total["op"], total["dtype"], total["terms"], total["error_bound"]) == (
        "matmul",
        "i32",
        300,
        0,
    )
    memories = {memory["name"]: memory for memory in facts["memories"]}
    assert memories["packed"]["used_bytes"] >= W.nbytes
    assert 0 < memories["registers"]["used_bytes"] <= memories["registers"]["capacity_bytes"]
    for text in (str(report), report.to_html()):
        assert all(word in text for word in ("proved", "a product fits i32", "packed"))


@pytest.mark.parametrize(
    "options",
    [{"target": "gpu"}, {"target": []}, {"threads": 0}, {"threads": 1.5}, {"overflow": "wrap"},
     {"verify": "no"}, {"target": A}, {"threads": A}, {"overflow": A},
     {"thread": 1}],
)  # fmt: skip
def test_wrong_options(options):
    with pytest.raises(ag.InputError, match=next(iter(options))):
        ag.compile(product, A, W, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((product, A), "one example for each"), (("model.tosa",), "ag.load"),
     ((lambda a: None, A), "returns nothing"),
     ((blocked, A, W), "missing"), ((blocked, A, W, ag.const(A)), "cannot be ag.const"),
     ((lambda a: np.sum(a), A), "go to NumPy")],
)  # fmt: skip
def test_wrong_things_to_compile(arguments, message):
    with pytest.raises(ag.InputError, match=message):
        ag.compile(*arguments)


def test_unsupported_types_are_listed_together():
    x = np.zeros(3, np.float16)
    with pytest.raises(ag.UnsupportedError, match=r"f16 at .* f64 at"):
        ag.compile(lambda x: ag.cast(x, "float64"), x, target="xdna2")
