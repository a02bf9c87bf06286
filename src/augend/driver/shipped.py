"""The list of what `augend compile` has put in the cache for a model.

A cache key has the target, the threads and the file's name, any of which may differ on the machine
that a cache is shipped to. The list's own key has none of them.
"""

from __future__ import annotations

from augend.driver.options import NAMES, Options
from augend.driver.targets import all_targets, runs_here
from augend.runtime import cache
from augend.targets.record import Target


def _key(model: str, options: Options) -> str:
    rest = [getattr(options, name) for name in NAMES if name not in ("target", "threads", "seed")]
    return cache.key("shipped", model, repr(rest))


def _listed(model: str, options: Options) -> list[tuple[str, int, str]]:
    found = cache.load(_key(model, options))
    return [tuple(each) for each in found[0]["programs"]] if found else []


def _identity(target: Target) -> str:
    """Not its name, since "cpu:generic" is another record on each architecture."""
    return cache.key(repr(target))


def add(model: str, options: Options, name: str) -> str:
    """`model` identifies its contents and shapes. Returns the list's key."""
    new = _identity(options.target), options.threads
    others = [each for each in _listed(model, options) if each[:2] != new]
    cache.store(key := _key(model, options), {"programs": [*others, (*new, name)]}, b"")
    return key


def nearest(model: str, options: Options) -> tuple[Options, str] | None:
    """The options and the name of the program that suits best. Only defaults give way.

    It is for the fastest target, and for the fewest threads that keep this machine's cores busy.
    """
    listed, wanted = _listed(model, options), options.threads
    if "threads" not in options.automatic and not options.target.is_simulated:
        listed = [each for each in listed if each[1] == wanted]
    targets = (
        filter(runs_here, all_targets()) if "target" in options.automatic else [options.target]
    )
    for target in targets if listed else ():
        identity = _identity(target)
        if names := {threads: name for own, threads, name in listed if own == identity}:
            threads = min(names, key=lambda count: (count < wanted, abs(count - wanted)))
            return options._replace(target=target, threads=threads), names[threads]
    return None
