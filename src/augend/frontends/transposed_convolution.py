"""Convolves an image whose pixels are spread apart, without multiplying what lies between them.

If the pixels are `pitch` apart, a result's place modulo the pitch is its phase, and decides which
taps meet pixels. So each phase is a plain convolution with those taps, and the results interleave.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from math import gcd, prod
from typing import Any, NamedTuple

from augend.frontends.data_movement import (
    Sliding,
    check_padded,
    real_places,
    reversed_along,
    spread_inside,
    spread_shape,
)
from augend.frontends.importing import filled
from augend.ir import Shape
from augend.ir.expressions import tree
from augend.ir.requirements import at_most
from augend.lang.arithmetic import cast
from augend.lang.arranging import concatenate, windows
from augend.lang.values import Symbolic
from augend.numerics.integers import ceil_div

Convolve = Callable[..., Any]
"""Takes a `Sliding`, the image, the filters, the bias, and `real` as `lang.convolution` has it."""
_MOST_PARTS = 256
"""More convolutions than this take longer to compile than the gaps take to multiply."""


class _Phases(NamedTuple):
    """Neighbouring phases along one axis, whose taps meet the same pixels."""

    width: int
    first_tap: int = 0
    taps: int = 0


def _phases(size: int, gap: int, pitch: int, merges: bool) -> list[_Phases]:
    """All of them in order. Tap `t` of the unreversed filter serves phase `t * gap % pitch`."""
    period, found, done = pitch // gcd(pitch, gap), list[_Phases](), 0
    for phase, tap in sorted((tap * gap % pitch, tap) for tap in range(min(size, period))):
        taps = ceil_div(size - tap, period)
        if merges and gap == 1 and found and found[-1].taps == taps:
            found[-1] = found[-1]._replace(width=found[-1].width + 1)
        else:
            found += [_Phases(phase - done), _Phases(1, tap, taps)]
        done = phase + 1
    return [run for run in (*found, _Phases(pitch - done)) if run.width]


class Spread(NamedTuple):
    """An image with channels last, and `filler` between its pixels and around them."""

    image: Symbolic
    filler: Symbolic
    pitches: Shape

    def convolved(self, convolve: Convolve, window: Sliding, filters: Any, bias: Any = None) -> Any:
        """The window's padding is that of the spread image, and may be negative."""
        # Phases can be more output channels of one convolution. But that would mix groups, and a
        # quantised filter would no longer have its scales along one axis.
        from_codes = any(op.result.dtype.is_integer for op in tree(filters.read()))
        is_grouped = filters.shape[-1] != self.image.shape[-1]
        merges = not is_grouped and not (filters.dtype.is_float and from_codes)
        axes = zip(map(int, window.sizes), window.dilations, self.pitches, strict=True)
        phases = [_phases(*axis, merges) for axis in axes]
        whole = spread_shape(self.image.shape[1:-1], self.pitches, window.padding)
        is_split = max(window.strides) == 1 < max(self.pitches) and bool(self.image.size)
        if is_split and prod(map(len, phases)) <= _MOST_PARTS:
            lengths = [n - span + 1 for n, span in zip(whole, window.spans, strict=True)]
            if all(at_most(1, n) for n in lengths):
                check_padded((self.image.shape[0], *whole, self.image.shape[-1]))
                return _Split(self, convolve, window, filters, bias, lengths).result(phases)
        return self.as_it_is(convolve, window, filters, bias)

    def as_it_is(self, convolve: Convolve, window: Sliding, filters: Any, bias: Any) -> Any:
        pitches, padding = (1, *self.pitches, 1), ((0, 0), *window.padding, (0, 0))
        if self.image.size:
            x, padding, real = spread_inside(self.image, self.filler, pitches, padding)
        else:
            x = self.filler.broadcast(spread_shape(self.image.shape, pitches, padding))
            real, padding = real_places(self.image.shape, pitches, padding), ((0, 0),) * x.ndim
        return convolve(window._replace(padding=padding[1:-1]), x, filters, bias, real=real[1:-1])


class _Split:
    """Along each axis, the result is cut out of `counts` rounds of all phases."""

    def __init__(
        self,
        spread: Spread,
        convolve: Convolve,
        window: Sliding,
        filters: Any,
        bias: Any,
        lengths: Sequence[int],
    ) -> None:
        self.spread, self.convolve, self.window, self.bias = spread, convolve, window, bias
        self.filters = reversed_along(filters, range(1, filters.ndim - 1))
        self.firsts, self.counts, self.kept = list[int](), list[int](), list[slice]()
        axes = zip(window.spans, window.padding, spread.pitches, lengths, strict=True)
        for span, (before, _), pitch, length in axes:
            cut = span - 1 - before
            self.firsts.append(cut // pitch)
            self.counts.append(ceil_div(cut % pitch + length, pitch))
            self.kept.append(slice(cut % pitch, cut % pitch + length))

    def result(self, phases: Sequence[Sequence[_Phases]]) -> Any:
        sums = self._joined(phases, ())
        sizes = (n * pitch for n, pitch in zip(self.counts, self.spread.pitches, strict=True))
        return sums.reshape(sums.shape[0], *sizes, sums.shape[-1])[:, *self.kept]

    def _joined(self, phases: Sequence[Sequence[_Phases]], chosen: Sequence[_Phases]) -> Any:
        """After each axis of the image, it has one for the phases."""
        if len(chosen) == len(phases):
            return self._part(chosen)
        runs, axis = phases[len(chosen)], 2 * len(chosen) + 2
        parts = {run: self._joined(phases, (*chosen, run)) for run in runs if run.taps}
        like = parts[runs[0]]  # The first tap serves the first phase.
        for run in (run for run in runs if not run.taps):
            blank = filled(0, like.dtype)
            blank = blank if self.bias is None else cast(blank + self.bias, like.dtype)
            parts[run] = blank.broadcast((*like.shape[:axis], run.width, *like.shape[axis + 1 :]))
        return concatenate([parts[run] for run in runs], axis)

    def _part(self, runs: Sequence[_Phases]) -> Any:
        (image, filler, pitches), rank = self.spread, len(runs)
        periods, gaps, padding = [], [], []
        axes = runs, self.window.dilations, pitches, self.firsts, self.counts, image.shape[1:-1]
        for run, gap, pitch, first, count, size in zip(*axes, strict=True):
            periods.append(pitch // gcd(pitch, gap))
            gaps.append(gap // gcd(pitch, gap))
            first -= run.first_tap * gap // pitch
            padding.append(((run.taps - 1) * gaps[-1] - first, first + count - size))
        widths, taps = [run.width for run in runs], tuple(run.taps for run in runs)
        rest = self.filters[:, *(slice(run.first_tap, None) for run in runs)]
        # The places of this window are the phases, and its elements their taps.
        seen = windows(rest, (1, *taps, 1), 1, (1, *periods, 1))
        seen = seen[:, *map(slice, widths), :, 0, *[slice(None, None, -1)] * rank, 0]
        filters = seen.transpose((*range(1, rank + 1), 0, *range(rank + 2, seen.ndim), rank + 1))
        channels = *widths, rest.shape[0]
        filters = filters.reshape(prod(channels), *taps, rest.shape[-1])
        bias = None if self.bias is None else self.bias.broadcast(channels).reshape(prod(channels))
        window = Sliding(taps, (1,) * rank, tuple(gaps), tuple(padding))
        sums = Spread(image, filler, (1,) * rank).as_it_is(self.convolve, window, filters, bias)
        sums = sums.reshape(image.shape[0], *self.counts, *channels)
        paired = chain(*((axis, axis + rank) for axis in range(1, rank + 1)))
        return sums.transpose((0, *paired, sums.ndim - 1))
