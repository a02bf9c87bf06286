"""How messages and reports show the names in a model, which are untrusted text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from augend.errors import InputError, UnsupportedError
from augend.wording import printable

T = TypeVar("T")
_LONGEST_IN_MESSAGE = 100
_LONGEST_IN_TABLE = 28
_MOST_LISTED = 16
_MOST_FORMS = 100
EXPORT_WITHOUT = "Export the model with only those, or the part of it that has no others."


def shortened(text: str, longest: int = _LONGEST_IN_MESSAGE) -> str:
    """`text` made printable, and without its middle if it is long."""
    half = longest // 2
    return printable(f"{text[:half]}...{text[-half:]}" if len(text) > longest else text)


def quoted(name: str) -> str:
    """A name as messages show it."""
    return f"'{shortened(name)}'"


def listed(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def refuse_unsupported(
    found: Iterable[tuple[str, str]], kind: str, page: str, advice: str = EXPORT_WITHOUT
) -> None:
    """One error for all the forms that Augend lacks, and their places. `kind` names those."""
    places: dict[str, list[str]] = {}
    for form, place in dict.fromkeys(found):
        places.setdefault(form, []).append(place)
    rows = [f"{form}: {listed(places[form])}" for form in sorted(places)[:_MOST_FORMS]]
    rows += [f"and {len(places) - _MOST_FORMS} more"] * (len(places) > _MOST_FORMS)
    if rows:
        raise UnsupportedError(
            "\n  ".join([f"Augend cannot import these, listed with {kind}:", *rows])
            + f"\n{page} lists the operators and types that it imports. {advice}"
        )


def layer_name(tensor: str) -> str:
    """A label for a report's table, from the name of the tensor that a layer gives."""
    # Converters join the paths of fused layers with ";", and a path's end says the most.
    path = tensor.partition(";")[0]
    if len(path) <= _LONGEST_IN_TABLE:
        return path
    tail = path[-_LONGEST_IN_TABLE - 1 :]
    return tail.partition("/")[2] or tail[1:]


def chosen(wanted: Sequence[str], tensors: Mapping[str, T]) -> tuple[T, ...]:
    """The tensors that `outputs` names, as the file spells them or as Augend shows them."""
    known = {printable(name): tensor for name, tensor in tensors.items()} | dict(tensors)
    for name in (name for name in wanted if name not in known):
        from difflib import get_close_matches

        near = get_close_matches(name, known, n=3, cutoff=0.4) or list(known)[-3:]
        others = listed(list(map(quoted, near)))
        raise InputError(f"it has no tensor called {quoted(name)}; the nearest are {others}")
    return tuple(known[name] for name in wanted)
