"""This machine's data caches, as Linux describes them."""

from __future__ import annotations

import os
from contextlib import suppress
from itertools import count
from typing import NamedTuple

_CPUS = "/sys/devices/system/cpu"
_UNITS = {"K": 10, "M": 20}


class Cache(NamedTuple):
    size: int
    ways: int
    """0 if that is not known."""
    sharers: int
    """How many of the machine's hardware threads use it."""


def data_caches() -> dict[int, Cache]:
    """By level, for the first core that the process may run on. Some machines list none."""
    caches, core = {}, min(os.sched_getaffinity(0))
    for number in count():
        folder = f"{_CPUS}/cpu{core}/cache/index{number}"
        if not (kind := _text(f"{folder}/type")):
            break
        with suppress(ValueError, KeyError):
            if kind != "Instruction":
                caches[int(_text(f"{folder}/level"))] = _described(folder)
    return caches


def _described(folder: str) -> Cache:
    size, ways, mask = (
        _text(f"{folder}/{name}") for name in ("size", "ways_of_associativity", "shared_cpu_map")
    )
    sharers = int(mask.replace(",", "") or "1", 16).bit_count()
    return Cache(int(size[:-1]) << _UNITS[size[-1:]], int(ways or 0), max(sharers, 1))


def _text(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""
