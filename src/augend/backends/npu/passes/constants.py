"""Moves work on constants to compile time. These passes run before and after `stage_copies`."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import pairwise

from augend.interp import interpret
from augend.ir import Block, Function, Op, Param, Value, Values, Window
from augend.ir.expressions import sources, tree
from augend.ir.rewrite import Rewriter


def _is_plain_cast(op: Op) -> bool:
    return op.name == "cast" and "check" not in op.attrs


class _Copy(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        constants, ops = function.constant_values().keys(), list(function.body.walk())
        writes = Counter(op.operands[0] for op in ops if op.name == "store")
        self.copies: dict[Value, Value] = {}
        self.stores = {
            store
            for alloc, store in pairwise(ops)
            if (alloc.name, store.name) == ("alloc", "store")
            and store.operands[0] is alloc.result
            and writes[alloc.result] == 1
            and store.operands[1].shape == alloc.result.shape
            and store.window == Window.whole(alloc.result.shape)
            and all(op.name == "load" or _is_plain_cast(op) for op in tree(store.operands[1]))
            and constants >= sources(store.operands[1])
        }

    def rewrite(self, op: Op) -> Values:
        if op in self.stores:
            self.copies[op.operands[0]] = self.builder.emit("copy", self.new[op.operands[1]])
            return ()
        if op.name == "load" and op.operands[0] in self.copies:
            return [self.builder.view(self.copies[op.operands[0]], op.window)]
        return self.copy(op)


def copy_rearranged_constants(function: Function) -> Function:
    """Turns each buffer that only rearranges part of a constant into a `copy`, to be hoisted."""
    return _Copy(function).run()


def _with_params(
    function: Function, ops: Block, params: list[Param], new: dict[Value, Value]
) -> Function:
    rewriter = Rewriter(replace(function, params=tuple(params), body=ops))
    rewriter.new.update(new)
    return rewriter.run()


def fold_setup(function: Function) -> Function:
    """Runs the `setup` region now, so that the constants that it packs become weights."""
    ops = function.body.ops
    place = next((place for place, op in enumerate(ops) if op.name == "setup"), None)
    if place is None:
        return function
    taken, prefix = {param.name for param in function.params}, "prepared"
    while any(name.startswith(prefix) for name in taken):
        prefix += "_"
    new = {alloc.result: Value(alloc.result.type) for alloc in ops[:place]}
    made = [Param(f"{prefix}_{n}", "result", value) for n, value in enumerate(new.values())]
    constants = [param for param in function.params if param.is_constant]
    arrays = interpret(_with_params(function, ops[place].blocks[0], constants + made, new))

    values = dict(function.constants)
    values.update(zip((param.name for param in made), arrays, strict=True))
    params = [*function.params, *(param._replace(role="captured") for param in made)]
    params.sort(key=lambda param: (param.role == "result", param.role == "captured"))
    return _with_params(
        replace(function, constants=values), Block((), ops[place + 1 :], ()), params, new
    )
