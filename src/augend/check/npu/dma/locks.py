"""Keeps a stage's edges with counting locks, one for each pair of agents in a tile.

A descriptor acquires one lock and releases one. To let it repeat, every execution of an op takes
part in that op's locks, with even amounts if possible. The command processor keeps the edges that
no lock can, by waiting for one task before it starts another.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

from augend.check.npu.dma.edges import Edge, Ordering
from augend.check.npu.dma.steps import CORE
from augend.check.npu.dma.wiring import IDLE, STATUS, End, Unschedulable
from augend.ir import Op

Pair: TypeAlias = tuple[int, int]
"""The agent that releases a lock, and the one that acquires it."""

_SLOTS = 2
"""So many actions at the start of a FIFO find a free slot, and so many at its end free one."""


class Amount(NamedTuple):
    """`is_exact` if the action is an end of an edge, and does not merely keep the amounts even."""

    pair: Pair
    count: int  # type: ignore[assignment]
    is_exact: bool


class Usage(NamedTuple):
    """How the cores of one ordering use the locks. `takes` and `gives` are by agent and action, and
    `values` has each lock's first and last value."""

    takes: dict[tuple[int, int], Amount]
    gives: dict[tuple[int, int], Amount]
    values: dict[Pair, tuple[int, int]]
    unlocked: list[Edge]


class _Counts(NamedTuple):
    first: int
    gives: dict[int, int]
    takes: dict[int, int]


class Locks:
    """The locks of a stage with `rows` cores in a column. None may count beyond `most`."""

    def __init__(
        self, orderings: Sequence[Ordering], ends: Mapping[int, End], rows: int, most: int
    ) -> None:
        self._ends, self._rows, self._most = ends, rows, most
        self._numbers: dict[Pair, int] = {}
        self._givers, self._takers = (defaultdict[Pair, set[Op]](set) for _ in range(2))
        links: Counter[tuple[Pair, Op, Op]] = Counter()
        for ordering in orderings:
            links.update(_link(ordering, edge) for edge in ordering.edges)
        taken = Counter[object]()
        claims: dict[tuple[bool, int, Op], Pair] = {}
        # The core has no other way to keep an edge, so it chooses first.
        for pair, giving, taking in sorted(links, key=lambda x: (CORE not in x[0], -links[x])):
            pools = {ends[agent].pool for agent in pair if agent != CORE}
            slots = [x for x in ((True, pair[0], giving), (False, pair[1], taking)) if x[1] != CORE]
            if len(pools) > 1 or any(claims.get(slot, pair) != pair for slot in slots):
                continue
            if pair not in self._numbers:
                if taken[pool := pools.pop()] == self._pool(pair, 0)[1]:
                    continue
                self._numbers[pair], taken[pool] = taken[pool], taken[pool] + 1
            claims.update(dict.fromkeys(slots, pair))
            self._givers[pair].add(giving)
            self._takers[pair].add(taking)

    def end_of(self, pair: Pair) -> End:
        """An end in the lock's tile."""
        return self._ends[pair[0] or pair[1]]

    def number(self, pair: Pair, row: int) -> int:
        return self._pool(pair, row)[0] + self._numbers[pair]

    def _pool(self, pair: Pair, row: int) -> tuple[int, int]:
        """The first lock and the number of them. Multicasts have a few, and rows share the rest."""
        end = self.end_of(pair)
        if end.is_in_core:
            return STATUS + 1, max(end.dma.locks - STATUS - 1, 0)
        few = end.dma.locks // 16
        if end.scope != "core":
            return IDLE + 1 + few * (end.scope == "row"), few
        share = max(end.dma.locks - IDLE - 1 - 2 * few, 0) // self._rows
        return IDLE + 1 + 2 * few + row * share, share

    def of_the_core(self) -> dict[Op, tuple[int, ...]]:
        """The locks that each of its signals releases, and each of its waits acquires, by one."""
        found: dict[Op, tuple[int, ...]] = defaultdict(tuple)
        for pair in (pair for pair in self._numbers if CORE in pair):
            for op in (self._givers if pair[0] == CORE else self._takers)[pair]:
                found[op] += (self.number(pair, 0),)
        return dict(found)

    def usage(self, ordering: Ordering) -> Usage:
        usage, edges = Usage({}, {}, {}, []), {pair: list[Edge]() for pair in self._numbers}
        for edge in ordering.edges:
            pair, giving, taking = _link(ordering, edge)
            is_locked = giving in self._givers[pair] and taking in self._takers[pair]
            (edges[pair] if is_locked else usage.unlocked).append(edge)
        for pair, own in edges.items():
            counts = self._counts(ordering, pair, own) if own or CORE in pair else None
            if counts is None:
                if CORE in pair:
                    raise Unschedulable(
                        f"a core and {self.end_of(pair).queue.name} could signal each other more "
                        "often than a lock counts; let each wait for the other in between"
                    )
                usage.unlocked.extend(own)
                continue
            sides = (
                (usage.gives, counts.gives, {edge.earlier for edge in own}),
                (usage.takes, counts.takes, {edge.later for edge in own}),
            )
            for agent, (table, amounts, exact) in zip(pair, sides, strict=True):
                for action, count in amounts.items() if agent != CORE else ():
                    if count:
                        table[agent, action] = Amount(pair, count, action in exact)
            last = counts.first + sum(counts.gives.values()) - sum(counts.takes.values())
            usage.values[pair] = counts.first, last
        if any(CORE in (edge.giver, edge.taker) for edge in usage.unlocked):
            raise Unschedulable("a core needs more locks than it has; use fewer queues in a stage")
        return usage

    def _counts(self, ordering: Ordering, pair: Pair, edges: Sequence[Edge]) -> _Counts | None:
        """Even amounts if the lock can hold them, or else amounts at the edges' ends alone."""
        givers, takers = (
            [n for n, step in enumerate(ordering.actions[agent], 1) if step.op in ops[pair]]
            for agent, ops in zip(pair, (self._givers, self._takers), strict=True)
        )
        few_givers = givers if pair[0] == CORE else sorted({edge.earlier for edge in edges})
        few_takers = takers if pair[1] == CORE else sorted({edge.later for edge in edges})
        for giving, taking in ((givers, takers), (few_givers, few_takers)):
            gives_one = pair[0] == CORE or (pair[1] != CORE and len(giving) > len(taking))
            counts = _counted(edges, giving, taking, gives_one)
            if _highest(ordering, pair, counts) <= self._most:
                return counts
        return None


def _link(ordering: Ordering, edge: Edge) -> tuple[Pair, Op, Op]:
    giver, earlier, taker, later = edge
    actions = ordering.actions
    return (giver, taker), actions[giver][earlier - 1].op, actions[taker][later - 1].op


def _counted(
    edges: Sequence[Edge], givers: Sequence[int], takers: Sequence[int], gives_one: bool
) -> _Counts:
    """Either each giver releases one, or each taker acquires one. The other side adapts."""
    ranks, direct = {action: rank for rank, action in enumerate(givers, 1)}, Counter[int]()
    for edge in edges:
        direct[edge.later] = max(direct[edge.later], ranks[edge.earlier])
    needs = list(accumulate((direct[action] for action in takers), max))
    if gives_one:
        gives, takes = [1] * len(givers), [b - a for a, b in pairwise([0, *needs])]
        first = _even_start(takes)
    else:
        enabled = Counter(needs)
        gives, takes = [enabled[rank] for rank in range(len(givers), 0, -1)], [1] * len(takers)
        _even_start(gives)
        first, gives = enabled[0], gives[::-1]
    return _Counts(first, *(dict(zip(*x, strict=True)) for x in ((givers, gives), (takers, takes))))


def _even_start(amounts: list[int]) -> int:
    """Replaces a few leading zeros with the amounts that follow them. Returns what it has added."""
    zeros = next((place for place, amount in enumerate(amounts) if amount), 0)
    if zeros > _SLOTS:
        return 0
    amounts[:zeros] = (amounts[zeros : 2 * zeros] * zeros)[:zeros]
    return sum(amounts[:zeros])


def _highest(ordering: Ordering, pair: Pair, counts: _Counts) -> int:
    """The lock's value if the giver runs as far ahead as the edges let it."""
    takers, taken = list(counts.takes), [0, *accumulate(counts.takes.values())]
    implied, value, highest = ordering.implied[pair[0]], counts.first, counts.first
    for action, count in counts.gives.items():
        value += count
        highest = max(highest, value - taken[bisect_right(takers, implied[action][pair[1]])])
    return highest
