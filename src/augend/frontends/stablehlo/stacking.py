"""The arrays that a `while` only writes slices of, which is how JAX stacks a scan's results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from augend.frontends.importing import Operand
from augend.frontends.sequences import form_of, passed, stepped
from augend.frontends.stablehlo.indexing import dynamic_update_slice
from augend.frontends.stablehlo.module import Body, Declaration, Node
from augend.frontends.stablehlo.sizes import Traced
from augend.lang.arithmetic import cast
from augend.lang.arranging import concatenate
from augend.numerics.dtypes import i64


def _uses(body: Body, value: Declaration) -> int:
    returned = (inner.returned for node in body.walk() for inner in node.bodies)
    groups = (body.returned, *returned, *(node.operands for node in body.walk()))
    return sum(group.count(value) for group in groups)


def _update(functions: Mapping[str, Body], body: Body, place: int, result: int) -> Node | None:
    """The update that makes one of a body's results from an argument, if nothing else uses them."""
    old, new = body.arguments[place], body.returned[result]
    node = next((node for node in body.nodes if new in node.results), None)
    if not node or old not in node.operands or _uses(body, old) != 1 or _uses(body, new) != 1:
        return None
    place, result = node.operands.index(old), node.results.index(new)
    if node.callee is not None:
        return _update(functions, functions[node.callee], place, result)
    is_update = node.operation == "dynamic_update_slice" and place == 0
    return node if is_update and new.dimensions else None


def sole_update(functions: Mapping[str, Body], test: Body, body: Body, place: int) -> Node | None:
    """The operation that writes a slice of a carried array, if the loop never reads the array."""
    return None if _uses(test, test.arguments[place]) else _update(functions, body, place, place)


def slice_and_starts(updated: Traced) -> tuple[Operand, Operand]:
    _, part, *starts = updated.operands
    return part, Operand(concatenate([cast(start.array, i64)[None] for start in starts]))


def overwritten(update: Node, x: Traced, parts: Any, starts: Any) -> Any:
    """The array once each of a sequence of slices has been written to it, in order."""
    if parts.known is None:
        return stepped("overwrite", [passed(x), parts.buffer, starts.buffer], [form_of(x)])[0]
    for part, corner in zip(parts.known, starts.known, strict=True):
        x = Traced(dynamic_update_slice(update, x, part, *map(Traced, corner.array)))
    return x
