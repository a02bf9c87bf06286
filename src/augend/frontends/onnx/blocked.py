"""Matrices of integer codes with a scale for each block, which products and lookups keep packed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from augend.frontends.importing import Operand
from augend.lang.values import Symbolic
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.blocks import GROUP, Columns, Encoding
from augend.numerics.dtypes import Array, bf16, f16, f32
from augend.numerics.integers import ceil_div, round_up


class Blocked(Operand):
    """A dequantised matrix whose blocks run along `axis`.

    Whatever cannot use its `weights` reads it as any other tensor.
    """

    def __init__(self, real: Symbolic, axis: int, weights: Callable[[], BlockScaled]) -> None:
        super().__init__(real)
        self.axis, self.weights = axis, weights

    def transposed(self, order: Sequence[int]) -> Operand:
        return Blocked(self.array.transpose(tuple(order)), order[self.axis], self.weights)


def _fitted(block: int, depth: int) -> int:
    """A block that holds all the terms may have any size, so it gets the least padding."""
    return round_up(depth, GROUP) if block >= depth else block


def is_packable(codes: Array, scales: Operand, block: int, axis: int) -> bool:
    if codes.ndim != 2 or not codes.size or codes.dtype not in (np.int8, np.uint8):
        return False
    counts = tuple(ceil_div(n, block) if a == axis else n for a, n in enumerate(codes.shape))
    problem = Encoding(8, _fitted(block, codes.shape[axis])).problem()
    return not problem and scales.shape == counts and scales.dtype in (f16, bf16, f32)


def fields(packed: Array, bits: int) -> Array:
    """One to a byte, from bytes that neighbours along the last axis share, low bits first."""
    parts = [(packed >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, axis=-1).reshape(*packed.shape[:-1], packed.shape[-1] * len(parts))


def packed_weights(
    codes: Callable[[slice], Array],
    shape: tuple[int, int],
    scales: Array,
    zeros: Array | int,
    bits: int,
    block: int,
    rounds: bool = False,
) -> BlockScaled:
    """A K x N matrix. `codes` gives some unsigned ones. All arrays have a row for each of the N."""
    if isinstance(zeros, np.ndarray):
        # Quantisers store the zero points even of symmetric weights.
        first = float(zeros.flat[0])
        is_code = first.is_integer() and 0 <= first < 1 << bits
        zeros = int(first) if is_code and (zeros == zeros.flat[0]).all() else zeros

    def read(part: slice) -> Columns:
        return Columns(codes(part), scales[part], None if isinstance(zeros, int) else zeros[part])

    encoding = Encoding(bits, _fitted(block, shape[0]), zeros if isinstance(zeros, int) else 0)
    return BlockScaled.from_columns(read, shape, encoding, rounds=rounds)


def from_codes(codes: Array, scales: Array, zeros: Any, bits: int, block: int) -> BlockScaled:
    """As `packed_weights`, from N x K codes, and zero points of their type. They may be signed."""
    shift = (1 << bits - 1) * (codes.dtype.kind == "i")

    def unsigned(values: Array) -> Array:
        return values.view(np.uint8) + np.uint8(shift)

    zeros = zeros + shift if isinstance(zeros, int) else unsigned(zeros)
    rows, depth = codes.shape
    return packed_weights(lambda at: unsigned(codes[at]), (depth, rows), scales, zeros, bits, block)


def dequantized(real: Symbolic, given: Sequence[Operand], bits: int, block: int, axis: int) -> Any:
    """`real` as a `Blocked`, if its codes, scales and any zero points make one."""
    x, scale, *_ = given
    if any(each.values is None for each in given) or given[-1].shape != scale.shape:
        return real
    if not is_packable(np.asarray(x.values), scale, block, axis):
        return real
    codes, scales, *zeros = (np.moveaxis(np.asarray(each.values), axis, 1) for each in given)
    weights = cache(lambda: from_codes(codes, scales, zeros[0] if zeros else 0, bits, block))
    return Blocked(real, axis, weights)
