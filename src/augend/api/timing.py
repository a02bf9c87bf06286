"""Times a CPU program's layers, and compares each with the processor's peak."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from augend.api.layers import layers_of
from augend.api.peak import peak_loop
from augend.api.program import Program
from augend.numerics.dtypes import Array
from augend.targets.record import Target

_FEWEST_RUNS, _MOST_RUNS, _SECONDS = 15, 1000, 0.5
_PEAK_SAMPLES = 30


class LayerTime(NamedTuple):
    name: str
    work: str
    seconds: float
    operations: int
    share_of_peak: float | None


def time_layers(program: Program, inputs: Sequence[Array]) -> list[LayerTime]:
    """Medians within whole runs, so each layer finds the caches as it does in a call."""
    executable, layers = program._runnable(), layers_of(program._lower())
    # The steps were counted anew, and native code trusts the count.
    assert (layers[-1].end if layers else 0) == program._facts["steps"]
    start = perf_counter()
    program(*inputs)
    runs = min(max(_FEWEST_RUNS, int(_SECONDS / (perf_counter() - start))), _MOST_RUNS)
    times = executable.time_steps(inputs, [layer.end for layer in layers], runs)
    used = {name for layer in layers for name in layer.multiplies}
    peaks = {name: _peak(program.target, name) * program._options.threads for name in used}
    result = []
    for layer, seconds in zip(layers, np.median(times, axis=0).tolist(), strict=True):
        counts, share = layer.multiplies, None
        if counts and all(peaks[name] for name in counts):
            share = sum(2 * count / peaks[name] for name, count in counts.items()) / seconds
        operations = 2 * sum(counts.values())
        result.append(LayerTime(str(layer.place), layer.work, seconds, operations, share))
    return result


def _peak(target: Target, instruction: str) -> float:
    """One core's operations a second, or 0 if unknown. A disturbed sample would flatter us."""
    if (loop := peak_loop(target, instruction)) is None:
        return 0
    times = []
    for _ in range(_PEAK_SAMPLES):
        start = perf_counter()
        loop()
        times.append(perf_counter() - start)
    return loop.operations / min(times)
