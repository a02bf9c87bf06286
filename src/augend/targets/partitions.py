"""How a tile lies in a partitioned memory, and the instructions that it therefore takes.

An engine has a lane for each partition, and a lane reads only its own. A matrix is cut into slabs
of as many rows as there are partitions, which lie side by side. An instruction takes one slab.
The planner, the verifier, the estimate and the exporter all ask here, so they cannot disagree.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import prod
from typing import Literal, NamedTuple

from augend.ir import Index, Shape
from augend.ir.window import REPEAT
from augend.targets.descriptors import End
from augend.targets.record import Memory, Route

Lie = Literal["aligned", "shifted", "row", "transposed", "strided", "scattered"]
"""Where a tile's rows are: in successive partitions from the first, or from another; all in the
first; along the partitions; each in a partition, but not successive ones; or none of these."""

QUADRANT = 32
"""A vector instruction that takes elements to other partitions has only so many."""


class _Step(NamedTuple):
    matrices: int = 0
    partitions: int = 0
    elements: int = 0

    @property
    def stays(self) -> bool:
        """Whether it goes forwards within one partition."""
        return self.matrices == self.partitions == 0 <= self.elements


_NEXT_PARTITION = _Step(partitions=1)


def as_matrix(shape: Shape) -> Shape:
    return (1, 1, *shape)[-max(len(shape), 2) :]


def is_stored_transposed(memory: Memory) -> bool:
    """A left operand has its terms along the partitions."""
    return memory.holds == "left"


def _by_axes(end: End, shape: Shape) -> tuple[Index, list[_Step]] | None:
    """A window's first row, and each axis's step in matrices, rows and columns of its buffer."""
    window, (*_, height, width) = end.window.broadcast(shape), as_matrix(end.type.shape)
    offset, strides = window.strided()
    if window.base[-2:] == (height, width):
        rank = len(window.base)
        places = (2 if axis == REPEAT else max(axis.source - rank + 3, 0) for axis in window.axes)
        moves = zip(places, window.axes, strict=True)
        steps = [_Step(*(axis.step * (n == place) for n in range(3))) for place, axis in moves]
        return window.starts[-1 if is_stored_transposed(end.memory) else -2], steps
    # The window has reshaped its buffer, so each axis must be shown not to run over an end.
    steps = [_divided(stride, height, width) for stride in strides]
    corner = offset // width % height, offset % width
    for place, (start, extent) in enumerate(zip(corner, (height, width), strict=True), 1):
        spans = [step[place] * (n - 1) for step, n in zip(steps, shape, strict=True)]
        low, high = sum(n for n in spans if n < 0), sum(n for n in spans if n > 0)
        is_inside = start.is_constant and -low <= start.constant < extent - high
        if (low or high) and not (is_inside or height * width == prod(end.type.shape) == extent):
            return None
    return corner[is_stored_transposed(end.memory)] if height > 1 else Index(), steps


def _divided(stride: int, height: int, width: int) -> _Step:
    sign, (rows, columns) = -1 if stride < 0 else 1, divmod(abs(stride), width)
    return _Step(*(sign * n for n in (*divmod(rows, height), columns)))


def lie_of(end: End, shape: Shape, is_flipped: bool = False) -> Lie:
    """Of a window that is broadcast to `shape`. If it `is_flipped`, rows and columns swap roles."""
    shape, count = as_matrix(shape), end.memory.partitions
    if (found := _by_axes(end, shape)) is None:
        return "scattered"
    first, steps = found
    if is_stored_transposed(end.memory):
        steps = [_Step(m, columns, rows) for m, rows, columns in steps]
    order = -1 if is_flipped else 1
    (down, across), rows = steps[-2:][::order], shape[-2:][::order][0]
    is_first = first.is_multiple_of(count) and not any(s.partitions % count for s in steps[:-2])
    if across.stays and (rows == 1 or down == _NEXT_PARTITION):
        return "aligned" if is_first else "shifted"
    if across.stays and down == _Step() and is_first:
        return "row"
    is_across = across == _NEXT_PARTITION or shape[-2:][::order][1] == 1
    if is_across and is_first and down.stays and (down.elements or rows == 1):
        return "transposed"
    return "strided" if across.stays else "scattered"


@lru_cache(maxsize=1024)
def is_flipped(end: End) -> bool:
    """Whether the columns of a window, and not its rows, lie in successive partitions."""
    shape, good = end.window.shape, ("aligned", "shifted")
    plain, flipped = (lie_of(end, shape, flip) in good for flip in (False, True))
    return is_stored_transposed(end.memory) if plain == flipped else flipped


@lru_cache(maxsize=1024)
def forms_in(end: End, shape: Shape, target: End) -> str:
    """The letters of `vector_ops.FORMS` for an operand of an instruction that writes `target`."""
    shape, flip = as_matrix(shape), is_flipped(target)
    # A fold's direction is the engine's own, so its result cannot be flipped.
    can_write = is_aligned(target) and (not flip or shape == as_matrix(target.window.shape))
    lie = lie_of(end, shape, flip) if can_write else "shifted"
    if lie != "aligned":
        return {"row": "rx", "transposed": "Tx"}.get(lie, "x")
    pieces = Pieces(shape, flip, 1, 1)
    (rows, columns), across = pieces.extents, _strides(end, pieces)[1]
    holds = {
        "t": columns == 1 or _is_packed(end, pieces),
        "c": columns == 1 or across == 0,
        "e": columns == rows == 1,
        "g": columns == 1 or across != 0,
    }
    return "".join(letter for letter, is_so in holds.items() if is_so) + "x"


@lru_cache(maxsize=1024)
def is_aligned(end: End) -> bool:
    """Whether an engine can write the window."""
    return lie_of(end, end.window.shape, is_flipped(end)) == "aligned"


class Pieces(NamedTuple):
    """Instructions cover a tile of `shape` in pieces of up to `rows` by `columns`. Rows are what
    lies along the partitions: with `is_flipped`, the last axis. With `joins_slabs`, one
    instruction takes all the whole slabs."""

    shape: Shape
    is_flipped: bool
    rows: int
    columns: int
    joins_slabs: bool = False

    @staticmethod
    def of(end: End, rows: int = 0, columns: int = 0) -> Pieces:
        """For a window on the chip. By default, a slab at a time."""
        shape, flip = as_matrix(end.window.shape), is_flipped(end)
        width = shape[-2 if flip else -1]
        return Pieces(shape, flip, rows or end.memory.partitions, columns or max(width, 1))

    @property
    def extents(self) -> Shape:
        """The rows and columns of the whole tile."""
        return self.shape[-2:][:: -1 if self.is_flipped else 1]

    def sizes(self) -> Iterator[tuple[int, int, int]]:
        """Each kind of piece: how many there are, their rows and their columns."""
        heights, widths = (
            [(n // most, most), (1, n % most)]
            for n, most in zip(self.extents, (self.rows, self.columns), strict=True)
        )
        if self.joins_slabs:
            heights[0] = 1, prod(heights[0])
        for (down, rows), (across, columns) in product(heights, widths):
            if rows * columns and (count := prod(self.shape[:-2]) * down * across):
                yield count, rows, columns

    @property
    def instructions(self) -> int:
        return sum(count for count, _, _ in self.sizes())


class Transfers(NamedTuple):
    """The DMA instructions of a move. If `is_dense`, a partition's elements are one run."""

    pieces: Pieces
    transposes: bool
    is_dense: bool


def _cut_for(pieces: Pieces, end: End) -> Pieces:
    """A DMA starts at any partition, but takes successive ones, and never steps backwards."""
    if not end.memory.partitions:
        down, across = _strides(end, pieces)
        takes_rows, takes_columns = down >= 0, across >= 0
    else:
        lie = lie_of(end, pieces.shape, pieces.is_flipped)
        height = as_matrix(end.type.shape)[-1 if is_stored_transposed(end.memory) else -2]
        takes_rows = lie == "aligned" or (lie == "shifted" and height <= end.memory.partitions)
        takes_columns = lie not in ("scattered", "transposed")
    return pieces._replace(
        rows=pieces.rows if takes_rows else 1, columns=pieces.columns if takes_columns else 1
    )


def _strides(end: End, pieces: Pieces) -> Shape:
    return end.window.broadcast(pieces.shape).strided()[1][-2:][:: -1 if pieces.is_flipped else 1]


def transfers(source: End, target: End, route: Route | None = None) -> Transfers:
    """Between any two windows, of which at least one is on the chip."""
    near, far = (target, source) if target.memory.partitions else (source, target)
    near = near._replace(window=near.window.broadcast(target.window.shape))
    takes = route is not None and source.type.dtype is target.type.dtype in route.transposed_types
    if takes and far.memory.partitions and _are_crosswise(near, far):
        pieces = Pieces.of(near, columns=far.memory.partitions)
        return Transfers(pieces._replace(joins_slabs=pieces.extents[0] > pieces.rows), True, False)
    pieces = _cut_for(_cut_for(Pieces.of(near), near), far)
    rows, columns = pieces.extents
    is_whole = (pieces.rows, pieces.columns) == (near.memory.partitions, columns)
    pieces = pieces._replace(joins_slabs=is_whole and rows > pieces.rows)
    down, across = _strides(far, pieces)
    is_dense = across == 1 or pieces.columns == 1
    is_plain = is_whole and not is_dense and down == 1 and across > 0 and _is_packed(near, pieces)
    return Transfers(pieces, takes and is_plain, is_dense)


def _are_crosswise(a: End, b: End) -> bool:
    """Whether the rows of one packed tile on the chip are the columns of the other."""
    are_packed = all(is_aligned(end) and _is_packed(end, Pieces.of(end)) for end in (a, b))
    return are_packed and a.window.shape == b.window.shape and is_flipped(a) != is_flipped(b)


def _is_packed(end: End, pieces: Pieces) -> bool:
    """Whether the elements in each partition are adjacent."""
    pitch = as_matrix(end.type.shape)[-1] if is_stored_transposed(end.memory) else 1
    return _strides(end, pieces)[1] == pitch
