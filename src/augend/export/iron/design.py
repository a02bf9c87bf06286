"""Prints the DMA queues as Python, from which `dataflow` builds the IRON design."""

from __future__ import annotations

import json

from augend.check.npu.instructions import Move, Operand
from augend.export.c_syntax import Scope, indented
from augend.export.iron.halves import Half
from augend.ir import Index, Op
from augend.ir.grid import core_of, wave_of

_DESIGN = '''\
"""The moves and events of {entry}. `python design.py` prints the design as MLIR.

A move names its queue, and the buffer and byte of each end. Each of its descriptors then has two
offsets, the bytes in a run, and for each axis a count and two strides.
"""

SIZES = {sizes}


def plan(array):
{body}


if __name__ == "__main__":
    from dataflow.builder import mlir

    print(mlir(plan, "{entry}", SIZES))
'''


class _PythonScope(Scope):
    def text(self, index: Index) -> str:
        return str(index.substitute({old: Index.of(new) for old, new in self.names.items()}))

    def loop(self, name: str, start: str, stop: str, body: list[str]) -> list[str]:
        limits = f"{start}, {stop}".removeprefix("0, ")
        return [f"for {name} in range({limits}):", *indented(body)]

    def branch(self, condition: Index, then: list[str], otherwise: list[str]) -> list[str]:
        lines = [f"if {self.text(condition)}:", *indented(then)]
        return [*lines, "else:", *indented(otherwise)] if otherwise else lines


class Design(Half):
    OUTERMOST = _PythonScope()
    BARRIER = "array.barrier()"
    INNER_BARRIER = "array.run()", BARRIER, "on = array.core(0)"

    def text(self) -> str:
        body, sizes = "\n".join(indented(self.lines())), json.dumps(self.places.sizes)
        return _DESIGN.format(entry=self.source.name, sizes=sizes, body=body)

    def alone(self, body: list[str]) -> list[str]:
        return ["on = array.core(0)", *body, "array.run()"]

    def over_cores(self, loop: Op, inner: Scope, body: list[str]) -> list[str]:
        core, wave = inner.text(core_of(loop)), inner.text(wave_of(loop))
        width = f"columns={loop.attrs['grid'].columns}" if "grid" in loop.attrs else ""
        body = [f"on = array.core({core}, wave={wave})", *body]
        return [*self.OUTERMOST.loops(loop.spans, body), f"array.run({width})"]

    def step(self, op: Op, scope: Scope) -> list[str]:
        if op in self.program.ends:
            other, event = op.attrs.get("to") or op.attrs["source"], scope.text(op.attrs["event"])
            return [f'on.{op.name}("{op.attrs["lane"]}", "{other}", {event})']
        move = self.program.work.get(op)
        if not isinstance(move, Move) or move.transfer is None:
            return []
        source = self._place(move.source, move.transfer.source, scope)
        target = self._place(move.target, move.transfer.target, scope)
        head = f'"{move.queue.spec.name}", {source}, {target}'
        pieces = [
            str((each.source, each.target, each.run, list(map(tuple, each.axes))))
            for each in move.transfer.descriptors
        ]
        if len(pieces) == 1:
            return [f"on.move({head}, {pieces[0]})"]
        return [f"on.move({head},", *indented(f"{piece}," for piece in pieces), ")"]

    def _place(self, operand: Operand, offset: Index, scope: Scope) -> str:
        buffer, byte = self.places[operand.buffer]
        return f'("{buffer}", {scope.text(byte + offset)})'
