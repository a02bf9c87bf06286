"""What attention does with one block of keys: two products, with a softmax between them."""

from __future__ import annotations

from functools import reduce
from math import inf
from typing import Any, TypeAlias

from augend.ir import Attrs, Op
from augend.ir.attributes import only
from augend.ir.sizes import most
from augend.lang import kernels as ag
from augend.lang.sums import unfilled
from augend.lang.trace import current
from augend.lang.values import Tile
from augend.numerics.dtypes import DType, boolean
from augend.numerics.floats import FORMATS
from augend.targets.record import Target

State: TypeAlias = tuple[Any, Any, Any]
"""For each query: its highest score so far, the sum of its weights, and its weighted values."""


def kept(tile: Any) -> Any:
    """For a tile that is used twice, and would otherwise be computed twice."""
    place = unfilled(tile.shape, tile.dtype)
    ag.store(place, tile)
    return Tile(place.read())


class OnlineSoftmax:
    """Weights are relative to the highest score so far, so earlier sums fade when that rises.

    The weighted values are divided by the sum of the weights only at the end.
    """

    def __init__(self, op: Op, target: Target) -> None:
        self.attrs, self.dtype, self.scale = op.attrs, op.result.dtype, op.attrs["scale"]
        self.lowest = -FORMATS[self.dtype].largest
        """The highest score starts here and not at -inf, so a hidden key always weighs 0."""
        self.of_scores, self.of_weights, self.of_values = op.attrs["names"]
        self.hints: dict[str, Attrs] = {}
        """For the back end, by the name of a product."""
        self.keys = op.operands[1].shape[-1]
        self.is_one_block = most(self.keys) <= op.attrs["sizes"][1]

    def start(self, rows: int, width: int) -> State:
        top, total = (ag.full((rows, 1), x, self.dtype) for x in (self.lowest, 0))
        return top, total, ag.full((rows, width), 0, self.dtype)

    def step(self, state: State, q: Any, k: Any, v: Any, mask: Any, seen: Any) -> State:
        scores = self.scores(q, k, mask, seen)
        top = self.highest(scores, state[0])
        weights = kept(self.grown(scores, top))
        total = self.total(weights)
        sums = self.weighted(weights, v)
        if self.is_one_block:
            return top, total, sums
        fade = kept(self.grown(state[0], top))
        return top, state[1] * fade + total, state[2] * self.unless_nan(fade) + sums

    def finish(self, state: State) -> Any:
        _, total, sums = state
        if self.attrs.get("zero_if_nan"):
            total = ag.where(total > 0.0, total, inf)
        elif self.attrs.get("zero_if_masked"):
            # The largest weight is 1, so this changes only a row of nothing but -inf.
            total = ag.maximum(total, 1.0)
        return sums * kept(1.0 / total)

    def scores(self, q: Any, k: Any, mask: Any, seen: Any) -> Any:
        """`seen` is the causal mask, where the block needs one."""
        sums = self.product(self.of_scores, q, k)
        scores = self.masked(sums, mask, seen)
        return sums if scores is sums else kept(scores)

    def masked(self, sums: Any, mask: Any, seen: Any) -> Any:
        scores = sums if self.scale == 1 else sums * self.scale
        if mask is not None and mask.dtype is boolean:
            scores = ag.where(mask, scores, self.attrs.get("fill", -inf))
        elif mask is not None:
            scores = scores + mask
        return scores if seen is None else ag.where(seen, scores, -inf)

    def highest(self, scores: Any, before: Any) -> Any:
        return kept(ag.maximum(before, ag.max(scores, 1, keepdims=True)))

    def grown(self, scores: Any, top: Any) -> Any:
        return ag.exp(scores - top)

    def total(self, weights: Any) -> Any:
        current().layer = self.of_weights
        return ag.sum(weights, 1, keepdims=True)

    def weighted(self, weights: Any, v: Any, init: Any = None) -> Any:
        return self.product(self.of_values, self.rounded(weights, v.dtype), v, init)

    def rounded(self, weights: Any, dtype: DType) -> Any:
        return reduce(ag.cast, (*self.attrs.get("formats", ()), dtype), self.unless_nan(weights))

    def unless_nan(self, x: Any) -> Any:
        return ag.where(x != x, 0.0, x) if self.attrs.get("zero_if_nan") else x

    def product(self, name: str, a: Any, b: Any, init: Any = None) -> Any:
        current().layer, current().product_attrs = name, only(self.attrs, "imprecise")
        current().product_attrs |= self.hints.get(name, {})
        return ag.drain(ag.mma(ag.acc((a.shape[0], b.shape[1]), self.dtype, init=init), a, b))
