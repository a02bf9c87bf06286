"""Counts of a core's instructions, and the time that they take."""

from __future__ import annotations

from collections import Counter
from typing import TypeAlias

from augend.numerics.integers import ceil_div

LANES = 32
"""Of every type. They fill one accumulator with 64-bit products."""
REGISTER_BYTES = 64

LOAD, STORE, SHUFFLE, ELEMENT, CALL = "load", "store", "shuffle", "element", "call"
"""What a core runs besides the record's instructions. A shuffle is any instruction that only
arranges lanes, and an element is one lane that is moved by itself."""

Tally: TypeAlias = Counter[str]

_LOADS_AT_ONCE = 2
ELEMENT_CYCLES = 2
CALL_CYCLES = 12
"""A jump there and one back, each with five delay slots."""


def registers(nbytes: int) -> int:
    return ceil_div(nbytes, REGISTER_BYTES)


def words(itemsize: int) -> int:
    """No vector has 64-bit lanes, so those are held in two."""
    return ceil_div(itemsize, 4)


def cycles_of(tally: Tally, arithmetic: float = 0) -> float:
    """Loads and stores have slots of their own in an instruction word, beside the arithmetic."""
    computing = arithmetic + tally[SHUFFLE] + tally[ELEMENT] * ELEMENT_CYCLES
    return max(computing, tally[LOAD] / _LOADS_AT_ONCE, tally[STORE]) + tally[CALL] * CALL_CYCLES
