"""A quick test that a loop's iterations touch disjoint parts of a buffer.

It succeeds if, along some axis, iteration i stays within a stripe that starts at i * pitch and is
at most one pitch wide. A failure proves nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from augend.ir import Index, Op, Ranges, Span, Window
from augend.ir.index import Symbol
from augend.ir.inequalities import lowest

_Inner: TypeAlias = tuple[Span, ...]
"""The loops around an access, innermost first, that start where an outer index says."""
_Accesses: TypeAlias = Sequence[tuple[Window, Ranges, _Inner]]


def keeps_to_stripes(
    loop: Op, outer: Ranges, accesses: Sequence[tuple[Op, Ranges]], axes: int | None = None
) -> bool:
    """Whether the iterations' accesses are disjoint along one of the buffer's first `axes` axes."""
    inner = dict(_inner_spans(loop.blocks[0].ops, ()))
    windows = [(op.window, ranges, inner.get(op, ())) for op, ranges in accesses]
    names = (span.name for span in loop.spans)
    several = (n for n in names if not isinstance(n, Symbol) or n.limits[0] < n.limits[1])
    return all(_is_striped(windows, name, outer, axes) for name in several)


def _inner_spans(ops: Sequence[Op], around: _Inner) -> Iterator[tuple[Op, _Inner]]:
    for op in ops:
        if around:
            yield op, around
        moving = (span for span in op.attrs.get("spans", ())[::-1] if span.start.terms)
        within = (*moving, *around)
        for block in op.blocks:
            yield from _inner_spans(block.ops, within)


def _is_striped(accesses: _Accesses, name: str, outer: Ranges, axes: int | None) -> bool:
    """Whether each value of an index keeps to its own stripe along some axis."""
    bases = {window.base for window, _, _ in accesses}
    for axis in range(len(bases.pop()[:axes]) if len(bases) == 1 else 0):
        # An offset that outer loops add to every access moves all the stripes together.
        terms = set.intersection(*(set(window.starts[axis].terms) for window, _, _ in accesses))
        moved = Index(0, {atom: n for atom, n in terms if atom in outer})
        for pitch in dict.fromkeys(_likely_pitches(accesses, name, axis, moved)):
            origin = Index.of(name) * pitch + moved
            extents = [_extent(*access, axis, origin) for access in accesses]
            if max(high for _, high in extents) - min(low for low, _ in extents) < abs(pitch):
                return True
    return not accesses


def _extent(
    window: Window, ranges: Ranges, inner: _Inner, axis: int, origin: Index
) -> tuple[int, int]:
    """The first and last element touched along a base axis, counted from `origin`."""
    start, (before, after) = window.starts[axis] - origin, window.reach(axis)
    if window.is_dynamic or inner:
        first, last = _least(start + before, inner), _least(start * -1 - after, inner)
        return lowest(first, ranges), -lowest(last, ranges)
    low, high = start.bounds(ranges)
    return low + before, high + after


def _least(index: Index, inner: _Inner) -> Index:
    """The least that the inner loops make of an index, in terms of the outer ones."""
    for name, start, stop in inner:
        factor = dict(index.terms).get(name, 0)
        index += ((start if factor > 0 else stop - 1) - Index.of(name)) * factor
    return index


def _likely_pitches(accesses: _Accesses, name: str, axis: int, moved: Index) -> Iterator[int]:
    firsts: dict[int, int] = {}
    for window, ranges, inner in accesses:
        yield dict(_least(window.starts[axis], inner).terms).get(name, 0)
        first, low = ranges[name][0], _extent(window, ranges, inner, axis, moved)[0]
        firsts[first] = min(low, firsts.get(first, low))
    # If each branch of the loop covers one iteration, the index has been simplified away.
    for (first, low), (second, next_low) in itertools.pairwise(sorted(firsts.items())):
        yield (next_low - low) // (second - first)
