"""Decides how an array's DMA engines make a program's moves, within the record's limits.

`steps` unrolls the program, `edges` finds the order that must be kept, and `locks` keeps it.
`chains` folds each channel's descriptors into tasks that repeat, `stages` gathers those, and
`commands` lists what the command processor does. `limits` checks that list, the estimate charges
it, and an exporter prints it.
"""

from __future__ import annotations

from weakref import WeakValueDictionary

from augend.check.npu.core_code.images import images
from augend.check.npu.dma.commands import Commands
from augend.check.npu.dma.stages import planned
from augend.check.npu.program import Program


class Schedule(list[Commands]):
    """The commands of each of a program's images, in order."""

    def __init__(self, program: Program) -> None:
        self.program, stages, first_status = program, tuple(planned(program)), 0
        for image in images(program, stages):
            self.append(Commands(stages[image.stages], program.target, first_status, image.nbytes))
            first_status += len(self[-1].cores)


_IN_USE: WeakValueDictionary[tuple[int, int], Schedule] = WeakValueDictionary()
"""A plan is timed and then verified, and both need the same schedule."""


def commands_of(program: Program) -> Schedule:
    """Raises `Unschedulable` for a few uses of events that the planner never makes."""
    key = id(program.function), id(program.target)
    return _IN_USE.get(key) or _IN_USE.setdefault(key, Schedule(program))
