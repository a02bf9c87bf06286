"""PyTorch's exported programs to ONNX, through PyTorch's own exporter."""

from __future__ import annotations

import logging
import warnings
from importlib.util import find_spec
from typing import Any

from augend.errors import UnsupportedError
from augend.frontends.names import listed, quoted
from augend.ir.dim import Dim


def to_onnx(exported: Any) -> Any:
    """The `onnx.ModelProto` of a `torch.export.ExportedProgram`."""
    import torch

    if find_spec("onnxscript") is None:
        raise UnsupportedError(
            "PyTorch's ONNX exporter needs the onnxscript package: pip install 'augend[torch]'"
        )
    # It logs each optional package that is absent, and warns of PyTorch's own deprecations.
    logger = logging.getLogger("torch.onnx._internal.exporter._registration")
    logger.addFilter(mute := lambda _: False)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(exported, dynamo=True, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        raise refusal(error) from error
    finally:
        logger.removeFilter(mute)
    signature = program.exported_program.graph_signature
    if changed := [
        *signature.buffers_to_mutate.values(),
        *signature.user_inputs_to_mutate.values(),
    ]:
        raise UnsupportedError(
            f"the program changes {listed(list(map(quoted, changed)))} in place, which ONNX cannot "
            'express; call .eval() before exporting, or use torch.compile(backend="augend")'
        )
    return program.model_proto


def refusal(error: BaseException) -> UnsupportedError:
    while error.__cause__ is not None:
        error = error.__cause__
    reason = str(error).strip().partition("\n")[0]
    return UnsupportedError(
        f"PyTorch cannot export this to ONNX ({reason}); write that step with other operators, "
        "or keep it out of the compiled part, as torch.compiler.disable does"
    )


def size_ranges(exported: Any) -> dict[str, tuple[int, int | None]]:
    """The least and the greatest value of each symbolic size, by the name that ONNX has for it."""
    return {
        str(size): (
            int(limits.lower) if limits.lower.is_Integer else 0,
            int(limits.upper) if limits.upper.is_Integer else None,
        )
        for size, limits in exported.range_constraints.items()
    }


def bounded_shapes(exported: Any, model: Any) -> dict[str, list[int | Dim]]:
    """The shapes of the inputs that have a size with a maximum. The export holds only up to it."""
    highs = {name: high for name, (_, high) in size_ranges(exported).items() if high is not None}
    declared = {port.name: port.type.tensor_type.shape.dim for port in model.graph.input}
    return {
        name: [
            Dim(n.dim_param, highs.get(n.dim_param)) if n.dim_param else n.dim_value for n in dims
        ]
        for name, dims in declared.items()
        if any(n.dim_param in highs for n in dims)
    }
