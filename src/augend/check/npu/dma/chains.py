"""Folds the descriptors that one channel runs into few tasks.

Neighbours at even distances first merge into one descriptor with another dimension. What then
recurs becomes a chain that repeats, in which each descriptor's iteration steps its address.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import prod
from typing import NamedTuple, TypeAlias

from augend.check.npu.dma.wiring import Port
from augend.ir import Value
from augend.targets.record import Dma

Dimensions: TypeAlias = tuple[tuple[int, int], ...]
"""Counts and strides in words, outermost first."""


class Lock(NamedTuple):
    number: int
    count: int  # type: ignore[assignment]


class Descriptor(NamedTuple):
    """Moves words of a parameter, or of a buffer with this name, from `offset` on.

    A sender has the ports that it reaches in `route`. Each time that it runs, `iteration` adds its
    stride to the offset, and after its count it starts again.
    """

    buffer: Value | str
    dimensions: Dimensions
    acquire: Lock | None = None
    release: Lock | None = None
    route: tuple[Port, ...] = ()
    offset: int = 0
    iteration: tuple[int, int] = (1, 0)

    @property
    def words(self) -> int:
        return prod(count for count, _ in self.dimensions)


class Entry(NamedTuple):
    """One run of a descriptor, whose `form` has no offset. `time` orders those of all channels.

    It `waits` if its lock holds it back for something new, and `is_heard` if another agent needs
    just its release.
    """

    time: int
    form: Descriptor
    offset: int
    waits: bool
    is_heard: bool


class Task(NamedTuple):
    time: int
    chain: tuple[Descriptor, ...]
    repeats: int

    @property
    def is_reusable(self) -> bool:
        """An iteration that has not come round would start again in the wrong place."""
        return all(self.repeats % each.iteration[0] == 0 for each in self.chain)


def fitted(axes: Sequence[tuple[int, int]], dma: Dma) -> Dimensions | None:
    """The same walk within a descriptor's limits, or None. The last axis has a stride of 1."""
    *outer, (length, _) = axes
    inner, is_linear = [(length, 1)], True
    for count, stride in (axis for axis in reversed(outer) if axis[0] > 1):
        is_linear &= stride == length
        length *= count
        below, step = inner[-1]
        if stride == below * step and below * count <= dma.largest_count:
            inner[-1] = below * count, step
        else:
            inner.append((count, stride))
    if length > dma.largest_length:
        return None
    if is_linear:
        return ((length, 1),)
    # Only the outermost of all the dimensions has no limit on its count.
    inner[-1:-1] = [(1, 1)] * (dma.dimensions - len(inner))
    fits = (
        len(inner) == dma.dimensions
        and all(count <= dma.largest_count for count, _ in inner[:-1])
        and all(0 < stride <= dma.largest_stride for _, stride in inner)
    )
    return tuple(reversed(inner)) if fits else None


def _sum(a: Lock | None, b: Lock | None) -> Lock | None:
    return Lock(a.number, a.count + b.count) if a and b else a or b


def _continues(first: Entry, last: Entry, entry: Entry) -> bool:
    """Whether `entry` can share a descriptor with the run from `first` to `last`."""
    a, b = first.form, entry.form
    if entry.waits or last.is_heard or entry.offset <= last.offset:
        return False
    return a is b or (
        (a.buffer, a.dimensions, a.route) == (b.buffer, b.dimensions, b.route)
        and (b.acquire is None or (a.acquire is not None and a.acquire[0] == b.acquire[0]))
        and (last.form.release is None or (b.release or (None,))[0] == last.form.release[0])
    )


def merged(entries: Sequence[Entry], dma: Dma, most: int) -> Iterator[Entry]:
    """No merged descriptor acquires or releases more than `most`."""
    forms: dict[tuple[int, ...], Descriptor | None] = {}
    start = 0
    while start < len(entries):
        first, stop, stride = entries[start], start + 1, 0
        while stop < len(entries) and _continues(first, entries[stop - 1], entries[stop]):
            step = entries[stop].offset - entries[stop - 1].offset
            if step != (stride := stride or step):
                break
            stop += 1
        run, start = entries[start:stop], stop
        if len(run) > 1:
            key = stride, *(id(entry.form) for entry in run)
            if key not in forms:
                forms[key] = _merged_form([entry.form for entry in run], stride, dma, most)
            if form := forms[key]:
                run = [first._replace(form=form, is_heard=run[-1].is_heard)]
        yield from run


def _merged_form(forms: list[Descriptor], stride: int, dma: Dma, most: int) -> Descriptor | None:
    acquire = release = None
    for form in forms:
        acquire, release = _sum(acquire, form.acquire), _sum(release, form.release)
    dimensions = fitted([(len(forms), stride), *forms[0].dimensions], dma)
    if dimensions is None or any(lock and lock.count > most for lock in (acquire, release)):
        return None
    return forms[0]._replace(dimensions=dimensions, acquire=acquire, release=release)


def folded(entries: Sequence[Entry], dma: Dma, longest: int) -> Iterator[Task]:
    """The channel has `longest` descriptors. What does not repeat is chained in at most half of
    them, so that the next task can be written while one runs."""
    for is_once, run in groupby(_repeating(entries, dma, longest), lambda task: task.repeats == 1):
        tasks, size = list(run), max(longest // 2, 1) if is_once else 1
        for some in (tasks[first : first + size] for first in range(0, len(tasks), size)):
            yield some[0]._replace(chain=tuple(x for task in some for x in task.chain))


def _repeating(entries: Sequence[Entry], dma: Dma, longest: int) -> Iterator[Task]:
    """Takes at each point the chain that repeats most often."""
    start = 0
    while start < len(entries):
        repeats, iterations = 1, [(1, 0)]
        for period in range(1, longest + 1):
            most, found = min((len(entries) - start) // period, dma.repeats), []
            for place in range(start, start + period):
                if most > repeats:
                    most, iteration = _recurrence(entries, place, period, most, dma)
                    found.append(iteration)
            if most > repeats:
                repeats, iterations = most, found
        # A chain that stops in the first of two slots could not be started again.
        is_last = start + repeats * len(iterations) == len(entries)
        if not is_last and max(count for count, _ in iterations) == 2 < repeats:
            repeats -= repeats % 2
        chain = tuple(
            entry.form._replace(offset=entry.offset, iteration=(min(count, repeats), stride))
            for entry, (count, stride) in zip(
                entries[start : start + len(iterations)], iterations, strict=True
            )
        )
        yield Task(entries[start].time, chain, repeats)
        start += repeats * len(chain)


def _recurrence(
    entries: Sequence[Entry], place: int, period: int, most: int, dma: Dma
) -> tuple[int, tuple[int, int]]:
    """For how many of `most` periods one descriptor serves this place, and with what iteration."""
    _, form, offset, *_ = entries[place]
    stride = entries[place + period].offset - offset
    if not 0 <= stride <= dma.largest_stride:
        return 1, (1, 0)
    count, runs = 0 if stride else 1, 1
    while runs < most:
        entry = entries[place + runs * period]
        if not count and entry.offset == offset:
            count = runs
        expected = offset + stride * (runs % count if count else runs)
        if entry.offset != expected or entry.form != form or (not count and runs == dma.iterations):
            break
        runs += 1
    return runs, (count or runs, stride)
