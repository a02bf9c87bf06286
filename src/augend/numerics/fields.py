"""The order in which an NPU keeps the codes of block-scaled weights.

A vector unit shifts all its lanes by one count, so a word holds codes from rows that lie far apart.
The rows are cut into groups, and each group into equal runs, called fields. Shifting and masking a
tile of words then gives one field: a tile of codes in their own order.
"""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

import numpy as np

from augend.numerics.dtypes import Array, DType


class Piece(NamedTuple):
    """`width` bits at `shift` in a group's `word` are a code's bits from `place` on."""

    word: int
    shift: int
    width: int
    place: int


class Fields(NamedTuple):
    """Codes of `bits` follow each other through a group's words, so some lie in two."""

    bits: int
    word: DType

    @property
    def in_group(self) -> int:
        return self.word.bits // gcd(self.word.bits, self.bits)

    @property
    def words(self) -> int:
        return self.in_group * self.bits // self.word.bits

    @property
    def bias(self) -> int:
        """Codes that fill a signed word evenly are signed too: they are stored less this. Shifts
        alone then take them out, and a matrix unit takes a whole byte as it is."""
        return 1 << self.bits - 1 if self.word.min < 0 and self.words == 1 else 0

    def pieces(self, field: int) -> list[Piece]:
        word, shift = divmod(field * self.bits, self.word.bits)
        width = min(self.bits, self.word.bits - shift)
        rest = [Piece(word + 1, 0, self.bits - width, width)] * (width < self.bits)
        return [Piece(word, shift, width, 0), *rest]

    def packed(self, codes: Array) -> Array:
        """From the axes (..., fields, rows, columns) to (..., words, rows, columns)."""
        unsigned = np.dtype(f"u{self.word.itemsize}")
        words = np.zeros((*codes.shape[:-3], self.words, *codes.shape[-2:]), unsigned)
        for field in range(self.in_group):
            own = (codes[..., field, :, :] ^ self.bias).astype(unsigned)
            for word, shift, _, place in self.pieces(field):
                words[..., word, :, :] |= own >> place << shift
        return words.view(self.word.numpy)

    def unpacked(self, words: Array) -> Array:
        words = words.view(f"u{self.word.itemsize}")
        codes = np.zeros((*words.shape[:-3], self.in_group, *words.shape[-2:]), np.uint8)
        for field in range(self.in_group):
            for word, shift, width, place in self.pieces(field):
                piece = words[..., word, :, :] >> shift & (1 << width) - 1
                codes[..., field, :, :] |= piece.astype(np.uint8) << place
        return codes ^ self.bias
