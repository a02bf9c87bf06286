"""How far a right export's outputs may be from the simulator's, where the chip's sums and
functions of floats are its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from augend.export.source import Source
from augend.ir import Function, Op, Value
from augend.ir.ops import is_routine, takes_epilogue
from augend.numerics.dtypes import boolean
from augend.numerics.elementary import ROUTINES
from augend.numerics.floats import FORMATS

EXPLANATION = (
    "Floats may differ by a small share of their tensor's largest value, since the chip's "
    "functions and order of summation are its own. Integers must be identical, unless the program "
    "rounds such floats to integers. What follows from those has a wider tolerance."
)
"""For an export's README."""

_REQUANTIZED = 2.0**-5
"""A last bit can flip the rounding of a float to an integer, and later layers spread that step.
This share of an output's largest value is four steps of an i8."""

_LEAST = 1e-4
"""What another order of an f32 sum explains."""


def _flows(op: Op) -> Iterator[tuple[Sequence[Value], Sequence[Value]]]:
    """Pairs of values that an op reads, and those that then depend on them."""
    if op.name in ("store", "copy"):
        yield op.operands[1:], op.operands[:1]
    yield op.operands, op.results
    for block in op.blocks:
        yield (*op.operands, *block.yields), (*block.params, *op.results)


def _downstream(function: Function, starts: Callable[[Op], bool]) -> set[Value]:
    ops = function.body.walk()
    found, count = {value for op in ops if starts(op) for value in op.results}, 0
    while count < len(found):  # A loop carries values backwards.
        count = len(found)
        for read, made in (flow for op in ops for flow in _flows(op)):
            found.update(() if found.isdisjoint(read) else made)
    return found


def _is_inexact(op: Op) -> bool:
    if not any(value.dtype.is_float for value in op.results):
        return False
    is_sum = op.name in ("reduce", "fold", "mma") and op.attrs.get("fn", "add") == "add"
    is_function = op.attrs.get("fn") in (*ROUTINES, "sqrt")
    return is_sum or is_function or takes_epilogue(op) or is_routine(op)


def _rounds_to_integer(op: Op) -> bool:
    is_cast = op.name == "cast" and op.operands[0].dtype.is_float and op.result.dtype.is_integer
    return is_cast or op.attrs.get("fn") in ("rint", "floor")


def tolerances(source: Source) -> dict[str, float]:
    """For each tensor by name, as a share of its largest value. With 0, it must be equal.

    It reads the user's program, since the lowered one may hold exact integers in floats.
    """
    graph = source.graph or source.program.function
    inexact = _downstream(graph, _is_inexact)
    flipped = _downstream(graph, lambda op: _rounds_to_integer(op) and op.operands[0] in inexact)
    # A last bit can also flip the rounding to a narrower float.
    step = max((2 * FORMATS[x.dtype].unit for x in inexact if x.dtype.is_float), default=0)

    def share(output: Value) -> float:
        own = max(_LEAST, step * (output in inexact)) if output.dtype.is_float else 0
        return max(own, _REQUANTIZED) if output in flipped and output.dtype is not boolean else own

    shares = {param.name: share(param.value) for param in graph.params if param.is_written}
    return {tensor.name: shares.get(tensor.label, 0) for tensor in source.tensors}
