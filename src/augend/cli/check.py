"""`augend check`: compiles a model for one or more targets, and prints their reports."""

from __future__ import annotations

import json
import shutil
import sys
import timeit
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import augend as ag
from augend.api.program import unwrap
from augend.cli.inputs import Example
from augend.cli.models import Model, is_gguf
from augend.cli.terminal import say
from augend.driver.compiled import cache_key
from augend.driver.options import NAMES, resolve
from augend.driver.program import CompiledProgram
from augend.driver.targets import find_target, runs_here
from augend.errors import AugendError, InputError, UnsupportedError
from augend.frontends.shapes import MissingShapes
from augend.host.files import write_file
from augend.numerics.dtypes import Array
from augend.report import Report, sums, text
from augend.report.facts import PRIVATE, SCHEMA, Facts
from augend.wording import counted

_TIMED_CALLS, _TIMED_SECONDS = 200, 0.1
_MOST_TIMED_OPERATIONS, _MOST_TIMED_BYTES = 10**11, 1 << 28
"""A larger program is left to `augend bench`."""


def check_model(
    model: str,
    targets: Sequence[str],
    input_files: Sequence[str],
    options: dict[str, Any],
    *,
    sizes: Mapping[str, int],
    as_json: bool,
    html: Path | None,
) -> None:
    """Raises, after the report, if all targets refuse, or if the input or the page fails."""
    names = [find_target(target).name for target in targets]
    source = Model(model, input_files, html, may_decode=True)
    reports, profiles = list[Facts](), list[Facts | None]()
    refusals, measurements = list[AugendError](), dict[str, Any]()
    for index, setting in enumerate([options | {"target": t} for t in targets] or [options]):
        try:
            if targets and find_target(targets[index]).is_simulated and source.is_decoder(setting):
                facts, first = _planned_decoder(model, setting, sizes)
                reports.append(facts)
                profiles.append(first.profile() if html else None)
                continue
            program, inputs = source.build_with_inputs(setting)
            example = _example(program, inputs, sizes)
            unwrap(program).make_room(example.sizes)  # So that the proofs cover these sizes.
        except AugendError as error:
            is_users = isinstance(error, InputError) and not isinstance(error, MissingShapes)
            if is_users or len(targets) < 2:
                raise
            refusals.append(error)
            kind = InputError if isinstance(error, MissingShapes) else type(error)
            refused = {"error": kind.__name__, "message": str(error)}
            reports.append({"schema": SCHEMA, "target": names[index], "refused": refused})
            profiles.append(None)
            continue
        compiled = unwrap(program)
        facts = compiled.facts["report"]
        if inputs is not None:
            facts = _measured(compiled, inputs, measurements)
        if html or not as_json:
            facts = facts | {PRIVATE: facts[PRIVATE] | _timing(program, inputs, example)}
        reports.append(facts)
        profiles.append(compiled.profile() if html else None)

    failures = [failure for _, failure in measurements.values() if failure]
    if html:
        from augend.report.page import as_page

        try:
            write_file(html, as_page(reports, profiles).encode())
        except InputError as unwritten:  # The compiles took long, so their answers are still shown.
            failures.append(unwritten)
    if as_json:
        dicts = [Report(facts).to_dict() for facts in reports]
        say(json.dumps(dicts if len(dicts) > 1 else dicts[0], indent=2))
    else:
        _print(reports)
    if failures or len(refusals) == len(reports):
        raise (failures or refusals)[0]


def _planned_decoder(
    model: str, options: Mapping[str, Any], sizes: Mapping[str, int]
) -> tuple[Facts, CompiledProgram]:
    from augend.driver.npu_decoders import plan_decoder

    if not is_gguf(model):
        raise UnsupportedError(
            "only a GGUF file is planned as a decoder for an NPU; for any other, leave out "
            "--context and fix its sizes with --shape"
        )
    chosen = resolve(**{name: options[name] for name in NAMES if name in options})
    return plan_decoder(model, chosen, options.get("context"), sizes, "precision" not in options)


def _measured(program: CompiledProgram, inputs: Sequence[Array], known: dict[str, Any]) -> Facts:
    """The report with its measurements, which are kept in `known` for the other targets."""
    from augend.report.measuring import with_measurement

    facts, options = program.facts["report"], program.options
    if not sums.floats(facts):  # Integer sums are the same on every target, so one run serves all.
        options = options._replace(target=find_target("cpu"))
    key = " ".join(cache_key(region.function, options) for region in program.regions)
    if key not in known:
        known[key] = program.measure(inputs)
    return with_measurement(facts, known[key])


def _example(
    program: ag.Program, inputs: Sequence[Array] | None, sizes: Mapping[str, int]
) -> Example:
    if inputs is None:
        return Example.of(program, sizes)
    return Example.like(program, {p.name: x for p, x in zip(program.inputs, inputs, strict=True)})


def _timing(program: ag.Program, inputs: Sequence[Array] | None, example: Example) -> Facts:
    """A CPU has no estimate, so a program that runs here is called a few times."""
    if program.target.is_simulated:
        return {}
    if not runs_here(program.target):
        return {"untimed": "this machine cannot run it"}
    size = sum(slot.nbytes for slot in (*example.inputs, *example.outputs))
    facts = program.report.to_dict()
    operations = 0
    if not example.sizes:  # Otherwise the report's figures are for the capacities.
        size += sum(memory["used_bytes"] for memory in facts["memories"])
        operations = facts["operations"]
    if operations > _MOST_TIMED_OPERATIONS or size > _MOST_TIMED_BYTES:
        return {}
    # A kernel writes to its arrays, and other targets are still to be measured on them.
    arrays = example.random_inputs() if inputs is None else [array.copy() for array in inputs]
    timer, times = timeit.Timer(lambda: program(*arrays)), list[float]()
    try:
        program(*arrays)
        while len(times) < _TIMED_CALLS and sum(times) < _TIMED_SECONDS:
            times.append(timer.timeit(1))
    except AugendError:
        return {"untimed": f"{'random' if inputs is None else 'these'} inputs fail its checks"}
    return {"seconds": median(times), "sizes": example.sizes}


def _print(reports: Sequence[Facts]) -> None:
    """On a terminal, the tables must not push the answers off the screen."""
    if not sys.stdout.isatty():
        say(text.as_text(reports))
        return
    width, height = shutil.get_terminal_size()
    shown, rest = text.summary(reports, width), text.tables(reports, width)
    while rest and f"{shown}{rest[0]}".count("\n") + 6 <= height:
        shown += f"\n\n{rest.pop(0)}"
    say(shown)
    if rest:
        say(f"\nFor {counted(len(rest), 'more table')}, add `| less` or `--html FILE`.")
