"""Operators that pick elements by their places. Every index is checked."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from augend.frontends.data_movement import along, check_positions, positions, spread
from augend.frontends.importing import Operand, filled
from augend.frontends.onnx.blocked import Blocked
from augend.frontends.onnx.graph import Node, Operator
from augend.frontends.shapes import shown
from augend.ir.requirements import agree, at_most
from augend.ir.sizes import is_dynamic, larger, smaller
from augend.ir.window import row_major
from augend.lang import arranging
from augend.lang.arithmetic import cast, limited_where_used, maximum, minimum, require, where
from augend.lang.block_scaled import lookup
from augend.lang.values import Tile
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.dtypes import i32


def checked_places(node: Node, indices: Operand, size: int) -> Operand:
    """Indices as non-negative i32. Constants are checked now, and others as the model runs."""
    node.need(size or agree(indices.size, 0), "it indexes an empty axis")
    known = None if is_dynamic(size) else indices.values
    if known is not None and ((-size <= known) & (known < size)).all():
        return Operand((known % max(size, 1)).astype(np.int32))
    limits = -size, size - 1, "an index"
    if known is None:
        index = cast(Tile(require(indices.array.read(), *limits)), i32)
    else:
        index = cast(limited_where_used(known, *limits), i32)
    # The limits change no value, but let the proof see that it is within the axis.
    return Operand(minimum(maximum(where(index < 0, index + size, index), 0), size - 1))


def _picked(x: Operand, flat: Any) -> Operand:
    """The elements at these row-major places."""
    return Operand(arranging.gather(x.array.reshape(x.size), flat))


def looked_up(node: Node, weights: BlockScaled, places: Operand, axis: int) -> Operand:
    """Lines of a matrix along `axis`, whose blocks run along the other."""
    node.checked_shape((*places.shape, weights.shape[0]))
    lines = Operand(cast(lookup(weights, places.array), node.dtype))
    return lines.transposed((places.ndim, *range(places.ndim))) if axis else lines


def taken(node: Node, x: Operand, places: Operand, axis: int) -> Operand:
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shape, known = node.checked_shape((*before, *places.shape, *after)), places.values
    if not all(shape):
        return Operand(filled(0, x.dtype, shape))
    if known is not None and (np.diff(known.reshape(-1)) == 1).all():
        run = slice(first := int(known.flat[0]), first + known.size)
        return x.sliced(along(axis, run)).reshaped(shape)
    outer, inner, rows = prod(before), prod(after), places.array.reshape(1, -1, 1)
    rows = rows + positions(3, 0, outer) * size if outer != 1 else rows
    return _picked(x, rows * inner + positions(3, 2, inner) if inner != 1 else rows).reshaped(shape)


@Operator("Gather", "selects")
def gather(node: Node, x: Operand, indices: Operand) -> Operand:
    axis = node.axis_of(x.ndim)
    if is_dynamic(x.shape[axis]) and indices.size == 1 and indices.sizes:
        picked = x.sliced(along(axis, indices.sizes[0]))
        return picked.reshaped((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    places = checked_places(node, indices, x.shape[axis])
    if isinstance(x, Blocked) and x.axis != axis and places.size:
        return looked_up(node, x.weights(), places, axis)
    return taken(node, x, places, axis)


@Operator("GatherElements", "selects")
def gather_elements(node: Node, x: Operand, indices: Operand) -> Operand:
    places = element_places(node, x, indices)
    return _picked(x, places) if indices.size else Operand(filled(0, x.dtype, indices.shape))


def element_places(node: Node, x: Operand, indices: Operand) -> Any:
    """The row-major places in `x` of the elements that indices along the node's axis pick."""
    axis, pitches = node.axis_of(x.ndim), row_major(x.shape)
    others = [other for other in range(x.ndim) if other != axis]
    node.need(
        indices.ndim == x.ndim and all(at_most(indices.shape[a], x.shape[a]) for a in others),
        f"indices of shape {shown(indices.shape)} do not suit shape {shown(x.shape)}",
    )
    if not indices.size:
        return filled(0, i32, indices.shape)
    ramps = (positions(x.ndim, a, indices.shape[a]) * pitches[a] for a in others)
    return sum(ramps, checked_places(node, indices, x.shape[axis]).array * pitches[axis])


@Operator("GatherND", "selects")
def gather_nd(node: Node, x: Operand, indices: Operand) -> Operand:
    node.need_rank(indices, 1, "the tensor of indices")
    batch, depth = node.attributes.get("batch_dims", 0), int(indices.shape[-1])
    node.need(
        0 <= batch < indices.ndim
        and 0 < depth <= x.ndim - batch
        and all(map(agree, indices.shape[:batch], x.shape[:batch])),
        f"indices of shape {shown(indices.shape)} do not suit shape {shown(x.shape)}",
    )
    count, sizes = prod(x.shape[:batch]), x.shape[batch : batch + depth]
    shape = node.checked_shape((*indices.shape[:-1], *x.shape[batch + depth :]))
    if not all(shape):
        return Operand(filled(0, x.dtype, shape))
    tuples = indices.reshaped((count, prod(indices.shape[batch:-1]), depth))
    rows = positions(2, 0, count)
    for axis, size in enumerate(sizes):
        rows = rows * size + checked_places(node, tuples.sliced((..., axis)), size).array
    table = x.reshaped((count * prod(sizes), prod(x.shape[batch + depth :])))
    return taken(node, table, Operand(rows), 0).reshaped(shape)


@Operator("Pad", "selects", static=(1, 3))
def pad(
    node: Node, x: Operand, pads: Operand, value: Operand | None = None, axes: Operand | None = None
) -> Operand:
    """A negative width cuts."""
    given, chosen = node.numbers(pads) or [], node.numbers(axes)
    padded = node.axes_of(x.ndim, range(x.ndim) if chosen is None else chosen)
    node.need(len(given) == 2 * len(padded), f"pads has {len(given)} values for {len(padded)} axes")
    pairs = dict(zip(padded, zip(given, given[len(padded) :], strict=False), strict=True))
    ends = [pairs.get(axis, (0, 0)) for axis in range(x.ndim)]
    shape = node.checked_shape([n + sum(pair) for n, pair in zip(x.shape, ends, strict=True)])
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    if mode == "constant":
        zero = Operand(np.zeros((), x.dtype.numpy))
        filler = node.scalar(value, "constant_value") if value and value.size else zero
        return Operand(spread(x.array, filler.array, (1,) * x.ndim, ends))
    kept = [
        slice(larger(-before, 0), larger(n + smaller(after, 0), 0))
        for n, (before, after) in zip(x.shape, ends, strict=True)
    ]
    x = x.sliced(tuple(kept))
    for axis, (before, after) in enumerate(ends):
        if any(widths := (larger(before, 0), larger(after, 0))):
            node.need(at_most(1, x.shape[axis]), "it repeats the elements of an empty axis")
            check_positions(shape[axis], "axis")
            x = taken(node, x, Operand(_sources(x.shape[axis], widths, mode)), axis)
    return x


def _sources(size: int, widths: tuple[int, int], mode: Any) -> Any:
    """For each place of a padded axis, the one that it repeats."""
    if not is_dynamic(size, *widths):
        return np.pad(np.arange(size, dtype=np.int32), widths, mode)
    places = positions(1, 0, size + sum(widths)) - widths[0]
    if mode == "edge":
        return minimum(maximum(places, 0), size - 1)
    if mode == "wrap":
        return places % size
    places %= (period := larger(2 * size - 2, 1))
    return minimum(places, period - places)


@Operator("Trilu")
def triangle(node: Node, x: Operand, diagonal: Operand | None = None) -> Any:
    node.need_rank(x, 2)
    if not x.size:
        return x
    offset = node.scalar(diagonal, "k").array if diagonal else 0
    distance = positions(2, 1, x.shape[-1]) - positions(2, 0, x.shape[-2])
    is_kept = distance >= offset if node.attributes["upper"] else distance <= offset
    return where(is_kept, x.array, Operand(np.zeros((), x.dtype.numpy)).array)
