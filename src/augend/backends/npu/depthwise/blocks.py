"""The blocks of a depthwise convolution, and a rough model that picks their size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product, takewhile
from math import isqrt, prod
from typing import NamedTuple

from augend.backends.npu.block_model import cores_worth_using, setup_cycles
from augend.check.npu.core_code.tally import ELEMENT_CYCLES
from augend.ir import Shape, Type
from augend.ir.window import row_major
from augend.kernels.conv.images import Slide
from augend.numerics.dtypes import DType, f32
from augend.numerics.integers import ceil_div, round_up
from augend.targets.layout import size_in
from augend.targets.paths import move_cost, off_chip_bus
from augend.targets.record import Target
from augend.targets.vector_ops import listing

_SHARE = 2 / 3
"""Of the vector memory, for a block's buffers. The rest is for the steps between them."""
_PIECES = 10
"""A step takes about so small a part of that rest at a time."""
_ROOM_TO_LEAVE = 4
"""A tile in transit gets a quarter of what is free."""
_BYTES_A_LINE = 4096
"""A move that could carry so many while it starts is too slow for one line."""
_STEPS_A_TAP, _STEPS_A_COPY = 2, 2
_CYCLES_A_STEP, _UNALIGNED_STEPS = 2, 15
"""For one vector of a programmable core, and for a store that starts inside one."""


class Axis(NamedTuple):
    """A filter of `taps` gives `outputs` along one axis of the image."""

    slide: Slide
    taps: int
    outputs: int

    def span(self, count: int) -> int:
        """The pixels that so many outputs see, padding included."""
        return (count - 1) * self.slide.stride + (self.taps - 1) * self.slide.dilation + 1

    def fetched(self, count: int) -> int:
        """Every block fetches as many. One at an edge takes some that it does not need."""
        return min(self.span(count), self.slide.extent)

    def room(self, count: int) -> int:
        """The pixels to hold, so that wherever a block is, all that it fetches has a place."""
        return self.margin(count) + max(self.span(count), self.slide.before + self.fetched(count))

    def margin(self, count: int) -> int:
        """The most fetched pixels that come before the first one that is seen."""
        last = self.slide.place(self.outputs - count)
        return max(last + self.fetched(count) - self.slide.extent, 0)


class Block(NamedTuple):
    """Its outputs along each axis, and its channels.

    If it `joins` its lines, a tap takes them as one run, and the sums between them are dropped. If
    it `gathers` its sums, the epilogue and the move out take them all at once, and not by lines.
    """

    counts: Shape
    channels: int
    joins: bool
    gathers: bool
    sweep: tuple[int, int] = (0, 1)
    """An axis, and how many adjacent blocks along it one core takes in turn. Their moves are evenly
    spaced, so descriptors that have to be set up can repeat."""


class Array(NamedTuple):
    """How an image lies off the chip. Its last stride is that of the channels."""

    dtype: DType
    strides: Shape

    def runs(self, shape: Shape) -> tuple[int, int]:
        """The number of dense runs in a block, and the bytes of each."""
        length = 1
        for stride, n in sorted(zip(self.strides, shape, strict=True)):
            length *= n if stride == length else 1
        return prod(shape) // length, length * self.dtype.itemsize


class Layer(NamedTuple):
    """The first axis is the batch. Pixels are held as `pixel_type`, and sums as `sum_type`."""

    axes: tuple[Axis, ...]
    channels: int
    x: Array
    y: Array
    pixel_type: DType
    sum_type: DType
    is_masked: bool
    epilogue_steps: int

    @property
    def shape(self) -> Shape:
        return *(axis.outputs for axis in self.axes), self.channels

    def fetched(self, counts: Shape) -> Shape:
        return tuple(map(Axis.fetched, self.axes, counts))

    def room(self, counts: Shape) -> Shape:
        """A line is whole strides long, so that joined lines are one even run."""
        *outer, width = map(Axis.room, self.axes, counts)
        return *outer, round_up(width, self.axes[-1].slide.stride)

    def steps(self, counts: Shape) -> Shape:
        """The held pixels from one output to the next, along each axis."""
        pitches = row_major(self.room(counts))
        return tuple(axis.slide.stride * n for axis, n in zip(self.axes, pitches, strict=True))

    def run(self, counts: Shape) -> int:
        """The length of a block's joined lines."""
        steps = self.steps(counts)
        return 1 + sum((n - 1) * step for n, step in zip(counts, steps, strict=True)) // steps[-1]


def has_channels_first(layer: Layer, target: Target) -> bool:
    """Whether a block's channels are rows on the chip. A tap must be a shift that steps can read:
    within a partition, or by whole rows, or on a programmable core any, so the image lies as it is.
    """
    if not target.fabric.is_programmable:
        return bool(target.memory_for("vectors").partitions)
    return layer.x.strides[-1] != 1


def fetches_whole(target: Target) -> bool:
    """Whether a move is so slow to start that a block should come in one, and not line by line."""
    move = move_cost(target, target.memory_for("shared"), target.memory_for("vectors"))
    return move.start * move.bytes_per_cycle > _BYTES_A_LINE


def _sizes(extent: int, unit: int = 1) -> list[int]:
    """Sizes that cut an extent into equal parts, or nearly so."""
    few = range(1, isqrt(extent) + 2)
    parts = (*few, *(ceil_div(extent, n) for n in few))
    return sorted({min(round_up(ceil_div(extent, n), unit), extent) for n in parts})


def _groups(counts: Sequence[int], axis: int, units: int) -> int:
    return prod(counts) // counts[axis] * ceil_div(counts[axis], units)


def paired_axis(counts: Sequence[int], units: int) -> int:
    """Of so many blocks along each axis, where a core's vector units best take adjacent ones."""
    return min(range(len(counts)), key=lambda axis: _groups(counts, axis, units))


class _Model:
    def __init__(self, layer: Layer, target: Target) -> None:
        self.layer, self.target, self.fabric = layer, target, target.fabric
        self.memory, self.bus = target.memory_for("vectors"), off_chip_bus(target)
        self.move = move_cost(target, target.memory_for("shared"), self.memory)
        self.order = -1 if has_channels_first(layer, target) else 1
        self.is_whole, self.capacity = fetches_whole(target), self.memory.capacity or 0
        self.taps = prod(axis.taps for axis in layer.axes)
        adds = listing(self.fabric).get(("add", f32), ())
        self.lanes = max((entry.lanes for entry in adds), default=0)
        self.costs = {entry.cost or self.fabric.timing.vector for entry in adds}
        self.tap, self.copy = _STEPS_A_TAP + layer.is_masked, _STEPS_A_COPY
        if self.lanes:
            self.tap += self._slow_tap_cycles() // _CYCLES_A_STEP
            self.copy += _UNALIGNED_STEPS * (1 + 2 * layer.is_masked) * (self.order < 0)

    def _slow_tap_cycles(self) -> int:
        """On a programmable core: a multiply that cannot widen, and lanes that have gaps."""
        layer, listed = self.layer, listing(self.fabric)
        wide = layer.sum_type
        ways = listed.get((f"mul to {wide}", layer.pixel_type)) or listed.get(("mul", wide), ())
        has_gaps = self.order < 0 and layer.axes[-1].slide.stride > 1
        multiplying = min((int(entry.cycles) for entry in ways if entry.lanes), default=0)
        return multiplying + has_gaps * self.lanes * ELEMENT_CYCLES

    def _cuts(self) -> list[Shape]:
        """Each has one output along the outer axes, and is whole along the inner ones, unless lines
        come one by one anyway."""
        layer = self.layer
        *outputs, _ = layer.shape
        cuts = {
            (*[1] * cut, size, *outputs[cut + 1 :])
            for cut, extent in enumerate(outputs)
            for size in _sizes(extent)
        }
        if not self.is_whole:
            cuts |= {
                (*lines, ceil_div(n, k)) for *lines, n in cuts for k in (2, 4) if max(lines) > 1
            }
        # With a wide dilation, a small block would fetch more than all its taps read.
        most = self.taps * prod(axis.slide.stride for axis in layer.axes)
        return sorted(each for each in cuts if prod(layer.fetched(each)) <= most * prod(each))

    def blocks(self) -> Iterator[Block]:
        """Those that fit."""
        most = self.memory.partitions or self.fabric.largest_extent // 4
        widths = [n for n in _sizes(self.layer.channels, 8 if self.order > 0 else 1) if n <= most]
        ways = [(False, True)] + [(False, False)] * (not self.is_whole)
        ways += [(True, True)] * (not self.lanes)
        for counts, way in product(self._cuts(), ways):
            blocks = (Block(counts, width, *way) for width in widths)
            if not way[0] or prod(counts) > counts[-1]:
                yield from takewhile(lambda x: self._held(x) <= self.capacity * _SHARE, blocks)

    def leaves_whole(self, block: Block) -> bool:
        """Whether a programmable core has room to send its results in few pieces. If not, their
        descriptors do not repeat."""
        pixels = prod(block.counts) if block.gathers or self.order < 0 else block.counts[-1]
        channels = block.channels if block.gathers or self.order > 0 else 1
        leaving = self._bytes(self.layer.y.dtype, pixels, channels)
        return not self.lanes or self._held(block) + _ROOM_TO_LEAVE * leaving <= self.capacity

    def _bytes(self, dtype: DType, pixels: int, channels: int) -> int:
        return size_in(self.memory, Type("buffer", dtype, (pixels, channels)[:: self.order]))

    def _held(self, block: Block) -> int:
        """The bytes of a block's buffers. One that a move fills or empties may have two slots."""
        layer, (counts, channels, joins, gathers, _) = self.layer, block
        slots, room = 1 + self.is_whole, prod(layer.room(counts))
        buffers = [
            (2 * self.is_whole, layer.x.dtype, prod(layer.fetched(counts))),
            (2, layer.pixel_type, self.taps),
            (1, layer.pixel_type, room),
            (layer.is_masked, layer.sum_type, room),
            (joins, layer.sum_type, joins and layer.run(counts)),
            (gathers * slots, layer.sum_type, prod(counts)),
        ]
        return sum(n * self._bytes(dtype, pixels, channels) for n, dtype, pixels in buffers if n)

    def _step(self, shape: Shape, channels: int, piece: int) -> float:
        """The cycles of one step on each line of a block, in pieces of so many bytes."""
        *lines, pixels = shape
        rows, columns = (pixels, channels)[:: self.order]
        if self.lanes:
            return _CYCLES_A_STEP * prod(lines) * rows * ceil_div(columns, self.lanes)
        again = self._bytes(f32, pixels, channels) // piece
        rows = self.memory.partitions or rows
        return prod(lines) * max(x.cycles(rows, 4 * columns) + again * x.start for x in self.costs)

    def _computing(self, block: Block) -> float:
        layer, (counts, channels, joins, gathers, _) = self.layer, block
        steps = [
            (1, (prod(layer.room(counts)),)),
            (self.copy, layer.fetched(counts)),
            (self.taps * self.tap, (layer.run(counts),) if joins else counts),
            (joins, counts),
            (layer.epilogue_steps, (prod(counts),) if gathers else counts),
        ]
        piece = (self.capacity - self._held(block)) // _PIECES
        return sum(count * self._step(shape, channels, piece) for count, shape in steps if count)

    def planned(self, block: Block) -> tuple[float, Block]:
        """The layer's cycles, and the block with its sweep."""
        layer, fabric, sizes = self.layer, self.fabric, (*block.counts, block.channels)
        moves = [layer.x.runs((*layer.fetched(block.counts), block.channels)), layer.y.runs(sizes)]
        computing, moving = self._computing(block), [self.move.cycles(*move) for move in moves]
        counts, units = list(map(ceil_div, layer.shape, sizes)), self.memory.units
        blocks, each = prod(counts), max(computing, *moving)
        on_bus = blocks * sum(self.bus.cycles(runs, runs * size) for runs, size in moves)
        cores = min(fabric.cores, cores_worth_using(self.target, blocks * each))
        if moves[1][1] % fabric.word_bytes:  # Blocks that share a word take turns.
            cores = 1
        axis, length = counts.index(max(counts)), 1
        if setup_cycles(self.target, 1):
            length = ceil_div(counts[axis], max(cores * counts[axis] // blocks, 1))
            counts[axis] = ceil_div(counts[axis], length)
        steps = _groups(counts, paired_axis(counts, units), units)
        busy = (ceil_div(steps, cores) * length - 1) * each + computing + sum(moving)
        cycles = setup_cycles(self.target, steps) + max(busy, on_bus)
        return cycles, block._replace(sweep=(axis, length))


def has_a_block(layer: Layer, target: Target) -> bool:
    return any(_Model(layer, target).blocks())


def best_block(layer: Layer, target: Target) -> Block:
    model = _Model(layer, target)
    blocks = list(model.blocks())
    return min(map(model.planned, [*filter(model.leaves_whole, blocks)] or blocks))[1]
