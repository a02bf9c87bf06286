"""A case's operands, and the results that contenders are held to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import numpy.typing as npt

from benchmarks.cases import Case

Array = npt.NDArray[Any]
Request = dict[str, Array]

ZERO_POINTS = (-2, 3)
UNSIGNED_ZERO_POINT = ZERO_POINTS[0] + 128
ONLY_READS = "only reads as many bytes"
_ALIGNMENT = 64
_SATURATION = 0.2
_FLOATS: dict[str, npt.DTypeLike] = {
    "f32": np.float32,
    "f64": np.float64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8": ml_dtypes.float8_e4m3fn,
}


class Contender(NamedTuple):
    """`call` is timed. `is_right` is given what it returned. `shortcut` is work that it skips."""

    name: str
    call: Callable[[], Any]
    is_right: Callable[[Any], bool]
    shortcut: str = ""


class Server(NamedTuple):
    """A loaded model, which answers a request of any size with all its outputs."""

    name: str
    answer: Callable[[Request], Sequence[Array]]


def aligned(values: Array) -> Array:
    """A copy that starts on a cache line, so that nobody wins by the allocator's luck."""
    block = np.empty(values.nbytes + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    moved = block[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    moved[...] = values
    return moved


def trained_weights(random: np.random.Generator, shape: tuple[int, int]) -> Array:
    """Normal values as int8, with each column scaled so that its largest is 127."""
    weights = random.standard_normal(shape, np.float32)
    return np.asarray(np.rint(weights * (127 / abs(weights).max(axis=0))), np.int8)


class Work:
    """Seeded operands. Integers cover their whole range."""

    def __init__(self, case: Case) -> None:
        self.case, self.is_float = case, case.kind in _FLOATS
        self.zero_points = (ZERO_POINTS[0], 0) if case.is_trained else ZERO_POINTS
        m, k, n = case.shape
        random = np.random.default_rng(case.shape)
        self.a, self.b = (
            aligned(
                random.standard_normal(shape, np.float32).astype(_FLOATS[case.kind], copy=False)
                if self.is_float
                else random.integers(-128, 128, shape, np.int8)
            )
            for shape in ((m, k), (k, n))
        )
        if case.is_trained:
            self.b = aligned(trained_weights(random, (k, n)))
        self.bias = aligned(random.integers(-50_000, 50_000, n, np.int32))
        self._products: dict[tuple[int, int], Array] = {}

    @cached_property
    def unsigned_a(self) -> Array:
        """With `UNSIGNED_ZERO_POINT`, the same values as `a`, in the peers' faster type."""
        return aligned(self.a.view(np.uint8) ^ 0x80)

    @cached_property
    def widened(self) -> Work:
        """The same values as f32, for peers that are quicker so, or have no narrower product."""
        wide = copy(self)
        wide.case = self.case._replace(kind="f32")
        wide.a, wide.b = (aligned(x.astype(np.float32)) for x in (self.a, self.b))
        return wide

    def output(self, dtype: npt.DTypeLike | None = None) -> Array:
        m, _, n = self.case.shape
        own = np.float64 if self.case.kind == "f64" else np.float32 if self.is_float else np.int32
        return aligned(np.full((m, n), -1, dtype or own))

    def product(self, za: int = 0, zb: int = 0) -> Array:
        """Exact for int8 operands, since f64 holds every partial sum."""
        if (za, zb) not in self._products:
            a, b = self.a.astype(np.float64), self.b.astype(np.float64)
            self._products[za, zb] = (a - za) @ (b - zb)
        return self._products[za, zb]

    @cached_property
    def _slack(self) -> Array:
        a, b = (abs(x.astype(np.float32)) for x in (self.a, self.b))
        return np.asarray((1e-13 if self.case.kind == "f64" else 1e-5) * (a @ b))

    def matches(
        self, result: Array, zero_points: tuple[int, int] | None = None, rounding: float = 0
    ) -> bool:
        """Integers must be equal; a float may be off by its sums, and its own `rounding`."""
        if self.is_float:
            exact = self.product()
            return bool(np.all(abs(result - exact) <= self._slack + rounding * abs(exact)))
        exact = self.product(*zero_points or self.zero_points)
        if result.dtype.kind == "f":
            return bool(np.allclose(result, exact, rtol=1e-6, atol=1))
        return np.array_equal(result, exact)

    def admits(self, result: Array, zero_points: tuple[int, int] | None = None) -> bool:
        """What a peer is held to. With trained weights, its sums of pairs may saturate."""
        if not self.case.is_trained:
            return self.matches(result, zero_points)
        exact = self.product(*zero_points or self.zero_points)
        return bool(np.linalg.norm(result - exact) <= _SATURATION * np.linalg.norm(exact))


class NetworkWork(NamedTuple):
    """`expected` is the first output, as ONNX Runtime gives it when no product saturates."""

    path: Path
    inputs: dict[str, Array]
    expected: Array
    tolerance: float

    def output(self) -> Array:
        return aligned(np.full_like(self.expected, np.nan))

    def matches(self, result: Array) -> bool:
        gap = np.linalg.norm(result - self.expected)
        return bool(gap <= self.tolerance * np.linalg.norm(self.expected))
