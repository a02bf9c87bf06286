"""Finds each accumulator's chain, from `acc` through its products to `drain`, on every path."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from augend.analysis.paths import Body, Walk
from augend.ir import Function, Op, Span, Value

Box: TypeAlias = tuple[tuple[str, tuple[int, int]], ...]
"""Some iterations of the loops around an op: the range of each index, outermost first."""


class Step(NamedTuple):
    """An op in the iterations of `box`. `time` orders the steps as they run."""

    op: Op
    box: Box
    time: int


class Chain(NamedTuple):
    """One chain stands for all the iterations in its steps' boxes, since they behave alike."""

    acc: Op
    products: list[Step]
    drain: Step

    @property
    def name(self) -> str:
        return str(self.acc.attrs.get("name", "acc"))


_Open: TypeAlias = tuple[Op, list[Step]] | None
_States: TypeAlias = Sequence[_Open]


def _has_sums(op: Op) -> bool:
    """Whether an op, or any inside it, takes or gives an accumulator."""
    return any(v.type.kind == "acc" for part in op.walk() for v in (*part.operands, *part.results))


def _carries_sum(loop: Op) -> bool:
    """Whether an accumulator enters the loop, so that one chain spans its iterations."""
    made = {result for op in loop.blocks[0].walk() for result in op.results}
    made.update(v for op in loop.blocks[0].walk() for block in op.blocks for v in block.params)
    return any(v.type.kind == "acc" and v not in made for op in loop.walk() for v in op.operands)


class _Chains(Walk[_Open]):
    def __init__(self) -> None:
        super().__init__()
        self.chains: list[Chain] = []
        self.undrained: dict[int, list[Step]] = {}
        self.time = 0
        self._carries_sum = cache(_carries_sum)

    def unrolls(self, loop: Op, span: Span) -> bool:
        return self._carries_sum(loop)

    def step(self, op: Op) -> _States:
        return super().step(op) if _has_sums(op) else [None] * len(op.results)

    def visit(self, op: Op) -> _States:
        if op.name == "acc":
            return [(op, [])]
        chain = self.states[op.operands[0]]
        assert chain is not None
        acc, products = chain
        self.time += 1
        step = Step(op, tuple(self.ranges.items()), self.time)
        if op.name == "drain":
            self.chains.append(Chain(acc, products, step))
            self.undrained.pop(id(products), None)
            return [None]
        products.append(step)
        self.undrained[id(products)] = products
        return [chain]

    def join(self, a: _Open, b: _Open) -> _Open:
        return a

    def repeat(self, loop: Op, count: int, carried: _States, body: Body[_Open]) -> _States:
        return body(carried)


def chains_of(function: Function) -> tuple[list[Chain], list[Step]]:
    """The chains, and the products whose drain was removed because nothing uses it.

    The use-once rule must have held.
    """
    walk = _Chains()
    walk.block(function.body, ())
    return walk.chains, [step for products in walk.undrained.values() for step in products]


def families(function: Function) -> dict[Value, frozenset[Value]]:
    """For each accumulator value, its family: all those that a loop, branch or product links to it.
    A family shares one place in memory, as a web of SSA values shares a register."""
    groups: dict[Value, frozenset[Value]] = {}
    for op in function.body.walk():
        ends = [op.results, *(block.yields for block in op.blocks)]
        ends += [op.operands, *(block.params for block in op.blocks)] if op.name != "if" else []
        for linked in zip(*ends, strict=False):
            if accs := [value for value in linked if value.type.kind == "acc"]:
                family = frozenset(accs).union(*(groups.get(value, ()) for value in accs))
                groups.update(dict.fromkeys(family, family))
    return groups
