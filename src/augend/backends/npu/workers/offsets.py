"""Shares a write at a run-time offset among a core's workers."""

from __future__ import annotations

from augend.backends.npu.workers.cache_lines import in_parts, part_shape
from augend.ir import Builder, Op, Window
from augend.ir.expressions import Restrictor
from augend.ir.offsets import Sliding
from augend.targets.record import Fabric

_COPY_CYCLES = 6
"""About what a worker takes for each element."""


def update_in_parts(builder: Builder, fabric: Fabric, update: Op) -> None:
    """Any two parts along the offset's axis might meet, so only the other axes are cut."""
    access, (_, offset, tile) = Sliding.of(update), update.operands
    assert access is not None
    window, extent = access.window, access.windows()[0]
    is_cut = [axis.source != access.axis for axis in window.axes]
    free = tuple(n if cut else 1 for n, cut in zip(window.shape, is_cut, strict=True))
    per_line = fabric.per_line(tile.dtype)
    if extent.strided()[1][0] % per_line:
        per_line = 1  # The offset decides where the lines are.
    across = Window.make(window.base, window.starts, window.axes, free)
    shares = part_shape(across, fabric.workers, per_line, _COPY_CYCLES)
    sizes = tuple(
        n if cut else whole for n, cut, whole in zip(shares, is_cut, window.shape, strict=True)
    )

    def write(part: Window) -> None:
        values = Restrictor(builder).part(tile, part)
        access.part(part).write(builder, offset, values, lane=fabric.vector_lane)

    in_parts(builder, window.shape, sizes, write, workers=fabric.workers)
