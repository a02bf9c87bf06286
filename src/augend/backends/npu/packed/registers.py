"""Gives registers to the values that outlast a block, and schedules each block with the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from augend.backends.npu.packed.code import (
    REGISTERS,
    Instruction,
    Register,
    Slot,
    whole_store,
)
from augend.backends.npu.packed.scheduling import fitted, scheduled, with_masks
from augend.backends.npu.packed.selection import Selected, materialized
from augend.check.npu.vector_loops.steps import Loop, Nest, executions

_FEWEST_LOCAL = 8


class Allocated(NamedTuple):
    nest: Nest[Instruction]
    spills: int


class Block(NamedTuple):
    """`loops` are those around it, the outermost first."""

    code: list[Instruction]
    loops: tuple[Loop[Instruction], ...]


def allocate(selected: Selected, literals: int) -> Allocated:
    """At most that many `literals` keep a register throughout."""
    nest, made, spills = _without_dead_code(selected), dict(selected.literals), 0
    uses = Counter[Register]()
    for each, times in executions(nest):
        uses.update({value: times for value in each.sources if value in made and times > 1})
    kept = [value for value, _ in uses.most_common(literals)]
    nest = [*(materialized(value, made.pop(value)) for value in kept), *nest]

    blocks = list(straight_blocks(nest))
    variables = _variables(selected)
    free = [set(range(REGISTERS)) for _ in blocks]
    homes: dict[Register, Slot] = {}
    for variable, (first, last) in _lifetimes(blocks, variables, made).items():
        choices = set.intersection(*free[first : last + 1])
        if len(choices) <= _FEWEST_LOCAL:
            homes[variable] = Slot(~len(homes))
            continue
        variable.number = max(choices)
        for numbers in free[first : last + 1]:
            numbers.remove(variable.number)
    for value, variable in variables.items():
        value.number = variable.number
    homes |= {value: homes[variable] for value, variable in variables.items() if variable in homes}
    spare = iter(free)

    def finished(block: list[Instruction]) -> list[Instruction]:
        nonlocal spills
        own, code = sorted(next(spare)), list[Instruction]()
        for each in block:
            home = each.result and homes.get(each.result)
            code += [each, whole_store(each.result, home)] if each.result and home else [each]
        code, count = fitted(code, {**made, **homes}, len(own))
        spills += count
        return with_masks(scheduled(code, own))

    return Allocated(_mapped(nest, finished), spills + len(homes))


def _mapped(
    nest: Nest[Instruction], change: Callable[[list[Instruction]], list[Instruction]]
) -> Nest[Instruction]:
    """Changes each straight block, in the order of the text."""
    new: list[Instruction | Loop[Instruction]] = []
    for kind, group in groupby(nest, type):
        items = list(group)
        new += change([x for x in items if not isinstance(x, Loop)]) if kind is not Loop else []
        new += (
            Loop(x.name, x.trips, _mapped(x.body, change)) for x in items if isinstance(x, Loop)
        )
    return new


def straight_blocks(
    nest: Nest[Instruction], loops: tuple[Loop[Instruction], ...] = ()
) -> Iterator[Block]:
    for kind, group in groupby(nest, type):
        items = list(group)
        if kind is not Loop:
            yield Block([x for x in items if not isinstance(x, Loop)], loops)
        for loop in (x for x in items if isinstance(x, Loop)):
            yield from straight_blocks(loop.body, (*loops, loop))


def _without_dead_code(selected: Selected) -> Nest[Instruction]:
    """Such as the load of an i64's high word, where only the low one is used."""
    needed: set[Register | None] = {None, *selected.tied}
    for each, _ in reversed(list(executions(selected.nest))):
        needed.update(each.sources if each.result in needed else ())
    return _mapped(selected.nest, lambda block: [x for x in block if x.result in needed])


def _variables(selected: Selected) -> dict[Register, Register]:
    """The first state of the variable that each tied value is a state of."""
    first: dict[Register, Register] = {}
    for value, earlier in selected.tied.items():
        first[value] = first.setdefault(earlier, earlier)
    return first


def _lifetimes(
    blocks: Sequence[Block], variables: dict[Register, Register], literals: Container[Register]
) -> dict[Register, tuple[int, int]]:
    """The first and last block of each variable, and of each value that a later block reads.

    They come in the order of their first blocks. So the statuses, whose masked updates need a
    register, come before any fold's variables.
    """
    ends = {loop: place for place, block in enumerate(blocks) for loop in block.loops}
    spans: dict[Register, tuple[int, int]] = {}
    for place, (code, loops) in enumerate(blocks):
        for value in (x for each in code for x in (*each.sources, each.result)):
            if value and value not in literals:
                first, last = spans.get(variable := variables.get(value, value), (place, place))
                entered = (ends[loop] for loop in loops if loop not in blocks[first].loops)
                spans[variable] = first, max(last, place, *entered)
    return {x: span for x, span in spans.items() if span[0] < span[1] or x in variables}
