"""Cuts loops and stores into blocks, for the passes of every back end."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Unpack

from augend.ir import ZERO, Attrs, Builder, Index, Op, Shape, Span, Value, Values, Window
from augend.ir.expressions import Restrictor, tree
from augend.ir.index import Symbol
from augend.ir.sizes import is_dynamic, most, size_of, smaller
from augend.numerics.dtypes import DType
from augend.numerics.integers import ceil_div, round_up


def dynamic_blocks(name: str, extent: int, size: int) -> tuple[Span, Index, int]:
    """A loop over blocks, and the start and the size of each. The last may be short."""
    stop = Index.of(ceil_div(extent, size))
    span = Span(Symbol(name, ZERO, stop - 1), ZERO, stop)
    start = Index.of(span.name) * size
    return span, start, smaller(size, extent - size_of(start))


def in_blocks(
    builder: Builder,
    name: str,
    extent: int,
    size: int,
    body: Callable[[Index, int], None],
    **attrs: object,
) -> None:
    """One loop that calls `body(start, count)`; a short last block has its own branch."""
    name = builder.index_name(name)
    if is_dynamic(extent):
        if most(extent) <= size:
            body(ZERO, extent)
        else:
            span, start, count = dynamic_blocks(name, extent, size)
            builder.loop([span], (), lambda _: body(start, count), **attrs)
        return
    start = Index.of(name) * size

    def step(_: Values) -> None:
        is_whole = Index.of(name).less(extent // size)
        builder.branch(is_whole, lambda: body(start, size), lambda: body(start, extent % size))

    builder.loop([Span.of(name, 0, ceil_div(extent, size))], (), step, **attrs)


def store_part(builder: Builder, store: Op, buffer: Value, value: Value, part: Window) -> None:
    """Emits `store` restricted to the block `part`, with only the computation that it needs."""
    spread = Window.whole(value.shape).broadcast(part.base)
    tile = Restrictor(builder).part(value, Restrictor.select(value, spread, part))
    where = Restrictor.select(value, store.window, part)
    builder.store(buffer, tile, **(store.attrs | {"window": where}))


def stripe(
    builder: Builder,
    store: Op,
    buffer: Value,
    value: Value,
    count: int,
    cores: int,
    unit: int = 1,
) -> bool:
    """Cuts a store into about `count` parts, in a loop over cores. False if it cannot be cut."""
    shape, names = store.window.shape, {part.name for part in tree(value)}
    axes = [axis for axis, n in enumerate(shape[:1] if "mma" in names else shape) if n > 1]
    if buffer.type.layout or not axes or "dynamic_update" in names:
        return False
    axis = next((a for a in axes if shape[a] >= count), max(axes, key=shape.__getitem__))
    size = round_up(ceil_div(shape[axis], count), unit)

    def part(start: Index, extent: int) -> None:
        starts = [start if a == axis else 0 for a in range(len(shape))]
        block = Window.block(shape, starts, (*shape[:axis], extent, *shape[axis + 1 :]))
        store_part(builder, store, buffer, value, block)

    cores = min(cores, ceil_div(shape[axis], size))
    in_blocks(builder, "stripe", shape[axis], size, part, parallel=True, cores=cores)
    return True


def in_2d_blocks(
    builder: Builder, shape: Shape, sizes: Shape, body: Callable[[Index, int, Index, int], None]
) -> None:
    """Two nested loops that call `body(top, rows, left, columns)` for each block of a matrix."""

    def strip(top: Index, rows: int) -> None:
        in_blocks(builder, "column", shape[1], sizes[1], partial(body, top, rows))

    in_blocks(builder, "row", shape[0], sizes[0], strip)


def emit_product(
    builder: Builder, init: Value, dtype: DType, operands: Values, /, **attrs: Unpack[Attrs]
) -> Value:
    """`init` plus one matrix product, in a sum of `dtype` that wraps if it is an integer."""
    shape = operands[0].shape[-2], operands[1].shape[-1]
    total = builder.emit("acc", init, dtype=dtype, shape=shape)
    total = builder.emit("mma", total, *operands, **attrs)
    return builder.emit("drain", total, wrap=dtype.is_integer)


def product_of(value: Value) -> Op | None:
    """The `mma` that a tile is computed from, if there is one."""
    return next((part for part in tree(value) if part.name == "mma"), None)
