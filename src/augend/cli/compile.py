"""`augend compile`: fills the cache, so that a copy of it can be shipped."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from augend.api.program import Program
from augend.cli.inputs import Example
from augend.cli.models import Model
from augend.cli.terminal import say
from augend.driver import models
from augend.driver.decoders import DecoderModel
from augend.driver.options import NAMES, Options, available_cores, resolve
from augend.driver.program import CompiledProgram
from augend.driver.targets import host_target, pin, portable, runs_here
from augend.errors import CapacityError, InputError
from augend.ir import Function
from augend.runtime import cache, native
from augend.wording import counted, printable, sizes_text

_SPARE_THREADS = (1, 8, 64)
"""Other machines have other cores, and run the next larger plan on as many as they have."""


def compile_model(
    model: str,
    targets: Sequence[str],
    threads: Sequence[int],
    flags: dict[str, Any],
    tuning_sizes: Mapping[str, int] | None = None,
) -> None:
    """Given `tuning_sizes`, it tunes the model, on inputs whose dimensions have those sizes."""
    source, shapes, outputs = Model(model), flags.get("shapes"), flags.get("outputs")
    chosen = {name: value for name, value in flags.items() if name in NAMES}
    opened: Callable[[Options], models.Model] = partial(models.Model, model, outputs=outputs)
    if source.is_decoder(flags):
        opened = partial(DecoderModel, model, context=flags.get("context"))
    asked = list(dict.fromkeys(threads or [available_cores()]))
    settings = [
        (name, resolve(name, count, **chosen)) for name in targets or ["cpu"] for count in asked
    ]
    if tuning_sizes is not None:
        _check_tunable(source.is_script or source.is_decoder(flags), [each for _, each in settings])
    folder, keys = cache.folder_path(), list[str]()
    if problem := cache.write_problem():
        raise InputError(
            f"the cache folder {printable(folder)} cannot be filled ({problem}); set "
            "AUGEND_CACHE_DIR to a folder that only you can write"
        )
    for spelling, options in settings:
        if options.target == portable(host_target()):
            options = options._replace(target=host_target())
        target, counts = options.target, [options.threads]
        if source.is_script:
            program = source.build(flags | {"target": spelling, "threads": options.threads})
            keys += [] if program.target.is_simulated else [pin(program.target)]
        elif tuning_sizes is None:
            keys += opened(options).ship(shapes, packs=True)
        else:
            tuned = _tuned(opened(options).graph(shapes), options, tuning_sizes)
            keys += opened(tuned).ship(shapes, packs=True)
        if not (threads or source.is_script or target.is_simulated):
            for count in sorted(set(_SPARE_THREADS) - set(counts)):
                # They share one copy of the raw weights, since each plan may pack its own way.
                keys += opened(options._replace(threads=count)).ship(shapes, packs=False)
                counts.append(count)
        if not target.is_simulated:
            architecture = target.processor.triple.partition("-")[0]
            for name in native.LEVELS:
                native.object_code(name, architecture)
                keys.append(native.key(name, architecture))
        plans = ", ".join(counted(count, "thread") for count in sorted(counts))
        say(f"Compiled for {target.name}{f' on {plans}' * (not target.is_simulated)}.", err=True)
    if not all(map(cache.holds, keys)):
        raise CapacityError(
            f"the cache folder {printable(folder)} could not keep all of this; it holds "
            f"{cache.LIMIT_BYTES >> 30} GiB, and half of that for one model's weights. "
            "Free some disk space, or give fewer targets and one --threads"
        )
    say(folder)


def _check_tunable(is_other_kind: bool, settings: Sequence[Options]) -> None:
    if is_other_kind:
        raise InputError("--tune takes a model file for ag.load, and not a script or a decoder")
    for options in settings:
        if not runs_here(options.target):
            raise InputError(f"--tune times the model, and {options.target.name} does not run here")
        if options.threads > available_cores():
            raise InputError(
                f"--tune times the model, and this machine has {counted(available_cores(), 'core')}"
                f" for its {options.threads} threads"
            )


def _tuned(graph: object, options: Options, sizes: Mapping[str, int]) -> Options:
    from augend.driver.tuning import tuned

    if not isinstance(graph, Function):
        raise InputError("--tune takes no model with branches, loops or sizes from data")
    program = CompiledProgram(lambda: graph, options)
    example = Example.of(Program(program), sizes)
    where = f"{options.target.name} on {counted(options.threads, 'thread')}"
    say(
        f"Tuning for {where}{f', with {sizes_text(example.sizes)}' * bool(example.sizes)}.",
        err=True,
    )
    best, share = tuned(program, example.random_inputs(), example.sizes)
    gain = f"A call takes {1 - share:.1%} less time." if share < 1 else "Nothing quicker was found."
    say(gain, err=True)
    return best
