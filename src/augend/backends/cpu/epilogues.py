"""Takes an epilogue out of the register blocks where it is quicker on longer rows or columns.

The sums then wait in a buffer, from which an elementwise store takes them.
"""

from __future__ import annotations

from augend.backends.cpu.codegen.elementwise import SIDE_BY_SIDE, is_routine
from augend.backends.instructions import choose
from augend.ir import Function, Index, Op, Values, Window
from augend.ir.expressions import tree
from augend.ir.rewrite import Rewriter, replace_ops
from augend.ir.sizes import is_dynamic, most, typical
from augend.ir.window import is_long
from augend.passes.split import in_blocks, product_of, store_part
from augend.targets.record import Target

_STRIP_WIDTHS = 4, 2, 1
"""As multiples of the columns that go side by side."""


def _product(op: Op) -> Op | None:
    """The `mma` of a store that has several rows."""
    product = product_of(op.operands[1]) if op.name == "store" else None
    return product if product and op.window.size and is_long(op.window.shape[0]) else None


def _is_scattered(store: Op) -> bool:
    """Whether its rows would be stored element by element. Held sums can be transposed."""
    return store.window.strided()[1][-1] not in (0, 1)


def _strip_width(store: Op, target: Target) -> int | None:
    """How many columns to hold at a time, for a routine such as `erf`.

    A narrow register block has too few vectors in a row to hide its latency.
    """
    product = _product(store)
    if product is None or _is_scattered(store):
        return None
    if not any(map(is_routine, tree(store.operands[1], stop=lambda op: op.name == "drain"))):
        return None
    (rows, columns), instruction = store.window.shape, choose(product, target).instruction
    together = SIDE_BY_SIDE * instruction.rows * instruction.columns
    if instruction.block[1] >= together or typical(columns) < together:
        return None
    room = target.processor.l2_bytes // (4 * most(rows) * product.result.dtype.itemsize)
    widths = (together * count for count in _STRIP_WIDTHS if together * count <= room)
    return next((n for n in widths if not is_dynamic(columns) or most(columns) <= n), None)


def hold_sums(function: Function, target: Target) -> Function:
    def in_strips(old: Rewriter, store: Op) -> Values:
        (buffer, value), (rows, columns) = old.mapped(store.operands), store.window.shape

        def strip(left: Index, count: int) -> None:
            block = Window.block((rows, columns), (0, left), (rows, count))
            store_part(old.builder, store, buffer, value, block)

        in_blocks(old.builder, "strip", columns, _strip_width(store, target) or columns, strip)
        return ()

    function = replace_ops(function, lambda op: bool(_strip_width(op, target)), in_strips)
    held = {
        part
        for op in filter(_product, function.body.walk())
        if _is_scattered(op) or _strip_width(op, target)
        for part in tree(op.operands[1])
        if part.name == "drain"
    }
    return replace_ops(
        function, held.__contains__, lambda old, op: [old.builder.spill(*old.copy(op))]
    )
