"""The ways in which a processor multiplies. `interface` says how to add one."""

from __future__ import annotations

from augend.backends.cpu.codegen.microkernels.bf16_pairs import Bf16Pairs
from augend.backends.cpu.codegen.microkernels.broadcast import Broadcast
from augend.backends.cpu.codegen.microkernels.interface import Microkernel
from augend.backends.cpu.codegen.microkernels.nibbles import Nibbles
from augend.backends.cpu.codegen.microkernels.short_sums import ShortSums
from augend.backends.cpu.codegen.microkernels.sparse_rows import SparseRows
from augend.backends.cpu.codegen.microkernels.squares import Squares
from augend.errors import UnsupportedError
from augend.targets.record import Instruction

MICROKERNELS: list[type[Microkernel]] = [
    Bf16Pairs,
    Squares,
    ShortSums,
    Nibbles,
    SparseRows,
    Broadcast,
]
"""The first that applies is used."""


def microkernel_for(instruction: Instruction) -> type[Microkernel]:
    for microkernel in MICROKERNELS:
        if microkernel.applies(instruction):
            return microkernel
    raise UnsupportedError(
        f"the CPU back end cannot emit {instruction.name}; leave it out of the record"
    )
