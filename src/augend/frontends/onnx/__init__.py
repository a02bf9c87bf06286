"""ONNX models to graph IR."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from augend.errors import AugendError, InputError
from augend.frontends.files import ReadBeside
from augend.frontends.importing import Import, Operand, as_declared, drafted, settled
from augend.frontends.names import quoted
from augend.frontends.onnx.graph import Graph, Node
from augend.frontends.onnx.operators import OPERATORS
from augend.frontends.onnx.promotion import NARROW, Tensors, promote
from augend.frontends.onnx.reader import parsed, read_graph
from augend.frontends.onnx.support import check_support
from augend.frontends.onnx.tensors import shape_problem
from augend.frontends.onnx.types import STORAGE
from augend.frontends.shapes import Given, input_shapes, with_own_names
from augend.ir import Function, Shape
from augend.ir.requirements import Update, learn_from_all
from augend.ir.sizes import NeedsFixedSize
from augend.lang.arithmetic import require
from augend.lang.specs import with_sizes
from augend.lang.values import Symbolic, Tensor, Tile
from augend.numerics.dtypes import f32
from augend.wording import printable


def import_onnx(
    data: bytes,
    name: str,
    shapes: Given,
    read_beside: ReadBeside,
    promotes: bool,
) -> Function:
    graph = read_graph(parsed(data), read_beside, shapes.outputs)
    # First, so that nobody is asked for shapes of a model that cannot run.
    types = check_support(graph)
    declared = {printable(port.name): port.shape for port in graph.inputs}
    if len(declared) < len(graph.inputs):
        raise InputError("two inputs have names that print alike; rename one")
    chosen = input_shapes(declared, shapes, least=0)
    for key, shape in chosen.items():
        if problem := shape_problem([n for n in shape if isinstance(n, int)]):
            raise InputError(f"input {quoted(key)} {problem}")
    if promotes:
        promote(graph, types)

    translate = partial(_translated, graph, types, name)
    # Exporters use one name for different sizes, and ONNX Runtime ignores names. So two axes are
    # equal if the nodes need that. Only if those do not show it is the name taken at its word.
    apart = with_own_names(chosen, shapes)
    try:
        return with_sizes(list(apart.values()), translate)
    except AugendError:
        if apart != chosen:
            with suppress(InputError):  # The names may be wrong, so the first error stands.
                return with_sizes(list(chosen.values()), translate)
        raise


def _translated(graph: Graph, types: Any, name: str, shapes: Sequence[Shape]) -> Function:
    tensors = Tensors(types)
    operands = tensors.made
    for key, constant in graph.constants.items():
        if constant.values is not None:
            operands[key] = Operand(constant.values, key)
    trace = Import(name, sum(operand.size for operand in operands.values()))
    with trace.active():
        for port, shape in zip(graph.inputs, shapes, strict=True):
            trace.at(f"input {quoted(port.name)}")
            shown = printable(port.name)
            buffer = trace.builder.param(shown, "in", STORAGE[port.type].dtype, shape)
            operands[port.name] = _within(Tensor(buffer), port.type)
        learn_from_all(graph.nodes, partial(_add, trace, tensors))
        return trace.finish((printable(x.name), tensors.as_declared(x.name)) for x in graph.outputs)


def _add(trace: Import, tensors: Tensors, node: Node, update: Update | None) -> None:
    trace.at(node.label)
    # Auto-cast is for what the model itself has in f32.
    with trace.at_full_width() if tensors.is_narrow(node) else nullcontext():
        inputs = [drafted(x, update) if x and update else x for x in tensors.inputs_of(node)]
        try:
            made = OPERATORS[node.operator].emit(node, *inputs)
        except NeedsFixedSize as error:
            raise NeedsFixedSize(f"{node.label}: {error}") from None
        results = made if isinstance(made, tuple) else (made,)
        for key, result, kind in zip(node.outputs, results, node.types, strict=False):
            if kind:
                tensors.made[key] = settled(_finished(node, result, kind))


def _finished(node: Node, result: Any, kind: str) -> Operand:
    node.checked_shape(result.shape)
    is_promoted = node.is_promoted and kind in NARROW and result.dtype is f32
    if isinstance(result, Symbolic) and not is_promoted:
        return _within(as_declared(result, STORAGE[kind].dtype), kind)
    return result if isinstance(result, Operand) else Operand(result)


def _within(x: Symbolic, kind: str) -> Operand:
    if (storage := STORAGE[kind]).is_partial:
        x = Tile(require(x.read(), storage.low, storage.high, f"a value of type {kind}"))
    return Operand(x)
