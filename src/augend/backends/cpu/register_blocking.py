"""Splits each stored product, epilogue and all, into blocks that fit the registers.

Columns are split first, into panels, and rows last. Staging comes between, so a panel is packed
just before the rows that use it unless something pays for packing it earlier.
"""

from __future__ import annotations

from collections.abc import Callable

from augend.backends.cpu.cycles import register_block
from augend.backends.cpu.epilogues import hold_sums
from augend.backends.instructions import choose
from augend.ir import Builder, Function, Index, Op, Shape, Span, Value, Values, Window
from augend.ir.rewrite import Rewriter, replace_ops
from augend.ir.sizes import is_dynamic, most
from augend.numerics.integers import ceil_div, round_up
from augend.passes.split import in_blocks, product_of, store_part
from augend.targets.record import Instruction, Target

_MOST_ROWS = 16


def _in_even_blocks(
    builder: Builder,
    name: str,
    extent: int,
    limit: int,
    unit: int,
    body: Callable[[Index, int], None],
) -> None:
    """Like `in_blocks`, but the last few give up a `unit` each, so that none is very short."""
    count = ceil_div(extent, limit)
    size = round_up(ceil_div(extent, max(count, 1)), unit)
    if extent % unit or extent % size == 0:
        in_blocks(builder, name, extent, size, body)
        return
    name, long = builder.index_name(name), count - (count * size - extent) // unit
    block = Index.of(name)

    def step(_: Values) -> None:
        builder.branch(
            block.less(long),
            lambda: body(block * size, size),
            lambda: body(block * (size - unit) + long * unit, size - unit),
        )

    builder.loop([Span.of(name, 0, count)], (), step)


def _stores_product(op: Op) -> bool:
    return op.name == "store" and product_of(op.operands[1]) is not None


def _instruction(value: Value, target: Target) -> Instruction:
    product = product_of(value)
    assert product is not None
    return target.instruction(product.attrs["instruction"])


def _whole_then_small(
    builder: Builder,
    name: str,
    extent: int,
    sizes: tuple[int, int],
    body: Callable[[Index, int], None],
) -> None:
    """Cuts a run-time extent into whole blocks of the first size, and the rest into the second."""
    whole, small = sizes
    span, done = Span.of(builder.index_name(name), 0, extent // whole), extent // whole * whole
    builder.loop([span], (), lambda _: body(Index.of(span.name) * whole, whole))
    in_blocks(builder, "rest", extent - done, small, lambda at, count: body(at + done, count))


def split_columns(function: Function, target: Target) -> Function:
    def split(old: Rewriter, op: Op) -> Values:
        if op.name == "mma":
            return old.copy(op, instruction=choose(op, target).instruction.name)
        (buffer, value), (rows, columns) = old.mapped(op.operands), op.window.shape

        def panel(left: Index, count: int) -> None:
            block = Window.block((rows, columns), (0, left), (rows, count))
            store_part(old.builder, op, buffer, value, block)

        instruction = _instruction(value, target)
        _, width = register_block(instruction, target.processor, most(rows))
        if is_dynamic(columns) and most(columns) >= width:
            # A masked panel costs more than a whole one, so the last columns go in narrow ones.
            narrow = max(width // 4, instruction.rows * instruction.columns)
            _whole_then_small(old.builder, "panel", columns, (width, narrow), panel)
        else:
            in_blocks(old.builder, "panel", columns, width, panel)
        return ()

    function = hold_sums(function, target)
    return replace_ops(function, lambda op: op.name == "mma" or _stores_product(op), split)


def _rows_for(shape: Shape, instruction: Instruction) -> int:
    """A narrow block has room for more rows."""
    rows, width = instruction.block
    room = rows * width // round_up(most(shape[1]), instruction.rows * instruction.columns)
    return min(room, _MOST_ROWS) // instruction.rows * instruction.rows


def split_rows(function: Function, target: Target) -> Function:
    def split(old: Rewriter, op: Op) -> Values:
        (buffer, value), (rows, columns) = old.mapped(op.operands), op.window.shape
        instruction = _instruction(value, target)

        def block(top: Index, count: int) -> None:
            part = Window.block((rows, columns), (top, 0), (count, columns))
            store_part(old.builder, op, buffer, value, part)

        limit, usual = _rows_for((rows, columns), instruction), instruction.block[0]
        if not is_dynamic(rows):
            _in_even_blocks(old.builder, "row", rows, limit, instruction.rows, block)
        elif min(limit, most(rows)) >= 2 * usual:
            # Each number of rows that a block may have takes code of its own, so those stay few.
            _whole_then_small(old.builder, "row", rows, (2 * usual, usual), block)
        else:
            in_blocks(old.builder, "row", rows, min(limit, usual), block)
        return ()

    return replace_ops(function, _stores_product, split)
