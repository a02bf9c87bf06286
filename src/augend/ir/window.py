"""A window is a strided view of an array: a slice, transpose, broadcast and reshape in one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, wraps
from math import prod
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from augend.ir.index import ZERO, Index, Ranges, Symbol, variables
from augend.ir.inequalities import lowest
from augend.ir.requirements import broadcasts
from augend.ir.sizes import evaluated, is_dynamic, larger, most, typical
from augend.numerics.dtypes import Array

Shape: TypeAlias = tuple[int, ...]
Widths: TypeAlias = tuple[tuple[int, int], ...]
"""How many elements come before and after, along each axis."""


class Axis(NamedTuple):
    """One axis of a window: it advances axis `source` of the base by `step`."""

    source: int
    step: int


REPEAT = Axis(-1, 0)
"""An axis with no stride: a broadcast, or any axis of fewer than two elements."""

P = ParamSpec("P")
T = TypeVar("T")


def _memoized(function: Callable[P, T]) -> Callable[P, T]:
    """The ops of one expression, and the passes over it, ask for the same windows again and again.

    The cache compares sizes from this module, where `==` asks whether they are always equal.
    """
    cached: Any = lru_cache(maxsize=2048)(function)
    return wraps(function)(lambda *given, **named: cached(*given, **named))


def is_long(extent: int) -> bool:
    """Whether an axis can have more than one element."""
    return type(extent) is not int or extent > 1


class Window(NamedTuple):
    """The array is read as having shape `base`; the window's first element is at `starts`."""

    base: Shape
    starts: tuple[Index, ...]
    axes: tuple[Axis, ...]
    shape: Shape

    @staticmethod
    def make(base: Shape, starts: Sequence[Index], axes: Sequence[Axis], shape: Shape) -> Window:
        """The normal form, in which equal windows compare equal."""
        moving = [a if a.step and is_long(n) else REPEAT for a, n in zip(axes, shape, strict=True)]
        return Window(base, tuple(starts), tuple(moving), shape)

    @staticmethod
    @_memoized
    def whole(shape: Shape) -> Window:
        return Window.block(shape, [0] * len(shape), shape)

    @staticmethod
    def block(base: Shape, starts: Sequence[Index | int], shape: Shape) -> Window:
        """A dense block of the last axes of `base`, at one position of the others."""
        axes = [Axis(axis, 1) for axis in range(len(base) - len(shape), len(base))]
        return Window.make(base, [Index.of(start) for start in starts], axes, shape)

    @staticmethod
    def sliding(base: Shape, sizes: Shape, strides: Shape, dilations: Shape) -> Window:
        """A sliding box. The first axes pick its position, and the last an element within it."""
        places = map(slid_extent, base, sizes, strides, dilations)
        axes = [Axis(*move) for steps in (strides, dilations) for move in enumerate(steps)]
        return Window.make(base, [ZERO] * len(base), axes, (*places, *sizes))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_dynamic(self) -> bool:
        return is_dynamic(*self.base, *self.shape) or any(at.is_dynamic for at in self.starts)

    @property
    def repeats(self) -> bool:
        return any(a == REPEAT and most(n) > 1 for a, n in zip(self.axes, self.shape, strict=True))

    @property
    def distinct_shape(self) -> Shape:
        """The shape with each broadcast axis cut to one element."""
        return tuple(1 if a == REPEAT else n for a, n in zip(self.axes, self.shape, strict=True))

    @property
    def shares_axes(self) -> bool:
        """Whether two of its axes advance the same axis of the base."""
        sources = [axis.source for axis in self.axes if axis != REPEAT]
        return len(set(sources)) < len(sources)

    @property
    def may_overlap(self) -> bool:
        """Whether an element may appear twice, other than by broadcasting. False is certain."""
        covered: dict[int, int] = {}
        moves = zip(self.axes, self.shape, strict=True)
        steps = [(abs(a.step), a.source, n) for a, n in moves if a.step]
        for step, source, n in sorted(steps, key=lambda move: move[:2]):
            if step <= most(covered.get(source, 0)):
                return True
            covered[source] = covered.get(source, 0) + step * (n - 1)
        return False

    def variables(self) -> set[str]:
        return variables(*self.starts)

    def map_starts(self, function: Callable[[Index], Index]) -> Window:
        return Window(self.base, tuple(map(function, self.starts)), self.axes, self.shape)

    def transpose(self, order: Sequence[int]) -> Window:
        axes, shape = tuple(self.axes[i] for i in order), tuple(self.shape[i] for i in order)
        return self._replace(axes=axes, shape=shape)

    def inverse(self) -> Window | None:
        """The window that undoes this one, if this only reshapes and transposes."""
        moving = [axis for axis, n in enumerate(self.shape) if is_long(n)]
        places = {self.axes[axis].source: axis for axis in moving}
        is_whole = all(
            self.axes[axis].step == 1 and self.base[source] == self.shape[axis]
            for source, axis in places.items()
        )
        if not is_whole or len(places) < len(moving) or self.size != prod(self.base):
            return None
        axes = [Axis(places.get(source, 0), 1) for source in range(len(self.base))]
        return Window.make(self.shape, [ZERO] * len(self.shape), axes, self.base)

    @_memoized
    def broadcast(self, shape: Shape) -> Window:
        axes = (REPEAT,) * (len(shape) - len(self.shape)) + self.axes
        return Window.make(self.base, self.starts, axes, shape)

    @_memoized
    def select(self, inner: Window) -> Window | None:
        """The window `inner` of this one, or None if no single window expresses that."""
        outer = self.reshape(inner.base)
        if outer is None:
            return None
        starts = list(outer.starts)
        for axis, start in zip(outer.axes, inner.starts, strict=True):
            if axis != REPEAT:
                starts[axis.source] += start * axis.step
            elif starts and isinstance(symbol := start.name, Symbol) and symbol.limits == (0, 0):
                starts[0] += start  # It adds nothing, but ties the access to the symbol's check.
        through = [REPEAT if axis == REPEAT else outer.axes[axis.source] for axis in inner.axes]
        axes = [Axis(o.source, o.step * i.step) for o, i in zip(through, inner.axes, strict=True)]
        return Window.make(outer.base, starts, axes, inner.shape)

    def reshape(self, shape: Shape) -> Window | None:
        """The same elements in another shape; None if that takes a copy."""
        if shape == self.shape:
            return self
        if self.size == 0:
            return Window.make(self.base, self.starts, [REPEAT] * len(shape), shape)
        # Each base axis becomes a list of (extent, start, the window's axes along it, by step).
        parts = [[(n, at, dict[int, int]())] for n, at in zip(self.base, self.starts, strict=True)]
        for old, new in _matching_runs(self.shape, shape):
            first = self.axes[old[0]]
            if all(self.axes[i] == REPEAT for i in old):
                continue
            if len(old) == len(new) == 1:
                parts[first.source][0][2][new[0]] = first.step
            elif self._covers_a_run(old):
                for source in range(first.source, self.axes[old[-1]].source + 1):
                    parts[source] = []
                parts[first.source] = [(shape[i], ZERO, {i: 1}) for i in new]
            else:
                return None
        flat = [part for group in parts for part in group]
        moves = {i: Axis(at, step) for at, part in enumerate(flat) for i, step in part[2].items()}
        axes = [moves.get(axis, REPEAT) for axis in range(len(shape))]
        return Window.make(tuple(p[0] for p in flat), [p[1] for p in flat], axes, shape)

    def _covers_a_run(self, group: list[int]) -> bool:
        """Whether these axes cover the whole of adjacent base axes, in order."""
        axes = [self.axes[i] for i in group]
        if any(axis.step != 1 for axis in axes):
            return False
        run = [s for s in range(axes[0].source, axes[-1].source + 1) if is_long(self.base[s])]
        whole = [self.base[s] for s in run] == [self.shape[i] for i in group]
        others = {axis.source for i, axis in enumerate(self.axes) if i not in group}
        return whole and run == [axis.source for axis in axes] and others.isdisjoint(run)

    def reach(self, source: int) -> tuple[int, int]:
        """How far the window extends before and after its start, along one base axis."""
        ends = [0, 0]
        for axis, n in zip(self.axes, self.shape, strict=True):
            if axis.source == source:
                ends[axis.step > 0] += axis.step * (n - 1)
        return ends[0], ends[1]

    def room(self, source: int) -> int:
        """The last start along one base axis from which the window stays inside."""
        return self.base[source] - 1 - self.reach(source)[1]

    def flat_reach(self) -> tuple[int, int]:
        """The same in elements, if the base is row-major."""
        reaches = [(self.reach(n), pitch) for n, pitch in enumerate(row_major(self.base))]
        return sum(r[0] * pitch for r, pitch in reaches), sum(r[1] * pitch for r, pitch in reaches)

    def is_inside(self, ranges: Ranges) -> bool:
        if self.size == 0:
            return True
        for source, (extent, start) in enumerate(zip(self.base, self.starts, strict=True)):
            before, after = self.reach(source)
            if is_dynamic(extent, before, after) or start.is_dynamic:
                margins = start + before, start * -1 + (extent - 1 - after)
                if not all(self._leaves(margin, ranges) for margin in margins):
                    return False
                continue
            low, high = start.bounds(ranges)
            if low + before < 0 or high + after >= extent:
                return False
        return True

    def _leaves(self, margin: Index, ranges: Ranges) -> bool:
        """Whether a margin is never negative, given that an empty window reads nothing."""
        spares = (0, *(n - 1 for n in self.shape if is_dynamic(n)))
        return any(lowest(margin - spare, ranges) >= 0 for spare in spares)

    @_memoized
    def strided(self, base_strides: Shape | None = None) -> tuple[Index, Shape]:
        """The offset and strides in elements, for a row-major base unless told otherwise."""
        pitches = row_major(self.base) if base_strides is None else base_strides
        offset = ZERO
        for start, pitch in zip(self.starts, pitches, strict=True):
            offset += start * pitch
        return offset, self._strides(pitches)

    def _strides(self, pitches: Shape) -> Shape:
        return tuple([pitches[axis.source] * axis.step if axis.step else 0 for axis in self.axes])

    def of(self, array: Array, indices: Mapping[str, int]) -> Array:
        """A NumPy view of these elements, writable if `array` is contiguous and writable."""
        if is_dynamic(*self.base, *self.shape):
            base, shape = (evaluated(sizes, indices) for sizes in (self.base, self.shape))
            return self._replace(base=base, shape=shape).of(array, indices)
        if self.size == 0:
            return np.empty(self.shape, array.dtype)
        whole = array.reshape(self.base)
        firsts = (start.evaluate(indices) for start in self.starts)
        key: Any = (*(slice(first, first + 1) for first in firsts), ...)
        corner, strides = whole[key], self._strides(whole.strides)
        if corner.dtype.kind != "f" or corner.itemsize > 1:
            return as_strided(corner, self.shape, strides)
        # NumPy cannot describe a float of one byte to itself.
        return np.asarray(as_strided(corner.view(np.uint8), self.shape, strides).view(corner.dtype))


def slid_extent(extent: int, size: int, stride: int, dilation: int) -> int:
    """The number of positions of a sliding box along one axis."""
    return larger(0, (extent - (size - 1) * dilation - 1) // stride + 1)


def padded_shape(shape: Shape, widths: Widths) -> Shape:
    return tuple(n + sum(pair) for n, pair in zip(shape, widths, strict=True))


def broadcasts_to(shape: Shape, whole: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(whole), strict=False)
    return len(shape) <= len(whole) and all(broadcasts(n, m) for n, m in pairs)


@_memoized
def row_major(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _matching_runs(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """Pairs off the shortest groups of axes with equally many elements, ignoring axes of one."""
    olds, news = ([i for i, n in reversed(list(enumerate(s))) if is_long(n)] for s in (old, new))
    while olds and news:
        left, right = [olds.pop()], [news.pop()]
        while (has := prod(old[i] for i in left)) != (wants := prod(new[i] for i in right)):
            if olds and (typical(has) <= typical(wants) or not news):
                left.append(olds.pop())
            else:
                right.append(news.pop())
        yield left, right
