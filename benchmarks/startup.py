"""Start-up time and memory. Each figure is from a fresh process that runs one of `scripts`."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import markdown, scripts
from benchmarks.timing import interleaved, median_ratio

HEADER = ("case", "threads", "Augend", "compared with", "times that", "at most")

_SLOW_ROUNDS = 3


class Process(NamedTuple):
    """A script prints its figures as `name number`. "process" is the time from start to exit."""

    script: str
    network: str = ""
    cached: bool = True
    most_rounds: int = sys.maxsize


class Start(NamedTuple):
    """One figure of our process, against the sum of the same figure of others."""

    name: str
    figure: str
    own: Process
    peer: str
    others: Sequence[Process]
    limit: float


_IMPORTS = Process(scripts.IMPORTS)


def _first_result(name: str, figure: str, script: str, cached: bool) -> Start:
    own = Process(script, cached=cached)
    return Start(f"start-up {name}", figure, own, "imports", [_IMPORTS], 1.5 if cached else 2)


def _cold_load(network: str, limit: float) -> Start:
    own, peer = (Process(s, network, False, _SLOW_ROUNDS) for s in (scripts.LOAD, scripts.OPENVINO))
    return Start(f"start-up loading {network}, cold", "seconds", own, "OpenVINO", [peer], limit)


def _any_size(network: str) -> Start:
    own, fixed = (
        Process(script, network, False, _SLOW_ROUNDS)
        for script in (scripts.LOAD_ANY_SIZE, scripts.LOAD)
    )
    return Start(f"start-up any size {network}, cold", "seconds", own, "fixed", [fixed], 1.5)


def _model(network: str, is_timed: bool) -> Iterator[Start]:
    cached = Process(scripts.LOAD, network, most_rounds=sys.maxsize if is_timed else 1)
    cold = Process(scripts.LOAD, network, False, _SLOW_ROUNDS if is_timed else 1)
    if is_timed:
        plain = [Process(scripts.OPENVINO, network, False, _SLOW_ROUNDS)]
        own_cache = [Process(scripts.OPENVINO_CACHED, network)]
        name = f"start-up loading {network}"
        yield Start(f"{name}, cached", "seconds", cached, "OpenVINO", plain, 1)
        yield Start(f"{name}, both cached", "seconds", cached, "OpenVINO", own_cache, 1)
        yield _cold_load(network, 20)
    peers = [Process(scripts.ONNX_RUNTIME, network, False, 1), _IMPORTS]
    for state, own in (("cached", cached), ("cold", cold)):
        yield Start(
            f"memory at the peak, {network}, {state}", "peak", own, "ORT and imports", peers, 1
        )


def _growth(kind: str, nodes: int, step: int) -> Start:
    few, many = (
        Process(scripts.CHAIN.format(count=count, step=step), "", False, _SLOW_ROUNDS)
        for count in (nodes, 10 * nodes)
    )
    name = f"start-up compiling {10 * nodes} {kind} layers"
    return Start(name, "seconds", many, f"{nodes} layers", [few], 12)


STARTS = [
    _first_result("cached ag.matmul, first result", "process", scripts.MATMUL, True),
    _first_result("cached dense_relu, first result", "process", scripts.KERNEL, True),
    _first_result("cold matmul, the compile alone", "seconds", scripts.COMPILE, False),
    _first_result("cold matmul, the whole process", "process", scripts.MATMUL, False),
    *_model("resnet18", True),
    *_model("resnet18-int8", True),
    *_model("minilm", False),
    *_model("minilm-int8", False),
    _cold_load("resnet50", 4),
    _cold_load("resnet50-int8", 5),
    _cold_load("minilm-int8", 1.5),
    *map(_any_size, ("minilm", "minilm-int8", "distilgpt2", "resnet18-any-size")),
    Start(
        "memory allocated or copied by a call with out=, 1024 cubed",
        "allocated",
        Process(scripts.CALL.format(size=1024), most_rounds=1),
        "64 cubed",
        [Process(scripts.CALL.format(size=64), most_rounds=1)],
        1,
    ),
    _growth("equal", 20, 0),
    _growth("different", 8, 1),
]

Figures = dict[str, float]


def rows(starts: Sequence[Start], thread_counts: Sequence[int], rounds: int) -> Iterator[list[str]]:
    processes = list(dict.fromkeys(p for start in starts for p in (start.own, *start.others)))
    with tempfile.TemporaryDirectory() as folder:
        for threads in thread_counts:
            with _cores(threads):
                figures = _measured(processes, Path(folder), rounds)
            yield from (_row(start, threads, figures) for start in starts)


def _measured(
    processes: Sequence[Process], folder: Path, rounds: int
) -> dict[Process, list[Figures]]:
    figures: dict[Process, list[Figures]] = {process: [] for process in processes}

    def measure(process: Process) -> float:
        if len(figures[process]) < process.most_rounds:
            figures[process].append(_run(process, folder))
        return 0

    # This compiles the bytecode and fills the caches.
    for process in (Process(scripts.BYTECODE), *(p for p in processes if p.cached)):
        _run(process, folder)
    interleaved([partial(measure, process) for process in processes], rounds)
    return figures


def _row(start: Start, threads: int, figures: dict[Process, list[Figures]]) -> list[str]:
    own, *others = (
        [run.get(start.figure, run["process"]) for run in figures[process]]
        for process in (start.own, *start.others)
    )
    theirs = [sum(parts) for parts in zip(*others, strict=False)]
    paired = min(len(own), len(theirs))
    ratio = 1.0 if own == theirs else median_ratio(own[:paired], theirs[:paired])
    shown = {"peak": "{:.0f} MiB".format, "allocated": "{:.0f} B".format}.get(
        start.figure, markdown.duration
    )
    return [
        start.name,
        str(threads),
        shown(statistics.median(own)),
        f"{start.peer} {shown(statistics.median(theirs))}",
        markdown.ratio(ratio, reached=ratio <= start.limit),
        f"{start.limit:.2f}",
    ]


def _run(process: Process, folder: Path) -> Figures:
    command = [sys.executable, "-c", process.script]
    if process.network:
        command += _network_files(process.network, folder)
    with tempfile.TemporaryDirectory(dir=folder) as empty:
        environment = os.environ | {
            "AUGEND_CACHE_DIR": str(folder / "cache") if process.cached else empty,
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        began = time.perf_counter()
        printed = subprocess.check_output(
            command, env=environment, cwd=Path(__file__).parents[1], text=True
        )
        figures = {"process": time.perf_counter() - began}
    return figures | {name: float(n) for name, n in map(str.split, printed.splitlines())}


def _network_files(network: str, folder: Path) -> list[str]:
    """The model, and its inputs."""
    # These load NumPy, so they wait until the environment is prepared.
    import numpy as np

    from benchmarks.networks import onnx_file, seeded_inputs

    np.savez(inputs := folder / f"{network}.npz", **seeded_inputs(network))
    return [str(onnx_file(network)), str(inputs)]


@contextmanager
def _cores(count: int) -> Iterator[None]:
    """Children inherit these cores, and start one thread for each."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
