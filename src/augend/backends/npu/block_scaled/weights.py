"""The steps by which a kernel gets values and scales from the operands of a `field_matmul`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import Any

from augend.backends.npu.block_scaled.halves import from_f16
from augend.ir import Function, Op
from augend.ir.block_rules import parts_of, sums_blocks
from augend.kernels.interface import PREFERRED, LibraryKernel
from augend.lang import kernels as ag
from augend.lang.sums import unfilled
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import f32, i8, i16, u16
from augend.numerics.fields import Fields
from augend.targets.record import Target

Epilogue = Callable[[Any, Any], Any]


def held(tile: Any) -> Any:
    """Fetches or computes a tile once, for all its uses."""
    buffer = unfilled(tile.shape, tile.dtype)
    buffer[...] = tile
    return buffer


def _moved_up(words: Any, places: int) -> Any:
    """The bits that leave the word are lost."""
    builder = current().builder
    count = builder.const(places, words.dtype)
    return Tile(builder.emit("map", words.read(), count, fn="shl", wrap=True)) if places else words


def _looked_up(table: Sequence[int], first: int, codes: Any) -> Any:
    """Vector units are slow to gather, so this follows a line that bends where the table does."""
    slopes = [b - a for a, b in pairwise(table)] or [0]
    bends = {code: b - a for code, (a, b) in enumerate(pairwise(slopes), first + 1) if a != b}
    codes = ag.cast(codes, i16)
    start = table[0] - first * slopes[0] - sum(code * bend for code, bend in bends.items())
    values = codes * slopes[0] + start
    for code, bend in bends.items():
        later = ag.maximum(codes, code) if abs(bend) == 1 else ag.maximum(codes, code) * abs(bend)
        values = values + later if bend > 0 else values - later
    return ag.minimum(ag.maximum(values, table[0]), table[-1])  # For the range analysis.


class Weights:
    """Every part has a first axis for the tiles of columns. `group`, `block` and `depth` count
    terms, and `values` gives what the codes stand for, less their one zero point and `offset`."""

    def __init__(self, op: Op, arrays: Sequence[Symbolic], target: Target) -> None:
        self.target = target
        self._fetches_first = target.fabric.has_workers and not sums_blocks(op)
        """Scales that were held only as f32 would be widened at compile time."""
        self.parts: dict[str, Any] = parts_of(op, arrays)
        self.codes = self.parts["codes"]
        self.fields = Fields(op.attrs["bits"], self.codes.dtype)
        _, groups, _, self.rows, self.columns = self.codes.shape
        self.group = self.rows * self.fields.in_group
        self.depth, self.block = groups * self.group, op.attrs["block"]
        table, zero = op.attrs.get("table", ()), op.attrs["zero"]
        # A matrix unit takes i8, and a zero point that is taken out here needs no correction.
        bias = min(max(zero, table[-1] - i8.max), table[0] - i8.min) if table else self.fields.bias
        self.table, self.offset = [entry - bias for entry in table], bias - zero

    def with_spans_held(self, tile: Any) -> Weights:
        """The same, with all of a tile's scales and minima that serve several blocks fetched."""
        held_parts = {
            name: held(part[tile])[None].broadcast(part.shape)
            for name, part in self.parts.items()
            if f"sub{name}" in self.parts
        }
        near = copy(self)
        near.parts = self.parts | held_parts
        return near

    def words(self, tile: Any, group: Any, width: int) -> list[Any]:
        """Those that have several fields are fetched only once."""
        words = [self.codes[tile, group, n, :, :width] for n in range(self.fields.words)]
        return words if self.fields.in_group == 1 else list(map(held, words))

    def _codes(self, words: Sequence[Any], field: int) -> Any:
        bits, word = self.fields
        if self.fields.bias:
            top = _moved_up(words[0], word.bits - (field + 1) * bits)
            return top >> word.bits - bits if bits < word.bits else top
        pieces = []
        for number, shift, width, place in self.fields.pieces(field):
            piece = words[number] >> shift if shift else words[number]
            if shift + width < word.bits or word.min < 0:
                piece &= (1 << width) - 1
            pieces.append(piece << place if place else piece)
        return reduce(or_, pieces)

    def values(self, words: Sequence[Any], field: int) -> Any:
        """`words` has a tile for each word of a group."""
        codes = self._codes(words, field)
        return _looked_up(self.table, -self.fields.bias, codes) if self.table else codes

    def part(self, name: str, tile: Any, terms: slice, run: int, width: int) -> Any:
        """A row for each `run` of these terms, or one row for all."""
        part = self.parts[name]
        own, count = self.depth // part.shape[1], terms.stop - terms.start
        first = terms.start // own
        rows = part[tile, first : first + max(int(count) // own, 1), :width]
        rows = held(rows) if self._fetches_first else rows
        if name != "zeros" or rows.dtype.is_float or rows.dtype is u16:
            rows = from_f16(rows) if rows.dtype is u16 else ag.cast(rows, f32)
        if own == run or len(rows) == 1:
            return rows
        if (picks := self.parts.get("span_picks")) is not None:
            return ag.drain(ag.mma(ag.acc((len(picks), width), f32), picks, held(rows)))
        repeated = rows[:, None].broadcast((len(rows), own // run, width))
        return held(repeated).reshape(int(count) // run, width)

    def factors(self, name: str, tile: Any, terms: slice, run: int, width: int) -> Any:
        """The scales or the minima in f32, from both their levels."""
        outer, inner = self.part(name, tile, terms, run, width), f"sub{name}"
        return outer * self.part(inner, tile, terms, run, width) if inner in self.parts else outer


class FieldKernel(LibraryKernel):
    """The choice was made with the layout, and the op names it."""

    computes = "field_matmul"

    def applies(self, graph: Function) -> bool:
        return self.op.attrs["kernel"] == self.name

    def cost(self) -> float:
        return PREFERRED
