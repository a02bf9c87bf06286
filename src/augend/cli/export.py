"""`augend export`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from augend.api.folders import check_folder
from augend.cli.models import builder
from augend.cli.terminal import say
from augend.export.papers import evidence


def export_model(
    model: str, folder: str, options: dict[str, Any], *, phases: bool, overwrite: bool
) -> None:
    check_folder(Path(folder), overwrite)
    program = builder(model)(options)
    program.export(folder, phases=phases, overwrite=overwrite)
    say(f"Exported for {program.target.name}. To build and run it, see {Path(folder, 'README.md')}")
    say(evidence(program.target))
