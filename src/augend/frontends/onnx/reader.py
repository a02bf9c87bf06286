"""From a file's bytes to a `Graph`."""

from __future__ import annotations

from collections.abc import Sequence, Sized

from google.protobuf.message import DecodeError

from augend.errors import InputError
from augend.frontends import limits
from augend.frontends.files import ReadBeside
from augend.frontends.importing import topological_order
from augend.frontends.names import chosen, quoted
from augend.frontends.onnx.expansion import with_rules
from augend.frontends.onnx.graph import Graph, Node, Port
from augend.frontends.onnx.package import protos
from augend.frontends.onnx.spelling import own_opset
from augend.frontends.onnx.tensors import (
    Constant,
    attribute_value,
    decode,
    decode_sparse,
    held_bytes,
    text,
)
from augend.frontends.onnx.types import type_name
from augend.runtime import memory

_STANDARD_DOMAINS = ("", "ai.onnx")
_CORRUPT = "the file is cut off or corrupt, so download or export it again"


def parsed(data: bytes) -> protos.ModelProto:
    try:
        model: protos.ModelProto = protos.ModelProto.FromString(data)
    except DecodeError:
        raise InputError(f"it starts as an ONNX model, but is not one; {_CORRUPT}") from None
    return model


def read_graph(
    model: protos.ModelProto, read_beside: ReadBeside, wanted: Sequence[str] = ()
) -> Graph:
    model = with_rules(model)
    graph = model.graph
    lists: Sequence[Sized] = graph.input, graph.output, graph.node, graph.initializer
    if max(map(len, (*lists, graph.sparse_initializer))) > limits.MAX_LIST_LENGTH:
        raise InputError(limits.TOO_MANY_NODES)
    dense = {_name(tensor.name): tensor for tensor in graph.initializer}
    sparse = {_name(tensor.values.name): tensor for tensor in graph.sparse_initializer}
    ports, outputs = list(map(_port, graph.input)), list(map(_port, graph.output))
    # An input that has an initializer is a constant.
    inputs = [port for port in ports if port.name not in dense and port.name not in sparse]
    opsets = [entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS]
    if not model.opset_import:
        # The opsets come last in a file.
        raise InputError(f"the model names no opset; if it was written with one, {_CORRUPT}")
    if not outputs:
        raise InputError("the model has no outputs; export it again with at least one")
    _check_memory(graph)
    given = [*(port.name for port in inputs), *dense, *sparse]
    nodes = [_node(node, read_beside) for node in graph.node]
    if wanted:
        names = [*given, *(name for node in graph.node for name in map(text, node.output) if name)]
        outputs = [*chosen(wanted, {name: Port(name, "undefined", None) for name in names})]
    nodes = _needed_in_order(nodes, given, [port.name for port in outputs])

    constants: dict[str, Constant] = {}
    read = [*(name for node in nodes for name in node.inputs), *(port.name for port in outputs)]
    for name in dict.fromkeys(filter(None, read)):
        if name in dense:
            constants[name] = decode(dense[name], f"tensor {quoted(name)}", read_beside)
        elif name in sparse:
            constants[name] = decode_sparse(sparse[name], f"tensor {quoted(name)}", read_beside)
    return Graph(max(opsets, default=None), inputs, outputs, constants, nodes)


def _needed_in_order(nodes: list[Node], given: list[str], outputs: list[str]) -> list[Node]:
    tensors = {n: ([*filter(None, n.inputs)], [*filter(None, n.outputs)]) for n in nodes}
    needed, kept = set(outputs), []
    for node in reversed(topological_order(tensors, given, outputs)):
        if needed.intersection(node.outputs):
            needed.update(tensors[node][0])
            kept.append(node)
    return kept[::-1]


def _check_memory(graph: protos.GraphProto) -> None:
    """External and sparse tensors take memory that the size of the file does not bound."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    dense = [*graph.initializer, *(a.t for a in attributes if a.HasField("t"))]
    sparse = [*graph.sparse_initializer]
    sparse += [a.sparse_tensor for a in attributes if a.HasField("sparse_tensor")]
    size = sum(held_bytes(t.dims, t.data_type) for t in dense if t.data_location)
    size += sum(held_bytes(t.dims, t.values.data_type) for t in sparse)
    if memory.is_too_much(size):
        raise InputError(
            f"its weights take {size:,} bytes, over the limit of this machine's "
            f"{memory.machine_bytes():,} bytes of memory; split the model, or use a larger machine"
        )


def _name(field: str | bytes) -> str:
    name = text(field)
    if len(name) > limits.MAX_NAME_BYTES:
        raise InputError(
            f"the name {quoted(name)} is over the limit of {limits.MAX_NAME_BYTES:,}; shorten it"
        )
    return name


def _port(info: protos.ValueInfoProto) -> Port:
    name, kind, tensor = _name(info.name), info.type.WhichOneof("value"), info.type.tensor_type
    if not name:
        raise InputError(f"an input or output has no name; {_CORRUPT}")
    if kind not in ("tensor_type", None):
        return Port(name, str(kind).removesuffix("_type"), None)
    # Some exporters write -1 for a dynamic dimension.
    shape = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else _name(dim.dim_param) or None
        for dim in tensor.shape.dim
    )
    return Port(name, type_name(tensor.elem_type), shape if tensor.HasField("shape") else None)


def _node(proto: protos.NodeProto, read_beside: ReadBeside) -> Node:
    operator, outputs = _name(proto.op_type), tuple(map(_name, proto.output))
    if proto.domain not in _STANDARD_DOMAINS:
        operator = f"{_name(proto.domain)}.{operator}"
    name = _name(proto.name) or next(filter(None, outputs), "")
    node = Node(operator, name, tuple(map(_name, proto.input)), outputs, {}, {}, own_opset(proto))
    for attribute in proto.attribute:
        key = _name(attribute.name)
        node.attribute_kinds[key] = attribute.type
        node.attributes[key] = attribute_value(attribute, f"the value of {node.label}", read_beside)
    return node
