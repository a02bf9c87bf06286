"""The files above several programs that are exported together.

An exporter's package may have `join(sources) -> Printed`, which takes them by folder.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from importlib import import_module
from textwrap import fill

from augend.errors import InputError
from augend.export.manifest import MANIFEST, SCHEMA, evidence
from augend.export.source import Printed, Source
from augend.version import VERSION


def check_names(names: Collection[object]) -> None:
    """Each names a folder, and ends the names of its program's functions."""
    if not names:
        raise InputError("there is nothing to export; give at least one program")
    for name in names:
        if not (isinstance(name, str) and re.fullmatch("[a-z0-9][a-z0-9_]{0,39}", name)):
            raise InputError(
                f"{name!r} cannot name a program's folder and functions; use up to 40 lower-case "
                "letters, digits and underscores"
            )


def joint_files(sources: Mapping[str, Source]) -> dict[str, str | bytes]:
    first = next(iter(sources.values()))
    if len({source.name for source in sources.values()}) < len(sources):
        raise InputError("two of these programs' functions would have one name; rename a program")
    join = getattr(import_module(f"{__package__}.{first.toolchain.format}"), "join", None)
    printed: Printed = join(sources) if join else Printed({}, [], "")
    manifest = {
        "schema": SCHEMA,
        "generator": f"augend {VERSION}",
        "target": first.program.target.name,
        "toolchain": first.toolchain._asdict(),
        "programs": [{"folder": folder, "name": each.name} for folder, each in sources.items()],
        **printed.facts,
        "files": sorted(printed.files),
    }
    texts = {
        MANIFEST: json.dumps(manifest, indent=2) + "\n",
        "README.md": _readme(sources, printed),
    }
    return {**printed.files, **texts}


def _readme(sources: Mapping[str, Source], printed: Printed) -> str:
    first = next(iter(sources.values()))
    target = first.program.target
    rows = (
        f"| `{folder}` | `{each.name}` | {', '.join(map(each.type_text, each.variables))} |"
        for folder, each in sources.items()
    )
    parts = [
        f"# Programs for {target.name}",
        fill(f"Written by Augend for {first.toolchain.version}. {evidence(target)}", 100),
        "Each folder is a whole export, with a README of its own.",
        "\n".join(["| folder | program | buffers |", "|---|---|---|", *rows]),
        printed.usage.strip(),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
