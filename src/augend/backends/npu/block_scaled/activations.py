"""The stage that rounds activations to 8 bits for each block, before a product."""

from __future__ import annotations

from typing import Any

from augend.backends.npu.block_scaled.weights import held
from augend.ir import ZERO, Window
from augend.ir.window import Axis
from augend.kernels.interface import Call
from augend.lang import kernels as ag
from augend.lang.block_scaled import round_blocks
from augend.lang.sums import unfilled
from augend.lang.values import Symbolic, Tensor
from augend.numerics.blocks import LARGEST_ACTIVATION
from augend.numerics.dtypes import DType, f32, i8, i32
from augend.numerics.integers import ceil_div
from augend.targets.record import Target
from augend.targets.vector_ops import listing

_AT_ONCE, _AT_ONCE_IN_A_SMALL_CORE = 1 << 14, 1 << 11


def _rounded(lines: Any, target: Target) -> tuple[Any, Any]:
    """Each row is a block. A chip without a division would take a hundred steps for one."""
    if ("reciprocal", f32) not in listing(target.fabric):
        values, scales, _ = round_blocks(lines, lines.shape[1])
        return values, scales
    limit = float(LARGEST_ACTIVATION)
    scales = held(ag.max(abs(lines), axis=1, keepdims=True) * (1 / limit))
    steps = ag.maximum(lines * held(1 / scales), -limit)
    return ag.cast(steps, i8, saturate=True), scales


@ag.kernel
def _by_lines(x: ag.Tensor, lines: int, target: Target, store: Any) -> None:
    for i in ag.parallel(ag.tiles(len(x), lines)):
        store(i, *_rounded(x[i], target))


def _each_block(call: Call, target: Target, x: Symbolic, block: int, store: Any) -> None:
    """Calls `store` with a slice of the blocks, their values and their scales."""
    count, fabric = x.size // block, target.fabric
    fewest = target.memory_for("vectors").partitions or 16
    most = (_AT_ONCE_IN_A_SMALL_CORE if fabric.has_one_processor else _AT_ONCE) // block
    lines = max(min(ceil_div(count, fabric.cores * fewest) * fewest, most), 1)
    stored = x if isinstance(x, Tensor) else held(x)
    call(_by_lines, stored.reshape(count, block), lines, target, store)


def as_floats(call: Call, target: Target, x: Symbolic, block: int, dtype: DType) -> Any:
    """The rounded values times their scales."""
    result = unfilled((x.size // block, block), dtype)

    def store(i: slice, values: Any, scales: Any) -> None:
        result[i] = ag.cast(ag.cast(values, f32) * scales, dtype)

    _each_block(call, target, x, block, store)
    return result.reshape(x.shape)


def as_diagonals(
    call: Call, target: Target, x: Symbolic, block: int, blocks: int, dtype: DType, summed: bool
) -> list[Any]:
    """The values, their scales and their sums, which stay unwritten unless `summed`.

    Each has the axes (rows, steps, `blocks`, ...). A block's values lie among zeros, at their own
    terms of the step.
    """
    count, step = x.size // block, blocks * block
    # Rows that are written a block further apart than they are read start a block further along.
    values = unfilled((count, step + block if blocks > 1 else step), dtype)
    columns = unfilled((count, 1), f32), unfilled((count, 1), i32)

    def store(i: slice, rounded: Any, scales: Any) -> None:
        values[i, :block], columns[0][i] = ag.cast(rounded, dtype), scales
        if summed:
            columns[1][i] = ag.sum(rounded, axis=1, keepdims=True, out_dtype=i32)
        if blocks > 1:
            values[i, block:] = 0

    _each_block(call, target, x, block, store)
    shape = len(x), x.shape[1] // step, blocks
    pitch = blocks * values.shape[1]
    axes = [Axis(0, stride) for stride in (shape[1] * pitch, pitch, step, 1)]
    skewed = Window.make((values.size,), [ZERO], axes, (*shape, step))
    return [Tensor(values.buffer, skewed), *(column.reshape(*shape, 1) for column in columns)]
