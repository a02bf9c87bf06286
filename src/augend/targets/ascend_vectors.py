"""The vector instructions of Ascend A2 and A5, by their names in PTO.

One is listed if PTOAS takes it and pto-isa carries it out on the vector unit. That leaves out all
arithmetic on i64, and on A2 shifts by a tile, which pto-isa runs on the scalar unit.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from augend.numerics.dtypes import (
    DType,
    bf16,
    f16,
    f32,
    fp8_e4m3fn,
    fp8_e5m2,
    i8,
    i16,
    i32,
    i64,
    u8,
)
from augend.targets.record import Evidence, VectorOp
from augend.targets.timing import Basis, Cost

_HEADERS = Evidence(
    "documented", "PTOAS 0.60, PTO.cpp; pto-isa, the headers of npu/a2a3 and npu/a5"
)
_REPEAT_BYTES, _BLOCK_BYTES = 256, 32
_WORDS, _INTEGERS = (i32, f32), (i32, i16)
_NUMBERS = (*_WORDS, i16, f16)


def _cost(start: float, each: float, basis: Basis, row: float | None = None) -> Cost:
    """`each` is for a repeat of 256 bytes. If a `row` has a cost, it also starts a new repeat."""
    step = _BLOCK_BYTES if row is None else _REPEAT_BYTES
    return Cost(start, _REPEAT_BYTES / each, basis, per_row=row or 0, step_bytes=step)


# From pto-isa's cost model of A2 (cce_costmodel), which gives some as fits on a 910B3. A start
# includes the wait for the result. Costs of routines are added up from their headers, and are
# guessed where a part has no figure.
_A2_COSTS = {
    "tadd tsub tmax tmin": _cost(24, 2, "measured"),
    "tmul": _cost(25, 2, "measured"),
    "tand tor": _cost(20, 2, "measured"),
    "tdiv": _cost(30, 4, "measured"),
    "tadds tmins": _cost(31, 1, "documented"),
    "tmuls": _cost(26, 1, "measured"),
    "tmaxs": _cost(23, 1, "measured"),
    "tshls tshrs": _cost(24, 2, "guessed"),
    "tabs": _cost(29, 1, "documented"),
    "texp": _cost(31, 2, "measured"),
    "tlog": _cost(33, 2, "measured"),
    "tsqrt": _cost(39, 2, "documented"),
    "tcvt": _cost(32, 2, "documented", row=0),
    "tcmp tcmps": _cost(36, 2, "documented"),
    "tsel": _cost(54, 2, "documented"),
    "texpands tmov": _cost(24, 1, "documented"),
    "tcolexpand": _cost(24, 1, "guessed", row=0),
    "tcolexpandadd tcolexpandsub tcolexpandmul": _cost(24, 2, "documented", row=0),
    "tcolexpandmax tcolexpandmin": _cost(24, 2, "documented", row=0),
    "trowexpand": _cost(0, 1, "guessed", row=40),
    "ttrans": _cost(54, 4, "guessed"),
    "tgather": _cost(46, 3, "guessed"),
    "trowsum trowmax trowmin": _cost(94, 2, "guessed", row=7),
    "tcolsum": _cost(150, 2, "guessed", row=0),
    "tcolmax tcolmin": _cost(0, 2, "documented", row=24),
    "tgetval": _cost(40, 1, "guessed"),
}
_A2_INTEGER_ROWS = _cost(0, 8 * 27, "guessed")._replace(per_row=80)
"""pto-isa waits after every 32 bytes, and finishes each row on the scalar unit."""

# From pto-isa's fitted formulas for A5 (formula_params.csv), which has only some. The others are
# taken to cost as much as their nearest.
_A5_COSTS = {
    "tadd tsub": _cost(55, 1.25, "documented"),
    "tmul": _cost(56, 1.19, "documented"),
    "tmins": _cost(53, 1.06, "documented"),
    "texp tsqrt": _cost(63, 1.97, "documented"),
    "tsel": _cost(59, 1.93, "documented"),
    "tcvt": _cost(52, 1.32, "documented", row=0),
    "tmax tmin tand tor tshl tshr tcmp": _cost(55, 1.25, "guessed"),
    "tadds tmuls tmaxs tands tshls tshrs tabs tcmps texpands tmov": _cost(53, 1.06, "guessed"),
    "tdiv tlog": _cost(64, 1.97, "guessed"),
    "tcolexpand trowexpand tcolsum tcolmax tcolmin": _cost(55, 1.25, "guessed", row=0),
    "tcolexpandadd tcolexpandsub tcolexpandmul": _cost(55, 1.25, "guessed", row=0),
    "tcolexpandmax tcolexpandmin": _cost(55, 1.25, "guessed", row=0),
    "trowsum trowmax trowmin": _cost(55, 2, "guessed", row=7),
    "ttrans tgather": _cost(55, 8, "guessed"),
    "tgetval": _cost(40, 1, "guessed"),
}
_A5_TO_FP8 = _cost(55, 12.3, "documented", row=0)
_A5_FROM_FP8 = _cost(81, 3.93, "documented", row=0)

_CASTS: dict[DType, tuple[DType, ...]] = {
    f32: (f16, bf16, i16, i32, i64),
    f16: (f32, i8, u8, i16),
    bf16: (f32,),
    i32: (f32, f16, i64),
    i16: (f32, f16, i32),
    i8: (f16,),
    u8: (f16,),
    i64: (i32,),
}
"""For each type, those that convert to it."""

_IN_ONE_STRIDE = 255, 2040
"""pto-isa counts rows, and the blocks from one to the next, in eight bits."""


class _Chip:
    def __init__(self, is_a5: bool, types: tuple[DType, ...]) -> None:
        self.is_a5, self.types = is_a5, types
        table = _A5_COSTS if is_a5 else _A2_COSTS
        self.costs = {name: cost for names, cost in table.items() for name in names.split()}

    def op(
        self, name: str, types: tuple[DType, ...], mnemonic: str, forms: str, **more: Any
    ) -> VectorOp:
        """A sequence costs what its parts do."""
        parts = [self.costs[part] for part in mnemonic.split("+")]
        cost = parts[0]
        if parts[1:]:
            each = sum(_REPEAT_BYTES / part.bytes_per_cycle for part in parts)
            cost = _cost(sum(part.start for part in parts), each, "guessed")
        more = {"cost": cost, "forms": tuple(forms.split()), **more}
        return VectorOp(name, types, _HEADERS, mnemonic=mnemonic, **more)

    def arithmetic(self) -> Iterator[VectorOp]:
        op, limit = self.op, None if self.is_a5 else _IN_ONE_STRIDE
        for fn in ("add", "sub", "mul", "max", "min"):
            yield op(fn, _NUMBERS, f"t{fn}", "t t")
            # A2's tsubs negates its scalar as a float, which rounds an i32.
            yield op(fn, _NUMBERS, "tadds" if fn == "sub" else f"t{fn}s", "t si")
            yield op(fn, _NUMBERS, f"tcolexpand{fn}", "t r", limit=limit)
        yield op("div", (f32,), "tdiv", "t t")
        yield from (op(fn, (f32,), f"t{fn}", "t") for fn in ("abs", "exp", "log", "sqrt"))
        yield from (op(fn, (f32,), "tcvt", "t") for fn in ("rint", "floor"))
        yield from (op(fn, _INTEGERS, f"t{fn}", "t t") for fn in ("and", "or"))
        yield from (op(fn, _INTEGERS, f"t{fn}s", "t s") for fn in ("shl", "shr"))
        if self.is_a5:
            yield op("and", _INTEGERS, "tands", "t s")
            yield from (op(fn, _INTEGERS, f"t{fn}", "t t") for fn in ("shl", "shr"))

    def masks(self) -> Iterator[VectorOp]:
        """Only on words, so that a whole tile is one run of the mask's bits."""
        for fn in ("lt", "le", "eq", "ne"):
            types = _WORDS if self.is_a5 or fn in ("eq", "ne") else (f32,)
            yield self.op(fn, types, "tcmp", "t t")
            yield from (self.op(fn, types, "tcmps", forms) for forms in ("t s", "s t"))
        yield self.op("where", _WORDS, "tsel", "t t t")
        yield self.op("guard", _WORDS, "tgetval", "e")

    def casts(self) -> Iterator[VectorOp]:
        def cast(dtype: DType, *sources: DType, **more: Any) -> VectorOp:
            return self.op(f"cast to {dtype}", sources, "tcvt", "t", overflow="clamps", **more)

        yield from (cast(dtype, *sources) for dtype, sources in _CASTS.items())
        if self.is_a5:
            yield cast(i32, i8, i16)
            yield cast(f32, fp8_e4m3fn, fp8_e5m2, cost=_A5_FROM_FP8)
            yield from (cast(dtype, f32, cost=_A5_TO_FP8) for dtype in (fp8_e4m3fn, fp8_e5m2))

    def copies(self) -> Iterator[VectorOp]:
        op = self.op

        def of(*sizes: int) -> tuple[DType, ...]:
            return tuple(dtype for dtype in self.types if dtype.itemsize in sizes)

        yield op("copy", self.types, "tmov", "t")
        # Unlike tmov, it takes a source with a pitch of its own. It then starts each row anew.
        adding = self.costs["tadds"]._replace(step_bytes=_REPEAT_BYTES)
        yield op("copy", self.types, "tadds", "k", cost=adding)
        yield op("copy", of(1, 2, 4), "texpands", "s")
        yield op("copy", (i32,), "texpands", "i")
        yield op("copy", self.types, "tcolexpand", "r")
        yield op("copy", of(1, 2, 4), "trowexpand", "c")
        # A2 transposes words on the scalar unit, unless the result's rows are 64 bytes apart.
        # The limits let what each needs fit the scratch.
        yield op("copy", of(4), "ttrans" if self.is_a5 else "ttrans+tadds", "T", limit=(64, 32))
        yield op("copy", of(2), "ttrans", "T", limit=(128, 64))
        yield op("copy", of(1), "ttrans", "T", limit=(128, 128))
        # It also reads an index from each place in the padding of a row, so it clamps them all.
        yield op("gather", _WORDS, "tmaxs+tmins+tgather", "t t", scratch=True)

    def folds(self) -> Iterator[VectorOp]:
        for fn, word in (("add", "sum"), ("max", "max"), ("min", "min")):
            rows = self.op(f"fold {fn}", (f32,), f"trow{word}", "t", scratch=True)
            yield rows._replace(limit=(_IN_ONE_STRIDE[0], 4096))
            yield rows._replace(types=(i32,), cost=rows.cost if self.is_a5 else _A2_INTEGER_ROWS)
            yield self.op(f"fold {fn} columns", _WORDS, f"tcol{word}", "t", scratch=fn == "add")


def vector_ops(is_a5: bool, types: tuple[DType, ...]) -> tuple[VectorOp, ...]:
    chip = _Chip(is_a5, types)
    return *chip.arithmetic(), *chip.masks(), *chip.casts(), *chip.copies(), *chip.folds()
