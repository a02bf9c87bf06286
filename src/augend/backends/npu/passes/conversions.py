"""Converts a scratch buffer's elements as they are stored, if every product would do so anew.

A convolution's taps all read one band, whose integers a matrix unit of floats needs as floats.
"""

from __future__ import annotations

from collections.abc import Hashable

from augend.backends.npu.passes.moves import is_on_chip
from augend.ir import Function, Op, Value, Values
from augend.ir.expressions import constant_of, sources, tree, users_of
from augend.ir.ops import is_elementwise
from augend.ir.rewrite import Rewriter


def _steps(load: Op, users: dict[Value, list[Op]]) -> list[Op]:
    """The ops that take a load to a `copy`, which is the last, if each maps single elements and has
    no other operand but numbers. Otherwise there are none."""
    steps, value = [], load.result
    while len(users[value]) == 1:
        (op,) = users[value]
        steps.append(op)
        if op.name == "copy":
            return steps
        others = (x for x in op.operands if x is not value)
        is_plain = all(constant_of(x) is not None and not x.shape for x in others)
        if op.name not in ("cast", "map") or not is_plain or "check" in op.attrs:
            break
        value = op.result
    return []


def _can_convert(store: Op) -> bool:
    """Only a vector op can. A product, a drain and an indirect move each do nothing else."""
    buffer, value = store.operands
    leaves = "load", "view", "const", "index"
    is_plain = all(is_elementwise(op) or op.name in leaves for op in tree(value))
    is_sum = any(map(is_on_chip, (buffer, *sources(value))))
    return is_plain and not is_sum and not store.attrs.get("atomic")


def _key(steps: list[Op]) -> Hashable:
    return tuple((op.name, *op.attrs.items(), *map(constant_of, op.operands)) for op in steps)


class _Convert(Rewriter):
    def __init__(self, function: Function, chains: dict[Value, dict[Op, list[Op]]]) -> None:
        super().__init__(function)
        self.steps = {buffer: next(iter(own.values()))[:-1] for buffer, own in chains.items()}
        self.skipped = {op for own in chains.values() for steps in own.values() for op in steps}

    def rewrite(self, op: Op) -> Values:
        if op in self.skipped:
            return [self.new[next(x for x in op.operands if constant_of(x) is None)]]
        if op.name == "alloc" and op.result in self.steps:
            return self.copy(op, dtype=self.steps[op.result][-1].result.dtype)
        if op.name != "store" or op.operands[0] not in self.steps:
            return self.copy(op)
        builder, (buffer, value) = self.builder, self.mapped(op.operands)
        for step in self.steps[op.operands[0]]:
            numbers = ((constant_of(x), x.dtype) for x in step.operands)
            operands = [value if n is None else builder.const(n, dtype) for n, dtype in numbers]
            value = builder.emit(step.name, *operands, **step.attrs)
        builder.store(buffer, value, **op.attrs)
        return ()


def convert_when_stored(function: Function) -> Function:
    users, chains = users_of(function), dict[Value, dict[Op, list[Op]]]()
    loops = (op for op in function.body.ops if op.blocks)
    for buffer in (op.result for loop in loops for op in loop.walk() if op.name == "alloc"):
        own = {op: _steps(op, users) for op in users[buffer] if op.name == "load"}
        is_alike = len(set(map(_key, own.values()))) == 1 and all(len(x) > 1 for x in own.values())
        if is_alike and all(_can_convert(op) for op in users[buffer] if op not in own):
            chains[buffer] = own
    return _Convert(function, chains).run() if chains else function
