"""A block-scaled matrix as the operands of an op."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from augend.ir import Attrs, OpName
from augend.lang.trace import current
from augend.lang.values import Symbolic, Tensor, Tile
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.blocks import Encoding
from augend.numerics.integers import ceil_div


class Layout(NamedTuple):
    """All that a program needs to know of a `BlockScaled`, apart from the values of its parts."""

    shape: tuple[int, int]
    padded_shape: tuple[int, int]
    filled: int
    encoding: Encoding
    extras: tuple[str, ...]
    """The names of the parts after the codes and the scales."""
    rounds: bool

    @staticmethod
    def of(w: BlockScaled) -> Layout:
        return Layout(w.shape, w.padded_shape, w.filled, w.encoding, tuple(w.parts)[2:], w.rounds)

    def attributes(self) -> Attrs:
        bits, block, zero, table = self.encoding
        attrs: Attrs = {"shape": self.padded_shape, "bits": bits, "block": block, "zero": zero}
        if table:
            attrs["table"] = table
        if self.extras:
            attrs["extras"] = self.extras
        return attrs | {"rounds": self.rounds}

    def padded(self, x: Any) -> Any:
        """Rows of activations, with a zero for each row that pads one of the matrix's blocks."""
        (rows, depth), gap = x.shape, self.encoding.block - self.filled
        if not gap:
            return x
        count = ceil_div(depth, self.filled)
        x = _widened(x, -depth % self.filled).reshape(rows, count, self.filled)
        return _widened(x, gap).reshape(rows, self.padded_shape[0])


def _widened(x: Symbolic, zeros: int) -> Any:
    """With more zeros on its last axis."""
    if not zeros:
        return x
    builder, widths = current().builder, ((0, 0),) * (x.ndim - 1) + ((0, zeros),)
    return Tile(builder.emit("pad", x.read(), builder.const(0, x.dtype), widths=widths))


class Weights(NamedTuple):
    """A block-scaled matrix inside a program."""

    layout: Layout
    parts: tuple[Symbolic, ...]

    @staticmethod
    def of(matrix: BlockScaled) -> Weights:
        parts = (Tensor(current().capture(part)) for part in matrix.parts.values())
        return Weights(Layout.of(matrix), tuple(parts))

    def emit(self, name: OpName, first: Symbolic, /, **own: Any) -> Tile:
        return block_op(name, first, self.parts, self.layout.attributes(), **own)


def block_op(
    op: OpName, first: Symbolic, parts: Iterable[Symbolic], attrs: Attrs, /, **own: Any
) -> Tile:
    """Emits an op on packed parts. Its `own` attributes take the place of those in `attrs`."""
    operands = (x.read() for x in (first, *parts))
    return Tile(current().builder.emit(op, *operands, **{**attrs, **own}))
