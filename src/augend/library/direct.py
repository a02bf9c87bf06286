"""A convolution as products of pixels and filters, read through sliding windows."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from augend.ir.builder import Builder, Values
from augend.ir.core import Op, Type, Value
from augend.ir.expressions import constant_of
from augend.ir.meanings import is_depthwise
from augend.ir.window import Shape, padded_shape
from augend.lang import kernels as ag
from augend.lang.arithmetic import cast
from augend.lang.sums import is_constant
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tile
from augend.library import by_taps, kernels
from augend.library.buffers import is_scattered
from augend.library.operands import Call, Machine, Operands, multiply
from augend.library.results import Result
from augend.numerics.dtypes import DType, i8, i32, u8
from augend.targets import blocking

_DEEP, _LEAST_SKIPPED = 32, 0.02


@ag.kernel
def by_lines(
    a: ag.Tensor,
    b: ag.Tensor,
    init: ag.Tensor,
    zeros: tuple[ag.Tensor, ...],
    y: ag.Out,
    dtype: DType,
    epilogue: Callable[[Any, Any], Any],
    block: tuple[int, int, int],
    idle: tuple[int, int],
) -> None:
    """For each group and line of pixels, `a` has a stack of matrices that meets that of `b`.

    The first line leaves out so many `idle` layers at the start, and the last at the end.
    """
    (groups, *outer, lines, m, n), (bl, bm, bn) = y.shape, block
    for g, j, *at, run, i in ag.parallel(
        range(groups),
        ag.tiles(n, bn),
        *[range(size) for size in outer],
        range(-(-lines // bl)),
        ag.tiles(m, bm),
    ):
        zero_points = (zeros[0], zeros[1][g, j]) if zeros else None
        for line in range(run * bl, min((run + 1) * bl, lines)) if bl > 1 else (run,):
            left, right = a[g, *at, line, ..., i, :], b[g, ..., j]
            if any(idle):
                layers = slice(
                    int(idle[0] * (line == 0)), len(right) - int(idle[1] * (line == lines - 1))
                )
                left, right = left[layers], right[layers]
            acc = ag.mma(
                ag.acc((bm, bn), dtype, init=init[g, j]), left, right, zero_points=zero_points
            )
            y[g, *at, line, i, j] = epilogue(ag.drain(acc), (g, *at, line, i, j))


@ag.kernel
def depthwise(
    x: ag.Tensor,
    w: ag.Tensor,
    init: ag.Tensor,
    y: ag.Out,
    closed: Callable[[Any], Any],
    epilogue: Callable[[Any, Any], Any],
) -> None:
    """The first axes of `x` and `w` are the filter's. Channels stay side by side in a vector."""
    taps = tuple(range(x.ndim - y.ndim))

    def part(where: Any) -> None:
        total = ag.sum(x[*[slice(None)] * len(taps), *where] * w, axis=taps)
        y[where] = epilogue(closed(total if init is None else total + init), where)

    kernels.in_parts(y.shape, prod(x.shape[: len(taps)]), part)


def _is_pointwise(op: Op) -> bool:
    return prod(op.operands[2].shape[1:-1]) == 1


def _as_taken(builder: Builder, x: Value, zeros: Values, dtype: DType) -> tuple[Value, Values]:
    """The image in the type that the instruction takes, so that no window of it needs a copy."""
    if (x.dtype, dtype) != (i8, u8):
        return builder.cast(x, dtype), zeros

    def raised(value: Value) -> Value:
        if (number := constant_of(value)) is not None:
            return builder.const(number - i8.min, u8, value.shape)
        top_bit = builder.const(-i8.min, u8)
        return builder.emit("map", builder.cast(value, u8, wrap=True), top_bit, fn="xor")

    zero_x, zero_w = zeros or (builder.const(0, i8),) * 2
    return raised(x), (raised(zero_x), zero_w)


def prepared(builder: Builder, op: Op, operands: Values, machine: Machine) -> Value:
    """The same convolution, of an image that is padded and lies as its kernel reads it best."""
    if by_taps.suits(op, machine):
        return by_taps.prepared(builder, op, operands, machine)
    (init, x, w), zeros, padding = operands[:3], operands[3:], op.attrs["padding"]
    widths, is_dense = ((0, 0), *padding, (0, 0)), not is_depthwise(op)
    is_copied = any(map(any, padding))
    if not machine.target.has_lanes and not is_depthwise(op):
        taken = blocking.image_type(machine.target, x.type, w.type, op.result.dtype)
        if x.dtype.is_integer:
            x, zeros = _as_taken(builder, x, zeros, taken)
        if is_copied or not _is_pointwise(op):
            x, w = (builder.cast(v, taken) if v.dtype.is_float else v for v in (x, w))
            padded = Type("tile", x.dtype, padded_shape(x.shape, widths))
            is_dense = not blocking.reads_planes(machine.target, padded, w.type)
            is_copied |= is_dense and is_scattered(x)
    if is_copied:
        fill = builder.cast(zeros[0], x.dtype) if zeros else builder.const(0, x.dtype)
        x = builder.emit("pad", x, fill, widths=widths, dense=is_dense)
    attrs = {**op.attrs, "padding": ((0, 0),) * len(padding), "padded": padding}
    return builder.emit("conv", init, x, w, *zeros, **attrs)


def _slid(x: Any, sizes: Shape, strides: Shape, dilations: Shape) -> Any:
    """Its axes are the image, the places, the taps, and those of `x` after the sliding ones."""
    rank, rest = len(sizes), x.ndim - len(sizes) - 1
    seen = ag.windows(x, *((1, *given, *[1] * rest) for given in (sizes, strides, dilations)))
    seen = seen[..., 0, *[slice(None)] * rank, *[0] * rest]
    return seen.transpose(*range(rank + 1), *range(x.ndim, seen.ndim), *range(rank + 1, x.ndim))


def convolve(call: Call, machine: Machine, op: Op, operands: Operands, result: Result) -> None:
    if result.y.size == 0:
        return
    if is_depthwise(op):
        _depthwise(call, op, operands, result)
    elif by_taps.suits(op, machine):
        by_taps.convolve(call, machine, op, operands, result)
    elif not (_is_pointwise(op) and _as_matmul(call, op, operands, result)):
        _by_lines(call, machine, op, operands, result)


def _as_matmul(call: Call, op: Op, operands: Operands, result: Result) -> bool:
    """Where an image's pixels are evenly spaced, they are the rows of one matrix."""
    (init, x, w, zeros), (images, *places, channels) = operands, result.y.shape
    if op.attrs["groups"] > 1 or not isinstance(x, ag.Tensor) or 0 in x.shape:
        return False
    pixels = x[:, *(slice(None, None, step) for step in op.attrs["strides"])]
    for rows in ((images * prod(places),), (images, prod(places))):
        if result.can_reshape((*rows, channels)) and pixels.window.reshape((*rows, x.shape[-1])):
            break
    else:
        return False
    a, b = pixels.reshape(*rows, -1), w[:, *[0] * len(places)].T
    result = result.arranged(lambda array: array.reshape(*rows, channels))
    if result.y.window.strided()[1][-1] <= 1:
        multiply(call, Operands(init, a, b, zeros), result)
        return True

    # Channels come first in the result, so they are the rows.
    def flipped(array: Symbolic) -> Any:
        array = array[(None,) * (2 - array.ndim)] if array.ndim else array
        return array.transpose(*range(array.ndim - 2), -1, -2) if array.ndim else array

    swapped = Operands(flipped(init), flipped(b), flipped(a), [*map(flipped, zeros[::-1])])
    multiply(call, swapped, result.arranged(flipped))
    return True


def _stacks(op: Op, x: Any, w: Any) -> tuple[Any, Any]:
    """The image by place, tap and channel, and the filter by tap, channel and output channel."""
    (channels, *sizes, depth), strides, dilations = (
        w.shape,
        op.attrs["strides"],
        op.attrs["dilations"],
    )
    b, rows = w.transpose(*range(1, w.ndim), 0), (*x.shape[:-2], x.shape[-2] * depth)
    runs_on = op.attrs["groups"] == dilations[-1] == 1 < sizes[-1] and depth
    # Deep filters that lie otherwise gain too little to be worth rearranging.
    is_lying = isinstance(w, ag.Tensor) and w.window.reshape(
        (channels, *sizes[:-1], sizes[-1] * depth)
    )
    runs_on = runs_on and (is_lying or depth < _DEEP or depth % 4)
    if not (runs_on and isinstance(x, ag.Tensor) and x.window.reshape(rows)):
        return _slid(x, tuple(sizes), strides, dilations), b
    # The taps along the last axis and their channels are one run in memory.
    runs, steps = ((*given[:-1], given[-1] * depth) for given in (sizes, strides))
    return _slid(x.reshape(rows), runs, steps, dilations), b.reshape(*runs, channels)


def _idle_rows(op: Op) -> tuple[int, int]:
    """The filter's rows that meet only padding in the first line and in the last, if that is worth
    their code. It is the same on every CPU, since adding a zero can change a zero's sign."""
    height, rows, lines = (value.shape[1] for value in (*op.operands[1:3], op.result))
    stride, dilation, (before, after) = (op.attrs[k][0] for k in ("strides", "dilations", "padded"))
    unused = height - (lines - 1) * stride - (rows - 1) * dilation - 1
    idle = -(-before // dilation), max(0, -(-(after - unused) // dilation))
    least = _LEAST_SKIPPED / (2 if op.result.dtype.is_float else 1)
    is_worthwhile = sum(idle) >= least * lines * rows and lines > 2 and 2 * max(idle) < rows
    return idle if is_worthwhile else (0, 0)


def _by_lines(call: Call, machine: Machine, op: Op, operands: Operands, result: Result) -> None:
    (init, x, w, zeros), groups = operands, op.attrs["groups"]
    _, *places, channels = result.y.shape
    rank = len(places)
    along = 1 + max(reversed(range(rank)), key=lambda axis: min(places[axis], blocking.LONG_LINE))

    def by_group(array: Any) -> Any:
        split = array.reshape(*array.shape[:-1], groups, array.shape[-1] // groups)
        return split.transpose(-2, *range(array.ndim - 1), -1)

    def by_line(array: Any) -> Any:
        others = (axis for axis in range(array.ndim - 1) if axis != along)
        return by_group(array.transpose(*others, along, -1))

    seen, filters = _stacks(op, x, w)
    a, b, result = by_line(seen), by_group(filters), result.arranged(by_line)
    init, *columns = (by_group(array.broadcast((channels,))) for array in (init, *zeros[1:]))
    if machine.target.has_lanes:
        block = (1, *ag.block_shape(a[(0,) * (rank + 1)], b[0])[:2])
    else:
        left, right = (Type("tile", array.dtype, array.shape) for array in (a, b))
        block = blocking.line_block(machine.target, machine.threads, left, right, result.y.shape)
    zeros = (*zeros[:1], *columns)
    idle = _idle_rows(op) if along == rank == 2 and not machine.target.has_lanes else (0, 0)
    call(by_lines, a, b, init, zeros, result.y, op.result.dtype, result.epilogue, block, idle)


def _depthwise(call: Call, op: Op, operands: Operands, result: Result) -> None:
    (init, x, w, zeros), dtype, groups = operands, op.result.dtype, op.attrs["groups"]
    (channels, *sizes, _), rank = w.shape, x.ndim - 2
    split = (groups, channels // groups)
    seen = _slid(x, tuple(sizes), op.attrs["strides"], op.attrs["dilations"])
    seen = seen.transpose(*range(rank + 1, 2 * rank + 1), *range(rank + 1), -1)[..., None]
    wide = dtype if dtype.is_float or max(x.dtype.bits, w.dtype.bits) > 8 else i32
    seen, filters = cast(seen, wide), cast(w[..., 0].transpose(*range(1, rank + 1), 0), wide)
    start = init.broadcast((channels,)) if dtype.is_integer else None
    filters = filters - zeros[1] if zeros else filters
    if zeros and is_constant(filters):
        # Its zero point then costs nothing for each pixel.
        start = start - ag.sum(filters, axis=tuple(range(rank))) * zeros[0]
    elif zeros:
        seen = seen - zeros[0]
    filters = filters.reshape(*sizes, *[1] * (rank + 1), *split)

    def closed(total: Symbolic) -> Tile:
        marks = {"name": op.attrs["name"], "what": "a sum of products"} if dtype.is_integer else {}
        return Tile(current().builder.emit("cast", total.read(), dtype=dtype, **marks))

    result = result.arranged(lambda array: array.reshape(*array.shape[:-1], *split))
    start = None if start is None else start.reshape(split)
    call(depthwise, seen, filters, start, result.y, closed, result.epilogue)
