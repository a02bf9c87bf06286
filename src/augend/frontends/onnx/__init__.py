"""ONNX models to graph IR."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from augend.errors import AugendError, InputError, UnsupportedError
from augend.frontends.files import ReadBeside
from augend.frontends.importing import Import, Operand, guessing
from augend.frontends.names import quoted
from augend.frontends.onnx.graph import Graph
from augend.frontends.onnx.promotion import promote
from augend.frontends.onnx.reader import parsed, read_graph
from augend.frontends.onnx.support import check_support
from augend.frontends.onnx.tensors import shape_problem
from augend.frontends.onnx.translating import translated, within
from augend.frontends.onnx.types import STORAGE
from augend.frontends.regions import Regions
from augend.frontends.sequences import Held
from augend.frontends.shapes import Given, input_shapes, with_own_names
from augend.ir import Function, Shape
from augend.lang.specs import OpenShape, with_sizes
from augend.lang.values import Tensor
from augend.wording import printable


def import_onnx(
    data: bytes,
    name: str,
    shapes: Given,
    read_beside: ReadBeside,
    promotes: bool,
) -> Function | Regions:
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

    def translate(stated: dict[str, OpenShape]) -> Function | Regions:
        attempt = partial(_translated, graph, types, name, shapes.must_fix)
        return guessing(lambda guesses: with_sizes([*stated.values()], partial(attempt, guesses)))

    # Exporters use one name for different sizes, and ONNX Runtime ignores names. So two axes are
    # equal if the nodes need that. Only if those do not show it is the name taken at its word.
    apart = with_own_names(chosen, shapes)
    try:
        model = translate(apart)
    except AugendError:
        if apart != chosen:
            with suppress(InputError):  # The names may be wrong, so the first error stands.
                return translate(chosen)
        raise
    if isinstance(model, Regions) and model.is_for_sizes and apart != chosen:
        with suppress(AugendError):
            return whole if isinstance(whole := translate(chosen), Function) else model
    return model


def _translated(
    graph: Graph,
    types: Any,
    name: str,
    must_fix: bool,
    guesses: dict[object, int],
    shapes: Sequence[Shape],
) -> Function | Regions:
    trace, inputs = Import(name, graph.stored_elements, must_fix, guesses), {}
    with trace.active():
        for port, shape in zip(graph.inputs, shapes, strict=True):
            trace.at(f"input {quoted(port.name)}")
            shown = printable(port.name)
            buffer = trace.builder.param(shown, "in", STORAGE[port.type].dtype, shape)
            inputs[port.name] = within(Tensor(buffer), port.type)
        tensors = translated(graph, types, inputs)
        trace.at("the graph's outputs")
        outputs = [
            output
            for x in graph.outputs
            for output in _tensors(printable(x.name), types[x.name], tensors.as_declared(x.name))
        ]
        if not outputs:
            raise UnsupportedError("its outputs hold no tensor; choose others with outputs=")
        return trace.finish_regions(outputs) if trace.cuts else trace.finish(outputs)


def _tensors(name: str, kind: str, x: Held) -> Iterator[tuple[str, Operand]]:
    """A program gives only arrays, so each tensor of a sequence is an output of its own."""
    if isinstance(x, Operand):
        yield name, x
        return
    if x.known is None:
        raise UnsupportedError(
            f"output {quoted(name)} is a sequence or an optional value whose length is known only "
            "at run time; join its tensors with ConcatFromSequence"
        )
    for place, each in enumerate(x.known):
        own = name if kind.startswith("optional") else f"{name}[{place}]"
        yield from _tensors(own, kind.partition("(")[2], each)
