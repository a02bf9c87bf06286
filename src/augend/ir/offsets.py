"""Accesses at an offset that is known only at run time, as an NPU's plan has them.

`dynamic_slice` and `dynamic_update` name all that the access may touch, its *extent*. So whatever
orders or checks accesses by their windows is right about these too, for every offset.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from augend.ir.builder import Builder
from augend.ir.core import Op, Value
from augend.ir.index import ZERO, Index
from augend.ir.window import REPEAT, Axis, Window
from augend.numerics.dtypes import i32


class Sliding(NamedTuple):
    """A window of `buffer` that an offset from 0 to `last` moves along one `axis` of its base.

    Its steps go forwards.
    """

    buffer: Value
    window: Window
    axis: int
    last: int

    @staticmethod
    def of(op: Op) -> Sliding | None:
        """None unless the op's first operand is loaded as `read` and `write` load it."""
        load = op.operands[0].made_by("load")
        if load is None or load.window.axes[0].step != 1:
            return None
        window, last = load.window.select(op.window), op.window.room(0)
        return window and Sliding(load.operands[0], window, load.window.axes[0].source, last)

    @property
    def nowhere(self) -> int:
        """The offset that skips a write. It is beyond the whole tensor, and not only its axis."""
        return min(prod(self.window.base[: self.axis + 1]), i32.max)

    def at(self, offset: Index) -> Window:
        starts = list(self.window.starts)
        starts[self.axis] += offset
        return self.window._replace(starts=tuple(starts))

    def part(self, block: Window) -> Sliding:
        window = self.window.select(block)
        assert window is not None
        return self._replace(window=window)

    def windows(self) -> tuple[Window, Window]:
        """The extent, with the offset's axis first, and the window within that at offset 0."""
        axes, shape = [Axis(self.axis, 1)], [self.window.reach(self.axis)[1] + 1 + self.last]
        inner = []
        for axis, count in zip(self.window.axes, self.window.shape, strict=True):
            if axis == REPEAT or axis.source == self.axis:
                inner.append(Axis(0, axis.step))
            else:
                inner.append(Axis(len(axes), 1))
                axes.append(axis)
                shape.append(count)
        extent = Window.make(self.window.base, self.window.starts, axes, tuple(shape))
        return extent, Window.make(extent.shape, [ZERO] * len(shape), inner, self.window.shape)

    def read(self, builder: Builder, offset: Value) -> Value:
        extent, inner = self.windows()
        return builder.emit(
            "dynamic_slice", builder.load(self.buffer, extent), offset, window=inner
        )

    def write(self, builder: Builder, offset: Value, tile: Value, **attrs: object) -> None:
        extent, inner = self.windows()
        old = builder.load(self.buffer, extent)
        new = builder.emit("dynamic_update", old, offset, tile, window=inner)
        builder.store(self.buffer, new, extent, **attrs)


def offset_access(store: Op) -> Op | None:
    """The `dynamic_slice` or `dynamic_update` whose result an op stores."""
    is_store = store.name == "store"
    return store.operands[1].made_by("dynamic_slice", "dynamic_update") if is_store else None
