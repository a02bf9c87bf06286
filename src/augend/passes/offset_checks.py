"""Finds the run-time checks on which the offset of a write depends, and their outcomes as data.

An NPU's launch goes on after a failed check, and the plan cannot read its status. So the plan
repeats the test, and skips the write.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from math import prod
from typing import NamedTuple

from augend.analysis.ranges import find_ranges
from augend.ir import Block, Builder, Function, Op, ScalarName, Value, Values, Window
from augend.ir.ops import may_fail
from augend.ir.sizes import symbols_of
from augend.numerics.dtypes import f32, i32


class OffsetChecks(NamedTuple):
    """A write heeds each failed subscript and assertion in its scope, and also these."""

    tested: set[Op]
    """The checks of tiles from which an offset is computed."""
    recorded: set[Op]
    """The ops whose failure may reach an offset through memory or a loop, and so sets a flag."""
    flagged: set[Op]
    """The writes that read the flag."""
    home: Block | None
    """The innermost block that has all those paths. The flag is cleared as it starts."""


def writes_at_offset(op: Op) -> bool:
    return op.name == "store" and op.window.is_dynamic and op.window.size > 0


class _Flow:
    """Which ops feed which."""

    def __init__(self, function: Function) -> None:
        self.around: dict[Op, tuple[tuple[Op | None, Block], ...]] = {}
        """For each op, the blocks that it is in and their owners, from the outermost."""
        self._order: dict[Op, int] = {}
        self._loops: dict[Value, Op] = {}
        self._binds: dict[str, Op] = {}
        self._stores: dict[Value, list[Op]] = defaultdict(list)
        self._enter(((None, function.body),))

    def _enter(self, path: tuple[tuple[Op | None, Block], ...]) -> None:
        for op in path[-1][1].ops:
            self.around[op], self._order[op] = path, len(self._order)
            if op.name == "store":
                self._stores[op.operands[0]].append(op)
            if "binds" in op.attrs:
                self._binds[op.attrs["binds"]] = op
            for block in op.blocks:
                self._loops.update(dict.fromkeys((*block.params, *op.results), op))
                self._enter((*path, (op, block)))

    def _may_precede(self, store: Op, load: Op) -> bool:
        owners = ({owner for owner, _ in self.around[op] if owner} for op in (store, load))
        shared = set.intersection(*owners)
        repeats = any(op.name == "for" and not op.attrs.get("parallel") for op in shared)
        return repeats or self._order[store] < self._order[load]

    def _bound(self, op: Op) -> Iterator[Op]:
        return (self._binds[symbol] for symbol in symbols_of(op.own_indices()))

    def _feeding(self, op: Op) -> Iterator[Op]:
        yield from self._bound(op)
        values = *op.operands, *(value for block in op.blocks for value in block.yields)
        yield from filter(None, (self._loops.get(value, value.op) for value in values))
        if op.name == "load":
            yield from (s for s in self._stores[op.operands[0]] if self._may_precede(s, op))

    def behind(self, write: Op) -> set[tuple[Op, bool]]:
        """The ops that feed its offset, and whether they do so through memory or a loop."""
        found: set[tuple[Op, bool]] = set()
        pending = [(op, False) for op in self._bound(write)]
        while pending:
            op, is_far = pending.pop()
            is_far |= bool(op.blocks) or (op.name == "store" and "binds" not in op.attrs)
            if (op, is_far) not in found:
                found.add((op, is_far))
                pending += ((each, is_far) for each in self._feeding(op))
        return found


def offset_checks(function: Function) -> OffsetChecks:
    flow = _Flow(function)
    behind = {op: flow.behind(op) for op in filter(writes_at_offset, flow.around)}
    fallible = {op for found in behind.values() for op, _ in found if may_fail(op)}
    tested = {op for op in fallible if op.name != "store"}
    if tested:
        tested &= find_ranges(function).unproved.keys()
    # A skipped write leaves stale values, so it counts as a failure too.
    failing = tested | {op for op in fallible if "binds" in op.attrs} | behind.keys()
    recorded, flagged, paths = set[Op](), set[Op](), []
    for write, found in behind.items():
        if far := {op for op, is_far in found if is_far and op in failing}:
            recorded |= far
            flagged.add(write)
            for op in (write, *(op for op, _ in found)):
                is_output = op is not write and op.name == "store" and not op.operands[0].op
                paths.append(flow.around[op][: 1 if is_output else None])
    shared = takewhile(lambda level: len({id(b) for _, b in level}) == 1, zip(*paths, strict=False))
    homes = [level[0][1] for level in shared]
    return OffsetChecks(tested, recorded, flagged, homes[-1] if homes else None)


def has_failed(builder: Builder, op: Op, operands: Values) -> Value:
    """One boolean: whether the check of a `require`, a `cast` or a `map` fails for any element."""

    def apply(fn: ScalarName, x: Value, *rest: Value | float) -> Value:
        tiles = (y if isinstance(y, Value) else builder.const(y, x.dtype) for y in rest)
        return builder.emit("map", x, *tiles, fn=fn)

    x, dtype = operands[0], op.result.dtype
    if op.name == "map":
        # Wrapping changes a result by 2^bits or more, and rounding to f32 by far less.
        fn, floats = op.attrs["fn"], [builder.cast(each, f32) for each in operands]
        wrapped = builder.cast(builder.emit("map", *operands, fn=fn, wrap=True), f32)
        if fn == "shl":
            power = builder.emit("map", builder.const(1, dtype), operands[1], fn=fn, wrap=True)
            fn, floats[1] = "mul", apply("abs", builder.cast(power, f32))
        change = apply("abs", apply("sub", apply(fn, *floats), wrapped))
        is_right = apply("lt", change, 2.0 ** (dtype.bits - 1))
    elif x.dtype.is_float:
        x = apply("rint", builder.cast(x, f32))
        is_low_enough = apply("lt", x, dtype.max + 1)
        is_right = apply("and", apply("eq", apply("max", x, dtype.min), x), is_low_enough)
    else:
        low = max(op.attrs.get("low", dtype.min), x.dtype.min)
        high = min(op.attrs.get("high", dtype.max), x.dtype.max)
        is_right = apply("eq", apply("min", apply("max", x, low), high), x)
    rights = builder.cast(is_right, i32)
    if (size := prod(rights.shape)) > 1:
        row = builder.view(builder.spill(rights), Window.whole((1, size)))
        rights = builder.emit("reduce", row, fn="min", axes=(1,), name="checks", at_once=True)
    return apply("eq", builder.view(rights, Window.whole(())), 0)
