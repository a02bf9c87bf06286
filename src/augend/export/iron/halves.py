"""The loops and events of the cores' program, around the work that a subclass prints."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from augend.check.npu.buffers import Buffer
from augend.check.npu.dma.stages import Stage
from augend.check.npu.instructions import Product, Vector
from augend.check.npu.program import Program
from augend.export.c_syntax import Scope, block
from augend.export.iron.places import Places
from augend.export.source import Source
from augend.ir import Index, Op
from augend.ir.grid import core_of


@dataclass
class CoreHalf(ABC):
    """`entries` has the stages that each entry runs."""

    source: Source
    program: Program
    places: Places
    entries: Mapping[str, Sequence[Stage]]

    def entry(self, setup: Sequence[str]) -> list[str]:
        """The functions that each core runs once a launch. Their work may set `status`."""
        arguments, lines = "int32_t place, int32_t *memory, int32_t *mail", []
        for name, stages in self.entries.items():
            body = ["Core core(place, memory, mail);", "uint32_t &status = core.status();", *setup]
            for stage in (stage for stage in stages if stage.cores):
                own = [line for op in stage.ops for line in self._top(stage, op)]
                body += block(f"if (core.enter({stage.columns}, {stage.cores}))", own)
            lines += block(f'extern "C" void {name}({arguments})', [*body, "core.finish();"])
        return lines

    @abstractmethod
    def work(self, work: Product | Vector, scope: Scope) -> list[str]: ...

    def _top(self, stage: Stage, op: Op) -> list[str]:
        if "cores" not in op.attrs:
            body = self._block(stage, [op], Scope())
            return body and block("if (core.number() == 0)", body)
        inner = Scope().within(op.spans)
        body = self._block(stage, op.blocks[0].ops, inner)
        test = f"if (core.number() == {inner.text(core_of(op))})"
        return body and Scope().loops(op.spans, block(test, body))

    def _block(self, stage: Stage, ops: Sequence[Op], scope: Scope) -> list[str]:
        lines: list[str] = []
        for op in ops:
            if op.blocks:
                lines += scope.control(op, partial(self._block, stage))
            elif isinstance(work := self.program.work.get(op), Product | Vector):
                lines += self.work(work, scope)
            elif op.name == "barrier":
                lines.append("core.barrier();")
            else:
                lines += [f"core.{op.name}({lock});" for lock in stage.locks.get(op, ())]
        return lines

    def pointer(self, buffer: Buffer, type: str, offset: Index, scope: Scope) -> str:
        return f"core.at<{type}>({scope.text(self.places[buffer].byte + offset)})"
