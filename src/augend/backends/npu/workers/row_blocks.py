"""Cuts a convolution, or a matrix product, into blocks for cores that have workers.

A core takes a band of rows and columns of the image, for some output channels. The input channels
stream through its memory in chunks. A rough time from the record's costs ranks every cut that fits.
"""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

from augend.numerics.integers import ceil_div, round_up
from augend.targets.paths import move_cost
from augend.targets.record import Instruction, Target

SLOTS = 2
"""One chunk is packed while the other is multiplied."""

_CHUNKS_TRIED = 5
_MOST_SIZES = 24
_FEWEST_ROWS = 4
_WEIGHT_OF_PACKING = 1 / 16
"""Packing that the multiplies hide still takes some of their bandwidth."""
_WEIGHT_OF_A_TAIL = 1.02
"""Each size that leaves a shorter last block doubles the code."""


class Layer(NamedTuple):
    """`repeats` convolutions, each from `inputs` to `outputs` channels of `height` x `width`.

    Rows that the filter's taps read are `dilation` apart, and output rows `stride` apart.
    """

    repeats: int
    inputs: int
    outputs: int
    height: int
    width: int
    taps: tuple[int, int] = (1, 1)
    stride: int = 1
    dilation: int = 1


class Bands(NamedTuple):
    """A block's sizes. The input is packed once for each column of taps, shifted to suit it.

    With `shares_rows`, a row is padded to whole tiles and serves all rows of taps. Otherwise each
    tap has its own copy, and rows follow each other, which wastes nothing on a narrow image.
    """

    outputs: int
    rows: int
    columns: int
    chunk: int
    shares_rows: bool


class Cut(NamedTuple):
    blocks: int
    cycles: float
    bands: Bands


def tile_shape(target: Target, unit: Instruction, rows: int, columns: int) -> tuple[int, int]:
    """Of a worker's share of a product. Lower tiles give work to those that would have none."""
    height, _, width = target.limits(unit)
    across = ceil_div(columns, width)
    while height > _FEWEST_ROWS and ceil_div(2 * rows, height) * across <= target.fabric.workers:
        height //= 2
    return min(height, rows), width


def block_budget(capacity: int) -> int:
    """The rest of a core's memory is kept for operands that have to be packed again."""
    return capacity - capacity // 8


def _sizes(extent: int, unit: int) -> list[int]:
    """Multiples of `unit` that cut `extent` evenly. Of many, those that waste least."""
    units = ceil_div(extent, unit)
    counts = {n for low in range(1, int(units**0.5) + 2) for n in (low, ceil_div(units, low))}
    sizes = {min(extent, ceil_div(units, count) * unit) for count in counts}
    best: dict[int, int] = {}
    for size in sorted(sizes, key=lambda size: (round_up(extent, size), -size)):
        # One for each step of a geometric scale.
        best.setdefault((size**3).bit_length() if len(sizes) > _MOST_SIZES else size, size)
    return sorted(best.values())


class _Model:
    def __init__(self, target: Target, unit: Instruction, layer: Layer) -> None:
        self.target, self.fabric, self.unit, self.layer = target, target.fabric, unit, layer
        self.height, self.line, self.width = target.limits(unit)
        own, caches = target.memory_for("vectors"), target.fabric.timing.caches
        assert caches is not None
        self.room, self.caches = block_budget(own.capacity or 0), caches
        reach = dict(caches.reach)
        self.near, self.far = reach[own.name], reach[target.memory_for("shared").name]
        self.load = move_cost(target, own, target.memory_for("left"))
        self.chain = cache(self._chain)
        few = (count for count in (1, 2, 4, 8) if count < layer.inputs)
        self.chunks = sorted({*_sizes(layer.inputs, self.line), *few})

    def cuts(self) -> Iterator[Cut]:
        layer = self.layer
        for outputs, rows, columns, shares_rows in itertools.product(
            _sizes(layer.outputs, self.height),
            _sizes(layer.height, 1),
            _sizes(layer.width, self.width),
            (True, False) if layer.stride == 1 < layer.taps[0] else (False,),
        ):
            yield from self._with_chunks(Bands(outputs, rows, columns, 0, shares_rows))

    def _chain(self, rows: int, terms: int) -> float:
        """Of one tile. After an odd number of lines, the next left line has to wait."""
        unit, lines = self.unit, ceil_div(terms, self.line)
        starts = ceil_div(2 * terms, self.line) * self.fabric.timing.product_start
        left = self.load.cycles(rows, self.fabric.line_bytes)
        loads = lines * left + self.load.cycles(terms, self.width * unit.b.itemsize)
        multiplies = starts + unit.cycles_for(rows, terms, self.width)
        return max(loads, multiplies) + left * (1.5 if lines % 2 else 0.5)

    def _copying(self, runs: int, size: int) -> float:
        """A run that starts anywhere takes half a line more to fetch."""
        fetched = size + self.fabric.line_bytes // 2
        return self.far.cycles(runs, fetched) + self.near.cycles(runs, size)

    def _leaving(self, block: Bands, tile: tuple[int, int]) -> float:
        """For a tile's bytes to reach the result: directly, in whole lines, or byte by byte."""
        layer, is_wide = self.layer, block.columns == self.layer.width
        if block.columns % self.width == layer.width % self.width == 0:
            return self.far.cycles(*tile)
        runs = block.rows * layer.width, layer.height * layer.width
        has_lines = block.rows == layer.height or not any(n % self.width for n in runs)
        way = self.far if is_wide and has_lines else self.caches.through
        return way.cycles(*tile) + 2 * self.near.cycles(*tile)

    def _with_chunks(self, block: Bands) -> Iterator[Cut]:
        (outputs, rows, columns, _, shares_rows), layer, fabric = block, self.layer, self.fabric
        (down, across), item, total = layer.taps, self.unit.a.itemsize, self.unit.acc.itemsize
        copies, stack = (1, down) if shares_rows else (down, 1)
        pitch = round_up(columns, self.width) if shares_rows else columns
        packed_rows = rows + (stack - 1) * layer.dilation
        sums = outputs * round_up(rows * pitch, self.width) * total * (2 - self.unit.resumes)
        planes = copies * across * round_up(packed_rows * pitch * item, fabric.line_bytes)
        most = (self.room - sums) // (SLOTS * (planes + down * across * outputs * item))
        if most < 1:
            return

        cuts = list(zip((layer.outputs, layer.height, layer.width), block, strict=False))
        blocks = layer.repeats * prod(ceil_div(extent, size) for extent, size in cuts)
        tails = sum(extent % size > 0 for extent, size in cuts)
        height, width = tile_shape(self.target, self.unit, outputs, rows * pitch)
        tiles = ceil_div(outputs, height) * ceil_div(rows * pitch, width)
        tile = height, width * total
        waves, turns = ceil_div(blocks, fabric.cores), ceil_div(tiles, fabric.workers)
        spilling = 2 * turns * (self.near.cycles(*tile) + self.caches.upkeep.cycles(*tile))
        leaving = turns * self._leaving(block, tile)
        # A plane takes a few stores, each with its eviction and flush.
        plane = self._copying(packed_rows, pitch * item) + 6 * self.caches.upkeep.start
        fitting = self.chunks[: bisect_right(self.chunks, most)]
        for chunk in fitting[:: -max(len(fitting) // _CHUNKS_TRIED, 1)]:
            count, terms = ceil_div(layer.inputs, chunk), copies * across * chunk
            packing = ceil_div(terms, fabric.workers) * plane
            slabs = self._copying(ceil_div(outputs * stack, fabric.workers), terms * item)
            # Rows that end inside a line are copied again, after a barrier.
            packing += 2 * slabs + self.caches.barrier_cycles if terms % self.line else slabs
            multiplying = turns * stack * self.chain(height, terms)
            last, each = multiplying + leaving, self.caches.barrier_cycles
            each += packing * _WEIGHT_OF_PACKING
            streaming = (count - 1) * max(packing, multiplying + spilling) + count * each
            cycles = packing + waves * streaming + (waves - 1) * max(packing, last) + last
            cycles *= _WEIGHT_OF_A_TAIL ** (tails + (layer.inputs % chunk > 0))
            yield Cut(blocks, cycles, block._replace(chunk=chunk))


@lru_cache(maxsize=256)
def best_cut(target: Target, unit: Instruction, layer: Layer) -> Cut | None:
    """None if not even one channel of the filter fits.

    Where there is a tile for each core, all get one before any gets two. Otherwise more cores than
    one have to repay a barrier before and after.
    """
    fabric, cuts = target.fabric, list(_Model(target, unit, layer).cuts())
    on_all = [cut for cut in cuts if cut.blocks >= fabric.cores]

    def cycles(cut: Cut) -> float:
        return cut.cycles + 2 * fabric.timing.barrier_cycles * (cut.blocks > 1)

    return min(on_all or cuts, key=cycles, default=None)


def plan_bands(target: Target, unit: Instruction, layer: Layer) -> Bands | None:
    cut = best_cut(target, unit, layer)
    return cut.bands if cut else None
