"""If, Loop and Scan. After its inputs, each rule takes what its bodies read of outer graphs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from augend.frontends import control
from augend.frontends.data_movement import reversed_along
from augend.frontends.importing import Operand, filled, of_sizes
from augend.frontends.onnx.graph import Node, Operator
from augend.frontends.onnx.operators.computed_sizes import taken
from augend.frontends.onnx.operators.sequences import joined
from augend.frontends.onnx.translating import applied
from augend.frontends.onnx.types import STORAGE
from augend.frontends.sequences import Held, Items, inserted, listed
from augend.frontends.shapes import shown
from augend.ir.requirements import agree
from augend.numerics.dtypes import i64


def _body(node: Node, name: str, arguments: Sequence[Held], shared: Sequence[Held]) -> list[Any]:
    return applied(node.attributes[name], arguments, dict(zip(node.captured, shared, strict=False)))


def _single(node: Node, x: Operand, what: str) -> Operand:
    """One value may come with axes, which a step ignores. Dropping them could take a region."""
    is_single = all(agree(n, 1) for n in x.shape)
    node.need(is_single, f"{what} has shape {shown(x.shape)}, not one value")
    return x if x.size == 1 else x.reshaped(())


@Operator("If", "converts")
def if_(node: Node, condition: Operand, *shared: Held) -> Any:
    branches = [partial(_body, node, name, ()) for name in ("else_branch", "then_branch")]
    return tuple(control.branch(_single(node, condition, "its condition"), branches, [*shared]))


def _collectors(node: Node, carried: int) -> list[Held]:
    """An empty sequence for each output that has a row from each iteration."""
    body = node.attributes["body"]
    ports = body.graph.outputs[carried + (node.operator == "Loop") :]
    return [listed(STORAGE[body.types[port.name]].dtype, ()) for port in ports]


def _collected(old: Sequence[Any], results: Sequence[Any], carried: int) -> list[Held]:
    return [*results[:carried], *map(inserted, old[carried:], results[carried:])]


def _stacked(node: Node, items: Any, axis: int, trips: int | None) -> Operand:
    assert isinstance(items, Items)
    if not items.known and items.form.shape is None:
        return Operand(filled(0, items.dtype, (0,)))
    return joined(node, items, axis, True, trips)


@Operator("Loop", "converts")
def loop(node: Node, count: Operand | None, going: Operand | None, *rest: Any) -> Any:
    """As in ONNX Runtime, the body's condition counts even if the node is given none."""
    split = len(node.inputs) - 2

    def iterate(number: Operand, old: list[Held], shared: list[Held]) -> Any:
        truth, *results = _body(
            node, "body", [number, Operand(np.array(True)), *old[:split]], shared
        )
        return _single(node, truth, "its body's condition"), _collected(old, results, split)

    results, trips = control.loop(
        count and _single(node, count, "its count"),
        going and _single(node, going, "its condition"),
        [*rest[:split], *_collectors(node, split)],
        [*rest[split:]],
        iterate,
    )
    return *results[:split], *(_stacked(node, items, 0, trips) for items in results[split:])


def _for_each(node: Node, attribute: str, count: int) -> Sequence[int]:
    return node.counted(attribute, node.attributes.get(attribute) or [0] * count, count, None)


@Operator("Scan", "converts")
def scan(node: Node, *given: Operand) -> Any:
    count = node.attributes["num_scan_inputs"]
    split = len(node.inputs) - count
    scanned, collectors = given[split : split + count], _collectors(node, split)
    stated = zip(scanned, _for_each(node, "scan_input_axes", count), strict=True)
    axes = [node.axis_of(x.ndim, axis) for x, axis in stated]
    lengths = [x.shape[axis] for x, axis in zip(scanned, axes, strict=True)]
    node.need(all(agree(n, lengths[0]) for n in lengths), "its inputs differ in length")
    backwards = _for_each(node, "scan_input_directions", count)

    def row(number: Operand, x: Operand, axis: int, is_backward: int) -> Operand:
        if x.shape[axis] == 0:  # Only its shape is wanted.
            return Operand(filled(0, x.dtype, x.shape[:axis] + x.shape[axis + 1 :]))
        return taken(node, x, Operand(-1 - number.array) if is_backward else number, axis)

    def iterate(number: Operand, old: list[Held], shared: list[Any]) -> Any:
        rows = map(partial(row, number), shared[len(node.captured) :], axes, backwards)
        return None, _collected(old, _body(node, "body", [*old[:split], *rows], shared), split)

    carried, shared = [*given[:split], *collectors], [*given[split + count :], *scanned]
    results, trips = control.loop(of_sizes(lengths[:1], (), i64), None, carried, [*shared], iterate)
    outputs = list(results[:split])
    forms = (_for_each(node, f"scan_output_{x}", len(collectors)) for x in ("axes", "directions"))
    for items, axis, is_backward in zip(results[split:], *forms, strict=True):
        y = _stacked(node, items, axis, trips)
        outputs.append(Operand(reversed_along(y.array, [axis % y.ndim])) if is_backward else y)
    return tuple(outputs)
