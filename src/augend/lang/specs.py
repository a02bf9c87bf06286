"""`ag.Spec`, which describes an array whose sizes may be known only at run time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from augend.errors import InputError
from augend.ir import ZERO, Index, Shape
from augend.ir.dim import UNBOUNDED, Dim
from augend.ir.index import Symbol
from augend.ir.requirements import learning
from augend.ir.sizes import DIMENSION, size_of
from augend.numerics.arguments import is_whole
from augend.numerics.dtypes import DType, DTypeLike, as_dtype

T = TypeVar("T")


OpenShape: TypeAlias = tuple[int | Dim, ...]


@dataclass(frozen=True, init=False)
class Spec:
    """Stands for an example array. Its shape has integers and `ag.Dim`s."""

    __module__ = "augend"

    shape: OpenShape
    dtype: DType

    def __init__(self, shape: Sequence[int | Dim], dtype: DTypeLike) -> None:
        is_listed = isinstance(shape, tuple | list)
        if not is_listed or not all(isinstance(n, Dim) or (is_whole(n) and n >= 0) for n in shape):
            raise InputError(f"a shape is a tuple of whole numbers and ag.Dim, not {shape!r}")
        object.__setattr__(self, "shape", tuple(n if isinstance(n, Dim) else int(n) for n in shape))
        object.__setattr__(self, "dtype", as_dtype(dtype))


def _sizes(dims: Iterable[Dim]) -> dict[str, int]:
    """By name. Of several maxima for one name, the least holds."""
    limits: dict[str, int] = {}
    for dim in dims:
        limit = UNBOUNDED if dim.max is None else dim.max
        limits[dim.name] = min(limit, limits.get(dim.name, limit))
    sizes, taken = {}, set[str]()
    for label, limit in limits.items():
        name = DIMENSION + re.sub(r"\W+", "_", label, flags=re.ASCII)[:40]
        while name in taken:
            name += "_"
        taken.add(name)
        dim = Dim(label, None if limit == UNBOUNDED else limit)
        sizes[label] = limit and size_of(Index.of(Symbol(name, ZERO, Index(limit), dim)))
    return sizes


def with_sizes(shapes: Sequence[OpenShape], capture: Callable[[list[Shape]], T]) -> T:
    """Calls `capture` with a size for each `Dim`, and again if it learns more about one."""

    def attempt(sizes: Mapping[str, int]) -> T:
        return capture(
            [tuple(sizes[n.name] if isinstance(n, Dim) else n for n in s) for s in shapes]
        )

    return learning(_sizes(n for shape in shapes for n in shape if isinstance(n, Dim)), attempt)
