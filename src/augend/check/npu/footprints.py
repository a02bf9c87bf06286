"""The footprint of an operand, which is the set of bytes that it touches.

To compare footprints quickly, each memory is partitioned into cells: sets of bytes that every
footprint either covers or misses. A footprint is then a few cell numbers.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import lru_cache

import numpy as np

from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import Operand
from augend.host.forks import cached_property
from augend.ir import Index, Shape, Type, Window
from augend.numerics.dtypes import Array
from augend.numerics.integers import ceil_div
from augend.targets.layout import block_of, element_places, padded_shape
from augend.targets.record import Memory


class Footprint:
    """`runs` has a row (start, stop) for each byte range. `cut_into_cells` fills in `cells`."""

    def __init__(self, buffer: Buffer, runs: Array) -> None:
        self.buffer, self.storage, self.runs = buffer, buffer.storage, runs
        self.cells: tuple[int, ...] = ()

    @cached_property
    def size(self) -> int:
        return int(np.diff(self.runs).sum())

    def blocks(self, size: int) -> set[int]:
        """Which blocks of `size` bytes it touches."""
        runs = self.runs.tolist()
        return {
            block for start, stop in runs for block in range(start // size, ceil_div(stop, size))
        }


class Locator:
    """Gives an operand's footprint in any iteration. It depends only on the values of `indices`.

    The ranges are rounded out to multiples of `word` bytes. Equal footprints are shared via
    `known`.
    """

    def __init__(self, operand: Operand, known: dict[Hashable, Footprint], word: int = 1) -> None:
        self.buffer, self.window = buffer, window = operand
        self._known, self._word = known, word
        self._is_plain = block_of(buffer.memory, buffer.type) is None
        self._offset, self._strides = window.strided()
        self.indices: tuple[Index, ...] = buffer.start, self._offset

    def at(self, indices: Mapping[str, int]) -> Footprint:
        buffer, shape = self.buffer, self.window.shape
        start, offset = buffer.start.evaluate(indices), self._offset.evaluate(indices)
        key = buffer, start, offset, shape, self._strides, self._word
        if key not in self._known:
            if self._is_plain:
                runs = strided_runs(shape, self._strides) + offset
            else:
                runs = _tiled_runs(buffer.memory, buffer.type, self.window, indices)
            runs = runs * buffer.type.dtype.itemsize + start
            if self._word > 1:
                runs = (runs + np.array([0, self._word - 1])) // self._word * self._word
            self._known[key] = Footprint(buffer, runs)
        return self._known[key]


@lru_cache(maxsize=256)
def strided_runs(shape: Shape, strides: Shape) -> Array:
    """The contiguous ranges of a strided view, as rows (start, stop) in elements."""
    if 0 in shape:
        return np.zeros((0, 2), np.int64)
    moves = [(stride, n) for stride, n in zip(strides, shape, strict=True) if stride]
    starts, length = np.array([sum(min(stride, 0) * (n - 1) for stride, n in moves)]), 1
    for stride, n in sorted((abs(stride), n) for stride, n in moves):
        if stride == length and len(starts) == 1:
            length *= n
        else:
            starts = np.add.outer(np.arange(n) * stride, starts).ravel()
    return np.stack([starts, starts + length], axis=1)


@lru_cache(maxsize=64)
def owners(memory: Memory, type: Type) -> Array:
    """For each place in a tiled layout, the row-major number of the element that is stored there.
    Padding counts as the nearest element."""
    padded = padded_shape(memory, type)
    nearest = np.ix_(
        *(np.minimum(range(p), n - 1) for p, n in zip(padded, type.shape, strict=True))
    )
    places = element_places(memory, Type(type.kind, type.dtype, padded))
    found = np.empty(places.size, np.int32)
    found[places] = np.ravel_multi_index(nearest, type.shape)
    return found


def _tiled_runs(memory: Memory, type: Type, window: Window, at: Mapping[str, int]) -> Array:
    if window.size == 0:
        return np.zeros((0, 2), np.int64)
    if window == Window.whole(type.shape):
        return np.array([[0, np.prod(padded_shape(memory, type))]])
    touched = np.zeros(type.shape, bool)
    window.of(touched, at)[...] = True
    stored = touched.ravel()[owners(memory, type)]
    return np.flatnonzero(np.diff(stored, prepend=False, append=False)).reshape(-1, 2)


def cut_into_cells(footprints: list[Footprint], families: Mapping[Buffer, Buffer]) -> None:
    """Numbers the cells of each memory, and tells each footprint which ones it covers. Buffers of
    different `families` never meet, and so share no cell."""
    storages: dict[Hashable, list[Footprint]] = {}
    for footprint in footprints:
        if len(footprint.runs):
            key = footprint.storage, families.get(footprint.buffer)
            storages.setdefault(key, []).append(footprint)
    count = 0
    for group in storages.values():
        count += _cut(group, count)


def _cut(footprints: list[Footprint], first: int) -> int:
    # A piece is the bytes between two consecutive end points of ranges.
    runs = np.concatenate([footprint.runs for footprint in footprints])
    ends, places = np.unique(runs.ravel(), return_inverse=True)
    lows, lengths = places[::2], places[1::2] - places[::2]
    totals = np.cumsum(lengths)
    pieces = np.arange(totals[-1]) + np.repeat(lows - totals + lengths, lengths)
    groups = np.split(pieces, totals[np.cumsum([len(f.runs) for f in footprints]) - 1])[:-1]

    # Partition refinement: each footprint moves its part of every cell into a new cell.
    labels, fresh = np.zeros(len(ends), np.int64), 1
    renamed = np.empty(len(pieces) + 1, np.int64)
    for group in groups:
        old = labels[group]
        # Of the new labels that are written for one old label, the last stays.
        renamed[old] = np.arange(fresh, fresh := fresh + len(group))
        labels[group] = renamed[old]
    # A footprint has all of a cell's pieces or none, so one piece stands for each cell.
    examples, cells = np.unique(labels, return_index=True)[1], np.full(len(ends), -1)
    cells[examples] = np.arange(first, first + len(examples))
    for footprint, group in zip(footprints, groups, strict=True):
        own = cells[group]
        footprint.cells = tuple(set(own[own >= 0].tolist()))
    return len(examples)
