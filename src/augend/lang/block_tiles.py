"""Block-scaled weights as an array of f32, of which a kernel unpacks just the tiles it reads."""

from __future__ import annotations

from math import lcm
from typing import NamedTuple

from augend.ir import ZERO, Index, Value, Window
from augend.ir.index import combine
from augend.ir.sizes import most
from augend.lang.block_scaled import by_column, weights
from augend.lang.trace import current, refusal
from augend.lang.values import Symbolic, Tensor, Tile
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.blocks import GROUP, PANEL
from augend.numerics.dtypes import f32
from augend.numerics.integers import ceil_div


class _Cover(NamedTuple):
    """Whole units of an axis that hold a window, and where among them it starts."""

    first: Index
    units: int
    start: Index


def _cover(window: Window, axis: int, unit: int) -> _Cover:
    builder, total = current().builder, ceil_div(window.base[axis], unit)
    moves = zip(window.axes, window.shape, strict=True)
    reach = [step * (n - 1) for (source, step), n in moves if source == axis]
    back = sum(-each for each in reach if most(each) <= 0)
    length = 1 + sum(max(most(each), most(-each)) for each in reach)
    low = window.starts[axis] - back
    first, offset = builder.simplify(low // unit), builder.simplify(low % unit)
    count = min(ceil_div(offset.bounds(builder.ranges)[1] + length, unit), total)
    if first.bounds(builder.ranges)[1] + count > total:
        first = builder.simplify(combine("min", first, Index(total - count)))
        # The limits change nothing, but show that the window is inside.
        last = Index.of(count * unit - 1 - sum(reach) - 2 * back)
        offset = combine("min", combine("max", low - first * unit, ZERO), last)
    return _Cover(first, count, builder.simplify(offset + back))


class Unpacked(Symbolic):
    """A window of a matrix. Subscripts are views, which are unpacked when they are used."""

    def __init__(self, matrix: BlockScaled, window: Window | None = None) -> None:
        self.trace, self.matrix = current(), matrix
        if self.trace.builder.level == "graph":
            raise refusal(
                "block-scaled weights can only be the second operand of a product; for any other "
                "use, take w.dequantized()"
            )
        self.window = window or Window.whole(matrix.shape)
        self.shape, self.dtype = self.window.shape, f32

    def view(self, window: Window) -> Symbolic:
        selected = self.window.select(window)
        if selected is None or selected.base != self.matrix.shape:
            return Tile(self.read()).view(window)
        return Unpacked(self.matrix, selected)

    def read(self) -> Value:
        trace, matrix, window = self._current(), self.matrix, self.window
        if not most(window.size):
            return trace.builder.const(0, f32, self.shape)
        block, filled = matrix.encoding.block, matrix.filled
        unit = lcm(matrix.span, GROUP) // block * filled
        rows, panels = _cover(window, 0, unit), _cover(window, 1, PANEL)
        total, parts = ceil_div(matrix.shape[0], unit), {}
        for name, part in matrix.parts.items():
            each, inner = part.shape[1] // total, part.shape[2:]
            starts = panels.first, rows.first * each, *[0] * len(inner)
            held = Window.block(part.shape, starts, (panels.units, rows.units * each, *inner))
            parts[name] = by_column(Tensor(trace.capture(part), held), panels.units * PANEL)
        columns = weights(matrix.encoding, parts)
        if filled < block:
            count = columns.shape[0]
            columns = columns.reshape(count, -1, block)[:, :, :filled].reshape(count, -1)
        tile: Tile = columns.T
        return tile.view(window._replace(base=tile.shape, starts=(rows.start, panels.start))).read()
