"""Cuts a convolution, or a matrix product, into blocks for cores that have workers.

A core takes a band of rows and columns of the image, for some output channels. The input channels
stream through its memory in chunks. A rough time from the record's costs ranks every cut that fits.
"""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, lru_cache
from math import gcd, inf, prod
from typing import NamedTuple

from augend.check.npu.worker_rules import threads_of
from augend.ir import Shape
from augend.numerics.integers import ceil_div, round_up
from augend.targets.paths import move_cost
from augend.targets.record import Instruction, Target

SLOTS = 2
"""One chunk is packed while the other is multiplied."""
ROWS_FOR_WORDS = 128
"""So many rows repay putting the dense rows of a right operand into words."""

_CHUNKS_TRIED = 5
_MOST_SIZES = 24
_FEWEST_ROWS = 4
_WEIGHT_OF_PACKING = 1 / 16
"""Packing that the multiplies hide still takes some of their bandwidth."""
_WEIGHT_OF_A_TAIL = 1.01
"""Each size that leaves a shorter last block doubles the code."""
_WEIGHT_OF_IDLE_CORES = 1.1

_WHOLE_CYCLES = 21 / 32
"""About what a thread's instructions take to copy a byte in whole vectors."""
_SHIFTED_CYCLES, _TRANSPOSED_CYCLES, _FINISHING_CYCLES = 48 / 8, 76 / 8, 20 / 8
"""And for an element: to copy it along a row, to copy it across rows, and for an epilogue."""


class Storage(NamedTuple):
    """How a layer's arrays lie, and what is known of them."""

    channels_last: tuple[bool, bool] = (False, False)
    """Of the image, and of the result."""
    is_arranged: tuple[bool, bool] = (True, False)
    """Whether the filters, and the image, can be read in any order for the price of a copy."""
    result_bytes: int = 4
    has_epilogue: bool = False


class Layer(NamedTuple):
    """`repeats` convolutions, each from `inputs` to `outputs` channels of `height` x `width`."""

    repeats: int
    inputs: int
    outputs: int
    height: int
    width: int
    taps: tuple[int, int] = (1, 1)
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    storage: Storage = Storage()
    is_product: bool = False
    """A matrix product's rows are its `outputs`, and have to stay the rows."""


class Bands(NamedTuple):
    """A block's sizes, and how its input is packed.

    In planes, each channel is packed once for each column of taps, shifted to suit it. `by_pixels`,
    each pixel's channels are packed together, and once. With `shares_rows`, a packed row serves all
    rows of taps, and in a plane is padded to whole tiles. Otherwise each has its own copy.
    """

    outputs: int
    rows: int
    columns: int
    chunk: int
    shares_rows: bool
    by_pixels: bool = False


class Cut(NamedTuple):
    blocks: int
    cycles: float
    bands: Bands


class PixelRow(NamedTuple):
    """Every `step`th pixel of a row is packed. Among those, outputs are `stride` apart and taps
    `dilation`. There is room for `pitch` outputs, of which those past the band's are dropped."""

    step: int
    stride: int
    dilation: int
    pitch: int

    @staticmethod
    def of(width: int, taps: int, stride: int, dilation: int) -> PixelRow:
        step = gcd(stride, dilation * (taps > 1))
        stride, dilation = stride // step, max(dilation // step, 1)
        return PixelRow(step, stride, dilation, width + (taps - 1) * dilation // stride)

    @property
    def pixels(self) -> int:
        return self.pitch * self.stride


def tile_shape(target: Target, unit: Instruction, rows: int, columns: int) -> tuple[int, int]:
    """Of a worker's share of a product. Lower tiles give work to those that would have none."""
    height, _, width = target.limits(unit)
    across = ceil_div(columns, width)
    while height > _FEWEST_ROWS and ceil_div(2 * rows, height) * across <= target.fabric.workers:
        height //= 2
    return min(height, rows), width


def most_left_lines(target: Target) -> int:
    return (target.memory_for("left").capacity or 0) // target.fabric.line_bytes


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


class _Work(NamedTuple):
    """A block's product, and for each input channel its packed bytes and a thread's time."""

    rows: int
    columns: int
    stack: int
    terms: int
    """Of each matrix in the stack, for each channel."""
    size: int
    packing: float
    starting: float
    """What packing a chunk takes however few channels it has."""
    shared_taps: int = 1
    """How many matrices of the stack share their left lines."""


class _Model:
    def __init__(self, target: Target, unit: Instruction, layer: Layer) -> None:
        self.target, self.fabric, self.unit, self.layer = target, target.fabric, unit, layer
        self.height, self.line, self.width = target.limits(unit)
        own, caches = target.memory_for("vectors"), target.fabric.timing.caches
        assert caches is not None
        self.room, self.caches = block_budget(own.capacity or 0), caches
        reach, self.threads = dict(caches.reach), len(threads_of(target.fabric))
        self.near, self.far = reach[own.name], reach[target.memory_for("shared").name]
        self.load = move_cost(target, own, target.memory_for("left"))
        self.store_start = target.fabric.timing.vector.start + 2 * caches.upkeep.start
        self.chain, self.least = cache(self._chain), inf
        # Padding is skipped only in whole words, so chunks keep to those where the layer does.
        word = unit.depth if layer.inputs % unit.depth == 0 else 1
        few = (count for count in (1, 2, 4, 8, 16) if count < layer.inputs and count % word == 0)
        self.chunks = sorted({*_sizes(layer.inputs, self.line), *few})

    def cuts(self) -> Iterator[Cut]:
        """The largest blocks come first, since they soon rule most others out."""
        layer, can_share = self.layer, self.layer.strides[0] == 1 < self.layer.taps[0]
        layouts = [(False, False), *[(True, False)] * can_share]
        if layer.inputs % self.unit.depth == 0 and not layer.is_product:
            layouts.append((can_share, True))
        for outputs, rows, columns, layout in itertools.product(
            reversed(_sizes(layer.outputs, self.height)),
            _sizes(layer.height, 1),
            reversed(_sizes(layer.width, self.width)),
            layouts,
        ):
            yield from self._with_chunks(Bands(outputs, rows, columns, 0, *layout))

    def _chain(self, rows: int, terms: int, taps: int, in_words: bool) -> float:
        """Of one tile, for `taps` that share their left lines. A single buffer has to wait for
        those, and so does the next of two after an odd number of lines."""
        unit, lines, line = self.unit, ceil_div(terms, self.line), self.fabric.line_bytes
        starts = ceil_div(2 * terms, self.line) * self.fabric.timing.product_start
        multiplies = starts + unit.cycles_for(rows, terms, self.width)
        left = self.load.cycles(rows + taps - 1, line)
        right = self.load.cycles(terms, self.width * unit.b.itemsize)
        right = (
            min(right, self.load.cycles(ceil_div(terms, unit.depth), line)) if in_words else right
        )
        if taps > 1:
            return lines * left + taps * max(right, multiplies)
        return max(lines * left + right, multiplies) + left * (1.5 if lines % 2 else 0.5)

    def _copying(self, count: int, cycles: float | None) -> float:
        """A run of elements that take so many `cycles` each, or move in whole vectors. A run that
        starts anywhere takes half a line more to fetch."""
        size = count * self.unit.a.itemsize
        fetching = self.far.cycles(1, size + self.fabric.line_bytes // 2) + self.near.cycles(
            1, size
        )
        return fetching + (size * _WHOLE_CYCLES if cycles is None else round_up(count, 8) * cycles)

    def _filters(self, block: Bands) -> float:
        """The time to pack those of one input channel."""
        count, is_arranged = (
            block.outputs * prod(self.layer.taps),
            self.layer.storage.is_arranged[0],
        )
        is_dense = is_arranged or (prod(self.layer.taps) == 1 and not block.by_pixels)
        return (
            self._copying(self.line * count, None if is_dense else _TRANSPOSED_CYCLES) / self.line
        )

    def _in_planes(self, block: Bands) -> _Work:
        layer, item, (down, across) = self.layer, self.unit.a.itemsize, self.layer.taps
        copies, stack = (1, down) if block.shares_rows else (down, 1)
        pitch = round_up(block.columns, self.width) if block.shares_rows else block.columns
        rows, planes = block.rows + (stack - 1) * layer.dilations[0], copies * across
        size = planes * round_up(rows * pitch * item, self.fabric.line_bytes)
        size += down * across * block.outputs * item
        cycles: float | None = _SHIFTED_CYCLES
        if layer.storage.channels_last[0]:
            cycles = _TRANSPOSED_CYCLES
        elif across == layer.strides[1] == 1 and layer.width * item % 32 == 0:
            is_plain = layer.storage.is_arranged[1] or not self._in_words(block)
            cycles = None if is_plain else _FINISHING_CYCLES
        packing = planes * rows * self._copying(block.columns, cycles) + self._filters(block)
        starting = (2 + 3 * (planes > 1)) * planes * self.store_start
        return _Work(block.outputs, block.rows * pitch, stack, planes, size, packing, starting)

    def _in_pixels(self, block: Bands) -> _Work:
        layer, (down, across) = self.layer, self.layer.taps
        row = PixelRow.of(block.columns, across, layer.strides[1], layer.dilations[1])
        halo = (down - 1) * (layer.dilations[0] if block.shares_rows else block.rows)
        pixels = (block.rows + halo) * row.pixels
        size = (pixels + down * across * block.outputs) * self.unit.a.itemsize
        cycles = None if layer.storage.channels_last[0] else _TRANSPOSED_CYCLES
        packing = pixels * self._copying(self.line, cycles) / self.line + self._filters(block)
        shared = across if self.unit.acc.is_integer and row.stride == 1 else 1
        outputs, stack = (block.rows - 1) * row.pitch + block.columns, down * across // shared
        return _Work(outputs, block.outputs, stack, 1, size, packing, 4 * self.store_start, shared)

    def _in_words(self, block: Bands) -> bool:
        """Whether the right operand is packed in words, where that gains anything."""
        if not self.layer.is_product:
            return block.by_pixels
        is_narrow = self.width * self.unit.b.itemsize < self.fabric.line_bytes // 2
        return is_narrow and (self.layer.storage.is_arranged[1] or block.outputs >= ROWS_FOR_WORDS)

    def _is_direct(self, block: Bands) -> bool:
        layer, storage = self.layer, self.layer.storage
        if storage.has_epilogue or storage.channels_last[1] != block.by_pixels:
            return False
        if block.by_pixels:
            is_dense = layer.taps[1] == 1 and block.columns == layer.width
            return is_dense and layer.outputs % self.width == 0
        return block.columns % self.width == layer.width % self.width == 0

    def _staging(self, block: Bands) -> float:
        """For the threads to write a block's results. The ends of ragged runs are uncached."""
        layer, storage, workers = self.layer, self.layer.storage, self.fabric.workers
        item, count = storage.result_bytes, block.outputs * block.rows * block.columns
        axes = [(layer.width, block.columns), (layer.height, block.rows)]
        axes.insert(0 if storage.channels_last[1] else 2, (layer.outputs, block.outputs))
        is_across = storage.channels_last[1] != block.by_pixels
        each = _TRANSPOSED_CYCLES * is_across + _FINISHING_CYCLES
        each += self.unit.acc.itemsize / self.near.bytes_per_cycle
        through = ceil_div(count, workers) * (each + self.caches.through.cycles(1, 4))
        cached = count * (each + item / self.far.bytes_per_cycle) / workers / self.threads
        per_line, run, ends = self.fabric.line_bytes // item, 1, 1.0
        for extent, size in axes:
            ends = min(ends, 2 * ceil_div(per_line - 1, run) / size)
            if size < extent:
                if run * size % per_line == run * extent % per_line == 0:
                    return cached
                break
            run *= extent
        else:
            ends *= layer.repeats > 1 and run % per_line > 0
        return min(through, ends * through + (1 - ends) * cached + 4 * self.caches.barrier_cycles)

    def _with_chunks(self, block: Bands) -> Iterator[Cut]:
        layer, fabric, unit = self.layer, self.fabric, self.unit
        cuts = list(zip((layer.outputs, layer.height, layer.width), block, strict=False))
        blocks = layer.repeats * prod(ceil_div(extent, size) for extent, size in cuts)
        work = self._in_pixels(block) if block.by_pixels else self._in_planes(block)
        sums = work.rows * round_up(work.columns, self.width) * unit.acc.itemsize
        waves, barrier = ceil_div(blocks, fabric.cores), self.caches.barrier_cycles
        most = streamed = (self.room - sums * (2 - unit.resumes)) // (SLOTS * work.size)
        # One chunk needs no second buffer for its sums, nor a second slot if no block follows it.
        if sums + layer.inputs * work.size * min(waves, SLOTS) <= self.room:
            most = layer.inputs
        all_packing = layer.inputs * work.packing / fabric.workers / self.threads
        hopeless = _WEIGHT_OF_IDLE_CORES * self.least + 2 * fabric.timing.barrier_cycles
        if most < 1 or waves * all_packing > hopeless:
            return

        height, width = tile_shape(self.target, unit, work.rows, work.columns)
        tiles = ceil_div(work.rows, height) * ceil_div(work.columns, width)
        tile, turns = (height, width * unit.acc.itemsize), ceil_div(tiles, fabric.workers)
        spill = turns * (
            self.store_start + self.near.cycles(*tile) + prod(tile) * _WHOLE_CYCLES / 2
        )
        tails, staging = sum(extent % size > 0 for extent, size in cuts), self._staging(block)
        fitting = self.chunks[: bisect_right(self.chunks, most)]
        for chunk in fitting[:: -max(len(fitting) // _CHUNKS_TRIED, 1)]:
            if streamed < chunk < layer.inputs:
                continue
            count, terms = ceil_div(layer.inputs, chunk), work.terms * chunk
            if block.by_pixels and chunk < min(self.line, layer.inputs):
                break
            packing = work.starting + chunk * work.packing / fabric.workers
            if terms % self.line and not block.by_pixels and not layer.is_product:
                # Rows that end inside a line are copied again, after a barrier.
                packing += chunk * self._filters(block) / fabric.workers + barrier
            chain = self.chain(height, terms, work.shared_taps, self._in_words(block))
            multiplying = turns * work.stack * chain
            resuming = spill * (2 if unit.resumes else 3)
            cycles = (count - 1) * max(packing, multiplying + resuming) + multiplying
            cycles += count * (barrier + packing * _WEIGHT_OF_PACKING)
            # All the threads pack the first chunk, unless later ones share its code.
            alone = (packing + work.starting) / self.threads
            alone = packing if count > 1 and not layer.is_product else alone
            if self._is_direct(block) and (count == 1 or unit.resumes):
                cycles += turns * self.far.cycles(*tile)
                cycles = alone + waves * cycles + (waves - 1) * max(packing - multiplying, 0)
            else:
                cycles = waves * (alone + cycles + spill + barrier + self.store_start + staging)
            cycles *= _WEIGHT_OF_A_TAIL ** (tails + (layer.inputs % chunk > 0))
            self.least = min(self.least, cycles)
            yield Cut(blocks, cycles, block._replace(chunk=chunk))


def has_cut(target: Target, unit: Instruction, layer: Layer) -> bool:
    """Whether the fewest channels of the filter fit."""
    height, _, width = target.limits(unit)
    outputs, columns = min(layer.outputs, height), min(layer.width, width)
    smallest = layer._replace(outputs=outputs, height=1, width=columns)
    return any(_Model(target, unit, smallest).cuts())


@lru_cache(maxsize=256)
def best_cut(target: Target, unit: Instruction, layer: Layer) -> Cut | None:
    """Where there is a tile for each core all get work, unless fewer are clearly quicker.
    Otherwise more cores than one have to repay a barrier before and after."""
    fabric, model = target.fabric, _Model(target, unit, layer)
    tiles = ceil_div(layer.outputs, model.height) * ceil_div(layer.width, model.width)
    can_fill = layer.repeats * layer.height * tiles >= fabric.cores

    def cycles(cut: Cut) -> float:
        if can_fill:
            return cut.cycles * _WEIGHT_OF_IDLE_CORES ** (cut.blocks < fabric.cores)
        return cut.cycles + 2 * fabric.timing.barrier_cycles * (cut.blocks > 1)

    return min(model.cuts(), key=cycles, default=None)


def product_cut(target: Target, unit: Instruction, sizes: Shape, b_is_constant: bool) -> Cut | None:
    """A product is blocked as a convolution of one row of pixels with one tap."""
    (batch, m, k, n), storage = sizes, Storage(is_arranged=(True, b_is_constant))
    return best_cut(target, unit, Layer(batch, k, m, 1, n, storage=storage, is_product=True))
