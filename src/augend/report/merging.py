"""One report for a model that runs as several regions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from augend.report.facts import PRIVATE, SCHEMA, Facts
from augend.targets.record import Target
from augend.wording import counted


def sum_names(reports: Sequence[Facts]) -> list[dict[str, str]]:
    """For each region, what the whole calls its sums. A name that is taken gets a number."""
    taken, names = set[str](), list[dict[str, str]]()
    for number, report in enumerate(reports):
        own = [entry["name"] for entry in report["accumulators"]]
        names.append({name: f"{name} #{number}" if name in taken else name for name in own})
        taken.update(own)
    return names


def _distinct(items: Iterable[Any]) -> list[Any]:
    return list({repr(item): item for item in items}.values())


def merged_report(
    name: str, target: Target, reports: Sequence[Facts], checks: Sequence[Facts]
) -> Facts:
    """`checks` are those that the script makes between the regions."""

    def every(key: str) -> list[Any]:
        return [item for report in reports for item in report[key]]

    pairs = list(zip(reports, sum_names(reports), strict=True))
    dimensions: dict[str, Facts] = {}
    for each in every("dimensions"):
        known = dimensions.get(each["name"], each)
        dimensions[each["name"]] = each | {k: min(each[k], known[k]) for k in ("min", "capacity")}
    memories: dict[str, Facts] = {}
    for each in every("memories"):
        used = memories.get(each["name"], {}).get("used_bytes", 0) + each["used_bytes"]
        memories[each["name"]] = each | {"used_bytes": used}
    note = (
        f"the model runs as {counted(len(reports), 'region')}; its operations count each once, "
        "however often a branch or a loop runs it"
    )
    return {
        "schema": SCHEMA,
        "name": name,
        "target": target.name,
        "regions": len(reports),
        "cores_used": max((report["cores_used"] for report in reports), default=1),
        "dimensions": list(dimensions.values()),
        "operations": sum(report["operations"] for report in reports),
        "accumulators": [
            entry | {"name": names[entry["name"]]}
            for report, names in pairs
            for entry in report["accumulators"]
        ],
        "checks": _distinct([*every("checks"), *checks]),
        "instructions": _distinct(every("instructions")),
        "memories": list(memories.values()),
        "notes": _distinct([note, *every("notes")]),
        "estimate": None,
        "charged": None,
        **{key: [] for key in ("padded_slots", "spills", "assumes", "stages", "plans")},
        PRIVATE: {
            "is_npu": False,
            "is_model": True,
            "places": {},
            "registers": [memory.name for memory in target.memories if memory.registers_of],
            "arena_bytes": sum(report[PRIVATE]["arena_bytes"] for report in reports),
        },
    }


def merged_profile(profiles: Sequence[Facts], slices: int) -> Facts:
    """The regions are drawn one after another, each with the same length."""
    count, layers, maps = len(profiles), [], dict[str, Facts]()
    for place, profile in enumerate(profiles):
        for layer in profile["layers"]:
            layers.append(layer | {end: (place + layer[end]) / count for end in ("start", "end")})
        for memory in profile["maps"]:
            drawn = maps.setdefault(memory["name"], memory | {"regions": []})["regions"]
            for first, last, *rest in memory["regions"]:
                start, end = place * slices + first, place * slices + last
                drawn.append([start // count, -(-end // count), *rest])
    untimed: Facts = {"lanes": [], "seconds": None, "roofs": None}
    return {"layers": layers, "maps": list(maps.values()), "slices": slices, **untimed}
