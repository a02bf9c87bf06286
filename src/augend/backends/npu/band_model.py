"""An analytic model of a convolution in bands, which chooses its tasks from the record's costs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, product
from math import gcd
from typing import NamedTuple

from augend.backends.npu.block_model import SIDES, fitting_block
from augend.backends.npu.passes.halos import cut_step, fits_twice, halo_memory
from augend.ir import Type
from augend.kernels.conv.bands import Band, Tasks
from augend.numerics.integers import ceil_div, round_up
from augend.targets.paths import move_cost, path
from augend.targets.record import Instruction, Target

_EXACT_TERMS = 1024
"""f32 holds any sum of so many products of signed bytes."""


class Layer(NamedTuple):
    """`images` counts each group's, and `depth` and `outputs` are the channels of one group."""

    images: int
    height: int
    width: int
    depth: int
    outputs: int
    band: Band
    weights_are_left: bool
    own_pitch: int
    """If the image can be read where it lies, the output pixels between its lines, and else 0."""
    is_integer: bool


def holds_bands(target: Target) -> bool:
    """Whether the matrix unit reads what the vector unit writes, so bands can stay on the chip."""
    return target.memory_for("right").physical == target.memory_for("vectors").physical


def _even_sizes(extent: int, most: int, step: int = 1) -> list[int]:
    """The sizes that cut an extent evenly, in multiples of `step`."""
    sizes = range(step, max(min(most, extent + step), step) + 1, step)
    counts = {ceil_div(extent, size) for size in sizes}
    return sorted({min(round_up(ceil_div(extent, count), step), extent) for count in counts})


class _Model:
    """What the two kinds of chip share."""

    def __init__(self, target: Target, unit: Instruction, layer: Layer) -> None:
        self.target, self.unit, self.layer = target, unit, layer
        self.timing, self.vectors = target.fabric.timing, target.memory_for("vectors")
        (self.down, self.across, *_), self.depth = layer.band, layer.depth
        self.item, self.shared = unit.b.itemsize, target.memory_for("shared")
        self.inward = move_cost(target, self.shared, self.vectors)

    def blocks(self, pitch: int, sizes: list[int]) -> Iterator[tuple[int, int, int]]:
        """The lines, pixels and channels of the blocks that fit. Channels are from `sizes`."""
        layer, unit, longest = self.layer, self.unit, max(self.unit.block)
        runs = [(1, pixels) for pixels in _even_sizes(layer.width, longest, unit.columns)[-3:]]
        runs += ((n, layer.width) for n in _even_sizes(layer.height, longest // layer.width)[1:])
        for (lines, pixels), channels in product(runs, sizes):
            block = ((lines - 1) * pitch + pixels, channels)[:: -1 if layer.weights_are_left else 1]
            if fitting_block(self.target, unit, *block) == block:
                yield lines, pixels, channels

    def block(self, tasks: Tasks) -> tuple[int, int]:
        pixels = (tasks.lines - 1) * tasks.pitch + tasks.pixels
        return (tasks.channels, pixels) if tasks.weights_are_left else (pixels, tasks.channels)

    def multiplying(self, tasks: Tasks) -> float:
        """For one block. Of two that take as long, the one with fewer instructions is better."""
        (m, n), start = self.block(tasks), max(self.timing.product_start, 1)
        count = self.down.taps * self.across.taps
        return count * (
            ceil_div(self.depth, tasks.terms) * start + self.unit.cycles_for(m, self.depth, n)
        )

    def blocks_in(self, tasks: Tasks) -> int:
        across = ceil_div(tasks.share, tasks.channels) * ceil_div(self.layer.width, tasks.pixels)
        return across * tasks.rows // tasks.lines

    def waves(self, tasks: Tasks) -> int:
        layer = self.layer
        count = ceil_div(layer.outputs, tasks.share) * ceil_div(layer.height, tasks.rows)
        return ceil_div(layer.images * count, self.target.fabric.cores)

    def band_lines(self, rows: int) -> int:
        return self.down.phases * self.across.phases * self.down.reach(rows)


class _Held(_Model):
    """Bands and weights stay on the chip, and every move is slow to start."""

    def best(self) -> Tasks:
        return min(self._choices(), key=lambda tasks: (self._overflow(tasks), self._cycles(tasks)))

    def _choices(self) -> Iterator[Tasks]:
        layer, pitch, terms = self.layer, self.across.reach(self.layer.width), self.depth
        if layer.is_integer:
            slabs = max(_EXACT_TERMS // self.down.taps // self.unit.depth, 1)
            terms = min(terms, slabs * self.unit.depth)
        for lines, pixels, channels in self.blocks(pitch, [min(layer.outputs, self.unit.block[0])]):
            heights = _even_sizes(ceil_div(layer.height, lines), layer.height // lines)
            for count, share in product(
                heights, _even_sizes(layer.outputs, layer.outputs, channels)
            ):
                yield Tasks(count * lines, share, lines, pixels, channels, pitch, terms, True, True)

    def _sizes(self, tasks: Tasks) -> tuple[int, int, int]:
        """The bytes of a task's band and weights, and of its sums for one block of channels."""
        slab = self.vectors.partitions
        item = round_up(self.depth, slab) * self.item
        band = self.band_lines(tasks.rows) * tasks.pitch * item
        weights = self.down.taps * self.across.taps * tasks.share * item
        return band, weights, tasks.rows * self.layer.width * slab * self.unit.acc.itemsize

    def _overflow(self, tasks: Tasks) -> float:
        """How many times too large they are for the chip, and at least 1."""
        (band, weights, sums), room = self._sizes(tasks), self.target.memory_for("left").capacity
        assert room is not None
        return max(2 * band / room, weights / room, 2 * sums / room, 1)

    def _cycles(self, tasks: Tasks) -> float:
        slab, waves = self.vectors.partitions, self.waves(tasks)
        arriving, weights, leaving = (self.inward.cycles(1, size) for size in self._sizes(tasks))
        widths = self.layer.width, tasks.pixels
        whole, line = (self.timing.vector.cycles(slab, 4 * pixels) for pixels in widths)
        filling = self.band_lines(tasks.rows) * ceil_div(self.depth, slab) * whole
        work = filling + self.blocks_in(tasks) * (self.multiplying(tasks) + tasks.lines * line)
        task = max(work, arriving, ceil_div(tasks.share, tasks.channels) * leaving)
        weights *= min(waves, ceil_div(self.layer.outputs, tasks.share))
        return arriving + weights + waves * task + leaving


class _Staged(_Model):
    """Bands and sums pass between the vector and matrix units through off-chip memory."""

    def __init__(self, target: Target, unit: Instruction, layer: Layer) -> None:
        super().__init__(target, unit, layer)
        self.memory = halo_memory(target)
        self.step = cut_step(self.memory, unit.b) if self.memory else 1
        self.drain = move_cost(target, target.memory_for("accumulators"), self.shared)
        self.hops = [
            (side, route.lane, move_cost(target, *hop), hop[1] == self.memory)
            for side, role in enumerate(SIDES)
            for hop in pairwise([self.shared, *path(target, self.shared, role)])
            if (route := target.fabric.route(*hop))
        ]

    def best(self) -> Tasks:
        return min(self._choices(), key=self._cycles)

    def _choices(self) -> Iterator[Tasks]:
        layer, least = self.layer, self.across.reach(self.layer.width)
        sizes = _even_sizes(layer.outputs, max(self.unit.block), self.unit.rows)
        parts = self.target.fabric.cores // gcd(self.target.fabric.cores, layer.images)
        pads_first = 0 if layer.own_pitch else ceil_div(self.down.reach(layer.height), parts)
        # Longer lines may let the filter's rows share their pixels.
        pitches = [layer.own_pitch] if layer.own_pitch else [least, round_up(least, self.step)]
        for pitch in dict.fromkeys(pitches):
            for lines, pixels, channels in self.blocks(pitch, sizes):
                block = lines, pixels, channels, pitch
                tasks = Tasks(lines, channels, *block, self.depth, layer.weights_are_left, False)
                tasks = tasks._replace(terms=self._halo_terms(tasks) or self.depth)
                yield tasks._replace(pads_first=pads_first)
                shares = (
                    () if layer.own_pitch else _even_sizes(layer.outputs, layer.outputs, channels)
                )
                yield from (tasks._replace(share=share) for share in shares)

    def _with_halo(self, tasks: Tasks) -> int:
        """The pixels that all the filter's rows take for one block."""
        halo = (self.down.taps - 1) * self.down.dilation * tasks.pitch
        return self.block(tasks)[tasks.weights_are_left] + halo

    def _halo_terms(self, tasks: Tasks) -> int:
        """The terms of a product if the filter's rows can share a staged copy, and else 0."""
        pixels, taps = self._with_halo(tasks), self.down.taps
        is_aligned = self.down.period == 1 and self.down.dilation * tasks.pitch % self.step == 0
        saves = pixels < taps * self.block(tasks)[tasks.weights_are_left]
        if not (self.memory and is_aligned and saves):
            return 0
        for count in range(1, ceil_div(self.depth, self.step) + 1):
            terms = min(round_up(ceil_div(self.depth, count), self.step), self.depth)
            if fits_twice(self.memory, Type("tile", self.unit.b, (pixels, terms))):
                return terms
        return 0

    def _copying(self, lines: int, pixels: int, channels: int, item: int) -> float:
        """For the vector units to copy so many lines, one at a time."""
        moving = self.inward.cycles(ceil_div(channels, self.vectors.units), pixels * item)
        return lines * (moving + 3 * self.timing.vector.start)

    def _cycles(self, tasks: Tasks) -> float:
        layer, block, taps = self.layer, self.block(tasks), self.down.taps
        queues, has_halo = defaultdict[str, float](float), self._halo_terms(tasks)
        for side, queue, cost, is_staged in self.hops:
            is_shared = has_halo and is_staged and side == tasks.weights_are_left
            lines = self._with_halo(tasks) if is_shared else taps * block[side]
            queues[queue] += cost.cycles(1, lines * self.across.taps * self.depth * self.item)
        multiplying, item = max(self.multiplying(tasks), *queues.values()), self.unit.acc.itemsize
        task = self.blocks_in(tasks) * (multiplying + self.drain.cycles(block[0], block[1] * item))
        ending = self._copying(tasks.lines, tasks.pixels, tasks.channels, item)
        ending += multiplying * tasks.terms / (self.across.taps * self.depth)
        line = self._copying(1, tasks.pitch * self.across.step, layer.depth, self.item)
        if not (tasks.pads_first or layer.own_pitch):
            # The matrix unit waits while the vector units end one task and begin the next.
            return self.waves(tasks) * (self.band_lines(tasks.rows) * line + task + ending)
        padding = ceil_div(layer.images * self.band_lines(layer.height), self.target.fabric.cores)
        before = padding * line + self.timing.barrier_cycles if tasks.pads_first else 0
        return before + self.waves(tasks) * task + ending


@lru_cache(maxsize=256)
def plan_tasks(target: Target, unit: Instruction, layer: Layer) -> Tasks:
    return (_Held if holds_bands(target) else _Staged)(target, unit, layer).best()
