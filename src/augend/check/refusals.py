"""Words a refusal that many places share, for the author of Python or for a model's user."""

from __future__ import annotations

from collections.abc import Iterable

from augend.errors import CapacityError, UnsupportedError
from augend.ir import Location
from augend.wording import counted

CUT_SHORT = (
    "end the model before this with --tensor NAME (outputs= in Python), or use another target"
)
ONLY_AT_THE_EDGES = "and its host takes only steps that have products on just one side"


def is_in_a_model(location: Location) -> bool:
    """Whether it is a model's node, which its user cannot edit as they would a line of Python."""
    return bool(location.node) and not location.file


def with_advice_on_models(error: CapacityError) -> CapacityError:
    """Replaces the advice at the end of a plan's refusal, which is for a kernel's author."""
    problem = str(error).rpartition("; ")[0] or str(error)
    return CapacityError(f"{problem}; give smaller sizes with --shape, {CUT_SHORT}")


def advice_on_overflow(can_check: bool) -> str:
    """For a model's sum that cannot be proved."""
    if can_check:
        return 'To check it as the model runs, pass --overflow check (overflow="check" in Python)'
    return f"Only a CPU can check a sum as it runs, so {CUT_SHORT}"


def first_of(locations: Iterable[Location]) -> str:
    first, *others = dict.fromkeys(locations)
    return f"{first} and {counted(len(others), 'other')}" if others else str(first)


def said_once(problems: Iterable[tuple[Location, str]]) -> UnsupportedError:
    """Shows each line of Python, but of a model's nodes with one problem names only the first."""
    places: dict[tuple[str, Location | None], list[Location]] = {}
    for location, problem in problems:
        line = None if is_in_a_model(location) else location
        places.setdefault((problem, line), []).append(location)
    lines = (
        line.explain(problem) if line else f"{first_of(nodes)}: {problem}"
        for (problem, line), nodes in places.items()
    )
    return UnsupportedError("\n".join(dict.fromkeys(lines)))
