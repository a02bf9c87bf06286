"""From a file's bytes to a `Graph`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Sized

from google.protobuf.message import DecodeError

from augend.errors import InputError
from augend.frontends import limits
from augend.frontends.files import ReadBeside
from augend.frontends.importing import topological_order
from augend.frontends.names import chosen, quoted
from augend.frontends.onnx.expansion import with_rules
from augend.frontends.onnx.graph import Graph, Node, Port, Subgraph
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
    opsets = [entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS]
    if not model.opset_import:
        # The opsets come last in a file.
        raise InputError(f"the model names no opset; if it was written with one, {_CORRUPT}")
    if not model.graph.output:
        raise InputError("the model has no outputs; export it again with at least one")
    _check_memory(model.graph)
    graph = _graph(model.graph, read_beside, wanted, is_inner=False).graph
    return graph._replace(opset=max(opsets, default=None))


def _graph(
    graph: protos.GraphProto, read_beside: ReadBeside, wanted: Sequence[str], is_inner: bool
) -> Subgraph:
    dense = {_name(tensor.name): tensor for tensor in graph.initializer}
    sparse = {_name(tensor.values.name): tensor for tensor in graph.sparse_initializer}
    ports, outputs = list(map(_port, graph.input)), list(map(_port, graph.output))
    # An input that has an initializer is a constant.
    inputs = [port for port in ports if port.name not in dense and port.name not in sparse]
    given = [*(port.name for port in inputs), *dense, *sparse]
    nodes = [_node(node, read_beside) for node in graph.node]
    own = dict.fromkeys([*given, *(name for node in nodes for name in node.outputs if name)])
    if wanted:
        outputs = [*chosen(wanted, {name: Port(name, "undefined", None) for name in own})]
    # What a body does not define, a graph around it must.
    given += (name for name in _read(nodes, outputs) if name not in own) if is_inner else ()
    nodes = _needed_in_order(nodes, given, [port.name for port in outputs])

    constants: dict[str, Constant] = {}
    for name in (read := _read(nodes, outputs)):
        if name in dense:
            constants[name] = decode(dense[name], f"tensor {quoted(name)}", read_beside)
        elif name in sparse:
            constants[name] = decode_sparse(sparse[name], f"tensor {quoted(name)}", read_beside)
    captured = tuple(name for name in read if name not in own)
    return Subgraph(Graph(None, inputs, outputs, constants, nodes), captured)


def _read(nodes: Sequence[Node], outputs: Sequence[Port]) -> list[str]:
    names = [*(name for node in nodes for name in node.reads), *(port.name for port in outputs)]
    return list(dict.fromkeys(filter(None, names)))


def _needed_in_order(nodes: list[Node], given: list[str], outputs: list[str]) -> list[Node]:
    tensors = {n: ([*filter(None, n.reads)], [*filter(None, n.outputs)]) for n in nodes}
    needed, kept = set(outputs), []
    for node in reversed(topological_order(tensors, given, outputs)):
        if needed.intersection(node.outputs):
            needed.update(tensors[node][0])
            kept.append(node)
    return kept[::-1]


def _held_bytes(graph: protos.GraphProto) -> Iterator[int]:
    """External and sparse tensors take memory that the size of the file does not bound."""
    lists: Sequence[Sized] = graph.input, graph.output, graph.node, graph.initializer
    if max(map(len, (*lists, graph.sparse_initializer))) > limits.MAX_LIST_LENGTH:
        raise InputError(limits.TOO_MANY_NODES)
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    dense = [*graph.initializer, *(a.t for a in attributes if a.HasField("t"))]
    sparse = [*graph.sparse_initializer]
    sparse += [a.sparse_tensor for a in attributes if a.HasField("sparse_tensor")]
    yield from (held_bytes(t.dims, t.data_type) for t in dense if t.data_location)
    yield from (held_bytes(t.dims, t.values.data_type) for t in sparse)
    yield from (size for a in attributes if a.HasField("g") for size in _held_bytes(a.g))


def _check_memory(graph: protos.GraphProto) -> None:
    size = sum(_held_bytes(graph))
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
        if attribute.type == protos.AttributeProto.GRAPH:
            node.attributes[key] = body = _graph(attribute.g, read_beside, (), is_inner=True)
            node.captured = tuple(dict.fromkeys(node.captured + body.captured))
        else:
            what = f"the value of {node.label}"
            node.attributes[key] = attribute_value(attribute, what, read_beside)
    return node
