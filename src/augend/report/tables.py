"""Reports as tables, with one column for each target where there are several."""

from __future__ import annotations

import html
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Facts = dict[str, Any]

_STYLE = (
    "body{font:15px system-ui,sans-serif;margin:2em}table{border-collapse:collapse}"
    "th,td{border-bottom:1px solid #ccc;padding:.3em .9em;text-align:left}"
)


_ESTIMATES: dict[str, Callable[[Facts], str]] = {
    "estimated time": lambda e: f"{e['seconds'] * 1e6:.1f} us, {e['cycles']} cycles",
    "estimated use of peak": lambda e: f"{e['utilization']:.1%}",
    "limited by": lambda e: e["bound_by"],
    "weakest evidence": lambda e: e["evidence"],
}


class _Section(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def _printable(text: object) -> str:
    """Names come from models, so they must not carry terminal controls."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in str(text))


def _bound(accumulator: Facts) -> str:
    if accumulator["range"] is None:
        return f"error <= {accumulator['error_bound']:.2g} of sum |terms|"
    return "{} to {}".format(*accumulator["range"])


def _formats(accumulator: Facts) -> Iterator[str]:
    for key, layer in accumulator["decided_by"].items():
        yield f"{accumulator[key]} ({layer})" if accumulator[key] else "not rounded"


def _use(memory: Facts | None) -> str:
    if memory is None:
        return ""
    limit = "" if memory["capacity_bytes"] is None else f" of {memory['capacity_bytes']}"
    return f"{memory['used_bytes']}{limit} bytes"


def _strategies(report: Facts) -> Iterator[list[str]]:
    def listed(cycles: dict[str, int]) -> str:
        return ", ".join(
            f"{what} {cycles[what]}" for what in sorted(cycles, key=lambda w: -cycles[w])
        )

    for place, plan in enumerate(report["plans"] if len(report["plans"]) > 1 else ()):
        name = plan["name"] + " (chosen)" * (place == 0)
        spent = map(listed, (plan["computing"], plan["moving"]))
        yield [report["target"], name, str(plan["cycles"]), *spent]


def _stages(report: Facts) -> Iterator[_Section]:
    if not report["stages"]:
        return
    (core, worker), stages = report["stages"][0]["names"], list(enumerate(report["stages"], 1))
    keys = ("blocks", "tiles", "workers", "chunks", "buffers", "output")
    header = ["stage", "product", f"{core}s", "blocks", "tiles in one", f"its {worker}s", *keys[3:]]
    rows = [
        [str(number), product["where"], str(stage["cores"]), *(str(product[key]) for key in keys)]
        for number, stage in stages
        for product in stage["products"]
    ]
    yield _Section(f"Products on {report['target']}", header, rows)
    columns = ["address", "bytes", "buffers", "holds", "largest"]
    regions = [(number, region) for number, stage in stages for region in stage["scratchpad"]]
    if rows := [[str(n), *(str(region[key]) for key in columns)] for n, region in regions]:
        yield _Section(f"Map of each {core}'s {regions[0][1]['memory']}", ["stage", *columns], rows)


def _sections(reports: Sequence[Facts]) -> Iterator[_Section]:
    targets = [report["target"] for report in reports]
    # Verdicts are about the true sums, so every target has the same.
    first = reports[0]
    if first["accumulators"]:
        rows = [
            [a["name"], a["dtype"], str(a["terms"]), a["verdict"], _bound(a)]
            for a in first["accumulators"]
        ]
        yield _Section("Accumulators", ["name", "type", "terms", "verdict", "bound"], rows)
    floats = [(r["target"], a) for r in reports for a in r["accumulators"] if "decided_by" in a]
    if floats:
        header = ["target", "name", "operands", "accumulator", "output", "error, of sum |terms|"]
        rows = [
            [target, a["name"], *_formats(a), f"{a['error_bound']:.2g}"] for target, a in floats
        ]
        yield _Section("Float sums, and who decided their formats", header, rows)
    if first["checks"]:
        rows = [[check["where"], check["what"]] for check in first["checks"]]
        yield _Section("Checked as the program runs", ["where", "that"], rows)
    rows = [
        ["cores", *(str(report["cores_used"]) for report in reports)],
        ["instructions", *(", ".join(report["instructions"]) or "none" for report in reports)],
    ]
    if any(report["estimate"] for report in reports):
        for label, text in _ESTIMATES.items():
            rows.append(
                [
                    label,
                    *(text(report["estimate"]) if report["estimate"] else "" for report in reports),
                ]
            )
    memories = [{memory["name"]: memory for memory in report["memories"]} for report in reports]
    for name in dict.fromkeys(name for by_name in memories for name in by_name):
        rows.append([name, *(_use(by_name.get(name)) for by_name in memories)])
    yield _Section("Plan", ["", *targets], rows)
    for report in reports:
        yield from _stages(report)
    if rows := [row for report in reports for row in _strategies(report)]:
        header = ["target", "strategy", "cycles", "computing", "moving"]
        yield _Section("Strategies compared, by estimate", header, rows)
    slots = [(report["target"], slot) for report in reports for slot in report["padded_slots"]]
    if rows := [[t, s["name"], str(s["bytes"]), str(s["slot_bytes"])] for t, s in slots]:
        yield _Section("Padded slots", ["target", "tensor", "bytes", "bytes to allocate"], rows)
    for title, key in (("Notes", "notes"), ("Guessed about the hardware", "assumes")):
        if rows := [[report["target"], text] for report in reports for text in report[key]]:
            yield _Section(title, ["target", ""], rows)


def as_text(reports: Sequence[Facts]) -> str:
    page = io.StringIO()
    console = Console(file=page, width=160, color_system=None, force_jupyter=False)
    for section in _sections(reports):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, safe_box=True)
        for name in section.header:
            table.add_column(Text(_printable(name)), overflow="fold")
        for row in section.rows:
            table.add_row(*(Text(_printable(cell)) for cell in row))
        console.print(Text(section.title), table, "")
    lines = (
        line.rstrip().replace("\N{BOX DRAWINGS LIGHT HORIZONTAL}", "-")
        for line in page.getvalue().splitlines()
    )
    return "\n".join(lines).rstrip()


def as_html(reports: Sequence[Facts]) -> str:
    def row(tag: str, cells: list[str]) -> str:
        escaped = (html.escape(_printable(cell)) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in escaped)}</tr>"

    title = html.escape(_printable(reports[0]["name"]))
    parts = [f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>']
    parts.append(f"<style>{_STYLE}</style><h1>{title}</h1>")
    for section in _sections(reports):
        body = "\n".join(row("td", cells) for cells in section.rows)
        parts.append(f"<h2>{section.title}</h2><table>{row('th', section.header)}\n{body}</table>")
    return "\n".join(parts) + "</html>\n"
