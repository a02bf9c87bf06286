"""How a core with no gather, scatter or masked store moves the lanes of a vector."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from augend.check.npu.core_code.tally import (
    CALL,
    ELEMENT,
    LANES,
    LOAD,
    REGISTER_BYTES,
    SHUFFLE,
    STORE,
    Tally,
    cycles_of,
    registers,
    words,
)
from augend.numerics.integers import ceil_div

Offsets: TypeAlias = Sequence[int | None]
"""Each lane's distance from the first, in elements, or None for a lane that is not used."""

Order: TypeAlias = Literal["plain", "4 x 8", "8 x 4", "halves"]

_ORDERS: dict[Order, Sequence[int]] = {
    "plain": range(LANES),
    "4 x 8": [n % 4 * 8 + n // 4 for n in range(LANES)],
    "8 x 4": [n % 8 * 4 + n // 8 for n in range(LANES)],
    "halves": sorted(range(LANES), key=lambda n: n // 4 % 2),
}
"""The lanes in the order of memory: as they are, as the transpose of a matrix of that shape, or
with the left halves of its rows of 8 first."""

_SHORTEST_ACCESS, _BLOCK_BYTES = 16, 32
_MOST_INLINED = 4


class Pattern(NamedTuple):
    """`count` runs of `run` lanes, of which the first `length` are used, `step` elements apart.

    `export/iron/accesses.h` has a function for each form. An "aligned" run is one access, and after
    each `group` of those the next starts a `jump` after that group's first. "runs" start anywhere.
    "repeats" have one element in all their lanes, and "elements" have one lane.
    """

    form: Literal["aligned", "runs", "repeats", "elements"]
    run: int
    count: int  # type: ignore[assignment]
    length: int
    step: int
    group: int
    jump: int
    order: Order

    def is_routine(self, is_store: bool) -> bool:
        if self.form == "aligned" or (is_store and self.form == "runs"):
            return self.form == "runs"
        return self.count > (1 if self.form == "elements" else _MOST_INLINED)

    def tally(self, itemsize: int, is_store: bool) -> Tally:
        count, whole = self.count, registers(LANES * itemsize)
        tally = Counter({CALL: int(self.is_routine(is_store))})
        if self.form == "aligned":
            tally[STORE if is_store else LOAD] = count * registers(self.run * itemsize)
            tally[SHUFFLE] = count * (self.run * itemsize == _SHORTEST_ACCESS) * (2 - is_store)
            tally[SHUFFLE] += whole * (words(itemsize) > 1)
        elif self.form == "elements":
            tally[ELEMENT] = count * words(itemsize)
        elif self.form == "repeats":
            tally[SHUFFLE] = count * words(itemsize) + (count - 1) * whole
        elif is_store:
            copies = count * ceil_div(self.length * itemsize, _BLOCK_BYTES)
            tally.update({LOAD: 5 * copies, SHUFFLE: 2 * copies, STORE: whole + 2 * copies})
            tally[CALL] += copies
        else:
            tally.update({LOAD: count * (itemsize + 1), SHUFFLE: (2 * count - 1) * whole})
        tally[SHUFFLE] += {"plain": 0, "halves": 2}.get(self.order, whole)
        return tally


@lru_cache(maxsize=4096)
def best_pattern(
    lanes: tuple[int | None, ...], itemsize: int, alignment: int, is_store: bool, is_exact: bool
) -> Pattern | None:
    """`alignment` is a power of two that divides the first lane's address.

    A store of "runs" rewrites the bytes around them, which one that `is_exact` must leave alone.
    """
    found: list[Pattern] = []
    for order, sources in _ORDERS.items():
        if order != "halves" or (is_store and itemsize > 1):
            in_order = [lanes[n] for n in sources]
            found += _patterns(in_order, order, itemsize, alignment, is_store)
    if is_exact:
        found = [each for each in found if each.form != "runs"]
    if words(itemsize) > 1:
        plain = (each for each in found if each.order == "plain" and each.form != "runs")
        found = [each for each in plain if each.form != "repeats" or each.count == 1]
    return min(found, key=lambda each: _effort(each.tally(itemsize, is_store)), default=None)


def _effort(tally: Tally) -> tuple[float, int]:
    return cycles_of(tally), tally.total()


def _patterns(
    lanes: Offsets, order: Order, itemsize: int, alignment: int, is_store: bool
) -> Iterator[Pattern]:
    used = max(n for n, at in enumerate(lanes) if at is not None) + 1
    for run in (LANES >> n for n in range(LANES.bit_length())):
        runs = [lanes[first : first + run] for first in range(0, used, run)]
        starts = [each[0] for each in runs if each[0] is not None]
        if len(starts) < len(runs) or (spacing := _spacing(starts)) is None:
            continue
        (step, group, jump), length = spacing, run - runs[0].count(None)
        pattern = Pattern("runs", run, len(runs), length, step, group, jump, order)
        is_even, pairs = group == len(runs), list(zip(starts, runs, strict=True))
        if not is_store and is_even and all(set(each) <= {at, None} for at, each in pairs):
            yield pattern._replace(form="repeats")
        if is_store:
            rest = [None] * (run - length)
            is_dense = all(each == [*range(at, at + length), *rest] for at, each in pairs)
        else:
            is_dense = all(x in (at + n, None) for at, each in pairs for n, x in enumerate(each))
        if is_dense and is_even:
            yield pattern._replace(form="elements") if run == 1 else pattern
        needed = min(run * itemsize, REGISTER_BYTES)
        is_aligned = all(n % needed == 0 for n in (alignment, step * itemsize, jump * itemsize))
        if (
            is_dense
            and is_aligned
            and needed >= _SHORTEST_ACCESS
            and (length == run or not is_store)
        ):
            yield pattern._replace(form="aligned")


def _spacing(starts: Sequence[int]) -> tuple[int, int, int] | None:
    """The step, group and jump of runs that start at these places."""
    step = starts[1] if len(starts) > 1 else 0
    group = next((n for n, at in enumerate(starts) if at != n * step), len(starts))
    jump = starts[group] if group < len(starts) else 0
    fits = all(at == n % group * step + n // group * jump for n, at in enumerate(starts))
    return (step, group, jump) if fits else None
