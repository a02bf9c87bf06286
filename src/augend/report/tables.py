"""The report's tables, for both the text and the page."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from augend.report import sums
from augend.report.answers import percent, share_used, time_of
from augend.report.facts import Facts
from augend.wording import counted, duration

_PLACES_LISTED = 3

_Rows = Iterator[dict[str, object]]
"""Each row maps the columns' titles to its cells."""
T = TypeVar("T")
_MOST_SPILLS = 12
_WEIGHTS = "{bits} bits in blocks of {block}"


class Section(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def span_text(span: Sequence[float] | None) -> str:
    if span is None:
        return ""
    return " to ".join(f"{end:.4g}" if isinstance(end, float) else str(end) for end in span)


def merge_equal(
    reports: Sequence[Facts], parts_of: Callable[[Facts], Iterable[T]]
) -> list[tuple[str, list[T]]]:
    """Groups the reports that have equal parts. Returns each group's " on ..." title and parts."""
    groups: dict[str, tuple[list[str], list[T]]] = {}
    for report in reports:
        parts = list(parts_of(report))
        groups.setdefault(repr(parts), ([], parts))[0].append(report["target"])
    return [(f" on {', '.join(on)}" * (len(groups) > 1), parts) for on, parts in groups.values()]


def _dimensions(report: Facts) -> _Rows:
    for each in report.get("dimensions", ()):
        yield {"name": each["name"], "from": each["min"], "to its capacity": each["capacity"]}


def _integer_sums(report: Facts) -> _Rows:
    for entry in sums.integers(report):
        yield {
            "name": entry["name"],
            "type": entry["dtype"],
            "terms": entry["terms"],
            "verdict": entry["verdict"],
            "bound": span_text(entry["range"]),
            "bits spare": sums.bits_text(sums.proved_headroom(entry)),
            "where": sums.place_of(report, entry),
        }


def _format(entry: Facts, key: str) -> str:
    return f"{entry[key]} ({entry['decided_by'][key]})" if entry[key] else "not rounded"


def _float_sums(report: Facts) -> _Rows:
    for entry in sums.floats(report):
        yield {
            "name": entry["name"],
            "terms": entry["terms"],
            "operands": _format(entry, "operand_format"),
            "weights": _WEIGHTS.format(**entry["weights"]) if "weights" in entry else "",
            "accumulator": _format(entry, "dtype"),
            "output": _format(entry, "output_rounding"),
            "error bound": sums.error_text(entry["error_bound"]) + sums.proviso([entry]),
            "where": sums.place_of(report, entry),
        }


def _measured(report: Facts) -> _Rows:
    for entry in sums.measured(report["accumulators"]):
        is_worst = entry["name"] == report.get("worst_layer")
        yield {
            "name": entry["name"],
            "range": span_text(entry["measured"]["range"]),
            "bits spare": sums.bits_text(sums.measured_headroom(entry)),
            "error, of sum |terms|": sums.error_text(sums.measured_error(entry)),
            "": "worst" if is_worst else "not finite" * (not entry["measured"]["finite"]),
        }


def _checks(report: Facts) -> _Rows:
    places: dict[str, list[str]] = defaultdict(list)
    for check in report["checks"]:
        places[check["what"]].append(check["where"])
    for what, where in places.items():
        more = len(where) - _PLACES_LISTED
        listed = ", ".join(where[:_PLACES_LISTED]) + f" and {counted(more, 'other')}" * (more > 0)
        yield {"that": what, "where": listed}


def _host_stages(report: Facts) -> _Rows:
    for stage in report.get("host_stages", ()):
        for step in stage["steps"]:
            when = f"{stage['when']} the launch"
            yield {"when": when, "as the chip cannot": step["what"], "where": step["where"]}


def _plan(report: Facts) -> _Rows:
    used = ", ".join(report["instructions"]) or "none"
    row = {"target": report["target"], "cores": report["cores_used"], "instructions": used}
    if estimate := report["estimate"]:
        row |= {
            "estimated time": f"{estimate['seconds'] * 1e6:.1f} us",
            "launch": time_of(estimate, "launch"),
            "roofline": time_of(estimate, "roofline"),
            "cycles": estimate["cycles"],
            "of peak": percent(estimate["utilization"]),
            "limited by": estimate["bound_by"],
            "weakest evidence": estimate["evidence"],
        }
    yield row


def _programs(report: Facts) -> _Rows:
    for place, program in enumerate(report.get("decoder", {}).get("programs", ())):
        estimate, layers = program["estimate"], program["layers"]
        yield {
            "target": report["target"] * (place == 0),
            "phase": program["phase"] or "both",
            "runs": counted(len(layers), "layer") if layers else "the head",
            "weight bytes of one": program["weight_bytes"],
            "estimated time of one": duration(estimate["seconds"]),
            "roofline": time_of(estimate, "roofline"),
            "limited by": estimate["bound_by"],
        }


def _memories(report: Facts) -> _Rows:
    for place, memory in enumerate(report["memories"]):
        yield {
            "target": report["target"] * (place == 0),
            "memory": memory["name"],
            "bytes used": memory["used_bytes"],
            "of": memory["capacity_bytes"] or "",
            "full": percent(share_used(memory)) * bool(share_used(memory)),
        }


def _strategies(report: Facts) -> _Rows:
    for place, plan in enumerate(report["plans"] if len(report["plans"]) > 1 else ()):
        name = plan["name"] + " (chosen)" * (place == 0)
        row = {"target": report["target"], "strategy": name, "cycles": plan["cycles"]}
        for kind in ("computing", "moving"):
            row[kind] = ", ".join(f"{what} {n}" for what, n in Counter(plan[kind]).most_common())
        yield row


def _charged(report: Facts, key: str) -> Any:
    """Stored reports may have no account."""
    return (report.get("charged") or {}).get(key, {})


def _executed(report: Facts) -> _Rows:
    if counts := Counter(_charged(report, "instructions")).most_common():
        listed = ", ".join(f"{mnemonic} {count}" for mnemonic, count in counts)
        yield {"target": report["target"], "executions on all cores": listed}


def _moved(report: Facts) -> _Rows:
    for place, (route, totals) in enumerate(_charged(report, "routes").items()):
        yield {"target": report["target"] * (place == 0), "route": route, **totals}


def _commanded(report: Facts) -> _Rows:
    if dma := _charged(report, "dma"):
        counts = {name.replace("_", " "): n for name, n in dma.items() if name != "words"}
        yield {"target": report["target"], **counts}


def _scalar_loops(report: Facts) -> _Rows:
    for loop in _charged(report, "scalar_loops"):
        row = {"target": report["target"], "step": loop["what"], "elements": loop["elements"]}
        yield row | {"of the estimate": percent(loop["share"]), "where": loop["where"]}


def _padded_slots(report: Facts) -> _Rows:
    for slot in report["padded_slots"]:
        sizes = {"bytes": slot["bytes"], "bytes to allocate": slot["slot_bytes"]}
        yield {"target": report["target"], "tensor": slot["name"], **sizes}


def _spills(report: Facts) -> _Rows:
    """Stored reports may have none."""
    spills = report.get("spills", [])
    shown, rest = spills[:_MOST_SPILLS], spills[_MOST_SPILLS:]
    if rest:
        size = sum(spill["bytes"] for spill in rest)
        shown = [*shown, {"where": f"{len(rest)} more", "bytes": size, "reason": ""}]
    for place, spill in enumerate(shown):
        yield {"target": report["target"] * (place == 0), **spill}


def _stages(report: Facts) -> Iterator[Section]:
    products, regions, title = [], [], ""
    for number, stage in enumerate(report["stages"], 1):
        core, worker = stage["names"]
        for product in stage["products"]:
            row = {"stage": number, "product": product["where"], f"{core}s": stage["cores"]}
            row |= {"blocks": product["blocks"], "tiles in one": product["tiles"]}
            row[f"its {worker}s"] = product["workers"]
            products.append(row | {key: product[key] for key in ("chunks", "buffers", "output")})
        for region in stage["scratchpad"]:
            title = f"Map of each {core}'s {region['memory']}"
            columns = "address", "bytes", "buffers", "holds", "largest"
            regions.append({"stage": number} | {key: region[key] for key in columns})
    yield from _section(f"Products on {report['target']}", products)
    yield from _section(title, regions)


def _remarks(key: str, reports: Sequence[Facts]) -> _Rows:
    targets: dict[str, list[str]] = defaultdict(list)
    for report in reports:
        for text in report[key]:
            targets[text].append(report["target"])
    return ({"target": ", ".join(names), "": text} for text, names in targets.items())


def _section(title: str, *parts: Iterable[dict[str, object]]) -> Iterator[Section]:
    """Yields the table without its empty columns, or nothing if it has no rows."""
    if rows := list(chain(*parts)):
        header = [key for key in max(rows, key=len) if any(row.get(key, "") != "" for row in rows)]
        yield Section(title, header, [[str(row.get(key, "")) for key in header] for row in rows])


def sections(reports: Sequence[Facts]) -> Iterator[Section]:
    """Every table, in order. `reports` must not include refusals."""
    for title, rows_of in (
        ("Dimensions{}, for all of whose sizes the proofs and bounds hold", _dimensions),
        ("Integer sums{}", _integer_sums),
        ("Float sums{}, and who decided their formats", _float_sums),
        ("Measured with this input{}", _measured),
        ("Checked as the program runs{}", _checks),
        ("Run by the host{}, outside the estimate", _host_stages),
    ):
        for on, rows in merge_equal(reports, rows_of):
            yield from _section(title.format(on), rows)
    yield from _section("Plan", *map(_plan, reports))
    yield from _section("Programs, each planned and verified once", *map(_programs, reports))
    has_dimensions = any(report.get("dimensions") for report in reports)
    title = "Memories" + ", at the capacities" * has_dimensions
    yield from _section(title, *map(_memories, reports))
    for report in reports:
        yield from _stages(report)
    yield from _section("Strategies compared, by estimate", *map(_strategies, reports))
    yield from _section("Instructions charged", *map(_executed, reports))
    yield from _section("Moves charged", *map(_moved, reports))
    yield from _section("DMA commands charged", *map(_commanded, reports))
    yield from _section("Scalar loops", *map(_scalar_loops, reports))
    yield from _section("Spills to off-chip memory", *map(_spills, reports))
    yield from _section("Padded slots", *map(_padded_slots, reports))
    yield from _section("Notes", _remarks("notes", reports))
    yield from _section("Guessed about the hardware", _remarks("assumes", reports))
