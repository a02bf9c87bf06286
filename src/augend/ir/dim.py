"""`ag.Dim`: a dimension as its user states it."""

from __future__ import annotations

from dataclasses import dataclass

from augend.errors import InputError
from augend.numerics.arguments import is_whole

UNBOUNDED = (1 << 31) - 1
"""The upper limit of a dimension for which none is stated."""


@dataclass(frozen=True)
class Dim:
    """A size that each call chooses, from 0 up to `max`. Equal names are equal sizes."""

    __module__ = "augend"  # Pickles name it, and must not depend on a private module.

    name: str
    max: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"a dimension's name is a string that is not empty, not {self.name!r}")
        if self.max is not None:
            if not is_whole(self.max) or not 0 <= self.max < UNBOUNDED:
                raise InputError(
                    f"max must be None or an integer from 0 to {UNBOUNDED - 1}, not {self.max!r}"
                )
            object.__setattr__(self, "max", int(self.max))

    def __str__(self) -> str:
        return self.name
