"""Decides how an array's DMA engines make a program's moves, within the record's limits.

`steps` unrolls the program, `edges` finds the order that must be kept, and `locks` keeps it.
`chains` folds each channel's descriptors into tasks that repeat, `stages` gathers those, and
`commands` lists what the command processor does. `limits` checks that list, the estimate charges
it, and an exporter prints it.
"""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakValueDictionary

from augend.check.npu.core_code.images import Image, images
from augend.check.npu.dma.commands import Commands
from augend.check.npu.dma.stages import Stage, planned
from augend.check.npu.dma.steps import possible_cuts
from augend.check.npu.program import Program
from augend.ir import Op


def _in_images(program: Program, cuts: frozenset[Op]) -> tuple[list[Stage], Sequence[Image]]:
    """A stage whose code is too large for one image is halved, if it can be. Its first layer alone
    may be cut off instead, since the image before may have that code already."""
    stages, room = list(planned(program, cuts)), program.target.fabric.program_bytes
    found = images(program, stages)
    large = (x for image in found if 0 < room < image.nbytes for x in stages[image.stages])
    choices = [own for x in large if x.cores and (own := possible_cuts(program, x.ops))]
    if not choices:
        return stages, found
    middles = frozenset(min(own, key=own.__getitem__) for own in choices)
    firsts = frozenset(next(iter(own)) for own in choices)
    ways = [cuts | middles] if cuts or firsts == middles else [middles, firsts]
    return min((_in_images(program, way) for way in ways), key=lambda way: len(way[1]))


class Schedule(list[Commands]):
    """The commands of each of a program's images, in order."""

    def __init__(self, program: Program) -> None:
        self.program, first_status = program, 0
        stages, found = _in_images(program, frozenset())
        for image in found:
            self.append(Commands(stages[image.stages], program.target, first_status, image.nbytes))
            first_status += len(self[-1].cores)


_IN_USE: WeakValueDictionary[tuple[int, int], Schedule] = WeakValueDictionary()
"""A plan is timed and then verified, and both need the same schedule."""


def commands_of(program: Program) -> Schedule:
    """Raises `Unschedulable` for a few uses of events that the planner never makes."""
    key = id(program.function), id(program.target)
    return _IN_USE.get(key) or _IN_USE.setdefault(key, Schedule(program))
