"""Refuses element types that the target does not have, and ops that are not for users."""

from __future__ import annotations

from augend.errors import UnsupportedError
from augend.ir.core import Function
from augend.targets.record import Target

_PLANNED = {"cores", "instruction", "lane", "layout", "memory", "ranges", "through", "workers"}


def check_types(function: Function, target: Target) -> None:
    places = {
        f"{value.dtype} at {op.location}": None
        for op in function.body.walk()
        for value in (*op.operands, *op.results)
        if value.dtype not in target.types
    }
    if places:
        have = ", ".join(dtype.name for dtype in target.types if dtype.is_integer or dtype.is_float)
        raise UnsupportedError(
            f"{target.name} cannot compute with {'; '.join(places)}. Convert to one of {have} first"
        )


def check_unplanned(function: Function) -> None:
    """Tile IR that is compiled must be as a kernel gives it, without what later passes add."""
    for op in function.body.walk() if function.level == "tile" else ():
        planned = _PLANNED & op.attrs.keys()
        if planned or op.name in ("copy", "fold", "setup", "job"):
            what = planned.pop() if planned else op.name
            problem = (
                f"{what} is for the compiler to add at the tile level; leave it out, or write "
                "engine IR"
            )
            raise UnsupportedError(op.location.explain(problem))
