"""The back end for NPUs whose cores have one set of queues, which synchronise through events."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from math import inf, prod

import numpy as np

from augend.backends.backend import PassRunner
from augend.backends.lowering import emit_kernels
from augend.backends.npu.array_model import model_for
from augend.backends.npu.backend import NpuBackend
from augend.backends.npu.banded_convolution import BandedGemm
from augend.backends.npu.block_model import (
    ranked_blocks,
    spreading_cycles,
)
from augend.backends.npu.block_scaled.block_sums import BlockSums
from augend.backends.npu.block_scaled.widened import Widened
from augend.backends.npu.convolution import FlatGemm
from augend.backends.npu.depthwise.kernel import StagedDepthwise
from augend.backends.npu.depthwise.placement import place_blocks
from augend.backends.npu.estimate.clocks import times_of
from augend.backends.npu.integer_attention import IntegerAttention
from augend.backends.npu.matmul import Blocked, NpuMatmul
from augend.backends.npu.passes.constants import fold_setup
from augend.backends.npu.passes.conversions import convert_when_stored
from augend.backends.npu.passes.distribute import distribute
from augend.backends.npu.passes.engines import balance_engines
from augend.backends.npu.passes.halos import stage_halos
from augend.backends.npu.passes.layers import join_layers
from augend.backends.npu.passes.legalize_stores import legalize_stores
from augend.backends.npu.passes.memory_budget import double_buffer
from augend.backends.npu.passes.orientation import (
    join_constants,
    orient_moves,
    spill_scattered,
    transpose_constants,
)
from augend.backends.npu.passes.pipelining import overlap_units
from augend.backends.npu.passes.residency import keep_on_chip
from augend.backends.npu.passes.reuse import hold_operands
from augend.backends.npu.passes.routes import route_to_queues
from augend.backends.npu.passes.sharing import join_epilogues
from augend.backends.npu.passes.synchronize import synchronize
from augend.backends.npu.queue_attention import QueueAttention
from augend.errors import CapacityError, UnsupportedError
from augend.graph.fusion import fuse
from augend.graph.layout import lay_out
from augend.ir import Function, Shape, Type
from augend.kernels.blocking import likely_instruction, product_sizes
from augend.kernels.conv.depthwise import Depthwise
from augend.kernels.matmul import Matmul
from augend.kernels.selection import choose_kernels
from augend.lang.capture import capture_graph
from augend.lang.products import matmul
from augend.lang.values import Const
from augend.passes.memory import plan_memory
from augend.passes.prove import prove
from augend.passes.stacks import unstack_products
from augend.passes.stage import stage_copies
from augend.runtime import cache
from augend.targets.record import Instruction, Target

_MOST_TRIED = 3
_WORTH_TRYING = 1.15
"""The rough model is trusted to rule out a block that it finds this much slower."""
_MOST_TERMS_TRIED = 6144
"""Longer sums repeat themselves, and only make the trial slow."""

Estimate = Callable[[Function, tuple[int, int, int]], float]
"""The cycles of a graph whose product has a given block shape."""


@lru_cache(maxsize=1024)
def _best_block(
    target: Target, a: Type, b: Type, b_is_constant: bool, estimate: Estimate
) -> tuple[int, int]:
    """The rows and columns of a block. Trials are slow, so the answer is kept on disk."""
    key = cache.key("block", repr((target, a, b, b_is_constant)))
    search = partial(_search, target, a, b, b_is_constant, estimate)
    rows, columns = cache.load_or_make(key, lambda: ({"block": search()}, b""))[0]["block"]
    return rows, columns


@lru_cache(maxsize=1024)
def _ranked(
    target: Target, unit: Instruction, sizes: Shape, b_is_constant: bool
) -> list[tuple[float, tuple[int, int]]]:
    return ranked_blocks(model_for(target, unit, b_is_constant), *sizes)[:_MOST_TRIED]


def _search(
    target: Target, a: Type, b: Type, b_is_constant: bool, estimate: Estimate
) -> tuple[int, int]:
    """The full estimate picks among the rough model's best blocks."""
    batch, m, k, n = product_sizes(a, b)
    ranked = _ranked(target, likely_instruction(target, a, b), (batch, m, k, n), b_is_constant)
    tried = [block for cycles, block in ranked if cycles <= ranked[0][0] * _WORTH_TRYING]
    # The time of an array depends on its commands, which take too long to list in a trial.
    if target.fabric.dmas or len(tried) == 1 or tried[0] == (m, n):
        return tried[0]
    k = min(k, _MOST_TERMS_TRIED)
    left = np.broadcast_to(np.zeros((), a.dtype.numpy), (batch, m, k))
    right = np.zeros((prod(b.shape[:-2]) if not b_is_constant else 1, k, n), b.dtype.numpy)
    # Most integer products have zero points, whose corrections favour other blocks.
    is_corrected = a.dtype.is_integer and target.multiplies_integers
    product = partial(matmul, zero_points=(1, 1) if is_corrected else None)
    graph = capture_graph(product, (left, Const(right) if b_is_constant else right))
    return min(tried, key=lambda block: estimate(graph, (block[0], block[1], k)))


class QueueMatmul(NpuMatmul):
    def blocked(self, unit: Instruction, sizes: Shape, b_is_constant: bool) -> Blocked | None:
        cycles, block = _ranked(self.target, unit, sizes, b_is_constant)[0]
        return Blocked(cycles, *block, sizes[2])


class QueueBackend(NpuBackend):
    kernels = (
        QueueMatmul,
        BlockSums,
        Widened,
        StagedDepthwise,
        Depthwise,
        BandedGemm,
        FlatGemm,
        QueueAttention,
        IntegerAttention,
    )

    def legalize(self, then: PassRunner) -> None:
        then(unstack_products)

    def across_cores(self, then: PassRunner, notes: list[str]) -> None:
        then(place_blocks, self.target)
        then(convert_when_stored)
        then(transpose_constants, self.target)
        then(stage_copies)
        then(fold_setup)
        then(join_constants, self.target)
        then(spill_scattered, self.target)
        then(join_epilogues, self.target)
        then(distribute, self.target, notes)
        then(join_layers, self.target)
        then(stage_halos, self.target)

    def within_core(self, then: PassRunner, budget: float) -> None:
        then(overlap_units, self.target, budget)
        then(hold_operands, self.target, budget)
        then(keep_on_chip, self.target, budget)
        then(route_to_queues, self.target, budget)
        then(orient_moves, self.target)
        then(legalize_stores, self.target)
        then(balance_engines, self.target)
        then(double_buffer, self.target, budget)
        then(plan_memory, self.target)
        then(synchronize, self.target)

    def block_shape(self, a: Type, b: Type, b_is_constant: bool) -> tuple[int, int, int]:
        """A block has all the terms, since staging cuts them to size later."""
        rows, columns = _best_block(self.target, a, b, b_is_constant, self.cycles)
        return rows, columns, max(a.shape[-1], 1)

    def cycles(self, graph: Function, block: tuple[int, int, int]) -> float:
        """The estimate for a graph whose products have this block shape."""
        target = self.target
        try:
            machine = self.machine._replace(kernels=[Matmul])
            groups = lay_out(fuse(choose_kernels(graph, machine)))
            tile = emit_kernels(groups, lambda *_: block, machine)
            engine = self.to_engine(PassRunner(prove(tile, "prove", target)[0]), None, [])
            times = times_of(engine.function, target, may_stall=False)
        except (CapacityError, UnsupportedError):
            return inf
        if times is None:
            return inf
        return times.cycles + spreading_cycles(target, times.cores_used)
