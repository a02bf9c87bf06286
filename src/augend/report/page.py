"""Reports as HTML, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from augend.report import charts
from augend.report.advice import advice
from augend.report.answers import accepted, answers, grounds, headline, percent, reason
from augend.report.facts import Facts
from augend.report.tables import merge_equal, sections
from augend.wording import printable


def _shown(value: object) -> object:
    """Spells out control characters in every value that a template prints, before escaping."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("augend.report"),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {
        "charts": charts,
        "grounds": grounds,
        "percent": percent,
        "reason": reason,
    }
    return templates


def _render(template: str, reports: Sequence[Facts], **context: object) -> str:
    """Every template starts with the summary."""
    name, size = headline(reports)
    context |= {"name": name, "size": size, "answers": answers(reports), "advice": advice(reports)}
    return _templates().get_template(template).render(context, reports=reports)


def as_page(
    reports: Sequence[Facts], profiles: Sequence[Facts | None], template: str = "page.html"
) -> str:
    """The template "report.html" gives a part of a notebook's page, whose styles stay inside it."""
    named = [(report["target"], each) for report, each in zip(reports, profiles, strict=True)]
    compiled = accepted(reports)
    return _render(
        template,
        reports,
        headroom=merge_equal(compiled, charts.headroom_bars),
        errors=merge_equal(compiled, charts.error_bars),
        profiles=[(target, each) for target, each in named if each and each["layers"]],
        roofline=charts.roofline(named),
        sections=list(sections(compiled)),
    )


def as_card(report: Facts, tensors: Mapping[str, Sequence[object]]) -> str:
    """A program in a notebook: what it takes and gives, and the report's answers."""
    return _render("card.html", [report], tensors=tensors)
