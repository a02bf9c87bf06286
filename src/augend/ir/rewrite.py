"""The walk that every pass shares: rebuild a function op by op, then drop what is unused."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from augend.ir.attributes import Span
from augend.ir.builder import Builder, Values
from augend.ir.core import Block, Level, Op, Value
from augend.ir.function import Function
from augend.ir.ops import OPS


def _live(ops: list[Op], roots: set[Op]) -> set[Value]:
    needs = {result: op.operands for op in ops for result in op.results}
    for op in (op for op in ops if op.blocks):
        for place, result in enumerate(op.results):
            # A loop-carried value's initial value, parameter, yield and result are live together.
            roles = [group[place] for b in op.blocks for group in (b.params, b.yields) if group]
            needs[result] = (*op.operands[place : place + 1], *roles)
            needs.update({block.params[place]: (result,) for block in op.blocks if block.params})
    live: set[Value] = set()
    pending = [operand for op in roots for operand in op.operands]
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            pending += needs.get(value, ())
    return live


def without_dead_ops(function: Function, keep_accumulators: bool = False) -> Function:
    """Drops unused ops, loop-carried values and constants.

    `keep_accumulators` keeps unused sums, which the use-once check must still see. Values are
    reused, not copied, so the original function must not be used afterwards.
    """

    def matters(op: Op) -> bool:
        if op.name in ("mma", "fold", "drain"):
            return keep_accumulators
        is_empty = op.name == "store" and op.window.size == 0
        return OPS[op.name].kind == "write" and not is_empty

    every = function.body.walk()
    roots = set(filter(matters, every))
    live = _live(every, roots)

    def sweep(block: Block, used: list[bool]) -> Block:
        ops = []
        for op in block.ops:
            if not op.blocks:
                if op in roots or not live.isdisjoint(op.results):
                    ops.append(op)
                continue
            wanted = [result in live for result in op.results]
            blocks = tuple(sweep(inner, wanted) for inner in op.blocks)
            if any(wanted) or any(inner.ops for inner in blocks):
                operands, results = (tuple(compress(v, wanted)) for v in (op.operands, op.results))
                ops.append(Op(op.name, operands, op.attrs, results, op.location, blocks))
        return Block(
            tuple(compress(block.params, used)), tuple(ops), tuple(compress(block.yields, used))
        )

    params = tuple(p for p in function.params if p.role != "captured" or p.value in live)
    names = {param.name for param in params if param.is_constant}
    constants = {name: values for name, values in function.constants.items() if name in names}
    return replace(function, params=params, body=sweep(function.body, []), constants=constants)


class Rewriter:
    """Copies a function. A pass overrides `rewrite` for the ops that it changes.

    Types are inferred afresh, so a changed type flows through loops and branches by itself.
    """

    def __init__(self, function: Function, level: Level | None = None) -> None:
        self.function = function
        self.builder = Builder(function.name, level or function.level)
        self.new: dict[Value, Value] = {param.value: param.value for param in function.params}

    def run(self, keep_accumulators: bool = False) -> Function:
        self.block(self.function.body, ())
        body = Block((), tuple(self.builder.ops), ())
        function = replace(self.function, level=self.builder.level, body=body)
        return without_dead_ops(function, keep_accumulators)

    def block(self, block: Block, arguments: Values) -> Values:
        self.new.update(zip(block.params, arguments, strict=True))
        for op in block.ops:
            self.builder.location = op.location
            results = self.rewrite(op)
            if results is not None:
                for old, new in zip(op.results, results, strict=True):
                    self.new[old] = new
        return self.mapped(block.yields)

    def mapped(self, values: Iterable[Value]) -> list[Value]:
        return list(map(self.new.__getitem__, values))

    def rewrite(self, op: Op) -> Values | None:
        """Emits what replaces `op` and returns its results, or None if they have no counterpart."""
        return self.copy(op)

    def in_order(self, loop: Op, spans: Sequence[Span]) -> Values:
        """Emits a parallel loop's body inside sequential loops over `spans`."""
        if not spans:
            return self.block(loop.blocks[0], ())
        return self.builder.loop(spans[:1], (), lambda _: self.in_order(loop, spans[1:]))

    def copy(self, op: Op, **changes: Any) -> Values:
        if not changes and not op.blocks:
            return self.builder.repeat(op, self.mapped(op.operands)).results
        builder, attrs = self.builder, {**op.attrs, **changes}
        match op.name:
            case "for":
                spans, inits = attrs.pop("spans"), self.mapped(op.operands)
                return builder.loop(spans, inits, lambda v: self.block(op.blocks[0], v), **attrs)
            case "if":
                then, other = op.blocks
                return builder.branch(
                    attrs["condition"], lambda: self.block(then, ()), lambda: self.block(other, ())
                )
            case _ if op.blocks:
                builder.region(op.name, lambda: self.block(op.blocks[0], ()))
                return ()
        return builder.append(op.name, *self.mapped(op.operands), **attrs).results


def replace_ops(
    function: Function,
    is_chosen: Callable[[Op], object],
    rule: Callable[[Rewriter, Op], Values],
    keep_accumulators: bool = False,
) -> Function:
    """A pass that has `rule` rewrite the chosen ops. With none, it returns the same function."""
    chosen = set(filter(is_chosen, function.body.walk()))

    class Replacing(Rewriter):
        def rewrite(self, op: Op) -> Values:
            return rule(self, op) if op in chosen else self.copy(op)

    return Replacing(function).run(keep_accumulators) if chosen else function


def stored_buffers(op: Op) -> set[Value]:
    """The buffers that an op, or any op inside it, writes."""
    return {inner.operands[0] for inner in op.walk() if inner.name == "store"}
