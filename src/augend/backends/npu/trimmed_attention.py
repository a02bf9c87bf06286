"""Attention whose blocks of keys differ in width, in one pipelined loop.

A causal mask hides the keys after a block's queries, and a ragged last block is short. All blocks
share one set of tiles, and each phase of the pipeline branches on the width. Only a block's last
keys, its *edge*, can be partly hidden. Those before them are its *bulk*.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial, reduce
from math import inf
from typing import Any, NamedTuple

from augend.ir import ZERO, Attrs, Index, Span
from augend.ir.index import combine
from augend.kernels.attention import Epilogue, Inputs
from augend.kernels.online_softmax import OnlineSoftmax, State, kept
from augend.lang import kernels as ag
from augend.lang.loop_indices import as_index, from_index
from augend.lang.sums import unfilled
from augend.lang.trace import current
from augend.numerics.dtypes import boolean
from augend.numerics.integers import ceil_div, round_up

_MOST_WIDTHS = 16
"""Each has its own copy of a block's code."""
_DRAINED = 256
"""So many columns of scores fit the accumulators, and so go straight to their place."""


def _least(a: Index, b: Index | int) -> Index:
    return combine("min", a, Index.of(b))


def _run(first: Any, count: int, extent: int) -> slice:
    """`count` places from `first`, moved back if they would pass the end."""
    inside = combine("max", _least(as_index(first), extent - count), ZERO)
    return slice(from_index(inside), from_index(inside + count))


def _switch(index: Index, cases: Iterable[int], work: Callable[[int], None]) -> None:
    """Emits `work` for each value that an index takes."""
    values = sorted(set(cases))
    if len(values) == 1:
        work(values[0])
        return
    low, high = values[: len(values) // 2], values[len(values) // 2 :]
    arms = (partial(_switch, index, half, work) for half in (low, high))
    current().builder.branch(index.less(high[0]), *arms)


class Cut(NamedTuple):
    """The keys of one step. With no `width` above 0 it is skipped. The first query's own key is
    the block's `diagonal`, unless that is the width, and then nothing is hidden."""

    start: Index
    width: Index
    diagonal: Index


class Trimming:
    """Each of `blocks` blocks of queries takes its keys in `steps` steps. All have equally many
    `rows`, since the last overlaps the one before it."""

    def __init__(self, queries: int, keys: int, attrs: Attrs, partitions: int) -> None:
        rows, columns = attrs["sizes"]
        self.queries, self.keys = queries, min(queries, keys) if "causal" in attrs else keys
        self.rows, self.columns = min(rows, queries), min(columns, self.keys)
        self.band = min(partitions, self.rows)
        """The rows that one instruction takes, on a core with partitions."""
        self.blocks, self.steps = ceil_div(queries, self.rows), ceil_div(self.keys, self.columns)
        edge = min(round_up(ceil_div(self.columns, _MOST_WIDTHS), self.rows), self.keys)
        self.edge = edge if "causal" in attrs else 0
        blocks = [Index(block) for block in range(self.blocks if self.edge else 1)]
        self.borrows = any(0 < self._end(x).constant % self.columns < self.edge for x in blocks)
        cuts = (self.cut(block, Index(step)) for block in blocks for step in range(self.steps))
        self.cuts = [cut for cut in cuts if cut.width.constant > 0]

    def _end(self, block: Index) -> Index:
        """No query of the block sees a key from here on."""
        if not self.edge:
            return Index(self.keys)
        return _least((block * self.rows // self.edge + 1) * self.edge, self.keys)

    def cut(self, block: Index, step: Index) -> Cut:
        start, stop, end = step * self.columns, (step + 1) * self.columns, self._end(block)
        if self.borrows:
            # A last step that is too short for an edge takes keys from the one before it.
            start -= start.less(end) * (start - _least(start, end - self.edge))
            end -= stop.less(end) * self.edge
        width = _least(stop, end) - start
        first = _least(block * self.rows, self.queries - self.rows)
        return Cut(start, width, _least(first - start, width) if self.edge else width)


class Block(ABC):
    """One step, in which a block of queries meets its keys."""

    def __init__(
        self, softmax: OnlineSoftmax, plan: Trimming, given: Inputs, block: Any, step: Any
    ) -> None:
        self.softmax, self.plan, self.given = softmax, plan, given
        self.rows = _run(block * plan.rows, plan.rows, plan.queries)
        self.cut = plan.cut(as_index(block), as_index(step))
        self.scores, self.top, self.total = self.tile(plan.columns), self.tile(1), self.tile(1)
        self.weights = unfilled(self.scores.shape, given.v.dtype)

    def tile(self, columns: int) -> Any:
        return unfilled((self.plan.rows, columns), self.softmax.dtype)

    def once(self, work: Callable[[], None]) -> None:
        """The pipeline takes each of these as a whole, and may give it a phase of its own."""
        may_skip = self.plan.edge and self.plan.steps > 1
        current().builder.branch(ZERO.less(self.cut.width if may_skip else 1), work, lambda: None)

    def by(self, key: Callable[[Cut], Index], work: Callable[[int], None]) -> None:
        cases = [key(cut).constant for cut in self.plan.cuts]
        self.once(lambda: _switch(key(self.cut), cases, work))

    def by_width(self, work: Callable[[int], None]) -> None:
        self.by(lambda cut: cut.width, work)

    def keys(self, count: int, first: Any = 0) -> slice:
        return _run(from_index(self.cut.start) + first, count, self.plan.keys)

    def product(self, keys: slice) -> Any:
        q, k = self.given[:2]
        return self.softmax.product(self.softmax.of_scores, q[self.rows], k[:, keys])

    def masked(self, sums: Any, keys: slice) -> Any:
        mask = self.given.mask
        return self.softmax.masked(sums, None if mask is None else mask[self.rows, keys], None)

    @staticmethod
    @abstractmethod
    def triangle(plan: Trimming) -> tuple[int, int]:
        """The shape of the lower triangle of ones from which it takes its causal masks."""

    @abstractmethod
    def weigh(self, before: Any) -> None:
        """Finds `top`, which is at least `before`, and the `weights` and their `total`."""

    def run(self, state: State) -> State:
        """If there are several steps, `state` has arrays, which are updated."""
        softmax, v = self.softmax, self.given.v
        self.weigh(state[0])
        sums = self.tile(v.shape[1])

        def values(width: int) -> None:
            weights = self.weights[:, :width]
            sums[...] = softmax.product(softmax.of_values, weights, v[self.keys(width)])

        if self.plan.steps == 1:
            self.by_width(values)
            return self.top, self.total, sums
        fade = self.tile(1)
        self.once(lambda: ag.store(fade, softmax.grown(state[0], self.top)))
        self.once(lambda: ag.store(state[0], self.top))
        self.once(lambda: ag.store(state[1], state[1] * fade + self.total))
        self.by_width(values)
        self.once(lambda: ag.store(state[2], state[2] * softmax.unless_nan(fade) + sums))
        return state


class InBands(Block):
    """For vector engines that read the matrix unit's sums. An instruction takes one band of rows,
    so each band has a bulk of its own, and masks only the square that the diagonal crosses."""

    @staticmethod
    def triangle(plan: Trimming) -> tuple[int, int]:
        return plan.band, plan.band

    def by_band(self, work: Callable[[slice, int, int, int], None]) -> None:
        """Gives each band's rows, where its bulk and its square end, and the block's width."""
        rows, band, base = self.plan.rows, self.plan.band, self.plan.columns + 1

        def bands(case: int) -> None:
            width, diagonal = divmod(case, base)
            size = band if diagonal < width else rows
            for first in range(0, rows, size):
                own = slice(first, min(first + size, rows))
                work(own, min(diagonal + first, width), min(diagonal + own.stop, width), width)

        self.by(lambda cut: cut.width * base + cut.diagonal, bands)

    def weigh(self, before: Any) -> None:
        softmax, scores, grown = self.softmax, self.scores, self.tile(self.plan.columns)
        edges, bias = self.tile(self.plan.edge), self.tile(1)
        seen = unfilled(self.triangle(self.plan), boolean)

        def multiply(width: int) -> None:
            scores[:, :width] = self.masked(self.product(self.keys(width)), self.keys(width))

        def highest(rows: slice, bulk: int, end: int, width: int) -> None:
            parts = [scores[rows, :bulk]] if bulk else []
            if end > bulk:
                own = seen[: rows.stop - rows.start, : end - bulk]
                parts.append(edges[rows, : end - bulk])
                ag.store(parts[-1], ag.where(own, scores[rows, bulk:end], -inf))
            if width > end:
                edges[rows, end - bulk : width - bulk] = -inf
            tops = (ag.max(part, 1, keepdims=True) for part in parts)
            self.top[rows] = reduce(ag.maximum, tops, before[rows])

        def grow(rows: slice, bulk: int, _: int, width: int) -> None:
            if bulk:
                grown[rows, :bulk] = ag.exp(scores[rows, :bulk] + bias[rows])
            if width > bulk:
                grown[rows, bulk:width] = ag.exp(edges[rows, : width - bulk] + bias[rows])

        def add_up(rows: slice, _: int, end: int, __: int) -> None:
            self.total[rows] = softmax.total(grown[rows, :end])

        def narrow(width: int) -> None:
            self.weights[:, :width] = softmax.rounded(grown[:, :width], self.weights.dtype)

        self.by_width(multiply)
        if self.plan.edge:
            seen[...] = self.given.positions != 0
        self.by_band(highest)
        # Negated a phase early, or else the exponential would wait behind the next maximum.
        self.once(lambda: ag.store(bias, -self.top))
        self.by_band(grow)
        self.by_band(add_up)
        self.by_width(narrow)


class InStrips(Block):
    """For vector units that fetch the sums from off the chip. Each strip of the bulk's rows takes
    its whole softmax at once, while the edge waits on the chip."""

    @staticmethod
    def triangle(plan: Trimming) -> tuple[int, int]:
        """Its last rows hide nothing."""
        return plan.edge + plan.rows, plan.edge

    def _multiply(self) -> None:
        def drain(first: Any, count: int) -> None:
            if count:
                place = _run(first, count, self.plan.columns)
                self.scores[:, place] = self.product(self.keys(count, first))

        whole, column = combine("max", self.cut.width, ZERO) // _DRAINED, Index.of("column")
        if self.plan.columns >= _DRAINED:
            span = Span.of("column", 0, whole)
            current().builder.loop(
                [span], (), lambda _: drain(from_index(column * _DRAINED), _DRAINED)
            )
        self.by(lambda cut: cut.width % _DRAINED, partial(drain, from_index(whole) * _DRAINED))

    def weigh(self, before: Any) -> None:
        softmax, plan, sums, top = self.softmax, self.plan, self.scores, self.top
        at_edge, first = self.tile(plan.edge), from_index(self.cut.width) - plan.edge
        edge = _run(first, plan.edge, plan.columns)

        def open_edge() -> None:
            triangle = self.given.positions
            seen = triangle[_run(from_index(self.cut.diagonal) - first, plan.rows, len(triangle))]
            scores = self.masked(sums[:, edge], self.keys(plan.edge, first))
            at_edge[...] = ag.where(seen != 0, scores, -inf)
            top[...] = ag.maximum(before, ag.max(at_edge, 1, keepdims=True))

        def of_bulk(width: int) -> None:
            if not (bulk := width - plan.edge):
                self.total[...] = 0.0
                return
            scores = kept(self.masked(sums[:, :bulk], self.keys(bulk)))
            top[...] = ag.maximum(top if plan.edge else before, ag.max(scores, 1, keepdims=True))
            weights = kept(softmax.grown(scores, top))
            self.total[...] = softmax.total(weights)
            self.weights[:, :bulk] = softmax.rounded(weights, self.weights.dtype)

        def close_edge() -> None:
            at_edge[...] = softmax.grown(at_edge, top)
            self.total[...] = self.total + softmax.total(at_edge)
            self.weights[:, edge] = softmax.rounded(at_edge, self.weights.dtype)

        self._multiply()
        if plan.edge:
            self.once(open_edge)
        self.by_width(of_bulk)
        if plan.edge:
            self.once(close_edge)


def _held(tile: Any) -> Any:
    place = unfilled(tile.shape, tile.dtype)
    ag.store(place, tile)
    return place


@ag.kernel
def attend_trimmed(
    given: Inputs,
    y: ag.Out,
    softmax: OnlineSoftmax,
    plan: Trimming,
    kind: type[Block],
    epilogue: Epilogue,
) -> None:
    """In place of positions, `given` has the kind's triangle."""
    q, k, v, mask, triangle = given
    *batch, m, width = y.shape
    bm, rest = plan.rows, m % plan.rows
    # A block stores all its rows alike, so the one that overlaps is set aside.
    aside = unfilled((*batch, bm, width), y.dtype) if rest else y
    # Cores take blocks in turn, so those that are equally long should be neighbours.
    for _, block, *at in ag.parallel(range(1), range(plan.blocks), *map(range, batch)):
        own = Inputs(q[*at], k[*at], v[*at], None if mask is None else mask[*at], triangle)
        state, i = softmax.start(bm, width), _run(block * bm, bm, m)
        if plan.steps == 1:
            state = kind(softmax, plan, own, block, 0).run(state)
        else:
            state = _held(state[0]), _held(state[1]), _held(state[2])
            for step in range(plan.steps):
                kind(softmax, plan, own, block, step).run(state)
        result = epilogue(softmax.finish(state), (*at, i))
        if block < m // bm:
            y[*at, i] = result
        else:
            aside[*at, :] = result
    if rest:
        y[..., m - rest :, :] = aside[..., bm - rest :, :]
