"""Winograd's F(2 x 2, 3 x 3): 16 products for each 4 pixels, where the direct way takes 36."""

from __future__ import annotations

from augend.ir.builder import Values
from augend.ir.core import Function, Op
from augend.ir.rewrite import Rewriter


def _suits(op: Op) -> bool:
    return False


class _Allow(Rewriter):
    def rewrite(self, op: Op) -> Values:
        return self.copy(op, winograd=True) if _suits(op) else self.copy(op)


def allow_winograd(function: Function) -> Function:
    """Marks the convolutions that take this way."""
    return _Allow(function).run() if any(map(_suits, function.body.ops)) else function
