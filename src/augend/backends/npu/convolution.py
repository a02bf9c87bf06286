"""The NPUs' kernels for convolutions whose channels mix."""

from __future__ import annotations

from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

from augend.backends.npu.array_model import WITH_PATCHES, ArrayModel, Stores, room_to_hold
from augend.backends.npu.block_model import even_sizes, fitting_block
from augend.backends.zero_points import signed_if_needed
from augend.ir import Attrs, Builder, Shape, Type, Values
from augend.kernels.blocking import likely_instruction
from augend.kernels.conv.flat import flat_gemm
from augend.kernels.conv.images import (
    by_group,
    by_tap,
    can_join,
    filters_of,
    has_padding,
    lies_as,
    once_padded,
    pad_image,
)
from augend.kernels.conv.implicit_gemm import ImplicitGemm, is_pointwise
from augend.kernels.interface import Call, Operands, Result
from augend.lang import kernels as ag
from augend.numerics.integers import ceil_div
from augend.targets.record import Instruction, Target

_CUTS_TRIED, _FEWEST_STEPS = 3, 4


class NpuImplicitGemm(ImplicitGemm):
    """Each line of pixels is blocked as any matrix product is."""

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        init, x, w, *zeros = signed_if_needed(builder, self.target, operands)
        if has_padding(self.op):
            x = pad_image(builder, self.op, x, zeros, dense=True)
        return (init, x, w, *zeros), once_padded(self.op)

    def block(self, a: Any, b: Any, result: Shape) -> tuple[int, int, int]:
        rows, columns, _ = ag.block_shape(a[(0,) * (len(result) - 2)], b[0])
        return 1, rows, columns


class _Layer(NamedTuple):
    """The `result` is by group, image, line, pixel and channel, and the `filters` by tap and term.

    `steps` are those of `flat_gemm`. A pixel has `depth` elements, and one output's taps `reach`
    over so many.
    """

    result: Shape
    filters: Shape
    steps: tuple[int, int, int]
    reach: int
    depth: int
    result_bytes: int
    has_channels_last: bool


def _stored(y: ag.Tensor) -> tuple[int, bool]:
    return y.dtype.itemsize, y.window.strided()[1][-1] <= 1


@lru_cache(maxsize=1024)
def _quickest_block(target: Target, unit: Instruction, layer: _Layer) -> tuple[int, int, int]:
    """Its lines, the pixels of each, and its output channels."""
    (groups, images, height, width, outputs), (_, down, across) = layer.result, layer.steps
    model, terms = ArrayModel(target, unit), prod(layer.filters)
    model.products, invariants = prod(layer.filters[:-1]), {("left", 1), ("right", 2), ("right", 3)}
    pitch, is_uneven = divmod(down, across)
    shapes = [(1, n) for n in even_sizes(width, unit.columns, unit.block[0])[-_CUTS_TRIED:]]
    shapes += (
        (n, width) for n in even_sizes(height, 1, unit.block[0] // pitch) if n > 1 > is_uneven
    )
    timed: list[tuple[float, tuple[int, int, int]]] = []
    for (lines, pixels), n in product(shapes, even_sizes(outputs, unit.columns, unit.block[1])):
        m = (lines - 1) * pitch + pixels
        if timed and fitting_block(target, unit, m, n) != (m, n):
            continue
        patch = (m - 1) * across * layer.depth + layer.reach
        model.left_share = min(patch / (m * terms), 1)
        runs = lines * (pixels if layer.has_channels_last else n)
        model.stores = Stores(lines, runs, lines * pixels * n * layer.result_bytes)
        counts = (
            groups,
            ceil_div(outputs, n),
            images * ceil_div(height, lines),
            ceil_div(width, pixels),
        )
        cycles, _ = model.quickest((m, terms, n), counts, frozenset(invariants))
        cycles += model.edge_cycles * sum(map(bool, (width % pixels, outputs % n)))
        timed.append((cycles, (lines, pixels, n)))
    return min(timed)[1]


def _blocks_in_a_step(target: Target, unit: Instruction, layer: _Layer, block: Shape) -> int:
    """Blocks that lie one below the other share a patch, if that leaves every core many steps."""
    (_, images, height, width, _), (lines, pixels, n) = layer.result, block
    runs, size = height // lines, unit.a.itemsize
    room = room_to_hold(target) * WITH_PATCHES - prod(layer.filters) * n * size

    def suits(count: int) -> bool:
        steps, rest = divmod(images * runs // count, target.fabric.columns)
        patch = (count * lines - 1) * layer.steps[1] + width * layer.steps[2]
        is_even = not (height % (count * lines) or rest) and steps >= _FEWEST_STEPS
        return is_even and 2 * (patch * layer.depth + layer.reach) * size <= room

    # The moves of pixels that start inside words repeat less with each loop around them.
    can_stack = pixels == width and layer.depth * size % target.fabric.word_bytes == 0
    return max(filter(suits, range(2, runs + 1) if can_stack else ()), default=1)


class FlatGemm(NpuImplicitGemm):
    """A block has as many lines of a padded, channels-last image as suit the whole product."""

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        op, (init, x, w, zeros), groups = self.op, operands, self.op.attrs["groups"]
        is_flat = x.ndim == 4 and x.size and lies_as(x, (x.size // x.shape[-1], x.shape[-1]))
        if not (is_flat and result.y.size and self.target.fabric.dmas) or is_pointwise(op):
            super().emit(call, operands, result)
            return
        (_, tall, wide, depth), outputs = x.shape, result.y.shape[-1]
        (down, across), dilations = op.attrs["strides"], op.attrs["dilations"]
        pixels = x.reshape(-1, depth)
        joins = can_join(op, pixels)
        a = by_group(
            by_tap(pixels, w.shape[1:3], (dilations[0] * wide, dilations[1]), joins), groups
        )
        b = by_group(filters_of(w, joins), groups)
        init, *by_column = (by_group(v.broadcast((outputs,)), groups) for v in (init, *zeros[1:]))
        result = result.arranged(lambda array: by_group(array, groups))
        arrays = a, b, init, (*zeros[:1], *by_column), result.y
        steps = tall * wide, down * wide, across
        unit = likely_instruction(self.target, *(Type("tile", v.dtype, v.shape) for v in (x, w)))
        reach = (w.shape[1] - 1) * dilations[0] * wide + (w.shape[2] - 1) * dilations[1] + 1
        layer = _Layer(
            result.y.shape, b.shape[1:-1], steps, reach * depth, depth, *_stored(result.y)
        )
        block = _quickest_block(self.target, unit, layer)
        run = _blocks_in_a_step(self.target, unit, layer, block)
        call(flat_gemm, *arrays, op.result.dtype, result.epilogue, block, run, steps)
