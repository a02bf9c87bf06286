"""Integer intervals, one per element of an array."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from augend.numerics.dtypes import Array, DType
from augend.numerics.exact import integer_product, widen


class Interval:
    """Inclusive bounds that broadcast to an array's shape. A bound shared by all is 0-d."""

    __slots__ = ("_hull", "high", "low")

    def __init__(self, low: Any, high: Any) -> None:
        self._hull: tuple[int, int] | None = None
        self.low = _integers(low)
        self.high = self.low if high is low else _integers(high)
        if self.low.shape != self.high.shape:
            self.low, self.high = np.broadcast_arrays(self.low, self.high)

    @staticmethod
    def point(values: Any) -> Interval:
        return Interval(values, values)

    @staticmethod
    def of(dtype: DType) -> Interval:
        return Interval(dtype.min, dtype.max)

    @property
    def is_point(self) -> bool:
        return self.low is self.high

    def hull(self) -> tuple[int, int]:
        """The lowest and highest value of any element."""
        if self._hull is None and self.low.size == 1:
            self._hull = int(self.low.item()), int(self.high.item())
        elif self._hull is None:
            self._hull = (int(self.low.min()), int(self.high.max())) if self.low.size else (0, 0)
        return self._hull

    def contains(self, other: Interval) -> bool:
        return bool(np.all(self.low <= other.low) and np.all(other.high <= self.high))

    def magnitude(self) -> int:
        low, high = self.hull()
        return max(-low, high)

    def magnitudes(self) -> Interval:
        """The largest magnitude of each element, as a point."""
        ends = (abs(_widen_to_fit(end, self.magnitude())) for end in self.ends())
        return Interval.point(reduce(greater, map(_integers, ends)))

    def each(self, function: Callable[[Array], Any]) -> Interval:
        """The image under a function that never decreases, or that only moves elements."""
        low = function(self.low)
        return Interval(low, low if self.is_point else function(self.high))

    def corners(self, other: Interval, function: Callable[[Any, Any], Any], bound: int) -> Interval:
        """The image under a function that is monotonic in each argument and within `bound`."""
        values = [
            _integers(function(widen(mine, bound), widen(theirs, bound)))
            for mine in self.ends()
            for theirs in other.ends()
        ]
        return Interval(reduce(lesser, values), reduce(greater, values))

    def ends(self) -> tuple[Array, ...]:
        return (self.low,) if self.is_point else (self.low, self.high)

    def __add__(self, other: Interval) -> Interval:
        bound = self.magnitude() + other.magnitude()
        low = _widen_to_fit(self.low, bound) + _widen_to_fit(other.low, bound)
        if self.is_point and other.is_point:
            return Interval.point(low)
        return Interval(low, _widen_to_fit(self.high, bound) + _widen_to_fit(other.high, bound))

    def __neg__(self) -> Interval:
        bound = self.magnitude()
        low = -widen(self.high, bound)
        return Interval(low, low if self.is_point else -widen(self.low, bound))

    def __sub__(self, other: Interval) -> Interval:
        return self if other.hull() == (0, 0) else self + -other

    def __mul__(self, other: Interval) -> Interval:
        mine, theirs = self.magnitude(), other.magnitude()
        return self.corners(other, lambda a, b: a * b, max(mine * theirs, mine, theirs))

    def __or__(self, other: Interval) -> Interval:
        return Interval(lesser(self.low, other.low), greater(self.high, other.high))

    def clamp(self, low: int, high: int) -> Interval:
        floor, ceiling = _integers(low), _integers(high)
        return self.each(lambda bound: lesser(greater(bound, floor), ceiling))


def _integers(values: Any) -> Array:
    if isinstance(values, int):
        return np.array(values, np.int64 if abs(values) < 1 << 62 else object)
    array = np.asarray(values)
    return array.view(np.uint8) if array.dtype == bool else array


def _widen_to_fit(values: Array, bound: int) -> Array:
    """Like `widen`, but it picks int16 if that will do, which keeps weights quick to scan."""
    return values.astype(np.int16, copy=False) if bound < 1 << 15 else widen(values, bound)


def lesser(a: Array, b: Array) -> Array:
    return _integers(np.minimum(a, b))


def greater(a: Array, b: Array) -> Array:
    return _integers(np.maximum(a, b))


def product_sum(a: Interval, b: Interval, terms: int) -> Interval:
    """Bounds on each element of the matrix product of `a` and `b`, over `terms` terms.

    They are tight if each operand either is constant or has the same bounds for all terms.
    """
    if terms == 0:
        return Interval.point(0)
    a, b = (x if x.low.ndim == 2 else x.each(np.atleast_2d) for x in (a, b))
    a_varies, b_varies = a.low.shape[1] > 1, b.low.shape[0] > 1
    if a_varies and b_varies and a.is_point and b.is_point:
        return Interval.point(integer_product(a.low, b.low))
    if a_varies and a.is_point:
        return product_sum(b.each(np.transpose), a.each(np.transpose), terms).each(np.transpose)
    a = Interval(a.low.min(axis=1, keepdims=True), a.high.max(axis=1, keepdims=True))
    if b_varies and b.is_point:
        # The terms with a positive weight all peak at one end of `a`, the others at the other.
        bound = b.magnitude() * terms
        wide = np.int32 if bound < 1 << 31 else np.int64 if bound < 1 << 62 else object
        # NumPy's `maximum` with a number is several times slower than this product.
        positive = (b.low * (b.low > 0)).sum(axis=0, dtype=wide, keepdims=True)
        negative = b.low.sum(axis=0, dtype=wide, keepdims=True) - positive
        bound = max(bound, 1) * max(a.magnitude(), 1)
        low, high = widen(a.low, bound), widen(a.high, bound)
        return Interval(low * positive + high * negative, high * positive + low * negative)
    b = Interval(b.low.min(axis=0, keepdims=True), b.high.max(axis=0, keepdims=True))
    return a * b * Interval.point(terms)
