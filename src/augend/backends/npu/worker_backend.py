"""The back end for NPUs whose cores are clusters of workers, which meet only at barriers."""

from __future__ import annotations

from augend.backends.backend import PassRunner
from augend.backends.npu.backend import NpuBackend
from augend.backends.npu.block_scaled.block_sums import BlockSums
from augend.backends.npu.block_scaled.widened import Widened
from augend.backends.npu.convolution import NpuImplicitGemm
from augend.backends.npu.matmul import Blocked, NpuMatmul
from augend.backends.npu.passes.constants import copy_rearranged_constants, fold_setup
from augend.backends.npu.passes.legalize_stores import legalize_stores
from augend.backends.npu.workers.attention import WorkerAttention
from augend.backends.npu.workers.columns import widen_columns
from augend.backends.npu.workers.convolution import RowBlocked
from augend.backends.npu.workers.depthwise import WorkerDepthwise
from augend.backends.npu.workers.distribute import assign_to_workers, spread_over_cores
from augend.backends.npu.workers.packing import double_buffer, pack_operands
from augend.backends.npu.workers.row_blocks import product_cut
from augend.backends.npu.workers.synchronize import synchronize_workers
from augend.backends.npu.workers.words import arrange_constants
from augend.ir import Shape, Type
from augend.kernels.blocking import likely_instruction, product_sizes
from augend.kernels.conv.depthwise import Depthwise
from augend.passes.atomics import serialize_atomics
from augend.passes.memory import plan_memory
from augend.passes.stage import stage_copies
from augend.targets.record import Instruction


class WorkerMatmul(NpuMatmul):
    def blocked(self, unit: Instruction, sizes: Shape, b_is_constant: bool) -> Blocked | None:
        cut = product_cut(self.target, unit, sizes, b_is_constant)
        return cut and Blocked(cut.cycles, cut.bands.outputs, cut.bands.columns, cut.bands.chunk)


class WorkerBackend(NpuBackend):
    kernels = (
        WorkerMatmul,
        BlockSums,
        Widened,
        WorkerDepthwise,
        Depthwise,
        RowBlocked,
        NpuImplicitGemm,
        WorkerAttention,
    )

    def legalize(self, then: PassRunner) -> None:
        then(serialize_atomics)

    def across_cores(self, then: PassRunner, notes: list[str]) -> None:
        then(copy_rearranged_constants)
        then(arrange_constants, self.target)
        then(stage_copies)
        then(fold_setup)
        then(spread_over_cores, self.target)
        then(widen_columns, self.target)

    def within_core(self, then: PassRunner, budget: float) -> None:
        """All the workers of a core take part in each of its stores."""
        then(pack_operands, self.target, budget)
        then(assign_to_workers, self.target)
        then(legalize_stores, self.target)
        then(double_buffer, self.target)
        then(plan_memory, self.target)
        then(synchronize_workers, self.target)

    def block_shape(self, a: Type, b: Type, b_is_constant: bool) -> tuple[int, int, int]:
        sizes, unit = product_sizes(a, b), likely_instruction(self.target, a, b)
        if (cut := product_cut(self.target, unit, sizes, b_is_constant)) is None:
            return sizes[1], sizes[3], sizes[2]
        return cut.bands.outputs, cut.bands.columns, cut.bands.chunk
