"""Chooses how an NPU multiplies by block-scaled weights, and the sizes of its tiles."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from augend.errors import UnsupportedError
from augend.ir import Attrs, Op, Shape
from augend.ir.block_rules import BLOCK_SUMS, WIDENED, sums_blocks
from augend.numerics.dtypes import DType, bf16, f16, f32, i8, i16, u8
from augend.numerics.fields import Fields
from augend.numerics.integers import ceil_div, round_up
from augend.targets.record import Target
from augend.targets.vector_ops import listing

LONGEST_RUN = 256
"""A scale that serves more rows is stored again for each such run."""

_FEW_ROWS = 2
"""Up to so many, it is quicker to scale each block's sums than to scale each weight."""
_LONGEST_EXACT_BLOCK = 256
"""In f32, for a chip without integer products: it holds so many times 127 times 510."""
_COLUMNS_AT_A_TIME = 32


class Tiles(NamedTuple):
    """A core makes `rows` x `columns` results from `step` terms at a time.

    The codes are packed in groups of `group` terms, and padded to `depth` terms. The finest scales
    are stored for each `run` of terms.
    """

    rows: int
    columns: int
    step: int
    group: int
    run: int
    depth: int


class _Most(NamedTuple):
    """The largest tiles that a kind of core holds, with room to fetch the next."""

    rows: int
    columns: int
    terms: int


def _multiplies(target: Target, dtype: DType) -> bool:
    """Small weights are subnormal in f16, so a unit that flushes those will not do."""
    return any(x.a is dtype and not (x.flushes and dtype is f16) for x in target.instructions)


def plan_product(op: Op, target: Target, narrow: DType) -> Attrs:
    """The `kernel` of a `block_matmul`. If auto-cast applies, `formats` has the `narrow` type."""
    is_cast = narrow in (bf16, f16) and _multiplies(target, narrow)
    can_widen = is_cast or _multiplies(target, f32)
    is_exact = target.multiplies_integers or op.attrs["block"] <= _LONGEST_EXACT_BLOCK
    is_quicker = is_exact and op.result.shape[0] <= _FEW_ROWS
    if op.attrs.get("rounds") and (is_quicker or not can_widen):
        return {"kernel": BLOCK_SUMS}
    if not can_widen:
        problem = (
            f"{target.name} cannot multiply f32 by block-scaled weights; let auto-cast round "
            "both operands to bf16 (--auto-cast matmul), or round only the activations, to 8 bits "
            "(--activations i8)"
        )
        raise UnsupportedError(op.location.explain(problem))
    return {"kernel": WIDENED, "formats": (narrow,)} if is_cast else {"kernel": WIDENED}


def fields_for(target: Target, bits: int) -> Fields:
    """In bytes, unless the vector unit would have to convert those before it could mask them."""
    takes_bytes = target.fabric.is_programmable or ("and", u8) in listing(target.fabric)
    return Fields(bits, i8 if bits == 8 else u8 if takes_bytes else i16)


def _even(extent: int, most: int, unit: int, parts: int = 1) -> int:
    """A size, in whole units, that cuts `extent` about evenly into a multiple of `parts`."""
    count = round_up(ceil_div(extent, max(most, unit)), parts)
    return round_up(ceil_div(extent, count), unit)


def _for_block_sums(sizes: Shape, block: int, span: int, target: Target) -> Tiles:
    """With few rows, each block of a step has a row of the accumulator. Else a step is a block."""
    (m, k, n), most = sizes, _Most(64, 256, 512)
    if target.fabric.has_one_processor:
        most = _Most(64, 64, 256)
    elif target.memory_for("vectors").partitions:
        most = _Most(1, 512, 2048)
    rows, step = (
        (_even(m, most.rows, 8), block) if m > _FEW_ROWS else (1, _even(k, most.terms, span))
    )
    columns = _even(n, most.columns, _COLUMNS_AT_A_TIME, target.fabric.cores)
    group = step if step > block else gcd(block, LONGEST_RUN)
    return Tiles(rows, columns, step, group, block, round_up(k, max(step, span)))


def _for_widening(sizes: Shape, block: int, span: int, target: Target, fields: int) -> Tiles:
    """A group has one scale, unless each of its fields has to fill the partitions."""
    (m, k, n), fabric, run = sizes, target.fabric, gcd(block, LONGEST_RUN)
    most = _Most(256, 256, 512) if fabric.has_workers else _Most(128, 256, 1024)
    if partitions := target.memory_for("vectors").partitions:
        most = _Most(4 * partitions, 512, fields * partitions)
    elif fabric.has_one_processor:
        most = _Most(128, 32, 128)
    step = _even(k, most.terms, span if span > block else run)
    columns = _even(n, most.columns, _COLUMNS_AT_A_TIME, fabric.cores)
    group = step if partitions else run
    depth = round_up(round_up(k, span), group)
    return Tiles(_even(m, most.rows, partitions or 16), columns, step, group, run, depth)


def tiles_for(op: Op, span: int, target: Target) -> Tiles:
    """For a planned `block_matmul`, of whose terms each `span` share a scale."""
    sizes, block = (op.result.shape[0], *op.attrs["shape"]), op.attrs["block"]
    span = span if span <= LONGEST_RUN else block
    if sums_blocks(op):
        return _for_block_sums(sizes, block, span, target)
    return _for_widening(sizes, block, span, target, fields_for(target, op.attrs["bits"]).in_group)
