"""The integer sums inside a product with block-scaled weights, which its types alone prove."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from augend.interp import from_constants
from augend.ir import Function, Op
from augend.ir.block_rules import encoding_of, parts_of, sums_blocks
from augend.numerics.blocks import LARGEST_ACTIVATION
from augend.numerics.dtypes import DType, i16, i32, u8
from augend.targets.record import Target

NOTE = (
    "where activations are rounded to 8 bits, the error bound is relative to the sum of each "
    "|weight| times the largest |activation| of its block"
)


class BlockSum(NamedTuple):
    name: str
    dtype: DType
    terms: int
    largest_weight: int

    @property
    def hull(self) -> tuple[int, int]:
        most = self.terms * self.largest_weight * LARGEST_ACTIVATION
        return -most, most


def within(op: Op, source: Function, target: Target) -> Iterator[BlockSum]:
    """That of a block, before or after its zero point is taken out, and any of 16 bits in it."""
    if not sums_blocks(op):
        return
    encoding, zeros = encoding_of(op), parts_of(op, op.operands).get("zeros")
    largest, name = max(encoding.largest, encoding.zero), op.attrs["name"]
    if zeros and zeros.dtype is u8:
        known = from_constants(zeros, source)
        largest = max(largest, u8.max if known is None else int(known.max(initial=0)))
    yield BlockSum(f"{name}.blocks", i32, encoding.block, largest)
    if not target.is_simulated:
        from augend.backends.cpu.codegen.blocks.dots import short_sum

        if short := short_sum(target.processor, encoding):
            yield BlockSum(f"{name}.runs", i16, *short)


def instruction(op: Op, target: Target) -> str:
    """With which a processor makes the product."""
    from augend.backends.cpu.codegen.blocks.dots import mnemonic

    return mnemonic(target.processor, encoding_of(op)) if op.attrs.get("rounds") else "fma.f32"
