"""The report's summary: does it fit, can it overflow, how exact is it, how long does it take?"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from augend.report import sums
from augend.report.facts import PRIVATE, Facts
from augend.wording import counted, duration, size_text, sizes_text

Tone = Literal["good", "fair", "bad", "plain"]


class Answer(NamedTuple):
    verdict: str
    tone: Tone
    details: Sequence[str] = ()


def accepted(reports: Sequence[Facts]) -> list[Facts]:
    return [report for report in reports if "refused" not in report]


def reason(report: Facts) -> list[str]:
    """The lines of a target's error message, with file paths cut down to their names."""
    lines = report["refused"]["message"].split("\n")
    return [re.sub(r"(?<![^\s(])/\S*/(?=[^\s/:]+:\d+)", "", line) for line in lines]


def share_used(memory: Facts) -> float:
    return memory["used_bytes"] / memory["capacity_bytes"] if memory["capacity_bytes"] else 0


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}" if share >= 0.001 else "<0.1%"


def time_of(estimate: Facts, part: str) -> str:
    """The estimate's `{part}_seconds` as text. It is empty if an older pickle lacks that key."""
    seconds = estimate.get(f"{part}_seconds")
    return "" if seconds is None else "<0.1 us" if 0 < seconds < 1e-7 else duration(seconds)


def _decoder_fit(decoder: Facts) -> Answer:
    needed, capacity = size_text(decoder["needed_bytes"]), decoder["capacity_bytes"]
    weights = max(rate["weight_bytes"] for rate in decoder["rates"].values())
    details = [f"weights {size_text(weights)}", f"cache {size_text(decoder['cache_bytes'])}"]
    details.append(f"{size_text(decoder['both_phases_bytes'])} with a prompt's copy of the weights")
    if capacity is None:
        return Answer(f"yes, if the host can spare {needed}", "fair", details)
    used = f"{needed} of {size_text(capacity)} of {decoder['memory']}"
    if not decoder["fits"]:
        return Answer(f"no, it needs {used}", "bad", details)
    if decoder["both_phases_bytes"] > capacity:
        return Answer(f"one phase at a time, in {used}", "fair", details)
    return Answer(f"yes, in {used}", "good", details)


def _tokens(count: float) -> str:
    return f"{count:,.0f}" if count >= 100 else f"{count:.3g}"


def _rate(phase: str, report: Facts) -> Answer:
    if "decoder" not in report:
        return Answer("not estimated", "plain")
    decoder = report["decoder"]
    rate = decoder["rates"][phase]
    before = f"after {counted(decoder['past'], 'token')}"
    details = [
        before if phase == "decoding" else f"for {counted(rate['tokens'], 'token')}",
        f"limited by {rate['estimate']['bound_by']}",
        f"roofline {_tokens(rate['roofline_tokens_per_second'])}",
    ]
    return Answer(f"{_tokens(rate['tokens_per_second'])} tokens/s estimated", "plain", details)


def _fit(report: Facts) -> Answer:
    if "decoder" in report:
        return _decoder_fit(report["decoder"])
    memories = report["memories"]
    if not report[PRIVATE]["is_npu"]:
        total = sum(m["used_bytes"] for m in memories if m["capacity_bytes"] is None)
        if growing := report[PRIVATE].get("arena_bytes"):
            more = f"and up to {size_text(growing)} more at the capacities"
            return Answer("yes", "good", [f"needs {size_text(total - growing)}, {more}"])
        return Answer("yes", "good", [f"needs {size_text(total)}"] * bool(total))
    # The compiler always fills the registers, so their use says nothing about the model.
    memories = [m for m in memories if m["name"] not in report[PRIVATE]["registers"]]
    fullest = max(memories, key=share_used)
    details = [f"{fullest['name']} {percent(share_used(fullest))} full"]
    if stages := report.get("host_stages"):
        details += (f"host: {step['what']}" for stage in stages for step in stage["steps"])
        return Answer(f"yes, with {counted(len(stages), 'host stage')}", "fair", details)
    return Answer("yes", "good", details)


def _overflow(report: Facts) -> Answer:
    integers, details = sums.integers(report), []
    unproved = [entry for entry in integers if entry["verdict"] == "checked"]
    if tightest := min((e for e in integers if e["range"]), key=sums.proved_headroom, default=None):
        details.append(_spare(tightest, sums.proved_headroom(tightest)))
    if report["checks"]:
        details.append(f"{counted(len(report['checks']), 'other step')} checked as it runs")
    if sums.floats(report):
        details.append(f"{'float sums' if integers else 'floats'} have no range proof")
    if unproved:
        return Answer(f"yes, in {counted(len(unproved), 'sum')}, which raises", "fair", details)
    if integers:
        return Answer(
            "no integer sum can" if sums.floats(report) else "no sum can", "good", details
        )
    return Answer("no integer sums", "plain", details)


def _spare(entry: Facts, bits: float) -> str:
    if bits < 0:
        return f"{sums.bits_text(bits).lstrip('-')} bits short in {entry['name']}"
    return f"{sums.bits_text(bits)} bits spare in {entry['name']}"


def _exactness(report: Facts) -> Answer:
    if (worst := sums.loosest(report)) is None:
        is_exact = bool(sums.integers(report))
        return Answer("sums are exact", "good") if is_exact else Answer("no sums", "plain")
    bound, where = worst["error_bound"], f"worst in {worst['name']}"
    proviso = sums.proviso(sums.floats(report))
    tone: Tone = "fair" if is_loose(bound) or proviso else "good"
    return Answer(f"sums within {sums.error_text(bound)}{proviso}", tone, [where])


def is_loose(error_bound: float) -> bool:
    """Whether the bound guarantees fewer than three significant digits."""
    return error_bound > 1e-3


def _time(report: Facts) -> Answer:
    estimate, private = report["estimate"], report[PRIVATE]
    if estimate:
        details = [
            f"limited by {estimate['bound_by']}",
            f"{percent(estimate['utilization'])} of peak",
        ]
        details += (f"{key} {t}" for key in ("launch", "roofline") if (t := time_of(estimate, key)))
        return Answer(f"{duration(estimate['seconds'])} estimated", "plain", details)
    if private["is_npu"]:
        return Answer("it stalls", "bad")
    if "seconds" in private:
        threads = f"here, on {counted(report['cores_used'], 'thread')}"
        sizes = [f"for {sizes_text(private['sizes'])}"] if private.get("sizes") else []
        return Answer(f"{duration(private['seconds'])} measured", "plain", [threads, *sizes])
    return Answer("not timed", "plain", [private.get("untimed", "`augend bench` measures it")])


def _on_input(report: Facts) -> Answer:
    worst, stop = sums.worst_layer(report), report[PRIVATE].get("stopped")
    if worst is not None and sums.overflowed(report):
        bits = sums.measured_headroom(worst)
        if bits < 0:
            return Answer(f"{worst['name']} overflows", "bad", [_spare(worst, bits)])
        return Answer(f"{worst['name']} is not finite", "bad")
    if stop:
        return Answer("a check fails", "bad")
    if worst is None:
        return Answer("no sums", "plain")
    details = []
    if error := sums.measured_error(worst):
        details.append(f"error {sums.error_text(error)}")
    tightest = min(sums.measured(report["accumulators"]), key=sums.measured_headroom)
    if sums.bits_text(bits := sums.measured_headroom(tightest)):
        is_same = tightest is worst
        details.append(f"{sums.bits_text(bits)} bits spare" if is_same else _spare(tightest, bits))
    return Answer(f"worst: {worst['name']}", "plain", details)


_QUESTIONS: dict[str, Callable[[Facts], Answer]] = {
    "Does it fit?": _fit,
    "Can it overflow?": _overflow,
    "How exact?": _exactness,
    "How long?": _time,
}


def answers(reports: Sequence[Facts]) -> dict[str, list[Answer | None]]:
    """Maps each question to one answer for each target, or None for a target that refuses."""
    is_measured = any("worst_layer" in report for report in reports)
    questions = _QUESTIONS | ({"On this input?": _on_input} if is_measured else {})
    if any("decoder" in report for report in reports):
        questions |= {
            "A prompt?": partial(_rate, "prompt"),
            "Decoding?": partial(_rate, "decoding"),
        }
        del questions["How long?"]
    return {
        question: [None if "refused" in report else answer(report) for report in reports]
        for question, answer in questions.items()
    }


def grounds(reports: Sequence[Facts]) -> list[str]:
    """What the estimates of decoders rest on."""
    each = (report["decoder"]["rests_on"] for report in reports if "decoder" in report)
    return list(dict.fromkeys(line for lines in each for line in lines))


def headline(reports: Sequence[Facts]) -> tuple[str, str]:
    """The program's name, and its size."""
    first = max(accepted(reports), key=lambda r: len(r.get("dimensions", ())), default=None)
    if first is None:
        return "Refused", "no target takes this model"
    # A target that uses Winograd's convolution counts fewer operations.
    operations = max(report["operations"] for report in accepted(reports))
    size = counted(len(first["accumulators"]), "sum"), counted(operations, "operation")
    scope = ""
    if capacities := {each["name"]: each["capacity"] for each in first.get("dimensions", ())}:
        scope = (
            f" at the capacities ({sizes_text(capacities)}). "
            "Proofs and bounds hold for every size up to those."
        )
    return first["name"], ", ".join(size) + scope
