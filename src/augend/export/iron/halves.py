"""Walks a program for its two halves: the DMA queues, and the one program of all cores."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar

from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import Product, Vector
from augend.check.npu.program import Program
from augend.export.c_syntax import Scope, block
from augend.export.iron.dataflow.array import LANES, core_port
from augend.export.iron.places import Places
from augend.export.source import Source
from augend.ir import Index, Op
from augend.ir.grid import core_of


@dataclass
class Half(ABC):
    """The two texts must agree on which cores enter each stage, so only this class decides it."""

    source: Source
    program: Program
    places: Places

    OUTERMOST: ClassVar[Scope]
    BARRIER: ClassVar[str]
    INNER_BARRIER: ClassVar[tuple[str, ...]]

    def lines(self) -> list[str]:
        body, scope = self.program.function.body.ops, self.OUTERMOST
        lines = [] if any(map(self._is_step, body)) else self.alone([])
        for kind, ops in groupby(body, self._kind):
            run = list(filter(self._is_step, ops))
            if kind == "barrier":
                lines.append(self.BARRIER)
            elif kind == "cores":
                for loop in run:
                    inner = scope.within(loop.spans)
                    lines += self.over_cores(loop, inner, self._block(loop.blocks[0].ops, inner))
            elif run:
                # The other cores must have finished before a barrier that only the first meets.
                lines += [self.BARRIER] * (kind == "with barriers")
                lines += self.alone(self._block(run, scope))
        return [*lines, self.BARRIER]

    def _is_step(self, op: Op) -> bool:
        return any(o in self.program.work or o in self.program.ends for o in op.walk())

    def _kind(self, op: Op) -> str:
        if op.name == "barrier":
            return "barrier"
        if "cores" in op.attrs:
            return "cores"
        return "with barriers" if any(o.name == "barrier" for o in op.walk()) else "alone"

    def _block(self, ops: Sequence[Op], scope: Scope) -> list[str]:
        lines: list[str] = []
        for op in ops:
            if op.name == "barrier":
                lines += self.INNER_BARRIER
            else:
                lines += scope.control(op, self._block) if op.blocks else self.step(op, scope)
        return lines

    @abstractmethod
    def alone(self, body: list[str]) -> list[str]:
        """Wraps what the first core runs outside the loops over cores."""

    @abstractmethod
    def over_cores(self, loop: Op, inner: Scope, body: list[str]) -> list[str]: ...

    @abstractmethod
    def step(self, op: Op, scope: Scope) -> list[str]:
        """The lines for one op, or none if it belongs in the other text."""


class CoreHalf(Half):
    """The loops and events of the cores' program, around the work that a subclass prints."""

    OUTERMOST = Scope()
    BARRIER = "core.barrier();"
    INNER_BARRIER = BARRIER, "core.enter();"

    def entry(self, setup: Sequence[str]) -> list[str]:
        """The function that each core runs once a launch. Its work may set `status`."""
        arguments = "int32_t number, int32_t *memory, int32_t *mail"
        body = ["uint32_t status = 0;", "Core core(memory, mail, status);", *setup, *self.lines()]
        return block(f'extern "C" void {self.source.name}({arguments})', body)

    @abstractmethod
    def work(self, work: Product | Vector, scope: Scope) -> list[str]: ...

    def alone(self, body: list[str]) -> list[str]:
        return block("if (number == 0)", ["core.enter();", *body])

    def over_cores(self, loop: Op, inner: Scope, body: list[str]) -> list[str]:
        body = block(f"if (number == {inner.text(core_of(loop))})", ["core.enter();", *body])
        return self.OUTERMOST.loops(loop.spans, body)

    def step(self, op: Op, scope: Scope) -> list[str]:
        work = self.program.work.get(op)
        if isinstance(work, Product | Vector):
            return self.work(work, scope)
        if op not in self.program.ends or op.attrs["lane"] != "core":
            return []
        if op.name == "wait":
            return [f"core.wait({scope.text(op.attrs['event'])});  // {op.attrs['source']}"]
        port = core_port(LANES[op.attrs["to"]], 0)
        assert port is not None
        return [f"core.signal({port.lock});  // {op.attrs['to']}"]

    def pointer(self, buffer: Buffer, type: str, offset: Index, scope: Scope) -> str:
        return f"core.at<{type}>({scope.text(self.places[buffer].byte + offset)})"
