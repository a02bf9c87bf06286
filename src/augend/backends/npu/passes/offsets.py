"""Copies a window at a run-time offset through the vector memory, whose moves can take one."""

from __future__ import annotations

from functools import partial

from augend.backends.npu.passes.lookups import block_that_fits
from augend.backends.npu.passes.moves import Mover, is_on_chip, memory_of
from augend.backends.npu.passes.products import Compute
from augend.backends.npu.passes.vectors import unit_of
from augend.ir import ZERO, Index, Value, Window
from augend.ir.expressions import Restrictor
from augend.ir.offsets import Sliding
from augend.ir.window import REPEAT, Axis
from augend.numerics.dtypes import i32
from augend.passes.split import in_2d_blocks, in_blocks


def _matrix_axes(window: Window) -> tuple[int | None, int | None]:
    """The axes of a move's rows and columns. Columns are dense, and rows do not overlap."""
    shape, strides = window.shape, window.strided()[1]
    long = [axis for axis, n in enumerate(shape) if n > 1]
    across = next((axis for axis in long if strides[axis] == 1), None)
    width = 1 if across is None else shape[across]
    apart = (axis for axis in long if axis != across and strides[axis] >= width)
    return max(apart, key=shape.__getitem__, default=None), across


def is_one_move(value: Value) -> bool:
    """Whether it is a `dynamic_slice` of dense rows, which can go straight to a resident buffer."""
    access = Sliding.of(op) if (op := value.made_by("dynamic_slice")) else None
    if access is None or len(value.shape) > 2:
        return False
    *outer, across = 0, *access.window.strided()[1]
    return across == 1 and all(down >= value.shape[-1] for down in outer[1:] if down)


def copy_at_offset(
    mover: Mover, room: int, compute: Compute, buffer: Value, value: Value, window: Window
) -> None:
    """Stores a `dynamic_slice` or a `dynamic_update`, in blocks that take at most `room` bytes."""
    builder, target, op = mover.builder, mover.target, value.op
    assert op is not None
    memory, is_read = target.memory_for("vectors"), op.name == "dynamic_slice"
    ends = target.memory_for("shared"), memory
    access, route = Sliding.of(op), target.fabric.route(*ends if is_read else ends[::-1])
    assert access is not None
    assert route is not None
    shape, axes = op.window.shape, _matrix_axes(access.window)
    extents = tuple(1 if axis is None else shape[axis] for axis in axes)
    outer = [axis for axis, n in enumerate(shape) if n > 1 and axis not in axes]
    sizes = block_that_fits(target, buffer.dtype, extents, room)
    is_resident, unit = is_on_chip(buffer), unit_of(buffer)
    if is_resident:
        route = target.fabric.route(ends[0], memory_of(target, buffer)) or route
        sizes = target.fabric.largest_extent, extents[1]
    compute(number := mover.alloc(i32, (1, 1), memory, unit), op.operands[1])

    def block(at: list[Index], top: Index, rows: int, left: Index, columns: int) -> None:
        starts = dict(zip((*outer, *axes), (*at, top, left), strict=True))
        steps = [REPEAT if axis is None else Axis(axis, 1) for axis in axes]
        corner = [starts.get(axis, ZERO) for axis in range(len(shape))]
        part, offset = Window.make(shape, corner, steps, (rows, columns)), builder.load(number)
        if is_resident:
            where = Restrictor.select(buffer, window, part)
            builder.store(
                buffer, access.part(part).read(builder, offset), where, lane=route.lane, unit=unit
            )
        elif is_read:
            held = mover.alloc(buffer.dtype, part.shape, memory)
            builder.store(held, access.part(part).read(builder, offset), lane=route.lane)
            where = Restrictor.select(buffer, window, part)
            mover.send(builder.load(held), buffer, Window.whole(part.shape), window=where)
        else:
            tile = mover.fetched(Restrictor(builder).part(op.operands[2], part), memory)
            access.part(part).write(builder, offset, tile, lane=route.lane)

    def nest(at: list[Index]) -> None:
        if len(at) == len(outer):
            in_2d_blocks(builder, extents, sizes, partial(block, at))
        else:
            in_blocks(builder, "at", shape[outer[len(at)]], 1, lambda n, _: nest([*at, n]))

    builder.region("job", lambda: nest([]))
