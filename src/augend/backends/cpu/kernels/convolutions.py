"""Implicit GEMM, with the types and layouts that suit a processor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from augend.analysis import outliers
from augend.analysis.strides import is_scattered
from augend.backends.cpu.blocking import (
    CACHE_LINE,
    CACHE_WAY,
    CYCLES_WORTH_THREADS,
    TASKS_PER_THREAD,
    even_block,
    fewest,
    panel_width,
)
from augend.backends.zero_points import flip_sign
from augend.interp import known_range
from augend.ir import Attrs, Builder, Function, Op, Shape, Type, Values
from augend.ir.sizes import is_dynamic, typical
from augend.ir.window import padded_shape
from augend.kernels.blocking import likely_instruction
from augend.kernels.conv.images import has_padding, once_padded, pad_image
from augend.kernels.conv.implicit_gemm import ImplicitGemm, implicit_gemm, is_pointwise, is_shallow
from augend.kernels.interface import Call, Operands, Result
from augend.lang import kernels as ag
from augend.lang.sums import is_constant, unfilled
from augend.lang.trace import Trace
from augend.lang.values import Tile
from augend.numerics.dtypes import DType, i8, i32, u8
from augend.numerics.integers import ceil_div, round_up
from augend.numerics.intervals import Interval
from augend.targets.record import Instruction, Target

_MOST_CHANNELS_PER_SET = 4
"""If more channels of an NCHW image map to each L1 set, they evict each other (conflict misses)."""
_MOST_PLANES = 16
"""Each is a stream for the prefetchers to follow, and a page for the TLB to keep."""
_MOST_PIXELS = 1024
"""The most pixels of one output row that a task takes."""
_GAIN_OF_SUMMING = 1.2
"""How much quicker bytes are summed in 16 bits than widened, outliers and all."""
_SHORT_LINE = 24
"""With fewer pixels, the last register block of each line is a large part of it."""
_FEW_TERMS = 48
"""A sum of so few takes no longer to compute than to transpose."""
_MOST_IDLE = 1.1
"""How much rounding the pixels up to whole panels may add."""
_LEAST_SKIPPED = 0.02
"""The share of all products that skipping padding must save, to be worth its code."""


def image_type(target: Target, x: Type, w: Type, total: DType) -> DType:
    """The type in which a convolution's instruction is likely to take the image."""
    if x.dtype.is_float:
        return likely_instruction(target, x, w).a if total.bits >= 32 else x.dtype
    instruction = likely_instruction(target, x, w)
    bytewise = {i.a for i in target.instructions if i.b is w.dtype and i.a.bits == 8}
    if instruction.a.bits == 8:
        return u8 if x.dtype is i8 and u8 in bytewise else x.dtype
    return instruction.a if instruction.a.holds(x.dtype.min, x.dtype.max) else x.dtype


def _can_read_nchw(target: Target, x: Type, w: Type) -> bool:
    """Whether a convolution can read an NCHW image directly, with no transpose to NHWC."""
    instruction, channels = likely_instruction(target, x, w), x.shape[-1]
    pitch = typical(prod(x.shape[1:-1])) * instruction.a.itemsize
    sets = {channel * pitch % CACHE_WAY // CACHE_LINE for channel in range(channels)}
    return instruction.depth == 1 and channels <= min(
        _MOST_PLANES, _MOST_CHANNELS_PER_SET * len(sets)
    )


def with_dense_filters(op: Op, operands: Operands) -> Operands:
    """OIHW filters that come with each call are transposed whole, not packed tap by tap."""
    w: Any = operands.b
    if not is_scattered(w.read()) or is_constant(w) or is_pointwise(op):
        return operands
    ends_swapped = (w.ndim - 1, *range(1, w.ndim - 1), 0)
    # Padding by 0 adds nothing, but forces a contiguous copy.
    return operands._replace(b=ag.pad(w.transpose(ends_swapped), 0).transpose(ends_swapped))


def turned_last(result: Result, emit: Callable[[Result], None], always: bool = False) -> None:
    """Narrow results that have their channels first are transposed as such, and not as sums."""
    y = result.y
    if (y.dtype.bits >= 32 and not always) or not is_scattered(y.read()):
        emit(result)
        return
    dense = unfilled(y.shape, y.dtype)
    emit(result._replace(y=dense))
    ag.store(y, dense)


def _picks_pixels(op: Op) -> bool:
    """Whether a strided 1 x 1 convolution had better copy the pixels that it uses.

    They are then the rows of one product, where each short line would end in a part of a block.
    """
    is_strided = is_pointwise(op) and max(op.attrs["strides"]) > 1 and not has_padding(op)
    if not is_strided or is_dynamic(*op.operands[1].shape) or 0 in op.operands[1].shape:
        return False
    is_short = op.result.shape[-2] < _SHORT_LINE
    return op.result.dtype.is_integer or is_short or is_scattered(op.operands[1])


def _has_few_pixels(op: Op, target: Target) -> bool:
    """Whether, as the columns of a 1 x 1 convolution's product, they would leave many idle."""
    _, x, w, *_ = op.operands
    pixels, width = prod(op.result.shape[1:-1]), likely_instruction(target, x.type, w.type).block[1]
    is_deep = w.shape[-1] >= _FEW_TERMS and op.attrs["groups"] == 1
    return not is_dynamic(pixels) and is_deep and round_up(pixels, width) > _MOST_IDLE * pixels


@ag.kernel
def pixels_as_columns(
    w: ag.Tensor,
    x: ag.Tensor,
    init: ag.Tensor,
    y: ag.Out,
    dtype: DType,
    epilogue: Callable[[Any, Any], Any],
    block: tuple[int, int],
) -> None:
    """`implicit_gemm` transposed, for a result with its channels first and sums of few terms.

    Packing the pixels then costs less than transposing the sums.
    """
    (groups, *outer, n, m), (bn, bm) = y.shape, block
    for g, *at, i in ag.parallel(range(groups), *[range(size) for size in outer], ag.tiles(m, bm)):
        for j in ag.tiles(n, bn):
            acc = ag.acc((bn, bm), dtype, init=init[g, j, None])
            acc = ag.mma(acc, w[g, ..., j, :], x[g, *at, ..., i])
            y[g, *at, j, i] = epilogue(ag.drain(acc), (g, *at, j, i))


def _swapped(array: Any) -> Any:
    return array.transpose(*range(array.ndim - 2), -1, -2)


def summing_instruction(op: Op, graph: Function, target: Target) -> Instruction | None:
    """The one that adds an 8-bit convolution's products in 16 bits, if its weights suit that."""
    _, x, w, *zeros = op.operands
    if op.result.dtype is not i32 or {x.dtype, w.dtype} - {i8, u8} or 0 in w.shape:
        return None
    if not any(unit.summed for unit in target.instructions) or is_dynamic(*w.shape):
        return None
    weights = known_range(w, graph)
    if not weights.is_point:
        return None
    _, *sizes, depth = w.shape
    first = np.broadcast_to(weights.low, w.shape)[: outliers.COLUMNS]
    zero = known_range(zeros[1], graph) if zeros else Interval.point(0)
    corner = outliers.samples(Interval.point(first.reshape(len(first), -1).T), zero)
    is_joined = is_shallow(depth) and op.attrs["groups"] == op.attrs["dilations"][-1] == 1
    depth *= sizes[-1] if is_joined else 1
    return outliers.summing_instruction(target, corner, depth)


class CpuImplicitGemm(ImplicitGemm):
    summing: Instruction | None = None

    def applies(self, graph: Function) -> bool:
        if is_suited := super().applies(graph):
            self.summing = summing_instruction(self.op, graph, self.target)
        return is_suited

    def cost(self) -> float:
        return super().cost() / (_GAIN_OF_SUMMING if self.summing else 1)

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        """The image takes the instruction's type here, so that no window of it needs a copy."""
        op, (init, x, w), zeros = self.op, operands[:3], operands[3:]
        attrs, is_picked = once_padded(op), _picks_pixels(op)
        if is_picked:
            steps = (slice(None, None, step) for step in attrs["strides"])
            with Trace(builder).active():
                x = Tile(x)[:, *steps].read()
            attrs["strides"] = (1,) * len(attrs["strides"])
        taken = u8 if self.summing else image_type(self.target, x.type, w.type, op.result.dtype)
        if {x.dtype, taken} == {i8, u8}:
            x, zeros = flip_sign(builder, x, zeros)
        elif x.dtype.is_integer:
            x = builder.cast(x, taken)
        if has_padding(op) or not is_pointwise(op):
            x, w = (builder.cast(v, taken) if v.dtype.is_float else v for v in (x, w))
            shape = padded_shape(x.shape, ((0, 0), *op.attrs["padding"], (0, 0)))
            is_dense = not _can_read_nchw(self.target, Type("tile", x.dtype, shape), w.type)
            if has_padding(op) or (is_dense and is_scattered(x)):
                x = pad_image(builder, op, x, zeros, is_dense)
        else:
            # Only where the weights are the columns can they be summed in 16 bits.
            is_dense = self.summing is not None or _has_few_pixels(op, self.target)
            if is_picked or (is_dense and is_scattered(x)):
                x = pad_image(builder, op, x, zeros, is_dense)
        return (init, x, w, *zeros), attrs

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        emit = partial(super().emit, call, with_dense_filters(self.op, operands))
        if not is_pointwise(self.op):
            turned_last(result, emit)
        elif is_scattered(operands.a.read()):
            emit(result)  # The weights are the rows of its product, so nothing is transposed.
        else:
            turned_last(result, emit, always=_has_few_pixels(self.op, self.target))

    def by_lines(self, call: Call, stacks: Operands, result: Result, idle: tuple[int, int]) -> None:
        (init, a, b, zeros), y, dtype = stacks, result.y, self.op.result.dtype
        if not is_scattered(y.read()) or is_dynamic(*y.shape[-3:]):
            super().by_lines(call, stacks, result, idle)
            return
        # What waits to be transposed, or to meet all the filters, had better do so in L1.
        instruction = likely_instruction(self.target, *(x.read().type for x in (a, b)))
        width, room = instruction.block[1], self.target.processor.l1_bytes // (2 * dtype.itemsize)
        terms, pixels = prod(b.shape[1:-1]), y.shape[-2]
        is_short = dtype.is_float and 0 < terms <= _FEW_TERMS and not any(idle)
        if is_short and pixels >= 4 * width and y.window.strided()[1][-2] == 1:
            block = instruction.block[0], even_block(pixels, width, room // terms)
            a, b, result = _swapped(a), _swapped(b), result.arranged(_swapped)
            call(pixels_as_columns, b, a, init, result.y, dtype, result.epilogue, block)
            return
        lines, bm, _ = self.block(a, b, y.shape)
        cut = lines, even_block(bm, instruction.block[0], room // width), width
        call(implicit_gemm, a, b, init, zeros, y, dtype, result.epilogue, cut, idle)

    def block(self, a: Any, b: Any, result: Shape) -> tuple[int, int, int]:
        """The output rows, the pixels of each row and the output channels of one task."""
        target, threads, (*outer, n) = self.target, self.threads, result
        out_rows, m = map(typical, outer[-2:])
        instruction = likely_instruction(target, *(Type("tile", x.dtype, x.shape) for x in (a, b)))
        terms, width = max(prod(b.shape[1:-1]), 1), panel_width(instruction, m)
        most = target.processor.l2_bytes // (2 * terms * instruction.b.itemsize)
        bn = even_block(n, width, most if width == instruction.block[1] else width)
        if is_dynamic(*outer[-2:]):
            # Tasks of a fixed cost suit an image of any size.
            worthwhile = (
                CYCLES_WORTH_THREADS * instruction.products_per_cycle / (m * terms * bn or 1)
            )
            return max(1, int(worthwhile)), _MOST_PIXELS, bn
        if threads == 1:
            bm = m if m <= _MOST_PIXELS else even_block(m, instruction.block[0], _MOST_PIXELS)
            return out_rows, bm, bn
        wanted = ceil_div(threads * TASKS_PER_THREAD, fewest(outer[:-2]) * ceil_div(n, bn))
        bm = even_block(m, instruction.block[0], min(m * out_rows // wanted, _MOST_PIXELS))
        # Short tasks balance the load, since a thread that finishes early takes more of them.
        worthwhile = CYCLES_WORTH_THREADS * instruction.products_per_cycle / (m * terms * bn)
        task_rows = max(1, min(out_rows // wanted, int(worthwhile)))
        return task_rows, bm if out_rows < wanted or m > _MOST_PIXELS else m, bn

    def idle_rows(self) -> tuple[int, int]:
        """How many filter rows meet only padding, and are skipped, in the first output row and in
        the last. This must be the same on every CPU, since adding 0 can turn -0 into +0."""
        op = self.op
        if is_dynamic(op.result.shape[1], *op.attrs["padded"][0]):
            return 0, 0
        height, filter_rows, out_rows = (value.shape[1] for value in (*op.operands[1:3], op.result))
        stride, dilation = op.attrs["strides"][0], op.attrs["dilations"][0]
        before, after = op.attrs["padded"][0]
        unused = height - (out_rows - 1) * stride - (filter_rows - 1) * dilation - 1
        skipped = ceil_div(before, dilation), max(0, ceil_div(after - unused, dilation))
        least = _LEAST_SKIPPED / (2 if op.result.dtype.is_float else 1)
        is_worthwhile = sum(skipped) >= least * out_rows * filter_rows
        is_possible = out_rows > 2 and 2 * max(skipped) < filter_rows
        return skipped if is_worthwhile and is_possible else (0, 0)
