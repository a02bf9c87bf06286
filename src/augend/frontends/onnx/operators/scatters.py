"""Operators that write elements at places that an array gives. Every index is checked."""

from __future__ import annotations

from math import prod
from typing import Any

from augend.frontends.data_movement import positions
from augend.frontends.importing import Operand, filled
from augend.frontends.onnx.graph import Node, Operator
from augend.frontends.onnx.operators.indexing import checked_places, element_places
from augend.frontends.onnx.operators.reductions import divided_halves, halves
from augend.frontends.shapes import shown
from augend.ir.requirements import agree, at_most
from augend.ir.sizes import larger
from augend.lang.arithmetic import cast, require
from augend.lang.routines import scatter
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import boolean, i32, i64


def _reduced(node: Node, x: Symbolic, places: Symbolic, updates: Symbolic) -> Any:
    """Scatters along the first axis, with the node's reduction."""
    fn = node.choice("reduction", "none", "add", "mul", "max", "min", "mean")
    if x.dtype is boolean:
        node.need(fn != "mean", "truth values have no mean")
        fn = {"add": "max", "mul": "min"}.get(fn, fn)
    if fn not in ("add", "mean"):
        return scatter(x, places, updates, None if fn == "none" else fn)
    count: Any = 1
    if fn == "mean":
        ones = filled(1, i32, (x.shape[0], *[1] * (x.ndim - 1)))
        count = scatter(ones, places, filled(1, i32, places.shape), "add")
    if x.dtype.is_float:
        total = scatter(x, places, updates, "add", node.layer, node.dtype if fn == "add" else None)
        return total if fn == "add" else total / cast(count, total.dtype)
    # Only a result has to fit, and not the sums on the way to it. A mean is rounded down.
    if x.dtype is not i64:
        return scatter(cast(x, i64), places, cast(updates, i64), "add") // count
    high, low = (
        scatter(a, places, b, "add") for a, b in zip(halves(x), halves(updates), strict=True)
    )
    return divided_halves(high, low, count)[0]


@Operator("ScatterElements", "converts")
def scatter_elements(node: Node, x: Operand, indices: Operand, updates: Operand) -> Any:
    node.need_shape(updates, indices.shape, "the tensor of updates")
    places = element_places(node, x, indices)
    return _reduced(node, x.array.reshape(x.size), places, updates.array).reshape(x.shape)


@Operator("ScatterND", "converts")
def scatter_nd(node: Node, x: Operand, indices: Operand, updates: Operand) -> Any:
    node.need_rank(indices, 1, "the tensor of indices")
    lead, depth = indices.shape[:-1], int(indices.shape[-1])
    problem = f"indices of shape {shown(indices.shape)} do not suit shape {shown(x.shape)}"
    node.need(depth <= x.ndim, problem)
    node.need_shape(updates, (*lead, *x.shape[depth:]), "the tensor of updates")
    if not indices.size and depth:
        return x
    rows: Any = filled(0, i32, lead)
    for axis, size in enumerate(x.shape[:depth]):
        rows = rows * size + checked_places(node, indices.sliced((..., axis)), size).array
    table = x.array.reshape(prod(x.shape[:depth]), prod(x.shape[depth:]))
    return _reduced(node, table, rows, updates.array).reshape(x.shape)


@Operator("TensorScatter", "converts")
def update_cache(node: Node, cache: Operand, update: Operand, starts: Operand | None = None) -> Any:
    axis = node.axis_of(cache.ndim)
    node.need(axis > 0, "its axis is the batch's")
    node.need(update.ndim == cache.ndim, "the cache and the update differ in rank")
    (batch, *between, room), after = cache.shape[: axis + 1], cache.shape[axis + 1 :]
    length = update.shape[axis]
    node.need_shape(update, (batch, *between, length, *after), "the update")
    node.need(at_most(length, room), "the update is longer than the cache")
    first: Any = filled(0, i64)
    if starts is not None:
        node.need_shape(starts, (batch,), "write_indices")
        first = starts.array[:, None, None]
    if node.choice("mode", "linear", "circular") == "linear":
        first = Tile(require(first.read(), 0, room - length, "a write index"))
        places = first + positions(3, 2, length)
    else:
        places = (first % larger(room, 1) + positions(3, 2, length)) % larger(room, 1)
    lines = positions(3, 0, batch) * prod(between) + positions(3, 1, prod(between))
    table = cache.array.reshape(batch * prod(between) * room, prod(after))
    return scatter(table, lines * room + places, update.array).reshape(cache.shape)


@Operator("MaxUnpool", "converts", static=(2,))
def unpool(node: Node, x: Operand, indices: Operand, wanted: Operand | None = None) -> Any:
    node.need_rank(x, 3)
    node.need_shape(indices, x.shape, "the tensor of indices")
    rank, given = x.ndim - 2, node.attributes
    sizes = node.counted("kernel_shape", given["kernel_shape"], rank, 1)
    strides = node.counted("strides", given.get("strides", [1] * rank), rank, 1)
    pads = node.counted("pads", given.get("pads", [0] * 2 * rank), 2 * rank, 0)
    axes = zip(x.shape[2:], strides, sizes, pads, pads[rank:], strict=False)
    image = ((n - 1) * stride + size - before - after for n, stride, size, before, after in axes)
    shape = node.numbers(wanted) or (*x.shape[:2], *image)
    shape = node.checked_shape(node.counted("output_shape", shape, x.ndim, None))
    size = prod(shape)
    if not x.size:
        return filled(0, x.dtype, shape)
    node.need(size or agree(x.size, 0), "it indexes an empty result")
    places = Tile(require(indices.array.read(), 0, size - 1, "an index"))
    return scatter(filled(0, x.dtype, (size,)), places, x.array).reshape(shape)
