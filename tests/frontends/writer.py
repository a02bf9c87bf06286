"""A small writer of TOSA flatbuffers. It writes whatever it is given, valid or not."""

import flatbuffers
import numpy as np

from augend.frontends.tosa import reader

# The reference tests hold these numbers to those of Arm's serializer.
OPERATORS = {name: number for number, name in reader.OPERATORS.items()}
ENUMS = {
    "BOOL": 1,
    "INT8": 3,
    "INT16": 4,
    "INT32": 5,
    "INT48": 6,
    "FP32": 7,
    "FP16": 8,
    "BF16": 9,
    "PROPAGATE": 1,
    "IGNORE": 2,
    "SINGLE_ROUND": 1,
    "INEXACT_ROUND": 2,
    "DOUBLE_ROUND": 3,
}


def write(model):
    tensors = [_tensor(t) for t in model.tensors if t["type"] != "SHAPE"]
    shapes = [
        (t["name"], t["shape"][0], bytes(t["data"])) for t in model.tensors if t["type"] == "SHAPE"
    ]
    block = "main", [_node(n) for n in model.nodes], tensors, model.inputs, model.outputs, shapes
    return encode(((*model.version, 0, False), [("main", [block])]))


def _tensor(tensor):
    shape, code = tensor["shape"], ENUMS.get(tensor["type"], tensor["type"])
    extents, variable = np.array(shape or [], "<i4"), tensor.get("variable", False)
    return tensor["name"], extents, code, bytes(tensor["data"]), variable, shape is None


def _node(node):
    code = OPERATORS.get(node["op"], node["op"])
    fields = tuple(_attribute(name, node[name]) for name in reader.ATTRIBUTES.get(node["op"], ()))
    return code, np.uint8(node.get("attribute_type", code)), fields, node["inputs"], node["outputs"]


def _attribute(name, value):
    if isinstance(value, list):
        return bytes(value) if name.endswith("_val") else np.array(value, "<i4")
    return ENUMS[value] if isinstance(value, str) else value


def encode(root):
    """Tuples are tables and lists are vectors. An object that recurs is written once."""
    builder, offsets = flatbuffers.Builder(), {}

    def offset(value):
        if id(value) not in offsets:
            offsets[id(value)] = create(value)
        return offsets[id(value)]

    def create(value):
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, bytes):
            return builder.CreateByteVector(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        children = [None if isinstance(x, int | np.uint8) else offset(x) for x in value]
        if isinstance(value, list):
            builder.StartVector(4, len(children), 4)
            for child in reversed(children):
                builder.PrependUOffsetTRelative(child)
            return builder.EndVector()
        builder.StartObject(len(value))
        for field, (x, child) in enumerate(zip(value, children, strict=True)):
            if child is not None:
                builder.PrependUOffsetTRelativeSlot(field, child, 0)
            elif isinstance(x, bool | np.uint8):
                builder.PrependUint8Slot(field, int(x), None)
            else:
                builder.PrependInt32Slot(field, x, None)
        return builder.EndObject()

    builder.Finish(offset(root), file_identifier=b"TOSA")
    return bytes(builder.Output())
