"""A decoder's attention, which gives a query the same bits whatever others come with it.

Keys are cut into runs at fixed positions. A query takes a softmax over the part of each run that it
sees, and the runs' results are merged in order. Nothing is masked, so a later token is never
multiplied by zero, and cannot leak even if it is NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from math import inf
from typing import Any

from augend.backends.cpu.blocking import even_block
from augend.ir import Function
from augend.kernels.attention import Attention, Epilogue, Inputs
from augend.kernels.basic import helper
from augend.kernels.interface import PREFERRED, Call, Result
from augend.kernels.online_softmax import OnlineSoftmax, State, kept
from augend.lang import kernels as ag
from augend.lang.sums import unfilled
from augend.lang.values import Symbolic
from augend.numerics.integers import round_up

_RUN = 256
"""The keys in a run. They decide the result's bits, so they depend on nothing."""
_TOKENS = 32
"""So many tokens share one packed copy of a run's keys."""
_LANES = 8
"""One token's queries are padded to a multiple of this, since masked stores are slow."""
_HEADS = 4
"""So few rows of weights read the values where they lie."""


class _InRuns(OnlineSoftmax):
    """A state's rows are one token's query heads that share a head of keys."""

    def states(self, *shape: int, width: int) -> State:
        top, total, sums = (unfilled((*shape, n), self.dtype) for n in (1, 1, width))
        return top, total, sums

    def streaming(self) -> _InRuns:
        """For keys on the left and values on the right that are each read once."""
        other = copy(self)
        other.hints = {self.of_scores: {"streamed": "a"}, self.of_values: {"streamed": "b"}}
        return other

    def scaled(self, a: Any, b: Any) -> Any:
        return self.product(self.of_scores, a, b) * self.scale

    def merged(self, first: State, second: State) -> State:
        top = kept(ag.maximum(first[0], second[0]))
        a, b = (kept(self.grown(each[0], top)) for each in (first, second))
        return top, first[1] * a + second[1] * b, first[2] * a + second[2] * b


def _at(states: State, *where: Any) -> State:
    return states[0][where], states[1][where], states[2][where]


def _assign(places: State, state: State) -> None:
    for place, tile in zip(places, state, strict=True):
        ag.store(place, tile)


@helper
def _weigh(softmax: _InRuns, scores: Any, values: Any, state: State) -> None:
    """Fills `state` from one run. The scores become the weights."""
    top, total, sums = state
    top[...] = ag.maximum(ag.max(scores, 1, keepdims=True), softmax.lowest)
    scores[...] = softmax.grown(scores, top)
    total[...] = softmax.total(scores)
    for g in ag.tiles(len(scores), even_block(len(scores), 1, _HEADS)):
        sums[g] = softmax.weighted(scores[g], values)


@helper
def _one_token(given: Inputs, y: ag.Out, softmax: _InRuns, epilogue: Epilogue) -> None:
    """The threads share the runs, since there may be fewer heads than threads."""
    q, k, v, _, _ = given
    (heads, group, _, width), keys = y.shape, k.shape[-1]
    count = (keys + _RUN - 1) // _RUN
    runs = softmax.states(heads, count, group, width=width)
    # With the keys on the left, they are read where they lie.
    lanes = round_up(group, _LANES)
    queries = ag.scratch((heads, q.shape[-1], lanes), q.dtype)
    queries[..., :group] = q[:, :, 0].transpose(0, 2, 1)
    for h, run in ag.parallel(range(heads), range(count)):
        j = slice(run * _RUN, min(run * _RUN + _RUN, keys))
        scores = unfilled((lanes, _RUN), softmax.dtype)[:, : j.stop - j.start]
        scores.T[...] = softmax.scaled(k[h, 0, :, j].T, queries[h])
        _weigh(softmax, scores[:group], v[h, 0, j], _at(runs, h, run))
    for h in range(heads):
        state = softmax.states(group, width=width)
        _assign(state, softmax.start(group, width))
        for run in range(count):
            _assign(state, softmax.merged(state, _at(runs, h, run)))
        y[h, :, 0] = epilogue(state[2] / state[1], (h, slice(None), 0))


@helper
def _many_tokens(given: Inputs, y: ag.Out, softmax: _InRuns, epilogue: Epilogue) -> None:
    q, k, v, _, _ = given
    (heads, group, tokens, width), (depth, keys) = y.shape, k.shape[-2:]
    for h, i in ag.parallel(range(heads), ag.tiles(tokens, _TOKENS)):
        count, first = i.stop - i.start, keys - tokens + i.start
        queries = unfilled((_TOKENS * group, depth), q.dtype)
        queries.reshape(_TOKENS, group, depth)[:count] = q[h, :, i].transpose(1, 0, 2)
        states = softmax.states(_TOKENS, group, width=width)
        _assign(states, softmax.start(group, width))
        for j in ag.tiles(first + count, _RUN):
            scores, rows = unfilled((_TOKENS * group, _RUN), softmax.dtype), slice(count * group)
            scores[rows, : j.stop - j.start] = softmax.scaled(queries[rows], k[h, 0, :, j])
            for t in range(max(j.start - first, 0), count):
                values = v[h, 0, j][: first + t + 1 - j.start]
                own = scores.reshape(_TOKENS, group, _RUN)[t, :, : values.shape[0]]
                run = softmax.states(group, width=width)
                _weigh(softmax, own, values, run)
                _assign(_at(states, t), softmax.merged(_at(states, t), run))
        for t in range(count):
            where = h, slice(None), i.start + t
            y[where] = epilogue(states[2][t] / states[1][t], where)


@ag.kernel
def attend_to_earlier(given: Inputs, y: ag.Out, softmax: _InRuns, epilogue: Epilogue) -> None:
    if y.shape[2] < 2:
        _one_token(given, y, softmax.streaming(), epilogue)
    else:
        _many_tokens(given, y, softmax, epilogue)


class TrailingAttention(Attention):
    name, trails = "trailing_attention", True

    def applies(self, graph: Function) -> bool:
        """To what `lang.composites.trailing_attention` makes."""
        is_grouped = len(self.batch) == 2 and self.k.shape[-3:-2] == self.v.shape[-3:-2] == (1,)
        return is_grouped and len(self.op.operands) == 3 and super().applies(graph)

    def block(self) -> tuple[int, int]:
        return _TOKENS, _RUN

    def cost(self) -> float:
        return PREFERRED

    def cost_of_steps(self) -> float:
        return inf

    def needs_positions(self) -> bool:
        return False

    def lower(self, call: Call, arrays: Sequence[Symbolic], result: Result) -> None:
        softmax = _InRuns(self.op, self.target)
        call(attend_to_earlier, self.inputs(arrays), result.y, softmax, result.epilogue)
