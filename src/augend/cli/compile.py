"""`augend compile`: fills the cache, so that a copy of it can be shipped."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from augend.cli.models import Model
from augend.cli.terminal import say
from augend.driver import models
from augend.driver.decoders import DecoderModel
from augend.driver.options import NAMES, Options, available_cores, resolve
from augend.errors import CapacityError, InputError
from augend.runtime import cache, native
from augend.wording import counted, printable

_SPARE_THREADS = (1, 8, 64)
"""Other machines have other cores, and run the next larger plan on as many as they have."""


def compile_model(
    model: str, targets: Sequence[str], threads: Sequence[int], flags: dict[str, Any]
) -> None:
    source, shapes, outputs = Model(model), flags.get("shapes"), flags.get("outputs")
    chosen = {name: value for name, value in flags.items() if name in NAMES}
    opened: Callable[[Options], models.Model] = partial(models.Model, model, outputs=outputs)
    if source.is_decoder(flags):
        opened = partial(DecoderModel, model, context=flags.get("context"))
    asked = list(dict.fromkeys(threads or [available_cores()]))
    settings = [
        resolve(target, count, **chosen) for target in targets or ["cpu"] for count in asked
    ]
    folder, keys = cache.folder_path(), list[str]()
    if problem := cache.write_problem():
        raise InputError(
            f"the cache folder {printable(folder)} cannot be filled ({problem}); set "
            "AUGEND_CACHE_DIR to a folder that only you can write"
        )
    for options in settings:
        target, counts = options.target, [options.threads]
        if source.is_script:
            source.build(flags | {"target": target.name, "threads": options.threads})
        else:
            keys += opened(options).ship(shapes, packs=True)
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
