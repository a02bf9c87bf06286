"""Prefetches the packed weights that come next, while the current ones are being multiplied.

A model's weights come from L3 or memory, and lie in the order of their use.
"""

from __future__ import annotations

from augend.backends.cpu.codegen.code import Code, Reg, word
from augend.ir import ZERO, Index
from augend.numerics.integers import ceil_div
from augend.runtime.memory import CACHE_LINE

_MOST_BLOCKS = 4
"""A panel is fetched during so many blocks, if there are. Any faster, its lines would queue up and
hold back the current panel's."""
_STREAM_BITS, _RUN_BITS, _BURST_BITS = 3, 14, 8
"""Eight streams of 16 KiB take turns, 256 bytes at a time."""


def prefetch(code: Code, pointer: Reg, is_write: bool = False, level: int = 2) -> None:
    """Prefetches into that level of cache. The address need not be valid."""
    flags = (Reg("i32", str(flag)) for flag in (int(is_write), 4 - level, 1))
    code.call("void", "llvm.prefetch.p0", pointer, *flags)


def in_streams(code: Code, start: Reg, size: int) -> None:
    """For `size` bytes that are read once, prefetches as many of the next 128 KiB.

    Some cores read memory faster in several streams than in one. The bits of the address are
    therefore rotated, so that one pass over a block walks the next in eight.
    """
    burst, block = 1 << _BURST_BITS, 1 << _RUN_BITS + _STREAM_BITS
    stream_mask = (burst << _STREAM_BITS) - burst
    for done in range(0, size, burst):
        address = code.convert("ptrtoint", code.offset(start, Index(done)), "i64")
        kept, stream, place = (
            code.binary("and", address, word(mask))
            for mask in (burst - 1 - block, stream_mask, block - burst - stream_mask)
        )
        stream = code.binary("shl", stream, word(_RUN_BITS - _BURST_BITS))
        place = code.binary("lshr", place, word(_STREAM_BITS))
        turned = code.binary("or", kept, code.binary("or", stream, place))
        for line in range(0, min(burst, size - done), CACHE_LINE):
            ahead = code.offset(code.convert("inttoptr", turned, "ptr"), Index(block + line))
            # Only a prefetch into L1 sets the hardware's own prefetcher going.
            prefetch(code, ahead, level=1)


class Lookahead:
    """The prefetches of one block of rows, whose loop reads `size` bytes at `panel` in `steps`.

    The first block of rows would wait for all of a panel, so a cursor runs through the next. It
    gets to the end within the `blocks` that use this one.
    """

    def __init__(self, code: Code, panel: Reg, size: int, steps: int, blocks: Index) -> None:
        self.code, outermost = code, code.known.maps[-1]
        if Lookahead not in outermost:
            outermost[Lookahead] = code.let_at_entry("ptr", "alloca i64")
            code.prologue.append(f"  store i64 0, {outermost[Lookahead]}")
        cursor = outermost[Lookahead]
        end = code.binary("add", code.convert("ptrtoint", panel, "i64"), word(size))
        fetched = code.binary("sub", code.let("i64", f"load i64, {cursor}"), end)
        # A cursor that is not just past this panel was left by another product, and starts afresh.
        is_on = code.let("i1", f"icmp ult {fetched}, {2 * size}")
        fetched = code.select(is_on, fetched, word(0))
        paces = [min(CACHE_LINE, ceil_div(size, steps * n)) for n in range(1, _MOST_BLOCKS + 1)]
        pace = word(paces[-1])
        for count, quicker in enumerate(paces[:-1], 1):
            if (is_so := blocks.equals(count)) != ZERO and quicker != paces[-1]:
                pace = code.select(
                    code.let("i1", f"icmp ne {code.index(is_so)}, 0"), word(quicker), pace
                )
        self.pace = code.select(code.let("i1", f"icmp ult {fetched}, {size}"), pace, word(0))
        self.start = code.binary("add", end, fetched)
        after = code.binary("add", self.start, code.binary("mul", self.pace, word(steps)))
        code.do(f"store {after}, {cursor}")

    def fetch(self, step: Index) -> None:
        code = self.code
        address = code.binary("add", self.start, code.binary("mul", self.pace, code.index(step)))
        prefetch(code, code.convert("inttoptr", address, "ptr"))
