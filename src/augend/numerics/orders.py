"""The fixed order in which a float reduction adds its terms, and how many roundings that takes.

Down a column the terms are added one by one. Along a row, term n is added to partial sum n % 32,
and the partial sums are then added as a tree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import numpy as np

from augend.numerics.dtypes import Array
from augend.numerics.integers import ceil_div

PARTIALS = 32
MOST_WRITTEN_OUT = 32
"""The most terms along a stack that are added in one unrolled expression."""

MOST_IN_A_ROW, _MOST_IN_A_COLUMN = 8192, 256


class Step(NamedTuple):
    """One pass, which sums each `run` consecutive elements along one of the last two axes."""

    shape: tuple[int, ...]
    axis: int
    run: int
    runs: int

    @property
    def is_along_rows(self) -> bool:
        return self.axis == len(self.shape) - 1

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (*self.shape[: self.axis], self.runs, *self.shape[self.axis + 1 :])


def steps(
    shape: Sequence[int],
    axes: Sequence[int],
    most: Callable[[int], int] = int,
    in_a_row: int = MOST_IN_A_ROW,
) -> Iterator[Step]:
    """The passes of a reduction. Adjacent axes are summed as one, starting with the last. Long sums
    are split into runs, which keeps them accurate and lets threads share them.

    `most` bounds a size that is known only at run time. A pass too many for the actual size adds
    one term to zero, and changes nothing. Only a maximum or a minimum may have another `in_a_row`.
    """
    sizes = list(shape)
    groups = [
        list(group)
        for is_summed, group in groupby(range(len(sizes)), axes.__contains__)
        if is_summed
    ]
    for first, last in ((group[0], group[-1]) for group in reversed(groups)):
        inner = (prod(sizes[last + 1 :]),) if last + 1 < len(sizes) else ()
        outer, terms = tuple(sizes[:first]) or (1,), prod(sizes[first : last + 1])
        while most(terms) > 1 or type(terms) is not int:
            run = max(1, min(most(terms), _MOST_IN_A_COLUMN if inner else in_a_row))
            runs = ceil_div(terms, run) if most(terms) > run else 1
            yield Step((*outer, terms, *inner), len(outer), run, runs)
            terms = runs
        sizes[first : last + 1] = [1] * (last + 1 - first)


def roundings(step: Step, is_ordered: bool) -> int:
    """The most roundings that one term goes through. In an unknown order, that is all of them."""
    if is_ordered and step.is_along_rows:
        return ceil_div(step.run, PARTIALS) - 1 + (min(step.run, PARTIALS) - 1).bit_length()
    return step.run - 1


def folded(
    combine: Callable[[Any, Any], Any], start: Array, terms: Array, along_rows: bool
) -> Array:
    """Reduces the last axis, or else the one before it, and keeps that axis with one element."""
    if not along_rows:
        for row in range(terms.shape[-2]):
            start = combine(start, terms[..., row : row + 1, :])
        return start
    partials = terms[..., :PARTIALS].copy()
    for first in range(PARTIALS, terms.shape[-1], PARTIALS):
        part = terms[..., first : first + PARTIALS]
        partials[..., : part.shape[-1]] = combine(partials[..., : part.shape[-1]], part)
    for half in (PARTIALS >> n for n in range(1, PARTIALS.bit_length())):
        partials, upper = partials[..., :half], partials[..., half:]
        partials[..., : upper.shape[-1]] = combine(partials[..., : upper.shape[-1]], upper)
    return np.asarray(combine(start, partials)) if terms.shape[-1] else start
