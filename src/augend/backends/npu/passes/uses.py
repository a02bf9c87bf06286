"""How the stores of a stage use its buffers, and which of those uses on-chip memory can serve."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from augend.backends.npu.block_model import SIDES
from augend.backends.npu.passes.moves import is_on_chip, memory_of, slice_of
from augend.backends.npu.passes.offsets import is_one_move
from augend.ir import Builder, Index, Op, Value, Window
from augend.ir.expressions import NeedsCopy, Restrictor, sources, tree
from augend.ir.ops import is_elementwise
from augend.ir.window import REPEAT
from augend.numerics.dtypes import i32
from augend.passes.split import product_of
from augend.targets.descriptors import End
from augend.targets.partitions import is_aligned, is_flipped, lie_of
from augend.targets.record import Target
from augend.targets.vector_ops import entries_for, rough_steps

FEW_PARTITIONS = "as it lies, it would use few of the partitions"
_VECTOR_OPS = ("load", "const", "index", "acc", "fold", "drain", "gather", "guard")
_ROW = Index.of("the row")
_WORTH_SPREADING = 4096
"""So many steps on the elements of one partition take as long as a trip off the chip."""


class Use(NamedTuple):
    """`role` is "write" or "read" for a vector op, a side of a product, or else "other"."""

    store: Op
    buffer: Value
    window: Window
    role: str


def _part(store: Op, window: Window) -> Value:
    value, builder = store.operands[1], Builder("", "tile")
    builder.ranges = defaultdict(lambda: (i32.min, i32.max))
    spread = Window.whole(value.shape).broadcast(window.base)
    return Restrictor(builder).part(value, Restrictor.select(value, spread, window))


def _loads(*values: Value) -> list[Op]:
    return [op for op in tree(*values) if op.name == "load"]


def uses_in(store: Op) -> Iterator[Use]:
    """A vector op's loads have the shape of its store, unless they are the terms of a fold."""
    buffer, value = store.operands
    ops, roles, role = tree(value), dict[Op, str](), "read"
    if mma := product_of(value):
        for side, operand in zip(SIDES, mma.operands[1:], strict=False):
            roles |= dict.fromkeys(_loads(operand), side)
        role = "other"
    elif is_one_move(value):
        roles = dict.fromkeys(_loads(value), "other")
    elif store.attrs.get("atomic") or not all(
        is_elementwise(op) or op.name in _VECTOR_OPS for op in ops
    ):
        role = "other"
    else:
        ops = tree(_part(store, Window.whole(store.window.shape)))
    for gather in (op for op in ops if op.name == "gather"):
        roles |= dict.fromkeys(_loads(gather.operands[0]), "other")
    yield Use(store, buffer, store.window, "write" if role == "read" else role)
    for op in (op for op in ops if op.name == "load"):
        yield Use(store, op.operands[0], op.window, roles.get(op, role))


def is_a_fetch(store: Op) -> bool:
    """Whether a store only copies a tile from off the chip."""
    load = store.operands[1].made_by("load")
    is_whole = load and load.window.shape == store.window.shape and not load.window.repeats
    return bool(load and is_whole and not is_on_chip(load.operands[0]))


def keeps_rows(use: Use) -> bool:
    """Whether each row of the store uses only that row of a matrix of the buffer."""
    store, buffer, shape = use.store, use.buffer, use.store.window.shape
    if len(shape) != 2 or buffer.shape[-2:-1] != shape[:1]:
        return False
    row = slice_of(shape, 0, _ROW, 1)
    try:
        windows = [op.window for op in _loads(_part(store, row)) if op.operands[0] is buffer]
        if store.operands[0] is buffer:
            windows.append(Restrictor.select(buffer, store.window, row))
    except NeedsCopy:
        return False
    axis = len(buffer.shape) - 2
    return all(
        (w.base, w.reach(axis)) == (buffer.shape, (0, 0)) and w.starts[axis] == _ROW
        for w in windows
    )


def _as_matrix(use: Use) -> Window:
    """The part of the window that one instruction takes: the store's last two long axes."""
    window, shape = use.window, use.store.window.shape
    if len(shape) == 2:
        return window
    window = window.broadcast(shape)
    long = [(axis, n) for axis, n in zip(window.axes, shape, strict=True) if n > 1]
    axes, extents = zip(*[(REPEAT, 1), (REPEAT, 1), *long][-2:], strict=True)
    return window._replace(axes=axes, shape=extents)


def _is_whole_rows(use: Use) -> bool:
    window, width = _as_matrix(use), (1, *use.buffer.shape)[-1]
    offset, (down, across) = window.strided()
    is_dense = across == int(width > 1) and window.distinct_shape[1] == width
    return is_dense and down in (0, width) and offset.is_multiple_of(width)


def _fills_partitions(store: Op, target: Target) -> bool:
    """Whether a store, as it lies, uses about as many partitions as a move could give it."""
    shape, size = store.window.shape, store.window.size
    long = [n for n in shape if n > 1]
    if len(long) == 1:
        ops = filter(is_elementwise, tree(store.operands[1]))
        steps = sum(1 if entries_for(op, target.fabric) else 4 * rough_steps(op) for op in ops)
        return size * max(steps, 1) <= _WORTH_SPREADING or (len(shape) == 2 and shape[0] > 1)
    partitions = target.memory_for("vectors").partitions
    return len(long) < 3 or 2 * long[-2] > min(prod(long[:-1]), partitions)


def _partitioned_obstacle(use: Use, target: Target) -> str | None:
    buffer, window, memory = use.buffer, use.window, target.memory_for("vectors")
    if use.role in SIDES:
        is_block = window.base == buffer.shape and len(buffer.shape) >= 2
        if is_block and window == Window.block(buffer.shape, window.starts, window.shape):
            terms, across = window.starts[-2:][:: -1 if use.role == "left" else 1]
            if terms.is_multiple_of(memory.partitions) and not across.is_dynamic:
                return None
        return "a product reads it across its partitions"
    window = _as_matrix(use)
    lie = lie_of(End(memory, buffer.type, window), window.shape)
    if lie != "aligned" and (lie, use.role) != ("row", "read"):
        return "its elements are used in other partitions"
    # A store that drains sums has to take them as they lie.
    if not any(_on_chip(use.store)) and not _fills_partitions(use.store, target):
        return FEW_PARTITIONS
    return None


def is_a_left_block(use: Use, target: Target) -> bool:
    """Whether the window can be written where a left operand lies, with its rows in columns."""
    end = End(target.memory_for("left"), use.buffer.type, _as_matrix(use))
    return is_aligned(end) and is_flipped(end)


def obstacle(use: Use, target: Target) -> str | None:
    """Why a use needs its buffer off the chip, in the report's words."""
    fabric, memory = target.fabric, target.memory_for("vectors")
    if use.role == "other":
        return (
            "it is a table, a bias, an offset, or the target of an indirect move or an atomic add"
        )
    if use.role in SIDES:
        if not fabric.reaches(target.memory_for(use.role)):
            return f"no route leads from {memory.name} to the matrix unit"
    elif not all(fabric.reaches(memory_of(target, x)) for x in _on_chip(use.store)):
        return f"the matrix unit's sums reach {memory.name} only from off the chip"
    if memory.partitions:
        return _partitioned_obstacle(use, target)
    if fabric.is_programmable:
        window = use.window if use.role in SIDES else _as_matrix(use)
        is_column = window.distinct_shape[-1] == 1
        return None if is_column or window.strided()[1][-1] == 1 else "it is used with a stride"
    if (1, *use.buffer.shape)[-1] * 4 > fabric.routine_bytes > 0:
        return "its rows are longer than one instruction takes"
    return None if _is_whole_rows(use) else "it is used in other parts than whole rows"


def _on_chip(store: Op) -> Iterator[Value]:
    return filter(is_on_chip, (store.operands[0], *sources(store.operands[1])))
