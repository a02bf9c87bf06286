"""A worker's own moves of its accumulator, whose row i is in registers 2i and 2i + 1."""

from __future__ import annotations

from itertools import product

from augend.backends.npu.packed.code import (
    LANES,
    REGISTERS,
    VECTOR,
    WORD,
    Address,
    Form,
    Instruction,
    Offsets,
    Placement,
    Register,
    Slot,
    access,
    form_of,
    whole_load,
    whole_store,
)
from augend.backends.npu.packed.scheduling import settled, with_masks
from augend.ir import Index, Shape

_SAVED = Slot(0)
ON_STACK = 2
"""The operand of an address in the accumulator's copy on the stack, from the block's corner."""


def move_sums(
    corner: tuple[int, int], shape: Shape, strides: Shape, place: Placement, is_store: bool
) -> list[Instruction]:
    """Moves a block to or from memory, where its rows and columns are `strides` bytes apart."""
    (top, left), (rows, columns), (down, across) = corner, shape, strides
    parts: dict[int, tuple[Form, Address, Offsets]] = {}
    for half in range(left // LANES, (left + columns - 1) // LANES + 1):
        own = [half * LANES + lane - left for lane in range(LANES)]
        first = max(own[0], 0)
        offsets = tuple((n - first) * across if 0 <= n < columns else None for n in own)
        for row in range(rows):
            address = Address(0 if is_store else 1, Index(row * down + first * across))
            form = form_of(place.at(address.offset), offsets, WORD, is_store)
            parts[2 * (top + row) + half] = form, address, offsets

    # Row by row, so that each line is fetched once.
    parts = dict(sorted(parts.items()))

    def moved(number: int, table: Register | None = None) -> Instruction:
        form, address, offsets = parts[number]
        return access(form, Register(number), address, offsets, WORD, table)

    # By erratum 1.29, the first read after a multiply or a load may give old contents.
    code = _settling(0) if is_store else []
    direct = [number for number, (form, _, _) in parts.items() if form.table is None]
    code += [*map(moved, direct), *([] if is_store else _settling(*direct))]
    waiting = [number for number in parts if number not in direct]
    while waiting:
        # All registers may hold sums, so one lends itself to the lanes' offsets.
        table = parts[waiting[0]][0].table
        assert table is not None
        lent = Register(next(n for n in reversed(range(REGISTERS)) if n != waiting[0]))
        now = [n for n in waiting if n != lent.number and parts[n][0].table == table]
        code += [whole_store(lent, _SAVED), whole_load(lent, table), *_settling(lent.number)]
        code += [*(moved(number, lent) for number in now), whole_load(lent, _SAVED)]
        code += _settling(lent.number, *([] if is_store else now))
        waiting = [number for number in waiting if number not in now]
    return with_masks(code)


def move_sums_by_stack(
    shape: Shape, strides: Shape, place: Placement, is_store: bool
) -> list[Instruction]:
    """The same for a block whose corner varies. A register's number cannot be data."""
    (rows, columns), (down, across) = shape, strides
    everything = [(Register(number), Slot(number)) for number in range(REGISTERS)]
    code = [*_settling(0), *(whole_store(*pair) for pair in everything)]
    value, table = Register(0), Register(1)
    for row, first in product(range(rows), range(0, columns, LANES)):
        near = ON_STACK, Placement(WORD, 0, ""), 2 * VECTOR, WORD
        far = int(not is_store), place, down, across
        for writes, (operand, start, pitch, step) in enumerate(
            (near, far) if is_store else (far, near)
        ):
            address = Address(operand, Index(row * pitch + first * step))
            offsets = tuple(n * step if first + n < columns else None for n in range(LANES))
            form = form_of(start.at(address.offset), offsets, WORD, bool(writes))
            code += [whole_load(table, form.table), *_settling(1)] if form.table else []
            code.append(access(form, value, address, offsets, WORD, table if form.table else None))
            code += [] if writes else _settling(0)
    return with_masks(
        [*code, *(whole_load(*pair) for pair in everything), *_settling(*range(REGISTERS))]
    )


def _settling(*numbers: int | None) -> list[Instruction]:
    return [*(settled(Register(n)) for n in numbers), Instruction("nop")] if numbers else []
