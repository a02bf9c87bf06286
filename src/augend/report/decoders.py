"""One report for a decoder on an NPU, from those of its layers and its head."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from augend.report.facts import PRIVATE, Facts
from augend.targets.record import Target
from augend.targets.timing import STRONGEST_FIRST
from augend.wording import counted

_ON_THE_HOST = "the tokenizer", "the embedding lookup", "the rotary angles", "choosing tokens"
_LISTED = "checks", "instructions", "padded_slots", "spills", "notes", "assumes", "host_stages"


class Sizes(NamedTuple):
    """The tokens that the cache holds, those of a prompt, and those before a decoded one."""

    context: int
    prompt: int
    past: int


class Part(NamedTuple):
    """The program for some equal `layers` in one `phase`. The head has neither."""

    phase: str | None
    layers: Sequence[int]
    report: Facts

    @property
    def runs(self) -> int:
        return len(self.layers) or 1

    @property
    def weights(self) -> int:
        return int(self.report[PRIVATE]["constant_bytes"])


def _distinct(items: Iterable[Any]) -> list[Any]:
    return list({repr(item): item for item in items}.values())


def _estimate(parts: Sequence[Part]) -> Facts:
    """Of all their launches, one after another."""
    each, limits = [(part.runs, part.report["estimate"]) for part in parts], Counter[str]()
    keys = "cycles", "seconds", "launch_seconds", "roofline_seconds"
    total = {key: sum(runs * own[key] for runs, own in each) for key in keys}
    for runs, own in each:
        limits[own["bound_by"]] += runs * own["cycles"]
    useful = sum(runs * own["cycles"] * own["utilization"] for runs, own in each)
    return total | {
        "utilization": useful / total["cycles"],
        "bound_by": limits.most_common(1)[0][0],
        "evidence": max((own["evidence"] for _, own in each), key=STRONGEST_FIRST.index),
    }


def _rate(parts: Sequence[Part], tokens: int) -> Facts:
    estimate = _estimate(parts)
    return {
        "tokens": tokens,
        "tokens_per_second": tokens / estimate["seconds"],
        "roofline_tokens_per_second": tokens / estimate["roofline_seconds"],
        "weight_bytes": sum(part.runs * part.weights for part in parts),
        "estimate": estimate,
    }


def _memories(parts: Sequence[Part], off_chip: str, needed: int) -> Iterator[Facts]:
    for alike in zip(*(part.report["memories"] for part in parts), strict=True):
        fullest = max(alike, key=lambda memory: memory["used_bytes"])
        yield fullest | {"used_bytes": needed} if fullest["name"] == off_chip else fullest


def _working_bytes(report: Facts, target: Target) -> int:
    """Off the chip, where each core also has some of its own."""
    used = {memory["name"]: memory["used_bytes"] for memory in report["memories"]}
    shared, private = (used[target.memory_for(role).name] for role in ("shared", "private"))
    return int(shared + private * report["cores_used"])


def _rests_on(target: Target, sizes: Sizes, evidence: str, cast_to: str | None) -> Iterator[str]:
    if cast_to:
        yield (
            f"{target.name} has no f32 product, so this assumes --auto-cast matmul, which rounds "
            f"the operands of float products to {cast_to}."
        )
    yield (
        "Nothing has run on an NPU. The times add up the estimates of verified plans, whose "
        f"weakest figure is {evidence}."
    )
    yield "Each layer is a launch, and so is the head, which takes only a prompt's last token."
    yield (
        f"The cache holds {counted(sizes.context, 'token')} in f32. Decoding reads "
        f"{sizes.past:,} of them, and is slower with more; --size past=N sets that."
    )
    yield f"The host's work is not timed: {', '.join(_ON_THE_HOST)}."


def decoder_report(
    name: str,
    target: Target,
    sizes: Sizes,
    parts: Sequence[Part],
    cache_bytes: int,
    cast_to: str | None,
) -> Facts:
    """Its `estimate` is that of one decoded token. `cast_to` is an auto-cast that was assumed."""
    memory, first = target.memory_for("shared"), parts[0].report
    decoding, prompt = (
        [part for part in parts if part.phase in (phase, None)] for phase in ("decoding", "prompt")
    )
    rates = {"prompt": _rate(prompt, sizes.prompt), "decoding": _rate(decoding, 1)}
    working = max(_working_bytes(part.report, target) for part in parts)
    needed = max(rate["weight_bytes"] for rate in rates.values()) + cache_bytes + working
    estimate = rates["decoding"]["estimate"]
    decoder = {
        **sizes._asdict(),
        "fits": None if memory.capacity is None else needed <= memory.capacity,
        "memory": memory.name,
        "capacity_bytes": memory.capacity,
        "needed_bytes": needed,
        "both_phases_bytes": sum(x.runs * x.weights for x in parts) + cache_bytes + working,
        "cache_bytes": cache_bytes,
        "working_bytes": working,
        "rates": rates,
        "assumed_auto_cast": cast_to,
        "host": list(_ON_THE_HOST),
        "rests_on": list(_rests_on(target, sizes, estimate["evidence"], cast_to)),
        "programs": [
            {"phase": part.phase, "layers": list(part.layers), "weight_bytes": part.weights}
            | {key: part.report[key] for key in ("estimate", "charged")}
            for part in parts
        ],
    }
    return first | {
        **{key: _distinct(x for part in parts for x in part.report[key]) for key in _LISTED},
        "name": name,
        "cores_used": max(part.report["cores_used"] for part in parts),
        "operations": sum(part.runs * part.report["operations"] for part in decoding),
        "accumulators": [
            entry | {"name": f"{entry['name']} ({part.phase})"} if part.phase else entry
            for part in parts
            for entry in part.report["accumulators"]
        ],
        "memories": list(_memories(parts, memory.name, needed)),
        "estimate": estimate,
        "charged": None,
        "stages": [],
        "plans": [],
        "decoder": decoder,
    }
