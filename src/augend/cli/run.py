"""`augend run`: runs a model once, and summarises or saves its outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import augend as ag
from augend.api.program import unwrap
from augend.cli import digits
from augend.cli.arrays import write_arrays
from augend.cli.inputs import SEED, Example
from augend.cli.models import Model
from augend.cli.terminal import say, shape_text, table
from augend.host.files import refuse_to_overwrite
from augend.numerics.dtypes import Array
from augend.wording import duration

_VALUES_SHOWN = 6


def run_model(
    model: str,
    input_files: Sequence[str],
    sizes: Mapping[str, int],
    output: Path | None,
    options: dict[str, Any],
) -> None:
    start = perf_counter()
    program, inputs = Model(model, input_files, output).build_with_inputs(options)
    load_seconds = perf_counter() - start
    if inputs is None:
        example = Example.of(program, sizes)
        inputs = example.random_inputs()
        say(f"No --input was given, so the inputs are random (seed {SEED}).")
        example.say()
        say()
    _run(program, inputs, output, load_seconds)


def run_example(output: Path | None, options: dict[str, Any]) -> None:
    if output:
        refuse_to_overwrite(output, [str(Path(digits.__file__).with_suffix(".npz"))])
    arrays = digits.load_arrays()
    start = perf_counter()
    program = digits.compile_classifier(arrays, **options)
    load_seconds = perf_counter() - start
    say("No MODEL was given, so this is the bundled int8 classifier of handwritten digits.")
    say(f"{digits.CREDIT}\n")
    (scores,) = _run(program, [arrays["images"]], output, load_seconds)
    right, count = int(np.sum(scores.argmax(axis=1) == arrays["labels"])), len(scores)
    say(f"Accuracy: {right / count:.1%} ({right} of {count} held-out images).")


def _run(
    program: ag.Program, inputs: list[Array], output: Path | None, load_seconds: float
) -> tuple[Array, ...]:
    is_simulated, start = program.target.is_simulated, perf_counter()
    results = unwrap(program).run(inputs)
    seconds = perf_counter() - start
    pairs = list(zip(program.outputs, results, strict=True))
    # Saved first, so that a reader who closes the pipe early still gets the file.
    if output:
        write_arrays(output, {port.name: array for port, array in pairs})

    say(f"{program.report}\n")
    table(
        ("output", "type", "shape", "min", "max", "mean", "values"),
        [(name, str(dtype), shape_text(a.shape), *_summary(a)) for (name, _, dtype), a in pairs],
    )
    name, compiled = program.target.name, f"{duration(load_seconds)} to compile or load"
    if is_simulated:
        say(f"\nThis was simulated; nothing ran on {name}.")
        say(f"Time on this machine: {compiled}, {duration(seconds)} to simulate.")
    else:
        say(f"\nTime on {name}: {compiled}, {duration(seconds)} for the first call.")
    if output:
        say(f"Wrote {output}.")
    return results


def _summary(array: Array) -> tuple[str, ...]:
    """The least, greatest and mean values, and the first few."""
    if not array.size:
        return "-", "-", "-", "-"
    with np.errstate(all="ignore"):
        figures = array.min(), array.max(), array.mean(dtype=np.float64)
    first = " ".join(map(_number, array.flat[:_VALUES_SHOWN]))
    return *map(_number, figures), first + (" ..." if array.size > _VALUES_SHOWN else "")


def _number(value: Any) -> str:
    return str(int(value)) if value.dtype.kind in "iub" else f"{float(value):.6g}"
