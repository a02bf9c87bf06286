"""Rotary position embeddings: pairs of a head's elements turn by an angle for each position."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, floor, log, pi
from typing import Any, NamedTuple

import numpy as np

from augend.lang.arithmetic import cast, symbolic
from augend.lang.arranging import concatenate
from augend.lang.trigonometry import sin_of_quarter_turns
from augend.numerics.dtypes import Array, f32, f64


class Yarn(NamedTuple):
    """Pairs that turn more than `fast` times in the original `context` keep their frequency, and
    those that turn less than `slow` times are slowed by the whole factor."""

    context: int
    fast: float
    slow: float
    truncates: bool


class Rotations(NamedTuple):
    """For each token. The sines are negative for the first half of a head."""

    cosines: Any
    sines: Any

    def applied(self, x: Any) -> Any:
        """To (tokens, heads, depth). Element i pairs with the one half of the rotated part on."""
        (tokens, heads, depth), size = x.shape, 2 * self.sines.shape[-1]
        halves = x[..., :size].reshape(tokens, heads, 2, size // 2)
        turned = halves * self.cosines + halves[:, :, ::-1] * self.sines
        turned = turned.reshape(tokens, heads, size)
        return turned if size == depth else concatenate([turned, x[..., size:]], -1)


class Rotary(NamedTuple):
    size: int
    """So many elements of a head are rotated."""
    base: float
    factor: float
    magnitude: float
    yarn: Yarn | None

    def _slowed(self, pair: int) -> float:
        """How much of the factor applies to a pair, from 0 to 1."""
        if (yarn := self.yarn) is None:
            return 1.0
        low, high = (
            self.size * log(yarn.context / (turns * 2 * pi)) / (2 * log(self.base))
            for turns in (yarn.fast, yarn.slow)
        )
        low, high = (floor(low), ceil(high)) if yarn.truncates else (low, high)
        low, high = max(low, 0), min(high, self.size - 1)
        return min(max((pair - low) / max(high - low, 0.001), 0.0), 1.0)

    def rotations(self, positions: Any, divisors: Sequence[float]) -> Rotations:
        """Each pair's frequency has a divisor. Angles are f64, so late positions stay accurate."""
        radians = [
            self.base ** (-2 * pair / self.size) / divisor
            * (1 + self._slowed(pair) * (1 / self.factor - 1))
            for pair, divisor in enumerate(divisors)
        ]  # fmt: skip
        places = cast(symbolic(positions), f64)[:, None, None, None]
        quarters = places * (np.array(radians) * (2 / pi))
        signs = np.array([[-self.magnitude], [self.magnitude]])
        cosines = sin_of_quarter_turns(quarters + 1.0) * self.magnitude
        return Rotations(cast(cosines, f32), cast(sin_of_quarter_turns(quarters) * signs, f32))

    def halves_first(self, heads: int, depth: int) -> Array:
        """The order of a projection's outputs that turns pairs of neighbours into two halves."""
        head = np.r_[0 : self.size : 2, 1 : self.size : 2, self.size : depth]
        return np.ravel(np.arange(heads)[:, None] * depth + head)
