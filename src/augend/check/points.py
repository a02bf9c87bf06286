"""Evaluates indices at many points of a loop nest at once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import prod
from typing import TypeAlias

import numpy as np

from augend.ir.index import Index
from augend.ir.window import Shape
from augend.numerics.dtypes import Array

Points: TypeAlias = Mapping[str, Array | int]
"""The values of the loop indices, which broadcast against each other."""

_UFUNCS: dict[str, np.ufunc] = {
    "*": np.multiply, "//": np.floor_divide, "%": np.mod, "min": np.minimum, "max": np.maximum,
    "<": np.less, "==": np.equal,
}  # fmt: skip


def evaluate(index: Index, points: Points, shape: Shape) -> Array:
    total = np.full(shape, index.constant)
    for atom, factor in index.terms:
        if isinstance(atom, str):
            total += factor * points[atom]
        else:
            sides = (evaluate(side, points, shape) for side in (atom.left, atom.right))
            total += factor * _UFUNCS[atom.kind](*sides)
    return total


def alike(indices: Iterable[Index], points: Points, shape: Shape) -> tuple[Array, Array]:
    """Sorts the points into kinds that give every index the same value. Returns the row-major
    number of the first point of each kind, and the kind of each point."""
    firsts, kinds = np.zeros(min(prod(shape), 1), np.int64), np.zeros(prod(shape), np.int64)
    for index in dict.fromkeys(indices):
        values = evaluate(index, points, shape).ravel()
        if (values != values[firsts][kinds]).any():
            keys = np.unique(values, return_inverse=True)[1] * len(firsts) + kinds
            _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, kinds.reshape(shape)
