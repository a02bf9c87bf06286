"""Fetches the source of a transposing copy in longer runs than one core has room for.

An image with its channels first is turned one line at a time. The next line of each channel follows
in memory, so a column's memory takes several at once, and the bus starts fewer runs.
"""

from __future__ import annotations

from collections.abc import Callable

from augend.backends.npu.passes.moves import Mover, is_on_chip
from augend.ir import Index, Value, Window
from augend.ir.expressions import Restrictor
from augend.numerics.integers import ceil_div
from augend.passes.split import in_blocks
from augend.targets.paths import off_chip_bus

_LONG_ENOUGH = 4
"""A run of so many times the bytes that it costs to start one."""


def in_long_runs(
    mover: Mover, room: int, value: Value, window: Window, store: Callable[[Value, Window], None]
) -> bool:
    """Calls `store` for each part of `value`, which then lies in at most `room` bytes of the
    column's memory, and its part of `window`. False if that would gain nothing."""
    load, shape, builder = value.made_by("load"), window.shape, mover.builder
    if (
        not (load and mover.inward("vectors")[0].per_column)
        or is_on_chip(load.operands[0])
        or value.shape != shape
    ):
        return False
    reads, writes = (
        {stride: axis for axis, stride in enumerate(x.strided()[1]) if shape[axis] > 1}
        for x in (load.window, window)
    )
    along, across = reads.get(1), writes.get(1)
    if (
        along is None
        or across is None
        or (lines := reads.get(shape[along], along)) in (along, across)
    ):
        return False
    run, word = shape[along] * value.dtype.itemsize, mover.target.fabric.word_bytes
    most = min((room // shape[across] - 2 * word) // run, shape[lines])
    if along == across or most < 2 or run >= _LONG_ENOUGH * off_chip_bus(mover.target).run_bytes:
        return False
    sizes = dict.fromkeys(range(len(shape)), 1) | {along: shape[along], across: shape[across]}
    sizes[lines] = ceil_div(shape[lines], ceil_div(shape[lines], most))

    def nest(starts: list[Index], counts: list[int]) -> None:
        if (axis := len(starts)) < len(shape):
            in_blocks(
                builder,
                "lines",
                shape[axis],
                sizes[axis],
                lambda at, count: nest([*starts, at], [*counts, count]),
            )
            return
        part = Window.block(shape, starts, tuple(counts))
        staged = mover.fetched(Restrictor(builder).part(value, part), mover.inward("vectors")[0])
        store(staged, Restrictor.select(value, window, part))

    nest([], [])
    return True
