"""What a compile proved and planned, for people and for programs."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from augend.host.float_modes import in_default_modes
from augend.report.facts import PRIVATE, Facts


class Report:
    """Prints as a table. `to_dict()` has the same facts, under a schema number."""

    __slots__ = ("_facts", "_profile")

    def __init__(self, facts: Facts, profile: Callable[[], Facts] | Facts | None = None) -> None:
        """`profile` is the data for the page's drawings, or a function that computes it."""
        self._facts, self._profile = facts, profile

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy({key: fact for key, fact in self._facts.items() if key != PRIVATE})

    @in_default_modes
    def to_html(self) -> str:
        """One self-contained page."""
        from augend.report.page import as_page

        return as_page([self._facts], [self._profiled()])

    @in_default_modes
    def _profiled(self) -> Facts | None:
        profile = self._profile  # Read once, since another thread may replace it.
        if callable(profile):
            self._profile = profile = profile()
        return profile

    @in_default_modes
    def _repr_html_(self) -> str:
        from augend.report.page import as_page

        return as_page([self._facts], [self._profiled()], "report.html")

    def __reduce__(self) -> tuple[Any, ...]:
        return Report, (self._facts, self._profiled())

    @in_default_modes
    def __repr__(self) -> str:
        from augend.report.text import as_text

        return as_text([self._facts])
