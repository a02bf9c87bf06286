"""Runs the pipeline and LLVM, and gathers all that the cache keeps of the result."""

from __future__ import annotations

from typing import Any

from augend.api.describing import describe
from augend.api.layers import describe_layers
from augend.api.options import Options
from augend.api.pipeline import lower
from augend.api.progress import report_pass, report_step, show_progress
from augend.api.targets import machine_for
from augend.cpu.emitter import emit
from augend.ir.core import Function
from augend.ir.failures import failure
from augend.passes.threads import cycles
from augend.runtime import llvm

_CYCLES_WORTH_THE_GIL = 20_000
"""Shorter programs keep the GIL: getting it back from a busy thread takes far longer."""


def build(function: Function, options: Options) -> tuple[dict[str, Any], bytes]:
    """What the runtime and the report need, as plain data, and the object code."""
    with show_progress(function.name, "planning"):
        facts, text = _emitted(function, options)
        report_step("generating machine code")
        return facts, llvm.compile_object(text, machine_for(options.target))


def _emitted(function: Function, options: Options) -> tuple[dict[str, Any], str]:
    lowered = lower(function, options, report_pass)
    report_step("writing LLVM IR")
    engine, module = lowered.engine.function, emit(lowered.engine)
    layout, target = module.layout, options.target
    work = sum(cycles(op, {}, target) for op in engine.body.ops if op.name != "setup")
    used = {memory.name: layout.used_bytes[memory.holds] for memory in target.memories}
    facts = {
        "constants": [param.name for param in engine.params if param.is_constant],
        "packed_bytes": layout.used_bytes["constants"],
        "packed": [(b.op.attrs["address"], b.type.nbytes) for b in layout.lasting if b.op],
        "read": [buffer in module.read for buffer in layout.lasting],
        "scratch_bytes": layout.scratch_bytes,
        "threads": layout.threads,
        "release_gil": work > _CYCLES_WORTH_THE_GIL or layout.threads > 1,
        "failures": [list(failure(op)) for op in layout.checks],
        "layers": describe_layers(lowered.source, module.steps),
        "report": describe(options, lowered, used, layout.threads),
    }
    return facts, module.text


def assembly(function: Function, options: Options) -> str:
    return llvm.assembly(emit(lower(function, options).engine).text, machine_for(options.target))
