"""What the compiler tells the runtime about a piece of object code."""

import math
from typing import Any, NamedTuple

import numpy as np

from augend.ir.failures import Failure


class Slot(NamedTuple):
    """An array that the code is given. `role` is "in", "out" (read and written) or "result"."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    role: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Plan(NamedTuple):
    """The calling convention of one program: the arrays, memory and threads that its code needs."""

    slots: tuple[Slot, ...]  # "in" and "out" slots in call order, then "result" slots
    packed_bytes: int  # of the constants that augend_setup fills
    scratch_bytes: int  # per call, every thread's share included
    threads: int  # the most that any parallel loop gets
    release_gil: bool  # False for programs too short to be worth it
    failures: tuple[Failure, ...]  # status s > 0 raises failures[s - 1]
    numbers: tuple[int, ...] = ()  # the dimensions, then the offset and the pitch of each arena
    is_limited: bool = False  # the loops ask for more than `threads`, and must not get them
