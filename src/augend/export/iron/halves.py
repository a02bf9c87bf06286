"""Prints a program's two halves: its DMA queues as Python, and its cores as one C++ program.

`dataflow` builds the IRON design from the Python.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import prod
from typing import ClassVar, NamedTuple

from augend.check.npu.buffers import Buffer
from augend.check.npu.instructions import Move, Operand, Product, Vector
from augend.check.npu.program import Program
from augend.check.npu.resources import regions_of
from augend.export.c_syntax import Scope, block, file, indented, index_text
from augend.export.iron.dataflow.array import COLUMNS, HOST_BUFFERS, LANES, ROWS, WORD, core_port
from augend.export.scalar_c import stored_type
from augend.export.source import Source
from augend.export.vector_c import VectorFunction, VectorFunctions
from augend.ir import ZERO, Index, Op, Shape, Type, Window
from augend.ir.grid import core_of, wave_of
from augend.numerics.dtypes import bf16
from augend.numerics.integers import round_up
from augend.targets.layout import block_of, padded_shape, size_in

_ALIGNMENT = 64
NUMBER, ROW = "on.number", "on.row"
"""Indices for a core's number and its row."""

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


class Place(NamedTuple):
    buffer: str
    byte: Index


class Places:
    """The host's scratch buffer starts with a status word for each core."""

    def __init__(self, source: Source, program: Program) -> None:
        self.sizes = dict.fromkeys((*HOST_BUFFERS, "core", "memory tile"), 0)
        self._places: dict[Buffer, Place] = {}
        self._take("scratch", COLUMNS * ROWS * WORD)
        for tensor in source.tensors:
            host = "constants" if tensor.role == "const" else "tensors"
            byte = Index(self._take(host, tensor.nbytes))
            self._places[program.buffers[tensor.value]] = Place(host, byte)
        used = dict.fromkeys(buffer for _, buffer in program.uses() if not buffer.param)
        for holds, copies in (("shared", 1), ("private", program.cores)):
            buffers = [buffer for buffer in used if buffer.memory.holds == holds]
            pitch = round_up(max((buffer.end for buffer in buffers), default=0), _ALIGNMENT)
            first = Index.of(NUMBER) * pitch * (copies > 1) + self._take("scratch", pitch * copies)
            self._places |= {buffer: Place("scratch", first + buffer.start) for buffer in buffers}
        for buffer, part in regions_of(program).items():
            first, memory = Index.of(ROW) * part.pitch + part.start, buffer.memory.physical
            self._places[buffer] = Place("memory", first + buffer.start)
            self.sizes[memory] = max(self.sizes[memory], part.end)
        self.sizes = {name: round_up(n or 1, _ALIGNMENT) for name, n in self.sizes.items()}

    def __getitem__(self, buffer: Buffer) -> Place:
        return self._places[buffer]

    def _take(self, host: str, nbytes: int) -> int:
        start = self.sizes[host]
        self.sizes[host] += round_up(nbytes, _ALIGNMENT)
        return start


@dataclass
class _Half(ABC):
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


class _PythonScope(Scope):
    def text(self, index: Index) -> str:
        return str(index.substitute({old: Index.of(new) for old, new in self.names.items()}))

    def loop(self, name: str, start: str, stop: str, body: list[str]) -> list[str]:
        limits = f"{start}, {stop}".removeprefix("0, ")
        return [f"for {name} in range({limits}):", *indented(body)]

    def branch(self, condition: Index, then: list[str], otherwise: list[str]) -> list[str]:
        lines = [f"if {self.text(condition)}:", *indented(then)]
        return [*lines, "else:", *indented(otherwise)] if otherwise else lines


class Design(_Half):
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


@dataclass
class Kernels(_Half):
    functions: VectorFunctions = field(default_factory=VectorFunctions)

    OUTERMOST = Scope()
    BARRIER = "core.barrier();"
    INNER_BARRIER = BARRIER, "core.enter();"

    def text(self) -> str:
        name = self.source.name
        body = ["uint32_t status = 0;", "Core core(memory, mail, status);", "set_modes();"]
        body += self.lines()
        return file(
            [f"// The cores' share of {name}. design.py has the moves that feed them."],
            ['#include "core.h"'],
            *self.functions.definitions(),
            block(f'extern "C" void {name}(int32_t number, int32_t *memory, int32_t *mail)', body),
        )

    def alone(self, body: list[str]) -> list[str]:
        return block("if (number == 0)", ["core.enter();", *body])

    def over_cores(self, loop: Op, inner: Scope, body: list[str]) -> list[str]:
        body = block(f"if (number == {inner.text(core_of(loop))})", ["core.enter();", *body])
        return self.OUTERMOST.loops(loop.spans, body)

    def step(self, op: Op, scope: Scope) -> list[str]:
        work = self.program.work.get(op)
        if isinstance(work, Product):
            return [self._product(work, scope)]
        if isinstance(work, Vector) and work.target.window.size:
            pointers = [self._pointer(buffer, "char", ZERO, scope) for buffer, _ in work.operands]
            return [self.functions.call(_InStrips(work, self.source.checks), pointers, scope)]
        if op not in self.program.ends or op.attrs["lane"] != "core":
            return []
        if op.name == "wait":
            return [f"core.wait({scope.text(op.attrs['event'])});  // {op.attrs['source']}"]
        port = core_port(LANES[op.attrs["to"]], 0)
        assert port is not None
        return [f"core.signal({port.lock});  // {op.attrs['to']}"]

    def _product(self, work: Product, scope: Scope) -> str:
        unit = work.instruction
        sums = "accfloat" if unit.acc.is_float else f"acc{32 if unit.a.bits == 8 else 64}"
        matrices = ", ".join(self._matrix(x, scope) for x in (work.target, work.left, work.right))
        (m, k), n = work.left.window.shape, work.right.window.shape[1]
        adds = str(work.start is not None).lower()
        return f"product<{unit.rows}, {unit.depth}, {sums}>({matrices}, {m}, {k}, {n}, {adds});"

    def _matrix(self, operand: Operand, scope: Scope) -> str:
        buffer, window = operand
        dtype = buffer.type.dtype
        pitch = size_in(buffer.memory, Type(buffer.type.kind, dtype, window.shape))
        offset = window.strided()[0] // window.size * pitch
        type = "bfloat16" if dtype is bf16 else stored_type(dtype)
        return self._pointer(buffer, type, offset, scope)

    def _pointer(self, buffer: Buffer, type: str, offset: Index, scope: Scope) -> str:
        return f"core.at<{type}>({scope.text(self.places[buffer].byte + offset)})"


class _InStrips(VectorFunction):
    """Its pointers are to whole buffers, since a core keeps matrices in strips of columns."""

    def offset(self, operand: Operand, at: Sequence[Index]) -> str:
        buffer, window = operand
        places = [x if x.is_constant else Index.of(self.parameter(x)) for x in window.starts]
        for axis, place in zip(reversed(window.axes), reversed(at), strict=False):
            if axis.step:
                places[axis.source] += place * axis.step
        tile, shape = block_of(buffer.memory, buffer.type), buffer.type.shape
        if tile is None:
            return index_text(_flat(places, window.base))
        if window.base == shape:
            matrix, (row, column) = _flat(places[:-2], shape[:-2]), places[-2:]
        else:
            flat = _flat(places, window.base)
            matrix = flat // prod(shape[-2:]) if len(shape) > 2 else ZERO
            row, column = flat // shape[-1] % shape[-2], flat % shape[-1]
        rows, columns = padded_shape(buffer.memory, buffer.type)[-2:]
        within = f"in_strips<{rows}, {tile[1]}>({index_text(row)}, {index_text(column)})"
        return index_text(matrix * (rows * columns) + Index.of(within))


def _flat(places: Sequence[Index], shape: Shape) -> Index:
    return Window.block(shape, places, ()).strided()[0]
