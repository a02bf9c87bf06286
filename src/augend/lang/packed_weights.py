"""A block-scaled matrix as the operands of an op."""

from __future__ import annotations

from typing import Any, NamedTuple

from augend.ir import Attrs, OpName
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tensor, Tile
from augend.numerics.block_scaled import BlockScaled


class Weights(NamedTuple):
    """A block-scaled matrix inside a program: its packed parts, and the attributes of its ops."""

    attrs: Attrs
    parts: tuple[Symbolic, ...]

    @staticmethod
    def attributes(matrix: BlockScaled) -> Attrs:
        bits, block, zero, table = matrix.encoding
        attrs: Attrs = {"shape": matrix.shape, "bits": bits, "block": block, "zero": zero}
        if table:
            attrs["table"] = table
        if extras := tuple(matrix.parts)[2:]:
            attrs["extras"] = extras
        return attrs | {"rounds": matrix.rounds}

    @staticmethod
    def of(matrix: BlockScaled) -> Weights:
        parts = (Tensor(current().capture(part)) for part in matrix.parts.values())
        return Weights(Weights.attributes(matrix), tuple(parts))

    def emit(self, name: OpName, first: Symbolic, /, **own: Any) -> Tile:
        operands = (x.read() for x in (first, *self.parts))
        return Tile(current().builder.emit(name, *operands, **{**self.attrs, **own}))
