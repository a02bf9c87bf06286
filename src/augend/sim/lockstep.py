"""Runs alike iterations of a loop over workers side by side, as one stack of arrays.

The checker has shown that they are independent, and that the caches cannot be told from none.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from augend.check.lanes.instructions import Operand, Product, Work
from augend.check.lanes.program import Program
from augend.check.lanes.unroll import Indices, iterations
from augend.check.lanes.workers.roster import Roster, Visit
from augend.check.points import Points, evaluate
from augend.ir.core import Op, Value
from augend.ir.expressions import tree
from augend.ir.ops import is_elementwise
from augend.numerics.dtypes import Array
from augend.sim.device import POISON, Device
from augend.sim.storage import Places, Storage
from augend.sim.values import Status

_MOST_ITERATIONS, _MOST_ELEMENTS = 64, 1 << 17
"""In one stack. More would leave this machine's caches."""


def run_workers(
    roster: Roster, device: Device, params: Mapping[Value, Array], status: Status
) -> None:
    program, places = roster.program, dict[int, Places]()

    @cache
    def height(ops: tuple[Op, ...]) -> int:
        works = (program.work[op] for top in ops for op in top.walk() if op in program.work)
        sizes = (x.window.size for work in works for x in (work.target, *work.loads.values()))
        return min(_MOST_ITERATIONS, _MOST_ELEMENTS // max([1, *sizes]) + 1)

    for stage in roster.stages:
        for core, intervals in stage.items():
            storage = Storage(device, core, params, places)
            for visit in (visit for interval in intervals for visit in interval):
                for ops, points in _alike(visit):
                    for first in range(0, len(next(iter(points.values()))), height(ops)):
                        some = {name: x[first : first + height(ops)] for name, x in points.items()}
                        _Stack(program, storage, some, status).run(ops, visit.at)


def _alike(visit: Visit) -> Iterator[tuple[tuple[Op, ...], dict[str, Array]]]:
    for crew, acts in zip(visit.shift.crews, visit.shift.acts, strict=True):
        for _, places in acts.at(visit):
            yield crew.ops, {name: values[places] for name, values in crew.points.items()}


def _of_rank(stack: Array, rank: int) -> Array:
    return stack.reshape(len(stack), *[1] * (rank + 1 - stack.ndim), *stack.shape[1:])


class _Stack:
    """Each value has a first axis for the iterations, of length one if they agree on it. The first
    iteration speaks for all about loops, branches and addresses in a worker's own memories."""

    def __init__(
        self, program: Program, storage: Storage, points: dict[str, Array], status: Status
    ) -> None:
        self._program, self._storage, self._points, self._status = program, storage, points, status
        self._first = {name: int(values[0]) for name, values in points.items()}
        self._count = len(next(iter(points.values())))
        self._own: dict[str, Array] = {}

    def run(self, ops: Sequence[Op], outer: Indices) -> None:
        at = outer | self._first
        for op in ops:
            if op.name == "store":
                self._execute(self._program.work[op], at)
            elif op.name == "if":
                self.run(op.blocks[not op.attrs["condition"].evaluate(at)].ops, at)
            elif op.blocks:
                for inner in iterations(op, at):
                    self.run(op.blocks[0].ops, inner)

    def _execute(self, work: Work, at: Indices) -> None:
        if isinstance(work, Product):
            start = self._read(work.start, at) if work.start else None
            left, right = self._read(work.left, at), self._read(work.right, at)
            stored = self._status.product(work, start, left, right)
        else:
            values = {value: self._read(operand, at) for value, operand in work.loads.items()}
            for op in (op for op in tree(work.op.operands[1]) if op.name != "load"):
                values[op.result] = self._result(op, at, [values[v] for v in op.operands])
            stored = _of_rank(values[work.op.operands[1]], len(work.target.window.shape))
        if work.is_atomic:
            stored = self._status.added(work.op, self._read(work.target, at), stored)
        if work.target.window.size:
            memory, key = self._find(work.target, at, is_written=True)
            memory[key] = stored

    def _result(self, op: Op, at: Indices, operands: list[Array]) -> Array:
        shape, compute = op.result.shape, self._status.result
        if op.name == "index":
            numbers = evaluate(op.attrs["value"], {**at, **self._points}, (self._count,))
            stack = _of_rank(numbers.astype(op.result.dtype.numpy), len(shape))
            return np.broadcast_to(stack, (self._count, *shape))
        count = max(map(len, operands), default=1)
        if is_elementwise(op):
            stacks = [_of_rank(x, len(shape)) for x in operands]
            return np.broadcast_to(compute(op, at, stacks), (count, *shape))
        if op.name == "gather" and len(operands[0]) == 1:
            return compute(op, at, [operands[0][0], operands[1]])
        return np.stack([compute(op, at, [x[n % len(x)] for x in operands]) for n in range(count)])

    def _read(self, operand: Operand, at: Indices) -> Array:
        if not operand.window.size:
            return np.empty((1, *operand.window.shape), operand.buffer.type.dtype.numpy)
        memory, key = self._find(operand, at, is_written=False)
        return np.asarray(memory[key])

    def _find(
        self, operand: Operand, at: Indices, is_written: bool
    ) -> tuple[Array, Array | tuple[slice, Array]]:
        buffer, places = operand.buffer, self._storage.places(operand)
        if buffer.memory.per_worker:
            if buffer.memory.name not in self._own:
                room = self._program.target.room(buffer.memory) or 0
                self._own[buffer.memory.name] = np.full((self._count, room), POISON, np.uint8)
            start = buffer.start.evaluate(at)
            stored = self._own[buffer.memory.name][:, start : start + buffer.size]
            return stored.view(buffer.type.dtype.numpy), (slice(None), places.in_blocks(at))
        count = self._count if is_written or places.variables & self._points.keys() else 1
        points: Points = {**at, **self._points} if count > 1 else at
        windows, lowest = places.everywhere(self._storage.bytes_of(buffer, at))
        return windows, evaluate(places.offset, points, (count,)) - lowest
