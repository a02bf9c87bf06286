"""Checks that the iterations of a parallel loop touch different elements of what they write."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from math import prod

import numpy as np

from augend.analysis.points import BATCH_SIZE, Batch, iterations, pick, values_in, visits
from augend.analysis.stripes import overlaps, touches
from augend.check.errors import refuse
from augend.errors import KernelError
from augend.ir import Function, Op, Value, Window
from augend.ir.builder import walk_with_ranges
from augend.numerics.dtypes import Array

_STEP = "step number"
"""The key under which a batch holds the number of each point's parallel iteration."""

_SEVERAL = -1


def check_races(function: Function) -> None:
    for loop, ranges in walk_with_ranges(function.body.ops, {}):
        for accesses, _ in overlaps(loop, ranges) if loop.attrs.get("parallel") else ():
            ops = {op for op, _ in accesses}
            around = (op for op in function.body.walk() if not ops.isdisjoint(op.walk()))
            if any(index.is_dynamic for op in around for index in op.own_indices()):
                raise refuse(
                    next(op for op, _ in accesses if op.name == "store"),
                    "steps of ag.parallel may touch the same elements here. With sizes that are "
                    "known only at run time, each must keep to its own index, or its own tile, "
                    "along some axis; do that, or loop over range or ag.tiles instead",
                )
            _compare_elements(function, loop, accesses[0][0].operands[0])


def _compare_elements(function: Function, loop: Op, buffer: Value) -> None:
    """The exact test: follow every access of every iteration, many iterations at a time."""
    for _, outer in visits(function.body, {_STEP: np.zeros(1, np.int64)}, lambda op: op is loop):
        for place in range(len(outer[_STEP])):
            _compare_steps(loop, pick(outer, slice(place, place + 1)), buffer)


def _compare_steps(loop: Op, outer: Batch, buffer: Value) -> None:
    # For each op and element: the iteration that touched it, 0 if none did, or _SEVERAL.
    visitors: dict[Op, Array] = {}
    done = 0
    for steps in iterations(loop.spans, outer):
        steps[_STEP] = done + 1 + np.arange(len(steps[_STEP]))
        done += len(steps[_STEP])
        for op, points in visits(loop.blocks[0], steps, lambda op: touches(op, buffer)):
            if op not in visitors:
                visitors[op] = np.zeros(prod(buffer.shape), np.int64)
            for at, elements in _elements(op.window, points):
                step = at[_STEP][:, None]
                _mark(visitors[op], elements, step)
                for other in filter(partial(_conflict, op), visitors):
                    if (clashes := _is_foreign(visitors[other][elements], step).any(axis=1)).any():
                        first = clashes.argmax()
                        raise _race(op, other, {s.name: int(at[s.name][first]) for s in loop.spans})


def _elements(window: Window, points: Batch) -> Iterator[tuple[Batch, Array]]:
    """Chunks of the points, each with a matrix whose rows are the window's elements at them."""
    offset, strides = window.strided()
    moves = (
        np.arange(n) * stride for n, stride in zip(window.shape, strides, strict=True) if stride
    )
    pattern = reduce(np.add.outer, moves, np.zeros(1, np.int64)).ravel()
    count = max(1, BATCH_SIZE // len(pattern))
    for first in range(0, len(points[_STEP]), count):
        some = pick(points, slice(first, first + count))
        yield some, values_in(offset, some)[:, None] + pattern


def _is_foreign(visitors: Array, step: Array) -> Array:
    """Whether each element has been touched by an iteration other than `step`."""
    return np.asarray((visitors != 0) & (visitors != step))


def _mark(visitors: Array, elements: Array, step: Array) -> None:
    before = visitors[elements]
    visitors[elements] = step
    visitors[elements[_is_foreign(before, step) | (visitors[elements] != step)]] = _SEVERAL


def _conflict(a: Op, b: Op) -> bool:
    return "store" in (a.name, b.name) and not (a.attrs.get("atomic") and b.attrs.get("atomic"))


def _race(op: Op, other: Op, point: dict[str, int]) -> KernelError:
    does, did = ("writes" if access.name == "store" else "reads" for access in (op, other))
    step = ", ".join(f"{name} = {value}" for name, value in point.items())
    return refuse(
        op,
        f"step {step} of ag.parallel {does} elements that another step {did} at "
        f"{other.location}; give each step its own elements, add with "
        "ag.store(..., atomic=True), or loop over range or ag.tiles instead",
    )
