"""The back end for processors: sums pass through a few registers, which read any memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Never

from augend.backends.backend import Backend, PassRunner
from augend.backends.cpu import blocking
from augend.backends.cpu.kernels.attention import CpuAttention
from augend.backends.cpu.kernels.block_matmul import CpuBlockMatmul
from augend.backends.cpu.kernels.convolutions import CpuImplicitGemm
from augend.backends.cpu.kernels.depthwise import CpuDepthwise
from augend.backends.cpu.kernels.direct import Direct
from augend.backends.cpu.kernels.rows import compute_rows
from augend.backends.cpu.kernels.sparse import Sparse
from augend.backends.cpu.kernels.trailing_attention import TrailingAttention
from augend.backends.cpu.kernels.winograd import Winograd, allow_winograd
from augend.backends.cpu.operands import prepare_operands
from augend.backends.cpu.register_blocking import split_columns, split_rows
from augend.backends.cpu.spill import spill_accumulators
from augend.backends.cpu.threads import assign_threads
from augend.check.engine import Verified, verify_engine
from augend.ir import Function, Type
from augend.ir.outlining import outline
from augend.kernels.interface import Machine
from augend.kernels.matmul import Matmul
from augend.passes.atomics import serialize_atomics
from augend.passes.bufferize import carry_in_memory, materialize
from augend.passes.memory import plan_memory
from augend.passes.reductions import expand_reductions
from augend.passes.stage import stage_copies, staged_together


@dataclass(frozen=True)
class CpuBackend(Backend[Never]):
    blocks: tuple[tuple[str, blocking.Block], ...] = ()
    """For the products that they name, these replace the model's choices."""

    kernels = (
        Matmul,
        CpuBlockMatmul,
        CpuDepthwise,
        Winograd,
        Sparse,
        Direct,
        CpuImplicitGemm,
        CpuAttention,
        TrailingAttention,
    )

    def allow_winograd(self, function: Function) -> Function:
        return allow_winograd(function)

    @property
    def machine(self) -> Machine:
        return super().machine._replace(compute_rows=compute_rows)

    @property
    def row_cache_bytes(self) -> int:
        return self.target.processor.l2_bytes

    def block_shape(self, a: Type, b: Type, b_is_constant: bool) -> tuple[int, int, int]:
        found = dict(self.blocks).get(blocking.product_name(a, b, b_is_constant))
        return found or blocking.block_shape(self.target, self.threads, a, b, b_is_constant)

    def lower(self, then: PassRunner, phases: bool) -> tuple[Verified, Sequence[Never]]:
        target = self.target
        then(serialize_atomics)
        if then.function.level == "tile":
            # Only an NPU minds how large an accumulator's initial value is.
            with then.on_parts(outline(then.function, staged_together(then.function), ["reach"])):
                then(spill_accumulators)
                then(expand_reductions)
                then(carry_in_memory)
                then(materialize)
                then(split_columns, target)
                then(prepare_operands, target)
                then(stage_copies)
                then(assign_threads, target, self.threads)
                then(split_rows, target)
            then(plan_memory, target)
        return verify_engine(then.function, target), ()
