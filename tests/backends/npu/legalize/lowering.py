"""Legalises one op for a record and interprets the result, without planning a whole program."""

import dataclasses
from functools import cache

import numpy as np

from augend.backends.npu.legalize.expressions import Legalizer
from augend.driver.targets import all_targets
from augend.interp import interpret, meaning
from augend.ir import Builder
from augend.ir.expressions import tree
from augend.numerics.dtypes import as_dtype
from augend.sim.flushing import flushing
from augend.targets.vector_ops import SCALAR, entries_for

CHIPS = ["ascend-a2", "ascend-a5", "xdna2", "trn2", "etsoc1"]


@cache
def record(name, seed=None):
    """With a seed, it lacks a third of its instructions, and has a scalar unit."""
    target = next(target for target in all_targets() if target.name == name)
    if seed is None:
        return target
    fabric, rng = target.fabric, np.random.default_rng(seed)
    names = sorted({entry.name for entry in fabric.vector_ops})
    lost = {name for name in names if rng.random() < 1 / 3} - {"copy"}
    kept = tuple(entry for entry in fabric.vector_ops if entry.name not in lost)
    timing = fabric.timing._replace(scalar_cycles=10)
    return dataclasses.replace(target, hardware=fabric._replace(vector_ops=kept, timing=timing))


@dataclasses.dataclass
class Constant:
    values: np.ndarray


class Lowered:
    """`build(builder, *operands)` makes an op of arrays, `Constant`s and NumPy scalars."""

    def __init__(self, target, build, *operands):
        builder, self.fabric = Builder("case", "engine"), target.fabric
        self.inputs = [x for x in operands if isinstance(x, np.ndarray)]

        def read(x):
            if isinstance(x, Constant):
                return builder.load(builder.constant("c", x.values))
            if isinstance(x, np.ndarray):
                return builder.load(builder.param("x", "in", as_dtype(x.dtype), x.shape))
            return builder.const(x, as_dtype(x.dtype))

        value = build(builder, *map(read, operands))
        result = builder.param("y", "result", value.dtype, value.shape)
        legalizer = Legalizer(builder.finish(), target)
        builder.store(result, legal := legalizer.expression(builder, value))
        self.function = legalizer.finished(builder.finish())
        self.ops = [op for op in tree(legal) if "instruction" in op.attrs]
        self.mnemonics = [op.attrs["instruction"] for op in self.ops]
        self.is_scalar = SCALAR in self.mnemonics
        listed = (op for op in self.ops if op.attrs["instruction"] != SCALAR)
        self.entries = {op: self._entry(op) for op in listed}
        self.flushes = any(entry.flushes for entry in self.entries.values())

    def _entry(self, op):
        return next(
            e for e in entries_for(op, self.fabric) if e.mnemonic == op.attrs["instruction"]
        )

    def _as_on_the_chip(self, op, at, values):
        if (entry := self.entries.get(op)) is None:
            return meaning(op, at, values)
        operands = [values[operand] for operand in op.operands]
        if entry.domain and op.name != "gather":
            assert all(((entry.domain[0] <= x) & (x <= entry.domain[1])).all() for x in operands)
        if op.name == "gather":
            assert ((operands[1] >= 0) & (operands[1] < len(operands[0]))).all()
        if op.name == "cast" and entry.overflow != "saturates" and op.result.dtype.is_integer:
            assert not (op.operands[0].dtype.is_float and np.isnan(operands[0]).any())
        return flushing(op, at, operands) if entry.flushes else meaning(op, at, values)

    def __call__(self, *inputs):
        return interpret(self.function, *(inputs or self.inputs), evaluate=self._as_on_the_chip)[0]
