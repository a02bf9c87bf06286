"""From graph to tile: each distinct fused group becomes a call of a library kernel."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from augend.graph.fusion import reduces_in_loops
from augend.ir import Builder, Function, Op, Value
from augend.ir.attributes import only
from augend.ir.ops import is_routine, takes_epilogue
from augend.ir.outlining import outline
from augend.ir.sizes import most
from augend.kernels import basic
from augend.kernels.interface import Machine, Result
from augend.kernels.selection import chosen_kernel
from augend.lang.arranging import count_into
from augend.lang.capture import evaluate
from augend.lang.evaluator import Evaluator
from augend.lang.reductions import REDUCTIONS
from augend.lang.runtime_integers import settled
from augend.lang.trace import BlockShape, Trace
from augend.lang.values import Out, Symbolic, Tensor, Tile
from augend.numerics import orders

_RUN_OF_A_WORKER = 512
"""A maximum is the same in any order, so its runs can be short enough for small workers."""
_TERMS_IN_A_TILE = {True: 1 << 16, False: 1 << 18}
"""Along rows and down columns: enough to pay for a task, and to read long runs of each row."""


def _has_kernel(op: Op) -> bool:
    return takes_epilogue(op) or reduces_in_loops(op) or is_routine(op)


class _Lowering:
    def __init__(self, evaluator: Evaluator, machine: Machine) -> None:
        self.evaluator, self.machine = evaluator, machine
        self.trace, self.builder = evaluator.trace, evaluator.builder
        self.arrays: dict[Value, Symbolic] = {}
        self.waiting: dict[Value, Op] = {}
        """An op that has a kernel, and a product's epilogue. It is called at their store."""

    def run(self, group: Function) -> None:
        for op in group.body.ops:
            self.trace.pinned = self.builder.location = op.location
            if op.name == "rows":
                assert self.machine.compute_rows is not None
                self.machine.compute_rows(self._call, self.machine, op, self.arrays)
            elif op.name == "store":
                self._store(op.operands[1], Out(op.operands[0], op.window))
            elif op.name == "load":
                self.arrays[op.result] = Tensor(op.operands[0], op.window)
            elif op.name == "arange":
                line = self.builder.emit("alloc", dtype=op.result.dtype, shape=op.result.shape)
                self.arrays[op.result] = count_into(Out(line))
            elif _has_kernel(op) or self.waiting.keys() & op.operands:
                self.waiting[op.result] = op
            else:
                operands = [self.arrays[value].read() for value in op.operands]
                self.arrays[op.result] = Tile(self.builder.repeat(op, operands).result)

    def _call(self, kernel: Any, *arguments: Any) -> None:
        self.evaluator.control.parts = 0
        self.evaluator.call(kernel, arguments, {})

    def _store(self, value: Value, y: Out) -> None:
        if value not in self.waiting:
            self.builder.store(y.buffer, self.arrays[value].read(), y.window)
            return
        (first, *epilogue), self.waiting = self.waiting.values(), {}
        self.trace.layer = first.attrs.get("name", first.name)
        if is_routine(first):
            from augend.kernels.routines import emit_routine  # Few programs have one.

            operands = [self.arrays[value] for value in first.operands]
            emit_routine(self._call, first, operands, y)
        elif takes_epilogue(first):
            self._product(first, epilogue, y)
        elif first.attrs.get("at_once"):
            self._fold_stack(first, y)
        else:
            self._reduce(first, y)

    def _product(self, product: Op, epilogue: list[Op], y: Out) -> None:
        self.trace.product_attrs = only(product.attrs, "imprecise")
        if "algorithm" in product.attrs:
            self.trace.product_attrs["wide"] = True
        operands = [self.arrays[value] for value in product.operands]
        sides = {v: self.arrays[v] for op in epilogue for v in op.operands if v in self.arrays}
        result = Result(product, epilogue, y, sides)
        chosen_kernel(product, self.machine).lower(self._call, operands, result)

    def _fold_stack(self, op: Op, y: Out) -> None:
        def folded(terms: Symbolic) -> Tile:
            return Tile(self.builder.emit("reduce", terms.read(), **op.attrs))

        self._call(basic.fold_stack, self.arrays[op.operands[0]], y, len(op.attrs["axes"]), folded)

    def _reduce(self, op: Op, y: Out) -> None:
        array, reduction = self.arrays[op.operands[0]], REDUCTIONS[op.attrs["fn"]]
        is_shared = self.machine.target.workers > 1 and op.attrs["fn"] != "add"
        run = _RUN_OF_A_WORKER if is_shared else orders.MOST_IN_A_ROW
        steps = list(orders.steps(array.shape, op.attrs["axes"], most, run))
        for step in steps:
            sums = y
            if step is not steps[-1]:
                sums = Out(self.builder.emit("alloc", dtype=y.dtype, shape=step.result_shape))
            kernel = basic.reduce_rows if step.is_along_rows else basic.reduce_columns
            lines = max(1, _TERMS_IN_A_TILE[step.is_along_rows] // step.run)
            terms, array = array.reshape(step.shape), sums.reshape(step.result_shape)
            self._call(kernel, terms, array, reduction, step.run, lines)


def emit_kernels(graph: Function, block_shape: BlockShape, machine: Machine) -> Function:
    """Takes what `lay_out` gives."""

    def lowered(group: Function) -> Function:
        def fresh() -> Trace:
            builder = Builder(group.name, "tile")
            builder.params = list(group.params)
            return Trace(builder, block_shape)

        kernel, _ = evaluate(fresh, lambda evaluator: _Lowering(evaluator, machine).run(group))
        return settled(kernel)

    return replace(outline(graph).mapped(lowered).inlined(), level="tile")
