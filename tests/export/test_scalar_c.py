"""Printed C against the NumPy meaning of each elementwise op, on values near every edge."""

import ctypes
from itertools import product

import numpy as np
import pytest
from export.cpu.linking import build, tool

from augend.export import scalar_c
from augend.export.c_syntax import index_text
from augend.export.scalar_header import scalar_header
from augend.ir import Block, Function, Index, Location, Op, Type, Value
from augend.ir.index import combine
from augend.ir.meanings import OutOfRange
from augend.ir.ops import OPS, infer, may_fail
from augend.ir.scalar import SCALARS
from augend.numerics.dtypes import (
    FLOATS,
    INTEGERS,
    bf16,
    boolean,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    tf32,
    u8,
)
from augend.numerics.floats import rounded

COUNT = 300


def values_of(dtype, rng):
    if dtype is boolean:
        return rng.random(COUNT) < 0.5
    if dtype.is_integer:
        wide = rng.integers(dtype.min, dtype.max, COUNT, np.int64, endpoint=True)
        near_ties = (257 << rng.integers(0, 54, COUNT)) + rng.integers(-1, 2, COUNT)
        edges = rng.choice([dtype.min, dtype.max, 0, 1, -1], COUNT)
        kinds = [wide, wide >> rng.integers(0, dtype.bits, COUNT), near_ties, edges]
        return np.choose(rng.integers(0, 4, COUNT), kinds).astype(dtype.numpy)
    ties = rng.integers(-4096, 4096, COUNT) >> rng.integers(0, 12, COUNT)
    scales = rng.choice([*range(-30, 18), -149, -140, -133, 31, 63, 116], COUNT)
    nudged = np.ldexp(ties, scales) * (1 + rng.choice([0, 0, 2e-16, -2e-16, 1e-7], COUNT))
    edges = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, -2.5, 448, 464, 2.0**31], COUNT)
    kinds = [nudged, nudged, 3 * rng.standard_normal(COUNT), edges]
    return rounded(np.choose(rng.integers(0, 4, COUNT), kinds), dtype)


def maps():
    for (fn, scalar), dtype in product(
        SCALARS.items(), (boolean, i8, i32, i64, bf16, f16, f32, f64)
    ):
        if ("f" if dtype.is_float else "i" if dtype.is_integer else "b") in scalar.takes:
            yield (
                "map",
                {"fn": fn},
                [boolean, dtype, dtype] if fn == "where" else [dtype] * scalar.arity,
            )


def casts():
    types = (boolean, *INTEGERS, *FLOATS)
    for source, dtype, saturate in product(types, types, (False, True)):
        yield "cast", {"dtype": dtype, "saturate": saturate and dtype is not boolean}, [source]
    for dtype in (bf16, tf32):
        yield "cast", {"dtype": dtype, "truncate": True}, [f32]
    for source, dtype in ((f32, i32), (i32, f32), (i64, f64), (i16, bf16), (i16, f16), (i8, u8)):
        yield "bitcast", {"dtype": dtype}, [source]


def integer_steps():
    for source, dtype, rounding in product((i32, i64), (i8, i32), ("single", "double")):
        yield "rescale", {"dtype": dtype, "rounding": rounding}, [source, i32, i32, i32]
    yield "require", {"low": -3, "high": 1000, "what": "x"}, [i32]


def as_op(name, attrs, dtypes):
    operands = tuple(Value(Type("tile", dtype, ())) for dtype in dtypes)
    for n, operand in enumerate(operands):
        Op("load", (), {"n": n}, (operand,), Location())
    op = Op(
        name, operands, attrs, (Value(infer(name, attrs, *(v.type for v in operands))),), Location()
    )
    attrs["check"] = may_fail(op)
    return op


def as_c(number, op):
    def element(load, _):
        return f"(({scalar_c.stored_type(load.result.dtype)} *)in[{load.attrs['n']}])[n]"

    expression, dtype = scalar_c.Expression(element, [op]), op.result.dtype
    result = scalar_c.to_stored(expression.value(op.result), dtype)
    return (
        f"void f{number}(void **in, {scalar_c.stored_type(dtype)} *out, uint32_t *status) {{"
        f"for (int n = 0; n < {COUNT}; n++, status++) {{"
        f"{' '.join(expression.lines)} out[n] = {result}; }} }}\n"
    )


def library_of(text, ops, folder):
    header = scalar_header(Function("f", "engine", (), Block((), tuple(ops), ())))
    (folder / "all.c").write_text(header + text)
    flags = ["-ffp-contract=off", "-shared", "-fPIC", "-Werror", "-Wall"]
    build(tool("cc"), *flags, "all.c", "-lm", "-o", "all.so", folder=folder)
    build(tool("c++"), "-fsyntax-only", "-xc++", "all.c", folder=folder)
    return ctypes.CDLL(folder / "all.so")


def operands_of(op, rng):
    operands = [values_of(value.dtype, rng) for value in op.operands]
    if op.name == "rescale":
        operands[1:3] = operands[1] & i32.max, operands[2] % 61 + 2
    elif op.attrs.get("fn") in ("shl", "shr"):
        operands[1] %= op.result.dtype.bits
    elif op.attrs.get("fn") in ("floordiv", "mod"):
        operands[1] = np.maximum(operands[1], 1)
    return operands


def meaning(op, operands):
    with np.errstate(all="ignore"):
        return np.asarray(OPS[op.name].meaning(op, {}, *operands))


@pytest.mark.parametrize(
    "family", [integer_steps, *(pytest.param(f, marks=pytest.mark.slow) for f in (maps, casts))]
)
def test_bits_and_checks(family, tmp_path):
    ops, rng = [as_op(*spec) for spec in family()], np.random.default_rng(0)
    library = library_of("".join(as_c(*pair) for pair in enumerate(ops)), ops, tmp_path)
    for number, op in enumerate(ops):
        operands = operands_of(op, rng)
        out, status = np.zeros(COUNT, op.result.dtype.numpy), np.zeros(COUNT, np.uint32)
        pointers = np.array([x.ctypes.data for x in operands], np.uint64)
        library[f"f{number}"](pointers.ctypes, out.ctypes, status.ctypes)
        got, expected = out[status == 0], meaning(op, [x[status == 0] for x in operands])
        if op.result.dtype.is_float:
            got, expected = ([repr(float(x)) for x in array] for array in (got, expected))
        np.testing.assert_array_equal(got, expected, f"{op.attrs} of {op.operands[-1].dtype}")
        for n in np.flatnonzero(status):
            with pytest.raises(OutOfRange):
                meaning(op, [x[n : n + 1] for x in operands])


def test_indices(tmp_path):
    i, j = Index.of("i"), Index.of("j")
    index = (i - j * 3) // 4 * 5 - (i - 7) % 3 + combine("min", i, j + 1) * (j + 2) - i.less(j) - 9
    text = f"int f(int i, int j) {{ return {index_text(index + i.equals(2))}; }}"
    function = library_of(text, [], tmp_path).f
    for a, b in product(range(-6, 7), repeat=2):
        assert function(a, b) == index.evaluate({"i": a, "j": b}) + (a == 2)
