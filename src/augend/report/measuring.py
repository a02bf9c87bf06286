"""Measures each sum's actual range and error on one input, for `augend check --input`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from augend.analysis.split_sums import running_totals
from augend.errors import AugendError
from augend.interp.measure import Measured, measure
from augend.ir import Builder, Function, Op, Value
from augend.ir.attributes import without
from augend.ir.expressions import sources
from augend.ir.partial_sums import Flow
from augend.numerics.dtypes import Array, as_dtype, tf32
from augend.numerics.precision import Precision
from augend.report import sums
from augend.report.facts import PRIVATE, Facts
from augend.sim.matrix import multiply_add
from augend.targets.record import Target

RunGraph = Callable[[Function, Sequence[Array], Precision], Array]
"""Compiles a graph for the target, and returns its one output for the given inputs."""

_WORD_BYTES = 4
"""Some matrix units add their terms a word at a time, so products are padded to whole words."""


class _FloatSums:
    """Gives the interpreter each float sum as the target computes it, in the target's order."""

    def __init__(
        self, function: Function, report: Facts, target: Target, run_graph: RunGraph
    ) -> None:
        self.target, self.run_graph, self.is_graph = target, run_graph, function.level == "graph"
        used = report["instructions"] if target.is_simulated else ()
        self.instructions = [target.instruction(name) for name in used]
        self.constants = set(function.constant_values())

    def __call__(self, op: Op, operands: Sequence[Array]) -> Array | None:
        if not self.is_graph:
            return self._in_a_kernel(op, operands)
        if op.name == "reduce" and self.target.reduces_in_order:
            return None
        # The op becomes a graph of its own, which the target runs.
        builder, given, values = Builder("sum", "graph"), [], []
        builder.location = op.location
        for value, array in zip(op.operands, operands, strict=True):
            if constant := value.made_by("const"):
                values.append(builder.emit("const", **constant.attrs))
            elif self._stays_constant(value) or (op.name == "block_matmul" and values):
                values.append(builder.load(builder.constant("w", array)))
            else:
                values.append(builder.load(builder.param("x", "in", value.dtype, value.shape)))
                given.append(np.ascontiguousarray(array).reshape(value.shape))
        attrs = op.attrs | {"name": "sum", "winograd": False}
        precision = Precision(winograd="winograd" in op.attrs)
        if op.name == "block_matmul":  # An NPU plans it anew, and so casts it anew.
            attrs = without(attrs, "kernel", "formats")
            for narrow in op.attrs.get("formats", ()):
                precision = Precision(auto_cast="matmul", auto_cast_type=narrow)
        result = builder.emit(op.name, *values, **attrs)
        builder.store(builder.param("y", "result", result.dtype, result.shape), result)
        return self.run_graph(builder.finish(), given, precision)

    def _stays_constant(self, value: Value) -> bool:
        """A simulated plan depends on which operands are constant. No array has the type tf32."""
        is_constant = sources(value) <= self.constants and value.dtype is not tf32
        return self.target.is_simulated and is_constant

    def _in_a_kernel(self, op: Op, operands: Sequence[Array]) -> Array | None:
        """Computes a kernel's `mma` with the simulator's model of the matrix unit."""
        if op.name != "mma":
            return None
        types = op.operands[1].dtype, op.operands[2].dtype, op.result.dtype
        unit = next((i for i in self.instructions if (i.a, i.b, i.acc) == types), None)
        if unit is None:
            return None
        total, a, b = operands
        padding = -a.shape[-1] % (_WORD_BYTES // a.itemsize or 1)
        for place in np.ndindex(a.shape[:-2]):
            left = np.pad(a[place], ((0, 0), (0, padding)))
            total = multiply_add(unit, total, left, np.pad(b[place], ((0, padding), (0, 0))))
        return total


Measurement = tuple[dict[str, Measured], AugendError | None]
"""What was measured of each sum, by name, and the error that stopped the run, if any."""


def measure_sums(
    function: Function,
    arguments: Sequence[Array],
    report: Facts,
    target: Target,
    run_graph: RunGraph,
) -> Measurement:
    rounded = (entry for entry in sums.floats(report) if entry["output_rounding"])
    outputs = {entry["name"]: as_dtype(entry["output_rounding"]) for entry in rounded}
    flow, float_sums = Flow(function), _FloatSums(function, report, target, run_graph)
    return measure(flow, arguments, outputs, running_totals(flow), float_sums)


def with_measurement(facts: Facts, measured: Measurement) -> Facts:
    """Adds the measurements to a report. A sum that the run did not reach gets None."""
    found, failure = measured

    def entry(sum_: Measured | None) -> Facts | None:
        if sum_ is None:
            return None
        return {
            "range": sum_.range and list(sum_.range),
            "error": sum_.error,
            "finite": sum_.finite,
            **({"output_range": list(sum_.output_range)} if sum_.output_range else {}),
        }

    entries = [e | {"measured": entry(found.get(e["name"]))} for e in facts["accumulators"]]
    private = facts[PRIVATE] | ({"stopped": str(failure)} if failure else {})
    facts = facts | {"accumulators": entries, PRIVATE: private}
    worst = sums.worst_layer(facts)
    return facts | {"worst_layer": worst and worst["name"]}
