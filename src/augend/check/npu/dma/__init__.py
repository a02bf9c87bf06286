"""Decides how an array's DMA engines make a program's moves, within the record's limits.

`steps` unrolls the program, `edges` finds the order that must be kept, and `locks` keeps it.
`chains` folds each channel's descriptors into tasks that repeat, `stages` gathers those, and
`commands` lists what the command processor does. The estimate charges that list, and an exporter
prints it.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

from augend.check.npu.core_code.images import images
from augend.check.npu.dma.commands import Commands
from augend.check.npu.dma.stages import Stage, planned
from augend.check.npu.program import Program

_KNOWN: WeakKeyDictionary[Program, list[Commands]] = WeakKeyDictionary()


def commands_of(program: Program) -> list[Commands]:
    """Those of each image, in order. Raises `Unschedulable` for a few uses of events that the
    planner never makes."""
    if program not in _KNOWN:
        stages, found = tuple(planned(program)), list[Commands]()
        for image in images(program, stages):
            first_status = sum(len(each.cores) for each in found)
            found.append(Commands(stages[image.stages], program.target, first_status, image.nbytes))
        _KNOWN[program] = found
    return _KNOWN[program]


def stages_of(program: Program) -> tuple[Stage, ...]:
    return tuple(stage for commands in commands_of(program) for stage in commands.stages)
