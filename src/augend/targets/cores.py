"""Fits a CPU record to one processor: its caches, and how quickly its cores work and are fed.

All of this decides only the schedule, so the code runs on any processor of the record's path, and
gives the same bits there.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from augend.host.caches import Cache
from augend.targets.record import Target

_INTEL_SERVER = {"fill_rates": (48, 6, 4)}
_CORES: dict[str, dict[str, Any]] = {
    # Zen 1 reached about half of its peak on blocks that only L2 held. The rate assumes that cause.
    "znver1": {"unit_bytes": 16, "fill_rates": (8, 6, 4)},
    "znver4": {"unit_bytes": 32, "fill_rates": (32, 20, 8)},
    "znver5": {"fill_rates": (64, 20, 8)},
    **dict.fromkeys(("skylake-avx512", "cascadelake", "cooperlake"), _INTEL_SERVER),
    **dict.fromkeys(("icelake-server", "sapphirerapids", "emeraldrapids"), _INTEL_SERVER),
    "graniterapids": _INTEL_SERVER,
}
"""By LLVM's names. The others keep the record's figures."""

_PLAUSIBLE = {1: (8 << 10, 256 << 10), 2: (64 << 10, 32 << 20), 3: (512 << 10, 4 << 30)}
"""A hypervisor may describe caches that no processor has."""

_FIELDS = (
    "l1_bytes", "l1_ways", "l2_bytes", "l2_ways", "l2_sharers", "l3_bytes",
    "unit_bytes", "fill_rates",
)  # fmt: skip


def fitted(target: Target, core: str, caches: Mapping[int, Cache]) -> Target:
    fields = dict(_CORES.get(core, {}))
    for level, (least, most) in _PLAUSIBLE.items():
        if (cache := caches.get(level)) and least <= cache.size <= most:
            own = {"bytes": cache.size, "ways": cache.ways, "sharers": cache.sharers}
            fields |= {f"l{level}_{name}": n for name, n in own.items() if n}
    return with_core(target, {name: n for name, n in fields.items() if name in _FIELDS})


def core_of(target: Target) -> dict[str, Any]:
    """All that `fitted` may change, as plain data."""
    return {name: getattr(target.processor, name) for name in _FIELDS}


def with_core(target: Target, core: Mapping[str, Any]) -> Target:
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in core.items()}
    return replace(target, hardware=target.processor._replace(**fields))
