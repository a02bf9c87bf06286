"""Winograd's convolution by 3 x 3 filters. F(2 x 2, 3 x 3) takes 4 products for each pixel, and
F(4 x 4, 3 x 3) takes 2.25, where the direct way takes 9."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import gcd, prod, sqrt
from operator import mul
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from augend.analysis.ranges import Hull
from augend.backends.cpu.blocking import TASKS_PER_THREAD, even_block, fewest
from augend.backends.cpu.kernels.convolutions import turned_last
from augend.backends.zero_points import centred
from augend.interp import known_range
from augend.ir import Attrs, Builder, Function, Op, ScalarName, Shape, Type, Values, Window
from augend.ir.ops import terms_of
from augend.ir.rewrite import replace_ops
from augend.ir.sizes import typical
from augend.kernels.blocking import likely_instruction
from augend.kernels.conv.images import once_padded
from augend.kernels.interface import PREFERRED, Call, Kernel, Operands, Result
from augend.lang import kernels as ag
from augend.lang.sums import drain_low_bits, unfilled
from augend.lang.trace import current
from augend.lang.values import Tile
from augend.numerics.dtypes import DType, f32, f64, i8, i16, i32, i64, u8
from augend.numerics.integers import ceil_div, round_up
from augend.numerics.intervals import Interval, product_sum
from augend.targets.record import Target

_FEWEST_CHANNELS, _FEWEST_INTEGER_CHANNELS, _FEWEST_PIXELS = 8, 16, 36
"""With fewer, the transforms cost more than they save."""
_STREAMED_BYTES_PER_CYCLE = 6
"""A network's transformed filters come from memory."""
_MARGIN, _CYCLES_WORTH_THE_CODE = 1.3, 500_000
"""Bytes that need no widening keep their direct convolution, unless the gain is clear and large."""

Matrix: TypeAlias = tuple[tuple[int, ...], ...]


class Transform(NamedTuple):
    """Along one axis: from pixels to terms, from weights to terms, and from sums to results.

    Its factors are whole numbers, so the results come out `gain` times too large.
    """

    image: Matrix
    filters: Matrix
    sums: Matrix
    gain: int
    cycles: tuple[int, int]
    """For one tile, of a vector of the image and of a vector of sums."""

    @property
    def side(self) -> int:
        return len(self.sums)

    @property
    def lost_bits(self) -> int:
        """Of a sum that wraps. An odd gain can be undone, but a power of two shifts bits out."""
        return 2 * ((self.gain & -self.gain).bit_length() - 1)

    @property
    def largest_weight(self) -> int:
        """That leaves the transformed ones in i16. Any pixels of 9 bits stay there too."""
        return i16.max // max(sum(map(abs, row)) for row in self.filters) ** 2


TRANSFORMS = {
    2: Transform(
        ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
        ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
        ((1, 1, 1, 0), (0, 1, -1, -1)),
        gain=2, cycles=(35, 45),
    ),
    4: Transform(
        ((4, 0, -5, 0, 1, 0), (0, -4, -4, 1, 1, 0), (0, 4, -4, -1, 1, 0),
         (0, -2, -1, 2, 1, 0), (0, 2, -1, -2, 1, 0), (0, 4, 0, -5, 0, 1)),
        ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 12)),
        ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 2)),
        gain=24, cycles=(140, 170),
    ),
}  # fmt: skip
"""By the side of a tile of results. Floats take only the first, which loses little accuracy."""


def _step(fn: ScalarName, a: Any, b: Any) -> Tile:
    """Integers keep their type and wrap, since only the low bits of each part count."""
    wrap = a.dtype.is_integer
    return Tile(current().builder.emit("map", a.read(), b.read(), fn=fn, wrap=wrap))


def _times(x: Any, factor: Any) -> Tile:
    return _step("mul", x, ag.cast(factor, x.dtype))


def _combined(factors: Sequence[int], parts: Any) -> Any:
    """The sum of each part times its factor. Those of one magnitude share a multiplication."""
    total = None
    order = sorted((n for n, factor in enumerate(factors) if factor), key=lambda n: factors[n] < 0)
    for size in dict.fromkeys(abs(factors[n]) for n in order):
        first, *others = (n for n in order if abs(factors[n]) == size)
        term = parts[first]
        for n in others:
            term = _step("add" if factors[n] == factors[first] else "sub", term, parts[n])
        term = term if size == 1 else _times(term, size)
        fn: ScalarName = "add" if factors[first] > 0 else "sub"
        total = term if total is None else _step(fn, total, term)
    return total


def _transform(matrix: Matrix, source: Any, out: Any) -> None:
    """Along the first axis of both."""
    for n, factors in enumerate(matrix):
        ag.store(out[n], _combined(factors, source))


def _filter_term(transform: Transform, term: Any, weights: Any) -> Any:
    """One term of three weights. Which one is a loop's index, and only floats lose their gain."""
    a, b, c = (
        _times(weights[n], sum((term == k) * factor for k, factor in enumerate(column) if factor))
        for n, column in enumerate(zip(*transform.filters, strict=True))
    )
    total = _step("add", _step("add", a, b), c)
    return total * (1 / transform.gain) if total.dtype.is_float else total


@ag.kernel
def winograd(
    x: ag.Tensor,
    w: ag.Tensor,
    y: ag.Out,
    transform: Transform,
    total: DType,
    epilogue: Callable[[Any, Any], Any],
    block: tuple[int, int, int],
) -> None:
    """`x` is padded to whole tiles. `w` is by tap, input channel and output channel."""
    (images, height, width, channels), depth, dtype = y.shape, x.shape[-1], x.dtype
    side, span, (band, share, bn) = transform.side, transform.side + 2, block
    down, across = ceil_div(height, side), ceil_div(width, side)
    patches = ag.windows(x, (1, span, 1, 1), (1, side, 1, 1))[..., 0, :, 0, 0]
    patches = patches.transpose(0, 1, 4, 2, 3)
    for n, i, part in ag.parallel(range(images), ag.tiles(down, band), range(channels // share)):
        rows = len(patches[n, i])
        terms = unfilled((span, span, rows, across, depth), dtype)
        for row in range(rows):
            half = unfilled(patches.shape[2:], dtype)
            _transform(transform.image, patches[n, i][row], half)
            pixels = ag.windows(half, (1, span, 1), (1, side, 1))[..., 0, :, 0]
            by_column = terms[:, :, row].transpose(1, 0, 2, 3)
            _transform(transform.image, pixels.transpose(3, 0, 1, 2), by_column)
        for panel in ag.tiles(share, bn):
            j = slice(part * share + panel.start, part * share + panel.stop)
            count = w[..., j].shape[-1]
            sums = unfilled((span, span, rows * across, count), total)
            for p in range(span):
                for q in range(span):
                    columns = [_filter_term(transform, p, w[:, t, :, j]) for t in (0, 1, 2)]
                    acc = ag.acc((rows * across, count), total)
                    left = terms[p, q].reshape(rows * across, depth)
                    acc = ag.mma(acc, left, _filter_term(transform, q, columns))
                    sums[p, q] = drain_low_bits(acc)
            image = unfilled((rows, side, across, side, count), total)
            for row in range(rows):
                half = unfilled((side, span, across, count), total)
                by_row = sums.reshape(span, span, rows, across, count)[:, :, row]
                _transform(transform.sums, by_row, half)
                by_column = image[row].transpose(2, 0, 1, 3)
                _transform(transform.sums, half.transpose(1, 0, 2, 3), by_column)
            where = n, slice(side * i.start, side * i.stop), slice(None), j
            y[where] = epilogue(image.reshape(side * rows, side * across, count), where)


def _divisor_near(extent: int, unit: int, wanted: int) -> int | None:
    """A multiple of `unit` within a factor of two. Blocks of one size share their code."""
    sizes = (n for n in range(unit, 2 * wanted + 1, unit) if extent % n == 0 and 2 * n >= wanted)
    return min(sizes, key=lambda n: max(n / wanted, wanted / n), default=None)


def _block(
    target: Target, threads: int, image: Type, sums: Type, side: int
) -> tuple[int, int, int]:
    """A task's rows of tiles and its channels, and the channels that it takes at a time."""
    height, width, channels = map(typical, sums.shape[1:])
    depth, item, terms = image.shape[-1], image.dtype.itemsize, (side + 2) ** 2
    down, across, cache = ceil_div(height, side), ceil_div(width, side), target.processor.l2_bytes
    # Filters that come from beyond L2 need enough tiles to hide the wait.
    is_resident = terms * depth * channels * item <= cache // 2
    tiles = max(cache // (8 * terms * depth * item), 24 if is_resident else 48)
    wanted = min(ceil_div(tiles, across), down)
    band = _divisor_near(down, 1, wanted) or even_block(down, 1, wanted)
    tasks = fewest(sums.shape[:1]) * ceil_div(down, band)
    unit = likely_instruction(target, image, image).block[1]
    # Threads that share a band each transform it, so they do so only if some would be idle.
    parts = threads // gcd(tasks, threads) if tasks < TASKS_PER_THREAD * threads else 1
    while parts > 1 and channels % (parts * unit):
        parts -= 1
    share = channels // parts
    wanted = min(max(cache // (4 * terms * band * across * sums.dtype.itemsize), unit), share)
    return band, share, _divisor_near(share, unit, wanted) or even_block(share, unit, wanted)


def _has_the_shape(op: Op, fewest_channels: int) -> bool:
    outputs, *sizes, inputs = op.operands[2].shape
    is_plain = op.attrs["strides"] == op.attrs["dilations"] == (1, 1) and op.attrs["groups"] == 1
    is_worthwhile = min(inputs, outputs) >= fewest_channels and 0 not in op.result.shape
    return bool(sizes == [3, 3] and is_plain and is_worthwhile)


def _is_float_candidate(op: Op) -> bool:
    is_float = op.name == "conv" and op.result.dtype in (f32, f64) and "algorithm" not in op.attrs
    return is_float and _has_the_shape(op, _FEWEST_CHANNELS)


class _Bytes(NamedTuple):
    """What the weights of an 8-bit convolution prove."""

    limits: Hull
    """Of the results."""
    largest_sum: int
    largest_weight: int
    """Both are magnitudes. The sum lacks its initial value, and the weight its zero point."""

    def are_exact_in(self, transform: Transform) -> bool:
        fits = self.largest_sum << transform.lost_bits <= i32.max
        return fits and self.largest_weight <= transform.largest_weight


def _as_bytes(op: Op, graph: Function) -> _Bytes | None:
    init, x, w, *zeros = op.operands
    start, filters, *given = (known_range(value, graph) for value in (init, w, *zeros))
    zero_x, zero_w = given or [Interval.point(0)] * 2
    are_bytes = x.dtype.holds(*zero_x.hull()) and w.dtype.holds(*zero_w.hull())
    if not (filters.is_point and zero_w.is_point and are_bytes):
        return None
    columns = filters.each(lambda g: np.broadcast_to(g, w.shape).reshape(w.shape[0], -1).T)
    columns = columns if zero_w.magnitude() == 0 else columns - zero_w
    sums = product_sum(Interval.of(x.dtype) - zero_x, columns, terms_of(op))
    limits = (sums + start).hull()
    return _Bytes(limits, sums.magnitude(), columns.magnitude()) if i32.holds(*limits) else None


def _integer_cycles(op: Op, target: Target, transform: Transform) -> float:
    """An estimate, to compare with that of a direct convolution."""
    _, x, w, *_ = op.operands
    images, height, width, channels = map(typical, op.result.shape)
    tiles = images * ceil_div(height, transform.side) * ceil_div(width, transform.side)
    depth, words = w.shape[-1], Type("tile", i16, w.shape)
    instruction, size = likely_instruction(target, words, words), target.processor.vector_bytes
    weights = (transform.side + 2) ** 2 * depth * channels
    per_weight = max(
        tiles / instruction.products_per_cycle, i16.itemsize / _STREAMED_BYTES_PER_CYCLE
    )
    vectors = depth * i16.itemsize / size, channels * i32.itemsize / size
    cycles = weights * per_weight + tiles * sum(map(mul, transform.cycles, vectors))
    is_widened = likely_instruction(target, x.type, w.type).a is i16
    return float(cycles if is_widened else cycles * _MARGIN + _CYCLES_WORTH_THE_CODE)


def _burden(cycles: float, filters: Shape, transform: Transform) -> float:
    """A larger tile must be worth its larger filters, which take memory and time to load."""
    size = (transform.side + 2) ** 2 * filters[0] * filters[-1] * i16.itemsize
    return (cycles + size / _STREAMED_BYTES_PER_CYCLE) * sqrt(transform.side)


class Winograd(Kernel):
    name, computes = "winograd", "conv"
    transform, cycles = TRANSFORMS[2], PREFERRED
    limits: Hull | None = None
    """Of the sums of an integer convolution. `applies` finds them, and the best transform."""

    def applies(self, graph: Function) -> bool:
        """Floats come here on request, and bytes if a transform is both exact and quicker."""
        op, (_, x, w, *_) = self.op, self.op.operands
        if op.result.dtype is not i32 or {x.dtype, w.dtype} - {i8, u8}:
            return "winograd" in op.attrs
        is_small = typical(prod(op.result.shape[:-1])) < _FEWEST_PIXELS
        if is_small or not _has_the_shape(op, _FEWEST_INTEGER_CHANNELS):
            return False
        words = Type("tile", i16, w.shape)
        if likely_instruction(self.target, words, words).overflow != "wraps":
            return False
        costs = {each: _integer_cycles(op, self.target, each) for each in TRANSFORMS.values()}
        direct = super().cost()
        quicker = [each for each in costs if costs[each] < direct]
        proved = _as_bytes(op, graph) if quicker else None
        if not proved or not (exact := [*filter(proved.are_exact_in, quicker)]):
            return False
        self.transform = min(exact, key=lambda each: _burden(costs[each], w.shape, each))
        self.cycles, self.limits = costs[self.transform], proved.limits
        return True

    def cost(self) -> float:
        return self.cycles

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        """The image is padded to whole tiles, in the type of the terms and with no zero point."""
        op, (init, x, w, *zeros), padding = self.op, operands, self.op.attrs["padding"]
        dtype, side = i16 if self.limits else op.result.dtype, self.transform.side
        if self.limits:
            # A wide bias need not fit by itself, as long as the total does.
            init = builder.cast(init, i32, wrap=init.dtype is i64)
        if zeros:
            zero_w = builder.view(zeros[1], Window.whole((prod(zeros[1].shape), 1, 1, 1)))
            x = centred(builder, x, zeros[0], dtype, wrap=True)
            w = centred(builder, w, zero_w, dtype, wrap=True)
        images, *sizes, _ = op.result.shape
        widths = [
            (before, after + round_up(n, side) - n)
            for (before, after), n in zip(padding, sizes, strict=True)
        ]
        fill, widths = builder.const(0, dtype), [(0, 0), *widths, (0, 0)]
        whole = builder.emit("pad", builder.cast(x, dtype), fill, widths=tuple(widths), dense=True)
        # The op must keep its result's shape, so it sees the image without the overhang.
        seen = (images, sizes[0] + 2, sizes[1] + 2, whole.shape[-1])
        x = builder.view(whole, Window.block(whole.shape, [0] * 4, seen))
        attrs: Attrs = {"limits": self.limits, "tile_side": side}
        return (init, x, builder.cast(w, dtype)), once_padded(op) | attrs

    def emit(self, call: Call, operands: Operands, result: Result) -> None:
        turned_last(result, partial(self._emit, call, operands))

    def _emit(self, call: Call, operands: Operands, result: Result) -> None:
        assert isinstance(operands.a, ag.Tensor)
        op, x, w = self.op, ag.Tensor(operands.a.buffer), operands.b.transpose(1, 2, 3, 0)
        terms, init = Type("tile", x.dtype, x.shape), operands.init.broadcast(result.y.shape[-1:])
        transform = TRANSFORMS[op.attrs["tile_side"]]
        odd_gain = transform.gain**2 >> transform.lost_bits

        def without_gain(sums: Any, where: Any) -> Tile:
            """The limits change no value. They tell the proof what the transforms have hidden."""
            if odd_gain > 1:
                sums = _times(sums, pow(odd_gain, -1, 1 << 32))
            exact = _step("add", sums >> transform.lost_bits, init[where[-1]])
            known = current().builder.cast(exact.read(), i64, limits=op.attrs["limits"])
            return result.epilogue(result.closed(Tile(known)), where)

        epilogue = without_gain if "limits" in op.attrs else result.epilogue
        block = _block(self.target, self.threads, terms, op.result.type, transform.side)
        call(winograd, x, w, result.y, transform, op.result.dtype, epilogue, block)


def allow_winograd(function: Function) -> Function:
    """Marks the float convolutions that take this kernel, which changes their rounding."""
    return replace_ops(function, _is_float_candidate, lambda old, op: old.copy(op, winograd=True))
