"""Implicit GEMM over bands: each task pads the lines of the image that it needs, and only those.

A band's lines lie end to end, so each tap sees the same run of pixels at another offset, and the
band is fetched once for all taps and output channels. The sums that fall between two lines are
computed with the rest, and then dropped. A stride deals the pixels out to *phases*, in each of
which the filter moves by one.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from augend.ir import Shape
from augend.kernels import basic
from augend.kernels.conv.images import im2col, lies_as
from augend.lang import kernels as ag
from augend.lang.sums import unfilled
from augend.numerics.dtypes import DType
from augend.numerics.integers import ceil_div

_SMALL_BAND, _FEW_COLUMNS = 1024, 8
"""A band of fewer pixels, or with more columns of padding, is quicker to fill whole."""


class Sweep(NamedTuple):
    """How a filter moves along one axis of a band. `before` is the image's padding."""

    taps: int
    stride: int
    dilation: int
    before: int
    period: int
    """Pixels so far apart are in one phase. It is the stride, or 1 if operands may have gaps."""

    @property
    def step(self) -> int:
        return self.stride // self.period

    @property
    def phases(self) -> int:
        return 1 + max(tap * self.dilation % self.period for tap in range(self.taps))

    def reach(self, outputs: int) -> int:
        """The places of one phase that so many outputs need, in whole steps."""
        return outputs + (self.taps - 1) * self.dilation // self.stride


class Band(NamedTuple):
    down: Sweep
    across: Sweep
    has_channels_first: bool
    real_width: int = 0
    """If not 0, the image's width, and the terms of pixels beside the image must be left out."""


class Tasks(NamedTuple):
    """A task makes `rows` lines of `share` output channels, in blocks of `lines` by `pixels` by
    `channels`. Only a block of one line has fewer pixels than a line."""

    rows: int
    share: int
    lines: int
    pixels: int
    channels: int
    pitch: int
    """The output pixels from one line of a band to the next."""
    terms: int
    """Those of one tap that a product takes."""
    weights_are_left: bool
    gathers: bool
    """Whether the lines come and go in one move, since a move is slow to start."""
    pads_first: int = 0
    """If not 0, a stage before pads whole images, so many lines in each of its tasks."""


def _matrices(stack: Shape, pixels: int, channels: int, dtype: DType, is_turned: bool) -> Any:
    """Scratch matrices of pixels by channels, which are stored transposed if `is_turned`."""
    if not is_turned:
        return unfilled((*stack, pixels, channels), dtype)
    return unfilled((*stack, channels, pixels), dtype).transpose(*range(len(stack)), -1, -2)


def _put(place: Any, tile: Any, is_turned: bool) -> None:
    """Stores pixels by channels. A vector unit takes rows, so they should be the stored rows."""
    if is_turned:
        place, tile = place.T, tile.T if getattr(tile, "ndim", 0) else tile
    ag.store(place, tile)


def _inside(sweep: Sweep, phase: int, extent: int, places: int) -> tuple[slice, slice]:
    """The places of a phase that have real pixels, and those pixels."""
    first = max(ceil_div(sweep.before - phase, sweep.period), 0)
    stop = max(min(ceil_div(extent + sweep.before - phase, sweep.period), places), first)
    start = first * sweep.period + phase - sweep.before
    return slice(first, stop), slice(start, start + (stop - first) * sweep.period, sweep.period)


def _phases(stack: Shape, lines: int, pitch: int, like: Any, band: Band) -> Any:
    stack = (*stack, band.down.phases, band.across.phases)
    return _matrices(stack, lines * pitch, like.shape[-1], like.dtype, band.has_channels_first)


@basic.helper
def _pad(phases: Any, x: Any, fill: Any, top: int, pitch: int, band: Band, gathers: bool) -> None:
    """Fills the phases of a band, each of pixels by channels, with the lines of `x` from `top`."""
    (height, wide, depth), (down, across, is_turned, _) = x.shape, band
    tall, start = phases.shape[2] // pitch, top * down.stride - down.before
    # Where a column of padding is one quick store, filling the whole band first would be slower.
    fills_borders = gathers and tall * pitch > _SMALL_BAND
    for phase in range(down.phases):
        for side in tuple(range(across.phases)):
            places, _ = _inside(across, side, wide, pitch)
            beside = (*range(min(places.start, pitch)), *range(places.stop, pitch))
            if fills_borders and len(beside) <= _FEW_COLUMNS:
                for at in beside:
                    _put(phases[phase, side, at::pitch], fill, is_turned)
            else:
                _put(phases[phase, side], fill, is_turned)
    if gathers:
        count = min(tall * down.stride, height)
        first = min(max(start, 0), height - count)
        held = _matrices((), count * wide, depth, x.dtype, is_turned)
        _put(held, x.reshape(-1, depth)[first * wide : (first + count) * wide], is_turned)
    for row in range(tall):
        for phase in range(down.phases):
            at = start + row * down.stride + phase
            if 0 <= at < height:
                # The limits change nothing here, but show that the line is inside its array.
                if gathers:
                    place = min(max(at - first, 0), count - 1) * wide
                    line = held[place : place + wide]
                else:
                    line = x[min(max(at, 0), height - 1)]
                for side in tuple(range(across.phases)):
                    places, pixels = _inside(across, side, wide, pitch)
                    padded = phases[phase, side, row * pitch : (row + 1) * pitch]
                    _put(padded[places], line[pixels], is_turned)
            elif fills_borders:
                for side in range(across.phases):
                    _put(phases[phase, side, row * pitch : (row + 1) * pitch], fill, is_turned)


@basic.helper
def _padded_images(x: Any, fill: Any, height: int, band: Band, tasks: Tasks) -> Any:
    """The phases of whole images, whose outputs have that `height`."""
    tall, pitch, lines = band.down.reach(height), tasks.pitch * band.across.step, tasks.pads_first
    phases = _phases(x.shape[:2], tall, pitch, x, band)
    for g, image, rows in ag.parallel(range(len(x)), range(x.shape[1]), ag.tiles(tall, lines)):
        part = phases[g, image, :, :, rows.start * pitch : rows.stop * pitch]
        _pad(part, x[g, image], fill, rows.start, pitch, band, False)
    return phases


@basic.helper
def _added(acc: Any, pixels: Any, weights: Any, zeros: Any, flips: bool) -> Any:
    if not flips:
        return ag.mma(acc, pixels, weights, zero_points=zeros)
    order = *range(pixels.ndim - 2), -1, -2
    zero_points = (zeros[1][:, None], zeros[0]) if zeros else None
    return ag.mma(acc, weights.transpose(order), pixels.transpose(order), zero_points=zero_points)


@basic.helper
def _with_column(
    acc: Any, phases: Any, w: Any, zeros: Any, run: slice, x: int, band: Band, tasks: Tasks
) -> Any:
    """Adds the products of a `run` of pixels with `w`, a column of the filter that is at `x`.

    Filter rows come innermost, since it is they that can share a staged copy of the pixels.
    """
    (down, across, *_), flips = band, tasks.weights_are_left
    pitch = tasks.pitch * across.step

    def seen(y: int, rows: int) -> Any:
        """What so many filter rows see from a place in the filter."""
        pixels = phases[y % down.period, x % across.period]
        taps = im2col(pixels[None], (rows,), (1,), (down.dilation * pitch,))[0]
        start = y // down.period * pitch + x // across.period
        return taps[run.start + start : run.stop + start : run.step].transpose(1, 0, 2)

    for terms in ag.tiles(w.shape[1], tasks.terms):
        if down.period == 1:
            acc = _added(acc, seen(0, down.taps)[..., terms], w[:, terms], zeros, flips)
            continue
        for row in range(down.taps):
            pixels = seen(row * down.dilation, 1)[0, :, terms]
            acc = _added(acc, pixels, w[row, terms], zeros, flips)
    return acc


@basic.helper
def _real_sums(parts: Any, i: slice, width: int, band: Band, tasks: Tasks) -> Any:
    """Adds up the sums of the filter's columns, but for those that met padding.

    They are for pixels `i` of each line of a block, and a whole line has that `width`.
    """
    across = band.across
    for column in tuple(range(across.taps)):
        shifted = across._replace(
            before=across.before - column * across.dilation, period=across.stride
        )
        real, _ = _inside(shifted, 0, band.real_width, width)
        for start, stop in ((0, real.start), (real.stop, width)):
            first, end = max(start, i.start) - i.start, min(stop, i.stop) - i.start
            for line in range(tasks.lines if bool(first < end) else 0):
                beside = parts[column, line * tasks.pitch + first : line * tasks.pitch + end]
                _put(beside, 0, tasks.weights_are_left)
    return reduce(add, parts)


@ag.kernel
def banded_gemm(
    x: ag.Tensor,
    w: ag.Tensor,
    init: ag.Tensor,
    zeros: tuple[ag.Tensor, ...],
    y: ag.Out,
    dtype: DType,
    epilogue: Callable[[Any, Any], Any],
    size: tuple[int, int],
    band: Band,
    tasks: Tasks,
) -> None:
    """All have the group first and channels last. The images of `y` have that `size`. They may be
    flat, and so may those of `x`, which then need no padding.

    The last band overlaps the one before, so that all are as tall and share their code.
    """
    (groups, images, *_, outputs), (height, width) = y.shape, size
    pitch, step, flips = tasks.pitch, band.across.step, tasks.weights_are_left
    fill, tall = ag.cast(zeros[0], x.dtype) if zeros else 0, band.down.reach(tasks.rows)
    padded = x[:, :, None, None] if x.ndim == 4 else None
    if tasks.pads_first:
        padded = _padded_images(x, fill, height, band, tasks)

    def band_from(g: int, image: int, top: int) -> Any:
        if padded is not None:
            return padded[g, image, :, :, top * pitch * step : (top + tall) * pitch * step]
        phases = _phases((), tall, pitch * step, x, band)
        gathers = tasks.gathers and lies_as(x[g, image], (x.shape[2] * x.shape[3], x.shape[4]))
        _pad(phases, x[g, image], fill, top, pitch * step, band, gathers)
        return phases

    def summed(phases: Any, g: int, j: slice, start: int, count: int, columns: Any) -> Any:
        """By pixel and output channel, the sums over some columns of the filter."""
        first, zero_points = init[g, j], (zeros[0], zeros[1][g, j]) if zeros else None
        shape = (tasks.channels, count) if flips else (count, tasks.channels)
        acc = ag.acc(shape, dtype, init=first[:, None] if flips else first)
        run = slice(start * step, (start + count - 1) * step + 1, step)
        for column in columns:
            weights, at = w[g, :, column, :, j], column * band.across.dilation
            acc = _with_column(acc, phases, weights, zero_points, run, at, band, tasks)
        return ag.drain(acc).T if flips else ag.drain(acc)

    def block(phases: Any, g: int, row: int, i: slice, j: slice) -> Any:
        start, count = row * pitch + i.start, (tasks.lines - 1) * pitch + int(i.stop - i.start)
        if not band.real_width:
            return summed(phases, g, j, start, count, range(band.across.taps))
        parts = _matrices((band.across.taps,), count, j.stop - j.start, dtype, flips)
        for column in range(band.across.taps):
            _put(parts[column], summed(phases, g, j, start, count, (column,)), flips)
        return _real_sums(parts, i, width, band, tasks)

    def store(sums: Any, *where: Any) -> None:
        _put(y[where], epilogue(sums, where), flips)

    shares, bands = ag.tiles(outputs, tasks.share), range(ceil_div(height, tasks.rows))
    for g, share, image, task in ag.parallel(range(groups), shares, range(images), bands):
        own = task * tasks.rows
        top = min(own, height - tasks.rows)
        phases = band_from(g, image, top)
        for part in ag.tiles(share.stop - share.start, tasks.channels):
            j = slice(share.start + part.start, share.start + part.stop)
            if y.ndim == 4:
                held = _matrices((), tasks.rows * width, j.stop - j.start, dtype, flips)
            for row in range(0, tasks.rows, tasks.lines):
                for i in ag.tiles(width, tasks.pixels):
                    sums, wide = block(phases, g, row, i, j), int(i.stop - i.start)
                    for line in range(tasks.lines):
                        real, at = sums[line * pitch : line * pitch + wide], row + line
                        if y.ndim == 4:
                            _put(held[at * width : (at + 1) * width][i], real, flips)
                        elif top + at >= own:
                            store(real, g, image, top + at, i, j)
            if y.ndim == 4 and task < height // tasks.rows:
                store(held, g, image, slice(own * width, (own + tasks.rows) * width), j)
            elif y.ndim == 4:
                store(held[(own - top) * width :], g, image, slice(own * width, None), j)
