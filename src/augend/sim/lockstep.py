"""Simulates workers quickly, by running like iterations of their loops as one batch of arrays.

The checker has shown that the iterations are independent, and that the caches change no result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from augend.analysis.points import evaluate
from augend.check.npu.instructions import AtOffset, Operand, Work
from augend.check.npu.program import Program
from augend.check.npu.workers.skeleton import Stage
from augend.ir import Op, Value
from augend.ir.meanings import Indices
from augend.ir.ops import is_elementwise
from augend.numerics.dtypes import Array
from augend.sim.device import POISON, Device
from augend.sim.executor import Executor
from augend.targets.record import Memory

_MOST_ITERATIONS, _MOST_ELEMENTS = 48, 1 << 17
"""The limits of one batch. More would not stay in the host's caches."""


class _Alike(NamedTuple):
    """Iterations that agree on loops, branches and addresses in a worker's own memories."""

    ops: tuple[Op, ...]
    cores: Array
    points: dict[str, Array]


def _side_by_side(stage: Stage) -> Iterator[_Alike]:
    """A stage's batches: all cores' first runs of a loop, then their second ones, and so on."""
    for runs in zip_longest(*map(chain.from_iterable, stage.values())):
        kinds: dict[Hashable, list[_Alike]] = defaultdict(list)
        for core, run in (pair for pair in zip(stage, runs, strict=True) if pair[1]):
            for branch, steps in zip(run.group.branches, run.group.steps, strict=True):
                for kind, places in steps.at(run):
                    points = {name: np.full(len(places), n) for name, n in run.at.items()}
                    points |= {name: values[places] for name, values in branch.points.items()}
                    cores = np.full(len(places), core)
                    kinds[id(branch), kind].append(_Alike(branch.ops, cores, points))
        for parts in kinds.values():
            points = {
                name: np.concatenate([p.points[name] for p in parts]) for name in parts[0].points
            }
            yield _Alike(parts[0].ops, np.concatenate([part.cores for part in parts]), points)


def _of_rank(stack: Array, rank: int) -> Array:
    return stack.reshape(len(stack), *[1] * (rank + 1 - stack.ndim), *stack.shape[1:])


class Lockstep(Executor):
    """Each value has a first axis for a batch's iterations, of length one if they agree on it.
    `at` has the first iteration's indices, which serve wherever all behave alike."""

    def __init__(self, program: Program, device: Device, params: Mapping[Value, Array]) -> None:
        super().__init__(program, device, params)
        sizes: dict[Memory, int] = defaultdict(int)
        for buffer in program.buffers.values():
            if not (buffer.param or buffer.memory.per_worker):
                sizes[buffer.memory] = max(sizes[buffer.memory], buffer.end)
        self._banks = {
            memory: np.stack([device.bytes_of(memory, core, 0, 0, size) for core in range(count)])
            for memory, size in sizes.items()
            for count in [1 if memory.holds == "shared" else program.cores]
        }
        """The memories that workers share. During a launch, all cores' copies are one array."""
        self._own: dict[str, Array] = {}
        """The workers' own memories, which last for one batch."""

    def run(self, stages: Sequence[Stage]) -> Op | None:
        """Returns the first op whose check failed."""
        batch_size = cache(self._batch_size)
        for ops, cores, points in chain.from_iterable(map(_side_by_side, stages)):
            for first in range(0, len(cores), batch_size(ops)):
                some = slice(first, first + batch_size(ops))
                self._cores, self._own = cores[some], {}
                self._points = {name: values[some] for name, values in points.items()}
                self._run(ops, {name: int(values[first]) for name, values in points.items()})
        for memory, bank in self._banks.items():
            for core, stored in enumerate(bank):
                self.device.bytes_of(memory, core, 0, 0, len(stored))[...] = stored
        return self.failed

    def _batch_size(self, ops: tuple[Op, ...]) -> int:
        sizes = (x.window.size for work in self.program.work_in(*ops) for x in work.operands)
        return min(_MOST_ITERATIONS, _MOST_ELEMENTS // max([1, *sizes]) + 1)

    def _run(self, ops: Sequence[Op], at: Indices) -> None:
        for op in ops:
            if op.name == "store":
                self.execute(self.program.work[op], at)
            elif op.name == "if":
                self._run(op.blocks[not op.attrs["condition"].evaluate(at)].ops, at)
            elif op.blocks:
                for indices in op.iterations(at):
                    self._run(op.blocks[0].ops, indices)

    def at_offsets(self, work: AtOffset, offsets: Array, runs: Array, at: Indices) -> None:
        cores, points = self._cores, self._points
        runs, offsets, _ = np.broadcast_arrays(runs, offsets.astype(np.int64), cores)
        self._cores = cores[runs]
        self._points = {name: x[runs] for name, x in {**points, work.offset: offsets}.items()}
        super().at_offsets(work, offsets, runs, at)
        self._cores, self._points = cores, points

    def evaluate(self, work: Work, at: Indices) -> Array:
        return _of_rank(super().evaluate(work, at), len(work.target.window.shape))

    def result(self, op: Op, at: Indices, operands: Sequence[Array]) -> Array:
        shape, compute = op.result.shape, super().result
        if op.name == "index":
            numbers = evaluate(op.index, {**at, **self._points}, self._cores.shape)
            stack = _of_rank(numbers.astype(op.result.dtype.numpy), len(shape))
            return np.broadcast_to(stack, (len(stack), *shape))
        count = max(map(len, operands), default=1)
        if is_elementwise(op):
            stacks = [_of_rank(x, len(shape)) for x in operands]
            return np.broadcast_to(compute(op, at, stacks), (count, *shape))
        if op.name == "gather" and len(operands[0]) == 1:
            return compute(op, at, [operands[0][0], operands[1]])
        return np.stack([compute(op, at, [x[n % len(x)] for x in operands]) for n in range(count)])

    def read(self, operand: Operand, at: Indices) -> Array:
        if not operand.window.size:
            return np.empty((1, *operand.window.shape), operand.buffer.type.dtype.numpy)
        memory, key = self._find(operand, at, is_written=False)
        return np.asarray(memory[key])

    def write(self, operand: Operand, at: Indices, values: Array) -> None:
        if operand.window.size:
            memory, key = self._find(operand, at, is_written=True)
            memory[key] = values

    def _find(
        self, operand: Operand, at: Indices, is_written: bool
    ) -> tuple[Array, Array | tuple[slice, Array]]:
        buffer, places, cores = operand.buffer, self.places(operand), self._cores
        dtype = buffer.type.dtype
        if buffer.memory.per_worker:
            if buffer.memory.name not in self._own:
                size = self.program.target.capacity_of(buffer.memory) or 0
                self._own[buffer.memory.name] = np.full((len(cores), size), POISON, np.uint8)
            start = buffer.start.evaluate(at)
            stored = self._own[buffer.memory.name][:, start : start + buffer.size]
            return stored.view(dtype.numpy), (slice(None), places.in_blocks(at))
        bank = self.params[buffer.value] if buffer.param else self._banks[buffer.memory]
        pitch = 0 if buffer.param or buffer.is_shared else bank.shape[1]
        windows, lowest = places.everywhere(bank.reshape(-1))
        firsts = evaluate(places.address, {**at, **self._points}, cores.shape) + cores * pitch
        is_one = not is_written and firsts.min() == firsts.max()
        return windows, firsts[: 1 if is_one else None] // dtype.itemsize - lowest
