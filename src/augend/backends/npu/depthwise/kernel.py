"""The kernel: it pads a block on the chip, where each tap is a shift of that one copy.

The matrix unit is not used. It would need a diagonal filter, whose zeros would carry an infinity
from one channel to the others as NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

from augend.backends.npu.depthwise.blocks import (
    Array,
    Axis,
    Block,
    Layer,
    best_block,
    fetches_whole,
    has_a_block,
    has_channels_first,
)
from augend.ir import ZERO, Attrs, Builder, Function, Index, Op, Shape, Values, Window
from augend.ir import window as windows
from augend.ir.index import combine
from augend.ir.meanings import real_pixels
from augend.kernels.conv.depthwise import Depthwise
from augend.kernels.conv.images import Slide, slides_of
from augend.kernels.interface import Call, Operands, Result
from augend.lang import kernels as ag
from augend.lang.arithmetic import bitcast, cast
from augend.lang.loop_indices import as_index, as_int, from_index
from augend.lang.sums import is_constant, unfilled
from augend.lang.trace import current
from augend.lang.values import Out, Tensor
from augend.numerics.dtypes import DType, as_dtype, i16, i32, i64
from augend.targets.record import Memory, Target
from augend.targets.vector_ops import rough_steps

_MOST_TAPS = i32.max // (255 * 255)
"""For bytes, less their zero points."""


class _Matrices(NamedTuple):
    """How a block lies on the chip: as a matrix of its pixels, in one run, and its channels."""

    channels: int
    channels_first: bool
    memory: Memory

    def new(self, pixels: Shape, dtype: DType, slots: int = 1) -> Out:
        shape = (prod(pixels), self.channels)[:: -1 if self.channels_first else 1]
        return Out(current().builder.emit("alloc", dtype=dtype, shape=shape, resident=slots))

    def seen(self, held: Out, shape: Shape, steps: Shape = (), first: Index = ZERO) -> Out:
        """With its channels last, and pixels that are `steps` apart along each axis of `shape`."""
        along = int(self.channels_first)
        axes = [windows.Axis(along, step) for step in steps or windows.row_major(shape)]
        starts = (ZERO, first) if along else (first, ZERO)
        axes.append(windows.Axis(1 - along, 1))
        return Out(held.buffer, Window.make(held.shape, starts, axes, (*shape, self.channels)))

    def turned(self, array: Any, stacked: int = 0) -> Any:
        """With its axes in the order in which steps take them, after the `stacked` ones."""
        *order, last = range(array.ndim)
        if self.channels_first:
            order.insert(last - 1 if self.memory.partitions else stacked, last)
        return array.transpose(order) if self.channels_first else array


def _slices(starts: Sequence[Any], sizes: Shape) -> tuple[slice, ...]:
    return tuple(slice(at, at + n) for at, n in zip(starts, sizes, strict=True))


def _in_runs(arrays: Sequence[Any], starts: Sequence[Any], shape: Shape) -> Callable[[Any], Any]:
    """Takes a block of pixels, with as many of its last axes joined as all the arrays allow."""
    *whole, channels = arrays[0].shape
    for axis in range(len(shape)):
        joined = (*whole[:axis], prod(whole[axis:]), channels)
        views = (x.window.reshape(joined) for x in arrays if isinstance(x, Tensor))
        if [*shape[axis + 1 :]] == whole[axis + 1 :] and all(views):
            break
    firsts = *starts[:axis], starts[axis] * prod(whole[axis + 1 :])
    key = _slices(firsts, (*shape[:axis], prod(shape[axis:])))
    return lambda array: array.reshape(joined)[key]


class _Task:
    """The steps of one block, whose outputs are at these slices."""

    def __init__(self, layer: Layer, block: Block, target: Target, places: Sequence[Any]) -> None:
        shape = tuple(as_int(place.stop - place.start, "a size") for place in places)
        *self.starts, channel = (place.start for place in places)
        self.layer, self.block, self.counts = layer, block, shape[:-1]
        self.channels, self.is_whole = slice(channel, channel + shape[-1]), fetches_whole(target)
        memory = target.memory_for("vectors")
        self.matrices = _Matrices(shape[-1], has_channels_first(layer, target), memory)
        self.slots = 1 + self.is_whole
        self.room = layer.room(self.counts)
        self.pitches = windows.row_major(self.room)
        self.margins = list(map(Axis.margin, layer.axes, self.counts))

    def _kept(self, shape: Shape, tile: Any, slots: int = 1) -> Out:
        """A new matrix, for a tile whose axes have been turned."""
        held = self.matrices.new(shape, tile.dtype, slots)
        ag.store(self.matrices.turned(self.matrices.seen(held, shape)), tile)
        return held

    def weights(self, filters: Any) -> Out:
        tile = self.matrices.turned(filters[:, self.channels])
        return self._kept(filters.shape[:1], tile, self.slots)

    def images(self, x: Any, zero: Any) -> tuple[Out, Out | None]:
        """The padded pixels less their zero point, and perhaps a mask of all ones for real ones.

        At an edge the fetch slides back into the image, and lands as much further along. All blocks
        thus run the same steps.
        """
        layer, matrices, fetched = self.layer, self.matrices, self.layer.fetched(self.counts)
        corner, inside = [], ZERO
        for n, (slide, _, _) in enumerate(layer.axes):
            seen, spare = as_index(slide.place(self.starts[n])), slide.extent - fetched[n]
            before, beyond = (combine("max", at, ZERO) for at in (seen * -1, seen - spare))
            corner.append(from_index(combine("min", combine("max", seen, ZERO), Index(spare))))
            inside += (before - beyond + self.margins[n]) * self.pitches[n]
        if self.is_whole:
            given = _in_runs([x], corner, fetched)(x)[..., self.channels]
            held = self._kept(given.shape[:-1], matrices.turned(given), self.slots)
            given = matrices.seen(held, fetched)
        else:
            given = x[*_slices(corner, fetched), self.channels]

        def padded(pixels: Any, dtype: DType) -> Out:
            held = matrices.new(self.room, dtype)
            ag.store(held, 0)
            ag.store(matrices.turned(matrices.seen(held, fetched, self.pitches, inside)), pixels)
            return held

        pixels = cast(matrices.turned(given), layer.pixel_type)
        image = padded(pixels if zero is None else pixels - zero, layer.pixel_type)
        return image, padded(-1, as_dtype(f"i{layer.sum_type.bits}")) if layer.is_masked else None

    def sums(self, image: Out, mask: Out | None, weights: Out) -> Any:
        """A turned tile."""
        layer, matrices, counts, wide = self.layer, self.matrices, self.counts, self.layer.sum_type
        axes, steps = layer.axes[1:], layer.steps(counts)
        taps = tuple(axis.taps for axis in axes)
        gaps = [axis.slide.dilation * n for axis, n in zip(axes, self.pitches[1:], strict=True)]
        first = Index(sum(n * pitch for n, pitch in zip(self.margins, self.pitches, strict=True)))
        shape = (layer.run(counts),) if self.block.joins else counts

        def by_tap(held: Out) -> Any:
            seen = matrices.seen(held, (*taps, *shape), (*gaps, *steps[-len(shape) :]), first)
            return matrices.turned(seen, len(taps))

        filters = matrices.turned(matrices.seen(weights, (*taps, *[1] * len(shape))), len(taps))
        terms = cast(by_tap(image), wide) * cast(filters, wide)
        if mask is not None:  # An infinite weight makes NaN of the padding.
            terms = bitcast(bitcast(terms, mask.dtype) & by_tap(mask), wide)
        total = cast(ag.sum(terms, axis=tuple(range(len(taps)))), wide)
        if not self.block.joins:
            return total
        apart = tuple(step // steps[-1] for step in steps)
        return matrices.turned(matrices.seen(self._kept(shape, total), counts, apart))

    def finish(self, total: Any, init: Any, result: Result) -> None:
        matrices = self.matrices
        part: Callable[[Any], Any] = itemgetter(_slices(self.starts, self.counts))
        if self.block.gathers:
            part = _in_runs([result.y, *result.sides.values()], self.starts, self.counts)
            held = self._kept(self.counts, total, self.slots)
            total = matrices.turned(matrices.seen(held, part(result.y).shape[:-1]))

        def own(array: Any) -> Any:
            return matrices.turned(part(array)[..., self.channels])

        if total.dtype.is_integer:
            total = cast(total, i64) + own(init.broadcast(result.y.shape))
        result = result.arranged(own)
        ag.store(result.y, result.epilogue(result.closed(total), (...,)))


@ag.kernel
def in_blocks(shape: Shape, block: Block, compute: Callable[[Any], None]) -> None:
    sizes, (axis, length) = (*block.counts, block.channels), block.sweep
    spaces = [ag.tiles(n, sizes[a] * (length if a == axis else 1)) for a, n in enumerate(shape)]
    for *pixels, channels in ag.parallel(*spaces):
        places = (*pixels, channels)
        first, stop = places[axis].start, places[axis].stop
        for part in ag.tiles(int(stop - first), sizes[axis]):
            own = slice(first + part.start, first + part.stop)
            compute((*places[:axis], own, *places[axis + 1 :]))


class StagedDepthwise(Depthwise):
    """For one filter a channel, of floats or bytes. The plain kernel takes what this does not."""

    name = "staged_depthwise"

    def applies(self, graph: Function) -> bool:
        op, (x, w) = self.op, self.op.operands[1:3]
        if not super().applies(graph) or 0 in (*x.shape, *op.result.shape):
            return False
        taps = prod(w.shape[1:])
        is_dense = real_pixels(op) == tuple((0, n, 1) for n in x.shape[1:-1])
        # No sum of these can overflow, not even one between joined lines.
        is_safe = x.dtype.is_float or (x.dtype.bits == w.dtype.bits == 8 and taps <= _MOST_TAPS)
        if not (is_dense and is_safe and taps > 1 and w.shape[0] == op.attrs["groups"]):
            return False
        given, made = (Array(v.dtype, windows.row_major(v.shape)) for v in (x, op.result))
        return has_a_block(self._layer(given, made), self.target)

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        return operands, self.op.attrs

    def _types(self) -> tuple[DType, DType, DType]:
        """Those in which pixels and weights are held, and that of their sums."""
        _, x, w, *zeros = self.op.operands
        wide = self.op.result.dtype if x.dtype.is_float else i32
        if not self.target.converts_freely:  # Each tap would convert them again.
            return wide, wide, wide
        if not self.target.fabric.is_programmable:  # Narrow integers are then summed in f32.
            return (wide, wide, wide) if wide.is_float else (i16, i16, wide)
        return (i16, i16, wide) if zeros else (x.dtype, w.dtype, wide)

    def _layer(self, x: Array, y: Array, epilogue: Sequence[Op] = ()) -> Layer:
        op, (pixel_type, _, sum_type) = self.op, self._types()
        (_, image, w, *_), (*outputs, channels) = op.operands, op.result.shape
        slides = Slide(image.shape[0], 1, 1, 0), *slides_of(op)
        axes = tuple(map(Axis, slides, (1, *w.shape[1:-1]), outputs))
        steps = 1 + 2 * sum(map(rough_steps, epilogue))
        return Layer(axes, channels, x, y, pixel_type, sum_type, "real" in op.attrs, steps)

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        target, (init, x, w, zeros) = self.target, operands
        assert isinstance(x, Tensor)
        given, made = (Array(array.dtype, array.window.strided()[1]) for array in (x, result.y))
        layer = self._layer(given, made, result.steps)
        block, (pixel_type, weight_type, _) = best_block(layer, target), self._types()
        filters = cast(w.transpose(*range(1, w.ndim), 0), weight_type)
        filters = filters - cast(zeros[1], weight_type) if zeros else filters
        filters = filters.reshape(-1, layer.channels)
        if is_constant(filters):  # They are laid out as on the chip, at compile time.
            order = (1, 0) if has_channels_first(layer, target) else (0, 1)
            packed = unfilled(filters.transpose(order).shape, weight_type).transpose(order)
            ag.store(packed, filters)
            filters = packed
        zero = cast(zeros[0], pixel_type) if zeros else None

        def compute(places: Sequence[Any]) -> None:
            task = _Task(layer, block, target, places)
            weights = task.weights(filters)
            total = task.sums(*task.images(x, zero), weights)
            task.finish(total, init, result)

        call(in_blocks, layer.shape, block, compute)
