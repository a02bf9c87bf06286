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


def require_minima(exported: Any, model: Any) -> None:
    """The export may have assumed a size's minimum, as to choose a branch, and ONNX has none.

    So an input is reshaped to the shape of a tensor that is smaller by its minima, plus those. That
    folds away, and leaves the requirement that no size is negative.
    """
    from onnx import helper

    # PyTorch says 2 for any size, since it traces 0 and 1 apart.
    lows = {name: low for name, (low, _) in size_ranges(exported).items() if low > 2}
    for port in model.graph.input:
        least = [lows.get(n.dim_param, 0) for n in port.type.tensor_type.shape.dim]
        if any(least):
            x, node = port.name, helper.make_node
            _rename(model.graph, x, f"{x}:checked")
            for step in reversed([
                node("Constant", [], [f"{x}:least"], value_ints=least),
                node("Shape", [x], [f"{x}:shape"]),
                node("Sub", [f"{x}:shape", f"{x}:least"], [f"{x}:excess"]),
                node("ConstantOfShape", [f"{x}:excess"], [f"{x}:above_minimum"]),
                node("Shape", [f"{x}:above_minimum"], [f"{x}:rest"]),
                node("Add", [f"{x}:rest", f"{x}:least"], [f"{x}:same"]),
                node("Reshape", [x, f"{x}:same"], [f"{x}:checked"], allowzero=1),
            ]):  # fmt: skip
                model.graph.node.insert(0, step)


def _rename(graph: Any, old: str, new: str) -> None:
    for node in graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
        for attribute in node.attribute:
            _rename(attribute.g, old, new)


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
