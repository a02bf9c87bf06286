"""Each vector instruction of the record, as its C++ function computes it on the stand-in."""

import ctypes
import operator

import ml_dtypes
import numpy as np
import pytest
from export.iron.stand_in import compiled
from support import edgy

from augend.export.iron.loops import function_name, lane_type
from augend.export.source import bundled_text
from augend.numerics.dtypes import as_dtype, boolean
from augend.targets.xdna import XDNA2

pytestmark = pytest.mark.slow

COUNT, SHIFT = 1 << 16, 5
COMPARISONS = "lt", "le", "eq", "ne"
ENTRIES = [
    entry
    for entry in XDNA2.fabric.vector_ops
    if entry.mnemonic != "scalar"
    and entry.types != (boolean,)
    and not entry.name.startswith(("fold", "gather"))
    and "_word" not in entry.name
]


def result_of(entry):
    _, _, other = entry.name.partition(" to ")
    return as_dtype(other) if other else entry.types[0]


def wrapper(number, entry):
    """It gives the vector instructions of one call. A mask becomes a word."""
    name, type = entry.name.split()[0], lane_type(entry.types[0])
    function = function_name(entry)
    function += f"<{lane_type(result_of(entry))}>" * (" to " in entry.name)
    operands = "a" if name in ("cast", "neg", "abs", "sqrt") else "a, b"
    operands = ", ".join([*"ab"[: len(entry.forms) - 1], str(SHIFT)]) if entry.forms else operands
    operands = "ag::Mask{0x55555555}, a, b" if name == "where" else operands
    return f"""extern "C" long f{number}(ag::Lanes<{type}> *x, ag::Lanes<{type}> *y, void *to) {{
        ag::set_modes();
        long before = stand_in::executed[stand_in::VECTOR];
        for (int n = 0; n < {COUNT // 32}; n++) {{
            const auto &a = x[n], &b = y[n];
            auto result = {function}({operands});
            ((decltype(result) *)to)[n] = result;
        }}
        return (stand_in::executed[stand_in::VECTOR] - before) / {COUNT // 32};
    }}"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lanes")
    (folder / "scalar.h").write_text(bundled_text("scalar.h"))
    for header in ("lanes.h", "floats.h"):
        (folder / header).write_text(bundled_text("iron", header))
    functions = (wrapper(*pair) for pair in enumerate(ENTRIES))
    (folder / "kernels.cc").write_text("\n".join(['#include "floats.h"', *functions]))
    return ctypes.CDLL(str(compiled(folder)))


def operands(dtype, seed):
    """Floats have any exponent, and many have few bits, which makes ties."""
    rng = np.random.default_rng(seed)
    if not dtype.is_float:
        return edgy(rng, COUNT, dtype.numpy)
    bits = rng.integers(0, 1 << 32, COUNT, np.uint32)
    bits &= rng.choice(np.uint32([0xFFFFFFFF, 0xFFFFF000, 0xFFFF8000, 0xFF800000]), COUNT)
    bits |= rng.choice(np.uint32([0, 0, 0, 0x7FFFFE]), COUNT)
    special = [0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 2**-126, 1 - 2**-24, 2**31, -(2**31)]
    special += [2**-125 - 2**-149, 2, np.finfo(np.float32).max]
    x = np.where(rng.random(COUNT) < 0.2, rng.choice(np.float32(special), COUNT), bits.view("f4"))
    x[::7] = rng.integers(-140000, 140000, len(x[::7])) / 2 ** rng.integers(1, 10, len(x[::7]))
    return (
        x if dtype.bits == 32 else (x.view(np.uint32) >> 16).astype("u2").view(ml_dtypes.bfloat16)
    )


def flushed(x):
    return np.where(abs(x) < 2.0**-126, x * 0, x)


def extreme(larger):
    def pick(a, b):
        tie = np.where(np.signbit(a) == larger, b, a)
        return np.where(a == b, tie, (np.maximum if larger else np.minimum)(a, b))

    return pick


MEANINGS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", *COMPARISONS)},
    "div": operator.truediv,
    "sqrt": lambda a, b: np.sqrt(a),
    "and": operator.and_,
    "or": operator.or_,
    "min": extreme(False),
    "max": extreme(True),
    "neg": lambda a, b: -a,
    "abs": lambda a, b: abs(a),
    "cast": lambda a, b: a,
    "where": lambda a, b: np.where(np.arange(COUNT) % 2, b, a),
    "shl": lambda a, b: a << SHIFT,
    "shr": lambda a, b: a >> SHIFT,
    "lshr": lambda a, b: a % 2**32 >> SHIFT,
    "mul_shift": lambda a, b: a * b >> SHIFT,
    "mul_round": lambda a, b: a * b + (1 << SHIFT - 1) >> SHIFT,
}


def expected(entry, a, b):
    result = result_of(entry)
    a, b = (x.astype(np.float32 if entry.types[0].is_float else np.int64) for x in (a, b))
    a, b = (flushed(a), flushed(b)) if entry.flushes else (a, b)
    exact = MEANINGS[entry.name.split()[0]](a, b)
    if entry.name in COMPARISONS:
        return exact
    if entry.overflow == "saturates":
        exact = np.clip(np.rint(np.nan_to_num(exact.astype(np.float64))), result.min, result.max)
    return (flushed(exact) if entry.flushes else exact).astype(result.numpy)


def test_each_has_its_meaning_and_its_cost(library):
    for number, entry in enumerate(ENTRIES):
        a, b = operands(entry.types[0], 0), operands(entry.types[0], 1)
        b[::11] = a[::11]
        with np.errstate(all="ignore"):
            wanted = expected(entry, a, b)
        got = np.zeros_like(wanted)
        steps = library[f"f{number}"](*(ctypes.c_void_p(x.ctypes.data) for x in (a, b, got)))
        if entry.name in COMPARISONS:
            words = got.view(np.uint64)[: COUNT // 32].astype(np.uint32)
            got = np.unpackbits(words.view(np.uint8), bitorder="little").astype(bool)
        bits = f"u{got.itemsize}"
        with np.errstate(invalid="ignore"):
            same = (got.view(bits) == wanted.view(bits)) | ((got != got) & (wanted != wanted))
        assert same.all(), (entry.name, entry.types, a[~same][0], b[~same][0])
        assert steps == entry.cycles, entry.mnemonic
