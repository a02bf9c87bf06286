"""Sizes beyond which a model is refused, before anything that large is allocated."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from augend.ir.sizes import is_dynamic

MAX_FILE_BYTES = 1 << 31
MAX_LIST_LENGTH = 200_000
TOO_MANY_NODES = f"it is over the limit of {MAX_LIST_LENGTH:,} nodes or tensors; split the model"
MAX_NAME_BYTES = 1 << 16
MAX_RANK = 16
MAX_TOSA_RANK = 6
"""The rank limit of TOSA's level 8K, beyond which Arm's tools call a graph invalid."""
MAX_ELEMENTS = (1 << 31) - 1
MAX_CALL_DEPTH = 100
MAX_NESTING = 24
TOO_DEEP = f"loops and branches nest deeper than the limit of {MAX_NESTING}; flatten the model"
MAX_POSITIONS = 1 << 26
"""The longest axis for which an importer makes a table of positions."""
MAX_CONTEXT = 1 << 24
USUAL_CONTEXT = 4096
"""A decoder gets no longer a context unless it is asked for."""


def parser_seconds(file_bytes: int) -> int:
    """The processor time that a parser in a child process may take."""
    return 60 + (file_bytes >> 20)


def parser_bytes(file_bytes: int) -> int:
    return (4 << 30) + 16 * file_bytes


def shape_problem(shape: Sequence[int], max_rank: int = MAX_RANK, least: int = 1) -> str | None:
    """Why no tensor may have this shape, as the end of a sentence about the tensor."""
    if len(shape) > max_rank:
        return f"has {len(shape)} dimensions, over the limit of {max_rank}"
    # A size that is known only at run time is limited by the memory that a call can get.
    shape = [size for size in shape if not is_dynamic(size)]
    if min(shape, default=1) < least:
        return f"has a dimension of {min(shape)}, but each must be at least {least}"
    # The other axes of an empty tensor count, as a reduction can leave just those.
    if (elements := prod(filter(None, shape))) > MAX_ELEMENTS:
        return f"has {elements:,} elements, over the limit of {MAX_ELEMENTS:,}"
    return None
