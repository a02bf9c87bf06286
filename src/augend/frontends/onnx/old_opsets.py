"""The operators of opsets 7 to 10 whose form has changed. All others are what they are in 11.

`onnx.version_converter` has adapters for these, but they give Clip and Pad float constants
whatever the type, shift a Resize that shrinks, drop Scan's batch axis and rename tensors.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from augend.frontends.onnx.package import protos
from augend.frontends.onnx.spelling import Body, Floats, Ints, Spellings

OLD_OPSETS = range(7, 11)
OLD_FORMS = Spellings()
"""By the operator's name and the opset that last changed it."""
_LARGEST = float(np.finfo(np.float32).max)


@OLD_FORMS("Clip-6")
def clip(body: Body, x: str, *, min: float = -_LARGEST, max: float = _LARGEST) -> str:
    return body.Clip(x, min, max)


@OLD_FORMS("Pad-2")
def pad(body: Body, x: str, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> str:
    return body.Pad(x, pads, value, mode=mode)


@OLD_FORMS("Slice-1")
def slice_(body: Body, x: str, *, starts: Ints, ends: Ints, axes: Ints = ()) -> str:
    return body.Slice(x, starts, ends, axes or "")


@OLD_FORMS("TopK-1")
def top_k(body: Body, x: str, *, k: int, axis: int = -1) -> list[str]:
    return body.several(2, "TopK", [x, [k]], {"axis": axis})


@OLD_FORMS("Scatter-9")
def scatter(body: Body, x: str, indices: str, updates: str, *, axis: int = 0) -> str:
    return body.ScatterElements(x, indices, updates, axis=axis)


@OLD_FORMS("Dropout-7")
def dropout(body: Body, x: str, *, ratio: float = 0.5) -> tuple[str, str]:
    y, mask = body.several(2, "Dropout", [x], {})
    return y, body.CastLike(mask, x)


@OLD_FORMS("BatchNormalization-7")
def batch_norm(body: Body, x: str, *parameters: str, spatial: int = 1, **kept: Any) -> Any:
    """Unless it is `spatial`, each element of a sample has parameters of its own."""
    if spatial:
        count = len(body.node.output)
        return body.several(count, "BatchNormalization", [x, *parameters], kept, opset=11)
    flat = (body.Reshape(parameter, [-1]) for parameter in parameters)
    return body.Reshape(body.BatchNormalization(body.Flatten(x), *flat, **kept), body.Shape(x))


def _resized(body: Body, x: str, scales: Any, mode: str, rounding: str) -> str:
    rules = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    return body.Resize(x, "", scales, mode=mode, **rules)


@OLD_FORMS("Upsample-7")
def upsample_by_attribute(body: Body, x: str, *, scales: Floats, mode: str = "nearest") -> str:
    return _resized(body, x, scales, mode, "floor")


@OLD_FORMS("Upsample-9")
def upsample(body: Body, x: str, scales: str, *, mode: str = "nearest") -> str:
    return _resized(body, x, scales, mode, "floor")


@OLD_FORMS("Resize-10")
def resize(body: Body, x: str, scales: str, *, mode: str = "nearest") -> str:
    """ONNX Runtime takes the next element on an axis that shrinks, and else the previous one."""
    if mode == "nearest":
        x, scales = _resized(body, x, body.Min(scales, 1.0), mode, "ceil"), body.Max(scales, 1.0)
    return _resized(body, x, scales, mode, "floor")


@OLD_FORMS("Scan-8")
def scan(
    scope: Body, sequence_lens: str = "", *given: str, directions: Ints = (), **kept: Any
) -> Any:
    """Every input and output has a batch axis, over which an outer Scan goes."""
    scope.refuse(sequence_lens=sequence_lens)
    inner, count = Body(scope.node, scope.fresh), len(scope.node.output)
    samples = [scope.fresh(name) for name in given]
    kept |= {"scan_input_directions": directions} if directions else {}
    results = inner.several(count, "Scan", samples, kept)
    graph = protos.GraphProto(
        node=inner.nodes,
        input=[{"name": name} for name in samples],
        output=[{"name": name} for name in results],
    )
    return scope.several(count, "Scan", given, {"body": graph, "num_scan_inputs": len(given)})
