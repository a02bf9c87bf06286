"""How the arrays that a tile is computed from lie in memory."""

from __future__ import annotations

from augend.ir import Op, Shape, Value, Window
from augend.ir.expressions import tree
from augend.ir.ops import takes_epilogue
from augend.ir.sizes import typical


def strides_of(value: Value) -> Shape | None:
    """Those of the first array of the same extent that a tile is computed from."""
    found: dict[Value, Shape | None] = {}

    def is_row_major(op: Op) -> bool:
        return takes_epilogue(op) or "dense" in op.attrs

    def through(op: Op) -> Shape | None:
        if op.name == "load":
            return op.window.strided()[1]
        if is_row_major(op):
            return Window.whole(op.result.shape).strided()[1]
        if op.name == "view":
            known = found[op.operands[0]] if op.window.base == op.operands[0].shape else None
            return op.window.strided(known)[1]
        alike = (
            v
            for v in op.operands
            if v.shape == op.result.shape or op.name in ("reduce", "pad", "concat")
        )
        return next(filter(None, map(found.get, alike)), None)

    for op in tree(value, stop=is_row_major):
        strides = None if op.blocks else through(op)
        is_full = strides and all(
            s or n == 1 for s, n in zip(strides, op.result.shape, strict=True)
        )
        found.update(dict.fromkeys(op.results, strides if is_full else None))
    return found.get(value)


def is_scattered(value: Value) -> bool:
    """Whether the elements along the last axis lie apart."""
    return typical((strides_of(value) or (1,))[-1]) > 1
