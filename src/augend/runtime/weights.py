"""A content-addressed store for the constants that a model's code reads as it runs.

Programs for several shapes of one model then hold each of them once, in memory and in the cache.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from blake3 import blake3

from augend.host.threads import in_parallel
from augend.numerics.dtypes import Array
from augend.numerics.integers import round_up
from augend.runtime import cache, memory

_OWN_FILE_BYTES = 32 << 10
"""A block of this size gets a cache file of its own. Smaller ones go in the program's entry."""
_MOST_COPIED_BYTES = 4 << 20


class Block(NamedTuple):
    """Identifies one constant's bytes."""

    digest: str
    size: int

    @property
    def has_own_file(self) -> bool:
        return self.size >= _OWN_FILE_BYTES

    @staticmethod
    def of(content: Array) -> Block:
        return Block(blake3(content.data).hexdigest(), content.size)


class Weights:
    """The blocks that one model's programs hold. Nothing writes to one once it is here."""

    def __init__(self) -> None:
        self._held: WeakValueDictionary[str, Array] = WeakValueDictionary()

    def adopt(self, raw: list[Array], packed: Sequence[Array]) -> tuple[list[Block], list[Array]]:
        """Returns each array's block, and the one copy of it that all programs will share.

        The `packed` arrays lie in one arena, which is kept if none of them is held already.
        `raw` is emptied, so that each array can be freed as soon as it has been copied.
        """
        blocks = in_parallel(Block.of, [*raw, *packed])
        found, own = self._found(blocks), dict(zip(blocks[len(raw) :], packed, strict=True))
        # Keeping a few blocks of the arena would keep all of it.
        if not any(block.size and block in found for block in own):
            found = own | found
        found = {b: c for b, c in zip(blocks, raw, strict=False) if _is_worth_keeping(c)} | found
        fresh = _allocated(block for block in blocks if block not in found)
        raw += packed
        raw.reverse()
        copied = 0
        for block in blocks:
            if block in fresh:
                fresh[block][:] = raw[-1]
                copied += block.size
            raw.pop()
            if copied > memory.WORTH_RETURNING_BYTES:
                copied = 0
                memory.return_freed()
        return blocks, self._hold(blocks, found | fresh)

    def restore(self, blocks: Sequence[Block], small: memoryview) -> list[Array] | None:
        """Reads back the arrays that `store` cached. Returns None if any of them is lost."""
        found = self._found(blocks)
        fresh, start = _allocated(block for block in blocks if block not in found), 0
        for block in dict.fromkeys(blocks):
            if not block.has_own_file:
                content = small[start : (start := start + block.size)]
                if block in fresh:
                    fresh[block].data[:] = content
            elif block in fresh and not cache.load_bulk(block.digest, fresh[block].data):
                return None
        return self._hold(blocks, found | fresh)

    def _found(self, blocks: Iterable[Block]) -> dict[Block, Array]:
        pairs = ((block, self._held.get(block.digest)) for block in blocks)
        return {block: array for block, array in pairs if array is not None}

    def _hold(self, blocks: Sequence[Block], arrays: dict[Block, Array]) -> list[Array]:
        return [self._held.setdefault(block.digest, arrays[block]) for block in blocks]


def store(blocks: Sequence[Block], contents: Sequence[Array]) -> bytes | None:
    """Caches the large blocks, and returns the small ones. None if they are too much to cache."""
    distinct = dict(zip(blocks, contents, strict=True))
    if not cache.has_room_for(sum(block.size for block in distinct)):
        return None
    large = (block for block in distinct if block.has_own_file)
    in_parallel(lambda block: cache.store_bulk(block.digest, distinct[block].data), large)
    return b"".join(c.data for block, c in distinct.items() if not block.has_own_file)


def _is_worth_keeping(raw: Array) -> bool:
    """Whether a constant is too large to copy, and is not a view that keeps more memory alive."""
    owner: Any = raw
    while isinstance(owner, np.ndarray) and owner.base is not None:
        owner = owner.base
    size = owner.nbytes if isinstance(owner, np.ndarray) else len(owner)
    return bool(_MOST_COPIED_BYTES < raw.size == size)


def _allocated(blocks: Iterable[Block]) -> dict[Block, Array]:
    """Allocates one arena, and returns each block's part of it."""
    starts, end = {}, 0
    for block in dict.fromkeys(blocks):
        starts[block], end = end, end + round_up(block.size, memory.CACHE_LINE)
    arena = memory.arena(end, "the model's weights")
    return {block: arena[start : start + block.size] for block, start in starts.items()}
