"""Fetches the rows of an off-chip table by their numbers, on a route that can do so."""

from __future__ import annotations

from augend.backends.npu.passes.moves import Mover
from augend.ir import Index, Shape, Type, Value, Window
from augend.ir.expressions import Restrictor
from augend.numerics.dtypes import DType
from augend.numerics.integers import next_power_of_two
from augend.passes.split import in_2d_blocks
from augend.targets.layout import size_in
from augend.targets.record import Target

_SHARES = 4
"""Of the vector memory: two slots each for the rows and for their numbers."""


def block_that_fits(target: Target, dtype: DType, shape: Shape, room: int) -> Shape:
    """The rows and columns of a matrix to move at once, with `room` bytes of the vector memory."""
    memory, (count, width) = target.memory_for("vectors"), shape
    sizes = [min(count, memory.partitions or target.fabric.largest_extent), width]
    while size_in(memory, Type("tile", dtype, (*sizes,))) > room // _SHARES:
        # Fewer rows than there are partitions take no fewer bytes.
        axis = int(bool(memory.partitions) or sizes[0] == 1)
        if sizes[axis] == 1:
            break
        sizes[axis] = next_power_of_two(sizes[axis]) // 2
    return tuple(sizes)


def look_up(mover: Mover, room: int, buffer: Value, value: Value, window: Window) -> None:
    """Stores a `lookup` of two loads off the chip, in blocks that take at most `room` bytes."""
    builder, target = mover.builder, mover.target
    memory = target.memory_for("vectors")
    route = target.fabric.route(target.memory_for("shared"), memory)
    assert route is not None
    sizes = block_that_fits(target, value.dtype, value.shape, room)

    def block(top: Index, height: int, left: Index, columns: int) -> None:
        part = Window.block(value.shape, (top, left), (height, columns))
        lookup = Restrictor(builder).part(value, part).op
        assert lookup is not None
        table, numbers = lookup.operands
        rows = builder.emit("lookup", table, mover.fetched(numbers, memory))
        held = mover.alloc(value.dtype, part.shape, memory)
        builder.store(held, rows, lane=route.lane)
        where = Restrictor.select(value, window, part)
        mover.send(builder.load(held), buffer, Window.whole(part.shape), window=where)

    builder.region("job", lambda: in_2d_blocks(builder, value.shape, sizes, block))
