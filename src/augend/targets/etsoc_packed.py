"""The instructions of ET-SoC-1's packed unit, which has eight lanes of 32 bits.

Their meanings are those of sw-sysemu's `insns/packed_*.cpp`. Their cycles are a hart's while both
harts of every minion run, at the rates that et-soc1-prototyping's energy manual measured.
"""

from __future__ import annotations

from typing import Any

from augend.numerics.dtypes import DType, bf16, boolean, f16, f32, i8, i16, i32, i64, u8, u16
from augend.targets.record import Evidence, VectorOp
from augend.targets.vector_ops import FREE

_MEASURED = Evidence("measured", "sw-sysemu 0.21.0; et-soc1-prototyping, energy manual 3.1 and 4.4")
_LIKE_ANOTHER = Evidence("guessed", "sw-sysemu 0.21.0; the measured time of a similar instruction")
_LANES = 8
ISSUE_CYCLES = 1 / 0.373
_NARROW = (i8, u8, i16, u16)


def _op(name: str, mnemonic: str, *types: DType, **more: Any) -> VectorOp:
    cycles = ISSUE_CYCLES * (mnemonic != FREE)
    fields = {"evidence": _MEASURED, "cycles": cycles, **more}
    return VectorOp(name, types, mnemonic=mnemonic, lanes=_LANES, **fields)


def _at(elements_a_second: float) -> float:
    """A minion's cycles for a vector, if 1,024 share this rate at 600 MHz. Its two harts take turns
    at the cache, but past it the second adds nothing to the rate."""
    return _LANES * 1024 * 600e6 / elements_a_second


def _gather(mnemonic: str, *types: DType, **more: Any) -> VectorOp:
    """It takes offsets in bytes, as i32."""
    domain = 0, i32.max // types[0].itemsize
    return _op("gather", mnemonic, *types, cycles=2 * _at(452e9), domain=domain, **more)


_INTEGERS = {
    "add": "fadd.pi", "sub": "fsub.pi", "mul": "fmul.pi", "mul_high": "fmulh.pi",
    "min": "fmin.pi", "max": "fmax.pi", "shl": "fsll.pi", "shr": "fsra.pi", "lshr": "fsrl.pi",
    "lt": "flt.pi", "le": "fle.pi", "eq": "feq.pi",
}  # fmt: skip
_FLOATS = {
    "add": "fadd.ps", "sub": "fsub.ps", "mul": "fmul.ps", "mul_add": "fmadd.ps",
    "min_number": "fmin.ps", "max_number": "fmax.ps", "rint": "fround.ps", "floor": "fround.ps",
    "lt": "flt.ps", "le": "fle.ps", "eq": "feq.ps",
}  # fmt: skip

# Division and square roots trap. frcp.ps, fexp.ps and flog.ps take their bits from tables, which
# the simulator lacks, and the conversions of f16 lose all below 6.1e-5. So none of those is listed.
_ARITHMETIC = (
    *(_op(name, mnemonic, i32) for name, mnemonic in _INTEGERS.items()),
    *(_op(name, f"f{name}.pi", i32, boolean) for name in ("and", "or", "xor")),
    *(_op(name, mnemonic, f32, flushes=True) for name, mnemonic in _FLOATS.items()),
    _op("neg", "fsgnjn.ps", f32),
    _op("abs", "fsgnjx.ps", f32),
    _op("where", "fcmov.ps", i32, f32, boolean),
    _op("guard", "fcmov.ps+fmax.pi", boolean, i32),
    _gather("fgw.ps", i32, f32),
    _gather("fgw.ps", i64),
    _gather("fgh.ps", i16, u16, f16, bf16, evidence=_LIKE_ANOTHER),
    _gather("fgb.ps", i8, u8, evidence=_LIKE_ANOTHER),
)

_FOLDS = tuple(
    entry
    for way in ("", " columns")
    for entry in (
        *(_op(f"fold {name}{way}", _INTEGERS[name], i32) for name in ("add", "min", "max")),
        _op(f"fold add{way}", "fadd.ps", f32, flushes=True),
    )
)

# A narrow integer lies in the low bits of its lane. Where a load has not extended it already, the
# code for a widening cast does.
_CASTS = (
    _op("cast to f32", "fcvt.ps.pw", i32),
    _op("cast to i32", "fcvt.pw.ps", f32, overflow="clamps"),
    _op("cast to i32", FREE, *_NARROW),
    *(_op(f"cast to {dtype}", FREE, i32) for dtype in _NARROW),
    _op("cast to i8", "fsat8.pi", i32, overflow="saturates", evidence=_LIKE_ANOTHER),
    _op("cast to u8", "fsatu8.pi", i32, overflow="saturates", evidence=_LIKE_ANOTHER),
    *(_op(f"{half}_word to i32", FREE, i64) for half in ("low", "high")),
    _op("join_words to i64", FREE, i32),
)


def _others(what: str, mnemonics: str, cycles: float, guessed: str = "") -> list[VectorOp]:
    """What the code around the arithmetic needs. The legaliser has no use for these names."""
    evidence = dict.fromkeys(mnemonics.split(), _MEASURED)
    evidence |= dict.fromkeys(guessed.split(), _LIKE_ANOTHER)
    return [_op(what, name, i32, cycles=cycles, evidence=basis) for name, basis in evidence.items()]


_OTHERS = (
    *_others("immediate", "faddi.pi fandi.pi fslli.pi fsrli.pi fsrai.pi", ISSUE_CYCLES),
    *_others("broadcast", "fbci.pi fbcx.ps", ISSUE_CYCLES, guessed="fbc.ps"),
    *_others("between lanes", "fswizz.ps fcmovm.ps", ISSUE_CYCLES),
    *_others("set mask", "", 1 / 0.094, guessed="mov.m.x"),
    *_others("erratum", "nop", 1 / 0.390),
    *_others("erratum", "fmv.x.w", 1 / 0.148),
    *_others("whole vector", "flw.ps fsw.ps", 1 / 0.361),
    *_others("within 32 bytes", "fg32w.ps", 2 * _at(1786e9), guessed="fg32b.ps fg32h.ps"),
    *_others("within 32 bytes", "", 2 * _at(1786e9), guessed="fsc32b.ps fsc32h.ps fsc32w.ps"),
    *_others("scatter", "fscw.ps", 2 * _at(452e9), guessed="fscb.ps fsch.ps"),
    *_others("from L3", "fgwg.ps", _at(6.46e9), guessed="fgbg.ps fghg.ps"),
    *_others("to L3", "fscwg.ps", _at(4.51e9), guessed="fscbg.ps fschg.ps"),
    *_others("from L3", "", _at(6.46e9) / _LANES, guessed="flwg.ps"),
    *_others("to L3", "", _at(4.51e9) / _LANES, guessed="fswg.ps"),
)

ACCESSES = frozenset({"gather", "scatter", "whole vector", "within 32 bytes", "from L3", "to L3"})
"""The names of those whose time is the memory's."""

PACKED_OPS = (*_ARITHMETIC, *_FOLDS, *_CASTS, *_OTHERS)
