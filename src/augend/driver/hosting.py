"""The stages of an NPU program that run on its host: compiled for a CPU, reported, and run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from augend.check.refusals import first_of
from augend.driver.options import Options
from augend.graph.host_stages import Place, Stage, Staged
from augend.ir import Param, Value
from augend.numerics.dtypes import Array
from augend.numerics.precision import Precision
from augend.report.facts import PRIVATE, Facts
from augend.targets.record import Target

Run = Callable[[Sequence[Array]], Sequence[Array]]


def host_options(options: Options, host: Target) -> Options:
    """A stage's precision is settled already. It is light work, so it takes one thread."""
    return Options(host, 1, options.overflow, True, Precision(mixed_precision_accumulation=False))


def run_stages(
    staged: Staged, runs: Mapping[Place, Run], inputs: Sequence[Array]
) -> dict[Value, Array]:
    """Gives every tensor that the program or one of its stages takes or gives."""
    given = (param.value for param in staged.whole.params if param.role == "in")
    tensors = dict(zip(given, inputs, strict=True))
    for stage in staged.stages:
        results = runs[stage.place]([tensors[param.value] for param in stage.inputs])
        tensors.update(zip((param.value for param in stage.results), results, strict=True))
    return tensors


def _tensor(param: Param) -> Facts:
    return {"name": param.name, "dtype": param.value.dtype.name, "shape": list(param.value.shape)}


def _described(stage: Stage) -> Facts:
    return {
        "when": stage.place,
        "steps": [{"where": first_of(at), "what": what} for what, at in stage.reasons.items()],
        "inputs": list(map(_tensor, stage.inputs)),
        "outputs": list(map(_tensor, stage.results)),
    }


def with_host_stages(chip: Facts, staged: Staged | None, reports: Mapping[Place, Facts]) -> Facts:
    """The chip's report, with the host's sums and checks in their places among its own."""
    if staged is None:
        return chip | {"host_stages": []}
    every = [reports.get(stage.place, chip) for stage in staged.stages]
    places = {name: at for report in every for name, at in report[PRIVATE]["places"].items()}
    return chip | {
        "accumulators": [entry for report in every for entry in report["accumulators"]],
        "checks": [check for report in every for check in report["checks"]],
        "host_stages": list(map(_described, staged.on_host)),
        PRIVATE: chip[PRIVATE] | {"places": places},
    }
