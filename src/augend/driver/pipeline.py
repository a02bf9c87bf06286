"""The one pipeline, from top to bottom. Each back end lists its own passes, in `backends/`."""

from __future__ import annotations

from typing import Any

from augend.backends.backend import Backend, PassRunner, Watch
from augend.backends.lowered import Lowered
from augend.backends.lowering import emit_kernels
from augend.check.phases import check_phases
from augend.check.races import check_races
from augend.check.refusals import is_in_a_model, with_advice_on_models
from augend.check.types import check_types, check_unplanned
from augend.check.use_once import check_use_once
from augend.driver.backends import backend_for
from augend.driver.options import Options
from augend.driver.progress import report_pass
from augend.errors import CapacityError
from augend.graph.block_activations import prepare_activations, set_rounding
from augend.graph.common_subexpressions import share_subexpressions
from augend.graph.decompose import decompose
from augend.graph.folding import fold_constants, tabulate_counts
from augend.graph.fusion import fuse
from augend.graph.host_stages import Staged, split_off_host_stages
from augend.graph.layout import lay_out
from augend.graph.lookups import recognize_lookups
from augend.graph.qdq import propagate_quantization
from augend.graph.recognize_attention import recognize_attention
from augend.graph.recognize_composites import recognize_composites
from augend.graph.recognize_quantization import recognize_quantization
from augend.graph.subnormals import keep_subnormals
from augend.ir import Attrs, Function, Op
from augend.ir.verifier import verify
from augend.kernels.selection import choose_kernels, plan_attention
from augend.numerics.dtypes import DType, as_dtype, f16, f32
from augend.passes.offsets import lower_offsets
from augend.passes.precision import auto_cast, drop_marks, promote_sums
from augend.passes.promote_buffers import promote_buffers
from augend.passes.prove import enforce_limits, prove
from augend.passes.scratch import drop_fills
from augend.runtime.memory import collecting_rarely
from augend.targets.record import Target

_MOST_STEPS = (32, 8)
"""If a fused expression has too much code for a core, all are cut to these lengths in turn."""


def simplify(graph: Function, watch: Watch | None = None) -> Function:
    """The passes that read constants' values or make new constants. `lower` takes their result.

    They run before the cache is consulted, so whatever they decide is part of the key. To spare a
    cached call their import, they see only the graphs that `compiled._may_simplify` lets through.
    """
    verify(graph)
    check_unplanned(graph)
    then = PassRunner(graph, watch)
    then(recognize_quantization)
    then(propagate_quantization)
    then(fold_constants)
    return then.function


def optimize(graph: Function, watch: Watch | None = None) -> Function:
    """The rewrites that need only the text of a simplified graph. A new one is a file in `graph/`
    and a line here. They serve every format and target, and a cached program skips them."""
    then = PassRunner(graph, watch)
    then(share_subexpressions)
    then(recognize_composites)
    then(recognize_attention)
    return then.function


@collecting_rarely()
def lower(
    function: Function, options: Options, watch: Watch | None = None, phases: bool = True
) -> Lowered:
    backend, then = backend_for(options), PassRunner(function, watch, report_pass)
    then(with_precision, options)
    then.function, staged = for_target(then.function, options.target)
    source = then.function
    backend.check_source(source)

    lowered = _from_source(then, backend, options, phases)
    for most_steps in _MOST_STEPS if source.level == "graph" else ():
        if lowered.code_fits:
            break
        then.function = source
        lowered = _from_source(then, backend, options, phases, most_steps)
    return lowered._replace(staged=staged)


def _from_source(
    then: PassRunner,
    backend: Backend[Any],
    options: Options,
    phases: bool,
    most_steps: int | None = None,
) -> Lowered:
    source = then.function
    _to_tile(then, backend, most_steps)

    then(drop_fills)
    check_use_once(then.function)
    check_races(then.function)
    if options.target.is_simulated:
        then(lower_offsets, options.target)
    if backend.verify:
        check_phases(then.function)
    then.function, proof = prove(then.function, options.overflow, options.target, source)
    then.finished("prove")

    try:
        return Lowered(source, proof, *backend.lower(then, phases))
    except CapacityError as error:
        if options.target.is_simulated and any(
            is_in_a_model(op.location) for op in source.body.ops
        ):
            raise with_advice_on_models(error) from None
        raise


def with_precision(function: Function, options: Options) -> Function:
    """A graph is optimised and decomposed. Then come auto-cast and promotion, step by step."""
    verify(function)
    check_unplanned(function)
    precision, target = options.precision, options.target
    narrow = f32 if precision.auto_cast == "none" else as_dtype(precision.auto_cast_type)
    if function.level == "graph":
        if precision.activations:
            function = set_rounding(function, precision.activations == "i8")
        function = _decomposed(function, options, narrow)
    if function.level == "tile" and f16 not in target.types:
        from augend.backends.npu.block_scaled.halves import decode_halves

        function = decode_halves(function)
    if precision.auto_cast != "none" and function.level != "engine":
        function = auto_cast(function, precision.auto_cast == "all", narrow)
    if precision.mixed_precision_accumulation and target.promotes_sums:
        function = (
            promote_buffers(function, target)
            if function.level == "engine"
            else promote_sums(function)
        )
    if precision.winograd:
        function = backend_for(options).allow_winograd(function)
    return function


def _decomposed(given: Function, options: Options, narrow: DType) -> Function:
    """Attention stays whole where its kernel pays, and a block-scaled op if it has a kernel.

    Whether a pattern is recognised can depend on its sizes, and on the CPU its bits may not. So
    there a recognised attention keeps its steps.
    """
    graph, machine = optimize(given), backend_for(options).machine
    written = {op.attrs["names"] for op in given.body.ops if op.name == "attention"}

    def plan_of(op: Op) -> Attrs:
        if op.name == "block_matmul" and options.target.is_simulated:
            from augend.backends.npu.block_scaled.plans import plan_product  # No CPU needs it.

            return plan_product(op, options.target, narrow)
        if op.name in ("block_matmul", "block_lookup"):
            has_kernel = any(kind.computes == op.name for kind in machine.kernels)
            return {"block": op.attrs["block"]} if has_kernel else {}
        may_stay = options.target.is_simulated or op.attrs.get("names") in written
        return plan_attention(op, graph, machine, narrow) if may_stay else {}

    return decompose(graph, plan_of)


def for_target(function: Function, target: Target) -> tuple[Function, Staged | None]:
    """The part that the target itself runs, and the stages if its host must run the rest."""
    staged = split_off_host_stages(function, target)
    own = staged.chip if staged else function
    check_types(own, target)
    return own, staged


def _to_tile(then: PassRunner, backend: Backend[object], most_steps: int | None = None) -> None:
    then(drop_marks)
    if backend.target.flushes and then.function.level != "engine":
        then(keep_subnormals)
    if then.function.level != "graph":
        then(enforce_limits)
        return
    if is_npu := backend.target.is_simulated:
        from augend.backends.npu.block_scaled.repack import repack_blocks

        then(recognize_lookups, backend.target)
        then(repack_blocks, backend.target)
    else:
        then(prepare_activations)
    then(choose_kernels, backend.machine)
    if is_npu:
        then(tabulate_counts)
    then(fuse, backend.row_cache_bytes, is_npu, most_steps)
    then(lay_out)
    then(emit_kernels, backend.block_shape, backend.machine)


def to_tile(function: Function, backend: Backend[object]) -> Function:
    """The tile level of a function whose precision is settled."""
    then = PassRunner(for_target(function, backend.target)[0])
    _to_tile(then, backend)
    return then.function
