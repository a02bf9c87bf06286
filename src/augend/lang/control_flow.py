"""Captures a kernel's loops and branches as IR.

Whatever would differ between iterations (a short last tile, a variable that changes type) raises
`Split`, and the loop is captured again in two parts. A loop whose limits are known only at run time
cannot be split. Its index is a symbol, which the shapes of its tiles may mention.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NoReturn

from augend.errors import AugendError
from augend.ir import ONE, Block, Index, Span
from augend.ir.index import Symbol, assume
from augend.ir.printer import identifier
from augend.ir.sizes import normal_form, symbols_of
from augend.lang.loop_carried import (
    Guesses,
    Leave,
    LiveOut,
    LoopPart,
    RetryWithGuesses,
    as_tile,
    tile_type,
)
from augend.lang.loop_indices import LoopRange, Parallel, as_index, from_index, is_integer
from augend.lang.scopes import (
    Leaf,
    Scope,
    Unavailable,
    join_chains,
    leaves,
    peeked,
    read_variable,
    same_structure,
    with_leaves,
    with_value,
)
from augend.lang.source import MISSING, assigned_names
from augend.lang.trace import NeedsSymbol, Split, Trace, refusal
from augend.lang.values import Tile

MOST_PARTS = 512
"""How many separately captured parts the loops of one kernel may have."""


class Control:
    def __init__(self, trace: Trace, live_out: LiveOut) -> None:
        self.trace, self.builder = trace, trace.builder
        self.live_out = live_out
        self.parts = 0
        self.conditions: list[Index] = []
        """Those of the branches around what is being captured."""

    def checkpoint(self, scope: Scope) -> Callable[[], None]:
        """Returns a function that undoes whatever is captured after this point."""
        ops, length, variables = self.builder.ops, len(self.builder.ops), dict(scope.variables)
        location = self.builder.location

        def restore() -> None:
            del ops[length:]
            scope.variables, self.builder.location = dict(variables), location

        return restore

    def count_part(self) -> None:
        self.parts += 1
        if self.parts > MOST_PARTS:
            raise refusal(
                f"this loop differs between iterations in more than {MOST_PARTS} ways; give its "
                "tiles one shape, and compute its variables from the loop index"
            )

    def branch(
        self, node: ast.If, scope: Scope, condition: Index, run: Callable[[list[ast.stmt]], None]
    ) -> None:
        """Captures both arms. A tile that they assign differently becomes a result of the `if`."""
        before, blocks, ends = scope.variables, [], []
        self.conditions.append(condition)
        try:
            for holds, arm in ((True, node.body), (False, node.orelse)):
                scope.variables = dict(before)
                with self.builder.within(assume(self.builder.ranges, condition, holds)):
                    blocks.append(self.builder.block((), lambda arm=arm: run(arm)))  # type: ignore[misc]
                ends.append(scope.variables)
        except (Leave, AugendError) as error:
            # Only the iterations that really take this arm may leave or fail.
            if not condition.is_dynamic:
                self.trace.decide(condition.equals(0))
            elif isinstance(error, Leave):
                problem = f"`{error.keyword}` cannot depend on what is known only at run time"
                raise refusal(
                    f"{problem}; put the rest under an `if`, or shorten the loop"
                ) from None
            raise
        finally:
            self.conditions.pop()

        def undecided(name: str) -> NoReturn:
            if not condition.is_dynamic:
                self.trace.decide(condition.equals(0))
            for end in ends:
                if isinstance(value := peeked(end.get(name)), Unavailable):
                    value.explain(name)
            raise refusal(f"{name} depends on a branch; assign it the same type in both arms")

        scope.variables, merged, pairs = dict(before), {}, []
        for name in assigned_names(node):
            raw = [end.get(name, MISSING) for end in ends]
            if raw[0] is raw[1]:
                scope.variables |= {} if raw[0] is MISSING else {name: raw[0]}
                continue
            if condition.is_dynamic:
                raw = self.alike(raw, blocks)
            left, right = map(peeked, raw)
            both = list(zip(leaves(left), leaves(right), strict=False))
            if same_structure(left, right) and all(a == b for a, b in both if isinstance(a, Index)):
                merged[name] = read_variable(raw[0]), both
                read_variable(raw[1])
                pairs += [(a, b) for a, b in both if _differ(a, b)]
            elif condition.is_dynamic and _can_select(left, right, blocks):
                chosen, otherwise = (as_index(read_variable(each)) for each in raw)
                fails = condition.equals(0)
                scope.variables[name] = from_index(chosen * (ONE - fails) + otherwise * fails)
            else:
                scope.variables[name] = Unavailable(undecided)
        then, other = (
            block._replace(yields=tuple(pair[side].value for pair in pairs))  # type: ignore[union-attr]
            for side, block in enumerate(blocks)
        )
        results = iter(self.builder.join(condition, then, other))
        for name, (left, both) in merged.items():
            for a, b in both:
                join_chains(a, b)
            new = (with_value(a, next(results)) if _differ(a, b) else a for a, b in both)  # type: ignore[arg-type]
            scope.variables[name] = with_leaves(left, new)

    def alike(self, variables: list[Any], arms: list[Block]) -> list[Any]:
        """A variable's values from two arms, as tiles of one type if they can be made so."""
        left, right = map(peeked, variables)
        wanted = tile_type(left, right) or tile_type(right, left)
        are_tiles = isinstance(left, Tile) and isinstance(right, Tile)
        if (
            not wanted
            or _can_select(left, right, arms)
            or (are_tiles and same_structure(left, right))
        ):
            return variables
        tiles: list[Tile] = []
        for side, value in enumerate(map(read_variable, variables)):
            more = self.builder.block((), lambda v=value: tiles.append(as_tile(v, wanted)))  # type: ignore[misc]
            arms[side] = arms[side]._replace(ops=arms[side].ops + more.ops)
        return tiles

    def index_names(self, target: ast.expr, count: int) -> list[str]:
        targets = target.elts if isinstance(target, ast.Tuple) and count > 1 else [target]
        wanted = [t.id if isinstance(t, ast.Name) else "b" for t in targets]
        names: list[str] = []
        for word in (["b"] * count + wanted)[-count:]:
            name = self.builder.index_name(identifier(word))
            while name in names:
                name = self.builder.index_name(name + "_")
            names.append(name)
        return names

    def span(self, name: str, start: Index, stop: Index, needs_symbol: bool) -> Span:
        start, stop = normal_form(start), normal_form(stop)
        if not (needs_symbol or start.is_dynamic or stop.is_dynamic):
            return Span(name, start, stop)
        start, stop = (Index.of(self.trace.size(end)) for end in (start, stop))
        return Span(Symbol(name, start, stop - 1), start, stop)

    def parallel(
        self, node: ast.For, scope: Scope, loop: Parallel, body: Callable[[Any], None]
    ) -> None:
        """Captures one parallel loop. A `Split` becomes a branch inside it."""
        names = self.index_names(node.target, len(loop.spaces))
        spans = [
            self.span(n, s.start, s.stop, False) for n, s in zip(names, loop.spaces, strict=True)
        ]

        def carried(name: str) -> NoReturn:
            raise refusal(
                f"{name} is assigned inside ag.parallel, whose iterations are independent, so it "
                "can be read only later in the same iteration; loop over range or ag.tiles instead"
            )

        scope.variables.update(dict.fromkeys(assigned_names(node), Unavailable(carried)))

        def part() -> None:
            restore = self.checkpoint(scope)
            try:
                pairs = zip(spans, loop.spaces, strict=True)
                elements = [space.element(Index.of(span.name)) for span, space in pairs]
                body(elements[0] if len(elements) == 1 else tuple(elements))
            except Leave as leave:
                raise refusal(f"{leave.keyword} cannot leave ag.parallel") from None
            except Split as split:
                if split.name not in names:
                    raise
                restore()
                self.count_part()
                self.builder.branch(Index.of(split.name).less(split.at), part, part)
            scope.variables = dict(before)

        before, again = dict(scope.variables), self.checkpoint(scope)
        while True:
            try:
                self.builder.loop(spans, (), lambda _: part(), parallel=True, **loop.placement)
                return
            except NeedsSymbol as request:
                if request.name not in names:
                    raise
                again()
                place = names.index(request.name)
                spans[place] = self.span(*spans[place], needs_symbol=True)

    def sequential(
        self, node: ast.For, scope: Scope, space: LoopRange, body: Callable[[Any], None]
    ) -> None:
        """Captures a loop as consecutive parts. A part of one iteration is emitted in line."""
        name = self.index_names(node.target, 1)[0]
        first, stop = self.builder.simplify(space.start), self.builder.simplify(space.stop)
        end, needs_symbol, guesses = stop, False, Guesses()
        while (end - first).bounds(self.builder.ranges)[1] > 0:
            restore = self.checkpoint(scope)
            try:
                if first.is_constant and end == first + 1:
                    body(space.element(first))
                else:
                    span = self.span(name, first, end, needs_symbol)
                    part = LoopPart(self.trace, self.live_out, node, scope, span, guesses)
                    part.capture(lambda index: body(space.element(index)))
                first, end, guesses = end, stop, Guesses()
            except RetryWithGuesses:
                restore()
            except NeedsSymbol as request:
                if request.name != name:
                    raise
                restore()
                needs_symbol = True
            except Split as split:
                if split.name != name:
                    raise
                restore()
                self.count_part()
                for limit in (first, stop):
                    self.trace.decide(limit)
                end, guesses = Index(split.at), Guesses()


def _can_select(left: Any, right: Any, arms: list[Block]) -> bool:
    """Whether both are integers that still mean something after a branch."""
    own = {op.attrs.get("binds") for arm in arms for op in arm.ops}
    both = left, right
    return all(map(is_integer, both)) and own.isdisjoint(symbols_of(map(as_index, both)))


def _differ(a: Leaf, b: Leaf) -> bool:
    return not isinstance(a, Index) and not isinstance(b, Index) and a.value is not b.value
