"""A quick test that a loop's iterations touch disjoint parts of a buffer.

It succeeds if, along some axis, iteration i stays within a stripe that starts at i * pitch and is
at most one pitch wide, or between entries i and i + 1 of a table that is checked to rise. A failure
proves nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from math import gcd
from typing import TypeAlias

from augend.ir import ONE, Index, Op, Ranges, Span, Value, Window
from augend.ir.builder import walk_with_ranges
from augend.ir.index import Atom, Symbol, Term
from augend.ir.inequalities import coefficient, lowest
from augend.ir.requirements import Substitution
from augend.ir.rewrite import stored_buffers
from augend.ir.substitution import substituted

_Inner: TypeAlias = tuple[Span, ...]
"""The loops around an access, innermost first, that start where an outer index says."""
_Accesses: TypeAlias = Sequence[tuple[Window, Ranges, _Inner]]


def keeps_to_stripes(
    loop: Op, outer: Ranges, accesses: Sequence[tuple[Op, Ranges]], axes: int | None = None
) -> bool:
    """Whether the iterations' accesses are disjoint along one of the buffer's first `axes` axes."""
    return not _unstriped(loop, outer, accesses, axes)


def overlaps(loop: Op, outer: Ranges) -> Iterator[tuple[list[tuple[Op, Ranges]], list[str]]]:
    """The accesses to each buffer in which iterations may meet, and the indices that let them."""
    inside = list(walk_with_ranges([loop], outer))
    own = {op.result for op, _ in inside if op.name == "alloc"}
    for buffer in stored_buffers(loop) - own:
        accesses = [(op, where) for op, where in inside if touches(op, buffer)]
        if all(op.attrs.get("atomic") for op, _ in accesses):
            continue
        if names := _unstriped(loop, outer, accesses, None):
            yield accesses, names


def touches(op: Op, buffer: Value) -> bool:
    return op.name in ("load", "store") and op.operands[0] is buffer and op.window.size != 0


def _unstriped(
    loop: Op, outer: Ranges, accesses: Sequence[tuple[Op, Ranges]], axes: int | None
) -> list[str]:
    inner = dict(_inner_spans(loop.blocks[0].ops, ()))
    windows = [(op.window, ranges, inner.get(op, ())) for op, ranges in accesses]
    names = (span.name for span in loop.spans)
    several = (n for n in names if not isinstance(n, Symbol) or n.limits[0] < n.limits[1])
    left = [name for name in several if not _is_striped(windows, name, outer.__contains__, axes)]
    if left and any(window.is_dynamic for window, _, _ in windows):
        # Once an index is known to keep steps apart, the others need only do so for equal values.
        varying = {span.name for op in loop.walk()[1:] for span in op.spans}
        varying |= {op.attrs["binds"] for op in loop.walk() if "binds" in op.attrs}
        for name in left * len(left):
            if name in left and _is_apart(loop, windows, name, {*varying, *left}):
                left.remove(name)
    return left


def _is_apart(loop: Op, accesses: _Accesses, name: str, varying: set[str]) -> bool:
    """The test for accesses that have symbols. Only those in `varying` differ between steps."""

    def is_fixed(atom: Atom) -> bool:
        return varying.isdisjoint(Index(0, {atom: 1}).variables())

    windows = _resolved(accesses, _unchecked(loop, name, {}))
    if _is_striped(windows, name, is_fixed, None):
        return True
    for axis, start in enumerate(windows[0][0].starts):
        pitch = coefficient(start, name)
        first = Index.of(name) * pitch + Index(0, {a: n for a, n in start.terms if is_fixed(a)})
        if varying.isdisjoint(pitch.variables()) and _lie_in(windows, axis, first, pitch):
            return True
        if start == first and pitch == ONE and _interleave(windows, axis, name):
            return True
    for low, high, length in _rising_entries(loop, name, varying):
        first, size = Index.of(low), Index.of(length)
        windows = _resolved(accesses, _unchecked(loop, low, {high: first + size}))
        if any(_lie_in(windows, axis, first, size) for axis in range(len(windows[0][0].base))):
            return True
    return False


def _unchecked(loop: Op, name: str, known: dict[Symbol, Index]) -> Substitution:
    """Puts back each index that depends on `name`, for the symbol that its check gave it."""
    for op in (op for op in loop.walk() if "binds" in op.attrs):
        given = op.operands[1].made_by("index")
        if given and name in (index := Substitution(known).index(given.index)).variables():
            known = known | {op.attrs["binds"]: index}
    return Substitution(known)


def _resolved(accesses: _Accesses, substitution: Substitution) -> _Accesses:
    return [
        (
            _uncut(substituted(window, substitution), ranges),
            ranges,
            substituted(inner, substitution),
        )
        for window, ranges, inner in accesses
    ]


def _uncut(window: Window, ranges: Ranges) -> Window:
    """A slice whose start was cut to the end of the array is empty, so that case is left out."""

    def uncut(start: Index, extent: int) -> Index:
        for atom, factor in start.terms:
            if isinstance(atom, Term) and atom.kind == "min":
                rest = start - Index(0, {atom: factor})
                for cut, other in itertools.permutations((atom.left, atom.right)):
                    if lowest(rest + cut * factor - extent, ranges) >= 0:
                        return rest + other * factor
        return start

    return window._replace(starts=tuple(map(uncut, window.starts, window.base)))


def _lie_in(accesses: _Accesses, axis: int, first: Index, size: Index) -> bool:
    """Whether along an axis they all stay within the `size` elements from `first`."""
    for window, ranges, _ in accesses:
        if window.base != accesses[0][0].base:
            return False
        start, (before, after) = window.starts[axis] - first, window.reach(axis)
        if min(lowest(start + before, ranges), lowest(size - 1 - start - after, ranges)) < 0:
            return False
    return True


def _interleave(accesses: _Accesses, axis: int, name: str) -> bool:
    """Whether they are all like `i::n` along an axis, for fewer than n values of i."""
    windows = [window for window, _, _ in accesses]
    steps = (each.step for window in windows for each in window.axes if each.source == axis)
    values = [end for _, ranges, _ in accesses for end in ranges[name]]
    are_alike = len({(window.base, window.starts[axis : axis + 1]) for window in windows}) == 1
    return are_alike and max(values) - min(values) < gcd(*steps)


def _rising_entries(loop: Op, name: str, varying: set[str]) -> Iterator[tuple[Symbol, ...]]:
    """The symbols for `table[i]`, `table[i + 1]` and their difference, if every step i checks that
    this is not negative. If one of those checks fails, the call has no result to spoil."""
    entries: dict[Symbol, tuple[Value, Window]] = {}
    differences: dict[Index, Symbol] = {}
    unchecked, others = _unchecked(loop, name, {}), varying - {name}
    for op in (op for op in loop.blocks[0].ops if "binds" in op.attrs):
        symbol, value = op.attrs["binds"], op.operands[1]
        cast = value.made_by("cast")
        if (given := value.made_by("index")) and symbol.limits[0] >= 0:
            differences[given.index] = symbol
        elif load := (cast.operands[0] if cast else value).made_by("load"):
            table, window = load.operands[0], load.window.map_starts(unchecked.index)
            is_plain = table.dtype.is_integer and table not in stored_buffers(loop)
            if is_plain and others.isdisjoint(window.variables()):
                entries[symbol] = table, window
    following = {name: Index.of(name) + 1}
    for (low, (table, window)), (high, entry) in itertools.permutations(entries.items(), 2):
        is_next = entry == (table, window.map_starts(lambda at: at.substitute(following)))
        if is_next and (length := differences.get(Index.of(high) - Index.of(low))):
            yield low, high, length


def _inner_spans(ops: Sequence[Op], around: _Inner) -> Iterator[tuple[Op, _Inner]]:
    for op in ops:
        if around:
            yield op, around
        moving = (span for span in op.attrs.get("spans", ())[::-1] if span.start.terms)
        within = (*moving, *around)
        for block in op.blocks:
            yield from _inner_spans(block.ops, within)


def _is_striped(
    accesses: _Accesses, name: str, is_fixed: Callable[[Atom], bool], axes: int | None
) -> bool:
    """Whether each value of an index keeps to its own stripe along some axis."""
    bases = {window.base for window, _, _ in accesses}
    for axis in range(len(bases.pop()[:axes]) if len(bases) == 1 else 0):
        # An offset that outer loops add to every access moves all the stripes together.
        terms = set.intersection(*(set(window.starts[axis].terms) for window, _, _ in accesses))
        moved = Index(0, {atom: n for atom, n in terms if is_fixed(atom)})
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
