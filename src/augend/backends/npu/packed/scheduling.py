"""Orders the instructions of a straight block, and gives their values registers.

By erratum 1.29, a read soon after a write may give the register's old contents. So eight
instructions follow a computed result before it is read, and a loaded one is first read by
`fmv.x.w`, whose own result is dropped. Independent work fills those gaps, or else `nop`s do.
"""

from __future__ import annotations

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from augend.backends.npu.packed.code import (
    ALL_LANES,
    Instruction,
    Register,
    Slot,
    whole_load,
    whole_store,
)
from augend.backends.npu.packed.selection import Literal, materialized

_SETTLE = "fmv.x.w"
_AFTER_COMPUTING, _AFTER_SETTLING = 9, 2
"""How many places later a result may be read."""
_LOOKAHEAD = 3 * _AFTER_COMPUTING
"""How much less urgent than the most urgent an instruction may be, to fill a gap."""


def settled(register: Register) -> Instruction:
    return Instruction(_SETTLE, None, (register,))


def _local(registers: Iterable[Register | None]) -> list[Register]:
    return [each for each in dict.fromkeys(registers) if each and each.number is None]


def fitted(
    code: Sequence[Instruction], literals: Mapping[Register, Literal], count: int
) -> tuple[list[Instruction], int]:
    """The code with at most `count` local values live at once, and how many of them it spills.

    Literals are made where they are needed. When registers run out, the value whose next use is
    furthest away gives up its own (Belady's rule).
    """
    uses: dict[Register, list[int]] = defaultdict(list)
    for place in reversed(range(len(code))):
        for value in _local(code[place].sources):
            uses[value].append(place)
    taken = max((x.number for each in code for x in each.arguments if type(x) is Slot), default=0)
    taken = max(taken, 0)
    held, slots, fitted = dict[Register, Register](), dict[Register, Slot](), list[Instruction]()

    def make_room(needed: Sequence[Register]) -> None:
        if len(held) >= count:
            others = (value for value in held if value not in needed)
            victim = max(others, key=lambda value: (value in literals, uses[value][-1]))
            if victim not in literals and victim not in slots:
                slots[victim] = Slot(taken + len(slots) + 1)
                fitted.append(whole_store(held[victim], slots[victim]))
            del held[victim]

    for instruction in code:
        needed = _local(instruction.sources)
        for value in (value for value in needed if value not in held):
            make_room(needed)
            again = held[value] = Register()
            is_literal = value in literals
            fitted.append(
                materialized(again, literals[value])
                if is_literal
                else whole_load(again, slots[value])
            )
        arguments = [
            held.get(x, x) if isinstance(x, Register) else x for x in instruction.arguments
        ]
        for value in needed:
            uses[value].pop()
            if not uses[value]:
                del held[value]
        for value in _local([instruction.result]):
            make_room(needed)
            held[value] = value
        fitted.append(replace(instruction, arguments=tuple(arguments)))
    return fitted, len(slots)


def scheduled(code: Sequence[Instruction], free: Sequence[int]) -> list[Instruction]:
    """`code` has been `fitted` to the `free` registers. At its end, every result may be read."""
    steps: list[Instruction] = []
    for each in code:
        steps += [each, settled(each.result)] if each.result and each.is_load else [each]
    order = _Scheduler(steps, len(free)).run()
    last_use = {value: each for each in order for value in _local(each.sources)}
    spare = list(free)
    for each in order:
        spare += (
            x.number for x in set(each.sources) if last_use.get(x) is each and x.number is not None
        )
        spare.sort()
        for value in _local([each.result]):
            value.number = spare.pop(0)
    return order


def with_masks(code: Iterable[Instruction]) -> list[Instruction]:
    """Sets the lane mask wherever it changes. It starts and ends with all lanes on."""
    masked, mask = list[Instruction](), ALL_LANES
    for each in [*code, None]:
        wanted = each.mask if each else ALL_LANES
        if wanted != mask and not (each and each.mnemonic in ("nop", _SETTLE)):
            masked.append(Instruction("mov.m.x", None, (mask := wanted,)))
        masked += [each] if each else []
    return masked


class _Scheduler:
    """A list scheduler, by the longest path to the block's end.

    The given order fits the registers. An instruction goes ahead of it only if the rest, in that
    order, would still fit.
    """

    def __init__(self, code: Sequence[Instruction], registers: int) -> None:
        self.code, self.registers = code, registers
        self.users: list[list[int]] = [[] for _ in code]
        self.waiting = [0] * len(code)
        self.readers: dict[Register, list[int]] = defaultdict(list)
        made: dict[object, int] = {}
        for place, each in enumerate(code):
            for before in {
                made[x] for x in each.arguments if type(x) in (Register, Slot) and x in made
            }:
                self.users[before].append(place)
                self.waiting[place] += 1
            for value in _local(each.sources):
                self.readers[value].append(place)
            # A store gives its slot a value, and a settling read gives its register one.
            made[each.result or each.arguments[-1]] = place
        self.heights = [0] * len(code)
        for place in reversed(range(len(code))):
            after = max((self.heights[user] for user in self.users[place]), default=0)
            self.heights[place] = after + _delay(code[place])
        changes = [len(_local([each.result])) for each in code]
        for places in self.readers.values():
            changes[places[-1]] -= 1
        self.live = np.cumsum(changes)
        """How many local values there would be after each instruction."""
        self.now = 0

    def run(self) -> list[Instruction]:
        ready = sorted((-self.heights[n], n) for n, count in enumerate(self.waiting) if not count)
        earliest, is_done = [0] * len(self.code), [False] * len(self.code)
        order, oldest, end = list[Instruction](), 0, 0
        while ready:
            now, limit = len(order), ready[0][0] + _LOOKAHEAD
            due = (n for rank, n in ready if earliest[n] <= now and (rank <= limit or n == oldest))
            place = next((n for n in due if self._takes(n, oldest)), None)
            if place is None:
                order.append(Instruction("nop"))
                continue
            each, is_done[place] = self.code[place], True
            order.append(each)
            ready.remove((-self.heights[place], place))
            end = max(end, now + _delay(each) - 1) if _outlasts(each) else end
            for user in self.users[place]:
                earliest[user] = max(earliest[user], now + _delay(each))
                self.waiting[user] -= 1
                if not self.waiting[user]:
                    insort(ready, (-self.heights[user], user))
            while oldest < len(is_done) and is_done[oldest]:
                oldest += 1
        return order + [Instruction("nop") for _ in range(len(order), end + 1)]

    def _takes(self, place: int, oldest: int) -> bool:
        """Whether that instruction can be next. If so, this accounts for its registers."""
        each = self.code[place]
        live = np.concatenate([[self.now], self.live[oldest:place]]) + len(_local([each.result]))
        sources = [self.readers[value] for value in _local(each.sources)]
        for readers in (readers for readers in sources if readers[-1] == place):
            live[readers[-2] + 1 - oldest if len(readers) > 1 else 0 :] -= 1
        if live.max() > self.registers:
            return False
        self.now, self.live[oldest:place] = live[0], live[1:]
        for readers in sources:
            readers.remove(place)
        return True


def _delay(instruction: Instruction) -> int:
    if instruction.mnemonic == _SETTLE:
        return _AFTER_SETTLING
    return _AFTER_COMPUTING if instruction.result and not instruction.is_load else 1


def _outlasts(instruction: Instruction) -> bool:
    """Whether a later block may read what it writes or settles."""
    value = instruction.sources[0] if instruction.mnemonic == _SETTLE else instruction.result
    return value is not None and value.number is not None
