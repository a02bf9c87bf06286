"""Prints a vector op: as one NKI instruction where there is one, and else as a bundled routine."""

from __future__ import annotations

from augend.check.npu.instructions import Vector
from augend.export.nki import integers
from augend.export.nki.moves import slice_of
from augend.export.nki.operands import Operands
from augend.export.nki.places import PARTITIONS, Piece, Places, as_matrix, pieces
from augend.export.nki.text import GPSIMD, VECTOR, float_text, type_text, unsupported
from augend.ir import ONE, ZERO, Op, Value
from augend.ir.expressions import before_widening, initial_value
from augend.numerics.dtypes import boolean, f32, i32, i64
from augend.numerics.floats import FORMATS

ROUTINE_COLUMNS = 256
"""Limits the size of a routine's temporary tiles. An f32 also adds this many limbs exactly."""

_ACTIVATIONS = ("exp", "log", "tanh", "erf", "sqrt")
_ROUTINES = {"div": "quotient", "floor": "floor", "rint": "rint"}


def _bare(value: Value) -> Value:
    """Strips casts that widen a float, since the engines compute in f32 anyway."""
    while (source := before_widening(value)) is not value:
        value = source
    return value


class Instruction(Operands):
    """Prints one piece of a store."""

    @property
    def engine(self) -> str:
        return GPSIMD if self.instruction.queue.spec.name == "gpsimd" else VECTOR

    def tile(self, value: Value) -> str:
        if value.made_by("load", "const", "index"):
            return super().tile(value)
        name = self.text.let("tile", f"tiles.fresh({self.piece.extents}, {type_text(value.dtype)})")
        self.assign(name, value)
        return name

    def _floats(self, value: Value) -> str:
        """A dense f32 tile of its own, whose bits a routine can view."""
        return f"tiles.copy({self.tile(_bare(value))}, nl.float32)"

    def _copy(self, dst: str, src: str) -> None:
        self.text.call("nisa.tensor_copy", dst=dst, src=src, engine=self.engine)

    def assign(self, dst: str, value: Value) -> None:
        op = value.op
        assert op is not None
        if integers.takes_limbs(op):
            integers.assign(self, dst, op)
        elif (number := self.number(value)) is not None:
            self.text.call("nisa.memset", dst=dst, value=number, engine=self.engine)
        elif op.name == "cast":
            self._cast(dst, op)
        elif op.name == "map":
            self._map(dst, op)
        elif op.name == "gather":
            table, indices = self.table(op), self.tile(op.operands[1])
            self._copy(dst, f"tiles.gathered({table}, {indices})")
        else:
            self._copy(dst, self.tile(op.operands[0] if op.name == "require" else value))

    def _cast(self, dst: str, op: Op) -> None:
        source, dtype = _bare(op.operands[0]), op.result.dtype
        is_plain = not (op.attrs.get("saturate") or op.attrs.get("truncate"))
        if is_plain and dtype.is_float and source.dtype is f32 and source.made_by("map"):
            self.assign(dst, source)
        elif dtype is boolean:
            self._with_scalar(dst, source, "not_equal", "0.0")
        elif op.attrs.get("truncate"):
            dropped = FORMATS[f32].fraction_bits - FORMATS[dtype].fraction_bits
            self._copy(dst, f"floats.truncated({self._floats(source)}, {dropped})")
        elif dtype.is_float and op.attrs.get("saturate"):
            largest = float_text(FORMATS[dtype].largest)
            self._copy(dst, f"floats.clamped({self._floats(source)}, {largest})")
        elif source.dtype.is_float and dtype.is_integer:
            self._rounded(dst, op, source)
        else:
            self._copy(dst, self.tile(source))

    def _rounded(self, dst: str, op: Op, source: Value) -> None:
        dtype = op.result.dtype
        is_plain = not (op.attrs.get("check") or op.attrs.get("saturate") or dtype is i64)
        tile = self.tile(source) if is_plain else self.text.let("tile", self._floats(source))
        if op.attrs.get("check"):
            failed = f"floats.outside({tile}, {float(dtype.min)}, {float(dtype.max + 1)})"
            self.text.fail_if(failed, op)
        tile = f"floats.without_nan({tile})" if op.attrs.get("saturate") else tile
        if dtype is i64:
            self.text.line(f"limbs.store({dst}, casts.from_float({tile}))")
        else:
            self._copy(dst, tile)

    def _with_scalar(
        self, dst: str, value: Value, fn: str, scalar: str, is_reversed: bool = False
    ) -> None:
        self.text.call(
            "nisa.tensor_scalar",
            dst=dst,
            data=self.tile(value),
            op0=f"nl.{fn}",
            operand0=scalar,
            reverse0=is_reversed or None,
            engine=VECTOR,
        )

    def _with_tiles(self, dst: str, a: str, fn: str, b: str, engine: str = VECTOR) -> None:
        self.text.tensor_tensor(dst, a, integers.OPERATORS[fn], b, engine)

    def _map(self, dst: str, op: Op) -> None:
        fn, values = op.attrs["fn"], [*map(_bare, op.operands)]
        if fn == "where":
            tiles = ", ".join(map(self.tile, op.operands))
            self._copy(dst, f"tiles.where({tiles})")
        elif fn in _ROUTINES:
            self._copy(dst, f"floats.{_ROUTINES[fn]}({', '.join(map(self._floats, values))})")
        elif fn in _ACTIVATIONS:
            self.text.call("nisa.activation", dst=dst, op=f"nl.{fn}", data=self.tile(values[0]))
        elif fn in ("and", "or", "xor"):
            self._with_tiles(dst, self.tile(values[0]), fn, self.tile(values[1]))
        elif values[0].dtype is i32:
            self._on_words(dst, op)
        elif len(values) == 1:
            self._with_scalar(dst, values[0], *(("abs", "0.0"), ("multiply", "-1.0"))[fn == "neg"])
        else:
            self._in_f32(dst, fn, *values)

    def _in_f32(self, dst: str, fn: str, a: Value, b: Value) -> None:
        """That is exact for integers of up to 16 bits, too."""
        for tile, other in ((a, b), (b, a)):
            if (scalar := self.scalar(other)) is not None:
                self._with_scalar(dst, tile, integers.OPERATORS[fn], scalar, tile is not a)
                return
        left, right = self.tile(a), self.tile(b)
        if self.is_in_psum(a) and self.is_in_psum(b):
            right = f"tiles.copy({right}, nl.float32)"
        self._with_tiles(dst, left, fn, right)

    def _on_words(self, dst: str, op: Op) -> None:
        """GpSimd is exact only if every tile has 32 bits."""
        fn, tiles = op.attrs["fn"], [*map(self.tile, op.operands)]
        zeros = f"tiles.full({self.piece.extents}, 0, nl.int32)"
        if op.result.dtype is boolean:
            self._copy(dst, f"tiles.exact({tiles[0]}, nl.{integers.OPERATORS[fn]}, {tiles[1]})")
        elif fn == "abs":
            negated = f"tiles.exact({zeros}, nl.subtract, {tiles[0]})"
            self._with_tiles(dst, tiles[0], "max", negated, GPSIMD)
        elif fn == "neg":
            self._with_tiles(dst, zeros, "sub", tiles[0], GPSIMD)
        else:
            self._with_tiles(dst, tiles[0], fn, tiles[1], GPSIMD)

    def fold(self, total: str, op: Op) -> None:
        """Adds the current piece of the terms to `total`."""
        fn, terms = op.attrs.get("fn", "add"), op.operands[1]
        axis = 0 if op.attrs.get("columns") else 1
        if op.result.dtype.is_integer and (fn == "add" or op.result.dtype.bits > 16):
            integers.fold(self, total, op, axis)
            return
        tile = self.tile(_bare(terms))
        reduced = f"tiles.reduced({tile}, nl.{integers.OPERATORS[fn]}, {axis})"
        if (fn, axis) == ("min", 0):
            reduced = f"tiles.least_of_columns({tile})"
        self._with_tiles(total, total, fn, reduced)


def _store(places: Places, work: Vector, value: Value, width: int) -> None:
    with pieces(places.text, work.target.window.shape, (PARTITIONS, width)) as piece:
        dst = slice_of(places, work.op, work.target, piece)
        Instruction(places, work, piece).assign(dst, value)


def _elementwise(places: Places, work: Vector, value: Value) -> None:
    """Prints all columns at once, and does it again in narrower pieces if that took a routine."""
    lines, width = places.text.lines, as_matrix(work.target.window.shape)[-1]
    start = len(lines)
    _store(places, work, value, width)
    calls = (module in line for line in lines[start:] for module in ("tiles.", "limbs."))
    if width > ROUTINE_COLUMNS and any(calls):
        del lines[start:]
        _store(places, work, value, ROUTINE_COLUMNS)


def _fold(places: Places, work: Vector, fold: Op) -> None:
    start, shape = initial_value(fold), fold.operands[1].shape
    if work.loads.get(start) != work.target:
        _elementwise(places, work, start)
    if 0 in shape:
        return
    by_columns = bool(fold.attrs.get("columns"))
    width = shape[1] if fold.result.dtype.is_float and not by_columns else ROUTINE_COLUMNS
    with pieces(places.text, shape, (PARTITIONS, width)) as piece:
        top, left = piece.corner
        sums = Piece(fold.result.shape, (top, ZERO), piece.rows, ONE)
        if by_columns:
            sums = Piece(fold.result.shape, (ZERO, left), ONE, piece.columns)
        total = slice_of(places, work.op, work.target, sums)
        Instruction(places, work, piece).fold(total, fold)


def print_vector(places: Places, work: Vector) -> None:
    value = work.op.operands[1]
    if not any(function.name == "fold" for function in work.functions):
        _elementwise(places, work, value)
    elif value.made_by("drain"):
        _fold(places, work, work.functions[0])
    else:
        raise unsupported(work.op, "convert a sum as it is taken; store it first")
