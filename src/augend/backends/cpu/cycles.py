"""Estimates the cycles of a blocked product on a processor, for many block shapes at once.

The loops, from the outside in, run over blocks of columns, of rows and of terms, then over a
block's panels, and last over a panel's register blocks. An operand is read again from the nearest
cache that holds all that is touched between two of its uses.
"""

from __future__ import annotations

from functools import partial
from math import gcd, prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from augend.runtime.memory import CACHE_LINE
from augend.targets.record import Instruction, Processor

_PAGE = 4096
_LATENCY, _LOADS_PER_CYCLE = 4, 2
"""Of a multiply-add in cycles, and the vectors or broadcasts that a core loads in one."""
_WORTH_WIDENING = 0.92
_LOOP_CYCLES = 24
"""To start and leave the loop over K, besides moving the sums."""
_RESTART_CYCLES = 16
"""The wait at the start of a run of bytes from beyond L2, which no prefetcher saw coming."""
_BETWEEN_CORES = 3
"""So many times slower than L3 is writing what another core has read, and reading it there."""
_NEVER_HIDDEN = 0.2 / CACHE_LINE
"""The cycles that a byte from beyond L2 costs, even with idle buses."""
_TASK_CYCLES, _STRIPS_TO_PREFETCH, _ROWS_PREFETCHED, _CORES_TO_FILL_MEMORY = 400, 4, 64, 4


class Product(NamedTuple):
    """`batch` products of M x K x N."""

    batch: int
    m: int
    k: int
    n: int
    converts_a: bool
    is_packed: bool
    """Whether the right operand is packed before the call."""


def step_cycles(instruction: Instruction, processor: Processor, rows: Any, columns: Any) -> Any:
    """For one instruction's terms in a register block: its multiplies, its loads or one chain."""
    passes = max(1, processor.vector_bytes // processor.unit_bytes)
    down, across = -(-rows // instruction.rows), -(-columns // instruction.columns)
    issue = np.maximum(down * across * instruction.cycles, (down + across) / _LOADS_PER_CYCLE)
    return np.maximum(passes * issue, (_LATENCY + passes - 1) * instruction.acc.is_float)


def register_block(instruction: Instruction, processor: Processor, rows: int) -> tuple[int, int]:
    """The record's block, or a wider one for few rows: a float sum is one chain, so it takes
    many to keep the units busy."""
    room, width = prod(instruction.block), instruction.block[1]

    def per_column(columns: int) -> float:
        return float(step_cycles(instruction, processor, rows, columns)) / columns

    while instruction.acc.is_float and 0 < 2 * rows * width <= room:
        if per_column(2 * width) > _WORTH_WIDENING * per_column(width):
            break
        width *= 2
    return room // width, width


def _misses(footprint: Any, size: float, ways: int | None) -> Any:
    """The share of a footprint that is evicted between uses.

    Beyond L1, pages land in the sets at random, so with few `ways` some sets overflow early.
    """
    safe = 1 - sqrt(2 / max(ways, 4)) if ways else 0.75
    return np.clip((footprint / size - safe) / (1 - safe), 0, 1)


def _spread(run: Any, pitch: int) -> Any:
    """What a row of `run` bytes takes of a cache. Rows a power of two apart use few of its sets."""
    return np.maximum(run, gcd(pitch, _PAGE))


def _exposed(transfer: Any, work: Any) -> Any:
    """What a transfer adds to the work that it overlaps: little, until it takes nearly as long."""
    return (transfer**4 + work**4) ** 0.25 - work


def _arithmetic(
    product: Product, strips: Any, deep: Any, instruction: Instruction, processor: Processor
) -> Any:
    """For operands that are all in L1, with the rows in `strips` and the terms in `deep` blocks."""
    m, k, n = product[1:4]
    width = min(instruction.block[1], n)
    short, taller = np.divmod(m, strips)
    step = (strips - taller) * step_cycles(instruction, processor, short, width)
    step += taller * step_cycles(instruction, processor, short + 1, width)
    moves = m * width * instruction.acc.itemsize / min(processor.vector_bytes, processor.unit_bytes)
    return n / width * (k / instruction.depth * step + deep * (strips * _LOOP_CYCLES + moves))


def product_cycles(
    product: Product, blocks: Any, instruction: Instruction, processor: Processor, threads: int
) -> Any:
    """`blocks` is three arrays, of the blocks' rows, columns and terms."""
    batch, m, k, n, converts_a, is_packed = product
    bm, bn, bk = np.minimum(blocks, [[m], [n], [k]])
    down, across, deep = -(-m // bm), -(-n // bn), -(-k // bk)
    rows, width = instruction.block[0], min(instruction.block[1], n)
    strips, panels = m // bm * -(-bm // rows) - (-(m % bm) // rows), -(-n // width)
    a_item, b_item, c_item = (t.itemsize for t in (instruction.a, instruction.b, instruction.acc))
    a, b, c = m * k * a_item, k * n * b_item, m * n * c_item
    l2 = processor.l2_bytes / min(threads, processor.l2_sharers)
    past_l1 = partial(_misses, size=processor.l1_bytes, ways=None)
    past_l2 = partial(_misses, size=l2, ways=processor.l2_ways)

    # What is touched between two uses: by a register block, a panel, a block of terms and a task.
    panel, sums = bk * width * b_item, bm * bn * c_item
    by_strip = panel + np.minimum(rows, m) * bk * a_item
    by_panel = 2 * panel + bm * (_spread(bk * a_item, k * a_item) + width * c_item)
    by_terms = sums + bm * bk * a_item + bk * bn * b_item
    by_task = sums + bm * k * a_item + k * bn * b_item
    by_columns = a + m * bn * c_item + k * bn * b_item

    # Transfers hide behind the multiplies, and not behind the overhead of more blocks.
    arithmetic = _arithmetic(product, strips, 1, instruction, processor)
    l2_rate, l3_rate, alone = processor.fill_rates
    memory_rate = alone * min(1, _CORES_TO_FILL_MEMORY / threads)

    def again(size: Any, footprint: Any, beside: Any) -> Any:
        """The wait for one more pass over an operand, which `beside` cycles of work may hide."""
        # Other cores, and other virtual machines, use L3 too.
        rate = np.where(4 * footprint > processor.l3_bytes, memory_rate, l3_rate)
        return past_l2(footprint) * (_exposed(size / rate, beside) + _NEVER_HIDDEN * size)

    held = 2 * c * (deep + 1) * (deep > 1)
    from_l2 = a * (across + (panels - across) * past_l1(by_panel)) + 2 * c + held
    from_l2 += b * (down + (strips - down) * past_l1(by_strip))
    total = _arithmetic(product, strips, deep, instruction, processor)
    total += _exposed(from_l2 / l2_rate, arithmetic)
    # A model's weights come from memory, during the first block of rows.
    total += _exposed(b / memory_rate, arithmetic / down)
    # A block of few rows must prefetch the next panel in bursts, which hide less.
    hiding = arithmetic / np.where(bm > _STRIPS_TO_PREFETCH * rows, down, strips)
    total += (strips - down) * again(b, panel + by_strip, arithmetic / strips)
    total += (down - 1) * again(b, by_task, hiding)
    total += (across - 1) * again(a, by_columns, arithmetic / panels)
    total += (panels - across) * again(a, by_panel, arithmetic / panels)
    total += again(held, by_terms, arithmetic)
    # Sums that are held between blocks of terms are filled first, and copied out last.
    total += (deep > 1) * c * (2 / l2_rate + 4 / l3_rate)
    # A copy that several tasks use is made whole before them, and not a block at a time.
    shared = past_l2(a) if threads == 1 else _BETWEEN_CORES
    total += np.where(across > 1, shared, past_l2(by_panel)) * a / l3_rate * converts_a
    total += past_l2(b) * b / l3_rate * (not is_packed) * (down > 1)

    # Whole rows of `a` make one run. A row of the result goes on only if its next line was kept.
    a_passes = 1 + (across - 1) * past_l2(by_columns) + (panels - across) * past_l2(by_panel)
    straddles = (n * c_item % CACHE_LINE > 0) & (bm > _ROWS_PREFETCHED)
    c_runs = across + (panels - across) * np.maximum(past_l2(by_panel), 2 * straddles) * (deep == 1)
    total += _RESTART_CYCLES * m * (a_passes * deep * (deep > 1) + c_runs * past_l2(c) / 4)
    # Every register block waits for held sums before it can start, so they must stay in L2.
    total *= batch * np.where((deep > 1) & (sums > l2 / 2), 2, 1)
    return total if threads == 1 else _shared(total, product, bm, bn, threads)


def _shared(total: Any, product: Product, bm: Any, bn: Any, threads: int) -> Any:
    """The cycles until the last thread is done."""
    batch, m, _, n = product[:4]
    across = -(-n // bn)
    tasks, longest = batch * -(-m // bm) * across, total * bm * bn / (batch * m * n)
    # Cores are seldom equally quick, so even equal tasks do not end together.
    waiting = longest * np.maximum(np.ceil(tasks / threads) - tasks / threads, 0.1)
    # Cores that write parts of one row take its lines from each other as they prefetch.
    total = total + _RESTART_CYCLES * batch * m * (np.minimum(across, threads) - 1)
    return (total + tasks * _TASK_CYCLES) / threads + waiting
