"""How a window lies on cache lines, and how to split it so that no two parts share one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import gcd, prod

from augend.ir import Builder, Index, Shape, Span, Window
from augend.numerics.integers import ceil_div, round_up

UNCACHED_CYCLES = 136
"""What an element takes more if its line is shared, and so cannot be cached."""
_NEGLIGIBLE_CYCLES = 500


def _runs(window: Window) -> tuple[int, list[int]]:
    """The elements in each contiguous run, and the strides that lead from one run to the next."""
    moves = zip(window.strided()[1], window.shape, strict=True)
    length, between = 1, []
    for stride, count in sorted((stride, count) for stride, count in moves if stride):
        if stride == length:
            length *= count
        else:
            between.append(stride)
    return length, between


def starts_lines(window: Window, per_line: int) -> bool:
    """Whether each run starts a line. Two such windows share a line only if they overlap."""
    is_aligned = window.strided()[0].is_multiple_of(per_line)
    return is_aligned and all(stride % per_line == 0 for stride in _runs(window)[1])


def fills_lines(window: Window, per_line: int) -> bool:
    return starts_lines(window, per_line) and _runs(window)[0] % per_line == 0


def cut(window: Window, count: int, per_line: int, keeps_lines: bool) -> Shape:
    """The shape of at most `count` parts. The outermost axes in memory are cut first."""
    strides, sizes = window.strided()[1], list(window.shape)
    for axis in sorted(range(len(sizes)), key=lambda axis: -abs(strides[axis])):
        extent, unit = sizes[axis], per_line // gcd(per_line, strides[axis])
        sizes[axis] = min(extent, round_up(ceil_div(extent, count), unit if keeps_lines else 1))
        count //= ceil_div(extent, sizes[axis])
        if keeps_lines and unit > 1:
            break
    return tuple(sizes)


def steps_by_lines(window: Window, sizes: Shape, per_line: int) -> bool:
    """Whether parts of these sizes are whole lines apart."""
    cuts = zip(sizes, window.shape, window.strided()[1], strict=True)
    return not any(size < extent and size * step % per_line for size, extent, step in cuts)


def part_shape(
    window: Window,
    count: int,
    per_line: int,
    cycles: float,
    must_keep_lines: bool = False,
    threads: int = 1,
) -> Shape:
    """The shape of at most `count` parts, whose elements take about so many `cycles` each. They
    start on lines, where that is possible and quicker, and then each of the `threads` gets one."""
    loose = cut(window, count, per_line, keeps_lines=False)
    aligned = cut(window, count * threads, per_line, keeps_lines=True)
    shared = prod(loose) * (cycles + UNCACHED_CYCLES)
    is_cheap = prod(aligned) * cycles <= shared + _NEGLIGIBLE_CYCLES
    if starts_lines(window, per_line):
        return aligned if is_cheap or must_keep_lines else loose
    # Rows that start anywhere still have their lines to themselves, if they are whole lines apart.
    finer = cut(window, count * threads, per_line, keeps_lines=False)
    return finer if steps_by_lines(window, finer, per_line) else loose


def in_parts(
    builder: Builder, shape: Shape, sizes: Shape, body: Callable[[Window], None], **attrs: object
) -> None:
    """One parallel loop over the blocks of `shape`. Short last blocks have their own branches."""
    names = [builder.index_name(f"part{axis}") for axis in range(max(len(shape), 1))]
    counts = [ceil_div(extent, size) for extent, size in zip(shape, sizes, strict=True)] or [1]

    def choose(extents: Sequence[int]) -> None:
        axis = len(extents)
        if axis == len(shape):
            starts = [Index.of(name) * size for name, size in zip(names, sizes, strict=False)]
            body(Window.block(shape, starts, tuple(extents)).map_starts(builder.simplify))
            return
        whole, rest = divmod(shape[axis], sizes[axis])
        builder.branch(
            Index.of(names[axis]).less(whole),
            lambda: choose([*extents, sizes[axis]]),
            lambda: choose([*extents, rest]),
        )

    spans = [Span.of(name, 0, count) for name, count in zip(names, counts, strict=True)]
    builder.loop(spans, (), lambda _: choose([]), parallel=True, **attrs)
