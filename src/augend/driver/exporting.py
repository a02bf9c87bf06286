"""`program.export`: lowers a program for its exporter, and runs it to make the test vectors."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path, PurePosixPath

from augend.backends.lowered import Lowered
from augend.check.engine import Verified
from augend.driver.hosting import host_options, run_stages
from augend.driver.options import Options
from augend.driver.pipeline import lower
from augend.driver.program import CompiledProgram
from augend.driver.simulating import chip_run, simulate
from augend.driver.targets import adds_pairs, find_target, portable
from augend.errors import InputError, UnsupportedError
from augend.export import exporter_for
from augend.export.folder import Run, folder_contents, seeded_vectors
from augend.export.source import Source
from augend.export.stages import FOLDERS, stage_facts, stage_usage
from augend.export.together import check_names, joint_files
from augend.graph.host_stages import Place
from augend.host.files import check_folder, refuse_to_overwrite, write_folder
from augend.ir import Value
from augend.ir.inequalities import highest
from augend.numerics.arguments import as_flag
from augend.numerics.dtypes import Array
from augend.targets.record import Target

_PORTABLE = "cpu:generic"
_Files = dict[str, str | bytes]


def export(
    program: CompiledProgram,
    folder: str | os.PathLike[str],
    phases: bool,
    overwrite: bool,
    protected: Sequence[str] = (),
    host: str | Target | None = None,
) -> None:
    """Even with `overwrite`, it never replaces the program's source files, or `protected` ones."""
    phases, cpu = _checked([program], folder, phases, overwrite, host)
    files, _ = _contents(program, phases, cpu)
    _write(folder, files, overwrite, [*protected, *program.source_files()])


def export_all(
    programs: Mapping[str, CompiledProgram],
    folder: str | os.PathLike[str],
    phases: bool,
    overwrite: bool,
    protected: Sequence[str] = (),
    host: str | Target | None = None,
) -> None:
    """Each program in a folder of its name, with whatever their exporter adds to join them."""
    check_names(programs)
    first, *others = (portable(program.options.target) for program in programs.values())
    if other := next((each for each in others if each != first), None):
        raise InputError(
            f"programs that are exported together have one target, not {first.name} and "
            f"{other.name}; export each target's to a folder of its own"
        )
    phases, cpu = _checked([*programs.values()], folder, phases, overwrite, host)
    files, sources = dict[str, str | bytes](), dict[str, Source]()
    for name, program in programs.items():
        own, sources[name] = _contents(program, phases, cpu, f"_{name}")
        files |= {f"{name}/{path}": content for path, content in own.items()}
        protected = [*protected, *program.source_files()]
    _write(folder, files | joint_files(sources), overwrite, protected)


def _checked(
    programs: Sequence[CompiledProgram],
    folder: object,
    phases: bool,
    overwrite: bool,
    host: str | Target | None,
) -> tuple[bool, Target]:
    """Refuses what it can before any work is done. Gives `phases`, and the host's record."""
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"the folder must be a path, not {folder!r}")
    phases, overwrite = as_flag(phases, "phases"), as_flag(overwrite, "overwrite")
    if not all(program.options.verify for program in programs):
        raise UnsupportedError("only a verified program is exported; compile without verify=False")
    exporter_for(programs[0].options.target)
    if (cpu := find_target(host or _PORTABLE)).is_simulated:
        raise InputError(f"the host must be a CPU, such as {_PORTABLE}, and not {cpu.name}")
    check_folder(Path(folder), overwrite)
    for program in programs:
        _check_bounded(program)
    return phases, cpu


def _write(
    folder: str | os.PathLike[str], files: _Files, overwrite: bool, protected: Sequence[str]
) -> None:
    for name in files if overwrite else ():
        refuse_to_overwrite(Path(folder, name), protected)
    write_folder(Path(folder), files, overwrite)


def _contents(
    program: CompiledProgram, phases: bool, cpu: Target, suffix: str = ""
) -> tuple[_Files, Source]:
    """The files, and what the target's were printed from. `suffix` ends each entry's name."""
    lowered = program.lower() if phases else lower(program.function, program.options, phases=False)
    if lowered.staged:
        return _in_stages(program, lowered, phases, cpu, suffix)
    return _in_one_piece(program, lowered, phases, suffix)


def _in_one_piece(
    program: CompiledProgram, lowered: Lowered, phases: bool, suffix: str
) -> tuple[_Files, Source]:
    options, runnable = program.options, program.runnable_options()
    is_exact = runnable == options or not _adds_in_pairs(lowered.engine)
    sizes, _ = program.signature.example({})
    source = Source.of(lowered.engine, phases, is_exact, sizes)._replace(graph=lowered.source)
    source = source._replace(name=source.name + suffix)
    printed = exporter_for(options.target)(source)
    if options.target.is_simulated:
        run: Run = partial(simulate, lowered.engine, program.slots)
    else:
        run = (program if runnable == options else CompiledProgram(program.function, runnable)).run
    shapes = [tensor.shape for tensor in source.tensors if tensor.role in ("in", "inout")]
    vectors = seeded_vectors(lowered.source, shapes, run)
    return folder_contents(source, printed, _manifest_options(options), vectors), source


def _in_stages(
    program: CompiledProgram, lowered: Lowered, phases: bool, cpu: Target, suffix: str
) -> tuple[_Files, Source]:
    """The chip's export, with a C export for each host stage in a folder inside it."""
    staged, on_cpu = lowered.staged, host_options(program.options, cpu)
    assert staged is not None
    runs: dict[Place, Run] = {"chip": chip_run(lowered)}
    sources: dict[Place, Source] = {"chip": Source.of(lowered.engine, phases)}
    sources["chip"] = sources["chip"]._replace(graph=lowered.source)
    for stage in staged.on_host:
        here = program.on_host(stage)
        runs[stage.place], sources[stage.place] = (
            here.run,
            Source.of(lower(here.source, on_cpu).engine),
        )
    sources = {place: each._replace(name=each.name + suffix) for place, each in sources.items()}
    printed = {place: exporter_for(each.program.target)(each) for place, each in sources.items()}
    printed["chip"] = printed["chip"]._replace(
        usage=f"{stage_usage(staged, sources)}\n\n{printed['chip'].usage.strip()}",
        facts={**printed["chip"].facts, **stage_facts(staged, sources)},
    )
    tensors: dict[Value, Array] = {}

    def run(inputs: Sequence[Array]) -> Sequence[Array]:
        tensors.update(run_stages(staged, runs, inputs))
        return ()

    seeded_vectors(staged.whole, [slot.shape for slot in program.slots if slot.role == "in"], run)
    files: dict[str, str | bytes] = {}
    for stage in staged.stages:
        inputs, outputs = ([tensors[p.value] for p in own] for own in (stage.inputs, stage.results))
        place, options = stage.place, program.options if stage.place == "chip" else on_cpu
        own = folder_contents(
            sources[place], printed[place], _manifest_options(options), (inputs, outputs)
        )
        files |= {PurePosixPath(FOLDERS[place], name).as_posix(): own[name] for name in own}
    return files, sources["chip"]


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
