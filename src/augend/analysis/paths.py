"""The base of the abstract interpreters: walks every feasible path of a function, without data.

Where loop bounds and conditions depend only on loop indices, the paths are known exactly.
Consecutive iterations that take the same path are visited together. Where they depend on symbols,
either arm of a branch may be taken, and a loop makes its most iterations, each of them optional.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Generic, TypeAlias, TypeVar

from augend.ir import Block, Index, Op, Span, Value
from augend.ir.index import Symbol
from augend.ir.inequalities import highest
from augend.ir.sizes import is_dynamic

T = TypeVar("T")

Body: TypeAlias = Callable[[Sequence[T]], Sequence[T]]
"""Walks a loop's body once, from the states that it carries in to those that it carries on."""


class Walk(Generic[T]):
    """Gives each value an abstract state of type T. `ranges` has the iterations being visited."""

    def __init__(self) -> None:
        self.states: dict[Value, T] = {}
        self.ranges: dict[str, tuple[int, int]] = {}
        self._last: dict[str, Index] = {}
        """The value of each symbol whose loop is in the last iteration that it can have."""
        self._steering: dict[Op, set[Index]] = {}

    def visit(self, op: Op) -> Sequence[T]:
        """The states of the results of an op that has no blocks."""
        raise NotImplementedError

    def repeat(self, loop: Op, count: int, carried: Sequence[T], body: Body[T]) -> Sequence[T]:
        """The loop-carried states after `count` iterations that all behave as `body` does."""
        raise NotImplementedError

    def join(self, a: T, b: T) -> T:
        """A state that covers both."""
        raise NotImplementedError

    def either(self, *paths: Callable[[], Sequence[T]]) -> Sequence[T]:
        """The states after one of two paths, where only the call decides which."""
        return list(map(self.join, *(path() for path in paths)))

    def most(self, size: int) -> int:
        """The most that a size can be in the iterations being visited."""
        return max(highest(Index.of(size).substitute(self._last)), 0) if is_dynamic(size) else size

    def steers(self, op: Op) -> Iterator[Index]:
        """The indices in `op` that must be constant over iterations which are visited together."""
        if op.blocks:
            yield from op.own_indices()

    def unrolls(self, loop: Op, span: Span) -> bool:
        """Whether the iterations along an index are visited one by one, even if they are alike."""
        return False

    @property
    def indices(self) -> dict[str, int]:
        return {name: first for name, (first, _) in self.ranges.items()}

    def block(self, block: Block, arguments: Sequence[T]) -> Sequence[T]:
        self.states.update(zip(block.params, arguments, strict=True))
        for op in block.ops:
            self.states.update(zip(op.results, self.step(op), strict=True))
        return [self.states[value] for value in block.yields]

    def step(self, op: Op) -> Sequence[T]:
        if op.name == "if" and op.attrs["condition"].is_dynamic:
            return self.either(*(partial(self.block, block, ()) for block in op.blocks))
        if op.name == "if":
            return self.block(
                op.blocks[0 if op.attrs["condition"].evaluate(self.indices) else 1], ()
            )
        if op.blocks:
            return self._loop(op, op.spans, [self.states[value] for value in op.operands])
        return self.visit(op)

    def _loop(self, op: Op, spans: Sequence[Span], carried: Sequence[T]) -> Sequence[T]:
        if not spans:
            return self.block(op.blocks[0], carried)
        if isinstance(spans[0].name, Symbol):
            return self._dynamic_loop(op, spans, carried)
        for run in self.runs(op, spans[0]):
            self.ranges[spans[0].name] = run.start, run.stop - 1
            carried = self.repeat(op, len(run), carried, lambda now: self._loop(op, spans[1:], now))
            del self.ranges[spans[0].name]
        return carried

    def _dynamic_loop(self, op: Op, spans: Sequence[Span], carried: Sequence[T]) -> Sequence[T]:
        def body(now: Sequence[T]) -> Sequence[T]:
            return self.either(lambda: self._loop(op, spans[1:], now), lambda: now)

        (name, start, _), count = spans[0], _most_iterations(op, spans[0])
        self.ranges[name] = Index.of(name).bounds({})
        # The last tile is often short, and a sum should not be charged for a full one.
        has_last = bool(count and carried and start.is_constant)
        if count > has_last:
            carried = self.repeat(op, count - has_last, carried, body)
        if has_last:
            self._last[name] = start + (count - 1)
            carried = self.repeat(op, 1, carried, body)
            del self._last[name]
        del self.ranges[name]
        return carried

    def runs(self, op: Op, span: Span) -> Iterator[range]:
        """The iterations that are visited together. Each run is visited before the next is made."""
        if op not in self._steering:
            indices = (index for inner in op.blocks[0].walk() for index in self.steers(inner))
            self._steering[op] = {index for index in indices if not index.is_dynamic}
        steering = [index for index in self._steering[op] if span.name in index.variables()]
        known = self.ranges.keys() | {span.name}
        may_group = not self.unrolls(op, span) and all(i.variables() <= known for i in steering)
        rest = span.values(self.indices)

        def differs(last: int) -> bool:
            ranges = {**self.ranges, span.name: (rest.start, last)}
            return any(len(set(index.bounds(ranges))) > 1 for index in steering)

        while rest:
            length = 1
            if may_group and len(rest) > 1 and not differs(rest[1]):
                length = bisect_left(rest, True, key=differs)
            yield rest[:length]
            rest = rest[length:]


def _most_iterations(loop: Op, span: Span) -> int:
    """A checked subscript that grows with the index ends the loop where it leaves its array."""
    count = highest(span.stop - span.start)
    for op in (op for op in loop.blocks[0].ops if "binds" in op.attrs):
        given = op.operands[1].made_by("index")
        step = dict(given.index.terms).get(span.name, 0) if given else 0
        if given and step > 0:
            room = op.attrs["binds"].high - given.index + (Index.of(span.name) - span.start) * step
            if all(isinstance(name, Symbol) for name in room.variables()):
                # The iteration that fails gives no result, so what it computes does not count.
                count = min(count, max(highest(room) // step + 1, 1))
    return max(count, 0)
