"""The list of what `augend compile` has put in the cache for a model.

A cache key has the target with its caches, the threads and the file's name, any of which may differ
on the machine that a cache is shipped to. The list's own key has none of them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from augend.driver.options import NAMES, Options
from augend.driver.targets import all_targets, portable, runs_here
from augend.runtime import cache
from augend.targets.cores import core_of, with_core
from augend.targets.record import Target


class _Program(NamedTuple):
    target: str
    threads: int
    name: str
    core: dict[str, Any]
    """The caches that it was planned for."""
    blocks: list[Any]

    def options(self, asked: Options, target: Target) -> Options:
        blocks = tuple((product, tuple(block)) for product, block in self.blocks)
        planned = with_core(target, self.core) if self.core else target
        return asked._replace(target=planned, threads=self.threads, blocks=blocks)


def _key(model: str, options: Options) -> str:
    rest = [getattr(options, name) for name in NAMES if name not in ("target", "threads", "seed")]
    return cache.key("shipped", model, repr(rest))


def _listed(model: str, options: Options) -> list[_Program]:
    found = cache.load(_key(model, options))
    return [_Program(*each) for each in found[0]["programs"]] if found else []


def _identity(target: Target) -> str:
    """Not its name, since "cpu:generic" is another record on each architecture."""
    return cache.key(repr(target))


def add(model: str, options: Options, name: str) -> str:
    """`model` identifies its contents and shapes. Returns the list's key."""
    target = options.target
    core = {} if target.is_simulated else core_of(target)
    new = _Program(_identity(portable(target)), options.threads, name, core, list(options.blocks))
    others = [each for each in _listed(model, options) if each[:2] != new[:2]]
    cache.store(key := _key(model, options), {"programs": [*others, new]}, b"")
    return key


def _targets(options: Options) -> list[Target]:
    """As they are listed. A record with caches of the user's choosing is not among them."""
    if "target" in options.automatic:
        return [target for target in all_targets() if runs_here(target)]
    return [options.target]


def planned(model: str, options: Options) -> Options:
    """With the schedule that was kept for just this path and these threads, if one was."""
    for each in _listed(model, options):
        target = portable(options.target) if "target" in options.automatic else options.target
        if each[:2] == (_identity(target), options.threads):
            return each.options(options, target)
    return options


def nearest(model: str, options: Options) -> tuple[Options, str] | None:
    """The options and the name of the program that suits best. Only defaults give way.

    It is for the fastest target, and for the fewest threads that keep this machine's cores busy.
    """
    listed, wanted = _listed(model, options), options.threads
    if "threads" not in options.automatic and not options.target.is_simulated:
        listed = [each for each in listed if each.threads == wanted]
    for target in _targets(options) if listed else ():
        identity = _identity(target)
        if own := [each for each in listed if each.target == identity]:
            best = min(own, key=lambda each: (each.threads < wanted, abs(each.threads - wanted)))
            return best.options(options, target), best.name
    return None
