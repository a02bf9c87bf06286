"""The kernels that take elements in order, by a tournament: k of n take n + k log n steps.

Each match is among a few vectors of keys, so no step branches on data.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from augend.ir import Index
from augend.ir.scalar import identity
from augend.ir.sizes import most
from augend.kernels.basic import helper
from augend.lang import kernels as ag
from augend.lang.arranging import count_into
from augend.lang.loop_indices import as_index, from_index
from augend.lang.runtime_integers import checked
from augend.lang.sums import unfilled
from augend.numerics.dtypes import f32, i32
from augend.numerics.integers import ceil_div, next_power_of_two

_PLAYERS = 32
_NAN = 1 << 30
"""A NaN plays as an infinity, with this added to or taken from its tag to settle the tie."""
_GONE = i32.max
"""The tag of padding and of what has been taken, which loses every tie."""


def _tags(keys: Any) -> Any:
    """0, 1, 2 and so on, for the last axis."""
    if most(count := keys.shape[-1]) >= _NAN:
        checked(Index.of(count), _NAN - 1, "the number of elements to sort")
    matches = ceil_div(count, _PLAYERS)
    tens, units = (count_into(unfilled((n,), i32)) for n in (matches, _PLAYERS))
    tags = unfilled((matches, _PLAYERS), i32)
    tags[...] = tens[:, None] * _PLAYERS + units
    return tags.reshape(matches * _PLAYERS)[:count]


class _Round:
    """Keys and tags, with a row for each match. The least key wins, and then the least tag."""

    def __init__(self, keys: Any, tags: Any) -> None:
        (count,), self.worst = keys.shape, identity("min", keys.dtype)
        self.is_final = most(count) <= _PLAYERS
        self.players = next_power_of_two(max(most(count), 2)) if self.is_final else _PLAYERS
        self.matches = 1 if self.is_final else ceil_div(count, _PLAYERS)
        self.keys, self.tags = (
            unfilled((self.matches * self.players,), x.dtype) for x in (keys, tags)
        )
        self.enter(slice(count), keys, tags)
        self.enter(slice(count, None), self.worst, _GONE)

    def enter(self, where: Any, keys: Any, tags: Any) -> None:
        self.keys[where], self.tags[where] = keys, tags

    def winners(self, matches: Any) -> tuple[Any, Any]:
        keys, tags = (
            x.reshape(self.matches, self.players)[matches] for x in (self.keys, self.tags)
        )
        best = ag.min(keys, -1, keepdims=True)
        return best[..., 0], ag.min(ag.where(keys == best, tags, _GONE), -1)


class _Tournament:
    def __init__(self, keys: Any, tags: Any, descending: bool) -> None:
        if descending:
            keys = -keys if keys.dtype.is_float else ~keys
        if keys.dtype.is_float:
            end, is_nan = identity("max" if descending else "min", keys.dtype), keys != keys
            keys = ag.where(is_nan, end, keys)
            tags = ag.where(is_nan, tags | (-_NAN if descending else _NAN), tags)
        self.rounds = [_Round(keys, tags)]
        while not self.rounds[-1].is_final:
            self.rounds.append(_Round(*self.rounds[-1].winners(slice(None))))

    def take(self) -> Any:
        """Gives the winner's place, and replays its matches without it."""
        place = at = from_index(as_index(self.rounds[-1].winners(0)[1] & (_NAN - 1)))
        self.rounds[0].enter(at, self.rounds[0].worst, _GONE)
        for earlier, later in pairwise(self.rounds):
            at //= _PLAYERS
            later.enter(at, *earlier.winners(at))
        return place


@ag.kernel
def argsort(keys: ag.Tensor, y: ag.Out, descending: bool) -> None:
    tags = _tags(keys)
    for row in ag.parallel(range(len(y))):
        tournament = _Tournament(keys[row], tags, descending)
        for n in range(y.shape[1]):
            y[row, n] = tournament.take()


@helper
def _choose(
    boxes: Any, order: _Tournament, candidates: int, limit: int, first: int, y: Any, clashes: Any
) -> None:
    """Appends to `y` each candidate that does not clash with those before it."""
    kept, count = unfilled((4, len(boxes)), f32), ag.scratch((1,), i32)
    for _ in range(candidates):
        sofar, total = int(count[0]), int(y[len(y) - 1])
        if sofar < limit and total < len(y) - 1:
            place = order.take()
            if int(ag.max(ag.cast(clashes(boxes[place], kept[:, :sofar]), i32))) < 1:
                kept[:, sofar], count[0] = boxes[place], sofar + 1
                y[total], y[len(y) - 1] = first + place, total + 1


@ag.kernel
def suppress(
    corners: ag.Tensor,
    scores: ag.Tensor,
    candidates: ag.Tensor,
    limit: ag.Tensor,
    overlap: ag.Tensor,
    y: ag.Out,
    overlaps: Callable[..., Any],
) -> None:
    (images, classes, boxes), tags = scores.shape, _tags(scores)
    y[...] = 0
    for image in range(images):
        for kind in range(classes):
            count = min(candidates[image, kind], boxes)
            if count > 0:
                order = _Tournament(scores[image, kind], tags, descending=True)
                first = (image * classes + kind) * boxes
                clashes = lambda box, others: overlaps(box, others, overlap)  # noqa: E731
                _choose(corners[image], order, count, int(limit), first, y, clashes)
