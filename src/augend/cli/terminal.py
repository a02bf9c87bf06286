"""Printing. Names come from other people's files, so nothing is read as markup or control codes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

import click

from augend.wording import printable

_UNLIMITED_WIDTH = 10_000


def plain(text: str) -> str:
    """`text` on one line, with control characters and unencodable ones escaped."""
    shown = printable(text)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # It is None if it was closed.
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "", *, err: bool = False) -> None:
    click.echo("\n".join(plain(line.expandtabs()) for line in text.split("\n")), err=err)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, numbers: int = 0) -> None:
    """The last `numbers` columns are aligned to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, show_header=any(header))
    for position, title in enumerate(header):
        is_number = position >= len(header) - numbers
        grid.add_column(title, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(plain(cell)) for cell in row))
    # In a pipe, each row stays on one line for the tools that read it.
    Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH).print(grid)


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
