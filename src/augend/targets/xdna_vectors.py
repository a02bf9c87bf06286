"""XDNA2's vector instructions, each on 32 lanes.

A mnemonic starts with the function that an export calls, which is aie_api's or is in a header of
`export/iron/`. It takes a cycle for each intrinsic in aie_api's source for AIE2P, where a register
holds 64 bytes. A test holds these counts to the functions themselves. Those with `code_bytes` are
routines, and the others are inlined.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from augend.numerics.dtypes import DType, bf16, boolean, f32, i8, i16, i32, i64, u8, u16
from augend.targets.record import Evidence, VectorOp
from augend.targets.vector_ops import FREE, SCALAR

_API = Evidence("documented", "aie_api, detail/aie2p and detail/aie2; llvm-aie, aie2p_vadd.h")
_SOFT = Evidence("guessed", "virtio-accel's scalar cast to bf16, times a count of the steps")

INTEGERS = (i8, u8, i16, u16, i32)
SCALAR_CYCLES = 2.3
"""virtio-accel's scalar widening took 262 us, for 1,024 times about 200 scalar instructions."""
SOFT_FLOAT_CYCLES = 47


def _entry(name: str, dtype: DType, function: str, cycles: int, **fields: Any) -> VectorOp:
    mnemonic = ".".join([function, dtype.name, *name.split(" to ")[1:]]) if cycles else FREE
    return VectorOp(name, (dtype,), _API, mnemonic=mnemonic, lanes=32, cycles=cycles, **fields)


def _with_folds(entry: VectorOp) -> Iterator[VectorOp]:
    """A fold repeats the instruction."""
    yield entry
    for direction in ("", " columns"):
        yield entry._replace(name=f"fold {entry.name}{direction}")


def _integers(dtype: DType) -> Iterator[VectorOp]:
    registers = 2 if dtype is i32 else 1
    for name in ("add", "min", "max"):
        yield from _with_folds(_entry(name, dtype, f"aie::{name}", registers))
    for name in ("sub", "lt", "le", *["neg", "abs"] * (dtype.min < 0)):
        yield _entry(name, dtype, f"aie::{name}", registers)
    for name, steps in (("and", 1), ("or", 1), ("xor", 5)):
        yield _entry(name, dtype, f"aie::bit_{name}", steps * registers)
    yield _entry("eq", dtype, "aie::eq", 2 * registers)
    yield _entry("ne", dtype, "aie::neq", 2 * registers + 1)
    yield _entry("where", dtype, "ag::where", registers)
    # A shift goes through an accumulator, and has one count for all lanes.
    shift = partial(_entry, cycles=2 * registers, forms=("t", "s"))
    yield from (shift("shl", dtype, "aie::upshift"), shift("shr", dtype, "aie::downshift"))
    if dtype is u16:  # Its products could overflow a 32-bit accumulator, which may not wrap.
        return
    yield _entry("mul", dtype, "ag::mul", 10 if dtype is i32 else 2)
    if dtype is i32:
        yield shift("lshr", i32, "aie::logical_downshift")
        for name, cycles in (("mul_shift", 10), ("mul_round", 12)):
            yield _entry(name, i32, f"ag::{name}", cycles, forms=("t", "t", "s"))
    else:
        yield _entry("mul to i32", dtype, "ag::mul_wide", 1)


def _casts(dtype: DType) -> Iterator[VectorOp]:
    name = f"cast to {dtype}"
    for source in (other for other in INTEGERS if other is not dtype):
        cycles = 2 if (source.bits, dtype.bits) == (16, 8) else int(source.bits != dtype.bits)
        yield _entry(name, source, "ag::cast", cycles)
    if dtype is not i32:
        yield _entry(name, i32, "ag::saturate", 3, overflow="saturates")
    yield _entry(name, f32, "ag::to_integer", 52 if dtype is i32 else 23, overflow="saturates")
    yield _entry("cast to f32", dtype, "aie::to_float", 13 if dtype is i32 else 5)


def _floats() -> Iterator[VectorOp]:
    """The chip adds f32 in its accumulators, and multiplies bf16 into them (`mul_elem_32` in
    aie_api's aie2p/mul_acc32_fp.hpp). All else is integer arithmetic on the bits."""
    yield _entry("mul to f32", bf16, "ag::mul_bf16", 1, flushes=True)
    yield from _with_folds(_entry("add", f32, "aie::add", 1, flushes=True))
    yield _entry("sub", f32, "aie::sub", 1, flushes=True)
    for name, cycles, nbytes in (("mul", 91, 600), ("div", 201, 1100), ("sqrt", 435, 600)):
        yield _entry(name, f32, f"ag::{name}_floats", cycles, flushes=True, code_bytes=nbytes)
    for name, cycles in (("min", 9), ("max", 16)):
        yield from _with_folds(_entry(name, f32, f"ag::{name}", cycles))
    others = {"neg": 3, "abs": 3, "lt": 29, "le": 30, "eq": 20, "ne": 21, "where": 2}
    yield from (_entry(name, f32, f"ag::{name}", cycles) for name, cycles in others.items())
    yield _entry("where", bf16, "ag::where", 1)
    yield _entry("cast to f32", bf16, "ag::from_bf16", 1)
    yield _entry("cast to bf16", f32, "ag::to_bf16", 3, flushes=True)


def _scalar_loops() -> Iterator[VectorOp]:
    """The scalar unit has 32 bits and no floats."""
    steps = {"div": 8, "sqrt": 8, "exp": 30, "log": 40, "tanh": 40, "erf": 35}
    casts = [f"cast to {dtype}" for dtype in (*INTEGERS, i64, bf16, f32)]
    for name in (
        "add",
        "sub",
        "mul",
        "rint",
        "floor",
        "fold add",
        "fold add columns",
        *casts,
        *steps,
    ):
        cycles = SOFT_FLOAT_CYCLES * steps.get(name, 1)
        yield VectorOp(name, (bf16, f32), _SOFT, mnemonic=SCALAR, cycles=cycles)
    for name in casts[-2:]:
        yield VectorOp(name, (*INTEGERS, i64), _SOFT, mnemonic=SCALAR, cycles=SOFT_FLOAT_CYCLES)


VECTOR_OPS = (
    *(entry for dtype in INTEGERS for entry in (*_integers(dtype), *_casts(dtype))),
    *_floats(),
    # A load of i64 parts its words, and a store joins them.
    *(_entry(f"{half}_word to i32", i64, "", 0) for half in ("low", "high")),
    _entry("join_words to i64", i32, "", 0),
    _entry("and", boolean, "ag::both", 1),
    _entry("or", boolean, "ag::either", 1),
    _entry("xor", boolean, "ag::differ", 4),
    _entry("guard", boolean, "ag::guard", 1),
    *(_entry("gather", dtype, "ag::lookup", 128) for dtype in (*INTEGERS, bf16, f32)),
    *_scalar_loops(),
)
