"""Prints each vector op as the instruction that it names.

An elementwise instruction covers whole rows with their padding, so that pto-isa runs it as one
stretch of memory and not row by row.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from augend.check.npu.instructions import Input, Vector
from augend.export.pto.context import Context, unsupported
from augend.export.pto.scalar import Scalar
from augend.export.pto.scalar_loops import report
from augend.export.pto.text import BLOCK_BYTES, Tile, Typed, element, pitch
from augend.ir import Index
from augend.numerics.dtypes import DType, f32, i32, u8
from augend.numerics.integers import ceil_div, round_up

_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne"}
_TRANSPOSED_SIDE = 16
"""A2 transposes squares of this many elements, or of 32 bytes if that is more."""


def _as_integers(tile: Tile, dtype: DType, size: int = 0) -> Tile:
    """The same bytes, in a type that every copy takes."""
    size = size or min(dtype.itemsize, 4)
    shape, valid = ((rows, n * dtype.itemsize // size) for rows, n in (tile.shape, tile.valid))
    return tile._replace(element=f"i{8 * size}", shape=shape, valid=valid)


class VectorPrinter:
    def __init__(self, context: Context, work: Vector) -> None:
        self.context, self.text, self.work = context, context.text, work
        (self.function,) = work.functions
        self.mnemonic, self.dtype = work.entries[self.function].mnemonic, work.output_dtype
        self.out = context.vector_tile(work, work.target, self.dtype)

    def print(self) -> None:
        special: dict[str, Callable[..., None]] = {
            "tcvt": self._convert,
            "tcmp": self._compare,
            "tcmps": self._compare,
            "tsel": self._select,
            "texpands": self._fill,
            "tmov": self._copy,
            "tcolexpand": self._copy,
            "trowexpand": self._repeat_column,
            "ttrans": self._transpose,
            "ttrans+tadds": self._transpose,
            "tmaxs+tmins+tgather": self._gather,
            "tgetval": self._guard,
        }
        plain: Callable[..., None] = (
            self._fold if self.function.name == "fold" else self._elementwise
        )
        if self.work.inputs[0].form == "k":
            plain = self._close_up
        special.get(self.mnemonic, plain)(*self.work.inputs)
        self._settle()

    def _settle(self) -> None:
        """On A2 the vector pipe does not wait for its own results."""
        if not self.context.is_a5:
            self.text.barrier("V")

    def _tile(self, x: Input) -> Tile:
        assert x.operand is not None
        return self.context.vector_tile(self.work, x.operand, x.dtype, x.form == "k")

    def _padded(self, tile: Tile, may_be_cut: bool = False) -> Tile:
        """With the rest of each row's last block."""
        rows, columns = tile.valid[0], pitch(tile.valid[1], self.work.inputs[-1].dtype)
        if columns != tile.shape[1] and not may_be_cut:
            raise unsupported(self.work.op, "a window of the vector memory that is not whole rows")
        return tile._replace(valid=(rows, columns))

    def _flat(self, tile: Tile) -> Tile:
        """All rows as one. On A5 a comparison's tiles must be declared as long as a mask can be."""
        size = prod(self._padded(tile).valid)
        return tile._replace(shape=(1, round_up(size, BLOCK_BYTES)), valid=(1, size))

    def _scalar(self, x: Input, sign: int = 1) -> Typed:
        assert x.number is not None
        return self.text.scalar(x.number * sign, element(x.dtype))

    def _scratch(self, like: Tile, offset: int = 0) -> Tile:
        return like._replace(address=self.context.scratch(self.work)[0] + offset)

    def _elementwise(self, *inputs: Input) -> None:
        sign = -1 if self.function.attrs.get("fn") == "sub" else 1
        # A row's instruction has a limit, so it may be given a part of each row.
        padded = partial(self._padded, may_be_cut=self.mnemonic.startswith("tcolexpand"))
        ins = (padded(self._tile(x)) if x.operand else self._scalar(x, sign) for x in inputs)
        self.text.op(self.mnemonic, padded(self.out), *ins)

    def _convert(self, x: Input) -> None:
        pairs = (self.out, self.dtype), (self._tile(x), x.dtype)
        tiles = [tile._replace(element="ui8") if dtype is u8 else tile for tile, dtype in pairs]
        rounding = "FLOOR" if self.function.attrs.get("fn") == "floor" else "RINT"
        saturates = "OFF" if self.dtype.is_float else "ON"
        modes = f"rmode = #pto<round_mode {rounding}>, sat_mode = #pto<saturation_mode {saturates}>"
        # PTOAS wants tiles of one shape, but rows of different types are padded differently.
        is_alike = tiles[0].shape == tiles[1].shape
        self.text.op("tcvt", *(tiles if is_alike else map(self.text.subview, tiles)), inner=modes)

    def _mask(self, tile: Tile, of: Tile) -> Tile:
        """A bit for each element of a flat tile, in the first bytes of a tile of booleans."""
        return Tile("vec", tile.address, "ui8", of.shape, (1, ceil_div(of.valid[1], 8)))

    def _compare(self, a: Input, b: Input) -> None:
        test = str(self.function.attrs["fn"])
        if a.operand is None:
            a, b, test = b, a, _MIRRORED[test]
        first = self._flat(self._tile(a))
        second = self._flat(self._tile(b)) if b.operand else self._scalar(b)
        mode = f"cmpMode = #pto<cmp {test}>"
        self.text.op(self.mnemonic, self._mask(self.out, first), first, second, inner=mode)

    def _select(self, condition: Input, *choices: Input) -> None:
        out, tiles = self._flat(self.out), (self._flat(self._tile(x)) for x in choices)
        spare = self._scratch(Tile.vector(Index(), i32, 1, 8))
        self.text.op("tsel", out, self._mask(self._tile(condition), out), *tiles, spare)

    def _fill(self, x: Input) -> None:
        """A narrow type is filled by words, since A2 cannot fill bytes."""
        number, dtype = x.number, self.dtype
        assert number is not None
        if not isinstance(number, Index) and not (dtype is f32 and np.isfinite(number)):
            number, dtype = int(np.full(4, number, dtype.numpy).view(np.int32)[0]), i32
        rows, columns = self._padded(self.out).valid
        words = Tile.vector(self.out.address, dtype, rows, columns * self.dtype.itemsize // 4)
        self.text.op("texpands", words, self.text.scalar(number, words.element))

    def _copy(self, x: Input) -> None:
        tiles = (_as_integers(self._padded(tile), x.dtype) for tile in (self.out, self._tile(x)))
        self.text.op(self.mnemonic, *tiles)

    def _close_up(self, x: Input) -> None:
        """Copies rows that lie apart, by adding 0 to their words."""
        tiles = self._padded(self.out), self._padded(self._tile(x), may_be_cut=True)
        out, source = (_as_integers(tile, x.dtype, 4) for tile in tiles)
        self.text.op("tadds", out, source, self.text.scalar(0, "i32"))

    def _repeat_column(self, x: Input) -> None:
        tiles = (_as_integers(tile, x.dtype) for tile in (self.out, self._tile(x)))
        self.text.op("trowexpand", *tiles)

    def _transpose(self, x: Input) -> None:
        assert x.operand is not None
        turned = x.operand._replace(window=x.operand.window.transpose((1, 0)))
        source = self.context.vector_tile(self.work, turned, x.dtype)
        out, source = (_as_integers(tile, x.dtype) for tile in (self.out, source))
        rows, columns = out.valid
        width = round_up(columns, max(_TRANSPOSED_SIDE, pitch(1, x.dtype)))
        wide = self._scratch(out._replace(shape=(rows, width)))
        is_direct = self.mnemonic == "ttrans"
        start = 0 if is_direct else rows * width * x.dtype.itemsize
        size = 1, max(pitch(rows, x.dtype) * width, prod(source.shape))
        if start + size[1] * x.dtype.itemsize > self.context.scratch(self.work)[1]:
            raise unsupported(self.work.op, "a transpose of rows this long", "use smaller tiles")
        spare = self._scratch(out._replace(shape=size, valid=size), start)
        self.text.op("ttrans", out if is_direct else wide, source, spare)
        if not is_direct:
            self._settle()
            # Unlike a copy, an addition takes rows that are padded differently.
            self.text.op("tadds", out, wide, self.text.scalar(0, "i32"))

    def _gather(self, table: Input, indices: Input) -> None:
        text, entries, given = self.text, self._tile(table), self._padded(self._tile(indices))
        inside = self._scratch(given)
        for name, source, limit in ("tmaxs", given, 0), ("tmins", inside, entries.valid[1] - 1):
            text.op(name, inside, source, text.scalar(limit, "i32"))
            self._settle()
        # pto-isa pays for each row, and needs its last operand only for narrower types.
        size = 1, prod(given.shape)
        out, inside = (x._replace(shape=size, valid=size) for x in (self.out, inside))
        text.op("tgather", out, entries, inside, out._replace(element="i32"))

    def _fold(self, *inputs: Input) -> None:
        terms = self._tile(inputs[-1])
        dense = Tile.vector(Index(), self.dtype, *terms.valid)
        spare = [self._scratch(dense)] if self.work.entries[self.function].scratch else []
        in_pairs = "isBinary = true" if self.mnemonic == "tcolsum" else ""
        self.text.op(self.mnemonic, self.out, terms, *spare, inner=in_pairs)

    def _guard(self, failed: Input) -> None:
        text, tile = self.text, self._tile(failed)
        with text.on_scalar_unit("V"):
            value = Scalar(text, text.get(tile, Index()), tile.element)
            text.set(self.out, Index(), value.name)
            report(self.context, self.work, self.function, value.differs(0))
