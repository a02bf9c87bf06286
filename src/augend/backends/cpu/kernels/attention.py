"""Attention to long sequences on a processor.

With one block of keys it has the bits of the separate steps, so a program whose sizes are known
only at run time agrees with those of fixed size on both sides of the choice between the two.
"""

from __future__ import annotations

from math import inf, nan
from typing import Any

from augend.ir.sizes import most
from augend.kernels.attention import Attention
from augend.kernels.interface import PREFERRED
from augend.kernels.online_softmax import OnlineSoftmax, State, kept
from augend.lang import kernels as ag

_QUERIES, _KEYS = 64, 1024
"""The keys of a block decide the result's bits, so they depend on nothing."""


class _RunningMean(OnlineSoftmax):
    """Divides the weights by their sum so far, so the sums are always the result so far."""

    def step(self, state: State, q: Any, k: Any, v: Any, mask: Any, seen: Any) -> State:
        scores = self.scores(q, k, mask, seen)
        top = self.highest(scores, state[0])
        weights, earlier = kept(self.grown(scores, top)), state[1] * self.grown(state[0], top)
        total = kept(earlier + self.total(weights))
        divisor = ag.maximum(total, 1.0)
        fade = kept(self.unless_nan(earlier / divisor))
        return top, total, self.weighted(weights / divisor, v, init=state[2] * fade)

    def finish(self, state: State) -> Any:
        _, total, sums = state
        if self.attrs.keys() & {"zero_if_masked", "zero_if_nan"}:
            return sums
        return ag.where((total == 0.0) & (ag.full((), self.keys) > 0), nan, sums)


class CpuAttention(Attention):
    softmax = _RunningMean

    def block(self) -> tuple[int, int]:
        return _QUERIES, _KEYS

    def cost(self) -> float:
        return PREFERRED if most(self.keys) > _KEYS else inf

    def cost_of_steps(self) -> float:
        return inf
