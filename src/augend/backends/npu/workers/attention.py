"""Attention in blocks, on cores whose workers share each step."""

from __future__ import annotations

from itertools import product
from math import prod
from typing import Any

from augend.backends.npu.attention import NpuAttention
from augend.backends.npu.workers.row_blocks import SLOTS, block_budget
from augend.kernels.online_softmax import OnlineSoftmax, State, kept
from augend.lang import kernels as ag
from augend.lang.trace import current
from augend.numerics.integers import ceil_div

_QUERIES, _KEYS = (16, 32, 64, 128, 256), (16, 32, 64, 128, 256, 512, 1024)
_QUERIES_OF_PACKING, _KEYS_OF_FADING = 24, 32
"""Packing a key takes about as long as so many scores, and so does fading a query's sums."""
_SCORES_OF_BARRIERS = 2048


class WorkerSoftmax(OnlineSoftmax):
    def scores(self, q: Any, k: Any, mask: Any, seen: Any) -> Any:
        """Scaling them twice is quicker than keeping the result."""
        if mask is not None or seen is not None:
            return super().scores(q, k, mask, seen)
        sums = self.product(self.of_scores, q, k)
        return sums if self.scale == 1 else sums * self.scale

    def step(self, state: State, q: Any, k: Any, v: Any, mask: Any, seen: Any) -> State:
        """One thread adds up the weights while the other multiplies them."""
        scores = self.scores(q, k, mask, seen)
        top = self.highest(scores, state[0])
        weights = kept(self.grown(scores, top))
        current().layer = self.of_values
        sums = ag.acc((len(weights), v.shape[1]), self.dtype)
        growing = ag.mma(sums, ag.cast(self.unless_nan(weights), v.dtype), v)
        total = kept(self.total(weights))
        if self.is_one_block:
            return top, total, ag.drain(growing)
        fade = kept(self.grown(state[0], top))
        return top, state[1] * fade + total, state[2] * self.unless_nan(fade) + ag.drain(growing)


class WorkerAttention(NpuAttention):
    softmax = WorkerSoftmax

    def _bytes(self, queries: int, keys: int) -> int:
        """Two tiles of scores and three of sums, in f32, and both products' packed operands."""
        tiles = 2 * queries * keys + 3 * queries * self.width
        packed = queries * max(keys, self.depth) + keys * max(self.depth, self.width)
        return 4 * tiles + SLOTS * packed * max(self.q.dtype.itemsize, self.v.dtype.itemsize)

    def _rough_time(self, block: tuple[int, int]) -> float:
        """In scores of one core."""
        queries, keys = map(min, block, (self.queries, self.keys))
        waves = ceil_div(
            prod(self.batch) * ceil_div(self.queries, queries), self.target.fabric.cores
        )
        each = self.keys / keys
        # Under a causal mask half are skipped, but the last queries still take them all.
        steps = (waves + 1) * (each + 1) / 2 - 1 if self.op.attrs.get("causal") else waves * each
        step = (queries + _QUERIES_OF_PACKING) * (keys + _KEYS_OF_FADING) + _SCORES_OF_BARRIERS
        return steps * step

    def block(self) -> tuple[int, int]:
        room = block_budget(self.target.memory_for("vectors").capacity or 0)
        blocks = (block for block in product(_QUERIES, _KEYS) if block[0] <= block[1])
        sizes = self.queries, self.keys
        fitting = (block for block in blocks if self._bytes(*map(min, block, sizes)) <= room)
        return min(fitting, key=self._rough_time, default=(_QUERIES[0], _KEYS[0]))
