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

from augend.ir.core import round_up
from augend.targets.paths import move_cost
from augend.targets.record import Instruction, Target

_SLOTS = 2
_CHUNKS_TRIED = 3
_MOST_SIZES = 24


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

    With `shares_rows`, a row is padded to `pitch` and serves all rows of taps. Otherwise each tap
    has its own copy, and rows follow each other, which wastes nothing on a narrow image.
    """

    outputs: int
    rows: int
    columns: int
    chunk: int
    shares_rows: bool


def _sizes(extent: int, unit: int) -> list[int]:
    """Multiples of `unit` that cut `extent` evenly. Of many, those that waste least."""
    units = -(-extent // unit)
    counts = {n for low in range(1, int(units**0.5) + 2) for n in (low, -(-units // low))}
    sizes = {min(extent, -(-units // count) * unit) for count in counts}
    best: dict[int, int] = {}
    for size in sorted(sizes, key=lambda size: (round_up(extent, size), -size)):
        # One for each step of a geometric scale.
        best.setdefault((size**3).bit_length() if len(sizes) > _MOST_SIZES else size, size)
    return sorted(best.values())


class _Model:
    def __init__(self, target: Target, unit: Instruction, layer: Layer) -> None:
        self.fabric, self.unit, self.layer = target.fabric, unit, layer
        self.tile_rows, self.line, self.tile_columns = target.limits(unit)
        own, caches = target.memory_for("vectors"), target.fabric.timing.caches
        assert caches is not None
        self.capacity, self.caches = own.capacity or 0, caches
        self.near, self.far = (
            dict(caches.reach)[m.name] for m in (own, target.memory_for("shared"))
        )
        self.load = move_cost(target, own, target.memory_for("left"))
        self.chain = cache(self._chain)
        self.chunks = sorted({*_sizes(layer.inputs, self.line), *range(1, min(layer.inputs, 3))})

    def _chain(self, rows: int, terms: int) -> float:
        """Of one tile. After an odd number of lines, the next left line has to wait."""
        unit, lines = self.unit, -(-terms // self.line)
        starts = -(-2 * terms // self.line) * self.fabric.timing.product_start
        left = self.load.cycles(rows, self.fabric.line_bytes)
        loads = lines * left + self.load.cycles(terms, self.tile_columns * unit.b.itemsize)
        multiplies = starts + unit.cycles_for(rows, terms, self.tile_columns)
        return max(loads, multiplies) + left * (1.5 if lines % 2 else 0.5)

    def _copying(self, runs: int, size: int) -> float:
        return self.far.cycles(runs, size) + self.near.cycles(runs, size)

    def cuts(self) -> Iterator[tuple[tuple[int, float], Bands]]:
        """Each with its rank: the cores that it leaves idle, and then its cycles."""
        layer = self.layer
        shapes = itertools.product(
            _sizes(layer.outputs, self.tile_rows),
            _sizes(layer.height, 1),
            _sizes(layer.width, self.tile_columns),
            (True, False) if layer.stride == 1 < layer.taps[0] else (False,),
        )
        for outputs, rows, columns, shares_rows in shapes:
            yield from self._with_chunks(Bands(outputs, rows, columns, 0, shares_rows))

    def _with_chunks(self, block: Bands) -> Iterator[tuple[tuple[int, float], Bands]]:
        (outputs, rows, columns, _, shares_rows), layer, fabric = block, self.layer, self.fabric
        (down, across), item, total = layer.taps, self.unit.a.itemsize, self.unit.acc.itemsize
        pitch = round_up(columns, self.tile_columns) if shares_rows else columns
        copies, packed_rows = (
            (1, rows + (down - 1) * layer.dilation) if shares_rows else (down, rows)
        )
        tiles = -(-outputs // self.tile_rows) * -(-rows * pitch // self.tile_columns)
        sums = outputs * round_up(rows * pitch, self.tile_columns) * total * (2 - self.unit.resumes)
        planes = _SLOTS * copies * across * round_up(packed_rows * pitch * item, fabric.line_bytes)
        slabs = _SLOTS * down * across * outputs * item
        # The rest is kept for a filter that has to be padded, and for small buffers.
        most = (self.capacity * 7 // 8 - sums) // (planes + slabs)
        blocks = layer.repeats * prod(
            -(-extent // size) for extent, size in zip(layer[2:5], block, strict=False)
        )
        is_direct = columns % self.tile_columns == layer.width % self.tile_columns == 0
        tile_out = self.tile_rows, self.tile_columns * total
        leaving = self.far.cycles(*tile_out) + (0 if is_direct else 2 * self.near.cycles(*tile_out))
        spill = 2 * (self.near.cycles(*tile_out) + self.caches.upkeep.cycles(*tile_out))
        turns, stack = -(-tiles // fabric.workers), down if shares_rows else 1
        plane = self._copying(packed_rows, pitch * item) + 3 * self.caches.upkeep.start
        fitting = self.chunks[: bisect_right(self.chunks, most)]
        for chunk in fitting[:: -max(len(fitting) // _CHUNKS_TRIED, 1)]:
            count, terms = -(-layer.inputs // chunk), copies * across * chunk
            packing = -(-terms // fabric.workers) * plane
            packing += self._copying(-(-outputs * stack // fabric.workers), terms * item)
            multiplying = turns * stack * self.chain(min(outputs, self.tile_rows), terms)
            streaming = (count - 1) * max(packing, multiplying + turns * spill)
            waves, last = -(-blocks // fabric.cores), multiplying + turns * leaving
            cycles = waves * (streaming + count * self.caches.barrier_cycles)
            cycles += packing + (waves - 1) * max(packing, last) + last
            yield (max(fabric.cores - blocks, 0), cycles), block._replace(chunk=chunk)


@lru_cache(maxsize=256)
def plan_bands(target: Target, unit: Instruction, layer: Layer) -> Bands | None:
    """None if not even one channel of the filter fits. Tiles go to all cores before all workers."""
    return min(_Model(target, unit, layer).cuts(), default=(None, None))[1]
