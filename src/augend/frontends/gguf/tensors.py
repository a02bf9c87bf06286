"""Takes the blocks of GGUF's quantised types apart, into codes and scales.

Each function gets one stored block to a row of bytes. A K type's block has 256 weights, and comes
apart into smaller blocks. Their scales are an f16 times a small integer, which f32 holds exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from augend.numerics.dtypes import Array


class Blocks(NamedTuple):
    """The weights are `(codes - zero_point) * scales + offsets`."""

    codes: Array
    scales: Array
    offsets: Array | None = None


class BlockType(NamedTuple):
    unpack: Callable[[Array], Blocks]
    bits: int
    block: int = 32
    zero_point: int = 0
    table: tuple[int, ...] | None = None
    """The integer that each code stands for, if not itself."""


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


def _q4_k(stored: Array) -> Blocks:
    # Twelve bytes hold eight scales and eight minima of six bits. The first four of each are
    # whole, and the others have their top two bits above those.
    whole, rest = stored[:, 4:12].reshape(-1, 2, 4), _fields(stored[:, 12:16], 4, 4)
    steps = np.concatenate([whole & 63, rest.reshape(-1, 2, 4) | (whole >> 6) * 16], axis=2)
    scales = _half(stored, 0).astype(np.float32) * steps[:, 0]
    minima = _half(stored, 2).astype(np.float32) * steps[:, 1]
    return Blocks(_fields(stored[:, -128:], 4, 32), scales, -minima)


def _q5_k(stored: Array) -> Blocks:
    low = _q4_k(stored)
    return low._replace(codes=low.codes | _fields(stored[:, 16:48], 1, 32) * 16)


def _q6_k(stored: Array) -> Blocks:
    codes = _fields(stored[:, :128], 4, 64) | _fields(stored[:, 128:192], 2, 32) * 16
    return Blocks(codes, _half(stored, 208).astype(np.float32) * stored[:, 192:208].view(np.int8))


def _mxfp4(stored: Array) -> Blocks:
    # The table has twice the values of a 4-bit float, so the exponent's bias is 128, not 127.
    return Blocks(_nibbles(stored), np.ldexp(np.float32(1), stored[:, :1].astype(np.int32) - 128))


_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12)

BLOCK_TYPES = {
    "Q8_0": BlockType(lambda b: Blocks(b[:, 2:].view(np.int8), _half(b, 0)), 8),
    "Q4_0": BlockType(lambda b: Blocks(_nibbles(b), _half(b, 0)), 4, zero_point=8),
    "Q4_1": BlockType(lambda b: Blocks(_nibbles(b), _half(b, 0), _half(b, 2)), 4),
    "Q5_0": BlockType(lambda b: Blocks(_five_bits(b), _half(b, 0)), 5, zero_point=16),
    "Q5_1": BlockType(lambda b: Blocks(_five_bits(b), _half(b, 0), _half(b, 2)), 5),
    "Q4_K": BlockType(_q4_k, 4),
    "Q5_K": BlockType(_q5_k, 5),
    "Q6_K": BlockType(_q6_k, 6, block=16, zero_point=32),
    "MXFP4": BlockType(_mxfp4, 4, table=(*_E2M1, *(-value for value in _E2M1))),
}
