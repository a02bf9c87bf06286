"""The one encoding of block-scaled weights, and its packing and unpacking in NumPy.

A K x N matrix lies in panels of 16 columns. Its codes are i32 words of shape (panels, groups, bits,
16), where a group is 32 rows. Each word belongs to one column, so a vector lane does too. Its other
parts have the shape (panels, count, 16).

A code is cut into planes of 8, 4, 2 and 1 bits, low bits first, and a group has that many words of
each plane. Within a plane, four neighbouring codes lie at the same place in the four bytes of a
word. One shift and one mask thus give the operand of a dot product of bytes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import lcm
from typing import Any, NamedTuple

import numpy as np

from augend.numerics.dtypes import Array, i16
from augend.numerics.integers import ceil_div, round_up

PANEL, GROUP, QUAD = 16, 32, 4
LARGEST_ACTIVATION = 127
LARGEST_BLOCK = 1 << 16
"""So many products of 255 and 127 still fit i32."""


class Field(NamedTuple):
    """In each byte of a group's `word`, `width` bits at `shift` are a code's bits from `place`."""

    word: int
    shift: int
    width: int
    place: int


class Encoding(NamedTuple):
    """A code stands for itself, or for its entry in `table`. `zero` is taken from that value."""

    bits: int
    block: int
    zero: int = 0
    table: tuple[int, ...] = ()

    def problem(self) -> str | None:
        """What is wrong with it, if anything."""
        if not 1 <= self.bits <= 8:
            return f"bits must be from 1 to 8, not {self.bits}"
        if self.block != 16 and (self.block % GROUP or not 0 < self.block <= LARGEST_BLOCK):
            return f"block must be 16, or a multiple of 32 up to {LARGEST_BLOCK}, not {self.block}"
        if self.table and (self.bits > 4 or len(self.table) != 1 << self.bits):
            return "a table has an entry for each code, of at most 4 bits"
        if not all(type(n) is int and 0 <= n <= 255 for n in (self.zero, *self.table)):
            return "the zero point and a table's entries must be from 0 to 255"
        return None

    @property
    def largest(self) -> int:
        """The largest value that any code stands for."""
        return max(self.table, default=(1 << self.bits) - 1)

    @property
    def terms_in_16_bits(self) -> int:
        """How many products of a value and a rounded activation are sure to fit one i16.

        Two lanes share a run of at most 32 terms. It is 0 if not even a pair fits.
        """
        fitting = i16.max // (LARGEST_ACTIVATION * max(self.largest, 1))
        return next((n for n in (16, 8, 4, 2) if n <= min(fitting, self.block // 2)), 0)

    def stored_depth(self, depth: int) -> int:
        """The rows of a packed matrix: whole blocks, and whole groups."""
        return round_up(depth, lcm(self.block, GROUP))

    def planes(self) -> Iterator[Field]:
        """The first field of each plane."""
        done = 0
        for width in (n for n in (8, 4, 2, 1) if self.bits & n):
            yield Field(done, 0, width, done)
            done += width

    def fields(self, quad: int) -> list[Field]:
        """Where a group has its codes from `4 * quad` to `4 * quad + 3`."""
        spots = ((plane, *divmod(quad * plane.width, 8)) for plane in self.planes())
        return [plane._replace(word=plane.word + n, shift=shift) for plane, n, shift in spots]


class Columns(NamedTuple):
    """Some columns of a matrix, each as a row. A weight is, in f32,

        (value - zero - zeros) * (scales * subscales) - minima * subminima

    `codes` has a byte for each weight. `zeros`, `subscales` and `subminima` have an element for
    each block, and `scales` and `minima` one for each span of one or more blocks.
    """

    codes: Array
    scales: Array
    zeros: Array | None = None
    subscales: Array | None = None
    minima: Array | None = None
    subminima: Array | None = None

    def parts(self) -> dict[str, Array]:
        return {name: part for name, part in self._asdict().items() if part is not None}


def padded(rows: Array, length: int) -> Array:
    """With zeros, to whole panels of rows of this length."""
    widths = (0, -len(rows) % PANEL), (0, length - rows.shape[1])
    return np.pad(rows, widths) if any(after for _, after in widths) else rows


def in_panels(rows: Array) -> Array:
    return rows.reshape(len(rows) // PANEL, PANEL, rows.shape[1]).transpose(0, 2, 1)


def _as_rows(panels: Array) -> Array:
    return np.moveaxis(panels, -1, 1).reshape(len(panels) * PANEL, *panels.shape[1:-1])


def packed_codes(encoding: Encoding, codes: Array) -> Array:
    """The words of each row of bytes, which has whole groups."""
    count, groups = len(codes), codes.shape[1] // GROUP
    quads = np.ascontiguousarray(codes).view("<u4").reshape(count, groups, GROUP // QUAD)
    if encoding.bits == 8:
        return quads.reshape(count, groups * 8).view(np.int32)
    words = np.zeros((count, groups, encoding.bits), np.uint32)
    for first, _, width, place in encoding.planes():
        plane, per_word = quads >> place & ((1 << width) - 1) * 0x01010101, 8 // width
        for n in range(per_word):
            words[..., first : first + width] |= plane[..., n::per_word] << n * width
    return words.reshape(count, groups * encoding.bits).view(np.int32)


def unpacked(encoding: Encoding, parts: Mapping[str, Array], shape: tuple[int, ...]) -> Columns:
    """The first `shape[1]` columns of packed parts, without the padding after `shape[0]` rows."""
    (depth, count), rows = shape, {name: _as_rows(part) for name, part in parts.items()}
    words = rows.pop("codes").view(np.uint32)
    quads = np.zeros((*words.shape[:2], GROUP // QUAD), "<u4")
    for quad in range(GROUP // QUAD):
        for word, shift, width, place in encoding.fields(quad):
            quads[..., quad] |= (
                words[..., word] >> shift & ((1 << width) - 1) * 0x01010101
            ) << place
    stored = words.shape[1] * GROUP
    codes = quads.view(np.uint8).reshape(len(words), stored)[:count, :depth]
    used = {name: ceil_div(depth * part.shape[1], stored or 1) for name, part in rows.items()}
    return Columns(codes, **{name: part[:count, : used[name]] for name, part in rows.items()})


def weights_of(encoding: Encoding, columns: Columns, span: int) -> Array:
    """The columns in f32, each as a row."""
    codes, block = columns.codes, encoding.block

    def spread(part: Array | None, run: int, otherwise: int) -> Any:
        if part is None:
            return np.float32(otherwise)
        return part.astype(np.float32).repeat(run, axis=1)[:, : codes.shape[1]]

    values = np.array(encoding.table, np.uint8)[codes] if encoding.table else codes
    with np.errstate(all="ignore"):
        steps = values - np.float32(encoding.zero) - spread(columns.zeros, block, 0)
        scales = spread(columns.scales, span, 1) * spread(columns.subscales, block, 1)
        minima = spread(columns.minima, span, 0) * spread(columns.subminima, block, 1)
        return np.asarray(steps * scales - minima)
