"""Prefetches for an operand that is read once from memory where it lies, as a decoder's cache is.

A register block reads a little of several rows, which the hardware's prefetchers follow poorly.
"""

from __future__ import annotations

from collections.abc import Callable

from augend.backends.cpu.codegen.prefetch import prefetch
from augend.backends.cpu.codegen.tiles import Tiles, byte_strides
from augend.ir import Index, Op
from augend.ir.sizes import most
from augend.runtime.memory import CACHE_LINE

_AHEAD_BYTES = 4096


def along_rows(tiles: Tiles, mma: Op) -> Callable[[Index], None] | None:
    """What to call at each term of a product, to prefetch the rows after its `streamed` operand."""
    code, is_left = tiles.code, mma.attrs["streamed"] == "a"
    load = mma.operands[1 if is_left else 2].made_by("load")
    if load is None or load.operands[0].type.layout or len(load.window.shape) != 2:
        return None
    (start, (pitch, item)), (rows, columns) = byte_strides(load, 2), map(most, load.window.shape)
    # A term takes a column of the left operand, so it earns as many bytes of the next rows.
    pace, size = (rows * item, rows * item) if is_left else (pitch, columns * item)

    def fetch(term: Index) -> None:
        first = tiles.frame.pointer(load.operands[0])
        for ahead in range(_AHEAD_BYTES, _AHEAD_BYTES + size, CACHE_LINE):
            prefetch(code, code.offset(first, start + term * pace + ahead), level=1)

    return fetch
