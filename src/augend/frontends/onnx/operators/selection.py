"""Operators that choose elements by their values.

Where the data decides how many, they fill an array of the largest size, and then cut it.
"""

from __future__ import annotations

from math import inf, prod
from typing import Any

from augend.frontends.data_movement import positions
from augend.frontends.importing import Operand, bound_size, filled
from augend.frontends.onnx.graph import Node, Operator
from augend.frontends.onnx.operators.indexing import taken
from augend.frontends.onnx.operators.reductions import in_pairs
from augend.frontends.shapes import shown
from augend.ir.sizes import larger, smaller
from augend.lang import reductions
from augend.lang.arithmetic import cast, maximum, minimum, require, where
from augend.lang.arranging import concatenate, gather, pad
from augend.lang.routines import argsort, places_of_true, scan, scatter
from augend.lang.trace import current
from augend.lang.values import Tile
from augend.numerics.dtypes import boolean, f32, i32, i64


def _flat(places: Any, length: int) -> Any:
    """From places in each row of a matrix of that `length` to places in the whole."""
    return places + positions(2, 0, places.shape[0]) * length


def _along_rows(x: Any, places: Any) -> Any:
    return gather(x.reshape(x.size), _flat(places, x.shape[1]))


@Operator("TopK", "converts")
def top_k(node: Node, x: Operand, given: Operand) -> Any:
    axis, is_largest = node.axis_of(x.ndim), bool(node.attributes["largest"])
    length = x.shape[axis]
    count = bound_size(node.scalar(given, "K"), length, "K")
    order = [*range(axis), *range(axis + 1, x.ndim), axis]
    lead = [x.shape[other] for other in order[:-1]]
    rows = x.array.transpose(order).reshape(prod(lead), length)
    places = argsort(rows, count, is_largest)
    back = [order.index(other) for other in range(x.ndim)]
    return tuple(
        y.reshape(*lead, count).transpose(back) for y in (_along_rows(rows, places), places)
    )


def _true_places(mask: Any) -> Any:
    places = places_of_true(mask)
    return places[: bound_size(reductions.sum(mask), mask.size, "the number of elements chosen")]


def _coordinates(places: Any, shape: tuple[int, ...]) -> list[Any]:
    """Of these row-major places."""
    found = []
    for size in shape[:0:-1]:
        places, rest = divmod(places, larger(size, 1))
        found.append(rest)
    return [places, *found[::-1]]


@Operator("NonZero", "converts")
def nonzero(node: Node, x: Operand) -> Any:
    """A scalar gives no rows, as ONNX specifies. ONNX Runtime gives one."""
    places = _true_places(cast(x.array, boolean).reshape(x.size))
    lines = [cast(line, i64)[None] for line in _coordinates(places, x.shape)]
    return concatenate(lines)[: x.ndim]


@Operator("Compress", "selects")
def compress(node: Node, x: Operand, condition: Operand) -> Any:
    """As in ONNX Runtime, a condition that is longer than the axis is cut."""
    node.need(condition.ndim == 1, f"the condition has shape {shown(condition.shape)}, not a line")
    axis = node.axis_of(x.ndim) if "axis" in node.attributes else 0
    x = x if "axis" in node.attributes else x.reshaped((x.size,))
    places = _true_places(condition.array[: smaller(condition.size, x.shape[axis])])
    return taken(node, x, Operand(places), axis)


def _groups(keys: Any) -> tuple[Any, Any, Any]:
    """For each row: its order, where a new value starts in that, and each element's rank among
    the distinct values. All NaNs are one value."""
    order, length = argsort(keys), keys.shape[1]
    this, before = (
        _along_rows(keys, places) for places in (order, pad(order, [0, (1, 0)])[:, :length])
    )
    is_new = (this != before) & ((this == this) | (before == before))
    is_new |= positions(2, 1, length) == 0
    ranks = scatter(filled(0, i32, (keys.size,)), _flat(order, length), scan(is_new, 1, "add") - 1)
    return order, is_new, ranks.reshape(keys.shape)


def _as_one_key(columns: Any) -> Any:
    """Keys that order the columns of a matrix as words. Each round halves its rows."""

    def joined(first: Any, second: Any) -> Any:
        return _groups(cast(first, i64) * larger(columns.shape[1], 1) + second)[2]

    if columns.shape[0] in (0, 1):
        return columns if columns.shape[0] else filled(0, i32, (1, columns.shape[1]))
    return in_pairs(_groups(columns)[2], (0,), joined, 0)


@Operator("Unique", "converts")
def unique(node: Node, x: Operand) -> Any:
    axis = node.axis_of(x.ndim) if "axis" in node.attributes else 0
    x = x if "axis" in node.attributes else x.reshaped((x.size,))
    others, length = [other for other in range(x.ndim) if other != axis], x.shape[axis]
    if not length:
        return x, *[filled(0, i64, (0,))] * 3
    columns = x.array.transpose(*others, axis).reshape(prod(x.shape[n] for n in others), length)
    order, is_new, ranks = (row[0] for row in _groups(_as_one_key(columns)))
    starts = pad(places_of_true(is_new), [(0, 1)], length)
    sizes = starts[1:] - starts[:length]
    if node.attributes.get("sorted", 1):
        count = bound_size(reductions.sum(is_new), length, "the number of distinct elements")
        firsts, sizes = gather(order, starts[:count]), sizes[:count]
    else:
        is_first = scatter(filled(False, boolean, (length,)), order, is_new)
        leaders = gather(order, gather(starts, ranks))
        renumbered = gather(scan(is_first, 0, "add") - 1, leaders)
        firsts = _true_places(is_first)
        sizes, ranks = gather(sizes, gather(ranks, firsts)), renumbered
    return taken(node, x, Operand(firsts), axis), firsts, ranks, sizes


@Operator("NonMaxSuppression", "converts")
def suppress(
    node: Node,
    boxes: Operand,
    scores: Operand,
    most: Operand | None = None,
    overlap: Operand | None = None,
    floor: Operand | None = None,
) -> Any:
    node.need(scores.ndim == 3, f"the scores have shape {shown(scores.shape)}, not 3 dimensions")
    images, classes, count = scores.shape
    node.need_shape(boxes, (images, count, 4), "the tensor of boxes")
    is_centred = node.choice("center_point_box", 0, 1)
    if most is None or not scores.size:
        return filled(0, i64, (0, 3))
    most = node.scalar(most, "max_output_boxes_per_class")
    room = count if most.values is None else smaller(count, max(int(most.values), 0))
    with current().at_full_width():
        a, b, ranked = boxes.array[..., :2], boxes.array[..., 2:], scores.array
        ends = (a - b * 0.5, a + b * 0.5) if is_centred else (minimum(a, b), maximum(a, b))
        share = node.scalar(overlap, "iou_threshold").array if overlap else filled(0, f32)
        candidates = cast(count, i32).broadcast((images, classes))
        if floor is not None:
            is_above = ranked > node.scalar(floor, "score_threshold").array
            ranked, candidates = (
                where(is_above, ranked, -inf),
                reductions.sum(is_above, 2, out_dtype=i32),
            )
        # The limit carries the check of the threshold, so that it is made.
        doubt = where((share >= 0) & (share <= 1), 0, 1).read()
        limit = cast(most.array, i32, saturate=True) | Tile(
            require(doubt, 0, 0, "the number of IoU thresholds that are not from 0 to 1")
        )
    operands = (x.read() for x in (concatenate(ends, 2), ranked, candidates, limit, share))
    size = images * classes * room
    found = Tile(current().builder.emit("suppress", *operands, shape=(size + 1,)))
    places = found[: bound_size(found[size], size, "the number of boxes chosen")]
    return concatenate([cast(n, i64)[:, None] for n in _coordinates(places, scores.shape)], 1)
