"""Marks constant operands to be rearranged at compile time, where no window can say their view."""

from __future__ import annotations

from augend.ir.builder import Values
from augend.ir.core import Function, Op, Value
from augend.ir.expressions import producer, sources, tree
from augend.ir.rewrite import Rewriter


class _Copy(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.constants = function.constant_values().keys()

    def _is_viewed_constant(self, value: Value) -> bool:
        steps = {op.name for op in tree(producer(value))}
        is_plain = producer(value) is not value and steps <= {"load", "cast"}
        return is_plain and self.constants >= sources(value)

    def _from_a_copy(self, value: Value) -> Value:
        view = value.made_by("view")
        if view is None:
            return self.builder.emit("copy", value)
        return self.builder.view(self._from_a_copy(view.operands[0]), view.window)

    def rewrite(self, op: Op) -> Values:
        if op.name != "mma":
            return self.copy(op)
        operands = self.mapped(op.operands)
        for side in (1, 2):
            if self._is_viewed_constant(operands[side]):
                operands[side] = self._from_a_copy(operands[side])
        return [self.builder.emit("mma", *operands, **op.attrs)]


def copy_viewed_constants(function: Function) -> Function:
    return _Copy(function).run()
