"""When attention runs in blocks on an NPU, and how large those are."""

from __future__ import annotations

from math import prod

from augend.ir import Function
from augend.kernels.attention import Attention
from augend.kernels.blocking import likely_instruction
from augend.numerics.floats import contains

_FEWEST_KEYS = 1024


class NpuAttention(Attention):
    def applies(self, graph: Function) -> bool:
        units = (likely_instruction(self.target, x, x) for x in (self.q, self.v))
        pairs = zip(units, (self.q, self.v), strict=True)
        can_multiply = all(u.b.is_float and contains(u.b, x.dtype) for u, x in pairs)
        return can_multiply and super().applies(graph)

    def cost(self) -> float:
        return prod(self.batch) * self.queries * _FEWEST_KEYS

    def cost_of_steps(self) -> float:
        return prod(self.batch) * self.queries * self.keys
