"""Constant folding: the reference interpreter computes what depends only on constants.

Only constants that the graph itself holds count. An `ag.const` example may be given other values
when the same IR is compiled again, so it is treated like an input.
"""

from __future__ import annotations

from dataclasses import replace
from math import prod

import numpy as np

from augend.errors import AccumulatorOverflowError, InputError
from augend.interp import meaning
from augend.ir import Builder, Function, Op, Value, Values, Window
from augend.ir.expressions import producer, tree
from augend.ir.failures import failure
from augend.ir.meanings import OutOfRange
from augend.ir.ops import is_composite, is_elementwise, is_product, is_routine, terms_of
from augend.ir.rewrite import Rewriter, without_dead_ops
from augend.lang.decompositions import emit_steps
from augend.lang.masking import guard_discarded
from augend.numerics.dtypes import Array, tf32
from augend.numerics.floats import is_narrow

_STEPS = 1 << 24
_STEPS_PER_STORED_ELEMENT = 32
_STEPS_IN_PYTHON = 64
"""What an element of a routine costs, since its meaning may be a loop in Python."""
_FREE_STEPS = 1 << 12
"""An op this small is always folded, which covers arithmetic on shapes."""


class Folder:
    """Evaluates the graph that `builder` makes. Its work is limited by the `stored` elements."""

    def __init__(self, builder: Builder, stored: int) -> None:
        self._builder, self._steps_left = builder, _STEPS + _STEPS_PER_STORED_ELEMENT * stored
        self._is_constant: dict[Value, bool] = {}
        self._params_seen = 0
        self.known: dict[Value, Array] = {}

    def affords(self, steps: int) -> bool:
        """Whether so many more steps may be taken. If so, they are counted as taken."""
        if steps > max(self._steps_left, _FREE_STEPS):
            return False
        self._steps_left -= steps
        return True

    def _note_new_params(self) -> None:
        for param in self._builder.params[self._params_seen :]:
            self._is_constant[param.value] = param.role == "captured"
            if param.role == "captured":
                self.known[param.value] = self._builder.constants[param.name]
        self._params_seen = len(self._builder.params)

    def is_constant(self, value: Value) -> bool:
        self._note_new_params()
        constant = self._is_constant
        for op in tree(value, stop=lambda op: op.result in constant):
            if op.result not in constant:
                constant[op.result] = all(map(constant.get, op.operands)) and not op.is_dynamic
        return constant[value]

    def values(self, value: Value) -> Array | None:
        """None unless `compute` gives them. A `where` may yet discard the elements that fail."""
        try:
            return self.compute(value)
        except (AccumulatorOverflowError, InputError):
            return None

    def compute(self, value: Value) -> Array | None:
        """None if it is no constant, or is too much work. It raises if a check fails."""
        try:
            return self._evaluate_tree(value)
        except (AccumulatorOverflowError, InputError):
            # A graph under construction has no guards yet for what a `where` discards.
            alone = Builder(self._builder.name, "graph")
            alone.params, alone.ops = list(self._builder.params), tree(value)
            alone.constants = dict(self._builder.constants)
            alone.store(alone.param("value", "result", value.dtype, value.shape), value)
            return self._evaluate_tree(guard_discarded(alone.finish()).body.ops[-1].operands[1])

    def _evaluate_tree(self, value: Value) -> Array | None:
        if self.is_constant(value):
            for op in tree(value, stop=lambda op: op.result in self.known):
                if op.result not in self.known and not self.evaluate(op):
                    break
        return self.known.get(value)

    def evaluate(self, op: Op) -> bool:
        """Adds an op's result to what is known, if its operands are and the work is affordable."""
        self._note_new_params()
        if not all(operand in self.known for operand in op.operands) or op.is_dynamic:
            return False
        operands = {operand: self.known[operand] for operand in op.operands}
        if op.name == "const":
            result = np.array(op.number, op.result.dtype.numpy)
        elif op.name in ("load", "view"):
            (source,) = operands.values()
            is_copied = source.shape != op.window.base and not source.flags.c_contiguous
            if is_copied and not self.affords(source.size):
                return False
            result = op.window.of(source, {})
        elif self.affords(_steps(op)):
            if is_elementwise(op):
                operands = {operand: _distinct(array) for operand, array in operands.items()}
            try:
                with np.errstate(all="ignore"):
                    result = np.asarray(meaning(op, {}, operands))
            except OutOfRange:
                raise failure(op).error() from None
        else:
            return False
        is_whole = result.shape == op.result.shape
        self.known[op.result] = result if is_whole else np.broadcast_to(result, op.result.shape)
        return True


def _steps(op: Op) -> int:
    if is_composite(op):
        scratch = Builder("steps", "graph")
        emit_steps(scratch, op, op.operands)
        return sum(_steps(step) for step in scratch.ops if step.name not in ("const", "view"))
    if is_routine(op):
        elements = sum(prod(value.shape) for value in (op.result, *op.operands))
        repeats = op.operands[0].shape[0] * terms_of(op) if op.name == "recurrence" else 1
        return elements * repeats * _STEPS_IN_PYTHON
    elements = max(prod(value.shape) for value in (op.result, *op.operands[: op.name == "reduce"]))
    return elements * (terms_of(op) if is_product(op) else 1)


def _distinct(array: Array) -> Array:
    """Without the copies that a broadcast has made."""
    return array[..., *(slice(None) if stride else slice(1) for stride in array.strides)]


class ConstantRewriter(Rewriter):
    """A rewriter of graphs that can evaluate constants, and declare new ones."""

    def __init__(self, graph: Function) -> None:
        super().__init__(graph)
        builder = self.builder
        builder.params, builder.constants = list(graph.params), dict(graph.constants)
        for param in graph.params:
            builder.unique(param.name, "result" if param.role == "result" else "")
        self.folder = Folder(builder, sum(array.size for array in graph.constants.values()))

    def run(self, keep_accumulators: bool = False) -> Function:
        self.block(self.function.body, ())
        function = replace(self.builder.finish(), fixed=self.function.fixed)
        return without_dead_ops(function, keep_accumulators)


def _decides_precision(op: Op) -> bool:
    """Whether auto-cast or promotion has to see this op. No constant can be of type tf32."""
    if op.name == "cast" and "summed" in op.attrs:
        terms = producer(op.operands[0])
        return is_narrow(terms.dtype) and terms.made_by("map") is not None
    return (op.name == "cast" and "wide" in op.attrs) or op.result.dtype is tf32


def _is_kept(op: Op) -> bool:
    """Whether it is cheaper to run than its result is to store, as an outer sum is."""
    if op.name == "view":
        return op.window.may_overlap
    if op.name == "map" and op.attrs["fn"] == "add":
        return prod(op.result.shape) > sum(prod(operand.shape) for operand in op.operands)
    return op.name in ("const", "load")


class _Fold(ConstantRewriter):
    def __init__(self, graph: Function) -> None:
        super().__init__(graph)
        self.last_user = {operand: op for op in graph.body.ops for operand in op.operands}

    def rewrite(self, op: Op) -> Values | None:
        known = self.folder.known
        is_folded = op.name != "store" and not _decides_precision(op) and self.folder.evaluate(op)
        results: Values | None = None
        if is_folded and op.name == "require" and op.operands[0] in self.new:
            results = self.mapped(op.operands)
        elif not is_folded or _is_kept(op):
            for operand in op.operands:
                if operand not in self.new:
                    self.new[operand] = self._declare(known[operand], operand)
            results = self.copy(op)
        for operand in op.operands:
            if operand.op and self.last_user[operand] is op:
                known.pop(operand, None)
        return results

    def _declare(self, array: Array, like: Value) -> Value:
        builder, distinct = self.builder, _distinct(array)
        if distinct.size <= 1:
            return builder.const(distinct.item() if array.size else 0, like.dtype, like.shape)
        buffer = builder.constant("constant", distinct)
        return builder.load(buffer, Window.whole(buffer.shape).broadcast(like.shape))


def fold_constants(graph: Function) -> Function:
    """A check that fails on constants is an error now, since it would be one in every call."""
    return _Fold(graph).run()


class _Counts(ConstantRewriter):
    def __init__(self, graph: Function) -> None:
        super().__init__(graph)
        self.counted = dict[Value, Array]()

    def rewrite(self, op: Op) -> Values:
        counted = self.counted
        if op.name == "arange":
            counted[op.result] = np.arange(op.result.shape[0], dtype=op.result.dtype.numpy)
        elif op.operands and all(operand in counted for operand in op.operands):
            counted[op.result] = np.asarray(meaning(op, {}, counted))
        else:
            return self.copy(op)
        return [self.builder.load(self.builder.constant("positions", counted[op.result]))]


def tabulate_counts(graph: Function) -> Function:
    """Makes constants of what kernels compute from `arange` alone. An NPU is slow to count."""
    return _Counts(graph).run() if any(op.name == "arange" for op in graph.body.ops) else graph
