"""`compile`, `load`, `parse` and `const`."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from augend.api.program import Program
from augend.driver.options import Options, resolve
from augend.driver.printing import Show, captured
from augend.driver.program import CompiledProgram
from augend.errors import InputError
from augend.host.float_modes import in_default_modes
from augend.ir import Function
from augend.ir.dim import Dim
from augend.lang.capture import bind, capture_graph, with_examples
from augend.lang.source import KernelDefinition
from augend.lang.values import Const
from augend.numerics.block_scaled import BlockScaled
from augend.runtime.binding import as_array

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram


def const(array: Any) -> Const | BlockScaled:
    """Marks an example as a constant: copied and packed at compile time, and not passed again."""
    if isinstance(array, Const | BlockScaled):
        return array
    return Const(as_array(array, "the argument of ag.const"))


@in_default_modes
def compile(function_or_kernel: Any, *examples: Any, **options: Any) -> Program:
    """Compiles a function of arrays, an `@ag.kernel` or parsed IR for arguments like `examples`."""
    settings = resolve(**options)
    function, show = _capture(function_or_kernel, examples, settings)
    return Program(CompiledProgram(function, settings), show)


@in_default_modes  # Entered again, so that modes set by the user's function end with it.
def _capture(
    source: Any, examples: Sequence[Any], options: Options
) -> tuple[Function, Show | None]:
    if isinstance(source, Function):
        return with_examples(source, examples), None
    if isinstance(source, KernelDefinition):
        kernel, _, show = captured(source.function, bind(source.function, examples, {}), options)
        return kernel, show
    if not callable(source) or isinstance(source, Program):
        raise InputError(
            "ag.compile takes a function, an @ag.kernel or the result of ag.parse, not "
            f"{source!r}; for a model file, use ag.load"
        )
    return capture_graph(source, examples), None


@in_default_modes
def load(
    path_or_bytes: str | os.PathLike[str] | bytes | ModelProto | ExportedProgram,
    *,
    shapes: Mapping[str, Sequence[int | Dim]] | None = None,
    outputs: Sequence[str] | None = None,
    **options: Any,
) -> Program:
    """Compiles a model. Its dynamic dimensions stay so, unless `shapes` has numbers for them.

    `outputs` names the tensors to return in place of the model's own.
    """
    from augend.driver.models import Model

    settings = resolve(**options)
    if isinstance(path_or_bytes, getattr(sys.modules.get("torch.export"), "ExportedProgram", ())):
        from augend.frontends.pytorch import bounded_shapes, require_minima, to_onnx

        exported, path_or_bytes = path_or_bytes, to_onnx(path_or_bytes)
        require_minima(exported, path_or_bytes)
        shapes = bounded_shapes(exported, path_or_bytes) if shapes is None else shapes
    return Program(Model(path_or_bytes, settings, outputs).compile(shapes))


@in_default_modes
def parse(text: str, constants: Mapping[str, Any] | None = None) -> Function:
    """Reads `program.ir(level)` back, for `ag.compile`. Nothing in the text is executed."""
    from augend.lang import parser

    return parser.parse(text, constants)
