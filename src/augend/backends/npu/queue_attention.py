"""Attention's blocks on cores whose matrix and vector units overlap."""

from __future__ import annotations

from math import prod

from augend.backends.npu.attention import NpuAttention
from augend.ir import Function
from augend.numerics.integers import ceil_div

_MOST_KEYS = 2048
"""Each row of a block pays for the start of many instructions, so its rows are long."""
_QUERIES, _FEWEST_QUERIES = 128, 32
_SCORES_FOR_A_DMA = 256 * 2048
"""Where a move is slow to start, a block has so many scores to hide that."""


class QueueAttention(NpuAttention):
    def applies(self, graph: Function) -> bool:
        return not self.target.fabric.has_one_processor and super().applies(graph)

    def block(self) -> tuple[int, int]:
        fabric, partitions = self.target.fabric, self.target.memory_for("vectors").partitions
        keys = self._keys()
        queries, least = _QUERIES, partitions or _FEWEST_QUERIES
        if partitions:
            queries = 1 << (_SCORES_FOR_A_DMA // keys).bit_length() - 1
        # Each core needs a few blocks, so that one's products can run beside another's softmax.
        while queries > least and self._blocks(queries) < 4 * fabric.cores:
            queries //= 2
        return queries, keys

    def _keys(self) -> int:
        fewest = ceil_div(self.keys, _MOST_KEYS)
        if self.op.attrs.get("causal"):
            return min(self.keys, _MOST_KEYS)
        # A remainder needs rings of its own, so it is avoided, or else kept tiny.
        equal = (count for count in range(fewest, 2 * fewest + 1) if self.keys % count == 0)
        return self.keys // next(equal, fewest)

    def _blocks(self, queries: int) -> int:
        return prod(self.batch) * ceil_div(self.queries, queries)
