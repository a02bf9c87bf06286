"""IR text with dimensions and symbols."""

import numpy as np
import pytest
from dynamic.comparing import assert_passes_agree, example

import augend as ag

N, M = ag.Dim("n", max=40), ag.Dim("two words")
W = np.arange(120, dtype=np.float32).reshape(20, 6)
FILTER = np.ones((4, 3, 3, 3), np.int8)
GRAPHS = {
    "layer": (lambda x: ag.softmax(x @ W), ((N, M, 20), ag.f32)),
    "product": (lambda a, b: ag.matmul(a, b, zero_points=(1, 2)), ((N, M), ag.i8), ((M, N), ag.u8)),
    "image": (lambda x: ag.conv2d(x, FILTER, stride=2, padding=1), ((1, 3, N, M), ag.i8)),
    "moves": (lambda x: ag.concatenate([ag.pad(x, 1)[1:, 2:], x[::-2]]), ((N, M), ag.bf16)),
    "sums": (lambda x: (ag.mean(x, 0), ag.max(x), ag.sum(x.reshape(-1)[3:])), ((N, M), ag.f32)),
    "attention": (lambda x: ag.attention(x, x, x, causal=True), ((N, 2, M, 8), ag.f32)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", GRAPHS)
def test_text_reads_back_after_every_pass(name):
    function, *arrays = GRAPHS[name]
    specs, rng = [ag.Spec(*pair) for pair in arrays], np.random.default_rng(0)
    program = ag.compile(function, *specs, threads=2)
    inputs = [example(rng, spec, {"n": 5, "two words": 19}) for spec in specs]
    assert_passes_agree(program, inputs)
    again = ag.compile(ag.parse(program.ir("graph"), program.constants), *specs)
    np.testing.assert_equal(again(*inputs), program(*inputs))


TEXT = """
@op.tile("pick")
def pick(
    dim_n: op.dim("n", max=9),
    x: op.tensor("in", i32, (dim_n,)),
    y: op.tensor("out", i32, (dim_n,)),
):
    for i in range(dim_n):
        cell = op.alloc(dtype=i64, shape=())
        wide = op.cast(op.load(x, window=op.window((dim_n,), (i,), (), ())), dtype=i64)
        int_k = op.store(cell, wide, binds=op.symbol("int_k", 0, dim_n - 1))
        one = op.const(value=1, dtype=i32, shape=())
        op.store(y, one, window=op.window((dim_n,), (int_k,), (), ()))
"""


def compiled(text):
    return ag.compile(ag.parse(text), *[ag.Spec((N,), ag.i32)] * 2)


def test_a_symbol_is_checked_whatever_the_text_says():
    program = compiled(TEXT)
    engine = program.ir("engine")
    assert "check=True" in engine
    for each in (program, compiled(engine.replace(", check=True", ""))):
        assert each(np.int32([2, 0, 2]), np.zeros(3, np.int32)).tolist() == [1, 0, 1]
        with pytest.raises(ag.InputError, match="an index is outside its limits"):
            each(np.int32([3, 0, 2]), np.zeros(3, np.int32))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("address=0", "arena=-1", "count from 0"),
        ("address=0", "arena=1000000000", "count from 0"),
        ("range(dim_n)", "op.parallel(range(min(dim_n, 1)), cores=1)", "at least 2 cores"),
    ],
)
def test_bad_engine_text(old, new, message):
    engine = compiled(TEXT).ir("engine")
    assert old in engine
    with pytest.raises(ag.KernelError, match=message):
        compiled(engine.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0, dim_n - 1)", "0, dim_n)", "outside"),
        ("0, dim_n - 1)", "-1, dim_n - 1)", "outside"),
        ("0, dim_n - 1)", f"0, {1 << 70})", "limits"),
        ("range(dim_n)", "range(dim_n + 1)", "outside"),
        ("range(dim_n)", "range(9)", "outside"),
        ("range(dim_n)", "op.parallel(range(dim_n))", "may touch the same elements"),
        ("(int_k,)", "(int_k + i,)", "outside"),
        ("(int_k,)", "(int_k - 1,)", "outside"),
        ("(int_k,)", f"((int_k * {1 << 62} + 1) // {(1 << 62) + 1},)", "2\\^62|outside"),
        ("(dim_n,), (int_k,)", "(9,), (int_k,)", "cannot be read as"),
        ("(int_k,), (), ()", "(0,), ((0, 1),), (int_k + 2,)", "outside"),
        ("(int_k,), (), ()", "(0,), ((0, 1),), (int_k - 1,)", "malformed"),
        ("shape=())\n        wide", "shape=(dim_n - 1,))\n        wide", "not a shape"),
        ('symbol("int_k"', 'symbol("dim_n"', "starts with int_"),
        ('op.symbol("int_k", 0, dim_n - 1)', '"int_k"', "does not take"),
        ("wide, binds", "wide, atomic=True, binds", "plain store"),
        (
            "    for i in range(dim_n):",
            "    with op.setup():\n      for i in range(dim_n):",
            "before any",
        ),
        ("max=9", "max=9, low=-1", "limits"),
        ("max=9", "max=9, high=10", "limits"),
        ("max=9", "max=-1", "max must be"),
        ('"n", max', "3, max", "name is a string"),
        ("    x: op", '    dim_n: op.dim("m"),\n    x: op', "twice"),
        ("    x: op", '    dim_m: op.dim("n"),\n    x: op', "twice"),
        ("i32, (dim_n,)", "i32, (2 * dim_n,)", "cannot be read as"),
        ("dim_n", "n", "prefix"),
    ],
)
def test_bad_text(old, new, message):
    assert old in TEXT
    with pytest.raises((ag.KernelError, ag.InputError), match=message):
        compiled(TEXT.replace(old, new))
