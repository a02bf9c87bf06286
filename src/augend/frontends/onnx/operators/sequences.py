"""Sequences and optional values. They cost nothing while their positions are known at load."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from augend.frontends.control import known_number
from augend.frontends.data_movement import along
from augend.frontends.importing import Operand, filled, importing, of_sizes
from augend.frontends.onnx.graph import Node, Operator, Types
from augend.frontends.onnx.types import STORAGE, element_type, type_name
from augend.frontends.sequences import Form, Held, Items, form_of, inserted, listed, passed, stepped
from augend.ir import Index
from augend.ir.requirements import agree
from augend.ir.sizes import is_dynamic
from augend.numerics.dtypes import i64
from augend.runtime import dimensions

_MOST_PARTS = 256
"""A tensor is split into more parts than this only as the model runs."""


def _of_first(node: Node, types: Types) -> str:
    return f"seq({types[0]})"


def _inside_first(node: Node, types: Types) -> str:
    return str(types[0]).partition("(")[2][:-1] or str(types[0])


def _place(node: Node, items: Items, position: Operand | None, past: int = 0) -> int | None:
    """The last by default, and None unless it is known. An insertion may be `past` the end."""
    node.need(position is None or position.size == 1, "its position is not one number")
    if items.known is None:
        return None
    length = len(items.known)
    place = length - 1 + past if position is None else known_number(position)
    if place is None:
        return None
    node.need(-length <= place < length + past, f"there is no position {place} among {length}")
    return place + length * (place < 0)


@Operator(
    "SequenceEmpty",
    "converts",
    result_type=lambda node, _: f"seq({type_name(node.attributes.get('dtype', 1))})",
)
def empty(node: Node) -> Items:
    return listed(STORAGE[element_type(str(node.types[0]))].dtype, ())


@Operator("SequenceConstruct", "converts", result_type=_of_first)
def construct(node: Node, *tensors: Operand) -> Items:
    return listed(tensors[0].dtype, tensors)


@Operator("SequenceInsert", "converts")
def insert(node: Node, items: Items, x: Operand, position: Operand | None = None) -> Items:
    node.need(x.dtype is items.dtype, f"its tensor is {x.dtype}, in a sequence of {items.dtype}")
    if (place := _place(node, items, position, 1)) is None or items.known is None:
        return inserted(items, x, position)
    return Items(items.form, [*items.known[:place], x, *items.known[place:]])


@Operator("SequenceErase", "converts")
def erase(node: Node, items: Items, position: Operand | None = None) -> Any:
    if (place := _place(node, items, position)) is None or items.known is None:
        return stepped("erase", [passed(items), passed(position)], [form_of(items)])[0]
    return Items(items.form, [*items.known[:place], *items.known[place + 1 :]])


@Operator("SequenceAt", "converts", result_type=_inside_first)
def at(node: Node, items: Items, position: Operand) -> Any:
    if (place := _place(node, items, position)) is not None and items.known:
        return items.known[place]
    form = form_of(items)._replace(is_sequence=False)
    node.need(form.shape is not None, "its sequence is empty")
    return stepped("item", [passed(items), passed(position)], [form])[0]


@Operator("SequenceLength", "converts")
def length(node: Node, items: Items) -> Any:
    if items.known is None:
        return stepped("length", [passed(items)], [Form(i64, ())])[0]
    return of_sizes([len(items.known)], (), i64)


@Operator("SplitToSequence", "converts", result_type=_of_first)
def split(node: Node, x: Operand, given: Operand | None = None) -> Any:
    axis, keeps = node.axis_of(x.ndim), bool(given or node.attributes["keepdims"])
    node.need(given is None or given.ndim < 2, "its split is no number or list")
    size, parts = x.shape[axis], given.sizes if given else [1]
    if parts is not None and not (given and given.ndim):
        step, parts = parts[0], None
        if not is_dynamic(size, step) and step > 0 and size <= step * _MOST_PARTS:
            parts = [min(step, size - start) for start in range(0, size, step)]
    shape: list[int | None] = list(x.shape)
    shape[axis : axis + 1] = [None if given else 1] * keeps
    form = Form(x.dtype, tuple(shape), True)
    if parts is None or is_dynamic(*parts) or len(parts) > _MOST_PARTS:
        return stepped("split", [passed(x), passed(given)], [form], axis=axis, keeps=keeps)[0]
    is_whole = min(parts, default=0) >= 0 and agree(sum(parts), size)
    node.need(is_whole, f"its parts do not make up an axis of {size}")
    ends = pairwise(accumulate(parts, initial=0))
    known = [x.sliced(along(axis, slice(start, stop) if keeps else start)) for start, stop in ends]
    return listed(x.dtype, known) if known else Items(form, ())


def joined(node: Node, items: Items, axis: int, stacks: bool, count: int | None = None) -> Operand:
    """Its tensors along an axis, which is new if it `stacks`. `count` is how many it has."""
    if known := [x for x in items.known or () if isinstance(x, Operand)]:
        axis = node.axis_of(known[0].ndim + stacks, axis)
        if stacks:
            known = [x.reshaped((*x.shape[:axis], 1, *x.shape[axis:])) for x in known]
        return node.concatenated(known, axis)
    node.need(items.form.shape is not None, "its sequence is empty")
    shape = list(items.form.shape or ())
    axis = node.axis_of(len(shape) + stacks, axis)
    shape[axis : axis + (not stacks)] = [count if stacks else None]
    if_empty = [0 if n is None or place == axis else n for place, n in enumerate(shape)]
    if items.known is not None:
        return Operand(filled(0, items.dtype, tuple(if_empty)))
    reads = [items.buffer, importing().number(dimensions.listed(map(Index.of, if_empty)), i64)]
    form, dtype = Form(items.dtype, tuple(shape)), items.dtype.name
    result: Operand = stepped("join", reads, [form], axis=axis, stacks=stacks, dtype=dtype)[0]
    return result


@Operator("ConcatFromSequence", "converts", result_type=_inside_first)
def concat(node: Node, items: Items) -> Operand:
    return joined(node, items, node.attributes["axis"], bool(node.choice("new_axis", 0, 1)))


def _optional_type(node: Node, types: Types) -> str:
    return f"optional({types[0] if any(types) else node.attributes.get('type')})"


@Operator("Optional", "converts", result_type=_optional_type)
def optional(node: Node, x: Held | None = None) -> Items:
    return listed(STORAGE[element_type(str(node.types[0]))].dtype, [x] if x else [])


def _is_optional(node: Node) -> bool:
    """Since opset 18 these operators take plain values too."""
    return str(node.input_types[0]).startswith("optional")


@Operator("OptionalHasElement", "converts")
def has_element(node: Node, x: Any = None) -> Any:
    if x is None or not _is_optional(node):
        return Operand(np.array(x is not None))
    return length(node, x).array > 0


@Operator(
    "OptionalGetElement",
    "converts",
    result_type=lambda node, types: _inside_first(node, types) if _is_optional(node) else types[0],
)
def get_element(node: Node, x: Any) -> Any:
    return at(node, x, of_sizes([0], (), i64)) if _is_optional(node) else x
