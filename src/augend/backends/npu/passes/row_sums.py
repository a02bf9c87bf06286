"""The row sums of stacked left operands that are all rows of one matrix, as a filter's taps are."""

from __future__ import annotations

from functools import partial, reduce
from math import prod

import numpy as np

from augend.backends.zero_points import Wrapping
from augend.ir import ZERO, Index, Value, Window
from augend.ir.expressions import NeedsCopy, Restrictor
from augend.ir.window import REPEAT, Axis
from augend.numerics.dtypes import DType
from augend.numerics.orders import MOST_WRITTEN_OUT


def stacked_row_sums(wrapping: Wrapping, operand: Value, dtype: DType) -> Value | None:
    """Sums each row of that matrix once, and then adds those sums. None for any other operand."""
    builder, (*stack, rows, terms) = wrapping.builder, operand.shape
    if not 1 < prod(stack) <= MOST_WRITTEN_OUT:
        return None
    try:
        load = Restrictor(builder).part(operand, Window.whole(operand.shape)).made_by("load")
    except NeedsCopy:
        return None
    if load is None or len(load.window.base) != 2 or not load.window.may_overlap:
        return None
    window, (*by_row, by_term) = load.window, load.window.axes
    if by_term != Axis(1, 1) or not all(a == REPEAT or a.source == 0 < a.step for a in by_row):
        return None
    height = window.reach(0)[1] + 1
    matrix = builder.load(
        load.operands[0], Window.block(window.base, window.starts, (height, terms))
    )
    once = wrapping.sums((height, 1), builder.const(0, dtype), "fold", builder.cast(matrix, dtype))
    buffer = builder.emit("alloc", dtype=dtype, shape=(height, 1))
    builder.store(buffer, once)

    def seen(at: tuple[int, ...]) -> Value:
        first = Index(sum(place * axis.step for place, axis in zip(at, by_row, strict=False)))
        return builder.load(
            buffer, Window.make((height, 1), (first, ZERO), (by_row[-1], REPEAT), (rows, 1))
        )

    return reduce(partial(wrapping.apply, "add"), map(seen, np.ndindex(*stack)))
