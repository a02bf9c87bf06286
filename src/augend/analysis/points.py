"""Evaluates index expressions at many points of an iteration space at once, with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import TypeAlias

import numpy as np

from augend.ir import Block, Index, Op, Shape, Span
from augend.numerics.dtypes import Array

Points: TypeAlias = Mapping[str, Array | int]
"""The values of the loop indices, which broadcast against each other."""

Batch: TypeAlias = dict[str, Array]
"""The loop indices in many executions of an op. It has at least one entry."""

BATCH_SIZE = 1 << 16

_UFUNCS: dict[str, np.ufunc] = {
    "*": np.multiply, "//": np.floor_divide, "%": np.mod, "min": np.minimum, "max": np.maximum,
    "<": np.less, "==": np.equal,
}  # fmt: skip

_WORTH_COMPILING = 40


def evaluate(index: Index, points: Points, shape: Shape) -> Array:
    total = np.full(shape, index.constant)
    for atom, factor in index.terms:
        if isinstance(atom, str):
            total += factor * points[atom]
        else:
            sides = (evaluate(side, points, shape) for side in (atom.left, atom.right))
            total += factor * _UFUNCS[atom.kind](*sides)
    return total


class Evaluator:
    """Gives the `values` of some indices at one point after another. After many calls it compiles
    them to a Python function, which is several times as quick."""

    def __init__(self, indices: Sequence[Index]) -> None:
        self._indices, self._calls = indices, 0
        self.values: Callable[[Mapping[str, int]], tuple[int, ...]] = self._interpreted

    def _interpreted(self, at: Mapping[str, int]) -> tuple[int, ...]:
        self._calls += 1
        if self._calls == _WORTH_COMPILING:
            names: list[str] = []
            code = "".join(f"{_code(index, names)}," for index in self._indices)
            self.values = eval(f"lambda at: ({code})", {f"n{n}": x for n, x in enumerate(names)})
        return tuple([index.evaluate(at) for index in self._indices])


def _code(index: Index, names: list[str]) -> str:
    """Python for an index, which is safe to `eval`. Its names join `names`, and appear as `n0`,
    `n1` and so on, since no literal equals a `Symbol`."""
    terms = [f"{index.constant:d}"]
    for atom, factor in index.terms:
        if isinstance(atom, str):
            code = f"at[n{len(names)}]"
            names.append(atom)
        else:
            kind, left, right = atom.kind, _code(atom.left, names), _code(atom.right, names)
            is_call = kind in ("min", "max")
            code = f"{kind}({left}, {right})" if is_call else f"({left} {kind} {right})"
        terms.append(code if factor == 1 else f"{factor:d} * {code}")
    return f"({' + '.join(terms)})"


def alike(indices: Iterable[Index], points: Points, shape: Shape) -> tuple[Array, Array]:
    """Partitions the points into classes in which every index has one value. Returns the row-major
    number of the first point of each class, and the class of each point."""
    firsts, kinds = np.zeros(min(prod(shape), 1), np.int64), np.zeros(prod(shape), np.int64)
    for index in dict.fromkeys(indices):
        values = evaluate(index, points, shape).ravel()
        if (values != values[firsts][kinds]).any():
            keys = np.unique(values, return_inverse=True)[1] * len(firsts) + kinds
            _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, kinds.reshape(shape)


def visits(block: Block, points: Batch, wanted: Callable[[Op], bool]) -> Iterator[tuple[Op, Batch]]:
    """The executions of the wanted ops, with their loop indices."""
    for op in block.ops:
        if wanted(op):
            yield op, points
        elif not any(map(wanted, op.walk())):
            continue
        elif op.name == "if":
            holds = values_in(op.attrs["condition"], points) != 0
            for arm, taken in zip(op.blocks, (holds, ~holds), strict=True):
                yield from visits(arm, pick(points, taken), wanted)
        else:
            for inner in iterations(op.spans, points):
                yield from visits(op.blocks[0], inner, wanted)


def iterations(spans: Sequence[Span], points: Batch) -> Iterator[Batch]:
    """Each of the points with each value of the spans, in batches."""
    if not spans:
        yield points
        return
    name, start, stop = spans[0]
    stops = values_in(stop, points)
    ends = np.maximum(stops - values_in(start, points), 0).cumsum()
    total = int(ends.max(initial=0))
    for first in range(0, total, BATCH_SIZE):
        numbers = np.arange(first, min(first + BATCH_SIZE, total))
        owners = ends.searchsorted(numbers, side="right")
        values = stops[owners] + numbers - ends[owners]
        yield from iterations(spans[1:], pick(points, owners) | {name: values})


def pick(points: Batch, which: Array | slice) -> Batch:
    return {name: values[which] for name, values in points.items()}


def values_in(index: Index, points: Batch) -> Array:
    return evaluate(index, points, next(iter(points.values())).shape)
