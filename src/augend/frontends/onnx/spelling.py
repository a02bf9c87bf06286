"""Writes one node as several standard ones, each of which may have an opset of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter, signature
from typing import Any, TypeVar

from augend.errors import InputError
from augend.frontends.names import quoted, shortened
from augend.frontends.onnx.package import protos
from augend.frontends.onnx.tensors import text

Attribute = protos.AttributeProto
F = TypeVar("F", bound=Callable[..., Any])

SPELLING_OPSET = 23
_OPSETS = {f"opset {version}": version for version in range(1, 256)}
_FIELDS = {int: "i", float: "f", str: "s", protos.GraphProto: "g"}
_KINDS = {"i": "INT", "f": "FLOAT", "s": "STRING", "g": "GRAPH", "ints": "INTS", "floats": "FLOATS"}
_ANNOTATED = {"int": "i", "float": "f", "str": "s", "Ints": "ints", "Floats": "floats"}
Ints = Sequence[int]
Floats = Sequence[float]


def own_opset(node: protos.NodeProto) -> int | None:
    """The opset of a standard node that does not follow its model's."""
    return _OPSETS.get(node.overload)


def set_opset(node: protos.NodeProto, opset: int) -> None:
    """It is kept in `overload`, for which a standard operator has no other use."""
    node.overload = f"opset {opset}"


def name_of(node: protos.NodeProto) -> str:
    return text(node.name or next(filter(None, node.output), ""))


def damaged(node: protos.NodeProto, problem: str) -> InputError:
    label = f"{shortened(text(node.op_type))} {quoted(name_of(node))}"
    return InputError(f"{label}: {problem}; export the model again")


def refused(node: protos.NodeProto, form: str) -> list[protos.NodeProto]:
    """No rule has this name, so it is listed with all else that the outputs need in vain."""
    node.op_type = f"{text(node.op_type)} with {form}"
    return [node]


class _Lacking(Exception):
    """Names a form of an operator that has no spelling."""


def _attribute(name: str, value: Any) -> protos.AttributeProto:
    if isinstance(value, Attribute):
        return value
    field = _FIELDS.get(type(value)) or ("floats" if float in map(type, value) else "ints")
    stored: dict[str, Any] = {field: value.encode() if field == "s" else value}
    return Attribute(name=name, type=_KINDS[field], **stored)


class Body:
    """The nodes that replace one, and take its name. `body.Relu(x)` adds one and names its result.

    An input is a tensor's name, an int or a list, or a float of the first input's type.
    """

    def __init__(self, node: protos.NodeProto, fresh: Callable[[str], str]) -> None:
        self.node, self.name, self.fresh = node, name_of(node), fresh
        self.nodes: list[protos.NodeProto] = []
        self._results: dict[tuple[int, bytes], list[str]] = {}

    def __getattr__(self, operator: str) -> Callable[..., str]:
        return partial(self.add, operator)

    def add(self, operator: str, /, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, operator, inputs, attributes)[0]

    def several(
        self,
        count: int,
        operator: str,
        inputs: Sequence[Any],
        attributes: dict[str, Any],
        opset: int = SPELLING_OPSET,
    ) -> list[str]:
        """Adds a node with `count` results, unless it has added the same before."""
        names = [self._named(x, inputs[0]) for x in inputs]
        node = protos.NodeProto(op_type=operator, name=self.name, input=names)
        node.attribute.extend(_attribute(*pair) for pair in attributes.items())
        set_opset(node, opset)
        if (key := (count, node.SerializeToString())) not in self._results:
            self._results[key] = [self.fresh(f"{self.name}/{operator}") for _ in range(count)]
            node.output.extend(self._results[key])
            self.nodes.append(node)
        return self._results[key]

    def _named(self, x: Any, like: str) -> str:
        if isinstance(x, str):
            return x
        if isinstance(x, float):
            return self.CastLike(self.Constant(value_float=x), like)
        if isinstance(x, int):
            return self.Constant(value_int=x)
        return self.Constant(**{"value_floats" if float in map(type, x) else "value_ints": x})

    def plus(self, x: str, optional: str) -> str:
        return self.Add(x, optional) if optional else x

    def gives(self, place: int) -> bool:
        return any(self.node.output[place : place + 1])

    def need(self, condition: object, problem: str) -> None:
        if not condition:
            raise damaged(self.node, problem)

    def refuse(self, **forms: object) -> None:
        """Refuses the node by the name of the first form that is true."""
        for form in filter(forms.get, forms):
            raise _Lacking(form)

    def finished(self, results: Sequence[str]) -> list[protos.NodeProto]:
        """The nodes, which now give `results` under the names of the replaced node's outputs."""
        for place, output in enumerate(self.node.output):
            if output:
                self.refuse(**{f"output {place}": not any(results[place : place + 1])})
                ports: Any = {"input": [results[place]], "output": [text(output)]}
                self.nodes.append(protos.NodeProto(op_type="Identity", name=self.name, **ports))
                set_opset(self.nodes[-1], SPELLING_OPSET)
        return self.nodes


class Spelling:
    """Holds a node to the signature of a function that takes a `Body` and returns the outputs.

    Its other positional parameters are the node's inputs, with "" for one that is left out. Its
    keyword parameters are attributes, and `**` takes the rest undecoded, to pass them on.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._names = signature(function).parameters
        _, *parameters = self._names.values()
        self._inputs = [p for p in parameters if p.kind is Parameter.POSITIONAL_OR_KEYWORD]
        self._attributes = {p.name: p for p in parameters if p.kind is Parameter.KEYWORD_ONLY}
        self._kinds = {p.kind for p in parameters}

    def __call__(self, body: Body) -> list[protos.NodeProto]:
        try:
            results = self._function(body, *self._inputs_of(body), **self._attributes_of(body))
            return body.finished([results] if isinstance(results, str) else results)
        except _Lacking as form:
            return refused(body.node, str(form))

    def _inputs_of(self, body: Body) -> list[str]:
        names, count = list(map(text, body.node.input)), len(self._inputs)
        names += [""] * (count - len(names))
        for parameter, name in zip(self._inputs, names, strict=False):
            body.need(name or parameter.default == "", f"its input {parameter.name} is missing")
        if Parameter.VAR_POSITIONAL in self._kinds:
            return names
        body.refuse(**{f"input {n}": name for n, name in enumerate(names[count:], count)})
        return names[:count]

    def _attributes_of(self, body: Body) -> dict[str, Any]:
        given: dict[str, Any] = {text(each.name): each for each in body.node.attribute}
        for name in sorted(given.keys() - self._attributes.keys()):
            if Parameter.VAR_KEYWORD not in self._kinds or name in self._names:
                raise _Lacking(name)
        for name, parameter in self._attributes.items():
            if name not in given:
                is_optional = parameter.default is not Parameter.empty
                body.need(is_optional, f"its attribute {name} is missing")
                continue
            field = _ANNOTATED[parameter.annotation]
            kind, value = Attribute.AttributeType.Value(_KINDS[field]), getattr(given[name], field)
            body.need(given[name].type == kind, f"its {name} is of the wrong kind")
            given[name] = text(value) if field == "s" else value
        return given


class Spellings(dict[str, Spelling]):
    """By operator. `@spellings("Name")` adds a function."""

    def __call__(self, *operators: str) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.update(dict.fromkeys(operators, Spelling(function)))
            return function

        return register
