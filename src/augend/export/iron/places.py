"""Where each buffer lies: in an argument of the launch, or in a tile's memory."""

from __future__ import annotations

from typing import NamedTuple

from augend.check.npu.buffers import Buffer
from augend.check.npu.program import Program
from augend.check.npu.resources import regions_of
from augend.export.iron.dataflow.array import COLUMNS, HOST_BUFFERS, ROWS, WORD
from augend.export.source import Source
from augend.ir import Index
from augend.numerics.integers import round_up

_ALIGNMENT = 64
NUMBER, ROW = "on.number", "on.row"
"""Indices for a core's number and its row."""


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
