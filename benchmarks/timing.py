"""Interleaved rounds. Absolute times drift on a shared machine; ratios within a round hold."""

from __future__ import annotations

import statistics
import threading
import time
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path

_WARM_SECONDS = 0.004
_TIMED_SECONDS = 0.012
_LONG_SECONDS = 0.08
"""So long a call is its own burst."""
_LONGEST_WAIT_SECONDS = 0.5


def interleaved(measures: Sequence[Callable[[], float]], rounds: int) -> list[list[float]]:
    """Each measure's result in each round. The order rotates, so nobody always goes first."""
    results: list[list[float]] = [[] for _ in measures]
    for first in range(rounds):
        for step in range(len(measures)):
            turn = (first + step) % len(measures)
            results[turn].append(measures[turn]())
    return results


def median_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    return statistics.median(n / d for n, d in zip(numerators, denominators, strict=True))


def seconds_per_call(call: Callable[[], object]) -> float:
    """The mean over a short burst, once `call` has the cores and the caches to itself."""
    let_workers_sleep()
    if timeit.timeit(call, number=1) > _LONG_SECONDS:
        return timeit.timeit(call, number=1)
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < _WARM_SECONDS:
        call()
        calls += 1
    count = max(2, round(calls * _TIMED_SECONDS / elapsed))
    return timeit.timeit(call, number=count) / count


def let_workers_sleep() -> None:
    """Thread pools spin after a call, for as long as 0.1 s, on the core that the next one needs."""
    deadline = time.perf_counter() + _LONGEST_WAIT_SECONDS
    while _another_thread_runs() and time.perf_counter() < deadline:
        time.sleep(0.002)


def _another_thread_runs() -> bool:
    for task in Path("/proc/self/task").iterdir():
        try:
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
        except OSError:  # The thread has ended.
            continue
        if state == "R" and int(task.name) != threading.get_native_id():
            return True
    return False
