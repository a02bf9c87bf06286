"""The product with block-scaled weights: tasks of whole panels, each with its epilogue."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from augend.backends.cpu.blocking import TASKS_PER_THREAD, even_block
from augend.ir.attributes import only
from augend.ir.block_rules import ROUNDED, parts_of
from augend.ir.sizes import is_dynamic, most
from augend.kernels.interface import PREFERRED, Call, LibraryKernel, Result
from augend.lang import kernels as ag
from augend.lang.packed_weights import block_op
from augend.lang.sums import unfilled
from augend.lang.values import Symbolic, Tensor
from augend.numerics.blocks import PANEL
from augend.numerics.dtypes import f32
from augend.numerics.integers import ceil_div

_ROWS, _PANELS = 128, 16
"""The most that a task has. Its sums then stay in L2, and unpacking is little of its work."""


@ag.kernel
def block_matmul(
    y: ag.Out,
    rows: int,
    panels: int,
    product: Callable[[Any, Any], Any],
    epilogue: Callable[[Any, Any], Any],
) -> None:
    m, n = y.shape
    for i, j in ag.parallel(ag.tiles(m, rows), ag.tiles(n, panels * PANEL)):
        tile = product(i, j)
        sums = unfilled((rows, tile.shape[1]), f32)[: tile.shape[0]]
        sums[...] = tile
        y[i, j] = epilogue(sums, (i, j))


def _dense(array: Symbolic) -> Symbolic:
    """The array in memory, with its last axis dense."""
    load = array.read().made_by("load")
    if load and (array.shape[-1] == 1 or load.window.strided()[1][-1] == 1):
        return Tensor(load.operands[0], load.window)
    copy = unfilled(array.shape, array.dtype)
    copy[...] = array
    return copy


class CpuBlockMatmul(LibraryKernel):
    """It takes the activations as `graph/block_activations.py` leaves them."""

    name, computes = "block_matmul", "block_matmul"

    def cost(self) -> float:
        return PREFERRED

    def _panels(self, count: int) -> int:
        """Those of a task. One size is one copy of the code, and strips take two or four."""
        tasks = 1 if self.threads == 1 else self.threads * TASKS_PER_THREAD
        limit = max(1 + (count >= 2 * self.threads), min(_PANELS, count // tasks))
        exact = [n for n in range(limit, limit // 2, -1) if count % n == 0]
        return min(exact, key=lambda n: n % 2) if exact else even_block(count, 2, limit)

    def lower(self, call: Call, arrays: Sequence[Symbolic], result: Result) -> None:
        x, *_ = arrays = list(map(_dense, arrays))
        parts, rows = parts_of(self.op, arrays), x.shape[0]
        attrs = only(self.op.attrs, "bits", "block", "zero", "table", "extras", "rounds", "name")

        def product(i: Any, j: Any) -> Any:
            first = j.start // PANEL
            count = ceil_div(result.y[:, j].shape[1], PANEL)
            own = (
                p[i] if name in ROUNDED else p[first : first + count] for name, p in parts.items()
            )
            return block_op("block_matmul", x[i], own, attrs, shape=(x.shape[1], count * PANEL))

        height = max(1, min(most(rows), _ROWS)) if is_dynamic(rows) else even_block(rows, 1, _ROWS)
        call(
            block_matmul,
            result.y,
            height,
            self._panels(parts["codes"].shape[0]),
            product,
            result.epilogue,
        )
