"""Runs the rule of each node, in a model's graph or in the body of a branch or a loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from augend.frontends.importing import Import, Operand, as_declared, importing, settled
from augend.frontends.onnx.broadcasting import BROADCASTING, stretched
from augend.frontends.onnx.graph import FOR_COMPUTED, OPERATORS, Graph, Node, Subgraph
from augend.frontends.onnx.promotion import NARROW, Tensors
from augend.frontends.onnx.types import STORAGE
from augend.frontends.sequences import Held, Items, redrafted
from augend.ir.requirements import Update, learn_from_all
from augend.ir.sizes import NeedsFixedSize
from augend.lang.arithmetic import require
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import f32


def translated(graph: Graph, types: Mapping[str, str], given: Mapping[str, Held]) -> Tensors:
    """All the tensors of a model, from its inputs."""
    tensors = Tensors(types, graph, given)
    learn_from_all(graph.nodes, partial(_add, importing(), tensors, {}))
    return tensors


def applied(body: Subgraph, arguments: Sequence[Held], shared: Mapping[str, Held]) -> list[Held]:
    """The results of a body. `shared` has what it reads of the graphs around it."""
    trace, graph = importing(), body.graph
    given = {name: shared[name] for name in body.captured}
    given.update(zip((port.name for port in graph.inputs), arguments, strict=True))
    tensors, where = Tensors(body.types, graph, given), trace.where
    trace.spend(len(graph.nodes))
    add = partial(_add, trace, tensors, {})
    if trace.scope is None:
        learn_from_all(graph.nodes, add)
    else:  # It is inlined, and so is part of one step of the graph around it.
        for node in graph.nodes:
            add(node, None)
    trace.at(where, body)
    return [tensors.as_declared(port.name) for port in graph.outputs]


def _add(
    trace: Import, tensors: Tensors, sized: dict[object, Any], node: Node, update: Update | None
) -> None:
    """`sized` has the results of nodes that read a size from data. Exporters repeat those, and
    each repeat would otherwise have a dimension of its own."""
    trace.at(node.label, node)
    # Auto-cast is for what the model itself has in f32.
    with trace.at_full_width() if tensors.is_narrow(node) else nullcontext():
        inputs = [redrafted(x, update) if x and update else x for x in tensors.inputs_of(node)]
        made = sized.get(_identity(node, inputs)) if sized else None
        if made is None:
            cuts, made = len(trace.cuts), _emitted(trace, node, inputs)
            if {cut.kind for cut in trace.cuts[cuts:]} == {"bind"} and not node.subgraphs:
                sized[_identity(node, inputs)] = made
        results = made if isinstance(made, tuple) else (made,)
        for key, result, kind in zip(node.outputs, results, node.types, strict=False):
            if kind:
                is_tensor = not isinstance(result, Items)
                tensors.made[key] = settled(_finished(node, result, kind)) if is_tensor else result


def _identity(node: Node, inputs: Sequence[Held | None]) -> object:
    kinds = int, float, str, tuple
    plain = {key: x if type(x) in kinds else node for key, x in node.attributes.items()}
    return node.operator, node.version, tuple(node.types), *plain.items(), *inputs


def _emitted(trace: Import, node: Node, inputs: Sequence[Held | None]) -> Any:
    if trace.cuts and node.operator in BROADCASTING:
        tensors = [x for x in inputs if isinstance(x, Operand)]
        inputs = [stretched(x, [other.shape for other in tensors]) for x in tensors]
    try:
        try:
            return (node.rule or OPERATORS[node.operator].emit)(node, *inputs)
        except NeedsFixedSize:
            if node.operator not in FOR_COMPUTED:
                raise
        cuts, made = len(trace.cuts), FOR_COMPUTED[node.operator].emit(node, *inputs)
        trace.cuts_for_sizes += len(trace.cuts) - cuts
        return made
    except NeedsFixedSize as error:
        raise NeedsFixedSize(f"{node.label}: {error}") from None


def _finished(node: Node, result: Any, kind: str) -> Operand:
    node.checked_shape(result.shape)
    is_promoted = node.is_promoted and kind in NARROW and result.dtype is f32
    if isinstance(result, Symbolic) and not is_promoted:
        return within(as_declared(result, STORAGE[kind].dtype), kind)
    return result if isinstance(result, Operand) else Operand(result)


def within(x: Symbolic, kind: str) -> Operand:
    if (storage := STORAGE[kind]).is_partial:
        x = Tile(require(x.read(), storage.low, storage.high, f"a value of type {kind}"))
    return Operand(x)
