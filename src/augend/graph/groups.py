"""Finds the groups of ops that can be fused: a product and its epilogue, or steps along rows."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping, Sequence, Set
from math import prod
from typing import NamedTuple

from augend.ir import Function, Op, Shape, Value, Window
from augend.ir.expressions import users_of
from augend.ir.ops import is_elementwise, may_fail, takes_epilogue
from augend.ir.sizes import most, typical
from augend.numerics.dtypes import i64
from augend.numerics.orders import MOST_IN_A_ROW

_LONGEST_EPILOGUE = 32


class Group(NamedTuple):
    """A product and its epilogue, in which only the last result is used outside.

    `back` has, for each result, the window that arranges it like the product's.
    """

    ops: list[Op]
    back: dict[Value, Window]

    @property
    def result(self) -> Value:
        return self.ops[-1].result

    def side_window(self, operand: Value, op: Op) -> Window | None:
        """An operand from outside the group, arranged like the product's result."""
        return Window.whole(operand.shape).broadcast(op.result.shape).select(self.back[op.result])


def undoing(op: Op) -> Window | None:
    """For a view that only reshapes and transposes, the window that gives its source back."""
    inverse = op.window.inverse() if op.name == "view" else None
    return inverse and inverse.reshape(op.operands[0].shape)


def followers(
    first: Op, users: Mapping[Value, Sequence[Op]], order: Mapping[Op, int]
) -> Iterator[Op]:
    """The ops that depend on one, in program order."""
    waiting, seen = [(order[first], first)], {first}
    while waiting:
        op = heapq.heappop(waiting)[1]
        if op is not first:
            yield op
        for user in (user for value in op.results for user in users[value] if user not in seen):
            seen.add(user)
            heapq.heappush(waiting, (order[user], user))


def product_groups(graph: Function, taken: Set[Op]) -> list[Group]:
    """One for each product that is not `taken`. No group has an op that is."""
    users, order = users_of(graph), {op: place for place, op in enumerate(graph.body.ops)}
    claimed, groups = set(taken), []
    for product in (op for op in graph.body.ops if takes_epilogue(op) and op not in taken):
        group, length = Group([product], {product.result: Window.whole(product.result.shape)}), 1
        waiting = set(users[product.result])
        for op in followers(product, users, order):
            if len(group.ops) > _LONGEST_EPILOGUE or op in claimed or not _joins(op, group):
                break
            waiting.remove(op)
            length = length if waiting else len(group.ops)
            waiting.update(users[op.result])
        ops = _without_widening(group.ops[:length], users)
        groups.append(Group(ops, {op.result: group.back[op.result] for op in ops}))
        claimed.update(ops)
    return groups


def _without_widening(ops: list[Op], users: Mapping[Value, Sequence[Op]]) -> list[Op]:
    """A sum widens its terms as it reads them, so they are stored as they are."""
    last = max(place for place, op in enumerate(ops) if op.name != "view")
    is_widening = (
        ops[last].name == "cast" and ops[last].result.dtype is i64 and not may_fail(ops[last])
    )
    is_summed = all(user.name == "reduce" for user in users[ops[-1].result])
    is_alone = len(users[ops[last].operands[0]]) == 1 and ops[last].operands[0].op is ops[last - 1]
    return ops[:last] if is_widening and is_summed and is_alone else ops


def _joins(op: Op, group: Group) -> bool:
    """Adds an op to the group, if each of its elements needs only the same one of the product."""
    inside = [value for value in op.operands if value in group.back]
    back: Window | None = group.back[inside[0]]
    if op.name == "view":
        inverse = undoing(op)
        back = inverse and inverse.select(group.back[inside[0]])
    elif not is_elementwise(op) or any(
        value.shape != op.result.shape
        or group.back[value].strided() != group.back[inside[0]].strided()
        for value in inside
    ):
        return False
    if back is None:
        return False
    group.back[op.result] = back
    group.ops.append(op)
    return all(value in inside or group.side_window(value, op) for value in op.operands)


_MOST_STEPS = 256


class Region(NamedTuple):
    """`outputs` are the results that are used outside."""

    ops: list[Op]
    outputs: list[Value]


def _is_along_rows(op: Op) -> bool:
    """Whether it is a reduction that takes each row in one run, as a tile's does."""
    if op.name != "reduce" or op.attrs.get("at_once"):
        return False
    *lead, terms = op.operands[0].shape or (0,)
    return op.attrs["axes"] == (len(lead),) and 1 < most(terms) <= MOST_IN_A_ROW and bool(lead)


def _is_small_product(op: Op, cache_bytes: int) -> bool:
    """Every block of rows reads the right operand again."""
    if op.name != "contract" or "algorithm" in op.attrs or op.attrs.get("imprecise"):
        return False
    b = op.operands[2]
    return 0 < typical(prod(b.shape[-2:])) * b.dtype.itemsize <= cache_bytes // 4


def row_regions(graph: Function, cache_bytes: int) -> list[Region]:
    if not any(map(_is_along_rows, graph.body.ops)):
        return []
    users, order = users_of(graph), {op: place for place, op in enumerate(graph.body.ops)}
    regions, claimed = [], set[Op]()

    def joins(op: Op, inside: set[Value], lead: Shape) -> bool:
        if op in claimed or not op.results or op.result.shape[:-1] != lead or 0 in op.result.shape:
            return False
        if _is_small_product(op, cache_bytes):
            return inside.isdisjoint((op.operands[2], *op.operands[3:]))
        return is_elementwise(op) or _is_along_rows(op)

    for first in graph.body.ops:
        if not (
            first.name in ("reduce", "contract") and joins(first, set(), first.result.shape[:-1])
        ):
            continue
        ops, inside = [first], {first.result}
        for op in followers(first, users, order):
            if len(ops) == _MOST_STEPS or not joins(op, inside, first.result.shape[:-1]):
                break
            ops.append(op)
            inside.add(op.result)
        if len(ops) > 1 and any(op.name == "reduce" for op in ops):
            claimed.update(ops)
            outputs = [op.result for op in ops if not set(users[op.result]) <= set(ops)]
            regions.append(Region(ops, outputs))
    return regions
