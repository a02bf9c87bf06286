"""`augend bench`: times a model or a set of int8 products, or prints estimates for an NPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

import augend as ag
from augend.api.program import unwrap
from augend.cli.inputs import SEED, Example, written_inputs
from augend.cli.layer_times import Layer, time_layers
from augend.cli.models import Model
from augend.cli.terminal import say, shape_text, table
from augend.driver.targets import find_target
from augend.runtime import memory

WARM_UPS, SAMPLES = 20, 200

_ZERO_POINTS = (-2, 3)
_PER_CALL_WEIGHTS = ((2, 3, 2), (32, 64, 32), (64, 64, 32))
_CONSTANT_WEIGHTS = ((128, 384, 1536), (512, 512, 512), (1024, 1024, 1024), (1, 4096, 4096))
_ONLY_MODELLED = ((4096, 4096, 4096),)

_FIGURES = ("admission p50/p95", "completion p50/p95", "call p50/p95", "GOPS", "direct bindings",
            "bytes copied")  # fmt: skip
_LEGEND = f"""
Times are in microseconds, over {SAMPLES} samples after {WARM_UPS} warm-ups, on random inputs.
Admission lasts until `submit` returns, and completion until its result is back.
A call is the synchronous form, and GOPS is from its p50. Bindings and bytes are per call."""

_LAYERS_LEGEND = """
Each time is a median, in microseconds, taken within runs of the whole model. A layer includes what
is fused into it. The peak is that of a loop that never touches memory, times the threads."""

_ESTIMATES = ("cores", "computing", "cycles", "with submission, us", "GOPS")
_ESTIMATES_LEGEND = """
Cycles run from the launch to the last byte stored. Computing is how many of them the slowest core
spends on products and vector work. Of several strategies, the first is the one chosen."""


def bench_model(model: str, sizes: Mapping[str, int], options: dict[str, Any]) -> None:
    program = Model(model, may_decode=True).build(options)
    example = Example.of(program, sizes)
    if program.target.is_simulated:
        _print_estimates("model", [(model, program)])
        return
    example.say()
    compiled = unwrap(program)
    layers = time_layers(compiled, example.random_inputs())
    operations = _operations(program)
    # The report's count is for the capacities, and for every branch once.
    if compiled not in compiled.regions or compiled.source.is_dynamic:
        operations = sum(layer.operations for layer in layers)
    _print_figures("model", [(model, *_figures(program, example, operations))], [program])
    say()
    _print_layers(layers)


def _operations(program: ag.Program) -> int:
    return int(program.report.to_dict()["operations"])


def _print_layers(layers: Sequence[Layer]) -> None:
    total = sum(layer.seconds for layer in layers)
    rows = [
        (
            str(layer.location),
            layer.work,
            _number_text(layer.seconds * 1e6),
            f"{layer.seconds / total:.1%}",
            _number_text(layer.operations / layer.seconds / 1e9) if layer.operations else "",
            "" if layer.share_of_peak is None else f"{layer.share_of_peak:.0%}",
        )
        for layer in layers
    ]
    rows.append(("all layers", "", _number_text(total * 1e6), "", "", ""))
    table(("layer", "work", "time", "of total", "GOPS", "of peak"), rows, numbers=4)
    say(_LAYERS_LEGEND)


def bench_products(options: dict[str, Any]) -> None:
    is_modelled = find_target(options.get("target", "cpu")).is_simulated
    programs = [
        (shape_text(shape), _product(shape, shape not in _PER_CALL_WEIGHTS, options))
        for shape in (*_PER_CALL_WEIGHTS, *_CONSTANT_WEIGHTS, *_ONLY_MODELLED * is_modelled)
    ]
    say(f"Exact i8 x i8 products with zero points {_ZERO_POINTS}.")
    say(f"The first {len(_PER_CALL_WEIGHTS)} take weights per call; the rest pack them once.")
    if is_modelled:
        _print_estimates("MxKxN", programs)
    else:
        rows = [(name, *_figures(p, Example.of(p, {}), _operations(p))) for name, p in programs]
        _print_figures("MxKxN", rows, [program for _, program in programs])


def _product(shape: tuple[int, int, int], constant: bool, options: dict[str, Any]) -> ag.Program:
    m, k, n = shape
    weights = np.random.default_rng(SEED).integers(-128, 128, (k, n), np.int8)
    return ag.compile(
        lambda a, b: ag.matmul(a, b, zero_points=_ZERO_POINTS),
        np.empty((m, k), np.int8),
        ag.const(weights) if constant else weights,
        **options,
    )


def _print_figures(
    title: str, rows: Sequence[Sequence[str]], programs: Sequence[ag.Program]
) -> None:
    workers = max(program.stats.workers for program in programs)
    say(f"Target: {programs[0].target.name}. Threads used: up to {workers + 1}.\n")
    table((title, *_FIGURES), rows, numbers=len(_FIGURES))
    say(_LEGEND)


def _figures(program: ag.Program, example: Example, operations: int) -> tuple[str, ...]:
    inputs = example.random_inputs()
    out = None
    if not written_inputs(program):
        out = tuple(map(memory.empty, example.outputs)) or None

    def submitted() -> tuple[float, ...]:
        start = perf_counter()
        future = program.submit(*inputs, out=out)
        admitted = perf_counter()
        future.result()
        return admitted - start, perf_counter() - start

    def called() -> tuple[float, ...]:
        start = perf_counter()
        program(*inputs, out=out)
        return (perf_counter() - start,)

    before = program.stats
    times = [*_percentiles(submitted), *_percentiles(called)]
    after = program.stats
    calls = after.calls - before.calls
    gops = operations / times[-1][0] / 1e9
    return (
        *("/".join(map(_number_text, (p50 * 1e6, p95 * 1e6))) for p50, p95 in times),
        _number_text(gops),
        str((after.direct_bindings - before.direct_bindings) // calls),
        str((after.bytes_copied - before.bytes_copied) // calls),
    )


def _percentiles(sample: Callable[[], tuple[float, ...]]) -> list[tuple[float, float]]:
    """The p50 and p95 of each time that `sample` returns."""
    samples = [sample() for _ in range(WARM_UPS + SAMPLES)][WARM_UPS:]
    return [(p50, p95) for p50, p95 in np.percentile(samples, (50, 95), axis=0).T]


def _number_text(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 1 else 2}f}"


def _print_estimates(title: str, programs: Sequence[tuple[str, ag.Program]]) -> None:
    reports = [(name, program.report.to_dict()) for name, program in programs]
    for name, report in reports:
        if report["estimate"] is None:
            raise ag.DeadlockError(
                f"{name} stalls, so it has no time; leave out --no-verify to see why"
            )
    evidence = " or ".join(dict.fromkeys(report["estimate"]["evidence"] for _, report in reports))
    say(
        f"Target: {programs[0][1].target.name}. These are estimates from a model, not measurements."
    )
    say(f"The weakest evidence behind them: {evidence}.\n")

    rows = []
    for name, report in reports:
        for rank, plan in enumerate(report["plans"]):
            counts = plan["cores_used"], sum(plan["computing"].values()), plan["cycles"]
            gops = report["operations"] / plan["seconds"] / 1e9
            label, limit = ("", "") if rank else (name, report["estimate"]["bound_by"])
            times = f"{plan['seconds'] * 1e6:.1f}", f"{gops:.{0 if gops >= 100 else 2}f}"
            rows.append((label, plan["name"], limit, *map(str, counts), *times))
    table((title, "strategy", "limited by", *_ESTIMATES), rows, numbers=len(_ESTIMATES))
    say(_ESTIMATES_LEGEND)
