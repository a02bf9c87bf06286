"""The library's kernels. They use nothing that a user's kernel cannot."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from augend.ir import Shape
from augend.ir.sizes import most
from augend.ir.window import is_long
from augend.lang import kernels as ag
from augend.numerics.orders import MOST_WRITTEN_OUT

helper: Callable[[Any], Any] = ag.kernel
"""A function of the library has the language's loops, branches and limits only as a kernel."""


@ag.kernel
def reduce_rows(
    x: ag.Tensor, y: ag.Out, reduction: Callable[..., Any], run: int, rows: int
) -> None:
    """Each `run` elements of a row of `x` give one of `y`."""
    *batch, m, k = x.shape
    for *at, i, part in ag.parallel(
        *[range(size) for size in batch], ag.tiles(m, rows), range(y.shape[-1])
    ):
        terms = x[*at, i, part * run : min((part + 1) * run, k)]
        y[*at, i, part : part + 1] = reduction(terms, axis=1, keepdims=True)


@ag.kernel
def reduce_columns(
    x: ag.Tensor, y: ag.Out, reduction: Callable[..., Any], run: int, columns: int
) -> None:
    """Each `run` rows of `x` give one of `y`."""
    *batch, k, n = x.shape
    for *at, part, j in ag.parallel(
        *[range(size) for size in batch], range(y.shape[-2]), ag.tiles(n, columns)
    ):
        terms = x[*at, part * run : min((part + 1) * run, k), j]
        y[*at, part : part + 1, j] = reduction(terms, axis=0, keepdims=True)


def _looped_axes(shape: Shape, stack: Shape) -> Shape:
    """All axes but the last two that are long, or else the first."""
    long = [axis for axis, n in enumerate(shape) if is_long(n)]
    is_short = most(prod(stack)) <= MOST_WRITTEN_OUT or len(long) < 2
    return () if is_short else shape[: long[max(len(long) - 3, 0)] + 1]


@helper
def in_parts(shape: Shape, stack: Shape, part: Callable[[Any], None]) -> None:
    """For a result whose elements each fold a stack. A short one is a single store, which the
    compiler cuts up itself. A long one is a loop, whose running sums should be few."""
    cut = _looped_axes(shape, stack)
    if not cut:
        part((...,))
        return
    for _, *at in ag.parallel(range(1), *[ag.tiles(n, 1) for n in cut]):
        part(tuple(at))


@ag.kernel
def fold_stack(x: ag.Tensor, y: ag.Out, rank: int, folded: Callable[[Any], Any]) -> None:
    """Along the first `rank` axes, which `y` keeps with one element."""
    stack = [slice(None)] * rank

    def part(where: Any) -> None:
        y[*stack, *where] = folded(x[*stack, *where])

    in_parts(y.shape[rank:], x.shape[:rank], part)
