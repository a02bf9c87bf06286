"""Which elements of an operand lie in the lanes of a vector."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple, TypeAlias

from augend.check.npu.instructions import Operand
from augend.ir import ZERO, Index, Ranges, Shape, Window
from augend.targets.layout import block_of, padded_shape

_ANY_INDEX = -(1 << 31), 1 << 31


class Coordinate(NamedTuple):
    """A vector's place along one axis.

    `lanes` has each lane's distance from `first`, or None for a lane past the end of the axis. It
    is empty if the lanes do not lie along this axis. If the end varies, `left` counts the elements
    from `first` up to it, and no lane is None.
    """

    first: Index = ZERO
    lanes: tuple[int | None, ...] = ()
    left: Index | None = None


Point: TypeAlias = tuple[Coordinate, ...]
"""Like a shape that is broadcast, it is aligned at its last axis."""


class Access(NamedTuple):
    """The elements of `work.operands[operand]` that one vector holds.

    Lane 0 is `offset` elements after the operand's `first_element`, and `lanes` has each lane's
    distance from that, or None for one that is not used. A distance is an `Index` only where it
    varies, because the lanes cross a strip's edge at a place that depends on a loop.
    """

    operand: int
    offset: Index
    lanes: tuple[int | Index | None, ...]

    @property
    def stride(self) -> int | None:
        """The constant distance between lanes, if there is one: 0 for a broadcast, 1 if dense."""
        step = self.lanes[1] if self.lanes[1] is not None else 1
        pairs = enumerate(self.lanes)
        is_even = isinstance(step, int) and all(at in (None, n * step) for n, at in pairs)
        return step if is_even and isinstance(step, int) else None


def active_lanes(point: Sequence[Coordinate], count: int) -> tuple[bool, ...]:
    spread = [coordinate.lanes for coordinate in point if coordinate.lanes]
    return tuple(all(lanes[n] is not None for lanes in spread) for n in range(count))


def first_element(operand: Operand) -> Index:
    """Where its window starts, in elements from the start of its buffer as that is stored."""
    return stored_place(operand, ())


def access_at(number: int, operand: Operand, point: Point, count: int, ranges: Ranges) -> Access:
    """`ranges` are those of the vector loops' own indices, and `count` is the number of lanes."""
    pairs = zip(reversed(point), reversed(operand.window.strided()[1]), strict=False)
    moving = [(coordinate, stride) for coordinate, stride in pairs if stride]
    used = active_lanes([coordinate for coordinate, _ in moving], count)
    if block_of(operand.buffer.memory, operand.buffer.type) is None:
        offset = sum((coordinate.first * stride for coordinate, stride in moving), ZERO)
        spread = [(coordinate.lanes, stride) for coordinate, stride in moving if coordinate.lanes]
        plain = (sum((lanes[n] or 0) * step for lanes, step in spread) for n in range(count))
        return Access(number, offset, tuple(at if used[n] else None for n, at in enumerate(plain)))

    known = defaultdict(lambda: _ANY_INDEX, ranges)

    def place(lane: int) -> Index:
        at = [first + (lanes[lane] or 0 if lanes else 0) for first, lanes, _ in point]
        return stored_place(operand, at).simplify(known)

    start = place(0)
    distances = _in_strips(operand, point, count) or [
        at.constant if (at := place(n) - start).is_constant else at for n in range(count)
    ]
    lanes = tuple(at if is_used else None for at, is_used in zip(distances, used, strict=True))
    return Access(number, start - first_element(operand).simplify(known), lanes)


def _in_strips(operand: Operand, point: Point, count: int) -> list[int | Index] | None:
    """The lanes' distances without arithmetic on indices, which is slow. None unless they lie in
    one matrix, and always start at the same column of a strip."""
    (buffer, window), column = operand, operand.window.starts[-1]
    if len(window.base) != 2 or window.base != buffer.type.shape:
        return None
    moves = [[0] * count, [0] * count]
    for axis, (first, lanes, _) in zip(reversed(window.axes), reversed(point), strict=False):
        column += first * axis.step if axis.source == 1 else 0
        for n, lane in enumerate(lanes if axis.step else ()):
            moves[axis.source][n] += (lane or 0) * axis.step
    (rows, _), (_, width) = (
        padded_shape(buffer.memory, buffer.type),
        block_of(buffer.memory, buffer.type) or (0, 1),
    )
    if not (within := column % width).is_constant:
        return None
    columns = (divmod(within.constant + across, width) for across in moves[1])
    pairs = zip(moves[0], columns, strict=True)
    return [(strip * rows + down) * width + rest - within.constant for down, (strip, rest) in pairs]


def stored_place(operand: Operand, at: Sequence[Index]) -> Index:
    """A memory that vector code reaches is plain, or keeps each matrix in strips of columns."""
    buffer, window = operand
    places = list(window.starts)
    for axis, place in zip(reversed(window.axes), reversed(at), strict=False):
        if axis.step:
            places[axis.source] += place * axis.step
    block, shape = block_of(buffer.memory, buffer.type), buffer.type.shape
    if block is None:
        return _flat(places, window.base)
    if window.base[-2:] == shape[-2:]:
        matrix, (row, column) = _flat(places[:-2], window.base[:-2]), places[-2:]
    else:
        flat = _flat(places, window.base)
        matrix = flat // prod(shape[-2:]) if len(shape) > 2 else ZERO
        row, column = flat // shape[-1] % shape[-2], flat % shape[-1]
    (rows, columns), width = padded_shape(buffer.memory, buffer.type)[-2:], block[1]
    return matrix * (rows * columns) + (column // width * rows + row) * width + column % width


def _flat(places: Sequence[Index], shape: Shape) -> Index:
    return Window.block(shape, places, ()).strided()[0]
