"""The reference interpreter for all three levels. It takes each op's meaning from the op table."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from augend.errors import AugendError
from augend.ir import Block, Builder, Function, Op, Value
from augend.ir.expressions import sources, tree
from augend.ir.failures import failure
from augend.ir.index import Symbol
from augend.ir.meanings import OutOfRange
from augend.ir.ops import OPS, is_composite
from augend.ir.sizes import evaluated
from augend.ir.substitution import op_at
from augend.lang.decompositions import emit_steps
from augend.numerics.dtypes import Array
from augend.numerics.intervals import Interval

Evaluate = Callable[[Op, Mapping[str, int], Mapping[Value, Array]], Array | None]
"""An op's result, from the loop indices and all the values so far."""


def meaning(op: Op, indices: Mapping[str, int], values: Mapping[Value, Array]) -> Array | None:
    operands = [values[operand] for operand in op.operands]
    if indices and Symbol in map(type, indices):
        op = op_at(op, indices)
    if op.name == "recurrence":
        return recurrence(op, operands, meaning)
    if not is_composite(op):
        return OPS[op.name].meaning(op, indices, *operands)
    builder = Builder(op.name, "graph")
    result = emit_steps(builder, op, op.operands)
    steps = Block(op.operands, tuple(builder.ops), (result,))
    return _run_block(steps, operands, {}, {}, meaning)[0]


def recurrence(op: Op, operands: Sequence[Array], evaluate: Evaluate) -> Array:
    """Runs the graph of one step again and again."""
    from augend.lang import cells

    arrays, steps = cells.named(op, operands), len(operands[0])
    y = np.zeros(op.result.shape, op.result.dtype.numpy)
    states = cells.states_of(op)
    for way, is_backwards in enumerate(op.attrs["backwards"] if y.size else ()):
        block, last = None, [arrays[name][way] for name in states]
        for time in range(steps)[:: -1 if is_backwards else 1]:
            now = cells.at_step(arrays, way, time) | dict(zip(states, last, strict=True))
            block = block or cells.step_graph(op, way, now)
            y[time, way], *last = _run_block(block, list(now.values()), {}, {}, evaluate)
        y[steps:, way] = last
    return y


def interpret(
    function: Function, *arguments: Array, evaluate: Evaluate = meaning
) -> tuple[Array, ...]:
    """Runs `function` on its `in` and `out` tensors, which stay unchanged. Returns its outputs."""
    values = function.constant_values()
    inputs = [param for param in function.params if param.role in ("in", "out")]
    axes = function.dimension_axes().items()
    sizes: dict[str, int] = {name: np.shape(arguments[n])[axis] for name, (n, axis) in axes}
    for param, argument in zip(inputs, arguments, strict=True):
        array = np.array(argument, param.value.dtype.numpy, order="C")
        values[param.value] = array.reshape(evaluated(param.value.shape, sizes))
    for param in function.params:
        if param.role == "result":
            values[param.value] = np.zeros(
                evaluated(param.value.shape, sizes), param.value.dtype.numpy
            )
    if function.level == "engine" and any("lane" in op.attrs for op in function.body.walk()):
        evaluate = _keeping_tiles(evaluate)
    with np.errstate(all="ignore"):
        _run_block(function.body, (), values, sizes, evaluate)
    return tuple(values[param.value] for param in function.params if param.is_written)


def _keeping_tiles(evaluate: Evaluate) -> Evaluate:
    """On an NPU a tile may stay resident from one run of its `alloc` to the next."""

    def keeping(op: Op, indices: Mapping[str, int], values: Mapping[Value, Array]) -> Array | None:
        is_again = op.name == "alloc" and op.result in values
        return values[op.result] if is_again else evaluate(op, indices, values)

    return keeping


def _uncopied(op: Op, indices: Mapping[str, int], values: Mapping[Value, Array]) -> Array | None:
    """Nothing writes to a constant, so its load can be a view."""
    is_load = op.name == "load"
    return (
        op.window.of(values[op.operands[0]], indices) if is_load else meaning(op, indices, values)
    )


def from_constants(
    value: Value, function: Function, evaluate: Evaluate = _uncopied
) -> Array | None:
    """The elements of a value that only constants decide. None for any other, or if it fails."""
    values, block = function.constant_values(), Block((), tuple(tree(value)), (value,))
    if not sources(value) <= values.keys() or any(op.is_dynamic for op in block.ops):
        return None
    try:
        with np.errstate(all="ignore"):
            return _run_block(block, (), values, {}, evaluate)[0]
    except AugendError:
        return None


def known_range(value: Value, graph: Function) -> Interval:
    """The range of a graph's integer value: exact if only constants decide it, else its type's."""
    known = from_constants(value, graph)
    return Interval.of(value.dtype) if known is None else Interval.point(known)


def _run_block(
    block: Block,
    arguments: Sequence[Array],
    values: dict[Value, Array],
    indices: dict[str, int],
    evaluate: Evaluate,
) -> Sequence[Array]:
    values.update(zip(block.params, arguments, strict=True))
    for op in block.ops:
        values.update(zip(op.results, _run_op(op, values, indices, evaluate), strict=True))
    return [values[value] for value in block.yields]


def _run_op(
    op: Op, values: dict[Value, Array], indices: dict[str, int], evaluate: Evaluate
) -> Sequence[Array]:
    operands: Sequence[Array] = [values[operand] for operand in op.operands]
    if op.name == "if":
        taken = op.blocks[0 if op.attrs["condition"].evaluate(indices) else 1]
        return _run_block(taken, (), values, indices, evaluate)
    if op.blocks:
        for inner in op.iterations(indices):
            operands = _run_block(op.blocks[0], operands, values, inner, evaluate)
        return operands
    try:
        result = evaluate(op, indices, values)
    except OutOfRange:
        raise failure(op).error() from None
    if symbol := op.attrs.get("binds"):
        indices[symbol] = int(operands[1])
    return () if result is None else (result,)
