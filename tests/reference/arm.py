"""Writes and runs models with Arm's tosa-tools. A script for that package's own interpreter.

Usage: arm.py FOLDER. Each NAME.json there is written as NAME.tosa. Each NAME.in.npz holds one
array for each input of NAME.tosa, with one more axis in front, which counts the runs; the outputs
go to NAME.out.npz in the same way, as bytes.
"""

import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
from tosa_tools import tosa_reference_model as reference
from tosa_tools import tosa_serializer as ts

STORAGE = {
    "BOOL": "?",
    "INT8": "i1",
    "INT16": "<i2",
    "INT32": "<i4",
    "FP16": "<f2",
    "BF16": ml_dtypes.bfloat16,
    "FP32": "<f4",
    "SHAPE": "<i8",
}
SETTERS = {name.upper(): name for name in dir(ts.TosaSerializerAttribute)}
ENUMS = {"acc_type": ts.DType, "nan_mode": ts.NanPropagationMode, "rounding_mode": ts.RoundingMode}


def serialize(model):
    options = model.get("serializer", {})
    writer = ts.TosaSerializer(
        targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False, **options
    )
    block = writer.currRegion.currBasicBlock
    for tensor in model["tensors"]:
        name, shape, kind = tensor["name"], tensor["shape"], tensor["type"]
        values = np.frombuffer(bytes(tensor["data"]), STORAGE[kind])
        if kind == "SHAPE":
            block.addShape(name, shape[0], values)
        else:
            block.addTensor(name, shape, getattr(ts.DType, kind), values if values.size else None)
    for name in model["inputs"]:
        block.addInput(name)
    for name in model["outputs"]:
        block.addOutput(name)
    for node in model["nodes"]:
        op, inputs, outputs = (
            getattr(ts.Op, node.pop("op")),
            node.pop("inputs"),
            node.pop("outputs"),
        )
        attribute = ts.TosaSerializerAttribute()
        fields = {k: getattr(ENUMS[k], v) if k in ENUMS else v for k, v in node.items()}
        getattr(attribute, SETTERS[f"{op.name.replace('_', '')}ATTRIBUTE"])(**fields)
        block.addOperator(op, inputs, outputs, attribute)
    return bytes(writer.serialize())


def run(model, stacks):
    runs = []
    for n in range(len(stacks[0]) if stacks else 1):
        outputs, status = reference.run(model, [stack[n, ...] for stack in stacks])
        if status != reference.GraphStatus.TOSA_VALID:
            sys.exit(f"the reference model answered {status}")
        runs.append([np.frombuffer(output.tobytes(), np.uint8) for output in outputs])
    return [np.stack(outputs) for outputs in zip(*runs, strict=True)]


def main(folder):
    for path in folder.glob("*.json"):
        path.with_suffix(".tosa").write_bytes(serialize(json.loads(path.read_text())))
    for path in folder.glob("*.tosa"):
        print(path.stem, file=sys.stderr, flush=True)
        with np.load(path.with_suffix(".in.npz")) as inputs:
            outputs = run(path.read_bytes(), list(inputs.values()))
        np.savez(path.with_suffix(".out.npz"), *outputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
