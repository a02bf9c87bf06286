"""Block sizes for a matrix product on a processor, from the sizes of its caches."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from augend.ir import Type
from augend.ir.sizes import is_dynamic, least, most
from augend.kernels.blocking import likely_instruction
from augend.numerics.integers import ceil_div, round_up
from augend.targets.record import Instruction, Target

TASKS_PER_THREAD = 4
CYCLES_WORTH_THREADS = 10_000
"""Below this estimate, waking another core costs more than it saves."""
CACHE_LINE, CACHE_WAY = 64, 4096
"""In bytes. Addresses that are a way apart fall into the same set of L1."""
_WAYS = 8
_ROWS, _COLUMNS, _TERMS = 512, 512, 4096
"""What a product is blocked for, where it has a size that is known only at run time."""


def planned(size: int, otherwise: int) -> int:
    """A fixed size itself. Blocks that suit `otherwise` serve a run-time size that is smaller."""
    return min(most(size), otherwise) if is_dynamic(size) else size


def fewest(sizes: Iterable[int]) -> int:
    """How many tasks some loops are sure to make. A batch of run-time size often has one."""
    return prod(max(least(size), 1) if is_dynamic(size) else size for size in sizes)


def even_block(extent: int, unit: int, limit: int) -> int:
    """A multiple of `unit`, about `limit` at most, that cuts `extent` into near-equal blocks."""
    blocks = max(1, ceil_div(extent, max(unit, limit // unit * unit)))
    return max(1, min(extent, round_up(ceil_div(extent, blocks), unit)))


def block_shape(
    target: Target, threads: int, a: Type, b: Type, b_is_constant: bool
) -> tuple[int, int, int]:
    """Rows, columns and depth of the blocks in which `a` times `b` is best computed."""
    instruction = likely_instruction(target, a, b)
    rows, width = instruction.block
    m, n = planned(a.shape[-2], round_up(_ROWS, rows)), planned(b.shape[-1], _COLUMNS)
    k = planned(a.shape[-1], _TERMS)
    item = instruction.b.itemsize
    processor = target.processor
    # With narrow vectors, memory delivers several rows side by side faster than one packed run.
    is_from_memory = m == 1 and instruction.depth == 1 and k * n * item > 16 * processor.l2_bytes
    is_from_memory &= not b_is_constant or processor.vector_bytes < CACHE_LINE
    is_unpacked = m <= 4 * rows and not b_is_constant and k * n * item > processor.l1_bytes
    if is_unpacked or is_from_memory:
        # Each weight is hardly reused, so stream a few long rows at a time.
        bn = even_block(n, width, min(ceil_div(n, threads), processor.l2_bytes // (16 * max(m, 1))))
        streams = max(16, processor.vector_bytes // 2) // b.dtype.itemsize
        shallowest = streams if is_from_memory else min(16, 8 * instruction.depth)
        if n * b.dtype.itemsize % CACHE_WAY == 0 and width * b.dtype.itemsize < CACHE_LINE:
            # The rows share one set of L1, and each line must last for several panels.
            shallowest = min(shallowest, _WAYS)
        return max(m, 1), bn, min(k, max(shallowest, 1 << (4 * m - 1).bit_length()))
    # A panel of `b`, all the packed panels of a block, and the sums each get a share of L2.
    bk = even_block(k, 64, processor.l2_bytes // (4 * width * item))
    bn = even_block(n, width, processor.l2_bytes // (4 * bk * item))
    bm = max(m, 1) if bk >= k else even_block(m, rows, processor.l2_bytes // (16 * bn))
    is_narrow_panel = instruction.acc.is_float and width * item <= CACHE_LINE
    if is_narrow_panel and b_is_constant and bk >= k and m * k * item > processor.l2_bytes // 2:
        # Each panel reads all of its block of `a` again, so that block had better stay in L2.
        bm, bn = even_block(m, rows, processor.l2_bytes // (3 * k * item)), n
    batch = fewest(a.shape[:-2])
    cycles = batch * max(m, rows // 2) * k * n / instruction.products_per_cycle
    if threads > 1 and cycles > CYCLES_WORTH_THREADS:
        # Cut the columns first, since tasks that share columns would pack the same weights.
        wanted = ceil_div(threads * TASKS_PER_THREAD, batch)
        bn = min(bn, even_block(n, width, n // ceil_div(wanted, ceil_div(m, bm))))
        columns = ceil_div(n, bn)
        if columns < wanted:
            bm = min(bm, even_block(m, rows, m * columns // wanted))
    return bm, bn, bk


def panel_width(instruction: Instruction, pixels: int) -> int:
    """The width of a register block, halved if that lets in the one pixel that did not fit."""
    rows, width = instruction.block
    is_awkward = pixels == rows + 1 and width >= 4 * instruction.columns
    return width // 2 if is_awkward else width
