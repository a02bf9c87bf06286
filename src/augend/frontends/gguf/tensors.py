"""Takes the blocks of GGUF's quantised types apart, into codes and scales.

Each function gets one stored block to a row of bytes. A K type's has 256 weights, and comes apart
into smaller blocks, each with a small integer that multiplies the shared scale.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from augend.numerics.blocks import Columns, Encoding
from augend.numerics.dtypes import Array, bf16


class BlockType(NamedTuple):
    split: Callable[[Array], Columns]
    encoding: Encoding
    span: int = 32
    """The weights in a stored block."""

    def columns(self, rows: Array, depth: int) -> Columns:
        """From whole rows of a tensor, which each have `depth` weights."""
        parts = self.split(rows.reshape(len(rows) * depth // self.span, -1)).parts()
        return Columns(**{name: part.reshape(len(rows), -1) for name, part in parts.items()})


def _half(stored: Array, at: int) -> Array:
    return stored[:, at : at + 2].view(np.float16)


def _fields(packed: Array, bits: int, run: int) -> Array:
    """Each `run` of bytes holds that many codes in its lowest bits, then as many in the next."""
    runs = np.ascontiguousarray(packed).reshape(len(packed), -1, run)
    fields = [(runs >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, axis=2).reshape(len(packed), -1)


def _nibbles(stored: Array) -> Array:
    return _fields(stored[:, -16:], 4, 16)


def _five_bits(stored: Array) -> Array:
    return _nibbles(stored) | np.unpackbits(stored[:, -20:-16], axis=1, bitorder="little") * 16


def _q4_k(stored: Array) -> Columns:
    # Twelve bytes hold eight subscales and eight subminima of six bits. The first four of each
    # have a byte, whose top two bits belong to the other four.
    whole, rest = stored[:, 4:12].reshape(-1, 2, 4), _fields(stored[:, 12:16], 4, 4)
    steps = np.concatenate([whole & 63, rest.reshape(-1, 2, 4) | (whole >> 6) * 16], axis=2)
    return Columns(
        _fields(stored[:, -128:], 4, 32),
        _half(stored, 0),
        subscales=steps[:, 0].view(np.int8),
        minima=_half(stored, 2),
        subminima=steps[:, 1].view(np.int8),
    )


def _q5_k(stored: Array) -> Columns:
    low = _q4_k(stored)
    return low._replace(codes=low.codes | _fields(stored[:, 16:48], 1, 32) * 16)


def _q6_k(stored: Array) -> Columns:
    codes = _fields(stored[:, :128], 4, 64) | _fields(stored[:, 128:192], 2, 32) * 16
    return Columns(codes, _half(stored, 208), subscales=stored[:, 192:208].view(np.int8))


def _mxfp4(stored: Array) -> Columns:
    # The table has twice the values of a 4-bit float, so the scale is 2 ** (exponent - 128). These
    # are its bits in bf16, where the two least are subnormal.
    exponents = stored[:, :1].astype(np.uint16)
    scales = np.where(exponents < 2, (exponents + 1) << 5, (exponents - 1) << 7)
    return Columns(_nibbles(stored), scales.view(bf16.numpy))


def _with_offset(codes: Callable[[Array], Array]) -> Callable[[Array], Columns]:
    return lambda stored: Columns(codes(stored), _half(stored, 0), minima=-_half(stored, 2))


_E2M1 = tuple(12 + sign * size for sign in (1, -1) for size in (0, 1, 2, 3, 4, 6, 8, 12))

BLOCK_TYPES = {
    "Q8_0": BlockType(lambda b: Columns(b[:, 2:] ^ 0x80, _half(b, 0)), Encoding(8, 32, 128)),
    "Q4_0": BlockType(lambda b: Columns(_nibbles(b), _half(b, 0)), Encoding(4, 32, 8)),
    "Q4_1": BlockType(_with_offset(_nibbles), Encoding(4, 32)),
    "Q5_0": BlockType(lambda b: Columns(_five_bits(b), _half(b, 0)), Encoding(5, 32, 16)),
    "Q5_1": BlockType(_with_offset(_five_bits), Encoding(5, 32)),
    "Q4_K": BlockType(_q4_k, Encoding(4, 32), span=256),
    "Q5_K": BlockType(_q5_k, Encoding(5, 32), span=256),
    "Q6_K": BlockType(_q6_k, Encoding(6, 16, 32), span=256),
    "MXFP4": BlockType(_mxfp4, Encoding(4, 32, 12, _E2M1)),
}
