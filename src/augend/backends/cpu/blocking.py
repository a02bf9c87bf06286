"""Block sizes for a matrix product on a processor, chosen by the model in `cycles`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import lcm, prod

import numpy as np

from augend.backends.cpu.cycles import Product, product_cycles, register_block
from augend.ir import Type
from augend.ir.sizes import is_dynamic, least, most
from augend.kernels.blocking import likely_instruction
from augend.numerics.integers import ceil_div, round_up
from augend.targets.record import Instruction, Target

Block = tuple[int, int, int]
"""Rows, columns and depth."""

TASKS_PER_THREAD = 4
CYCLES_WORTH_THREADS = 10_000
"""Below this estimate, waking another core costs more than it saves."""
CACHE_LINE, CACHE_WAY = 64, 4096
"""In bytes. Addresses that are a way apart fall into the same set of L1."""
_ROWS, _COLUMNS, _TERMS = 512, 512, 4096
"""What a product is blocked for, where it has a size that is known only at run time."""
_FEW_ROWS = 1, 32
"""Blocks for a run-time number of rows must serve these too, and keep the threads busy."""
_STRIPS, _PANELS = (128, 64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 1), (64, 32, 16, 8, 4, 2, 1)
_DEPTHS = 2048, 1024, 768, 512, 384, 256, 128
"""The limits that are tried: in register blocks down and across, and in terms."""
_WORTH_CODE = 0.004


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


def block_shape(target: Target, threads: int, a: Type, b: Type, b_is_constant: bool) -> Block:
    """Rows, columns and depth of the blocks in which `a` times `b` is best computed."""
    streamed = _streamed(target, threads, a, b, b_is_constant)
    return streamed or next(ranked_blocks(target, threads, a, b, b_is_constant))


def product_name(a: Type, b: Type, b_is_constant: bool) -> str:
    """What a block that was found by timing is kept under."""
    return f"{a} by {'constant ' * b_is_constant}{b}"


def _planned_sizes(a: Type, b: Type, instruction: Instruction) -> tuple[int, int, int]:
    m = planned(a.shape[-2], round_up(_ROWS, instruction.block[0]))
    return max(m, 1), max(planned(a.shape[-1], _TERMS), 1), max(planned(b.shape[-1], _COLUMNS), 1)


def _streamed(target: Target, threads: int, a: Type, b: Type, b_is_constant: bool) -> Block | None:
    """Where packing in the call would not pay, blocks that read a few long rows of `b`."""
    instruction, processor = likely_instruction(target, a, b), target.processor
    (rows, width), (m, k, n) = instruction.block, _planned_sizes(a, b, instruction)
    size = k * n * instruction.b.itemsize
    if b_is_constant or m > 4 * rows or size <= processor.l1_bytes:
        return None
    is_from_memory = m == 1 and instruction.depth == 1 and size > 16 * processor.l2_bytes
    bn = even_block(n, width, min(ceil_div(n, threads), processor.l2_bytes // (16 * m)))
    streams = max(16, processor.vector_bytes // 2) // b.dtype.itemsize
    shallowest = streams if is_from_memory else min(16, 8 * instruction.depth)
    if n * b.dtype.itemsize % CACHE_WAY == 0 and width * b.dtype.itemsize < CACHE_LINE:
        # The rows share one set of L1, and each line must last for several panels.
        shallowest = min(shallowest, 1 << processor.l1_ways.bit_length() - 1)
    return m, bn, min(k, max(shallowest, 1 << (4 * m - 1).bit_length()))


def _cuts(extent: int, unit: int, limits: Iterable[int], shortest: int = 1) -> list[int]:
    """The whole extent, and blocks of about each limit that leave no shorter last one."""
    sizes = dict.fromkeys(even_block(extent, unit, limit) for limit in limits)
    return [extent, *(n for n in sizes if n < extent and (extent % n or n) >= shortest)]


def ranked_blocks(
    target: Target, threads: int, a: Type, b: Type, b_is_constant: bool
) -> Iterator[Block]:
    """Blocks for packed weights, from the one that the model expects to be quickest."""
    instruction = likely_instruction(target, a, b)
    rows, (m, k, n) = instruction.block[0], _planned_sizes(a, b, instruction)
    instruction = instruction._replace(block=register_block(instruction, target.processor, m))
    width = instruction.block[1]
    # The proof may yet choose another instruction, with another number of rows.
    unit = lcm(*(each.block[0] for each in target.instructions if each.acc is instruction.acc))
    if is_dynamic(a.shape[-2]):
        # Narrow panels take twice the rows, and the verifier needs those to divide a block.
        unit *= 2
    # A last block of only a few rows would pack the weights again, in its own way.
    heights = _cuts(m, unit, [rows * count for count in _STRIPS], shortest=rows + 1)
    widths = _cuts(n, width, [width * count for count in _PANELS])
    # L2 must hold a panel that is used again, the next as it arrives, and what streams past them.
    # With one block of rows, only those are used again.
    reused = width * instruction.b.itemsize if m > rows else m * instruction.a.itemsize
    deepest = max(target.processor.l2_bytes // (4 * reused), _DEPTHS[-1])
    depths = [depth for depth in _cuts(k, 64, _DEPTHS) if depth <= deepest]
    depths = depths if m > rows else depths[:1]
    blocks = np.array(np.meshgrid(heights, widths, depths)).reshape(3, -1)

    batch, costs = fewest(a.shape[:-2]) or 1, np.zeros(blocks.shape[1])
    converts_a = a.dtype.itemsize != instruction.a.itemsize
    few = [count for count in _FEW_ROWS if is_dynamic(a.shape[-2]) and count < m]
    for count in (*few, m):
        work = batch * max(count, rows // 2) * k * n / instruction.products_per_cycle
        cores = threads if work > CYCLES_WORTH_THREADS else 1
        product = Product(batch, count, k, n, converts_a, b_is_constant)
        cycles = product_cycles(product, blocks, instruction, target.processor, cores)
        costs += cycles / cycles.min()
    # A cut must pay for its loop, and a short last block for its own copy of the code.
    whole = np.array([[m], [n], [k]])
    extras = (blocks < whole)[::2].sum(0) + (whole % blocks > 0).sum(0)
    # A slow epilogue may run apart, if the block's sums are still in L2.
    extras += blocks[0] * blocks[1] * instruction.acc.itemsize > target.processor.l2_bytes // 4
    costs *= 1 + _WORTH_CODE * extras
    return ((bm, bn, bk) for bm, bn, bk in blocks.T[np.argsort(costs, kind="stable")].tolist())


def panel_width(instruction: Instruction, pixels: int) -> int:
    """The width of a register block, halved if that lets in the one pixel that did not fit."""
    rows, width = instruction.block
    is_awkward = pixels == rows + 1 and width >= 4 * instruction.columns
    return width // 2 if is_awkward else width
