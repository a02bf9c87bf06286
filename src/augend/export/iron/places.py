"""Where each buffer lies: in an argument of the launch, or in a tile's memory."""

from __future__ import annotations

from typing import Any, NamedTuple

from augend.check.npu.buffers import Buffer
from augend.check.npu.core_code.stack import checked_stack
from augend.check.npu.dma.stages import Addresses
from augend.check.npu.program import Program
from augend.check.npu.resources import regions_of
from augend.export.source import Source
from augend.ir import Index, Value
from augend.numerics.integers import round_up

MOST_ARGUMENTS = 16
"""aiecc refuses a sequence with more."""

_ALIGNMENT = 64


class Place(NamedTuple):
    buffer: str
    byte: Index


class Places:
    """Each of the caller's buffers is an argument. The constants share one, and "scratch" starts
    with the cores' status words. If there are too many buffers, the smallest share "tensors".

    `arguments` has the bytes of each argument, `sizes` those used of each tile's memory and of
    the stack, and `bases` the place of each buffer that descriptors name.
    """

    def __init__(self, source: Source, program: Program, status_words: int) -> None:
        self._regions, self._word = regions_of(program), program.target.fabric.word_bytes
        self.sizes = dict.fromkeys(("core", "memory tile"), _ALIGNMENT)
        for buffer, region in self._regions.items():
            memory = buffer.memory.physical
            self.sizes[memory] = max(self.sizes[memory], round_up(region.end, _ALIGNMENT))
        self.sizes["stack"] = checked_stack(program)
        own = [tensor for tensor in source.variables if tensor.nbytes]
        shared = {"constants" for x in source.tensors if x.role == "const" and x.nbytes}
        if len(own) > (room := MOST_ARGUMENTS - len(shared) - 1):
            largest = sorted(own, key=lambda tensor: -tensor.nbytes)[: room - 1]
            own = [tensor for tensor in own if tensor in largest]
        self._exact = {tensor.name: tensor.value.type.nbytes for tensor in own}
        self.arguments = {tensor.name: tensor.nbytes for tensor in own}
        self.bases: dict[Value | str, tuple[str, int]] = {x.value: (x.name, 0) for x in own}
        for tensor in (tensor for tensor in source.tensors if tensor not in own):
            argument = "constants" if tensor.role == "const" else "tensors"
            place = self._take(argument, tensor.nbytes) if tensor.nbytes else ("scratch", 0)
            self.bases[tensor.value] = place
        self.bases["status"] = self._take("scratch", status_words * self._word)
        self.bases["scratch"] = self._take("scratch", Addresses(program).scratch_bytes)

    def __getitem__(self, buffer: Buffer) -> Place:
        """For a buffer in a core's memory."""
        return Place("memory", buffer.start + self._regions[buffer].start)

    def _take(self, argument: str, nbytes: int) -> tuple[str, int]:
        start = self.arguments.get(argument, 0)
        self.arguments[argument] = start + round_up(nbytes, _ALIGNMENT)
        return argument, start

    def listed(self) -> list[dict[str, Any]]:
        """The arguments, for the manifest. A DMA moves whole words, so the last word's `padding`
        is read too, and that of a result is overwritten."""
        return [
            {"name": name, "bytes": nbytes, "padding": nbytes - self._exact.get(name, nbytes)}
            for name, nbytes in self.arguments.items()
        ]
