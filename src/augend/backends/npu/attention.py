"""When attention runs in blocks on an NPU."""

from __future__ import annotations

from math import prod

from augend.ir import Function
from augend.kernels.attention import Attention
from augend.kernels.blocking import likely_instruction
from augend.numerics.floats import contains
from augend.numerics.integers import ceil_div

_SLOWNESS_OF_STEPS, _START_OF_STEPS = 3.5, 1 << 17
"""They store their scores, and meet at barriers. These match the estimates of both plans."""


class NpuAttention(Attention):
    def applies(self, graph: Function) -> bool:
        units = (likely_instruction(self.target, x, x) for x in (self.q, self.v))
        pairs = zip(units, (self.q, self.v), strict=True)
        can_multiply = all(u.b.is_float and contains(u.b, x.dtype) for u, x in pairs)
        return can_multiply and super().applies(graph)

    def cost(self) -> float:
        """In elements of keys and values, on the busiest core. A block of queries has one core."""
        return ceil_div(self._tasks, self.target.fabric.cores) * self._elements

    def cost_of_steps(self) -> float:
        """They win only where a few queries attend to many keys, which all the cores then share."""
        shared = self._tasks * self._elements / self.target.fabric.cores
        return _SLOWNESS_OF_STEPS * shared + _START_OF_STEPS

    @property
    def _tasks(self) -> int:
        return prod(self.batch) * ceil_div(self.queries, self.block()[0])

    @property
    def _elements(self) -> int:
        return self.keys * (self.depth + self.width)
