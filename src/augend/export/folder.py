"""The files of an export: the printed sources, constants, test vectors, manifest and README."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from augend.errors import AccumulatorOverflowError, InputError, UnsupportedError
from augend.export import manifest
from augend.export.source import Printed, Source, Tensor
from augend.ir import Function
from augend.ir.expressions import sources, tree
from augend.ir.sizes import least, most
from augend.numerics.dtypes import Array, i64
from augend.numerics.samples import sample

Run = Callable[[Sequence[Array]], Sequence[Array]]
"""Computes the program's outputs from its inputs, on this machine or on the simulator."""

_SEED = 0
_INPUT_RANGES = ((-(1 << 15), 1 << 16), (-4, 4), (0, 1), (1, 1), (2, 2), (0, 0))
"""Ranges for the test inputs, tried in turn until a run passes the program's checks."""


def folder_contents(
    source: Source, printed: Printed, options: Mapping[str, object], run: Run
) -> dict[str, str | bytes]:
    """Maps each file's path within the folder to its content."""
    assert source.graph is not None
    tensors = [tensor for tensor in source.tensors if tensor.role in ("in", "inout")]
    inputs, outputs = _test_vectors(source.graph, tensors, run)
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


def _test_vectors(
    graph: Function, tensors: Sequence[Tensor], run: Run
) -> tuple[Sequence[Array], Sequence[Array]]:
    """Seeded inputs that pass the program's run-time checks, and the outputs for them."""
    limits = [_allowed_range(graph, tensor.label) for tensor in tensors]
    for first, last in _INPUT_RANGES:
        random = np.random.default_rng(_SEED)
        ranges = ((min(max(first, low), high), max(min(last, high), low)) for low, high in limits)
        pairs = zip(tensors, ranges, strict=True)
        inputs = [sample(random, x.shape, x.value.dtype, bounds) for x, bounds in pairs]
        try:
            return inputs, run([array.copy() for array in inputs])  # A kernel writes to some.
        except (InputError, AccumulatorOverflowError) as error:
            failure = error
    raise UnsupportedError(
        f"no seeded inputs pass this program's checks, so it has no test vectors ({failure}); "
        "clamp that value, or make the input a constant"
    )


def _allowed_range(function: Function, name: str) -> tuple[int, int]:
    """The range that `require` ops demand of an input that is used as is, such as an index."""
    low, high = i64.min, i64.max
    own = {param.value for param in function.params if param.name == name}
    for op in (op for op in function.body.walk() if op.name == "require"):
        is_plain = all(part.name in ("load", "view", "cast") for part in tree(op.operands[0]))
        if is_plain and sources(op.operands[0]) == own:
            low, high = max(low, least(op.attrs["low"])), min(high, most(op.attrs["high"]))
    return low, high
