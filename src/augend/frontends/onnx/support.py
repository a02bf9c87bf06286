"""Holds each node to ONNX's schema, which gives its defaults and types.

One error lists everything that cannot be imported.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from augend.errors import InputError, UnsupportedError
from augend.frontends.files import no_folder
from augend.frontends.names import EXPORT_WITHOUT, listed, quoted, refuse_unsupported, shortened
from augend.frontends.onnx.graph import FOR_COMPUTED, Graph, Node, Operator, Subgraph, Types
from augend.frontends.onnx.operators import OPERATORS
from augend.frontends.onnx.package import default_value, native
from augend.frontends.onnx.tensors import attribute_value
from augend.frontends.onnx.types import STORAGE, element_type

OLDEST_OPSET = 11
NEWEST_OPSET = 29
"""The last one whose changes the rules know."""
_TENSOR = re.compile(r"\btensor\((\w+)\)")
_OLDEST_SPELLED = 7
_CONVERT = f"Convert the model to opset {OLDEST_OPSET} or later with onnx.version_converter."


class Parameter:
    """An input or output. Parameters of one `group` have one type."""

    def __init__(self, formal: Any) -> None:
        self.name, self.group = formal.name, formal.type_str
        self.types = {_TENSOR.sub(r"\1", kind) for kind in formal.types}
        self.is_optional = formal.option == native.defs.OpSchema.FormalParameterOption.Optional

        self.is_mixed = not formal.is_homogeneous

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

    def check_inputs(self, node: Node, types: Mapping[str, str]) -> dict[str, str]:
        """Gives the type of each group."""
        bound: dict[str, str] = {}
        for parameter, name in _each(self.inputs, node.inputs):
            if name and not parameter.is_mixed:
                kind, same = types[name], bound.setdefault(parameter.group, types[name])
                node.need(kind == same, f"its {parameter.name} is {kind}, but must be {same} too")
                parameter.check_type(node, kind)
        return bound

    def output_types(
        self, node: Node, types: Mapping[str, str], chosen: str | None
    ) -> list[str | None]:
        """Checks the inputs' types. `chosen` is for the outputs that they leave open."""
        bound, results = self.check_inputs(node, types), list[str | None]()
        for parameter, name in _each(self.outputs, node.outputs):
            only = min(parameter.types) if len(parameter.types) == 1 else None
            kind = bound.get(parameter.group) or only or str(chosen)
            if name:
                parameter.check_type(node, kind)
            results.append(kind if name else None)
        return results


@cache
def _schema_of(operator: str, opset: int) -> Schema | None:
    if operator in OPERATORS and (own := OPERATORS[operator].schema):
        return Schema(own)
    is_known = native.defs.has_schema(operator, opset, "")
    return Schema(native.defs.get_schema(operator, opset, "")) if is_known else None


def _each(parameters: Sequence[Parameter], names: Sequence[str]) -> list[tuple[Parameter, str]]:
    """The last parameter may stand for many."""
    return [(parameters[min(n, len(parameters) - 1)], name) for n, name in enumerate(names)]


def _is_held(kind: str) -> bool:
    return element_type(kind) in STORAGE


def _static(operator: Operator, must_fix: bool) -> set[int]:
    """The inputs whose values must be known at load."""
    computed = None if must_fix else FOR_COMPUTED.get(operator.name)
    return set(operator.static).difference(computed.places if computed else ())


class _TypeInference:
    def __init__(
        self, opset: int | None, graph: Graph, given: Mapping[str, str], varying: set[str]
    ) -> None:
        self.opset, self.types = opset, {name: x.type for name, x in graph.constants.items()}
        self.types |= given
        self.varying = varying
        """The tensors whose values come with a call."""
        self.found: list[tuple[str, str]] = []
        """What Augend lacks, and where."""
        for node in graph.nodes:
            forms = list(self.unsupported_forms(node))
            self.found += [(form, quoted(node.name)) for form in forms]

    def unsupported_forms(self, node: Node) -> Iterator[str]:
        operator = OPERATORS.get(node.operator)
        if operator is None:
            yield shortened(node.operator)
            return
        if (opset := node.opset or self.opset) is None:
            return
        if self.varying.intersection(node.reads[: operator.reads]):
            self.varying.update(filter(None, node.outputs))
        schema = _schema(node, opset)
        if schema is None:
            yield f"{node.operator} of opset {opset}"
            return
        schema.conform(node)
        for form in (*self._typed(node, operator, schema), *operator.unsupported(node)):
            yield f"{node.operator} with {form}"
        for place, name in enumerate(node.inputs):
            if name in self.varying and place in _static(operator, must_fix=False):
                yield f"{node.operator} with its {schema.inputs[place].name} given at run time"

    def _typed(self, node: Node, operator: Operator, schema: Schema) -> list[str]:
        """The types that Augend lacks. Behind such a node, types are unknown."""
        node.input_types = [self.types.get(name) for name in node.inputs]
        given = [self.types.get(name) for name in node.inputs if name]
        if lacking := sorted({f"type {kind}" for kind in given if kind and not _is_held(kind)}):
            return lacking
        if node.subgraphs:
            node.types = self._of_bodies(node)
        if None in given:
            return []
        chosen = operator.result_type(node, node.input_types)
        if chosen and not _is_held(chosen):
            return [f"type {chosen}"]
        if node.subgraphs:
            schema.check_inputs(node, self.types)
        else:
            node.types = schema.output_types(node, self.types, chosen)
        pairs = zip(node.outputs, node.types, strict=True)
        self.types.update({name: kind for name, kind in pairs if kind})
        return []

    def _of_bodies(self, node: Node) -> list[str | None]:
        """The types of the outputs of an If, a Loop or a Scan."""
        own = ["int64", "bool"] * (node.operator == "Loop")
        arguments = [] if node.operator == "If" else [*own, *node.input_types[len(own) :]]
        first, *others = (self._of_body(node, body, arguments) for body in node.subgraphs)
        expected = others[0] if others else arguments[len(own) // 2 :]
        if node.operator == "Scan":
            scanned = node.attributes["num_scan_inputs"]
            node.need(0 < scanned <= len(arguments), f"it cannot scan {scanned} of its inputs")
            expected = arguments[:-scanned]
        results = first[len(own) // 2 :]
        fits = len(first) == len(expected) if others else len(first) >= len(expected)
        node.need(fits and len(node.outputs) <= len(results), "a body has too few outputs")
        for kind, other in zip(first, expected, strict=False):
            if None not in (kind, other) and kind != other:
                if f"optional({kind})" == other or f"optional({other})" == kind:
                    raise UnsupportedError(
                        f"{node.label}: a value is optional on one path only; wrap it with Optional"
                    )
                raise node.error(f"a body gives {kind} where {other} is needed")
        rows = () if others else first[len(expected) :]
        node.need(all("(" not in str(kind) for kind in rows), "it stacks what is no tensor")
        is_tensors = node.operator != "Scan" or all("(" not in str(kind) for kind in arguments)
        node.need(is_tensors, "it takes only tensors")
        return [kind if name else None for name, kind in zip(node.outputs, results, strict=False)]

    def _of_body(self, node: Node, body: Subgraph, arguments: Types) -> list[str | None]:
        names = [port.name for port in body.graph.inputs]
        problem = f"a body has {len(names)} inputs, not {len(arguments)}"
        node.need(len(names) == len(arguments), problem)
        given = {name: self.types.get(name) for name in body.captured}
        given.update(zip(names, arguments, strict=True))
        known = {name: kind for name, kind in given.items() if kind}
        varying = self.varying.intersection(body.captured)
        inner = _TypeInference(self.opset, body.graph, known, varying)
        body.types, self.found = inner.types, self.found + inner.found
        kinds = [inner.types.get(port.name) for port in body.graph.outputs]
        lacking = {kind for kind in (*kinds, *known.values()) if kind and not _is_held(kind)}
        self.found += [(f"{node.operator} with type {x}", quoted(node.name)) for x in lacking]
        return kinds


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
    given = {port.name: port.type for port in graph.inputs}
    inference = _TypeInference(graph.opset, graph, given, given.keys() - known)
    found = inference.found
    for port in (*graph.inputs, *graph.outputs):
        kind = inference.types.get(port.name)
        if kind and not _is_held(kind):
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
        kind = inference.types[port.name].partition("(")[0].replace("seq", "sequence")
        if port.type not in (kind, "undefined"):
            raise InputError(
                f"output {quoted(port.name)} is {inference.types[port.name]}, but is declared "
                f"as {port.type}; export the model again"
            )
    return inference.types


def static_inputs(graph: Graph, must_fix: bool = False) -> list[str]:
    """The graph's inputs whose values must be known to compile it, such as a Squeeze's axes. On a
    target that needs fixed sizes, so must a Reshape's shape."""
    static = _static_tensors(graph, set(), must_fix)
    return [port.name for port in graph.inputs if port.name in static]


def _static_tensors(graph: Graph, static: set[str], must_fix: bool) -> set[str]:
    for node in reversed(graph.nodes):
        if operator := OPERATORS.get(node.operator):
            if static.intersection(filter(None, node.outputs)):
                static.update(node.reads[: operator.reads])
            places = _static(operator, must_fix)
            static.update(name for place, name in enumerate(node.inputs) if place in places)
        for body in node.subgraphs:
            static |= _static_tensors(body.graph, set(), must_fix).intersection(body.captured)
    return static
