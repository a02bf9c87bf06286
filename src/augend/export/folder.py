"""The files of an export: the printed sources, constants, test vectors, manifest and README."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from augend.check.refusals import CUT_SHORT, is_in_a_model
from augend.errors import AccumulatorOverflowError, InputError, UnsupportedError
from augend.export import manifest
from augend.export.source import Printed, Source
from augend.ir import Function, Param, Shape
from augend.ir.expressions import constant_of, producer, sources, tree
from augend.ir.sizes import least, most
from augend.numerics.dtypes import Array, i64
from augend.numerics.samples import sample

Run = Callable[[Sequence[Array]], Sequence[Array]]
"""Computes the program's outputs from its inputs, on this machine or on the simulator."""
Vectors = tuple[Sequence[Array], Sequence[Array]]
"""Inputs, and the outputs for them."""

_SEED, _HUGE = 0, 1e30
_INPUT_RANGES = ((-(1 << 15), 1 << 16), (-4, 4), (0, 1), (1, 1), (2, 2), (0, 0))
"""Ranges for the test inputs, tried in turn until a run passes the program's checks."""


def folder_contents(
    source: Source, printed: Printed, options: Mapping[str, object], vectors: Vectors
) -> dict[str, str | bytes]:
    """Maps each file's path within the folder to its content."""
    tensors = [tensor for tensor in source.tensors if tensor.role in ("in", "inout")]
    inputs, outputs = vectors
    arrays = source.program.function.constant_values()
    arrays |= {tensor.value: array for tensor, array in zip(tensors, inputs, strict=True)}
    expected = (tensor.expected for tensor in source.tensors if tensor.expected)
    return {
        **printed.files,
        **{tensor.file: arrays[tensor.value].tobytes() for tensor in source.tensors if tensor.file},
        **{file: array.tobytes() for file, array in zip(expected, outputs, strict=True)},
        manifest.MANIFEST: manifest.manifest(source, printed, options),
        "README.md": manifest.readme(source, printed),
    }


def seeded_vectors(graph: Function, shapes: Sequence[Shape], run: Run) -> Vectors:
    """Inputs of these shapes that pass the program's run-time checks, and the outputs for them."""
    params = [param for param in graph.params if param.role in ("in", "out")]
    limits = [_allowed_range(graph, param) for param in params]
    for first, last in _INPUT_RANGES:
        random = np.random.default_rng(_SEED)
        ranges = ((min(max(first, low), high), max(min(last, high), low)) for low, high in limits)
        each = zip(params, shapes, ranges, strict=True)
        inputs = [sample(random, shape, x.value.dtype, bounds) for x, shape, bounds in each]
        try:
            return inputs, run([array.copy() for array in inputs])  # A kernel writes to some.
        except (InputError, AccumulatorOverflowError) as error:
            failure = error
    way_out = "; clamp that value, or make the input a constant"
    if any(is_in_a_model(op.location) for op in graph.body.ops):
        way_out = f"; {CUT_SHORT}"
    raise UnsupportedError(
        f"no seeded inputs pass this program's checks, so it has no test vectors ({failure})"
        + way_out
    )


def _is_mask(function: Function, param: Param) -> bool:
    """Whether an integer input is used to scale a huge number, so that only 0 and 1 stay finite."""
    if not param.value.dtype.is_integer:
        return False
    for op in (op for op in function.body.walk() if op.attrs.get("fn") == "mul"):
        is_huge = any(abs(constant_of(producer(x)) or 0) > _HUGE for x in op.operands)
        if is_huge and param.value in sources(op.result):
            return True
    return False


def _allowed_range(function: Function, param: Param) -> tuple[int, int]:
    """The range that `require` ops demand of an input that is used as is, such as an index."""
    low, high = (0, 1) if _is_mask(function, param) else (i64.min, i64.max)
    for op in (op for op in function.body.walk() if op.name == "require"):
        is_plain = all(part.name in ("load", "view", "cast") for part in tree(op.operands[0]))
        if is_plain and sources(op.operands[0]) == {param.value}:
            low, high = max(low, least(op.attrs["low"])), min(high, most(op.attrs["high"]))
    for first, last in _subscript_ranges(function, param):
        if first <= high and low <= last:
            low, high = max(low, first), min(high, last)
    return low, high


def _subscript_ranges(function: Function, param: Param) -> Iterator[tuple[int, int]]:
    """The range that each subscript such as `x[0] - 15` demands of an input's elements."""
    own: set[str | None] = set()
    for op in (op for op in function.body.walk() if "binds" in op.attrs):
        symbol, value = op.attrs["binds"], op.operands[1]
        if all(part.name in ("load", "cast") for part in tree(value)):
            own.update([symbol] * (sources(value) == {param.value}))
        elif (given := value.made_by("index")) and (given.index - given.index.constant).name in own:
            yield symbol.limits[0] - given.index.constant, symbol.limits[1] - given.index.constant
