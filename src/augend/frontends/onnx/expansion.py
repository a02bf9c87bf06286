"""From a model to one whose nodes all have rules, as far as that is possible.

Functions are inlined, and old forms and ONNX Runtime's own operators are spelled anew. Tensors
keep their names, and stored ones are left where they are.
"""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from google.protobuf.message import Error as ProtobufError

from augend.errors import InputError, UnsupportedError
from augend.frontends import limits
from augend.frontends.names import quoted, shortened
from augend.frontends.onnx.old_opsets import OLD_FORMS, OLD_OPSETS
from augend.frontends.onnx.operators import OPERATORS
from augend.frontends.onnx.package import native, protos
from augend.frontends.onnx.spelling import (
    SPELLING_OPSET,
    Body,
    Spelling,
    damaged,
    own_opset,
    refused,
    set_opset,
)
from augend.frontends.onnx.tensors import text
from augend.host.forks import run_child

Nodes = list[protos.NodeProto]

_STANDARD = "", "ai.onnx"
_SCRIPT = Path(__file__).with_name("bodies.py")
_MOST_INLINED_BYTES = 1 << 30
_SUBGRAPH_DEPTH = 4
"""A subgraph counts as this many calls, since protobuf limits how deep messages nest."""


def with_rules(model: protos.ModelProto) -> protos.ModelProto:
    """A changed copy, or the model itself if it needs no change."""
    opset = _standard_opset(model.opset_import)
    nodes = list(_walk(model.graph.node))
    is_plain = not model.functions and opset not in OLD_OPSETS
    if is_plain and all(_has_rule(node, opset) for node in nodes):
        return model
    if not model.opset_import or not _is_known(opset or 1) or len(nodes) > limits.MAX_LIST_LENGTH:
        return model  # The reader says what is wrong.
    changed = protos.ModelProto()
    changed.CopyFrom(model)
    if not opset and not any(node.domain in _STANDARD for node in nodes):
        changed.opset_import.add(domain="", version=SPELLING_OPSET)
    try:
        _Expansion(changed).run()
    except (ProtobufError, RecursionError):
        raise InputError("its subgraphs nest too deeply to be written out; flatten them") from None
    return changed


def _standard_opset(imports: Iterable[protos.OperatorSetIdProto]) -> int:
    return max((entry.version for entry in imports if entry.domain in _STANDARD), default=0)


def _is_known(opset: int) -> bool:
    return 0 < opset <= native.defs.schema_version_map()[""][1]


@lru_cache(maxsize=4096)
def _schema(operator: str, opset: int) -> Any:
    is_known = _is_known(opset) and native.defs.has_schema(operator, opset, "")
    return native.defs.get_schema(operator, opset, "") if is_known else None


def _has_rule(node: protos.NodeProto, opset: int) -> bool:
    is_listed = node.op_type in OPERATORS and node.domain in _STANDARD
    return is_listed and _schema(node.op_type, opset) is not None


def _subgraphs(node: protos.NodeProto) -> list[protos.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _walk(nodes: Iterable[protos.NodeProto]) -> Iterator[protos.NodeProto]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from _walk(graph.node)


def _declarations(graph: protos.GraphProto) -> list[Any]:
    """All that has a tensor's name, but for the nodes."""
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]


def _defined(node: protos.NodeProto) -> Iterator[str]:
    """Its outputs, and its subgraphs' inputs and stored tensors."""
    yield from node.output
    for graph in _subgraphs(node):
        sparse = (tensor.values for tensor in graph.sparse_initializer)
        stored: list[Any] = [*graph.input, *graph.initializer, *sparse]
        yield from (each.name for each in stored)


def _standard_bodies(model: protos.ModelProto) -> dict[str, protos.FunctionProto]:
    """Runs `bodies.py`, which finds its packages where this process does."""
    size = len(data := model.SerializeToString())
    seconds, memory = limits.parser_seconds(size), limits.parser_bytes(size)
    request = json.dumps({"size": size, "seconds": seconds, "bytes": memory}).encode()
    path = os.pathsep.join(entry for entry in sys.path if isinstance(entry, str) and entry)
    command = sys.executable, "-P", str(_SCRIPT)
    try:
        child = run_child(command, b"\n".join((request, data)), {"PYTHONPATH": path})
    except OSError as error:
        raise UnsupportedError(
            f"its composite operators are expanded in a child process, and {quoted(command[0])} "
            f"does not start ({error.strerror}); run Augend where Python may start one"
        ) from None
    if child.returncode:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(
            f"the onnx package crashed, or wanted over {seconds} s or {memory:,} bytes, to expand "
            f"its composite operators ({quoted(reason)}); download or export the model again"
        )
    return {body.name: body for body in protos.ModelProto.FromString(child.stdout).functions}


def _contrib_spelling(domain: str, operator: str) -> Spelling | None:
    from augend.frontends.onnx.contrib import spelling_of

    return spelling_of(domain, operator)


def _key(domain: str, name: str, overload: str) -> tuple[str, str, str]:
    return "" if domain in _STANDARD else text(domain), text(name), overload


class _Expansion:
    def __init__(self, model: protos.ModelProto) -> None:
        self.model, self.opset = model, _standard_opset(model.opset_import)
        self.functions = {_key(f.domain, f.name, f.overload): f for f in model.functions}
        self.waiting = 0
        """How many nodes need a body from the onnx package. Each has a number as its doc string."""
        self.bodies: dict[str, protos.FunctionProto] = {}
        self.inlined_nodes = self.inlined_bytes = 0
        self.taken = Counter(text(each.name) for each in _declarations(model.graph))
        for node in _walk(model.graph.node):
            inner = (each.name for graph in _subgraphs(node) for each in _declarations(graph))
            self.taken.update(map(text, (*node.input, *node.output, *inner)))
            node.ClearField("doc_string")

    def run(self) -> None:
        self._expand(self.model.graph, 0)
        self.model.ClearField("functions")
        self.functions.clear()
        while self.waiting:  # A body may have composite operators too.
            self.waiting, self.bodies = 0, _standard_bodies(self.model)
            self._expand(self.model.graph, 0)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self.taken[wanted] += 1
            name = f"{wanted}_{self.taken[wanted]}"
        self.taken[name] = 1
        self._charge(0, len(name))
        return name

    def _charge(self, nodes: int, size: int) -> None:
        self.inlined_nodes += nodes
        self.inlined_bytes += size
        if self.inlined_nodes > limits.MAX_LIST_LENGTH or self.inlined_bytes > _MOST_INLINED_BYTES:
            raise InputError(
                f"with its functions inlined it is over the limit of {limits.MAX_LIST_LENGTH:,}"
                f" nodes or {_MOST_INLINED_BYTES:,} bytes; split the model"
            )

    def _expand(self, graph: protos.GraphProto, depth: int) -> None:
        nodes = [part for node in graph.node for part in self._parts(node, depth)]
        graph.ClearField("node")
        graph.node.extend(nodes)

    def _parts(self, node: protos.NodeProto, depth: int) -> Nodes:
        if depth > limits.MAX_CALL_DEPTH:
            problem = f"calls nest over {limits.MAX_CALL_DEPTH} deep, or a function calls itself"
            raise damaged(node, problem)
        if node.doc_string:
            return self._with_body(node, self.bodies[node.doc_string], depth)
        opset = own_opset(node) or self.opset
        key = domain, operator, _ = _key(node.domain, node.op_type, node.overload)
        schema = None if domain else _schema(operator, opset)
        function = self.functions.get((domain, operator, "") if own_opset(node) else key)
        if function and not schema:
            return self._inlined(node, function, depth)
        for graph in _subgraphs(node):
            self._expand(graph, depth + _SUBGRAPH_DEPTH)
        if not schema:
            spelling = _contrib_spelling(domain, operator)
            return self._spelled(node, spelling) if spelling else [node]
        if opset in OLD_OPSETS:
            if spelling := OLD_FORMS.get(f"{operator}-{schema.since_version}"):
                return self._spelled(node, spelling)
            opset = OLD_OPSETS.stop
        node.domain = ""
        set_opset(node, opset)
        is_composite = schema.has_function or schema.has_context_dependent_function
        if is_composite and operator not in OPERATORS:
            self.waiting += 1
            node.doc_string = str(self.waiting)
        return [node]

    def _spelled(self, node: protos.NodeProto, spelling: Spelling) -> Nodes:
        parts = spelling(Body(node, self.fresh))
        self._charge(len(parts) - 1, 0)
        return parts

    def _with_body(self, node: protos.NodeProto, body: protos.FunctionProto, depth: int) -> Nodes:
        node.ClearField("doc_string")
        if body.doc_string:
            raise damaged(node, shortened(text(body.doc_string), 300))
        if not body.node:
            return refused(node, "these attributes, or inputs of unknown type or rank")
        return self._inlined(node, body, depth)

    def _inlined(self, call: protos.NodeProto, function: protos.FunctionProto, depth: int) -> Nodes:
        self._charge(1, function.ByteSize())
        if any(call.input[len(function.input) :]) or any(call.output[len(function.output) :]):
            raise damaged(call, "it has more inputs or outputs than its function")
        opset, body = _standard_opset(function.opset_import) or self.opset, Body(call, self.fresh)
        if opset and not _is_known(opset):
            raise damaged(call, f"its function has opset {opset}, which the onnx package lacks")
        names = dict.fromkeys(("", *function.input), "")
        names.update(zip(function.input, map(text, call.input), strict=False))
        given = {
            attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)
        }

        nodes = list(protos.GraphProto(node=function.node).node)
        # Listed first, since a graph that the call passes in has the caller's names and opset.
        own = list(_walk(nodes))
        for name in (name for node in own for name in _defined(node) if name not in names):
            names[name] = self.fresh(f"{body.name}/{text(name)}")

        def renamed(name: str) -> str:
            return names.get(name, text(name))

        for node in own:
            node.name = f"{body.name}/{text(node.name)}" if node.name else body.name
            node.input[:], node.output[:] = map(renamed, node.input), map(renamed, node.output)
            for each in (each for graph in _subgraphs(node) for each in _declarations(graph)):
                each.name = renamed(each.name)
            if node.domain in _STANDARD and not node.overload:
                set_opset(node, opset)
            _bind(node, given)
            self._charge(1, node.ByteSize())
        for node in _walk(nodes):
            node.ClearField("doc_string")
        body.nodes += [part for node in nodes for part in self._parts(node, depth + 1)]
        results = list(map(renamed, function.output))
        if not all(result for result, name in zip(results, call.output, strict=False) if name):
            raise damaged(call, "its function returns an input that is left out")
        return body.finished(results)


def _bind(node: protos.NodeProto, given: dict[str, protos.AttributeProto]) -> None:
    """Fills in the attributes that refer to the call's, and drops those that it does not give."""
    for place, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.ref_attr_name and attribute.ref_attr_name in given:
            name = text(attribute.name)
            attribute.CopyFrom(given[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            del node.attribute[place]
