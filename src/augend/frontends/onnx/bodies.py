"""A script that asks the onnx package for the function bodies of a model's composite operators.

Its C++ infers the types on which a body depends, and is not safe on a damaged model, so this runs
in a child process. The input is a line of JSON and the model. The output is a model with one
function for each node that has a doc string, which is that function's name. A function without
nodes may have a problem as its doc string.
"""

from __future__ import annotations

import json
import resource
import runpy
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_PACKAGE = runpy.run_path(str(Path(__file__).with_name("package.py")))
protos, native = _PACKAGE["protos"], _PACKAGE["native"]


def _walk(graph: Any, outer: ChainMap[str, Any]) -> Iterator[tuple[Any, Mapping[str, Any]]]:
    """Each node, and the types in its scope."""
    types = outer.new_child()
    for tensor in graph.initializer:
        shape = {"dim": [{"dim_value": size} for size in tensor.dims]}
        stored = {"elem_type": tensor.data_type, "shape": shape}
        types[tensor.name] = protos.TypeProto(tensor_type=stored)
    infos = *graph.output, *graph.input, *graph.value_info
    types.update({info.name: info.type for info in infos if info.type.ByteSize()})
    for node in graph.node:
        yield node, types
        for attribute in node.attribute:
            yield from _walk(attribute.g, types) if attribute.HasField("g") else ()


def _opset(node: Any) -> list[dict[str, Any]]:
    return [{"domain": "", "version": int(node.overload.removeprefix("opset "))}]


def _inferred(model: Any) -> Any:
    """Only a function can have an opset of its own, so each node with one is wrapped in one."""
    model.graph.ClearField("value_info")
    model.graph.ClearField("output")
    usual = {f"opset {entry.version}" for entry in model.opset_import if not entry.domain}
    model.opset_import.add(domain="wrapped", version=1)
    for node, _ in _walk(model.graph, ChainMap()):
        is_plain = node.op_type != "Constant" and not any(a.HasField("g") for a in node.attribute)
        if is_plain and node.overload.startswith("opset ") and node.overload not in usual:
            inputs, outputs = ([*dict.fromkeys(filter(None, s))] for s in (node.input, node.output))
            ports = {"domain": "wrapped", "input": inputs, "output": outputs}
            name = f"f{len(model.functions)}"
            model.functions.add(name=name, node=[node], opset_import=_opset(node), **ports)
            model.functions[-1].node[0].ClearField("overload")
            node.CopyFrom(protos.NodeProto(op_type=name, **ports))
    with suppress(Exception):  # A body that needs a type will say so.
        data = native.shape_inference.infer_shapes(model.SerializeToString(), False, False, False)
        model = protos.ModelProto.FromString(data)
    return model


def _body(node: Any, types: Mapping[str, Any]) -> Any:
    opset, data = _opset(node)[0]["version"], node.SerializeToString()
    schema = native.defs.get_schema(node.op_type, opset, "")
    if not any(attribute.HasField("g") for attribute in node.attribute):
        context = native.checker.CheckerContext()
        context.ir_version, context.opset_imports = protos.IR_VERSION, {"": opset}
        native.checker.check_node(data, context, native.checker.LexicalScopeContext())
    # A body may be written in a later opset than the one that has the operator.
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((v for v in versions if v <= opset), default=min(versions))
    if not schema.has_context_dependent_function:
        found = schema.get_function_with_opset_version(version)
    elif all(name in types for name in node.input if name):
        given = [types[name].SerializeToString() if name else b"" for name in node.input]
        found = schema.get_context_dependent_function_with_opset_version(version, data, given)
    else:
        found = b""
    function = protos.FunctionProto.FromString(found)
    defaults = map(_PACKAGE["default_value"], schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.type)
    function.ClearField("doc_string")
    return function


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    limits = {resource.RLIMIT_CPU: request["seconds"], resource.RLIMIT_DATA: request["bytes"]}
    for kind, limit in (limits | {resource.RLIMIT_CORE: 0}).items():
        now, ceiling = resource.getrlimit(kind)
        if now == resource.RLIM_INFINITY or limit < now:
            resource.setrlimit(kind, (limit, ceiling))
    data, answer = sys.stdin.buffer.read(request["size"]), protos.ModelProto()
    model, typed = protos.ModelProto.FromString(data), _inferred(protos.ModelProto.FromString(data))
    pairs = zip(_walk(model.graph, ChainMap()), _walk(typed.graph, ChainMap()), strict=True)
    for (node, _), (_, types) in pairs:
        if node.doc_string:
            try:
                answer.functions.append(_body(node, types))
            except Exception as error:
                answer.functions.add(doc_string=str(error).strip().partition("\n")[0])
            answer.functions[-1].name = node.doc_string
    sys.stdout.buffer.write(answer.SerializeToString())


if __name__ == "__main__":
    main()
