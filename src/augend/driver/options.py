"""The options of `compile` and `load`."""

from __future__ import annotations

from typing import Any, NamedTuple

from augend.driver.targets import find_target
from augend.errors import InputError
from augend.host.cgroups import usable_cores
from augend.numerics.arguments import as_flag, is_whole
from augend.numerics.precision import Precision
from augend.targets.record import Target

MOST_THREADS = 256


class Options(NamedTuple):
    target: Target
    threads: int
    overflow: str
    verify: bool
    precision: Precision
    automatic: tuple[str, ...] = ()
    """The names of the options that were left to default to what suits this machine."""
    seed: int | None = None
    """For a model's random operators. The code does not depend on it."""
    blocks: tuple[tuple[str, tuple[int, int, int]], ...] = ()
    """The block shapes that tuning has found, by the names of their products."""

    @property
    def thread_limit(self) -> int:
        """Shipped code may have been planned for more threads than this machine should run."""
        return min(self.threads, available_cores()) if "threads" in self.automatic else self.threads

    @property
    def key(self) -> str:
        """The options' part of a cache key."""
        return repr(self._replace(automatic=(), seed=None))


NAMES = tuple(name for name in Options._fields if name not in ("automatic", "blocks"))


def available_cores() -> int:
    return min(usable_cores(), MOST_THREADS)


def resolve(
    target: str | Target = "cpu",
    threads: int | None = None,
    overflow: str = "check",
    verify: bool = True,
    precision: Precision | None = None,
    seed: int | None = None,
    **unknown: Any,
) -> Options:
    """Checks the keyword arguments that a user gave, and fills in the defaults."""
    if unknown:
        raise InputError(
            f"there is no option {', '.join(unknown)}; the options are {', '.join(NAMES)}"
        )
    record = find_target(target)
    if not isinstance(overflow, str) or overflow not in ("check", "prove"):
        raise InputError(f'overflow must be "check" or "prove", not {overflow!r}')
    verify = as_flag(verify, "verify")
    if not isinstance(precision, Precision | None):
        raise InputError(f"precision must be an ag.Precision, not {precision!r}")
    automatic = ("target",) * (target == "cpu") + ("threads",) * (threads is None)
    if threads is None:
        threads = available_cores()
    if not is_whole(threads) or not 1 <= threads <= MOST_THREADS:
        raise InputError(
            f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}"
        )
    if seed is not None and not is_whole(seed):
        raise InputError(f"seed must be a whole number or None, not {seed!r}")
    seed, precision = None if seed is None else int(seed), precision or Precision()
    return Options(record, int(threads), overflow, verify, precision, automatic, seed)
