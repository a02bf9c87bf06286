"""`program.export`: lowers a program for its exporter, and runs it to make the test vectors."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from augend.check.engine import Verified
from augend.driver.options import Options
from augend.driver.pipeline import lower
from augend.driver.program import CompiledProgram
from augend.driver.simulating import simulate
from augend.driver.targets import adds_pairs
from augend.errors import InputError, UnsupportedError
from augend.export import exporter_for
from augend.export.folder import Run, folder_contents
from augend.export.source import Source
from augend.host.files import check_folder, refuse_to_overwrite, write_folder
from augend.ir.inequalities import highest
from augend.numerics.arguments import as_flag


def export(
    program: CompiledProgram,
    folder: str | os.PathLike[str],
    phases: bool,
    overwrite: bool,
    protected: Sequence[str] = (),
) -> None:
    """Even with `overwrite`, it never replaces the program's source files, or `protected` ones."""
    options = program.options
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"the folder must be a path, not {folder!r}")
    phases, overwrite = as_flag(phases, "phases"), as_flag(overwrite, "overwrite")
    if not options.verify:
        raise UnsupportedError("only a verified program is exported; compile without verify=False")
    exporter = exporter_for(options.target)
    check_folder(Path(folder), overwrite)
    _check_bounded(program)

    lowered = program.lower() if phases else lower(program.function, options, phases=False)
    runnable = program.runnable_options()
    is_exact = runnable == options or not _adds_in_pairs(lowered.engine)
    sizes, _ = program.signature.example({})
    source = Source.of(lowered.engine, phases, is_exact, sizes)._replace(graph=lowered.source)
    printed = exporter(source)
    if options.target.is_simulated:
        run: Run = partial(simulate, lowered.engine, program.slots)
    else:
        run = (program if runnable == options else CompiledProgram(program.function, runnable)).run
    files = folder_contents(source, printed, _manifest_options(options), run)
    if overwrite:
        protected = [*protected, *program.source_files()]
        for name in files:
            refuse_to_overwrite(Path(folder, name), protected)
    write_folder(Path(folder), files, overwrite)


def _check_bounded(program: CompiledProgram) -> None:
    """An exported object cannot grow, so its capacities must cover all that the program takes."""
    pairs = zip(sorted(program.source.dimensions), sorted(program.function.dimensions), strict=True)
    names = [str(own.dim) for own, capped in pairs if highest(own.high) > highest(capped.high)]
    if names:
        raise UnsupportedError(
            f"an export needs a maximum for {' and '.join(map(repr, names))}; give one in the "
            f"input's shape, as ag.Dim({names[0]!r}, max=512) or as in --shape x=1,tokens:512"
        )


def _manifest_options(options: Options) -> dict[str, object]:
    threads = {} if options.target.is_simulated else {"threads": options.threads}
    return {**threads, "overflow": options.overflow, "precision": asdict(options.precision)}


def _adds_in_pairs(engine: Verified) -> bool:
    used = {op.attrs.get("instruction") for op in engine.function.body.walk()}
    return any(adds_pairs(each) and each.name in used for each in engine.target.instructions)
