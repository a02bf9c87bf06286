"""Reports as plain text: the answers first, with a column for each target, and then the tables."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from math import ceil

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from augend.report.advice import advice
from augend.report.answers import Answer, accepted, answers, grounds, headline, reason
from augend.report.facts import Facts
from augend.report.tables import Section, sections
from augend.wording import printable

_WIDTH, _TABLE_WIDTH = 100, 120

_GAP = 2
_NARROWEST_COLUMN, _WIDEST_COLUMN = 18, 60
_LINES_OF_A_REFUSAL = 12

_Rows = dict[str, list[Answer]]


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(printable(text), width, subsequent_indent=indent, break_on_hyphens=False)


def _cell(answer: Answer, width: int) -> list[str]:
    whole = "; ".join([answer.verdict, *answer.details])
    parts = [whole] if len(whole) <= width else [answer.verdict, *answer.details]
    return [line for part in parts for line in _wrapped(part, width, " ")]


def _reason(report: Facts, width: int) -> list[str]:
    """A refusal's message, without the source excerpts, which a narrow column would break."""
    prose = (line for line in reason(report) if not line.startswith("    "))
    return ["no, it refuses:", *(part for line in prose for part in _wrapped(line, width))]


def _beside(columns: Sequence[Sequence[str]], widths: Sequence[int]) -> list[str]:
    return [
        "".join(
            text + " " * (width + _GAP - cell_len(text))
            for text, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in zip_longest(*columns, fillvalue="")
    ]


def _heading(report: Facts, width: int) -> list[str]:
    return [*_wrapped(report["target"], width), "-" * width]


def _answered(reports: Sequence[Facts], rows: _Rows, margin: int, each: int) -> list[str]:
    """The table of answers. A detail that all targets share is printed once, across them."""
    widths, across = [margin, *[each] * len(reports)], len(reports) * (each + _GAP) - _GAP
    lines = _beside([[], *(_heading(report, each) for report in reports)], widths)
    for question, row in rows.items():
        first, *others = row
        common = [text for text in first.details if others and all(text in a.details for a in row)]
        own = (a._replace(details=[text for text in a.details if text not in common]) for a in row)
        lines += _beside([[question], *(_cell(answer, each) for answer in own)], widths)
        if common:
            lines += _beside([[], _wrapped(f"all: {'; '.join(common)}", across, " ")], widths[:2])
    return lines


def _side_by_side(reports: Sequence[Facts], width: int, cut: list[Facts]) -> Iterator[str]:
    """A column for each target, refusals last. Those that had to be shortened go into `cut`."""
    reports = sorted(reports, key=lambda report: "refused" in report)
    margin = max(map(len, answers(reports)))
    most = max((width - margin) // (_NARROWEST_COLUMN + _GAP), 1)
    across = ceil(len(reports) / ceil(len(reports) / most))
    each = min(max((width - margin) // across - _GAP, _NARROWEST_COLUMN), _WIDEST_COLUMN)
    for first in range(0, len(reports), across):
        shown = reports[first : first + across]
        taken = accepted(shown)
        rows = {question: list(filter(None, row)) for question, row in answers(taken).items()}
        columns = [_answered(taken, rows, margin, each) if taken else ["", "", next(iter(rows))]]
        room = max(len(columns[0]), _LINES_OF_A_REFUSAL)
        for report in shown[len(taken) :]:
            columns.append([*_heading(report, each), *_reason(report, each)])
            if len(columns[-1]) > room:
                columns[-1][room - 1 :] = ["(more below)"]
                cut.append(report)
        left = margin + len(taken) * (each + _GAP)
        yield from (*_beside(columns, [left, *[each] * (len(columns) - 1)]), "")


def summary(reports: Sequence[Facts], width: int = _WIDTH) -> str:
    cut: list[Facts] = []
    lines = [*_wrapped(": ".join(headline(reports)), width), *_side_by_side(reports, width, cut)]
    if rests_on := grounds(reports):
        lines.append("What does that rest on?")
        lines += (*(line for text in rests_on for line in _wrapped(f"- {text}", width, "  ")), "")
    lines.append("What should change?")
    lines += (line for text in advice(reports) for line in _wrapped(f"- {text}", width, "  "))
    for report in cut:
        lines += ["", printable(f"{report['target']} refuses with {report['refused']['error']}:")]
        lines += map(printable, report["refused"]["message"].split("\n"))
    return "\n".join(lines)


def _table(section: Section, width: int) -> str:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), safe_box=True)
    for name in section.header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in section.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    page = io.StringIO()
    console = Console(file=page, width=width, color_system=None, force_jupyter=False)
    console.print(Text(printable(section.title)), table)
    ruled = page.getvalue().replace("\N{BOX DRAWINGS LIGHT HORIZONTAL}", "-")
    return "\n".join(line.rstrip() for line in ruled.splitlines())


def tables(reports: Sequence[Facts], width: int = _TABLE_WIDTH) -> list[str]:
    return [_table(section, width) for section in sections(accepted(reports))]


def as_text(reports: Sequence[Facts]) -> str:
    return "\n\n".join([summary(reports), *tables(reports)])
