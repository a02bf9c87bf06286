"""Attention's blocks on cores whose matrix and vector units overlap."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from augend.backends.npu.attention import NpuAttention
from augend.backends.npu.trimmed_attention import Block, InBands, InStrips, Trimming, attend_trimmed
from augend.ir import Attrs, Builder, Function, Values
from augend.kernels.interface import Call, Result
from augend.lang import kernels as ag
from augend.lang.trace import Trace
from augend.lang.values import Symbolic, Tile
from augend.numerics.dtypes import i32
from augend.numerics.integers import ceil_div, round_up

_MOST_KEYS = 2048
"""Each row of a block pays for the start of many instructions, so its rows are long."""
_QUERIES, _FEWEST_QUERIES = 128, 32
_ROWS_OF_A_PRODUCT = 16
_MOST_CAUSAL_QUERIES = 256
"""A block also holds, and multiplies, the whole square that the diagonal crosses."""
_SCORES_FOR_A_DMA = 256 * 2048
"""Where a move is slow to start, a block has so many scores to hide that."""


class QueueAttention(NpuAttention):
    def applies(self, graph: Function) -> bool:
        return not self.target.fabric.has_one_processor and super().applies(graph)

    def block(self) -> tuple[int, int]:
        fabric, partitions, keys = self.target.fabric, self._partitions, self._keys()
        queries, least = _QUERIES, partitions or _FEWEST_QUERIES
        if partitions:
            queries = 1 << (_SCORES_FOR_A_DMA // keys).bit_length() - 1
        if partitions and self._is_trimmed(keys) and len(self.op.operands) > 3:
            queries = max(queries // 2, least)  # The mask needs room too.
        if "causal" in self.op.attrs:
            queries = min(queries, _MOST_CAUSAL_QUERIES)
        # Each core needs a few blocks, so that one's products can run beside another's softmax.
        while queries > least and self._blocks(queries) < 4 * fabric.cores:
            queries //= 2
        if not self._is_trimmed(keys):
            return queries, keys
        # The last block overlaps the one before it, so they are no larger than they need be.
        even = ceil_div(self.queries, ceil_div(self.queries, queries))
        return round_up(even, partitions or _ROWS_OF_A_PRODUCT), keys

    def prepare(self, builder: Builder, operands: Values) -> tuple[Values, Attrs]:
        if self.needs_positions():
            rows, columns = self._kind.triangle(self._plan)
            with Trace(builder).active():
                line = Tile(builder.emit("arange", dtype=i32, shape=(rows,)))
                operands = [*operands, ag.cast(line[:columns] <= line[:, None], i32).read()]
        return operands, self.op.attrs

    def lower(self, call: Call, arrays: Sequence[Symbolic], result: Result) -> None:
        if self._is_trimmed(self.op.attrs["sizes"][1]):
            given, softmax = self.inputs(arrays), self.softmax(self.op, self.target)
            call(attend_trimmed, given, result.y, softmax, self._plan, self._kind, result.epilogue)
        else:
            super().lower(call, arrays, result)

    def _is_trimmed(self, keys: int) -> bool:
        return "causal" in self.op.attrs or self.keys % min(keys, self.keys) > 0

    @property
    def _partitions(self) -> int:
        return self.target.memory_for("vectors").partitions

    @property
    def _kind(self) -> type[Block]:
        return InBands if self._partitions else InStrips

    @property
    def _plan(self) -> Trimming:
        return Trimming(self.queries, self.keys, self.op.attrs, self._partitions)

    def _keys(self) -> int:
        if self.op.attrs.get("causal"):
            return min(self.keys, _MOST_KEYS)
        fewest = ceil_div(self.keys, _MOST_KEYS)
        if self.keys % fewest == 0:
            return self.keys // fewest
        return round_up(ceil_div(self.keys, fewest), _QUERIES)

    def _blocks(self, queries: int) -> int:
        return prod(self.batch) * ceil_div(self.queries, queries)
