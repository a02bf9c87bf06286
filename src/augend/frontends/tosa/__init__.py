"""TOSA 1.0 flatbuffers to graph IR."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from augend.errors import InputError
from augend.frontends.importing import Import, Operand, as_declared, topological_order
from augend.frontends.limits import MAX_TOSA_RANK, shape_problem
from augend.frontends.names import chosen, listed, quoted, refuse_unsupported
from augend.frontends.shapes import Given, agrees, fixed_shapes, shown
from augend.frontends.tosa.graph import STORAGE, Declaration, Graph, Node, invalid
from augend.frontends.tosa.operators import OPERATORS
from augend.frontends.tosa.reader import read_graph
from augend.ir import Function
from augend.lang.values import Tensor


def import_tosa(data: bytes, name: str, shapes: Given) -> Function:
    graph = read_graph(data)
    if shapes.outputs:
        made = [*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)]
        graph = graph._replace(outputs=chosen(shapes.outputs, {x.name: x for x in made}))
    # First, so that nobody is asked for shapes of a model that cannot run.
    refuse_unsupported(_unsupported(graph), "the tensors that they give", "docs/models/tosa.md")
    if not graph.outputs:
        raise invalid("the graph has no outputs")
    tensors = {node: (_names(node.inputs), _names(node.outputs)) for node in graph.nodes}
    nodes = topological_order(tensors, _names(graph.inputs), _names(graph.outputs))
    inputs = fixed_shapes({tensor.name: tensor.shape for tensor in graph.inputs}, shapes)

    trace, operands = Import(name, 0), dict[Declaration, Operand]()
    with trace.active():
        for x in graph.inputs:
            buffer = trace.builder.param(x.name, "in", STORAGE[x.type], inputs[x.name])
            operands[x] = Operand(Tensor(buffer))
        for node in nodes:
            trace.at(node.label)
            operands[node.outputs[0]] = _result(node, [operands[x] for x in node.inputs])
        return trace.finish((x.name, operands[x]) for x in graph.outputs)


def _names(tensors: Sequence[Declaration]) -> list[str]:
    return [tensor.name for tensor in tensors]


def _result(node: Node, given: Sequence[Operand]) -> Operand:
    """Runs a node's rule, and holds what it gives to what the file declares."""
    result, (output,) = OPERATORS[node.operator].emit(node, *given), node.outputs
    node.need(
        agrees(output.shape, result.shape),
        f"its result has shape {shown(result.shape)}, but is declared as {shown(output.shape)}",
    )
    if output.type != "shape" and (problem := shape_problem(result.shape, MAX_TOSA_RANK)):
        raise InputError(f"{node.label}: its result {problem}; use smaller inputs")
    return result if isinstance(result, Operand) else Operand(as_declared(result, node.dtype))


def _unsupported(graph: Graph) -> Iterator[tuple[str, str]]:
    """Everything that cannot be imported, with its place, so that one error lists it all."""
    for node in graph.nodes:
        for form in _unsupported_forms(node):
            yield form, quoted(node.outputs[0].name) if node.outputs else "no output"
    for side, tensors in (("input", graph.inputs), ("output", graph.outputs)):
        for tensor in tensors:
            for kind in ["type shape"] if tensor.type == "shape" else _unsupported_kinds([tensor]):
                yield f"graph {side} with {kind}", quoted(tensor.name)


def _unsupported_forms(node: Node) -> Iterator[str]:
    operator = OPERATORS.get(node.operator)
    if operator is None:
        yield node.operator
        return
    if kinds := _unsupported_kinds(node.inputs + node.outputs):
        yield from (f"{node.operator} with {kind}" for kind in kinds)
        return
    inputs, outputs = ([t.type for t in side] for side in (node.inputs, node.outputs))
    if node.operator == "CONCAT":  # It takes any number of inputs of one type.
        inputs = list(dict.fromkeys(inputs))
    signature = " ".join([*inputs, "->", *outputs])
    allowed = listed([f"({other})" for other in operator.signatures])
    node.need(signature in operator.signatures, f"its types are ({signature}), not {allowed}")
    if node.attributes.get("rounding_mode") == "INEXACT_ROUND":
        yield "RESCALE with INEXACT_ROUND (it has no one right result; use SINGLE_ROUND)"


def _unsupported_kinds(tensors: Sequence[Declaration]) -> list[str]:
    kinds = {f"type {tensor.type}" for tensor in tensors if tensor.type not in STORAGE}
    return sorted(kinds | {"a variable" for tensor in tensors if tensor.is_variable})
