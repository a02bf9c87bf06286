"""Holds each node to ONNX's schema, which gives its defaults and types.

One error lists everything that cannot be imported.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from augend.errors import InputError, UnsupportedError
from augend.frontends.files import no_folder
from augend.frontends.names import EXPORT_WITHOUT, listed, quoted, refuse_unsupported, shortened
from augend.frontends.onnx.graph import Graph, Node, Operator
from augend.frontends.onnx.operators import OPERATORS
from augend.frontends.onnx.package import default_value, native
from augend.frontends.onnx.tensors import attribute_value
from augend.frontends.onnx.types import STORAGE

OLDEST_OPSET = 11
NEWEST_OPSET = 29
"""The last one whose changes the rules know."""
_OLDEST_SPELLED = 7
_CONVERT = f"Convert the model to opset {OLDEST_OPSET} or later with onnx.version_converter."


class Parameter:
    """An input or output. Parameters of one `group` have one type."""

    def __init__(self, formal: Any) -> None:
        self.name, self.group = formal.name, formal.type_str
        self.types = {kind.removeprefix("tensor(").removesuffix(")") for kind in formal.types}
        self.is_optional = formal.option == native.defs.OpSchema.FormalParameterOption.Optional

    def check_type(self, node: Node, kind: str) -> None:
        if kind not in self.types:
            raise node.error(f"its {self.name} is {kind}, not one of {listed(sorted(self.types))}")


class Schema:
    """A copy of one of the onnx package's, which would convert a field each time it is read."""

    def __init__(self, schema: Any) -> None:
        self.version: int = schema.since_version
        self.inputs = list(map(Parameter, schema.inputs))
        self.outputs = list(map(Parameter, schema.outputs))
        self.input_counts = range(schema.min_input, schema.max_input + 1)
        self.output_counts = range(schema.min_output, schema.max_output + 1)
        attributes = schema.attributes.items()
        self.attribute_kinds = {name: int(attribute.type) for name, attribute in attributes}
        self.required = [name for name, attribute in attributes if attribute.required]
        defaults = ((name, default_value(attribute)) for name, attribute in attributes)
        self.defaults = {
            name: attribute_value(v, name, no_folder) for name, v in defaults if v.type
        }

    def conform(self, node: Node) -> None:
        """Checks the node's form, and gives it its version and its attributes' defaults."""
        sides = (
            ("inputs", node.inputs, self.inputs, self.input_counts),
            ("outputs", node.outputs, self.outputs, self.output_counts),
        )
        for side, names, parameters, counts in sides:
            node.need(len(names) in counts, f"it cannot have {len(names)} {side}")
            for parameter, name in _each(parameters, names):
                node.need(name or parameter.is_optional, f"its {parameter.name} is missing")
        for name, kind in node.attribute_kinds.items():
            node.need(name in self.attribute_kinds, f"it has the unknown attribute {quoted(name)}")
            node.need(kind == self.attribute_kinds[name], f"its {name} is of the wrong kind")
        for name in self.required:
            node.need(name in node.attributes, f"its attribute {name} is missing")
        node.version, node.attributes = self.version, self.defaults | node.attributes

    def output_types(
        self, node: Node, types: Mapping[str, str], chosen: str | None
    ) -> list[str | None]:
        """Checks the inputs' types. `chosen` is for the outputs that they leave open."""
        bound: dict[str, str] = {}
        for parameter, name in _each(self.inputs, node.inputs):
            if name:
                kind, same = types[name], bound.setdefault(parameter.group, types[name])
                node.need(kind == same, f"its {parameter.name} is {kind}, but must be {same} too")
                parameter.check_type(node, kind)
        results: list[str | None] = []
        for parameter, name in _each(self.outputs, node.outputs):
            only = min(parameter.types) if len(parameter.types) == 1 else None
            kind = bound.get(parameter.group) or only or str(chosen)
            if name:
                parameter.check_type(node, kind)
            results.append(kind if name else None)
        return results


@cache
def _schema_of(operator: str, opset: int) -> Schema | None:
    is_known = native.defs.has_schema(operator, opset, "")
    return Schema(native.defs.get_schema(operator, opset, "")) if is_known else None


def _each(parameters: Sequence[Parameter], names: Sequence[str]) -> list[tuple[Parameter, str]]:
    """The last parameter may stand for many."""
    return [(parameters[min(n, len(parameters) - 1)], name) for n, name in enumerate(names)]


class _TypeInference:
    def __init__(self, graph: Graph, known: Collection[str]) -> None:
        self.opset = graph.opset
        self.types = {name: constant.type for name, constant in graph.constants.items()}
        self.types |= {port.name: port.type for port in graph.inputs}
        self.varying = {port.name for port in graph.inputs}.difference(known)
        """The tensors whose values come with a call."""

    def unsupported_forms(self, node: Node) -> Iterator[str]:
        operator = OPERATORS.get(node.operator)
        if operator is None:
            yield shortened(node.operator)
            return
        if (opset := node.opset or self.opset) is None:
            return
        if self.varying.intersection(node.inputs[: operator.reads]):
            self.varying.update(filter(None, node.outputs))
        schema = _schema(node, opset)
        if schema is None:
            yield f"{node.operator} of opset {opset}"
            return
        schema.conform(node)
        for form in (*self._typed(node, operator, schema), *operator.unsupported(node)):
            yield f"{node.operator} with {form}"
        for place, name in enumerate(node.inputs):
            if place in operator.static and name in self.varying:
                yield f"{node.operator} with its {schema.inputs[place].name} given at run time"

    def _typed(self, node: Node, operator: Operator, schema: Schema) -> list[str]:
        """The types that Augend lacks. Behind such a node, types are unknown."""
        given = [self.types.get(name) for name in node.inputs if name]
        if lacking := sorted({f"type {kind}" for kind in given if kind and kind not in STORAGE}):
            return lacking
        if None in given:
            return []
        chosen = operator.result_type(node, [self.types.get(name) for name in node.inputs])
        if chosen and chosen not in STORAGE:
            return [f"type {chosen}"]
        node.types = schema.output_types(node, self.types, chosen)
        pairs = zip(node.outputs, node.types, strict=True)
        self.types.update({name: kind for name, kind in pairs if kind})
        return []


def _schema(node: Node, opset: int) -> Schema | None:
    """An older opset will do for the operators that have not changed since."""
    schema = _schema_of(node.operator, opset)
    oldest = _schema_of(node.operator, max(opset, OLDEST_OPSET))
    return (
        schema if schema and oldest and schema.version == oldest.version <= NEWEST_OPSET else None
    )


def check_support(graph: Graph, known: Collection[str] = ()) -> dict[str, str]:
    """Gives each tensor's type. The `known` inputs will have become constants."""
    newest = native.defs.schema_version_map()[""][1]
    if graph.opset is not None and not 0 < graph.opset <= newest:
        raise UnsupportedError(
            f"its opset is {graph.opset}, and the onnx package knows 1 to {newest}; "
            "upgrade onnx, or export the model for an older opset"
        )
    inference = _TypeInference(graph, known)
    found = []
    for node in graph.nodes:
        found += [(form, quoted(node.name)) for form in inference.unsupported_forms(node)]
    for port in (*graph.inputs, *graph.outputs):
        kind = inference.types.get(port.name)
        if kind and kind not in STORAGE:
            found.append((f"an input or output with type {kind}", quoted(port.name)))
    is_old = graph.opset is not None and graph.opset < _OLDEST_SPELLED
    advice = _CONVERT if is_old else EXPORT_WITHOUT
    refuse_unsupported(found, "their nodes", "docs/models/onnx.md", advice)
    if graph.opset is None and not all(node.opset for node in graph.nodes):
        raise InputError(
            "it has ONNX's own operators, whose meanings depend on the opset, but names no opset "
            "for them; add one for the domain '' to its opset_import"
        )
    for port in graph.outputs:
        if port.type not in (inference.types[port.name], "undefined"):
            raise InputError(
                f"output {quoted(port.name)} is {inference.types[port.name]}, but is declared "
                f"as {port.type}; export the model again"
            )
    return inference.types


def static_inputs(graph: Graph) -> list[str]:
    """The graph's inputs whose values must be known to compile it, such as a Reshape's shape."""
    static: set[str] = set()
    for node in reversed(graph.nodes):
        if operator := OPERATORS.get(node.operator):
            if static.intersection(filter(None, node.outputs)):
                static.update(node.inputs[: operator.reads])
            static.update(
                name for place, name in enumerate(node.inputs) if place in operator.static
            )
    return [port.name for port in graph.inputs if port.name in static]
