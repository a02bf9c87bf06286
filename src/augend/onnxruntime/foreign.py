"""Learns what ONNX Runtime's own `SessionOptions` hold, since a client may pass those.

They have no getters for their initializers and dimensions. So ONNX Runtime applies them to a probe:
a model with the real one's inputs, and a marker as an output under each initializer's name.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from augend.frontends.names import quoted, shortened
from augend.frontends.onnx.package import protos
from augend.frontends.onnx.tensors import text
from augend.onnxruntime.options import SessionOptions, check_entry, refuse

_ENTRIES = (
    "session.set_denormal_as_zero",
    "session.model_external_initializers_file_folder_path",
    "optimization.enable_gelu_approximation",
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
)
"""The config entries that change results. An entry can only be asked for by its name."""
_MARKER, _ADVICE = b"augend's probe", "save them in the model"


def overrides(settings: Any, graph: protos.GraphProto) -> Mapping[str, int]:
    """The sizes that the options give to dimensions. Raises if they replace a weight."""
    if isinstance(settings, SessionOptions):
        return settings._sizes
    for key in _ENTRIES:
        try:
            value = settings.get_session_config_entry(key)
        except RuntimeError:
            continue
        check_entry(key, value)
    dims = [n for port in graph.input for n in port.type.tensor_type.shape.dim if n.dim_param]
    names = list(dict.fromkeys(_initializers(graph)))
    sizes, values = _probed(settings, dims, names)
    for name, value in zip(names, values, strict=False):
        if value.tobytes() != _MARKER:
            refuse(f"initializers in the options, such as {quoted(name)}", _ADVICE)
    return {text(n.dim_param): x for n, x in zip(dims, sizes, strict=True) if isinstance(x, int)}


def _initializers(graph: protos.GraphProto) -> Iterator[str]:
    yield from (text(tensor.name) for tensor in graph.initializer)
    yield from (text(tensor.values.name) for tensor in graph.sparse_initializer)
    for node in graph.node:
        yield from (name for each in node.attribute for name in _initializers(each.g))


def _probed(settings: Any, dims: list[Any], names: list[str]) -> tuple[list[Any], list[Any]]:
    """What becomes of the dimensions and of the initializers."""
    model, kind = protos.ModelProto(ir_version=8), protos.TensorProto.UINT8
    model.opset_import.add(version=13)
    graph, fresh = model.graph, "_" * (1 + max(map(len, names), default=0))
    for place, dim in enumerate(dims):
        tensor = graph.input.add(name=f"{fresh}{place}").type.tensor_type
        tensor.elem_type = kind
        tensor.shape.dim.append(dim)
    for name in (*names, fresh):
        stored = graph.initializer.add(name=name, data_type=kind, dims=[len(_MARKER)])
        graph.output.add(name=name).type.tensor_type.elem_type = kind
        if name != fresh:
            stored.raw_data = _MARKER
    # The last is external, so that files in memory make the probe fail: they lack this one.
    stored.data_location = protos.TensorProto.EXTERNAL
    stored.external_data.add(key="location", value="marker")
    # A client may have put our class in place of the public name.
    runtime = import_module("onnxruntime.capi.onnxruntime_inference_collection")
    with TemporaryDirectory() as folder:
        Path(folder, "marker").write_bytes(_MARKER)
        (path := Path(folder, "probe.onnx")).write_bytes(model.SerializeToString())
        try:
            session = runtime.InferenceSession(path, settings, ["CPUExecutionProvider"])
            sizes = [port.shape[0] for port in session.get_inputs()]
            feed = {
                port.name: np.zeros(n if isinstance(n, int) else 0, np.uint8)
                for port, n in zip(graph.input, sizes, strict=True)
            }
            return sizes, [value.copy() for value in session.run(None, feed)]
        except Exception as error:  # ONNX Runtime's errors have no class in common.
            reason = shortened(str(error).rpartition(" : ")[2])
            refuse(
                f"external initializers in the options, which these seem to have ({reason})",
                _ADVICE,
            )
