"""Operations that read or write slices whose starts are computed. A start is clamped to fit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import and_
from typing import Any

from augend.frontends.data_movement import positions
from augend.frontends.importing import Operand, filled
from augend.frontends.shapes import shown
from augend.frontends.stablehlo.module import Node
from augend.frontends.stablehlo.sizes import Traced, known
from augend.frontends.stablehlo.sums import COMBINERS, ON_TRUTH_VALUES
from augend.ir import Shape
from augend.ir.requirements import at_most
from augend.ir.sizes import larger, smaller
from augend.lang import arranging, routines
from augend.lang.arithmetic import cast, elementwise, maximum, minimum, where
from augend.lang.values import Symbolic
from augend.numerics.dtypes import boolean, i32, i64

Start = Any
"""A size, or an array of the program that has a start for each slice."""


def _start(x: Operand) -> Start:
    return x.sizes[0] if not x.ndim and x.sizes else x.array


def _clamped(node: Node, shape: Shape, starts: Sequence[Start], sizes: Shape) -> list[Start]:
    fits = len(sizes) == len(shape) and all(at_most(0, n) for n in sizes)
    node.need(
        fits and all(map(at_most, sizes, shape)),
        f"a slice of shape {shown(sizes)} does not fit shape {shown(shape)}",
    )

    def clamped(start: Start, last: int) -> Start:
        if not isinstance(start, Symbolic):
            return smaller(larger(start, 0), last)
        return last and cast(minimum(maximum(start, 0), last), i32)

    return [clamped(start, n - size) for start, n, size in zip(starts, shape, sizes, strict=True)]


def _slices(x: Symbolic, starts: Sequence[Start], sizes: Shape, batch: Shape = ()) -> Any:
    """Of shape `batch + sizes`. The axes at the end that are taken whole make the rows."""
    if not any(isinstance(start, Symbolic) for start in starts):
        part = x[tuple(slice(start, start + n) for start, n in zip(starts, sizes, strict=True))]
        return part.broadcast((*batch, *sizes))
    depth = max(axis + 1 for axis in range(x.ndim) if sizes[axis] != x.shape[axis])
    rows: Any = 0
    for axis, start in enumerate(starts[:depth]):
        place = start[..., *[None] * depth] if isinstance(start, Symbolic) else start
        place = place if sizes[axis] == 1 else positions(depth, axis, sizes[axis]) + place
        rows = rows * x.shape[axis] + place if axis else place
    table = x.reshape(prod(x.shape[:depth]), *x.shape[depth:])
    return arranging.gather(table, rows).broadcast((*batch, *sizes))


def dynamic_slice(node: Node, x: Traced, *starts: Traced) -> Any:
    sizes = tuple(node.attributes["slice_sizes"])
    return _slices(x.array, _clamped(node, x.shape, list(map(_start, starts)), sizes), sizes)


def strided_slice(node: Node, x: Symbolic, *bounds: Sequence[int]) -> Any:
    names = "start_indices", "limit_indices", "strides"
    parts = tuple(map(slice, *(bounds or (node.attributes[name] for name in names))))
    for part, n in zip(parts, x.shape, strict=True):
        is_inside = all(map(at_most, (0, part.start, part.stop), (part.start, part.stop, n)))
        node.need(is_inside and part.step > 0, f"its slice is outside shape {shown(x.shape)}")
    return x[parts]


def real_dynamic_slice(node: Node, x: Traced, start: Traced, limit: Traced, strides: Traced) -> Any:
    """With a start that comes from data, JAX writes the limit as that start plus the sizes."""
    steps = known(node, strides)
    is_window = limit.operation == "add" and limit.operands[0] is start and set(steps) == {1}
    if start.sizes is not None or not is_window:
        return strided_slice(node, x.array, known(node, start), known(node, limit), steps)
    sizes = tuple(known(node, limit.operands[1]))
    return _slices(x.array, _clamped(node, x.shape, list(start.array), sizes), sizes)


def _index_vectors(indices: Operand, axis: int) -> Any:
    """With the axis that holds each vector last."""
    if axis == indices.ndim:
        return indices.array[..., None]
    return indices.array.transpose(*range(axis), *range(axis + 1, indices.ndim), axis)


def gather(node: Node, x: Traced, indices: Traced) -> Any:
    axes, sizes = node.attributes["dimension_numbers"], tuple(node.attributes["slice_sizes"])
    vectors, starts = _index_vectors(indices, axes["index_vector_dim"]), list[Start]([0] * x.ndim)
    batch = vectors.shape[:-1]
    node.need_sizes(vectors.shape[-1:], (len(axes["start_index_map"]),), "an index vector")
    for place, axis in enumerate(axes["start_index_map"]):
        starts[axis] = _start(Operand(vectors[..., place]))
    starts = _clamped(node, x.shape, starts, sizes)
    pairs = zip(axes["operand_batching_dims"], axes["start_indices_batching_dims"], strict=True)
    for axis, own in pairs:
        own -= own > axes["index_vector_dim"]
        node.need_sizes((batch[own],), (x.shape[axis],), "the batch of indices")
        starts[axis] = 0 if x.shape[axis] == 1 else positions(len(batch), own, batch[own])
    dropped = axes["collapsed_slice_dims"] + axes["operand_batching_dims"]
    node.need(all(sizes[axis] == 1 for axis in dropped), "it drops an axis whose size is not 1")
    kept = [n for axis, n in enumerate(sizes) if axis not in dropped]
    result = _slices(x.array, starts, sizes, batch).reshape((*batch, *kept))
    places = [axis for axis in range(result.ndim) if axis not in axes["offset_dims"]]
    return result.transpose(list(map((places + axes["offset_dims"]).index, range(result.ndim))))


def _placed(update: Symbolic, starts: Sequence[Start], shape: Shape) -> tuple[Any, list[Any]]:
    """The update at its place in an array of this shape, and the conditions for being inside it."""
    widths, corner, sizes, conditions = [], [], [], []
    for axis, (start, n, size) in enumerate(zip(starts, shape, update.shape, strict=True)):
        if size != n:
            offsets = positions(len(shape), axis, n) - start
            conditions.append((offsets >= 0) & (offsets < size))
        # An axis of one element broadcasts. Any other is a slice of the update with padding.
        room = 0 if size == 1 else n - size
        before = room if isinstance(start, Symbolic) else room and start
        widths.append((before, room if isinstance(start, Symbolic) else room - before))
        corner.append(room and before - start)
        sizes.append(size + room)
    padded = arranging.pad(update, widths, filled(0, update.dtype))
    return _slices(padded, corner, tuple(sizes)), conditions


def dynamic_update_slice(node: Node, x: Traced, update: Traced, *starts: Traced) -> Any:
    corner = _clamped(node, x.shape, list(map(_start, starts)), update.shape)
    moved, conditions = _placed(update.array, corner, x.shape)
    return where(reduce(and_, conditions), moved, x.array) if conditions else moved


def scatter(node: Node, x: Traced, indices: Traced, update: Traced) -> Any:
    """As in XLA, a slice that is not wholly inside is left out."""
    axes, starts = node.attributes["scatter_dimension_numbers"], list[Start]([0] * x.ndim)
    vectors = _index_vectors(indices, axes["index_vector_dim"])
    batch, indexed = vectors.shape[:-1], axes["scattered_dims_to_operand_dims"]
    vectors = vectors.reshape(len(indexed)) if prod(batch) == 1 else vectors
    for place, axis in enumerate(indexed):
        starts[axis] = _start(Operand(vectors[..., place]))
    window = (update.shape[axis] for axis in axes["update_window_dims"])
    dropped = axes["inserted_window_dims"] + axes["input_batching_dims"]
    sizes = tuple(1 if axis in dropped else next(window) for axis in range(x.ndim))
    corner = _clamped(node, x.shape, starts, sizes)
    conditions = [
        elementwise("eq", start, clamped)
        for start, clamped in zip(starts, corner, strict=True)
        if isinstance(start, Symbolic) or start != clamped
    ]
    fn = COMBINERS.get(node.attributes["combiner"])
    fn = ON_TRUTH_VALUES.get(fn, fn) if fn and x.dtype is boolean else fn
    if prod(batch) == 1:  # This needs no subscript from an array, so an NPU can do it.
        moved, inside = _placed(update.array.reshape(sizes), corner, x.shape)
        moved, conditions = elementwise(fn, x.array, moved) if fn else moved, inside + conditions
        return where(reduce(and_, conditions), moved, x.array) if conditions else moved

    pairs = zip(axes["input_batching_dims"], axes["scatter_indices_batching_dims"], strict=True)
    for axis, own in pairs:
        own -= own > axes["index_vector_dim"]
        node.need_sizes((batch[own],), (x.shape[axis],), "the batch of indices")
        corner[axis] = positions(len(batch), own, batch[own])
    depth = max((axis + 1 for axis in range(x.ndim) if sizes[axis] != x.shape[axis]), default=0)
    rows: Any = filled(0, i32, (*batch, *sizes[:depth]))
    for axis, start in enumerate(corner[:depth]):
        place = start[..., *[None] * depth] if isinstance(start, Symbolic) else start
        rows = rows * x.shape[axis] + positions(depth, axis, sizes[axis]) + place
    for condition in conditions:
        rows = where(condition[..., *[None] * depth], rows, -1)
    order = [axis for axis in range(update.ndim) if axis not in axes["update_window_dims"]]
    table = x.array.reshape(prod(x.shape[:depth]), prod(x.shape[depth:]))
    updates = update.array.transpose(*order, *axes["update_window_dims"])
    if fn == "add" and x.dtype.is_integer:  # Only the totals have to fit.
        table, updates = cast(table, i64), cast(updates, i64)
    return routines.scatter(table, rows, updates, fn, node.layer, x.dtype).reshape(x.shape)


def unsupported_scatter(node: Node) -> str | None:
    if len(node.results) > 1:
        return "several operands"
    if node.attributes["combiner"] in (*COMBINERS, "replace"):
        return None
    return "a body other than set, add, multiply, min or max"
