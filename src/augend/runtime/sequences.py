"""The lists of arrays that a script holds: ONNX's sequences, and what a loop collects.

Each function is the step of its name. It takes the step's data, and then what the step reads.
"""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from augend.errors import CapacityError, InputError
from augend.numerics.dtypes import Array, as_dtype
from augend.runtime import memory

Step = dict[str, Any]

_ARRAY_BYTES = 256
"""What an array costs beside its elements."""
_SHARE = 8
"""Sequences may take this part of the memory. Joining one takes as much again."""


class Items(NamedTuple):
    """The first `length` arrays of a `store`, which longer sequences may share."""

    store: list[Array]
    length: int
    nbytes: int


def check_room(step: Step, size: int) -> None:
    if memory.is_too_much(size * _SHARE):
        raise CapacityError(
            f"{step['where']}: its sequences take {size:,} bytes, over the limit of 1/{_SHARE} of "
            "this machine's memory; check that the model's loops end for these inputs"
        )


def sequence(step: Step, *arrays: Array) -> Items:
    return Items(list(arrays), len(arrays), sum(x.nbytes + _ARRAY_BYTES for x in arrays))


def _place(step: Step, items: Items, position: Array | None, past: int = 0) -> int:
    """The last by default. Only an insertion may be `past` the end."""
    place: int = items.length - 1 + past if position is None else position.item()
    if not -items.length <= place < items.length + past:
        raise InputError(
            f"{step['where']}: there is no position {place} in a sequence of {items.length}; "
            "check the values passed"
        )
    return place + items.length * (place < 0)


def insert(step: Step, items: Items, array: Array, position: Array | None) -> Items:
    store, length, size = items
    place = length if position is None else _place(step, items, position, 1)
    store = store if place == len(store) else store[:length]
    store.insert(place, array)
    return Items(store, length + 1, size + array.nbytes + _ARRAY_BYTES)


def erase(step: Step, items: Items, position: Array | None) -> Items:
    store = items.store[: items.length]
    gone = store.pop(_place(step, items, position))
    return Items(store, len(store), items.nbytes - gone.nbytes - _ARRAY_BYTES)


def item(step: Step, items: Items, position: Array) -> Array:
    return items.store[_place(step, items, position)]


def length(step: Step, items: Items) -> Array:
    return np.array(items.length, np.int64)


def join(step: Step, items: Items, empty_shape: Array) -> Array:
    arrays, axis = items.store[: items.length], step["axis"]
    check_room(step, items.nbytes)
    if not arrays:
        return np.empty(empty_shape.tolist(), as_dtype(step["dtype"]).numpy)
    try:
        if step["stacks"] and not axis:
            return np.array(arrays)  # Several times as fast as np.stack for small arrays.
        return np.stack(arrays, axis) if step["stacks"] else np.concatenate(arrays, axis)
    except ValueError:
        shapes = " and ".join(map(str, list(dict.fromkeys(x.shape for x in arrays))[:3]))
        raise InputError(
            f"{step['where']}: it cannot join tensors of shapes {shapes}; check the values passed"
        ) from None


def split(step: Step, array: Array, lengths: Array | None) -> Items:
    axis = step["axis"]
    size, parts = array.shape[axis], 1 if lengths is None else lengths.tolist()
    if isinstance(parts, int) and parts > 0:
        check_room(step, size // parts * _ARRAY_BYTES)
        ends = [*range(0, size, parts), size]
    elif isinstance(parts, list) and min(parts, default=0) >= 0 and sum(parts) == size:
        ends = list(accumulate(parts, initial=0))
    else:
        raise InputError(
            f"{step['where']}: its lengths do not add up to {size}; check the values passed"
        )
    pieces = (array[*[slice(None)] * axis, start:stop] for start, stop in pairwise(ends))
    return sequence(step, *((x if step["keeps"] else x.squeeze(axis)).copy() for x in pieces))


def overwrite(step: Step, array: Array, parts: Items, corners: Items) -> Array:
    """A copy with each part written at its corner, which is moved until the part fits."""
    array = array.copy()
    for part, corner in zip(parts.store[: parts.length], corners.store, strict=False):
        axes = zip(corner.tolist(), part.shape, array.shape, strict=True)
        array[*(slice(at := max(min(start, n - m), 0), at + m) for start, m, n in axes)] = part
    return array


STEPS = {
    each.__name__: each for each in (sequence, insert, erase, item, length, join, split, overwrite)
}
